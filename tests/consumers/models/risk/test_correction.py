"""The correction finds planted errors, falls back to silence alone, and keeps the reasons whole."""

import numpy as np
import pytest
from msgspec.structs import astuple, replace
from scipy.special import logit

from consumers.models.risk.baseline import EVERY_ROW, risks_by_silence
from consumers.models.risk.batch import IntervalArrays, LabelArrays, as_session_stats, session_type
from consumers.models.risk.correction import HORIZONS, Correction
from consumers.models.risk.hazard import HazardModel
from consumers.models.risk.reasons import Wording
from consumers.models.risk.scores import added, tabulate
from consumers.models.risk.terms import PlayerColumns
from consumers.models.risk.track import Checkpoint, HorizonTrack, Track
from consumers.players.player import NOT_SENT, SessionStats
from schemas.times import DAY, HOUR
from tests.support import habits
from tests.support.pipeline import at
from tests.support.replay import Replay

WEEK = 7 * DAY


def corrected(model, shifts, slopes):
    return replace(model, correction=Correction(WEEK, [1.0] * len(model.correction.trust), shifts, slopes))


def crowd(known, size=20_000):
    """Return the pasts and activations of active players, drawn with replacement."""
    _, past, states, _ = known.active()
    rows = np.random.default_rng(0).integers(len(states), size=size)
    return as_session_stats(np.transpose(astuple(past))[rows]), states[rows]


def after_a_record(known, truth):
    """Serve the model for some rounds, in each of which the outcomes are drawn from `truth(past, states, ...)`."""
    rng, (past, states), evidence = np.random.default_rng(1), crowd(known), 0
    model, players = corrected(known.learned.served, [0.0] * 3, [1.0] * 3), PlayerColumns.of(past, states, WEEK)
    for _ in range(6):
        evidence /= 2
        for horizon in HORIZONS:
            silences = rng.integers(min(horizon, WEEK), size=len(states))
            lasted = rng.random(len(states)) < truth(past, states, silences, horizon)
            scored = HazardModel.score_by_era([(model, EVERY_ROW)], players, silences, horizon)
            left, right = scored.evidence([(model.correction, model.served.pivot, len(states))], horizon, lasted)
            evidence += left.T @ right
        fitted = Correction.fit(WEEK, *np.array(known.learned.life_table), evidence.tolist())
        model = corrected(model, fitted.shifts, fitted.slopes)
    return model


def test_a_planted_error_is_corrected_at_each_horizon(known):
    raw = corrected(known.learned.served, [0.0] * 3, [1.0] * 3)
    truth = corrected(raw, [0.4, -0.5, 0.3], [0.6, 1.2, 0.8])
    model, (past, states) = after_a_record(known, truth.risks), crowd(known, 500)
    assert model.correction.shifts == pytest.approx(truth.correction.shifts, abs=0.1)
    for horizon in HORIZONS:
        true, before, after = (each.risks(past, states, states * 0, horizon) for each in (truth, raw, model))
        assert np.abs(after - true).mean() < min(0.01, np.abs(before - true).mean())


def test_risk_falls_back_to_silence_alone_where_the_players_terms_do_not_help(known):
    raw = known.learned.served

    def alone(past, states, silences, horizon):
        return risks_by_silence([(raw.baseline, EVERY_ROW)], silences, horizon)

    model, (past, states) = after_a_record(known, alone), crowd(known, 500)
    inputs = past, states, np.full(len(states), HOUR), WEEK
    assert np.abs(raw.risks(*inputs) - alone(*inputs)).mean() > 0.04
    assert np.abs(model.risks(*inputs) - alone(*inputs)).mean() < 0.015


def test_the_trainer_corrects_a_game_whose_players_begin_to_leave_sooner():
    rng = np.random.default_rng(3)

    def wait(leaving):
        return lambda rng, *_: np.inf if rng.random() < leaving else 0.025 + rng.exponential(0.7)

    before = habits.play(rng, rng.uniform(0, 40, 2_400), 70, wait(0.3))
    after = habits.play(rng, rng.uniform(40, 70, 3_000), 70, wait(0.6))
    events = [*before, *(each | {"player_id": "new-" + each["player_id"]} for each in after)]
    replay = Replay(habits.GAME, habits.parsed(sorted(events, key=lambda each: each["time"]))).until(at(70))
    players, past, states, _ = replay.active()
    new, model = np.char.startswith(players, "new-"), replay.learned.served
    served, raw = (
        each.risks(past, states, states * 0, WEEK)[new].mean() for each in (model, replace(model, correction=None))
    )
    assert raw < 0.57
    assert abs(served - 0.6) < 0.6 * abs(raw - 0.6)


