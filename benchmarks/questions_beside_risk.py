"""The latency of risk answers while analysts' questions run without a pause, as a ratio to that without them.

Quiet and busy seconds alternate, so that both meet the same machine. No question is repeated, so none is cached.

Usage: python -m benchmarks.questions_beside_risk [PLAYERS_A_DAY [ROUNDS]]
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta
from itertools import count
from pathlib import Path
from threading import Event

import numpy as np

from benchmarks.meters import machine
from schemas.times import DAY, SECOND
from tests.support.pipeline import START
from tests.support.processes import Service, onemore
from tests.support.visits import DEFINITION, visits

DAYS, REQUESTS, PAUSE = 40, 400, 0.003
QUESTIONS = ("activity?split=platform", "cohorts?segment=arm:A", "funnel?step=event&step=event&within=1d")
_numbers = count()


def ask_questions(service: Service, stop: Event) -> int:
    asked = 0
    while not (asked and stop.is_set()):
        number = next(_numbers)
        path = f"/v1/{QUESTIONS[number % len(QUESTIONS)]}&since={date(2023, 1, 1) - timedelta(number)}"
        service.get(path).raise_for_status()
        asked += 1
    return asked


def latencies(service: Service, players: list[int]) -> list[float]:
    found = []
    for player in players:
        time.sleep(PAUSE)
        began = time.perf_counter()
        service.get(f"/v1/risk/{player}").raise_for_status()
        found.append(1000 * (time.perf_counter() - began))
    return found


def main(joining: int = 1_000, rounds: int = 10) -> None:
    print(machine())
    table = visits(1, joining, DAYS).rename(columns={"player": "player_id"})
    table["time"] = ((START + table.pop("day") * DAY) // SECOND).astype(int)
    players = table.player_id.tolist()[-REQUESTS:]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "game.toml").write_text(DEFINITION)
        table.to_csv(Path(folder, "plays.csv"), index=False)
        onemore("import", "plays.csv", cwd=folder)
        with Service("serve", "--role", "api", cwd=folder) as service, ThreadPoolExecutor() as threads:
            service.read("/v1/activity")
            quiet, busy, asked = [], [], 0
            for _ in range(rounds):
                quiet += latencies(service, players)
                stop = Event()
                analyst = threads.submit(ask_questions, service, stop)
                busy += latencies(service, players)
                stop.set()
                asked += analyst.result()
    print(f"{len(table):,} events, {asked} questions, {len(busy):,} risk answers of each kind")
    for percent in (50, 99):
        alone, beside = np.percentile(quiet, percent), np.percentile(busy, percent)
        print(f"p{percent}: {alone:.2f} ms alone, {beside:.2f} ms beside questions, ratio {beside / alone:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
