"""The online regressors learn from the archive, and predict for the active players."""

import random

import pytest

from consumers.jobs.regressors import SessionsPredictor
from consumers.log.partitioning import digest
from consumers.store.regressors import read_expected, read_online_report
from tests.support.pipeline import event

GAME = 'features.skill = { mean = "skill" }\nimpact = { early_sessions = 2, outcome_window = "10d" }'
PLAYERS = 400

pytestmark = pytest.mark.slow


@pytest.fixture
def pipeline(make_pipeline):
    """Ten players begin each day, and a player of skill s plays s further sessions after their first two."""
    dice, events = random.Random(1), []
    for player in range(PLAYERS):
        skill, began = dice.randrange(6), player / 10
        days = [began + 0.1 * session for session in range(2 + skill)]
        events += [event(f"p{player}", day, skill=skill + dice.random() / 10) for day in days if day < 40]
    return make_pipeline(GAME).send(*events).tick(40).work()


def published(pipeline):
    store = pipeline.store
    return read_online_report(store), [read_expected(store, digest(f"p{player}")) for player in range(PLAYERS)]


def test_each_row_is_learned_once_and_a_new_trainer_carries_on_with_the_same_regressors(pipeline, monkeypatch):
    old = SessionsPredictor(pipeline.system)
    assert old.update()
    # A row is released the outcome window and a day's lateness after the second session.
    assert published(pipeline)[0].players == 290
    pipeline.tick(43).work()
    assert old.update()
    report, expected = published(pipeline)
    assert report.players == 320
    assert [each is not None for each in expected] == [
        pipeline.risk(f"p{n}")["state"] == "active" for n in range(PLAYERS)
    ]

    assert SessionsPredictor(pipeline.system).update()
    assert published(pipeline) == (report, expected)

    # In a large game, one pass does not reach every player.
    monkeypatch.setattr("consumers.jobs.regressors.PREDICTIONS", 20)
    slow = SessionsPredictor(pipeline.system)
    assert slow.update()
    assert published(pipeline) != (report, expected)
    assert not all(slow.update() for _ in range(5))
    assert published(pipeline) == (report, expected)


def test_a_prediction_follows_the_early_window_and_nothing_is_read_while_nothing_changes(pipeline):
    predictor = SessionsPredictor(pipeline.system)

    def expected_after(*events):
        pipeline.send(*events).work()
        assert predictor.update()
        assert not predictor.update()
        return read_expected(pipeline.store, digest("new"))

    at_first = expected_after(event("new", 39, skill=5))
    settled = expected_after(event("new", 39.1, skill=0))
    assert settled == pytest.approx(2.5, abs=1)
    assert at_first > settled + 0.5
    assert expected_after(event("new", 39.5, skill=5)) == settled
    pipeline.erase("new", 40)
    assert expected_after() is None
