"""The statistics that A/B tests, campaigns and triggers share: how two arms differ, and how sure that is.

An `Outcomes` holds one measure of N players in K arms, adjusted by what was known of them before exposure. Any two of
its arms give a `Difference`, whose interval can be had at any *threshold*, a number of standard errors. A result that
is read once takes `fixed_threshold`, and one that is read again and again takes `sequential_threshold`.

>>> returned = Outcomes([1] * 56 + [0] * 14 + [1] * 48 + [0] * 32, [1] * 70 + [0] * 80, is_rate=True)
>>> [round(end, 4) for end in returned.difference(1, 0).interval()]
[0.0524, 0.3339]
"""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from consumers.models.arrays import Floats, Ints
from schemas.analytics import Verdict

Z95 = NormalDist().inv_cdf(0.975)
POWER = 0.8
FEWEST_AMOUNTS = 20
"""No interval for a mean amount holds unless this many players of the two arms have an amount."""

_PLAYERS_PER_COVARIATE = 20
_POOLED_WEIGHT = 50
"""The degrees of freedom at which an arm's own variance counts as much as that of both arms together."""
_LARGEST_SKEW = 3.0
_SHORT_SIDE_SKEW, _SHORTEST_SIDE = 0.6, 0.7
_ROUNDS_FOR_AN_END = 3
_GROWTHS: list[float] = np.geomspace(1, 100, 500).tolist()
_SPLIT_PRIOR = 100
"""The weight, in players, of the prior for a faulty split. It expects shares to be off by about five points."""


def fixed_threshold(alpha: float = 0.05) -> float:
    """Return the standard errors that chance exceeds, in either direction, with probability `alpha` at one look."""
    return -NormalDist().inv_cdf(alpha / 2)


def sequential_threshold(players: float, baseline_players: float, alpha: float, narrowest_at: float = 1_000) -> float:
    """Return the standard errors that chance ever exceeds, in either direction, with probability `alpha`.

    It gives an asymptotic confidence sequence (Waudby-Smith and others, "Time-uniform central limit theory and
    asymptotic confidence sequences"), with ρ² chosen so that the threshold is lowest near t = `narrowest_at`:

        √((1 + 1/(t·ρ²)) · ln((1 + t·ρ²) / α²))        t = 1 / (1/n₁ + 1/n₂)
    """
    surprise = -2 * math.log(alpha)
    spread = (surprise + math.log1p(surprise)) / narrowest_at / (1 / players + 1 / baseline_players)
    return math.sqrt((1 + 1 / spread) * (math.log1p(spread) + surprise))


class Arm(NamedTuple):
    """One arm's outcomes. The moments are those of the adjusted outcomes, around their own mean."""

    players: int
    mean: float
    """The plain mean of the outcomes, before any adjustment for what was known of the players."""
    adjusted_mean: float
    observed_variance: float
    variance: float
    third_moment: float
    fourth_moment: float
    nonzero: int
    """The players who returned, or who had any amount."""


