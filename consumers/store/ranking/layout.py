"""How a shard's part of the ranking lies in Redis: two logs of rows, and a header that says how long they are.

A player's latest row is the one that counts. The *recent* log has everyone who is active or has changed lately, and
the *archive* those who left it, so only a list of churned players pays for their number. A log only grows, until it is
compacted into one with a new id. So an id and a length name a state for good: that is all that a cursor needs, and a
reader fetches only what it lacks.

Only the writer that started a recent log appends to it, and a new writer compacts it first. Redis may have lost the end
of that log after readers copied it, and other rows under the same id would never reach those readers.
"""

import secrets
from collections.abc import Iterator
from functools import cached_property
from typing import Self

import lz4.block
import msgspec
import numpy as np
from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from consumers.models.arrays import Bools
from consumers.models.ranking import RankedRows, row_type, short_digests
from consumers.models.risk.learning import ServingModel
from consumers.models.selection import CHUNK
from consumers.players.timeline import GameTimeline
from consumers.store.namespace import Store
from schemas.errors import Unavailable

CURSOR_SECONDS = 600

ScoringId = tuple[int, int, int]


class Scoring(Struct, frozen=True, dict=True):
    """All that a risk depends on, but for the player's row."""

    timeline: GameTimeline
    model: ServingModel | None

    @cached_property
    def id(self) -> ScoringId:
        """Return the scoring's id. An older scoring's sorts first."""
        model, gaps = self.model, [(gap.start, gap.end, gap.segment, gap.value) for gap in self.timeline.gaps]
        refitted = model.spending.time if model and model.spending else 0
        rest = xxh3_64_intdigest(msgspec.msgpack.encode((gaps, refitted)))
        return self.timeline.clock, model.version if model else 0, rest


class RowLog(Struct, frozen=True, array_like=True):
    id: str
    chunks: int = 0
    rows: int = 0
    compacted: int = 0
    """So many rows at its start are in the order of their short digests, one for each player."""
    stamp: str = ""
    """It is new whenever an archive grows, so that no reader mistakes rows that Redis lost for the new ones."""

    @classmethod
    def new(cls, rows: int) -> Self:
        return cls(secrets.token_hex(6), compacted=rows).longer(rows)

    def longer(self, rows: int) -> Self:
        return type(self)(self.id, self.chunks - -rows // CHUNK, self.rows + rows, self.compacted, self.stamp)


class ShardSums(Struct):
    """Sums over the active players."""

    players: int = 0
    joined: int = 0
    value: float = 0.0
    value_at_risk: float = 0.0
    spread: list[tuple[int, int]] = field(default_factory=list)
    """For each hundredth of risk: the players, and the sum of their risks in millionths."""
    segments: list[dict[str, int]] = field(default_factory=list)
    """For each segment, the active players with each value. A value that only churned players have counts 0."""


class ShardHeader(Struct):
    recent: RowLog
    archive: RowLog
    archived_until: int = 0
    """No last session in the archive ended later."""
    scoring: ScoringId = (0, 0, 0)
    sums: ShardSums = field(default_factory=ShardSums)
    churned: int = 0
    erasures: int = 0
    """The shard's count when both logs were last compacted, which took the older rows of the erased out of them."""
    purged: int = 0
    """The wall clock then."""
    stamp: str = ""
    """New at each commit, which the header fences."""
    archived_values: list[list[str]] = field(default_factory=list)
    """For each segment, the commonest values among the archived players."""


class StoredRisks(Struct):
    """The risks of a recent log's first rows, as 32-bit floats. They spare each reader the scoring."""

    log: str
    scoring: ScoringId
    risks: bytes


class LogCopy:
    """A log in memory. Rows that it has given out never change."""

    def __init__(self, store: Store, shard: int, log: str) -> None:
        self._server, self._key = store.server, store.shard_keys[shard].ranked_rows(log)
        self._buffer = np.empty(0, row_type(len(store.game.segments)))
        self._chunks = self._rows = 0

    def rows(self, log: RowLog) -> RankedRows:
        """Return the log's rows. Missing ones are fetched in steps, between which Redis answers other clients."""
        self._make_room(log.rows)
        while self._chunks < log.chunks:
            # Rows are replaced as players change, so later chunks are mostly small.
            step = 8 if self._rows < log.compacted else 64
            stored = self._server.call("LRANGE", self._key, self._chunks, min(self._chunks + step, log.chunks) - 1)
            if not stored:
                raise Unavailable("The ranking was replaced while it was being read. Try again.")
            for chunk in stored:
                planes = np.frombuffer(lz4.block.decompress(chunk), np.uint8).reshape(self._buffer.itemsize, -1)
                self.add(np.ascontiguousarray(planes.T).view(self._buffer.dtype)[:, 0], 1)
        return self._buffer[: log.rows]

    def add(self, rows: RankedRows, chunks: int) -> None:
        self._make_room(end := self._rows + len(rows))
        self._buffer[self._rows : end] = rows
        self._rows, self._chunks = end, self._chunks + chunks

    def _make_room(self, rows: int) -> None:
        if rows > len(self._buffer):  # Pages that are never written cost nothing.
            grown = np.empty(2 * rows, self._buffer.dtype)
            grown[: self._rows] = self._buffer[: self._rows]
            self._buffer = grown


def packed(rows: RankedRows) -> Iterator[bytes]:
    """Yield the rows as compressed chunks.

    Each is laid out by column and by byte, since the same byte of one column repeats and so compresses.
    """
    for start in range(0, len(rows), CHUNK):
        yield lz4.block.compress(rows[start : start + CHUNK].view(np.uint8).reshape(-1, rows.itemsize).T.tobytes())


def not_replaced(recent: RankedRows) -> Bools:
    kept = np.ones(len(recent) + 1, bool)
    kept[recent["replaces"]] = False
    return kept[:-1]


def latest_rows(rows: RankedRows) -> RankedRows:
    """Return each player's last row, in the order of their short digests."""
    _, from_end = np.unique(short_digests(rows["player"])[::-1], return_index=True)
    return rows.take(len(rows) - 1 - from_end)


decode_header = msgspec.msgpack.Decoder(ShardHeader).decode
