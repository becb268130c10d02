"""Reads the new players of two periods, with their outcomes and first values, and explains the difference.

Players are grouped by what they had in their first session, because only those who stayed reach a later level or
version. Every player of both periods is counted, so the measures equal those of the cohort table.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from consumers.archive.engine import scalar
from consumers.history import History
from consumers.history.choice import OTHER, ChosenPlayers, PlayerChoice, choose_players
from consumers.history.counts import last_play
from consumers.history.names import PropertyValue, flattened
from consumers.history.parts import names_not_play
from consumers.history.rules import RuleCompiler
from consumers.history.views import sessions_sql
from consumers.models.analytics.calendar import WEEK, Calendar, as_date, gap_days, silent_days
from consumers.models.analytics.causes import Entrants, Property
from consumers.models.analytics.explanation import Comparison, counted_days, describe_change, describe_values
from consumers.models.arrays import Floats, Ints
from consumers.models.discovery.names import is_a_date, names_a_segment, names_a_span, names_plumbing, names_the_outcome
from consumers.players.days import day_of
from consumers.players.timeline import GameTimeline
from consumers.players.valuation import MILLION
from consumers.players.values import NOT_SET, is_label
from consumers.runtime.wall_clock import now
from schemas.errors import BadInput
from schemas.events import JOINED
from schemas.explanation import ExplainedMeasure, Explanation, Period, SplitChange
from schemas.game import Game
from schemas.times import MINUTE, format_time

EXAMINED_VALUES = 30
UNDECLARED_PROPERTIES = 12
_SURVEYED_PLAYERS, _SURVEYED_EVENTS = 2_000, 30
_NEARLY_ALL = 0.8
_NUMBERED_GROUPS = 12


def explain(
    history: History, timeline: GameTimeline, choice: PlayerChoice, measure: ExplainedMeasure, days: int | None = None
) -> Explanation:
    """Compare the players who began in the choice's period with those of the period before it. Raises BadInput."""
    game = history.game
    as_of = timeline.game_clock() or last_play(history)
    calendar, history_from = _read_calendar(history, timeline, choice, as_of or now())
    currency = game.value.currency if game.value and measure == "value" else None
    comparison = Comparison.plan(measure, choice.since, choice.until, days, calendar.today, currency)
    _check(comparison, game, days)
    counted, notes = counted_days(comparison, calendar, history_from)
    if counted and counted[0] < history_from + WEEK and not history.has_install_dates:
        notes.append(
            "The earlier period includes the first week of history. If the game is older than that, veterans look new "
            "in it and flatter it."
        )
    if choice.activated or choice.not_activated:
        notes.append(
            "The earlier players have had longer to reach an activation, so this filter treats the periods unequally."
        )

    # The counted days choose the players. Only a split needs the dates, to rank its values within the two periods.
    in_periods = replace(choice, since=as_date(comparison.earlier[0]), until=as_date(comparison.later[-1]))
    chosen = choose_players(history, in_periods if choice.split else choice.of_all_time())
    entrants, split = _read_entrants(history, chosen, comparison, counted)
    change, causes = describe_change(entrants, comparison, calendar.today)
    splits = []
    if chosen.splits is not None:
        causes = []
        for place, value in enumerate(chosen.splits):
            own_change, own_causes = describe_change(entrants.only(split == place), comparison, calendar.today)
            splits.append(SplitChange(**dict(own_change), split=value))
            causes += [cause.model_copy(update={"split": value}) for cause in own_causes]
    before, after = (
        Period(since=as_date(period[0]), until=as_date(period[-1]), players=int(which.sum()))
        for period, which in ((comparison.earlier, ~entrants.later), (comparison.later, entrants.later))
    )
    return Explanation(
        **dict(change),
        measure=measure,
        days=comparison.age + 1 if comparison.is_of_money else None,
        currency=currency,
        as_of=format_time(as_of) if as_of else None,
        timezone=game.timezone,
        segment=choice.label,
        period_before=before,
        period_after=after,
        causes=causes,
        splits=splits,
        values=describe_values(entrants),
        notes=notes,
    )


def _check(comparison: Comparison, game: Game, days: int | None) -> None:
    if comparison.is_of_money and not game.value:
        raise BadInput("measure: the definition has no `[value]`, so there are no payments to count. Choose d1 or d7.")
    if days and not comparison.is_of_money:
        raise BadInput("days: it applies only to conversion and revenue.")
    if comparison.earlier.start < -700_000:
        raise BadInput("since: the period is too long to have one of equal length before it.")


