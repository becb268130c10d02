"""The analysts' tables as queries over history: activity, cohorts, progress and comparisons.

SQL counts the players, and `consumers.models.analytics` judges the counts. No table is sampled, and none keeps any
state, so late events, links and erasures show in the next answer.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from consumers.archive import Reading
from consumers.archive.engine import scalar
from consumers.history import History
from consumers.history.choice import EVERYONE, ChosenPlayers, PlayerChoice, choose_players
from consumers.history.comparisons import read_comparisons
from consumers.history.parts import names_not_play
from consumers.history.views import session_starts_sql
from consumers.models.analytics.activity import RETENTION_DAYS, CohortCounts, DayCounts, activity_days, cohorts
from consumers.models.analytics.calendar import MONTH, WEEK, Calendar, as_date, churned_by, gap_days, silent_days
from consumers.models.analytics.funnel import StepCounts, funnel_steps
from consumers.players.days import day_of
from consumers.players.timeline import WHOLE_GAME, GameTimeline
from schemas import limits
from schemas.analytics import Activity, Cohorts, Funnel
from schemas.comparisons import GroupComparisons
from schemas.filters import find_segments
from schemas.game import Game
from schemas.parts import Missing
from schemas.times import HOUR, format_time


class Counts:
    """The tables of the chosen players, as of the timeline's watermark. Raises BadInput for a wrong choice.

    `since` leaves out earlier days and cohorts, and does not limit the funnel.
    """

    def __init__(
        self,
        history: History,
        timeline: GameTimeline,
        choice: PlayerChoice = EVERYONE,
        since: int = 0,
    ) -> None:
        self._history, self._game, self._timeline, self._choice = history, history.game, timeline, choice
        self._since = since
        self.as_of = timeline.game_clock() or last_play(history)
        zone = self._game.timezone
        counted_from = history.baseline.header.counted_from if history.baseline else 0
        whole_from = day_of(counted_from, zone) + 1 if counted_from else 0
        self._calendar = Calendar(
            today=day_of(self.as_of, zone),
            first=max(whole_from, day_of(since, zone)),
            whole_from=whole_from,
            gaps=gap_days(timeline, zone, find_segments(self._game, choice.segments)),
        )

    def activity(self) -> Activity:
        counts = count_days(self._history, self._chosen)
        days = activity_days(counts, self._with_silent_days, has_value=bool(self._game.value))
        return Activity(**self._heading(), days=days, currency=self._game.value.currency if self._game.value else None)

    def cohorts(self, by: Literal["day", "week"] = "day") -> Cohorts:
        counts = self._cohort_counts
        first = as_date(min(counts)) if counts else None
        return Cohorts(
            **self._heading(), by=by, history_from=first, cohorts=cohorts(counts, self._with_silent_days, by)
        )

    def funnel(self) -> Funnel | Missing:
        if not (progress := self._game.progress):
            return Missing(
                unavailable="The definition has no `[progress]`. Add one, whose `property` holds the level or step, "
                "and run `onemore rebuild`."
            )
        counts = count_steps(self._history, self._chosen, self._timeline)
        if progress.steps:
            last = len(progress.steps) - 1
        else:
            last = _last_step(self._history) if self._chosen.table else max(counts, default=0)
        return Funnel(**self._heading(), steps=funnel_steps(counts, progress, last))

    def comparisons(self, baselines: Sequence[str] = ()) -> GroupComparisons | Missing:
        """A baseline is NAME:VALUE, or a value alone for every property that has it."""
        return read_comparisons(self._history, self._timeline, self.as_of, baselines, self._since)

    @cached_property
    def _with_silent_days(self) -> Calendar:
        """The calendar with the whole game's silent days, whichever players are chosen."""
        visits = self._history.db.execute("SELECT day, count(*) FROM parts GROUP BY day").fetchall()
        return replace(self._calendar, silent=silent_days(dict(visits)))

    @cached_property
    def _chosen(self) -> ChosenPlayers:
        return choose_players(self._history, self._choice)

    @cached_property
    def _cohort_counts(self) -> dict[int, CohortCounts]:
        return count_cohorts(self._history, self._chosen)

    def _heading(self) -> dict[str, Any]:
        whole_from = self._calendar.whole_from
        return {
            "as_of": format_time(self.as_of) if self.as_of else None,
            "timezone": self._game.timezone,
            "segment": self._choice.label,
            "counted_from": as_date(whole_from) if whole_from else None,
        }


