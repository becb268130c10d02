"""How a rate falls with a player's age, for the ages that too few players have reached."""

from typing import NamedTuple

import numpy as np

from consumers.models.arrays import Floats
from consumers.models.binomial import sigmoid

_STEPS = 25
_USUAL_SLOPE, _SLOPE_SPREAD = -1.0, 0.75
"""What is assumed of the power law's exponent before any data: the rate halves as the age doubles."""


class Slope(NamedTuple):
    """The line log rate = intercept + slope · (x − centre)."""

    intercept: float
    slope: float
    centre: float
    variance: float
    """The variance of the slope."""

    def at(self, x: Floats) -> Floats:
        return np.exp(np.clip(self.intercept + self.slope * (x - self.centre), -50, 50))


class Tail(NamedTuple):
    """A rate for each age under two laws, which agree on the ages observed and part beyond them."""

    power: Floats
    exponential: Floats
    trust: float
    """The weight that the data gives to the power law."""
    slope_error: Floats
    """The standard error of the log of the rate, from that of the fitted slope."""

    @property
    def rate(self) -> Floats:
        return self.trust * self.power + (1 - self.trust) * self.exponential

    @property
    def error(self) -> Floats:
        """Return the standard error of `rate`, which allows for neither law being the true one."""
        return np.hypot(self.rate * self.slope_error, 0.75 * (self.power - self.exponential))


def fit_slope(
    x: Floats, totals: Floats, exposure: Floats, usual: float, spread: float, steepest_rise: float = np.inf
) -> Slope:
    """Fit totals ~ Poisson(exposure · exp(a + b·x)), with a normal prior on b, by Newton's method on b alone.

    Money is fitted after dividing both `totals` and `exposure` by its dispersion, which is quasi-Poisson regression.
    """
    total = float(totals.sum())
    if total <= 0 or exposure.sum() <= 0:
        return Slope(-np.inf, min(usual, steepest_rise), 0.0, spread**2)
    centre = float(totals @ x) / total
    offsets, slope, information = x - centre, usual, spread**-2
    for _ in range(_STEPS):
        weights = exposure * np.exp(np.clip(slope * offsets, -50, 50))
        weights /= weights.sum()
        mean = float(weights @ offsets)
        information = total * float(weights @ (offsets - mean) ** 2) + spread**-2
        step = float(np.clip((-total * mean - (slope - usual) / spread**2) / information, -spread, spread))
        slope += step
        if abs(step) < 1e-4 * spread:
            break
    slope = min(slope, steepest_rise)
    intercept = np.log(total / float(exposure @ np.exp(np.clip(slope * offsets, -50, 50))))
    return Slope(float(intercept), slope, centre, 1 / information)


def fit_tail(totals: Floats, exposure: Floats, oldest: int, dispersion: float) -> Tail:
    """Extend the rate `totals / exposure`, which is known for ages below `oldest`. All arrays are (ages,).

    Both laws are fitted to the last three quarters of the known ages, and neither may rise. A mixture of fickle and
    loyal players decays as a power law, and players who all leave at one rate decay exponentially.
    """
    ages = np.arange(1.0, len(totals) + 1)
    known = slice(min(max(oldest // 4, 1), oldest - 1), oldest)
    seen, exposed = np.maximum(totals[known], 0) / dispersion, exposure[known] / dispersion
    scaled = ages / max(oldest / 2, 1)  # The two laws then have about the same slope over the known ages.
    power = fit_slope(np.log(ages[known]), seen, exposed, _USUAL_SLOPE, _SLOPE_SPREAD, 0)
    exponential = fit_slope(scaled[known], seen, exposed, _USUAL_SLOPE, _SLOPE_SPREAD, 0)
    rates = power.at(np.log(ages)), exponential.at(scaled)
    evidence = float(seen @ np.log(rates[0][known] / rates[1][known]))
    trust = float(np.clip(sigmoid(np.asarray(evidence + 0.5)), 0.15, 0.85))
    return Tail(*rates, trust, np.abs(np.log(ages) - power.centre) * np.sqrt(power.variance))
