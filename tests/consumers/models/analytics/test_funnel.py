import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import fisher_exact

from consumers.models.analytics.funnel import StepCounts, funnel_steps
from consumers.models.analytics.walls import fisher_greater
from schemas.game import Progress
from tests.support.visits import LEVELS, SMOOTH_CURVES, WALL, smooth_game, step_rows, visits


def walls(rows):
    return [step.step for step in funnel_steps(rows, Progress(), max(rows)) if step.wall]


def stopping(*stopped):
    """Everybody has churned: so many at each step, from step 1."""
    return {
        step: StepCounts(sum(stopped[step - 1 :]), sum(stopped[step - 1 :]), furthest=here, stopped=here)
        for step, here in enumerate(stopped, 1)
    }


def test_a_planted_wall_is_found_and_smooth_funnels_seldom_have_one():
    assert all(WALL in walls(step_rows(visits(seed, 30, 60, wall=0.2), 60)) for seed in range(5))
    assert sum(bool(walls(step_rows(visits(seed, 30, 60), 60))) for seed in range(40)) <= 2


@pytest.mark.parametrize("curve", SMOOTH_CURVES)
def test_smooth_games_with_a_hard_first_step_and_an_easy_ending_seldom_have_a_wall(curve):
    games = [smooth_game(seed, curve, players) for seed in range(20) for players in (1_000, 20_000, 500_000)]
    assert sum(bool(walls(rows)) for rows in games) <= 0.05 * len(games)


def with_rates(*percentages, players=100_000):
    stopped = []
    for each in percentages:
        stopped.append((players - sum(stopped)) * each // 100)
    return stopping(*stopped)


@pytest.mark.parametrize(
    ("percentages", "found"),
    [
        ((30, 30, 8, 8, 8, 8, 100), [2]),
        ((30, 8, 8, 8, 8, 30, 100), [6]),
        ((30, 5, 5, 5, 25, 25, 5, 5, 5, 100), [5, 6]),
        ((5, 5, 5, 5, 5, 20, 20, 20, 20, 100), []),
        ((4, 20, 15, 10, 8, 7, 6, 100), []),
    ],
    ids=["beside the first", "beside the last", "two together", "harder for good", "an easy first step"],
)
def test_a_wall_is_found_anywhere_between_the_first_step_and_the_ending(percentages, found):
    assert walls(with_rates(*percentages)) == found


def test_players_who_are_too_recent_to_have_stopped_are_in_no_rate():
    assert {step.stop_rate for step in funnel_steps(step_rows(visits(1, 30, 6), 6), Progress(), LEVELS)} == {None}


@pytest.mark.parametrize(
    "stopped",
    [(9000, 100, 90, 80, 700), (100, 100, 100, 100, 9000), (100, 100, 100, 9000, 3), (1000, 900, 1100, 700, 6300)],
    ids=["first step", "last step", "an ending that a few cheats passed", "clear but small"],
)
def test_what_is_no_wall(stopped):
    assert walls(stopping(*stopped)) == []


def test_the_expected_rate_is_that_of_a_logistic_regression_on_the_nearby_steps():
    steps = funnel_steps(with_rates(40, 20, 17, 13, 14, 9, 9, 7, 100), Progress(), 9)
    near = [step for step in steps[1:-1] if step.step != 5]
    distance, stopped, players = np.array([(np.log(each.step / 5), each.stopped, each.known) for each in near]).T

    def loss(line):
        log_odds = line[0] + line[1] * distance
        return np.sum(players * np.logaddexp(0, log_odds) - stopped * log_odds) / players.sum()

    level, _ = minimize(loss, [0, 0], tol=1e-9).x
    assert steps[4].expected_stop_rate == pytest.approx(1 / (1 + np.exp(-level)), rel=1e-3)


@pytest.mark.parametrize(
    ("hits", "tries", "other_hits", "other_tries"),
    [(0, 5, 0, 9), (5, 5, 9, 9), (3, 4, 1, 4), (0, 40, 12, 80), (60, 300, 70, 600), (50_400, 10**6, 10**5, 2 * 10**6)],
)
def test_fishers_test_equals_scipys(hits, tries, other_hits, other_tries):
    table = [[hits, tries - hits], [other_hits, other_tries - other_hits]]
    assert fisher_greater(hits, tries, other_hits, other_tries) == pytest.approx(fisher_exact(table, "greater").pvalue)


def test_the_server_starts_without_the_libraries_that_only_studies_need():
    code = "import sys, service.server.app; print({'scipy', 'sklearn', 'pandas', 'river'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