def last_play(history: History) -> int:
    """Return the time of the latest play, or 0."""
    return int(scalar(history.db, "SELECT coalesce(max(last_time), 0) FROM parts"))


def count_players(history: History) -> tuple[int, int]:
    """Return the number of players, and the number of their sessions."""
    folded = "(SELECT coalesce(sum(folded_past[1]), 0) FROM parts)" if history.baseline else "0"
    query = f"SELECT (SELECT count(DISTINCT player) FROM parts), (SELECT count(*) FROM session_starts) + {folded}"
    [(players, sessions)] = history.db.execute(query).fetchall()
    return players, sessions


def count_days(history: History, chosen: ChosenPlayers) -> dict[int, DayCounts]:
    """Count each day's players, sessions and value.

    A day of play makes a player a weekly player for seven days. They enter that count on the first of those days that
    their previous day of play does not cover, and leave it after the last. So the count is a running sum of entries
    and exits, and the same holds for a month.
    """
    db = history.db
    db.execute(f"CREATE OR REPLACE TEMP TABLE visits AS {_visits_sql(chosen.rows_of('parts'), history.game)}")
    changes = db.execute(f"""
        -- What each fact adds to the figures of one day.
        WITH returns AS (
            FROM visits WHERE away > 0
        ), changes AS (
            SELECT day, parts AS active, if(is_new, parts, 0) AS new FROM returns
            UNION ALL BY NAME SELECT day + greatest({WEEK} - away, 0) AS day, parts AS weekly FROM returns
            UNION ALL BY NAME SELECT day + {WEEK} AS day, -parts AS weekly FROM returns
            UNION ALL BY NAME SELECT day + {MONTH} - away AS day, parts AS monthly FROM returns
            UNION ALL BY NAME SELECT day + {MONTH} AS day, -parts AS monthly FROM returns
            {_sessions_sql(history, chosen)}
            {_installs_sql(history, chosen)}
            UNION ALL BY NAME SELECT day, sum(millionths) AS millionths FROM {chosen.rows_of("amounts")} GROUP BY day
        )
        SELECT day, coalesce(sum(COLUMNS(* EXCLUDE day)), 0) FROM changes GROUP BY day
    """).fetchall()
    by_day = {day: row for day, *row in changes}
    counts, weekly, monthly = {}, 0, 0
    for day in range(min(by_day, default=0), max(by_day, default=-1) + 1):
        active, new, more_weekly, more_monthly, sessions, millionths = by_day.get(day, DayCounts())
        weekly += more_weekly
        monthly += more_monthly
        counts[day] = DayCounts(active, new, weekly, monthly, sessions, millionths)
    return counts


def count_cohorts(history: History, chosen: ChosenPlayers) -> dict[int, CohortCounts]:
    """Count the players of each first day, and their returns."""
    parts = chosen.rows_of("parts")
    first_days = f"SELECT player, min(day) AS first_day FROM {parts} GROUP BY player"
    if history.has_install_dates:
        first_days = f"SELECT player, first_day FROM {chosen.rows_of('beginnings')} WHERE NOT is_veteran"
    query = f"""
        WITH first_days AS MATERIALIZED (
            {first_days}
        ),
        -- One row for each player and each of their days of retention on which they played.
        returns AS (
            SELECT DISTINCT player, first_day, day - first_day AS age FROM parts JOIN first_days USING (player)
            WHERE age IN {RETENTION_DAYS}
        )
        SELECT first_day, age, count(*) FROM (SELECT first_day, 0 AS age FROM first_days UNION ALL BY NAME FROM returns)
        GROUP BY first_day, age
    """
    ages: dict[int, Counter[int]] = defaultdict(Counter)
    for day, age, players in history.db.execute(query).fetchall():
        ages[day][age] = players
    return {day: CohortCounts(players[0], players) for day, players in ages.items()}


