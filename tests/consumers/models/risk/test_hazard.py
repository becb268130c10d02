"""The hazard model against planted truth, and the laws that every risk model keeps."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple
from sklearn.linear_model import LogisticRegression

from consumers.models.risk.batch import as_session_stats
from consumers.models.risk.newton import Design, Evidence, Prior
from consumers.models.risk.reasons import Wording
from consumers.players.player import Session, SessionStats
from schemas.game import parse_game
from schemas.times import DAY, HOUR
from tests.support import habits
from tests.support.pipeline import at
from tests.support.replay import Replay

WEEK, LONGEST = 7 * DAY, 45 * DAY


@st.composite
def pasts(draw):
    past, time = SessionStats(), at(0)
    for _ in range(draw(st.integers(1, 12))):
        first = time + draw(st.integers(HOUR, 400 * DAY))
        time = first + draw(st.integers(0, 30 * HOUR))
        size, score = draw(st.integers(1, 10**6)), draw(st.integers(-40_000, 40_000))
        past = past.then(Session(first, time, size, names=1, scores=1, score=score), WEEK)
    return past


@pytest.mark.parametrize("days", [2, 7, 30])
def test_risk_is_near_the_truth_where_return_times_are_known(known, days):
    _, past, states, silences = known.active()
    risks = known.learned.served.risks(past, states, silences, days * DAY)
    truth = habits.known_risk(past.sessions, silences / DAY, days)
    assert np.abs(risks - truth)[silences < days * DAY].mean() <= 0.025


def test_two_weeks_after_a_cold_start_the_mean_risk_is_near_the_share_who_churn():
    events = habits.parsed(habits.steady(2, 22, joining=120))
    replay = Replay(habits.GAME, events).until(at(14))
    players, past, states, silences = replay.active()
    ends = dict(zip(players, past.end, strict=True))
    back = {each.player_id for each in events if at(14) <= each.time < ends.get(each.player_id, 0) + WEEK}
    model = replay.learned.served
    assert model.risks(past, states, silences, WEEK).mean() == pytest.approx(1 - len(back) / len(players), abs=0.05)
    assert "young" in model.young(WEEK)
    assert "extrapolated" in model.young(30 * DAY)


def test_a_grown_model_does_not_call_itself_young(known):
    assert known.learned.served.young(LONGEST) is None


@settings(max_examples=150)
@given(pasts(), st.integers(0, 3), st.lists(st.integers(1, LONGEST), min_size=4, max_size=4))
def test_risk_never_falls_with_silence_or_rises_with_the_horizon(known, past, state, spans):
    spans, wording = np.array([0, *sorted(spans)]), Wording(habits.GAME)
    columns = as_session_stats(np.tile(astuple(past), (len(spans), 1))), np.full(len(spans), state)
    model = known.learned.served
    table = np.array([model.risks(*columns, spans, horizon) for horizon in spans[1:].tolist()])
    assert np.all(np.diff(table, axis=1) >= 0)
    assert np.all(np.diff(table, axis=0) <= 0)
    assert np.all((table == 1) == (spans >= spans[1:, None]))
    if spans[1] < spans[-1]:
        alone, _ = model.explain(past, state, int(spans[1]), int(spans[-1]), wording)
        assert alone == pytest.approx(table[-1, 1], abs=1.1e-6)


def test_reasons_are_sentences_that_can_be_repeated(known):
    _, past, states, silences = known.active()
    rows = zip(np.transpose(astuple(past)).tolist(), states.tolist(), silences.tolist(), strict=True)
    model, wording = known.learned.served, Wording(habits.GAME)
    found = [model.explain(SessionStats(*row), state, away, WEEK, wording)[1] for row, state, away in rows]
    found.append(model.explain(SessionStats(*np.transpose(astuple(past))[0].tolist()), 0, 1, WEEK, wording)[1])
    assert all(found)
    assert not [each for reasons in found for each in reasons if re.search(r"\b(0|100)%|_", each["text"])]
    newcomers = [each for reasons in found for each in reasons if each["text"] == "Has played only one session"]
    assert newcomers
    assert all(each["effect"] > 0 for each in newcomers)


@pytest.mark.parametrize(
    ("activation", "sentence"),
    [
        ('g1 = { label = "joined a guild" }', "Has not joined a guild"),
        ('g1 = { label = "Guild hall", kind = "ui" }', "Has not used “Guild hall”"),
        ("joined_guild = {}", "Has not joined guild"),
        ("level_10 = {}", "Has not reached “level 10”"),
    ],
)
def test_an_activation_is_named_in_words(activation, sentence):
    assert Wording(parse_game(f"[activations]\n{activation}")).activations[0][0] == sentence


def test_a_label_can_change_without_a_rebuild():
    plain, labelled = (parse_game(f"activations.g1 = {{ {key} }}") for key in ("", 'label = "joined a guild"'))
    assert plain.fingerprint() == labelled.fingerprint()


def test_a_design_in_groups_sums_as_its_whole_matrix_does():
    rng = np.random.default_rng(0)
    terms, shapes, entered = rng.normal(size=(9, 3)), rng.normal(size=(4, 2)), rng.random((9, 4)) < [0.6, 0, 0.9, 0.4]
    whole = np.array([[*np.eye(4)[j], *np.kron(shapes[j], terms[i])] for j, i in np.argwhere(entered.T)])
    design, weights, (variances, residuals) = (
        Design(terms, entered, shapes),
        rng.normal(size=10),
        rng.random((2, len(whole))),
    )
    assert design.times(weights) == pytest.approx(whole @ weights)
    curvature, slope = design.sums(variances, residuals)
    assert curvature == pytest.approx(whole.T @ np.diag(variances) @ whole)
    assert slope == pytest.approx(whole.T @ residuals)


def test_newton_steps_by_batch_agree_with_one_fit_of_everything():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(6_000, 4))
    hits = rng.random(6_000) < 1 / (1 + np.exp(-inputs @ [1, -2, 0.5, 0]))
    evidence, weights, prior = Evidence(), np.zeros(5), Prior(np.zeros(5), np.eye(5))
    for rows in np.split(np.arange(6_000), 12):
        one_bin = Design(inputs[rows], np.ones((len(rows), 1), bool), np.ones((1, 1)))
        weights = evidence.add(one_bin, hits[rows], weights, prior)
    whole = LogisticRegression().fit(inputs, hits)
    assert weights == pytest.approx([*whole.intercept_, *whole.coef_[0]], abs=0.03)
