"""A shard's sums over its active players, kept by taking the old row out and putting the new one in."""

from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.ranking import RankedRows, keys_of, segment_code
from consumers.store.namespace import Store
from consumers.store.players import read_players
from consumers.store.ranking.layout import ShardSums

_SEGMENT_VALUES = 100
"""How many of a segment's commonest values each shard reports."""


class RunningSums:
    def __init__(self, store: Store, joined_after: int) -> None:
        self._store, self._joined_after = store, joined_after
        self._players = self._joined = 0
        self._value = self._value_at_risk = 0.0
        self._spread = np.zeros((2, 100), np.int64)
        self._codes = [Counter[int]() for _ in store.game.segments]
        self._churned_codes = [Counter[int]() for _ in store.game.segments]
        self._texts = {segment_code(""): ""}

    def add(self, rows: RankedRows, risks: Floats, sign: int = 1, among: Bools | bool = True) -> None:
        at = np.flatnonzero(among & (risks != 1))
        values, known = rows["value"][at], np.nan_to_num(risks[at])
        self._players += sign * len(at)
        self._joined += sign * int(np.sum(rows["start"][at] > self._joined_after))
        self._value += sign * float(values.sum())
        self._value_at_risk += sign * float((values * known).sum())
        millionths = np.rint(known * 1e6).astype(np.int64)
        for total, weights in zip(self._spread, (None, millionths), strict=True):
            total += sign * np.bincount(millionths // 10_000, weights, 100).astype(np.int64)
        _count_codes(self._codes, rows["segments"][at], sign)
        _count_codes(self._churned_codes, rows["segments"][among & (risks == 1) & (rows["sessions"] > 0)], sign)

    def read(self, rows: RankedRows, counted: Bools) -> ShardSums:
        active, churned = (self._named(codes, rows, counted) for codes in (self._codes, self._churned_codes))
        return ShardSums(
            self._players,
            self._joined,
            self._value,
            self._value_at_risk,
            list(zip(*self._spread.tolist(), strict=True)),
            [dict.fromkeys(others, 0) | counts for counts, others in zip(active, churned, strict=True)],
        )

    def values_among(self, rows: RankedRows, earlier: Sequence[Sequence[str]]) -> list[list[str]]:
        """Return each segment's `earlier` values, and then the commonest among these rows while there is room."""
        codes = [Counter[int]() for _ in self._codes]
        listed = rows["sessions"] > 0
        _count_codes(codes, rows["segments"][listed], 1)
        return [
            list(dict.fromkeys([*known, *found]))[:_SEGMENT_VALUES]
            for known, found in zip_longest(earlier, self._named(codes, rows, listed), fillvalue=())
        ]

    def _named(self, codes: list[Counter[int]], rows: RankedRows, counted: Bools) -> list[dict[str, int]]:
        """Return the counts of each segment's commonest values, by their text.

        Rows hold a segment's value only as a code, so its text is read from a player who has it.
        """
        commonest = [[each for each in counter.most_common(_SEGMENT_VALUES) if each[1]] for counter in codes]
        for column, pairs in zip(rows["segments"].T, commonest, strict=True):
            if unnamed := [code for code, _ in pairs if code not in self._texts]:
                at = np.flatnonzero(counted & np.isin(column, unnamed))[::-1]
                examples = rows[at[np.unique(column[at], return_index=True)[1]]]
                for player in filter(None, read_players(self._store, keys_of(examples))):
                    self._texts |= {segment_code(text): text for _, text in player.segments}
        return [{text: count for code, count in pairs if (text := self._texts.get(code))} for pairs in commonest]


def _count_codes(counters: list[Counter[int]], segments: Ints, sign: int) -> None:
    """Add the players' segment codes to the counters, or subtract them.

    `segments` has a row for each player, and a column for each counter.
    """
    for counter, column in zip(counters, segments.T, strict=True):
        codes, counts = np.unique(column, return_counts=True)
        counter.update(dict(zip(codes.tolist(), (sign * counts).tolist(), strict=True)))
