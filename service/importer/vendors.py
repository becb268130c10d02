"""The vendors whose exports are recognised. To add one, describe it as a `Vendor` and list it in `VENDORS`."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from schemas.events import Properties
from schemas.play import is_listed
from schemas.problems import Rejected
from schemas.vendors import amplitude, ga4, segment
from schemas.vendors.messages import (
    Call,
    PlayerIds,
    as_amount,
    event_call,
    event_time,
    from_cents,
    link_call,
    player_ids,
    traits_call,
    values,
)
from service.importer.cells import embedded
from service.importer.tables import Fields, Table, fold

_NOTHING = (None, "", "NULL", "\\N")


@lru_cache(maxsize=4096)
def plain_key(path: str) -> str:
    """Return what warehouses leave of a name: $insert_id is INSERT_ID there, and Entity.Id is Entity_Id."""
    return re.sub(r"[$.]", "", fold(path))


def has(table: Table, *wanted: str) -> bool:
    """Whether the table has, for each argument, one of its paths, which spaces separate."""
    keys = set(map(plain_key, table.columns))

    def found(path: str) -> bool:
        inside = "." in path and plain_key(path.partition(".")[0]) in keys
        return plain_key(path) in keys or (inside and any(ExportRow(each).get(path) for each in table.sample[:50]))

    return all(any(map(found, paths.split())) for paths in wanted)


class ExportRow:
    """A record in any spelling of its columns. The reader fills in the fields, from where `Vendor` or the user says."""

    def __init__(self, record: Fields) -> None:
        self._cells = {plain_key(key): value for key, value in record.items() if value not in _NOTHING}
        self.player: Any = None
        self.guest: Any = None
        self.maybe_guest = False
        """Whether `player` may be a guest's id."""
        self.time: Any = None
        self.name: str | None = None
        self.id: Any = None
        self.table = ""
        """What the table is called, for a vendor that has one for each kind of event."""
        self.others: Properties = {}
        """A table's other columns. The reader adds them to an event's properties."""

    def get(self, paths: str) -> Any:
        """Return the first value at any of these paths. a.b is a column of that name, or a key inside the column a."""
        cells = self._cells
        for whole, outer, inner in _places(paths):
            value = self._cell(whole) if whole in cells else None
            if value is None and inner and outer in cells:
                value = self._cell(outer)
                for key in inner:
                    value = value.get(key) if isinstance(value, dict) else None
            if value is not None and (type(value) is not str or value not in _NOTHING):
                return value
        return None

    def properties(self, paths: str) -> Properties:
        value = self.get(paths)
        return values(embedded(value), paths.split()[0])

    def picked(self, paths: Mapping[str, str]) -> Properties:
        return values({name: self.get(path) for name, path in paths.items()}, "context")

    def ids(self) -> PlayerIds:
        ids = player_ids({"player_id": self.player, "guest_id": self.guest}, "player_id", "guest_id")
        return ids.in_doubt() if self.maybe_guest else ids

    def instant(self, now: int) -> int | None:
        return event_time(self.time, now)

    def event(self, now: int, properties: Properties) -> list[Call]:
        if not self.name:
            raise Rejected("missing_field", "name: the event has no name.")
        return event_call(self.ids(), self.name, self.instant(now), self.id, properties)

    def _cell(self, key: str) -> Any:
        if type(value := self._cells[key]) is str:
            value = self._cells[key] = embedded(value)
        return value


@lru_cache(maxsize=1024)
def _places(paths: str) -> list[tuple[str, str, list[str]]]:
    """Return for each path the column that it may name whole, and the column and keys that it may name otherwise."""
    return [(plain_key(path), plain_key(path.split(".")[0]), path.split(".")[1:]) for path in paths.split()]


