"""The track record scores each moment by the model of its time."""

import numpy as np
import pytest
from msgspec.structs import astuple
from sklearn.metrics import log_loss, roc_auc_score

from consumers.log.partitioning import player_key
from consumers.models.risk.batch import LabelArrays, session_type
from consumers.models.risk.reasons import Wording
from consumers.models.risk.scores import added, tabulate, unpack_table
from consumers.models.risk.track import Track
from consumers.models.risk.value_track import ValueTrack
from consumers.players.player import SessionStats
from consumers.players.timeline import NEVER
from schemas.times import DAY
from tests.support import habits
from tests.support.pipeline import at


def test_each_horizon_has_a_record_that_agrees_with_the_known_truth(known):
    """Returns are known weeks before a 30-day silence is, so counting them early would lower that rate."""
    _, past, _, silences = known.active()
    for days, record in zip((1, 7, 30), known.learned.track.report(known.game).horizons.values(), strict=True):
        truth = habits.known_risk(past.sessions, silences / DAY, days)[silences < days * DAY]
        assert record.churn_rate == pytest.approx(truth.mean(), abs=0.04)
        assert record.calibration_error < 0.04


def test_each_moment_is_scored_by_the_last_checkpoint_before_it(known, monkeypatch):
    monkeypatch.setattr("consumers.models.risk.track._SCORED_AT_ONCE", 100)
    checkpoints = known.learned.checkpoints[-9:]
    _, past, states, _ = known.active()
    sessions = np.zeros(len(states), session_type(0))
    sessions["player"] = [player_key(str(number)) for number in range(len(states))]
    sessions["past"], sessions["after"], sessions["next_first"] = np.transpose(astuple(past)), states, NEVER
    labels, track, wording = LabelArrays(sessions, 7 * DAY), Track(), Wording(known.game)
    track.add_churn(checkpoints, labels, 7 * DAY)

    risks = []
    for row, silence, time in np.transpose(labels.moments(7 * DAY)).tolist():
        model = [each for each in checkpoints if each.time < time][-1].model
        own = SessionStats(*labels.pasts[row].tolist())
        risks.append(model.explain(own, int(labels.after[row]), silence, 7 * DAY, wording)[0])
    moments, _, total, _ = unpack_table(track.table)[0, 0].sum(0)
    assert (moments, total) == (len(risks), pytest.approx(sum(risks), abs=1e-3))


def test_a_record_that_is_too_short_says_what_it_has():
    table = added(b"", tabulate(np.zeros((4, 70)), np.arange(70) < 60, np.ones(70, bool)))
    assert "it has 60 and 10. Few players come back" in Track(table).report(habits.GAME).unavailable


def test_the_record_of_value_agrees_with_plain_sums():
    rng, track = np.random.default_rng(0), ValueTrack(complete=at(10))
    times, risks = rng.integers(at(0), at(10), 20_000), rng.random(20_000)
    values, churned = rng.lognormal(size=20_000) * (rng.random(20_000) < 0.3), rng.random(20_000) < risks
    for part in np.array_split(np.arange(20_000), 3):
        track.add(times[part], risks[part], values[part], churned[part])
    record, lost, last_day = track.report(7 * DAY), values * churned, times >= at(9)
    assert record.at_risk_over_lost == pytest.approx(risks @ values / lost.sum(), abs=1e-4)
    for sort, keys in {"value_at_risk": risks * values, "value": values, "risk": risks}.items():
        caught = lost[np.argsort(keys)[-2_000:]].sum() / lost.sum()
        assert record.lost_in_top_tenth[sort] == pytest.approx(caught, abs=0.005)
    assert (str(record.days[-1].day), record.days[-1].lost) == ("2024-01-10", round(lost[last_day].sum(), 2))


def test_the_binned_track_record_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    logits = rng.normal(1, 2, 20_000)
    chances = 1 / (1 + np.exp(-logits))
    churned = rng.random(len(logits)) < chances**1.2
    record = Track(added(b"", tabulate(np.tile(logits, (4, 1)), churned, logits < 2))).report(habits.GAME)
    tenth = (chances * 10).astype(int)
    assert record.auc == pytest.approx(roc_auc_score(churned, logits), abs=1e-3)
    assert record.short_silence.auc == pytest.approx(roc_auc_score(churned[logits < 2], logits[logits < 2]), abs=1e-3)
    assert record.log_loss == pytest.approx(log_loss(churned, chances), abs=1e-4)
    assert record.calibration_error == pytest.approx(
        abs(np.bincount(tenth, chances - churned)).sum() / 20_000, abs=1e-3
    )
    assert record.lift == pytest.approx(churned[np.argsort(logits)[-2000:]].mean() / churned.mean(), abs=0.01)
