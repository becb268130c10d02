"""GameAnalytics: its raw export, which wraps each event as `data`, and its warehouse's tables of events."""

from schemas.vendors.messages import Call
from service.importer.files.sheet import Sheet
from service.importer.files.vendors.protocol import ExportRow, Vendor, has

# The SDK's reports on itself and on the device, and the end of a session, which it may send at the next start.
_NOT_PLAY = frozenset({"session_end", "error", "sdk_error", "sdk_init", "health"})
_FIELDS = frozenset({"v", "user_id", "client_ts", "event_uuid", "custom_fields"})
_CONTEXT = {"country": "country_code", "app_version": "data.build build"}


def _recognises(sheet: Sheet) -> bool:
    raw = has(sheet, "data.user_id", "data.category", "arrival_ts data.client_ts")
    return raw or has(sheet, "user_id", "game_id", "event_client_ts", "event_arrival_ts")


def _convert(row: ExportRow, now: int) -> list[Call]:
    category = str(row.get("data.category category"))
    if category in _NOT_PLAY:
        return []
    row.name = row.name or "event"
    properties = {key: value for key, value in row.properties("data").items() if key not in _FIELDS}
    if category == "progression":  # Named as Complete:World1:Level3.
        properties["status"], _, properties["level"] = row.name.partition(":")
    if category == "business" and isinstance(cents := properties.get("amount"), int):
        properties["revenue"] = cents / 100
    return row.event(now, row.picked(_CONTEXT) | properties | row.properties("data.custom_fields custom_fields"))


VENDOR = Vendor(
    "GameAnalytics",
    _recognises,
    _convert,
    player_id="data.user_id user_id",
    one_id_field=True,
    time="data.client_ts event_client_ts arrival_ts event_arrival_ts",
    name="data.event_id event_id data.category",  # Its event_id is a name, such as "shop:open".
    id="data.event_uuid event_uuid",
)
