"""Counts an ordered funnel over any events.

SQL finds the events of each step in one scan, and `consumers.models.analytics.paths` follows players through them, a
share of the players at a time.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from consumers.archive.engine import scalar
from consumers.history import History
from consumers.history.choice import ChosenPlayers, PlayerChoice, choose_players
from consumers.history.counts import Counts
from consumers.history.names import event_names, suggestion
from consumers.history.rules import RuleCompiler
from consumers.models.analytics.calendar import as_date, as_day, gap_days
from consumers.models.analytics.paths import NOT_REACHED, Paths, best_paths
from consumers.models.arrays import Ints
from consumers.players.days import day_of
from consumers.players.timeline import GameTimeline
from schemas.funnel import EventFunnel, EventFunnelStep, Step
from schemas.game import Rule
from schemas.times import SECOND, format_span

EVENTS_AT_ONCE = 12_000_000
"""The players of one share have at most about this many events, which bounds the memory of following them."""

_OWN_EVENTS = "SELECT player_key, guest_key, twin_key, epoch_us(time) AS time, name, properties FROM events"
# A summary's inner events have no times of their own. Dating them a microsecond apart keeps their order.
_INNER_EVENTS = """
    SELECT player_key, guest_key, twin_key, epoch_us(time) - size + place - 1 AS time, event ->> '/name' AS name,
        json_merge_patch(coalesce(properties, '{}'), coalesce(nullif(event -> '/properties', 'null'), '{}'))::VARCHAR
            AS properties
    FROM (
        SELECT *, len(listed) AS size, unnest(listed) AS event, generate_subscripts(listed, 1) AS place
        FROM (SELECT *, json_extract(events, '$[*]') AS listed FROM events WHERE events IS NOT NULL)
    )
