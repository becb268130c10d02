"""The records in the log that are not events. They are JSON, and only Onemore's own processes write them."""

from datetime import datetime
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType
from msgspec.structs import replace

from consumers.log import Entry, Record, RecordKind
from consumers.log.partitioning import DIGEST_BYTES, owning_shard, shard_at
from consumers.players.timeline import NEVER, WHOLE_GAME, Gap
from schemas import limits
from schemas.events import STORED_ID_CHARACTERS, Event, Properties, Role, check_player_id
from schemas.problems import Rejected
from schemas.times import MINUTE, SECOND, YEAR_2000, YEAR_5000, format_time, from_datetime

# A backend may mark any record as one of these, so each field is held to what the worker can store and show.
_StorableTime = Annotated[int, Meta(ge=0, lt=YEAR_5000)]
_Epoch = Annotated[int, Meta(ge=0, le=2**40)]
_ShardCount = Annotated[int, Meta(ge=1, le=2**20)]
_Positions = dict[Annotated[int, Meta(ge=0, le=2**20)], Annotated[int, Meta(ge=0, lt=2**62)]]
_Digest = Annotated[bytes, Meta(min_length=DIGEST_BYTES, max_length=DIGEST_BYTES)]
_Address = Annotated[bytes, Meta(min_length=4 + DIGEST_BYTES, max_length=4 + DIGEST_BYTES)]
_OTHER_IDS = Meta(max_length=10 * limits.GUESTS)
"""Each of a player's ids costs an erasure record that lists all the others, so a long list would flood the log."""
_FIRST, _LAST = from_datetime(datetime.min), from_datetime(datetime.max)  # noqa: DTZ901


class Tick(Struct, frozen=True):
    """Says that time has passed. Written to every shard."""

    time: _StorableTime
    shards: _ShardCount
    epoch: _Epoch
    gaps: tuple[Gap, ...] = ()
    """All but those that ended before what has settled."""
    hold: _StorableTime | None = None
    """Where a gap may turn out to have begun."""
    learns: bool = True
    """An import's last tick only moves the clock, so that where it ends changes no model. See `learns_to_the_end`."""
    fresh_since: int | UnsetType = UNSET
    """Only a tick of format 1 has it. That knew no gaps, so it cannot be replayed."""
    roles_since: _StorableTime = 0
    """The store's own, so that it is known again if Redis loses it."""

    def __post_init__(self) -> None:
        for gap in self.gaps:
            times = _FIRST <= gap.start <= _LAST and (_FIRST <= gap.end <= _LAST or gap.end == NEVER)
            if not (times and gap.segment >= WHOLE_GAME and max(abs(gap.expected), abs(gap.observed)) < 2**53):
                raise ValueError("A gap is out of range")


class RebuildMark(Struct, frozen=True):
    """Says that state follows from the records before `cut` in order of event time. Written to every partition."""

    epoch: _Epoch
    shards: _ShardCount
    cut: _Positions
    time: _StorableTime
    """When the rebuild ran. Whatever came before it and is dated long after it was dated by a wrong clock."""
    clock: _StorableTime = 0
    """The clock ends here, unless there is later play."""
    files_until: _StorableTime = 0
    """Files hold all events before this time, in place of any that the log holds before `files_from`."""
    files_from: _Positions = {}
    roles_since: _StorableTime = 0
    """As in a tick."""


FIRST_MARK = 1
"""The epoch of the mark that a tick of format 1 stands for."""


class Erasure(Struct, frozen=True, omit_defaults=True):
    player: _Digest
    """The digest of the id's plain spelling, so that the record needs no erasing itself."""
    time: _StorableTime
    pending: Annotated[tuple[_Address, ...], _OTHER_IDS] = ()
    """The addresses of the player's other guests, who are erased next."""
    done: Annotated[tuple[_Digest, ...], _OTHER_IDS] = ()
    """The digests of the `qualified_id`s that were erased before."""
    guest: bool = False
    """Erase the guest of this spelling, whether that is the twin or has the plain id, and never the account."""
    account: bool = False
    """The spelling was an account's at the time. A rebuild says so, because it erases before it takes any event."""


class Traits(Struct, frozen=True, omit_defaults=True):
    """Segment values that came without play."""

    player_id: str
    time: Annotated[int, Meta(ge=YEAR_2000, lt=YEAR_5000)]
    traits: Properties
    role: Role = "account"

    def __post_init__(self) -> None:
        check_player_id(self.player_id)