def count_steps(history: History, chosen: ChosenPlayers, timeline: GameTimeline) -> dict[int, StepCounts]:
    """Count the players and attempts at each step, and what became of those who got no further.

    A row for each player and step would not fit in memory, so a player's steps are kept as bits.
    """
    steps = chosen.rows_of("steps")
    query = f"""
        -- One row for each player and block of 32 steps.
        WITH blocks AS MATERIALIZED (
            SELECT player, step >> 5 AS block, max(step) AS last_step, bit_or(1::BIGINT << (step & 31)) AS reached,
                bit_or(completed::BIGINT << (step & 31)) AS won
            FROM {steps} GROUP BY player, block
        ),
        patterns AS (
            SELECT block, reached, won, count(*) AS players FROM blocks GROUP BY ALL
        ),
        visitors AS (
            SELECT block * 32 + bit AS step, sum(players) AS reached, sum(players * (won >> bit & 1)) AS won
            FROM patterns, range(32) AS bits(bit) WHERE patterns.reached >> bit & 1 = 1 GROUP BY step
        ),
        attempts AS (
            SELECT step, sum(attempts) AS attempts FROM {steps} GROUP BY step
        ),
        -- One row for each player: their furthest step, and whether they completed it.
        furthest AS (
            SELECT player, max(last_step) AS step, arg_max(won >> (last_step & 31) & 1 = 1, last_step) AS won
            FROM blocks GROUP BY player
        ),
        fates AS (
            SELECT step, won, finished_at IS NOT NULL AS finished,
                NOT finished AND coalesce(last_end <= {_churned_by_sql(history, timeline)}, false) AS stopped
            FROM furthest JOIN players USING (player)
        ),
        ends AS (
            SELECT step, count(*) AS furthest, count_if(finished) AS finished, count_if(stopped) AS stopped,
                count_if(won AND stopped) AS won_and_stopped,
                count_if(won AND NOT stopped AND NOT finished) AS won_and_playing
            FROM fates GROUP BY step
        )
        SELECT step, {", ".join(f"coalesce({field}, 0)" for field in StepCounts._fields)}
        FROM visitors JOIN attempts USING (step) LEFT JOIN ends USING (step)
    """
    return {step: StepCounts(*counts) for step, *counts in history.db.execute(query).fetchall()}


def count_hours(history: History) -> dict[int, int]:
    """Count the events of play in each of the latest `FLOW_HOURS` hours that have any, by hours since 1970."""
    latest = f"SELECT DISTINCT hour FROM hours ORDER BY hour DESC LIMIT {limits.FLOW_HOURS}"
    if (first := scalar(history.db, f"SELECT min(hour) FROM ({latest})")) is None:
        return {}
    history.reading.attach_events("recent_events", since=first * HOUR)
    events = history.resolved("recent_events", "coalesce(player_key, guest_key)", "coalesce(player_key, twin_key)")
    query = f"""
        SELECT epoch_us(time) // {HOUR} AS hour, count(*) FROM ({events})
        WHERE type IN ('event', 'session') AND play AND NOT list_contains($ignored::VARCHAR[], name)
        GROUP BY hour ORDER BY hour
    """
    ignored = names_not_play(history.db, history.game, "recent_events")
    return dict(history.db.execute(query, {"ignored": ignored}).fetchall())


def latest_ids(reading: Reading, since: int, most: int) -> list[str]:
    """Return the ids, as they were sent, with the latest events from `since` on."""
    reading.attach_events("recent_events", since=since)
    query = """
        SELECT coalesce(player_id, guest_id) AS sender FROM recent_events WHERE type IN ('event', 'session')
        GROUP BY sender ORDER BY max(time) DESC, sender LIMIT $most
    """
    return [sender for (sender,) in reading.db.execute(query, {"most": most}).fetchall()]