"""


def read_funnel(
    history: History, timeline: GameTimeline, choice: PlayerChoice, steps: Sequence[Step], within: int | None
) -> EventFunnel:
    """Count the chosen players who did the steps in order, within so many microseconds of the first."""
    counts, chosen = Counts(history, timeline, choice), choose_players(history, choice)
    events = _StepEvents(history, chosen, list(dict.fromkeys(steps)))
    times, groups, has_time = [np.empty((0, len(steps)), np.int64)], [np.empty(0, np.int64)], [np.empty(0, bool)]
    for positions, group_of_slot in events.shares():
        paths = best_paths(steps, positions, events.span, within)
        times.append(paths.times)
        groups.append(group_of_slot[paths.slots])
        has_time.append(_has_time_left(paths, within, counts.as_of - events.origin))
    all_times, all_groups, all_have_time = (np.concatenate(each) for each in (times, groups, has_time))

    tables = [
        _rows(steps, all_times[all_groups == place], all_have_time[all_groups == place], split)
        for place, (split, _) in enumerate(chosen.groups())
    ]
    return EventFunnel(
        **counts.heading(),
        within=format_span(within) if within else None,
        steps=[row for side_by_side in zip(*tables, strict=True) for row in side_by_side],
        notes=[*events.explain_absences(), *_missing_events(history, timeline, choice)],
    )


def _missing_events(history: History, timeline: GameTimeline, choice: PlayerChoice) -> Iterator[str]:
    """Yield a sentence for each way in which the archive may lack steps that the chosen players did."""
    game = history.game
    first = as_day(choice.since) if choice.since else 0
    if days := [day for day in gap_days(timeline, game.timezone, choice.declared_segments(game)) if day >= first]:
        when = " to ".join(str(as_date(day)) for day in sorted({min(days), max(days)}))
        yield f"The feed had a gap ({when}). Steps that were done in a gap are missing, so conversion may be too low."
    counted_from = history.baseline.header.counted_from if history.baseline else 0
    if counted_from and first <= (upgraded := day_of(counted_from, game.timezone)):
        yield (
            f"The archive lacks events from before this store's upgrade, so earlier players' steps are missing. Choose "
            f"players who began from {as_date(upgraded + 1)} on."
        )


def _has_time_left(paths: Paths, within: int | None, now: int) -> np.ndarray:
    return paths.last_starts + within > now if within else np.zeros(len(paths.slots), bool)


def _rows(steps: Sequence[Step], times: Ints, has_time: np.ndarray, split: str | None) -> list[EventFunnelStep]:
    depths = (times != NOT_REACHED).sum(1)
    rows: list[EventFunnelStep] = []
    for place, step in enumerate(steps):
        own = times[depths > place]
        before = rows[-1].players if rows else len(own)
        from_before, from_start = (
            float(np.median(own[:, place] - own[:, earlier])) / SECOND if place and len(own) else None
            for earlier in (place - 1, 0)
        )
        rows.append(
            EventFunnelStep(
                step=str(step),
                players=len(own),
                conversion=round(len(own) / len(times), 6) if len(times) else None,
                median_seconds=from_before,
                step_conversion=round(len(own) / before, 6) if before else None,
                median_seconds_from_start=from_start,
                open=int(has_time[depths == place + 1].sum()) if place + 1 < len(steps) else 0,
                split=split,
            )
        )
    return rows


class _StepEvents:
    """The chosen players' events of some distinct steps. Times are counted from `origin`, and are under `span`."""

    def __init__(self, history: History, chosen: ChosenPlayers, steps: list[Step]) -> None:
        self._history, self._steps, db = history, steps, history.db
        has_inner = scalar(db, "SELECT EXISTS (FROM events WHERE events IS NOT NULL)")
        self._events = f"({_OWN_EVENTS} UNION ALL {_INNER_EVENTS})" if has_inner else f"({_OWN_EVENTS})"
        [(first, last)] = db.execute("SELECT min(first_time), max(last_time) FROM all_parts").fetchall()
        self.origin = (first or 0) - SECOND
        self.span = (last or 0) + 1 - self.origin
        slots = 2**62 // self.span
        sizes = "(SELECT player, sum(events + 1) AS events FROM all_parts GROUP BY player)"
        db.execute(f"""
            -- One row for each chosen player. A new share begins when the slots run out, or the events grow too many.
            CREATE TEMP TABLE seats AS
            SELECT player, split, (number // {slots} + so_far // {EVENTS_AT_ONCE})::INTEGER AS share,
                number % {slots} AS slot
            FROM (
                SELECT player, split, row_number() OVER running - 1 AS number, sum(events) OVER running AS so_far
                FROM {chosen.split_rows_of(sizes)} WINDOW running AS (ORDER BY player ROWS UNBOUNDED PRECEDING)
            )
        """)
        compiler = RuleCompiler()
        query = f"""
            CREATE TEMP TABLE matched AS
            SELECT share, step, slot * {self.span} + (time - {self.origin}) AS position
            FROM {self._matches(compiler, steps)} JOIN seats USING (player)
            WHERE time - {self.origin} BETWEEN 0 AND {self.span - 1}
        """
        compiler.execute(db, query)
        self._seen: set[Step] = set()

    def shares(self) -> Iterator[tuple[dict[Step, Ints], Ints]]:
        """Yield, for each share of the players, the sorted positions of each step's events and each slot's group."""
        db = self._history.db
        for (share,) in db.execute("SELECT DISTINCT share FROM seats").fetchall():
            found = db.execute(f"SELECT step, position FROM matched WHERE share = {share}").fetchnumpy()
            positions = {step: np.sort(found["position"][found["step"] == at]) for at, step in enumerate(self._steps)}
            self._seen.update(step for step, own in positions.items() if len(own))
            seats = db.execute(f"SELECT slot, split FROM seats WHERE share = {share}").fetchnumpy()
            groups = np.zeros(seats["slot"].max() + 1, np.int64)
            groups[seats["slot"]] = seats["split"]
            yield positions, groups

    def explain_absences(self) -> Iterator[str]:
        """Yield a sentence for each step that no event matches, whether or not its player is chosen."""
        for step in self._steps:
            if step in self._seen or self._exists(step):
                continue
            if step.where and self._exists(Step(step.name)):
                wanted = " and ".join(f"{key} = {value}" for key, value in step.where)
                yield f"No event named {step.name!r} has {wanted}."
            else:
                yield f"No event is named {step.name!r}. {suggestion(step.name, event_names(self._history))}".strip()

    def _exists(self, step: Step) -> bool:
        compiler = RuleCompiler()
        return bool(compiler.execute(self._history.db, f"FROM {self._matches(compiler, [step])} LIMIT 1").fetchall())

    def _matches(self, compiler: RuleCompiler, steps: Sequence[Step]) -> str:
        """Return SQL with the `player` and `time` of each event, once for each `step` that it matches."""
        columns, scans = "player_key, guest_key, twin_key, time", []
        if plain := {at: compiler.bind(step.name) for at, step in enumerate(steps) if not step.where}:
            place = f"CASE name {' '.join(f'WHEN {name} THEN {at}' for at, name in plain.items())} END"
            is_named = f"name IN ({', '.join(plain.values())})"
            scans.append(f"SELECT {columns}, {place} AS step FROM {self._events} WHERE {is_named}")
        tests = {
            at: [compiler.is_named((step.name,)), *(compiler.matches(Rule(where=dict([each]))) for each in step.where)]
            for at, step in enumerate(steps)
            if step.where
        }
        if tests:
            named = f"(FROM {self._events} WHERE {compiler.is_named(tuple(steps[at].name for at in tests))})"
            places = ", ".join(f"CASE WHEN {' AND '.join(each)} THEN {at} END" for at, each in tests.items())
            parsed = f"SELECT {columns}, unnest([{places}]) AS step FROM ({compiler.rows(named)})"
            scans.append(f"FROM ({parsed}) WHERE step IS NOT NULL")
        events = f"({' UNION ALL '.join(scans)})"
        resolved = self._history.resolved(events, "coalesce(player_key, guest_key)", "coalesce(player_key, twin_key)")
        return f"(SELECT player, time, step::TINYINT AS step FROM ({resolved}))"