@dataclass(frozen=True)
class Difference:
    """An arm's mean less the baseline's."""

    arm: Arm
    baseline: Arm
    is_rate: bool
    extra_variance: float = 0.0
    """The variance from any source other than the sampling of players, such as the days on which they began."""

    @property
    def value(self) -> float:
        """Return the difference between the adjusted means."""
        return self.arm.adjusted_mean - self.baseline.adjusted_mean

    @property
    def has_interval(self) -> bool:
        """Say whether the outcomes can support an interval. Amounts need `FEWEST_AMOUNTS`, and must vary."""
        if self.is_rate:
            return True
        enough = self.arm.nonzero + self.baseline.nonzero >= FEWEST_AMOUNTS
        return enough and min(self.arm.players, self.baseline.players) > 1 and self._pooled("variance") > 0

    @property
    def narrowed_by(self) -> float:
        """Return the share of the interval's width that adjustment has removed."""
        observed = self._pooled("observed_variance")
        return 1 - math.sqrt(self._pooled("variance") / observed) if observed else 0.0

    @property
    def standard_error(self) -> float:
        """Return the standard error of a normal estimate whose 95% interval is as wide as this one's."""
        low, high = self.interval()
        return (high - low) / (2 * Z95)

    def interval(self, threshold: float = Z95) -> tuple[float, float]:
        """Return the low and the high end. The interval is not symmetric, and by default it is a 95% one."""
        reach = self._rate_reach if self.is_rate else self._amount_reach
        below, above = (
            math.hypot(reach(threshold, side), threshold * math.sqrt(self.extra_variance)) for side in (-1, 1)
        )
        return self.value - below, self.value + above

    def verdict(self, threshold: float = Z95) -> Verdict:
        """Return `better` or `worse` if the interval at this threshold excludes 0, and otherwise `unclear`."""
        if not self.has_interval:
            return "unclear"
        low, high = self.interval(threshold)
        return "better" if low > 0 else "worse" if high < 0 else "unclear"

    def growth_needed(self, alpha: float, *, sequential: bool) -> float | None:
        """Return the factor by which both arms must grow to show a true difference of this size four times in five.

        It is None if a hundredfold would not do.
        """
        power = NormalDist().inv_cdf(POWER)
        sampling = replace(self, extra_variance=0.0).standard_error ** 2

        def is_enough(growth: float) -> bool:
            sizes = self.arm.players * growth, self.baseline.players * growth
            threshold = sequential_threshold(*sizes, alpha) if sequential else fixed_threshold(alpha)
            return abs(self.value) >= (threshold + power) * math.sqrt(sampling / growth + self.extra_variance)

        place = bisect_left(_GROWTHS, True, key=is_enough)
        return _GROWTHS[place] if place < len(_GROWTHS) else None

    def _pooled(self, moment: str) -> float:
        one, other = self.arm, self.baseline
        total: float = one.players * getattr(one, moment) + other.players * getattr(other, moment)
        return total / (one.players + other.players)

    def _rate_reach(self, threshold: float, side: int) -> float:
        """Return how far Newcombe's interval reaches on one side, less the share that adjustment removes.

        It combines each rate's Wilson interval, and so keeps its coverage for a small arm and for rates near 0 or 1.
        """
        ends = _wilson_reach(self.arm, threshold, side), _wilson_reach(self.baseline, threshold, -side)
        return math.hypot(*ends) * (1 - self.narrowed_by)

    def _amount_reach(self, threshold: float, side: int) -> float:
        """Return how far the score interval for amounts reaches on one side.

        A small arm usually lacks the largest spenders, so its mean and its variance are both too low, and Welch's
        interval finds effects that are not there. The interval is therefore the set of differences δ for which

            (difference − δ)² ≤ q² · Σ vₐ(δ) / nₐ        vₐ(δ) = wₐ·sₐ² + (1 − wₐ)·s²·μₐ(δ)/μ

        Here s² and μ are the variance and the mean of both arms together, and μₐ(δ) is the arm's mean if δ is true:
        variance grows with the mean, as it does when more players pay. The weight wₐ of an arm's own variance sₐ² is
        next to 0 while a few whales decide it, and tends to 1, which gives Welch's interval, as the arm grows. The
        threshold q is corrected for the skew that whales give to the difference between arms of unequal size.

        Whales add another skew if the arms do differ. When they are missing from the richer arm, the difference and its
        estimated variance are too small together. So an end reaches further from 0, by twice the covariance of those
        two, as it would be if δ came from larger amounts. That covariance is 0 at δ = 0, so it changes no verdict.
        """
        one, other = self.arm, self.baseline
        players = one.players + other.players
        pooled, mean = self._pooled("variance"), self._pooled("adjusted_mean")
        if not pooled:
            return 0.0
        noise = max(self._pooled("fourth_moment") / pooled**2 - 1, 1e-9)
        follows_mean = mean > 0 and min(one.mean, other.mean) >= 0

        variances, slope = [], 0.0
        for arm, moved in ((one, other.players / players), (other, -one.players / players)):
            freedom = 2 * arm.players / noise
            own = freedom / (freedom + _POOLED_WEIGHT)
            level = max(arm.adjusted_mean / mean, 0) if follows_mean else 1
            variances.append((own * arm.variance + (1 - own) * pooled * level) / arm.players)
            slope += (1 - own) * pooled * moved / mean / arm.players if follows_mean else 0

        spread = pooled * (1 / one.players + 1 / other.players)
        skew = self._pooled("third_moment") * (1 / one.players**2 - 1 / other.players**2) / spread**1.5

        def reach(skew_of_end: float) -> float:
            q = _skewed_threshold(threshold, skew_of_end - side * skew)
            shift = side * q**2 * slope / 2
            # One arm's mean may reach zero before the interval ends. The other arm's variance is still there.
            return max(shift + math.sqrt(shift**2 + q**2 * sum(variances)), q * math.sqrt(variances[side < 0]))

        found = least = reach(0)
        for _ in range(_ROUNDS_FOR_AN_END if follows_mean else 0):
            covariance = self._third_moments_apart(self.value + side * found) / (players * pooled * math.sqrt(spread))
            found = max(reach(2 * max(side * covariance, 0)), least)
        return found

    def _third_moments_apart(self, difference: float) -> float:
        """Return the arm's third moment less the baseline's, if amounts were scaled to give this difference."""
        share = self.arm.players / (self.arm.players + self.baseline.players)
        relative = difference / self._pooled("adjusted_mean")
        one, other = max(1 + (1 - share) * relative, 0) ** 3, max(1 - share * relative, 0) ** 3
        return max(self._pooled("third_moment"), 0) * (one - other) / (share * one + (1 - share) * other)


