"""The baseline: players as they stood when a store was upgraded, in place of events that the log had already lost.

A stored player has totals, the days on which they played, and the times of only their last week or so of sessions. The
table `baseline` has one row for each, and `Baseline.parts_sql` presents it as extra session parts:

- one part with the player's totals, and with the statistics of their *folded* sessions, whose times are unknown;
- one part for each day on which they played, with that day's value and its number of folded sessions;
- one part for each recent session. Later events may extend it, and models go on to learn what follows it.

Only the last kind makes sessions, so no model trains on the rest. `events` may also hold some of what the baseline
covers. Those rows are the batches up to `Progress.baseline`, and no parts are computed from them.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from consumers.archive import Archive, Progress, Reading
from consumers.archive.engine import load
from consumers.history.columns import SIGNALS, STEP_BITS, STREAMED, STRETCH, SUMMARY, TRAITS
from consumers.history.days import day_sql
from consumers.models.arrays import Ints
from consumers.players.conditions import Conditions
from consumers.players.features import Features
from consumers.players.merge import join_pasts
from consumers.players.player import SessionStats
from consumers.players.rules import Rules
from consumers.players.signals import score_feature, win_feature
from consumers.players.timeline import WHOLE_GAME
from schemas.game import Game, Rule, Threshold

if TYPE_CHECKING:
    from consumers.history import History
    from consumers.models.learned import Learned

T = TypeVar("T")

_NAME = "baseline"
"""The name of the table, and the kind of its two documents."""
_PLAYERS_AT_ONCE = 10_000
_LABELS = "STRUCT(time BIGINT, text VARCHAR)[]"
_SESSION_NUMBERS = ", ".join(f"{name} BIGINT" for name in ("first_time", "last_time", "start_time", *SIGNALS))
_SCHEMA = {
    "key": "BIGINT",
    "id": "VARCHAR",
    "since": "BIGINT",
    "excluded": "BOOLEAN",
    "events": "BIGINT",
    "first_seen": "BIGINT",
    "past": "BIGINT[]",
    "activated_in": "BIGINT[]",
    "matches": "BIGINT[][]",
    "sums": "BIGINT[]",
    "peaks": "DOUBLE[]",
    "seen": "BIGINT[][]",
    "segments": _LABELS,
    "compared": _LABELS,
    "older_value": "BIGINT",
    "steps": "STRUCT(step BIGINT, attempts BIGINT, completed BOOLEAN)[]",
    "days": "STRUCT(day BIGINT, start BIGINT, time BIGINT, sessions BIGINT, millionths BIGINT)[]",
    "recent": f"STRUCT({_SESSION_NUMBERS}, hour_ends BIGINT[], segments {_LABELS})[]",
}


class Label(Struct):
    """A value of a segment or of a compared property, and when it was sent."""

    time: int
    text: str


class Step(Struct):
    """A player's attempts at one step of `[progress]`."""

    step: int
    attempts: int
    completed: bool


class PlayedDay(Struct):
    """One day on which a player played, with that day's revenue in millionths."""

    day: int
    start: int
    """When the player's first session of this day began, or else the earliest instant at which it can have."""
    time: int
    """The same as `start`, except on the player's last day, where it is the time of their last event."""
    sessions: int
    """The folded sessions that began on this day."""
    millionths: int


class RecentSession(Struct):
    """A session whose times are known. The fields are those of a part."""

    first_time: int
    last_time: int
    start_time: int
    size: int
    names: int
    exit: int
    tries: int
    wins: int
    scores: int
    score: int
    hour_ends: list[int]
    segments: list[Label | None]


class BaselinePlayer(Struct):
    """One row of the table. Its lists are in the order of the baseline's own definition, as in a `Player`."""

    key: int
    id: str
    since: int
    """Nothing in the row is older than this, so a tombstone of this time or later removes the row."""
    excluded: bool
    events: int
    first_seen: int
    past: SessionStats
    activated_in: list[int]
    matches: list[list[int]]
    """For each activation and then `finished`, the times of its earliest matches."""
    sums: list[int]
    peaks: list[float | None]
    seen: list[list[int]]
    segments: list[Label | None]
    compared: list[Label | None]
    older_value: int
    """The millionths of the player's lifetime value that belong to none of `days`."""
    steps: list[Step]
    days: list[PlayedDay]
    recent: list[RecentSession]


