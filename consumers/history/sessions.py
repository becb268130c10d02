"""Reads sessions as arrays, each with the player's past as it stood when the session ended."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray

from consumers.history.baseline import Veteran, read_veterans
from consumers.history.columns import SIGNALS, SUMMARY, reached_sql
from consumers.history.views import History, amounts_sql, sessions_sql
from consumers.models.arrays import Bools, Floats, Ints
from consumers.players.player import NOT_SENT, Outages, Session, SessionStats
from consumers.players.timeline import NEVER
from consumers.players.valuation import MILLION
from schemas.times import DAY, SECOND

CHUNK_PARTS = 250_000
"""A chunk of players has about this many parts."""

_KEYS = 2**63
_HALF = 2**32
_END = SessionStats.__struct_fields__.index("end")
_RECORD = f"first_time, last_time, {SIGNALS[0]}, lead, {', '.join(SIGNALS[1:])}"
"""The fields of `Session`, in its order."""


class Chunk(NamedTuple):
    """The players whose keys are from `low` to `high`, both included."""

    low: int
    high: int


Selection = Chunk | Ints
"""Some players: a chunk, or an array of their keys."""


@dataclass(frozen=True)
class SessionColumns:
    """All N sessions of some players, sorted by player and then in order of play."""

    player: Ints
    records: Ints
    """N rows of the fields of `Session`."""
    pasts: Ints
    """N rows of the fields of `SessionStats`, each up to and including its session."""
    next_first: Ints
    """The time of the first event of the player's next session, or NEVER."""
    before: Ints
    """The mask of the activations that were on at the end of the player's previous session."""
    after: Ints
    finished: Bools
    value: Floats
    """The player's value over the window of whole days that ends with the session."""
    segments: list[NDArray[np.object_]]
    """For each segment, its latest value at the end of each session, or the empty text."""

    def __len__(self) -> int:
        return len(self.player)

    @property
    def first(self) -> Ints:
        """Return the time of each session's first event."""
        return self.records[:, 0]

    @property
    def size(self) -> Ints:
        """Return the number of events in each session."""
        return self.records[:, 2]

    @property
    def end(self) -> Ints:
        """Return the time at which each session ended."""
        return self.pasts[:, _END]


