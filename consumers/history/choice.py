"""Decides which players a question is about, and how they are split.

Every table and study takes its players from `choose_players`, so a filter that is added here holds for all of them.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import date
from itertools import count
from typing import TYPE_CHECKING, Self

from consumers.archive.engine import scalar
from consumers.history.columns import STREAMED, TRAITS, reached_sql
from consumers.history.names import property_names, suggestion
from consumers.history.rules import RuleCompiler
from consumers.models.analytics.calendar import as_day
from consumers.players.values import NOT_SET, labels_meant_by, usual_label
from schemas import limits
from schemas.errors import BadInput
from schemas.filters import Filters, check_filters
from schemas.game import Game

if TYPE_CHECKING:
    from consumers.history import History

OTHER = "other"
"""In a split, the players of all the values that are too rare to be shown."""


_numbers = count()
_SAMPLED_EVENTS = 20_000


@dataclass(frozen=True)
class PlayerChoice:
    """The filters of a question. The default chooses every player."""

    segments: tuple[str, ...] = ()
    """NAME:VALUE, by a player's latest value. Values of one name are alternatives, and all names must hold.

    NAME is a segment of the definition, or any other property of events or traits.
    """
    activated: tuple[str, ...] = ()
    not_activated: tuple[str, ...] = ()
    since: date | None = None
    until: date | None = None
    """With `since`, the days in the game's time zone on which the players began. Both are inclusive."""
    split: str | None = None
    """The property whose latest value divides the chosen players into groups."""

    @property
    def label(self) -> str | None:
        """Return the segments and activations in words, or None if there are none."""
        activations = [f"activated {name}" for name in self.activated]
        activations += [f"not activated {name}" for name in self.not_activated]
        return ", ".join([*self.segments, *activations]) or None

    @property
    def wanted(self) -> dict[str, list[str]]:
        """Return the wanted values of each property, sorted."""
        values = defaultdict(list)
        for name, _, value in (each.partition(":") for each in sorted(set(self.segments))):
            values[name].append(value)
        return dict(values)

    def of_all_time(self) -> Self:
        """Return the same choice without its dates, for a question that gives them another meaning."""
        return replace(self, since=None, until=None)

    def declared_segments(self, game: Game) -> dict[int, set[str]]:
        """Return the labels that the filter may want of the definition's segments, by each one's place there."""
        declared = (name for name in self.wanted if name in game.segments)
        return {game.segments.index(name): labels_meant_by(self.wanted[name]) for name in declared}

    def check(self, game: Game) -> None:
        """Raise BadInput for each mistake that shows without reading history."""
        check_filters(game, Filters(activated=self.activated, not_activated=self.not_activated))
        if any(not name or "" in values for name, values in self.wanted.items()):
            raise BadInput("segment: write NAME:VALUE, such as platform:ios.")
        if len(self.wanted) > limits.SEGMENTS:
            raise BadInput(f"segment: a question may filter by at most {limits.SEGMENTS} properties.")
        if self.since and self.until and self.since > self.until:
            raise BadInput(f"until: {self.until} is before the start of the period, {self.since}.")


EVERYONE = PlayerChoice()


@dataclass(frozen=True)
class ChosenPlayers:
    """The players who meet a choice, in one reading of history."""

    table: str | None
    """A temporary table or view with the column `player`, or None if every player is chosen.

    With a split it also has `split`, which is the place of the player's group in `splits`.
    """
    splits: tuple[str, ...] | None = None
    """The groups of the split, from the largest down, and with `OTHER` last. It is None without a split."""

    def rows_of(self, view: str) -> str:
        """Return SQL for the chosen players' rows of a view that has the column `player`."""
        return f"(FROM {view} SEMI JOIN {self.table} USING (player))" if self.table else view

    def split_rows_of(self, view: str) -> str:
        """Return what `rows_of` does, with the further column `split`. It is 0 if there is no split."""
        if self.splits is None:
            return f"(SELECT *, 0 AS split FROM {self.rows_of(view)})"
        return f"(FROM {view} JOIN {self.table} USING (player))"

    def groups(self) -> Iterator[tuple[str | None, "ChosenPlayers"]]:
        """Yield each value of the split with its players. Without a split, yield None with all the chosen players."""
        if self.splits is None:
            yield None, self
            return
        for place, value in enumerate(self.splits):
            yield value, ChosenPlayers(f"{self.table}_{place}")


