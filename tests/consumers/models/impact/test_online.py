import math

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline

from consumers.models.impact.online import OnlineRegressors
from tests.support import football_rows

pytestmark = pytest.mark.slow


def players(count, seed, slope=1.5):
    random = np.random.default_rng(seed)
    x = random.random((count, 4))
    rate = np.exp(1 + slope * (x[:, 0] - 0.5) + np.exp(-20 * (x[:, 1] - 0.6) ** 2))
    return x, random.poisson(rate * random.gamma(4, 0.25, count)).astype(float)


def label_batch(x, y, regressors=None):
    regressors = regressors or OnlineRegressors([f"f{k}" for k in range(x.shape[1])])
    for row, sessions in zip(x.tolist(), y.tolist(), strict=True):
        regressors.learn(row, sessions)
    return regressors


def test_untrained_it_predicts_nothing_and_says_why():
    regressors = OnlineRegressors(["a"])
    assert regressors.predict([1.0]) is None
    assert "outcome_window" in regressors.report().unavailable


def test_the_better_regressor_is_within_three_percent_of_batch_error():
    early, _ = football_rows.rows(20_000, 120, seed=0)
    x, y = early.features, early.sessions
    report = label_batch(x, y).report()
    batch = [make_pipeline(SimpleImputer(), LinearRegression()), HistGradientBoostingRegressor(max_depth=4)]
    best = min(np.sqrt(np.mean((cross_val_predict(model, x, y) - y) ** 2)) for model in batch)
    assert report.accuracy[report.serving].rmse < 1.03 * best < 0.95 * report.accuracy["mean"].rmse
    assert report.drift.detections == 0


def test_the_record_is_of_predictions_made_before_learning():
    x, y = players(500, 1)
    running = (np.cumsum(y) / np.arange(1, 501))[:-1]
    record = label_batch(x, y).report().accuracy["mean"]
    assert record.mean_error == pytest.approx(np.abs(running - y[1:]).mean(), abs=1e-4)
    assert record.rmse == pytest.approx(np.sqrt(np.mean((running - y[1:]) ** 2)), abs=1e-4)
    assert record.correlation == pytest.approx(np.corrcoef(running, y[1:])[0, 1], abs=1e-4)


def test_reading_the_rows_again_restores_it_and_predicting_changes_nothing():
    x, y = players(1500, 2)
    running = label_batch(x[:700], y[:700])
    for row in x[:50].tolist():
        running.predict(row)
    running, restarted = label_batch(x[700:], y[700:], running), label_batch(x, y)
    assert restarted.report() == running.report()
    assert [restarted.predict(row) for row in x[:20]] == [running.predict(row) for row in x[:20]]


@pytest.mark.parametrize("patch", ["halves sessions", "turns an effect round"])
def test_a_patch_is_flagged_as_drift(patch):
    regressors = label_batch(*players(3000, 3))
    assert regressors.report().drift.players_since is None
    x, y = players(1500, 4, slope=-1.5 if patch == "turns an effect round" else 1.5)
    drift = label_batch(x, y // 2 if patch == "halves sessions" else y, regressors).report().drift
    assert drift.detections >= 1
    assert drift.players_since < 1500


def test_a_feature_that_starts_to_vary_keeps_predictions_within_the_labels():
    x, y = players(5300, 5)
    x[:5000, 3] = 0
    regressors = label_batch(x[:5000], y[:5000])
    for row, sessions in zip(x[5000:] * [1, 1, 1, 1e6], y[5000:], strict=True):
        assert regressors.predict(row) == pytest.approx(regressors.predict([*row[:3], 0]), abs=y.std())
        assert y.min() <= regressors.predict(row) <= y.max()
        regressors.learn(row, sessions)


def test_missing_and_huge_values_do_not_spoil_it():
    x, y = players(3000, 6)
    x[::7, 0], x[5, 0], x[6, 1], x[:, 2] = np.nan, 1e15, np.inf, np.nan
    regressors = label_batch(x, y)
    report = regressors.report()
    assert report.accuracy[report.serving].rmse < 0.93 * report.accuracy["mean"].rmse
    for value in (math.nan, math.inf, -1e308):
        assert y.min() <= regressors.predict([value] * 4) <= y.max()


def test_without_features_it_serves_the_mean():
    regressors = label_batch(np.empty((3, 0)), np.array([1.0, 2.0, 6.0]))
    assert (regressors.predict([]), regressors.report().serving) == (3, "mean")


@pytest.mark.parametrize(("features", "sessions"), [([1.0], math.nan), ([1.0], -1), ([1.0, 2.0], 1)])
def test_a_bad_row_is_refused_and_teaches_nothing(features, sessions):
    regressors = OnlineRegressors(["a"])
    with pytest.raises(ValueError, match=r"sessions|features"):
        regressors.learn(features, sessions)
    assert regressors.predict([1.0]) is None