def without_role(sent: Event | Traits) -> Event | Traits:
    """Return a record as releases before 2.0 meant it, when one spelling was always one player."""
    if isinstance(sent, Traits):
        return replace(sent, role="unknown")
    return replace(sent, role="unknown", guest_id=None if sent.guest_id == sent.player_id else sent.guest_id)


class RejectionRecord(Struct, frozen=True):
    """What was rejected on its way in, so that the counts include it."""

    code: Annotated[str, Meta(pattern=r"\A[a-z0-9_]{1,64}\Z")]
    message: str
    text: str = ""
    player_id: Annotated[str, Meta(max_length=STORED_ID_CHARACTERS)] | None = None
    count: Annotated[int, Meta(ge=1, le=2**30)] = 1
    account: _Digest | UnsetType = UNSET
    """For what replaces an erased account's record: its digest, so that a replay still tells it from its guest twin."""

    @classmethod
    def of(cls, error: Rejected, text: bytes, player_id: str | None) -> "RejectionRecord":
        excerpt = text[: 4 * limits.REJECTION_CHARACTERS].decode(errors="backslashreplace")
        message = error.message.encode(errors="backslashreplace").decode()[: limits.REJECTION_CHARACTERS]
        return cls(error.code, message, excerpt[: limits.REJECTION_CHARACTERS], player_id)

    def entry(self, shards: int) -> Entry:
        return Entry(
            owning_shard(self.player_id, shards) if self.player_id else 0, encode(self), self.player_id, "rejection"
        )


ERASED = RejectionRecord("erased", "player_id: this player was erased, and the event is from before that.")

encode = msgspec.json.Encoder().encode
Control = Tick | RebuildMark | Erasure | Traits | RejectionRecord
_SHAPES = {"tick": Tick, "mark": RebuildMark, "erasure": Erasure, "traits": Traits, "rejection": RejectionRecord}
_DECODERS = {kind: msgspec.json.Decoder(shape).decode for kind, shape in _SHAPES.items()}


def decode(kind: RecordKind, value: bytes) -> Control:
    """Raises Rejected."""
    # Compression lets a larger record into the topic, but it could not be forwarded to another shard.
    if len(value) > limits.EVENT_BYTES:
        raise Rejected("too_large", f"A record marked as {kind} is over {limits.EVENT_BYTES:,} bytes.")
    try:
        return _DECODERS[kind](value)  # type: ignore[no-any-return]
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise Rejected("invalid_control", f"A record marked as {kind} is not one: {error}.") from None


def decode_record(record: Record, partition: int, shards: int) -> Control:
    """As `decode`, and also raises Rejected for a tick or a mark that no process of this store can have written."""
    item = decode(record.kind, record.value)
    if isinstance(item, Tick | RebuildMark) and (fault := _why_not_ours(item, record, partition, shards)):
        raise Rejected("invalid_control", f"A {record.kind} {fault}")
    return item


def _why_not_ours(item: Tick | RebuildMark, record: Record, partition: int, shards: int) -> str | None:
    if item.shards != shards:
        return (
            f"was written for {item.shards} shards, and this store has {shards}. Find what wrote it. If another "
            f"machine's store shares this topic, run `onemore rebuild --shards {item.shards}` here."
        )
    if not 0 < item.time <= record.received + MINUTE:
        return f"is dated after its receipt at {format_time(record.received)}. Check the machines' clocks."
    # Imports and rebuilds count on from the highest epoch. This bound grows with time, so they always have room.
    if item.epoch > record.received // SECOND:
        return f"has the epoch {item.epoch}, which no series of imports and rebuilds can have reached."
    if isinstance(item, Tick):
        return f"is in partition {partition}, which is not a shard." if partition >= shards else None
    if any(shard not in item.cut for shard in range(shards)) or item.cut.get(partition, 0) > record.offset:
        return "does not cut every shard at an offset before its own."
    return None


def erasure_entry(address: bytes, erasure: Erasure, shards: int) -> Entry:
    return Entry(shard_at(address, shards), encode(erasure), kind="erasure")


def tick_entries(tick: Tick) -> list[Entry]:
    return [Entry(shard, encode(tick), kind="tick") for shard in range(tick.shards)]
