"""Works out which columns of a table hold the time of play, and explains times that cannot be read."""

import re
from collections.abc import Sequence
from contextlib import suppress

from schemas.columns import Columns
from schemas.errors import BadInput
from schemas.times import DAY, HOUR, MINUTE, YEAR_2000
from service.importer.cells import time_at, value_at
from service.importer.lookup import (
    by_name,
    evident,
    inner_columns,
    is_given,
    needs_setting,
    own_columns,
    partition_columns,
    sampled,
)
from service.importer.tables import (
    TIMES,
    Column,
    Table,
    fold,
    quoted,
)
from service.importer.times import TimeReader

TimeColumns = tuple[Column, ...]
"""One column, or a date's and a time of day's."""

_OF_PLAY = re.compile(
    r"(play(ed)?|occurred|happened|logged|event|client(event)?|device|action|activity|game)"
    r"(at|on|time|timestamp|ts|date|datetime)(utc|ms)?"
)
_NOT_OF_PLAY = re.compile(r"load|insert|ingest|receiv|process|sync|updat|export|etl|install|regist|signup|prev|last")
_OF_A_LENGTH = re.compile(r"duration|length|elapsed|spent|total|best|lap|playtime|timeplayed")
_IN_THE_1900S = re.compile(r"^19[7-9]\d\D|\D19[7-9]\d(\s|$)")
_CLOCK = re.compile(r"\s*([01]?\d|2[0-3]):\d\d")


def times_too_early(table: Table, columns: Sequence[Column], example: str) -> BadInput:
    return BadInput(
        f"{table.name}: the times in {quoted(columns, ' and ')}, such as {example[:60]!r}, are before the year 2000. "
        "Onemore takes such a time for a clock that was never set, and no setting changes that. If the dates are "
        "real, move them forward; 28 years keeps their weekdays. If not, name another column as time under [columns]."
    )


def unreadable_times(table: Table, columns: Sequence[Column], example: str, others: Sequence[Column] = ()) -> BadInput:
    if _IN_THE_1900S.search(example):
        return times_too_early(table, columns, example)
    if re.fullmatch(r"\d[.,]?\d*E\+\d+", example, re.IGNORECASE):
        remedy = "A spreadsheet has rounded them; export the file again"
    elif re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", example):
        remedy = 'If they are a spreadsheet\'s day numbers, set time_format = "excel" under [columns]'
    else:
        remedy = 'Under [columns], set time_format to their pattern, such as "%d/%m/%Y %H:%M", or set time'
    return BadInput(
        f"{table.name}: the values of {quoted(columns, ' and ')}, such as {example[:60]!r}, cannot be "
        f"read as times. {remedy}." + (f" Candidates for time: {quoted(others)}." if others else "")
    )


