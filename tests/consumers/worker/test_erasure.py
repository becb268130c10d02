"""Erasing a player by any of their ids leaves none of them."""

import json
from contextlib import closing

import pytest

from consumers.log import Entry
from consumers.log.partitioning import owning_shard
from consumers.log.reading import read_ranges
from consumers.worker.control import Traits, encode
from consumers.worker.loop import Worker
from schemas.events import guest_twin
from tests.support.pipeline import at, event, guest_event, link

IDS = ACCOUNT, PHONE, TABLET, SILENT = "account-7f3a", "phone-7f3a", "tablét-7f3a", "73737373"
DEFINITION = 'segments = ["email"]'


def traces(pipeline, redis, tmp_path):
    """The ids that are anywhere in the game's keys or in the log's files, however they are spelled."""
    redis.client.config_set("rdbcompression", "no")
    keys = redis.client.keys(pipeline.store.keys.prefix + "*")
    stored = b"".join(key + redis.client.dump(key) for key in keys)
    stored += b"".join(path.read_bytes() for path in (tmp_path / pipeline.game.name).iterdir())
    assert b"bystander" in stored
    return {each for each in IDS if each.rpartition("é")[2].encode() in stored}


def history():
    return [
        [guest_event(PHONE, 0, id=1, email=PHONE), guest_event(TABLET, 1, id=2), event("bystander", 1, id=3)],
        [event(ACCOUNT, 2, id=4, guest_id=PHONE), link(TABLET, ACCOUNT, 2), link(int(SILENT), ACCOUNT, 2)],
        [guest_event(PHONE, 3, id=5), guest_event(PHONE, 3, ""), event("bystander", 3, id=6, guest_id=TABLET)],
        [event("bystander", 4, id=7, guest_id=int(SILENT)), event("bystander", 4, "", guest_id=TABLET)],
    ]


@pytest.mark.parametrize("erased", IDS)
def test_no_id_is_left_even_in_the_events_of_an_account_that_shared_a_device(make_pipeline, redis, tmp_path, erased):
    pipeline = make_pipeline(DEFINITION, shards=3)
    for sent in history():
        pipeline.send(*sent).work()
    pipeline.log.append(
        [
            Entry(
                owning_shard(PHONE, 3),
                encode(Traits(PHONE, at(4), {"email": ACCOUNT}, "guest")),
                guest_twin(PHONE),
                "traits",
            )
        ]
    )
    assert pipeline.work().player(SILENT).segments == [(at(4), ACCOUNT)]
    assert traces(pipeline, redis, tmp_path) == set(IDS)

    def assert_gone():
        assert traces(pipeline, redis, tmp_path) == set()
        assert {name: player.events for name, player in pipeline.dump()["players"].items()} == {"bystander": 3}
        assert (pipeline.totals().players, pipeline.totals().aliases) == (1, 0)

    pipeline.erase(erased, 5).work()
    assert_gone()
    pipeline.send(*(each for sent in history() for each in sent if each.get("player_id") != "bystander")).work()
    assert_gone()
    received = pipeline.totals().counts.received
    redis.client.delete(*redis.client.keys(pipeline.store.keys.prefix + "*"))
    assert pipeline.work().totals().counts.received == received
    assert_gone()

    pipeline.send(guest_event(PHONE, 6), event(ACCOUNT, 7, guest_id=PHONE)).work()
    assert (pipeline.player(PHONE).id, pipeline.player(PHONE).events) == (ACCOUNT, 2)


@pytest.mark.parametrize("steps", range(3))
def test_an_erasure_catches_a_link_that_is_on_its_way(make_pipeline, redis, tmp_path, steps):
    pipeline = (
        make_pipeline(shards=3).send(guest_event(PHONE, 0), event("bystander", 0)).work().send(link(PHONE, ACCOUNT, 1))
    )
    with closing(Worker(pipeline.namespace.current, pipeline.log)) as worker:
        for _ in range(steps):
            worker.step(0)
    pipeline.send(guest_event(PHONE, 1)).erase(ACCOUNT, 2).send(guest_event(PHONE, 1.5)).work()
    assert (traces(pipeline, redis, tmp_path), pipeline.totals().players) == (set(), 1)


def test_the_other_account_of_a_shared_device_is_erased_alone(make_pipeline, redis, tmp_path):
    pipeline = make_pipeline(shards=2).send(event("bystander", 0, guest_id="shared"), guest_event("shared", 1)).work()
    pipeline.send(event(ACCOUNT, 2, guest_id="shared")).erase(ACCOUNT, 3).work()
    assert (traces(pipeline, redis, tmp_path), pipeline.player("shared").events) == (set(), 2)


def test_what_only_looks_like_an_erased_id_stays_in_other_players_events(make_pipeline):
    sent = event("bo", 0, guest_id="42-b") | {"properties": {"guest_id": 42, "save": '{"level": "42"}'}}
    pipeline = make_pipeline().send(event(42, 0), sent).work().erase("42", 1).work()
    [batch] = read_ranges(pipeline.log, pipeline.log.offset_ranges())
    assert json.loads(batch.records[1].value) == sent
