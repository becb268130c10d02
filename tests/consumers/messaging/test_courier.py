from itertools import pairwise

from consumers.log.partitioning import digest
from consumers.messaging.enrolment import in_global_holdout
from consumers.store.destinations import why_waiting
from consumers.store.outbox import Outbox
from schemas.times import DAY, HOUR, SECOND
from tests.consumers.messaging.conftest import GAME
from tests.support.needs import eventually
from tests.support.pipeline import event, link


def waiting(dispatch, answer, **plan):
    dispatch.receiver.answer = answer
    trigger = dispatch.make(**{"activated": "began", "holdout": 0} | plan)
    dispatch.enter()
    return Outbox(dispatch.store, trigger.name)


def reason(dispatch):
    return why_waiting(dispatch.store, "crm", dispatch.now)


def test_retries_begin_in_seconds_repeat_the_message_and_end_after_a_day(make_dispatch):
    dispatch = make_dispatch(1, 'stale_after = "2d"')
    outbox, times = waiting(dispatch, lambda _: 500), []
    while dispatch.counts() == {"pending": 1}:
        times.append(dispatch.now)
        dispatch.deliver()
        due = dispatch.store.server.call("ZRANGE", outbox.keys[1], 0, 0, "WITHSCORES")
        dispatch.now = int(float(due[1])) if due else dispatch.now
    waits = [later - earlier for earlier, later in pairwise(times)]
    assert SECOND < waits[0] <= 2 * SECOND
    assert waits[:11] == sorted(waits[:11])
    assert max(waits) <= HOUR
    assert DAY - HOUR < sum(waits) <= DAY
    assert len({(each.id, each.body) for each in dispatch.receiver.requests}) == 1
    deliveries = dispatch.deliveries()
    assert dispatch.counts() == {"failed": 1}
    assert deliveries.last_error == "The receiver answered 500 Internal Server Error."
    assert (deliveries.recent[0].player_id, deliveries.recent[0].attempts) == ("p0", len(times))
    assert outbox.statuses([digest("p0")]) == ["failed"]


def test_retry_after_holds_every_message_for_that_destination(make_dispatch):
    dispatch = make_dispatch(1)
    waiting(dispatch, lambda _: (429, {"Retry-After": "600"}))
    dispatch.deliver().advance(1.001, event("new", 1.0005, "tutorial")).enter()
    dispatch.receiver.answer = lambda _: 200
    assert len(dispatch.deliver(after=500).receiver.requests) == 1
    assert dispatch.deliver(after=20).receiver.players() == ["new", "p0"]


def test_a_day_of_retry_after_is_cut_to_a_quarter_of_an_hour_which_is_explained_and_outlasts_a_restart(make_dispatch):
    dispatch = make_dispatch(111)
    waiting(dispatch, lambda _: (429, {"Retry-After": "86400"}))
    tried = len(dispatch.deliver().receiver.requests)
    assert "wait until 2024-01-02T00:15:00" in reason(dispatch)
    assert "429 Too Many Requests" in reason(dispatch)
    dispatch.restart()
    dispatch.receiver.answer = lambda _: 200
    assert len(dispatch.deliver(after=899).receiver.requests) == tried < 111
    assert dispatch.deliver(after=2).counts() == {"delivered": 111}
    assert reason(dispatch) is None


def test_a_410_disables_the_destination_through_a_restart_and_nobody_enters_until_it_is_enabled(make_dispatch):
    dispatch = make_dispatch(100)
    answers = iter([410])
    waiting(dispatch, lambda _: next(answers, (503, {"Retry-After": "1"})))
    tried = len(dispatch.deliver().receiver.requests)
    dispatch.restart()
    dispatch.receiver.answer = lambda _: 200
    dispatch.advance(1.1, event("new", 1.05, "tutorial")).enter().deliver()
    assert len(dispatch.receiver.requests) == tried < 100
    assert dispatch.counts() == {"failed": 1, "pending": 99}
    assert "new" not in dispatch.entered()
    assert "410 Gone" in reason(dispatch)

    dispatch.enable()
    assert dispatch.enter().deliver().counts() == {"failed": 1, "delivered": 100}


def test_a_disabled_destination_is_enabled_by_a_new_address(make_dispatch):
    dispatch = make_dispatch(1)
    waiting(dispatch, lambda _: 410)
    assert reason(dispatch.deliver())
    dispatch.receiver.url += "/moved"
    dispatch.restart()
    assert reason(dispatch.deliver()) is None


def test_a_waiting_message_is_dropped_when_an_edit_puts_its_player_in_the_global_holdout(make_dispatch):
    dispatch = make_dispatch(40)
    waiting(dispatch, lambda _: 200)
    dispatch.pipeline.restart_with(GAME + "campaigns.global_holdout = 0.5")
    game = dispatch.pipeline.namespace.refresh().game
    outside = sorted(f"p{n}" for n in range(40) if not in_global_holdout(game, digest(f"p{n}")))
    assert dispatch.deliver().receiver.players() == outside
    assert 10 < dispatch.counts()["dropped"] == 40 - len(outside)


def test_one_message_that_is_refused_or_slow_holds_up_no_other(make_dispatch):
    dispatch = make_dispatch(100)

    def answer(message):
        if message["data"]["player_id"] == slow:
            eventually(lambda: len(dispatch.receiver.requests) == 99, "the others", timeout=8)
        return 400 if message["data"]["player_id"] == refused else 200

    names = {digest(f"p{n}"): f"p{n}" for n in range(100)}
    slow, refused = (names[each.player[1]] for each in waiting(dispatch, answer).due(dispatch.now, 2, set()))
    assert dispatch.deliver().counts() == {"delivered": 99, "pending": 1}


def test_a_dead_destination_is_tried_at_a_slow_pace_until_it_is_back(make_dispatch):
    dispatch = make_dispatch(400)
    waiting(dispatch, lambda _: 503)
    assert len(dispatch.deliver().receiver.requests) < 250
    assert "keeps failing" in reason(dispatch)
    assert "503 Service Unavailable" in reason(dispatch)
    dispatch.receiver.answer = lambda _: 200
    assert dispatch.deliver(after=3).counts() == {"delivered": 400}
    assert reason(dispatch) is None


def test_a_waiting_message_is_dropped_when_its_player_returns_or_is_erased_even_in_a_pause(make_dispatch):
    dispatch = make_dispatch(4)
    outbox = waiting(dispatch, lambda _: 200)
    dispatch.pause()
    dispatch.pipeline.erase("p1", 1.05).erase("p2", 1.05)
    dispatch.advance(1.1, event("p0", 1.05), event("p2", 1.08)).deliver()
    assert dispatch.counts() == {"dropped": 3, "pending": 1}
    assert {each.player_id for each in dispatch.deliveries().recent} <= {"p0", "p2", None}
    assert outbox.statuses([digest("p0"), digest("p3")]) == ["dropped", "pending"]
    assert dispatch.group("treated") == ["p0", "p3"]
    assert dispatch.advance(2.1).deliver().counts() == {"dropped": 3, "failed": 1}
    assert not dispatch.receiver.requests


def test_a_waiting_message_follows_a_link_unless_that_joins_the_two_groups(make_dispatch):
    dispatch = make_dispatch(40)
    waiting(dispatch, lambda _: 200, holdout=0.5)
    (mixed, moved, *others), held = dispatch.group("treated"), dispatch.group("holdout")[0]
    links = link(mixed, held, 1), link(moved, "acct", 1)
    assert dispatch.advance(1.1, *links).deliver().receiver.players() == sorted([*others, "acct"])
    assert dispatch.counts()["dropped"] == 1
