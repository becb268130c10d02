import subprocess
import sys

import pytest
from scipy.stats import fisher_exact

from consumers.models.analytics.funnel import StepCounts, fisher_greater, funnel_steps
from schemas.game import Progress
from tests.support.visits import LEVELS, WALL, step_rows, visits


def walls(rows):
    return [step.step for step in funnel_steps(rows, Progress(), max(rows)) if step.wall]


def stopping(*stopped):
    """Everybody has churned: so many at each step, from step 1."""
    return {
        step: StepCounts(reached=sum(stopped[step - 1 :]), furthest=here, stopped=here)
        for step, here in enumerate(stopped, 1)
    }


def test_a_planted_wall_is_found_and_smooth_funnels_seldom_have_one():
    assert all(WALL in walls(step_rows(visits(seed, 30, 60, wall=0.2), 60)) for seed in range(5))
    assert sum(bool(walls(step_rows(visits(seed, 30, 60), 60))) for seed in range(40)) <= 2


def test_players_who_are_still_playing_a_step_are_in_no_rate():
    steps = funnel_steps(step_rows(visits(1, 30, 6), 6), Progress(), LEVELS)
    assert steps[0].players > steps[0].known == steps[1].players
    assert {step.stop_rate for step in steps} == {0, None}


@pytest.mark.parametrize(
    "stopped",
    [(9000, 100, 90, 80, 700), (100, 100, 100, 100, 9000), (100, 100, 100, 9000, 3), (1000, 900, 1100, 700, 6300)],
    ids=["first step", "last step", "an ending that a few cheats passed", "clear but small"],
)
def test_what_is_no_wall(stopped):
    assert walls(stopping(*stopped)) == []


def test_with_one_step_to_test_a_wall_is_what_fishers_test_finds():
    for stopped in range(20, 50):
        # Both neighbours stop a tenth, and the fates known at the third are held at 200.
        rows = stopping(0, stopped, 20, 180)
        rows[1] = StepCounts(reached=200, furthest=20, stopped=20)
        del rows[4]
        chance = fisher_exact([[stopped, 200], [40, 360]], "greater").pvalue
        assert walls(rows) == [2] * bool(chance <= 0.05 and stopped / (stopped + 200) >= 0.15)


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
