"""Step 3 for a vendor's export, whose nested messages go through the vendor's converter one at a time.

The vendor says where the fields are, and `[columns]` may overrule each of them.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import Any

import duckdb
from arro3.core import Array, DataType, RecordBatch
from arro3.core import Table as ArrowTable

from consumers.players.nested import property_names
from schemas.columns import Columns
from schemas.errors import BadInput, Rejected
from schemas.events import Properties
from schemas.game import Game
from schemas.times import YEAR_2000
from schemas.vendors.messages import Call
from service.importer.cells import (
    CellReader,
    PropertyReader,
    embedded,
    event_id,
    identifier,
    place_in_order,
    time_at,
    value_at,
)
from service.importer.durations import duration_reader
from service.importer.layout import is_player
from service.importer.lookup import lookup
from service.importer.naming import table_name
from service.importer.staging import Converted, StagedRow, staged_call
from service.importer.tables import Block, Column, Fields, Table, dotted, fold, quoted
from service.importer.time_columns import unreadable_times
from service.importer.times import TimeReader
from service.importer.vendors.vendor import ExportRow, Vendor, has, plain_key

_FIELDS = {
    "player_id": "the player",
    "guest_id": "a guest's id",
    "time": "the time",
    "name": "the event's name",
    "id": "its id",
}
_NAMES_COUNTED = 100
_BLOCK_ROWS = 500
_OF_A_PARAMETER = re.compile(
    r"(?:eventparams?|userproperties|params?|parameter|ep|p)?(?:(key)|(?:value)?(string|int|float|double)(?:value)?|value)"
)
_OF_ONE_EVENT = {"userpseudoid", "userid", "eventtimestamp", "eventname", "eventbundlesequenceid", "batcheventindex"}


class ExportConverter:
    """Converts a vendor's export. The vendor's own records, and rows dated after `until`, are skipped."""

    def __init__(
        self, table: Table, vendor: Vendor, settings: Columns, game: Game, now: int, until: int | None
    ) -> None:
        self._table, self._vendor, self._settings, self._now, self._until = table, vendor, settings, now, until
        self._table_name = table_name(table.name)
        self._given: dict[str, list[Column]] = {}
        for role in (*_FIELDS, "duration", "order"):
            names = getattr(settings, role) or ()
            found = (lookup(table, name) for name in ([names] if isinstance(names, str) else names))
            self._given[role] = [column for column in found if column]
        # A raw export is in UTC and has the vendor's columns alone. A warehouse's table may be neither.
        self._is_raw = vendor.is_raw(table) and not (self._given["player_id"] or self._given["time"])
        self._zone = game.timezone
        self._times = self._new_time_reader()
        fields = {plain_key(path) for role in _FIELDS for path in getattr(vendor, role).split()}
        taken = [(name,) for name in table.columns if plain_key(name) in fields]
        self._others = PropertyReader(table, game, taken + self._given["player_id"] + self._given["time"], ())
        self._by_column = PropertyReader(table, game, (), ())
        self._used = set() if self._is_raw else set(property_names(game))
        used = set(map(fold, property_names(game)))
        self._wanted = [
            key for key in table.columns if key in table.partition or (table.has_header and fold(key) in used)
        ]
        self._cells = CellReader(table)
        self._duration = duration_reader(
            table, settings, next(iter(self._given["duration"]), None), self._whose_and_when
        )
        self._not_play = Counter[str]()
        self._excluded_by = set(map(fold, game.exclude.where)) if game.exclude else set()
        self._mixed: dict[str, set[str]] = {path: set() for path in (vendor.game, vendor.environment) if path}
        if table.has_header:
            self._check_times()

    def convert(self, db: duckdb.DuckDBPyConnection) -> Iterator[Converted]:
        unnested = _Unnested.of(self._table) if self._vendor.may_be_unnested else None
        yield from map(self._convert, unnested.blocks(db) if unnested else self._table.blocks())
        if unnested:
            yield Converted({}, skipped=unnested.joined)
        self._check_one_game()

    def _check_one_game(self) -> None:
        """Check that the table holds one game.

        Two games in one table would be counted as one, unless `exclude` tells their players apart.
        """
        for column, found in self._mixed.items():
            if len(found) < 2 or fold(column) in self._excluded_by:
                continue
            remedy = f'exclude = {{ where = {{ {column} = {{ not = "NAME" }} }} }}'
            mixed = f'"{column}" has several values: {quoted([(name,) for name in sorted(found)])}'
            if column == self._vendor.game:
                raise BadInput(
                    f"{self._table.name}: {mixed}. Export one game, or name the one to keep in game.toml, as {remedy}."
                )
            self._table.note(f"Warning: {mixed}, and the players of all of them count. To keep one, set {remedy}.")

    def _convert(self, block: Block) -> Converted:
        rows: list[StagedRow] = []
        bad_rows, skipped = list(block.bad_rows), 0
        for index, (line, record) in enumerate(zip(block.lines, block.records(), strict=True)):
            try:
                staged = self._stage(record, line)
            except Rejected as rejected:
                bad_rows.append(block.reject(index, rejected))
                continue
            if staged is None or (self._until is not None and staged.time > self._until):
                skipped += 1
            else:
                rows.append(staged)
        return Converted.of(rows, bad_rows, skipped)

    def _stage(self, record: Fields, line: int) -> StagedRow | None:
        """Return an event, a link or traits, or None for one of the vendor's own records. Raises Rejected."""
        row = self._row(record)
        for column, found in self._mixed.items():
            if len(found) < _NAMES_COUNTED and (value := row.get(column)) is not None:
                found.add(str(value))
        if not (calls := self._vendor.convert(row, self._now)):
            if row.name and (len(self._not_play) < _NAMES_COUNTED or row.name in self._not_play):
                self._not_play[row.name] += 1
            return None
        for kind, sent in calls:
            time = sent.get("time")
            if time is None or (kind == "traits" and time == self._now):  # Undated traits get the time of receipt.
                raise Rejected("missing_field", "time: a row in a file must have one.")
            if self._given["player_id"] and row.player == row.guest:
                sent["maybe_guest"] = True  # The setting has chosen the guest's column as the player.
        kind, sent = calls[0]
        if kind == "event" and sent.get("type") != "link":
            return self._event(sent, row, record, line)
        # A login may give both traits and a link. They stay one row, since any row with two ids links them.
        first, *links = (staged_call(call, line, self._now) for call in calls)
        return first._replace(guest=links[0].guest, role=links[0].role) if links else first

    def _event(self, sent: dict[str, Any], row: ExportRow, record: Fields, line: int) -> StagedRow:
        content = sent.get("properties", {})
        sent["properties"] = self._used_columns(record) | row.others | content
        if self._given["name"] and (name := self._value("name", row, record)):
            sent["name"] = str(name).strip()
        sent["name"] = self._settings.event or sent["name"]
        if self._duration and (duration := self._duration.read(record)) is not None:
            sent["duration"] = duration
        staged = staged_call(Call("event", sent), line, self._now, content)
        for column in self._given["order"]:
            if (place := place_in_order(self._cells.read(column[-1], value_at(record, column)))) is not None:
                return staged._replace(place=float(place))
        return staged

    def _used_columns(self, record: Fields) -> Properties:
        """Return the properties that the definition names as the table's own columns, such as `event_json.level`."""
        found: Properties = {}
        for key, cell in record.items() if self._used else ():
            self._by_column.add((key,), cell, found, {})
        return {
            name: value
            for name, value in found.items()
            if name in self._used or (type(value) is dict and any(used.startswith(f"{name}.") for used in self._used))
        }

    def _row(self, record: Fields) -> ExportRow:
        row = ExportRow(record)
        row.player, row.guest = self._id("player_id", row, record), self._id("guest_id", row, record)
        row.maybe_guest, row.table = self._vendor.one_id_field, self._table_name
        row.id = event_id(self._value("id", row, record))
        row.name = row.get(self._vendor.name) or self._value("name", row, record)
        if row.name is not None:  # A raw export's names are exact, as stores hold them so.
            row.name = str(row.name) if self._is_raw else unicodedata.normalize("NFC", str(row.name).strip())
        row.time = self._written_time(row, record)
        with suppress(ValueError, OverflowError):  # A time that stays as it is written is rejected if the row is play.
            if (time := self._times.read(row.time)) >= YEAR_2000:
                row.time = time
        for key in self._wanted if self._is_raw else record:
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
        """Refuse a table in which no time can be read.

        A table whose times are all unreadable lacks a setting, which a rejection of each row would not name.
        """
        rows = [(ExportRow(record), record) for record in self._table.sample[:200]]
        written = [time for row, record in rows if (time := self._written_time(row, record)) is not None]
        if written and not any(self._new_time_reader().read_all(written)):
            paths = [(path,) for path in self._vendor.time.split() if any(row.get(path) for row, _ in rows)]
            raise unreadable_times(self._table, self._given["time"] or paths, str(written[0]))

    def _new_time_reader(self) -> TimeReader:
        settings = self._settings
        if self._is_raw:  # It is in UTC, though a spreadsheet may have saved it again.
            settings = Columns(time_format=settings.time_format if self._table.has_header else None)
        return TimeReader(
            settings,
            f"{self._table.name}, its times",
            lambda: (self._written_time(ExportRow(record), record) for record in self._table.records()),
            self._zone,
        )

    def _written_time(self, row: ExportRow, record: Fields) -> Any:
        return time_at(record, self._given["time"]) if self._given["time"] else row.get(self._vendor.time)

    def _whose_and_when(self, record: Fields) -> tuple[str, int]:
        row = self._row(record)
        return row.ids().player, row.instant(self._now) or 0

    def settings(self) -> Columns:
        return self._settings

    def notes(self) -> list[str]:
        """Return what was detected or assumed. Call it once the rows have been converted."""
        rows, taken = [ExportRow(record) for record in self._table.sample], []
        for role, what in _FIELDS.items():
            paths = [path for path in getattr(self._vendor, role).split() if any(row.get(path) for row in rows)]
            if names := dotted(self._given[role]) or paths:
                taken.append(f"{what} from {quoted([(name,) for name in names], ' or else ')}")
        notes = [f"Read as an export from {self._vendor.title}. Took {', '.join(taken)}.", *self._times.describe()]
        if self._not_play:
            names = sorted(name for name, _ in self._not_play.most_common(6))
            notes.append(
                f"Skipped as the vendor's own records, which are not play: {quoted([(name,) for name in names])}."
            )
        return notes


