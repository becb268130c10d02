"""Counts the players in each hour, for the whole game and for each value of a segment. Gaps are found from these."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from consumers.models.feed.attendance import EVERYONE, Audience, DayAttendance
from consumers.players.timeline import Gap
from schemas import limits

if TYPE_CHECKING:
    from consumers.history import History

_MOST_HOURS_A_DAY = 8
"""A player's further hours on one day are no evidence, or a single bot would hide an outage."""


def read_attendance(history: "History", first_day: int = 0) -> dict[int, DayAttendance]:
    """Return the attendance of each UTC day with play, from `first_day` on."""
    db, places = history.db, range(len(history.game.segments))
    db.execute(_player_hours(len(places)), {"first_hour": first_day * 24})
    counts: defaultdict[int, dict[Audience, NDArray[np.int64]]] = defaultdict(dict)
    last_play: defaultdict[int, list[int]] = defaultdict(lambda: [0] * 24)

    def add(audience: Audience, day: int, hours: list[int], *rows: list[int]) -> None:
        table = counts[day][audience] = np.zeros((3, 24), np.int64)
        table[: len(rows), hours] = rows

    for day, hours, present, arrived, times in db.execute(_OF_EVERYONE).fetchall():
        add(EVERYONE, day, hours, present, arrived)
        for hour, time in zip(hours, times, strict=True):
            last_play[day][hour] = time
    for place in places:
        for value, *row in db.execute(_of_values(place)).fetchall():
            add((place, value), *row)
    db.execute("DROP TABLE player_hours")
    return {day: DayAttendance(tables, last_play[day]) for day, tables in counts.items()}


def _player_hours(segments: int) -> str:
    """One row is one player in one hour, with each segment's value then and in the player's hour before."""
    places = range(segments)
    latest = "".join(f", arg_max(segment_{i}, last_play) AS segment_{i}" for i in places)
    carried = "".join(f", last_value(segment_{i} IGNORE NULLS) OVER earlier AS segment_{i}" for i in places)
    # A value that came as a trait, or before the first hour that is read, is known only as the player's latest.
    values = "".join(
        f", coalesce(carried.segment_{i}, CASE WHEN segment_time_{i} <= last_play THEN players.segment_{i} END)"
        f" AS segment_{i}, lag(carried.segment_{i}) OVER (PARTITION BY player ORDER BY hour) AS previous_{i}"
        for i in places
    )
    return f"""
        CREATE OR REPLACE TEMP TABLE player_hours AS
        WITH played AS (
            SELECT player, hour, max(last_play) AS last_play {latest}
            FROM hours WHERE hour >= $first_hour GROUP BY player, hour
        ),
        carried AS (
            SELECT player, hour, last_play,
                row_number() OVER (PARTITION BY player, hour // 24 ORDER BY hour) AS nth {carried}
            FROM played WINDOW earlier AS (PARTITION BY player ORDER BY hour)
        )
        SELECT hour, last_play, nth <= {_MOST_HOURS_A_DAY} AS present, nth = 1 AS arrived {values}
        FROM carried {"JOIN players USING (player)" if segments else ""}"""


_OF_EVERYONE = """
    -- One row is one day, with a list for its hours that had play.
    WITH by_hour AS (
        SELECT hour, count(*) FILTER (present) AS present, count(*) FILTER (arrived) AS arrived,
            max(last_play) AS last_play
        FROM player_hours GROUP BY hour
    )
    SELECT hour // 24, list(hour % 24), list(present), list(arrived), list(last_play) FROM by_hour GROUP BY ALL"""


def _of_values(place: int) -> str:
    """One row is one of a day's largest values of the segment, with a list for its hours."""
    return f"""
        WITH seen AS (
            SELECT segment_{place} AS value, hour, present, arrived, false AS moved
            FROM player_hours WHERE segment_{place} IS NOT NULL
            UNION ALL
            SELECT previous_{place}, hour, false, false, true
            FROM player_hours WHERE previous_{place} <> segment_{place}
        ),
        by_hour AS (
            SELECT value, hour, count(*) FILTER (present) AS present, count(*) FILTER (arrived) AS arrived,
                count(*) FILTER (moved) AS moved
            FROM seen GROUP BY value, hour
        )
        SELECT value, hour // 24 AS day, list(hour % 24), list(present), list(arrived), list(moved)
        FROM by_hour GROUP BY value, day
        QUALIFY row_number() OVER (PARTITION BY day ORDER BY sum(present + moved) DESC, value)
            <= {limits.WATCHED_VALUES}"""


def players_added(history: "History", gaps: Sequence[Gap], after_batch: int) -> list[int]:
    """Return, for each gap, how many players have events in it that were too late and were archived after a batch."""
    query = """
        SELECT count(DISTINCT player) FROM player_events
        WHERE batch > $batch AND time > $start AND time < $end AND epoch_us(received) > time + $horizon"""
    shared = {"batch": after_batch, "horizon": history.game.horizon}
    return [history.db.execute(query, shared | {"start": gap.start, "end": gap.end}).fetchall()[0][0] for gap in gaps]