@dataclass(frozen=True)
class Vendor:
    title: str
    recognises: Callable[[Table], bool]
    convert: Callable[[ExportRow, int], list[Call]]
    """Takes a row and the present time. It returns no call for the vendor's own records, and may raise Rejected."""
    player_id: str
    """This and the next four fields are paths with spaces between them. The first path with a value counts."""
    time: str
    name: str
    id: str = ""
    guest_id: str = ""
    one_id_field: bool = False
    """Whether `player_id` holds a guest's id until the player logs in."""
    is_raw: Callable[[Table], bool] = lambda _: False
    """Whether the file is just as the vendor wrote it. Any other is also read by its columns, for their properties."""
    may_be_unnested: bool = False
    """Whether a table may have a row for each parameter of an event, as BigQuery's UNNEST gives it."""
    game: str = ""
    """The column that says which game a row is of, where one table can hold several."""
    environment: str = ""
    """The same for production and test environments."""


# Google Analytics 4 and Firebase: BigQuery's rows, whole, flattened, or unnested into a row for each parameter.


def _convert_ga4(row: ExportRow, now: int) -> list[Call]:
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


_GA4 = Vendor(
    "GA4",
    lambda table: has(table, "event_name", "event_timestamp", "user_pseudo_id"),
    _convert_ga4,
    player_id="user_id",
    guest_id="user_pseudo_id",
    time="event_timestamp",
    name="event_name",
    is_raw=lambda table: {"event_name", "event_timestamp", "user_pseudo_id", "event_params"} <= set(table.columns),
    may_be_unnested=True,
)

_GA4_BY_FIVETRAN = Vendor(
    "GA4 (by Fivetran)",
    lambda table: has(table, "name", "timestamp", "user_pseudo_id", "_fivetran_id _fivetran_synced stream_id"),
    _convert_ga4,
    player_id="user_id",
    guest_id="user_pseudo_id",
    time="timestamp",
    name="name",
    id="_fivetran_id",
)


# Amplitude: its export, and the same columns in a warehouse.

_AMPLITUDE_MARKS = {"amplitude_id", "$insert_id", "insert_id", "event_properties", "user_properties"}
_AMPLITUDE_PASSED_ON = ("event_properties", "user_properties", "revenue", "price", "quantity", "currency")


def _has_amplitude_columns(columns: set[str]) -> bool:
    wanted = ({"event_type"}, {"user_id", "device_id"}, {"time", "event_time"}, _AMPLITUDE_MARKS)
    return all(columns & names for names in wanted)


def _is_amplitude(table: Table) -> bool:
    if has(table, "amplitude_id", "event_type", "user_id device_id", "event_time client_event_time"):
        return True
    return _has_amplitude_columns({name.lower() for name in table.columns})


def _convert_amplitude(row: ExportRow, now: int) -> list[Call]:
    message = {key: row.get(key) for key in (*_AMPLITUDE_PASSED_ON, *" ".join(amplitude.CONTEXT.values()).split())}
    message |= {"user_id": row.player, "device_id": row.guest, "event_type": row.name, "insert_id": row.id}
    return amplitude.convert(message | {"time": row.time}, now)


_AMPLITUDE = Vendor(
    "Amplitude",
    _is_amplitude,
    _convert_amplitude,
    player_id="user_id",
    guest_id="device_id",
    time="time event_time client_event_time",
    name="event_type",
    id="insert_id uuid",
    is_raw=lambda table: _has_amplitude_columns(set(table.columns)),
)


# Segment and RudderStack: their messages as JSON, and the tables that they fill in a warehouse.


def _has_segment_types(table: Table) -> bool:
    return 2 * sum(str(ExportRow(record).get("type")) in segment.TYPES for record in table.sample) > len(table.sample)


def _is_raw_segment(table: Table) -> bool:
    columns = set(table.columns)
    return bool(columns & {"userId", "anonymousId"} and columns & {"timestamp", "originalTimestamp"})


