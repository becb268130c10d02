"""What the whole pipeline learns, against planted truth and real games."""

import numpy as np
import pytest

from benchmarks.planted import rmse
from consumers.jobs.ranker import Ranker
from consumers.models.network.sdbn import Network
from consumers.store.models import read_trainer_state
from schemas.filters import Filters
from schemas.times import parse_time
from service import simulate
from service.importer.importing import load_events
from service.queries.game_state import GameStateCache
from service.queries.lists import list_players
from service.simulate import puzzle
from tests.support.pipeline import at, event

pytestmark = pytest.mark.slow


def learn_puzzle(make_pipeline, players, days, **options):
    pipeline = make_pipeline(simulate.definition("puzzle").read_text().replace('name = "puzzle"', ""))
    load_events(pipeline.system, puzzle.events(players, at(0), at(days), 3, **options))
    return pipeline


def test_the_planted_network_is_recovered_from_2000_players(make_pipeline):
    learned = read_trainer_state(learn_puzzle(make_pipeline, 2000, 120).store)
    assert rmse(Network.from_json(learned.network)) <= 0.20


def test_no_step_is_skipped_or_taken_twice_however_often_the_trainer_runs(make_pipeline):
    definition = simulate.definition("puzzle").read_text().replace('name = "puzzle"', "")
    events = list(puzzle.events(150, at(0), at(16), 3))

    def learned(runs):
        pipeline = make_pipeline(definition)
        for day in range(16):
            pipeline.send(*(each for each in events if at(day) <= parse_time(each["time"]) < at(day + 1)))
            for moment in (day + 0.3, day + 1):
                pipeline.tick(moment)
                if moment in runs:
                    pipeline.work().train()
        return pipeline.work().train().dump()

    at_once, daily, hourly = learned([]), learned([3, 9, 10, 12]), learned([9, 9.3, 10.3, 11, 15.3])
    assert at_once["learned"].lessons == len(at_once["labels"]) > 100
    assert daily == at_once
    assert hourly["learned"].version > at_once["learned"].version
    assert hourly["days"] == at_once["days"]
    assert hourly["learned"].model.sessions == at_once["learned"].model.sessions


def test_the_quit_rate_is_right_while_sign_ups_double_every_14_days(make_pipeline):
    """Each player quits after any session with the same chance, so a bias can only come from the labels."""
    pipeline, rng, truth, days = make_pipeline(), np.random.default_rng(1), 0.25, 56
    events = []
    for player, day in enumerate(days + 14 * np.log2(rng.uniform(2**-4, 1, 12_000))):
        gaps = rng.uniform(0.1, 4, rng.geometric(truth) - 1)
        events += [event(f"p{player}", time) for time in day + np.append(0, gaps.cumsum()) if time < days]
    load_events(pipeline.system, events)

    learned = read_trainer_state(pipeline.store)
    assert learned.quits / learned.lessons == pytest.approx(truth, rel=0.05)
    assert 1 / (1 + np.exp(-learned.network["quit"][0])) == pytest.approx(truth, rel=0.05)


def test_risk_rises_with_silence_falls_with_play_and_is_the_same_in_the_ranking(make_pipeline):
    pipeline = learn_puzzle(make_pipeline, 500, 40)
    pipeline.send(event("me", 39.9)).tick(40).work()
    risks = []
    for day in np.arange(40.2, 46.9, 0.5):
        pipeline.send(*(event(f"other-{n}", day) for n in range(3))).tick(day).work().train()
        risks.append(pipeline.risk("me")["risk"])
    assert np.all(np.diff(risks) > 0), risks
    assert pipeline.risk("me")["reasons"][0]["code"] == "silence"
    assert pipeline.send(event("me", 46.8)).work().risk("me")["risk"] < risks[0] + 0.2 < risks[-1]

    Ranker(pipeline.store).rank()
    ranked = list(list_players(GameStateCache(pipeline.system).latest, Filters()))
    assert ranked == [pipeline.risk(each["player_id"]) | {"stale": True} for each in ranked]
    assert [each["risk"] for each in ranked] == sorted((each["risk"] for each in ranked), reverse=True)
    active = {name for name in pipeline.dump()["players"] if pipeline.risk(name)["state"] == "active"}
    assert {each["player_id"] for each in ranked} == active
