"""Regressors that learn one player at a time, from early features to the sessions that follow."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from river import drift, linear_model, optim, tree

from consumers.models.arrays import Floats
from schemas.impact import Accuracy, Drift, OnlineRegressor, OnlineReport
from schemas.responses import Missing

CLIP = 3.0
"""Scaled features stay within this many standard deviations of their mean."""
WAVY_FEATURES = 64
"""Up to this many features, the linear regressor also sees sin 2z and cos 2z of each, which lets it follow a peak such
as a best win ratio. Its cost grows with the square of its inputs."""
RECENT_PLAYERS = 2_000
"""The memory of the error that decides which regressor serves."""
SETTLING_PLAYERS = 200
"""Errors move while the regressors find their feet, so drift is watched only after this many players."""
DRIFT_DELTA = 1e-4
"""ADWIN's confidence. Its default, 0.002, raises a false alarm every few tens of thousands of players."""

_Inputs = dict[OnlineRegressor, dict[int, float]]


class OnlineRegressors:
    """Bayesian linear regression and a Hoeffding tree with linear leaves, validated beside the running mean.

    Both learn the label's distance from the running mean, so they start no worse than it. The same rows in the same
    order give the same state, which is how a restarted trainer carries on. Not safe to share between threads.
    """

    def __init__(self, names: Sequence[str]) -> None:
        self._width = len(names)
        self._scaler = _Scaler(self._width)
        self._models: dict[OnlineRegressor, Any] = {
            "linear": linear_model.BayesianLinearRegression(alpha=100),
            "tree": tree.HoeffdingTreeRegressor(
                grace_period=500,
                max_depth=4,
                leaf_model=linear_model.LinearRegression(optimizer=optim.SGD(0.0005), intercept_lr=0.001),
                splitter=tree.splitter.QOSplitter(radius=0.25),
            ),
        }
        self._records: dict[OnlineRegressor, _Validation] = {
            "mean": _Validation(),
            "linear": _Validation(),
            "tree": _Validation(),
        }
        self._bias, self._spread = drift.ADWIN(DRIFT_DELTA), drift.ADWIN(DRIFT_DELTA)
        self._detections = self._detected_at = self._players = 0
        self._mean, self._lowest, self._highest = 0.0, math.inf, -math.inf

    def learn(self, features: Sequence[float], sessions: float) -> None:
        """Score the regressors on one player, and then train them on that player. NaN marks a missing feature."""
        if not 0 <= sessions < math.inf:
            raise ValueError(f"{sessions} is not a number of sessions")
        values = self._compress(features)
        inputs = self._inputs(values)
        if self._players:
            predicted = {name: self._predict(name, inputs) for name in self._records}
            if self._players >= SETTLING_PLAYERS:
                self._watch(math.log1p(sessions) - math.log1p(predicted[self._serving()]))
            for name, record in self._records.items():
                record.add(predicted[name], sessions)
        self._players += 1
        self._mean += (sessions - self._mean) / self._players
        self._lowest, self._highest = min(self._lowest, sessions), max(self._highest, sessions)
        self._scaler.learn(values)
        for name, x in inputs.items():
            self._models[name].learn_one(x, sessions - self._mean)

    def predict(self, features: Sequence[float]) -> float | None:
        """Return the expected sessions, within the range of the labels seen, or None before the first player."""
        return self._predict(self._serving(), self._inputs(self._compress(features))) if self._players else None

    def report(self) -> OnlineReport | Missing:
        """Return each regressor's accuracy by progressive validation, which one serves, and any drift."""
        if self._players < 2:
            return Missing(
                unavailable="Fewer than two players have played their early sessions and reached the end of "
                "impact.outcome_window. Load more history, or shorten that window."
            )
        return OnlineReport(
            players=self._players,
            serving=self._serving(),
            accuracy={name: record.accuracy() for name, record in self._records.items()},
            drift=Drift(
                detections=self._detections,
                players_since=self._players - self._detected_at if self._detections else None,
            ),
        )

    def _serving(self) -> OnlineRegressor:
        if not self._width:
            return "mean"
        return "tree" if self._records["tree"].recent < self._records["linear"].recent else "linear"

    def _compress(self, features: Sequence[float]) -> Floats:
        """Apply asinh, which is nearly linear for shares and logarithmic for scores, so no outlier sets the scale."""
        if len(features) != self._width:
            raise ValueError(f"expected {self._width} features, got {len(features)}")
        return np.arcsinh(np.asarray(features, dtype=np.float64))

    def _inputs(self, values: Floats) -> _Inputs:
        if not self._width:
            return {}
        z = self._scaler.scale(values)
        plain, waves = z.tolist(), []
        if self._width <= WAVY_FEATURES:
            # Halved, for a tighter prior than the straight lines have.
            waves = (0.5 * np.concatenate([np.sin(2 * z), np.cos(2 * z) * np.isfinite(values)])).tolist()
        return {"linear": dict(enumerate([1.0, *plain, *waves])), "tree": dict(enumerate(plain))}

    def _predict(self, name: OnlineRegressor, inputs: _Inputs) -> float:
        distance = self._models[name].predict_one(inputs[name]) if name in inputs else 0.0
        return float(min(max(self._mean + distance, self._lowest), self._highest))

    def _watch(self, error: float) -> None:
        """Watch for errors that shift or widen, as after a patch. tanh maps them into [0, 1], which ADWIN needs."""
        spread = self._spread.estimation
        self._bias.update((1 + math.tanh(error)) / 2)
        self._spread.update(math.tanh(abs(error)))
        # Errors that narrow are the regressors learning, not the game changing.
        if self._bias.drift_detected or (self._spread.drift_detected and self._spread.estimation > spread):
            self._detections, self._detected_at = self._detections + 1, self._players
            self._bias, self._spread = drift.ADWIN(DRIFT_DELTA), drift.ADWIN(DRIFT_DELTA)


