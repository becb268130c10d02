"""Streamed events and session summaries: the shape that producers send, and the checks that every way in applies."""

import json
import re
from contextlib import suppress
from typing import Annotated, Any, Literal, NotRequired

import msgspec
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config
from pydantic_core import from_json
from typing_extensions import TypedDict

from schemas import limits
from schemas.errors import Rejected
from schemas.times import DAY, HOUR, SECOND, YEAR_2000, format_time, parse_time

Properties = dict[str, Any]
Name = Annotated[str, Field(min_length=1, max_length=limits.ID_CHARACTERS)]
Role = Literal["account", "guest", "unknown"]
"""How an id was sent: as `player_id`, as `guest_id` alone, or as `player_id` with `maybe_guest`."""

UUID_PATTERN = r"\{?[0-9A-Fa-f]{8}(?:-?[0-9A-Fa-f]{4}){3}-?[0-9A-Fa-f]{12}\}?"
JOINED = "$joined"
"""The trait that says when a player began, in microseconds."""
TWIN_PREFIX = "~guest:"
STORED_ID_CHARACTERS = len(TWIN_PREFIX) + limits.ID_CHARACTERS
"""The longest id that an answer can hold, which is a guest twin's."""


def guest_twin(guest_id: str) -> str:
    """Return the id that a guest has once the same spelling has also been sent as an account."""
    return TWIN_PREFIX + guest_id


def spelling_of(player_id: str) -> str:
    """Return the id as its sender wrote it, which is the same for an account and for its guest twin."""
    return player_id.removeprefix(TWIN_PREFIX)


def qualified_id(player_id: str, role: Role) -> str:
    """Return an id that tells a guest from an account, whether or not both exist. The log files records under it."""
    return guest_twin(player_id) if role == "guest" else player_id


@with_config(ConfigDict(strict=True))
class InnerEvent(TypedDict):
    """One step of a summary's play-by-play. It inherits the summary's properties."""

    name: Name
    properties: NotRequired[Properties | None]


_REQUIRED: dict[str, Any] = {
    "anyOf": [
        {"required": ["player_id", "name"]},
        {"required": ["guest_id", "name"]},
        {"required": ["type", "guest_id", "player_id"], "properties": {"type": {"const": "link"}}},
    ]
}


