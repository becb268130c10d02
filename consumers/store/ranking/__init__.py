"""The ranking: every active and churned player, with all that explains their scores, merged from the shards' parts.

Everyone reads it through `select`. It holds digests and no ids, so an erased player drops out of every list at once.
"""

import threading
from collections import Counter
from contextlib import suppress
from functools import cached_property, lru_cache

import msgspec
import numpy as np
from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from consumers.models.arrays import Floats
from consumers.models.ranking import (
    RankedRows,
    forecasts_of,
    matching,
    risks_of,
    short_digests,
    silences,
    uses_forecasts,
)
from consumers.models.risk.learning import ServingModel
from consumers.models.selection import Chosen, Selection
from consumers.models.spending.model import Forecasts
from consumers.players.timeline import GameTimeline
from consumers.store.namespace import Store
from consumers.store.ranking.layout import (
    CURSOR_SECONDS,
    LogCopy,
    RowLog,
    Scoring,
    ScoringId,
    ShardHeader,
    StoredRisks,
    decode_header,
    latest_rows,
    not_replaced,
)
from consumers.store.server import Command
from consumers.store.shards import read_states
from schemas.analytics import ValueAtRisk
from schemas.errors import Unavailable
from schemas.filters import Filters, OneOrMore, Sort

_SEGMENT_VALUES = 100
_KEPT_SCORINGS = 4


class Ranking(Struct, frozen=True, dict=True):
    """The ranking as of one moment. The sums are over the active players."""

    scoring: Scoring
    recent: list[RowLog]
    archives: list[RowLog]
    players: int
    churned: int
    joined: int
    """The number of those players whose first session was within `churn_after`."""
    value: float
    value_at_risk: float
    spread: list[tuple[int, float]]
    """For each hundredth of risk: the players, and the sum of their risks."""
    segments: dict[str, dict[str, int]]
    """The active players with each value, commonest first. A value that only churned players have counts 0."""

    @cached_property
    def id(self) -> str:
        return xxh3_64_hexdigest(msgspec.msgpack.encode((self.scoring.id, self.recent, self.archives)))[:12]

    @property
    def timeline(self) -> GameTimeline:
        return self.scoring.timeline

    @property
    def as_of(self) -> int:
        return self.timeline.game_clock()

    @property
    def model(self) -> ServingModel | None:
        """Return the model that scored the ranking. Without one, the risk of every active player is NaN."""
        return self.scoring.model


def read_ranking(store: Store, ranking: str | None = None) -> Ranking | None:
    """Return the ranking with this id, or the latest if no id is given.

    Return None if there is none, or if that one is neither kept nor still the latest.
    """
    if ranking:
        if kept := store.server.call("GET", store.ranking_keys.kept(ranking)):
            return msgspec.msgpack.decode(kept, type=Ranking)
        latest = read_ranking(store)
        return latest if latest and latest.id == ranking else None
    stored = store.server.calls([("MGET", keys.ranking, keys.scoring) for keys in store.shard_keys])
    if not all(header for header, _ in stored):
        read_states(store, range(store.shards))  # This raises StoreLost, so that a lost list is not taken for empty.
        return None
    headers = [decode_header(header) for header, _ in stored]
    # A shard that is behind may lack a return, so no later clock than its own is safe.
    oldest = min(range(store.shards), key=lambda shard: headers[shard].scoring)
    return _merged(store, headers, _decode_scoring(stored[oldest][1]))


def keep_ranking(store: Store, ranking: Ranking) -> None:
    """Keep it for the next page, even if its logs are compacted.

    A Redis that is full refuses this write, and the list is served all the same. Such a Redis takes no newer ranking
    either, so the next page finds this one as the latest.
    """
    commands: list[Command] = []
    for keys, *logs in zip(store.shard_keys, ranking.recent, ranking.archives, strict=True):
        for log in logs:
            commands.append(("SET", keys.paged(log.id), 1, "EX", CURSOR_SECONDS))
            commands.append(("EXPIRE", keys.ranked_rows(log.id), CURSOR_SECONDS, "GT"))
    commands.append(("SET", store.ranking_keys.kept(ranking.id), msgspec.msgpack.encode(ranking), "EX", CURSOR_SECONDS))
    with suppress(Unavailable):
        store.server.calls(commands)


def select(
    store: Store, ranking: Ranking, filters: Filters, sort: Sort = "risk", since: Ranking | None = None
) -> Selection:
    """Select the players who pass the filters. It may leave out those whose rows were the same in `since`."""
    game, parts, scoring = store.game, [], ranking.scoring
    horizon, predicts = filters.horizon or game.churn_after, uses_forecasts(filters, sort)
    for shard, (reader, log) in enumerate(zip(_readers(store), ranking.recent, strict=True)):
        start = since.recent[shard].rows if since and since.recent[shard].id == log.id else 0
        with reader.lock:
            rows, risks = reader.recent(log), reader.risks(log, scoring, horizon)
            forecasts = reader.forecasts(log, scoring) if predicts else None
        wanted = (not_replaced(rows) & (rows["sessions"] > 0))[start:]
        wanted &= matching(rows[start:], game, filters, risks[start:], _from_row(start, forecasts))
        churned = (
            risks[start:] == 1
            if horizon == game.churn_after
            else silences(rows[start:], ranking.timeline) >= game.churn_after
        )
        places = start + np.flatnonzero(wanted & (churned == (filters.state == "churned")))
        parts.append(Chosen(rows, risks, places, forecasts))
        if filters.state == "churned" and not start:
            with reader.lock:
                archived = reader.archived(ranking.archives[shard])
                forecasts = reader.archived_forecasts(ranking.archives[shard], scoring) if predicts else None
            parts.append(_among_archived(store, archived, forecasts, rows, scoring, filters))
    return Selection(parts, sort)


