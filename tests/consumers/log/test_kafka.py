"""What is particular to Kafka, on a real broker."""

import logging
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from kafka import KafkaAdminClient, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType

from consumers.log import Entry, OffsetRange
from consumers.log.kafka.log import KafkaLog
from consumers.log.kafka.publisher import Publisher
from consumers.log.kafka.records import KIND_HEADER
from schemas.errors import OnemoreError, Unavailable
from tests.consumers.log.reading import next_batches, read_to_end, values
from tests.support.broker import PASSWORD, USER, cluster
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.fixture
def topic(game_name):
    return f"onemore.{game_name}.events"


@pytest.fixture
def admin(broker, closed_later):
    return closed_later(KafkaAdminClient(bootstrap_servers=broker.servers))


@pytest.fixture
def backend(broker, closed_later):
    return lambda **options: closed_later(KafkaProducer(bootstrap_servers=broker.servers, **options))


def configuration(admin, topic):
    found = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])["topic"][topic]
    return {name: config["value"] for name, config in found.items()}


def lasting_problem(match, use):
    with pytest.raises(OnemoreError, match=match) as raised:
        use()
    assert not isinstance(raised.value, Unavailable)
    return str(raised.value)


@pytest.mark.parametrize(("retention", "milliseconds"), [("36h", "129600000"), ("forever", "-1")])
def test_the_topic_is_created_as_set(open_kafka, kafka_settings, admin, topic, retention, milliseconds):
    kafka_settings(retention=retention, replication=1)
    open_kafka()
    wanted = {"message.timestamp.type": "LogAppendTime", "cleanup.policy": "delete", "retention.ms": milliseconds}
    assert wanted.items() <= configuration(admin, topic).items()


@pytest.mark.parametrize(("retention", "segment"), [("30d", 86_400_000), ("15h", 1_800_000), ("365d", 86_400_000)])
def test_segments_are_short_beside_the_retention(open_kafka, kafka_settings, admin, topic, retention, segment):
    kafka_settings(retention=retention)
    open_kafka()
    found = configuration(admin, topic)
    assert (found["segment.ms"], found["min.insync.replicas"]) == (str(segment), "1")


def test_three_brokers_give_each_topic_three_replicas_with_two_in_sync(
    kafka_programs, kafka_settings, closed_later, tmp_path, game_name, topic
):
    kafka_settings(request_timeout="30s")  # Three brokers on one machine are slow to start.
    with cluster(tmp_path) as nodes:
        servers = ",".join(node.servers for node in nodes)
        admin = closed_later(KafkaAdminClient(bootstrap_servers=servers))
        eventually(lambda: len(admin.describe_cluster()["brokers"]) == 3, "three brokers")
        closed_later(KafkaLog(nodes[0].servers, game_name, 2)).append([Entry(0, b"x")])
        closed_later(Publisher(servers, "messages")).publish([("p", b"x", {})])
        for found in admin.describe_topics([topic, "messages"]):
            assert {len(partition["replica_nodes"]) for partition in found["partitions"]} == {3}
            wanted = {"min.insync.replicas": "2", "retention.ms": "2592000000", "segment.ms": "86400000"}
            assert wanted.items() <= configuration(admin, found["name"]).items()
        admin.close()


def test_a_write_waits_for_a_slow_broker_as_long_as_the_request_timeout_allows(open_kafka, kafka_settings, broker):
    kafka_settings(request_timeout="30s")
    log = open_kafka(1)
    log.append([Entry(0, b"before")])
    broker.process.send_signal(signal.SIGSTOP)
    resume = threading.Timer(9, broker.process.send_signal, [signal.SIGCONT])  # past the default's eight seconds
    resume.start()
    try:
        log.append([Entry(0, b"during")])
    finally:
        resume.join()

    def offset_ranges():
        with suppress(Unavailable):  # The broker has missed its heartbeats, and may lead nothing for a moment.
            return log.offset_ranges()

    assert eventually(offset_ranges, "the partition to have a leader") == {0: OffsetRange(0, 2)}


def test_a_small_batch_that_unpacks_past_the_limit_is_stepped_over(open_kafka, open_reader, backend, topic):
    log, producer = open_kafka(1), backend(compression_type="gzip", max_request_size=2**27)
    producer.send(topic, bytes(65 * 2**20)).get(60)
    producer.send(topic, b"good").get(10)
    rejected, good = read_to_end(log, open_reader(log))[0]
    assert (rejected.kind, good.value) == ("rejection", b"good")
    assert b"more than 64 MiB" in rejected.value