def choose_players(history: "History", choice: PlayerChoice, ranking_days: range | None = None) -> ChosenPlayers:
    """Find the players who meet the choice. Raises BadInput for a filter that this game cannot answer.

    A split shows the values with the most players or, given `ranking_days`, with the most who played on those days.
    """
    game = history.game
    choice.check(game)
    if choice == EVERYONE:
        return ChosenPlayers(None)
    compiler = RuleCompiler()
    undeclared = {name: "segment" for name in choice.wanted if name not in game.segments}
    if choice.split and choice.split not in game.segments:
        undeclared.setdefault(choice.split, "split")
    latest = _latest_values(history, undeclared)

    having = [*_activation_tests(history, choice), *_date_tests(history, choice)]
    where = []
    for name, values in choice.wanted.items():
        if name in undeclared:
            source, column = str(latest), f"value_{list(undeclared).index(name)}"
        else:
            source, column = "all_parts", f"segment_{game.segments.index(name)}"
        wanted = [compiler.bind(each) for each in sorted({_as_stored(history, source, column, v) for v in values})]
        if name in undeclared:
            where.append(f"coalesce({column}, '{NOT_SET}') IN ({', '.join(wanted)})")
        else:
            having.append(_has_latest_value(game.segments.index(name), wanted, or_none=NOT_SET in values))
    aggregated, value = "", "NULL"
    if choice.split in undeclared:
        value = f"value_{list(undeclared).index(choice.split)}"
    elif choice.split:
        value = f"segment_{game.segments.index(choice.split)}"
        aggregated = f", {history.builder.layout.merged_sql(value)}"

    split = f", coalesce({value}, '{NOT_SET}') AS value" if choice.split else ""
    table = f"chosen_{next(_numbers)}"
    compiler.execute(
        history.db,
        f"""
        CREATE TEMP TABLE {table} AS
        WITH candidates AS (
            SELECT player {aggregated} FROM all_parts GROUP BY player HAVING {" AND ".join(having) or "true"}
        )
        -- One row for each chosen player, with their value if there is a split.
        SELECT player {split}
        FROM candidates {f"LEFT JOIN {latest} USING (player)" if latest else ""}
        WHERE {" AND ".join(where) or "true"}
        """,
    )
    return _split(history, table, ranking_days) if choice.split else ChosenPlayers(table)


def _as_stored(history: "History", source: str, column: str, value: str) -> str:
    """Return the label that a filter's value stands for. It is taken as written only if the column has that text."""
    usual = usual_label(value)
    if usual == value or history.db.execute(f"SELECT 1 FROM {source} WHERE {column} = ? LIMIT 1", [value]).fetchall():
        return value
    return usual


def _activation_tests(history: "History", choice: PlayerChoice) -> Iterator[str]:
    game, columns = history.game, history.builder.layout.columns
    for names, test in ((choice.activated, "IS NOT NULL"), (choice.not_activated, "IS NULL")):
        for place in map(list(game.activations).index, names):
            yield f"{reached_sql(game, place, columns[f'earliest_{place}'].of_parts)} {test}"


def _date_tests(history: "History", choice: PlayerChoice) -> Iterator[str]:
    """Yield the SQL condition for the chosen dates, if there are any.

    A player begins as in the view `beginnings`: on their install date or first day of play, whichever is earlier.
    """
    if not (choice.since or choice.until):
        return
    began = f"min(CASE WHEN kind <= {STREAMED} THEN day END)"
    if history.has_install_dates:
        began = f"least({began}, {history.day_sql('min(joined)')})"
    yield f"{began} BETWEEN {as_day(choice.since or date.min):d} AND {as_day(choice.until or date.max):d}"


def _has_latest_value(place: int, wanted: list[str], *, or_none: bool) -> str:
    """Return the condition that the latest value of a segment, over a player's parts, is one of these parameters.

    Of two values at one time, the greater text wins. Aggregating texts takes more than twice as long as aggregating
    numbers, so a text is replaced by its rank among the wanted values, which is odd if it is one of them.
    """
    text = f"segment_{place}"
    rank = " + ".join(f"({text} >= {value})::INTEGER + ({text} > {value})::INTEGER" for value in wanted)
    return f"coalesce(max(segment_time_{place} * {2 * len(wanted) + 2} + {rank}) % 2 = 1, {or_none})"


