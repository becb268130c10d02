"""The batch regressors that the studies share, their cross-validation, and the sample that they learn from."""

from typing import Protocol, Self

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from consumers.models.arrays import FeatureRows, Floats
from consumers.models.impact.m5 import ModelTree
from schemas.game import Game
from schemas.impact import Accuracy, Regressor, Study
from schemas.responses import Missing
from schemas.times import describe_span

MOST_PLAYERS = 25_000
FEWEST_PLAYERS = 200
FEWEST_WITH_FEATURE = 30
FOLDS = 10


class Predictor(Protocol):
    """Any regressor that has been fitted, and so can predict a label from a player's features."""

    def predict(self, features: Floats, /) -> Floats:
        """Return the (N,) predictions for (N, F) features."""


class LinearRegression:
    """Least squares, with NaN standing for the mean.

    A ridge worth one row settles features that add up to a constant, as the modes' usage does.
    """

    def fit(self, features: Floats, labels: Floats) -> Self:
        """Fit the slopes to (N, F) features and (N,) labels."""
        self._centre = np.nansum(features, axis=0) / np.maximum((~np.isnan(features)).sum(axis=0), 1)
        self._offset = float(labels.mean())
        x = self._centred(features)
        scatter = x.T @ x
        ridge = np.diag(scatter.diagonal() / len(x) + 1e-24)
        self._slopes = np.linalg.solve(scatter + ridge, x.T @ (labels - self._offset))
        return self

    def predict(self, features: Floats) -> Floats:
        """Return the (N,) predictions for (N, F) features."""
        return self._centred(features) @ self._slopes + self._offset

    def _centred(self, features: Floats) -> Floats:
        return np.where(np.isnan(features), 0.0, features - self._centre)


def fit_regressors(features: Floats, labels: Floats) -> dict[Regressor, Predictor]:
    """Fit the three regressors of Weber and others (2011) to (N, F) features that are in [0, 1] or NaN."""
    additive = HistGradientBoostingRegressor(
        max_depth=4, max_iter=100, learning_rate=0.2, max_bins=63, early_stopping=True, random_state=0
    )
    return {
        "linear": LinearRegression().fit(features, labels),
        "m5": ModelTree().fit(features, labels),
        "additive": additive.fit(features, labels),
    }


def cross_validate(features: Floats, labels: Floats) -> dict[Regressor, Floats]:
    """Return each row's prediction from the other folds. Row i is in fold i mod 10, so rows must come shuffled."""
    predicted: dict[Regressor, Floats] = {"zero_r": np.empty(len(labels))}
    for fold in range(FOLDS):
        held = np.arange(len(labels)) % FOLDS == fold
        predicted["zero_r"][held] = labels[~held].mean()
        for name, model in fit_regressors(features[~held], labels[~held]).items():
            guesses = np.clip(model.predict(features[held]), labels[~held].min(), labels[~held].max())
            predicted.setdefault(name, np.empty(len(labels)))[held] = guesses
    return predicted


def accuracy(predicted: Floats, actual: Floats) -> Accuracy:
    """Return the mean absolute error, the root mean squared error and the correlation of some predictions."""
    return Accuracy(
        mean_error=rounded(np.abs(predicted - actual).mean()),
        rmse=rounded(np.sqrt(np.square(predicted - actual).mean())),
        correlation=round(correlation(predicted, actual), 4),
    )


def correlation(a: Floats, b: Floats) -> float:
    """Return Pearson's correlation, or 0 if either side does not vary."""
    if len(a) < 2 or np.ptp(a) == 0 or np.ptp(b) == 0:
        return 0.0
    return float(np.corrcoef((a - a.min()) / np.ptp(a), (b - b.min()) / np.ptp(b))[0, 1])


def rounded(value: float) -> float:
    """Round to five significant digits, which halves a snapshot's size."""
    return float(f"{value:.5g}")


def as_sessions(curve: Floats, sessions: Floats, study: Study) -> Floats:
    """Return predictions as sessions, within the range that players had. A straight line can leave it."""
    return np.asarray(np.clip(np.expm1(curve) if study == "early" else curve, sessions.min(), sessions.max()))


def sample(game: Game, rows: FeatureRows, study: Study, random: np.random.Generator) -> FeatureRows | Missing:
    """Return up to 25,000 rows in random order, with NaN for every value that is not finite."""
    players = len(rows.sessions)
    if players < FEWEST_PLAYERS:
        return Missing(unavailable=_too_few(game, players, study))
    if rows.features.shape != (players, len(game.all_features())):
        raise ValueError(f"rows of shape {rows.features.shape} do not belong to this game definition")
    chosen = random.permutation(players)[:MOST_PLAYERS]
    features, sessions = rows.features[chosen], rows.sessions[chosen].astype(np.float64)
    if np.ptp(sessions) == 0:
        what, remedy = "in all", "Load a longer history, or check [sessions] in game.toml."
        if study == "early":
            what, remedy = "in the outcome window", "Lengthen impact.outcome_window, or lower impact.early_sessions."
        return Missing(
            unavailable=f"Every player has the same number of sessions {what}, {sessions[0]:g}, "
            f"so there is nothing to explain. {remedy}"
        )
    return FeatureRows(np.where(np.isfinite(features), features, np.nan), sessions)


def _too_few(game: Game, players: int, study: Study) -> str:
    if study == "lifetime":
        return f"The study needs {FEWEST_PLAYERS} players with a session, and has {players}. Load more history."
    first = "a first session" if game.early_sessions == 1 else f"{game.early_sessions} sessions"
    return (
        f"The study needs {FEWEST_PLAYERS} players who had played {first} at least "
        f"{describe_span(game.impact.outcome_window + game.lateness)} ago (impact.outcome_window plus lateness), with "
        f"no gap in the feed since, and has {players}. Load more history, or shorten impact.outcome_window"
        + ("." if game.early_sessions == 1 else ", or lower impact.early_sessions.")
    )
