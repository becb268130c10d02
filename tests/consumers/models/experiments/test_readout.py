"""Readouts of simulated tests whose truth is known. benchmarks/comparisons.py has the large study."""

from dataclasses import fields, replace

import numpy as np
import pytest

from consumers.models.analytics.calendar import Calendar
from consumers.models.experiments.arms import check_split, is_named_like_arms, natural_order
from consumers.models.experiments.exposure import Exposed
from consumers.models.experiments.readout import read_out
from schemas.errors import BadInput
from schemas.experiment import ExperimentPlan
from schemas.game import parse_game
from tests.support import trials

PLAIN = parse_game('compare = "arm"\nvalue = { property = "price" }')


def cohort(code, day, players, d1=0, d7=0, paid=0, established=0):
    """New players of one group and day, of whom so many came back, paid, or had played before."""
    flags = "seen", "switched", "undated", "veteran", "paid_before"
    place = np.arange(players)
    return {each.name: np.zeros(players, bool if each.name in flags else int) for each in fields(Exposed)} | {
        "code": np.full(players, code),
        "day": np.full(players, day),
        "seen": place >= 0,
        "age": (place < established) * 1,
        "days_after": 1 + 2 * (place < d1) + 128 * (place < d7),
        "paid": place < paid,
        "activations": np.zeros((players, 0), int),
    }


def read(*cohorts, values="AB", by="arm", game=PLAIN, today=60, gaps=()):
    players = Exposed(**{name: np.concatenate([each[name] for each in cohorts]) for name in cohorts[0]})
    rows, groups = read_out(by, list(values), players, game, Calendar(today, gaps=frozenset(gaps)))
    return {row.measure: row for row in rows}, groups[-1]


def planned(keys):
    return parse_game(f'value = {{ property = "price" }}\n[experiments.arm]\n{keys}')


@pytest.mark.parametrize("veterans", [False, True])
def test_a_null_test_seldom_gets_a_verdict_and_its_final_intervals_cover(veterans):
    rng, fooled, covered = np.random.default_rng(0), [], []
    for _ in range(60):
        rows, _ = trials.read(trials.simulate(rng, 800, veterans=veterans).arrays())
        fooled.append(any(row.verdict != "unclear" for row in rows.values()))
        covered += [row.low <= 0 <= row.high for row in rows.values() if row.low is not None]
    assert np.mean(fooled) <= 0.1
    assert 0.92 <= np.mean(covered) <= 0.98


def test_adjustment_narrows_the_intervals_of_veterans_and_leaves_those_of_new_players():
    for veterans in (True, False):
        rows, groups = trials.read(
            trials.simulate(np.random.default_rng(0), 4000, veterans=veterans, play=0.6).arrays()
        )
        assert groups["B"].verdict == "worse"
        if veterans:
            assert min(rows[name].narrowed_by for name in ("d1", "d7", "sessions")) > 0.1
        else:
            assert rows["d1"].difference == pytest.approx(rows["d1"].mean - rows["d1"].baseline_mean, abs=2e-6)


def test_adjustment_removes_a_head_start_that_chance_gave_to_one_arm():
    players = trials.simulate(np.random.default_rng(0), 4000, veterans=True).arrays()
    lucky = np.random.default_rng(1).random(4000) < np.where(players.sessions_in_week > 3, 0.6, 0.45)
    row = trials.read(replace(players, code=lucky * 1))[0]["sessions"]
    assert row.low < 0 < row.high < row.mean - row.baseline_mean


def test_a_finished_test_gets_the_verdict_that_an_open_one_cannot_have_yet():
    """The difference in D7 has p = 0.0016."""
    arms = cohort(0, 0, 44_700, 20_034, 8_502), cohort(1, 0, 45_489, 20_119, 8_279)
    (ongoing, waiting), (ended, found) = read(*arms), read(*arms, game=planned("ends = 1970-01-01"))
    assert (ongoing["d7"].verdict, ongoing["d7"].final) == ("unclear", False)
    assert f"about {ongoing['d1'].more_players:,} more players" in waiting.message
    assert (found.verdict, ended["d7"].final) == ("worse", True)
    assert (ended["d7"].low, ended["d7"].high) == pytest.approx((-0.01328, -0.00312), abs=1e-5)


