import numpy as np
import pytest
from scipy.stats import norm

from consumers.models.analytics.calendar import Calendar
from consumers.models.analytics.groups import GroupCohort, Outcomes, compare_groups, margin
from tests.support.visits import VALUE_DAYS, group_rows, visits


def summary(groups, today=60, gaps=()):
    rows, (_, other) = compare_groups("arm", groups, min(groups), Calendar(today, gaps=frozenset(gaps)), VALUE_DAYS)
    return other, rows


def cohort(players, d1=0, d7=0, late=0):
    return GroupCohort(players, late, d1, d7)


def test_a_worse_arm_is_called_worse_in_a_sentence():
    found, rows = summary(group_rows(visits(1, 100, 60, arm=0.15), "arm"))
    assert found.verdict == "worse"
    assert found.message.startswith(f"arm B is worse than A: D1 is {rows[0].mean:.1%} against")


def test_intervals_hold_over_daily_looks_where_fixed_ones_fail():
    returned = np.random.default_rng(1).binomial(100, 0.3, (200, 2, 30)).cumsum(2).tolist()
    wrong = fixed = 0
    for ones, others in returned:
        looks = [(100 * day, a, b) for day, (a, b) in enumerate(zip(ones, others, strict=True), 1)]
        wrong += any(abs(a - b) / n > margin({0: Outcomes(n, a, a)}, {0: Outcomes(n, b, b)}, 0.05) for n, a, b in looks)
        fixed += any(abs(a - b) / n > norm.isf(0.025) * (0.42 / n) ** 0.5 for n, a, b in looks)
    assert 0 < wrong <= 0.05 * 200 < fixed / 4


def test_a_random_split_and_a_harmless_update_give_nothing():
    for seed in range(5):
        table = visits(seed, 200, 60, update=30)
        assert {summary(group_rows(table, by))[0].verdict for by in ("arm", "version")} == {"unclear"}


def test_veterans_who_look_new_when_a_history_starts_do_not_make_the_next_version_worse():
    old = {0: cohort(9000, 5400), 1: cohort(3000, 1200)} | {day: cohort(1000, 300) for day in range(2, 20)}
    found, [d1, *_] = summary({"1": old, "2": {day: cohort(1000, 300) for day in range(20, 40)}})
    assert (d1.difference, found.verdict) == (pytest.approx(-0.1), "unclear")


def test_a_bad_version_is_found_with_a_warning_that_its_players_began_in_other_weeks():
    found, _ = summary(group_rows(visits(1, 100, 60, update=30, patch=0.3), "version"))
    assert found.verdict == "worse"
    assert "different weeks" in found.message


def test_a_value_that_only_those_who_came_back_could_get_is_not_compared():
    found, rows = summary({"A": {0: cohort(1000, 300)}, "B": {0: cohort(1000, 900, late=800)}})
    assert "cannot be compared" in found.message
    assert {(row.verdict, row.low) for row in rows} == {("unclear", None)}


def test_measures_that_point_both_ways_give_no_verdict():
    found, rows = summary({"A": {0: cohort(1000, 300, 200)}, "B": {0: cohort(1000, 500, 50)}})
    assert [row.verdict for row in rows[:2]] + [found.verdict] == ["better", "worse", "unclear"]


def test_only_days_that_are_over_and_in_no_gap_count():
    groups = {arm: {day: cohort(10 + day, 5) for day in range(5)} for arm in "AB"}
    found, rows = summary(groups, today=5, gaps=[2])
    assert [row.players for row in rows] == [10 + 13, 0, 0, 0]
    assert "too early" in found.message
