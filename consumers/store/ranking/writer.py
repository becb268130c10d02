"""Keeps one shard's part of the ranking. A change costs one row, and only a new clock or model costs them all."""

import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress

import msgspec
import numpy as np
from msgspec.structs import replace

from consumers.models.arrays import Bools, Ints
from consumers.models.ranking import RankedRows, blank_rows, is_listed, risks_of, rows_of, short_digests, silences
from consumers.models.selection import CHUNK
from consumers.players.player import Outages
from consumers.players.timeline import WHOLE_GAME, GameTimeline
from consumers.runtime.wall_clock import now
from consumers.store.changed import take_changed
from consumers.store.fence import Conflict, split, swap
from consumers.store.models import read_model
from consumers.store.namespace import Store
from consumers.store.players import read_players
from consumers.store.ranking.layout import (
    CURSOR_SECONDS,
    LogCopy,
    RowLog,
    Scoring,
    ShardHeader,
    StoredRisks,
    decode_header,
    latest_rows,
    not_replaced,
    packed,
)
from consumers.store.ranking.sums import RunningSums
from consumers.store.server import Command
from consumers.store.shards import ShardState
from consumers.store.totals import read_totals
from schemas.times import MINUTE

SLACK = 2_048
"""A log is not compacted for fewer spare rows than this."""
_SMALL_CHUNKS = 512
_GRACE_SECONDS = 30
_PURGE_EVERY = 10 * MINUTE

_encode = msgspec.msgpack.Encoder().encode


def latest_scoring(store: Store) -> Scoring:
    """Read it before the players, so that no row is older than the clock that scores it."""
    totals = read_totals(store)
    return Scoring(totals.timeline if totals.clock else GameTimeline(totals.played), read_model(store))


def stored_headers(store: Store, shards: Iterable[int]) -> list[bytes | None]:
    """Return each shard's header as it is stored. It differs from a writer's own once another has committed."""
    return store.server.calls([("GET", store.shard_keys[shard].ranking) for shard in shards])


def have_changed(store: Store, shards: Iterable[int]) -> list[bool]:
    """Say of each shard whether it has changed players whom its ranking has not taken in yet."""
    keys = [store.shard_keys[shard] for shard in shards]
    return list(map(bool, store.server.calls([("EXISTS", each.changed, each.taken) for each in keys])))


def rank_once(store: Store, shard: int) -> None:
    """Rank a shard with all that has been committed by now.

    If another writer gets in first three times, it has done the same work.
    """
    for _ in range(3):
        with suppress(Conflict):
            part = ShardRanking(store, shard)
            while not part.update(latest_scoring(store))[1]:
                pass
            return


