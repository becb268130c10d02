"""Planted changes with a known cause. `python -m benchmarks.causes` runs many more games."""

import numpy as np
import pytest

from benchmarks.causes import share_named, simulate
from consumers.models.analytics.causes import Entrants, Property, contributions, find_causes, overall

PLAYERS = 8_400
DAY = np.arange(PLAYERS) * 14 // PLAYERS
LATER = DAY >= 7


def causes_of(chance, seed=0, amounts=1.0, **flags):
    """Find the causes where each property is a flag, and return them as NAME:VALUE with their kinds."""
    outcome = (np.random.default_rng(seed).random(PLAYERS) < chance) * amounts
    properties = [Property(name, ["no", "yes"], flag.astype(int)) for name, flag in flags.items()]
    causes = find_causes(Entrants(DAY, LATER, outcome, properties))
    return [(f"{each.contribution.property}:{each.contribution.value}", each.kind) for each in causes.found], causes


def flags(*shares):
    return (np.random.default_rng([9, at]).random(PLAYERS) < share for at, share in enumerate(shares))


@pytest.mark.parametrize("planted", ["mix", "behaviour"])
def test_a_planted_change_is_named_first_in_nine_games_of_ten(planted):
    assert share_named(planted, 30) >= 0.9


@pytest.mark.parametrize("planted", ["calm", "general"])
def test_a_calm_week_and_a_fall_for_everyone_have_a_cause_in_at_most_one_game_of_twenty(planted):
    assert share_named(planted, 60, per_day=200) <= 0.05


def test_the_parts_of_each_property_add_up_to_the_change():
    entrants, _ = simulate("mix", 0, money=True)
    entrants = entrants.only(entrants.later | (entrants.properties[0].codes != 3))  # The channel is new.
    whole = overall(entrants)
    for each in entrants.properties:
        parts = contributions(entrants, each)
        assert sum(part.mix + part.rate for part in parts) == pytest.approx(whole.after - whole.before)
    assert contributions(entrants, entrants.properties[0])[3].rate == 0


def test_a_bad_channel_is_named_and_not_the_platform_that_it_brings():
    ads, android = flags(0.4 * LATER, 0.5)
    assert causes_of(np.where(ads, 0.1, 0.45), android=android | ads, ads=ads)[0] == [("ads:yes", "mix")]


def test_a_broken_platform_is_named_and_not_the_harmless_channel_that_came_with_it():
    ads, android = flags(0.3 * LATER, 0.5)
    android |= ads
    assert causes_of(np.where(android & LATER, 0.2, 0.45), ads=ads, android=android)[0] == [("android:yes", "rate")]


def test_a_channel_that_became_the_largest_is_named_and_not_the_one_that_it_displaced():
    [ads] = flags(np.where(LATER, 0.85, 0.4))
    assert causes_of(np.where(ads, 0.1, 0.45), ads=ads)[0] == [("ads:yes", "mix")]


def test_two_causes_are_both_named_with_the_larger_first():
    ads, ios = flags(np.where(LATER, 0.5, 0.1), 0.3)
    named, causes = causes_of(np.where(ads, 0.1, 0.5) * np.where(ios & LATER, 0.5, 1), ios=ios, ads=ads)
    assert (named, causes.general) == ([("ads:yes", "mix"), ("ios:yes", "rate")], False)


@pytest.mark.parametrize("fall", [lambda rate: rate - 0.1, lambda rate: rate / 2])
def test_a_fall_of_equal_points_or_of_equal_proportion_is_general(fall):
    [ios] = flags(0.5)
    usual = np.where(ios, 0.6, 0.2)
    named, causes = causes_of(np.where(LATER, fall(usual), usual), ios=ios)
    assert (named, causes.general) == ([], True)


def test_a_version_that_everyone_got_only_coincides_and_one_that_others_lack_is_cleared():
    [most] = flags(0.7 * LATER)
    assert causes_of(np.where(LATER, 0.25, 0.45), new=LATER)[0] == [("new:yes", "timing")]
    assert causes_of(np.where(LATER, 0.25, 0.45), new=most)[0] == []
    assert causes_of(0.45, new=LATER)[0] == []


def test_one_whale_is_neither_a_clear_change_nor_a_cause():
    [rare], amounts = flags(0.03), np.full(PLAYERS, 5.0)
    whale = np.flatnonzero(rare & LATER)[0]
    amounts[whale] = 50_000
    named, causes = causes_of(np.where(np.arange(PLAYERS) == whale, 1, 0.03), amounts=amounts, rare=rare)
    assert (named, causes.general) == ([], False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("chance", [0, 1])
def test_an_outcome_that_never_varies_has_no_cause(chance):
    [ads] = flags(0.5 * LATER)
    assert causes_of(chance, ads=ads)[0] == []
