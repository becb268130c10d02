"""Segment and RudderStack: their messages as JSON, and the tables that they fill in a warehouse."""

from schemas.vendors import segment
from schemas.vendors.messages import Call
from service.importer.files.sheet import Sheet
from service.importer.files.vendors.protocol import ExportRow, Vendor, has


def _is_typed(sheet: Sheet) -> bool:
    return 2 * sum(str(ExportRow(record).get("type")) in segment.TYPES for record in sheet.sample) > len(sheet.sample)


def _is_raw(sheet: Sheet) -> bool:
    columns = set(sheet.columns)
    return bool(columns & {"userId", "anonymousId"} and columns & {"timestamp", "originalTimestamp"})


def _recognises(sheet: Sheet) -> bool:
    if not has(sheet, "userId anonymousId", "timestamp originalTimestamp"):
        return False
    if has(sheet, "event_text") or (has(sheet, "type") and _is_typed(sheet)):
        return True
    stamped = has(sheet, "anonymous_id", "received_at", "original_timestamp uuid_ts context_library_name")
    return stamped and (has(sheet, "event") or not has(sheet, "event_name event_type action type"))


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
        text_context = segment.text_context(
            {"context": row.picked({"os": "context.os", "platform": "context.platform"})}
        )
        message["properties"] = text_context | row.picked(segment.CONTEXT) | row.properties("properties")
    return segment.convert(message, now)


VENDOR = Vendor(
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
