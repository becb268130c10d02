"""The modified BG/NBD model of repeat purchases.

A payer has purchase days at a rate λ ~ Gamma(r, α), and after each one stops for good with a probability
p ~ Beta(a, b). In the original (Fader, Hardie and Lee, 2005) nobody can stop after their first purchase, which in a
game is what most payers do. Counted in days from that purchase, a payer of `age` T has made x `repeats`, of which the
`latest` was at t. The likelihood is

    Γ(r + x) α^r / (Γ(r) (α + T)^(r + x)) · B(a, b + x + 1) / B(a, b) · (1 + D),
    D = a / (b + x) · ((α + T) / (α + t))^(r + x),

where D is the odds that the payer has stopped.
"""

import math
from typing import Any, Self

import numpy as np
from msgspec import Struct

from consumers.models.arrays import Floats, Ints
from consumers.models.binomial import sigmoid, softplus
from consumers.models.spending.maths import Maths

_PRIOR_MEAN = np.log([0.5, 10.0, 1.0, 3.0])
_PRIOR_PRECISION = 0.25
"""A wide normal prior on the logs of the parameters. It keeps them finite where nobody repeats, or nobody stops."""
_ITERATIONS, _HALVINGS = 60, 12
_SMALLEST_GAIN = 0.01
"""The fit ends when its next step is expected to raise the log-posterior by less than this."""
_LARGEST_LOG_ODDS = 30.0


class BgNbd(Struct, frozen=True):
    """The four parameters of the model."""

    r: float = 0.5
    alpha: float = 10.0
    a: float = 1.0
    b: float = 3.0

    def refit(self, repeats: Ints, latest: Ints, age: Ints) -> Self:
        """Return the most probable parameters for these N payers. The search starts from the present ones.

        It is the method of Berndt, Hall, Hall and Hausman: Newton's, with the outer product of the payers' gradients
        for the curvature.
        """
        logs = np.log([self.r, self.alpha, self.a, self.b])
        value, gradients = _log_posterior(logs, repeats, latest, age)
        for _ in range(_ITERATIONS):
            slope = gradients.sum(1) - _PRIOR_PRECISION * (logs - _PRIOR_MEAN)
            step = np.linalg.solve(gradients @ gradients.T + _PRIOR_PRECISION * np.eye(4), slope)
            if slope @ step < _SMALLEST_GAIN:
                break
            step /= max(np.abs(step).max(), 1)
            for _ in range(_HALVINGS):
                tried, gradients = _log_posterior(logs + step, repeats, latest, age)
                if tried > value:
                    break
                step /= 2
            else:
                break
            logs, value = logs + step, tried
        return type(self)(*np.exp(logs).tolist())

    def predict(self, repeats: Any, latest: Any, age: Any, days: int, maths: Maths) -> tuple[Any, Any]:
        """Return the probability of a purchase in the next `days`, and the expected purchase days if there is one.

        With g(p) = 1 − (1 + p · days / (α + T))^−(r + x), a payer who has not stopped buys with probability g(1), and
        has E[g(p) / p] purchase days, where p ~ Beta(a, b + x + 1). That mean is a hypergeometric function.
        Gauss's two-point rule gives it to within about 1%, at a fraction of the cost.
        """
        shape, reach = self.r + repeats, days / (self.alpha + age)
        lapse = maths.minimum(shape * maths.log((self.alpha + age) / (self.alpha + latest)), _LARGEST_LOG_ODDS)
        stopped = self.a / (self.b + repeats) * maths.exp(lapse)
        buys = 1 - (1 + reach) ** -shape

        a, b = self.a, self.b + repeats + 1
        mean, spread = a / (a + b), (a * b / (a + b + 1)) ** 0.5 / (a + b)
        half_skew = (b - a) / ((a + b + 2) * (a + b) * spread)
        above = half_skew + (1 + half_skew * half_skew) ** 0.5
        low, high, share_high = mean - spread / above, mean + spread * above, 1 / (1 + above * above)
        count = (1 - share_high) * (1 - (1 + low * reach) ** -shape) / low
        count += share_high * (1 - (1 + high * reach) ** -shape) / high
        return buys / (1 + stopped), count / buys


def _log_posterior(logs: Floats, repeats: Ints, latest: Ints, age: Ints) -> tuple[float, Floats]:
    """Return it with the (4, N) gradients of each payer's log-likelihood, by the logs of r, α, a and b."""
    r, alpha, a, b = np.exp(logs).tolist()
    # For a whole x, the ratio of gamma functions is a product over k < x, and that of beta functions over k ≤ x.
    k = np.arange(repeats.max(initial=0) + 1)
    of_gamma = np.array([np.log(r + k), 1 / (r + k)])
    of_beta = np.array([np.log((b + k) / (a + b + k)), 1 / (b + k), 1 / (a + b + k)])
    log_gammas, by_r = (of_gamma.cumsum(1) - of_gamma).take(repeats, 1)
    log_betas, by_b, by_both = of_beta.cumsum(1).take(repeats, 1)

    shape, log_age, log_latest = r + repeats, np.log(alpha + age), np.log(alpha + latest)
    log_odds = np.log(a / (b + repeats)) + shape * (log_age - log_latest)
    stopped = sigmoid(log_odds)
    likelihoods = log_gammas + log_betas + r * math.log(alpha) - shape * log_age + softplus(log_odds)
    gradients = [
        r * (by_r + math.log(alpha) - (1 - stopped) * log_age - stopped * log_latest),
        r - alpha * shape * ((1 - stopped) / (alpha + age) + stopped / (alpha + latest)),
        stopped - a * by_both,
        b * (by_b - by_both - stopped / (b + repeats)),
    ]
    prior = -_PRIOR_PRECISION / 2 * np.sum((logs - _PRIOR_MEAN) ** 2)
    return float(likelihoods.sum() + prior), np.array(gradients)
