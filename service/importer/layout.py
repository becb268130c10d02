"""Works out which columns of a table hold the player, the time, the duration and the other fields of an event.

Settings come first. Without them, the columns' names and a sample of their values decide. Where they leave a doubt,
the functions here raise BadInput with the cause, the candidates and the setting to add.
"""

import difflib
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from schemas.columns import Columns
from schemas.events import check_player_id
from schemas.problems import BadInput, Rejected
from schemas.times import DAY, HOUR, MINUTE, SECOND, YEAR_2000
from service.importer.cells import CellReader, embedded, time_at, value_at
from service.importer.tables import (
    ANONYMOUS,
    DEVICES,
    PLAYERS,
    TIMES,
    Column,
    Fields,
    Table,
    dotted,
    fold,
    names_a_player,
    quoted,
)
from service.importer.times import TimeReader

_NAMES = ["eventname", "event", "eventtype", "name", "action"]
_JOINED = [
    "installdate installedat installtime installtimestamp installts installedon installdatetime installed",
    "joined joinedat joindate joinedon datejoined firstseen firstseenat firstopen firstopentime",
    "signupdate signedupat signuptime registeredat registrationdate registerdate regdate registered createdat",
]
_A_PERSON = re.compile(r"player|plyr|user|usr|gamer|learner|student|member|account|acct|cust|person|profile|nick|login")
_AN_ATTRIBUTE = re.compile(
    r"(country|region|city|platform|os|language|locale|version|channel|source|campaign|currency|level|type|status"
    r"|gender|age|model|name|date|time|score|amount|price)(code)?$"
)
_IDS = ["eventid", "messageid", "insertid", "id"]
_TIME_OR_OBJECT = re.compile(r"\s*(\d{1,4}[-/.]\d\d?[-/.]\d{1,4}(\s|T|$)|\d\d?:\d\d|\{.*[:=])")
_ENOUGH_ROWS = 20
"""From this many on, it is no chance that a column never repeats."""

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

_UNITS = {"us": 1, "ms": 1000, "s": SECOND, "m": MINUTE, "h": HOUR}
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


def is_player(value: Any) -> bool:
    """Whether a cell names a player. A damaged id does: its row is rejected, and does not pass to another id."""
    try:
        return isinstance(value, str | int | float) and value == value and bool(check_player_id(value))
    except Rejected as rejected:
        return rejected.code != "placeholder_player"


@dataclass(frozen=True)
class Layout:
    """The columns of each field. Of several columns for an id, the first that has a value counts."""

    player: tuple[Column, ...]
    guest: tuple[Column, ...]
    time: TimeColumns
    name: Column | None
    id: Column | None
    duration: Column | None
    order: Column | None


def find_layout(table: Table, settings: Columns, now: int) -> Layout:
    player, guest = find_player(table, settings)
    times, own = TimeFinder(table, settings, now), own_columns(table)
    times.check(time := _given(table, "time", settings.time) or times.find(player + guest))
    name, event_id, duration, order = (
        _given(table, role, (given,))[0] if (given := getattr(settings, role)) else None
        for role in ("name", "id", "duration", "order")
    )
    name = name or evident(_NAMES, own, besides=player) or evident(_NAMES, partition_columns(table))
    name = None if settings.event else name
    event_id = event_id or _event_id(table, player + guest, name, time)
    duration = duration or evident(["duration"], own) or next((c for c in own if names_a_duration(c[0])), None)
    return Layout(player, guest, time, name, event_id, duration or _if_json(table, "duration"), order)


