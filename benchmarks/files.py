"""How reading history scales: 500,000 unsorted CSV rows against 5 million, read, checked, sorted and given back.

Each size runs in a process of its own, so that its peak memory is its own.
"""

import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from schemas.game import Game
from schemas.times import SECOND
from service.files.history import read_history

SIZES = (500_000, 5_000_000)
MOST_TIMES_SLOWER = 12
MOST_MEGABYTES = 1_500
END = 1_772_366_400


def write(path: Path, rows: int) -> None:
    dice = random.Random(rows)
    names, modes = ["level_started", "level_ended", "shop_opened"], ["story", "daily", "versus"]
    with path.open("w") as file:
        file.write("player_id,name,time,level,score,mode\n")
        for _ in range(rows):
            player, moment = dice.randrange(rows // 25), END - dice.randrange(180 * 86_400)
            level, score = dice.randrange(60), dice.randrange(5_000)
            file.write(f"p{player},{dice.choice(names)},{moment},{level},{score},{dice.choice(modes)}\n")


def measure(path: Path, rows: int) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes."""
    wall, cpu = time.perf_counter(), time.process_time()
    count = latest = 0
    with read_history([path], Game(), END * SECOND) as history:
        for row in history.records():
            assert row.time >= latest
            count, latest = count + 1, row.time
    assert count == rows
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - wall, time.process_time() - cpu, peak / 1e6


def main() -> None:
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for rows in SIZES:
            path = Path(folder, "events.csv")
            write(path, rows)
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                wall, cpu, peak = pool.submit(measure, path, rows).result()
            print(f"{rows:>9,} rows: {wall:6.1f} s, {cpu:6.1f} s of CPU, {rows / cpu:,.0f} rows/CPU-s, {peak:,.0f} MB")
            results.append((wall, cpu, peak))
    (small_wall, small_cpu, _), (wall, cpu, peak) = results
    print(f"Ten times the rows took {cpu / small_cpu:.1f} times the CPU and {wall / small_wall:.1f} times as long.")
    if cpu / small_cpu > MOST_TIMES_SLOWER or peak > MOST_MEGABYTES:
        sys.exit(f"The limits are {MOST_TIMES_SLOWER} times the CPU and {MOST_MEGABYTES:,} MB.")


if __name__ == "__main__":
    main()
