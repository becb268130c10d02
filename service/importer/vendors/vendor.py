"""What describes a vendor's export, and how its rows are read in any spelling of their columns."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from schemas.errors import Rejected
from schemas.events import Properties
from schemas.vendors.messages import Call, PlayerIds, event_call, event_time, player_ids, values
from service.importer.cells import embedded
from service.importer.tables import Fields, Table, fold

_NOTHING = (None, "", "NULL", "\\N")


@lru_cache(maxsize=4096)
def plain_key(path: str) -> str:
    """Return what warehouses leave of a name: $insert_id is INSERT_ID there, and Entity.Id is Entity_Id."""
    return re.sub(r"[$.]", "", fold(path))


def has(table: Table, *wanted: str) -> bool:
    """Say whether the table has, for each argument, one of its paths, which spaces separate."""
    keys = set(map(plain_key, table.columns))

    def found(path: str) -> bool:
        inside = "." in path and plain_key(path.partition(".")[0]) in keys
        return plain_key(path) in keys or (inside and any(ExportRow(each).get(path) for each in table.sample[:50]))

    return all(any(map(found, paths.split())) for paths in wanted)


class ExportRow:
    """A record in any spelling of its columns. The reader fills in the fields, from where `Vendor` or the user says."""

    def __init__(self, record: Fields) -> None:
        self._cells = {plain_key(key): value for key, value in record.items() if value not in _NOTHING}
        self.player: Any = None
        self.guest: Any = None
        self.maybe_guest = False
        """Whether `player` may be a guest's id."""
        self.time: Any = None
        self.name: str | None = None
        self.id: Any = None
        self.table = ""
        """What the table is called, for a vendor that has one for each kind of event."""
        self.others: Properties = {}
        """A table's other columns. The reader adds them to an event's properties."""

    def get(self, paths: str) -> Any:
        """Return the first value at any of these paths. a.b is a column of that name, or a key inside the column a."""
        cells = self._cells
        for whole, outer, inner in _places(paths):
            value = self._cell(whole) if whole in cells else None
            if value is None and inner and outer in cells:
                value = self._cell(outer)
                for key in inner:
                    value = value.get(key) if isinstance(value, dict) else None
            if value is not None and (type(value) is not str or value not in _NOTHING):
                return value
        return None

    def properties(self, paths: str) -> Properties:
        value = self.get(paths)
        return values(embedded(value), paths.split()[0])

    def picked(self, paths: Mapping[str, str]) -> Properties:
        return values({name: self.get(path) for name, path in paths.items()}, "context")

    def ids(self) -> PlayerIds:
        ids = player_ids({"player_id": self.player, "guest_id": self.guest}, "player_id", "guest_id")
        return ids.in_doubt() if self.maybe_guest else ids

    def instant(self, now: int) -> int | None:
        return event_time(self.time, now)

    def event(self, now: int, properties: Properties) -> list[Call]:
        if not self.name:
            raise Rejected("missing_field", "name: the event has no name.")
        return event_call(self.ids(), self.name, self.instant(now), self.id, properties)

    def _cell(self, key: str) -> Any:
        if type(value := self._cells[key]) is str:
            value = self._cells[key] = embedded(value)
        return value


@lru_cache(maxsize=1024)
def _places(paths: str) -> list[tuple[str, str, list[str]]]:
    """Return for each path the column that it may name whole, and the column and keys that it may name otherwise."""
    return [(plain_key(path), plain_key(path.split(".")[0]), path.split(".")[1:]) for path in paths.split()]


@dataclass(frozen=True)
class Vendor:
    title: str
    recognises: Callable[[Table], bool]
    convert: Callable[[ExportRow, int], list[Call]]
    """Takes a row and the present time. It returns no call for the vendor's own records, and may raise Rejected."""
    player_id: str
    """This and the next four fields are paths with spaces between them. The first path with a value counts."""
    time: str
    name: str
    id: str = ""
    guest_id: str = ""
    one_id_field: bool = False
    """Whether `player_id` holds a guest's id until the player logs in."""
    is_raw: Callable[[Table], bool] = lambda _: False
    """Whether the file is just as the vendor wrote it. Any other is also read by its columns, for their properties."""
    may_be_unnested: bool = False
    """Whether a table may have a row for each parameter of an event, as BigQuery's UNNEST gives it."""
    game: str = ""
    """The column that says which game a row is of, where one table can hold several."""
    environment: str = ""
    """The same for production and test environments."""