def find_player(table: Table, settings: Columns) -> tuple[tuple[Column, ...], tuple[Column, ...]]:
    """Return the columns of the player's id, and those of a guest's id."""
    own = own_columns(table)
    guest = _given(table, "guest_id", settings.guest_id)
    named = guest or _some(evident(["guestid"], own) or _if_json(table, "guest_id"))
    if player := _given(table, "player_id", settings.player_id):
        return player, named
    known = _best_player(table, PLAYERS, own)
    if known and fold(known[0]).startswith("player"):
        # Beside such a column a device's id is a mere property, unless there are rows that have nothing else.
        always = all(is_player(value_at(record, known)) for record in table.sample)
        return (known,), guest or named + _some(evident(ANONYMOUS if always else DEVICES, own))
    device = _best_player(table, DEVICES, own)
    if known:
        return (known,), guest or named + _some(device)
    if device and device not in guest:
        return (device,), named
    if any(sampled(table, column) for column in named):
        return _some(_if_json(table, "player_id")) or named, named
    for columns in (inner_columns(table), partition_columns(table)):
        if found := _best_player(table, PLAYERS + DEVICES, columns):
            return (found,), named
    if ("player_id",) in own and sampled(table, ("player_id",)):
        return (("player_id",),), ()  # Each row is then rejected with its own reason.
    empty = [column for column in own if names_a_player(column[0])]
    cause = f"{quoted(empty)} holds no player ids" if empty else "no column is evidently the player"
    if empty and all(_never_repeats(table, column) for column in empty):
        cause = f"{quoted(empty)} is different in every row, as a row's own id is"
    raise needs_setting(table, cause, "player_id", _likely_players(table, besides=empty))


def find_joined(table: Table, now: int) -> tuple[Column | None, Columns]:
    """Return the column of a table of players that says when each one began, and the settings to read it with.

    `[columns]` is written for the events, so its `time_format` counts only if it fits these dates too.
    """
    given = table.settings.joined
    if given and lookup(table, given) is None:
        table.note(f'There is no column "{given}", which joined names, so this table gives no install dates.')
        return None, table.settings
    named = lookup(table, given) if given else None
    for settings in (table.settings, table.settings.model_copy(update={"time_format": None})):
        dated = list(filter(TimeFinder(table, settings, now).holds_times, [named] if named else own_columns(table)))
        if dated and (column := named or evident(_JOINED, dated)):
            return column, settings
    return named, table.settings


def numbers_rows(table: Table, column: Column) -> bool:
    """Whether the column counts the file's rows, and so may start again in the next file."""
    texts = [str(value).strip().removesuffix(".0") for value in sampled(table, column)]
    if not texts or not all(text.isascii() and text.isdecimal() and len(text) < 10 for text in texts):
        return False
    numbers = list(map(int, texts))
    counting = all(number in (0, 1, before + 1) for before, number in pairwise(numbers)) and max(numbers) > 1
    return min(numbers) <= len(numbers) and (counting or len(set(numbers)) == len(numbers))


def _some(column: Column | None) -> tuple[Column, ...]:
    return (column,) if column else ()


def _if_json(table: Table, key: str) -> Column | None:
    """A key of Onemore's own events may come later in a JSON file, though the sample lacks it."""
    return None if table.has_header else (key,)


def _given(table: Table, role: str, names: Sequence[str]) -> tuple[Column, ...]:
    found = [lookup(table, name) or _late(table, name) for name in names]
    # Of a list of player columns, each file needs only one; and not every file has guests.
    if not all(found) and not (role == "player_id" and any(found)):
        missing, everything = names[found.index(None)], own_columns(table) + inner_columns(table)
        cause = f'there is no column "{missing}", which {role} names'
        if role != "guest_id":
            near = difflib.get_close_matches(missing, dotted(everything), cutoff=0.5)
            raise needs_setting(table, cause, role, [(name,) for name in near])
        table.note(f"T{cause[1:]}.")
    return tuple(filter(None, found))


def _late(table: Table, name: str) -> Column | None:
    """A JSON key that the sample lacks may still come later in the file."""
    column = tuple(name.split("."))
    if table.has_header and len(column) == 1:
        return None
    return column if any(value_at(record, column) is not None for record in table.records()) else None


def _best_player(table: Table, tiers: list[str], columns: list[Column]) -> Column | None:
    named = [column for tier in by_name(tiers, columns) for column in tier]
    row_ids = [column for column in named if _never_repeats(table, column)]
    if row_ids == named:  # Then the file may well have one row for each player. Only a "uid" is as likely the row's.
        row_ids = [column for column in row_ids if fold(column[-1]) == "uid"]
    for tier in by_name(tiers, [column for column in named if column not in row_ids or _is_plain(column)]):
        used = [c for c in tier if any(is_player(value_at(record, c)) for record in table.records())]
        if len(used) > 1:
            raise needs_setting(table, "more than one column could be the player", "player_id", used)
        if used:
            return used[0]
    return None