class BaselineHeader(Struct, frozen=True):
    """What a baseline covers, and the definition under which its players were stored."""

    definition: dict[str, Any]
    """The definition under which the players were stored."""
    positions: dict[int, int]
    """The offset in each partition of the log up to which the baseline holds all play."""
    until: int
    """The time of the latest play in it."""
    archived_from: int
    """The archive has every event from about this time on, and only the baseline knows of earlier ones."""
    counted_from: int
    """The days before this time are incomplete even in the baseline. It is 0 if none is."""


class Veteran(NamedTuple):
    """What the baseline knows of a player that their parts cannot say."""

    past: SessionStats
    activated_in: list[int]
    older_value: int


class Baseline:
    """An archive's baseline, as the definition `game` sees it. A rule is matched with the stored one by its name."""

    def __init__(self, archive: Archive, header: BaselineHeader, game: Game) -> None:
        self.header = header
        self._archive = archive
        self._game = game
        self._stored = Game.model_validate(header.definition)

    def attach(self, reading: Reading) -> None:
        """Make the view `baseline` in a reading of the archive. It has no erased player."""
        reading.attach_if_present(_NAME, _SCHEMA, "baseline")

    def parts_sql(self, schema: Mapping[str, str]) -> str:
        """Return a query for the baseline's parts. They have this schema's columns, and a few of their own."""
        game = self._game
        nothing = dict.fromkeys(schema, "NULL") | {"key": "key", "is_account": "false", "excluded": "false"}
        nothing |= {
            name: "0" for name in schema if name in ("events", *SIGNALS) or name.startswith(("sums_", "unusable_"))
        }

        def select(columns: Mapping[str, str], own: str, source: str) -> str:
            values = {**nothing, **columns}
            typed = ", ".join(f"({values[name]})::{kind} AS {name}" for name, kind in schema.items())
            return f"SELECT {typed}{own} FROM {source}"

        def instant(time: str) -> dict[str, str]:
            return dict.fromkeys(("first_time", "last_time", "start_time"), time)

        totals = self._totals() | instant("baseline.first_seen")
        totals["kind"] = f"if(baseline.events > 0, {STREAMED}, {TRAITS})"
        totals["day"] = day_sql("baseline.first_seen", self._stored.timezone)
        activated_in = (f"activated_in[{old + 1}]" if old is not None else "0" for old in self._activations())
        of_totals = f""", past AS folded_past, nullif(past[3], 0) AS folded_end,
            [{", ".join(activated_in)}]::BIGINT[] AS folded_activations,
            {"older_value" if self._keeps_value else "0"} AS older_value"""

        days = {"kind": str(STREAMED), "day": "played.day"} | instant("played.time")
        if self._keeps_value:
            amount = """{
                'time': played.start, 'millionths': played.millionths, 'transaction': NULL, 'currency': NULL,
                'left_out': NULL
            }"""
            days["amounts"] = f"CASE WHEN played.millionths <> 0 THEN [{amount}] END"

        recent = {name: f"one.{name}" for name in ("first_time", "last_time", "start_time", "hour_ends", *SIGNALS)}
        recent["kind"] = str(SUMMARY if game.by_summaries else STRETCH)
        recent["day"] = day_sql("one.first_time", self._stored.timezone)
        recent |= _labels("segment", "one.segments", game.segments, self._stored.segments)

        return " UNION ALL BY NAME ".join(
            [
                select(totals, of_totals, "baseline"),
                select(
                    days, ", played.sessions AS folded_sessions", "(SELECT key, unnest(days) AS played FROM baseline)"
                ),
                select(recent, "", "(SELECT key, unnest(recent) AS one FROM baseline)"),
            ]
        )

    def learned(self) -> "Learned | None":
        """Return what had been learned from the baseline's play, as far as it holds under this definition."""
        from consumers.models.learned import Learned

        stored = self._archive.documents.get(_NAME, "learned")
        if stored is None:
            return None
        learned, names = Learned.from_bytes(stored), self._game.segments
        gaps = tuple(
            gap if gap.segment == WHOLE_GAME else replace(gap, segment=names.index(self._stored.segments[gap.segment]))
            for gap in learned.timeline.gaps
            if gap.segment == WHOLE_GAME or self._stored.segments[gap.segment] in names
        )
        learned.timeline = replace(learned.timeline, gaps=gaps)
        return learned if self._keeps_models else Learned(learned.timeline)

    def losses(self) -> list[str]:
        """Name the parts of the definition that cannot be applied to the baseline's play."""
        game, stored = self._game, self._stored
        features = stored.all_features()
        lost = [
            f"activations.{name}"
            for name, old in zip(game.activations, self._activations(), strict=True)
            if old is None
        ]
        lost += [f"features.{name}" for name, rule in game.all_features().items() if features.get(name) != rule]
        lost += [f"the segment {name}" for name in game.segments if name not in stored.segments]
        lost += [f"the compared property {name}" for name in game.compare if name not in stored.compare]
        lost += ["finished"] * bool(game.finished and not _is_same_rule(game.finished, stored.finished))
        lost += ["value"] * bool(game.value and not self._keeps_value)
        lost += ["progress"] * bool(game.progress and game.progress != stored.progress)
        for setting in ("sessions", "churn_after", "ignore", "play", "exclude", "timezone"):
            if getattr(game, setting) != getattr(stored, setting):
                lost.append(f"the change of {setting}")
        return lost + ["the risk model, which learns again"] * (not self._keeps_models)

    @cached_property
    def _keeps_value(self) -> bool:
        new, old = self._game.value, self._stored.value
        return bool(new and old and (new.property, new.scale) == (old.property, old.scale) and _is_same_rule(new, old))

    @cached_property
    def _keeps_models(self) -> bool:
        def inputs(game: Game) -> list[object]:
            signals = [feature and feature[1] for feature in (win_feature(game), score_feature(game))]
            return [game.churn_after, game.lateness, game.sessions, len(game.activations), *signals]

        in_place = self._activations() == list(range(len(self._stored.activations)))
        return in_place and inputs(self._game) == inputs(self._stored)

    def _activations(self) -> list[int | None]:
        """Return the place of each activation among the stored ones, or None if none has its name and its events."""
        stored = self._stored.activations
        return [
            list(stored).index(name) if _is_same_rule(rule, stored.get(name)) else None
            for name, rule in self._game.activations.items()
        ]

    def _totals(self) -> dict[str, str]:
        """Return SQL over a row of `baseline` for each column of a part that the baseline can fill."""
        game, stored = self._game, self._stored
        columns = {"events": "baseline.events", "excluded": "baseline.excluded" if game.exclude else "false"}
        columns |= _labels("segment", "segments", game.segments, stored.segments)
        columns |= _labels("compare", "compared", game.compare, stored.compare)

        thresholds: list[tuple[Threshold, int | None]]
        thresholds = list(zip(game.activations.values(), self._activations(), strict=True))
        if game.finished and _is_same_rule(game.finished, stored.finished):
            thresholds.append((game.finished, len(stored.activations)))
        for place, (rule, old) in enumerate(thresholds):
            if old is not None:
                columns[f"earliest_{place}"] = f"matches[{old + 1}]" + ("[1]" if rule.times == 1 else "")

        new_cells, old_cells, features = Rules(game).features, Rules(stored).features, stored.all_features()
        kept = [rule for name, rule in game.all_features().items() if features.get(name) == rule]
        for cell in Features(kept, Conditions()).cells:
            kind = {"peak": "peaks", "seen": "seen"}.get(cell.kind, "sums")
            for half in range(2 if cell.kind == "total" else 1):
                columns[f"{kind}_{new_cells.place_of(cell) + half}"] = f"{kind}[{old_cells.place_of(cell) + half + 1}]"

        if game.progress and game.progress == stored.progress:
            packed = f"((each.attempts << {STEP_BITS}) + each.step) * 2 + each.completed::TINYINT"
            columns["steps"] = f"list_transform(baseline.steps, lambda each: {packed})"
        return columns


