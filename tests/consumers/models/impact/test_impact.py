import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import KFold, cross_val_predict

from consumers.models.arrays import FeatureRows
from consumers.models.impact import regressors
from consumers.models.impact.comparison import compare_studies
from consumers.models.impact.study import _Sweep, study_impact
from schemas.game import Game
from schemas.impact import ImpactStudy
from schemas.responses import Missing

pytestmark = pytest.mark.slow


def study(features, sessions, kind="early", seed=0):
    game = Game.model_validate({"features": {name: {"mean": name} for name in features}})
    table = np.column_stack(list(features.values())) if features else np.empty((len(sessions), 0))
    result = study_impact(game, FeatureRows(table, np.asarray(sessions, float)), kind, seed)
    # Parts refuse NaN, and JSON would turn one into a null that fails here.
    assert type(result).model_validate_json(result.model_dump_json()) == result
    return result


def by_name(result):
    return {feature.name: feature for feature in result.features}


def uniform(names, players, seed=0):
    random = np.random.default_rng(seed)
    return random, {name: random.random(players) for name in names}


@pytest.fixture(scope="module")
def linear():
    random, x = uniform("abcd", 2000)
    x["a"] = 100 + 50 * x["a"]
    sessions = 50 + 40 * (x["a"] - 100) / 50 - 24 * x["b"] + 8 * x["c"] + 0.3 * random.standard_normal(2000)
    return x, sessions, study(x, sessions, "lifetime")


def test_linear_impact_is_a_quarter_of_the_coefficient(linear):
    features = linear[2].features
    assert [feature.name for feature in features] == ["a", "b", "c", "d"]
    assert [feature.by_regressor["linear"].impact for feature in features] == pytest.approx([10, 6, 2, 0], abs=0.04)
    assert [feature.direction for feature in features[:3]] == ["+", "-", "+"]
    assert [feature.above_noise for feature in features] == [True, True, True, False]


def test_impact_sums_the_regressors_and_curves_are_in_the_features_own_unit(linear):
    x, sessions, result = linear
    first = result.features[0]
    curve = first.by_regressor["linear"].curve
    assert set(first.by_regressor) == {"linear", "m5", "additive"}
    assert first.impact == pytest.approx(sum(effect.impact for effect in first.by_regressor.values()), rel=1e-3)
    assert curve.values == pytest.approx(np.linspace(100, 150, 21), abs=0.1)
    assert curve.sessions == pytest.approx(np.linspace(42, 82, 21), abs=1)
    assert first.correlation == pytest.approx(np.corrcoef(x["a"], sessions)[0, 1], abs=1e-4)


def test_accuracy_agrees_with_scikit_learn(linear):
    x, sessions, result = linear
    errors = cross_val_predict(LinearRegression(), np.column_stack(list(x.values())), sessions, cv=KFold(10)) - sessions
    assert result.accuracy["linear"].rmse == pytest.approx(np.sqrt(np.mean(errors**2)), rel=0.02)
    assert result.accuracy["linear"].mean_error == pytest.approx(np.abs(errors).mean(), rel=0.02)
    assert result.accuracy["zero_r"].rmse == pytest.approx(sessions.std(), rel=0.01)
    plotted = result.predicted_vs_actual["linear"]
    assert plotted.predicted == pytest.approx(plotted.actual, abs=2)


def test_early_sweeps_quantiles_on_a_log_scale_and_counts_only_players_who_have_the_feature():
    random, x = uniform(["common", "rare", "peaked"], 3000)
    x["rare"][1000:] = np.nan
    logs = 2 + 0.8 * x["common"] + 1.2 * np.nan_to_num(x["rare"] - 0.5) + np.exp(-30 * (x["peaked"] - 0.5) ** 2)
    x["common"][0] = 1e15
    found = by_name(study(x, np.expm1(logs + 0.1 * random.standard_normal(3000))))
    assert found["common"].by_regressor["linear"].impact == pytest.approx(0.8 / 4, rel=0.1)
    assert found["rare"].by_regressor["linear"].impact == pytest.approx(1.2 / 4 / 3, rel=0.2)
    assert found["rare"].coverage == pytest.approx(1 / 3, abs=1e-4)
    assert (found["peaked"].direction, found["peaked"].above_noise) == ("mixed", True)


def test_noise_is_not_ranked_with_confidence():
    fooled = 0
    for seed in range(10):
        random, x = uniform("abcdef", 400, seed)
        x["twin"], x["heavy"] = x["a"] + 0.01 * random.random(400), random.pareto(1, 400)
        result = study(x, random.geometric(0.3, 400) - 1, seed=seed)
        assert ("order means nothing" in result.note) == (not any(f.above_noise for f in result.features))
        fooled += "order means nothing" not in result.note
    assert fooled <= 1


def test_the_same_seed_gives_the_same_study_of_a_capped_sample(monkeypatch):
    monkeypatch.setattr(regressors, "MOST_PLAYERS", 250)
    random, x = uniform("ab", 1000)
    sessions = random.poisson(1 + 5 * x["a"])
    first = study(x, sessions)
    assert first.players == 250
    assert first == study(x, sessions) != study(x, sessions, seed=1)