def _is_segment(table: Table) -> bool:
    if not has(table, "userId anonymousId", "timestamp originalTimestamp"):
        return False
    if has(table, "event_text") or (has(table, "type") and _has_segment_types(table)):
        return True
    stamped = has(table, "anonymous_id", "received_at", "original_timestamp uuid_ts context_library_name")
    return stamped and (has(table, "event") or not has(table, "event_name event_type action type"))


def _convert_segment(row: ExportRow, now: int) -> list[Call]:
    kind, context = row.get("type"), row.get("context")
    if row.get("event_text") or kind is None:  # In a warehouse each kind of call has a table, and no such column.
        kind = "track" if row.name else "alias" if row.get("previous_id") else "identify"
    message = {key: row.get(key) for key in ("previousId", "originalTimestamp")}
    if received := row.get("receivedAt"):  # Without its receipt, sentAt says nothing of the device's clock.
        message |= {"receivedAt": received, "sentAt": row.get("sentAt")}
    message |= {"type": kind, "userId": row.player, "anonymousId": row.guest, "timestamp": row.time}
    message |= {"event": row.name, "messageId": row.id, "context": context or {"active": row.get("context.active")}}
    if kind == "identify":
        message["traits"] = row.others | row.properties("traits")
    elif kind == "track":
        context = row.picked({"os": "context.os", "platform": "context.platform"})
        message["properties"] = (
            segment.text_context({"context": context}) | row.picked(segment.CONTEXT) | row.properties("properties")
        )
        row.others = segment.with_revenue(row.name or "", row.others)
    return segment.convert(message, now)


_SEGMENT = Vendor(
    "Segment or RudderStack",
    _is_segment,
    _convert_segment,
    player_id="userId",
    guest_id="anonymousId",
    time="timestamp",
    name="event_text event",  # A warehouse's `event` is the name of the event's table.
    id="messageId id",
    is_raw=_is_raw_segment,
)


# Mixpanel: its raw export, which has all but the name under `properties`, and its pipelines' tables.

# Names that start with $ are Mixpanel's own. Only these show a player at the screen.
_MIXPANEL_PLAY = frozenset({"$ae_first_open", "$ae_iap", "$app_open", "$mp_web_page_view", "$mp_click"})
_MIXPANEL_FIELDS = frozenset(
    {"time", "distinct_id", "token", "$insert_id", "$user_id", "$device_id", "mp_processing_time_ms"}
)
_MIXPANEL_ACCOUNT = "properties.$identified_id properties.$user_id user_id mp_user_id"
_MIXPANEL_CONTEXT = {
    "os": "properties.$os mp_os",
    "app_version": "properties.$app_version_string mp_app_version_string",
    "country": "properties.mp_country_code mp_country_code",
}


def _is_mixpanel(table: Table) -> bool:
    if has(table, "event", "properties.time", "properties.distinct_id") and not has(table, "timestamp"):
        return True
    return has(table, "event_name mp_event_name event", "time", "distinct_id", "insert_id mp_insert_id mp_lib")


def _convert_mixpanel(row: ExportRow, now: int) -> list[Call]:
    name = row.name or ""
    if name == "$create_alias":  # The alias is the id that the player has just signed up with.
        row.player, row.guest = row.get("properties.alias alias"), row.get("properties.distinct_id distinct_id")
    row.maybe_guest = name != "$create_alias" and row.get(_MIXPANEL_ACCOUNT) is None
    # Until a player logs in, their distinct_id is their device's id behind this mark.
    if isinstance(row.player, str) and row.player.startswith("$device:"):
        row.player, row.guest = None, row.player
    if isinstance(row.guest, str):
        row.guest = row.guest.removeprefix("$device:")
    if name in ("$identify", "$create_alias"):
        return link_call(row.ids(), row.instant(now))
    if name.startswith("$") and name not in _MIXPANEL_PLAY and not is_listed(name):
        return []
    properties = {key: value for key, value in row.properties("properties").items() if key not in _MIXPANEL_FIELDS}
    if name == "$ae_iap" and (price := as_amount(row.get("properties.$ae_iap_price ae_iap_price"))) is not None:
        quantity = as_amount(row.get("properties.$ae_iap_quantity ae_iap_quantity")) or 1
        properties["revenue"] = round(price * quantity, 6)
    return row.event(now, row.picked(_MIXPANEL_CONTEXT) | properties)


