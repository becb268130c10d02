"""Turns counts by day into the activity and cohort tables, and marks the cells that cannot be trusted yet."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple

from consumers.models.analytics.calendar import MONTH, WEEK, Calendar, as_date
from consumers.players.valuation import MILLION
from schemas.analytics import ActivityDay, Cohort

RETENTION_DAYS = (1, 3, 7, 14, 30)


class DayCounts(NamedTuple):
    """The play of one day."""

    active: int = 0
    new: int = 0
    weekly_active: int = 0
    monthly_active: int = 0
    sessions: int = 0
    millionths: int = 0


class CohortCounts(NamedTuple):
    """The players who began on one day."""

    players: int
    returned: Mapping[int, int]
    """For each of `RETENTION_DAYS`, how many of them played that many days later."""


def activity_days(counts: Mapping[int, DayCounts], calendar: Calendar, *, has_value: bool) -> list[ActivityDay]:
    """List every day from the first with play to the watermark's, or to the last with play or money if later."""
    played = [day for day, row in counts.items() if row.active or row.millionths]
    if not played:
        return []
    days = []
    for day in range(max(min(played), calendar.first), max(*played, calendar.today) + 1):
        row = counts.get(day, DayCounts())
        days.append(
            ActivityDay(
                day=as_date(day),
                active=row.active,
                new=row.new,
                weekly_active=row.weekly_active if day - WEEK + 1 >= calendar.whole_from else None,
                monthly_active=row.monthly_active if day - MONTH + 1 >= calendar.whole_from else None,
                sessions=row.sessions,
                value=row.millionths / MILLION if has_value else None,
                complete=day < calendar.today,
                gap=day in calendar.gaps,
                gaps=_touched_columns(day, calendar),
                silent=day in calendar.silent and day not in calendar.gaps,
            )
        )
    return days


def _touched_columns(day: int, calendar: Calendar) -> list[str]:
    spans = {"active": 1, "new": 1, "weekly_active": WEEK, "monthly_active": MONTH, "sessions": 1}
    return [
        column
        for column, days in spans.items()
        if calendar.touches(day, days) or (column == "new" and day in calendar.after_gaps)
    ]


def cohorts(counts: Mapping[int, CohortCounts], calendar: Calendar, by: Literal["day", "week"]) -> list[Cohort]:
    """List the cohorts that have players, oldest first."""
    members = defaultdict(list)
    for day in sorted(counts):
        if day >= calendar.first:
            start = day - as_date(day).weekday() if by == "week" else day
            members[start].append(counts[day])
    found, doubtful_starts, doubtful_returns = [], calendar.gaps | calendar.after_gaps, calendar.gaps | calendar.silent
    for start, rows in members.items():
        last = start + (WEEK - 1 if by == "week" else 0)
        over = [after for after in RETENTION_DAYS if last + after < calendar.today]
        returned = {
            f"d{after}": sum(row.returned[after] for row in rows) if after in over else None for after in RETENTION_DAYS
        }
        gaps = [
            f"d{after}" if after else "players"
            for after in (0, *over)
            if not (doubtful_returns if after else doubtful_starts).isdisjoint(range(start + after, last + after + 1))
        ]
        found.append(Cohort(cohort=as_date(start), players=sum(row.players for row in rows), gaps=gaps, **returned))
    return found
