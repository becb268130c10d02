"""Keeps the ranking of a worker's shards up to date with their players, the watermark and the model."""

import time
from collections.abc import Collection

from consumers.store.fence import Conflict
from consumers.store.namespace import Store
from consumers.store.ranking import Ranking, read_ranking
from consumers.store.ranking.layout import Scoring
from consumers.store.ranking.writer import ShardRanking, have_changed, latest_scoring, rank_once, stored_headers
from schemas.errors import Unavailable

_SCORING_SECONDS = 0.2
"""After so much scoring, a step leaves the other shards to the next, so that returns do not wait for all of it."""


class Ranker:
    """Maintains the ranking of one generation."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.read = 0
        """How many players the last step read."""
        self._shards: dict[int, ShardRanking] = {}
        self._scoring: Scoring | None = None

    def rank(self) -> Ranking:
        """Rank every shard once, with all that has been committed so far, and return the result."""
        for shard in range(self.store.shards):
            rank_once(self.store, shard)
        if (ranking := read_ranking(self.store)) is None:
            raise Unavailable("Redis lost the ranking as it was made. Try again.")
        return ranking

    def step(self, shards: Collection[int]) -> bool:
        """Update the ranking of these shards, and say whether some of the work was left for the next step."""
        store, self.read = self.store, 0
        # Shards move to one scoring together, which is when readers can take their risks instead of working them out.
        scoring, resumed = self._scoring or latest_scoring(store), self._scoring is not None
        headers, changes = stored_headers(store, shards), have_changed(store, shards)
        known, self._shards, self._scoring = self._shards, {}, None
        left, spent = False, 0.0
        for shard, header, changed in zip(shards, headers, changes, strict=True):
            part = known[shard] if shard in known and known[shard].stored == header else ShardRanking(store, shard)
            outdated, began = part.scoring is None or part.scoring.id != scoring.id, time.monotonic()
            wanted = scoring
            if outdated and part.scoring and spent > _SCORING_SECONDS:
                wanted, outdated, self._scoring = part.scoring, False, scoring
            try:
                read, whole = part.update(wanted) if changed or outdated else (0, True)
            except Conflict:
                left = True
                continue
            self._shards[shard], self.read, left = part, self.read + read, left or not whole
            spent += outdated * (time.monotonic() - began)
        return left or resumed or self._scoring is not None
