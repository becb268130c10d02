"""A logistic regression with an offset, which learns one batch at a time by recursive Newton steps.

A and b sum the quadratic approximations of all earlier batches. With the prior's precision Λ, a batch of inputs X
(N, P), outcomes y and row weights n repeats

    p = sigmoid(offset + Xw),   A' = Xᵀ·diag(n · p(1 − p))·X,   b' = A'·w + Xᵀ(n · (y − p)),
    w = solve(A + A' + Λ, b + b').

A sale or a holiday moves everybody's spending at once, and says nothing about the next month. So each batch has a
random intercept of its own, which is integrated out before the batch joins A and b. Without it, any term that grows
with the calendar, such as tenure, would take the credit for the latest season and carry it forward.
"""

from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from consumers.models.arrays import Bools, Floats
from consumers.models.binomial import sigmoid

_ITERATIONS = 25
_LONGEST_STEP, _LAST_STEP = 3.0, 0.1
"""No Newton step moves a row's log-odds by more than the first. A step shorter than the second ends the fit."""
_BIAS_PRECISION, _WEIGHT_PRECISION = 0.05, 1.0
_BATCH_PRECISION = 16.0
"""A season or a sale is taken to move the odds by about a quarter."""


class Rows(NamedTuple):
    """One batch of N training rows."""

    inputs: Floats
    """(N, P). The first column is all ones."""
    offsets: Floats
    outcomes: Bools
    weights: Floats


class Regression(Struct):
    """The weights of one regression, and the evidence of all earlier batches."""

    weights: list[float] = field(default_factory=list)
    sums: bytes = b""
    """A and b, side by side."""

    def learn(self, rows: Rows, fading: float) -> None:
        """Take in a batch, which may be empty, after multiplying the earlier evidence by `fading`."""
        size = rows.inputs.shape[1]
        # The last place of each of these is for the batch's own intercept.
        inputs = np.column_stack([rows.inputs, rows.inputs[:, 0]])
        weights = np.append(self.weights or np.zeros(size), 0.0)
        earlier, pull = np.zeros((size + 1, size + 1)), np.zeros(size + 1)
        if self.sums:
            stored = fading * np.frombuffer(self.sums, "<f8").reshape(size, -1)
            earlier[:size, :size], pull[:size] = stored[:, :-1], stored[:, -1]
        earlier[size, size] = _BATCH_PRECISION
        prior = np.diag([_BIAS_PRECISION, *[_WEIGHT_PRECISION] * (size - 1), 0.0])

        linear = rows.offsets + inputs @ weights
        for _ in range(_ITERATIONS):
            chance = sigmoid(linear)
            curvature = inputs.T * (rows.weights * chance * (1 - chance)) @ inputs
            slope = (rows.weights * (rows.outcomes - chance)) @ inputs
            sums = np.column_stack([earlier + curvature, pull + curvature @ weights + slope])
            step = np.linalg.solve(sums[:, :-1] + prior, sums[:, -1]) - weights
            moves = inputs @ step
            longest = np.abs(moves).max(initial=0)
            share = _LONGEST_STEP / max(longest, _LONGEST_STEP)
            weights, linear = weights + share * step, linear + share * moves
            if longest < _LAST_STEP:
                break

        # One step of Gaussian elimination integrates the batch's intercept out.
        sums = sums[:size] - np.outer(sums[:size, size], sums[size]) / sums[size, size]
        self.weights, self.sums = weights[:size].tolist(), np.delete(sums, size, 1).astype("<f8").tobytes()
