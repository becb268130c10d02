"""Turns counts by day into the activity and cohort tables, and marks the cells that cannot be trusted yet."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import NamedTuple

from consumers.models.analytics.calendar import MONTH, WEEK, Calendar, as_date
from consumers.players.valuation import MILLION
from schemas.analytics import ActivityDay, ActivityPeriod, Cohort, Period

RETENTION_DAYS = (1, 3, 7, 14, 30)


class DayCounts(NamedTuple):
    """The play of one day."""

    active: int = 0
    new: int = 0
    weekly_active: int = 0
    monthly_active: int = 0
    sessions: int = 0
    millionths: int = 0
    first_of_week: int = 0
    """The active players who had not played earlier in this calendar week, on a day that the table shows.

    Summed over the week, it is the week's distinct players. The next two are the same for a month and the whole table.
    """
    first_of_month: int = 0
    first_of_all: int = 0

    def first_of(self, by: ActivityPeriod) -> int:
        firsts = {"day": self.active, "week": self.first_of_week, "month": self.first_of_month}
        return firsts.get(by, self.first_of_all)


class CohortCounts(NamedTuple):
    """The players who began on one day."""

    players: int
    returned: Mapping[int, int]
    """For each of `RETENTION_DAYS`, how many of them played that many days later."""


def shown_days(groups: Iterable[Mapping[int, DayCounts]], calendar: Calendar, history_from: int | None) -> range:
    """Return the days of an activity table, which are the same for each group of a split.

    They end at the watermark, or at the last day with play or money if that is later. They begin with the first such
    day or, if `history_from` is given, with the period that was asked for as far as history reaches back.
    """
    played = [day for counts in groups for day, row in counts.items() if row.active or row.new or row.millionths]
    if not played:
        return range(0)
    first = min(played) if history_from is None else min(*played, history_from)
    return range(max(first, calendar.first), min(max(*played, calendar.today), calendar.last) + 1)


def activity_rows(
    counts: Mapping[int, DayCounts],
    calendar: Calendar,
    shown: range,
    by: ActivityPeriod,
    *,
    has_value: bool,
    split: str | None = None,
) -> list[ActivityDay]:
    """Give a row for each day, week or month of the shown days, or one for all of them."""
    rows = []
    for period, inside in groupby(shown, lambda day: shown if by == "all" else calendar.period_of(day, by)):
        days = list(inside)
        last, each = days[-1], [counts.get(day, DayCounts()) for day in days]
        has_gap = not calendar.gaps.isdisjoint(days)
        rows.append(
            ActivityDay(
                day=as_date(period.start),
                active=sum(row.first_of(by) for row in each),
                new=sum(row.new for row in each),
                weekly_active=each[-1].weekly_active if last - WEEK + 1 >= calendar.whole_from else None,
                monthly_active=each[-1].monthly_active if last - MONTH + 1 >= calendar.whole_from else None,
                sessions=sum(row.sessions for row in each),
                value=sum(row.millionths for row in each) / MILLION if has_value else None,
                complete=min(period[-1], calendar.last) < calendar.today,
                gap=has_gap,
                gaps=_touched_columns(days, calendar),
                silent=calendar.silent.issuperset(days) and not has_gap,
                days=len(days),
                split=split,
            )
        )
    return rows


def _touched_columns(days: list[int], calendar: Calendar) -> list[str]:
    own = len(days)
    spans = {"active": own, "new": own, "weekly_active": WEEK, "monthly_active": MONTH, "sessions": own}
    return [
        column
        for column, span in spans.items()
        if calendar.touches(days[-1], span) or (column == "new" and not calendar.after_gaps.isdisjoint(days))
    ]


def cohorts(
    counts: Mapping[int, CohortCounts], calendar: Calendar, by: Period, split: str | None = None
) -> list[Cohort]:
    """List the cohorts that have players, oldest first."""
    members = defaultdict(list)
    for day in sorted(counts):
        if calendar.first <= day <= calendar.last:
            members[calendar.period_of(day, by)].append(counts[day])
    found, doubtful_starts, doubtful_returns = [], calendar.gaps | calendar.after_gaps, calendar.gaps | calendar.silent
    for period, rows in members.items():
        first, last = max(period.start, calendar.first), min(period[-1], calendar.last)
        over = [after for after in RETENTION_DAYS if last + after < calendar.today]
        returned = {
            f"d{after}": sum(row.returned[after] for row in rows) if after in over else None for after in RETENTION_DAYS
        }
        gaps = [
            f"d{after}" if after else "players"
            for after in (0, *over)
            if not (doubtful_returns if after else doubtful_starts).isdisjoint(range(first + after, last + after + 1))
        ]
        players = sum(row.players for row in rows)
        found.append(Cohort(cohort=as_date(period.start), players=players, gaps=gaps, split=split, **returned))
    return found
