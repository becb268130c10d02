"""Reads one player's events, without reading any other player's parts."""

import json
from typing import Any, NamedTuple

from consumers.archive import Archive
from consumers.archive.engine import Connection
from consumers.history import History, open_history
from consumers.history.budget import within_limits
from consumers.log.partitioning import player_key
from schemas import limits
from schemas.events import guest_twin, spelling_of
from schemas.game import Game
from schemas.player_events import PlayerEvent, PlayerEvents
from schemas.times import format_time

_NEWEST_FIRST = "time DESC, batch DESC, log_offset DESC, id DESC, name, type, properties, player_id, guest_id"


class EventCursor(NamedTuple):
    """A place in a player's events: after the first `given` of those at `time`, newest first."""

    time: int
    given: int

    def __str__(self) -> str:
        return f"{self.time}-{self.given}"


def read_player_events(
    archive: Archive, game: Game, player_id: str, limit: int, cursor: EventCursor | None = None
) -> PlayerEvents:
    """Return a page of the events of the player whom this id stands for. An unknown or excluded player has none."""
    spelling = spelling_of(player_id)
    with archive.read() as reading:
        keys = _related_keys(reading.db, [player_key(spelling), player_key(guest_twin(spelling))])
    with open_history(archive, game, only_keys=keys) as history, within_limits(history.db):
        rows = _fetch(history, player_key(player_id), keys, limit + 1, cursor)

    events, times, size = [], [], 0
    for time, name, kind, play, *sent, properties, inner in rows[:limit]:
        size += len(properties or "") + len(inner or "")
        if size > limits.REQUEST_BYTES:
            break
        times.append(time)
        events.append(
            PlayerEvent(
                time=format_time(time),
                name=name,
                type=kind,
                play=bool(play and name and kind in ("event", "session") and game.is_play(name)),
                **dict(zip(("player_id", "guest_id", "id", "duration"), sent, strict=True)),
                properties=json.loads(properties or "{}") or {},
                events=json.loads(inner or "null"),
            )
        )
    following = None
    if len(rows) > len(events):
        earlier_pages = cursor.given if cursor and cursor.time == times[-1] else 0
        following = str(EventCursor(times[-1], earlier_pages + times.count(times[-1])))
    return PlayerEvents(player_id=player_id, events=events, next_cursor=following)


def _related_keys(db: Connection, own: list[int]) -> list[int]:
    """Return the keys that any link may join to these: those of their accounts, and of those accounts' guests."""
    query = """
        WITH accounts AS (
            SELECT unnest($own) AS account_key
            UNION SELECT account_key FROM links WHERE list_contains($own, guest_key) OR list_contains($own, twin_key)
        )
        FROM accounts UNION SELECT unnest([guest_key, twin_key]) FROM links SEMI JOIN accounts USING (account_key)
    """
    return sorted(key for (key,) in db.execute(query, {"own": own}).fetchall())


def _fetch(history: History, key: int, keys: list[int], most: int, cursor: EventCursor | None) -> list[Any]:
    db = history.db
    [(player, first, last)] = db.execute(f"""
        WITH found AS (SELECT coalesce((SELECT min(player) FROM aliases WHERE sender = {key:d}), {key:d}) AS player)
        SELECT any_value(player), min(first_time), max(last_time) FROM all_parts JOIN found USING (player)
    """).fetchall()
    if player is None:
        return []
    first, last = 0 if history.baseline else first, min(last, cursor.time) if cursor else last
    # Files are ordered by day and key, so DuckDB skips most of them for each of these plain conditions.
    during = f"time BETWEEN make_timestamptz({first:d}::BIGINT) AND make_timestamptz({last:d}::BIGINT)"
    listed = ", ".join(f"{each:d}" for each in keys)
    sent = f"""(
        FROM events WHERE {during} AND player_key IN ({listed})
        UNION ALL FROM events WHERE {during} AND player_key IS NULL AND twin_key IN ({listed})
    )"""
    query = f"""
        WITH own AS MATERIALIZED (
            SELECT * REPLACE (epoch_us(time) AS time)
            FROM ({history.resolved(sent, "coalesce(player_key, guest_key)", "coalesce(player_key, twin_key)")})
            WHERE player = {player:d}
        )
        SELECT time, name, type, play, player_id, guest_id, id, duration, properties, events FROM own
        ORDER BY {_NEWEST_FIRST}
        LIMIT $most OFFSET (SELECT least(count(*), $given) FROM own WHERE time = $time)
    """
    return db.execute(query, {"most": most, **(cursor or EventCursor(0, 0))._asdict()}).fetchall()
