"""The records that releases 1.0 and 1.1 wrote to the log, where they differ from today's."""

from contextlib import suppress
from typing import Annotated, Literal, TypeVar

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from consumers.log import Log, Record
from consumers.log.partitioning import DIGEST_BYTES
from consumers.log.reading import read_ranges
from schemas.events import Name
from schemas.times import YEAR_5000

T = TypeVar("T")

# A backend could mark any record as one of these, so each field is held to what can be stored.
_Time = Annotated[int, Meta(ge=0, lt=YEAR_5000)]
_Address = Annotated[bytes, Meta(min_length=4 + DIGEST_BYTES, max_length=4 + DIGEST_BYTES)]

Marking = Literal["", "mark", "import", "backfill"]
_MARKINGS: dict[str, Marking] = {
    # Kafka had these words in headers. The embedded log had a code for marks, and added 16 or 32 to a kind's code.
    "mark": "mark",
    "import": "import",
    "backfill": "backfill",
    "9": "mark",
    **{str(code): "import" for code in range(16, 32)},
    **{str(code): "backfill" for code in range(32, 48)},
}


class OldTick(Struct):
    time: _Time
    epoch: int
    fresh_since: int | UnsetType = UNSET
    """Only a tick of release 1.0 has this."""


class Mark(Struct):
    """Release 1.1 wrote one to every partition when a rebuild had read the log up to `cut`."""

    epoch: int
    shards: int
    cut: dict[int, int]
    time: _Time
    clock: _Time = 0
    files_until: _Time = 0
    """Files hold all play before this time, in place of any that the log holds before the offsets `files_from`."""
    files_from: dict[int, int] = {}


class OldErasure(Struct):
    player: Annotated[bytes, Meta(min_length=DIGEST_BYTES, max_length=DIGEST_BYTES)]
    time: _Time
    pending: tuple[_Address, ...] = ()
    """The addresses of the player's other ids, which were to be erased next."""


class CarriedLink(Struct, array_like=True):
    """A link that a rebuild copied from the store into a log which no longer showed how it was made."""

    guest: Name
    account: Name
    round: int
    time: _Time


def marking_of(record: Record) -> Marking:
    """Say whether a record is a mark, or was written by an import or for a rebuild. A backfill waited for a rebuild."""
    return _MARKINGS.get(record.foreign, "")


def decoded(record: Record, shape: type[T]) -> T | None:
    """Return a record's value, or None if it does not have this shape."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return msgspec.json.decode(record.value, type=shape)
    return None


def has_old_records(log: Log) -> bool:
    """Say whether a log was begun by an older release. Its first tick tells, if no import's record comes before it."""
    for batch in read_ranges(log, {0: log.offset_ranges()[0]}):
        for record in batch.records:
            if marking_of(record):
                return True
            if record.kind == "tick":
                return decoded(record, OldTick) is not None
    return False
