"""Step 3 of an import: turn a table's columns into events, or into traits.

A block of rows is converted one column at a time. The meaning of a cell is worked out once for each distinct value,
and a cell that cannot be read rejects its own row.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from itertools import compress, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from consumers.players.nested import property_names
from schemas import limits
from schemas.columns import Columns
from schemas.events import JOINED, Event, Properties, Role, check_player_id, parse_event
from schemas.game import Game
from schemas.problems import BadInput, Rejected
from schemas.times import DAY, HOUR, SECOND, YEAR_2000, format_time
from schemas.vendors.messages import PlayerIds
from service.importer.cells import (
    CellReader,
    PropertyReader,
    event_id,
    from_json,
    identifier,
    place_in_order,
    property_name,
    time_at,
    value_at,
)
from service.importer.layout import (
    duration_reader,
    evident,
    find_joined,
    find_layout,
    find_player,
    lookup,
    numbers_rows,
    own_columns,
)
from service.importer.naming import UNNAMED
from service.importer.staging import Converted, canonical, link_digest
from service.importer.tables import DEVICES, Block, Column, Fields, Table, dotted, fold, quoted
from service.importer.times import TimeReader

_REMEMBERED_CELLS = 500_000
_REMEMBERED_COLUMNS = 2_000
_LONGEST_REMEMBERED = 120
_FEW_VALUES = 500
_TRAITS_SHOWN = 12
_ENVELOPE_BYTES = 100
"""About what an event's field names, time and id add to its size."""
_PLAIN_IDS = re.compile(r"(?:[\w:-]{1,200}\n)*+", re.ASCII)


class _Sender(NamedTuple):
    id: str
    guest: str | None
    role: Role
    json: bytes


class _Name(NamedTuple):
    text: str | None
    json: bytes


_Members = bytes | tuple[bytes, bytes]
"""What a cell adds to the JSON objects of its row's properties and content, with a comma before each member.

It is one value where the two are the same, as they mostly are.
"""
_NOBODY = _Sender("", None, "account", b"")
_NO_NAME = _Name(None, b"null")


class _Meanings(dict[Any, Any]):
    """The meaning of each distinct cell of a column. That of a cell which cannot be read is a Rejected."""

    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read
        self.has_rejected = False

    def __missing__(self, cell: Any) -> Any:
        meaning = self._work_out(cell)
        if type(cell) is not str or len(cell) <= _LONGEST_REMEMBERED:
            self[cell] = meaning
        return meaning

    def of_typed(self, cell: Any) -> Any:
        """Look up a cell of any type. To a dict, 1.0 and True are the same key as 1, and an object is none."""
        kind = type(cell)
        if kind is str or kind is int or cell is None:
            return self[cell]
        if kind is bool:
            key = (bool, cell)
            return self[key] if key in self else self.setdefault(key, self._work_out(cell))
        return self._work_out(cell)

    def of_several(self, cells: tuple[Any, ...]) -> Any:
        is_text = all(type(cell) is str or cell is None for cell in cells)
        return self[cells] if is_text else self._work_out(cells)

    def _work_out(self, cell: Any) -> Any:
        try:
            return self._read(cell)
        except Rejected as rejected:
            self.has_rejected = True
            return rejected.with_traceback(None)


