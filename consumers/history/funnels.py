"""Counts an ordered funnel over any events.

A player's *path* begins at an event of the first step, and takes the earliest possible event of each later step.
Without a time limit, the path from their first start goes furthest, and finding it needs no sort. With a limit, a later
start may do better. So the players whose first path ran out of time are followed again from each start that could.

Events at one instant count as in order, since many exports have only whole seconds. No event serves two steps.
"""

from collections.abc import Sequence

from consumers.archive.engine import scalar
from consumers.history import History
from consumers.history.choice import ChosenPlayers, PlayerChoice, choose_players
from consumers.history.counts import Counts
from consumers.history.names import event_names, suggestion
from consumers.history.rules import RuleCompiler
from consumers.players.timeline import GameTimeline
from schemas import limits
from schemas.funnel import EventFunnel, EventFunnelStep, Step
from schemas.game import Rule
from schemas.times import SECOND, format_span

_RANKS = limits.FUNNEL_STEPS
"""An event's `position` is its time times this, plus its rank among a repeated step's events at that instant."""

_OWN_EVENTS = """
    SELECT player_key, guest_key, twin_key, epoch_us(time) AS time, name, properties FROM events
    WHERE type IN ('event', 'session')
"""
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
    paths = _Paths(history, steps)
    paths.follow_first_starts(chosen)
    if within:
        paths.follow_later_starts(within)
    found = paths.count(within, counts.as_of)

    rows = []
    for place, step in enumerate(steps):
        for group, (split, _) in enumerate(chosen.groups()):
            entered, before = (found.get((group, at), _NOBODY)[0] for at in (0, max(place - 1, 0)))
            players, still_open, from_before, from_start = found.get((group, place), _NOBODY)
            rows.append(
                EventFunnelStep(
                    step=str(step),
                    players=players,
                    conversion=round(players / entered, 6) if entered else None,
                    median_seconds=None if from_before is None else from_before / SECOND,
                    step_conversion=round(players / before, 6) if before else None,
                    median_seconds_from_start=None if from_start is None else from_start / SECOND,
                    open=still_open,
                    split=split,
                )
            )
    reached = {steps[place] for (_, place), (players, *_) in found.items() if players}
    notes = [note for step in dict.fromkeys(steps) if step not in reached and (note := paths.explain_absence(step))]
    return EventFunnel(**counts.heading(), within=format_span(within) if within else None, steps=rows, notes=notes)


_StepCounts = tuple[int, int, float | None, float | None]
_NOBODY: _StepCounts = 0, 0, None, None


