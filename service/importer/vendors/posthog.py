"""PostHog: the events of its batch exports, its API and its SQL editor."""

from schemas.play import is_listed
from schemas.vendors.messages import Call, link_call, traits_call
from service.importer.vendors.vendor import ExportRow, Vendor, has

# Names that start with $ are PostHog's own. Only these show a player at the screen.
_PLAY = frozenset({"$pageview", "$screen", "$autocapture"})
_NOT_PLAY = frozenset({"Application Backgrounded", "survey shown", "survey dismissed"})
_ALIASES = frozenset({"$create_alias", "$merge_dangerously"})
_CONTEXT = {
    "os": "properties.$os",
    "app_version": "properties.$app_version",
    "country": "properties.$geoip_country_code",
}


def _convert(row: ExportRow, now: int) -> list[Call]:
    name = row.name or ""
    row.maybe_guest = name != "$identify"  # Only a login says for certain that its distinct_id is an account.
    traits = row.properties("properties.$set set people_set")
    if name in _ALIASES:  # An alias may not be an id that was identified, so it is the guest's.
        row.guest = row.get("properties.alias")
    if name in _ALIASES or name in ("$identify", "$set"):
        time = row.instant(now)
        return traits_call(row.ids(), time or now, traits) + link_call(row.ids(), time)
    if (name.startswith("$") and name not in _PLAY and not is_listed(name)) or name in _NOT_PLAY:
        return []
    return row.event(now, row.picked(_CONTEXT) | traits | row.properties("properties"))


POSTHOG = Vendor(
    "PostHog",
    lambda table: has(table, "event", "distinct_id", "timestamp", "uuid properties team_id"),
    _convert,
    player_id="distinct_id",
    one_id_field=True,
    guest_id="properties.$anon_distinct_id",
    time="timestamp",
    name="event",
    id="uuid properties.$insert_id",
)