def _visits_sql(parts: str, game: Game) -> str:
    """Return a query that counts the parts of each day, by the number of days since their player's previous part.

    That number, `away`, is at most a month, and is a month for a new player. Sorting the parts is most of the cost of
    the activity table, so the same sort counts sessions too: one begins where a gap follows the previous part. That is
    exact unless one of a player's parts lies inside another, and `nested` names each player for whom one does. The
    hash only breaks ties in the same way each time, and sorts faster than its two columns.
    """
    begins_session = f"coalesce(start_time - lag(last_time) OVER in_order > {game.sessions.gap}, true)"
    is_nested = "last_time < lag(last_time) OVER in_order OR start_time < lag(start_time) OVER in_order"
    return f"""
        SELECT day, away IS NULL AS is_new, least(away, {MONTH}) AS away, nested, count(*) AS parts,
            count_if(begins_session) AS sessions
        FROM (
            SELECT day, day - lag(day) OVER in_order AS away,
                {"is_session" if game.by_summaries else begins_session} AS begins_session,
                CASE WHEN {"false" if game.by_summaries else is_nested} THEN player END AS nested
            FROM {parts} WINDOW in_order AS (PARTITION BY player ORDER BY first_time, hash(start_time, last_time))
        )
        GROUP BY ALL"""


def _sessions_sql(history: History, chosen: ChosenPlayers) -> str:
    """Return the rows of `changes` that count sessions."""
    if not history.baseline:
        return f"UNION ALL BY NAME SELECT day, sessions FROM visits {_nested_sessions_sql(history)}"
    # Most of the baseline's parts are no sessions, which the quick count of `visits` does not allow for.
    parts = chosen.rows_of("parts")
    return f"""
        UNION ALL BY NAME SELECT day, 1 AS sessions FROM ({session_starts_sql(parts, history.game)})
        UNION ALL BY NAME SELECT day, folded_sessions AS sessions FROM {parts} WHERE folded_sessions > 0"""


def _installs_sql(history: History, chosen: ChosenPlayers) -> str:
    """Return the rows of `changes` that make a player new on their install date, and a veteran new on no day."""
    if not history.has_install_dates:
        return ""
    moved = f"FROM {chosen.rows_of('beginnings')} WHERE first_day IS DISTINCT FROM first_played"
    return f"""
        UNION ALL BY NAME SELECT first_played AS day, -1 AS new {moved} AND first_played IS NOT NULL
        UNION ALL BY NAME SELECT first_day AS day, 1 AS new {moved} AND NOT is_veteran"""


def _nested_sessions_sql(history: History) -> str:
    """Return the rows of `changes` that replace the quick count of sessions with the exact one, for nested parts."""
    if not scalar(history.db, "SELECT count(nested) FROM visits"):
        return ""
    parts = "(FROM parts WHERE player IN (SELECT nested FROM visits))"
    return f"""
        UNION ALL BY NAME SELECT day, -sessions AS sessions FROM ({_visits_sql(parts, history.game)})
        UNION ALL BY NAME SELECT day, 1 AS sessions FROM ({session_starts_sql(parts, history.game)})"""


def _last_step(history: History) -> int:
    return int(scalar(history.db, "SELECT coalesce(max(step), 0) FROM steps"))


def _churned_by_sql(history: History, timeline: GameTimeline) -> str:
    """Return SQL for the time by which a row of `players` must have stopped playing to have churned by now.

    Silence does not count during a gap, and a gap may cover only one value of a segment. So that time is worked out for
    each set of gaps that covers some player.
    """
    churn_after, db = history.game.churn_after, history.db
    common = [gap for gap in timeline.gaps if gap.segment == WHOLE_GAME]
    partial = [gap for gap in timeline.gaps if gap.segment != WHOLE_GAME]
    if not partial:
        return str(churned_by(timeline.clock, common, churn_after))
    values = sorted({gap.value for gap in partial})
    places = sorted({gap.segment for gap in partial})
    db.execute("SET VARIABLE gap_values = $values", {"values": values})
    # A profile has, for each of those segments, the place of the player's value among `values`, or -1.
    positions = (f"coalesce(list_position(getvariable('gap_values'), segment_{place}) - 1, -1)" for place in places)
    profile = f"[{', '.join(positions)}]"
    cases = []
    for (found,) in db.execute(f"SELECT DISTINCT {profile} FROM players").fetchall():
        held = {(place, values[at]) for place, at in zip(places, found, strict=True) if at >= 0}
        covering = [*common, *(gap for gap in partial if (gap.segment, gap.value) in held)]
        cases.append(f"WHEN {found} THEN {churned_by(timeline.clock, covering, churn_after)}")
    return f"CASE {profile} {' '.join(cases)} END" if cases else "0"
