"""Reads a log once through, outside any consumer group."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from typing import Annotated

import msgspec

from consumers.log import Batch, Log, OffsetRange

_AGREEING = 3


class _Sharded(msgspec.Struct):
    shards: Annotated[int, msgspec.Meta(ge=1, le=2**20)]


def read_ranges(log: Log, ranges: Mapping[int, OffsetRange]) -> Iterator[Batch]:
    """Yield the records in these ranges of these partitions."""
    starts = {partition: offsets.end for partition, offsets in log.offset_ranges().items()}
    starts |= {partition: offsets.start for partition, offsets in ranges.items()}
    ends = {partition: end for partition, (start, end) in ranges.items() if start < end}
    if not ends:
        return
    with closing(log.reader(lambda partition: starts.get(partition, 0), shared=False)) as reader:
        while ends:
            for partition, records, position in reader.poll(1, 10_000):
                if (end := ends.get(partition)) is not None:
                    yield Batch(partition, [each for each in records if each.offset < end], min(position, end))
                    if position >= end:
                        del ends[partition]


def logged_shards(log: Log) -> int | None:
    """Return the number of shards that the log was written for, if it holds a tick. A topic may have grown since.

    It is the number that the first few agree on, so that one forged record cannot decide it.
    """
    ranges, votes = log.offset_ranges(), Counter[int]()
    for shards in _stated_shards(log, ranges[0]):
        if shards <= len(ranges):
            votes[shards] += 1
            if votes[shards] == _AGREEING:
                break
    return max(votes, key=lambda shards: (votes[shards], shards), default=None)


def _stated_shards(log: Log, offsets: OffsetRange) -> Iterator[int]:
    for batch in read_ranges(log, {0: offsets}):
        for record in (record for record in batch.records if record.kind == "tick"):
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                yield msgspec.json.decode(record.value, type=_Sharded).shards