class Outcomes:
    """One measure of N players. `outcomes` and `arms` are (N,), and arms are numbered from 0.

    `covariates` is (N, P), holds only what was known before exposure, and may have NaN for what was not known. A rate's
    outcomes are 0 or 1.
    """

    def __init__(
        self, outcomes: ArrayLike, arms: ArrayLike, covariates: ArrayLike | None = None, *, is_rate: bool
    ) -> None:
        observed, numbers = np.asarray(outcomes, np.float64), np.asarray(arms, np.int64)
        self._is_rate = is_rate
        self.adjusted, used = observed, 0
        """(N,). Each outcome less the part that its covariates predict. Their mean is that of the outcomes."""
        if covariates is not None and len(observed):
            self.adjusted, used = _adjust(observed, numbers, np.asarray(covariates, np.float64))

        players = np.bincount(numbers)

        def means(values: Floats) -> Floats:
            return np.asarray(np.bincount(numbers, values) / np.maximum(players, 1))

        observed_means, adjusted_means = means(observed), means(self.adjusted)
        residuals = self.adjusted - adjusted_means[numbers]
        squares = residuals * residuals
        unbiased = players / np.maximum(players - 1, 1)
        # Fitted slopes make the residuals too small, and their own error adds to that of a difference.
        fitting = (1 + used / max(len(observed) - len(players) - used, 1)) ** 2
        columns = (
            players,
            observed_means,
            adjusted_means,
            means((observed - observed_means[numbers]) ** 2) * unbiased,
            means(squares) * unbiased * fitting,
            means(squares * residuals),
            means(squares * squares),
            np.bincount(numbers[observed != 0], minlength=len(players)),
        )
        self._arms = [Arm(*row) for row in zip(*(column.tolist() for column in columns), strict=True)]

    def arm(self, number: int) -> Arm | None:
        """Return an arm's summary, or None if it has no player."""
        return self._arms[number] if number < len(self._arms) and self._arms[number].players else None

    def difference(self, arm: int, baseline: int) -> Difference:
        """Compare two arms. Raises ValueError if one of them has no player."""
        one, other = self.arm(arm), self.arm(baseline)
        if one is None or other is None:
            raise ValueError("An arm without players cannot be compared.")
        return Difference(one, other, self._is_rate)


def split_p_value(players: Sequence[int], weights: Sequence[float]) -> float:
    """Test the arms' sizes against their weights, with a p-value that holds however often it is read.

    It is one over the Bayes factor of a Dirichlet mixture of other splits against the intended one (Lindon and Malek,
    "Anytime-valid inference for multinomial count data"). If the split is as intended, that factor is a martingale.
    """
    evidence = math.lgamma(_SPLIT_PRIOR) - math.lgamma(_SPLIT_PRIOR + sum(players))
    for count, weight in zip(players, weights, strict=True):
        share = weight / sum(weights)
        evidence += math.lgamma(_SPLIT_PRIOR * share + count) - math.lgamma(_SPLIT_PRIOR * share)
        evidence -= count * math.log(share)
    return math.exp(-max(evidence, 0))


def _adjust(outcomes: Floats, arms: Ints, covariates: Floats) -> tuple[Floats, int]:
    """Return y − (x − x̄)·β, and the number of slopes that were fitted.

    This is CUPED (Deng and others, 2013) with several covariates. The slopes are fitted within arms and shared by them,
    because a small holdout cannot fit slopes of its own. An unknown covariate becomes 0, beside a column that marks it.
    """
    inputs = covariates.reshape(len(outcomes), -1)
    unknown = ~np.isfinite(inputs)
    if unknown.any():
        inputs = np.column_stack([np.where(unknown, 0, inputs), unknown[:, unknown.any(axis=0)]])
    inputs = inputs[:, np.ptp(inputs, axis=0) > 0]
    if not inputs.shape[1] or not np.ptp(outcomes):
        return outcomes, 0
    inputs = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)

    players = np.maximum(np.bincount(arms), 1)
    arm_means = np.column_stack([np.bincount(arms, column) / players for column in inputs.T])
    within = inputs - arm_means[arms]
    spreads, directions = np.linalg.eigh(within.T @ within)
    # A direction that hardly varies within arms only tells the arms apart, and its slope would be noise.
    kept = spreads > 1e-6 * len(outcomes)
    used = int(kept.sum())
    if not used or len(outcomes) < _PLAYERS_PER_COVARIATE * used:
        return outcomes, 0
    slopes = directions[:, kept] @ (directions[:, kept].T @ (within.T @ outcomes) / spreads[kept])
    return outcomes - inputs @ slopes, used


def _wilson_reach(arm: Arm, threshold: float, side: int) -> float:
    """Return the distance from an arm's rate to one end of its Wilson interval."""
    rate, pull = arm.mean, threshold**2 / arm.players
    half = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    return abs((rate + pull / 2 + side * half) / (1 + pull) - rate)


def _skewed_threshold(threshold: float, skew: float) -> float:
    """Return the matching upper quantile of a gamma distribution with this skew, by Wilson and Hilferty's formula.

    A gamma's short tail ends sooner than that of a few whales among many small payers, so that side is shortened less.
    """
    skew = min(max(skew, -_LARGEST_SKEW), _LARGEST_SKEW) * (_SHORT_SIDE_SKEW if skew < 0 else 1)
    if abs(skew) < 1e-6:
        return threshold
    quantile = 2 / skew * (max(1 + skew * threshold / 6 - skew**2 / 36, 0) ** 3 - 1)
    return max(quantile, _SHORTEST_SIDE * threshold)
