"""A verdict changes with the figures."""

from types import SimpleNamespace

import pytest

from schemas.model import CalibrationBin
from schemas.responses import Missing
from schemas.times import DAY
from service.rendering import verdicts


def record(auc=0.85, alone=0.8, said=0.5, moments=50_000, bands=(), horizons=None, early=0.7):
    """`bands` are further ones, each with what was said, what was observed, and its moments."""
    bins = [CalibrationBin(predicted=p, observed=o, moments=n) for p, o, n in [*bands, (said, 0.5, moments)]]
    moments = sum(each.moments for each in bins)
    error = sum(abs(each.predicted - each.observed) * each.moments for each in bins) / moments
    scores = {"auc": auc, "calibration_error": error, "calibration": bins, "moments": moments}
    scores |= {"short_silence": SimpleNamespace(auc=early), "short_silence_alone": SimpleNamespace(auc=0.7)}
    return SimpleNamespace(**scores, churn_rate=0.5, silence_alone=SimpleNamespace(auc=alone), horizons=horizons or {})


@pytest.mark.parametrize(
    ("figures", "words"),
    [
        ({}, "better than their silence alone. At 7 days, its percentages can be taken at face value."),
        ({"alone": 0.848}, "about as well as"),
        ({"alone": 0.848, "early": 0.72}, "about as well as"),
        ({"alone": 0.848, "early": 0.75}, "while that silence is still short, and about as well overall"),
        ({"alone": 0.9, "early": 0.75}, "worse than"),
        ({"auc": 0.55, "alone": 0.5}, "coin flip"),
        ({"said": 0.54}, "only roughly right."),
        ({"said": 0.57}, "only roughly right: where it said 57%, 50% stayed away."),
        ({"said": 0.7}, "run too high"),
        ({"said": 0.3}, "run too low"),
        ({"moments": 300}, "still short"),
        ({"moments": 120}, "too short to vouch for its percentages"),
        ({"bands": [(0.05, 0.1, 10), (0.15, 0.15, 20), (0.95, 1, 5)]}, "except for risks of 0% to 20% and 90% to 100%"),
    ],
)
def test_the_track_record(figures, words):
    assert words in verdicts.track_record(record(**figures), 7 * DAY)


def test_a_band_that_is_far_off_is_named_though_the_mean_error_is_small():
    verdict = verdicts.track_record(record(bands=[(0.058, 0.165, 400)]), 7 * DAY)
    assert "face value" not in verdict
    assert "do not hold for every level of risk: where it said 6%, 16% stayed away" in verdict


def test_each_horizon_has_its_own_verdict():
    horizons = {"1d": record(), "7d": Missing(unavailable="Too few."), "30d": record(alone=0.88, said=0.325)}
    assert verdicts.track_record(record(horizons=horizons), 14 * DAY).split(". ")[1:] == [
        "At 1 day and 14 days, its percentages can be taken at face value",
        "At 7 days, it has no record yet",
        "At 30 days, it has picked out those who churn worse than their silence alone, and its percentages have run "
        "too low, so do not rely on them.",
    ]


@pytest.mark.parametrize(("later", "trend"), [(0.1, "falls"), (0.3, "changes little"), (0.6, "rises")])
def test_the_retention_curve(later, trend):
    observed = [1000, *(700 * (1 - later) ** n for n in range(9))]
    part = SimpleNamespace(observed=observed, worst_factor=SimpleNamespace(through_session=9, sdbn_with_tenure=3))
    verdict = verdicts.retention(part)
    assert verdict.startswith("30% of players leave after their first session.")
    assert f"about {later:.0%} leave after each, so the chance of leaving {trend}" in verdict
    assert "off by up to 3.0 times" in verdict