def test_settings_that_the_broker_refuses_are_named(open_kafka, open_reader, kafka_settings):
    kafka_settings(replication=3)
    lasting_problem("ONEMORE_KAFKA_REPLICATION", open_kafka)
    kafka_settings(replication=1, session_timeout="1d")
    reader = open_reader(open_kafka(), shared=True)
    lasting_problem("ONEMORE_KAFKA_SESSION_TIMEOUT", lambda: next_batches(reader))


@pytest.mark.parametrize(
    ("configs", "remedy"),
    [
        ({}, "message.timestamp.type=LogAppendTime"),
        ({"message.timestamp.type": "LogAppendTime", "cleanup.policy": "compact"}, "cleanup.policy=delete"),
        ({"message.timestamp.type": "LogAppendTime", "max.message.bytes": "500000"}, "max.message.bytes=1048576"),
    ],
)
def test_an_unfit_topic_is_refused_with_the_remedy(open_kafka, admin, topic, configs, remedy):
    admin.create_topics({topic: {"num_partitions": 1, "configs": configs}}, wait_for_metadata=True)
    before = configuration(admin, topic)
    lasting_problem(f"--add-config {remedy}", open_kafka)
    assert configuration(admin, topic) == before


def test_a_producer_never_chooses_the_time_of_receipt(open_kafka, open_reader, admin, backend, topic):
    log, producer = open_kafka(1), backend()

    def dated_by_producer():
        return producer.send(topic, b"x", timestamp_ms=10**12).get(10).timestamp == 10**12

    assert not dated_by_producer()
    admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, {"message.timestamp.type": "CreateTime"})])
    eventually(dated_by_producer, "the change to take effect")
    reader = open_reader(log)
    assert all(abs(record.received / 1e6 - time.time()) < 600 for record in next_batches(reader)[0].records)
    for _ in range(2):
        lasting_problem("CreateTime", lambda: next_batches(reader))


def test_every_codec_and_poison_records_are_read(open_kafka, open_reader, backend, topic):
    class NotUtf8(str):
        def encode(self, *_):
            return b"\xff"

    log = open_kafka(1)
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        backend(compression_type=codec).send(topic, codec.encode() * 100).get(10)
    producer = backend()
    producer.send(topic, b"\xff")
    producer.send(topic, None, key=b"null")
    producer.send(topic, b"odd", headers=[(NotUtf8("x"), b""), ("traceparent", b"00"), (KIND_HEADER, b"?")])
    producer.send(topic, b"good").get(10)
    records = read_to_end(log, open_reader(log))[0]
    assert values(records) == [codec.encode() * 100 for codec in codecs] + [b"\xff", b"", b"odd", b"good"]
    assert {record.kind for record in records} == {"event"}


def test_only_committed_transactions_are_read_and_markers_are_stepped_over(open_kafka, open_reader, backend, topic):
    log, producer = open_kafka(1), backend(transactional_id=topic)
    producer.init_transactions()

    def transaction(value):
        producer.begin_transaction()
        producer.send(topic, value).get(10)

    transaction(b"aborted")
    log.append([Entry(0, b"between")])
    assert log.offset_ranges() == {0: OffsetRange(0, 0)}
    reader = open_reader(log)
    assert reader.poll(0.3, 10) == []
    producer.abort_transaction()
    transaction(b"committed")
    producer.commit_transaction()
    transaction(b"aborted too")
    producer.abort_transaction()
    eventually(lambda: log.offset_ranges()[0].end == 7, "the last marker")
    assert values(read_to_end(log, reader)[0]) == [b"between", b"committed"]
    assert next_batches(open_reader(log, lambda _: 5)) == [(0, [], 7)]


def test_added_partitions_are_noticed(open_kafka, open_reader, admin, topic):
    log = open_kafka(1)
    log.append([Entry(0, b"old")])
    readers = [open_reader(log, {0: 1, 1: 0}.get, shared) for shared in (True, False)]
    eventually(lambda: all(reader.poll(0, 1) == [] and reader.owned() for reader in readers), "the first partition")
    admin.create_partitions({topic: 2})
    eventually(lambda: len(log.offset_ranges()) == 2, "the second partition")
    log.append([Entry(1, b"new")])
    for reader in readers:
        assert [(batch.partition, values(batch.records)) for batch in next_batches(reader)] == [(1, [b"new"])]


def test_busy_readers_that_never_wait_in_poll_split_the_partitions(open_kafka, open_reader):
    log = open_kafka(4)
    readers = [open_reader(log, shared=True) for _ in range(2)]
    eventually(lambda: [reader.poll(0, 1) or len(reader.owned()) for reader in readers] == [2, 2], "an even split")
    assert readers[0].owned() | readers[1].owned() == {0, 1, 2, 3}


