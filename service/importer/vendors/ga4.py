"""Google Analytics 4 and Firebase: BigQuery's rows, whole, flattened, or unnested into a row for each parameter."""

from schemas.vendors import ga4
from schemas.vendors.messages import Call
from service.importer.vendors.vendor import ExportRow, Vendor, has


def _convert(row: ExportRow, now: int) -> list[Call]:
    message = {key: row.get(key) for key in ("event_params", "user_properties")}
    message |= {"user_id": row.player, "user_pseudo_id": row.guest, "event_name": row.name, "event_timestamp": row.time}
    if row.name in ga4.PURCHASES:
        message["event_value_in_usd"] = row.get(ga4.IN_USD)
        message["ecommerce"] = {
            "purchase_revenue": row.get(ga4.IN_LOCAL_CURRENCY),
            "transaction_id": row.get("ecommerce.transaction_id"),
        }
    # Fivetran gives each parameter a column, such as param_level.
    row.others |= {key.removeprefix("param_"): value for key, value in row.others.items() if key.startswith("param_")}
    calls = ga4.convert(message, now, row.others)
    for _, event in calls:
        event |= {"id": str(row.id)} if row.id else {}
        if context := row.picked(ga4.CONTEXT):
            event["properties"] = context | event.get("properties", {})
    return calls


GA4 = Vendor(
    "GA4",
    lambda table: has(table, "event_name", "event_timestamp", "user_pseudo_id"),
    _convert,
    player_id="user_id",
    guest_id="user_pseudo_id",
    time="event_timestamp",
    name="event_name",
    is_raw=lambda table: {"event_name", "event_timestamp", "user_pseudo_id", "event_params"} <= set(table.columns),
    may_be_unnested=True,
)

GA4_BY_FIVETRAN = Vendor(
    "GA4 (by Fivetran)",
    lambda table: has(table, "name", "timestamp", "user_pseudo_id", "_fivetran_id _fivetran_synced stream_id"),
    _convert,
    player_id="user_id",
    guest_id="user_pseudo_id",
    time="timestamp",
    name="name",
    id="_fivetran_id",
)
