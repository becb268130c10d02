"""Builds from parts the players that the worker would have stored, for a rebuild to write to Redis."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import Any

import msgspec
import numpy as np

from consumers.history.baseline import Veteran, read_veterans
from consumers.history.columns import LARGEST_SUM, STREAMED
from consumers.history.features import AggregateColumns
from consumers.history.sessions import Chunk, SessionColumns, select_parts
from consumers.history.views import History, payments_sql
from consumers.log.partitioning import address
from consumers.players.links import LinkState, alias, refuse
from consumers.players.player import Player, SentAs, Session, SessionStats
from consumers.players.valuation import ValueHistory, transaction_key
from schemas import limits
from schemas.events import TWIN_PREFIX, Role, spelling_of
from schemas.times import DAY

_ROWS_AT_ONCE = 10_000

_IDS = f"""
    -- One row is a key, with the id that it stands for and how that has been sent. Parts hold no ids.
    CREATE TEMP TABLE IF NOT EXISTS ids AS
    WITH as_players AS (
        SELECT player_key AS key, any_value(player_id) AS id, bool_or(maybe_guest IS NOT TRUE) AS is_account
        FROM sent_ids WHERE player_key IS NOT NULL GROUP BY player_key
    ), as_guests AS (
        SELECT guest_key AS key, twin_key, any_value(guest_id) AS id,
            bool_and(type = 'link' AND guest_key <> player_key) AS is_only_linked
        FROM events WHERE guest_key IS NOT NULL GROUP BY guest_key, twin_key
    )
    SELECT key, coalesce(as_players.id, as_guests.id) AS id, CASE
        WHEN is_account OR key IN (SELECT key FROM guests WHERE is_twin) THEN {SentAs.ACCOUNT:d}
        WHEN as_players.id IS NULL THEN if(is_only_linked, {SentAs.LINK_ONLY:d}, {SentAs.GUEST:d})
        WHEN key IN (SELECT sender FROM aliases) THEN {SentAs.GUEST:d}
        ELSE {SentAs.UNKNOWN:d}
    END AS sent_as
    FROM as_players FULL JOIN as_guests USING (key)
    UNION ALL
    SELECT twin_key, '{TWIN_PREFIX}' || id, if(is_only_linked, {SentAs.LINK_ONLY:d}, {SentAs.GUEST:d})
    FROM as_guests WHERE twin_key IN (SELECT twin_key FROM guests WHERE is_twin)
