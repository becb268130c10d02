"""How long each question takes to give its first answer, with 50 million events archived.

The game has 700,000 players over half a year, with eight events to a session, of which three are attempts at a level.
Each answer opens history afresh, and nothing is cached.

Usage: python -m benchmarks.counts_cost [FOLDER [QUESTION...]]. A folder keeps the archive for the next run.
"""

import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from datetime import date
from pathlib import Path

from benchmarks.meters import machine
from consumers.archive import SENT_COLUMNS, Archive
from consumers.archive.engine import no_rows
from consumers.history import update_parts
from consumers.history.choice import EVERYONE, PlayerChoice
from consumers.history.counts import read_activity, read_cohorts, read_group_comparisons, read_progress
from consumers.history.funnels import read_funnel
from consumers.history.names import known_names
from consumers.history.player_events import read_player_events
from consumers.jobs.questions import Question
from consumers.players.timeline import GameTimeline
from schemas.funnel import parse_step
from schemas.game import parse_game
from schemas.times import DAY, HOUR, MINUTE

PLAYERS, FIRST_DAY, DAYS, DAYS_AT_ONCE = 700_000, 20_000, 180, 6
GAME = parse_game("""
segments = ["platform", "arm"]
compare = ["arm"]
value = { event = "purchase", property = "revenue" }
progress = { event = "attempt", property = "level", completed = { solved = true } }
activations = { shopped = { event = "shop_open" } }
""")

# Every number is drawn from a hash, so each run has the same events.
_EVENTS = f"""
    WITH players AS (
        SELECT n, {FIRST_DAY} + (hash(n, 1) % {DAYS})::BIGINT AS began,
            1 + floor(-9 * ln((1 + hash(n, 2) % 100000) / 100000))::BIGINT AS sessions,
            {6 * HOUR} + (hash(n, 3) % {2 * DAY})::BIGINT AS pace
        FROM range({PLAYERS}) AS numbers(n)
    ), sessions AS (
        SELECT n, unnest(range(sessions)) AS number, began * {DAY} + pace // 3 + number * pace AS start,
            (hash(n, number) % 1000)::BIGINT AS luck
        FROM players
    ), steps AS (
        SELECT *, ['session_start', 'menu', 'attempt', 'attempt', 'attempt', 'reward',
            if(luck < 200, 'shop_open', 'menu'), if(luck < 30, 'purchase', 'session_end')][place + 1] AS name
        FROM sessions, range(8) AS places(place) WHERE start // {DAY} BETWEEN $first AND $last
    )
    SELECT 'player-' || n AS player_id, name, 'event' AS type, 'import' AS source,
        make_timestamptz(start + place * {MINUTE}) AS time, time AS received,
        '{{"platform":"' || ['ios', 'android', 'web'][1 + n % 3] || '","arm":"' || ['A', 'B'][1 + n % 2]
            || '","country":"c' || hash(n, 4) % 40 || '"' || CASE name
                WHEN 'attempt' THEN ',"level":' || number + 1 || ',"solved":' || (place = 4 AND luck < 900)
                WHEN 'purchase' THEN ',"revenue":' || luck || '.99'
                ELSE '' END || '}}' AS properties
    FROM steps
"""


def fill(archive: Archive) -> None:
    """Archive the events a few days at a time, and compute their parts. It carries on where an earlier run stopped."""
    with archive.read() as reading:
        [(done,)] = reading.db.execute("SELECT count(DISTINCT batch) FROM events").fetchall()
    for first in range(FIRST_DAY, FIRST_DAY + DAYS, DAYS_AT_ONCE)[done:]:
        with archive.connect() as db:
            days = {"first": first, "last": first + DAYS_AT_ONCE - 1}
            db.execute(f"CREATE TABLE sent AS FROM {no_rows(SENT_COLUMNS)} UNION ALL BY NAME ({_EVENTS})", days)
            archive.add_events(db, "sent", horizon=GAME.horizon)
        update_parts(archive, GAME)
    update_parts(archive, GAME)


def funnel(*steps: str, within: int | None = None, choice: PlayerChoice = EVERYONE) -> Callable[[Archive], object]:
    return asking(read_funnel, choice, tuple(map(parse_step, steps)), within)


def asking(function: Callable[..., object], *arguments: object) -> Callable[[Archive], object]:
    return Question(function, arguments, GAME, GameTimeline((FIRST_DAY + DAYS) * DAY)).answer


IOS = PlayerChoice(("platform:ios",))
QUESTIONS: dict[str, Callable[[Archive], object]] = {
    "activity": asking(read_activity, EVERYONE),
    "activity, one segment": asking(read_activity, IOS),
    "activity, split by a segment": asking(read_activity, PlayerChoice(split="platform")),
    "cohorts": asking(read_cohorts, EVERYONE),
    "cohorts, one segment": asking(read_cohorts, IOS),
    "cohorts, two segments, an activation and dates": asking(
        read_cohorts, PlayerChoice(("arm:A", "platform:ios"), ("shopped",), since=date(2024, 11, 1))
    ),
    "cohorts, split by a segment": asking(read_cohorts, PlayerChoice(split="platform")),
    "cohorts, an undeclared property on every event": asking(read_cohorts, PlayerChoice(("country:c7",))),
    "progress": asking(read_progress, EVERYONE),
    "comparisons": asking(read_group_comparisons, ()),
    "funnel": funnel("session_start", "shop_open", "purchase"),
    "funnel within a day": funnel("session_start", "shop_open", "purchase", within=DAY),
    "funnel of half of all events, within a day": funnel("session_start", "attempt", "purchase", within=DAY),
    "timeline": lambda archive: read_player_events(archive, GAME, "player-77", 100),
    "menus": asking(known_names),
}


def measure(folder: Path, wanted: Sequence[str]) -> None:
    archive = Archive.open(folder, GAME.name, create=True)
    fill(archive)
    print(f"{archive.progress().applied:,} events")
    for name, ask in QUESTIONS.items():
        if not wanted or name.startswith(tuple(wanted)):
            began, spent = time.monotonic(), time.process_time()
            ask(archive)
            seconds, cpu = time.monotonic() - began, time.process_time() - spent
            print(f"{name:50} {seconds:5.2f} s, {cpu:5.2f} s of CPU", flush=True)


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if len(sys.argv) > 1 else scratch), sys.argv[2:])
