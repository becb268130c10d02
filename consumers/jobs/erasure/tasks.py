"""The erasures that the archiver has read and not yet finished. They are kept in the archive."""

from collections.abc import Iterable

import msgspec
from xxhash import xxh3_128_hexdigest

from consumers.archive import Archive
from consumers.history.links import Claim
from consumers.worker.control import Erasure

PENDING = "pending_erasure"
"""The kind of the documents that hold tasks. They name players only by digests."""


class Request(msgspec.Struct, frozen=True, tag=True):
    """An erasure that the archiver has read."""

    erasure: Erasure
    shard: int
    received: int


class LateClaim(msgspec.Struct, frozen=True, tag=True):
    """A claim that is dated before its account's erasure, and arrived after it."""

    claim: Claim
    erased_until: int


class WaitingLink(msgspec.Struct, frozen=True, tag=True):
    """An accepted link that conflicts with an older one, which a pending erasure may be about to end."""

    claim: Claim


Task = Request | LateClaim | WaitingLink
_decode_task = msgspec.msgpack.Decoder(Task).decode


def add_tasks(archive: Archive, tasks: Iterable[Task]) -> None:
    """Store tasks durably. Adding the same ones again changes nothing."""
    if values := {xxh3_128_hexdigest(value): value for value in map(msgspec.msgpack.encode, tasks)}:
        archive.documents.update(PENDING, values)


def read_tasks(archive: Archive) -> dict[str, Task]:
    """Return the unfinished tasks by their keys."""
    return {key: _decode_task(value) for key, value in archive.documents.items(PENDING)}