"""


def build_players(history: History, chunk: Chunk, sessions: SessionColumns, fold_until: int) -> Iterator[Player]:
    """Yield what the worker would store for the chunk's players, with the sessions that ended by `fold_until` folded.

    `sessions` is what `read_sessions` gave for the chunk. Excluded players are among the results, and each account is
    preceded by the aliases of its guests. Tombstones are left to the caller, who sets `Player.erased`.
    """
    of_baseline = "UNION ALL SELECT key, id, true FROM baseline" if history.baseline else ""
    history.db.execute(
        f"CREATE OR REPLACE TEMP VIEW sent_ids AS SELECT player_key, player_id, maybe_guest FROM events {of_baseline}"
    )
    history.db.execute(_IDS)
    select_parts(history, chunk)
    guests, refused = _linked_guests(history, chunk), _refused_guests(history, chunk)
    for key, player in _own_records(history, chunk, _Folding(sessions, fold_until)):
        for guest_id, sent_as in guests.get(key, ()):
            spelling = spelling_of(guest_id)
            player.guests[address(spelling)] = LinkState.LINKED if guest_id == spelling else LinkState.LINKED_TWIN
            guest = alias(guest_id, address(player.id), 0, history.rules)
            guest.sent_as = SentAs(sent_as)
            yield guest
        for spelling in refused.get(key, ()):
            refuse(player, address(spelling))
        yield player


def recent_event_ids(history: History, since: int) -> Iterator[tuple[str, Role, str, str, int]]:
    """Yield the sender's id and role, the name, the event id and the time of each later event that has an id.

    The connection must not be used for anything else until the last one has been taken.
    """
    history.reading.attach_events("recent_events", since=since + 1)
    history.db.execute(f"""
        SELECT coalesce(player_id, guest_id),
            CASE WHEN player_id IS NULL THEN 'guest' WHEN maybe_guest THEN 'unknown' ELSE 'account' END,
            coalesce(name, ''), id, epoch_us(time)
        FROM recent_events WHERE id IS NOT NULL
        -- The sender of an event from before there were roles may now retry it as a guest.
        UNION ALL
        SELECT player_id, 'guest', coalesce(name, ''), id, epoch_us(time)
        FROM recent_events WHERE id IS NOT NULL AND maybe_guest AND batch <= {history.progress.roleless}
    """)
    while rows := history.db.fetchmany(_ROWS_AT_ONCE):
        yield from rows


def missing_values(history: History) -> dict[str, int]:
    """Count, by property, the values that a rule needed as a number and could not read as one."""
    unusable = history.builder.layout.unusable
    if not unusable:
        return {}
    [counts] = history.db.execute(
        f"SELECT {history.builder.layout.merged_sql(*unusable.values())} FROM all_parts"
    ).fetchall()
    return {name: count for name, count in zip(unusable, counts, strict=True) if count}


class _Folding:
    """Splits each player's sessions into their past and those that are still open, as `fold` would."""

    def __init__(self, sessions: SessionColumns, until: int) -> None:
        players, starts, counts = np.unique(sessions.player, return_index=True, return_counts=True)
        ended = np.concatenate([[0], np.cumsum(sessions.end <= until)])
        folded = np.maximum(ended[starts + counts] - ended[starts], counts - limits.OPEN_SESSIONS)
        spans = zip(starts.tolist(), (starts + folded).tolist(), (starts + counts).tolist(), strict=True)
        self._spans = dict(zip(players.tolist(), spans, strict=True))
        self._sessions = sessions
        self._ends: list[int] = sessions.end.tolist()

    def fill(self, key: int, player: Player, veteran: Veteran | None) -> None:
        """Set the player's sessions. What depends on them is set too, from the thresholds that the player has."""
        start, split, end = self._spans.get(key, (0, 0, 0))
        player.open = list(starmap(Session, self._sessions.records[split:end].tolist()))
        before = player.past = veteran.past if veteran else player.past
        if split > start:
            player.past = SessionStats(*self._sessions.pasts[split - 1].tolist())
        if not (past := player.past).sessions:
            return
        for node, reached in enumerate(player.reached[: len(player.activated_in)]):
            if veteran and 0 < reached <= before.end:
                player.activated_in[node] = veteran.activated_in[node] or before.sessions
            elif 0 < reached <= past.end:
                player.activated_in[node] = before.sessions + bisect_left(self._ends, reached, start, split) - start + 1
        for progress in player.progress:
            folded = bisect_right(progress, past.end, 1)
            progress[:folded] = [folded - 1]


def _own_records(history: History, chunk: Chunk, folding: _Folding) -> Iterator[tuple[int, Player]]:
    """Yield each of the chunk's players with their key, without their guests."""
    db, rules = history.db, history.rules
    excluded = db.execute(
        "SELECT player, id, sent_as FROM excluded_players JOIN ids ON key = player WHERE player BETWEEN ? AND ?", chunk
    ).fetchall()
    values, veterans = _value_histories(history), read_veterans(history)
    for key, veteran in veterans.items():
        if veteran.older_value:
            values.setdefault(key, ValueHistory()).total += veteran.older_value
    rows = db.execute(_players_sql(history)).fetchall()

    for key, player_id, sent_as in excluded:
        player = rules.new_player(player_id)
        player.sent_as, player.excluded = SentAs(sent_as), True
        yield key, player
    for key, player_id, sent_as, events, first_seen, last_seen, lists, cells in rows:
        earliest, times, texts = msgspec.json.decode(lists).values()
        player = Player(
            player_id,
            AggregateColumns.read(cells),
            reached=[matches[0] if matches else 0 for matches in earliest],
            progress=[],
            activated_in=[0] * rules.nodes,
            segments=list(zip(times, texts, strict=True)),
            events=events,
            first_seen=first_seen,
            last_seen=last_seen,
            sent_as=SentAs(sent_as),
            value=values.get(key),
        )
        _count_matches(player, earliest, rules.counted)
        folding.fill(key, player, veterans.get(key))
        yield key, player


def _count_matches(player: Player, earliest: list[Any], counted: Sequence[tuple[int, int, int]]) -> None:
    """Set the thresholds that need several matches, from the times of the earliest ones."""
    for threshold, _, times in counted:
        matches = earliest[threshold] or []
        player.reached[threshold] = matches[-1] if len(matches) == times else 0
        player.progress.append([0, *matches])


