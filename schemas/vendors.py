"""Messages of other analytics tools, as their SDKs send them and as their exports hold them, in Onemore's shape.

Each function takes one message and gives one call, or none where the message is neither play nor traits. They raise
Rejected. An event still has to pass `parse_event`, which holds the limits on size.
"""

import math
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from schemas import limits
from schemas.events import Properties, check_player_id, check_time
from schemas.problems import Rejected
from schemas.times import HOUR, MINUTE, YEAR_2000, parse_time

Message = Mapping[str, Any]
SentAt = str | int | float | None


class Call(NamedTuple):
    kind: Literal["event", "traits"]
    value: dict[str, Any]
    """An Onemore event, or `player_id`, `time` and `traits`. Times are microseconds; an undated event has none."""


SEGMENT_TYPES = frozenset({"track", "identify", "page", "screen", "group", "alias"})

# What SDKs and vendors' servers report while nobody plays. Counted as play, an uninstall would be a return.
_SEGMENT_NOT_PLAY = frozenset(
    {"Application Uninstalled", "Application Updated", "Push Notification Received", "Push Notification Bounced"}
)
_AMPLITUDE_NOT_PLAY = frozenset(
    {"$groupidentify", "session_end", "[Amplitude] End Session", "[Amplitude] Application Updated"}
)
_GA4_NOT_PLAY = frozenset(
    {"app_remove", "app_update", "app_clear_data", "os_update", "notification_receive", "notification_dismiss"}
    | {"app_store_refund", "app_store_subscription_renew", "app_store_subscription_cancel"}
    | {"app_store_subscription_convert"}
)

_SEGMENT_CONTEXT = {"platform": "device.type", "os": "os.name", "app_version": "app.version", "locale": "locale"}
_AMPLITUDE_CONTEXT = {
    "platform": "platform",
    "os": "os_name",
    "country": "country",
    "app_version": "app_version version_name",
    "revenue": "revenue",
}
_GA4_CONTEXT = {
    "platform": "platform",
    "os": "device.operating_system",
    "country": "geo.country",
    "app_version": "app_info.version",
}


def from_segment(message: object, received: int, sent_at: SentAt = None) -> list[Call]:
    """A Segment or RudderStack message. `sent_at` is the request's `sentAt`, as it was sent."""
    fields = _object(message, "A message")
    kind = fields.get("type") or "track"
    if not isinstance(kind, str) or kind not in SEGMENT_TYPES:
        raise Rejected("invalid_field", f"type: must be one of {', '.join(sorted(SEGMENT_TYPES))}.")
    if kind not in {"track", "identify"}:
        return []
    player = _player(fields, "userId", "anonymousId")
    stamp = _first(fields, "timestamp originalTimestamp")
    skew = 0
    if "receivedAt" not in fields:
        time = _time(stamp, received, skew := _skew(sent_at or fields.get("sentAt"), received))
    elif fields.get("timestamp"):  # An export, which the vendor has corrected already.
        time = _time(stamp, received)
    else:
        time = _time(stamp, received, _skew(fields.get("sentAt"), check_time(str(fields["receivedAt"]), received)))
    if kind == "identify":
        # RudderStack's clients put the traits in the context.
        traits = _values(_first(fields, "context.traits"), "context.traits") | _values(fields.get("traits"), "traits")
        return _traits(player, time or received, traits)
    name = _name(fields, "event")
    if name in _SEGMENT_NOT_PLAY:
        return []
    properties = _context(fields, _SEGMENT_CONTEXT) | _values(fields.get("properties"), "properties")
    return _event(player, name, time, fields.get("messageId"), properties, skew)


def from_amplitude(message: object, received: int, sent_at: SentAt = None) -> list[Call]:
    """An event of Amplitude's HTTP API or export. `sent_at` is the request's `client_upload_time`, as it was sent."""
    fields = _object(message, "An event")
    name = _name(fields, "event_type")
    if name in _AMPLITUDE_NOT_PLAY:
        return []
    player = _player(fields, "user_id", "device_id")
    time = _time(_first(fields, "time event_time client_event_time"), received, skew := _skew(sent_at, received))
    user = _values(fields.get("user_properties"), "user_properties")
    # $setOnce, $add and the like depend on a value that only Amplitude holds.
    traits = {key: value for key, value in user.items() if not key.startswith("$")} | _values(user.get("$set"), "$set")
    traits = _context(fields, _AMPLITUDE_CONTEXT) | traits
    if name == "$identify":
        return _traits(player, time or received, traits)
    properties = traits | _values(fields.get("event_properties"), "event_properties")
    return _event(player, name, time, _first(fields, "insert_id $insert_id uuid"), properties, skew)


def from_ga4(message: object, received: int) -> list[Call]:
    """A row of the BigQuery export of Google Analytics 4 or Firebase."""
    fields = _object(message, "A row")
    name = _name(fields, "event_name")
    if name in _GA4_NOT_PLAY:
        return []
    player = _player(fields, "user_id", "user_pseudo_id")
    properties = _context(fields, _GA4_CONTEXT) | _pairs(fields, "user_properties") | _pairs(fields, "event_params")
    return _event(player, name, _time(fields.get("event_timestamp"), received), None, properties)


