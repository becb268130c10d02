"""The log, which carries records durably until the workers and the archiver have read them.

Two back ends, `embedded` and `kafka`, keep the contract below. Every method may raise `Unavailable`, and none blocks
for more than about ten seconds beyond its own timeout, unless the operator has raised Kafka's request timeout.
"""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import msgspec

from schemas.errors import OnemoreError

RecordKind = Literal["event", "rejection", "traits", "tick", "erasure", "link"]
"""What a record's value holds. A record that a backend wrote straight to Kafka is an event."""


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


class Record(msgspec.Struct, gc=False):
    offset: int
    received: int
    """When the log took it, in microseconds. Kafka gives whole milliseconds, by its broker's clock."""
    value: bytes
    """Empty for a Kafka record with a null value."""
    kind: RecordKind = "event"
    origin: Origin | None = None
    foreign: str = ""
    """What another release marked the record with, as the back end stores it. Only migrations know what it means."""


class Batch(NamedTuple):
    partition: int
    records: list[Record]
    """The records are in order of offset. Offsets have gaps, and a batch may be empty when it only steps over one."""
    position: int
    """Where to resume after this batch."""

    def has_more_than_ticks(self) -> bool:
        return any(record.kind != "tick" for record in self.records)


class OffsetRange(NamedTuple):
    start: int
    """Where a store that has read nothing should begin. Above 0 once old records have been deleted."""
    end: int
    """A reader that has been given every record now readable reaches this position."""


class LogTrimmed(OnemoreError):
    """The log has deleted records that a reader has not read."""


def outran(partition: int, start: int, position: int) -> LogTrimmed:
    return LogTrimmed(
        f"Partition {partition} of the log now starts at offset {start}, past the stored position {position}: its "
        "retention deleted records that Redis lacks, because no worker ran for that long or because Redis lost its "
        "data. Run `onemore rebuild` to load them from the archive."
    )


class Reader(Protocol):
    """A reader of the log, for use by one thread."""

    def poll(self, timeout: float, limit: int) -> list[Batch]:
        """Give up to about `limit` records in all, one batch per partition, or nothing after `timeout` seconds.

        Before the first records of a newly owned partition, ask `resume` where to start, on this thread. If `resume`
        raises, let that through and ask again at the next poll. Raise `LogTrimmed` if the log no longer holds that
        position, and `OnemoreError` if it is no longer the same log. After `Unavailable`, the next poll carries on from
        the same place.

        A rebalance asks `resume` again for every partition, even those that were owned before it.
        """

    def owned(self) -> frozenset[int]:
        """Return the partitions that are being read now."""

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


class Log(LogWriter, Protocol):
    """A game's log of events. It is safe to share between threads."""

    identity: str
    """Differs for a log that was deleted and made again."""

    def offset_ranges(self) -> dict[int, OffsetRange]:
        """Return the offsets of every partition, including those that were added since the log was opened."""

    def reader(self, resume: Callable[[int], int], *, shared: bool = True) -> Reader:
        """Open a reader.

        Shared readers divide the partitions among them. Any other reads them all, and disturbs nobody.
        """

    def close(self) -> None: ...
