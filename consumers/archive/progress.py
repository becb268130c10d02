"""How far the archive has come. Every process reads this record, so this module loads no large library."""

import msgspec


class RemovedSpan(msgspec.Struct, frozen=True):
    """The import numbered `batch` removed events dated from `first` to `last`."""

    batch: int
    first: int
    last: int


class Progress(msgspec.Struct, frozen=True):
    """How far `events` has come. It is committed together with the rows, and none of its counts ever falls."""

    batch: int = 0
    """The number of the last commit that added or replaced rows. Numbers rise, but an import skips many."""
    imports: int = 0
    """The number of commits that did not come through the log."""
    log: str = ""
    """The identity of the log that the positions belong to."""
    positions: dict[int, int] = {}
    """The offset at which the archiver goes on in each partition of the log."""
    ticked: dict[int, int] = {}
    """The time of the last tick that was archived from each partition, or the later watermark of a rebuild."""
    applied: int = 0
    duplicate: int = 0
    rejected: dict[str, int] = {}
    """Counts by code. Rows that a tombstone stopped are counted under `erased`."""
    late: int = 0
    """The number of applied rows that came too late for the live player."""
    unknown_fields: dict[str, int] = {}
    replaced: int = 0
    """The number of applied rows that imports have since removed."""
    removals: tuple[RemovedSpan, ...] = ()
    purged: int = 0
    """No file holds a row that is covered by the erasures up to this sequence number."""
    baseline: int | None = None
    """If the archive has a baseline of players, it covers the rows of the batches up to this one."""
    roleless: int = 0
    """The rows of the batches up to this one were sent before a guest could be told from an account."""
