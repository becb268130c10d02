"""Kafka's record batches, damaged before and after their checksums were made."""

from collections import Counter

from consumers.log import Entry, Origin
from consumers.log.kafka.records import decode, headers
from schemas.errors import OnemoreError
from tests.consumers.log.test_kafka_records import batch, plain, sealed
from tests.fuzz.mutation import damaged, rounds

ROWS = [
    (0, 0, b"p", b'{"player_id": "p", "name": "play"}', []),
    (1, 9, None, b"x" * 70, headers(Entry(0, b"", kind="link", origin=Origin(1, 5, 9, 4, 7)))),
    (70, 0, b"k" * 70, None, [("trace", None)]),
]


def test_a_damaged_batch_is_read_in_order_or_refused_and_spoils_none_before_it():
    first, sound, outcomes = plain(9, b"a"), [batch(10, ROWS, codec) for codec in (0, 0, 0, 1, 2, 3, 4)], Counter()
    for seed, chance in rounds(8000):
        data = damaged(chance.choice(sound), chance)
        data = sealed(data) if seed % 4 else data
        assert decode(first + data, 9, [], "a test").records[0].value == b"a", seed
        try:
            records, position, _ = decode(data, 10, [], "a test")
        except OnemoreError:
            outcomes["refused"] += 1
            continue
        offsets = [9, *(record.offset for record in records), position]
        assert offsets == sorted(set(offsets)), seed
        assert position < 2**63, seed
        assert all(0 <= record.received < 2**58 for record in records), seed
        if records:
            outcomes["rejected" if b"invalid_batch" in records[0].value else "read"] += 1
    assert min(outcomes["read"], outcomes["rejected"], outcomes["refused"]) > 500
