"""Reads a vendor's export: its module says where the fields are, and `[columns]` may overrule each."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from typing import Any

from consumers.players.nested import property_names
from schemas.columns import Columns
from schemas.events import Role, qualified_id
from schemas.game import Game
from schemas.problems import BadInput, Rejected
from schemas.times import YEAR_2000
from service.importer.files.cells import CellReader
from service.importer.files.columns import Column, dotted, lookup, quoted, time_at, value_at
from service.importer.files.durations import duration_reader
from service.importer.files.layout import is_player
from service.importer.files.properties import PropertyReader
from service.importer.files.rows import ColumnReader, Reading, RowReader, event_id, identifier, place_in_order
from service.importer.files.sheet import Fields, Sheet, SheetLine, fold
from service.importer.files.stamps import TimeReader
from service.importer.files.time_columns import unreadable_times
from service.importer.files.vendors import VENDORS
from service.importer.files.vendors.protocol import ExportRow, Vendor, plain_key

_FIELDS = {"player_id": "the player", "guest_id": "a guest's id", "time": "the time", "name": "the event's name"}
_FIELDS |= {"id": "its id"}
_NAMES_COUNTED = 100


def reader_for(sheet: Sheet, game: Game, now: int) -> RowReader:
    """`[columns]` is for the files that have those columns: an export or Onemore's own JSON beside them needs none."""
    settings = sheet.settings
    has_player = not settings.player_id or any(lookup(sheet, name) for name in settings.player_id)
    for_others = not (has_player and all(lookup(sheet, name) for name in settings.time))
    for vendor in VENDORS:
        if vendor.recognises(sheet):
            return _ExportReader(sheet, vendor, Columns() if for_others else settings, game, now)
    own = not sheet.typed_header and {"player_id", "name", "time"} <= set(sheet.columns)
    return ColumnReader(sheet, Columns() if settings.player_id and for_others and own else settings, game, now)


def _pop_player(fields: dict[str, Any]) -> tuple[str, Role]:
    """Take the player and their role out of a call's value."""
    if "player_id" not in fields:
        return fields.pop("guest_id"), "guest"
    return fields.pop("player_id"), "unknown" if fields.pop("maybe_guest", False) else fields.pop("role", "account")