class _ColumnConverter:
    """The steps that events and traits share. While a block is converted, `_faults` has each bad row's first fault."""

    def __init__(
        self, table: Table, player: Sequence[Column], guest: Sequence[Column], properties: PropertyReader
    ) -> None:
        self._table, self._player, self._guest, self._properties = table, player, guest, properties
        self._meanings: dict[object, _Meanings] = {}
        self._faults: dict[int, Rejected] = {}
        self._has_objects = False
        self._differing: set[str] = set()
        """The columns with a cell that is not the same as a property and as content."""

    def _begin(self) -> None:
        self._faults = {}
        if len(self._meanings) > _REMEMBERED_COLUMNS:
            self._meanings.clear()
        while sum(map(len, self._meanings.values())) > _REMEMBERED_CELLS:
            max(self._meanings.values(), key=len).clear()

    def _each(self, key: object, read: Callable[[Any], Any], columns: list[Sequence[Any]], default: Any) -> list[Any]:
        """Return the meaning of each row's cell, or of its cells in several columns. A bad row gets the default."""
        if (meanings := self._meanings.get(key)) is None:
            meanings = self._meanings[key] = _Meanings(read)
        typed = meanings.of_typed if len(columns) == 1 else meanings.of_several
        cells = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
        values = list(map(meanings.__getitem__ if self._table.delimiter else typed, cells))
        if meanings.has_rejected and Rejected in set(map(type, values)):
            for row, value in enumerate(values):
                if isinstance(value, Rejected):
                    self._faults.setdefault(row, value)
                    values[row] = default
        return values

    def _field(
        self, block: Block, read: Callable[[Fields], Any], columns: Sequence[Column | None], default: Any = None
    ) -> list[Any]:
        """Return for each row what `read` makes of a record that has only these columns."""
        keys = tuple(dict.fromkeys(column[0] for column in columns if column and column[0] in block.columns))
        cells = [block.columns[key] for key in keys]
        if len(keys) > 1:
            return self._each((read, keys), lambda row: read(dict(zip(keys, row, strict=True))), cells, default)
        if keys:
            return self._each((read, keys), lambda cell: read({keys[0]: cell}), cells, default)
        try:
            return [read({})] * len(block.lines)
        except Rejected as rejected:
            self._faults = dict.fromkeys(range(len(block.lines)), rejected) | self._faults
            return [default] * len(block.lines)

    def _senders(self, block: Block) -> list[_Sender]:
        return self._field(block, self._sender, [*self._player, *self._guest, ("maybe_guest",)], _NOBODY)

    def _sender(self, record: Fields) -> _Sender:
        ids = _player_ids(record, self._player, self._guest)
        if "maybe_guest" in record and str(record["maybe_guest"]).strip().lower() in ("true", "1"):
            ids = ids.in_doubt()
        if ids.guest:
            canonical(ids.guest)  # This rejects bytes that are not text.
        return _Sender(*ids, canonical(ids.player))

    def _objects(self, block: Block, *, with_content: bool) -> tuple[list[bytes], list[bytes]]:
        """Return each row's properties and its content, as JSON objects without their braces."""
        properties: list[tuple[str, Sequence[bytes]]] = []
        content: list[tuple[str, Sequence[bytes]]] = []
        # Of two values with one name the later holds, and a folder's must give way.
        for key in sorted(block.columns, key=self._table.partition.__contains__, reverse=True):
            if names := self._properties.names((key,)):
                as_properties, as_content = self._column_members(key, *names, block.columns[key])
                properties.append((names[0] or key, as_properties))
                content.append((names[1], as_content))
        joined = self._joined(properties, len(block.lines))
        if not with_content:
            return joined, []
        return joined, joined if content == properties else self._joined(content, len(block.lines))

    def _column_members(
        self, key: str, name: str, folded: str, cells: Sequence[Any]
    ) -> tuple[Sequence[bytes], Sequence[bytes]]:
        """Return what each cell adds to its row's properties, and to its content."""
        # Scores and amounts seldom repeat, so remembering them would save nothing. Plain ones are converted together.
        is_varied = len(self._meanings.get(key, ())) > _FEW_VALUES or float in set(map(type, cells[:10]))
        is_varied = is_varied and not self._properties.keeps_spelling((key,))
        if is_varied and name and (numbers := self._properties.cells.read_numbers(key, cells)):
            members = _number_members(name, numbers)
            return members, members if folded == name else _number_members(folded, numbers)
        meanings = self._each(key, partial(self._members, key, name, folded), [cells], b"")
        if key not in self._differing:
            return meanings, meanings
        pairs = [each if type(each) is tuple else (each, each) for each in meanings]
        return list(map(itemgetter(0), pairs)), list(map(itemgetter(1), pairs))

    def _joined(self, columns: list[tuple[str, Sequence[bytes]]], size: int) -> list[bytes]:
        """Join the members of each row in the order of their names, with each name once."""
        if not columns:
            return [b""] * size
        is_flat = not self._has_objects and len({name for name, _ in columns}) == len(columns)
        if is_flat:
            columns = sorted(columns, key=itemgetter(0))
        rows = map(b"".join, zip(*(members for _, members in columns), strict=True))
        joined = map(bytes.removeprefix, rows, repeat(b","))
        return list(joined) if is_flat else [canonical(msgspec.json.decode(b"{%b}" % row))[1:-1] for row in joined]

    def _members(self, key: str, name: str, folded: str, cell: Any) -> _Members:
        properties: Properties = {}
        content: Properties = {}
        self._add_cell(key, cell, properties, content)
        if properties.keys() - {name} or content.keys() - {folded}:
            self._has_objects = True
        as_properties, as_content = _as_members(properties), _as_members(content)
        if as_properties.count(b"{") + as_properties.count(b"[") > limits.NESTING // 2:
            _checked("properties", properties)
        if as_properties == as_content:
            return as_properties
        self._differing.add(key)
        return as_properties, as_content

    def _add_cell(self, key: str, cell: Any, properties: Properties, content: Properties) -> None:
        self._properties.add((key,), cell, properties, content)

    def _converted(self, block: Block, columns: dict[str, Sequence[Any]], skipped: set[int]) -> Converted:
        """Add the fields that every row has, and take out the rows that are bad or skipped."""
        size = len(block.lines)
        self._check_sizes(columns)
        defaults = dict.fromkeys(("name", "id", "inner_events", "duration", "place"), [None] * size)
        columns = defaults | {"line": block.lines, "time_estimated": [False] * size, "play": [True] * size} | columns
        if left_out := self._faults.keys() | skipped:
            kept = [row not in left_out for row in range(size)]
            columns = {name: list(compress(values, kept)) for name, values in columns.items()}
        bad_rows = [block.reject(row, reason) for row, reason in self._faults.items()]
        return Converted(columns, [*block.bad_rows, *bad_rows], len(skipped - self._faults.keys()))

    def _check_sizes(self, columns: dict[str, Sequence[Any]]) -> None:
        members, inner = columns["members"], columns.get("inner_events", ())
        if max(map(len, members), default=0) > limits.EVENT_BYTES // 2 or any(inner):
            for row, properties in enumerate(members):
                if len(properties) + len((inner and inner[row]) or b"") + _ENVELOPE_BYTES > limits.EVENT_BYTES:
                    too_large = Rejected("too_large", f"The row is over {limits.EVENT_BYTES:,} bytes as an event.")
                    self._faults.setdefault(row, too_large)


