"""Shortfalls in the feed, from events through the real clock to held and released messages."""

import numpy as np
import pytest

from consumers.jobs.clock import Clock
from consumers.jobs.ranker import Ranker
from consumers.messaging.gate import Gate, LogEnd
from consumers.messaging.holds import release
from consumers.store.alarms import read_alarms
from schemas.times import MINUTE
from tests.support.dispatch import Dispatch
from tests.support.feeds import simulate
from tests.support.pipeline import at, event
from tests.support.studio import as_event, load, run_clock, status_of

REGULARS = simulate(np.append(500, np.zeros(39)), stay=0.9999, habit=(16, 4), hours=(8, 20))
HALVED = REGULARS.where((REGULARS.players % 2 == 0) | (REGULARS.times < at(20)))


@pytest.fixture
def make_game(make_pipeline, request):
    def make(feed, days):
        pipeline = make_pipeline()
        load(pipeline, feed.where(feed.times < at(days)).plays())
        dispatch = Dispatch(pipeline, days)
        request.addfinalizer(dispatch.close)
        return dispatch

    return make


def kinds(dispatch):
    """The types of all that has been sent, once the clock and the dispatcher have done what is due."""
    Ranker(run_clock(dispatch.pipeline, dispatch.now).store).rank()
    return [each.message["type"] for each in dispatch.enter().deliver().receiver.requests]


def test_losing_half_of_the_players_raises_alerts_and_holds_messages_until_an_operator_releases_them(make_game):
    dispatch = make_game(HALVED, 28.6)
    dispatch.make(state="churned", holdout=0)
    assert sorted(kinds(dispatch)) == ["feed.shortfall", "retention.alarm"]
    status = status_of(dispatch.pipeline)
    assert (status.gaps, [(each.cause, each.holds) for each in status.shortfalls]) == ([], [("regulars", "everyone")])
    assert [alarm.since[:10] for alarm in read_alarms(dispatch.store) if not alarm.ended] == ["2024-01-21"]

    feed = dispatch.gate.look()
    release(feed.store, dispatch.archive, feed.shortfalls, feed.totals.timeline.clock)
    dispatch.record().pipeline.lose_redis()
    dispatch.now += MINUTE
    assert [each.holds for each in status_of(dispatch.pipeline).shortfalls] == ["nobody"]
    assert kinds(dispatch).count("player.at_risk") > 200


def test_after_twice_churn_after_triggers_resume_but_not_for_those_who_fell_silent_at_the_start(make_game):
    dispatch = make_game(HALVED.where((HALVED.players != 2) | (HALVED.times < at(25))), 35.6)
    dispatch.make(state="churned", holdout=0)
    kinds(dispatch)
    assert "p2" in dispatch.entered()
    assert [player for player in dispatch.entered() if int(player[1:]) % 2] == []


def test_a_feed_that_stops_holds_messages_until_play_resumes(make_game):
    dispatch, wall = make_game(REGULARS, 15.6), [at(15.6)]
    pipeline, clock = dispatch.pipeline, Clock(dispatch.pipeline.system, MINUTE, lambda: wall[0])

    def hold_after(minutes):
        dispatch.now = wall[0] = at(15.6) + minutes * MINUTE
        pipeline.work()
        assert clock.step()
        pipeline.work()
        return dispatch.enter().gate.look().hold

    assert hold_after(1) is None
    pipeline.send(*(event(f"p{number}", 15.618) | {"play": False} for number in range(40)))
    assert "Far fewer players than usual" in hold_after(30)
    assert "Far fewer players than usual" in hold_after(50)
    assert [each.message["type"] for each in dispatch.deliver().receiver.requests] == ["feed.shortfall"]
    resumed = REGULARS.where((REGULARS.times > dispatch.now) & (REGULARS.times < dispatch.now + 25 * MINUTE))
    pipeline.send(*map(as_event, resumed.plays()))
    assert hold_after(75) is None


def test_after_downtime_messages_wait_until_somebody_plays(make_dispatch):
    dispatch = make_dispatch(3)
    dispatch.make(activated="began", holdout=0)
    dispatch.now = at(1.1)
    gate = Gate(dispatch.pipeline.namespace, lambda: dispatch.archive, lambda: dispatch.now, started=dispatch.now)
    gate.note(LogEnd(dispatch.now, dispatch.pipeline.log.offset_ranges()))
    assert "has not been judged" in gate.look().hold
    assert kinds(dispatch) == ["feed.shortfall"]
    dispatch.now += 2 * MINUTE
    dispatch.pipeline.send(event("somebody", 1.1))
    assert kinds(dispatch).count("player.at_risk") == 3
