"""Unity Analytics, and deltaDNA before it: the table of events that Data Access and the SQL explorer give."""

import re

from schemas.vendors.messages import Call, is_outreach
from service.importer.files.sheet import Sheet
from service.importer.files.vendors.protocol import ExportRow, Vendor, has

_ABOVE_ZERO = re.compile(r"0*[1-9]")
_NOT_PLAY = frozenset({"outOfGameSend", "notificationServices"})
_FIELDS = frozenset({"eventName", "eventTimestamp", "eventUUID", "eventID", "eventLevel", "eventDate", "userID"})
_CONTEXT = {"app_version": "event_json.clientVersion client_version", "country": "event_json.userCountry user_country"}


def _recognises(sheet: Sheet) -> bool:
    return has(sheet, "event_name", "event_timestamp", "user_id", "event_json main_event_id")


def _convert(row: ExportRow, now: int) -> list[Call]:
    # An event with lists, such as a transaction's items, has a further row for each item, at a level above 0.
    is_item = _ABOVE_ZERO.match(str(row.get("event_level")).strip())
    if is_item or row.name in _NOT_PLAY or is_outreach(row.name or ""):
        return []
    properties = {key: value for key, value in row.properties("event_json").items() if key not in _FIELDS}
    return row.event(now, row.picked(_CONTEXT) | properties)


VENDOR = Vendor(
    "Unity Analytics",
    _recognises,
    _convert,
    player_id="user_id",
    one_id_field=True,
    time="event_timestamp",
    name="event_name",
    id="event_json.eventUUID event_uuid event_id",  # The device makes the first, so a copy that it sends has it too.
)
