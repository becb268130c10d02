import json
from collections import defaultdict
from itertools import islice

import numpy as np
import pytest

from consumers.history.features import early_features
from consumers.log.partitioning import player_key
from consumers.players.apply import apply
from consumers.players.rules import Rules
from schemas.events import parse_event
from schemas.times import DAY, parse_time
from service.simulate import football, football_players
from tests.support import football_rows
from tests.support.replay import archived

START = parse_time("2026-01-01T00:00:00Z")
PLAYERS, DAYS = 560, 45
END = START + DAYS * DAY


@pytest.fixture(scope="module")
def events():
    return [parse_event(json.dumps(event).encode(), END) for event in football.events(PLAYERS, START, END, seed=3)]


def test_the_game_has_the_papers_shape_and_says_that_it_is_simulated():
    game = football.game()
    assert len(game.all_features()) == 46
    assert game.modes.values == tuple(football.BEST_WIN_RATIOS)
    assert football.CAUSES.keys() <= game.features.keys()
    assert "simulated" in game.description


def test_events_are_valid_unique_and_in_time_order(events):
    times = [event.time for event in events]
    assert times == sorted(times)
    assert START <= times[0] < times[-1] < END
    assert len({event.player_id for event in events}) == PLAYERS
    assert len({(event.player_id, event.id) for event in events}) == len(events)
    assert all(event.summary for event in events)


def test_each_side_has_forty_calls(events):
    calls = defaultdict(set)
    for play in (play["properties"] for event in events for play in event.inner):
        calls[play["side"]].add(play["call"])
    assert {side: len(names) for side, names in calls.items()} == {"offense": 40, "defense": 40}


def test_the_same_arguments_give_the_same_events():
    def run(seed):
        return list(football.events(20, START, START + 9 * DAY, seed))

    assert run(1) == run(1) != run(2)
    assert list(football.events(0, START, END, 1)) == []


def test_players_are_simulated_only_as_their_events_are_read(monkeypatch):
    made = []

    def counted(*arguments, **options):
        for cohort in football_players.cohorts(*arguments, **options):
            made.append(cohort.players)
            yield cohort

    monkeypatch.setattr(football, "cohorts", counted)
    assert len(list(islice(football.events(100_000, START, END, 1), 10))) == 10
    assert sum(made) <= 1000


def test_the_arrays_give_the_rows_that_the_pipeline_makes_of_the_events(events):
    game = football.game()
    rules = Rules(game)
    players = {f"p{number}": rules.new_player(f"p{number}") for number in range(1, PLAYERS + 1)}
    for event in events:
        apply(players[event.player_id], event, rules, {})
    with archived(game, events) as history:
        windows = early_features(history, np.array(sorted(map(player_key, players)), np.int64))
    place, window = dict(zip(windows.player.tolist(), range(len(windows.end)), strict=True)), game.impact.outcome_window
    places = {name: place[key] for name in players if (key := player_key(name)) in place}
    released = {name: at for name, at in places.items() if windows.end[at] + window <= END - game.lateness}
    later = [
        sum(each.first <= windows.end[at] + window for each in players[name].open[game.early_sessions :])
        for name, at in released.items()
    ]
    whole = [rules.features.read(player.aggregates, player.sessions) for player in players.values()]

    early, lifetime = football_rows.rows(PLAYERS, DAYS, seed=3)
    assert len(released) > 20
    assert early.sessions.tolist() == later
    np.testing.assert_allclose(early.features, windows.values[list(released.values())], rtol=1e-6)
    assert lifetime.sessions.tolist() == [player.sessions for player in players.values()]
    np.testing.assert_allclose(lifetime.features, np.array(whole, float))
    assert all(any(player.reached[node] for player in players.values()) for node in range(len(game.activations)))