def _is_plain(column: Column) -> bool:
    return fold(column[-1]) in ("playerid", "userid")


def _never_repeats(table: Table, column: Column) -> bool:
    values = sampled(table, column)
    if not _ENOUGH_ROWS <= len(set(map(str, values))) == len(table.sample):
        return False
    # A large game's first rows may all be of different players.
    seen = {str(value) for value in values}
    return sum(str(value_at(record, column)) in seen for record in table.records()) == len(seen)


def _likely_players(table: Table, besides: list[Column]) -> list[Column]:
    """Return the columns that could be the player, the likeliest first, by their values as well as their names."""
    ranked = []
    for column in own_columns(table) + inner_columns(table):
        values, name = [str(value) for value in sampled(table, column)], fold(column[-1])
        if not values or column in besides or evident(_NAMES, [column]) or _TIME_OR_OBJECT.match(values[0]):
            continue
        distinct = set(values)
        is_id = re.search(r"(id|key|no|number|ref|token|hash)$", name) is not None
        is_person = _A_PERSON.search(name) is not None and (name.endswith("name") or not _AN_ATTRIBUTE.search(name))
        if not is_person and (_AN_ATTRIBUTE.search(name) or not _could_be_ids(distinct, is_id)):
            continue
        # A column that never repeats is a row's own id, unless it is named for a person: then each has one row.
        repeats = len(column) == 1 and len(distinct) <= len(values) / 2
        if is_person or repeats or (is_id and not _never_repeats(table, column)):
            is_constant = len(distinct) == 1 < len(values)
            ranked.append((is_constant, not is_person, not is_id, not repeats, -len(distinct), column))
    return [column for *_, column in sorted(ranked)]


def _could_be_ids(values: set[str], is_named_as_id: bool) -> bool:
    """Codes of countries, flags and measurements repeat as players do, but do not look like their ids."""
    if all(re.fullmatch(r"[A-Z]{2,3}|[a-z]{2}|(?i:true|false)", value) for value in values):
        return False
    has_fractions = any(re.fullmatch(r"-?\d+[.,]\d*[1-9]\d*", value) for value in values)
    return not has_fractions and (is_named_as_id or len(values) > 1)


