"""From one record of a sheet to an event, by its columns."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, Protocol

from schemas.columns import Columns
from schemas.events import Properties, Role, check_player_id, qualified_id
from schemas.game import Game
from schemas.problems import Rejected
from schemas.times import HOUR, YEAR_2000, format_time
from schemas.vendors.messages import PlayerIds
from service.importer.files.cells import CellReader, from_json
from service.importer.files.columns import Column, dotted, evident, quoted, time_at, value_at
from service.importer.files.durations import duration_reader
from service.importer.files.layout import DEVICES, find_layout, numbers_rows
from service.importer.files.properties import PropertyReader
from service.importer.files.sheet import Fields, Sheet, SheetLine, fold
from service.importer.files.stamps import TimeReader

_WIDENED = re.compile(r"[1-9]\d*\.0")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")


class Reading(NamedTuple):
    kind: Literal["event", "traits", "link"]
    player_id: str
    time: int
    fields: dict[str, Any]
    """The rest of the event, or the traits."""
    content: Properties
    """The row's other values under folded names, which stay the same however the file is saved or mapped."""
    order: float | None = None
    plain: "Reading | None" = None
    """The row as its columns alone give it, where that has another name or id. A store may hold it under those."""
    role: Role = "account"


class RowReader(Protocol):
    def lines(self) -> Iterator[SheetLine]: ...

    def read(self, record: Fields) -> list[Reading]:
        """Nothing for a row that is not play. Raises Rejected, or BadInput if the whole file is in doubt."""

    def player(self, record: Fields) -> str:
        """Return the `qualified_id` of the row's player. Raises Rejected."""

    def describe(self) -> list[str]:
        """What was detected or assumed, once the rows have been read."""

    def columns(self) -> Columns:
        """Settings that say what was detected."""


def identifier(value: Any) -> Any:
    if not isinstance(value, str):
        return None if value != value else value
    value = value.strip()
    # A data frame turns a column of whole numbers with a gap into 12.0.
    return float(value) if value.endswith(".0") and _WIDENED.fullmatch(value) else value


def event_id(value: Any) -> Any:
    value = identifier(value)
    rounded = isinstance(value, str) and "+" in value and _ROUNDED.fullmatch(value)
    if rounded or (isinstance(value, float) and abs(value) >= 1e15):
        raise Rejected("invalid_field", f"id: {value} has lost digits, probably in a spreadsheet. Save ids as text.")
    return str(int(value)) if type(value) is int or (isinstance(value, float) and value.is_integer()) else value


def place_in_order(value: Any) -> float | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 30:
        return int(value)
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    raise Rejected("invalid_field", f"order: {str(value)[:60]!r} is not a number.")


@lru_cache(maxsize=256)
def _names_a_device(column: Column) -> bool:
    return evident(DEVICES, [column]) is not None


def player_ids_in(record: Fields, player: Sequence[Column], guest: Sequence[Column]) -> PlayerIds:
    """The first column with an id gives the player. Raises Rejected.

    A device's column, or one that only stands in for the first, may hold guests though it is read as the player's.
    """
    account, placeholder = None, None
    in_doubt = str(record.get("maybe_guest")).lower() == "true"
    for column in (*player, *guest):
        if account and column not in guest:
            continue
        value = identifier(value_at(record, column))
        if value is None and (account or placeholder):
            continue
        try:
            if value is not None and type(value) not in (str, int, float):
                raise Rejected("invalid_field", "player_id: must be text or a whole number.")
            found = check_player_id("" if value is None else value)
        except Rejected as rejected:
            if rejected.code != "placeholder_player" and not account:
                raise
            placeholder = placeholder or rejected
            continue
        if account:
            return PlayerIds(account, found).in_doubt() if in_doubt else PlayerIds(account, found)
        if column in guest:
            return PlayerIds(found, role="guest")
        account = found
        in_doubt = in_doubt or column != player[0] or _names_a_device(column)
    if account:
        return PlayerIds(account, role="unknown" if in_doubt else "account")
    assert placeholder
    raise placeholder


