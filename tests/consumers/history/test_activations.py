"""A game in which one event keeps players, and others only come with long sessions or with time."""

import json

import pytest

from benchmarks.activations import HARMLESS, PLANTED, START, WEIGHT, simulate, suggested
from consumers.history import activations
from consumers.history.activations import suggest_activations, try_activation
from consumers.players.timeline import GameTimeline
from schemas.game import parse_game
from schemas.times import DAY
from tests.support.imported import imported

GAME = 'churn_after = "3d"\nactivations.opened_map = { event = "map_opened" }'
NOW = GameTimeline(START + 50 * DAY, cutoff=START + 50 * DAY)


@pytest.fixture(scope="module")
def events():
    return simulate(1_200, 0)


@pytest.fixture(scope="module")
def history(events, tmp_path_factory):
    table = events.drop(columns="session").rename(columns={"player": "player_id", "name": "event"})
    with imported(tmp_path_factory.mktemp("activations"), GAME, table) as history:
        yield history


def trial(history, timeline=NOW, **rule):
    return try_activation(history, timeline, json.dumps(rule))


def test_only_the_planted_activation_is_suggested_with_its_trial_and_a_line_that_works(history, events):
    [found] = suggest_activations(history, NOW).activations
    assert found.rule["event"] == PLANTED
    assert found.reached == events.player[events.name == PLANTED].nunique()
    assert found.weight_with_size == pytest.approx(WEIGHT, abs=0.25)
    assert found.model_dump(exclude={"rule"}) == trial(history, **found.rule).model_dump()
    assert parse_game(f"[activations]\n{found.toml}").activations[found.name].event == (PLANTED,)


@pytest.mark.parametrize(
    ("rule", "marks"),
    [
        ({"event": "battery_warning"}, "size"),
        ({"event": "match", "times": 30}, "size"),
        ({"event": "week_badge"}, "tenure"),
    ],
)
def test_a_sign_of_long_sessions_or_of_tenure_looks_good_and_is_not_found(history, events, rule, marks):
    found = trial(history, **rule)
    counts = events.player[events.name == rule["event"]].value_counts()
    assert found.reach == pytest.approx((counts >= rule.get("times", 1)).sum() / 1_200, abs=1e-6)
    assert (found.high < 0, found.found, found.marks) == (True, False, marks)


def test_a_rule_that_cannot_be_judged_says_why(history):
    typo, everyone = trial(history, event="guild_joind"), trial(history, event="match")
    assert (typo.reach, typo.weight, "Did you mean 'guild_joined'?" in typo.message) == (0, None, True)
    assert (everyone.reach, everyone.weight, "nobody to compare" in everyone.message) == (1, None, True)
    assert "is not play" in trial(history, event="push_sent").message
    young = GameTimeline(START + DAY, cutoff=START)
    assert "there are 0" in trial(history, young, event=PLANTED).message
    assert "there are 0" in suggest_activations(history, young).message


def test_a_large_history_is_sampled_within_its_budget(history, monkeypatch):
    monkeypatch.setattr(activations, "_TRIAL", activations._Budget(events=12_000, events_per_player=30))
    found = trial(history, event=PLANTED)
    assert 300 < found.players < 1_200
    assert history.db.execute("SELECT count(*) FROM drawn_events").fetchall()[0][0] < 13_000
    assert found.weight < 0


@pytest.mark.parametrize("seed", [1, 2])
def test_init_confirms_the_planted_activation_and_no_other(seed):
    assert [rule["event"] for rule in suggested(simulate(1_000, seed))] == [PLANTED]
    assert not {rule["event"] for rule in suggested(simulate(1_000, seed, weight=0))} & {PLANTED, *HARMLESS}


@pytest.mark.parametrize("replaces_a_match", [False, True])
def test_an_activation_is_not_explained_away_by_its_own_part_in_a_sessions_size(events, replaces_a_match):
    """Every session is one match, so the activation is all that could make one session larger than another."""
    bare = events[events.name.isin(["match", PLANTED])].drop_duplicates(["player", "session", "name"])
    if replaces_a_match:
        bare = bare.sort_values(["player", "session", "name"]).drop_duplicates(["player", "session"])
    assert [rule["event"] for rule in suggested(bare)] == [PLANTED]
