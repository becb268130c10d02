"""How long each page takes with a million players, and what it asks of Redis. Needs Chromium and about 2 GB.

The demo's history gives the model and the snapshot. Then a million players each send one event through the worker,
spread over the last week, so that all of them are active and ranked. Only the API runs while pages are measured, so
Redis's statistics count one request and the few reads with which the API follows the game.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from consumers.clock import now
from consumers.snapshots import take_snapshot
from schemas.snapshot import Scope
from schemas.times import DAY, HOUR
from service.feed import Item, feed
from service.settings import Settings
from service.simulate import definition
from service.simulate.sender import Sender
from service.system import open_system
from tests.browser import chromium, drawn
from tests.processes import Redis, Service

PLAYERS, RUNS = 1_000_000, 5
SCANS = ("scan", "zscan", "sscan", "hscan", "keys")
PAGES = (
    "/",
    "/risk",
    "/risk?min_percent=0&segment=platform:none",  # matches nobody, so it looks as far as it may
    "/player",
    "/player?id=extra-500",
    "/campaigns",
    "/campaigns/everyone",
    "/impact",
    "/network",
    "/record",
)
FIRST_PAINT = """() => new Promise((resolve) => {
  const observer = new PerformanceObserver((list) => resolve(list.getEntries()[0].startTime));
  observer.observe({ type: "largest-contentful-paint", buffered: true });
})"""
FOLLOW_LINK = """(path) => {
  const link = Object.assign(document.createElement("a"), { href: path });
  document.querySelector("main").append(link);
  const began = performance.now();
  link.click();
  return began;
}"""


def newcomers(end):
    for number in range(PLAYERS):
        moment, player = end - (7 * DAY - HOUR) * (PLAYERS - number) // PLAYERS, f"extra-{number}"
        properties = {"platform": ("ios", "android", "pc")[number % 3]}
        event = {"player_id": player, "name": "game_opened", "time": moment, "properties": properties}
        yield Item(moment, player, json.dumps(event).encode())


def fill(settings):
    with open_system(settings) as system:
        end = now()
        Sender("puzzle", 4_000, 60, 1, end, follow=False).send_history(system, lambda _: None)
        take_snapshot(system.namespace.current(), list(system.log.extents()), "first", Scope())
        feed(system, newcomers(end), follow_until=0)


def redis_work(client):
    """Since the statistics were reset: scanning commands, keys looked up, and bytes sent."""
    commands, totals = client.info("commandstats"), client.info("stats")
    scans = sum(commands.get(f"cmdstat_{name}", {}).get("calls", 0) for name in SCANS)
    return scans, totals["keyspace_hits"] + totals["keyspace_misses"], totals["total_net_output_bytes"]


def served(service, path):
    began = time.perf_counter()
    service.get(path).raise_for_status()
    return (time.perf_counter() - began) * 1000


def opened(page, address):
    page.goto(address, wait_until="domcontentloaded")
    return drawn(page)


def clicked(page, path):
    began = page.evaluate(FOLLOW_LINK, path)
    return drawn(page) - began


def first_visit(browser, address):
    """With an empty cache: until the text is painted, until the charts are, and the page's own CPU time."""
    with browser.new_context() as context:
        page = context.new_page()
        tools = context.new_cdp_session(page)
        tools.send("Performance.enable", {"timeDomain": "threadTicks"})
        charts = opened(page, address)
        metrics = {each["name"]: each["value"] for each in tools.send("Performance.getMetrics")["metrics"]}
        return page.evaluate(FIRST_PAINT), charts, metrics["TaskDuration"] * 1000


def median(way, *given):
    return np.median([way(*given) for _ in range(RUNS)], axis=0)


def measure(service, browser, client):
    """Prints a row for each page, and gives what missed its target."""
    print(f"\nMilliseconds, median of {RUNS}. Click and reload end when every chart is drawn.")
    print(f"{'':65}{'first visit':^21}{'Redis, one request':>21}")
    columns = ("server", "click", "reload", "text", "charts", "CPU", "scans", "keys", "kB")
    print(" " * 44 + "".join(f"{name:>7}" for name in columns))
    page, missed = browser.new_page(), []
    for path in PAGES:
        address = service.url + path
        server, reload, click = (
            median(served, service, path),
            median(opened, page, address),
            median(clicked, page, path),
        )
        page.goto("about:blank")
        text, charts, cpu = median(first_visit, browser, address)
        client.config_resetstat()
        served(service, path)
        scans, keys, sent = redis_work(client)
        figures = (server, click, reload, text, charts, cpu, scans, keys, sent / 1000)
        print(f"{path:44}" + "".join(f"{figure:7.0f}" for figure in figures), flush=True)
        if scans or keys >= 1000:
            missed.append(f"{path} read too much")
        times = {"click": click, "reload": reload, "first visit": charts}
        missed += [f"{path} took over a second ({name})" for name, took in times.items() if took >= 1000]
    return missed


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
    main()