class EventConverter(_ColumnConverter):
    """Converts a table with a player and a time on each row. Rows that are dated after `until` are skipped."""

    def __init__(self, table: Table, settings: Columns, game: Game, now: int, until: int | None) -> None:
        self._settings, self._now, self._until = settings, now, until
        self._layout = layout = find_layout(table, settings, now)
        self._cells = CellReader(table)
        self._times = TimeReader(
            settings,
            f"{table.name}, column {quoted(layout.time, ' and ')}",
            lambda: (time_at(record, layout.time) for record in table.records()),
            game.timezone,
        )
        self._durations = duration_reader(table, settings, layout.duration, self._whose_and_when)
        self.is_numbered = layout.id is not None and numbers_rows(table, layout.id)
        """Whether the column of ids only counts the file's rows."""
        # A device's id is not content where it stands in for a user's. Stored rows have their ids from that rule.
        stands_in = not fold(layout.player[0][-1]).startswith("player")
        devices = [column for column in layout.guest if stands_in and evident(DEVICES, [column])]
        hidden = list(layout.guest)
        if self._durations and (settings.duration or fold(self._durations.column[0]) == "duration"):
            hidden.append(self._durations.column)
        taken = [layout.name, layout.id, *layout.player, *devices, *layout.time, ("maybe_guest",)]
        super().__init__(table, layout.player, layout.guest, PropertyReader(table, game, taken, hidden))

    def convert(self) -> Iterator[Converted]:
        return map(self._convert, self._table.blocks())

    def _convert(self, block: Block) -> Converted:
        self._begin()
        layout, senders = self._layout, self._senders(block)
        times = self._instants(block)
        faults_of_links = dict(self._faults)  # A link needs only its ids and its time.
        names = self._field(block, self._name, [layout.name], _NO_NAME)
        ids = self._ids(block, times)
        properties, content = self._objects(block, with_content=None in ids)
        columns: dict[str, Any] = {
            **_sender_columns(senders),
            "type": self._field(block, _type_of, [("type",)]),
            "name": list(map(itemgetter(0), names)),
            "time": times,
            "id": ids,
            "digest": _digests(senders, times, names, content) if content else [None] * len(times),
            "members": properties,
            "inner_events": self._field(block, _inner_events, [("events",)]),
            "duration": self._field(block, self._duration, [self._durations.column if self._durations else None]),
            "place": self._field(block, self._place, [layout.order]),
            "play": self._field(block, _is_play, [("play",)], True),
        }
        if "link" in columns["type"]:
            self._make_links(columns, senders, faults_of_links)
        later = set() if self._until is None else {row for row, time in enumerate(times) if time > self._until}
        return self._converted(block, columns, later)

    def _make_links(self, columns: dict[str, list[Any]], senders: list[_Sender], faults: dict[int, Rejected]) -> None:
        """Make a link of each row of that type with both ids. In any other row, "link" is a value like any other."""
        for row, kind in enumerate(columns["type"]):
            if kind == "link" and not senders[row].guest:
                columns["type"][row] = "event"
            elif kind == "link" and row not in faults:
                self._faults.pop(row, None)
                for name in ("name", "id", "inner_events", "duration", "place"):
                    columns[name][row] = None
                columns["members"][row] = b""
                columns["digest"][row] = link_digest(senders[row].id, senders[row].guest, columns["time"][row])

    def _instants(self, block: Block) -> list[int]:
        columns = self._layout.time
        keys = [column[0] for column in columns]
        cells = [block.columns.get(key) or [None] * len(block.lines) for key in keys]
        if len(columns) == len(columns[0]) == 1:
            written = cells[0]
        else:
            written = [time_at(dict(zip(keys, row, strict=True)), columns) for row in zip(*cells, strict=True)]
        times, latest = self._times.read_all(written), self._now + HOUR
        if times and (min(times) < YEAR_2000 or max(times) > latest):
            for row, time in enumerate(times):
                if not YEAR_2000 <= time <= latest:
                    self._faults.setdefault(row, self._bad_time(written[row]))
        return times

    def _bad_time(self, value: Any) -> Rejected:
        try:
            time = self._times.read(value)
        except (ValueError, OverflowError):
            if value is None or not str(value).strip():
                return Rejected("missing_field", "time: a row in a file must have one.")
            return Rejected("invalid_time", f"time: {str(value)[:60]!r} is not a time (see time_format).")
        cause = "before the year 2000" if time < YEAR_2000 else f"over an hour after now, {format_time(self._now)}"
        return Rejected("time_out_of_range", f"time: {str(value)[:60]!r} is {cause}.")

    def _whose_and_when(self, record: Fields) -> tuple[str, int]:
        layout = self._layout
        [time] = self._times.read_all([written := time_at(record, layout.time)])
        if not YEAR_2000 <= time <= self._now + HOUR:
            raise self._bad_time(written)
        return _player_ids(record, layout.player, layout.guest).player, time

    def _name(self, record: Fields) -> _Name:
        column = self._layout.name
        if self._settings.event:  # A row's id is the same whether its name was set or came from the file's.
            return _Name(_checked("name", self._settings.event).name, canonical(UNNAMED))
        name = value_at(record, column) if column else UNNAMED
        if isinstance(name, dict | list):
            raise Rejected("invalid_field", "name: must be text.")
        if name is None or not (name := str(name).strip()):
            raise Rejected("missing_field", f"name: the row has nothing in {quoted([column or ()])}.")
        name = _checked("name", unicodedata.normalize("NFC", name)).name
        return _Name(name, canonical(name))

    def _ids(self, block: Block, times: list[int]) -> list[str | None]:
        column = self._layout.id
        cells = block.columns.get(column[0], ()) if column and len(column) == 1 else ()
        # Ids seldom repeat, so remembering them would save nothing. A column of plain ones is taken whole.
        ids = list(cells) if _are_plain_ids(cells) else self._field(block, self._id, [column])
        if self.is_numbered:  # Row numbers may start again in the next file.
            return [given and f"{given}@{time}" for given, time in zip(ids, times, strict=True)]
        return ids

    def _id(self, record: Fields) -> str | None:
        given = event_id(value_at(record, self._layout.id)) if self._layout.id else None
        if given is None or (type(given) is str and given.isascii() and len(given) <= limits.ID_CHARACTERS):
            return given or None
        return _checked("id", given).id

    def _duration(self, record: Fields) -> float | None:
        seconds = self._durations.read(record) if self._durations else None
        return None if seconds is None else _checked("duration", seconds).duration / SECOND

    def _place(self, record: Fields) -> float | None:
        order = self._layout.order
        place = place_in_order(order and self._cells.read(order[-1], value_at(record, order)))
        return None if place is None else float(place)

    def _add_cell(self, key: str, cell: Any, properties: Properties, content: Properties) -> None:
        """A summary's type and its inner events are fields of their own, and no properties."""
        if key == "type" and cell in ("session", "event"):
            content |= {key: cell} if cell == "session" else {}
        elif key == "events" and (inner := _list_of_objects(cell)) is not None:
            content[key] = inner
        else:
            super()._add_cell(key, cell, properties, content)

    def settings(self) -> Columns:
        """Return the settings that say what was detected."""
        layout, present, duration = self._layout, self._table.columns, self._durations
        single = {"name": layout.name, "id": layout.id, "duration": duration and duration.column, "order": layout.order}
        found: dict[str, Any] = {role: ".".join(at) for role, at in single.items() if at and at[0] in present}
        found |= {"player_id": dotted(layout.player), "time": dotted(layout.time), "time_format": self._times.format}
        found["guest_id"] = dotted(c for c in layout.guest if c not in layout.player and c[0] in present)
        if duration and duration.unit != "s":
            found["duration_unit"] = duration.unit
        return self._settings.model_copy(update=found)

    def notes(self) -> list[str]:
        """Return what was detected or assumed. Call it once the rows have been converted."""
        found = self.settings()
        taken = [
            f"{what} from {quoted([(name,) for name in ([names] if isinstance(names, str) else names)], joint)}"
            for role, what, joint in (
                ("player_id", "the player", " or else "),
                ("guest_id", "a guest's id", " or else "),
                ("time", "the time", " and "),
                ("name", "the event's name", ""),
                ("id", "its id", ""),
                ("duration", "the seconds played", ""),
            )
            if (names := getattr(found, role))
        ]
        notes = [f"Took {', '.join(taken)}.", *self._times.describe()]
        if self._times.zoneless and not found.timezone:
            notes.append("Times have no zone and were read as UTC. If they are local, set timezone under [columns].")
        return notes


