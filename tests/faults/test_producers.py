"""Backends that write straight to the topic, each in its own way."""

from collections import Counter
from contextlib import closing
from pathlib import Path

import confluent_kafka
import pytest
from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from consumers.log.partitioning import owning_shard
from schemas.events import spelling_of
from tests.faults.rig import SHARDS, assert_same
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("kafka")


def last_day(rig):
    """Send the next act but for its last day's sound events, and give those."""
    lines = rig.next_act()
    last_tick = max(at for at, line in enumerate(lines) if line.kind == "tick")
    rig.send([line for at, line in enumerate(lines) if at < last_tick or not line.sound])
    # A backend keys a guest's record by the id as it sends it.
    return [line._replace(player=spelling_of(line.player)) for line in lines[last_tick:] if line.sound]


def by_kafka_python(rig, lines, *, keyed=True, **options):
    """Gives the partition of each."""
    with closing(KafkaProducer(bootstrap_servers=rig.env["ONEMORE_KAFKA"], **options)) as producer:
        sent = [producer.send(rig.topic, line.value, line.player.encode() if keyed else None) for line in lines]
        return [each.get(30).partition for each in sent]


def by_confluent(rig, lines, **options):
    producer, found = confluent_kafka.Producer({"bootstrap.servers": rig.env["ONEMORE_KAFKA"], **options}), {}
    for at, line in enumerate(lines):
        producer.produce(rig.topic, line.value, line.player, on_delivery=lambda _, m, at=at: found.update({at: m}))
    assert producer.flush(30) == 0
    return [found[at].partition() for at in range(len(lines))]


def away(lines, partitions):
    return sum(
        partition != owning_shard(line.player, SHARDS) for line, partition in zip(lines, partitions, strict=True)
    )


def codecs(broker, rig):
    """The numbers of the codecs that the broker's own files show."""
    found = set()
    for segment in broker.folder.glob(f"data/{rig.topic}-*/*.log"):
        data, at = segment.read_bytes(), 0
        while at < len(data):
            found.add(data[at + 22] & 7)
            at += 12 + int.from_bytes(data[at + 8 : at + 12])
    return found


def test_one_players_events_count_once_from_every_client_codec_and_partition(rig, broker):
    rig.tell_here(2)
    rig.start("worker")

    lines = last_day(rig)
    python, confluent, java, keyless = shares = [lines[start::4] for start in range(4)]
    assert set.intersection(*({line.player for line in share} for share in shares))
    assert not away(python, by_kafka_python(rig, python, compression_type="gzip", linger_ms=100))
    assert away(confluent, by_confluent(rig, confluent, **{"compression.type": "zstd"}))
    assert away(keyless, by_kafka_python(rig, keyless, keyed=False))
    text = "".join(f"{line.player}\t{line.value.decode()}\n" for line in java)
    broker.java(Path(__file__).with_name("Send.java"), broker.servers, rig.topic, stdin=text)
    rig.assert_as_without_faults()
    assert codecs(broker, rig) >= {1, 2, 3, 4}  # Onemore's own is lz4.

    rig.admin.create_partitions({rig.topic: SHARDS + 3})
    eventually(lambda: len(rig.log.offset_ranges()) == SHARDS + 3, "the new partitions")
    lines = last_day(rig)
    assert max(by_kafka_python(rig, lines)) >= SHARDS
    rig.assert_as_without_faults()

    lines = last_day(rig)
    with closing(KafkaProducer(bootstrap_servers=broker.servers, transactional_id=rig.topic)) as producer:
        producer.init_transactions()
        for end in (producer.abort_transaction, producer.commit_transaction, producer.abort_transaction):
            producer.begin_transaction()
            sent = [producer.send(rig.topic, line.value, line.player.encode()) for line in lines]
            offsets = {each.get(30).partition: each.get().offset for each in sent}
            end()
    offset_ranges = rig.log.offset_ranges
    eventually(lambda: all(offset_ranges()[each].end > last for each, last in offsets.items()), "the last markers")
    rig.assert_as_without_faults()
    with closing(KafkaConsumer(bootstrap_servers=broker.servers, isolation_level="read_uncommitted")) as consumer:
        partition, offset = offsets.popitem()
        consumer.assign([place := TopicPartition(rig.topic, partition)])
        consumer.seek(place, offset)
        assert next(consumer).value in {line.value for line in lines}

    rig.tell()
    rig.assert_as_without_faults()


def test_poison_records_are_counted_and_spoil_nothing(rig, broker):
    poison = [
        (b"\xff", []),
        (None, []),
        (b"[" * 100_000, []),
        (b'{"player_id": "p1", "name": "attempt", "other": ' + b"[" * 3_000, []),
        (b'{"player_id": "p1", "name": "attempt"}{"player_id": "p1", "name": "attempt"}', []),
        (b'{"player_id": "p1", "name": "attempt", "time": "2569-03-01"}', []),
        (b'{"player_id": "\\ud800", "name": "attempt"}', []),
        (b'{"player_id": "p1", "name": "%b"}' % (b"x" * 950_000), []),
        (b"{}", [("onemore-origin", b"short")]),
        (b"{}", [("onemore-kind", b"erasure")]),
        (b'{"time":9e99}', [("onemore-kind", b"tick")]),
        (b'{"time":4000000000000000,"shards":4,"generation":1}', [("onemore-kind", b"tick")]),
    ]
    rig.start("worker")
    rig.tell()
    with rig.under_load(), closing(KafkaProducer(bootstrap_servers=broker.servers)) as producer:
        for partition in range(SHARDS):
            for value, headers in poison:
                producer.send(rig.topic, value, b"\xff", headers, partition).get(30)
    rig.drain()
    rig.tell()

    found, wanted = rig.state(), rig.story.untrained[rig.told]
    assert_same(found, {part: value for part, value in wanted.items() if part != "counts"})
    more = {name: found["counts"][name] - wanted["counts"][name] for name in ("received", "applied", "rejected")}
    assert more == {"received": SHARDS * len(poison), "applied": 0, "rejected": SHARDS * len(poison)}
    reasons = Counter(found["counts"]["by_reason"]) - Counter(wanted["counts"]["by_reason"])
    assert reasons["invalid_control"] == SHARDS * 3
