"""Logistic and Poisson regressions with an offset, which learn one batch at a time by recursive Newton steps.

A and b sum the quadratic approximations of all earlier batches. With the prior's precision Λ, a batch of inputs X
(N, P), outcomes y and row weights n repeats

    μ = mean(offset + Xw),   A' = Xᵀ·diag(n · variance(μ))·X,   b' = A'·w + Xᵀ(n · (y − μ)),
    w = solve(A + A' + Λ, b + b').
"""

from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct, field

from consumers.models.arrays import Floats
from consumers.models.binomial import sigmoid

_ITERATIONS = 25
_LONGEST_STEP, _LAST_STEP = 3.0, 0.1
"""In the linear predictor of any row."""
_BIAS_PRECISION = 0.05


class Rows(NamedTuple):
    inputs: Floats
    """(N, P). The first column is all ones."""
    offsets: Floats
    outcomes: Floats
    weights: Floats


class Regression(Struct):
    weights: list[float] = field(default_factory=list)
    sums: bytes = b""
    """A and b, side by side."""

    def learn(self, rows: Rows, family: Literal["logistic", "poisson"], precision: float, fading: float) -> None:
        """Take in a batch, which may be empty, after multiplying the earlier evidence by `fading`."""
        inputs, size = rows.inputs, rows.inputs.shape[1]
        earlier = fading * np.frombuffer(self.sums, "<f8").reshape(size, -1) if self.sums else 0.0
        prior = np.diag([_BIAS_PRECISION, *[precision] * (size - 1)])
        weights = np.array(self.weights) if self.weights else np.zeros(size)
        linear = rows.offsets + inputs @ weights
        for _ in range(_ITERATIONS):
            mean = sigmoid(linear) if family == "logistic" else np.exp(linear)
            variance = mean * (1 - mean) if family == "logistic" else mean
            curvature = inputs.T * (rows.weights * variance) @ inputs
            slope = (rows.weights * (rows.outcomes - mean)) @ inputs
            sums = earlier + np.column_stack([curvature, curvature @ weights + slope])
            step = np.linalg.solve(sums[:, :-1] + prior, sums[:, -1]) - weights
            moves = inputs @ step
            longest = np.abs(moves).max(initial=0)
            share = _LONGEST_STEP / max(longest, _LONGEST_STEP)
            weights, linear = weights + share * step, linear + share * moves
            if longest < _LAST_STEP:
                break
        self.weights, self.sums = weights.tolist(), sums.astype("<f8").tobytes()
