"""The CPU time of a service without events or requests, with its Redis and its dispatcher. Give the seconds."""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.meters import cpu_seconds, family, machine
from service.simulate import definition
from tests.support.needs import eventually
from tests.support.processes import Service, onemore

SETTLING_SECONDS = 10


def main(seconds: int = 60) -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        onemore("simulate", "puzzle", "--players", 500, "--days", 30, "--send", cwd=folder)
        with Service("serve", "--game", definition("puzzle"), cwd=folder) as service:
            service.post("/v1/triggers", json={"id": "idle", "min_risk": 0.99}).raise_for_status()
            eventually(lambda: service.get("/v1/snapshots/latest").is_success, "the first snapshot", 300, every=1)
            time.sleep(SETTLING_SECONDS)
            before = {pid: cpu_seconds(pid) for pid in family(service.process.pid)}
            time.sleep(seconds)
            shares = {pid: (cpu_seconds(pid) - spent) / seconds for pid, spent in before.items()}
            for pid, share in shares.items():
                print(f"{share:6.2%}  {Path(f'/proc/{pid}/comm').read_text().strip()}")
    print(f"{sum(shares.values()):6.2%}  of a core in all")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
