"""Reads a block of rows by column, which is several times as fast as by row.

The meaning of a cell is still the row reader's: it is asked once for each distinct value. A row with something
unusual is left to it whole, so it alone rejects.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain, compress, repeat
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from schemas import limits
from schemas.events import Role
from schemas.problems import BadInput, Rejected
from schemas.times import DAY, SECOND, YEAR_2000
from service.importer.files.cells import from_json
from service.importer.files.columns import Column, time_at
from service.importer.files.rows import ColumnReader
from service.importer.files.sheet import Block, Fields, by_key

_UNUSUAL: Any = object()
_PLAYERS_REMEMBERED, _VALUES_REMEMBERED = 2**18, 2**13
_LONGEST_REMEMBERED = 100
# 1, 1.0 and True are one key to a dict.
_DISTINCT_AS_KEYS = frozenset({str, int, type(None)})


class EventBody(msgspec.Struct, omit_defaults=True, gc=False):
    """An event without its player and time. The fields are in the order of their names, as a row's are written."""

    duration: float | None = None
    guest_id: str | None = None
    id: str | None = None
    imported_as: tuple[str, str] | None = None
    name: str | None = None
    properties: msgspec.Struct | None = None


class EventColumns(NamedTuple):
    """The usual rows of a block. Each is a valid event, unless it is too large or its text cannot be encoded."""

    lines: Sequence[int]
    players: Sequence[str]
    times: Sequence[int]
    names: Sequence[str]
    bodies: Sequence[EventBody]
    contents: Sequence[msgspec.Struct]
    places: Sequence[float | None]
    roles: Sequence[Role]


class _Meanings(dict[Any, Any]):
    def __init__(self, read: Callable[[Any], Any]) -> None:
        self._read = read

    def of(self, cell: Any) -> Any:
        try:
            return self._read(cell)
        except (Rejected, BadInput):
            return _UNUSUAL

    def __missing__(self, cell: Any) -> Any:
        meaning = self.of(cell)
        if meaning is not _UNUSUAL and (type(cell) is not str or len(cell) <= _LONGEST_REMEMBERED):
            self[cell] = meaning
        return meaning


