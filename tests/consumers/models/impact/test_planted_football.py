"""The studies against the truth that is planted in the football simulator."""

import numpy as np
import pytest

from consumers.models.impact.study import study_impact
from consumers.models.impact.win_ratio import study_win_ratio
from service.simulate import football
from tests.support import football_rows

pytestmark = pytest.mark.slow

GAME = football.game()
WITHOUT_EFFECT = {"offense_diversity", "defense_diversity"} | {f"win_{mode}" for mode in football.BEST_WIN_RATIOS}


def test_the_planted_causes_lead_the_early_ranking_with_their_directions():
    early, _ = football_rows.rows(5000, 120, seed=0)
    leaders = study_impact(GAME, early, "early", 0).features[: len(football.CAUSES)]
    assert {feature.name: feature.direction for feature in leaders} == {
        name: "+" if weight > 0 else "-" for name, weight in football.CAUSES.items()
    }
    assert all(feature.above_noise for feature in leaders)


def test_each_modes_planted_best_win_ratio_is_recovered():
    modes = study_win_ratio(GAME, *football_rows.rows(40_000, 120, seed=0), 0)
    for name, planted in football.BEST_WIN_RATIOS.items():
        low, high = modes[name].best_range
        assert low <= planted <= high
        assert (low + high) / 2 == pytest.approx(planted, abs=0.101)
        assert high - low < 0.41


def test_lifetime_finds_effects_of_diversity_and_wins_that_are_not_there():
    early, lifetime = football_rows.rows(3000, 120, seed=0, diversity_and_wins=False)
    leaders = study_impact(GAME, lifetime, "lifetime", 0).features[:2]
    assert {(feature.name, feature.direction, feature.above_noise) for feature in leaders} == {
        ("offense_diversity", "-", True),
        ("defense_diversity", "-", True),
    }
    for mode in study_win_ratio(GAME, early, lifetime, 0).values():
        sessions = mode.lifetime.by_regressor["additive"].sessions
        assert np.mean(sessions[8:13]) > 1.5 * max(sessions[0], sessions[-1])


def test_early_is_not_fooled_in_nine_seeds_of_ten():
    fooled = 0
    for seed in range(10):
        early, lifetime = football_rows.rows(2000, 120, seed, diversity_and_wins=False)
        found = {feature.name for feature in study_impact(GAME, early, "early", seed).features if feature.above_noise}
        ranges = [mode.best_range for mode in study_win_ratio(GAME, early, lifetime, seed).values()]
        assert found & football.CAUSES.keys(), "a study that finds nothing cannot be fooled"
        fooled += bool(found & WITHOUT_EFFECT or any(ranges))
    assert fooled <= 1
