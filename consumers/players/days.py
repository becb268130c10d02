"""Calendar days in the game's time zone, numbered from 1 January 1970."""

from datetime import datetime, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

from schemas.times import DAY, MINUTE, from_datetime, to_datetime

_EPOCH = datetime.fromisoformat("1970-01-01")
STEP = 15 * MINUTE
"""Every zone's offset is a multiple of this, so a day never begins inside a step."""


def day_of(instant: int, zone: str) -> int:
    """Return the number of the day on which an instant falls in a time zone."""
    return instant // DAY if zone == "UTC" else _local_day(instant // STEP, zone)


def day_start(day: int, zone: str) -> int:
    """Return the instant at which a day begins in a time zone."""
    return from_datetime((_EPOCH + timedelta(days=day)).replace(tzinfo=ZoneInfo(zone)))


@lru_cache(maxsize=2**16)
def _local_day(step: int, zone: str) -> int:
    return to_datetime(step * STEP).astimezone(ZoneInfo(zone)).toordinal() - _EPOCH.toordinal()