class _ExportReader:
    def __init__(self, sheet: Sheet, vendor: Vendor, settings: Columns, game: Game, now: int) -> None:
        self._sheet, self._vendor, self._settings, self._now = sheet, vendor, settings, now
        self._given: dict[str, list[Column]] = {}
        for role in (*_FIELDS, "duration", "order"):
            names = getattr(settings, role) or ()
            self._given[role] = [
                c for name in ([names] if isinstance(names, str) else names) if (c := lookup(sheet, name))
            ]
        # A raw export is in UTC and has the vendor's columns alone. A table made from one may be neither.
        self._table = not vendor.is_raw(sheet) or bool(self._given["player_id"] or self._given["time"])
        self._times = self._new_time_reader()
        fields = {plain_key(path) for role in _FIELDS for path in getattr(vendor, role).split()}
        taken = [(name,) for name in sheet.columns if plain_key(name) in fields]
        self._others = PropertyReader(sheet, game, taken + self._given["player_id"] + self._given["time"], ())
        self._used = set(property_names(game))
        used = set(map(fold, self._used))
        self._wanted = [
            key for key in sheet.columns if key in sheet.partition or (sheet.typed_header and fold(key) in used)
        ]
        self._cells = CellReader(sheet)
        self._by_columns = self._column_reader(game) if self._table else None
        self._duration = duration_reader(
            sheet, settings, next(iter(self._given["duration"]), None), self._whose_and_when
        )
        self._not_play = Counter[str]()
        if sheet.typed_header:
            self._check_times()

    def lines(self) -> Iterator[SheetLine]:
        return self._vendor.lines(self._sheet)

    def player(self, record: Fields) -> str:
        ids = self._row(record).ids()
        return qualified_id(ids.player, ids.role)

    def read(self, record: Fields) -> list[Reading]:
        if not record:  # A part of an event that another row stands for.
            return []
        row, readings = self._row(record), []
        for kind, fields in self._vendor.convert(row, self._now):
            player, role = _pop_player(fields)
            time = fields.pop("time", None)
            if time is None or (kind == "traits" and time == self._now):  # Undated traits get the time of receipt.
                raise Rejected("missing_field", "time: a row in a file must have one.")
            if kind == "traits" or fields.get("type") == "link":
                readings.append(Reading("traits" if kind == "traits" else "link", player, time, fields, {}, role=role))
            else:
                readings.append(
                    self._event(
                        Reading(kind, player, time, fields, fields.get("properties", {}), role=role), row, record
                    )
                )
        if not readings and row.name and (len(self._not_play) < _NAMES_COUNTED or row.name in self._not_play):
            self._not_play[row.name] += 1
        return readings

    def _event(self, reading: Reading, row: ExportRow, record: Fields) -> Reading:
        fields, plain = reading.fields, self._plain(record)
        # A definition that was written for the table's own columns keeps finding them.
        known = plain.fields.get("properties", {}) if plain else {}
        known = {name: value for name, value in known.items() if type(value) is dict or name in self._used}
        if properties := known | row.others | reading.content:
            fields["properties"] = properties
        if self._given["name"] and (name := self._value("name", row, record)):
            fields["name"] = str(name).strip()
        if self._duration and (duration := self._duration.read(record)) is not None:
            fields["duration"] = duration
        if not plain and not self._given["order"]:
            return reading
        order = [self._cells.read(column[-1], value_at(record, column)) for column in self._given["order"]]
        same_player = plain and plain.player_id == reading.player_id
        return reading._replace(order=place_in_order(order[0]) if order else None, plain=plain if same_player else None)

    def _row(self, record: Fields) -> ExportRow:
        row = ExportRow(record)
        row.player, row.guest = self._id("player_id", row, record), self._id("guest_id", row, record)
        row.maybe_guest = self._vendor.one_id_field
        row.id = event_id(self._value("id", row, record))
        row.name = row.get(self._vendor.name) or self._value("name", row, record)
        if row.name is not None:  # A raw export's names are exact, as stores hold them so.
            row.name = unicodedata.normalize("NFC", str(row.name).strip()) if self._table else str(row.name)
        row.time = self._written_time(row, record)
        with suppress(ValueError, OverflowError):  # A time that stays as it is written is rejected if the row is play.
            if (time := self._times.read(row.time)) >= YEAR_2000:
                row.time = time
        for key in record if self._table else self._wanted:
            value = record.get(key)
            if type(value) not in (dict, list) and not str(value).startswith(("{", "[")):
                self._others.add((key,), value, row.others, {})
        return row

    def _id(self, role: str, row: ExportRow, record: Fields) -> Any:
        paths = getattr(self._vendor, role)
        if not self._given[role] and " " not in paths:
            return identifier(row.get(paths))
        given = [value_at(record, column) for column in self._given[role]]
        ids = [identifier(each) for each in given or map(row.get, paths.split())]
        ids = [each for each in ids if each is not None]
        return next(filter(is_player, ids), ids[0]) if len(ids) > 1 else next(iter(ids), None)

    def _value(self, role: str, row: ExportRow, record: Fields) -> Any:
        return value_at(record, self._given[role][0]) if self._given[role] else row.get(getattr(self._vendor, role))

    def _check_times(self) -> None:
        """A table whose times are all unreadable lacks a setting, which a rejection of each row would not name."""
        rows = [(ExportRow(record), record) for record in self._sheet.sample[:200]]
        written = [time for row, record in rows if (time := self._written_time(row, record)) is not None]
        if written and not any(self._new_time_reader().read_all(written)):
            paths = [(path,) for path in self._vendor.time.split() if any(row.get(path) for row, _ in rows)]
            raise unreadable_times(self._sheet, self._given["time"] or paths, str(written[0]))

    def _new_time_reader(self) -> TimeReader:
        settings = self._settings if self._table else Columns()
        if not self._table and self._sheet.typed_header:  # It is in UTC, though a spreadsheet may have saved it again.
            settings = Columns(time_format=self._settings.time_format)
        return TimeReader(
            settings,
            f"{self._sheet.name}, its times",
            lambda: (self._written_time(ExportRow(record), record) for record in self._sheet.records()),
        )

    def _written_time(self, row: ExportRow, record: Fields) -> Any:
        return time_at(record, self._given["time"]) if self._given["time"] else row.get(self._vendor.time)

    def _whose_and_when(self, record: Fields) -> tuple[str, int]:
        row = self._row(record)
        return row.ids().player, row.instant(self._now) or 0

    def _column_reader(self, game: Game) -> ColumnReader | None:
        """How the table reads if its vendor is not known. A store may hold its events from such a reading."""
        quiet = copy(self._sheet)
        quiet.note = lambda _: None
        try:
            return ColumnReader(quiet, self._settings, game, self._now)
        except BadInput:
            return None

    def _plain(self, record: Fields) -> Reading | None:
        try:
            reading = self._by_columns.read(record)[0] if self._by_columns else None
        except Rejected:
            return None
        except BadInput:
            self._by_columns = reading = None
        return reading and (reading.plain or reading)

    def columns(self) -> Columns:
        return self._settings

    def describe(self) -> list[str]:
        rows, taken = [ExportRow(record) for record in self._sheet.sample], []
        for role, what in _FIELDS.items():
            paths = [path for path in getattr(self._vendor, role).split() if any(row.get(path) for row in rows)]
            if names := dotted(self._given[role]) or paths:
                taken.append(f"{what} from {quoted([(name,) for name in names], ' or else ')}")
        notes = [f"Read as an export from {self._vendor.title}. Took {', '.join(taken)}.", *self._times.describe()]
        if self._not_play:
            names = sorted(name for name, _ in self._not_play.most_common(6))
            notes.append(f"Skipped as not play, among others: {quoted([(name,) for name in names])}.")
        return notes