class TraitsConverter(_ColumnConverter):
    """Converts a table of players, which has no times.

    The traits are dated in the first minutes of the year 2000, by the second of the import. So they hold from a
    player's first event, any event's own value replaces them, and a newer table replaces an older one.
    """

    def __init__(self, table: Table, game: Game, now: int) -> None:
        player, guest = _player_of_traits(table)
        super().__init__(table, player, guest, PropertyReader(table, game, [*player, *guest, ("maybe_guest",)], ()))
        self._game = game
        self._time = YEAR_2000 + (now - YEAR_2000) // SECOND
        self._names: dict[str, None] = {}
        joined, settings = find_joined(table, now)
        self._joined_column = joined
        where = f"{table.name}, column {quoted([joined or ()])}"

        def dates() -> Iterator[Any]:
            return (value_at(record, joined or ("",)) for record in table.records())

        self._install_times = TimeReader(settings, where, dates)
        # A bare date is a day of the game, wherever that begins.
        self._install_dates = TimeReader(settings.model_copy(update={"timezone": game.timezone}), where, dates)
        self._latest = now + DAY

    def convert(self) -> Iterator[Converted]:
        return map(self._convert, self._table.blocks())

    def _convert(self, block: Block) -> Converted:
        self._begin()
        size, senders = len(block.lines), self._senders(block)
        traits, _ = self._objects(block, with_content=False)
        if self._joined_column:
            dates = self._field(block, self._install_date, [self._joined_column], b"")
            traits = [b",".join(filter(None, members)) for members in zip(dates, traits, strict=True)]
        times = [self._time] * size
        columns: dict[str, Any] = {
            **_sender_columns(senders),
            "guest": [None] * size,
            "type": ["traits"] * size,
            "time": times,
            "digest": _digests(senders, times, [_NO_NAME] * size, traits),
            "members": traits,
        }
        return self._converted(block, columns, {row for row, members in enumerate(traits) if not members})

    def _install_date(self, record: Fields) -> bytes:
        """Return the trait that says when the player began, as a member of a JSON object."""
        assert self._joined_column
        written = value_at(record, self._joined_column)
        if self._properties.cells.read("", written) is None:
            return b""
        try:
            has_time_of_day = re.search(r":|\d{9}", str(written).removesuffix(" 00:00:00"))
            time = (self._install_times if has_time_of_day else self._install_dates).read(written)
        except (ValueError, OverflowError):
            raise Rejected("invalid_time", f"joined: {str(written)[:60]!r} is not a date (see time_format).") from None
        if time > self._latest:
            raise Rejected("time_out_of_range", f"joined: {str(written)[:60]!r} is in the future.")
        return _as_members({JOINED: time})[1:] if time > 0 else b""

    def _add_cell(self, key: str, cell: Any, properties: Properties, content: Properties) -> None:
        super()._add_cell(key, cell, properties, content)
        if len(self._names) < _REMEMBERED_COLUMNS:
            self._names |= dict.fromkeys(properties)

    def settings(self) -> Columns:
        return self._table.settings.model_copy(update={"player_id": dotted(self._player)})

    def notes(self) -> list[str]:
        game, rows = self._game, Counter[str]()
        notes = [f"Read as traits, with the player from {quoted(self._player, ' or else ')}."]
        if self._joined_column:
            notes.append(f"Took the day on which each player began from {quoted([self._joined_column])}.")
        used = {
            property_name(self._joined_column[-1]) if self._joined_column else "",
            *game.segments,
            *game.compare,
            *(game.exclude.where if game.exclude else ()),
        }
        # With no rule at all, the definition is still to be written.
        if (unused := [(name,) for name in self._names if name not in used]) and any(property_names(game)):
            notes.append(f"Not in segments, compare or exclude, and so only logged: {quoted(unused[:_TRAITS_SHOWN])}.")
        for record in self._table.sample:
            with suppress(Rejected):
                rows[_player_ids(record, self._player, self._guest).player] += 1
        if repeated := [player for player, count in rows.items() if count > 1]:
            notes.append(
                f"Warning: some players, such as {repeated[0]!r}, have several rows, and with no time it is unknown "
                "which holds. Keep one row for each player."
            )
        return notes