class TimeFinder:
    """Finds the time of play, as against a bare date or the time at which a row was loaded."""

    def __init__(self, table: Table, settings: Columns, now: int) -> None:
        self._table, self._settings, self._now = table, settings, now
        self._own = own_columns(table)
        self._all = self._own + partition_columns(table)

    def find(self, player: Sequence[Column]) -> TimeColumns:
        """Return the columns of the time. Raises BadInput if only a setting can tell."""
        named = self._by_name()
        timed = [c for c in self._own if (c,) != named and self.holds_times(c) and not self._holds_dates(c)]
        others: list[TimeColumns] = [(column,) for column in timed]
        if len(named) == 1 and self._holds_dates(named[0]):
            clocks = [(named[0], column) for column in self._own if self._holds_clock(column)]
            better = clocks + [other for other in others if self._is_on_that_day(other, named)]
            cause, sure = f"{quoted(named)} has no time of day", True
        else:
            if date := self._date():
                others += [(date, column) for column in self._own if self._holds_clock(column)]
            loaded = fold(named[0][-1]) == "createdat"
            better = [other for other in others if self._is_earlier(other, named, player, loaded)]
            cause, sure = f"{quoted(named, ' and ')} looks like the time at which rows were loaded", loaded
        better = [each for each in better if not _NOT_OF_PLAY.search(fold(each[-1][-1]))]
        better = [each for each in better if _OF_PLAY.fullmatch(fold(each[-1][-1]))] or better
        if not better:
            return named
        if len(better) > 1 or not sure:
            example = quoted(better[0]) if len(better[0]) == 1 else f"[{quoted(better[0])}]"
            raise needs_setting(self._table, cause, "time", [each[-1] for each in better], example)
        self._table.note(f"{cause}, so the time was taken from {quoted(better[0], ' and ')}.")
        return better[0]

    def check(self, columns: TimeColumns) -> None:
        instants = self._instants(columns, 200)
        if instants and all(instant is None for instant in instants.values()):
            example = str(time_at(self._table.sample[min(instants)], columns))
            others = [column for column in self._own if column not in columns and self.holds_times(column)]
            raise unreadable_times(self._table, columns, example, others)
        if self._is_too_early(columns):
            raise times_too_early(self._table, columns, str(time_at(self._table.sample[min(instants)], columns)))

    def _is_too_early(self, columns: TimeColumns) -> bool:
        """Say whether all of the file's times are real ones from before 2000. An unset clock gives 1970."""
        instants = [instant for instant in self._instants(columns, 200).values() if instant]
        if not instants or not all(365 * DAY < instant < YEAR_2000 for instant in instants):
            return False
        reader = TimeReader(self._settings, self._table.name, list)
        reader.format = reader.format or "day-first"
        return all(reader.read_all([time_at(record, columns)])[0] < YEAR_2000 for record in self._table.records())

    def _by_name(self) -> TimeColumns:
        table = self._table
        for tier in by_name(TIMES, self._own):
            if (values := sampled(table, tier[0])) and _CLOCK.match(str(values[0])) and (date := self._date()):
                return (date, tier[0])
            if usable := [column for column in tier if any(self._instants([column], 200).values())]:
                return self._only(usable)
        found = [column for column in self._own if self.holds_times(column)]
        if len(found) < 2 and (named := evident(TIMES, self._own)) and sampled(table, named):
            return (named,)
        if found := found or list(filter(self.holds_times, self._all)):
            return self._only(found)
        if early := [c for c in self._own if not fold(c[-1]).endswith("id") and self._is_too_early((c,))]:
            return (early[0],)  # The check of the times then names the cause.
        raise needs_setting(
            table, "no column holds times", "time", list(filter(self.holds_times, inner_columns(table)))
        )

    def _only(self, columns: list[Column]) -> TimeColumns:
        if len(columns) > 1:
            columns.sort(key=lambda c: (not _OF_PLAY.fullmatch(fold(c[-1])), bool(_NOT_OF_PLAY.search(fold(c[-1])))))
            raise needs_setting(self._table, "more than one column could be the time", "time", columns)
        return (columns[0],)

    def _date(self) -> Column | None:
        if named := evident(["date eventdate day"], self._all):
            return named
        dates = [c for c in self._all if not _NOT_OF_PLAY.search(fold(c[0])) and self._holds_dates(c)]
        return dates[0] if len(dates) == 1 else None

    def _instants(self, columns: Sequence[Column], most: int, zoned: bool = True) -> dict[int, int | None]:
        """Return the first times of the sample by their row, with None for each that cannot be read."""
        settings = self._settings if zoned else self._settings.model_copy(update={"timezone": None})
        orders = [settings.time_format] if settings.time_format else ["day-first", "month-first"]
        readers = [TimeReader(settings.model_copy(update={"time_format": order}), "", list) for order in orders]
        instants: dict[int, int | None] = {}
        for row, record in enumerate(self._table.sample):
            if is_given(value := time_at(record, columns)):
                readings = []
                for reader in readers:
                    with suppress(ValueError, OverflowError):
                        readings.append(reader.read(value))
                instants[row] = min(readings, default=None)
                if len(instants) == most:
                    break
        return instants

    def holds_times(self, column: Column) -> bool:
        instants = [] if fold(column[-1]).endswith("id") else list(self._instants([column], 40).values())
        return 2 * sum(YEAR_2000 <= (instant or 0) <= self._now + DAY for instant in instants) > len(instants)

    def _holds_dates(self, column: Column) -> bool:
        if not self.holds_times(column):
            return False
        return not any(instant % DAY for instant in self._instants([column], 200, False).values() if instant)

    def _holds_clock(self, column: Column) -> bool:
        """Say whether a column holds times of day.

        A stopwatch's 00:05:12 looks the same, but seldom reaches three hours.
        """
        hours = [_CLOCK.match(str(value)) for value in sampled(self._table, column)]
        if 10 * hours.count(None) > len(hours) or _OF_A_LENGTH.search(name := fold(column[0])):
            return False
        return any(int(hour[1]) >= 3 or re.search("start|clock|ofday|hour", name) for hour in hours if hour)

    def _pairs(self, one: TimeColumns, other: TimeColumns) -> list[tuple[int, int, int]]:
        """Return the number and the two times of each row of the sample that has both."""
        ones, others = (self._instants(columns, len(self._table.sample)) for columns in (one, other))
        return [(row, first, second) for row, first in ones.items() if first and (second := others.get(row))]

    def _is_on_that_day(self, time: TimeColumns, date: TimeColumns) -> bool:
        """Say whether the times fall on the dates, which may be local ones."""
        near = sum(-14 * HOUR < exact - day < DAY + 12 * HOUR for _, exact, day in self._pairs(time, date))
        return near >= 0.9 * len(self._table.sample)

    def _is_earlier(self, other: TimeColumns, named: TimeColumns, player: Sequence[Column], loaded: bool) -> bool:
        """Say whether `named` follows `other` as loading follows play. An install is earlier too, but never moves."""
        pairs, sample = self._pairs(other, named), self._table.sample
        if sum(early <= late + 5 * MINUTE for _, early, late in pairs) < 0.9 * len(sample):
            return False
        if sum(late - early > MINUTE for _, early, late in pairs) <= (0.1 if loaded else 0.5) * len(pairs):
            return False
        whose = [str([value_at(sample[row], column) for column in player]) for row, _, _ in pairs]
        early, late = (len({(who, pair[side]) for who, pair in zip(whose, pairs, strict=True)}) for side in (1, 2))
        return early >= 1.5 * late or _OF_PLAY.fullmatch(fold(other[-1][-1])) is not None
