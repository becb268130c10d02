import dataclasses

import numpy as np
import pytest
from scipy.optimize import minimize

from benchmarks import planted
from benchmarks.planted import GAME, NODES
from consumers.models.arrays import Journeys
from consumers.models.network.forward import count_first_runs
from consumers.models.network.influence import study_network
from consumers.models.network.offsets import fit_offsets
from consumers.models.network.outlook import describe_player, next_activations
from consumers.models.network.player_types import study_types
from consumers.models.network.sdbn import Transitions, refit
from schemas.game import Game
from schemas.network import TypesPart
from service.simulate import puzzle

pytestmark = pytest.mark.slow


def study(journeys, game=GAME):
    network = refit(count_first_runs(journeys), len(game.activations))
    return network, study_types(game, network, journeys, 0)


def surprise(offsets, sessions, first):
    """Minus the log posterior of one puzzle player's offsets, session by session."""
    ui, milestone, technique, ui_to_milestone, milestone_to_ui, ui_to_technique = offsets
    total = offsets @ offsets / 2
    for session in range(1, sessions + 1):
        on = (first > 0) & (first < session)
        known, reached = on[:8].mean() - 0.5, on[8:12].mean() - 0.5
        own = ui + milestone_to_ui * reached, milestone + ui_to_milestone * known, technique + ui_to_technique * known
        z = puzzle.TRUTH.bias + puzzle.TRUTH.weights @ on + np.repeat(own, [8, 4, 2])
        total += (np.logaddexp(0, z) - z * (first == session))[~on].sum()
    return total


def test_offsets_match_a_general_optimiser():
    played = puzzle.journeys(8, 0)
    sessions = np.append(played.sessions, [1, 60])
    activated_in = np.vstack([played.activated_in, np.ones(NODES, np.int64), np.zeros(NODES, np.int64)])
    fitted = fit_offsets(GAME, puzzle.TRUTH, sessions, activated_in)
    for offsets, *player in zip(fitted, sessions, activated_in, strict=True):
        assert offsets == pytest.approx(minimize(surprise, np.zeros(6), tuple(player)).x, abs=1e-3)


@pytest.fixture(scope="module")
def opposites():
    journeys, labels = planted.typed_players("interface against milestones", 5_000, 0)
    return *study(journeys), journeys, labels


def test_planted_types_are_recovered_and_described(opposites):
    part = opposites[1]
    assert part.distinct
    assert planted.agreement(*opposites) >= 0.7
    slow, quick = sorted(part.types, key=lambda found: found.offsets.ui)
    assert quick.name.startswith("Quick with the interface")
    assert "slow with the interface" in slow.name.lower()
    assert quick.timeline[0].median_session < slow.timeline[0].median_session
    assert quick.milestones < slow.milestones
    assert TypesPart.model_validate_json(part.model_dump_json()) == part


def test_a_type_is_a_summary_of_the_players_who_are_told_they_belong_to_it(opposites):
    network, part, journeys, _ = opposites
    pairs = zip(journeys.sessions, journeys.activated_in, strict=True)
    members = np.array([n >= 10 and describe_player(GAME, network, part, n, first).type.id == 1 for n, first in pairs])
    sessions, first, largest = journeys.sessions[members], journeys.activated_in[members, 9], part.types[0]
    caves = largest.timeline[9]
    assert (largest.players, largest.median_sessions) == (members.sum(), np.median(sessions))
    assert len(caves.by_session) == 20
    assert caves.by_session[14] == pytest.approx(np.isin(first[sessions >= 15], range(1, 16)).mean())
    assert caves.eventually == pytest.approx((first > 0).mean())
    assert largest.retention[29] == pytest.approx((sessions >= 30).mean())


def test_the_number_of_types_comes_from_the_data():
    _, part = study(planted.typed_players("three specialists", 3_000, 0)[0])
    assert part.distinct
    assert sorted(np.argmax([t.offsets.ui, t.offsets.milestone, t.offsets.technique]) for t in part.types) == [0, 1, 2]


