import numpy as np
import pytest
from scipy.special import expit

from consumers.models.spending.regression import Regression, Rows


def batch(rng, family, weights, shift=0.0, calendar=0.0, size=4_000):
    inputs = np.column_stack([np.ones(size), rng.normal(size=size), calendar + 0.05 * rng.normal(size=size)])
    offsets = rng.normal(size=size) / 2
    linear = offsets + inputs @ weights + shift
    outcomes = rng.random(size) < expit(linear) if family == "logistic" else rng.poisson(np.exp(linear))
    return Rows(inputs, offsets, outcomes * 1.0, np.ones(size))


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_batches_add_up_to_the_planted_weights_and_an_empty_one_changes_nothing(family):
    rng, regression = np.random.default_rng(1), Regression()
    for size in (0, 30, 4_000, 0, 4_000, 4_000):
        regression.learn(batch(rng, family, [-1.0, 0.7, 0.0], size=size), family, 1.0, 1.0)
    assert regression.weights[:2] == pytest.approx([-1.0, 0.7], abs=0.1)
    before = regression.weights
    regression.learn(batch(rng, family, [0.0, 0.0, 0.0], size=0), family, 1.0, 1.0)
    assert regression.weights == pytest.approx(before)


def test_one_great_sale_counts_as_one_period_however_many_players_it_had():
    rng, regression = np.random.default_rng(2), Regression()
    for _ in range(9):
        regression.learn(batch(rng, "poisson", [0.0, 0.3, 0.0], size=1_000), "poisson", 1.0, 1.0)
    regression.learn(batch(rng, "poisson", [0.0, 0.3, 0.0], shift=1.0, size=10_000), "poisson", 1.0, 1.0)
    # Pooling the rows would give 0.64.
    assert regression.weights[0] == pytest.approx(0.1, abs=0.04)