def _player_of_traits(table: Table) -> tuple[tuple[Column, ...], tuple[Column, ...]]:
    """`[columns]` is written for the events, so it counts only where this table has that column too."""
    given = tuple(name for name in table.settings.player_id if lookup(table, name))
    try:
        return find_player(replace(table, note=lambda _: None), Columns(player_id=given))
    except BadInput:
        if row_id := evident(["uid", "id"], own_columns(table)):  # Here a row is a player.
            return (row_id,), ()
        raise BadInput(
            f"{table.name}: no one column is evidently the player. Columns: {quoted(own_columns(table)[:40])}. Name it "
            'player_id, or in game.toml set player_id under [files."NAME"], with the name of this file.'
        ) from None


def _player_ids(record: Fields, player: Sequence[Column], guest: Sequence[Column]) -> PlayerIds:
    """Return a row's ids. The first column with an id gives the player. Raises Rejected.

    A column that only stands in for the first may hold guests.
    """
    ids, placeholder = None, None
    for column in (*player, *guest):
        if ids and column not in guest:
            continue
        value = identifier(value_at(record, column))
        if value is None and (ids or placeholder):
            continue
        try:
            if value is not None and type(value) not in (str, int, float):
                raise Rejected("invalid_field", "player_id: must be text or a whole number.")
            found = check_player_id("" if value is None else value)
        except Rejected as rejected:
            if rejected.code != "placeholder_player" and not ids:
                raise
            placeholder = placeholder or rejected
            continue
        if ids:
            linked = PlayerIds(ids.player, found)
            return linked if ids.role == "account" else linked.in_doubt()
        if column in guest:
            return PlayerIds(found, None, "guest")
        ids = PlayerIds(found, None, _role_of(column) if column == player[0] else "unknown")
    if ids:
        return ids
    assert placeholder
    raise placeholder


