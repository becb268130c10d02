"""The records in the log that are not events. They are JSON, and only Onemore's own processes write them."""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from consumers.log import Entry, Record, RecordKind
from consumers.log.partitioning import DIGEST_BYTES, owning_shard
from consumers.players.timeline import NEVER, WHOLE_GAME, Gap, Shortfall
from schemas import limits
from schemas.errors import Rejected
from schemas.events import STORED_ID_CHARACTERS, Properties, Role, check_player_id
from schemas.times import MINUTE, YEAR_2000, YEAR_5000, format_time, from_datetime

# A backend may mark any record as one of these, so each field is held to what the worker can store and show.
_StorableTime = Annotated[int, Meta(ge=0, lt=YEAR_5000)]
_Generation = Annotated[int, Meta(ge=0, le=2**40)]
_ShardCount = Annotated[int, Meta(ge=1, le=2**20)]
_Digest = Annotated[bytes, Meta(min_length=DIGEST_BYTES, max_length=DIGEST_BYTES)]
_FIRST, _LAST = from_datetime(datetime.min), from_datetime(datetime.max)  # noqa: DTZ901


class Tick(Struct, frozen=True):
    """A record that moves the watermark. The trainer's clock writes one to every shard."""

    time: _StorableTime
    shards: _ShardCount
    generation: _Generation = 0
    """The generation whose gaps it carries. A later generation has found its own, and passes over this tick."""
    gaps: tuple[Gap, ...] = ()
    """The gaps in the feed, but for those that ended before `too_late_until`."""
    hold: _StorableTime | None = None
    """Learning must not pass this time, because a gap may turn out to have begun there."""
    shortfalls: tuple[Shortfall, ...] = ()

    def __post_init__(self) -> None:
        for gap in self.gaps:
            times = _FIRST <= gap.start <= _LAST and (_FIRST <= gap.end <= _LAST or gap.end == NEVER)
            if not (times and gap.segment >= WHOLE_GAME and max(abs(gap.expected), abs(gap.observed)) < 2**53):
                raise ValueError("A gap is out of range")
        for each in self.shortfalls:
            times = all(
                0 <= time < YEAR_5000 for time in (each.start, each.found, 0 if each.end == NEVER else each.end)
            )
            if not (times and max(abs(each.expected), abs(each.observed)) < 2**53):
                raise ValueError("A shortfall is out of range")


class Erasure(Struct, frozen=True, omit_defaults=True):
    """A record that erases one id. The API and the archiver log one for each of a player's ids."""

    player: _Digest
    """The digest of the id's plain spelling, so that the record needs no erasing itself."""
    time: _StorableTime
    guest: bool = False
    """Erase the guest of this spelling, whether that is the twin or has the plain id, and never the account."""


class Traits(Struct, frozen=True, omit_defaults=True):
    """A record of segment values that came without play."""

    player_id: str
    time: Annotated[int, Meta(ge=YEAR_2000, lt=YEAR_5000)]
    traits: Properties
    role: Role = "account"

    def __post_init__(self) -> None:
        check_player_id(self.player_id)


class RejectionRecord(Struct, frozen=True):
    """A record that stands for an event which was rejected before the log, so that the counts include it."""

    code: Annotated[str, Meta(pattern=r"\A[a-z0-9_]{1,64}\Z")]
    message: str
    text: str = ""
    player_id: Annotated[str, Meta(max_length=STORED_ID_CHARACTERS)] | None = None
    count: Annotated[int, Meta(ge=1, le=2**30)] = 1
    account: _Digest | msgspec.UnsetType = msgspec.UNSET
    """If this replaced a record of an erased account, its digest. A worker must still tell it from its guest twin."""

    @classmethod
    def of(cls, error: Rejected, text: bytes, player_id: str | None) -> "RejectionRecord":
        """Describe a rejection, with its message and the event's text cut to the stored length."""
        excerpt = text[: 4 * limits.REJECTION_CHARACTERS].decode(errors="backslashreplace")
        message = error.message.encode(errors="backslashreplace").decode()[: limits.REJECTION_CHARACTERS]
        return cls(error.code, message, excerpt[: limits.REJECTION_CHARACTERS], player_id)

    def entry(self, shards: int) -> Entry:
        """Address this record to its player's shard, so that an erasure of the player finds it."""
        return Entry(
            owning_shard(self.player_id, shards) if self.player_id else 0, encode(self), self.player_id, "rejection"
        )


ERASED = RejectionRecord("erased", "player_id: this player was erased, and the event is from before that.")

encode = msgspec.json.Encoder().encode
Control = Tick | Erasure | Traits | RejectionRecord
_SHAPES = {"tick": Tick, "erasure": Erasure, "traits": Traits, "rejection": RejectionRecord}
_DECODERS = {kind: msgspec.json.Decoder(shape).decode for kind, shape in _SHAPES.items()}


def decode(kind: RecordKind, value: bytes) -> Control:
    """Decode a control record of the given kind. Raise Rejected if it is too large or malformed."""
    # Compression lets a larger record into the topic, but it could not be forwarded to another shard.
    if len(value) > limits.EVENT_BYTES:
        raise Rejected("too_large", f"A record marked as {kind} is over {limits.EVENT_BYTES:,} bytes.")
    if kind not in _DECODERS:
        raise Rejected("invalid_control", f"Onemore writes no records that are marked as {kind}.")
    try:
        return _DECODERS[kind](value)  # type: ignore[no-any-return]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Rejected(
            "invalid_control", f"A record is marked as {kind}, but cannot be read as one: {error}."
        ) from None


def decode_record(record: Record, partition: int, shards: int) -> Control:
    """Decode a control record, and also reject a tick that no process of this store can have written."""
    item = decode(record.kind, record.value)
    if isinstance(item, Tick) and (fault := _why_not_ours(item, record, partition, shards)):
        raise Rejected("invalid_control", f"A tick {fault}")
    return item


def _why_not_ours(tick: Tick, record: Record, partition: int, shards: int) -> str | None:
    if tick.shards != shards:
        return f"was written for {tick.shards} shards, and this store has {shards}. Find what wrote it."
    if not 0 < tick.time <= record.received + MINUTE:
        return f"is dated after its receipt at {format_time(record.received)}. Check the machines' clocks."
    return f"is in partition {partition}, which is not a shard." if partition >= shards else None


def tick_entries(tick: Tick) -> list[Entry]:
    """Return a copy of the tick for each shard."""
    return [Entry(shard, encode(tick), kind="tick") for shard in range(tick.shards)]
