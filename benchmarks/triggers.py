"""Messages a second and the delay to delivery when 100,000 players enter at once, and risk answers meanwhile.

One `onemore serve` sends to a receiver in another process, which verifies each signature. First single players cross
a trigger's line by an event, one after another. Then a trigger is made that all the others match, and holds nobody out.
Risk is asked for at a steady pace meanwhile. A second burst is then paused and resumed by turns, so that answers
with and without it meet the same machine. `python -m benchmarks.triggers N` takes another number of players.
"""

import http.client
import json
import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from aiohttp import web
from standardwebhooks import Webhook

from benchmarks import testbed
from benchmarks.meters import cpu_seconds, machine, peak_megabytes
from consumers.jobs.snapshot_schedule import new_request
from consumers.jobs.snapshots import take_snapshot
from consumers.runtime.wall_clock import now
from schemas.snapshot import Scope
from schemas.times import HOUR, SECOND, parse_time
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
from service.importer.importing import load_events
from service.simulate import definition
from service.simulate.sender import Sender
from tests.support.needs import eventually
from tests.support.processes import Service, dispatcher_of, free_port
from tests.support.receiver import SECRET

SINGLES, TURNS, TURN_SECONDS, ASKED_A_SECOND = 20, 10, 1.5, 100


def receive(port: int, arrivals, count, last_entry) -> None:
    webhook, seen = Webhook(SECRET), set()

    async def take(request: web.Request) -> web.Response:
        message = webhook.verify(await request.read(), dict(request.headers))
        if message["id"] not in seen and count.value < len(arrivals):
            seen.add(message["id"])
            arrivals[count.value] = time.time()
            last_entry.value = max(last_entry.value, parse_time(message["timestamp"]) / SECOND)
            count.value += 1
        return web.Response(status=204)

    app = web.Application()
    app.router.add_post("/", take)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, print=None)


def opening(player: str, platform: str) -> dict:
    return {"player_id": player, "name": "game_opened", "properties": {"platform": platform}}


def fill(settings: Settings, players: int) -> None:
    """A short history gives the model, and each of the crowd plays once. No snapshot is left to fall due."""
    with open_system(settings) as system:
        end = now()
        Sender("puzzle", 1_500, 25, 1, end - HOUR, follow=False).send_history(system)
        moments = ((f"crowd-{n}", end - HOUR * (players - n) // players) for n in range(players))
        load_events(system, (opening(who, "crowd") | {"time": at} for who, at in moments))
        take_snapshot(system, new_request(Scope()).id, Scope())


def ask(url: str, players: int, done: Callable[[], bool]) -> list[float]:
    taken = []
    with closing(http.client.HTTPConnection(url.removeprefix("http://"))) as api:
        while not done():
            began = time.perf_counter()
            api.request("GET", f"/v1/risk/crowd-{len(taken) * 7919 % players}")
            assert json.loads(api.getresponse().read())["reasons"]
            taken.append(time.perf_counter() - began)
            time.sleep(max(1 / ASKED_A_SECOND - taken[-1], 0))
    return taken


def for_a_while() -> Callable[[], bool]:
    end = time.monotonic() + TURN_SECONDS
    return lambda: time.monotonic() > end


def spread(seconds, scale: float = 1) -> str:
    middle, p99, most = np.percentile(seconds, [50, 99, 100]) * scale
    return f"p50 {middle:.1f}, p99 {p99:.1f}, most {most:.1f}"


def start_trigger(service: Service, name: str) -> None:
    plan = {"id": name, "destination": "crm", "segment": f"platform:{name}", "min_risk": 0.01, "holdout": 0}
    service.post("/v1/triggers", json=plan).raise_for_status()


def by_turns(service: Service, players: int) -> dict[str, list[float]]:
    service.delete("/v1/triggers/crowd").raise_for_status()
    start_trigger(service, "crowd")
    taken = {False: [], True: []}
    for paused in [False, True] * TURNS:
        service.patch("/v1/triggers/crowd", json={"paused": paused}).raise_for_status()
        time.sleep(1)  # The dispatcher's loops look that often.
        taken[paused] += ask(service.url, players, for_a_while())
    assert service.read("/v1/triggers/crowd")["messages"]["delivered"] < players, "It ran dry. Take more players."
    return {"by turns, sending": taken[False], "by turns, paused": taken[True]}


def main(players: int = 100_000) -> None:
    print(machine())
    context, port = multiprocessing.get_context("spawn"), free_port()
    arrivals, count = context.RawArray("d", players + SINGLES), context.RawValue("q")
    last_entry = context.RawValue("d")
    with ExitStack() as stack:
        redis, folder = stack.enter_context(testbed.durable_redis()), stack.enter_context(tempfile.TemporaryDirectory())
        (receiver := context.Process(target=receive, args=(port, arrivals, count, last_entry))).start()
        stack.callback(receiver.kill)
        fill(Settings(definition("puzzle"), Path(folder), redis.url), players)
        options = ["--data", folder, "--redis", redis.url, "--destination", f"crm=http://127.0.0.1:{port}/"]
        service = stack.enter_context(Service("serve", *options, env={"ONEMORE_WEBHOOK_SECRET": SECRET}))
        start_trigger(service, "single")
        eventually(lambda: not service.read("/v1/triggers/single")["waiting"], "the dispatcher", 300, 0.5)

        delays = []
        for number in range(SINGLES):
            began = time.time()
            service.post("/v1/events", json=opening(f"single-{number}", "single")).raise_for_status()
            eventually(lambda number=number: count.value > number, "a single message", 120)
            delays.append(arrivals[number] - began)
        print(f"From one player's event to delivery, seconds: {spread(delays)}")

        pids = {"dispatcher": dispatcher_of(service), "Redis": redis.process.pid, "receiver": receiver.pid}
        spent, began = {name: cpu_seconds(pid) for name, pid in pids.items()}, time.time()
        start_trigger(service, "crowd")
        during = ask(service.url, players, lambda: count.value == len(arrivals) or time.time() > began + 1800)
        assert count.value == len(arrivals), "Not every message arrived."
        each = [f"{name} {(cpu_seconds(pid) - spent[name]) / players * 1e6:.0f}" for name, pid in pids.items()]
        delays = np.array(arrivals[SINGLES:]) - began

        print(f"{players:,} players at once: {players / delays.max():,.0f} messages a second")
        print(f"  All had entered after {last_entry.value - began:.1f} seconds")
        print(f"  From crossing to delivery, seconds: first {delays.min():.1f}, {spread(delays)}")
        print(
            f"  µs of CPU a message: {', '.join(each)}; dispatcher's peak {peak_megabytes(pids['dispatcher']):.0f} MB"
        )
        for name, taken in {"during it": during, **by_turns(service, players)}.items():
            print(f"Risk answers {name}, ms: {spread(taken, 1000)}")
        print(machine())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