def test_features_that_cannot_be_studied_are_left_out_with_the_reason():
    random, x = uniform(["good"], 300)
    few = np.arange(300) < 5
    x |= {"constant": np.full(300, 2.0), "nobody": np.full(300, np.nan), "infinite": np.full(300, np.inf)}
    x |= {"scarce": np.where(few, x["good"], np.nan), "nearly": few.astype(float)}
    result = study(x, random.poisson(1 + 9 * x["good"]))
    reasons = {name: missing.unavailable for name, missing in result.left_out.items()}
    assert [feature.name for feature in result.features] == ["good"]
    assert reasons["constant"].startswith("It is 2 for every player")
    assert reasons["nobody"] == reasons["infinite"]
    assert reasons["nobody"].startswith("No player has it")
    assert "has 5" in reasons["scarce"]
    assert "all but 5" in reasons["nearly"]


@pytest.mark.parametrize(
    ("features", "sessions", "kind", "words"),
    [
        ({}, range(300), "early", "Add [features]"),
        ({"a": np.empty(0)}, [], "early", "29 d ago (impact.outcome_window plus lateness), with no gap"),
        ({"a": np.arange(199.0)}, range(199), "lifetime", "needs 200 players with a session, and has 199"),
        ({"a": np.arange(300.0)}, [0] * 300, "early", "Lengthen impact.outcome_window"),
        ({"a": np.arange(300.0)}, [1] * 300, "lifetime", "same number of sessions in all, 1"),
        ({"a": np.ones(300)}, range(300), "early", "No feature can be studied. a: It is 1"),
    ],
)
def test_a_study_without_enough_data_says_what_to_change(features, sessions, kind, words):
    assert words in study(features, list(sessions), kind).unavailable


@pytest.mark.parametrize("kind", ["early", "lifetime"])
def test_one_bot_among_players_who_never_return_gives_no_finding(kind):
    random, x = uniform("ab", 200)
    x |= {"huge": np.r_[1e15, random.random(199)], "tiny": 1e-30 * x["b"], "copy": x["a"]}
    result = study(x, np.r_[1e6, np.zeros(199)], kind)
    assert isinstance(result, ImpactStudy)
    assert not any(feature.above_noise for feature in result.features)


def test_twins_that_trade_impact_have_large_standard_errors_and_are_no_change():
    def version(seed):
        random, x = uniform(["alone", "twin"], 1000, seed)
        x["other_twin"] = x["twin"] + 0.02 * random.random(1000)
        return study(x, random.poisson(np.exp(1 + x["alone"] + x["twin"])))

    before, after = version(0), version(1)
    assert by_name(before)["twin"].standard_error > 2 * by_name(before)["alone"].standard_error
    assert not any(change.above_noise for change in compare_studies(before, after).features)


def test_a_comparison_finds_what_a_patch_changed():
    def version(seed, **weights):
        random, x = uniform(weights, 2000, seed)
        return study(x, random.poisson(np.exp(2 + sum(w * (x[name] - 0.5) for name, w in weights.items()))))

    before = version(1, steady=1, turned=1, faded=1, idle=0, dropped=0)
    after = version(2, steady=1, turned=-1, faded=0, idle=0, added=0)
    changes = {change.name: change for change in compare_studies(before, after).features}
    assert [name for name, change in changes.items() if change.above_noise] == ["faded", "turned"]
    assert [name for name, change in changes.items() if change.turned] == ["turned"]
    assert changes["faded"].change == pytest.approx(-by_name(before)["faded"].impact, abs=0.1)
    assert (changes["added"].before, changes["dropped"].after, changes["added"].change) == (None, None, None)
    assert not any(change.above_noise for change in compare_studies(before, before).features)

    assert "second snapshot lacks this study. Why." in compare_studies(before, Missing(unavailable="Why.")).unavailable
    assert "different units" in compare_studies(before, after.model_copy(update={"study": "lifetime"})).unavailable


def test_curves_stay_within_the_sessions_that_players_had_and_opposite_curves_give_no_direction():
    """A few players lie far out on `other`, where a straight line is well below zero."""
    random = np.random.default_rng(0)
    share, other = random.random(400), random.exponential(size=400) ** 3
    sessions = np.round(1 + 20 * share * (other < 3))
    for feature in study({"share": share, "other": other}, sessions, "lifetime").features:
        for effect in feature.by_regressor.values():
            assert 1 <= min(effect.curve.sessions) <= max(effect.curve.sessions) <= 21

    line = np.linspace(0, 1, 21)
    agreeing = {"linear": 30 * line, "m5": 3 * line, "additive": 0.1 * np.sin(9 * line)}
    assert _Sweep(line, agreeing, 1).direction == "+"
    assert _Sweep(line, agreeing | {"additive": -3 * line}, 1).direction == "mixed"
