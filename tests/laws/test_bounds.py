"""Law 7: only the archive and the number of players grow without limit."""

import pytest

from consumers.models.learned import OLDER_DAYS
from consumers.players.player import pack
from consumers.store.archived import read_rejections
from consumers.store.models import read_learned, read_trainer_state
from schemas import limits
from tests.support.pipeline import event

BOT_GAME = """
sessions = {{ by = "{by}", events = ["match"], gap = "1s" }}
impact = {{ early_sessions = 100 }}
activations.veteran = {{ times = 50 }}
features.calls = {{ distinct = "call" }}
features.variety = {{ diversity = "call" }}
features.total = {{ sum = "score" }}
"""


@pytest.mark.parametrize(("by", "name"), [("gaps", "play"), ("summaries", "match"), ("summaries", "play")])
def test_a_bot_with_ever_new_sessions_and_values_stops_growing(make_pipeline, by, name):
    pipeline, sizes = make_pipeline(BOT_GAME.format(by=by)), []
    for first in (0, 6000):
        pipeline.send(*(event("bot", n / 20_000, name, call=f"c{n}", score=-1e15) for n in range(first, first + 6000)))
        sizes.append(len(pack(bot := pipeline.apply().player("bot"))))

    calls, variety, total = pipeline.store.rules.features.read(bot.aggregates, bot.sessions)
    assert sizes[1] <= sizes[0] + 20 < 60_000
    assert (bot.events, bot.sessions) == (12_000, 0 if (by, name) == ("summaries", "play") else 12_000)
    assert calls == pytest.approx(12_000, rel=0.2)
    assert 0.8 < variety <= 1
    assert -1e19 < total < -1e18


def test_kept_rejections_are_the_latest_few_and_short(make_pipeline):
    total = limits.KEPT_REJECTIONS + 300
    pipeline = make_pipeline().send(*(b"%04d" % number + b"x" * 5000 for number in range(total))).work()
    kept = read_rejections(pipeline.store)
    assert pipeline.totals().counts.rejected == total
    assert [int(each.text[:4]) for each in kept] == [total - n for n in range(1, limits.KEPT_REJECTIONS + 1)]
    assert {len(each.text) for each in kept} == {limits.REJECTION_CHARACTERS}


def test_with_the_same_players_the_store_levels_off(make_pipeline, redis, monkeypatch):
    monkeypatch.setattr(limits, "COUNTED_DAYS", 20)
    pipeline, sizes = make_pipeline(), []
    for first in (0, 50):
        for day in range(first, first + 50):
            pipeline.send(*(event(f"p{n}", day + n / 30, id=day) for n in range(30))).tick(day + 1)
        pipeline.work().train()
        keys = redis.client.keys(pipeline.store.prefix + "*")
        sizes.append((len(keys), sum(redis.client.memory_usage(key, samples=0) for key in keys)))

    days = read_learned(pipeline.store).days
    assert sizes[1][0] == sizes[0][0]
    assert sizes[1][1] < 1.05 * sizes[0][1]
    assert len(days) == 21
    assert days[OLDER_DAYS].sessions > 0
    assert sum(counts.sessions for counts in days.values()) == read_trainer_state(pipeline.store).lessons
