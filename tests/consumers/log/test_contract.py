"""What both back ends promise."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import get_args

import pytest

from consumers.log import Entry, OffsetRange, Origin, RecordKind
from schemas import limits
from schemas.errors import OnemoreError, Unavailable
from tests.consumers.log.reading import next_batches, read_to_end, values
from tests.support.needs import eventually


def numbered(partition, count, start=0):
    return [Entry(partition, b"%d" % number) for number in range(start, start + count)]


def test_records_come_back_as_written_with_their_time_of_receipt(open_log, open_reader):
    log = open_log()
    origins = [None, Origin(3, 0, 1_772_366_400_000_000, -1), Origin(0, 2**40, 5, 2**40 - 1)]
    entries = [
        Entry(1, b"\xff\0" + kind.encode(), "pé", kind, origin) for kind in get_args(RecordKind) for origin in origins
    ]
    entries += [Entry(1, b""), Entry(1, b"x" * limits.EVENT_BYTES, "😀" * limits.ID_CHARACTERS)]
    before = time.time()
    log.append([])
    log.append(entries)
    after = time.time()
    records = read_to_end(log, open_reader(log))[1]
    assert [(r.value, r.kind, r.origin) for r in records] == [(e.value, e.kind, e.origin) for e in entries]
    assert [record.offset for record in records] == list(range(len(entries)))
    assert all(before - 0.001 <= record.received / 1e6 <= after for record in records)


def test_a_log_keeps_its_identity_records_and_partitions(open_log):
    first = open_log(3)
    first.append(numbered(0, 2) + numbered(2, 5))
    again = open_log(7)
    assert again.identity == first.identity
    assert again.offset_ranges() == {0: OffsetRange(0, 2), 1: OffsetRange(0, 0), 2: OffsetRange(0, 5)}


def test_those_who_create_a_log_at_once_get_the_same_one(open_log):
    with ThreadPoolExecutor(4) as pool:
        assert len({log.identity for log in pool.map(open_log, [2] * 4)}) == 1


def test_threads_append_at_once_each_in_its_own_order(open_log, open_reader):
    log = open_log()

    def write(thread):
        for start in range(0, 400, 20):
            log.append(numbered(0, 20, thread * 1000 + start))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    records = read_to_end(log, open_reader(log))[0]
    numbers = [int(value) for value in values(records)]
    assert sorted(numbers, key=lambda number: number // 1000) == [t * 1000 + n for t in range(4) for n in range(400)]
    assert [record.received for record in records] == sorted(record.received for record in records)


def test_a_large_append_keeps_its_order(open_log, open_reader):
    log = open_log()
    entries = [Entry(number % 2, b"%300d" % number, f"p{number % 97}") for number in range(12_000)]
    log.append(entries)
    records = read_to_end(log, open_reader(log), limit=700)
    assert [values(records[0]), values(records[1])] == [values(entries[::2]), values(entries[1::2])]


def test_polls_keep_to_the_limit_and_starve_no_partition(open_log, open_reader):
    log = open_log()
    log.append(numbered(0, 100) + numbered(1, 100))
    reader = open_reader(log)
    seen = []
    for _ in range(4):
        batches = next_batches(reader, limit=10)
        assert sum(len(batch.records) for batch in batches) == 10
        assert len({batch.partition for batch in batches}) == len(batches)
        assert all(batch.position == batch.records[-1].offset + 1 for batch in batches)
        seen += [batch.partition for batch in batches]
    assert set(seen) == {0, 1}


def test_a_waiting_poll_returns_with_a_new_record_or_at_its_timeout(open_log, open_reader):
    log = open_log()
    reader = open_reader(log)
    start = time.monotonic()
    assert reader.poll(0.2, 10) == []
    assert time.monotonic() - start >= 0.2
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(reader.poll, 40, 10)
        log.append([Entry(1, b"new")])
        assert values(waiting.result(timeout=20)[0].records) == [b"new"]


@pytest.mark.parametrize("shared", [True, False])
def test_reading_starts_where_resume_says_and_again_after_a_rewind(open_log, open_reader, shared):
    log = open_log(1)
    log.append(numbered(0, 50))
    answers = [30, 7, 45]
    reader = open_reader(log, lambda _: answers.pop(0), shared)
    assert values(next_batches(reader, limit=2)[0].records) == [b"30", b"31"]
    reader.report({0: 32})
    assert values(next_batches(reader, limit=1)[0].records) == [b"32"]
    for first in (b"7", b"45"):
        reader.rewind()
        assert values(next_batches(reader, limit=1)[0].records) == [first]


def test_a_failure_of_resume_comes_through_and_it_is_asked_again(open_log, open_reader):
    log = open_log()
    log.append(numbered(0, 5) + numbered(1, 5))
    failures = [Unavailable("Redis is down")]

    def resume(partition):
        if partition == 1 and failures:
            raise failures.pop()
        return 3

    reader = open_reader(log, resume, shared=True)
    with pytest.raises(Unavailable, match="Redis is down"):
        next_batches(reader)
    records = read_to_end(log, reader)
    assert values(records[0]) == values(records[1]) == [b"3", b"4"]


def test_a_position_past_the_end_is_a_problem_every_time(open_log, open_reader):
    log = open_log(1)
    log.append(numbered(0, 5))
    reader = open_reader(log, lambda _: 6)
    for _ in range(2):
        with pytest.raises(OnemoreError, match="onemore rebuild") as raised:
            next_batches(reader)
        assert not isinstance(raised.value, Unavailable)


def test_shared_readers_divide_the_partitions_and_take_over(open_log, open_reader):
    log = open_log(4)
    stored = dict.fromkeys(range(4), 0)
    readers = [open_reader(log, stored.get, shared=True) for _ in range(2)]
    seen = []

    def work(until):
        for batch in (batch for reader in readers for batch in reader.poll(0, 100)):
            seen.extend((batch.partition, record.offset) for record in batch.records)
            stored[batch.partition] = batch.position
        return len(seen) >= until and sorted(p for reader in readers for p in reader.owned()) == [0, 1, 2, 3]

    eventually(lambda: work(0), "every partition to have one owner")
    log.append([entry for partition in range(4) for entry in numbered(partition, 3)])
    eventually(lambda: work(12), "the first records")
    assert sorted(read_to_end(log, open_reader(log))) == [0, 1, 2, 3]

    readers.sort(key=lambda reader: len(reader.owned()))
    readers.pop().close()
    log.append([entry for partition in range(4) for entry in numbered(partition, 3)])
    eventually(lambda: work(24), "the other reader to take over")
    assert sorted(seen) == [(partition, offset) for partition in range(4) for offset in range(6)]
