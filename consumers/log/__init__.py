"""The log: the one record of what happened, from which all other state follows.

Two back ends, `embedded` and `kafka`, keep the contract below. Every method may raise `Unavailable`, and none blocks
for more than about ten seconds beyond its own timeout, unless the operator has raised Kafka's request timeout.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import msgspec

from schemas.problems import Problem

RecordKind = Literal["event", "rejection", "traits", "tick", "erasure", "link", "mark"]
"""What a record's value holds. A record that a backend wrote straight to Kafka is an event."""
Source = Literal["live", "import", "backfill"]
"""A backfill is history that reaches behind the clock. Workers pass over it, and a rebuild sorts it into its place."""


class Origin(NamedTuple):
    """Where a forwarded record was first written."""

    partition: int
    offset: int
    received: int
    previous: int
    """The offset of the last record that this partition forwarded to the same shard, or -1."""
    lineage: int = 0
    """For a step of a link, which state wrote it. 0 for a record that holds for every state."""


class Entry(msgspec.Struct, gc=False):
    """A record to be written."""

    partition: int
    value: bytes
    player_id: str | None = None
    """The `qualified_id` under which `redact` finds the record. Kafka's key is its plain spelling."""
    kind: RecordKind = "event"
    origin: Origin | None = None
    source: Source = "live"


class Record(msgspec.Struct, gc=False):
    offset: int
    received: int
    """When the log took it, in microseconds. Kafka gives whole milliseconds, by its broker's clock."""
    value: bytes
    """Empty for a Kafka record with a null value."""
    kind: RecordKind = "event"
    origin: Origin | None = None
    source: Source = "live"


class Batch(NamedTuple):
    partition: int
    records: list[Record]
    """In order of offset. Offsets have gaps, and a batch may be empty when it only steps over one."""
    position: int
    """Where to resume after this batch."""


class OffsetRange(NamedTuple):
    start: int
    """Where a store that has read nothing should begin. Above 0 once Kafka's retention has deleted records."""
    end: int
    """A reader that has been given every record now readable reaches this position."""


def outran(partition: int, start: int, position: int) -> Problem:
    return Problem(
        f"Partition {partition} of the log now starts at offset {start}, past the stored position {position}: Kafka "
        "deleted records that the store lacks, because no worker ran for longer than the retention or because Redis "
        "lost its data. Raise the topic's retention.ms. Then restore a recent backup of Redis, or run "
        "`onemore rebuild FILE…` with an export of the history, or `onemore rebuild --force` to do without it."
    )


class Reader(Protocol):
    """Used by one thread."""

    def poll(self, timeout: float, limit: int) -> list[Batch]:
        """Give up to about `limit` records in all, one batch per partition, or nothing after `timeout` seconds.

        Before the first records of a newly owned partition, ask `resume` where to start, on this thread. If `resume`
        raises, let that through and ask again at the next poll. Raise `Problem` if the log no longer holds that
        position, or is no longer the same log. After `Unavailable`, the next poll carries on from the same place.

        A rebalance asks `resume` again for every partition, even those that were owned before it.
        """

    def owned(self) -> frozenset[int]:
        """The partitions that are being read now."""

    def rewind(self) -> None:
        """Forget every position and all read-ahead, and ask `resume` again for each partition."""

    def report(self, positions: dict[int, int]) -> None:
        """Publish positions for outside lag tools, at a later poll. Never waits and never raises."""

    def close(self) -> None: ...


class LogWriter(Protocol):
    """All that a shard needs of the log."""

    def append(self, entries: Sequence[Entry]) -> None:
        """Return only once every entry is durable, in order within each partition.

        After `Unavailable`, any of them may have been written.
        """

    def redact(self, partition: int, player: bytes, offsets: OffsetRange, replacement: bytes) -> None:
        """Where the log can be rewritten, turn the records in `offsets` of the player with this digest into rejections
        with this value, and leave no trace of what they held.

        That covers the events, traits, rejections and link steps that were appended with their `player_id`. It may be
        repeated, and takes time in proportion to the extent.
        """

    def rewrite(self, text: bytes, until: int, edit: Callable[[RecordKind, bytes], bytes]) -> None:
        """Where the log can be rewritten, edit each value that holds `text` and was received by `until`, and leave no
        trace of the old one. An edit keeps the length. It may be repeated, and searches the whole log."""


class Log(LogWriter, Protocol):
    """Safe to share between threads."""

    identity: str
    """Differs for a log that was deleted and made again."""

    def offset_ranges(self) -> dict[int, OffsetRange]:
        """Every partition, those added since the log was opened too."""

    def reader(self, resume: Callable[[int], int], *, shared: bool = True) -> Reader:
        """Shared readers divide the partitions among them; any other reads them all and disturbs nobody."""

    def close(self) -> None: ...
