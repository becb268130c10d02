"""The analysts' tables as queries over history: activity, cohorts and progress.

SQL counts the players, and `consumers.models.analytics` judges the counts. No table is sampled, and none keeps any
state, so late events, links and erasures show in the next answer.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from functools import cached_property
from typing import Any, get_args

from consumers.archive import Reading
from consumers.archive.engine import scalar
from consumers.history import History
from consumers.history.choice import EVERYONE, OTHER, ChosenPlayers, PlayerChoice, choose_players
from consumers.history.comparisons import read_comparisons
from consumers.history.parts import names_not_play
from consumers.history.steps import count_steps, last_steps
from consumers.history.views import session_starts_sql
from consumers.models.analytics.activity import (
    RETENTION_DAYS,
    CohortCounts,
    DayCounts,
    activity_rows,
    cohorts,
    shown_days,
)
from consumers.models.analytics.calendar import MONTH, WEEK, Calendar, as_date, as_day, gap_days, silent_days
from consumers.models.analytics.funnel import funnel_steps
from consumers.players.days import day_of
from consumers.players.timeline import GameTimeline
from consumers.players.values import NOT_SET
from schemas import limits
from schemas.analytics import Activity, ActivityDay, ActivityPeriod, Cohorts, Funnel, Period
from schemas.comparisons import GroupComparisons
from schemas.game import Game
from schemas.responses import Missing
from schemas.times import HOUR, format_time

_LONGEST_MONTH = 31


class Counts:
    """The tables of the chosen players, as of the timeline's watermark. Raises BadInput for a wrong choice.

    The choice's dates are the days that activity shows. For cohorts and progress they choose the players who began
    then. `since` is a further start of the period, as a time.
    """

    def __init__(
        self,
        history: History,
        timeline: GameTimeline,
        choice: PlayerChoice = EVERYONE,
        since: int = 0,
    ) -> None:
        self._history, self._game, self._timeline = history, history.game, timeline
        zone = self._game.timezone
        if since:
            choice = replace(choice, since=max(choice.since or date.min, as_date(day_of(since, zone))))
        self._choice, self._since = choice, since
        self.as_of = timeline.game_clock() or last_play(history)
        counted_from = history.baseline.header.counted_from if history.baseline else 0
        whole_from = day_of(counted_from, zone) + 1 if counted_from else 0
        self._calendar = Calendar(
            today=day_of(self.as_of, zone),
            first=max(whole_from, as_day(choice.since or date.min)),
            last=as_day(choice.until or date.max),
            whole_from=whole_from,
        )
        self._found: dict[PlayerChoice, ChosenPlayers] = {}

    def activity(self, by: ActivityPeriod = "day") -> Activity:
        """Return the active players, sessions and revenue of each day, week or month."""
        groups, value = self._day_counts, self._game.value
        history_from = min(self._visits, default=None) if self._choice.since else None
        shown = shown_days(groups.values(), self._calendar, history_from)

        def rows(period: ActivityPeriod) -> list[ActivityDay]:
            return [
                row
                for split, counts in groups.items()
                for row in activity_rows(
                    counts, self._calendar_of(split), shown, period, has_value=bool(value), split=split
                )
            ]

        return Activity(
            **self.heading(),
            by=by,
            days=sorted(rows(by), key=lambda row: row.day),
            totals=rows("all"),
            currency=value.currency if value else None,
        )

    def cohorts(self, by: Period = "day") -> Cohorts:
        """Return the retention of the players who began in each period."""
        groups = self._cohort_counts.items()
        rows = [row for split, counts in groups for row in cohorts(counts, self._calendar_of(split), by, split)]
        return Cohorts(
            **self.heading(),
            by=by,
            history_from=as_date(min(self._visits)) if self._visits else None,
            cohorts=sorted(rows, key=lambda row: row.cohort),
        )

    def funnel(self) -> Funnel | Missing:
        """Return the players' progress through the steps of `[progress]`, or say why there is none."""
        if not (progress := self._game.progress):
            return Missing(
                unavailable="The definition has no `[progress]`. Add one, whose `property` holds the level or step, "
                "and run `onemore rebuild`."
            )
        chosen = self._chosen(self._choice)
        groups = count_steps(self._history, chosen, self._timeline)
        if progress.steps:
            last = goes_on_to = len(progress.steps) - 1
        elif chosen.table:
            last, goes_on_to = last_steps(self._history)
        else:
            last, goes_on_to = max(groups.get(0, ()), default=0), 0
        if self._choice.not_activated or progress.property in (*self._choice.wanted, self._choice.split):
            goes_on_to = 0  # These filters may choose players for having got no further, which makes no wall.
        has_finish = bool(self._game.finished)
        rows = [
            row
            for place, (split, _) in enumerate(chosen.groups())
            for row in funnel_steps(
                groups.get(place, {}), progress, last, goes_on_to=goes_on_to, has_finish=has_finish, split=split
            )
        ]
        order = {step: place for place, step in enumerate(progress.steps)}
        return Funnel(**self.heading(), steps=sorted(rows, key=lambda row: order.get(row.step, row.step)))

    def comparisons(self, baselines: Sequence[str] = ()) -> GroupComparisons | Missing:
        """Compare each property's values with its baseline.

        A baseline is NAME:VALUE, or a value alone for every property that has it.
        """
        return read_comparisons(self._history, self._timeline, self.as_of, baselines, self._since)

    def heading(self) -> dict[str, Any]:
        """Return the fields of `Filtered`, which say what a table covers."""
        whole_from = self._calendar.whole_from
        return {
            "as_of": format_time(self.as_of) if self.as_of else None,
            "timezone": self._game.timezone,
            "segment": self._choice.label,
            "counted_from": as_date(whole_from) if whole_from else None,
            "since": self._choice.since,
            "until": self._choice.until,
            "split_by": self._choice.split,
        }

    def _calendar_of(self, split: str | None) -> Calendar:
        """Return the calendar with the gaps that may cover a group, and with the whole game's silent days."""
        segments = self._choice.declared_segments(self._game)
        if split and split not in (OTHER, NOT_SET) and self._choice.split in self._game.segments:
            segments[self._game.segments.index(self._choice.split)] = {split}
        gaps = gap_days(self._timeline, self._game.timezone, segments)
        return replace(self._calendar, gaps=gaps, silent=self._silent_days)

    def _chosen(self, choice: PlayerChoice) -> ChosenPlayers:
        if choice not in self._found:
            self._found[choice] = choose_players(self._history, choice)
        return self._found[choice]

    @cached_property
    def _visits(self) -> dict[int, int]:
        """Return the number of parts on each day with play, whichever players are chosen."""
        return dict(self._history.db.execute("SELECT day, count(*) FROM parts GROUP BY day").fetchall())

    @cached_property
    def _silent_days(self) -> frozenset[int]:
        return silent_days(self._visits)

    @cached_property
    def _day_counts(self) -> dict[str | None, dict[int, DayCounts]]:
        choice, calendar = self._choice.of_all_time(), self._calendar
        if choice.split and choice != self._choice:
            groups = choose_players(self._history, choice, range(calendar.first, calendar.last + 1)).groups()
        else:
            groups = self._chosen(choice).groups()
        return {split: count_days(self._history, players, calendar.first) for split, players in groups}

    @cached_property
    def _cohort_counts(self) -> dict[str | None, dict[int, CohortCounts]]:
        # The calendar leaves out other days' cohorts at no cost. Only a split must rank its values within the period.
        chosen = self._chosen(self._choice if self._choice.split else self._choice.of_all_time())
        counts = count_cohorts(self._history, chosen)
        return {split: counts.get(place, {}) for place, (split, _) in enumerate(chosen.groups())}


