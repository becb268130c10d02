"""A day's ids are spread over more buckets as they come, and none is lost or kept twice on the way."""

import random

import pytest

from schemas.times import DAY
from tests.support.pipeline import START, event, players_of


@pytest.mark.parametrize("batch", [7, 150, 20_000])
def test_copies_count_once_while_the_buckets_split(make_pipeline, redis, batch):
    pipeline, dice, sent = make_pipeline(), random.Random(batch), []
    for size in (1, 80, 2500, 30, 1200):
        sent += [event(f"p{dice.randrange(50)}", 0.5, id=len(sent) + number) for number in range(size)]
        pipeline.send(*sent[-size:], *dice.choices(sent, k=40)).apply(batch=batch)
    counts = pipeline.send(*sent).work().totals().counts

    buckets = redis.client.hvals(pipeline.store.shard_keys[0].ids(START // DAY))
    assert (counts.applied, counts.duplicate) == (len(sent), len(sent) + 5 * 40)
    assert sum(player.events for player in players_of(pipeline.store).values()) == len(sent)
    assert sum(map(len, buckets)) == 8 * len(sent)
    assert max(map(len, buckets)) < 8 * 256


def test_a_copy_whose_time_moved_past_midnight_counts_once(make_pipeline):
    pipeline = make_pipeline()
    pipeline.send(*(event("p", 0.999, id=n) for n in range(200)), *(event("p", 1.5, id=-n - 1) for n in range(90)))
    counts = pipeline.work().send(*(event("p", 1.001, id=n) for n in range(201))).work().totals().counts
    assert (counts.applied, counts.duplicate) == (291, 200)
    assert pipeline.player("p").events == 291


def test_a_rebuild_hands_the_workers_the_ids_of_recent_events(make_pipeline):
    sent = [event(f"p{number % 50}", number % 3 + 0.5, id=number) for number in range(3000)]
    pipeline = make_pipeline(shards=2).send(*sent[:2000]).tick(3).work().rebuild()
    players = players_of(pipeline.send(*sent).apply().send(*sent).apply().store)
    assert sum(player.events for player in players.values()) == len(sent)