_MIXPANEL = Vendor(
    "Mixpanel",
    _is_mixpanel,
    _convert_mixpanel,
    player_id=f"{_MIXPANEL_ACCOUNT} properties.distinct_id distinct_id",
    one_id_field=True,
    guest_id="properties.$anon_id properties.$anon_distinct_id properties.$device_id device_id mp_device_id",
    time="properties.time time",
    name="event event_name mp_event_name",
    id="properties.$insert_id insert_id mp_insert_id",
)
_MIXPANEL_BY_FIVETRAN = replace(
    _MIXPANEL,
    title="Mixpanel (by Fivetran)",
    recognises=lambda table: has(table, "name", "time", "distinct_id", "_fivetran_id _fivetran_synced insert_id"),
    name="name",
    id="insert_id _fivetran_id",
)


# PostHog: the events of its batch exports, its API and its SQL editor.

# Names that start with $ are PostHog's own. Only these show a player at the screen.
_POSTHOG_PLAY = frozenset({"$pageview", "$screen", "$autocapture"})
_POSTHOG_NOT_PLAY = frozenset({"Application Backgrounded", "survey shown", "survey dismissed"})
_POSTHOG_ALIASES = frozenset({"$create_alias", "$merge_dangerously"})
_POSTHOG_CONTEXT = {"os": "properties.$os", "app_version": "properties.$app_version"}
_POSTHOG_CONTEXT |= {"country": "properties.$geoip_country_code"}


def _convert_posthog(row: ExportRow, now: int) -> list[Call]:
    name = row.name or ""
    row.maybe_guest = name != "$identify"  # Only a login says for certain that its distinct_id is an account.
    traits = row.properties("properties.$set set people_set")
    if name in _POSTHOG_ALIASES:  # An alias may not be an id that was identified, so it is the guest's.
        row.guest = row.get("properties.alias")
    if name in _POSTHOG_ALIASES or name in ("$identify", "$set"):
        time = row.instant(now)
        return traits_call(row.ids(), time or now, traits) + link_call(row.ids(), time)
    if (name.startswith("$") and name not in _POSTHOG_PLAY and not is_listed(name)) or name in _POSTHOG_NOT_PLAY:
        return []
    return row.event(now, row.picked(_POSTHOG_CONTEXT) | traits | row.properties("properties"))


_POSTHOG = Vendor(
    "PostHog",
    lambda table: has(table, "event", "distinct_id", "timestamp", "uuid properties team_id"),
    _convert_posthog,
    player_id="distinct_id",
    one_id_field=True,
    guest_id="properties.$anon_distinct_id",
    time="timestamp",
    name="event",
    id="uuid properties.$insert_id",
)


# Unity Analytics, and deltaDNA before it: the table of events that Data Access and the SQL explorer give.

_UNITY_ABOVE_ZERO = re.compile(r"0*[1-9]")
_UNITY_TEST_ENVIRONMENT = re.compile(r"dev|test|stag|qa|sandbox|debug", re.IGNORECASE)
_UNITY_FIELDS = frozenset({"eventName", "eventTimestamp", "eventUUID", "eventID", "eventLevel", "eventDate", "userID"})
_UNITY_CONTEXT = {
    "app_version": "event_json.clientVersion client_version",
    "country": "event_json.userCountry user_country",
}


def _is_unity(table: Table) -> bool:
    return has(table, "event_name", "event_timestamp", "user_id", "event_json main_event_id")