def read_activity(history: History, timeline: GameTimeline, choice: PlayerChoice) -> dict[ActivityPeriod, Activity]:
    """Return the table by each kind of period, since one query gives them all."""
    counts = Counts(history, timeline, choice)
    return {by: counts.activity(by) for by in get_args(ActivityPeriod)}


def read_cohorts(history: History, timeline: GameTimeline, choice: PlayerChoice) -> dict[Period, Cohorts]:
    """Return the table by each kind of period, since one query gives them all."""
    counts = Counts(history, timeline, choice)
    return {by: counts.cohorts(by) for by in get_args(Period)}


def read_progress(history: History, timeline: GameTimeline, choice: PlayerChoice) -> Funnel | Missing:
    """Return the progress of the chosen players through the game's steps."""
    return Counts(history, timeline, choice).funnel()


def read_group_comparisons(
    history: History, timeline: GameTimeline, baselines: Sequence[str]
) -> GroupComparisons | Missing:
    """Return the comparison of each compared property's values with its baseline."""
    return Counts(history, timeline).comparisons(baselines)


def last_play(history: History) -> int:
    """Return the time of the latest play, or 0."""
    return int(scalar(history.db, "SELECT coalesce(max(last_time), 0) FROM parts"))


def count_players(history: History) -> tuple[int, int]:
    """Return the number of players, and the number of their sessions."""
    folded = "(SELECT coalesce(sum(folded_past[1]), 0) FROM parts)" if history.baseline else "0"
    query = f"SELECT (SELECT count(DISTINCT player) FROM parts), (SELECT count(*) FROM session_starts) + {folded}"
    [(players, sessions)] = history.db.execute(query).fetchall()
    return players, sessions


