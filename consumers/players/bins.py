"""The bins into which the time to return is cut, and the few ages at which they are released for training."""

from functools import cache

from schemas.horizon import LONGEST_HORIZON
from schemas.times import DAY, HOUR

_HOURS = (0.5, 2, 6, 18)
_DAYS = (1.25, 2.25, 3.25, 4.5, 6.75, 7, 7.25, 10, 13.75, 14, 21, 30)
"""The narrow bins around whole weeks catch weekly habits."""
_EDGES = (*(round(hours * HOUR) for hours in _HOURS), *(round(days * DAY) for days in _DAYS), LONGEST_HORIZON)
_RELEASES = (30 * HOUR, 7 * DAY, 30 * DAY, LONGEST_HORIZON)


@cache
def bin_edges(churn_after: int) -> tuple[int, ...]:
    """Return the edges of the bins, starting at 0.

    If churn takes under two days, the first week's bins shrink to fit.
    """
    edges = set(_EDGES)
    if churn_after < 2 * DAY:
        shrunk = {edge * churn_after // (7 * DAY) for edge in edges if edge < 7 * DAY}
        edges = shrunk | {edge for edge in edges if edge > churn_after}
    return tuple(sorted({0, churn_after, *edges}))


def release_times(churn_after: int, session_gap: int) -> list[int]:
    """Return the ages at which the trainer receives the next interval of the time to return after a session."""
    return sorted({churn_after, *(time for time in _RELEASES if time > session_gap)})