def find_baseline(archive: Archive, progress: Progress, game: Game) -> Baseline | None:
    """Return the baseline of this version of the archive, if it has one."""
    stored = None if progress.baseline is None else archive.documents.get(_NAME, "header")
    return Baseline(archive, msgspec.json.decode(stored, type=BaselineHeader), game) if stored else None


def write_baseline(
    archive: Archive, header: BaselineHeader, players: Iterable[BaselinePlayer], learned: "Learned"
) -> None:
    """Store a baseline. It takes effect once the caller has set `Progress.baseline`."""
    table = archive.table(_NAME, _SCHEMA, order_by="key", erase_by=("key", "since"))
    structure = f"STRUCT({', '.join(f'{name} {kind}' for name, kind in _SCHEMA.items())})"
    with archive.connect() as db:
        db.execute("CREATE TEMP TABLE encoded (player VARCHAR)")
        for some in _in_groups(players):
            load(
                db, "encoded", {"player": [msgspec.json.encode(each).decode() for each in some]}, {"player": "VARCHAR"}
            )
        db.execute(f"CREATE TEMP VIEW decoded AS SELECT unnest(player::JSON::{structure}) FROM encoded")
        table.replace(db, "decoded", "true")
    archive.documents.update(_NAME, {"header": msgspec.json.encode(header), "learned": learned.to_bytes()})