def player_chunks(history: History) -> Iterator[Chunk]:
    """Split all players into chunks that fit in memory. Keys are hashes, so equal ranges are about equally full."""
    [(parts,)] = history.db.execute("SELECT count(*) FROM sent_parts").fetchall()
    chunks = 1 + parts // CHUNK_PARTS
    for number in range(chunks):
        yield Chunk(_KEYS * number // chunks, _KEYS * (number + 1) // chunks - 1)


def players_ending_in(history: History, windows: Sequence[tuple[int, int]]) -> Ints:
    """Return the sorted keys of the players with a session that ended in one of the windows.

    A window excludes its start and includes its end. The result also has a few players whose session only passed
    midnight or the end of a batch there, since telling those apart would take all of their parts.
    """
    inside = " OR ".join(f"last_time > {after:d} AND last_time <= {until:d}" for after, until in windows) or "false"
    query = f"SELECT DISTINCT player FROM all_parts WHERE kind <= {SUMMARY} AND ({inside}) ORDER BY player"
    return np.asarray(history.db.execute(query).fetchnumpy()["player"], np.int64)


def player_groups(history: History, players: Ints) -> list[Ints]:
    """Split these players into groups that fit in memory. A veteran may have a thousand times a newcomer's sessions."""
    if not len(players):
        return []
    query = f"SELECT player, count(*) AS parts FROM all_parts WHERE {selecting(history, players)} GROUP BY 1 ORDER BY 1"
    keys, parts = (np.asarray(column, np.int64) for column in history.db.execute(query).fetchnumpy().values())
    groups = (np.cumsum(parts) - parts) // CHUNK_PARTS
    return np.split(keys, np.flatnonzero(np.diff(groups)) + 1)


def selecting(history: History, players: Selection) -> str:
    """Return the condition that `player` is one of these. It holds until the next call."""
    if isinstance(players, Chunk):
        return f"player BETWEEN {players.low} AND {players.high}"
    history.load("selected_players", player=players)
    return "player IN (FROM selected_players)"


def select_parts(history: History, players: Selection) -> None:
    """Copy the parts of these players to the table `chosen_parts`, unless it has them already."""
    if isinstance(players, Chunk) and history.chosen == players:
        return
    history.chosen = None
    db, condition = history.db, selecting(history, players)
    columns = f"* EXCLUDE (hour_ends{', steps' if history.game.progress else ''})"
    query = f"SELECT {columns} FROM all_parts WHERE {condition}"
    if history.has_aliases and isinstance(players, Chunk) and players != (0, _KEYS - 1):
        # Files are ordered by the key that was sent, so a chunk reads only its share of them. Guests' parts lie
        # elsewhere. They are sorted by account once, or every chunk would have to read all the files.
        db.execute(f"""
            CREATE TEMP TABLE IF NOT EXISTS moved_parts AS
            SELECT {columns} FROM all_parts WHERE player <> key ORDER BY player
        """)
        query = f"""
            SELECT {columns} FROM all_parts WHERE key BETWEEN {players.low} AND {players.high} AND player = key
            UNION ALL FROM moved_parts WHERE {condition}"""
    db.execute(f"CREATE OR REPLACE TEMP TABLE chosen_parts AS {query}")
    history.chosen = players if isinstance(players, Chunk) else None


def read_sessions(history: History, players: Selection, outages: Outages = ()) -> SessionColumns:
    """Return every session of these players. The silences in their pasts leave out the outages."""
    db, game = history.db, history.game
    select_parts(history, players)
    found = db.execute(f"""
        WITH chosen_sessions AS (
            SELECT *, first_time - start_time AS lead
            FROM ({sessions_sql("chosen_parts", game, history.builder.layout)})
        )
        SELECT player, last_day, {_RECORD} FROM chosen_sessions ORDER BY player, {_RECORD}
    """).fetchnumpy()
    player, last_day, *fields = (np.asarray(column, np.int64) for column in found.values())
    veterans = read_veterans(history)
    folded = _folded_pasts(veterans, player)
    if veterans:
        # A late event among the baseline's folded sessions makes no session, just as in the worker.
        later = fields[1] > folded[:, _END]
        player, last_day, folded, *fields = (column[later] for column in (player, last_day, folded, *fields))
    sessions = Session(*fields)  # type: ignore[arg-type]
    is_first = np.diff(player, prepend=-1) != 0
    end = fields[1]

    next_first = np.where(np.roll(is_first, -1), NEVER, np.roll(fields[0], -1))
    after, finished = _thresholds_reached(history, player, end)
    at_first = _thresholds_reached(history, player, folded[:, _END])[0] if veterans else 0
    return SessionColumns(
        player=player,
        records=np.column_stack(fields),
        pasts=_pasts(sessions, is_first, SessionStats(*folded.T), game.churn_after, outages),
        next_first=next_first,
        before=np.where(is_first, at_first, np.roll(after, 1)),
        after=after,
        finished=finished,
        value=_values(history, player, end, last_day),
        segments=[_segment_values(history, place, player, end) for place in range(len(game.segments))],
    )


def _folded_pasts(veterans: Mapping[int, Veteran], player: Ints) -> Ints:
    """Return, for each session, the fields of its player's past in the baseline. They are zeros if there is none."""
    nothing = astuple(SessionStats())
    if not veterans:
        return np.broadcast_to(np.array(nothing), (len(player), len(nothing)))
    players, rows = np.unique(player, return_inverse=True)
    pasts = [astuple(veterans[key].past) if key in veterans else nothing for key in players.tolist()]
    return np.array(pasts, np.int64).reshape(-1, len(nothing))[rows]


def _pasts(sessions: Any, is_first: Bools, folded: Any, churn_after: int, outages: Outages) -> Ints:
    """Apply `SessionStats.then` to all sessions at once, starting from each player's `folded` past.

    `sessions` is a `Session` and `folded` a `SessionStats`, whose fields are arrays with an entry for each session.
    """
    places = np.arange(len(is_first))
    opening = np.maximum.accumulate(np.where(is_first, places, 0))

    def running(amounts: NDArray[Any]) -> Ints:
        """Sum over each player's sessions so far."""
        totals = np.cumsum(amounts, dtype=np.int64)
        return np.asarray(totals - (totals - amounts)[opening])

    first, end = sessions.first, sessions.end
    is_new = is_first & (folded.sessions == 0)
    previous_end = np.where(is_new, end, np.where(is_first, folded.end, np.roll(end, 1)))
    silence = np.maximum(first - previous_end, 0)
    for start, until in outages:
        silence -= np.maximum(np.minimum(until, first) - np.maximum(start, previous_end), 0)
    number = places - opening + 1
    initial = np.column_stack([each[is_first] for each in (folded.fast, folded.medium, folded.slow)])
    fast, medium, slow = _decayed_counts(number, (previous_end - end) / churn_after, initial).T
    fields = {
        "sessions": folded.sessions + number,
        "start": np.where(folded.sessions, folded.start, first[opening]),
        "end": end,
        "size": sessions.size,
        "days": folded.days + running(is_new | (end // DAY > previous_end // DAY)),
        "gap": silence // SECOND,
        "idle": folded.idle + running(silence // SECOND),
        "lapses": folded.lapses + running(silence >= churn_after),
        "fast": fast,
        "medium": medium,
        "slow": slow,
        "events": folded.events + running(sessions.size),
        "length": (end - first + sessions.lead) // SECOND,
        "names": np.bitwise_count(sessions.names),
        "score": np.where(sessions.scores, sessions.score // np.maximum(sessions.scores, 1), NOT_SENT),
        "wins": np.where(sessions.tries, 2000 * sessions.wins // np.maximum(sessions.tries, 1) - 1000, NOT_SENT),
        "exit": sessions.exit,
    }
    return np.column_stack([fields[name] for name in SessionStats.__struct_fields__])


def _decayed_counts(number: Ints, fading: Floats, initial: Ints) -> Ints:
    """Return N rows of the three decayed counts, where count = 1000 + round(previous count · exp(rate · fading)).

    The rounding makes this a true recurrence. So the loop goes by session number, and takes all players at once.
    `initial` has the counts of each player before their first session here.
    """
    factors = np.exp(np.column_stack([fading * 7, fading, fading / 4]))
    counts = np.full((len(number), 3), 1000.0)
    counts[number == 1] += np.rint(initial * factors[number == 1])
    by_number = np.argsort(number, kind="stable")
    ends = np.cumsum(np.bincount(number)).tolist()
    for low, high in pairwise(ends[1:]):
        rows = by_number[low:high]
        counts[rows] += np.rint(counts[rows - 1] * factors[rows])
    return counts.astype(np.int64)


def _thresholds_reached(history: History, player: Ints, end: Ints) -> tuple[Ints, Bools]:
    """Return the mask of activations at the end of each session, and whether the player had finished by then."""
    game, layout = history.game, history.builder.layout
    masks = np.zeros(len(player), np.int64)
    if earliest := layout.named("earliest_"):
        times = ", ".join(
            f"coalesce({reached_sql(game, place, layout.columns[name].of_parts)}, {NEVER}) AS {name}"
            for place, name in enumerate(earliest)
        )
        found = history.db.execute(
            f"SELECT player, {times} FROM chosen_parts GROUP BY player ORDER BY player"
        ).fetchnumpy()
        rows = np.searchsorted(found["player"], player)
        for place, name in enumerate(earliest):
            masks |= (np.asarray(found[name])[rows] <= end).astype(np.int64) << place
    nodes = len(game.activations)
    return masks & (1 << nodes) - 1, masks >> nodes > 0


def _latest(players: Ints, times: Ints, asked_players: Ints, asked_times: Ints) -> Ints:
    """For each asked pair, return the place of that player's last row at or before that time, or -1.

    The rows must be sorted by player and time.
    """
    pair = np.dtype([("player", ">u8"), ("time", ">u8")])

    def packed(player: Ints, time: Ints) -> NDArray[np.bytes_]:
        """Pack the pairs as big-endian bytes, which sort as the pairs do.

        numpy searches them far faster than records.
        """
        pairs = np.empty(len(player), pair)
        pairs["player"], pairs["time"] = player, time
        return pairs.view("S16")

    places = np.searchsorted(packed(players, times), packed(asked_players, asked_times), "right") - 1
    return np.where(np.append(players, -1)[places] == asked_players, places, -1)


def _values(history: History, player: Ints, end: Ints, last_day: Ints) -> Floats:
    """Return the sum of each player's amounts up to the session's end, less the sum before its window."""
    game = history.game
    if not game.value:
        return np.zeros(len(last_day))
    # A running total can outgrow 64 bits, and as a float it would lose the small amounts. So it comes in two halves.
    found = history.db.execute(f"""
        WITH running AS (
            SELECT player, time, max(day) OVER so_far AS day, sum(millionths) OVER so_far AS total
            FROM ({amounts_sql("chosen_parts", game)})
            WINDOW so_far AS (PARTITION BY player ORDER BY time)
        )
        SELECT player, time, day, (total // {_HALF})::BIGINT, (total % {_HALF})::BIGINT
        FROM running ORDER BY player, time
    """).fetchnumpy()
    payer, time, day, *halves = (np.asarray(column, np.int64) for column in found.values())
    by_the_end = _latest(payer, time, player, end)
    before_window = _latest(payer, day, player, last_day - game.value.window // DAY)
    high, low = (totals[by_the_end] - totals[before_window] for totals in (np.append(half, 0) for half in halves))
    return np.asarray((high * float(_HALF) + low) / MILLION)


def _segment_values(history: History, place: int, player: Ints, end: Ints) -> NDArray[np.object_]:
    found = history.db.execute(f"""
        SELECT player, segment_time_{place} AS time, segment_{place} AS text
        FROM chosen_parts WHERE segment_{place} IS NOT NULL ORDER BY ALL
    """).fetchnumpy()
    rows = _latest(np.asarray(found["player"]), np.asarray(found["time"]), player, end)
    return np.append(np.asarray(found["text"], object), "")[rows]