def count_veterans_first_seen(history: History, _: GameTimeline, after: int) -> int:
    """Count the players who installed before the history and first played after this time, unless they finished."""
    if not history.has_install_dates:
        return 0
    query = f"""
        SELECT count(*) FROM players SEMI JOIN (FROM beginnings WHERE is_veteran) USING (player)
        WHERE first_seen > {after:d} AND last_end IS NOT NULL AND finished_at IS NULL
    """
    return int(scalar(history.db, query))


def count_days(history: History, chosen: ChosenPlayers, first_day: int) -> dict[int, DayCounts]:
    """Count each day's players, sessions and value.

    A day of play makes a player a weekly player for seven days. They enter that count on the first of those days that
    their previous day of play does not cover, and leave it after the last. So the count is a running sum of entries
    and exits, and the same holds for a month. Distinct players of calendar periods are counted from `first_day` on.
    """
    db = history.db
    db.execute(
        f"CREATE OR REPLACE TEMP TABLE visits AS {_visits_sql(chosen.rows_of('parts'), history.game, first_day)}"
    )
    changes = db.execute(f"""
        -- What each fact adds to the figures of one day.
        WITH returns AS (
            FROM visits WHERE away > 0
        ), changes AS (
            SELECT day, parts AS active, if(is_new, parts, 0) AS new,
                if(is_first OR away >= isodow(DATE '1970-01-01' + day), parts, 0) AS first_of_week,
                if(is_first OR away >= dayofmonth(DATE '1970-01-01' + day), parts, 0) AS first_of_month,
                if(is_first, parts, 0) AS first_of_all
            FROM returns
            UNION ALL BY NAME SELECT day + greatest({WEEK} - away, 0) AS day, parts AS weekly FROM returns
            UNION ALL BY NAME SELECT day + {WEEK} AS day, -parts AS weekly FROM returns
            UNION ALL BY NAME SELECT day + greatest({MONTH} - away, 0) AS day, parts AS monthly FROM returns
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
        active, new, *firsts, more_weekly, more_monthly, sessions, millionths = by_day.get(day, DayCounts())
        weekly += more_weekly
        monthly += more_monthly
        counts[day] = DayCounts(active, new, weekly, monthly, sessions, millionths, *firsts)
    return counts


def count_cohorts(history: History, chosen: ChosenPlayers) -> dict[int, dict[int, CohortCounts]]:
    """Count the players of each first day and their returns, for the place of each group in the split."""
    first_days = f"(SELECT player, min(day) AS first_day FROM {chosen.rows_of('parts')} GROUP BY player)"
    if history.has_install_dates:
        first_days = "(SELECT player, first_day FROM beginnings WHERE NOT is_veteran)"
    query = f"""
        WITH first_days AS MATERIALIZED (
            SELECT player, split, first_day FROM {chosen.split_rows_of(first_days)}
        ),
        -- One row for each player and each of their days of retention on which they played.
        returns AS (
            SELECT DISTINCT player, split, first_day, day - first_day AS age FROM parts JOIN first_days USING (player)
            WHERE age IN {RETENTION_DAYS}
        )
        SELECT split, first_day, age, count(*)
        FROM (SELECT split, first_day, 0 AS age FROM first_days UNION ALL BY NAME FROM returns)
        GROUP BY split, first_day, age
    """
    ages: dict[int, dict[int, Counter[int]]] = defaultdict(lambda: defaultdict(Counter))
    for split, day, age, players in history.db.execute(query).fetchall():
        ages[split][day][age] = players
    return {
        split: {day: CohortCounts(players[0], players) for day, players in days.items()} for split, days in ages.items()
    }


def count_hours(history: History, _: GameTimeline | None = None) -> dict[int, int]:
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


def _visits_sql(parts: str, game: Game, first_day: int = 0) -> str:
    """Return a query that counts the parts of each day, by the number of days since their player's previous part.

    That number, `away`, is at most a month, and is a month for a new player. `is_first` marks a player's first part
    from `first_day` on.

    Sorting the parts is most of the cost of the activity table, so the same sort counts sessions too: one begins where
    a gap follows the previous part. That is exact unless one of a player's parts lies inside another, and `nested`
    names each player for whom one does. The hash only breaks ties in the same way each time, and sorts faster than its
    two columns.
    """
    begins_session = f"coalesce(start_time - lag(last_time) OVER in_order > {game.sessions.gap}, true)"
    is_nested = "last_time < lag(last_time) OVER in_order OR start_time < lag(start_time) OVER in_order"
    return f"""
        SELECT day, gone IS NULL AS is_new, coalesce(day - gone < {first_day:d}, true) AS is_first,
            least(gone, {_LONGEST_MONTH}) AS away, nested, count(*) AS parts, count_if(begins_session) AS sessions
        FROM (
            SELECT day, day - lag(day) OVER in_order AS gone,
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
