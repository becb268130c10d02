"""Logistic regression that learns one batch at a time, by recursive Newton steps.

A and b sum the quadratic approximations of all earlier batches. With the prior's precision Λ and mean w₀, each batch
(Z, y) repeats

    p = sigmoid(Zw),   A' = Zᵀ·diag(p(1 − p))·Z,   b' = A'·w + Zᵀ(y − p),   w = solve(A + A' + Λ, b + b' + Λ·w₀)
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from consumers.models.arrays import Bools, Floats
from consumers.models.binomial import sigmoid

_STEPS = 8
_LONGEST_STEP, _LAST_STEP = 3.0, 0.1
"""No Newton step moves a row's log-odds by more than the first. A step shorter than the second ends the fit."""


class Prior(NamedTuple):
    """A normal prior on the weights: its mean w₀ and its precision Λ."""

    mean: Floats
    precision: Floats


class Design:
    """The rows of Z: one for each of N intervals in each of the J bins that it `entered` (N, J), bin after bin.

    The row of interval i in bin j is (e_j, shapes[j] ⊗ terms[i]), where e_j is 1 in place j and 0 elsewhere, `terms` is
    (N, T) and `shapes` is (J, K). That is J + K·T wide, so Z is never made, and its sums are built from each bin's.
    """

    def __init__(self, terms: Floats, entered: Bools, shapes: Floats) -> None:
        self._terms, self._entered, self._shapes = terms, np.ascontiguousarray(entered.T), shapes
        with_one = np.column_stack([np.ones(len(terms)), terms])
        rows, ends = with_one[self._entered.nonzero()[1]], self._entered.sum(1).cumsum().tolist()
        self._bins = [(rows[start:end], slice(start, end)) for start, end in pairwise([0, *ends])]

    def times(self, weights: Floats) -> Floats:
        """Return the design matrix Z times the weights, with one value for each bin that an interval has entered."""
        bins, shapes = self._shapes.shape
        slopes = self._shapes @ weights[bins:].reshape(shapes, -1)
        return np.asarray((weights[:bins, None] + slopes @ self._terms.T)[self._entered])

    def sums(self, variances: Floats, residuals: Floats) -> tuple[Floats, Floats]:
        """Return Zᵀ·diag(variances)·Z and Zᵀ·residuals."""
        shapes, (bins, width) = self._shapes, self._shapes.shape
        terms = self._terms.shape[1]
        # The same two sums over (1, terms) alone, for each bin.
        curvatures = np.array([rows.T * variances[part] @ rows for rows, part in self._bins])
        slopes = np.array([residuals[part] @ rows for rows, part in self._bins])

        pairs = (shapes[:, :, None] * shapes[:, None, :]).reshape(bins, -1)
        blocks = (pairs.T @ curvatures[:, 1:, 1:].reshape(bins, -1)).reshape(width, width, terms, terms)
        curvature = np.empty((bins + width * terms,) * 2)
        curvature[:bins, :bins] = np.diag(curvatures[:, 0, 0])
        curvature[:bins, bins:] = (shapes[:, :, None] * curvatures[:, None, 0, 1:]).reshape(bins, -1)
        curvature[bins:, :bins] = curvature[:bins, bins:].T
        curvature[bins:, bins:] = blocks.swapaxes(1, 2).reshape(width * terms, -1)
        return curvature, np.append(slopes[:, 0], shapes.T @ slopes[:, 1:])


class Evidence(Struct):
    """The quadratic approximation of the likelihood of all earlier batches."""

    sums: bytes = b""
    """A and b, side by side."""

    def fade(self, fading: float) -> None:
        """Multiply the evidence by a factor below 1, so that old batches count for less."""
        self.sums = (fading * np.frombuffer(self.sums, "<f8")).astype("<f8").tobytes()

    def add(self, inputs: Design, hits: Bools, weights: Floats, prior: Prior) -> Floats:
        """Take in a batch, and return the new weights. The search starts from the old `weights`."""
        size = len(weights)
        earlier = np.frombuffer(self.sums, "<f8").reshape(size, -1) if self.sums else np.zeros((size, size + 1))
        logits, pull = inputs.times(weights), prior.precision @ prior.mean
        for _ in range(_STEPS):
            chance = sigmoid(logits)
            curvature, slope = inputs.sums(chance * (1 - chance), hits - chance)
            sums = earlier + np.column_stack([curvature, curvature @ weights + slope])
            best = np.linalg.solve(sums[:, :-1] + prior.precision, sums[:, -1] + pull)
            moves = inputs.times(best - weights)
            step = np.abs(moves).max(initial=0)
            share = _LONGEST_STEP / max(step, _LONGEST_STEP)
            weights, logits = weights + share * (best - weights), logits + share * moves
            if step < _LAST_STEP:
                break
        self.sums = sums.astype("<f8").tobytes()
        return weights