class _Paths:
    """Builds the table `paths`, with a row for each player who began the funnel.

    `time_i` is when their best path did step i, and `last_i` is their last event of that step. Both are NULL from the
    first step that the path lacks.
    """

    def __init__(self, history: History, steps: Sequence[Step]) -> None:
        self._history, self._steps = history, steps
        self._later = range(1, len(steps))
        has_inner = scalar(history.db, "SELECT EXISTS (FROM events WHERE events IS NOT NULL)")
        self._events = f"({_OWN_EVENTS} UNION ALL {_INNER_EVENTS})" if has_inner else f"({_OWN_EVENTS})"

    def follow_first_starts(self, chosen: ChosenPlayers) -> None:
        """Find each chosen player's path from their first start, however long it takes."""
        db, compiler = self._history.db, RuleCompiler()
        starts = f"""(
            SELECT player, min(time) AS time_0, max(time) AS last_0 FROM {self._matches(compiler, self._steps[0])}
            GROUP BY player
        )"""
        compiler.execute(db, f"CREATE TEMP TABLE paths AS FROM {chosen.split_rows_of(starts)}")
        for place in self._later:
            compiler = RuleCompiler()
            events = self._positioned(self._matches(compiler, self._steps[place]), place)
            query = f"""
                CREATE OR REPLACE TEMP TABLE paths AS
                WITH going AS MATERIALIZED (
                    SELECT player, {self._earliest_position(place)} AS earliest FROM paths
                    WHERE time_{place - 1} IS NOT NULL
                ), next AS (
                    SELECT player, min(time) AS time_{place}, max(time) AS last_{place}
                    FROM {events} JOIN going USING (player) WHERE position >= earliest GROUP BY player
                )
                FROM paths LEFT JOIN next USING (player)
            """
            compiler.execute(db, query)

    def follow_later_starts(self, within: int) -> None:
        """Give each player the earliest of the paths that go furthest within the time limit."""
        db = self._history.db

        def of_first_late_step(column: str) -> str:
            late = (f"WHEN time_{place} > time_0 + {within:d} THEN {column}_{place}" for place in self._later)
            return f"CASE {' '.join(late)} END"

        # A better path must have an event of the first step that came too late, which bounds when it can start.
        db.execute(f"""
            CREATE TEMP TABLE retried AS
            SELECT player, {of_first_late_step("time")} - {within:d} AS low,
                least({of_first_late_step("last")}, last_0) AS high
            FROM paths WHERE low <= high
        """)
        in_time = (f"time_{at} = CASE WHEN time_{at} <= time_0 + {within:d} THEN time_{at} END" for at in self._later)
        db.execute(f"UPDATE paths SET {', '.join(in_time)}")
        if not scalar(db, "SELECT count(*) FROM retried"):
            return

        for place, step in enumerate(self._steps):
            compiler = RuleCompiler()
            events = f"""(
                SELECT player, time FROM {self._matches(compiler, step)} JOIN retried USING (player)
                WHERE time BETWEEN low AND high + {within if place else 0:d}
            )"""
            if place:
                query = f"""
                    SELECT tried.*, CASE WHEN next.time <= time_0 + {within:d} THEN next.time END AS time_{place}
                    FROM tried ASOF LEFT JOIN {self._positioned(events, place)} AS next
                        ON next.player = tried.player AND next.position >= {self._earliest_position(place)}"""
            else:
                query = f"SELECT player, time AS time_0 FROM {events}"
            compiler.execute(db, f"CREATE OR REPLACE TEMP TABLE tried AS {query}")

        times = [f"time_{place}" for place in range(len(self._steps))]
        db.execute(f"""
            -- Earlier starts give earlier times at every step, so the least times of the deepest paths are one path.
            WITH deepest AS (
                SELECT player, max({self._depth("tried")}) AS depth FROM tried GROUP BY player
            ), best AS (
                SELECT player, depth, {", ".join(f"min({time}) AS {time}" for time in times)}
                FROM tried JOIN deepest USING (player) WHERE {self._depth("tried")} = depth GROUP BY player, depth
            )
            UPDATE paths SET {", ".join(f"{time} = best.{time}" for time in times)}
            FROM best WHERE best.player = paths.player AND best.depth > {self._depth("paths")}
        """)

    def count(self, within: int | None, as_of: int) -> dict[tuple[int, int], _StepCounts]:
        """Return, for each group and step, its players, those still open, and the two medians in microseconds."""
        rows = []
        for place in range(len(self._steps)):
            is_open = "false"
            if within and place + 1 < len(self._steps):
                is_open = f"time_{place + 1} IS NULL AND last_0 + {within:d} > {as_of:d}"
            medians = "NULL, NULL"
            if place:
                medians = f"median(time_{place} - time_{place - 1}), median(time_{place} - time_0)"
            rows += self._history.db.execute(f"""
                SELECT split, {place}, count(*), count_if({is_open}), {medians}
                FROM paths WHERE time_{place} IS NOT NULL GROUP BY split
            """).fetchall()
        return {(split, place): tuple(counts) for split, place, *counts in rows}

    def explain_absence(self, step: Step) -> str | None:
        """Return a sentence if no player has an event that matches the step."""
        for wanted in dict.fromkeys([Step(step.name), step]):
            compiler = RuleCompiler()
            if compiler.execute(self._history.db, f"FROM {self._matches(compiler, wanted)} LIMIT 1").fetchall():
                continue
            if wanted.where:
                return f"No event named {step.name!r} has {' and '.join(f'{k} = {v}' for k, v in step.where)}."
            return f"No event is named {step.name!r}. {suggestion(step.name, event_names(self._history))}".strip()
        return None

    def _matches(self, compiler: RuleCompiler, step: Step) -> str:
        """Return SQL for the `player` and `time` of each event of a step."""
        events = f"(FROM {self._events} WHERE name = {compiler.bind(step.name)})"
        if step.where:
            tests = [compiler.matches(Rule(where={key: value})) for key, value in step.where]
            events = f"(FROM ({compiler.rows(events)}) WHERE {' AND '.join(tests)})"
        resolved = self._history.resolved(events, "coalesce(player_key, guest_key)", "coalesce(player_key, twin_key)")
        return f"(SELECT player, time FROM ({resolved}))"

    def _positioned(self, events: str, place: int) -> str:
        rank = "0"
        if self._steps[place] in self._steps[:place]:
            rank = f"least(row_number() OVER (PARTITION BY player, time), {_RANKS}) - 1"
        return f"(SELECT player, time, time * {_RANKS} + {rank} AS position FROM {events})"

    def _earliest_position(self, place: int) -> str:
        """Return SQL for the least `position` that a path's next event may have. It is NULL if the path has ended."""
        step, previous = self._steps[place], f"time_{place - 1}"
        passed_over = ["0"]
        for at, earlier in enumerate(self._steps[:place]):
            if earlier.may_overlap(step):
                # The same step has used one event of that instant. A step that only overlaps may have used any.
                passed_over.append(f"(time_{at} = {previous})::INTEGER * {1 if earlier == step else _RANKS}")
        return f"{previous} * {_RANKS} + least({' + '.join(passed_over)}, {_RANKS})"

    def _depth(self, table: str) -> str:
        return " + ".join(f"({table}.time_{place} IS NOT NULL)::INTEGER" for place in self._later)