class _Scaler:
    """Running z-scores, clipped: a feature that first moves after 5,000 constant players scores 3, not 1e12."""

    def __init__(self, width: int) -> None:
        self._count, self._mean, self._squares, self._per_sd = np.zeros((4, width))

    def learn(self, values: Floats) -> None:
        present = np.isfinite(values)
        step = np.where(present, values - self._mean, 0.0)
        self._count += present
        count = np.maximum(self._count, 1)
        self._mean += step / count
        self._squares += step * step * (1 - 1 / count)
        self._per_sd = (self._squares > 0) / np.sqrt(self._squares / count + 1e-24)

    def scale(self, values: Floats) -> Floats:
        """Return the clipped z-scores. A missing value gets 0, which is the mean."""
        z = np.where(np.isfinite(values), values - self._mean, 0.0) * self._per_sd
        return np.minimum(np.maximum(z, -CLIP), CLIP)


class _Validation:
    """One regressor's progressive validation, by Welford's updates."""

    def __init__(self) -> None:
        self.recent = 0.0
        """A decaying sum of squared errors."""
        self._count = 0
        self._absolute = self._squared = self._mean_p = self._mean_a = self._pp = self._aa = self._pa = 0.0

    def add(self, predicted: float, actual: float) -> None:
        error, step_p, step_a = predicted - actual, predicted - self._mean_p, actual - self._mean_a
        self._count += 1
        self._absolute += abs(error)
        self._squared += error * error
        self.recent += error * error - self.recent / RECENT_PLAYERS
        self._mean_p += step_p / self._count
        self._mean_a += step_a / self._count
        self._pp += step_p * (predicted - self._mean_p)
        self._aa += step_a * (actual - self._mean_a)
        self._pa += step_p * (actual - self._mean_a)

    def accuracy(self) -> Accuracy:
        spread = math.sqrt(self._pp * self._aa)
        return Accuracy(
            mean_error=round(self._absolute / self._count, 4),
            rmse=round(math.sqrt(self._squared / self._count), 4),
            correlation=round(self._pa / spread, 4) if spread else 0.0,
        )
