"""GameAnalytics: its raw export, which wraps each event as `data`, and its warehouse's tables of events."""

from schemas.vendors.messages import Call, from_cents
from service.importer.tables import Table
from service.importer.vendors.vendor import ExportRow, Vendor, has

# The SDK's reports on itself and on the device, and the end of a session, which it may send at the next start.
_NOT_PLAY = frozenset({"session_end", "error", "sdk_error", "sdk_init", "health"})
_MARKS = {
    "progression": "progression_status",
    "resource": "flow_type",
    "ads": "ad_action ad_type",
    "business": "transaction_num cart_type amount_usd",
    "error": "severity",
    "session_end": "length session_length",
}
_NAMES = {
    "progression": ("progression_status", "progression_1", "progression_2", "progression_3"),
    "resource": ("flow_type", "currency resource_currency", "item_type", "item_id"),
    "business": ("item_type", "item_id"),
    "design": tuple(f"event_id_0{part} event_id_{part}" for part in range(1, 6)),
}
_FIELDS = frozenset({"v", "user_id", "client_ts", "event_uuid", "custom_fields"})
_CONTEXT = {"country": "country_code", "app_version": "data.build build"}


def _recognises(table: Table) -> bool:
    raw = has(table, "data.user_id", "data.category", "arrival_ts data.client_ts")
    return raw or has(table, "user_id", "game_id", "event_client_ts", "event_arrival_ts")


def _category(row: ExportRow) -> str:
    """Return the kind of event in a warehouse's table, which its columns tell, or else its name."""
    return next((kind for kind, columns in _MARKS.items() if row.get(columns) is not None), row.table)


def _convert(row: ExportRow, now: int) -> list[Call]:
    category = str(row.get("data.category category") or _category(row))
    if category in _NOT_PLAY:
        return []
    # A warehouse's table has the parts of a name in columns. They are joined as the raw export has them.
    parts = (row.get(column) for column in _NAMES.get(category, ()))
    row.name = row.name or ":".join(str(part) for part in parts if part is not None) or category
    properties = {key: value for key, value in row.properties("data").items() if key not in _FIELDS}
    if category == "progression":  # Named as Complete:World1:Level3.
        properties["status"], _, properties["level"] = row.name.partition(":")
    if category == "business":
        in_usd = from_cents(row.get("data.amount_usd amount_usd"), "USD")
        properties |= in_usd or from_cents(row.get("data.amount amount"), row.get("data.currency currency"))
    return row.event(now, row.picked(_CONTEXT) | properties | row.properties("data.custom_fields custom_fields"))


GAMEANALYTICS = Vendor(
    "GameAnalytics",
    _recognises,
    _convert,
    player_id="data.user_id user_id",
    one_id_field=True,
    time="data.client_ts event_client_ts arrival_ts event_arrival_ts",
    name="data.event_id event_id data.category",  # Its event_id is a name, such as "shop:open".
    id="data.event_uuid event_uuid",
)
