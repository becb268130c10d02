"""Laws 1, 2, 4 and 11 as properties: state follows from the records, in any order, and each event counts once."""

from contextlib import closing

from hypothesis import given, settings
from hypothesis import strategies as st

from consumers.worker.loop import Worker
from schemas.times import DAY, HOUR
from schemas.vendors import segment
from tests.laws.reference import KINDS_OF_SESSION, LATENESS, PLAY, definition, deliver, expected, observed, on_time
from tests.support.pipeline import at, players_of


@settings(max_examples=12)
@given(events=PLAY, by=KINDS_OF_SESSION, batches=st.lists(st.integers(1, 30), min_size=1), shards=st.integers(2, 3))
def test_batches_restarts_and_shards_change_nothing(make_pipeline, events, by, batches, shards):
    arrivals = [*on_time(events), *on_time(events[:3]), (events[0]["time"], b"\xff")]
    plain = deliver(make_pipeline(definition(by)), arrivals).work()
    broken_up = deliver(make_pipeline(definition(by), shards=shards), arrivals)
    for batch in batches:
        with closing(Worker(broken_up.namespace.current, broken_up.log, batch=batch)) as short_lived:
            short_lived.step(0)
    broken_up.work(batch=7)

    assert observed(broken_up) == expected(events, by)
    assert broken_up.train().dump() == plain.train().dump()


@settings(max_examples=8)
@given(events=PLAY, by=KINDS_OF_SESSION)
def test_an_emptied_redis_is_restored_from_the_archive_with_the_same_state(make_pipeline, events, by):
    pipeline = deliver(make_pipeline(definition(by), shards=2), on_time(events)).work().train()
    before = pipeline.dump()
    assert pipeline.lose_redis().dump() == before
    assert pipeline.send(*events).work().dump()["players"] == before["players"]


@settings(max_examples=40)
@given(events=PLAY, by=KINDS_OF_SESSION, data=st.data())
def test_events_that_arrive_within_lateness_may_come_in_any_order(make_pipeline, events, by, data):
    delay = st.sampled_from([0, 1, HOUR, 2 * HOUR, 12 * HOUR, LATENESS - 1])
    late = [(each["time"] + data.draw(delay), each) for each in data.draw(st.permutations(events))]
    shuffled = deliver(make_pipeline(definition(by)), late).work()

    assert observed(shuffled) == expected(events, by)
    assert players_of(shuffled.store) == players_of(
        deliver(make_pipeline(definition(by)), on_time(events)).apply().store
    )


@settings(max_examples=20)
@given(events=PLAY, by=KINDS_OF_SESSION, data=st.data())
def test_an_event_counts_once_however_late_its_copy_comes(make_pipeline, events, by, data):
    delay = st.sampled_from([0, HOUR, DAY, 3 * DAY - HOUR, 3 * DAY, 3 * DAY + 13 * HOUR, 5 * DAY, 100 * DAY])
    copied = data.draw(st.lists(st.tuples(delay, st.sampled_from(events)), min_size=5, max_size=40))
    copies = [(each["time"] + late, each) for late, each in copied]
    pipeline = deliver(make_pipeline(definition(by)), on_time(events) + copies).work(
        batch=data.draw(st.integers(1, 50))
    )

    counts = pipeline.dump()["counts"]
    assert observed(pipeline) == expected(events, by)
    assert counts["applied"] == len(events)
    assert (counts["duplicate"], counts["rejected"]) == (len(copies), 0)


def test_an_id_need_only_be_unique_for_its_player_and_name(make_pipeline):
    same_id = [{"player_id": player, "name": name, "id": 1} for player in ("a", "b") for name in ("x", "y")]
    counts = make_pipeline().send(*same_id, *same_id).work().send(*same_id).work().totals().counts
    assert (counts.applied, counts.duplicate) == (4, 8)


def test_a_vendors_request_that_is_sent_again_hours_later_counts_once(make_pipeline):
    message = {"userId": "a", "event": "x", "messageId": "m", "timestamp": at(0.9), "sentAt": at(0.9)}
    copies = [segment.convert(message, at(received))[0].value for received in (0.9, 1.1, 3)]
    assert len({copy["time"] // DAY for copy in copies}) == 3
    assert make_pipeline().send(*copies).work().player("a").events == 1