class BlockReader:
    def __init__(self, reader: ColumnReader, latest: int) -> None:
        """A row that is dated after `latest` is unusual."""
        self._reader, self._latest = reader, latest
        self._meanings: dict[object, _Meanings] = {}
        self._unusual: set[int] = set()

    def read(self, block: Block) -> tuple[EventColumns, list[int]] | None:
        """With the places in the block of the rows that are left. None if all are."""
        reader, layout, self._unusual = self._reader, self._reader.layout, set()
        ids = self._field(block, reader.ids, (*layout.player, *layout.guest, ("maybe_guest",)), _PLAYERS_REMEMBERED)
        names = self._field(block, self._name, [layout.name])
        event_ids = self._field(block, self._id, [layout.id])
        durations = self._field(block, self._duration, [reader.duration_column])
        places = self._field(block, reader.place, [layout.order])
        self._field(block, _is_streamed, [("type",), ("events",)])
        if (records := self._properties(block)) is None or len(self._unusual) == len(ids):
            return None
        times = self._times(block)
        columns: list[Any] = [block.numbers, ids, times, names, event_ids, durations, places, *records]
        if self._unusual:
            usual = [place not in self._unusual for place in range(len(ids))]
            columns = [list(compress(column, usual)) for column in columns]
        lines, ids, times, names, event_ids, durations, places, properties, contents = columns
        if not lines:
            return None
        earlier: Any = repeat(None)
        if reader.numbered:
            earlier = [given and (name, given) for name, given in zip(names, event_ids, strict=True)]
            event_ids = [given and f"{given}@{time}" for given, time in zip(event_ids, times, strict=True)]
        bodies = list(map(EventBody, durations, map(itemgetter(1), ids), event_ids, earlier, names, properties))
        players, roles = list(map(itemgetter(0), ids)), list(map(itemgetter(2), ids))
        return EventColumns(lines, players, times, names, bodies, contents, places, roles), sorted(self._unusual)

    def _field(
        self,
        block: Block,
        read: Callable[[Fields], Any],
        columns: Sequence[Column | None],
        remembered: int = _VALUES_REMEMBERED,
    ) -> list[Any]:
        """What `read`, which looks only at these columns, gives for each row."""
        keys = tuple(dict.fromkeys(column[0] for column in columns if column and column[0] in block.columns))
        cells = [block.columns[key] for key in keys]
        if not keys:
            return self._each(read, lambda _: read({}), [[None]], remembered, len(block.numbers))
        if len(keys) == 1:
            return self._each((read, keys), lambda cell: read({keys[0]: cell}), cells, remembered)
        return self._each((read, keys), lambda row: read(dict(zip(keys, row, strict=True))), cells, remembered)

    def _each(
        self,
        key: object,
        read: Callable[[Any], Any],
        columns: list[Sequence[Any]],
        remembered: int = _VALUES_REMEMBERED,
        times: int = 1,
    ) -> list[Any]:
        if len(self._meanings) > _VALUES_REMEMBERED:
            self._meanings.clear()
        if (meanings := self._meanings.get(key)) is None or len(meanings) > remembered:
            meanings = self._meanings[key] = _Meanings(read)
        distinct = all(_DISTINCT_AS_KEYS.issuperset(map(type, column)) for column in columns)
        cells = columns[0] if len(columns) == 1 else zip(*columns, strict=True)
        values = list(map(meanings.__getitem__ if distinct else meanings.of, cells)) * times
        if _UNUSUAL in values:
            self._unusual.update(place for place, value in enumerate(values) if value is _UNUSUAL)
        return values

    def _name(self, record: Fields) -> Any:
        return name if len(name := self._reader.name(record)) <= limits.ID_CHARACTERS else _UNUSUAL

    def _id(self, record: Fields) -> Any:
        given = self._reader.id(record)
        return given if given is None or (type(given) is str and len(given) <= limits.ID_CHARACTERS // 2) else _UNUSUAL

    def _duration(self, record: Fields) -> Any:
        span = self._reader.duration(record)
        return span if span is None or (type(span) in (int, float) and 0 <= span <= DAY // SECOND) else _UNUSUAL

    def _times(self, block: Block) -> list[Any]:
        """Last, and only of rows that are usual so far, as the reader counts the doubtful times that it is given."""
        columns, size = self._reader.layout.time, len(block.numbers)
        keys = [column[0] for column in columns]
        cells = [block.columns.get(key) or [None] * size for key in keys]
        if len(columns) == len(columns[0]) == 1:
            written = cells[0]
        else:
            written = [time_at(dict(zip(keys, row, strict=True)), columns) for row in zip(*cells, strict=True)]
        if self._unusual:
            read = iter(self._reader.times.read_all([v for at, v in enumerate(written) if at not in self._unusual]))
            times = [YEAR_2000 if place in self._unusual else next(read) for place in range(size)]
        else:
            times = self._reader.times.read_all(written)
        if min(times) < YEAR_2000 or max(times) > self._latest:
            self._unusual.update(place for place, time in enumerate(times) if not YEAR_2000 <= time <= self._latest)
        return times

    def _properties(self, block: Block) -> tuple[list[Any], list[Any]] | None:
        """Each row's properties and its content. None where two columns share a name, and their order decides."""
        reader, properties, content = self._reader.properties, [], []
        for column, values in chain.from_iterable(map(self._values, block.columns.items())):
            if values is None:
                return None
            if (names := reader.names(column)) and values.count(None) < len(values):
                properties += [(names[0], values)] if names[0] else []
                content += [(names[1], values)] if reader.is_content(column) else []
        try:
            rows, contents = _objects(properties, len(block.numbers)), _objects(content, len(block.numbers))
        except ValueError:
            return None
        empty = type(rows[0])()
        return [None if row == empty else row for row in rows], contents

    def _values(self, named: tuple[str, Sequence[Any]]) -> Iterator[tuple[Column, list[Any] | None]]:
        """A column's values, or those of each key of its objects."""
        (key, cells), reader = named, self._reader.properties
        if not reader.names((key,)):
            return
        values = self._each(key, partial(self._outer, key), [cells])
        if dict not in set(map(type, values)):
            yield (key,), values
            return
        self._unusual.update(at for at, value in enumerate(values) if value is not None and type(value) is not dict)
        inner = by_key([value if type(value) is dict else {} for value in values])
        if inner is None or not reader.is_content((key,)):
            yield (key,), None
            return
        for name, items in inner.items():
            if reader.names(column := (key, name)):
                yield column, self._each(column, partial(self._inner, name), [items])

    def _outer(self, key: str, cell: Any) -> Any:
        if type(cell) is dict:
            return cell
        if key == "type" and cell == "event":
            return None
        value = from_json(self._reader.properties.cells.read(key, cell))
        return value if type(value) is dict or self._reader.properties.is_simple(key, value) else _UNUSUAL

    def _inner(self, key: str, cell: Any) -> Any:
        return _UNUSUAL if isinstance(cell, dict | list) else self._reader.properties.cells.read(key, cell)


def _is_streamed(record: Fields) -> Any:
    is_other = record.get("type") in ("session", "link") or isinstance(from_json(record.get("events")), list)
    return _UNUSUAL if is_other else None


def _objects(columns: list[tuple[str, list[Any]]], size: int) -> list[Any]:
    """A row's values, to be written as a JSON object with sorted keys. Raises ValueError for names that cannot be."""
    columns = sorted(columns, key=itemgetter(0))
    kind = _object_type(tuple(name for name, _ in columns))
    return list(map(kind, *(values for _, values in columns))) if columns else [kind()] * size


@lru_cache(maxsize=64)
def _object_type(keys: tuple[str, ...]) -> type[msgspec.Struct]:
    names = {f"value_{place}": key for place, key in enumerate(keys)}
    return msgspec.defstruct(
        "Values", [(name, Any, None) for name in names], rename=names, omit_defaults=True, gc=False
    )
