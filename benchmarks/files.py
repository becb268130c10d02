"""Whole commands that load history, beside plain DuckDB copying the same file to Parquet, which is the floor.

It imports and analyzes Dodge the Mud. Then, for each size, it imports generated rows, rebuilds, backfills 10,000 older
rows, and asks for each of the analysts' tables once. Each size has a fresh data folder and a fresh Redis.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import duckdb

from benchmarks.job import FULL_GAME, ROOT, definition_text
from benchmarks.meters import cpu_seconds, family_megabytes, machine, peak_megabytes
from benchmarks.rows import DODGE_THE_MUD
from benchmarks.testbed import durable_redis
from tests.support.processes import ONEMORE, Service

SIZES = (1_000_000, 5_000_000)
BACKFILLED = 10_000
MOST_TIMES_A_ROW = 1.2
"""A row of the largest file may take so many times as long as one of the smallest."""
MOST_MEGABYTES = 1_500
DAYS, END = 180, 1_772_366_400
DODGE_GAME = ROOT / "docs" / "examples" / "dodge-the-mud.toml"
TABLES = ("activity", "cohorts", "progress", "comparisons", "overview")

_COPY = "import duckdb, sys; duckdb.read_csv(sys.argv[1]).write_parquet('copy.parquet')"
_EVENTS = """
-- One row for each session. A few players have many, and each plays in the weeks after they joined.
WITH owned AS (
    SELECT range AS session, floor($players * pow(draw(range, 'player'), 2))::BIGINT AS player FROM range($sessions)
), timed AS (
    SELECT *, $last - $span + ($span * draw(player, 'joined'))::BIGINT AS joined FROM owned
), sessions AS (
    SELECT *, joined + (-21 * 86400 * ln(1 - draw(session, 'start')))::BIGINT % ($last - joined + 1) AS start
    FROM timed ORDER BY start
-- One row for each event. A session opens the game and goes on for seven events, of which a fifth are discoveries.
), numbered AS (
    SELECT *, session * 8 + step AS number FROM (SELECT *, unnest(range(8)) AS step FROM sessions)
), named AS (
    SELECT *, CASE WHEN step = 0 THEN 'game_opened' WHEN draw(number, 'name') < 0.8 THEN 'attempt'
        ELSE pick(['replay_opened', 'ghost_shown', 'hint_shown', 'shop_opened', 'world_cleared'], number) END AS name
    FROM numbered
)
SELECT
    $prefix || player AS player_id, name, start + 60 * step + (50 * draw(number, 'time'))::BIGINT AS time,
    md5($prefix || number) AS id,
    if(step = 0, pick(['android', 'ios', 'web'], player), NULL) AS platform,
    if(step = 0, pick(['light', 'dark'], player), NULL) AS theme,
    if(step = 0, round(1 + 9 * draw(number, 'load'), 1), NULL) AS load_seconds,
    if(name = 'attempt', 1 + floor(12 * draw(number, 'puzzle'))::INT, NULL) AS puzzle,
    if(name = 'attempt', draw(number, 'solved') < 0.6, NULL) AS solved,
    if(name = 'attempt', 5 + floor(55 * draw(number, 'moves'))::INT, NULL) AS moves,
    if(name = 'world_cleared', pick(['meadow', 'caves', 'glacier'], number), NULL) AS world,
    if(name = 'shop_opened', 0.99, NULL) AS spent
