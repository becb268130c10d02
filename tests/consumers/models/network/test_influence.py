import dataclasses

import numpy as np
import pytest
from scipy.stats import norm

from benchmarks import planted
from benchmarks.planted import GAME
from consumers.models.network.forward import count_first_runs
from consumers.models.network.influence import study_network
from consumers.models.network.sdbn import Transitions, refit
from schemas.errors import BadInput
from schemas.game import Game, parse_game
from schemas.network import NetworkPart
from service.simulate import puzzle


def study(journeys):
    return study_network(GAME, count_first_runs(journeys))


def edge(part, source, target):
    return next(edge for edge in part.edges if (edge.source, edge.target) == (source, target))


@pytest.fixture(scope="module")
def studies():
    return [study(puzzle.journeys(2_000, seed)) for seed in range(8)]


def test_intervals_cover_the_truth_95_percent_of_the_time(studies):
    assert 0.92 <= np.mean([planted.coverage(part) for part in studies]) <= 0.98


def test_planted_edges_are_found_and_few_others(studies):
    edges = [(edge.found, planted.true_weight(edge.source, edge.target) != 0) for p in studies for edge in p.edges]
    assert np.mean([found for found, real in edges if real]) > 0.95
    assert np.mean([not real for found, real in edges if found]) <= 0.05
    assert len(studies[0].edges) == 14 * 13 + 14
    assert all((edge.weight_with_tenure is None) == (edge.target != "quit") for edge in studies[0].edges)


def test_found_follows_benjamini_hochberg():
    part = study(puzzle.journeys(400, 0))
    chances = [2 * norm.sf(abs(e.weight) / ((e.high - e.low) / 2 / norm.ppf(0.975))) for e in part.edges]
    highest = max(p for rank, p in enumerate(sorted(chances), 1) if p <= 0.05 * rank / len(chances))
    expected = [p <= highest and abs(e.weight) >= 0.3 for p, e in zip(chances, part.edges, strict=True)]
    assert [e.found for e in part.edges[:-14]] == expected[:-14]
    assert 0 < sum(expected) < sum(chance < 0.05 for chance in chances)


def test_the_folds_agree_with_the_intervals_and_prefer_the_network(studies):
    # Fits on four fifths of the data spread by a quarter of the standard error, times √5.
    ratios = [edge.fold_sd / ((edge.high - edge.low) / 3.92) for edge in studies[0].edges]
    assert np.sqrt(np.mean(np.square(ratios))) == pytest.approx(5**0.5 / 4, rel=0.1)
    loss, rate = studies[0].held_out_log_loss, studies[0].quits / studies[0].sessions
    assert loss.activations < loss.activations_without_edges
    assert loss.quit < loss.quit_without_edges
    assert loss.quit_without_edges == pytest.approx(-rate * np.log(rate) - (1 - rate) * np.log(1 - rate), rel=1e-3)


def test_when_players_only_quit_at_different_rates_idle_nodes_get_no_credit():
    into_quit = [edge for edge in study(planted.unequal_quitters(10_000, 0)).edges if edge.target == "quit"]
    assert [edge.source for edge in into_quit if edge.found] == [planted.HELPFUL]
    assert sum(edge.high < 0 for edge in into_quit) > 10, "the plain fit alone should be fooled"


def test_a_fit_since_a_patch_shows_what_the_patch_changed():
    weights = puzzle.TRUTH.weights.copy()
    weights[puzzle.NODES.index("used_ghost"), puzzle.NODES.index("used_replay")] = 0
    before = count_first_runs(puzzle.journeys(4_000, 0))
    since = count_first_runs(puzzle.journeys(1_000, 1, dataclasses.replace(puzzle.TRUTH, weights=weights)))
    assert edge(study_network(GAME, before + since), "used_replay", "used_ghost").found
    assert not edge(study_network(GAME, since), "used_replay", "used_ghost").found


@pytest.fixture(scope="module")
def awkward():
    journeys = puzzle.journeys(2_000, 0)
    first = dict(zip(puzzle.NODES, journeys.activated_in.T, strict=True))
    first["saw_shop"][:] = 0
    first["changed_settings"][:] = 1
    first["used_graph"][:] = first["used_replay"]
    low, high = first["cleared_meadow"], first["cleared_caves"]
    high[:] = np.where((low > 0) & (high > 0), np.maximum(low, high), 0)
    return study(journeys)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        pytest.param("saw_shop", "quit", id="from a node that never fires"),
        pytest.param("used_replay", "saw_shop", id="into a node that never fires"),
        pytest.param("changed_settings", "quit", id="from a node that always fires"),
        pytest.param("used_replay", "changed_settings", id="into a node that always fires"),
        pytest.param("used_replay", "used_ghost", id="from one of two identical nodes"),
        pytest.param("used_replay", "used_graph", id="between identical nodes"),
        pytest.param("cleared_caves", "cleared_meadow", id="from a milestone to one nested in it"),
    ],
)
def test_what_the_data_cannot_tell_has_a_wide_interval(awkward, source, target):
    unknown = edge(awkward, source, target)
    assert unknown.high - unknown.low > 2.5
    assert not unknown.found


def test_awkward_nodes_leave_the_others_alone(awkward):
    assert edge(awkward, "cleared_glacier", "cleared_volcano").weight == pytest.approx(1.2, abs=0.25)
    assert edge(awkward, "saw_shop", "quit").sessions == 0
    assert NetworkPart.model_validate_json(awkward.model_dump_json()) == awkward


def test_thirty_players_give_wide_intervals():
    part = study(puzzle.journeys(30, 0))
    assert min(edge.high - edge.low for edge in part.edges) > 1
    assert sum(edge.found for edge in part.edges) <= 1


def test_lessons_from_one_fold_that_are_all_censored_give_a_finite_study():
    zeros = np.zeros(50, np.int64)
    part = study_network(GAME, Transitions.count(zeros, zeros + 1, zeros + 1, zeros, zeros + 2))
    assert (part.nodes[-1].sessions, part.nodes[0].activations) == (0, 50)


def test_the_study_reports_the_live_network():
    counts = count_first_runs(puzzle.journeys(200, 0))
    live = refit(counts, planted.NODES)
    into_quit = study_network(GAME, counts).edges[-planted.NODES :]
    assert [edge.weight_with_tenure for edge in into_quit] == pytest.approx(live.quit_with_tenure[1:15])


def test_without_activations_or_lessons_it_says_what_is_missing():
    assert "[activations]" in study_network(Game(), Transitions.empty()).unavailable
    assert "sessions whose outcome is known" in study_network(GAME, Transitions.empty()).unavailable


def test_more_than_24_nodes_are_refused_when_the_definition_is_read():
    with pytest.raises(BadInput, match="limit is 24"):
        parse_game("[activations]\n" + "".join(f"n{n} = {{ event = 'e{n}' }}\n" for n in range(25)))
