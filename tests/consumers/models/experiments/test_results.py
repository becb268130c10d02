"""On simulated campaigns, and on a real one. benchmarks/experiments.py has the large study."""

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace

from consumers.models.experiments.members import MemberOutcome, threshold
from consumers.models.experiments.power import detectable_lift
from consumers.models.experiments.results import results_of
from consumers.models.experiments.statistics import Arm, Difference
from tests.support.experiments import hillstrom, shares, simulate, variant_shares
from tests.support.needs import real_data


def outcomes(treated, holdout, unseen=0.0):
    """Each group is given as those who returned, and all."""
    rows = [(group, n < back) for group, (back, size) in ((True, treated), (False, holdout)) for n in range(size)]
    return [MemberOutcome(group, None, 1, {}, back, None, unseen) for group, back in rows]


def offered(holdout, unseen=0.0, **variants):
    members = outcomes((0, 0), holdout, unseen)
    for name, counts in variants.items():
        members += [replace(each, variant=name) for each in outcomes(counts, (0, 0), unseen)]
    return members


def difference(*groups):
    """Of two rates, each given as those who returned, and all."""
    return Difference(*(Arm(size, back / size, back / size, 1, 1, 0, 0, back) for back, size in groups), is_rate=True)


def test_a_message_that_does_nothing_is_seldom_called_effective_for_anyone():
    found = shares(150, 1000, 0.2, lambda people: 0)
    assert max(found["effective"], found["value effective"]) <= 0.05
    assert 0.91 <= found["value covered"] < 0.99
    assert found["any group"] <= 0.08
    assert 0.91 <= found["covered"] < 1


def test_adjustment_removes_a_lift_that_comes_from_an_unlucky_split():
    members, _ = simulate(np.random.default_rng(3), 8000, 0.5, lambda people: 0)
    # Of the treated who were likely to leave, a third are missing. The holdout has all of its own.
    unlucky = [each for at, each in enumerate(members) if not (each.treated and each.risk > 0.5 and at % 3 == 0)]
    found = results_of(unlucky)
    assert found.unadjusted_lift.low > 0
    assert found.lift.low < 0 < found.lift.high
    assert found.lift.high - found.lift.low < 0.95 * (found.unadjusted_lift.high - found.unadjusted_lift.low)


def test_a_lift_in_one_group_is_found_there_and_not_elsewhere():
    found = shares(100, 3000, 0.5, lambda people: 0.2 * (people["platform"] == "ios"))
    assert min(found["ios"], found["covered"], 1 - found["other group"]) >= 0.88


@pytest.mark.parametrize("ongoing", [False, True])
def test_the_detectable_lift_is_found_four_times_in_five(ongoing):
    rng, rise = np.random.default_rng(1), detectable_lift(2700, 300, 0.3, ongoing=ongoing)
    returns = zip(rng.binomial(2700, 0.3 + rise, 2000).tolist(), rng.binomial(300, 0.3, 2000).tolist(), strict=True)
    needed = threshold(2700, 300, ongoing=ongoing)
    found = [difference((one, 2700), (other, 300)).verdict(needed) == "better" for one, other in returns]
    assert np.mean(found) == pytest.approx(0.8, abs=0.04)


def test_reading_a_trigger_every_day_does_not_make_it_effective():
    rng, fooled = np.random.default_rng(2), []
    for _ in range(300):
        returns = np.cumsum(rng.binomial([126, 14], 0.3, (60, 2)), axis=0).tolist()
        read = [(difference((one, 126 * day), (other, 14 * day)), day) for day, (one, other) in enumerate(returns, 1)]
        findings = {found.verdict(threshold(126 * day, 14 * day, ongoing=True)) for found, day in read}
        fooled.append((any(found.verdict() != "unclear" for found, _ in read), findings != {"unclear"}))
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


def test_variants_that_are_alike_seldom_have_a_verdict_or_a_best():
    found = variant_shares(100, 1200, 0.25, dict.fromkeys("abc", lambda people: 0))
    assert max(found["any variant's verdict"], found["a best"], found["a best for some"]) <= 0.07
    assert 0.92 <= found["covered"] <= 0.98


def test_a_variant_is_best_only_if_it_beats_every_other():
    tied = results_of(offered((100, 1000), a=(300, 1000), b=(290, 1000), c=(100, 1000)), variants="abc")
    assert ([each.verdict for each in tied.variants], tied.best_variant) == (["better", "better", "unclear"], None)
    assert "No variant is clearly best: in return rate a is ahead of b by +1.0 points" in tied.variants_message
    clear = results_of(offered((100, 1000), a=(200, 1000), b=(300, 1000), c=(100, 1000)), variants="abc")
    assert clear.best_variant == "b"
    assert [each.against_leader and each.against_leader.value for each in clear.variants] == [-0.1, None, -0.2]


def test_the_best_of_harmful_variants_is_not_recommended():
    found = results_of(offered((400, 1000), a=(300, 1000), b=(200, 1000)), variants="ab")
    assert found.best_variant == "a"
    assert "better to send nothing" in found.variants_message


def test_variants_are_compared_without_a_holdout_but_not_with_one_unmeasured_or_in_a_gap():
    members = offered((0, 0), a=(300, 1000), b=(200, 1000))
    found = results_of(members, variants="ab")
    assert (found.best_variant, found.lift, found.variants[0].lift) == ("a", None, None)
    assert results_of(members, variants="abc").best_variant is None
    blind = results_of(offered((2, 500), 0.9, a=(3, 500), b=(2, 500)), variants="ab")
    assert [(each.lift, each.returned) for each in blind.variants] == [(None, 3), (None, 2)]


def test_variants_that_suit_different_players_are_each_named_for_their_own():
    lifts = {
        name: lambda people, own=own: 0.2 * (people["platform"] == own)
        for name, own in (("a", "ios"), ("b", "android"))
    }
    members, _ = simulate(np.random.default_rng(4), 6000, 0.2, lifts)
    found = results_of(members, variants="ab")
    assert {(each.name, each.variant) for each in found.best_for} == {("platform:ios", "a"), ("platform:android", "b")}
    assert "for platform:ios, a beats b" in found.variants_message


def test_hillstroms_emails_replayed_as_variants():
    path = real_data("hillstrom-emails.csv.gz")
    found, table = results_of(hillstrom(path), variants=["mens", "womens"]), pd.read_csv(path)
    visits = table.groupby("segment").visit.mean()
    plain = [visits[email] - visits["No E-Mail"] for email in ("Mens E-Mail", "Womens E-Mail")]
    assert np.round(plain, 3).tolist() == [0.077, 0.045]
    assert [each.lift.value for each in found.variants] == pytest.approx(plain, abs=0.001)
    assert ([each.verdict for each in found.variants], found.best_variant) == (["better", "better"], "mens")

    [by_womens] = [family for family in found.variants[1].groups if family.by == "segment:womens"]
    lifts = {group.name: group.value for group in by_womens.groups}
    assert lifts == pytest.approx({"womens:1": 0.073, "womens:0": 0.011}, abs=0.004)
    preferred = {(each.name, each.variant) for each in found.best_for}
    assert ("womens:0", "mens") in preferred
    assert ("womens:1", "mens") not in preferred