def _read_calendar(history: History, timeline: GameTimeline, choice: PlayerChoice, as_of: int) -> tuple[Calendar, int]:
    """Return the calendar, and the first day with play."""
    game = history.game
    visits = dict(history.db.execute("SELECT day, count(*) FROM parts GROUP BY day").fetchall())
    counted_from = history.baseline.header.counted_from if history.baseline else 0
    calendar = Calendar(
        today=day_of(as_of, game.timezone),
        whole_from=day_of(counted_from, game.timezone) + 1 if counted_from else 0,
        gaps=gap_days(timeline, game.timezone, choice.declared_segments(game)),
        silent=silent_days(visits),
    )
    return calendar, min(visits, default=calendar.today)


def _read_entrants(
    history: History, chosen: ChosenPlayers, comparison: Comparison, counted: list[int]
) -> tuple[Entrants, Ints]:
    """Return the chosen players who began on the counted days, and each one's group of the split."""
    db, game = history.db, history.game
    history.load("counted_days", first_day=counted)
    db.execute(f"""
        CREATE OR REPLACE TEMP TABLE entrants AS
        WITH began AS MATERIALIZED (
            SELECT player, first_day, first_played, split FROM {chosen.split_rows_of("beginnings")}
            SEMI JOIN counted_days USING (first_day) WHERE NOT is_veteran
        ), first_parts AS (
            SELECT all_parts.* FROM all_parts JOIN began USING (player) WHERE day <= first_played
        ), first_sessions AS (
            SELECT player, min(first_time) AS started, min(last_time) AS ended
            FROM ({sessions_sql("first_parts", game, history.builder.layout)}) GROUP BY player
        ), outcomes AS (
            {_outcomes_sql(comparison)}
        )
        -- One row for each player who is counted.
        SELECT player, first_day, split, started, ended, coalesce(outcome, 0)::DOUBLE AS outcome
        FROM began LEFT JOIN first_sessions USING (player) LEFT JOIN outcomes USING (player)
    """)
    found = db.execute("SELECT first_day, split, outcome FROM entrants ORDER BY player").fetchnumpy()
    day, outcome = np.asarray(found["first_day"], np.int64), np.asarray(found["outcome"])
    properties = list(_read_properties(history, outcome)) if len(day) else []
    return Entrants(day, day >= comparison.later.start, outcome, properties), np.asarray(found["split"], np.int64)


def _outcomes_sql(comparison: Comparison) -> str:
    if not comparison.is_of_money:
        returns = f"FROM parts JOIN began USING (player) WHERE day = first_day + {comparison.age:d}"
        return f"SELECT DISTINCT player, 1 AS outcome {returns}"
    outcome = f"sum(millionths) / {MILLION}" if comparison.measure == "value" else "max(millionths) > 0"
    return f"""
        SELECT player, {outcome} AS outcome FROM amounts JOIN began USING (player)
        WHERE day <= first_day + {comparison.age:d} GROUP BY player"""


def _read_properties(history: History, outcome: Floats) -> Iterator[Property]:
    """Yield each property that divides the entrants: those that the definition lists, and then others."""
    db, game, compiler = history.db, history.game, RuleCompiler()
    db.execute("SET VARIABLE not_play = ?::VARCHAR[]", [names_not_play(db, game, "events")])
    # Attribution and assignments may arrive after the first session, so what is not play counts for the whole day.
    db.execute(f"""
        CREATE OR REPLACE TEMP VIEW first_events AS
        SELECT player, time, name, properties,
            type = 'traits' OR NOT play OR list_contains(getvariable('not_play'), name) AS is_passive,
            time = started AS is_first, is_passive OR time <= started + {MINUTE} AS is_early
        FROM player_events JOIN entrants USING (player)
        WHERE type <> 'link' AND (time <= ended OR is_passive AND {history.day_sql("time")} <= first_day)
    """)
    declared = list(dict.fromkeys([*game.segments, *game.compare]))
    names = [*declared, *_undeclared_properties(history, declared)]
    if not names:
        return
    labels = ", ".join(f"{compiler.label(name)} AS label_{at}" for at, name in enumerate(names))
    firsts = ", ".join(
        f"min(CASE WHEN label_{at} IS NOT NULL THEN {{'time': time, 'text': label_{at}}} END)['text'] AS value_{at}"
        for at in range(len(names))
    )
    compiler.execute(
        db,
        f"""
        CREATE OR REPLACE TEMP TABLE first_values AS
        WITH firsts AS (
            SELECT player, {firsts} FROM (SELECT player, time, {labels} FROM ({compiler.rows("first_events")}))
            GROUP BY player
        )
        SELECT player, firsts.* EXCLUDE (player) FROM entrants LEFT JOIN firsts USING (player) ORDER BY player
        """,
    )
    for at, name in enumerate(names):
        found = _read_property(history, name, f"coalesce(value_{at}, '{NOT_SET}')")
        if len(found.values) > 1 and (name in declared or _is_informative(found, outcome)):
            yield found


