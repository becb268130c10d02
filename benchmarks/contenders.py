"""The contenders that run in Onemore's own environment. `python -m benchmarks.contenders NAME` runs one on a job."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import redis
from kafka import KafkaConsumer, TopicPartition

from benchmarks import testbed
from benchmarks.job import SHARDS, Job, Result, Stopwatch, Totals, answer, definition, id_hash, update
from benchmarks.meters import peak_megabytes
from consumers.history import update_parts
from consumers.jobs.ranker import Ranker
from consumers.jobs.system import System
from consumers.log.kafka.log import KafkaLog
from consumers.players.player import pack, unpack_player
from consumers.players.rules import Rules
from consumers.store.players import all_players
from consumers.store.totals import read_totals
from consumers.worker import control
from consumers.worker.loop import BATCH, Worker
from schemas.errors import Rejected
from schemas.events import parse_event
from schemas.times import DAY
from service.bootstrap.roles import PacedRanker


def onemore(job: Job) -> Result:
    """The worker, in its consumer group, and its ranker, until nothing is left of the stream or its forwards."""
    with testbed.opened(job.servers, job.game, job.redis, job.archive) as system:
        store, log = system.namespace.current(), system.log
        with closing(Worker(system.namespace.current, log)) as worker:
            ranker, ranges = PacedRanker(system, worker), log.offset_ranges()
            stopwatch, before = Stopwatch(), _redis_cpu(job)
            while read_totals(store).worker_lag(ranges) or read_totals(store).worker_lag(ranges := log.offset_ranges()):
                worker.step()
                ranker.step()
            Ranker(store).rank()
            spent, redis_cpu, megabytes = stopwatch.read(), _redis_cpu(job) - before, peak_megabytes()
        clock, totals = read_totals(store).timeline.clock, {shard: Totals() for shard in range(SHARDS)}
        for (shard, _), player in all_players(store):
            totals[shard].count(player, clock, store.rules)
        return Result(_events_sent(system), *spent, redis_cpu, megabytes, totals)


def whole(job: Job) -> Result:
    """All that is done with a live event, one stage after another: the worker, the archiver and the trainer."""
    worker = onemore(job)
    with testbed.opened(job.servers, job.game, job.redis, job.archive) as system:
        stages = {
            "archiver": lambda: testbed.archive(system),
            "session parts": lambda: update_parts(system.archive, definition(job.game)),
            "trainer": lambda: testbed.train(system),
        }
        stopwatch, before, spent = Stopwatch(), _redis_cpu(job), {"worker": worker.cpu}
        for name, stage in stages.items():
            began = time.process_time()
            stage()
            spent[name] = time.process_time() - began
        wall, redis_cpu = worker.wall + stopwatch.read()[0], worker.redis_cpu + _redis_cpu(job) - before
        archived = system.archive.progress()
    assert archived.applied == sum(each.applied for each in worker.totals.values())
    assert archived.applied + archived.duplicate == worker.events
    return Result(worker.events, wall, sum(spent.values()), redis_cpu, peak_megabytes(), worker.totals, spent)


def per_event(job: Job) -> Result:
    """Two round trips to Redis for each event of one partition: a read, then a transaction with the offset."""
    [partition] = job.ends
    rules, client = Rules(definition(job.game)), redis.Redis.from_url(job.redis, protocol=2)
    totals, events, clock, horizon = Totals(), 0, 0, rules.game.horizon
    with _consumer(job) as consumer:
        stopwatch, before = Stopwatch(), _redis_cpu(job)
        for record in _records(consumer, job):
            if record.headers:
                clock = control.decode("tick", record.value).time
                client.unlink(f"ids:{(clock - horizon) // DAY - 1}")
                continue
            events += 1
            try:
                event = parse_event(record.value, record.timestamp * 1000)
            except Rejected:
                event = None
            if event is None or event.time <= clock - horizon:
                continue
            key, ids, hashed = f"player:{event.player_id}", f"ids:{event.time // DAY}", id_hash(event)
            stored, seen = client.pipeline(transaction=False).get(key).sismember(ids, hashed).execute()
            if seen:
                continue
            player = update(unpack_player(stored) if stored else None, event, clock, rules)
            client.pipeline().mset({key: pack(player), "offset": record.offset}).sadd(ids, hashed).execute()
        spent, redis_cpu = stopwatch.read(), _redis_cpu(job) - before
    for stored in client.mget(client.keys("player:*")):
        totals.count(unpack_player(stored), clock, rules)
    return Result(events, *spent, redis_cpu, totals={partition: totals})


def floor(job: Job) -> Result:
    """`KafkaConsumer.poll` and our validation."""
    with _consumer(job) as consumer:
        stopwatch, events = Stopwatch(), 0
        for record in _records(consumer, job):
            if not record.headers:
                parse_event(record.value, record.timestamp * 1000)
                events += 1
        return Result(events, *stopwatch.read())


def own_floor(job: Job) -> Result:
    """Our reader, which decodes fetched bytes itself, and our validation."""
    with (
        closing(KafkaLog(job.servers, job.game, SHARDS)) as log,
        closing(log.reader(lambda _: 0, shared=False)) as reader,
    ):
        stopwatch, events, left = Stopwatch(), 0, sum(job.ends.values())
        while left:
            for batch in reader.poll(1, BATCH):
                left -= len(batch.records)
                for record in batch.records:
                    if record.kind == "event":
                        parse_event(record.value, record.received)
                        events += 1
        return Result(events, *stopwatch.read())


def _events_sent(system: System) -> int:
    """Count the events in the log, without the workers' forwards."""
    events, left = 0, sum(offsets.end for offsets in system.log.offset_ranges().values())
    with closing(system.log.reader(lambda _: 0, shared=False)) as reader:
        while left:
            for batch in reader.poll(1, BATCH):
                left -= len(batch.records)
                events += sum(record.kind == "event" and not record.origin for record in batch.records)
    return events


def _consumer(job: Job) -> KafkaConsumer:
    consumer = KafkaConsumer(
        bootstrap_servers=job.servers,
        isolation_level="read_committed",
        auto_offset_reset="earliest",
        metrics_enabled=False,
    )
    consumer.assign([TopicPartition(job.topic, partition) for partition in job.ends])
    return consumer


def _records(consumer: KafkaConsumer, job: Job) -> Iterator[Any]:
    left = sum(job.ends.values())
    while left:
        for records in consumer.poll(1000).values():
            left -= len(records)
            yield from records


def _redis_cpu(job: Job) -> float:
    """With that of the children that have rewritten its append-only file."""
    with redis.Redis.from_url(job.redis, protocol=2) as client:
        used = client.info("cpu")
    return sum(used[f"used_cpu_{kind}"] for kind in ("sys", "user", "sys_children", "user_children"))


if __name__ == "__main__":
    answer({each.__name__: each for each in (onemore, whole, per_event, floor, own_floor)}[sys.argv[1]])
