from itertools import product

import numpy as np
import pytest
from scipy.special import hyp2f1

from consumers.models.spending.bgnbd import BgNbd
from consumers.models.spending.maths import ARRAYS, FLOATS

PLANTED = BgNbd(r=0.8, alpha=12.0, a=0.7, b=2.5)


def simulate(rng, ages):
    """Return each payer's repeats, the time of the latest, and the purchases of the next 30 days."""
    rate = rng.gamma(PLANTED.r, 1 / PLANTED.alpha, len(ages))
    lasts = rng.geometric(rng.beta(PLANTED.a, PLANTED.b, len(ages)).clip(1e-9))
    times = np.cumsum(rng.exponential(size=(len(ages), 120)), 1) / rate[:, None]
    made = np.arange(1, 121) < lasts[:, None]
    before = made & (times <= ages[:, None])
    return before.sum(1), (times * before).max(1), (made & ~before & (times <= ages[:, None] + 30)).sum(1)


def test_it_finds_planted_parameters_and_predicts_what_the_payers_go_on_to_do():
    rng = np.random.default_rng(1)
    ages = rng.integers(20, 200, 20_000)
    repeats, latest, later = simulate(rng, ages)
    found = BgNbd().refit(repeats, latest, ages)
    assert (found.r, found.alpha, found.a, found.b) == pytest.approx((0.8, 12.0, 0.7, 2.5), rel=0.15)
    chance, count = found.predict(repeats, latest, ages, 30, ARRAYS)
    assert chance.sum() == pytest.approx(np.count_nonzero(later), rel=0.03)
    assert chance @ count == pytest.approx(later.sum(), rel=0.04)


@pytest.mark.parametrize("model", [PLANTED, BgNbd(0.24, 31.0, 0.79, 2.43), BgNbd(1.5, 8.0, 2.0, 9.0)])
def test_the_expected_count_is_that_of_the_published_formula(model):
    r, alpha, a, b = model.r, model.alpha, model.a, model.b
    for x, latest, silent in product((0, 1, 4, 30), (30, 200), (0, 5, 100)):
        age = latest + silent
        z = 30 / (alpha + age + 30)
        if_alive = (a + b + x) / (a - 1) * (1 - (1 - z) ** (r + x) * hyp2f1(r + x, b + x + 1, a + b + x, z))
        stopped = a / (b + x) * ((alpha + age) / (alpha + latest)) ** (r + x)
        chance, count = model.predict(x, latest, age, 30, FLOATS)
        if stopped < 1e12:
            assert chance * count == pytest.approx(if_alive / (1 + stopped), rel=0.01)


def test_a_game_in_which_nobody_pays_twice_expects_almost_no_repeats():
    nothing = np.zeros(500, np.int64)
    chance, _ = BgNbd().refit(nothing, nothing, np.arange(500) // 5).predict(0, 0, 10, 30, FLOATS)
    assert 0 < chance < 0.01