def test_positions_are_reported_to_kafka_and_never_read_from_it(open_kafka, open_reader, admin, topic, game_name):
    log, group, place = open_kafka(1), f"onemore.{game_name}.workers", TopicPartition(topic, 0)
    log.append([Entry(0, b"%d" % number) for number in range(5)])
    admin.alter_group_offsets(group, {place: OffsetAndMetadata(4, "", -1)})
    reader = open_reader(log, shared=True)
    assert len(read_to_end(log, reader)[0]) == 5
    reader.report({0: 2})
    eventually(lambda: reader.poll(0, 1) or admin.list_group_offsets(group)[group][place].offset == 2, "the report")


def test_a_position_that_retention_has_passed_is_a_problem(open_kafka, open_reader, admin, topic):
    log = open_kafka(1)
    log.append([Entry(0, b"x")] * 10)
    admin.delete_records({TopicPartition(topic, 0): 6})
    assert log.offset_ranges() == {0: OffsetRange(6, 10)}
    reader = open_reader(log, lambda _: 5, shared=True)
    lasting_problem("starts at offset 6, past the stored position 5.*retention", lambda: next_batches(reader))


def test_nothing_is_read_from_a_re_created_topic(open_kafka, open_reader, admin, topic):
    log = open_kafka(1)
    log.append([Entry(0, b"old")])
    reader = open_reader(log, shared=True)
    next_batches(reader)
    admin.delete_topics([topic])
    eventually(lambda: topic not in admin.list_topics(), "the deletion")
    again = open_kafka(1)
    again.append([Entry(0, b"new")] * 5)
    assert again.identity != log.identity
    for use in (lambda: next_batches(reader), lambda: next_batches(reader), log.offset_ranges):
        lasting_problem("deleted and created again.*onemore rebuild", use)


def test_a_record_that_is_too_large_spoils_no_other(open_kafka):
    log = open_kafka(1)
    lasting_problem("1 MiB", lambda: log.append([Entry(0, bytes(2**21))]))
    log.append([Entry(0, b"x")])
    assert log.offset_ranges() == {0: OffsetRange(0, 1)}


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_sasl_over_tls_works_and_logs_no_password(open_kafka, open_reader, kafka_settings, broker, caplog, mechanism):
    caplog.set_level(logging.DEBUG)
    kafka_settings(security_protocol="SASL_SSL", ca_file=broker.certificate, sasl_mechanism=mechanism, username=USER)
    kafka_settings(password=f"not-{PASSWORD}")
    refusal = lasting_problem("ONEMORE_KAFKA_USERNAME", lambda: open_kafka(servers=broker.secure_servers))
    kafka_settings(password=PASSWORD)
    log = open_kafka(servers=broker.secure_servers)
    log.append([Entry(0, b"private")])
    assert values(read_to_end(log, open_reader(log, shared=True))[0]) == [b"private"]
    assert "kafka" in caplog.text
    assert PASSWORD not in caplog.text + refusal


def test_a_client_certificate_works(open_kafka, open_reader, kafka_settings, broker):
    kafka_settings(security_protocol="SSL", ca_file=broker.certificate)
    kafka_settings(cert_file=broker.certificate, key_file=broker.key)
    log = open_kafka(servers=broker.mutual_servers)
    log.append([Entry(0, b"x" * 100_000)] * 20)
    assert len(read_to_end(log, open_reader(log))[0]) == 20


def test_an_untrusted_broker_is_refused_with_the_cause_and_no_thread_is_left(open_kafka, kafka_settings, broker):
    kafka_settings(request_timeout="1s")
    kafka_settings(security_protocol="SASL_SSL", username=USER, password=PASSWORD)
    threads = set(threading.enumerate())
    with pytest.raises(Unavailable, match="certificate verify failed"):
        open_kafka(servers=broker.secure_servers)
    assert set(threading.enumerate()) <= threads


def test_all_is_unavailable_while_the_broker_is_down_and_works_when_it_is_back(open_kafka, open_reader, broker):
    log, idle = open_kafka(1), open_kafka(1)
    log.append([Entry(0, b"before")])
    stored = {0: 0}
    reader = open_reader(log, stored.get, shared=True)
    stored[0] = next_batches(reader)[0].position

    broker.kill()
    uses = [lambda: log.append([Entry(0, b"during")])] * 3
    uses += [lambda: idle.append([Entry(0, b"during")]), log.offset_ranges, open_kafka, lambda: reader.poll(60, 1)]
    with ThreadPoolExecutor(len(uses)) as pool:
        for attempt in [pool.submit(use) for use in uses]:
            assert isinstance(attempt.exception(timeout=20), Unavailable)
    reader.report(stored)

    broker.start()
    log.append([Entry(0, b"after")])
    idle.append([Entry(0, b"after")])
    assert values(read_to_end(log, reader)[0]) == [b"after", b"after"]