class _Unnested:
    """A table with a row for each parameter of an event. The rows of one event need not stand together."""

    def __init__(self, table: Table, key: str, types: dict[str, str | None]) -> None:
        self.joined = 0
        """The number of rows that were joined to an earlier row of their event."""
        self._table, self._key, self._types = table, key, types

    @classmethod
    def of(cls, table: Table) -> "_Unnested | None":
        parts = {name: found for name in table.columns if (found := _OF_A_PARAMETER.fullmatch(plain_key(name)))}
        keys = [name for name, found in parts.items() if found[1]]
        if len(keys) > 1:
            raise BadInput(
                f"{table.name} has more than one list unnested. Unnest only event_params, or export it as JSON."
            )
        if not keys and any(found[2] for found in parts.values()) and not has(table, "event_params"):
            raise BadInput(
                f"{table.name} has a row for each parameter's value, and no key. Export event_params.key too."
            )
        if not keys or len(parts) == 1:
            return None
        table.note(
            "Each row is one parameter. The rows of an event were joined, and all but its first count as skipped."
        )
        return cls(table, keys[0], {name: found[2] for name, found in parts.items() if not found[1]})

    def blocks(self, db: duckdb.DuckDBPyConnection) -> Iterator[Block]:
        """Yield the table with one row for each event, and its parameters in `event_params`."""
        db.execute("CREATE OR REPLACE TABLE parameters (identity TEXT, line BIGINT, event TEXT, parameter TEXT)")
        for block in self._table.blocks():
            yield Block((), {}, bad_rows=block.bad_rows)
            if block.lines:
                identities, events, parameters = zip(*map(self._split, block.records()), strict=True)
                text = DataType.string()
                rows = RecordBatch.from_pydict(
                    {
                        "identity": Array(identities, text),
                        "line": Array(block.lines, DataType.int64()),
                        "event": Array(events, text),
                        "parameter": Array(parameters, text),
                    }
                )
                db.from_arrow(ArrowTable.from_batches([rows])).insert_into("parameters")
        with db.cursor() as reader:
            reader.execute("FROM parameters ORDER BY identity, line")
            joined = self._events(chain.from_iterable(iter(lambda: reader.fetchmany(_BLOCK_ROWS), [])))
            while taken := list(islice(joined, _BLOCK_ROWS)):
                lines, records = zip(*taken, strict=True)
                keys = dict.fromkeys(chain.from_iterable(records))
                yield Block(lines, {key: [record.get(key) for record in records] for key in keys})
        db.execute("DROP TABLE parameters")

    def _split(self, record: Fields) -> tuple[str, str, str]:
        """Return what tells a row's event from others, the event's own columns and the parameter, each as JSON."""
        varying = {self._key, *self._types, "", "__index_level_0__"}
        telling = [str(record.get(name)).strip() for name in self._table.columns if plain_key(name) in _OF_ONE_EVENT]
        event = {name: value for name, value in record.items() if name not in varying}
        parameter = {"key": str(record.get(self._key) or "").strip(), "value": self._typed_value(record)}
        return json.dumps(telling), json.dumps(event, default=str), json.dumps(parameter, default=str)

    def _events(self, rows: Iterator[tuple[Any, ...]]) -> Iterator[tuple[int, Fields]]:
        for _, alike in groupby(rows, lambda row: row[0]):
            # A key that comes again belongs to another event of the same name and microsecond.
            seen, events = Counter[str](), list[tuple[int, Fields]]()
            for _, line, event, text in alike:
                parameter = json.loads(text)
                if (index := seen[parameter["key"]]) == len(events):
                    events.append((line, json.loads(event) | {"event_params": []}))
                else:
                    self.joined += 1
                events[index][1]["event_params"].append(parameter)
                seen[parameter["key"]] += 1
            yield from events

    def _typed_value(self, record: Fields) -> Any:
        typed = {}
        for column, kind in self._types.items():
            if (value := embedded(record.get(column))) in (None, "", "NULL", "null", "\\N"):
                continue
            if isinstance(value, dict):
                return value
            # A data frame writes a column of whole numbers with gaps as 3.0.
            typed[f"{kind or 'string'}_value"] = str(value).removesuffix(".0") if kind == "int" else value
        return typed