@lru_cache(maxsize=256)
def _role_of(column: Column) -> Role:
    """A device's id and a `distinct_id` may be a guest's, though they are read as the player's."""
    return "unknown" if evident([*DEVICES, "distinctid"], [column]) else "account"


def _sender_columns(senders: list[_Sender]) -> dict[str, list[Any]]:
    return {name: list(map(itemgetter(index), senders)) for index, name in enumerate(("sender", "guest", "role"))}


def _digests(senders: list[_Sender], times: list[int], names: list[_Name], content: list[bytes]) -> list[int]:
    """Hash the canonical JSON of [sender, time, name, content] for each row."""
    rows = zip(map(itemgetter(3), senders), times, map(itemgetter(1), names), content, strict=True)
    return list(map(xxh3_64_intdigest, map(b"[%b,%d,%b,{%b}]".__mod__, rows)))


def _as_members(values: Properties) -> bytes:
    return b"," + canonical(values)[1:-1] if values else b""


def _number_members(name: str, numbers: bytes) -> list[bytes]:
    """Make a member of each of these JSON numbers, which commas separate. A null gives nothing."""
    start = b"," + canonical(name) + b":"
    return (start + numbers.replace(b",", b"\n" + start)).replace(start + b"null", b"").split(b"\n")


def _are_plain_ids(cells: Sequence[Any]) -> bool:
    if set(map(type, cells)) != {str}:
        return False
    text = "\n".join(cells) + "\n"
    return text.count("\n") == len(cells) and _PLAIN_IDS.fullmatch(text) is not None


def _checked(field: str, value: Any) -> Event:
    """Check one field by the rules that every way in applies. Raises Rejected."""
    return parse_event(canonical({"player_id": "p", "name": "event", field: value}), YEAR_2000)


def _type_of(record: Fields) -> str:
    return str(record["type"]) if record.get("type") in ("session", "link") else "event"


def _is_play(record: Fields) -> bool:
    return str(record.get("play")).strip().lower() != "false"


def _list_of_objects(cell: Any) -> list[Fields] | None:
    items = from_json(cell)
    return items if isinstance(items, list) and all(isinstance(item, dict) for item in items) else None


def _inner_events(record: Fields) -> bytes | None:
    inner = _list_of_objects(record.get("events"))
    return None if inner is None else canonical(_checked("events", inner).inner)
