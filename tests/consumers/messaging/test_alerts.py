from consumers.jobs.clock import Clock
from consumers.models.analytics.alarm import RetentionFall, RetentionWatch
from consumers.players.timeline import Gap
from consumers.store.alarms import save_watch
from schemas.times import DAY
from tests.support.pipeline import at, event


def sent(dispatch, kind):
    dispatch.enter().deliver()
    return [each.message["data"] for each in dispatch.receiver.requests if each.message["type"] == kind]


def test_an_alarm_is_sent_once_even_on_a_stale_feed_and_one_that_is_long_over_is_not(make_dispatch):
    dispatch, today = make_dispatch(1), at(1) // DAY
    old = RetentionFall("", today - 40, today - 30, at(-35), 10, 50.0, ended=True)
    new = RetentionFall("platform:ios", today - 2, today, at(1), 60, 100.0)
    dispatch.store.server.call(*save_watch(dispatch.store, RetentionWatch(falls=[old, new])))
    dispatch.now += DAY
    [alarm] = sent(dispatch, "retention.alarm")
    assert (alarm["segment"], alarm["observed"], alarm["expected"]) == ("platform:ios", 60, 100)
    assert "40% fewer sessions" in alarm["message"]
    new.since += 1  # as a rebuild may find
    dispatch.store.server.call(*save_watch(dispatch.store, RetentionWatch(falls=[new])))
    dispatch.restart()
    assert sent(dispatch, "retention.alarm") == [alarm]


def test_a_gap_is_sent_once_though_its_start_moves_and_a_declared_one_is_not(make_dispatch):
    dispatch, declared = make_dispatch(1), Gap(at(0.6), at(0.7), cause="declared")
    [gap] = sent(dispatch.advance(1.2, gaps=[declared, Gap(at(1), expected=90, observed=1)]), "feed.gap")
    assert (gap["from"], gap["to"], gap["segment"], gap["expected"]) == ("2024-01-02T00:00:00Z", None, None, 90)
    assert "Check the sender" in gap["message"]
    assert sent(dispatch.advance(1.28, gaps=[Gap(at(1))]), "feed.gap") == [gap]
    shrunk = Gap(at(1.22), at(1.29))
    assert sent(dispatch.advance(1.3, gaps=[shrunk]), "feed.gap") == [gap]
    later = sent(dispatch.advance(1.5, gaps=[shrunk, Gap(at(1.4), segment=0, value="ios")]), "feed.gap")
    assert [each["segment"] for each in later] == [None, "platform:ios"]


def test_one_stray_event_in_an_outage_releases_no_message_and_the_clock_reports_the_gap(make_dispatch):
    dispatch = make_dispatch(30)
    dispatch.make(activated="began", holdout=0)
    dispatch.now = at(6)
    dispatch.pipeline.send(event("tester", 6)).work()
    assert dispatch.enter().entered() == []
    assert Clock(dispatch.pipeline.system, 1, lambda: dispatch.now).step()
    dispatch.pipeline.work()
    [gap] = sent(dispatch, "feed.gap")
    assert (gap["cause"], gap["to"], gap["from"][:10]) == ("silence", None, "2024-01-02")
    assert (dispatch.entered(), len(dispatch.receiver.requests)) == ([], 1)
