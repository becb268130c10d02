"""The baseline that the risk model builds on and is measured against.

It has a life table of times to return, which is the same for all players, and the network's quit node.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Self

import numpy as np
from msgspec import Struct, field

from consumers.models.arrays import Floats, Ints
from consumers.models.network.sdbn import TENURES
from consumers.models.network.transitions import tenure_level, unpack
from consumers.players.bins import bin_edges

EVERY_ROW = slice(None)
USUAL_RATE = 0.2
"""Before any data: the hazard of returning, summed while a silence grows by a factor of e."""


def log_widths(churn_after: int) -> Floats:
    """Return ln(end / start) of each bin. The first bin is taken to start at a quarter of its end."""
    ends = np.array(bin_edges(churn_after)[1:], float)
    return np.asarray(np.diff(np.log(ends), prepend=math.log(ends[0] / 4)))


def bin_shares(churn_after: int, silences: Ints, horizon: int) -> Floats:
    """Return the share of each bin that lies between each silence and the horizon, as (N, bins before the horizon)."""
    starts, ends, widths = _bins_before(churn_after, horizon)
    return np.asarray(np.maximum(ends - np.maximum(starts, silences[:, None].astype(float)), 0) / widths)


@lru_cache
def _bins_before(churn_after: int, horizon: int) -> Floats:
    """Return the starts of the bins before the horizon, their ends cut off at it, and their whole widths."""
    edges = np.array(bin_edges(churn_after), float)
    return np.stack([edges[:-1], np.minimum(edges[1:], horizon), np.diff(edges)])[:, edges[:-1] < horizon]


class Baseline(Struct, frozen=True, dict=True):
    """The life table and the quit node at one moment."""

    churn_after: int
    hazards: list[float]
    """The cumulative hazard of returning within each bin, for all players alike."""
    quit: list[float] = field(default_factory=list)
    """The network's quit node with tenure. It is empty until some sessions have been labeled."""
    bound: float = 0.0
    """Its log-odds are held within this, so that a few sessions cannot give certainty."""
    base: float = 0.0
    """The log-odds of quitting after any session."""

    @classmethod
    def of(
        cls, churn_after: int, entered: Floats, returned: Floats, quit_node: list[float], quits: int, comebacks: int
    ) -> Self:
        """Estimate the hazards from how many players entered each bin, and how many returned in it.

        One pseudo-observation at `USUAL_RATE` fills the bins that nobody has reached.
        """
        stayed = entered - returned + np.exp(-USUAL_RATE * log_widths(churn_after))
        bound, base = math.log(quits + comebacks + 1), math.log((quits + 1) / (comebacks + 1))
        return cls(churn_after, np.log((entered + 1) / stayed).tolist(), quit_node, bound, base)

    def network_term(self, state: int, sessions: int) -> float:
        """Return how much higher the log-odds of quitting are in this state and at this tenure than on average."""
        if not (weights := self.quit):
            return 0.0
        tenure = len(weights) - len(TENURES)
        logit = weights[0] + sum(weights[tenure : tenure + bisect_right(TENURES, sessions)])
        while state:
            logit += weights[node := state.bit_length()]
            state ^= 1 << node - 1
        return max(-self.bound, min(self.bound, logit)) - self.base

    def back_sooner(self, silence: int, horizon: int) -> float:
        """Return the share who are back before this silence, of the players who return within the horizon."""
        return math.expm1(-self.hazard_until(silence)) / math.expm1(-self.hazard_until(horizon))

    def hazard_until(self, silence: int) -> float:
        """Return the cumulative hazard of returning up to this silence."""
        edges = bin_edges(self.churn_after)
        at = min(bisect_right(edges, silence), len(edges) - 1) - 1
        return self._sums[at] + self.hazards[at] * (silence - edges[at]) / (edges[at + 1] - edges[at])

    @cached_property
    def _sums(self) -> list[float]:
        return [0.0, *accumulate(self.hazards)]

    @cached_property
    def quit_weights(self) -> tuple[Floats, Floats]:
        """Return the quit node's bias at each level of tenure, and the weight of each activation."""
        tenure = len(self.quit) - len(TENURES)
        return np.cumsum([self.quit[0], *self.quit[tenure:]]), np.array(self.quit[1:tenure])


def network_terms(eras: Sequence[tuple[Baseline, slice]], states: Ints, sessions: Ints) -> Floats:
    """Return `Baseline.network_term` for N sessions. Each era is a baseline, with the rows that it scores."""
    terms, fitted = np.zeros(len(states)), [(baseline, rows) for baseline, rows in eras if baseline.quit]
    if fitted:
        levels, on = tenure_level(sessions), unpack(states, len(fitted[0][0].quit_weights[1]))
    for baseline, rows in fitted:
        by_level, weights = baseline.quit_weights
        logits = by_level[levels[rows]] + on[rows] @ weights
        terms[rows] = np.minimum(np.maximum(logits, -baseline.bound), baseline.bound) - baseline.base
    return terms


def risks_by_silence(eras: Sequence[tuple[Baseline, slice]], silences: Ints, horizon: int) -> Floats:
    """Return the risk that the life table alone gives to each silence. Each era is a baseline, with its rows."""
    shares = bin_shares(eras[0][0].churn_after, silences, horizon)
    hazards: Floats = np.concatenate([shares[rows] @ baseline.hazards[: shares.shape[1]] for baseline, rows in eras])
    return np.exp(-hazards)
