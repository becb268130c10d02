"""What every vendor's module needs: reading a message's fields, and making calls of them. All raise Rejected."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from schemas import limits
from schemas.errors import Rejected
from schemas.events import Properties, Role, check_player_id, check_time
from schemas.times import HOUR, MINUTE, YEAR_2000, parse_time

Message = Mapping[str, Any]
SentAt = str | int | float | None

_PLAIN = frozenset({str, int, bool, type(None)})


class Call(NamedTuple):
    kind: Literal["event", "traits"]
    value: dict[str, Any]
    """An Onemore event (a link is one), or traits. Times are microseconds, and may be absent.

    An event names a guest in `guest_id`, and still has to pass `parse_event`, which holds the limits on size. Traits
    have `player_id`, `time` and `traits`, and a `role` unless they are an account's.
    """


class PlayerIds(NamedTuple):
    player: str
    """The account, or else the guest."""
    guest: str | None = None
    """The guest's id, where the message names an account too."""
    role: Role = "account"

    def in_doubt(self) -> "PlayerIds":
        """Return these ids as a format means them that has one field for both accounts and guests."""
        if self.role != "account":
            return self
        return PlayerIds(self.player, None if self.guest == self.player else self.guest, "unknown")

    def fields(self) -> dict[str, Any]:
        """Return the fields that name these ids in an event."""
        if self.role == "guest":
            return {"guest_id": self.player}
        fields: dict[str, Any] = {"player_id": self.player}
        if self.guest:
            fields["guest_id"] = self.guest
        if self.role == "unknown":
            fields["maybe_guest"] = True
        return fields


def event_call(
    ids: PlayerIds, name: str, time: int | None, event_id: object, properties: Properties, skew: int = 0
) -> list[Call]:
    event = ids.fields() | {"name": name}
    if time is not None:
        event["time"] = time
    if skew:  # A request that waited on its way looks like a slow clock, and each copy of it is moved further.
        event["time_estimated"] = True
    if type(event_id) in {str, int} and event_id != "":
        event["id"] = str(event_id)
    if properties:
        event["properties"] = properties
    return [Call("event", event)]


def traits_call(ids: PlayerIds, time: int, traits: Properties) -> list[Call]:
    role = {} if ids.role == "account" else {"role": ids.role}
    return [Call("traits", {"player_id": ids.player, "time": time, "traits": traits} | role)] if traits else []


def link_call(ids: PlayerIds, time: int | None) -> list[Call]:
    """Return the link of a message that names both an account and a guest. Any other message gives an empty list."""
    link = {"type": "link"} | ids.fields() | ({} if time is None else {"time": time})
    return [Call("event", link)] if ids.guest else []


def as_message(value: object, what: str) -> Message:
    if not isinstance(value, dict):
        raise Rejected("invalid_json", f"{what} must be a JSON object.")
    return value


def first(fields: Message, paths: str) -> Any:
    """Return the first value at any of these dotted paths, which spaces separate."""
    for keys in _keys_of(paths):
        value: Any = fields
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if value is not None and value != "" and value == value:
            return value
    return None


@lru_cache(maxsize=1024)
def _keys_of(paths: str) -> list[list[str]]:
    return [path.split(".") for path in paths.split()]


def event_name(fields: Message, path: str) -> str:
    name = first(fields, path)
    if name is None:
        raise Rejected("missing_field", f"{path}: the event has no name.")
    if not isinstance(name, str):
        raise Rejected("invalid_field", f"{path}: must be text.")
    return name


def not_play(calls: list[Call]) -> list[Call]:
    """Mark events that the vendor itself says were sent while nobody played."""
    return [Call(kind, value | {"play": False}) for kind, value in calls]


def as_amount(value: object) -> float | None:
    """Return a vendor's number, which a table may hold as text, or None if it is not one."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        return None
    try:
        amount = float(value)
    except (ValueError, OverflowError):
        return None
    return amount if math.isfinite(amount) else None


def from_cents(cents: object, currency: object) -> Properties:
    """Return `revenue` and `currency` for an amount in hundredths, or nothing if there is none."""
    amount = as_amount(cents)
    return {} if amount is None else values({"revenue": round(amount / 100, 6), "currency": currency}, "revenue")


def player_ids(fields: Message, account: str, guest: str = "") -> PlayerIds:
    """Return the message's ids.

    A placeholder such as "null" gives way to the guest's id. A damaged id does not, because that would split a player.
    """
    try:
        player = _id(fields, account)
    except Rejected as rejected:
        if rejected.code != "placeholder_player" or first(fields, guest) is None:
            raise
        player = None
    if player is None:
        if (player := _id(fields, guest)) is None:
            wanted = f"{account} or {guest}: one of them" if guest else f"{account}: it"
            raise Rejected("missing_field", f"{wanted} is required.")
        return PlayerIds(player, role="guest")
    with suppress(Rejected):  # The play is the account's, whatever stands for the device.
        return PlayerIds(player, _id(fields, guest))
    return PlayerIds(player)


def _id(fields: Message, path: str) -> str | None:
    if (value := first(fields, path)) is None:
        return None
    if type(value) not in {str, int, float}:
        raise Rejected("invalid_field", f"{path}: must be text or a whole number.")
    try:
        return check_player_id(value)
    except Rejected as rejected:
        raise Rejected(rejected.code, rejected.message.replace("player_id", path, 1)) from None


def clock_skew(sent_at: object, received: int) -> int:
    """Return how far the sender's clock is behind ours.

    Up to a minute is network delay, and correcting for that would reorder events. Beyond it the skew is rounded to
    whole minutes, so that a device's requests, and the retries of each, are nearly always moved by the same amount.
    Two requests whose delays differ by under half a minute are moved at most a minute apart.
    """
    try:
        skew = received - parse_time(str(sent_at))
    except (ValueError, OverflowError):
        return 0
    return round(skew / MINUTE) * MINUTE if abs(skew) > MINUTE else 0


def event_time(stamp: object, received: int, skew: int = 0) -> int | None:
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


def picked(fields: Message, paths: Mapping[str, str]) -> Properties:
    """Return a property of each name, from the first of its paths that has a value."""
    return values({name: first(fields, path) for name, path in paths.items()}, "context")


def values(value: object, field: str) -> Properties:
    """Return an object of properties, without those that are missing."""
    if value is None or value == []:  # PHP writes an empty object as [].
        return {}
    if not isinstance(value, dict):
        raise Rejected("invalid_field", f"{field}: must be an object.")
    if _PLAIN.issuperset(map(type, value.values())):
        return {key: item for key, item in value.items() if item is not None}
    return {key: kept for key, item in value.items() if (kept := _finite(item, field)) is not None}


def _finite(value: Any, field: str, depth: int = 0) -> Any:
    """Return the value with None for each NaN and infinity, which the Python SDKs send though JSON has neither."""
    if depth > limits.VENDOR_NESTING:
        raise Rejected("too_large", f"{field}: nested more than {limits.VENDOR_NESTING} levels deep.")
    if isinstance(value, dict):
        return {key: _finite(item, field, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item, field, depth + 1) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
