"""What the archive costs: `year` follows its files and commits through a simulated year, and `load` imports rows.

A year has six million commits, which would take a week to make. The simulation makes a few each day, and maintains the
archive after each one at the simulated time. What would grow without maintenance grows with commits and with months,
and it has enough of both to show that.
"""

import argparse
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.meters import machine
from consumers.archive import Archive, connect
from consumers.runtime import wall_clock
from schemas.times import DAY

HORIZON = 8 * DAY
LOADED_DAYS = 90

# One row for each event. Eight make a session, and each has a random id, which is the hardest kind to compress.
_EVENTS = """
    SELECT 'player-' || hash(n // 8) % {players} AS player_id, NULL AS guest_id, false AS maybe_guest,
        ['start', 'attempt', 'win', 'purchase'][1 + n % 4] AS name, make_timestamptz(({time})::BIGINT) AS time,
        md5(n::VARCHAR) AS id, 'event' AS type, NULL AS duration,
        '{{"level":' || n % 200 || ',"platform":"ios","score":' || hash(n) % 9999 || '}}' AS properties, NULL AS events,
        false AS time_estimated, now() AS received, 'live' AS source, 0 AS log_partition, n AS log_offset
    FROM range({first}, {end}) AS numbers(n)
"""


class Period(NamedTuple):
    days: int
    rows: int
    live_files: int
    stored_files: int
    log_files: int
    commit_ms: float
    """The median of the period, in CPU time."""
    maintenance_ms: float
    """The mean of the period for each commit, in CPU time."""


def simulate(folder: Path, commits: int, rows: int, periods: int) -> Iterator[Period]:
    archive, start = Archive.open(folder, "game", create=True), wall_clock.now()
    db = archive.connect()
    for period in range(periods):
        committing, maintaining = [], []
        for number in range(period * commits // periods, (period + 1) * commits // periods):
            now = start + (number + 1) * 365 * DAY // commits
            query = _EVENTS.format(
                players=10_000, time=f"{now} - n % 1000", first=number * rows, end=(number + 1) * rows
            )
            db.execute(f"CREATE OR REPLACE TABLE batch AS {query}")
            with patch.object(wall_clock, "now", lambda now=now: now):
                began = time.process_time()
                archive.add_events(db, "batch", horizon=HORIZON, since=archive.progress(), positions={0: number + 1})
                committed = time.process_time()
                archive.maintain(now)
            committing.append(1000 * (committed - began))
            maintaining.append(1000 * (time.process_time() - committed))
        live, stored = archive.tables()["events"].snapshot().files, archive.storage.files("events")
        log_files = sum("_delta_log" in path for path in stored)
        yield Period(
            (now - start) // DAY,
            sum(file.rows for file in live),
            len(live),
            len(stored) - log_files,
            log_files,
            statistics.median(committing),
            statistics.mean(maintaining),
        )


def year(folder: Path, commits: int) -> None:
    print("days      rows  live files  stored files  log files  commit ms  maintenance ms")
    for period in simulate(folder, commits, rows=2000, periods=6):
        print("{:4} {:9,} {:11} {:13} {:10} {:10.0f} {:15.0f}".format(*period), flush=True)


def load(folder: Path, rows: int, shuffled: bool) -> None:
    """Import rows from Parquet, beside DuckDB's plain copy of them, and then time the calls of a running service."""
    start, span = wall_clock.now() - LOADED_DAYS * DAY, LOADED_DAYS * DAY
    when = f"{start} + hash(n // 8, 1) % {span}" if shuffled else f"{start} + n * {span // rows}"
    with connect() as db:
        query = _EVENTS.format(players=rows // 70, time=when, first=0, end=rows)
        db.execute(f"COPY ({query.replace('NULL AS', 'NULL::VARCHAR AS')}) TO '{folder}/source.parquet'")
        began = time.process_time()
        db.execute(f"COPY (FROM '{folder}/source.parquet') TO '{folder}/copy.parquet' (COMPRESSION zstd)")
        floor = time.process_time() - began

    archive = Archive.open(folder, "game", create=True)
    with archive.connect() as db:
        db.execute(f"CREATE VIEW source AS FROM '{folder}/source.parquet'")
        began = time.process_time()
        archive.add_events(db, "source", horizon=HORIZON)
        seconds = time.process_time() - began
    size = sum(file.size for file in archive.tables()["events"].snapshot().files)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{rows:,} rows: {seconds:.1f} CPU-seconds, {seconds / floor:.1f} times a plain copy; {peak:.0f} MB at most")
    print(f"{size / rows:.0f} bytes a row")

    commits, readings = [], []
    with archive.connect() as db:
        for first in range(rows, rows + 7 * 3000, 3000):
            query = _EVENTS.format(players=rows // 70, time=start + span, first=first, end=first + 3000)
            db.execute(f"CREATE OR REPLACE TABLE batch AS {query}")
            began = time.process_time()
            archive.add_events(db, "batch", horizon=HORIZON, since=archive.progress(), positions={0: first})
            commits.append(1000 * (time.process_time() - began))
            archive.progress()
            began = time.process_time()
            with archive.read():
                readings.append(1000 * (time.process_time() - began))
    print(
        f"A commit of 3,000 rows: {statistics.median(commits):.0f} ms. A reading: {statistics.median(readings):.0f} ms."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["year", "load"])
    parser.add_argument("--commits", type=int, default=1095, help="in the year")
    parser.add_argument("--rows", type=int, default=5_000_000, help="to load")
    parser.add_argument("--shuffled", action="store_true", help="load rows that are not in order of time")
    arguments = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        if arguments.what == "year":
            year(Path(folder), arguments.commits)
        else:
            load(Path(folder), arguments.rows, arguments.shuffled)


if __name__ == "__main__":
    main()