def test_a_horizon_that_nobody_has_reached_does_not_assume_that_everyone_returns():
    events = habits.parsed(habits.steady(2, 50, joining=40))
    replay = Replay(habits.GAME, events).until(at(20))
    players, past, states, silences = replay.active()
    ends = dict(zip(players, past.end, strict=True))
    back = {each.player_id for each in events if at(20) <= each.time < ends.get(each.player_id, 0) + 30 * DAY}
    model, stayed_away = replay.learned.served, 1 - len(back) / len(players)
    served, raw = (
        each.risks(past, states, silences, 30 * DAY).mean() for each in (model, replace(model, correction=None))
    )
    assert abs(served - stayed_away) < min(0.08, abs(raw - stayed_away) / 2)


class AllEffects(Wording):
    def reasons(self, effects, nodes, *_):
        return [*(effect for effect, _, _ in effects), *nodes]


@pytest.mark.parametrize("horizon", [DAY, WEEK, 30 * DAY])
def test_the_reasons_add_up_to_the_corrected_risk(known, horizon):
    model = corrected(known.learned.served, [0.4, -0.5, 0.3], [0.6, 1.2, 0.8])
    (past, states), wording, remainders = crowd(known, 20), AllEffects(habits.GAME), []
    silences = np.arange(20) * HOUR
    risks = model.risks(past, states, silences, horizon)
    for row, state, silence, served in zip(np.transpose(astuple(past)), states, silences, risks, strict=True):
        risk, effects = model.explain(SessionStats(*row.tolist()), int(state), int(silence), horizon, wording)
        assert risk == pytest.approx(served, abs=1.1e-6)
        remainders.append(logit(risk) - sum(effects))
    assert np.ptp(remainders) < 1e-3


def returns_of_one_day(known):
    """Return the labels of sessions that ended on day 119, after each of which the player was back in two days."""
    past, states = crowd(known, 200)
    sessions = np.zeros(len(states), session_type(0))
    sessions["player"], sessions["after"] = np.arange(200) << 45, states
    sessions["past"] = np.transpose(astuple(replace(past, start=past.start * 0 + at(0), end=past.end * 0 + at(119.5))))
    sessions["next_first"] = at(121.5)
    return LabelArrays(sessions, WEEK)


@pytest.mark.parametrize(
    ("pending", "counted"),
    [
        ({}, True),
        ({at(119) // DAY: None}, False),
        ({at(119) // DAY: added(b"", tabulate(np.zeros((2, 1)), np.ones(1, bool), np.ones(1, bool)))}, False),
    ],
    ids=["a whole day", "a day that a gap cut short", "a day that began before an upgrade"],
)
def test_early_returns_teach_a_long_horizon_only_with_all_the_outcomes_of_their_day(known, pending, counted):
    nothing = np.zeros(0, np.int64)
    intervals = IntervalArrays(np.zeros(0, session_type(0)), nothing, nothing, nothing.astype(bool), WEEK)
    track = Track(horizons={30 * DAY: HorizonTrack(pending=dict(pending))})
    checkpoints = [Checkpoint(at(100), known.learned.served)]
    track.add_horizons(checkpoints, returns_of_one_day(known), intervals, WEEK, at(127))
    shift_at_30_days = 2
    assert track.evidence[shift_at_30_days][shift_at_30_days] == 0
    track.add_horizons(checkpoints, LabelArrays(np.zeros(0, session_type(0)), WEEK), intervals, WEEK, at(151))
    assert (track.evidence[shift_at_30_days][shift_at_30_days] > 0) == counted


def test_a_measure_that_was_not_sent_counts_as_the_mean_of_those_that_were():
    """A third of the players send no score, and play just as the others do."""
    events = habits.steady(4, 30, joining=60)
    for each in events:
        if int(each["player_id"][1:]) % 3 == 0:
            each["properties"] = {}
    replay = Replay(habits.GAME, habits.parsed(events)).until(at(30))
    players, past, states, silences = replay.active()
    model, unsent = replay.learned.served, np.array([int(player[1:]) % 3 == 0 for player in players])
    assert np.array_equal(past.score == NOT_SENT, unsent)
    assert np.all(past.wins == NOT_SENT)
    usual = model.unsent_as[0] * 1000
    assert usual == pytest.approx(past.score[~unsent].mean(), rel=0.05)

    risks = model.risks(past, states, silences, WEEK)
    as_if_usual = model.risks(replace(past, score=np.where(unsent, usual, past.score)), states, silences, WEEK)
    assert risks == pytest.approx(as_if_usual, abs=1.1e-6)
    for row in np.flatnonzero(unsent).tolist():
        own = SessionStats(*(int(column[row]) for column in astuple(past)))
        risk, reasons = model.explain(own, int(states[row]), int(silences[row]), WEEK, Wording(habits.GAME))
        assert risk == pytest.approx(risks[row], abs=1.1e-6)
        assert not {"score", "wins"} & {each["code"] for each in reasons}