def test_the_primary_measure_gets_most_of_the_chance_of_a_false_verdict():
    arms = cohort(0, 0, 5000, 2000), cohort(1, 0, 5000, 2115)
    rows = [read(*arms, game=planned(f'ends = 1970-01-01\nprimary = "{name}"'))[0]["d1"] for name in ("d1", "d7")]
    assert [row.verdict for row in rows] == ["better", "unclear"]
    assert rows[0].low == rows[1].low > 0


def test_a_rise_in_conversion_is_found_before_its_window_closes_unless_the_groups_began_apart():
    rows, found = read(cohort(0, 0, 60_000, paid=1410), cohort(1, 0, 60_000, paid=1650), today=10)
    assert found.message == "arm B is better than A: conversion is 2.75% against 2.35% so far."
    assert (rows["conversion"].unfinished, rows["value"].players) == (60_000, 0)
    rows, _ = read(cohort(0, 9, 600, paid=10), cohort(1, 0, 600, paid=90), today=10)
    assert rows["conversion"].players == 0


def test_the_baseline_stays_while_the_lead_changes_and_a_named_control_comes_first():
    days = [cohort(code, day, 40 + 15 * ((code + day) % 2) * day) for day in range(8) for code in (0, 1)]
    assert {read(*days[: 2 * day], values=["blue", "red"])[1].baseline for day in range(1, 9)} == {"blue"}
    assert read(*days, values=["blue", "control_group"])[1].baseline == "control_group"
    assert read(cohort(0, 0, 3), cohort(1, 0, 900), values=["0.9", "1.0"], by="version")[1].baseline == "1.0"


def test_veterans_who_look_new_when_a_history_starts_do_not_make_the_next_version_worse():
    old = [cohort(0, 0, 9000, 5400), cohort(0, 1, 3000, 1200), *(cohort(0, day, 1000, 300) for day in range(2, 20))]
    rows, found = read(*old, *(cohort(1, day, 1000, 300) for day in range(20, 40)), values="12", by="version")
    assert (rows["d1"].difference, found.verdict) == (pytest.approx(-0.1), "unclear")


