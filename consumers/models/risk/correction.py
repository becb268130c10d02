"""The correction that turns the hazard model's log-odds into those that are served.

It acts on z_j, the log-odds of returning in bin j, and not on a finished risk. What is served is thus still a hazard
model: its risk never falls with silence or rises with the horizon, and its reasons still add up. Both steps are linear
in z, so they are folded into the weights once, and scoring a player costs nothing more.

1. A bin that few players have reached carries on from the bin i before it, at the usual hazards u:

       z_j ← t_j·z_j + (1 − t_j)·(z_i + ln(u_j / u_i)),        t_j = 1 − exp(−(returns_j + entered_j·u_j) / 4)

2. The bins between one horizon of the track record and the next share a shift a and a slope b:

       z_j ← s_j + a + b·(z_j − s_j)

   where s_j is the log-odds by silence alone, after step 1. Where the player's terms have not helped, b falls towards
   0, and risk towards that of silence alone.

The shifts and slopes w = (a, b) maximise the likelihood of the track record, by recursive Fisher scoring. A moment that
was served the risk p = exp(−Λ) under w₀, with D = ∂Λ/∂w and the outcome y, adds

    I = D·Dᵀ·p / (1 − p)   to the information, and   I·w₀ + D·(p − y) / (1 − p)   to the right-hand side.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.risk.baseline import USUAL_RATE, Baseline, log_widths
from consumers.models.risk.newton import Prior
from consumers.models.risk.terms import is_whole_weeks
from consumers.players.bins import bin_edges, release_times
from schemas.model import CorrectionParameters
from schemas.times import DAY, SECOND, format_span

HORIZONS = (DAY, 7 * DAY, 30 * DAY)
"""The track record scores these, and `churn_after`."""

_RETURNS_FOR_TRUST = 4
_MOMENT_WEIGHT = 1 / 7
"""A session gives up to seven moments with one outcome between them, so together they count as one at most."""
_FIRST_SLOPE = 0.9
"""A model that has just been fitted is a little too sure of itself."""
_SHIFT_SPREAD, _SLOPE_SPREAD = 0.1, 0.2
"""The prior's standard deviation of the part that all horizons share, and also of each one's own part."""
_WIDEST_SHIFT, _SLOPES = 1.5, (0.02, 1.5)
"""These bounds keep a freak record from making the model certain, or from turning its order round."""


class Correction(Struct, frozen=True, dict=True):
    """The fitted trust t of each bin, and the shift a and slope b of each horizon."""

    churn_after: int
    trust: list[float]
    """For each bin, t: how far it stands on its own evidence, from 0 to 1."""
    shifts: list[float]
    """One shift for each of the track record's horizons, shortest first."""
    slopes: list[float]

    @classmethod
    def fit(cls, churn_after: int, entered: Floats, returned: Floats, evidence: Sequence[Sequence[float]]) -> Self:
        """Fit it to the life table, and to the sum of `Scored.evidence` over the track record, which may be empty."""
        bins, prior = _bins(churn_after), _prior(churn_after)
        trust = np.where(bins.early, 1, -np.expm1(-(returned + entered * bins.usual) / _RETURNS_FOR_TRUST))
        weights = prior.mean
        if evidence:
            sums = np.array(evidence)
            weights = np.linalg.solve(sums[:, :-1] + prior.precision, sums[:, -1] + prior.precision @ prior.mean)
        shifts, slopes = weights.reshape(2, -1)
        shifts, slopes = shifts.clip(-_WIDEST_SHIFT, _WIDEST_SHIFT), slopes.clip(*_SLOPES)
        return cls(churn_after, trust.tolist(), shifts.tolist(), slopes.tolist())

    def apply(self, baseline: Baseline, alpha: Floats, slopes: Floats) -> "ServedWeights":
        """Correct the model z = alpha + terms @ slopes, where `alpha` is (bins,) and `slopes` is (terms, bins)."""
        bins, trust = _bins(self.churn_after), np.array(self.trust)
        alone = np.log(np.expm1(np.maximum(baseline.hazards, 1e-12)))
        own = trust[:, None] * np.column_stack([alpha, alone, slopes.T])
        own[:, :2] += ((1 - trust) * bins.falls)[:, None]
        carried = np.linalg.solve(np.eye(len(trust)) - (1 - trust)[:, None] * bins.before, own).T
        alpha, alone, slopes = carried[0], carried[1], carried[2:]
        shift, slope = self.weights.reshape(2, -1) @ bins.bands.T
        return ServedWeights(alone + shift + slope * (alpha - alone), slope * slopes, alone + shift)

    def trust_at(self, horizon: int) -> float:
        """Return the trust in the longest bin before a horizon."""
        return self.trust[_longest_bin(self.churn_after, horizon)]

    def parameters(self) -> CorrectionParameters:
        """Return the correction as `/v1/model` shows it."""
        horizons = list(map(format_span, _horizons(self.churn_after)))
        return CorrectionParameters(
            trust=dict(zip(map(format_span, bin_edges(self.churn_after)[1:]), self.trust, strict=True)),
            shift=dict(zip(horizons, self.shifts, strict=True)),
            slope=dict(zip(horizons, self.slopes, strict=True)),
        )

    @cached_property
    def weights(self) -> Floats:
        """Return w, which is the shifts followed by the slopes."""
        return np.array(self.shifts + self.slopes)


