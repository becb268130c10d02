"""How soon an event shows in its player's answer, at half of the load that one worker can take.

Full load is the rate at which the worker drains a backlog of the same traffic. Under half of that, a probe is the first
event of a new player, timed from its hand-over to the producer until `GET /v1/risk/…` knows that player.
"""

import http.client
import json
import multiprocessing
import tempfile
import time
from contextlib import closing
from itertools import count, islice
from multiprocessing.sharedctypes import Synchronized

import numpy as np

from benchmarks import arena, streams
from benchmarks.meters import machine
from tests.needs import eventually
from tests.processes import Service

PLAYERS, BACKLOG, SECONDS, PROBES_A_SECOND = 200_000, 1_000_000, 40, 25
TOPIC = "onemore.puzzle.events"


def play(servers: str, rate: float, sent: Synchronized) -> None:
    producer, events, began = streams.connect(servers), streams.live(PLAYERS, seed=2), time.monotonic()
    while True:
        for player_id, value in islice(events, owed := int(rate * (time.monotonic() - began)) - sent.value):
            producer.produce(TOPIC, value, player_id)
        sent.value += owed
        producer.poll(0)
        time.sleep(0.005)


def probe(servers: str, url: str) -> list[float]:
    producer, waiting, delays, numbers = streams.connect(servers), {}, [], count()
    producer.list_topics(TOPIC)
    began = time.monotonic()
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as api:
        while (elapsed := time.monotonic() - began) < SECONDS or waiting:
            if len(delays) + len(waiting) < min(elapsed, SECONDS) * PROBES_A_SECOND:
                waiting[player_id := f"probe-{next(numbers)}"] = time.monotonic()
                producer.produce(TOPIC, json.dumps({"player_id": player_id, "name": "game_opened"}), player_id)
            for player_id in list(waiting):
                api.request("GET", f"/v1/risk/{player_id}")
                (reply := api.getresponse()).read()
                if reply.status == 200:
                    delays.append(time.monotonic() - waiting.pop(player_id))
            time.sleep(0.01)
    return delays


def main() -> None:
    print(machine())
    with arena.kafka() as servers, arena.durable_redis() as redis, tempfile.TemporaryDirectory() as folder:
        streams.publish(servers, "puzzle", islice(streams.live(PLAYERS, seed=1), BACKLOG))
        drained = arena.run("onemore", servers, "puzzle", redis=redis.url)
        full = drained.events / drained.wall
        print(
            f"Full load: {full:,.0f} events a second, {drained.microseconds:.1f} µs of CPU each "
            f"({drained.redis_cpu / drained.events * 1e6:.1f} in Redis)"
        )
        serve = ["serve", "--kafka", servers, "--redis", redis.url, "--role"]
        with Service(*serve, "api", cwd=folder) as api, Service(*serve, "worker", cwd=folder):
            api.publish({"player_id": "first", "name": "game_opened"})  # waits until the worker has its partitions
            context = multiprocessing.get_context("spawn")
            players = context.Process(target=play, args=(servers, full / 2, sent := context.Value("q")), daemon=True)
            players.start()
            eventually(lambda: sent.value > full, "two seconds of play")
            before, began = sent.value, time.monotonic()
            delays = probe(servers, api.url)
            rate = (sent.value - before) / (time.monotonic() - began)
            players.kill()
    middle, p99, longest = np.percentile(delays, [50, 99, 100]) * 1000
    print(
        f"At {rate:,.0f} a second, {len(delays):,} probes: p50 {middle:.0f} ms, p99 {p99:.0f} ms, most {longest:.0f} ms"
    )


if __name__ == "__main__":
    main()
