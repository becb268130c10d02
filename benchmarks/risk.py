"""Risk answers per second from one API process, beside a bare route, and their latency during a snapshot. Needs wrk."""

import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median

from benchmarks import streams, testbed
from benchmarks.meters import machine
from consumers.store.players import all_players
from tests.support.needs import eventually
from tests.support.processes import Service

PLAYERS, ASKED, CONNECTIONS, ROUNDS, SECONDS = 50_000, 5_000, 16, 3, 5
SCRIPT = """local paths, at = {%s}, 0
request = function() at = at %% #paths + 1; return wrk.format("GET", paths[at]) end
done = function(summary, latency) print("p99 " .. latency:percentile(99)) end"""


def load(url: str, script: Path, until: Callable[[], object] | None = None) -> tuple[float, float]:
    """Answers per second and their 99th percentile in milliseconds, over `SECONDS` or until `until` returns."""
    command = ["wrk", "-t1", f"-c{CONNECTIONS}", f"-d{600 if until else SECONDS}s", "-s", script, url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as wrk:
        if until:
            try:
                until()
            finally:
                wrk.send_signal(signal.SIGINT)
        said = wrk.stdout.read()
    assert "Non-2xx" not in said, said
    assert "Socket errors" not in said, said
    return float(re.search(r"Requests/sec:\s+(\S+)", said)[1]), float(re.search(r"p99 (\d+)", said)[1]) / 1000


def snapshot(service: Service) -> None:
    path = f"/v1/snapshots/{service.post('/v1/snapshots').json()['id']}"
    eventually(lambda: "impact" in service.get(path).json(), "the snapshot", timeout=300)


def main() -> None:
    print(machine())
    with testbed.kafka() as servers, testbed.durable_redis() as redis, tempfile.TemporaryDirectory() as folder:
        streams.publish(servers, "puzzle", streams.puzzle(PLAYERS))
        testbed.run("whole", servers, "puzzle", redis=redis.url, folder=folder)
        with testbed.opened(servers, "puzzle", redis.url, folder) as system:
            store = system.namespace.current()
            recent = streams.START + streams.DAYS * streams.DAY - store.game.churn_after
            active = [player.id for _, player in all_players(store) if player.last_seen > recent][:ASKED]
        script = Path(folder, "risk.lua")
        script.write_text(SCRIPT % ",".join(f'"/v1/risk/{player_id}"' for player_id in active))
        serve = ["serve", "--kafka", servers, "--redis", redis.url, "--archive", folder, "--role"]
        bare_route = (sys.executable, "-m", "benchmarks.bare_route")
        with Service(*serve, "api", cwd=folder) as api, Service(redis.url, program=bare_route) as bare:
            answer = api.get(f"/v1/risk/{active[0]}")
            assert answer.json()["reasons"]
            redis.client.mset(dict.fromkeys(active, answer.content))
            rounds = [(*load(api.url, script), *load(bare.url, script)) for _ in range(ROUNDS)]
            rate, p99, bare_rate, bare_p99 = map(median, zip(*rounds, strict=True))
            print(f"Bare route        {bare_rate:6,.0f} a second, p99 {bare_p99:.1f} ms")
            print(f"Risk with reasons {rate:6,.0f} a second, p99 {p99:.1f} ms: {rate / bare_rate:.2f} of the bare rate")
            with Service(*serve, "trainer", cwd=folder):
                eventually(lambda: api.get("/v1/snapshots/latest").is_success, "the first snapshot", timeout=300)
                rate, p99 = load(api.url, script, lambda: snapshot(api))
            print(f"During a snapshot {rate:6,.0f} a second, p99 {p99:.1f} ms")


if __name__ == "__main__":
    main()
