"""Reads the length of play from a column, and works out its unit."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from typing import Any

from schemas.columns import Columns
from schemas.errors import BadInput, Rejected
from schemas.times import DAY, HOUR, MINUTE, SECOND
from service.importer.cells import CellReader, value_at
from service.importer.lookup import sampled
from service.importer.tables import (
    Column,
    Fields,
    Table,
    fold,
    quoted,
)

UNITS = {"us": 1, "ms": 1000, "s": SECOND, "m": MINUTE, "h": HOUR}
_NAMED = {
    "us": "us|micros|microseconds",
    "ms": "ms|msecs?|millis|milliseconds",
    "s": "s|secs?|seconds",
    "m": "mins?|minutes",
    "h": "hrs|hours",
}
_STOPWATCH = re.compile(r"(\d{1,3}):(\d\d):(\d\d(?:\.\d+)?)|PT(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?")

WhoseAndWhen = Callable[[Fields], tuple[str, int]]
"""A row's player and time. Raises Rejected."""


def named_unit(column: str) -> str | None:
    """Return the unit that a name such as match_ms or "Length (minutes)" ends with."""
    last = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", column)[1:][-1:]
    return next((unit for unit, names in _NAMED.items() if last and re.fullmatch(names, last[0].lower())), None)


def names_a_duration(column: str) -> bool:
    return re.fullmatch(rf"duration(in)?\(?({'|'.join(_NAMED.values())})?\)?", fold(column)) is not None


class DurationReader:
    def __init__(self, table: Table, column: Column, unit: str) -> None:
        self.column, self.unit = column, unit
        self._table, self._cells = table, CellReader(table)

    def read(self, record: Fields) -> Any:
        """Return seconds, from a number or a span such as 00:01:25.5 or PT85S. Any other value stays as it is."""
        value = self._cells.read(self.column[-1], value_at(record, self.column))
        if type(value) in (int, float) and self.unit != "s":
            return value * UNITS[self.unit] / SECOND
        if isinstance(value, str) and (span := _STOPWATCH.fullmatch(value)):
            return sum(float(part or 0) * size for part, size in zip(span.groups(), (3600, 60, 1) * 2, strict=True))
        return value

    def fits_a_day(self) -> bool:
        spans = [span for record in self._table.sample if (span := self.read(record)) is not None]
        return 10 * sum(type(span) in (int, float) and 0 <= span <= DAY / SECOND for span in spans) >= 9 * len(spans)

    def overlaps(self, whose_and_when: WhoseAndWhen) -> bool:
        """Say whether most spans reach far back over the player's row before. Nobody plays two matches at once.

        A session's length so far, or its whole length on each of its rows, reaches back too, and rightly.
        """
        played, overlapping = [], []
        for record in self._table.sample:
            with suppress(Rejected):
                if type(span := self.read(record)) in (int, float):
                    played.append((*whose_and_when(record), span * SECOND))
        for (player, before, earlier), (same, time, span) in pairwise(sorted(played)):
            if player == same and (gap := time - before):
                of_the_session = abs(span - earlier - gap) < 5 * SECOND or earlier == span < 4 * HOUR
                overlapping.append(span > min(5 * gap + 10 * MINUTE, gap + HOUR) and not of_the_session)
        return sum(overlapping) > max(len(overlapping) / 2, 1)


def duration_reader(
    table: Table, settings: Columns, column: Column | None, whose_and_when: WhoseAndWhen
) -> DurationReader | None:
    """Choose the unit that is set or named, or else the one that fits. Return None if this is no length of play."""
    if column is None:
        return None
    if unit := settings.duration_unit or named_unit(column[-1]):
        return reader if (reader := DurationReader(table, column, unit)).fits_a_day() or settings.duration else None
    seconds, milliseconds = (DurationReader(table, column, unit) for unit in ("s", "ms"))
    if not sampled(table, column) or (seconds.fits_a_day() and not seconds.overlaps(whose_and_when)):
        return seconds
    if milliseconds.fits_a_day() and not milliseconds.overlaps(whose_and_when):
        table.note(f"{quoted([column])} is too long for seconds of play, and was read as ms (see duration_unit).")
        return milliseconds
    if not settings.duration:
        table.note(f"{quoted([column])} does not look like the length of play, so it is only a property.")
        return None
    if not milliseconds.fits_a_day():
        return seconds  # Each row that has no such length is then rejected with its own reason.
    raise BadInput(
        f"{table.name}: in seconds and in milliseconds alike, the spans in {quoted([column])} overlap the player's "
        'other rows. Under [columns], set duration_unit, such as duration_unit = "us".'
    )