_Duration = Annotated[float, Field(ge=0, le=366 * DAY // SECOND, strict=False)]
_InnerEvents = Annotated[list[InnerEvent], Field(max_length=limits.INNER_EVENTS, fail_fast=True)]


@with_config(ConfigDict(strict=True, title="Onemore event", json_schema_extra=_REQUIRED))
class SentEvent(TypedDict):
    """An event as a producer sends it. It needs a `name`, and a `player_id` or a `guest_id`."""

    player_id: NotRequired[
        Annotated[
            str | int | float | None,
            Field(description="The player's account, as text or a whole number. Answers always give it as text."),
        ]
    ]
    guest_id: NotRequired[
        Annotated[
            Any,
            Field(
                description="A device or anonymous id. Alone it is the player, and otherwise it links to `player_id`."
            ),
        ]
    ]
    maybe_guest: NotRequired[
        Annotated[
            bool | None,
            Field(description="Set this if `player_id` may be a guest's id, so that a later link can take it."),
        ]
    ]
    name: NotRequired[Annotated[Name, Field(description="What happened, such as `level_won`. Letter case matters.")]]
    type: NotRequired[
        Annotated[
            Literal["event", "session", "link"] | None,
            Field(
                description="A `session` sums up a whole match. "
                "A `link` joins a guest to an account, and needs no name."
            ),
        ]
    ]
    time: NotRequired[
        Annotated[
            str | int | float | None,
            Field(
                description="When it happened, in RFC 3339 or as an epoch in s, ms, µs or ns. "
                "A time without a zone is UTC. The default is the time of receipt."
            ),
        ]
    ]
    timestamp: NotRequired[Annotated[Any, Field(description="This is read as `time` if that is absent.")]]
    time_estimated: NotRequired[
        Annotated[
            bool | None,
            Field(
                description="Set this if a retry may have a later `time`. Copies are then found as if it had no time."
            ),
        ]
    ]
    id: NotRequired[
        Annotated[
            str | int | None,
            Field(description="An id makes retries safe. It need only be unique for its player and name."),
        ]
    ]
    duration: NotRequired[Annotated[_Duration | None, Field(description="This many seconds of play ended at `time`.")]]
    play: NotRequired[
        Annotated[
            bool | None,
            Field(
                description="Set this to false for a message or a renewal. It then counts for revenue, "
                "but is never a return."
            ),
        ]
    ]
    properties: NotRequired[
        Annotated[
            Properties | None,
            Field(description="Any other facts go here. Null, NaN and infinity count as missing values."),
        ]
    ]
    events: NotRequired[
        Annotated[
            _InnerEvents | None,
            Field(
                description="A summary may list its play-by-play, as objects with `name` and `properties`. "
                "They inherit the summary's properties."
            ),
        ]
    ]


class Event(msgspec.Struct, gc=False):
    """An event that has passed every check. Times and spans are microseconds."""

    player_id: str
    """The id that the event was sent under: the account's if it names one, or else the guest's."""
    name: str
    time: int
    dated: bool
    """False if a copy of the event may have another `time`, because this one is the time of receipt or an estimate."""
    id: str | None
    summary: bool
    """True if the event sums up a whole session."""
    duration: int
    properties: Properties
    inner: list[InnerEvent] | None
    """A summary's play-by-play."""
    guest_id: str | None = None
    """A guest whom the event links to `player_id`. It may have the same spelling as the account."""
    role: Role = "account"
    """How the id in `player_id` was sent."""
    link: bool = False
    """True if the record only links a guest to an account, and is no play."""
    unknown_fields: tuple[str, ...] = ()
    """The names of top-level fields that were not read."""
    play: bool = True
    """False if the sender said that the event is not play. The definition may also rule it out by its name."""


class _Plain(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """The commonest kind of `SentEvent`, which msgspec reads three times as fast. pydantic judges all others."""

    name: Annotated[str, msgspec.Meta(min_length=1, max_length=limits.ID_CHARACTERS)]
    player_id: str | int | msgspec.UnsetType = msgspec.UNSET
    guest_id: str | int | None = None
    maybe_guest: bool | None = None
    time: str | int | float | None = None
    id: str | int | None = None
    properties: dict[str, str | int | float | bool | None] | None = None


_PLAIN_BYTES = 4000  # The two disagree about numbers of over 4,300 digits.
_decode_plain = msgspec.json.Decoder(_Plain).decode
SENT_EVENT = TypeAdapter(SentEvent)
_validate = SENT_EVENT.validator.validate_json
_FIELDS = frozenset(SentEvent.__annotations__)

_PLACEHOLDERS = frozenset(
    {"", "null", "undefined", "none", "nil", "nan", "n/a", "unknown", "[object object]", "nullptr", "system.dbnull"}
    | {form % word for form in ("(%s)", "<%s>", "[%s]") for word in ("null", "nil", "none", "na", "empty", "unknown")}
    | {
        "\\n",
        "\\\\n",
        "\\0",
        "\0",
        "␀",
        "ᴺᵁᴸᴸ",
        '""',
        "''",
        "{}",
        "[]",
        "-",
        "--",
        "—",
        "?",
        ".",
        "(not set)",
        "(blank)",
    }
    | {"#n/a", "#null!", "#value!", "#ref!", "#name?", "#num!", "#div/0!", "#error!", "__hive_default_partition__"}
    | {"00000000-0000-0000-0000-000000000000", "0" * 32}
    | {"NA", "NaT"}  # Only as R and pandas write them: Na and Nat are names.
)
_SCHEMA_REGISTRY = re.compile(rb"\x00[^{]...", re.DOTALL)  # With a brace, it is JSON in UTF-16.
_SCIENTIFIC = re.compile(r"\d([.,]\d+e\+?|e\+)\d+")
_ROLE_OF_FIELD: dict[str, Role] = {"player_id": "account", "guest_id": "guest"}
_ID_IN_TEXT = {
    field: re.compile(rb'"%b"\s*:\s*("(?:[^"\\]|\\.){1,1600}"|-?\d{1,256})' % field.encode())
    for field in _ROLE_OF_FIELD
}
_EXPECTED = {
    "player_id": "text or a whole number",
    "time": "RFC 3339 text or an epoch",
    "id": "text or a whole number",
}


def parse_event(record: bytes, received: int) -> Event:
    """Validate one JSON event that was received at the given instant, or raise Rejected.

    Small, flat events take a fast path through msgspec. Whatever that cannot read goes to pydantic, which accepts the
    rarer forms and explains the mistakes.
    """
    if len(record) > _PLAIN_BYTES:
        return _parse_any(record, received)
    try:
        plain = _decode_plain(record)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return _parse_any(record, received)
    ids = _checked_ids(plain.player_id, plain.guest_id, plain.maybe_guest)
    return _checked(ids, plain.name, plain.time, plain.id, plain.properties, received)


def _parse_any(record: bytes, received: int) -> Event:
    """Validate an event of any form with pydantic."""
    if _SCHEMA_REGISTRY.match(record):
        raise Rejected(
            "invalid_json",
            "The record starts with a zero byte and a schema's id, as a Schema Registry's serializers write Avro, "
            "Protobuf and JSON Schema. Onemore reads plain JSON: produce it with a string or byte-array serializer.",
        )
    if len(record) > limits.EVENT_BYTES:
        raise Rejected("too_large", f"The event is {len(record):,} bytes; the limit is {limits.EVENT_BYTES:,}.")
    try:
        sent: SentEvent = _validate(record, extra="allow")
    except ValidationError as error:
        raise _explain(error) from None
    player_id, guest_id, link = sent.get("player_id", msgspec.UNSET), sent.get("guest_id"), sent.get("type") == "link"
    if link:
        _check_id("player_id", player_id)
        _check_id("guest_id", sent.get("guest_id", msgspec.UNSET))
    elif "name" not in sent:
        raise _missing("name" if sent.keys() & _ID_IN_TEXT.keys() else "player_id")
    unknown = sent.keys() - _FIELDS
    if (time := sent.get("time")) is None and (time := sent.get("timestamp")) is not None and not _is_time(time):
        time = None  # Games also give that name to such things as the seconds since they started.
        unknown.add("timestamp")
    ids = _checked_ids(player_id, guest_id, sent.get("maybe_guest"))
    event = _checked(ids, sent.get("name", ""), time, sent.get("id"), sent.get("properties"), received)
    event.link, event.unknown_fields = link, tuple(unknown)
    event.summary, event.inner = sent.get("type") == "session", sent.get("events")
    event.play = sent.get("play") is not False
    event.dated &= not sent.get("time_estimated")
    event.duration = round((sent.get("duration") or 0) * SECOND)
    return event


def _is_time(value: object) -> bool:
    try:
        return isinstance(value, str | int | float) and parse_time(value) >= YEAR_2000
    except (ValueError, OverflowError):
        return False


def _checked(
    ids: tuple[str, str | None, Role],
    name: str,
    time: str | int | float | None,
    event_id: str | int | None,
    properties: Properties | None,
    received: int,
) -> Event:
    """Check the event id and the time, which both paths leave to this function, and build the event."""
    if event_id is not None:
        event_id = str(event_id) or None
        if event_id and len(event_id) > limits.ID_CHARACTERS:
            raise Rejected("too_large", f"id: it is longer than {limits.ID_CHARACTERS} characters.")
    player, guest, role = ids
    instant = received if time is None else check_time(time, received)
    return Event(player, name, instant, time is not None, event_id, False, 0, properties or {}, None, guest, role)


def _checked_ids(player_id: object, guest_id: object, maybe_guest: bool | None) -> tuple[str, str | None, Role]:
    """Return the player, the guest to link to them, and the player's role.

    Clients that know no account often send a placeholder for it, and the guest is then the player. An invalid guest id
    beside a valid account is dropped, so that the account's play still counts.
    """
    role: Role = "unknown" if maybe_guest else "account"
    if guest_id is None:
        return _check_id("player_id", player_id), None, role
    if player_id in (None, msgspec.UNSET) or not _PLACEHOLDERS.isdisjoint(
        (text := str(player_id), text.strip().lower())
    ):
        return _check_id("guest_id", guest_id), None, "guest"
    player = _check_id("player_id", player_id)
    try:
        guest = _check_id("guest_id", guest_id)
    except Rejected:
        return player, None, role
    return player, None if maybe_guest and guest == player else guest, role


def check_player_id(value: str | int | float) -> str:
    """Return the id as text. Raise Rejected for a placeholder, and for a number that has lost digits."""
    return _check_id("player_id", value if isinstance(value, str | float) else int(value))


def _check_id(field: str, value: object) -> str:
    if not isinstance(value, str):
        if value is msgspec.UNSET:
            raise _missing(field)
        if value is None:
            raise Rejected("placeholder_player", f"{field}: null is a placeholder, not a player.")
        if not isinstance(value, int | float) or isinstance(value, bool):
            raise Rejected("invalid_field", f"{field}: must be {_EXPECTED['player_id']}.")
        # Spreadsheets start to round at twelve digits; a smaller whole float is an id that a data frame widened.
        if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e11):
            raise _damaged(field, repr(value))
        value = str(int(value))
    if len(value) > limits.ID_CHARACTERS:
        raise Rejected("too_large", f"{field}: it is longer than {limits.ID_CHARACTERS} characters.")
    if value.startswith(TWIN_PREFIX):
        raise Rejected(
            "invalid_field",
            f"{field}: ids that start with {TWIN_PREFIX} are reserved for guests who are spelled like an account. "
            "Send the rest of the id as guest_id.",
        )
    plain = value.strip().lower()
    if plain in _PLACEHOLDERS or value in _PLACEHOLDERS:
        raise Rejected("placeholder_player", f"{field}: {value!r} is a placeholder, not a player.")
    if plain[0].isdigit() and _SCIENTIFIC.fullmatch(plain):
        raise _damaged(field, value)
    return value


def check_time(value: str | int | float, received: int) -> int:
    """Return the time in microseconds. Raise Rejected if it is unreadable, before 2000 or over an hour ahead."""
    try:
        time = parse_time(value)
    except (ValueError, OverflowError):
        raise _bad_time("invalid_time", value, "is neither RFC 3339 (2026-03-01T12:00:00Z) nor an epoch") from None
    if time < YEAR_2000:
        raise _bad_time("time_out_of_range", value, "is before the year 2000; the sender's clock is unset")
    if time > received + HOUR:
        raise _bad_time("time_out_of_range", value, f"is over an hour after its receipt at {format_time(received)}")
    return time


def player_named_in(record: bytes) -> str | None:
    """Return the `qualified_id` that an invalid record seems to be about, so that erasing the player finds it."""
    try:
        sent = from_json(record[: limits.EVENT_BYTES], allow_partial=True)
    except ValueError:
        sent = None
    for field in _ID_IN_TEXT if isinstance(sent, dict) else ():
        with suppress(Rejected):
            return qualified_id(_check_id(field, sent.get(field)), _ROLE_OF_FIELD[field])
    for field, pattern in _ID_IN_TEXT.items():
        with suppress(ValueError, Rejected):
            if found := pattern.search(record):
                return qualified_id(check_player_id(json.loads(found[1])).encode().decode(), _ROLE_OF_FIELD[field])
    return None


def _missing(field: str) -> Rejected:
    return Rejected("missing_field", f"{field}: Field required.")


def _bad_time(code: str, value: object, cause: str) -> Rejected:
    return Rejected(code, f"time: {str(value)[:60]!r} {cause}.")


def _damaged(field: str, text: str) -> Rejected:
    return Rejected(
        "damaged_player_id",
        f"{field}: {text} is a number that has lost digits, probably in a spreadsheet. Send ids as text.",
    )


def _explain(error: ValidationError) -> Rejected:
    """Turn the first of pydantic's errors into a rejection with a stable code."""
    first = error.errors(include_url=False)[0]
    kind, path = first["type"], first["loc"]
    if kind in {"json_invalid", "string_unicode"}:
        if "recursion" in first["msg"]:
            return Rejected("too_large", f"The event is nested more than {limits.NESTING} levels deep.")
        return Rejected("invalid_json", f"{first['msg']}.")
    if not path:
        return Rejected("invalid_json", "An event must be a JSON object.")
    if path[0] in _EXPECTED and kind != "missing":
        return Rejected("invalid_field", f"{path[0]}: must be {_EXPECTED[str(path[0])]}.")
    code = {"missing": "missing_field", "too_long": "too_large", "string_too_long": "too_large"}
    return Rejected(code.get(kind, "invalid_field"), f"{'.'.join(map(str, path))}: {first['msg']}.")