def _from_row(start: int, forecasts: Forecasts | None) -> Forecasts | None:
    return Forecasts(*(column[start:] for column in forecasts)) if forecasts else None


def _among_archived(
    store: Store, rows: RankedRows, forecasts: Forecasts | None, recent: RankedRows, scoring: Scoring, filters: Filters
) -> Chosen:
    risks, churn_after = np.ones(len(rows)), store.game.churn_after
    if filters.horizon and filters.horizon > churn_after:
        risks = risks_of(rows, scoring.model, scoring.timeline, filters.horizon)
    wanted = matching(rows, store.game, filters, risks, forecasts) & (rows["sessions"] > 0)
    if len(rows):
        digests, later = short_digests(rows["player"]), short_digests(recent["player"])
        at = np.minimum(np.searchsorted(digests, later), len(rows) - 1)
        wanted[at[digests[at] == later]] = False
    return Chosen(rows, risks, np.flatnonzero(wanted), forecasts)


class _ShardReader:
    """A process's copy of one shard's logs and risks, so that a request fetches and scores only what has changed."""

    def __init__(self, store: Store, shard: int) -> None:
        self.lock = threading.Lock()
        self._store, self._shard = store, shard
        self._copy = lru_cache(maxsize=2)(lambda log: LogCopy(store, shard, log))
        self.archived = lru_cache(maxsize=1)(lambda log: latest_rows(LogCopy(store, shard, log.id).rows(log)))
        self._risks: dict[tuple[str, ScoringId, int], Floats] = {}
        self._forecasts: dict[tuple[str, ScoringId], Floats] = {}
        self._archived_forecasts: dict[tuple[RowLog, ScoringId], Forecasts] = {}

    def recent(self, log: RowLog) -> RankedRows:
        return self._copy(log.id).rows(log)

    def risks(self, log: RowLog, scoring: Scoring, horizon: int) -> Floats:
        key = log.id, scoring.id, horizon
        known = self._risks.pop(key) if key in self._risks else self._stored_risks(*key)
        if len(known) < log.rows:
            known = np.append(known, risks_of(self.recent(log)[len(known) :], scoring.model, scoring.timeline, horizon))
        self._risks = dict([*self._risks.items(), (key, known)][-_KEPT_SCORINGS:])
        return known[: log.rows]

    def forecasts(self, log: RowLog, scoring: Scoring) -> Forecasts:
        """Return the forecasts of spending for a log's rows.

        Workers do not store these, since most games seldom ask for them.
        """
        key = log.id, scoring.id
        known = self._forecasts.pop(key, np.zeros((2, 0)))
        if (done := known.shape[1]) < log.rows:
            later = forecasts_of(self.recent(log)[done:], scoring.model, scoring.timeline)
            known = np.hstack([known, np.array(later)])
        self._forecasts = dict([*self._forecasts.items(), (key, known)][-_KEPT_SCORINGS:])
        return Forecasts(*known[:, : log.rows])

    def archived_forecasts(self, log: RowLog, scoring: Scoring) -> Forecasts:
        if (key := (log, scoring.id)) not in self._archived_forecasts:
            self._archived_forecasts = {key: forecasts_of(self.archived(log), scoring.model, scoring.timeline)}
        return self._archived_forecasts[key]

    def _stored_risks(self, log: str, scoring: ScoringId, horizon: int) -> Floats:
        usual = horizon == self._store.game.churn_after
        if usual and (value := self._store.server.call("GET", self._store.shard_keys[self._shard].risks)):
            stored = msgspec.msgpack.decode(value, type=StoredRisks)
            if (stored.log, stored.scoring) == (log, scoring):
                return np.frombuffer(stored.risks, "<f4").astype(np.float64).round(6)
        return np.zeros(0)


@lru_cache(maxsize=1)
def _readers(store: Store) -> list[_ShardReader]:
    return [_ShardReader(store, shard) for shard in range(store.shards)]


@lru_cache(maxsize=2)
def _decode_scoring(stored: bytes) -> Scoring:
    return msgspec.msgpack.decode(stored, type=Scoring)


def _merged(store: Store, headers: list[ShardHeader], scoring: Scoring) -> Ranking:
    sums = [header.sums for header in headers]
    values = [Counter[str]() for _ in store.game.segments]
    for header in headers:
        for counter, counts in zip(values, header.sums.segments, strict=True):
            counter.update(counts)
        for counter, archived in zip(values, header.archived_values, strict=False):
            counter.update(dict.fromkeys(archived, 0))
    return Ranking(
        scoring=scoring,
        recent=[header.recent for header in headers],
        archives=[header.archive for header in headers],
        players=sum(each.players for each in sums),
        churned=sum(header.churned for header in headers),
        joined=sum(each.joined for each in sums),
        value=sum(each.value for each in sums),
        value_at_risk=sum(each.value_at_risk for each in sums),
        spread=[(players, risks / 1e6) for players, risks in np.sum([each.spread for each in sums], 0).tolist()],
        segments={
            name: dict(counts.most_common(_SEGMENT_VALUES))
            for name, counts in zip(store.game.segments, values, strict=True)
        },
    )


def value_at_risk(store: Store, segment: OneOrMore = None) -> ValueAtRisk | None:
    """Sum value and value at risk over the active players of the last ranking. None without `[value]` or a model."""
    if store.game.value and (ranking := read_ranking(store)) and ranking.model:
        value, at_risk = ranking.value, ranking.value_at_risk
        if segment:
            chosen = select(store, ranking, Filters(segment=segment))
            value, at_risk = chosen.column("value").sum(), chosen.column("value") @ chosen.column("risk")
        return ValueAtRisk(value=round(value, 2), value_at_risk=round(at_risk, 2))
    return None