def _event_id(table: Table, player: Sequence[Column], name: Column | None, time: TimeColumns) -> Column | None:
    """A column called "id" may hold a level's or a device's, and would then make most events duplicates."""
    column = evident(_IDS, own_columns(table), besides=player)
    if column is None:
        return _if_json(table, "id")
    times: dict[str, set[str]] = {}
    for record in table.sample:
        if is_given(value_at(record, column)):
            key = str([value_at(record, part) for part in (column, *player, name) if part])
            times.setdefault(key, set()).add(str(time_at(record, time)))
    if sum(map(len, times.values())) > 1.05 * len(times) + 1:
        table.note(f"{quoted([column])} repeats for different events, so it was not taken as their id.")
        return None
    return column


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
        """Whether all of the file's times are real ones from before 2000. An unset clock gives 1970."""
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
        """A stopwatch's 00:05:12 looks the same, but seldom reaches three hours."""
        hours = [_CLOCK.match(str(value)) for value in sampled(self._table, column)]
        if 10 * hours.count(None) > len(hours) or _OF_A_LENGTH.search(name := fold(column[0])):
            return False
        return any(int(hour[1]) >= 3 or re.search("start|clock|ofday|hour", name) for hour in hours if hour)

    def _pairs(self, one: TimeColumns, other: TimeColumns) -> list[tuple[int, int, int]]:
        """Return the number and the two times of each row of the sample that has both."""
        ones, others = (self._instants(columns, len(self._table.sample)) for columns in (one, other))
        return [(row, first, second) for row, first in ones.items() if first and (second := others.get(row))]

    def _is_on_that_day(self, time: TimeColumns, date: TimeColumns) -> bool:
        """Whether the times fall on the dates, which may be local ones."""
        near = sum(-14 * HOUR < exact - day < DAY + 12 * HOUR for _, exact, day in self._pairs(time, date))
        return near >= 0.9 * len(self._table.sample)

    def _is_earlier(self, other: TimeColumns, named: TimeColumns, player: Sequence[Column], loaded: bool) -> bool:
        """Whether `named` follows `other` as loading follows play. An install is earlier too, but never moves."""
        pairs, sample = self._pairs(other, named), self._table.sample
        if sum(early <= late + 5 * MINUTE for _, early, late in pairs) < 0.9 * len(sample):
            return False
        if sum(late - early > MINUTE for _, early, late in pairs) <= (0.1 if loaded else 0.5) * len(pairs):
            return False
        whose = [str([value_at(sample[row], column) for column in player]) for row, _, _ in pairs]
        early, late = (len({(who, pair[side]) for who, pair in zip(whose, pairs, strict=True)}) for side in (1, 2))
        return early >= 1.5 * late or _OF_PLAY.fullmatch(fold(other[-1][-1])) is not None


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
            return value * _UNITS[self.unit] / SECOND
        if isinstance(value, str) and (span := _STOPWATCH.fullmatch(value)):
            return sum(float(part or 0) * size for part, size in zip(span.groups(), (3600, 60, 1) * 2, strict=True))
        return value

    def fits_a_day(self) -> bool:
        spans = [span for record in self._table.sample if (span := self.read(record)) is not None]
        return 10 * sum(type(span) in (int, float) and 0 <= span <= DAY / SECOND for span in spans) >= 9 * len(spans)

    def overlaps(self, whose_and_when: WhoseAndWhen) -> bool:
        """Whether most spans reach far back over the player's row before. Nobody plays two matches at once.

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


def is_given(value: Any) -> bool:
    return value is not None and str(value).strip() != ""


def sampled(table: Table, column: Column) -> list[Any]:
    return [value for record in table.sample if is_given(value := value_at(record, column))]


def own_columns(table: Table) -> list[Column]:
    """Return the columns of the file itself, without those that its folders add."""
    return [(name,) for name in table.columns if name and name not in table.partition]


def partition_columns(table: Table) -> list[Column]:
    return [(name,) for name in table.partition]


def inner_columns(table: Table) -> list[Column]:
    def walk(path: Column, value: Any) -> Iterator[Column]:
        if isinstance(value := embedded(value), dict) and len(path) < 4:
            for key, item in value.items():
                yield (*path, key)
                yield from walk((*path, key), item)

    cells = (cell for record in table.sample for cell in record.items())
    return list(dict.fromkeys(column for key, value in cells for column in walk((key,), value)))


def lookup(table: Table, name: str) -> Column | None:
    """Return the column that a setting names, however its letters and spaces are written."""
    if name in table.columns:
        return (name,)
    columns = [(each,) for each in table.columns if each] + (inner_columns(table) if "." in name else [])
    return next((column for column in columns if fold(".".join(column)) == fold(name)), None)


def by_name(tiers: Sequence[str], columns: Sequence[Column]) -> Iterator[list[Column]]:
    """Yield the columns of each tier that has any. A tier is equally good folded names, with spaces between."""
    for names in tiers:
        if found := [column for column in columns if fold(column[-1]) in names.split()]:
            yield found


def evident(tiers: Sequence[str], columns: Sequence[Column], besides: Sequence[Column] = ()) -> Column | None:
    return next((column for tier in by_name(tiers, columns) for column in tier if column not in besides), None)


def needs_setting(table: Table, cause: str, role: str, candidates: Sequence[Column], example: str = "") -> BadInput:
    listed = f"Candidates: {quoted(candidates[:12])}" if candidates else f"Columns: {quoted(own_columns(table)[:40])}"
    example = example or quoted(candidates[:1]) or '"..."'
    return BadInput(f"{table.name}: {cause}. {listed}. In game.toml, set {role} = {example} under [columns].")
