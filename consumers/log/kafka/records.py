"""Our records in Kafka's record batch format, version 2.

Fetched bytes are read here, not by kafka-python, because every event passes through: its reader builds two objects
for each, and stops for good at a header whose name is not UTF-8.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple, get_args

from kafka.record.util import calc_crc32c, decode_varint

from consumers.log import Entry, Origin, Record, RecordKind
from consumers.log.kafka.codecs import TooLarge, decompress
from schemas import limits
from schemas.errors import OnemoreError, Unavailable
from schemas.times import YEAR_5000

KIND_HEADER = "onemore-kind"
ORIGIN_HEADER = "onemore-origin"

_KIND_NAME, _ORIGIN_NAME = KIND_HEADER.encode(), ORIGIN_HEADER.encode()
_KINDS: dict[bytes, RecordKind] = {kind.encode(): kind for kind in get_args(RecordKind)}
_ORIGIN, _STEP_ORIGIN = Struct(">iqqq"), Struct(">iqqqq")

# Base offset, length, leader epoch, magic, CRC, attributes, last offset delta, max timestamp, producer id, count.
_BATCH = Struct(">qiibIhi8xqq6xi")
_LENGTH_FROM, _CRC_FROM = 12, 21
_CODEC, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_FETCH_BYTES = 128 * 2**20
_RECORD_BYTES = 120
"""About what a record takes in memory beside its value."""


@dataclass
class Allowance:
    """The bytes that one fetch may still unpack, over all partitions. Batches beyond it are fetched again."""

    left: int = _FETCH_BYTES


class Fetched(NamedTuple):
    records: list[Record]
    position: int
    leader_epoch: int


def headers(entry: Entry) -> list[tuple[str, bytes]]:
    """Return an entry's Kafka headers. A plain event has none, so it looks just as a backend's does."""
    found = [] if entry.kind == "event" else [(KIND_HEADER, entry.kind.encode())]
    if origin := entry.origin:
        found.append((ORIGIN_HEADER, _STEP_ORIGIN.pack(*origin) if origin.lineage else _ORIGIN.pack(*origin[:-1])))
    return found


def decode(
    data: bytes, start: int, aborted: Iterable[tuple[int, int]], source: str, allowance: Allowance | None = None
) -> Fetched:
    """Decode the committed records from offset `start` in one partition's part of a fetch, whose last batch may be cut
    off.

    `aborted` gives the first offset and the producer id of each aborted transaction. A batch that the broker has
    damaged or has not dated ends the result, and is an error once it comes first, because its records may be sound. A
    batch that its producer made unreadable becomes one rejection. `source` names the partition in those messages.
    """
    records: list[Record] = []
    position, leader_epoch, at = start, -1, 0
    upcoming = sorted(aborted, reverse=True)
    aborting = set()
    allowance = allowance or Allowance()
    while at + _BATCH.size <= len(data) and allowance.left > 0:
        base, length, epoch, magic, crc, flags, last, time, producer, count = _BATCH.unpack_from(data, at)
        if (end := at + _LENGTH_FROM + length) > len(data):
            break
        intact = magic == 2 and end >= at + _BATCH.size and calc_crc32c(data[at + _CRC_FROM : end]) == crc
        intact = intact and base >= 0 <= last and position <= base + last < 2**62 and -1 <= time < YEAR_5000 // 1000
        if not intact or not flags & (_LOG_APPEND_TIME | _CONTROL):
            if position > start:
                break
            raise _dated_by_producer(source, start) if intact else _damaged(source, start)
        while upcoming and upcoming[-1][0] <= base + last:
            aborting.add(upcoming.pop()[1])
        if flags & _CONTROL:
            aborting.discard(producer)
        elif not (flags & _TRANSACTIONAL and producer in aborting):
            received, where = max(time, 0) * 1000, f"The batch at offset {base} of {source}"
            try:
                if count > limits.RECORDS_PER_BATCH:
                    raise TooLarge
                body = decompress(flags & _CODEC, data[at + _BATCH.size : end], limits.UNPACKED_BATCH_BYTES)
                allowance.left -= len(body) + max(count, 0) * _RECORD_BYTES
                batch = _unpack(body, count, base, last, received)
            except TooLarge:
                allowance.left -= limits.UNPACKED_BATCH_BYTES
                batch = [_rejection(base + last, received, count, "too_large", _too_large(where))]
            except MemoryError:
                raise  # It says nothing about the batch.
            except Exception:  # Each codec has errors of its own.
                batch = [_rejection(base + last, received, count, "invalid_batch", _malformed(where))]
            records += batch if base >= start else [record for record in batch if record.offset >= start]
        position, leader_epoch, at = base + last + 1, epoch, end
    return Fetched(records, position, leader_epoch)


def _unpack(data: bytes, count: int, base: int, last: int, received: int) -> list[Record]:
    """Decode the records of a batch.

    Numbers are zigzag varints. Those of one or two bytes are read in line, to save a call.

    The length of a null, -1, is stored as 1, so the shift reads it as 0.
    """
    records = []
    at, previous = 0, -1
    for _ in range(min(count, len(data))):
        while data[at] > 127:  # the record's length
            at += 1
        at += 2  # and its attributes
        while data[at] > 127:  # the producer's timestamp
            at += 1

        if (low := data[at + 1]) < 128:
            delta = low >> 1
            at += 2
        elif (high := data[at + 2]) < 128:
            delta = (low - 128 >> 1) + (high << 6)
            at += 3
        else:
            delta, at = decode_varint(data, at + 1)

        if (low := data[at]) < 128:  # the key
            at += 1 + (low >> 1)
        else:
            size, at = decode_varint(data, at)
            at += size

        if (low := data[at]) < 128:
            size = low >> 1
            at += 1
        elif (high := data[at + 1]) < 128:
            size = (low - 128 >> 1) + (high << 6)
            at += 2
        else:
            size, at = decode_varint(data, at)
        if not previous < delta <= last:
            raise ValueError("offsets are out of order")
        end, previous = at + size, delta
        record = Record(base + delta, received, data[at:end])
        records.append(record)
        at = _read_headers(data, end, record) if data[end] else end + 1
    if at != len(data):
        raise ValueError("the records do not fill the batch")
    return records


def _read_headers(data: bytes, at: int, record: Record) -> int:
    """Give the record its kind and origin, and pass over every header that is not a well-formed one of ours."""
    count, at = decode_varint(data, at)
    for _ in range(min(count, len(data))):
        size, at = decode_varint(data, at)
        name = data[at : at + size]
        size, at = decode_varint(data, at + size)
        end = at + max(size, 0)
        if name == _KIND_NAME and data[at:end] in _KINDS:
            record.kind = _KINDS[data[at:end]]
        elif name != _ORIGIN_NAME and name.startswith(b"onemore-"):
            record.foreign = data[at:end].decode(errors="replace")
        elif name == _ORIGIN_NAME and size in (_ORIGIN.size, _STEP_ORIGIN.size):
            origin = Origin(*(_ORIGIN if size == _ORIGIN.size else _STEP_ORIGIN).unpack_from(data, at))
            if origin.partition >= 0 and 0 <= origin.received < YEAR_5000 and -1 <= origin.previous < origin.offset:
                record.origin = origin
        at = end
    return at


def _rejection(offset: int, received: int, count: int, code: str, message: str) -> Record:
    """Return a record that stands in for a whole batch, in the form of the rejections that ingest writes to the log."""
    value = {"code": code, "message": message, "count": min(max(count, 1), 2**30)}
    return Record(offset, received, json.dumps(value).encode(), "rejection")


def _too_large(where: str) -> str:
    return (
        f"{where} unpacks to more than {limits.UNPACKED_BATCH_BYTES >> 20} MiB or {limits.RECORDS_PER_BATCH:,} "
        "records, so none of it was read. Lower the producer's batch size, and send its events again."
    )


def _malformed(where: str) -> str:
    return (
        f"{where} passes its checksum but cannot be unpacked into records, so its producer wrote it wrongly. Check "
        "that producer's Kafka client and compression, and send its events again."
    )


def _dated_by_producer(source: str, offset: int) -> OnemoreError:
    return OnemoreError(
        f"At offset {offset}, {source} holds records that their producer dated, so a wrong clock could change what "
        "counts as late. They were written while message.timestamp.type was CreateTime. Set it to LogAppendTime, "
        "delete the records up to the last of those (kafka-delete-records.sh) and run `onemore rebuild --force`."
    )


def _damaged(source: str, offset: int) -> OnemoreError:
    return Unavailable(
        f"At offset {offset}, {source} holds a batch that has a malformed header or fails its checksum. If this "
        "lasts, the broker's disk is damaged: move the partition's leader to another replica."
    )
