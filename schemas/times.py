"""Instants and spans. Inside Onemore both are whole microseconds, and instants count from 1970 in UTC."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR_2000 = 946_684_800 * SECOND
YEAR_5000 = 95_617_584_000 * SECOND
MIDNIGHT_MARGIN = 10 * MINUTE
"""A copy of an event this near to midnight is sought on both days. The worker and the archive must agree on it."""

# .NET counts tenths of a microsecond: ticks from the year 1, and file times from 1601. As nanoseconds, both would be
# before 2000. DateTime.ToBinary gives ticks, with a bit that says UTC.
_TICKS_1970, _FILE_TIME_1970, _UTC_BIT = 621_355_968 * 10**9, 116_444_736 * 10**9, 2**62
DOTNET_TICKS = range(_TICKS_1970 + 10 * YEAR_2000, _TICKS_1970 + 50 * YEAR_2000)

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND}
_SPAN_PART = re.compile(r"(\d{1,9}(?:\.\d+)?) ?([wdhms]) ?")
_DOTNET_JSON = re.compile(r"\\?/DATE\((\d{1,15})([+-]\d{4})?\)\\?/", re.ASCII | re.IGNORECASE)
_EPOCH_TEXT = re.compile(r"\d{9,20}(\.\d+)?", re.ASCII)


def from_datetime(moment: datetime) -> int:
    """Convert a datetime to microseconds since 1970. A time with no zone is UTC."""
    since = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH
    return since.days * DAY + since.seconds * SECOND + since.microseconds


def to_datetime(instant: int) -> datetime:
    return _EPOCH + timedelta(microseconds=instant)


def parse_time(value: str | int | float) -> int:
    """Read RFC 3339, or an epoch in seconds, milliseconds, microseconds or nanoseconds, or .NET's. Raises ValueError.

    The unit of an epoch follows from its size: the four ranges do not overlap between the years 1974 and 5138.
    """
    if isinstance(value, str):
        value = value.strip()
        if ":" in value or not _EPOCH_TEXT.fullmatch(value):
            if value[-1:] == "/" and (milliseconds := _DOTNET_JSON.fullmatch(value)):
                return int(milliseconds[1]) * 1000
            return from_datetime(datetime.fromisoformat(value.upper()))
        value = float(value) if "." in value else int(value)
    elif type(value) is int and YEAR_2000 <= value < YEAR_5000:
        return value
    if not 0 <= value < 1e20:
        raise ValueError(f"{value} is not an epoch")
    if value < 1e11:
        return round(value * SECOND)
    if value < 1e14:
        return round(value * 1000)
    if value < 1e17:
        return round(value)
    for start in (_TICKS_1970, _TICKS_1970 + _UTC_BIT, _FILE_TIME_1970):
        if YEAR_2000 <= (instant := (int(value) - start) // 10) < 5 * YEAR_2000:
            return instant
    return int(value // 1000)


def format_time(instant: int) -> str:
    """Format an instant as RFC 3339 in UTC, to the millisecond."""
    precision = "milliseconds" if instant % SECOND >= 1000 else "seconds"
    return to_datetime(instant).isoformat(timespec=precision)[:-6] + "Z"


def describe_time(instant: int) -> str:
    """Format an instant for people to read, such as "2016-03-11 23:43 UTC"."""
    return f"{to_datetime(instant):%Y-%m-%d %H:%M} UTC"


def parse_span(text: object) -> int:
    """Read a span such as "7d" or "1h30m". Raises ValueError."""
    if not isinstance(text, str) or not text.strip() or _SPAN_PART.sub("", text.strip()):
        raise ValueError(f'{text!r} is not a span of time; write a number and a unit (s, m, h, d, w), such as "7d"')
    span = sum(round(float(number) * _UNITS[unit]) for number, unit in _SPAN_PART.findall(text))
    if span > 3650 * DAY:
        raise ValueError(f"{text!r} is longer than ten years")
    return span


def format_span(span: int) -> str:
    """Format a span as `parse_span` reads it, in the largest unit up to days that is exact."""
    for unit in "dhms":
        if span % _UNITS[unit] == 0:
            return f"{span // _UNITS[unit]}{unit}"
    return f"{span / SECOND:.6f}s"


def describe_span(span: float) -> str:
    """Format a span for people to read, such as "1 d 20 h"."""
    days, minutes = divmod(int(span // MINUTE), 24 * 60)
    hours, minutes = divmod(minutes, 60)
    if days:
        return f"{days} d {hours} h" if hours else f"{days} d"
    if hours:
        return f"{hours} h {minutes} min" if minutes else f"{hours} h"
    return f"{minutes} min" if minutes else "under a minute"


Span = Annotated[
    int,
    BeforeValidator(parse_span),
    PlainSerializer(format_span, return_type=str),
    WithJsonSchema({"type": "string", "pattern": r"^([0-9]+(\.[0-9]+)?[wdhms])+$", "examples": ["7d"]}),
]
"""Written as "7d", held as microseconds."""

Time = Annotated[str, WithJsonSchema({"type": "string", "format": "date-time"})]
"""An instant in an answer, as `format_time` writes it."""