def drop_replaced_baseline(archive: Archive) -> None:
    """Delete the baseline's files, if an import has replaced it with real history."""
    if archive.progress().baseline is None and (keys := archive.documents.keys(_NAME)):
        archive.drop_table(_NAME)
        archive.documents.update(_NAME, {}, keys)


def played_days(archive: Archive) -> set[int]:
    """Return the days on which the baseline has play."""
    with archive.read() as reading:
        reading.attach_if_present(_NAME, _SCHEMA, "baseline")
        query = "SELECT DISTINCT played.day FROM (SELECT unnest(days) AS played FROM baseline)"
        return {day for (day,) in reading.db.execute(query).fetchall()}


def veteran_keys(history: "History") -> Ints:
    """Return the keys of the players whose first sessions cannot be studied, because history does not have them."""
    sources = ["SELECT player FROM parts WHERE folded_past IS NOT NULL"] if history.baseline else []
    if history.has_install_dates:
        sources.append("SELECT player FROM beginnings WHERE is_veteran AND first_played IS NOT NULL")
    if not sources:
        return np.empty(0, np.int64)
    query = f"SELECT DISTINCT player FROM ({' UNION ALL '.join(sources)})"
    return np.asarray(history.db.execute(query).fetchnumpy()["player"], np.int64)


def read_veterans(history: "History") -> dict[int, Veteran]:
    """Return those players of `chosen_parts` who have play in the baseline, with their ids' pasts joined."""
    if not history.baseline:
        return {}
    rows = history.db.execute(f"""
        SELECT player, folded_past, folded_activations, older_value FROM chosen_parts
        WHERE folded_past IS NOT NULL AND kind = {STREAMED} ORDER BY player, folded_end IS NULL, first_time, key
    """).fetchall()
    veterans: dict[int, Veteran] = {}
    for player, fields, activated_in, older_value in rows:
        veteran = Veteran(SessionStats(*fields), activated_in, older_value)
        if first := veterans.get(player):
            past = first.past
            later = [number and past.sessions + number for number in activated_in]
            veteran = Veteran(
                join_pasts(past, veteran.past, history.game.churn_after) if veteran.past.sessions else past,
                [own or other for own, other in zip(first.activated_in, later, strict=True)],
                first.older_value + older_value,
            )
        veterans[player] = veteran
    return veterans


def _is_same_rule(new: Rule, old: Rule | None) -> bool:
    """Say whether two rules match the same events."""
    return old is not None and (new.event, new.where) == (old.event, old.where)


def _labels(prefix: str, column: str, names: Iterable[str], stored_names: Iterable[str]) -> dict[str, str]:
    """Return SQL for the text and time of each of these properties that the baseline has too."""
    columns, stored = {}, list(stored_names)
    for place, name in enumerate(names):
        if name in stored:
            label = f"{column}[{stored.index(name) + 1}]"
            columns[f"{prefix}_{place}"], columns[f"{prefix}_time_{place}"] = f"{label}['text']", f"{label}['time']"
    return columns


def _in_groups(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    while group := list(islice(remaining, _PLAYERS_AT_ONCE)):
        yield group