def _event(
    player: str, name: str, time: int | None, event_id: object, properties: Properties, skew: int = 0
) -> list[Call]:
    event: dict[str, Any] = {"player_id": player, "name": name}
    if time is not None:
        event["time"] = time
    if skew:  # A request that waited on its way looks like a slow clock, and each copy of it is moved further.
        event["time_estimated"] = True
    if type(event_id) in {str, int} and event_id != "":
        event["id"] = str(event_id)
    if properties:
        event["properties"] = properties
    return [Call("event", event)]


def _traits(player: str, time: int, traits: Properties) -> list[Call]:
    return [Call("traits", {"player_id": player, "time": time, "traits": traits})] if traits else []


def _object(value: object, what: str) -> Message:
    if not isinstance(value, dict):
        raise Rejected("invalid_json", f"{what} must be a JSON object.")
    return value


def _first(fields: Message, paths: str) -> Any:
    """The first value at any of these dotted paths, which spaces separate."""
    for path in paths.split():
        value: Any = fields
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None and value != "" and value == value:
            return value
    return None


def _name(fields: Message, key: str) -> str:
    name = fields.get(key)
    if name is None or name == "":
        raise Rejected("missing_field", f"{key}: the event has no name.")
    if not isinstance(name, str):
        raise Rejected("invalid_field", f"{key}: must be text.")
    return name


def _player(fields: Message, known: str, anonymous: str) -> str:
    """A placeholder such as "null" gives way to the anonymous id. A damaged id does not: it would split a player."""
    refusal = Rejected("missing_field", f"{known} or {anonymous}: one of them is required.")
    for key in (known, anonymous):
        if (value := _first(fields, key)) is None:
            continue
        if type(value) not in {str, int, float}:
            raise Rejected("invalid_field", f"{key}: must be text or a whole number.")
        try:
            return check_player_id(value)
        except Rejected as rejected:
            refusal = Rejected(rejected.code, rejected.message.replace("player_id", key, 1))
            if rejected.code != "placeholder_player":
                break
    raise refusal


def _skew(sent_at: object, received: int) -> int:
    """How far the sender's clock is behind ours.

    Up to a minute is network delay, and correcting for that would reorder events. Beyond it the skew is rounded to
    whole minutes, so that a device's requests, and the retries of each, are nearly always moved by the same amount.
    """
    try:
        skew = received - parse_time(str(sent_at))
    except (ValueError, OverflowError):
        return 0
    return round(skew / MINUTE) * MINUTE if abs(skew) > MINUTE else 0


def _time(stamp: object, received: int, skew: int = 0) -> int | None:
    if stamp is None:
        return None
    if not isinstance(stamp, str | int | float):
        raise Rejected("invalid_field", "time: must be RFC 3339 text or an epoch.")
    if isinstance(stamp, str):
        stamp = stamp.removesuffix(" UTC")
    if skew:
        try:
            corrected = parse_time(stamp) + skew
        except (ValueError, OverflowError):
            corrected = 0
        if YEAR_2000 <= corrected <= received + HOUR:
            return corrected
    return check_time(stamp, received)


def _context(fields: Message, paths: Mapping[str, str]) -> Properties:
    source = fields.get("context") if paths is _SEGMENT_CONTEXT else fields
    return _values({name: _first(source or {}, path) for name, path in paths.items()}, "context")


def _values(value: object, field: str) -> Properties:
    if value is None or value == []:  # PHP writes an empty object as [].
        return {}
    if not isinstance(value, dict):
        raise Rejected("invalid_field", f"{field}: must be an object.")
    return {key: kept for key, item in value.items() if (kept := _finite(item, field)) is not None}


def _finite(value: Any, field: str, depth: int = 0) -> Any:
    """The value with None for each NaN and infinity, which the Python SDKs send though JSON has neither."""
    if depth > limits.VENDOR_NESTING:
        raise Rejected("too_large", f"{field}: nested more than {limits.VENDOR_NESTING} levels deep.")
    if isinstance(value, dict):
        return {key: _finite(item, field, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item, field, depth + 1) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _pairs(fields: Message, field: str) -> Properties:
    """GA4 keeps properties as a list of `{"key": ..., "value": {"int_value": ...}}`, with integers written as text."""
    pairs = fields.get(field) or []
    if isinstance(pairs, dict):  # BigQuery's console wraps a list in an object when it saves CSV.
        pairs = pairs.get(field, pairs)
    properties = {}
    try:
        for pair in pairs:
            typed = pair["value"] or {}
            for key, convert in (("string", str), ("int", int), ("double", float), ("float", float)):
                if (value := typed.get(f"{key}_value")) is not None:
                    properties[str(pair["key"])] = convert(value)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise Rejected("invalid_field", f"{field}: must be a list of objects with a key and a typed value.") from None
    return _values(properties, field)
