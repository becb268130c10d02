"""Which days the counts can speak of."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta

from consumers.players.days import day_of
from consumers.players.timeline import GameTimeline, Gap

WEEK, MONTH = 7, 30
"""The days over which weekly and monthly players are counted."""
_EPOCH = date(1970, 1, 1)


@dataclass(frozen=True)
class Calendar:
    today: int
    """The clock's day. Earlier ones are over."""
    first: int = 0
    """Earlier days are left out."""
    whole_from: int = 0
    """Earlier days may lack some of their play."""
    gaps: frozenset[int] = frozenset()
    """The days that a gap in the feed touches."""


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
    return _EPOCH + timedelta(days=day)


def churned_by(clock: int, gaps: Iterable[Gap], churn_after: int) -> int:
    """Return the latest time from which a silence has lasted `churn_after` by `clock`, not counting these gaps."""
    reached, needed = clock, churn_after
    for gap in sorted(gaps, key=lambda gap: gap.end, reverse=True):
        observed = max(reached - gap.end, 0)
        if observed >= needed:
            break
        reached, needed = min(reached, gap.start), needed - observed
    return reached - needed
