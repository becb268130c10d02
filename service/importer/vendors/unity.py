"""Unity Analytics, and deltaDNA before it: the table of events that Data Access and the SQL explorer give."""

import re

from schemas.events import Properties
from schemas.vendors.messages import Call, as_amount, from_cents
from service.importer.tables import Table
from service.importer.vendors.vendor import ExportRow, Vendor, has

_ABOVE_ZERO = re.compile(r"0*[1-9]")
_TEST_ENVIRONMENT = re.compile(r"dev|test|stag|qa|sandbox|debug", re.IGNORECASE)
_FIELDS = frozenset({"eventName", "eventTimestamp", "eventUUID", "eventID", "eventLevel", "eventDate", "userID"})
_CONTEXT = {
    "app_version": "event_json.clientVersion client_version",
    "country": "event_json.userCountry user_country",
}


def _recognises(table: Table) -> bool:
    return has(table, "event_name", "event_timestamp", "user_id", "event_json main_event_id")


def _convert(row: ExportRow, now: int) -> list[Call]:
    # An event with lists, such as a transaction's items, has a further row for each item, at a level above 0.
    is_item = _ABOVE_ZERO.match(str(row.get("event_level event_json.eventLevel")).strip())
    if is_item or row.name == "notificationServices":
        return []
    properties = {key: value for key, value in row.properties("event_json").items() if key not in _FIELDS}
    return row.event(now, row.picked(_CONTEXT) | properties | _money(row))


def _money(row: ExportRow) -> Properties:
    """Read a row's money.

    Unity converts a purchase to cents of a dollar. `revenueValidated` is 0 if unchecked, and 1 if it passed.
    """
    money = from_cents(row.get("event_json.convertedProductAmount converted_product_amount"), "USD")
    if money and as_amount(row.get("event_json.revenueValidated revenue_validated")) not in (None, 0, 1):
        return {"invalid_receipt": True}
    if money and _TEST_ENVIRONMENT.search(str(row.get("environment_name"))):
        money["sandbox"] = True
    return money


UNITY = Vendor(
    "Unity Analytics",
    _recognises,
    _convert,
    player_id="user_id",
    one_id_field=True,
    time="event_timestamp",
    name="event_name",
    id="event_json.eventUUID event_uuid event_id",  # The device makes the first, so a copy that it sends has it too.
    game="game_name",
    environment="environment_name",
)
