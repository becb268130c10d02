"""Counts who played when, for the whole game and for each large value of a segment.

Gaps are found from these counts.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from consumers.archive import Reading
from consumers.history.parts import names_not_play
from consumers.models.arrays import Ints
from consumers.models.feed.attendance import EVERYONE, LARGE_SHARE, WEEK, Attendance, Audience, PlayCounts
from schemas import limits
from schemas.game import Game
from schemas.times import DAY, HOUR

if TYPE_CHECKING:
    from consumers.history import History

_MOST_HOURS_A_DAY = 8
"""A player's further hours on one day are no evidence, or a single bot would hide an outage."""


def read_attendance(history: "History", since: int = 0, watched: Collection[Audience] = ()) -> Attendance:
    """Return the counts of the play from `since` on, for the `watched` values and for those that are large.

    Returns and habits look back a week, so those of the first week are too low.
    """
    db, places = history.db, range(len(history.game.segments))
    db.execute(_player_days(history), {"since": since})
    attendance = {EVERYONE: _counts(history, "0", "0", {})[0]}
    for place in places:
        large = db.execute(_large_values(place)).fetchall()
        values = sorted({value for (value,) in large} | {value for segment, value in watched if segment == place})
        if values:
            credited, own = (f"list_position($values::VARCHAR[], {each}_{place}) - 1" for each in ("credited", "value"))
            counts = _counts(history, credited, own, {"values": values})
            attendance |= {(place, value): counts[number] for number, value in enumerate(values)}
    db.execute("DROP TABLE player_days")
    return attendance


def _player_days(history: "History") -> str:
    """Return SQL for one row per player and day, with the time of their last play in each of its hours."""

    def for_segments(template: str) -> str:
        return "".join(f", {template.format(place)}" for place in range(len(history.game.segments)))

    # A value that came as a trait, or before the first hour that is read, is known only as the player's latest.
    value = """coalesce(
        last_value(played.segment_{0} IGNORE NULLS) OVER in_order,
        CASE WHEN segment_time_{0} <= hour_ends[-1] THEN players.segment_{0} END
    ) AS value_{0}"""
    credited = "coalesce(CASE WHEN is_return THEN lag(value_{0}) OVER in_order END, value_{0}) AS credited_{0}"
    return f"""
        CREATE OR REPLACE TEMP TABLE player_days AS
        WITH player_hours AS (
            SELECT player, hour, max(last_play) AS last_play
                {for_segments("arg_max(segment_{0}, last_play) AS segment_{0}")}
            FROM hours WHERE last_play >= $since GROUP BY player, hour
        ),
        played AS (
            SELECT player, {history.day_sql(f"hour * {HOUR}")} AS day, list_sort(list(last_play)) AS hour_ends
                {for_segments("arg_max(segment_{0}, last_play) AS segment_{0}")}
            FROM player_hours GROUP BY player, day
        ),
        habits AS (
            SELECT player, day, hour_ends,
                coalesce(day - lag(day) OVER in_order <= {WEEK}, false) AS is_return,
                lag(day) OVER in_order IS NOT NULL AS is_familiar,
                least(lead(day) OVER in_order - day, {WEEK + 1}) AS away,
                count(*) OVER (in_order RANGE {WEEK - 1} PRECEDING) AS habit
                {for_segments(value)}
            FROM played {"JOIN players USING (player)" if history.game.segments else ""}
            WINDOW in_order AS (PARTITION BY player ORDER BY day)
        )
        SELECT * {for_segments(credited)} FROM habits WINDOW in_order AS (PARTITION BY player ORDER BY day)"""


def _large_values(place: int) -> str:
    """Return SQL for one row per value that had a large share of some week's play."""
    return f"""
        WITH weeks AS (
            SELECT value_{place} AS value, day // {WEEK} AS week, count(*) AS players
            FROM player_days GROUP BY value, week
            QUALIFY players >= {LARGE_SHARE} * sum(players) OVER (PARTITION BY week)
        )
        SELECT value FROM weeks WHERE value IS NOT NULL
        GROUP BY value ORDER BY sum(players) DESC, value LIMIT {limits.WATCHED_VALUES}"""


def _counts(history: "History", credited: str, own: str, parameters: dict[str, Any]) -> list[PlayCounts]:
    """Return the counts of each audience. The two expressions number the audience of a day's play and of its player."""
    hours = f"""
        WITH player_hours AS (
            SELECT {credited} AS audience, is_return, is_familiar, unnest(hour_ends) AS last_play,
                generate_subscripts(hour_ends, 1) AS nth
            FROM player_days WHERE audience IS NOT NULL
        )
        SELECT audience, last_play // {HOUR} AS hour, count(*) FILTER (nth <= {_MOST_HOURS_A_DAY}) AS present,
            count(*) FILTER (nth <= {_MOST_HOURS_A_DAY} AND is_return) AS returned,
            count(*) FILTER (nth = 1) AS arrived,
            count(*) FILTER (nth <= {_MOST_HOURS_A_DAY} AND is_familiar) AS familiar, max(last_play) AS latest
        FROM player_hours GROUP BY audience, hour ORDER BY hour"""
    days = f"""
        SELECT {own} AS audience, day, habit, away, count(*) AS players
        FROM player_days WHERE audience IS NOT NULL GROUP BY audience, day, habit, away ORDER BY ALL"""
    tables = [
        np.column_stack(list(history.db.execute(query, parameters).fetchnumpy().values())).astype(np.int64)
        for query in (hours, days)
    ]
    audiences = range(len(parameters.get("values", [EVERYONE])))
    return [PlayCounts(*(table[table[:, 0] == number, 1:] for table in tables)) for number in audiences]


def latest_plays(reading: Reading, since: int, game: Game) -> Ints:
    """Return the time of each id's last play in each hour after `since`, from the latest down."""
    reading.attach_events("recent_events", since=since)
    query = f"""
        SELECT max(epoch_us(time)) AS last_play FROM recent_events
        WHERE epoch_us(time) > $since AND type IN ('event', 'session')
            AND play AND NOT list_contains($ignored::VARCHAR[], name)
        GROUP BY coalesce(player_key, guest_key), epoch_us(time) // {HOUR} ORDER BY last_play DESC"""
    ignored = names_not_play(reading.db, game, "recent_events")
    found = reading.db.execute(query, {"since": since, "ignored": ignored}).fetchnumpy()
    return np.asarray(found["last_play"], np.int64)


def usual_delay(reading: Reading, time: int) -> int:
    """Return the longest that events have lately taken to arrive, for a feed that comes in batches.

    The estimate is twice the median delay. Each hour of receipt counts once, so that a single backfill does not raise
    it.
    """
    reading.attach_events("recent_events", since=time - 3 * DAY)
    query = f"""
        WITH hours AS (
            SELECT approx_quantile(epoch_us(received) - epoch_us(time), 0.5) AS delay
            FROM recent_events WHERE source = 'live' AND play GROUP BY epoch_us(received) // {HOUR}
        )
        SELECT CASE WHEN count(*) > 1 THEN 2 * greatest(quantile_disc(delay, 0.5), 0) ELSE 0 END FROM hours"""
    return int(reading.db.execute(query).fetchall()[0][0])
