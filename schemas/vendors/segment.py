"""Segment's messages, which RudderStack's follow."""

from contextlib import suppress

from schemas.errors import Rejected
from schemas.events import Properties, check_time
from schemas.play import words
from schemas.times import YEAR_2000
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
    not_play,
    picked,
    player_ids,
    traits_call,
    values,
)

TYPES = frozenset({"track", "identify", "page", "screen", "group", "alias"})

# These clients write `sentAt` when they close a batch's file, and upload the same bytes once they are online.
_STAMP_BEFORE_UPLOAD = frozenset({"analytics-csharp", "analytics-kotlin", "analytics-swift"})
CONTEXT = {
    "platform": "context.device.type",
    "os": "context.os.name",
    "app_version": "context.app.version",
    "locale": "context.locale",
}


def convert(message: object, received: int, sent_at: SentAt = None) -> list[Call]:
    """Convert a Segment message. `sent_at` is the request's `sentAt`, as it was sent."""
    fields = as_message(message, "A message")
    kind = fields.get("type") or "track"
    if not isinstance(kind, str) or kind not in TYPES:
        raise Rejected("invalid_field", f"type: must be one of {', '.join(sorted(TYPES))}.")
    if kind not in {"track", "identify"}:
        with suppress(Rejected):  # These calls are neither play nor traits, so only a link is of any use.
            ids = player_ids(fields, "userId", "previousId anonymousId" if kind == "alias" else "anonymousId")
            return link_call(ids, _time(fields, received, sent_at)[0])
        return []
    ids = player_ids(fields, "userId", "anonymousId")
    time, skew = _time(fields, received, sent_at)
    if kind == "identify":
        # RudderStack's clients put the traits in the context.
        traits = values(first(fields, "context.traits"), "context.traits") | values(fields.get("traits"), "traits")
        return traits_call(ids, time or received, traits) + link_call(ids, time)
    name = event_name(fields, "event")
    properties = text_context(fields) | picked(fields, CONTEXT) | values(fields.get("properties"), "properties")
    calls = event_call(ids, name, time, fields.get("messageId"), with_revenue(name, properties), skew)
    return not_play(calls) if str(first(fields, "context.active")).lower() == "false" else calls


def with_revenue(name: str, properties: Properties) -> Properties:
    """Add `revenue` to an order that lacks it.

    An order of Segment's e-commerce specification may have only a `total` or a `value`, and so may its refund.
    """
    if "revenue" in properties or words(name) not in ("order completed", "order refunded"):
        return properties
    return properties | picked(properties, {"revenue": "total value"})


def text_context(fields: Message) -> Properties:
    """Return `os` and `platform` as the C# and Unity client sends them, which is as text directly in the context."""
    found = {name: first(fields, f"context.{name}") for name in ("platform", "os")}
    return {name: value for name, value in found.items() if isinstance(value, str)}


def _skew(fields: Message, sent_at: SentAt, received: int) -> int:
    """Return how far the device's clock is known to be behind ours.

    A batch that waited offline looks just like one from a slow clock. For the clients whose `sentAt` does not show
    the wait, only a time that cannot be true is evidence: one in the future, or one from a clock that was never set.
    """
    skew = clock_skew(sent_at, received)
    may_have_waited = str(first(fields, "context.library.name")).lower() in _STAMP_BEFORE_UPLOAD
    return 0 if may_have_waited and YEAR_2000 <= received - skew <= received else skew


def _time(fields: Message, received: int, sent_at: SentAt) -> tuple[int | None, int]:
    """Return the message's time, and how far this delivery of it was moved."""
    stamp = first(fields, "timestamp originalTimestamp")
    if "receivedAt" not in fields:
        skew = _skew(fields, sent_at or fields.get("sentAt"), received)
        return event_time(stamp, received, skew), skew
    if fields.get("timestamp"):  # An export, which the vendor has corrected already.
        return event_time(stamp, received), 0
    skew = _skew(fields, fields.get("sentAt"), check_time(str(fields["receivedAt"]), received))
    return event_time(stamp, received, skew), 0
