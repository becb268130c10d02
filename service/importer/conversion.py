"""The steps that events and traits share when a block of rows is converted one column at a time.

The meaning of a cell is worked out once for each distinct value, and a cell that cannot be read rejects its own row.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import compress, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
from xxhash import xxh3_64_intdigest

from schemas import limits
from schemas.errors import Rejected
from schemas.events import Event, Properties, Role, check_player_id, parse_event
from schemas.times import YEAR_2000
from schemas.vendors.messages import PlayerIds
from service.importer.cells import (
    PropertyReader,
    identifier,
    value_at,
)
from service.importer.lookup import evident
from service.importer.staging import Converted, canonical
from service.importer.tables import DEVICES, Block, Column, Fields, Table

_REMEMBERED_CELLS = 500_000
REMEMBERED_COLUMNS = 2_000
_LONGEST_REMEMBERED = 120
_FEW_VALUES = 500
_ENVELOPE_BYTES = 100
"""About what an event's field names, time and id add to its size."""


class Sender(NamedTuple):
    id: str
    guest: str | None
    role: Role
    json: bytes


class EventName(NamedTuple):
    text: str | None
    json: bytes


_Members = bytes | tuple[bytes, bytes]
"""What a cell adds to the JSON objects of its row's properties and content, with a comma before each member.

It is one value where the two are the same, as they mostly are.
"""
_NOBODY = Sender("", None, "account", b"")
NO_NAME = EventName(None, b"null")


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


class ColumnConverter:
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
        if len(self._meanings) > REMEMBERED_COLUMNS:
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

    def _senders(self, block: Block) -> list[Sender]:
        return self._field(block, self._sender, [*self._player, *self._guest, ("maybe_guest",)], _NOBODY)

    def _sender(self, record: Fields) -> Sender:
        ids = player_ids(record, self._player, self._guest)
        if "maybe_guest" in record and str(record["maybe_guest"]).strip().lower() in ("true", "1"):
            ids = ids.in_doubt()
        if ids.guest:
            canonical(ids.guest)  # This rejects bytes that are not text.
        return Sender(*ids, canonical(ids.player))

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
        as_properties, as_content = as_members(properties), as_members(content)
        if as_properties.count(b"{") + as_properties.count(b"[") > limits.NESTING // 2:
            checked_field("properties", properties)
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


def player_ids(record: Fields, player: Sequence[Column], guest: Sequence[Column]) -> PlayerIds:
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
    """Return the role of the ids in a column.

    A device's id and a `distinct_id` may be a guest's, though they are read as the player's.
    """
    return "unknown" if evident([*DEVICES, "distinctid"], [column]) else "account"


def sender_columns(senders: list[Sender]) -> dict[str, list[Any]]:
    return {name: list(map(itemgetter(index), senders)) for index, name in enumerate(("sender", "guest", "role"))}


def row_digests(senders: list[Sender], times: list[int], names: list[EventName], content: list[bytes]) -> list[int]:
    """Hash the canonical JSON of [sender, time, name, content] for each row."""
    rows = zip(map(itemgetter(3), senders), times, map(itemgetter(1), names), content, strict=True)
    return list(map(xxh3_64_intdigest, map(b"[%b,%d,%b,{%b}]".__mod__, rows)))


def as_members(values: Properties) -> bytes:
    return b"," + canonical(values)[1:-1] if values else b""


def _number_members(name: str, numbers: bytes) -> list[bytes]:
    """Make a member of each of these JSON numbers, which commas separate. A null gives nothing."""
    start = b"," + canonical(name) + b":"
    return (start + numbers.replace(b",", b"\n" + start)).replace(start + b"null", b"").split(b"\n")


def checked_field(field: str, value: Any) -> Event:
    """Check one field by the rules that every way in applies. Raises Rejected."""
    return parse_event(canonical({"player_id": "p", "name": "event", field: value}), YEAR_2000)
