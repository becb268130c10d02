"""In a large game, the overview does not wait for walls and comparisons."""

from threading import Event

from service.dashboard import troubles
from service.queries.game_state import GameStateCache
from tests.support.needs import eventually
from tests.support.pipeline import event


def test_a_large_games_overview_shows_the_last_reading_while_a_thread_makes_the_next(make_pipeline, monkeypatch):
    pipeline = make_pipeline('compare = ["arm"]\n[progress]').send(event("p", 0, level=1, arm="A")).work()
    states, go_on = GameStateCache(pipeline.system), Event()
    reader, compare = troubles.TroubleReader(states), states.analytics.comparisons
    assert reader.read().funnel.steps[0].players == 1

    monkeypatch.setattr(troubles, "IN_BACKGROUND_FROM", 0)
    monkeypatch.setattr(states.analytics, "comparisons", lambda: go_on.wait(60) and compare())
    assert "is checking for walls" in reader.read().note
    go_on.set()
    eventually(lambda: not reader.read().note, "the first reading")

    pipeline.send(event("q", 0, level=1, arm="B")).work()
    assert reader.read().funnel.steps[0].players == 1
    monkeypatch.setattr(troubles, "_FRESH_SECONDS", 0)
    eventually(lambda: len(reader.read().comparisons.groups) == 2, "the next reading")
    monkeypatch.setattr(troubles, "_FRESH_SECONDS", troubles._SHOWN_SECONDS)
    with reader._reading:  # The last thread must end before its Redis does.
        assert reader.read().funnel.steps[0].players == 2
