"""Segment and RudderStack: their messages as JSON, and the tables that they fill in a warehouse."""

from schemas.vendors import segment
from schemas.vendors.messages import Call
from service.importer.tables import Table
from service.importer.vendors.vendor import ExportRow, Vendor, has


def _has_types(table: Table) -> bool:
    return 2 * sum(str(ExportRow(record).get("type")) in segment.TYPES for record in table.sample) > len(table.sample)


def _is_raw(table: Table) -> bool:
    columns = set(table.columns)
    return bool(columns & {"userId", "anonymousId"} and columns & {"timestamp", "originalTimestamp"})


def _recognises(table: Table) -> bool:
    if not has(table, "userId anonymousId", "timestamp originalTimestamp"):
        return False
    if has(table, "event_text") or (has(table, "type") and _has_types(table)):
        return True
    stamped = has(table, "anonymous_id", "received_at", "original_timestamp uuid_ts context_library_name")
    return stamped and (has(table, "event") or not has(table, "event_name event_type action type"))


def _convert(row: ExportRow, now: int) -> list[Call]:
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


SEGMENT = Vendor(
    "Segment or RudderStack",
    _recognises,
    _convert,
    player_id="userId",
    guest_id="anonymousId",
    time="timestamp",
    name="event_text event",  # A warehouse's `event` is the name of the event's table.
    id="messageId id",
    is_raw=_is_raw,
)