def _convert_unity(row: ExportRow, now: int) -> list[Call]:
    # An event with lists, such as a transaction's items, has a further row for each item, at a level above 0.
    is_item = _UNITY_ABOVE_ZERO.match(str(row.get("event_level event_json.eventLevel")).strip())
    if is_item or row.name == "notificationServices":
        return []
    properties = {key: value for key, value in row.properties("event_json").items() if key not in _UNITY_FIELDS}
    return row.event(now, row.picked(_UNITY_CONTEXT) | properties | _unity_money(row))


def _unity_money(row: ExportRow) -> Properties:
    """Unity converts a purchase to cents of a dollar. `revenueValidated` is 0 if unchecked, and 1 if it passed."""
    money = from_cents(row.get("event_json.convertedProductAmount converted_product_amount"), "USD")
    if money and as_amount(row.get("event_json.revenueValidated revenue_validated")) not in (None, 0, 1):
        return {"invalid_receipt": True}
    if money and _UNITY_TEST_ENVIRONMENT.search(str(row.get("environment_name"))):
        money["sandbox"] = True
    return money


_UNITY = Vendor(
    "Unity Analytics",
    _is_unity,
    _convert_unity,
    player_id="user_id",
    one_id_field=True,
    time="event_timestamp",
    name="event_name",
    id="event_json.eventUUID event_uuid event_id",  # The device makes the first, so a copy that it sends has it too.
    game="game_name",
    environment="environment_name",
)


# PlayFab: PlayStream and telemetry events in both of their schemas, as JSON or as a table.

_PLAYFAB_PLAYERS = frozenset({"player", "character", "masterplayeraccount", "titleplayeraccount"})
_PLAYFAB_OWN_NAMESPACE = re.compile(r"(com\.)?playfab\b")
# PlayFab records every change to an account, a ban or a gift as much as a login. Only some need the player there.
_PLAYFAB_OF_AN_ACCOUNT = re.compile(r"(player|character|entity|auth|sent|title)_")
_PLAYFAB_PLAY = re.compile(
    r"\w+_(logged_in|purchase|vc_item_purchased|consumed_item|redeemed_coupon|paid_for_purchase|ad_(opened|started|ended)"
    r"|statistic_changed|(joined|matched_with)_lobby|started_session)|player_(created|added_title)"
)


def _is_playfab(table: Table) -> bool:
    if not has(table, "Timestamp", "EntityId", "EntityType") and not has(
        table, "Timestamp", "Entity.Id", "Entity.Type"
    ):
        return False
    return has(table, "FullName.Name") or has(table, "EventName", "EventNamespace TitleId")


def _convert_playfab(row: ExportRow, now: int) -> list[Call]:
    name = row.name or ""
    entity = fold(str(row.get("Entity.Type") or ""))
    if entity not in _PLAYFAB_PLAYERS and not entity.isalpha():
        raise Rejected("invalid_field", f"EntityType: {entity[:60]!r} is not one of PlayFab's entity types.")
    if entity not in _PLAYFAB_PLAYERS:
        return []
    own = _PLAYFAB_OWN_NAMESPACE.match(
        str(row.get("EventNamespace FullName.Namespace"))
    ) and _PLAYFAB_OF_AN_ACCOUNT.match(name)
    if own and not _PLAYFAB_PLAY.fullmatch(name):
        return []
    payload = row.get("Payload EventData.Payload EventData")
    properties = row.properties("Payload EventData.Payload EventData") if isinstance(payload, dict) else {}
    if name == "player_realmoney_purchase":  # OrderTotal is in the title's own currency, which is USD by default.
        properties |= from_cents(row.get("OrderTotal EventData.OrderTotal Payload.OrderTotal"), "USD")
    return row.event(now, properties)