def _latest_values(history: "History", parameters: dict[str, str]) -> str | None:
    """Make a table of each player's latest value of these properties, as `value_i`, and return its name.

    The values are read from the events themselves, by the rule of a declared segment. `parameters` names the parameter
    that asked for each property, for the error that is raised if no event has it.
    """
    if not parameters:
        return None
    compiler, table = RuleCompiler(), f"latest_{next(_numbers)}"
    labels = ", ".join(f"{compiler.label(name)} AS label_{at}" for at, name in enumerate(parameters))
    latest = ", ".join(
        f"max(CASE WHEN label_{at} IS NOT NULL THEN {{'time': time, 'text': label_{at}}} END)['text'] AS value_{at}"
        for at in range(len(parameters))
    )
    may_have = may_have_sql(compiler, parameters)

    def latest_among(events: str) -> str:
        events = f"(SELECT player, time, name, properties FROM {events} WHERE type <> 'link' AND ({may_have}))"
        labelled = f"SELECT player, time, {labels} FROM ({compiler.rows(events)})"
        return f"SELECT player, {latest} FROM ({labelled}) GROUP BY player"

    db = history.db
    sampled = f"SELECT avg(coalesce({may_have}, false)::INTEGER) FROM (FROM events LIMIT {_SAMPLED_EVENTS})"
    [(share,)] = compiler.execute(db, sampled).fetchall()
    if (share or 0) < 0.5 or history.baseline:
        compiler.execute(db, f"CREATE TEMP TABLE {table} AS {latest_among('player_events')}")
    else:
        # Most events have them, so most players' last events settle it, and the others need not be parsed.
        ends = f"(SELECT player, max(last_time) AS time FROM all_parts WHERE kind <= {TRAITS} GROUP BY player)"
        db.execute(f"CREATE OR REPLACE TEMP TABLE ends AS {ends}")
        settled = " AND ".join(f"value_{at} IS NOT NULL" for at in range(len(parameters)))
        last_events = latest_among("player_events JOIN ends USING (player, time)")
        compiler.execute(db, f"CREATE TEMP TABLE {table} AS {last_events} HAVING {settled}")
        db.execute(f"DELETE FROM ends WHERE player IN (SELECT player FROM {table})")
        if scalar(db, "SELECT count(*) FROM ends"):
            compiler.execute(db, f"INSERT INTO {table} {latest_among('player_events SEMI JOIN ends USING (player)')}")
    for at, (name, parameter) in enumerate(parameters.items()):
        if not scalar(history.db, f"SELECT count(value_{at}) FROM {table}"):
            advice = suggestion(name, property_names(history))
            raise BadInput(f"{parameter}: no event or trait has a value of {name!r}. {advice}".strip())
    return table


def may_have_sql(compiler: RuleCompiler, names: Iterable[str]) -> str:
    """Return a cheap test of `properties` that every event with one of these properties passes, to spare parsing it."""
    endings = [name.rpartition(".")[2] for name in names]
    if not all(re.fullmatch(r"[\w $-]+", ending, re.ASCII) for ending in endings):
        return "true"  # JSON may spell other characters in several ways.
    return " OR ".join(f"""contains(properties, {compiler.bind(ending + '"')})""" for ending in endings)


def _split(history: "History", valued: str, ranking_days: range | None) -> ChosenPlayers:
    """Number the groups of a table of players and their values. A value spelled like `OTHER` joins the rare ones."""
    db, table = history.db, f"split_{next(_numbers)}"
    largest = "count(*) DESC, value"
    if ranking_days is not None:
        played = f"SELECT player FROM parts WHERE day >= {ranking_days.start:d} AND day < {ranking_days.stop:d}"
        largest = f"count_if(player IN ({played})) DESC, {largest}"
    query = f"SELECT value FROM {valued} GROUP BY value ORDER BY {largest} LIMIT {limits.SPLIT_VALUES + 1}"
    shown = [value for (value,) in db.execute(query).fetchall()]
    splits = shown
    if len(shown) > limits.SPLIT_VALUES:
        shown = [value for value in shown if value != OTHER][: limits.SPLIT_VALUES]
        splits = [*shown, OTHER]
    db.execute(
        f"""
        CREATE TEMP TABLE {table} AS
        SELECT player, coalesce(list_position($shown::VARCHAR[], value) - 1, {len(shown)}) AS split FROM {valued}
        """,
        {"shown": shown},
    )
    for place in range(len(splits)):
        db.execute(f"CREATE TEMP VIEW {table}_{place} AS SELECT player FROM {table} WHERE split = {place}")
    return ChosenPlayers(table, tuple(splits))
