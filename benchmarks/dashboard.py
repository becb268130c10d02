"""How long each page takes with a million players, and what it asks of Redis. Needs Chromium and about 1 GB.

The demo's history gives the model and the snapshot. Then a million players are imported with one event each,
spread over the last week, so that all of them are active and ranked. Only the API runs while pages are measured, so
Redis's statistics count one request and the few reads with which the API follows the game.

With the argument `demo`, it measures `onemore demo` as a newcomer meets it, and the size of its report.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from consumers.jobs.snapshots import take_snapshot
from consumers.runtime.wall_clock import now
from schemas.snapshot import Scope
from schemas.times import DAY, HOUR
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
from service.importer.importing import load_events
from service.simulate import definition
from service.simulate.sender import Sender
from tests.support.browser import chromium
from tests.support.needs import eventually
from tests.support.processes import Redis, Service

PLAYERS, RUNS = 1_000_000, 3
SCANS = ("scan", "zscan", "sscan", "hscan", "keys")
PAGES = (
    "/",
    "/activity",
    "/cohorts",
    "/risk",
    "/risk?min_percent=0&segment=platform:none",
    "/player",
    "/player?id=extra-500",
    "/campaigns",
    "/campaigns/everyone",
    "/impact",
    "/network",
    "/record",
)
CHART_PAGES = ("/", "/activity", "/cohorts", "/progress", "/comparisons", "/impact", "/network", "/record")
PAINTED = "() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"


def newcomers(end):
    for number in range(PLAYERS):
        moment, player = end - (7 * DAY - HOUR) * (PLAYERS - number) // PLAYERS, f"extra-{number}"
        properties = {"platform": ("ios", "android", "pc")[number % 3]}
        yield {"player_id": player, "name": "game_opened", "time": moment, "properties": properties}


def fill(settings):
    with open_system(settings) as system:
        end = now()
        Sender("puzzle", 4_000, 60, 1, end, follow=False).send_history(system)
        take_snapshot(system, "first", Scope())
        load_events(system, newcomers(end))


def redis_work(client):
    """Since the statistics were reset: scanning commands, keys looked up, and bytes sent."""
    commands, totals = client.info("commandstats"), client.info("stats")
    scans = sum(commands.get(f"cmdstat_{name}", {}).get("calls", 0) for name in SCANS)
    return scans, totals["keyspace_hits"] + totals["keyspace_misses"], totals["total_net_output_bytes"]


def served(service, path):
    began = time.perf_counter()
    service.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


class Tab:
    """Its times are pairs: the wall time until every chart is drawn, and the CPU time of the page's own thread."""

    def __init__(self, context):
        self.page = context.new_page()
        self.page.set_default_timeout(120_000)
        self._tools = context.new_cdp_session(self.page)
        self._tools.send("Performance.enable", {"timeDomain": "threadTicks"})

    def open(self, address):
        self.page.goto(address, wait_until="load")
        return self.page.evaluate(PAINTED), self._cpu()

    def _cpu(self):
        """Since the document began."""
        metrics = self._tools.send("Performance.getMetrics")["metrics"]
        return next(each["value"] for each in metrics if each["name"] == "TaskDuration") * 1000


def first_visit(browser, address):
    """With an empty cache."""
    with browser.new_context() as context:
        return Tab(context).open(address)


def median(way, *given):
    return np.median([way(*given) for _ in range(RUNS)], axis=0)


def measure(service, browser, client):
    """Prints a row for each page, and gives what missed its target."""
    print(f"\nMilliseconds, median of {RUNS}. Scans, keys and kB are Redis's work for one request.")
    columns = ("server", "reload", "CPU", "first", "CPU", "scans", "keys", "kB")
    print(" " * 44 + "".join(f"{name:>7}" for name in columns))
    tab, missed = Tab(browser.new_context()), []
    for path in PAGES:
        address = service.url + path
        server, reload = median(served, service, path), median(tab.open, address)
        tab.page.goto("about:blank")
        first = median(first_visit, browser, address)
        client.config_resetstat()
        served(service, path)
        scans, keys, sent = redis_work(client)
        figures = (server, *reload, *first, scans, keys, sent / 1000)
        print(f"{path:44}" + "".join(f"{figure:7.0f}" for figure in figures), flush=True)
        if scans or keys >= 1000:
            missed.append(f"{path} read too much")
        times = {"reload": reload[0], "first visit": first[0]}
        missed += [f"{path} took over a second ({name})" for name, took in times.items() if took >= 1000]
    return missed


def demo():
    with Service("demo") as service, chromium() as browser:
        eventually(lambda: service.get("/v1/snapshots/latest").is_success, "a snapshot", 600, every=1)
        print(f"report.html is {len(service.get('/v1/snapshots/latest/report').content) / 1e6:.2f} MB.")
        print(f"First visit with an empty cache, until painted, in milliseconds, median of {RUNS}.")
        print(" " * 14 + "".join(f"{name:>7}" for name in ("wall", "CPU", "server", "kB")))
        for path in CHART_PAGES:
            first, size = median(first_visit, browser, service.url + path), len(service.get(path).content) / 1000
            print(f"{path:14}" + "".join(f"{each:7.0f}" for each in (*first, median(served, service, path), size)))
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")


def main():
    with tempfile.TemporaryDirectory() as folder, Redis(Path(folder, "redis")) as redis:
        began = time.monotonic()
        fill(Settings(definition("puzzle"), Path(folder), redis.url))
        scans, keys, _ = redis_work(redis.client)
        print(f"Loading and ranking took {time.monotonic() - began:.0f} s, {scans:,} scans and {keys:,} keys.")
        with Service("serve", "--role", "api", "--data", folder, "--redis", redis.url) as service:
            active = service.read("/v1/overview")["active"]
            assert active >= PLAYERS
            service.post("/v1/campaigns", json={"id": "everyone"}).raise_for_status()
            print(f"{active:,} players are active, and all are in the campaign.")
            with chromium() as browser:
                missed = measure(service, browser, redis.client)
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")
    sys.exit("\n".join(missed) or 0)


if __name__ == "__main__":
    demo() if sys.argv[1:] == ["demo"] else main()
