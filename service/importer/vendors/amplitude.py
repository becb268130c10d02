"""Amplitude: its export, and the same columns in a warehouse."""

from schemas.vendors import amplitude
from schemas.vendors.messages import Call
from service.importer.tables import Table
from service.importer.vendors.vendor import ExportRow, Vendor, has

_MARKS = {"amplitude_id", "$insert_id", "insert_id", "event_properties", "user_properties"}
_PASSED_ON = ("event_properties", "user_properties", "revenue", "price", "quantity", "currency")


def _has_columns(columns: set[str]) -> bool:
    wanted = ({"event_type"}, {"user_id", "device_id"}, {"time", "event_time"}, _MARKS)
    return all(columns & names for names in wanted)


def _recognises(table: Table) -> bool:
    if has(table, "amplitude_id", "event_type", "user_id device_id", "event_time client_event_time"):
        return True
    return _has_columns({name.lower() for name in table.columns})


def _convert(row: ExportRow, now: int) -> list[Call]:
    message = {key: row.get(key) for key in (*_PASSED_ON, *" ".join(amplitude.CONTEXT.values()).split())}
    message |= {"user_id": row.player, "device_id": row.guest, "event_type": row.name, "insert_id": row.id}
    return amplitude.convert(message | {"time": row.time}, now)


AMPLITUDE = Vendor(
    "Amplitude",
    _recognises,
    _convert,
    player_id="user_id",
    guest_id="device_id",
    time="time event_time client_event_time",
    name="event_type",
    id="insert_id uuid",
    is_raw=lambda table: _has_columns(set(table.columns)),
)