class ServedWeights(NamedTuple):
    """The served log-odds of returning in each bin are alpha + terms @ slopes."""

    alpha: Floats
    slopes: Floats
    pivot: Floats
    """The log-odds that the correction's slopes leave as they are."""


class Scored(NamedTuple):
    """N moments as they were served at one horizon, in the J bins that begin before it."""

    risks: Floats
    logits: Floats
    """(N, J): the log-odds of returning in each bin."""
    hazards: Floats
    """(N, J): the softplus of those."""
    shares: Floats
    """(N, J): how much of each bin lay between the silence and the horizon."""

    def evidence(
        self, eras: Sequence[tuple[Correction | None, Floats, int]], horizon: int, lasted: Bools
    ) -> tuple[Floats, Floats]:
        """Return two arrays L and R with a row for each moment, such that LᵀR over any rows is their evidence.

        Each era is the correction and the pivot that were served for a run of moments, and the length of that run.
        The evidence is the information, with the right-hand side as a last column. A risk that was extrapolated says
        nothing of the model that has since seen those bins, so it counts only as far as they were trusted.
        """
        corrections, pivots, lengths = zip(*eras, strict=True)
        some = next(filter(None, corrections))
        bins = self.logits.shape[1]
        bands = _bins(some.churn_after).bands[:bins]
        served = np.array([(each or some).weights for each in corrections]).repeat(lengths, axis=0)
        trust = np.array([each.trust_at(horizon) if each else 0.0 for each in corrections]).repeat(lengths)

        by_logit = self.shares * -np.expm1(-self.hazards)
        from_pivot = self.logits - np.array(pivots)[:, :bins].repeat(lengths, axis=0)
        gradient = np.hstack([by_logit @ bands, (by_logit * from_pivot) @ bands / served[:, bands.shape[1] :]])
        risks = self.risks
        target = risks * np.einsum("nk,nk->n", gradient, served) + risks - lasted
        weights = _MOMENT_WEIGHT * trust / np.maximum(1 - risks, 1e-4)
        return gradient * weights[:, None], np.column_stack([gradient * risks[:, None], target])


class _Bins(NamedTuple):
    usual: Floats
    """u: the hazard that is expected before any data. It dies away, since some players never return."""
    early: Bools
    """The bins that the first model has seen already, and which are never extrapolated."""
    before: Floats
    """(bins, bins): a 1 at the bin i from which each carries on. A bin at a whole week follows the last such bin."""
    falls: Floats
    """For each bin j, ln(u_j / u_i), where i is the bin from which it carries on."""
    bands: Floats
    """(bins, horizons): a 1 at the horizon whose shift and slope each bin takes."""


@cache
def _bins(churn_after: int) -> _Bins:
    edges, widths, horizons = np.array(bin_edges(churn_after)), log_widths(churn_after), _horizons(churn_after)
    usual = USUAL_RATE * widths / (1 + 3 * edges[1:] * np.exp(-widths / 2) / churn_after)
    before, latest = np.zeros((len(widths), len(widths))), {False: 0}
    for place, weekly in enumerate(is_whole_weeks((edges[:-1] + edges[1:]) // 2 // SECOND).tolist()):
        before[place, latest.get(weekly, place - 1)] = 1
        latest[weekly] = place
    band: Ints = np.searchsorted(horizons[:-1], edges[:-1], "right")
    early = edges[:-1] < release_times(churn_after, 0)[0]
    return _Bins(usual, early, before, np.log(usual) - before @ np.log(usual), np.eye(len(horizons))[band])


def _horizons(churn_after: int) -> list[int]:
    return sorted({*HORIZONS, churn_after})


@cache
def _longest_bin(churn_after: int, horizon: int) -> int:
    return int(np.diff(np.minimum(bin_edges(churn_after), horizon)).argmax())


@cache
def _prior(churn_after: int) -> Prior:
    """Return the prior of w. It correlates the horizons, so one without known outcomes follows the others."""
    size = len(_horizons(churn_after))
    covariance = np.kron(np.diag([_SHIFT_SPREAD**2, _SLOPE_SPREAD**2]), 1 + np.eye(size))
    return Prior(np.repeat([0.0, _FIRST_SLOPE], size), np.linalg.inv(covariance))
