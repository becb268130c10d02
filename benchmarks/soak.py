"""Runs real processes at fifty game days a minute, on Linux, and fails unless all but the players level off.

An API, a worker and a trainer share an embedded Redis and log. Events, queries, campaigns and erasures come over HTTP.
The game is played in the past, where the live clock stands still, so the ticks are written from here.
"""

import argparse
import re
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path

import msgspec

from consumers.store.snapshots import list_snapshots, read_snapshot, save_snapshot
from consumers.worker.control import Tick, tick_entries
from schemas import limits
from schemas.times import DAY, format_time, parse_time
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
from service.simulate import definition, events
from tests.support.processes import Service

START = parse_time("2020-01-01T00:00:00Z")
DAYS_PER_MINUTE, PLAYERS_PER_DAY, SHARDS = 50, 42, 2
SAMPLE_DAYS = 10
GROWTH, SLACK = 1.15, {"bytes": 4096, "keys": 2, "files": 4, "threads": 4}
"""A figure is level if its peak in the last quarter is within this of its peak in the third."""

_FAMILY = re.compile(rb"om:(?:puzzle:)?(?:\d+:)?(?:\{(\w+)\}:)?(?:copy:)?([a-z]+)")
_GROUPS = {b"c": "campaigns", b"m": "models", b"r": "ranking", None: "game"}


def play(api, day, played):
    """A day's events with repeats and bad records among them, and a day of live-ops."""
    # So many ids also fill each process's cache of home shards, which the players alone would not.
    bad = [{"player_id": f"bad{day}-{n}", "name": "play", "time": "never"} for n in range(100)]
    body = b"\n".join(map(msgspec.json.encode, played + played[:20] + bad))
    api.post("/v1/events", content=body).raise_for_status()
    ids = list({each["player_id"] for each in played})
    replies = [api.get(f"/v1/{route}/{each}") for each in ids[:3] for route in ("risk", "players")]
    replies += [api.post("/v1/risk", json={"player_ids": ids[:50]}), page := api.get("/v1/risk?limit=20")]
    if cursor := page.json().get("next_cursor"):
        replies.append(api.get("/v1/risk", params={"limit": 20, "cursor": cursor}))
    for number in range(2):
        replies.append(api.get(f"/v1/campaigns/c{day - 5}-{number}"))
        replies.append(api.post("/v1/campaigns", json={"id": f"c{day}-{number}", "min_risk": 0.97, "window": "2d"}))
    if day % 10 == 0:
        reports = ("status", "model", "overview", "rejections", "snapshots/latest", "risk?format=csv")
        replies += [api.get(f"/v1/{each}") for each in reports] + [api.get("/metrics")]
    if day % 25 == 0 and ids:
        replies.append(api.delete(f"/v1/players/{ids[0]}"))
    return Counter(reply.status_code for reply in replies)


def fill_snapshots(archive):
    """Taking 120 would use all of the time, so copies of the first, with older ids, fill the places."""
    if 0 < len(list_snapshots(archive)) < limits.SNAPSHOTS:
        first = read_snapshot(archive, "latest")
        for number in range(limits.SNAPSHOTS - 1):
            save_snapshot(archive, first.model_copy(update={"id": f"20000101-{number:06}"}))


def measure(store, processes):
    figures, server = Counter(), store.server
    families = {}
    for key in set(server.scan("*")):
        tag, name = _FAMILY.match(key).groups()
        families.setdefault(f"{_GROUPS.get(tag, 'shards')}: {name.decode()}", []).append(key)
    figures["players", "keys"] = len(families.pop("shards: p", ()))
    for family, keys in families.items():
        figures[family, "keys"] = len(keys)
        sizes = server.calls([("MEMORY", "USAGE", key, "SAMPLES", 0) for key in keys])
        figures[family, "bytes"] = sum(size or 0 for size in sizes)
    for role, pid in processes.items():
        status = Path(f"/proc/{pid}/status").read_text()
        figures[f"process: {role}", "bytes"] = int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024
        figures[f"process: {role}", "threads"] = int(re.search(r"Threads:\s*(\d+)", status)[1])
        figures[f"process: {role}", "files"] = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return figures


def caps(store, archive):
    call, keys, models = store.server.call, store.keys, store.model_keys
    return {
        "snapshots": (len(list_snapshots(archive)), limits.SNAPSHOTS),
        "campaigns": (call("HLEN", keys.campaigns), limits.CAMPAIGNS),
        "counted days, and the archive": (call("HLEN", models.days), limits.COUNTED_DAYS + 1),
        "kept rejections": (call("ZCARD", keys.rejections), limits.KEPT_REJECTIONS),
    }


def report(samples, reached):
    """Prints each figure's peak in each quarter, and gives the names of those that fail."""
    failed, size = [], len(samples) / 4
    quarters = [samples[round(size * number) : round(size * (number + 1))] for number in range(4)]
    print(f"{'peak in each quarter':<34}" + "".join(f"{number:>14}" for number in range(1, 5)))
    for name, unit in sorted(set().union(*samples)):
        peaks = [max(sample[name, unit] for sample in quarter) for quarter in quarters]
        grows = peaks[3] > GROWTH * peaks[2] + SLACK[unit]
        failed += [f"{name} ({unit})"] * (grows and name != "players")
        print(f"{name:<26}{unit:<8}" + "".join(f"{peak:>14,}" for peak in peaks) + "  grows" * grows)
    for name, (found, cap) in reached.items():
        print(f"{name}: {found:,}, with a cap of {cap:,}")
        failed += [name] * (found != cap)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="The last cap is reached after 13.")
    days = round(parser.parse_args().minutes * DAYS_PER_MINUTE)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="onemore-")))
        text = definition("puzzle").read_text().replace("early_sessions = 2", 'early_sessions = 1\nevery = "190d"')
        (folder / "game.toml").write_text(text)
        system = stack.enter_context(open_system(Settings(folder / "game.toml", folder / "data", shards=SHARDS)))
        store = system.namespace.current()
        services = {
            role: stack.enter_context(Service("serve", "--role", role, "--data", "data", cwd=folder))
            for role in ("api", "worker", "trainer")
        }
        api, pids = services["api"], {role: service.process.pid for role, service in services.items()}
        stream = events("puzzle", days * PLAYERS_PER_DAY, START, START + days * DAY, seed=1)
        began, samples, replies = time.monotonic(), [], Counter()
        for day, (date, played) in enumerate(groupby(stream, key=lambda event: event["time"][:10]), 1):
            replies += play(api, day, list(played))
            midnight = parse_time(date) + DAY
            system.log.append(tick_entries(Tick(midnight, SHARDS, store.identity.generation)))
            if day % SAMPLE_DAYS == 0:
                fill_snapshots(system.archive)
                samples.append(measure(store, pids))
                print(format_time(midnight), f"lag {api.read('/v1/status')['lag']}", file=sys.stderr, flush=True)
            time.sleep(max(began + day * 60 / DAYS_PER_MINUTE - time.monotonic(), 0))
        status = api.drained()
        taken = sum(not each.id.startswith("2000") for each in list_snapshots(system.archive))
        print(f"{days:,} days in {(time.monotonic() - began) / 60:.1f} minutes: {status['counts']}")
        print(f"{status['players']:,} players, {taken} snapshots taken, replies by status: {dict(replies)}")
        failed = report(samples, caps(store, system.archive)) + [f"status {code}" for code in replies if code >= 500]
    sys.exit(f"Not level, or not at its cap: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
