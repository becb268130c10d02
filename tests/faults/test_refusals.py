"""Where going on would silently spoil the state, Onemore stops with the cause and a remedy that works."""

import json

import pytest
from kafka import TopicPartition

from consumers.log.kafka.log import KafkaLog
from tests.faults.rig import SHARDS, assert_same, stops
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("kafka")


def contents(rig, redis):
    """Every key but those that expire by themselves, and the ends of the topic if there is one."""
    keys = [key for key in redis.client.keys("*") if redis.client.ttl(key) == -1]
    ends = None
    if rig.topic in rig.admin.list_topics():
        ends = (log := KafkaLog(rig.env["ONEMORE_KAFKA"], rig.name, None)).offset_ranges()
        log.close()
    return {key: redis.client.dump(key) for key in keys}, ends


def refused(rig, redis, *arguments, saying, expect=1):
    before = contents(rig, redis)
    done = rig.run(*arguments, expect=expect)
    assert all(words in done.stderr for words in saying), done.stderr
    assert done.stdout == ""
    assert contents(rig, redis) == before


def history(rig):
    path = rig.folder / "history.jsonl"
    path.write_bytes(b"\n".join(line.value for line in rig.story.acts[-1] if line.sound))
    return path


def test_an_evicting_redis_is_refused(rig, own_redis):
    worker = rig.start("worker")
    rig.tell(3)
    own_redis.client.config_set("maxmemory-policy", "allkeys-lru")
    stops(worker, saying=["evicts keys", "allkeys-lru", "Set it to noeviction"])

    # Only keys with an expiry are evicted now, so the test chooses the victim.
    own_redis.client.expire(victim := own_redis.client.keys("*:p:*")[0], 1000)
    own_redis.client.config_set("maxmemory-policy", "volatile-lru", "maxmemory", 1)
    eventually(lambda: not own_redis.client.exists(victim), "the eviction")
    own_redis.client.config_set("maxmemory", 0)
    refused(rig, own_redis, "serve", "--port", 0, saying=["volatile-lru", "Set it to noeviction", "onemore rebuild"])

    own_redis.client.config_set("maxmemory-policy", "noeviction")
    rig.rebuild()
    rig.assert_as_rebuilt()


def test_retention_that_passes_the_workers_loses_nothing_and_passing_the_archiver_is_refused(rig, own_redis):
    rig.tell_here(2)
    rig.send([line for line in rig.next_act() if not line.astray])
    rig.send([line._replace(astray=0) for line in rig.story.acts[2] if line.astray])
    rig.pipeline.archive()
    rig.delete_records()
    status = rig.run("status", "--json")
    assert "The log no longer holds records that the state in Redis lacks" in status.stderr
    assert_same(rig.state(), {part: rig.story.untrained[3][part] for part in ("players", "counts", "totals", "ids")})

    # The other partitions have records that could be processed, and must not be.
    rig.send(rig.next_act())
    rig.admin.delete_records({TopicPartition(rig.topic, 0): rig.log.offset_ranges()[0].end})
    refused(rig, own_redis, "serve", "--port", 0, saying=["past the stored position", "retention", "onemore rebuild"])
    refused(rig, own_redis, "rebuild", saying=["before they were archived", "retention.ms", "rebuild --force"])

    rig.rebuild("--force")
    found, kept, whole = rig.state(), rig.story.untrained[3], rig.story.untrained[4]
    assert kept["counts"]["applied"] < found["counts"]["applied"] < whole["counts"]["applied"]
    assert kept["players"].keys() < found["players"].keys()


def test_a_deleted_or_re_created_topic_is_refused_and_a_forced_rebuild_keeps_the_archive(rig, own_redis):
    rig.tell_here(2)
    worker = rig.start("worker")
    rig.tell()
    rig.admin.delete_topics([rig.topic])
    stops(worker, saying=["was deleted", "`onemore rebuild --force`"])
    refused(rig, own_redis, "status", saying=["has no topic", "`onemore rebuild --force`"])
    assert rig.topic not in rig.admin.list_topics()

    rig.open()
    rig.send(rig.next_act())
    refused(rig, own_redis, "import", history(rig), saying=["re-created", "`onemore rebuild --force`"])
    refused(rig, own_redis, "rebuild", saying=["filled from another log", "--force"])

    rig.rebuild("--force")
    rig.tell_here()
    rig.assert_as_without_faults()


def test_another_definition_is_refused_and_a_rebuild_under_it_carries_running_processes_along(rig, own_redis):
    right = rig.definition.read_text()
    rig.definition.write_text(right.replace('churn_after = "7d"', 'churn_after = "2d"'))
    rig.tell_here(2)
    refused(rig, own_redis, "serve", "--port", 0, saying=["another game definition", "churn_after", "onemore rebuild"])

    rig.rebuild()
    rig.hold_rebuilds()
    service = rig.start()
    rig.tell()
    assert service.read("/v1/risk/p1")["churn_after"] == "2d"
    rig.definition.write_text(right)
    with rig.under_load():
        rig.rebuild()
        rig.hold_rebuilds()
    assert service.read("/v1/risk/p1")["churn_after"] == "7d"
    rig.assert_goes_on_after_a_rebuild()


def test_the_store_and_not_the_partitions_decides_the_number_of_shards(rig, own_redis):
    """With another number, a worker would forward records to wrong homes, from where they would count again."""
    rig.tell_here(2)
    refused(rig, own_redis, "rebuild", "--shards", 2, saying=["--shards is 2", f"has {SHARDS}"], expect=2)

    rig.admin.create_partitions({rig.topic: SHARDS + 2})
    eventually(lambda: len(rig.log.offset_ranges()) == SHARDS + 2, "the new partitions")
    own_redis.client.flushall()
    assert json.loads(rig.run("status", "--json").stdout)["counts"].items() <= rig.story.trained[2]["counts"].items()
    assert rig.store.shards == SHARDS
    rig.tell_here()
    rig.assert_as_without_faults()


def test_kafka_with_redis_needs_an_archive(rig, own_redis):
    rig.env["ONEMORE_ARCHIVE"] = ""
    refused(rig, own_redis, "serve", "--port", 0, saying=["--archive must be given"], expect=2)
