import json
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from benchmarks import planted
from consumers.models.network.forward import count_first_runs
from consumers.models.network.sdbn import CENSORED, QUIT, TENURES, Network, Transitions, quit_logit, refit
from service.simulate import puzzle
from tests.support.needs import ROOT


@pytest.fixture(scope="module")
def lessons():
    """Raw rows over four nodes, with censoring and a real effect of tenure."""
    rng = np.random.default_rng(0)
    before = rng.random((4_000, 4)) < 0.4
    after = before | (rng.random(before.shape) < expit(before @ rng.normal(size=(4, 4)) - 1))
    session = rng.geometric(0.03, 4_000)
    outcome = np.where(rng.random(4_000) < 0.1, CENSORED, rng.random(4_000) < expit(1 - after[:, 0] - np.log(session)))
    bits = 1 << np.arange(4)
    return (
        before,
        after,
        session,
        outcome,
        Transitions.count(before @ bits, after @ bits, session, session % 5, outcome),
    )


def scikit_learn(inputs, labels):
    """A constant input of 10 under the unit penalty is a bias under a penalty of 0.01."""
    model = LogisticRegression(C=1, fit_intercept=False, solver="newton-cholesky", tol=1e-12)
    fitted = model.fit(np.column_stack([np.full(len(labels), 10.0), inputs]), labels).coef_[0]
    return np.array([10 * fitted[0], *fitted[1:]])


def test_each_node_matches_scikit_learn_on_the_raw_rows(lessons):
    before, after, session, outcome, counts = lessons
    network = refit(counts, 4)
    for node in range(4):
        off = ~before[:, node]
        expected = scikit_learn(before[off], after[off, node])
        assert [network.bias[node], *network.weights[node]] == pytest.approx(expected, abs=1e-5)
    known, with_tenure = outcome != CENSORED, np.column_stack([after, session[:, None] >= TENURES])
    assert network.quit == pytest.approx(scikit_learn(after[known], outcome[known] == QUIT), abs=1e-5)
    expected = scikit_learn(with_tenure[known], outcome[known] == QUIT)
    assert network.quit_with_tenure == pytest.approx(expected, abs=1e-5)
    logits = quit_logit(network.quit_with_tenure, after @ (1 << np.arange(4)), session)
    assert logits == pytest.approx(expected[0] + with_tenure @ expected[1:], abs=1e-4)


@pytest.mark.parametrize("scale", [0.1, 30])
def test_the_start_does_not_change_the_result(lessons, scale):
    counts, rng = lessons[-1], np.random.default_rng(0)
    cold = refit(counts, 4)
    start = Network.from_parameters([rng.normal(0, scale, len(vector)) for vector in cold.parameters()])
    warm = refit(counts, 4, start)
    assert np.concatenate(warm.parameters()) == pytest.approx(np.concatenate(cold.parameters()), abs=1e-5)


def test_billions_of_sessions_still_converge(lessons):
    counts = lessons[-1]
    large, huge = (refit(Transitions(counts.keys, counts.counts * factor), 4) for factor in (10**4, 10**8))
    assert huge.weights == pytest.approx(large.weights, abs=1e-3)


@pytest.mark.parametrize(("players", "largest"), [(2_000, 0.12), (50_000, 0.035)])
def test_planted_parameters_are_recovered(players, largest):
    assert planted.rmse(refit(count_first_runs(puzzle.journeys(players, 0)), planted.NODES)) <= largest


def test_with_no_nodes_quit_is_the_plain_rate():
    zeros = np.zeros(1_000, np.int64)
    network = refit(Transitions.count(zeros, zeros, zeros + 1, zeros, np.arange(1_000) % 4 == 0), 0)
    assert expit(quit_logit(network.quit_with_tenure, 0, 1)) == pytest.approx(0.25, abs=1e-3)
    assert Network.from_json(network.to_json()).weights.shape == (0, 0)


def test_with_no_lessons_the_network_is_the_prior():
    assert not np.concatenate(refit(Transitions.empty(), 3).parameters()).any()


def test_a_network_survives_json(lessons):
    network = refit(lessons[-1], 4)
    restored = Network.from_json(json.loads(json.dumps(network.to_json())))
    assert np.array_equal(np.concatenate(restored.parameters()), np.concatenate(network.parameters()))


def test_what_the_api_needs_loads_no_heavy_library():
    code = "import sys, consumers.models.network.outlook; print({'scipy', 'sklearn', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "set()"
