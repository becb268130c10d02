"""Calendar days in SQL.

The offsets come from Python's time zone database, which the worker uses. DuckDB carries another copy, and the two
differ whenever a country has changed its rules between their releases.
"""

from bisect import bisect_left
from functools import cache
from zoneinfo import ZoneInfo

from consumers.players.days import STEP
from schemas.times import DAY, SECOND, YEAR_2000, to_datetime

_YEARS = 100
_PROBE = 5 * DAY
"""No zone has kept an offset for less than this since 2000."""


def day_sql(time: str, zone: str) -> str:
    """Return SQL for the day of a time in microseconds, equal to `days.day_of`."""
    return f"(({time} + {_offset_sql(time, _periods(zone))}) // {DAY})::INTEGER"


def _offset_sql(time: str, periods: tuple[tuple[int, int], ...]) -> str:
    """Return a binary search of the periods, as nested CASE expressions."""
    if len(periods) == 1:
        return str(periods[0][1])
    middle = len(periods) // 2
    earlier, later = _offset_sql(time, periods[:middle]), _offset_sql(time, periods[middle:])
    return f"CASE WHEN {time} < {periods[middle][0]} THEN {earlier} ELSE {later} END"


@cache
def _periods(zone: str) -> tuple[tuple[int, int], ...]:
    """Return when each of the zone's offsets from UTC began, and the offset."""
    if zone == "UTC":
        return ((0, 0),)
    rules = ZoneInfo(zone)

    def offset_at(instant: int) -> int:
        offset = to_datetime(instant).astimezone(rules).utcoffset()
        return int(offset.total_seconds()) * SECOND if offset else 0

    periods = [(0, offset_at(YEAR_2000))]
    for probe in range(YEAR_2000, YEAR_2000 + _YEARS * 365 * DAY, _PROBE):
        if (offset := offset_at(probe)) != periods[-1][1]:
            steps = range(probe - _PROBE, probe + STEP, STEP)
            changed = bisect_left(steps, True, key=lambda step: offset_at(step) != periods[-1][1])
            periods.append((steps[changed], offset))
    return tuple(periods)