class ColumnReader:
    def __init__(self, sheet: Sheet, settings: Columns, game: Game, now: int) -> None:
        self._sheet, self._settings, self._now = sheet, settings, now
        self.layout = layout = find_layout(sheet, settings, now)
        self._cells = CellReader(sheet)
        self.times = TimeReader(
            settings,
            f"{sheet.name}, column {quoted(layout.time, ' and ')}",
            lambda: (time_at(record, layout.time) for record in sheet.records()),
        )
        self._duration = duration_reader(sheet, settings, layout.duration, self._whose_and_when)
        self.duration_column = self._duration.column if self._duration else None
        self.numbered = layout.id is not None and numbers_rows(sheet, layout.id)
        # A device's id is no content where it stands in for a user's. Stored rows have their ids from that rule.
        stands_in = not fold(layout.player[0][-1]).startswith("player")
        devices = [column for column in layout.guest if stands_in and evident(DEVICES, [column])]
        hidden = list(layout.guest)
        if self._duration and (settings.duration or fold(self._duration.column[0]) == "duration"):
            hidden.append(self._duration.column)
        taken = [layout.name, layout.id, *layout.player, *devices, *layout.time, ("maybe_guest",)]
        self.properties = PropertyReader(sheet, game, taken, hidden)

    def lines(self) -> Iterator[SheetLine]:
        return self._sheet.lines()

    def player(self, record: Fields) -> str:
        ids = self.ids(record)
        return qualified_id(ids.player, ids.role)

    def read(self, record: Fields) -> list[Reading]:
        (player, guest, role), time = self.ids(record), self._time(record)
        if guest and record.get("type") == "link":
            return [Reading("link", player, time, {"type": "link", "guest_id": guest}, {}, role=role)]
        fields: dict[str, Any] = {"name": self.name(record)}
        properties: Properties = {}
        content: Properties = {}
        for key, value in record.items():
            if key == "type" and value in ("session", "event"):
                if value == "session":
                    fields["type"] = content["type"] = value
            elif key == "events" and isinstance(inner := from_json(value), list) and _are_objects(inner):
                fields["events"] = content["events"] = inner
            else:
                self.properties.add((key,), value, properties, content)
        if guest:
            fields["guest_id"] = guest
        if (given := self.id(record)) is not None:
            fields["id"] = given
        if (duration := self.duration(record)) is not None:
            fields["duration"] = duration
        if properties:
            fields["properties"] = properties
        reading = Reading("event", player, time, fields, content, self.place(record), role=role)
        if self.numbered and "id" in fields:
            return [reading._replace(fields=fields | {"id": f"{fields['id']}@{time}"}, plain=reading)]
        return [reading]

    def _whose_and_when(self, record: Fields) -> tuple[str, int]:
        return self.player(record), self._time(record)

    def ids(self, record: Fields) -> PlayerIds:
        return player_ids_in(record, self.layout.player, self.layout.guest)

    def id(self, record: Fields) -> Any:
        given = event_id(value_at(record, self.layout.id)) if self.layout.id else None
        return None if given == "" else given

    def duration(self, record: Fields) -> Any:
        return self._duration.read(record) if self._duration else None

    def place(self, record: Fields) -> float | None:
        order = self.layout.order
        return place_in_order(order and self._cells.read(order[-1], value_at(record, order)))

    def name(self, record: Fields) -> str:
        if not (column := self.layout.name):
            return "event"
        name = value_at(record, column)
        if isinstance(name, dict | list):
            raise Rejected("invalid_field", "name: must be text.")
        if name is None or not (name := str(name).strip()):
            raise Rejected("missing_field", f"name: the row has nothing in {quoted([column])}.")
        return unicodedata.normalize("NFC", name)

    def _time(self, record: Fields) -> int:
        value = time_at(record, self.layout.time)
        try:
            time = self.times.read(value)
        except (ValueError, OverflowError):
            if value is None or not str(value).strip():
                raise Rejected("missing_field", "time: a row in a file must have one.") from None
            raise Rejected("invalid_time", f"time: {str(value)[:60]!r} is not a time (see time_format).") from None
        if YEAR_2000 <= time <= self._now + HOUR:
            return time
        cause = "before the year 2000" if time < YEAR_2000 else f"over an hour after now, {format_time(self._now)}"
        raise Rejected("time_out_of_range", f"time: {str(value)!r} is {cause}.")

    def columns(self) -> Columns:
        layout, present, duration = self.layout, self._sheet.columns, self._duration
        single = {"name": layout.name, "id": layout.id, "duration": duration and duration.column, "order": layout.order}
        found: dict[str, Any] = {role: ".".join(at) for role, at in single.items() if at and at[0] in present}
        found |= {"player_id": dotted(layout.player), "time": dotted(layout.time), "time_format": self.times.format}
        found["guest_id"] = dotted(c for c in layout.guest if c not in layout.player and c[0] in present)
        if duration and duration.unit != "s":
            found["duration_unit"] = duration.unit
        return self._settings.model_copy(update=found)

    def describe(self) -> list[str]:
        found = self.columns()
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
        notes = [f"Took {', '.join(taken)}.", *self.times.describe()]
        if self.times.zoneless and not found.timezone:
            notes.append("Times have no zone and were read as UTC. If they are local, set timezone under [columns].")
        return notes


def _are_objects(items: list[Any]) -> bool:
    return all(isinstance(item, dict) for item in items)
