"""Our reader of Kafka's record format, against kafka-python's writer."""

import json
import tracemalloc

import pytest
from cramjam import snappy
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.util import calc_crc32c

from consumers.log import Entry, Origin, Record
from consumers.log.kafka.records import KIND_HEADER, ORIGIN_HEADER, Allowance, decode, headers
from schemas import limits
from schemas.errors import Unavailable

NOW = 1_772_366_400_000


class Builder(DefaultRecordBatchBuilder):
    def _get_attributes(self, *arguments):
        return super()._get_attributes(*arguments) | self.TIMESTAMP_TYPE_MASK


def batch(base, rows, codec=0):
    """Rows are (offset delta, age, key, value, headers)."""
    builder = Builder(2, codec, False, -1, -1, -1, 2**30)
    for number, (delta, age, *rest) in enumerate(rows):
        builder.append(delta, NOW - age if number else NOW, *rest)
    return base.to_bytes(8) + bytes(builder.build()[8:])


def plain(base, *values):
    return batch(base, [(delta, 0, None, value, []) for delta, value in enumerate(values)])


def sealed(data):
    return data[:8] + max(len(data) - 12, 0).to_bytes(4) + data[12:17] + calc_crc32c(data[21:]).to_bytes(4) + data[21:]


def holding(body, codec, count=1):
    """A batch at offset 1 with a sound header and checksum, and any body."""
    header = bytearray(plain(1, b"")[:61])
    header[22] |= codec
    header[57:] = count.to_bytes(4)
    return sealed(bytes(header) + body)


def rejection_between_two_sound_batches(data):
    records, position, _ = decode(plain(0, b"before") + data + plain(9, b"after"), 0, [], "a test")
    before, rejected, after = records
    assert (before.value, rejected.kind, after.value, position) == (b"before", "rejection", b"after", 10)
    return json.loads(rejected.value)


# Varints grow by a byte at 64 and at 8,192.
EDGES = st.sampled_from([0, 1, 63, 64, 65, 127, 128, 8191, 8192, 20_000])
BLOBS = st.none() | st.binary(max_size=9) | EDGES.map(lambda size: b"\xfe" * size)
HEADERS = st.lists(st.tuples(st.text(max_size=70), BLOBS), max_size=2)
ROWS = st.dictionaries(EDGES, st.tuples(st.integers(0, NOW), BLOBS, BLOBS, HEADERS), min_size=1, max_size=6)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(ROWS, st.integers(0, 4))
def test_any_batch_is_read_as_it_was_written(rows, codec):
    rows = [(delta, *row) for delta, row in sorted(rows.items())]
    records, position, _ = decode(batch(2**40, rows, codec), 2**40, [], "a test")
    assert records == [Record(2**40 + delta, NOW * 1000, value or b"") for delta, _, _, value, _ in rows]
    assert position == records[-1].offset + 1


def test_a_fetch_may_start_inside_a_batch_and_end_anywhere():
    first, second = plain(10, b"a", b"b"), plain(12, b"c")
    for cut in range(len(second)):
        assert decode(first + second[:cut], 11, [], "a test")[:2] == ([Record(11, NOW * 1000, b"b")], 12)


def test_a_damaged_batch_is_refused_once_those_before_it_are_read():
    damaged = plain(1, b"good").replace(b"good", b"gold")
    assert decode(plain(0, b"a") + damaged, 0, [], "a test").position == 1
    with pytest.raises(Unavailable, match="checksum"):
        decode(damaged, 1, [], "a test")


@pytest.mark.parametrize(
    "malformed",
    [
        [(KIND_HEADER, None)],
        [(KIND_HEADER, b"\xff")],
        [(KIND_HEADER, b"news")],
        [(ORIGIN_HEADER, None)],
        [(ORIGIN_HEADER, b"short")],
        [(ORIGIN_HEADER, b"\xff" * 28)],
        headers(Entry(0, b"", origin=Origin(0, 5, 0, 5))),
    ],
)
def test_malformed_headers_of_ours_leave_a_plain_event(malformed):
    data = batch(0, [(0, 0, None, b"a", malformed), (1, 0, None, b"b", [(KIND_HEADER, b"tick")])])
    found = [(each.value, each.kind, each.origin) for each in decode(data, 0, [], "a test").records]
    assert found == [(b"a", "event", None), (b"b", "tick", None)]


@pytest.mark.parametrize("codec", [1, 2, 3, 4], ids=["gzip", "snappy", "lz4", "zstd"])
def test_a_batch_that_unpacks_past_the_limit_is_rejected_without_being_unpacked(codec, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BATCH_BYTES", 2**20)
    bomb = batch(1, [(delta, 0, None, bytes(2**23), []) for delta in range(3)], codec)
    tracemalloc.start()
    try:
        rejection = rejection_between_two_sound_batches(bomb)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (rejection["code"], rejection["count"]) == ("too_large", 3)
    assert peak < 2**23


@pytest.mark.parametrize(
    ("data", "code"),
    [
        (holding(b"\xff\xff\xff\xff\x07\x00", 2), "too_large"),  # a snappy block that claims 2 GiB
        (holding(b"", 0, count=2_000_000), "too_large"),
        *((holding(b"not records at all", codec), "invalid_batch") for codec in range(8)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_batch_that_its_producer_made_unreadable_is_rejected(data, code):
    rejection = rejection_between_two_sound_batches(data)
    assert rejection["code"] == code
    assert "The batch at offset 1 of a test" in rejection["message"]


def test_snappy_is_read_without_the_java_clients_framing():
    data = holding(bytes(snappy.compress_raw(plain(1, b"bare")[61:])), 2)
    assert decode(data, 1, [], "a test").records == [Record(1, NOW * 1000, b"bare")]


def test_one_fetch_unpacks_a_bounded_amount_over_all_partitions_and_leaves_the_rest():
    data = b"".join(batch(base, [(0, 0, None, bytes(2**20), [])], 4) for base in range(10))
    allowance = Allowance(3 * 2**20)
    assert [decode(data, 0, [], "a test", allowance).position for _ in range(2)] == [3, 0]
