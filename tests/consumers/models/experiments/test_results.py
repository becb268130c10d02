"""Against published intervals, and on simulated campaigns. benchmarks/experiments.py has the large study."""

import numpy as np
import pytest
from scipy.stats import ttest_ind

from consumers.models.experiments.lift import lift, mean_lift, threshold, verdict
from consumers.models.experiments.power import detectable_lift
from consumers.models.experiments.results import MemberOutcome, results_of
from tests.support.experiments import shares


def outcomes(treated, holdout, unseen=0.0):
    """Each group is given as those who returned, and all."""
    rows = [(group, n < back) for group, (back, size) in ((True, treated), (False, holdout)) for n in range(size)]
    return [MemberOutcome(group, None, 1, {}, back, None, unseen) for group, back in rows]


def test_the_interval_is_that_of_newcombes_own_example():
    assert dict(lift(56, 70, 48, 80)) == {"value": 0.2, "low": 0.0524, "high": 0.3339}


def test_the_interval_for_value_is_the_wider_of_welchs_and_students():
    rng = np.random.default_rng(0)
    for spreads in ((1, 3), (3, 1)):
        one, other = (rng.normal(5, spread, size) for spread, size in zip(spreads, (5000, 800), strict=True))
        ends = [ttest_ind(one, other, equal_var=equal).confidence_interval() for equal in (True, False)]
        found = mean_lift(one, other)
        assert (found.low, found.high) == pytest.approx((np.min(ends), np.max(ends)), abs=1e-3)


def test_a_message_that_does_nothing_is_seldom_called_effective_for_anyone():
    found = shares(150, 1000, 0.2, lambda people: 0)
    assert max(found["effective"], found["value effective"]) <= 0.05
    assert found["any group"] <= 0.08
    assert 0.91 <= found["covered"] < 1


def test_a_lift_in_one_group_is_found_there_and_not_elsewhere():
    found = shares(25, 3000, 0.5, lambda people: 0.2 * (people["platform"] == "ios"))
    assert min(found["ios"], found["covered"], 1 - found["other group"]) >= 0.88


@pytest.mark.parametrize("ongoing", [False, True])
def test_the_detectable_lift_is_found_four_times_in_five(ongoing):
    rng, rise = np.random.default_rng(1), detectable_lift(2700, 300, 0.3, ongoing=ongoing)
    returns = zip(rng.binomial(2700, 0.3 + rise, 2000).tolist(), rng.binomial(300, 0.3, 2000).tolist(), strict=True)
    needed = threshold(2700, 300, ongoing=ongoing)
    found = [verdict(lift(one, 2700, other, 300), needed) == "better" for one, other in returns]
    assert np.mean(found) == pytest.approx(0.8, abs=0.04)


def test_reading_a_trigger_every_day_does_not_make_it_effective():
    rng, fooled = np.random.default_rng(2), []
    for _ in range(300):
        returns = np.cumsum(rng.binomial([126, 14], 0.3, (60, 2)), axis=0).tolist()
        read = [(lift(one, 126 * day, other, 14 * day), day) for day, (one, other) in enumerate(returns, 1)]
        findings = [verdict(found, threshold(126 * day, 14 * day, ongoing=True)) for found, day in read]
        fooled.append((any(found.low > 0 for found, _ in read), "better" in findings))
    by_interval, by_verdict = np.mean(fooled, axis=0)
    assert by_verdict <= 0.05 < 0.1 < by_interval


def test_a_narrow_lead_is_a_finding_for_a_campaign_and_not_yet_for_a_trigger():
    campaign, trigger = (results_of(outcomes((185, 500), (150, 500)), ongoing=each) for each in (False, True))
    assert (campaign.lift, campaign.verdict, trigger.verdict) == (trigger.lift, "better", "unclear")
    assert "not conclusive yet" in trigger.message


def test_a_window_that_was_mostly_in_a_gap_does_not_show_that_there_was_no_effect():
    blind, clear = (results_of(outcomes((back, 500), (2, 500), unseen=0.9)) for back in (3, 40))
    assert (blind.lift, blind.verdict, blind.gap_share, clear.verdict) == (None, None, 0.9, "better")
    assert "cannot be told" in blind.message
    assert "hid 90.0%" in clear.message
