"""How soon an event shows in its player's answer, at a share of the load that one worker can take.

Full load is the rate at which the worker drains a backlog of the same traffic, with every core free for it. A probe is
the first event of a new player, timed from its hand-over to the producer until `GET /v1/risk/…` knows that player.
Meanwhile the worker has one core, and the broker, the API and the load have the others. The trainer shares those at a
low priority, and archives every event.

A run should be long enough for Redis to rewrite its append-only file. Give its seconds.
"""

import http.client
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections import deque
from contextlib import ExitStack, closing
from itertools import islice
from multiprocessing.sharedctypes import Synchronized

import numpy as np

from benchmarks import streams, testbed
from benchmarks.meters import machine
from tests.support.needs import eventually
from tests.support.processes import ONEMORE, Service

PLAYERS, BACKLOG, PROBES_A_SECOND = 200_000, 400_000, 25
SETTING, ADVISED, DEFAULT = "auto-aof-rewrite-min-size", "1gb", "64mb"
RUNS = ((ADVISED, 2), (DEFAULT, 2), (ADVISED, 3))
"""The setting, and what full load is divided by."""
TOPIC = "onemore.puzzle.events"


def play(servers: str, rate: float, seconds: int, sent: Synchronized) -> None:
    """The events are made beforehand, to take as little as can be from the processes that are measured."""
    events = iter(list(islice(streams.live(PLAYERS, seed=int(rate) + seconds), int(rate * (seconds + 20)))))
    producer, began = streams.connect(servers), time.monotonic()
    while True:
        for player_id, value in islice(events, owed := int(rate * (time.monotonic() - began)) - sent.value):
            producer.produce(TOPIC, value, player_id)
        sent.value += owed
        producer.poll(0)
        time.sleep(0.02)


def probe(servers: str, url: str, seconds: int) -> list[float]:
    """Only the oldest probe is asked for, which can overstate a delay but never understate one."""
    producer, waiting, delays = streams.connect(servers), deque(), []
    producer.list_topics(TOPIC)
    began = time.monotonic()
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as api:

        def known(player_id: str) -> bool:
            api.request("GET", f"/v1/risk/{player_id}")
            (reply := api.getresponse()).read()
            return reply.status == 200

        while (elapsed := time.monotonic() - began) < seconds or waiting:
            if len(delays) + len(waiting) < min(elapsed, seconds) * PROBES_A_SECOND:
                waiting.append((player_id := f"probe-{time.time_ns()}", time.monotonic()))
                producer.produce(TOPIC, json.dumps({"player_id": player_id, "name": "game_opened"}), player_id)
            while waiting and known(waiting[0][0]):
                delays.append(time.monotonic() - waiting.popleft()[1])
            time.sleep(0.01)
    return delays


def measure(servers: str, url: str, rate: float, seconds: int) -> None:
    context = multiprocessing.get_context("spawn")
    players = context.Process(target=play, args=(servers, rate, seconds, sent := context.Value("q")), daemon=True)
    players.start()
    eventually(lambda: sent.value > 2 * rate, "two seconds of play", timeout=120)
    before, began = sent.value, time.monotonic()
    delays = probe(servers, url, seconds)
    reached = (sent.value - before) / (time.monotonic() - began)
    players.kill()
    middle, p99, most = np.percentile(delays, [50, 99, 100]) * 1000
    print(f"At {reached:,.0f} a second, {len(delays):,} probes: p50 {middle:.0f} ms, p99 {p99:.0f}, most {most:.0f}")


def main(seconds: int = 300) -> None:
    print(machine())
    *shared, own = sorted(os.sched_getaffinity(0))
    with ExitStack() as stack:
        redis, folder = stack.enter_context(testbed.durable_redis()), stack.enter_context(tempfile.TemporaryDirectory())
        redis.client.config_set(SETTING, ADVISED)
        os.sched_setaffinity(0, shared)  # Processes inherit it.
        servers = stack.enter_context(testbed.kafka())
        streams.publish(servers, "puzzle", islice(streams.live(PLAYERS, seed=1), BACKLOG))

        os.sched_setaffinity(0, [*shared, own])
        drained = testbed.run("onemore", servers, "puzzle", redis=redis.url, folder=folder)
        full = drained.events / drained.wall
        print(f"Full load: {full:,.0f} events a second, {drained.microseconds:.1f} µs of CPU each")

        serve = ["serve", "--kafka", servers, "--redis", redis.url, "--archive", folder, "--role"]
        os.sched_setaffinity(0, [own])
        stack.enter_context(Service(*serve, "worker", cwd=folder))
        os.sched_setaffinity(0, shared)
        stack.enter_context(Service(*serve, "trainer", cwd=folder, program=("nice", ONEMORE)))
        api = stack.enter_context(Service(*serve, "api", cwd=folder))
        api.publish({"player_id": "first", "name": "game_opened"})  # waits until the worker has its partitions
        for size, share in RUNS:
            redis.client.config_set(SETTING, size)
            before = redis.client.info()["aof_rewrites"]
            measure(servers, api.url, full / share, seconds)
            print(f"  {SETTING} {size}: {redis.client.info()['aof_rewrites'] - before} rewrites in {seconds} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
