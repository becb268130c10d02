"""Laws 1, 2, 4 and 11 as properties: state follows from the records, in any order, and each event counts once."""

from contextlib import closing
from random import Random

from consumers.worker.loop import Worker
from schemas.times import DAY, HOUR
from schemas.vendors import segment
from tests.laws.reference import (
    KINDS_OF_SESSION,
    LATENESS,
    definition,
    deliver,
    expected,
    observed,
    on_time,
    random_play,
)
from tests.support.pipeline import at, players_of


@KINDS_OF_SESSION
def test_batches_restarts_and_shards_change_nothing(make_pipeline, by):
    random = Random(1)
    events = random_play(random, 60)
    arrivals = [*on_time(events), *on_time(events[:3]), (events[0]["time"], b"\xff")]
    plain = deliver(make_pipeline(definition(by)), arrivals).work()
    broken_up = deliver(make_pipeline(definition(by), shards=3), arrivals)
    for _ in range(20):
        with closing(Worker(broken_up.namespace.current, broken_up.log, batch=random.randint(1, 30))) as short_lived:
            short_lived.step(0)
    broken_up.work(batch=7)

    assert observed(broken_up) == expected(events, by)
    assert broken_up.train().dump() == plain.train().dump()


@KINDS_OF_SESSION
def test_an_emptied_redis_is_restored_from_the_archive_with_the_same_state(make_pipeline, by):
    events = random_play(Random(2), 60)
    pipeline = deliver(make_pipeline(definition(by), shards=2), on_time(events)).work().train()
    before = pipeline.dump()
    assert before["learned"].version
    assert pipeline.lose_redis().dump() == before
    assert pipeline.send(*events).work().dump()["players"] == before["players"]


@KINDS_OF_SESSION
def test_events_that_arrive_within_lateness_may_come_in_any_order(make_pipeline, by):
    random, delays = Random(3), [0, 1, HOUR, 2 * HOUR, 12 * HOUR, LATENESS - 1]
    events = random_play(random, 200)
    late = [(each["time"] + random.choice(delays), each) for each in random.sample(events, len(events))]
    shuffled, in_order = (deliver(make_pipeline(definition(by)), each) for each in (late, on_time(events)))

    assert observed(shuffled.work()) == expected(events, by)
    assert players_of(shuffled.store) == players_of(in_order.apply().store)


@KINDS_OF_SESSION
def test_an_event_counts_once_however_late_its_copy_comes(make_pipeline, by):
    random = Random(4)
    delays = [0, HOUR, DAY, 3 * DAY - HOUR, 3 * DAY, 3 * DAY + 13 * HOUR, 5 * DAY, 100 * DAY]
    events = random_play(random, 80)
    copies = [(each["time"] + random.choice(delays), each) for each in random.choices(events, k=800)]
    pipeline = deliver(make_pipeline(definition(by)), on_time(events) + copies).work(batch=37)

    counts = pipeline.totals().counts
    assert observed(pipeline) == expected(events, by)
    assert (counts.applied, counts.duplicate, counts.rejected) == (len(events), len(copies), 0)


def test_an_id_need_only_be_unique_for_its_player_and_name(make_pipeline):
    same_id = [{"player_id": player, "name": name, "id": 1} for player in ("a", "b") for name in ("x", "y")]
    counts = make_pipeline().send(*same_id, *same_id).work().send(*same_id).work().totals().counts
    assert (counts.applied, counts.duplicate) == (4, 8)


def test_a_vendors_request_that_is_sent_again_hours_later_counts_once(make_pipeline):
    message = {"userId": "a", "event": "x", "messageId": "m", "timestamp": at(0.9), "sentAt": at(0.9)}
    copies = [segment.convert(message, at(received))[0].value for received in (0.9, 1.1, 3)]
    assert len({copy["time"] // DAY for copy in copies}) == 3
    assert make_pipeline().send(*copies).work().player("a").events == 1
