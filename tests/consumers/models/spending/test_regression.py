import numpy as np
import pytest
from scipy.special import expit

from consumers.models.spending.regression import Regression, Rows


def batch(rng, bias, size):
    inputs, offsets = np.column_stack([np.ones(size), rng.normal(size=size)]), rng.normal(size=size) / 2
    return Rows(inputs, offsets, rng.random(size) < expit(offsets + inputs @ [bias, 0.7]), np.ones(size))


def test_batches_add_up_to_the_planted_weights_and_an_empty_one_changes_nothing():
    rng, regression = np.random.default_rng(1), Regression()
    for size in (0, 30, 4_000, 0, 4_000, 4_000):
        regression.learn(batch(rng, -1.0, size), 1.0)
    assert regression.weights == pytest.approx([-1.0, 0.7], abs=0.1)
    before = regression.weights
    regression.learn(batch(rng, 0.0, 0), 1.0)
    assert regression.weights == pytest.approx(before)


def test_one_great_sale_counts_as_one_period_however_many_players_it_had():
    rng, regression = np.random.default_rng(2), Regression()
    for _ in range(9):
        regression.learn(batch(rng, 0.0, 3_000), 1.0)
    regression.learn(batch(rng, 1.0, 30_000), 1.0)
    # Pooling the rows would give about a half.
    assert regression.weights[0] == pytest.approx(0.1, abs=0.05)
