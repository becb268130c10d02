"""How long each of the analysts' tables takes to give its first answer, with about 50 million events archived.

The tables read only session parts, so this writes about six million parts directly: 700,000 players over half a year,
with eight events to a session, of which two or three are attempts at a level. Each answer opens history afresh.

Usage: python -m benchmarks.counts_cost [FOLDER]. A folder keeps the archive for the next run.
"""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.meters import machine
from consumers.archive import SENT_COLUMNS, Archive
from consumers.history import open_history, update_parts
from consumers.history.choice import EVERYONE, PlayerChoice
from consumers.history.counts import Counts
from consumers.players.timeline import GameTimeline
from schemas import limits
from schemas.game import parse_game
from schemas.times import DAY, HOUR, MINUTE

PLAYERS, FIRST_DAY, DAYS = 700_000, 20_000, 180
GAME = parse_game("""
segments = ["platform", "arm"]
compare = ["arm"]
value = { event = "purchase", property = "revenue" }
progress = { event = "attempt", property = "level", completed = { solved = true } }
""")
TABLES: dict[str, Callable[[Counts], object]] = {
    "activity": Counts.activity,
    "cohorts": Counts.cohorts,
    "progress": Counts.funnel,
    "comparisons": Counts.comparisons,
}

# Every number is drawn from a hash, so each run has the same parts.
_PARTS = f"""
    WITH players AS (
        SELECT (hash(n) >> 1)::BIGINT AS key, {FIRST_DAY} + (hash(n, 1) % {DAYS})::BIGINT AS began,
            1 + floor(-9 * ln((1 + hash(n, 2) % 100000) / 100000))::BIGINT AS sessions,
            {6 * HOUR} + (hash(n, 3) % {2 * DAY})::BIGINT AS pace
        FROM range({PLAYERS}) AS numbers(n)
    ), sessions AS (
        SELECT key, unnest(range(sessions)) AS number, began * {DAY} + pace // 3 + number * pace AS first_time,
            (hash(key, number) % 1000)::BIGINT AS luck,
            -- An attempt is packed as in consumers/history/columns.py, and its last bit says that it succeeded.
            ((1 << {limits.STEPS.bit_length()}) + 1 + number) * 2 AS attempt
        FROM players
    )
    SELECT key, 0::TINYINT AS kind, (first_time // {DAY})::INTEGER AS day, day // 32 AS period, 1::BIGINT AS batch,
        true AS is_account, false AS excluded, first_time, first_time AS start_time,
        least(first_time + 10 * {MINUTE}, (day + 1) * {DAY} - 1) AS last_time, 8::BIGINT AS events,
        ['ios', 'android', 'web'][1 + key % 3] AS segment_0, last_time AS segment_time_0,
        ['A', 'B'][1 + key % 2] AS segment_1, last_time AS segment_time_1,
        segment_1 AS compare_0, first_time AS compare_time_0,
        CASE WHEN luck < 30 THEN [{{'time': first_time, 'millionths': 990000 * (1 + luck)}}] END AS amounts,
        if(luck % 2 = 0, [attempt, attempt + 1], [attempt, attempt, attempt + 1]) AS steps
    FROM sessions WHERE day < {FIRST_DAY + DAYS}
"""


def fill(archive: Archive) -> None:
    """Archive one event, so that the table of parts exists and is up to date, and then add the parts to it."""
    with archive.connect() as db:
        db.execute(f"CREATE TABLE sent ({', '.join(f'{name} {kind}' for name, kind in SENT_COLUMNS.items())})")
        db.execute(f"""
            INSERT INTO sent BY NAME
            SELECT 'first' AS player_id, 'play' AS name, 'event' AS type, '{{}}' AS properties, 'import' AS source,
                make_timestamptz({FIRST_DAY * DAY}) AS time, time AS received
        """)
        archive.add_events(db, "sent", horizon=GAME.horizon)
        update_parts(archive, GAME)
        [table] = (table for name, table in archive.tables().items() if name.startswith("session_parts"))
        empty = ", ".join(f"NULL::{kind} AS {name}" for name, kind in table.layout.columns.items())
        db.execute(f"CREATE VIEW added AS (SELECT {empty} LIMIT 0) UNION ALL BY NAME ({_PARTS})")
        table.append(db, "added")


def measure(folder: Path) -> None:
    archive = Archive.open(folder, GAME.name, create=True)
    if not archive.progress().batch:
        fill(archive)
    with open_history(archive, GAME) as history:
        [(parts, events)] = history.db.execute("SELECT count(*), sum(events) FROM parts").fetchall()
    print(f"{parts:,} parts of {events:,} events")
    for name, table in TABLES.items():
        for choice in (EVERYONE, PlayerChoice(("platform:ios",))):
            began, spent = time.monotonic(), time.process_time()
            with open_history(archive, GAME) as history:
                table(Counts(history, GameTimeline((FIRST_DAY + DAYS) * DAY), choice))
            seconds, cpu = time.monotonic() - began, time.process_time() - spent
            print(f"{name:12} {choice.label or 'everyone':13} {seconds:5.2f} s, {cpu:5.2f} s of CPU", flush=True)


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
