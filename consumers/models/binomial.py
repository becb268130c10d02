"""Penalised logistic regression on counts, solved exactly. Each node of the activation network is one of these."""

from typing import NamedTuple

import numpy as np

from consumers.models.arrays import Floats

BIAS_PRECISION = 0.01
"""Weights have a N(0, 1) prior. The bias has this precision: enough to keep a node that never fires finite."""

_ITERATIONS = 100
# Below this Newton decrement the loss is quadratic, so one last full step lands within about 1e-6 of the minimum.
_LAST_STEP = 1e-6


def sigmoid(z: Floats) -> Floats:
    """Return 1 / (1 + e^−z), without overflow."""
    return np.asarray(1 / (1 + np.exp(-np.maximum(z, -700.0))))


def softplus(z: Floats) -> Floats:
    """Return log(1 + e^z), several times faster than `np.logaddexp` does."""
    return np.maximum(z, 0) + np.log1p(np.exp(-np.abs(z)))


class Binomial(NamedTuple):
    """A regression problem: `hits` (R,) out of `trials` (R,) at each row of `inputs` (R, P).

    The first column of `inputs` is all ones, for the bias.
    """

    inputs: Floats
    trials: Floats
    hits: Floats

    def loss(self, parameters: Floats) -> float:
        """Return the cross-entropy, Σ [n·log(1 + e^z) − k·z], for n trials with k hits and the log-odds z."""
        z = self.inputs @ parameters
        return float(self.trials @ softplus(z) - self.hits @ z)

    def fit(self, start: Floats | None = None) -> Floats:
        """Minimise the loss plus 0.5·|weights|² + 0.005·bias², by Newton's method with step halving."""
        precision = self._precision()
        parameters = self._base_rate() if start is None else start

        def objective(at: Floats) -> float:
            return self.loss(at) + 0.5 * float(precision @ at**2)

        value = None
        for _ in range(_ITERATIONS):
            chance = sigmoid(self.inputs @ parameters)
            gradient = (self.trials * chance - self.hits) @ self.inputs + precision * parameters
            step = np.linalg.solve(self._hessian(chance), gradient)
            if gradient @ step < _LAST_STEP:
                return parameters - step
            value = objective(parameters) if value is None else value
            while (lower := objective(parameters - step)) > value:
                step = step / 2
            if lower == value:  # with billions of sessions, rounding hides what is left to gain
                break
            parameters, value = parameters - step, lower
        return parameters

    def standard_errors(self, parameters: Floats) -> Floats:
        """Return the standard errors from the inverse Hessian. An input that never varies keeps its prior's width."""
        covariance = np.linalg.inv(self._hessian(sigmoid(self.inputs @ parameters)))
        return np.asarray(np.sqrt(covariance.diagonal()))

    def _hessian(self, chance: Floats) -> Floats:
        scaled = self.inputs * np.sqrt(self.trials * chance * (1 - chance))[:, None]
        hessian: Floats = scaled.T @ scaled
        hessian.flat[:: len(hessian) + 1] += self._precision()
        return hessian

    def _precision(self) -> Floats:
        precision = np.ones(self.inputs.shape[1])
        precision[0] = BIAS_PRECISION
        return precision

    def _base_rate(self) -> Floats:
        parameters, hits = np.zeros(self.inputs.shape[1]), self.hits.sum()
        parameters[0] = np.log((hits + 0.5) / (self.trials.sum() - hits + 0.5))
        return parameters
