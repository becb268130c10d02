"""Amplitude's events: of its HTTP API, of the form that its mobile and Unity clients post, and of its export."""

import math

from schemas.events import Properties
from schemas.vendors.messages import (
    Call,
    Message,
    SentAt,
    as_message,
    clock_skew,
    event_call,
    event_name,
    event_time,
    first,
    link_call,
    picked,
    player_ids,
    traits_call,
    values,
)

_ABOUT_THE_SDK = frozenset({"$groupidentify", "session_end", "[Amplitude] End Session"})
CONTEXT = {"platform": "platform", "os": "os_name", "country": "country", "app_version": "app_version version_name"}


def convert(message: object, received: int, sent_at: SentAt = None) -> list[Call]:
    """Convert an Amplitude event. `sent_at` is the request's `client_upload_time` or `upload_time`, as it was sent."""
    fields = as_message(message, "An event")
    name = event_name(fields, "event_type")
    if name in _ABOUT_THE_SDK:
        return []
    ids = player_ids(fields, "user_id", "device_id")
    skew = clock_skew(sent_at, received)
    time = event_time(first(fields, "time event_time client_event_time timestamp"), received, skew)
    user = values(fields.get("user_properties"), "user_properties")
    # $setOnce, $add and the like depend on a value that only Amplitude holds.
    traits = {key: value for key, value in user.items() if not key.startswith("$")} | values(user.get("$set"), "$set")
    traits = picked(fields, CONTEXT) | traits
    if name == "$identify":
        return traits_call(ids, time or received, traits) + link_call(ids, time)
    # A user's `revenue` is their total so far. Copied to each event, it would count again and again.
    properties = {key: value for key, value in traits.items() if key != "revenue"}
    if revenue := _revenue(fields):
        properties |= revenue | picked(fields, {"currency": "currency event_properties.$currency"})
    properties |= values(fields.get("event_properties"), "event_properties")
    return event_call(ids, name, time, first(fields, "insert_id $insert_id uuid"), properties, skew)


def _revenue(fields: Message) -> Properties:
    """Return the revenue as it was stated, or else price × quantity."""
    if stated := picked(fields, {"revenue": "revenue event_properties.$revenue"}):
        return stated
    quantity = first(fields, "quantity event_properties.$quantity api_properties.quantity")
    try:
        price = float(first(fields, "price event_properties.$price api_properties.price"))
        revenue = round(price * float(1 if quantity is None else quantity), 6)
    except (OverflowError, TypeError, ValueError):
        return {}
    return {"revenue": revenue} if math.isfinite(revenue) else {}
