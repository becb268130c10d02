"""PlayFab: PlayStream and telemetry events in both of their schemas, as JSON or as a table."""

import re

from schemas.errors import Rejected
from schemas.vendors.messages import Call, from_cents
from service.importer.tables import Table, fold
from service.importer.vendors.vendor import ExportRow, Vendor, has

_PLAYERS = frozenset({"player", "character", "masterplayeraccount", "titleplayeraccount"})
_OWN_NAMESPACE = re.compile(r"(com\.)?playfab\b")
# PlayFab records every change to an account, a ban or a gift as much as a login. Only some need the player there.
_OF_AN_ACCOUNT = re.compile(r"(player|character|entity|auth|sent|title)_")
_PLAY = re.compile(
    r"\w+_(logged_in|purchase|vc_item_purchased|consumed_item|redeemed_coupon|paid_for_purchase|ad_(opened|started|ended)"
    r"|statistic_changed|(joined|matched_with)_lobby|started_session)|player_(created|added_title)"
)


def _recognises(table: Table) -> bool:
    if not has(table, "Timestamp", "EntityId", "EntityType") and not has(
        table, "Timestamp", "Entity.Id", "Entity.Type"
    ):
        return False
    return has(table, "FullName.Name") or has(table, "EventName", "EventNamespace TitleId")


def _convert(row: ExportRow, now: int) -> list[Call]:
    name = row.name or ""
    entity = fold(str(row.get("Entity.Type") or ""))
    if entity not in _PLAYERS and not entity.isalpha():
        raise Rejected("invalid_field", f"EntityType: {entity[:60]!r} is not one of PlayFab's entity types.")
    if entity not in _PLAYERS:
        return []
    own = _OWN_NAMESPACE.match(str(row.get("EventNamespace FullName.Namespace"))) and _OF_AN_ACCOUNT.match(name)
    if own and not _PLAY.fullmatch(name):
        return []
    payload = row.get("Payload EventData.Payload EventData")
    properties = row.properties("Payload EventData.Payload EventData") if isinstance(payload, dict) else {}
    if name == "player_realmoney_purchase":  # OrderTotal is in the title's own currency, which is USD by default.
        properties |= from_cents(row.get("OrderTotal EventData.OrderTotal Payload.OrderTotal"), "USD")
    return row.event(now, properties)


PLAYFAB = Vendor(
    "PlayFab",
    _recognises,
    _convert,
    # The master account's id is the one that the older schema calls the player's.
    player_id="EntityLineage.master_player_account EntityLineage.MasterPlayerAccountId "
    "EventData.EntityLineage.master_player_account PlayerId Entity.Id",
    # The originals are the client's. The others are given when an event reaches PlayFab.
    time="OriginalTimestamp EventData.OriginalTimestamp OriginInfo.Timestamp Timestamp",
    name="EventName FullName.Name",
    id="OriginalEventId OriginalId EventData.OriginalEventId EventData.OriginalId OriginInfo.Id EventId Id",
)