def _players_sql(history: History) -> str:
    """Return a query with one row for each player of `chosen_parts`."""
    layout, places = history.builder.layout, range(len(history.game.segments))

    def merged(name: str) -> str:
        return layout.columns[name].of_parts

    earliest = [
        merged(name) if layout.columns[name].type.endswith("[]") else f"[coalesce({merged(name)}, 0)]"
        for name in layout.named("earliest_")
    ]
    times = ", ".join(f"coalesce({merged(f'segment_time_{place}')}, 0)" for place in places)
    texts = ", ".join(f"coalesce({merged(f'segment_{place}')}, '')" for place in places)
    return f"""
        WITH merged AS (
            SELECT player, sum(events)::BIGINT AS events,
                coalesce(min(CASE WHEN kind <= {STREAMED} THEN first_time END), 0) AS first_seen,
                coalesce(max(CASE WHEN kind <= {STREAMED} THEN last_time END), 0) AS last_seen,
                to_json({{'earliest': [{", ".join(earliest)}], 'times': [{times}], 'texts': [{texts}]}}) AS lists,
                {AggregateColumns(layout).sql}
            FROM chosen_parts GROUP BY player
        )
        SELECT player, id, sent_as, merged.* EXCLUDE (player) FROM merged JOIN ids ON key = player ORDER BY player
    """


def _value_histories(history: History) -> dict[int, ValueHistory]:
    """Return the total of each player of `chosen_parts` who has amounts, and their latest days."""
    if not history.game.value:
        return {}

    def held(amount: str) -> str:
        return f"greatest(-{LARGEST_SUM}, least({LARGEST_SUM}, {amount}))::BIGINT"

    payments = payments_sql("chosen_parts", history.game)
    rows = history.db.execute(f"""
        WITH days AS (
            -- The worker adds a copy of a transaction and takes it off again, which leaves its day in the list.
            SELECT player, day, sum(if(left_out IS NULL, millionths, 0)) AS millionths
            FROM ({payments}) WHERE left_out IS NULL OR left_out = 'duplicate' GROUP BY player, day
        )
        SELECT player, {held("sum(millionths) OVER own")}, day, {held("millionths")} FROM days
        WINDOW own AS (PARTITION BY player)
        QUALIFY day > max(day) OVER own - {history.game.value.window // DAY}
            OR row_number() OVER (PARTITION BY player ORDER BY day DESC) <= {limits.PURCHASE_DAYS}
        ORDER BY player, day
    """).fetchall()
    histories: dict[int, ValueHistory] = {}
    for key, total, day, amount in rows:
        histories.setdefault(key, ValueHistory(total)).days.append((day, amount))
    if history.game.value.transaction:
        query = f"SELECT player, time, millionths, transaction FROM ({payments}) WHERE left_out IS NULL"
        for key, time, amount, transaction in history.db.execute(f"{query} AND transaction IS NOT NULL").fetchall():
            histories[key].transactions.append((time, amount, transaction_key(amount, transaction)))
        for each in histories.values():
            each.transactions = sorted(each.transactions)[-limits.TRANSACTIONS :]
    return histories


def _linked_guests(history: History, chunk: Chunk) -> dict[int, list[tuple[str, int]]]:
    """Return, by account, the id under which each of its guests is stored, and its `SentAs`."""
    rows = history.db.execute(
        """
        SELECT account_key, id, sent_as FROM guests JOIN ids ON ids.key = if(is_twin, twin_key, guests.key)
        WHERE account_key BETWEEN ? AND ? ORDER BY id
        """,
        chunk,
    ).fetchall()
    guests: dict[int, list[tuple[str, int]]] = {}
    for account, guest_id, sent_as in rows:
        guests.setdefault(account, []).append((guest_id, sent_as))
    return guests


def _refused_guests(history: History, chunk: Chunk) -> dict[int, list[str]]:
    """Return, by account, the guest ids that were sent with it and are not its own, as on a shared device."""
    if not history.reading.last_link:
        return {}  # A claim is refused only on account of a link that stands.
    history.db.execute("""
        CREATE TEMP TABLE IF NOT EXISTS refused_claims AS
        WITH claims AS (
            SELECT player_key AS account_key, twin_key, any_value(guest_id) AS id FROM events
            WHERE player_key IS NOT NULL AND twin_key IS NOT NULL GROUP BY player_key, twin_key
        )
        SELECT account_key, id FROM claims ANTI JOIN guests USING (account_key, twin_key)
    """)
    query = (
        "SELECT account_key, list(id ORDER BY id) FROM refused_claims WHERE account_key BETWEEN ? AND ? GROUP BY ALL"
    )
    return dict(history.db.execute(query, chunk).fetchall())
