"""PostHog: the events of its batch exports, its API and its SQL editor."""

from schemas.vendors.messages import Call, is_outreach, link_call, traits_call
from service.importer.files.vendors.protocol import ExportRow, Vendor, has

# Names that start with $ are PostHog's own. Only these show a player at the screen.
_PLAY = frozenset({"$pageview", "$screen", "$autocapture"})
_NOT_PLAY = frozenset({"Application Updated", "Application Backgrounded", "survey shown", "survey dismissed"})
_ALIASES = frozenset({"$create_alias", "$merge_dangerously"})
_CONTEXT = {"os": "properties.$os", "app_version": "properties.$app_version"}
_CONTEXT |= {"country": "properties.$geoip_country_code"}


def _convert(row: ExportRow, now: int) -> list[Call]:
    name = row.name or ""
    traits = row.properties("properties.$set set people_set")
    row.maybe_guest = name != "$identify"  # Only a login says for certain that its distinct_id is an account.
    if name in _ALIASES:  # An alias may not be an id that was identified, so it is the guest's.
        row.guest = row.get("properties.alias")
    if name in _ALIASES or name in ("$identify", "$set"):
        time = row.instant(now)
        return traits_call(row.ids(), time or now, traits) + link_call(row.ids(), time)
    if (name.startswith("$") and name not in _PLAY) or name in _NOT_PLAY or is_outreach(name):
        return []
    return row.event(now, row.picked(_CONTEXT) | traits | row.properties("properties"))


VENDOR = Vendor(
    "PostHog",
    lambda sheet: has(sheet, "event", "distinct_id", "timestamp", "uuid properties team_id"),
    _convert,
    player_id="distinct_id",
    guest_id="properties.$anon_distinct_id",
    one_id_field=True,
    time="timestamp",
    name="event",
    id="uuid properties.$insert_id",
)