class ShardRanking:
    """The writer of a shard's ranking. After any exception it may be ahead of the store, and must be replaced."""

    _rows: RankedRows
    """The recent log."""
    _latest: Bools
    _appended: dict[int, int]
    """The place of a player's latest row, by their short digest, unless it is among the compacted ones."""

    def __init__(self, store: Store, shard: int) -> None:
        self._store, self._shard, self._keys = store, shard, store.shard_keys[shard]
        self.stored: bytes = store.server.call("GET", self._keys.ranking) or b""
        self._header = decode_header(self.stored) if self.stored else ShardHeader(RowLog.new(0), RowLog.new(0))
        self._made_log = not self.stored
        """Whether this writer started the recent log, and so may append to it."""
        self.scoring: Scoring | None = None
        scored = store.server.call("GET", self._keys.scoring)
        self._outages = msgspec.msgpack.decode(scored, type=Scoring).timeline.outages() if scored else ()
        """The outages that the stored rows leave out."""
        self._commands: list[Command] = []
        self._sums = RunningSums(store, 0)
        self._index(LogCopy(store, shard, self._header.recent.id))
        self._risks = np.ones(len(self._rows))

    def update(self, scoring: Scoring) -> tuple[int, bool]:
        """Take in the changed players.

        Return how many were read, and whether they were all who had changed. Raises Conflict.
        """
        digests, packed_state, whole = take_changed(self._store.server, self._keys)
        state = msgspec.msgpack.decode(packed_state, type=ShardState) if packed_state else ShardState(0)
        rereading = list(dict.fromkeys([*digests, *self._outdated(scoring.timeline.outages())]))
        self._outages = scoring.timeline.outages()
        header, rows = self._header, self._differing(self._read(rereading))
        purging = state.erasures != header.erasures and abs(now() - header.purged) > _PURGE_EVERY
        # A gap that is found late, or a clock that is set back, can make a churned player active again.
        reviving = bool(header.archive.rows) and not self._surely_churned(header.archived_until, scoring.timeline)
        taking_over = len(rows) > 0 and not self._made_log
        if compacting := purging or reviving or taking_over or self._is_wasteful(len(rows)):
            self._compact(rows, scoring.timeline, whole_archive=purging or reviving)
        if purging:
            header.erasures, header.purged = state.erasures, now()
        if compacting or self.scoring is None or self.scoring.id != scoring.id:
            self._score(scoring)
        if not compacting:
            self._append(rows, scoring)

        header.sums = self._sums.read(self._rows, self._latest)
        header.churned = max(state.players - state.new - state.finished - header.sums.players, 0)
        header.stamp = secrets.token_hex(6)
        commands, self._commands, stored = [*self._commands, ("UNLINK", self._keys.taken)], [], _encode(header)
        if not swap(self._store.server, self._keys.ranking, self.stored, stored, commands):
            raise Conflict
        self.stored = stored
        return len(digests), whole

    def _outdated(self, outages: Outages) -> list[bytes]:
        """Return the players who have played since the start of an outage that is new, has moved or is withdrawn."""
        if outages == self._outages:
            return []
        since = min(start for start, _ in set(outages) ^ set(self._outages))
        return list(self._rows["player"][self._latest & (self._rows["end"] > since)].tolist())

    def _read(self, digests: Sequence[bytes]) -> RankedRows:
        """Read these players' rows. A player who is in no list gets a blank row."""
        rules, parts, unlisted = self._store.rules, [], []
        for at in range(0, len(digests), CHUNK):
            places, listed = [(self._shard, digest) for digest in digests[at : at + CHUNK]], []
            for place, player in zip(places, read_players(self._store, places), strict=True):
                if player and is_listed(player, rules):
                    listed.append((place, player))
                else:
                    unlisted.append(place)
            parts.append(rows_of(listed, rules, self._outages))
        return np.concatenate([*parts, blank_rows(unlisted, len(rules.segments))])

    def _differing(self, rows: RankedRows) -> RankedRows:
        """Return the rows that have changed, each with the place of the row that it replaces.

        A link without play, for example, changes no row.
        """
        rows["replaces"] = places = self._places(short_digests(rows["player"]))
        known, cells = places >= 0, f"V{rows.itemsize}"
        before = self._rows.take(places[known])
        before["replaces"] = places[known]
        differs = np.ones(len(rows), bool)
        differs[known] = before.view(cells) != rows[known].view(cells)
        return np.asarray(rows[differs])

    def _places(self, digests: Ints) -> Ints:
        places = np.array([self._appended.get(each, -1) for each in digests.tolist()], np.int64)
        if len(self._sorted):
            at = np.minimum(np.searchsorted(self._sorted, digests), len(self._sorted) - 1)
            places = np.where((places < 0) & (self._sorted[at] == digests), at, places)
        return places

    def _is_wasteful(self, adding: int) -> bool:
        log = self._header.recent
        share = 1 + int(log.id, 16) % 8 / 8  # so that shards of one size do not all compact at once
        spare_rows, small_chunks = log.rows + adding - log.compacted + self._archivable, log.chunks - log.rows // CHUNK
        return spare_rows > share * max(log.compacted // 3, SLACK) or small_chunks > share * _SMALL_CHUNKS

    def _append(self, rows: RankedRows, scoring: Scoring) -> None:
        header, start, replaced = self._header, len(self._rows), rows["replaces"][rows["replaces"] >= 0]
        risks = risks_of(rows, scoring.model, scoring.timeline, self._store.game.churn_after)
        self._sums.add(self._rows.take(replaced), self._risks[replaced], -1)
        self._sums.add(rows, risks)
        self._copy.add(rows, self._extend(header.recent, rows).chunks - header.recent.chunks)
        header.recent = header.recent.longer(len(rows))
        self._rows, self._risks = self._copy.rows(header.recent), np.append(self._risks, risks)
        self._latest = np.append(self._latest, np.ones(len(rows), bool))
        self._latest[replaced] = False
        self._appended.update(zip(short_digests(rows["player"]).tolist(), range(start, len(self._rows)), strict=True))

    def _score(self, scoring: Scoring) -> None:
        churn_after, keys = self._store.game.churn_after, self._keys
        self.scoring, self._header.scoring = scoring, scoring.id
        self._risks = risks_of(self._rows, scoring.model, scoring.timeline, churn_after)
        self._sums = RunningSums(self._store, scoring.timeline.game_clock() - churn_after)
        self._sums.add(self._rows, self._risks, among=self._latest)
        idle = self._rows["end"][self._latest & (self._risks == 1)]
        self._archivable = int(self._surely_churned(idle, scoring.timeline).sum())
        risks = StoredRisks(self._header.recent.id, scoring.id, self._risks.astype("<f4").tobytes())
        self._commands.append(("MSET", keys.scoring, _encode(scoring), keys.risks, _encode(risks)))

    def _compact(self, changed: RankedRows, timeline: GameTimeline, *, whole_archive: bool) -> None:
        header, archive = self._header, self._header.archive
        rows = latest_rows(np.concatenate([self._rows, changed]))
        leaving = int(self._surely_churned(rows["end"], timeline).sum())
        if whole_archive := whole_archive or archive.rows + leaving > 2 * archive.compacted:
            rows = latest_rows(np.concatenate([LogCopy(self._store, self._shard, archive.id).rows(archive), rows]))
            rows, header.archived_until = rows[rows["sessions"] > 0], 0
        rows["replaces"] = -1
        gone = self._surely_churned(rows["end"], timeline) | (rows["sessions"] == 0)
        archived, staying = rows[gone], rows[~gone]
        if whole_archive:
            header.archive = self._rewrite(archive, archived)
        elif len(archived):
            header.archive = replace(self._extend(archive, archived), stamp=secrets.token_hex(6))
        header.archived_values = self._sums.values_among(archived, () if whole_archive else header.archived_values)
        header.archived_until = int(archived["end"].max(initial=header.archived_until))
        header.recent, self._made_log = self._rewrite(header.recent, staying), True
        copy = LogCopy(self._store, self._shard, header.recent.id)
        copy.add(staying, header.recent.chunks)
        self._index(copy)

    def _index(self, copy: LogCopy) -> None:
        log = self._header.recent
        self._copy, self._rows, self._archivable = copy, copy.rows(log), 0
        digests, self._latest = short_digests(self._rows["player"]), not_replaced(self._rows)
        self._sorted = digests[: log.compacted]
        self._appended = dict(zip(digests[log.compacted :].tolist(), range(log.compacted, log.rows), strict=True))

    def _surely_churned(self, ends: Ints | int, timeline: GameTimeline) -> Bools:
        """Say which sessions ended so long ago that their players have churned, whichever gaps cover them.

        If that holds for one session's end, it does for all earlier ones.
        """
        rows = np.zeros(np.size(ends), [("end", "<i8"), ("last_seen", "<i8")])
        rows["end"] = rows["last_seen"] = ends
        gaps = tuple(replace(gap, segment=WHOLE_GAME) for gap in timeline.gaps)
        return silences(rows, replace(timeline, gaps=gaps)) >= self._store.game.churn_after

    def _extend(self, log: RowLog, rows: RankedRows) -> RowLog:
        self._commands += split(["RPUSH", self._keys.ranked_rows(log.id)], list(packed(rows)))
        return log.longer(len(rows))

    def _rewrite(self, old: RowLog, rows: RankedRows) -> RowLog:
        """Write a new log in steps, ahead of the commit.

        It expires until then, so a process that is killed leaves nothing behind.
        """
        server, keys, new = self._store.server, self._keys, RowLog.new(len(rows))
        for chunk in packed(rows):
            key = keys.ranked_rows(new.id)
            server.calls([("RPUSH", key, chunk), ("EXPIRE", key, CURSOR_SECONDS)])
        if server.call("LLEN", keys.ranked_rows(new.id)) != new.chunks:  # Redis has lost writes.
            raise Conflict
        kept_for = max(server.call("TTL", keys.paged(old.id)), _GRACE_SECONDS)
        self._commands += [("PERSIST", keys.ranked_rows(new.id)), ("EXPIRE", keys.ranked_rows(old.id), kept_for)]
        return new
