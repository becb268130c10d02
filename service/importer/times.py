"""Reads times as files write them: epochs, ISO 8601, national dates, and what spreadsheets make of each."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import cached_property, lru_cache
from itertools import islice, repeat
from operator import mul
from typing import Any, cast
from zoneinfo import ZoneInfo

from arro3.core import Array, DataType

from schemas.columns import NAMED_TIME_FORMATS, Columns
from schemas.errors import BadInput
from schemas.times import DAY, DOTNET_TICKS, MINUTE, SECOND, from_datetime, parse_time, to_datetime

# dateutil reads the day and the clock, apart so that each can be remembered. The patterns keep from it what it
# misreads: it completes half a date from today's, takes 1.2.3 for a date, and UTC+1 for an hour behind UTC.
_WRITTEN = re.compile(
    r"(?P<day>.*?\d[.日]?)(?:(?:T|,? (?:AT )?|-(?=\d\d\.\d\d\.))(?P<minute>\d\d?[:.]\d\d)"
    r"(?:[:.](?P<second>(?:[0-5]\d|60)(?:[.,]\d+)?))?(?P<half> ?[AP]M)?)?"
    r" ?(?P<utc>Z|UTC|GMT)?(?(minute) ?(?P<offset>[+-]\d\d(?::?\d\d)?)?)(?: \(.*\)| UTC)?"
)
_EITHER_ORDER = re.compile(r"(?:[A-Z]+,? )?(\d\d?)([-/. ]) ?(\d\d?)[-/., ] ?(?:\d\d){1,2}\.?")
_ONE_ORDER = re.compile(r"(?:[A-Z]+,? )?\d{4}(\W+\d\d?){2}\.?|(?=.*[A-Z]{3})\D*\d+\D+\d{1,4}\.?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?", re.ASCII)
_ZEROS = str.maketrans("123456789", "0" * 9)
_COMPACT = re.compile(r"((?:19|20)\d\d[01]\d[0-3]\d)[ T]?(\d{4}(?:\d\d)?Z?)?")
_EXACT_EXPONENT = re.compile(r"\d\.\d{7,}E\+?\d+")
_GROUPED = re.compile(r"\d{1,3}([,. ])\d{3}(\1\d{3}){2,}")
_EPOCH_UNITS = {10: SECOND, 13: 1000, 16: 1}
_FEW_TIMES = 64
_QUARTER_HOUR = 15 * MINUTE
_TIMESTAMP = DataType.timestamp("us")
_EXCEL_1970 = 25_569
_UNSTATED = datetime(1, 1, 1)  # noqa: DTZ001


class TimeReader:
    """Reads the time column of one table. `column` gives all its values, should a date's order need settling.

    A date without a time is the midnight of the file's own time zone or, if that is not set, of the game's.
    """

    def __init__(
        self, settings: Columns, where: str, column: Callable[[], Iterable[Any]], game_zone: str = "UTC"
    ) -> None:
        self.format = settings.time_format
        """The format that was set or, once a date has needed it, the order of day and month that the column shows."""
        self.zoneless = False
        self._doubtful: Counter[str] = Counter()
        self._stated_format = settings.time_format
        self._zone = ZoneInfo(settings.timezone) if settings.timezone else UTC
        self._day_zone = ZoneInfo(settings.timezone or game_zone)
        self._where, self._column = where, column

    def read(self, value: Any) -> int:
        """Return the instant. Raises ValueError or OverflowError, or BadInput if day and month cannot be told apart."""
        if isinstance(value, datetime):
            return self._midnight(value) if _is_midnight(value) and self._has_only_dates else self._instant(value)
        if isinstance(value, bool) or not isinstance(value, str | int | float | date):
            raise ValueError(value)
        text = str(value).strip()
        if self.format == "excel" and re.fullmatch(r"\d{5}([.,]\d+)?", text):
            milliseconds = round((float(text.replace(",", ".")) - _EXCEL_1970) * DAY / 1000)
            moment = to_datetime(milliseconds * 1000).replace(tzinfo=None)
            return self._midnight(moment) if text.isdecimal() and self._has_only_dates else self._instant(moment)
        if self.format and self.format not in NAMED_TIME_FORMATS:
            try:
                moment = datetime.strptime(text, self.format)  # noqa: DTZ007
                return self._instant(moment) if re.search("%[HIXcz]", self.format) else self._midnight(moment)
            except ValueError:
                if not _ISO.fullmatch(text):
                    raise
        if len(text) == 18 and text.isdecimal() and int(text) in DOTNET_TICKS:  # They count on a clock of any zone.
            return self._instant(to_datetime(parse_time(text)).replace(tzinfo=None))
        if len(text) in (10, 13, 16, 19) and text.isdecimal():
            return parse_time(int(text))
        if _ISO.fullmatch(text):
            return self._instant(datetime.fromisoformat(text))
        if isinstance(value, float) and value >= 1e9:
            return parse_time(value)
        return self._unusual(_tidy(text))

    def read_all(self, values: Sequence[Any]) -> list[int]:
        """Return the instant of each value, or 0 for one that is not a time."""
        if self.format in (None, "day-first", "month-first"):
            with suppress(ValueError, TypeError, OverflowError):
                if times := _epochs(values) or self._iso_times(values):
                    return times
            if len(values) > _FEW_TIMES:  # One odd value should not slow down all the others.
                middle = len(values) // 2
                return self.read_all(values[:middle]) + self.read_all(values[middle:])
        return list(map(self._read_or_zero, values))

    def _read_or_zero(self, value: Any) -> int:
        try:
            return self.read(value)
        except (ValueError, OverflowError):
            return 0

    def _iso_times(self, values: Sequence[Any]) -> list[int] | None:
        """Return the instants if all values are in ISO 8601, and either all or none of them state a zone."""
        if not values or not _ISO.fullmatch(values[0]):
            return None
        # Times that differ only in their digits have the same form, so each form is checked once.
        forms = [_ISO.fullmatch(form) for form in set("\n".join(values).translate(_ZEROS).split("\n"))]
        zoned = {bool(form[3]) for form in forms if form}
        if not all(forms) or len(zoned) > 1:
            return None
        if not all(form and form[1] for form in forms):  # Arrow reads no time without its seconds.
            values = [datetime.fromisoformat(value).isoformat() for value in values]
        instants = Array(values, DataType.string()).cast(_TIMESTAMP).cast(DataType.int64())
        times = cast("list[int]", instants.to_pylist())
        if None in times:
            return None
        if zoned == {True}:
            return times
        self.zoneless = True
        return times if self._zone is UTC else self._from_local(times)

    def _from_local(self, times: list[int]) -> list[int]:
        """Turn local times into instants. A zone's offset changes only on a quarter of an hour."""
        offsets = {}
        for quarter, count in Counter(local // _QUARTER_HOUR for local in times).items():
            start = quarter * _QUARTER_HOUR
            offsets[quarter] = self._instant(to_datetime(start).replace(tzinfo=None), count) - start
        return [local + offsets[local // _QUARTER_HOUR] for local in times]

    def describe(self) -> list[str]:
        """Return notes on what was assumed about the times that have been read."""
        notes = [f"Dates were read as {self.format}."] if self.format != self._stated_format else []
        for what, count in self._doubtful.items():
            notes.append(
                f"{count:,} local times are in an hour that daylight saving {what} in {self._zone}, and may be an hour "
                "off: they were read by the clock as it stood before the change. Times in UTC would leave no doubt."
            )
        return notes

    @cached_property
    def _has_only_dates(self) -> bool:
        """Say whether the column begins with whole days alone.

        A spreadsheet stores a date as the time of its midnight.
        """
        values = filter(None, islice(self._column(), _FEW_TIMES))
        return all(_is_midnight(each) if isinstance(each, datetime) else str(each).isdecimal() for each in values)

    def _midnight(self, day: date) -> int:
        return from_datetime(datetime.combine(day, time(), self._day_zone))

    def _instant(self, moment: datetime, count: int = 1) -> int:
        if moment.tzinfo is None:
            self.zoneless = True
            moment = moment.replace(tzinfo=self._zone)
            if self._zone is not UTC and (after := from_datetime(moment.replace(fold=1))) != from_datetime(moment):
                self._doubtful["repeats" if after > from_datetime(moment) else "skips"] += count
        return from_datetime(moment)

    def _unusual(self, text: str) -> int:
        if compact := _COMPACT.fullmatch(text):
            moment = datetime.fromisoformat(f"{compact[1]}T{compact[2] or '00'}")
            return self._instant(moment) if compact[2] else self._midnight(moment)
        if "/DATE(" in text:
            return parse_time(text)
        if _GROUPED.fullmatch(text):
            return parse_time(re.sub(r"\D", "", text))
        if _EXACT_EXPONENT.fullmatch(text.replace(",", ".")):
            return parse_time(float(text.replace(",", ".")))
        if re.fullmatch(r"0|\d{9,20}([.,]\d+)?", text):
            return 0 if text == "0" else parse_time(text.replace(",", "."))
        if not (parts := _WRITTEN.fullmatch(text)):
            raise ValueError(text)
        if (numbers := _EITHER_ORDER.fullmatch(parts["day"])) and self.format not in ("day-first", "month-first"):
            self.format = self._order(numbers)
        if not (parts["minute"] or parts["utc"]):
            return self._midnight(_day(parts["day"], self.format == "day-first"))
        zone = parts["offset"] or ("Z" if parts["utc"] else "")
        clock = _clock(f"{(parts['minute'] or '0:00').replace('.', ':')}{parts['half'] or ''} {zone}")
        minute = datetime.combine(_day(parts["day"], self.format == "day-first"), clock)
        return self._instant(minute) + round(float((parts["second"] or "0").replace(",", ".")) * SECOND)

    def _order(self, example: re.Match[str]) -> str:
        shown: dict[str, str] = {}
        for value in self._column():
            if parts := _EITHER_ORDER.match(_tidy(str(value))):
                low, high = sorted((int(parts[1]), int(parts[3])))
                if 1 <= low <= 12 < high <= 31:
                    shown.setdefault("day-first" if int(parts[1]) == high else "month-first", parts[0])
        if len(shown) == 1:
            return next(iter(shown))
        if not shown and example[2] == ".":  # Nobody puts the month first with dots.
            return "day-first"
        cause = f"it has both {' and '.join(shown.values())}" if shown else f"{example[0]} could be either"
        raise BadInput(
            f"{self._where}: day and month cannot be told apart, since {cause}. "
            'Under [columns], set time_format = "day-first" or time_format = "month-first".'
        )


def _epochs(values: Sequence[Any]) -> list[int] | None:
    """Return the instants if all values are whole numbers in one unit."""
    numbers = values if set(map(type, values)) == {int} else None
    if numbers is None and all(values) and "".join(values).isdecimal():
        numbers = list(map(int, values))
    if not numbers:
        return None
    digits = len(str(max(numbers)))
    if digits not in _EPOCH_UNITS or min(numbers) < 10 ** (digits - 1):
        return None
    return list(map(mul, numbers, repeat(_EPOCH_UNITS[digits])))


def _is_midnight(moment: datetime) -> bool:
    return moment.tzinfo is None and moment.time() == time()


def _tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text[:80]).upper().split())


@lru_cache(maxsize=4096)
def _day(text: str, day_first: bool) -> date:
    from dateutil import parser

    numbers, text = _EITHER_ORDER.fullmatch(text), re.sub("[年月日]", " ", text).strip()
    if numbers or _ONE_ORDER.fullmatch(text):
        day = parser.parse(text, default=_UNSTATED, dayfirst=day_first and bool(numbers), ignoretz=True)
        # dateutil swaps day and month where the order that it was told gives no date.
        if day.year > _UNSTATED.year and (not numbers or day.day == int(numbers[1 if day_first else 3])):
            return day.date()
    raise ValueError(text)


@lru_cache(maxsize=4096)
def _clock(text: str) -> time:
    from dateutil import parser

    return parser.parse(text).timetz()
