"""Mixpanel: its raw export, which has all but the name under `properties`, and its pipelines' tables."""

from dataclasses import replace

from schemas.play import is_listed
from schemas.vendors.messages import Call, as_amount, link_call
from service.importer.tables import Table
from service.importer.vendors.vendor import ExportRow, Vendor, has

# Names that start with $ are Mixpanel's own. Only these show a player at the screen.
_PLAY = frozenset({"$ae_first_open", "$ae_iap", "$app_open", "$mp_web_page_view", "$mp_click"})
_FIELDS = frozenset({"time", "distinct_id", "token", "$insert_id", "$user_id", "$device_id", "mp_processing_time_ms"})
_ACCOUNT = "properties.$identified_id properties.$user_id user_id mp_user_id"
_CONTEXT = {
    "os": "properties.$os mp_os",
    "app_version": "properties.$app_version_string mp_app_version_string",
    "country": "properties.mp_country_code mp_country_code",
}


def _recognises(table: Table) -> bool:
    if has(table, "event", "properties.time", "properties.distinct_id") and not has(table, "timestamp"):
        return True
    return has(table, "event_name mp_event_name event", "time", "distinct_id", "insert_id mp_insert_id mp_lib")


def _convert(row: ExportRow, now: int) -> list[Call]:
    name = row.name or ""
    if name == "$create_alias":  # The alias is the id that the player has just signed up with.
        row.player, row.guest = row.get("properties.alias alias"), row.get("properties.distinct_id distinct_id")
    row.maybe_guest = name != "$create_alias" and row.get(_ACCOUNT) is None
    # Until a player logs in, their distinct_id is their device's id behind this mark.
    if isinstance(row.player, str) and row.player.startswith("$device:"):
        row.player, row.guest = None, row.player
    if isinstance(row.guest, str):
        row.guest = row.guest.removeprefix("$device:")
    if name in ("$identify", "$create_alias"):
        return link_call(row.ids(), row.instant(now))
    if name.startswith("$") and name not in _PLAY and not is_listed(name):
        return []
    properties = {key: value for key, value in row.properties("properties").items() if key not in _FIELDS}
    if name == "$ae_iap" and (price := as_amount(row.get("properties.$ae_iap_price ae_iap_price"))) is not None:
        quantity = as_amount(row.get("properties.$ae_iap_quantity ae_iap_quantity")) or 1
        properties["revenue"] = round(price * quantity, 6)
    return row.event(now, row.picked(_CONTEXT) | properties)


MIXPANEL = Vendor(
    "Mixpanel",
    _recognises,
    _convert,
    player_id=f"{_ACCOUNT} properties.distinct_id distinct_id",
    one_id_field=True,
    guest_id="properties.$anon_id properties.$anon_distinct_id properties.$device_id device_id mp_device_id",
    time="properties.time time",
    name="event event_name mp_event_name",
    id="properties.$insert_id insert_id mp_insert_id",
)
MIXPANEL_BY_FIVETRAN = replace(
    MIXPANEL,
    title="Mixpanel (by Fivetran)",
    recognises=lambda table: has(table, "name", "time", "distinct_id", "_fivetran_id _fivetran_synced insert_id"),
    name="name",
    id="insert_id _fivetran_id",
)
