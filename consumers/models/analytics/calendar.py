"""Which days the counts can speak of."""

from calendar import monthrange
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cached_property
from statistics import median

from consumers.players.days import day_of
from consumers.players.timeline import GameTimeline, Gap

WEEK, MONTH = 7, 30
"""The days over which weekly and monthly players are counted."""
_HANDFUL, _MANY, _SILENT_SHARE = 10, 30, 0.02
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Calendar:
    """The days that a table covers, and those of them whose counts cannot be trusted."""

    today: int
    """The day of the watermark. Earlier ones are over."""
    first: int = 0
    """Earlier days are left out."""
    whole_from: int = 0
    """Earlier days may lack some of their play."""
    gaps: frozenset[int] = frozenset()
    """The days that a gap in the feed touches."""
    silent: frozenset[int] = frozenset()
    """The days on which hardly anybody played, though many did on the days around."""
    last: int = (date.max - _EPOCH).days
    """Later days are left out."""

    @staticmethod
    def period_of(day: int, by: str) -> range:
        """Return the days of the "week" or "month" of this day, or else the day alone. Weeks start on Monday."""
        when = as_date(day)
        if by == "week":
            return range(day - when.weekday(), day - when.weekday() + WEEK)
        if by == "month":
            return range(day - when.day + 1, day - when.day + 1 + monthrange(when.year, when.month)[1])
        return range(day, day + 1)

    @cached_property
    def after_gaps(self) -> frozenset[int]:
        """Return the days just after a gap, on which the players who began in it look new.

        They are as many as the gap touched, and a week at most.
        """
        days = set[int]()
        for last in self.gaps.difference(day - 1 for day in self.gaps):
            length = next((back for back in range(1, WEEK) if last - back not in self.gaps), WEEK)
            days.update(range(last + 1, last + 1 + length))
        return frozenset(days)

    def touches(self, last: int, days: int) -> bool:
        """Say whether a gap touches the so many days that end with this one."""
        return not self.gaps.isdisjoint(range(last - days + 1, last + 1))


def silent_days(play: Mapping[int, int]) -> frozenset[int]:
    """Return the days with next to none of the play that is usual within a week of them, given each day's visits."""
    silent = []
    for day in range(min(play, default=0), max(play, default=0)):
        if (own := play.get(day, 0)) < _HANDFUL:
            usual = median([play[near] for near in range(day - WEEK, day + WEEK + 1) if near in play] or [0])
            silent += [day] * (usual >= _MANY and own <= _SILENT_SHARE * usual)
    return frozenset(silent)


def gap_days(timeline: GameTimeline, zone: str, segments: Mapping[int, Collection[str]]) -> frozenset[int]:
    """Return the days on which a gap may have hidden play of the players who have these values of these segments.

    `segments` is keyed by a segment's place in the definition. A gap spares the players only if it is of one of those
    segments, and of a value that they do not have.
    """
    return frozenset(
        day
        for gap in timeline.gaps
        if (gap.segment not in segments or gap.value in segments[gap.segment]) and gap.start < timeline.clock
        for day in range(day_of(gap.start, zone), day_of(min(gap.end - 1, timeline.clock), zone) + 1)
    )


def as_date(day: int) -> date:
    """Return the date of a day that is numbered from 1 January 1970."""
    return _EPOCH + timedelta(days=day)


def as_day(day: date) -> int:
    """Return the number of a date, counted from 1 January 1970."""
    return (day - _EPOCH).days


def churned_by(clock: int, gaps: Iterable[Gap], churn_after: int) -> int:
    """Return the latest time from which a silence has lasted `churn_after` by `clock`, not counting these gaps."""
    reached, needed = clock, churn_after
    for gap in sorted(gaps, key=lambda gap: gap.end, reverse=True):
        observed = max(reached - gap.end, 0)
        if observed >= needed:
            break
        reached, needed = min(reached, gap.start), needed - observed
    return reached - needed