def _read_property(history: History, name: str, value: str) -> Property:
    query = f"SELECT {value} AS value FROM first_values GROUP BY ALL ORDER BY count(*) DESC, value LIMIT $most"
    values = [text for (text,) in history.db.execute(query, {"most": EXAMINED_VALUES + 1}).fetchall()]
    if has_rest := len(values) > EXAMINED_VALUES:
        values = [*[text for text in values if text != OTHER][:EXAMINED_VALUES], OTHER]
    query = f"""
        SELECT coalesce(list_position($values::VARCHAR[], {value}) - 1, {len(values) - 1})::SMALLINT AS code
        FROM first_values ORDER BY player
    """
    codes = history.db.execute(query, {"values": values}).fetchnumpy()["code"]
    return Property(name, values, np.asarray(codes), has_rest)


def _undeclared_properties(history: History, declared: list[str]) -> list[str]:
    """Return the other properties that say who a player is: they are there from the start, and keep one value."""
    query = f"""
        SELECT player, is_first, is_early, properties FROM first_events
        SEMI JOIN (SELECT player FROM entrants ORDER BY player LIMIT {_SURVEYED_PLAYERS}) USING (player)
        QUALIFY row_number() OVER (PARTITION BY player ORDER BY time, properties) <= {_SURVEYED_EVENTS}
    """
    seen: dict[str, dict[int, list[PropertyValue]]] = defaultdict(lambda: defaultdict(list))
    opening: dict[str, set[int]] = defaultdict(set)
    money = history.game.value
    for player, is_first, is_early, written in history.db.execute(query).fetchall():
        properties = dict(flattened(json.loads(written or "{}")))
        is_payment = money and money.property in properties
        for name, value in properties.items():
            seen[name][player].append(value)
            if is_first or (is_early and not is_payment):
                opening[name].add(player)

    barred = {JOINED, *declared, *((money.property, money.currency_key(), money.transaction) if money else ())}
    surveyed = min(scalar(history.db, "SELECT count(*) FROM entrants"), _SURVEYED_PLAYERS)
    found = []
    for name, by_player in seen.items():
        if name in barred or ":" in name or names_plumbing(name) or names_the_outcome(name):
            continue
        repeated = [len(set(values)) == 1 for values in by_player.values() if len(values) > 1]
        distinct = {values[0] for values in by_player.values()}
        is_fixed = sum(repeated) >= _NEARLY_ALL * len(repeated) and len(opening[name]) >= _NEARLY_ALL * len(by_player)
        divides = len(distinct) <= len(by_player) / 4 and (len(distinct) > 1 or len(by_player) < surveyed)
        if is_fixed and divides and _are_labels(name, distinct):
            found.append(name)
    return sorted(found, key=lambda name: (-len(seen[name]), name))[:UNDECLARED_PROPERTIES]


def _are_labels(name: str, values: set[PropertyValue]) -> bool:
    """Tell the names of groups from dates, and from measurements such as a loading time."""
    texts = [value for value in values if isinstance(value, str)]
    is_named_as_one = is_label(name) or names_a_segment(name)
    is_measured = len(values) - len(texts) > _NUMBERED_GROUPS or (names_a_span(name) and not texts)
    return not any(map(is_a_date, texts)) and (is_named_as_one or not is_measured)


def _is_informative(found: Property, outcome: Floats) -> bool:
    """Rule out a property whose values are mostly rare, and one that gives the outcome away, as a purchase's do."""
    players = np.bincount(found.codes)
    if found.has_rest and players[-1] > players.sum() / 2:
        return False
    succeeded = outcome > 0
    explained = (np.bincount(found.codes, succeeded) / np.maximum(players, 1))[found.codes].var()
    return bool(explained <= succeeded.var() / 2)