FROM named
"""


class CommandRun(NamedTuple):
    output: str
    wall: float
    megabytes: float
    """The peak of its processes together."""


def write(path: Path, rows: int, *, end: int = END, days: int = DAYS, prefix: str = "player-") -> None:
    """Write a CSV of the `puzzle` game, with eight events to a session and nine sessions to a player on average."""
    given = {"sessions": rows // 8, "players": rows // 72, "last": end - 600, "span": days * 86_400, "prefix": prefix}
    with duckdb.connect() as db:
        db.execute("CREATE MACRO draw(key, purpose) AS (md5_number_lower(purpose || key) >> 11) / pow(2, 53)")
        db.execute("CREATE MACRO pick(options, key) AS options[1 + floor(len(options) * draw(key, options[1]))::INT]")
        db.execute(f"COPY ({_EVENTS}) TO $path (FORMAT csv)", given | {"path": str(path)})


def run(title: str, folder: Path, *command: str | Path) -> CommandRun:
    output, errors = folder / "output", folder / "errors"
    # An installed package has its bytecode, so a checkout may keep its own too.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    began, spent, peak = time.perf_counter(), sum(os.times()[2:4]), 0.0
    with output.open("w") as stdout, errors.open("w") as stderr:
        process = subprocess.Popen(command, stdout=stdout, stderr=stderr, cwd=folder, env=environment)
    while process.poll() is None:
        peak = max(peak, family_megabytes(process.pid))
        time.sleep(0.05)
    wall = time.perf_counter() - began
    if process.returncode:
        sys.exit(f"{title} ended with {process.returncode}: {errors.read_text()}")
    print(f"{title:32} {wall:6.1f} s, {sum(os.times()[2:4]) - spent:6.1f} s of CPU, {peak:5,.0f} MB", flush=True)
    return CommandRun(output.read_text(), wall, peak)


def floor(path: Path, folder: Path) -> CommandRun:
    return run("  DuckDB's copy to Parquet", folder, sys.executable, "-c", _COPY, path)


def dodge_the_mud(path: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name, durable_redis() as redis:
        folder, given = Path(name), (path.resolve(), "--game", DODGE_GAME)
        imported = run("import Dodge the Mud", folder, ONEMORE, "import", *given, "--redis", redis.url)
        run("analyze Dodge the Mud", folder, ONEMORE, "analyze", *given, "--out", "report")
        return {"import_dodge_of_floor": round(floor(path.resolve(), folder).wall / imported.wall, 3)}


def generated(rows: int) -> tuple[CommandRun, dict[str, float]]:
    """Return the run of the import, and the ratios of this size."""
    with tempfile.TemporaryDirectory() as name, durable_redis() as redis:
        folder, store = Path(name), ("--json", "--redis", redis.url)
        (folder / "game.toml").write_text(definition_text(FULL_GAME))
        write(events := folder / "events.csv", rows)
        write(older := folder / "older.csv", BACKFILLED, end=END - DAYS * 86_400, days=10, prefix="early-")

        imported = run(f"import {rows:,} rows", folder, ONEMORE, "import", events, *store)
        assert json.loads(imported.output)["applied"] == rows
        print(f"  Redis: {cpu_seconds(redis.process.pid):.1f} s of CPU, {peak_megabytes(redis.process.pid):,.0f} MB")
        copied = floor(events, folder)
        rebuilt = run("  rebuild", folder, ONEMORE, "rebuild", *store)
        backfilled = run(f"  backfill of {BACKFILLED:,} rows", folder, ONEMORE, "import", older, *store)
        first_answers(folder, redis.url)
    return imported, {
        "import_of_floor": round(copied.wall / imported.wall, 3),
        "backfill_vs_rebuild": round(rebuilt.wall / backfilled.wall, 2),
    }


def first_answers(folder: Path, redis_url: str) -> None:
    with Service("serve", "--role", "api", "--redis", redis_url, cwd=folder) as api:
        for table in TABLES:
            began = time.perf_counter()
            api.read(f"/v1/{table}")
            print(f"  {'GET /v1/' + table:30} {time.perf_counter() - began:6.2f} s", flush=True)


def ratios(dodge: Path, sizes: Sequence[int]) -> dict[str, float]:
    """Return Onemore's speed over that of the floor, and a backfill's over a rebuild's, for the last size."""
    with tempfile.TemporaryDirectory() as name:
        write(path := Path(name, "events.csv"), 1_000)
        run("Warming up", Path(name), ONEMORE, "analyze", path, "--out", "report")
    found = dodge_the_mud(dodge) if dodge.exists() else {}
    runs, by_size = zip(*map(generated, sizes), strict=True)
    if runs[-1].wall / sizes[-1] > MOST_TIMES_A_ROW * runs[0].wall / sizes[0] or runs[-1].megabytes > MOST_MEGABYTES:
        sys.exit(f"The limits are {MOST_TIMES_A_ROW} times as long for each row, and {MOST_MEGABYTES:,} MB.")
    return found | by_size[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=SIZES, metavar="ROWS")
    parser.add_argument("--dodge-the-mud", type=Path, default=DODGE_THE_MUD, metavar="FILE", help="skipped if absent")
    arguments = parser.parse_args()
    print(machine())
    print(json.dumps(ratios(arguments.dodge_the_mud, arguments.sizes)))


if __name__ == "__main__":
    main()