_PLAYFAB = Vendor(
    "PlayFab",
    _is_playfab,
    _convert_playfab,
    # The master account's id is the one that the older schema calls the player's.
    player_id="EntityLineage.master_player_account EntityLineage.MasterPlayerAccountId "
    "EventData.EntityLineage.master_player_account PlayerId Entity.Id",
    # The originals are the client's. The others are given when an event reaches PlayFab.
    time="OriginalTimestamp EventData.OriginalTimestamp OriginInfo.Timestamp Timestamp",
    name="EventName FullName.Name",
    id="OriginalEventId OriginalId EventData.OriginalEventId EventData.OriginalId OriginInfo.Id EventId Id",
)


# GameAnalytics: its raw export, which wraps each event as `data`, and its warehouse's tables of events.

# The SDK's reports on itself and on the device, and the end of a session, which it may send at the next start.
_GAMEANALYTICS_NOT_PLAY = frozenset({"session_end", "error", "sdk_error", "sdk_init", "health"})
_GAMEANALYTICS_MARKS = {
    "progression": "progression_status",
    "resource": "flow_type",
    "ads": "ad_action ad_type",
    "business": "transaction_num cart_type amount_usd",
    "error": "severity",
    "session_end": "length session_length",
}
_GAMEANALYTICS_NAMES = {
    "progression": ("progression_status", "progression_1", "progression_2", "progression_3"),
    "resource": ("flow_type", "currency resource_currency", "item_type", "item_id"),
    "business": ("item_type", "item_id"),
    "design": tuple(f"event_id_0{part} event_id_{part}" for part in range(1, 6)),
}
_GAMEANALYTICS_FIELDS = frozenset({"v", "user_id", "client_ts", "event_uuid", "custom_fields"})
_GAMEANALYTICS_CONTEXT = {"country": "country_code", "app_version": "data.build build"}


def _is_gameanalytics(table: Table) -> bool:
    raw = has(table, "data.user_id", "data.category", "arrival_ts data.client_ts")
    return raw or has(table, "user_id", "game_id", "event_client_ts", "event_arrival_ts")


def _gameanalytics_category(row: ExportRow) -> str:
    """Return the kind of event in a warehouse's table, which its columns tell, or else its name."""
    return next((kind for kind, columns in _GAMEANALYTICS_MARKS.items() if row.get(columns) is not None), row.table)


def _convert_gameanalytics(row: ExportRow, now: int) -> list[Call]:
    category = str(row.get("data.category category") or _gameanalytics_category(row))
    if category in _GAMEANALYTICS_NOT_PLAY:
        return []
    # A warehouse's table has the parts of a name in columns. They are joined as the raw export has them.
    parts = (row.get(column) for column in _GAMEANALYTICS_NAMES.get(category, ()))
    row.name = row.name or ":".join(str(part) for part in parts if part is not None) or category
    properties = {key: value for key, value in row.properties("data").items() if key not in _GAMEANALYTICS_FIELDS}
    if category == "progression":  # Named as Complete:World1:Level3.
        properties["status"], _, properties["level"] = row.name.partition(":")
    if category == "business":
        in_usd = from_cents(row.get("data.amount_usd amount_usd"), "USD")
        properties |= in_usd or from_cents(row.get("data.amount amount"), row.get("data.currency currency"))
    return row.event(
        now, row.picked(_GAMEANALYTICS_CONTEXT) | properties | row.properties("data.custom_fields custom_fields")
    )


_GAMEANALYTICS = Vendor(
    "GameAnalytics",
    _is_gameanalytics,
    _convert_gameanalytics,
    player_id="data.user_id user_id",
    one_id_field=True,
    time="data.client_ts event_client_ts arrival_ts event_arrival_ts",
    name="data.event_id event_id data.category",  # Its event_id is a name, such as "shop:open".
    id="data.event_uuid event_uuid",
)

VENDORS = [
    _GA4,
    _GA4_BY_FIVETRAN,
    _AMPLITUDE,
    _SEGMENT,
    _MIXPANEL,
    _MIXPANEL_BY_FIVETRAN,
    _POSTHOG,
    _UNITY,
    _PLAYFAB,
    _GAMEANALYTICS,
]
"""The first vendor that recognises a file reads it."""
