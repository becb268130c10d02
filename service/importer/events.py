"""Step 3 of an import: turn a table's columns into events."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any

from schemas import limits
from schemas.columns import Columns
from schemas.errors import Rejected
from schemas.events import Properties
from schemas.game import Game
from schemas.times import HOUR, SECOND, YEAR_2000, format_time
from service.importer.cells import (
    CellReader,
    PropertyReader,
    event_id,
    from_json,
    place_in_order,
    time_at,
    value_at,
)
from service.importer.conversion import (
    NO_NAME,
    ColumnConverter,
    EventName,
    Sender,
    checked_field,
    player_ids,
    row_digests,
    sender_columns,
)
from service.importer.durations import duration_reader
from service.importer.layout import find_layout, numbers_rows
from service.importer.lookup import evident
from service.importer.naming import UNNAMED
from service.importer.staging import Converted, canonical, link_digest
from service.importer.tables import DEVICES, Block, Fields, Table, dotted, fold, quoted
from service.importer.times import TimeReader

_PLAIN_IDS = re.compile(r"(?:[\w:-]{1,200}\n)*+", re.ASCII)


class EventConverter(ColumnConverter):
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
        names = self._field(block, self._name, [layout.name], NO_NAME)
        ids = self._ids(block, times)
        properties, content = self._objects(block, with_content=None in ids)
        columns: dict[str, Any] = {
            **sender_columns(senders),
            "type": self._field(block, _type_of, [("type",)]),
            "name": list(map(itemgetter(0), names)),
            "time": times,
            "id": ids,
            "digest": row_digests(senders, times, names, content) if content else [None] * len(times),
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

    def _make_links(self, columns: dict[str, list[Any]], senders: list[Sender], faults: dict[int, Rejected]) -> None:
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
        return player_ids(record, layout.player, layout.guest).player, time

    def _name(self, record: Fields) -> EventName:
        column = self._layout.name
        if self._settings.event:  # A row's id is the same whether its name was set or came from the file's.
            return EventName(checked_field("name", self._settings.event).name, canonical(UNNAMED))
        name = value_at(record, column) if column else UNNAMED
        if isinstance(name, dict | list):
            raise Rejected("invalid_field", "name: must be text.")
        if name is None or not (name := str(name).strip()):
            raise Rejected("missing_field", f"name: the row has nothing in {quoted([column or ()])}.")
        name = checked_field("name", unicodedata.normalize("NFC", name)).name
        return EventName(name, canonical(name))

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
        return checked_field("id", given).id

    def _duration(self, record: Fields) -> float | None:
        seconds = self._durations.read(record) if self._durations else None
        return None if seconds is None else checked_field("duration", seconds).duration / SECOND

    def _place(self, record: Fields) -> float | None:
        order = self._layout.order
        place = place_in_order(order and self._cells.read(order[-1], value_at(record, order)))
        return None if place is None else float(place)

    def _add_cell(self, key: str, cell: Any, properties: Properties, content: Properties) -> None:
        """Add a cell to the event. A summary's type and its inner events are fields of their own, and no properties."""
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


def _are_plain_ids(cells: Sequence[Any]) -> bool:
    if set(map(type, cells)) != {str}:
        return False
    text = "\n".join(cells) + "\n"
    return text.count("\n") == len(cells) and _PLAIN_IDS.fullmatch(text) is not None


def _type_of(record: Fields) -> str:
    return str(record["type"]) if record.get("type") in ("session", "link") else "event"


def _is_play(record: Fields) -> bool:
    return str(record.get("play")).strip().lower() != "false"


def _list_of_objects(cell: Any) -> list[Fields] | None:
    items = from_json(cell)
    return items if isinstance(items, list) and all(isinstance(item, dict) for item in items) else None


def _inner_events(record: Fields) -> bytes | None:
    inner = _list_of_objects(record.get("events"))
    return None if inner is None else canonical(checked_field("events", inner).inner)