@pytest.mark.parametrize("players", [200, 3_000])
def test_with_none_planted_types_are_not_distinct(players):
    _, part = study(puzzle.journeys(players, 0))
    assert not part.distinct
    assert "no distinct types" in part.summary


def test_players_who_only_quit_at_different_rates_are_not_types():
    assert not study(planted.unequal_quitters(2_000, 0))[1].distinct


def test_players_who_are_only_quicker_or_slower_at_everything_are_not_types():
    skill = np.random.default_rng(0).normal(size=(1_000, 1))
    _, part = study(puzzle.journeys(1_000, 0, aptitude=skill * np.ones(NODES)))
    assert part.silhouette > part.silhouette_without_types + 0.05
    assert (part.distinct, len(part.types), "only by degree" in part.summary) == (False, 2, True)


def test_a_seed_fixes_the_study():
    assert study(puzzle.journeys(300, 1)) == study(puzzle.journeys(300, 1))


def test_never_always_identical_and_nested_nodes_give_finite_types():
    journeys = puzzle.journeys(400, 0)
    first = journeys.activated_in
    first[:, 0], first[:, 1], first[:, 2] = 0, 1, first[:, 3]
    first[:, 9] = np.where((first[:, 8] > 0) & (first[:, 9] > 0), np.maximum(first[:, 8], first[:, 9]), 0)
    for found in study(journeys)[1].types:
        assert [node.eventually for node in found.timeline[:2]] == [0, 1]
        assert [node.median_session for node in found.timeline[:2]] == [None, 1]


def test_one_node_with_two_outcomes_gives_two_types_and_no_offsets_for_absent_kinds():
    game, sessions = Game.model_validate({"activations": {"won": {}}}), np.full(200, 10)
    _, part = study(Journeys(sessions, np.arange(200)[:, None] % 2, sessions, sessions > 0), game)
    assert sorted(found.timeline[0].eventually for found in part.types) == [0, 1]
    assert part.types[0].offsets.model_dump(exclude_none=True).keys() == {"milestone"}


def test_it_says_why_there_are_no_types():
    few, many = puzzle.journeys(30, 0), puzzle.journeys(400, 0)
    assert "100 players" in study(few)[1].unavailable
    assert (
        "[activations]"
        in study(dataclasses.replace(many, activated_in=many.activated_in[:, :0]), Game())[1].unavailable
    )
    for session in 0, 1:
        alike = dataclasses.replace(many, activated_in=np.full_like(many.activated_in, session))
        assert "same activations" in study(alike)[1].unavailable


def test_a_new_player_is_at_the_prior_with_a_provisional_type(opposites):
    network, part, *_ = opposites
    answer = describe_player(GAME, network, part, 0, [0] * NODES)
    assert set(answer.offsets.model_dump().values()) == {0}
    assert answer.type.provisional
    assert describe_player(GAME, network, None, 10**6, [0] * NODES).type is None


def test_a_game_without_activations_has_nothing_to_say_of_a_player():
    network = refit(Transitions.empty(), 0)
    assert describe_player(Game(), network, None, 3, []).offsets.model_dump(exclude_none=True) == {}
    assert next_activations(Game(), network, None, 0) == []


def test_next_activations_are_the_likeliest_that_are_still_off():
    state = sum(1 << puzzle.NODES.index(node) for node in ("used_replay", "used_hint"))
    part = study_network(GAME, count_first_runs(puzzle.journeys(5_000, 0)))
    upcoming = next_activations(GAME, puzzle.TRUTH, part, state)
    assert len(upcoming) == NODES - 2
    assert [node.name for node in upcoming[:2]] == ["cleared_meadow", "used_ghost"]
    assert upcoming[0].probability == pytest.approx(1 / (1 + np.exp(1.6 - 0.7)))
    assert {node.name for node in upcoming if node.associated_with_staying} == {
        "cleared_meadow",
        "cleared_caves",
        "tunnelling",
    }
    assert next_activations(GAME, puzzle.TRUTH, None, state)[0].associated_with_staying is None