def test_a_bad_version_is_found_with_a_warning_that_its_players_began_in_other_weeks():
    days = (cohort(day // 20, day, 100, 40 - 15 * (day // 20) + day % 5) for day in range(40))
    _, found = read(*days, values="12", by="version")
    assert found.verdict == "worse"
    assert "different weeks" in found.message


def test_a_value_that_only_those_who_came_back_could_get_is_not_compared():
    rows, found = read(cohort(0, 0, 1000, 300), cohort(1, 0, 1000, 900, established=800))
    assert "cannot be compared" in found.message
    assert {(row.verdict, row.low) for row in rows.values()} == {("unclear", None)}


def test_measures_that_point_both_ways_give_no_verdict():
    rows, found = read(cohort(0, 0, 1000, 300, 200), cohort(1, 0, 1000, 500, 50))
    assert (rows["d1"].verdict, rows["d7"].verdict, found.verdict) == ("better", "worse", "unclear")


def test_only_days_that_are_over_and_in_no_gap_count():
    rows, found = read(*(cohort(code, day, 10 + day, 5) for code in (0, 1) for day in range(5)), today=5, gaps=[2])
    assert [rows[name].players for name in ("d1", "d7", "d30", "value")] == [10 + 13, 0, 0, 0]
    assert "clear of gaps" in found.message
    assert "too early" in read(cohort(0, 4, 50), cohort(1, 4, 50), today=5)[1].message


@pytest.mark.parametrize(
    ("players", "weights", "is_sound"),
    [
        ({"A": 5040, "B": 4960}, {}, True),
        ({"A": 1000, "B": 9000}, {}, True),
        ({"A": 4500, "B": 4500, "holdout": 1000, "qa": 4}, {}, True),
        ({"control": 2000, "gems": 4000, "coins": 4000}, {}, True),
        ({"control": 5000, "gems": 2500, "coins": 2500}, {}, True),
        ({"A": 500, "B": 250, "C": 500}, {}, False),
        ({"A": 500, "B": 350, "C": 500, "D": 500}, {}, False),
        ({"A": 3500, "B": 5000, "C": 5000, "D": 5000}, {}, False),
        ({"A": 7000, "B": 3000}, {}, False),
        ({"A": 7000, "B": 3000}, {"A": 7, "B": 3}, True),
        ({"A": 8000, "B": 2000}, {"A": 1, "B": 1}, False),
        ({"A": 100}, {"A": 1, "B": 1}, False),
    ],
)
def test_a_split_must_fit_its_weights_or_a_usual_split(players, weights, is_sound):
    assert check_split(players, ExperimentPlan(weights=weights)).is_sound == is_sound


def test_a_final_result_has_the_sharper_check_of_its_split():
    """B lost half of those who played once. Its D1 would pass the final threshold."""
    rows, _ = read(cohort(0, 0, 300, 120), cohort(1, 0, 210, 120), game=planned("ends = 1970-01-01"))
    assert (rows["d1"].final, rows["d1"].problem, rows["d1"].verdict) == (True, "sample_ratio", "unclear")


def test_an_uneven_split_that_was_not_declared_is_named():
    def notes(game):
        players = cohort(0, 0, 800), cohort(1, 0, 200)
        players = Exposed(**{name: np.concatenate([each[name] for each in players]) for name in players[0]})
        return " ".join(read_out("arm", "AB", players, game, Calendar(60))[1][0].notes)

    assert "taken to be 80:20" in notes(PLAIN)
    assert not notes(planned("weights = { A = 4, B = 1 }"))


def test_only_properties_that_are_named_like_arms_are_checked_without_weights():
    arms = "arm", "abGroup", "shop_variant", "test_group", "experiment", "onboarding_test"
    others = "platform", "age_group", "app_version", "is_test", "experiment_id", "build_variant", "farm"
    assert [name for name in (*arms, *others) if is_named_like_arms(name, ["x"])] == list(arms)
    assert read(cohort(0, 0, 700), cohort(1, 0, 300), by="platform")[1].problem is None


def test_versions_sort_as_people_count():
    ordered = ["1.2", "v1.9", "1.9.1", "1.10", "2.0-beta2", "2.0-beta10", "2.0-rc1", "2.0", "2.0.1", "10.0"]
    assert sorted(set(ordered), key=natural_order) == ordered


def test_a_plan_names_its_property_and_is_no_part_of_the_stored_state():
    game = planned('control = 0\nweights = { 0 = 1, 1 = 1 }\nends = 2026-03-01\nprimary = "conversion"')
    assert (game.compare, game.fingerprint()) == (("arm",), PLAIN.fingerprint())
    assert game.experiments["arm"].control == "0"


@pytest.mark.parametrize(
    ("keys", "mistake"),
    [
        ('primary = "d2"', "is not one of d1, d7"),
        ('control = "C"\nweights = { A = 1, B = 1 }', "not among the weights"),
        ("weights = { A = 1, B = 0 }", "weights.B"),
        ("starts = 2026-03-02\nends = 2026-03-01", "starts is after ends"),
        ('window = "36h"', "whole number of days"),
        ("end = 2026-03-01", "the nearest valid one is 'ends'"),
    ],
)
def test_a_mistake_in_a_plan_is_named(keys, mistake):
    with pytest.raises(BadInput, match=mistake):
        planned(keys)
