"""The shared statistics, against published examples, scipy, and simulations with a known truth."""

import numpy as np
import pytest
from scipy.stats import dirichlet_multinomial, multinomial, ttest_ind

from consumers.models.experiments.statistics import Outcomes, fixed_threshold, sequential_threshold, split_p_value


def rates(hits, players, baseline_hits, baseline_players):
    outcomes = np.r_[np.arange(players) < hits, np.arange(baseline_players) < baseline_hits]
    return Outcomes(outcomes, np.arange(len(outcomes)) < players, is_rate=True).difference(1, 0)


def test_a_rates_interval_is_that_of_newcombes_own_examples():
    assert rates(56, 70, 48, 80).interval() == pytest.approx((0.0524, 0.3339), abs=1e-4)
    assert rates(10, 10, 0, 20).interval() == pytest.approx((0.6791, 1), abs=1e-4)


def test_the_interval_for_light_tailed_amounts_tends_to_welchs():
    rng = np.random.default_rng(0)
    for spreads in ((1, 3), (3, 1)):
        one, other = (rng.normal(20, spread, size) for spread, size in zip(spreads, (50_000, 20_000), strict=True))
        found = Outcomes(np.r_[one, other], np.arange(70_000) < 50_000, is_rate=False).difference(1, 0)
        assert found.interval() == pytest.approx(ttest_ind(one, other, equal_var=False).confidence_interval(), abs=1e-3)


@pytest.mark.parametrize("lift", [1, 1.4])
def test_the_interval_for_amounts_covers_with_whales_and_a_small_holdout(lift):
    rng, treated, covered = np.random.default_rng(0), np.arange(4000) >= 400, []
    true = (lift - 1) * 0.05 * np.exp(1.4**2 / 2)
    for _ in range(600):
        amounts = (rng.random(4000) < 0.05 * np.where(treated, lift, 1)) * rng.lognormal(0, 1.4, 4000)
        low, high = Outcomes(amounts, treated, is_rate=False).difference(1, 0).interval()
        covered.append(low <= true <= high)
    assert 0.93 <= np.mean(covered) <= 0.98


def test_the_interval_for_amounts_covers_when_whales_spend_twice_as_much():
    rng, treated, covered = np.random.default_rng(0), np.arange(4000) >= 2000, []
    for _ in range(1000):
        amounts = (rng.random(4000) < 0.05) * rng.lognormal(0, 1.6, 4000) * (1 + treated)
        low, high = Outcomes(amounts, treated, is_rate=False).difference(1, 0).interval()
        covered.append(low <= 0.05 * np.exp(1.6**2 / 2) <= high)
    assert 0.93 <= np.mean(covered) <= 0.97


def test_amounts_that_hardly_anybody_has_get_no_verdict():
    found = Outcomes(np.arange(1000) < 19, np.arange(1000) < 500, is_rate=False).difference(1, 0)
    assert (found.has_interval, found.verdict()) == (False, "unclear")


def test_the_adjusted_differences_are_those_of_a_regression_on_arms_and_covariates():
    rng = np.random.default_rng(0)
    arms, known = rng.integers(3, size=900), rng.normal(size=(900, 2))
    outcomes = 10 + known @ [2, -1] + (arms == 2) + rng.normal(size=900)
    unknown = rng.random(900) < 0.1
    inputs = np.column_stack([np.ones(900), arms == 1, arms == 2, known[:, 0], known[:, 1] * ~unknown, unknown])
    known[unknown, 1] = np.nan
    found = Outcomes(outcomes, arms, np.column_stack([known, known[:, 0], np.ones(900)]), is_rate=False)
    assert [found.difference(arm, 0).value for arm in (1, 2)] == pytest.approx(
        np.linalg.lstsq(inputs, outcomes)[0][1:3]
    )
    assert found.difference(2, 0).narrowed_by == pytest.approx(1 - np.sqrt(1.1 / 6), abs=0.03)


def test_the_sequential_threshold_holds_over_a_thousand_looks_where_a_fixed_one_fails():
    players = 20 * np.arange(2, 1002)
    walks = np.random.default_rng(0).normal(size=(1000, 1001)).cumsum(axis=1)[:, 1:]
    errors = np.abs(walks) / np.sqrt(players / 20)
    thresholds = [sequential_threshold(each, each, 0.05) for each in players.tolist()]
    assert 0.01 < (errors > thresholds).any(axis=1).mean() <= 0.05
    assert (errors > fixed_threshold()).any(axis=1).mean() > 0.4


def test_the_players_that_are_needed_show_the_difference_four_times_in_five():
    rng = np.random.default_rng(0)
    players = round(500 * rates(165, 500, 150, 500).growth_needed(0.05, sequential=False))
    runs = zip(rng.binomial(players, 0.33, 500), rng.binomial(players, 0.3, 500), strict=True)
    found = [rates(one, players, other, players).verdict() == "better" for one, other in runs]
    assert np.mean(found) == pytest.approx(0.8, abs=0.05)
    assert rates(150, 500, 150, 500).growth_needed(0.05, sequential=False) is None


def test_a_splits_p_value_is_one_over_its_bayes_factor():
    factor = dirichlet_multinomial.pmf([500, 350], [50, 50], 850) / multinomial.pmf([500, 350], 850, [0.5, 0.5])
    assert split_p_value([500, 350], [1, 1]) == pytest.approx(1 / factor)
    assert split_p_value([500, 350], [1, 1]) < 0.001 < split_p_value([500, 440], [1, 1])
