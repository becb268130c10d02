"""The CPU time of a service without events or requests, with its Redis and its dispatcher. Give the seconds."""

import os
import sys
import tempfile
import time
from pathlib import Path

from redis import Redis

from benchmarks.meters import cpu_seconds, family, machine
from consumers.runtime.loops import IDLE_AFTER
from service.bootstrap.embedded.supervisor import SOCKET
from service.simulate import definition
from tests.support.needs import eventually
from tests.support.processes import Service, onemore
from tests.support.receiver import SIGNED, Receiver


def embedded_redis(folder: str) -> list[int]:
    """Return the ids of the server and its supervisor, which are in a session of their own."""
    with Redis(unix_socket_path=f"{folder}/onemore-data/redis/{SOCKET}", protocol=2) as client:
        return family(os.getsid(client.info("server")["process_id"]))


def main(seconds: int = 60) -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as folder, Receiver() as receiver:
        game = definition("puzzle")
        onemore("simulate", "puzzle", "--players", 300, "--days", 20, "--send", "--game", game, cwd=folder)
        with Service(
            "serve", "--game", game, "--destination", f"crm={receiver.url}", env=SIGNED, cwd=folder
        ) as service:
            service.post("/v1/triggers", json={"id": "idle", "min_risk": 0.9, "destination": "crm"}).raise_for_status()
            eventually(lambda: service.get("/v1/snapshots/latest").is_success, "the first snapshot", 300, every=1)
            time.sleep(IDLE_AFTER + 5)
            before = {pid: cpu_seconds(pid) for pid in (*family(service.process.pid), *embedded_redis(folder))}
            time.sleep(seconds)
            shares = {pid: (cpu_seconds(pid) - spent) / seconds for pid, spent in before.items()}
            for pid, share in shares.items():
                print(f"{share:6.2%}  {Path(f'/proc/{pid}/comm').read_text().strip()}")
    print(f"{sum(shares.values()):6.2%}  of a core in all")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
