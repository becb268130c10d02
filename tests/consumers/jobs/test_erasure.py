"""Erasing a player by any of their ids leaves none of them, and takes nobody else."""

import json
import subprocess
from contextlib import closing

import pytest

from consumers.jobs import archiver as archiver_module
from consumers.jobs import staging
from consumers.log import Entry
from consumers.log.partitioning import owning_shard
from consumers.log.reading import read_ranges
from consumers.worker.control import RejectionRecord, Traits, encode
from consumers.worker.loop import Worker
from tests.support.needs import eventually
from tests.support.pipeline import at, event, guest_event, link

IDS = ACCOUNT, PHONE, TABLET, SILENT = "account-7f3a", "phone-7f3a", "tablét-7f3a", "73737373"
DEFINITION = 'segments = ["email"]'


def traces(pipeline, redis):
    """The ids that are anywhere in the game's keys or in the log's files or the archive, however they are spelled."""
    redis.client.config_set("rdbcompression", "no")
    keys = redis.client.keys(pipeline.store.keys.prefix + "*")
    stored = b"".join(key + redis.client.dump(key) for key in keys)
    # Read by another process: closing a file here would drop the locks that SQLite holds on it.
    stored += subprocess.run(["cat", *pipeline.log.folder.iterdir()], capture_output=True, check=True).stdout
    with pipeline.system.archive.read() as reading:
        stored += str(reading.db.execute("SELECT player_id, guest_id, properties FROM events").fetchall()).encode()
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
def test_no_id_is_left_even_in_the_events_of_an_account_that_shared_a_device(make_pipeline, redis, erased):
    pipeline = make_pipeline(DEFINITION, shards=3)
    for sent in history():
        pipeline.send(*sent).work()
    pipeline.log.append(
        [Entry(owning_shard(PHONE, 3), encode(Traits(PHONE, at(4), {"email": ACCOUNT}, "guest")), PHONE, "traits")]
    )
    assert pipeline.work().player(SILENT).segments == [(at(4), ACCOUNT)]
    assert traces(pipeline, redis) == set(IDS)

    def assert_gone():
        assert traces(pipeline, redis) == set()
        assert {name: player.events for name, player in pipeline.dump()["players"].items()} == {"bystander": 3}
        assert (pipeline.totals().players, pipeline.totals().aliases) == (1, 0)

    pipeline.erase(erased, 5).work()
    assert_gone()
    pipeline.send(*(each for sent in history() for each in sent if each.get("player_id") != "bystander")).work()
    assert_gone()
    received = pipeline.totals().counts.received
    assert pipeline.rebuild().work().totals().counts.received == received
    assert_gone()

    pipeline.send(guest_event(PHONE, 6), event(ACCOUNT, 7, guest_id=PHONE)).work()
    assert (pipeline.player(PHONE).id, pipeline.player(PHONE).events) == (ACCOUNT, 2)


@pytest.mark.parametrize("steps", range(3))
def test_an_erasure_catches_a_link_that_is_on_its_way(make_pipeline, redis, steps):
    pipeline = (
        make_pipeline(shards=3).send(guest_event(PHONE, 0), event("bystander", 0)).work().send(link(PHONE, ACCOUNT, 1))
    )
    with closing(Worker(pipeline.namespace.current, pipeline.log)) as worker:
        for _ in range(steps):
            worker.step(0)
    pipeline.send(guest_event(PHONE, 1)).erase(ACCOUNT, 2).send(guest_event(PHONE, 1.5)).work()
    assert (traces(pipeline, redis), pipeline.totals().players) == (set(), 1)


def test_the_other_account_of_a_shared_device_is_erased_alone(make_pipeline, redis):
    pipeline = make_pipeline(shards=2).send(event("bystander", 0, guest_id="shared"), guest_event("shared", 1)).work()
    pipeline.send(event(ACCOUNT, 2, guest_id="shared")).erase(ACCOUNT, 3).work()
    assert (traces(pipeline, redis), pipeline.player("shared").events) == (set(), 2)


def test_what_only_looks_like_an_erased_id_stays_in_other_players_events(make_pipeline):
    sent = event("bo", 0, guest_id="42-b") | {"properties": {"guest_id": 42, "save": '{"level": "42"}'}}
    pipeline = make_pipeline().send(event(42, 0), sent).work().erase("42", 1).work()
    [batch] = read_ranges(pipeline.log, pipeline.log.offset_ranges())
    assert json.loads(batch.records[1].value) == sent


@pytest.mark.parametrize("worker", ["up", "down", "behind"])
@pytest.mark.parametrize("erased", [PHONE, ACCOUNT])
def test_a_link_that_is_followed_at_once_by_an_erasure_takes_both_ids(make_pipeline, redis, worker, erased):
    pipeline = make_pipeline(shards=3).send(guest_event(PHONE, 0), event(ACCOUNT, 0), event("bystander", 0)).work()
    pipeline.send(link(PHONE, ACCOUNT, 1))
    if worker == "up":
        pipeline.apply()
    pipeline.erase(erased, 2)
    if worker == "down":
        pipeline.archive()
    assert (traces(pipeline.work(), redis), pipeline.totals().players) == (set(), 1)


def test_a_link_an_erasure_of_the_account_and_a_rebuild_leave_no_guest(make_pipeline, redis):
    pipeline = make_pipeline(shards=3).send(event("bystander", 0), *(guest_event(f"g{n}", 0) for n in range(10))).work()
    for number in range(10):
        pipeline.send(link(f"g{number}", f"a{number}", 1)).erase(f"a{number}", 2)
    assert set(pipeline.rebuild().dump()["players"]) == {"bystander"}


def test_a_link_that_is_dated_before_an_erasure_and_arrives_after_it_takes_the_guest(make_pipeline, redis):
    pipeline = make_pipeline(shards=3).send(guest_event(PHONE, 0), event(ACCOUNT, 0), event("bystander", 0))
    pipeline.erase(ACCOUNT, 2).work().send(link(PHONE, ACCOUNT, 1)).work()
    assert (traces(pipeline, redis), pipeline.totals().players) == (set(), 1)


def test_a_worker_that_is_behind_spares_the_twin_of_an_account_that_it_never_saw(make_pipeline):
    pipeline = make_pipeline(shards=3).send(guest_event("7", 0)).work()
    pipeline.send(event("7", 1)).erase("7", 2).archive().work()
    assert (pipeline.player("7"), pipeline.player("~guest:7").events) == (None, 1)


def test_a_player_who_returns_at_once_keeps_the_new_play(make_pipeline):
    pipeline = make_pipeline().send(event("ada", 0)).erase("ada", 1).send(event("ada", 2)).work()
    assert (pipeline.player("ada").events, pipeline.rebuild().player("ada").events) == (1, 1)


PLAY = [guest_event("phone", 0), guest_event("tablet", 0), event("ada", 0), event("bo", 0)]
EVERYONE = {"~guest:phone", "~guest:tablet", "ada", "bo"}


@pytest.mark.parametrize("way", ["send", "load"])
@pytest.mark.parametrize("claims_first", [True, False])
def test_an_account_takes_the_guests_that_it_claimed_unless_they_are_anothers(make_rig, way, claims_first):
    rig = make_rig().send(*PLAY, guest_event("later", 0)).drain()
    claims = link("phone", "ada", 1), link("phone", "bo", 2), link("tablet", "bo", 1), link("tablet", "ada", 2)
    if claims_first:
        getattr(rig, way)(*claims).erase("ada", 3).drain()
    else:
        getattr(rig.erase("ada", 3).drain(), way)(*claims)
    getattr(rig, way)(link("later", "ada", 4))
    assert rig.drain().senders() == {"bo", "~guest:tablet", "~guest:later"}


def test_a_guest_takes_its_account_and_that_accounts_other_guests_but_no_stranger(make_rig):
    rig = make_rig().send(*PLAY, link("phone", "ada", 1), link("tablet", "ada", 1), link("phone", "bo", 2))
    assert rig.erase("phone", 3).drain().senders() == {"bo"}
    assert rig.erase("phone", 4).drain().senders() == {"bo"}


@pytest.mark.parametrize("read_together", [True, False])
def test_a_claim_that_arrives_after_a_guests_erasure_erases_no_account(make_rig, read_together):
    rig = make_rig().send(*PLAY, link("phone", "ada", 2)).erase("phone", 3)
    if not read_together:
        rig.drain()
    rig.send(link("phone", "bo", 1), event("bo", 1, guest_id="phone")).drain()
    assert rig.senders() == {"bo", "~guest:tablet"}
    assert b"phone" not in rig.log_bytes()


def test_an_erasure_waits_for_a_link_that_lies_far_back_in_another_partition(make_rig, monkeypatch):
    monkeypatch.setattr(archiver_module, "_POLL_RECORDS", 9)
    monkeypatch.setattr(staging, "COMMIT_ROWS", 9)
    assert owning_shard("ada", 3) != owning_shard("cy", 3)
    rig = make_rig().send(*PLAY, link("phone", "ada", 1)).drain()
    rig.send(*[event("cy", 0)] * 30, link("phone", "cy", 2)).accept("phone", "cy", 2).erase("ada", 3)
    with rig.archiver() as archiver:
        eventually(lambda: archiver.step(0) is None or rig.archive.last_erasure(), "the tombstone")
    assert rig.senders() == EVERYONE - {"ada"} | {"cy"}


def test_erasures_that_are_read_together_each_take_the_guest_of_their_own_time(make_rig):
    rig = make_rig().send(*PLAY, link("phone", "ada", 1)).erase("ada", 2)
    rig.send(guest_event("phone", 3), link("phone", "bo", 4)).erase("bo", 5)
    assert rig.drain().senders() == {"~guest:tablet"}


def test_a_link_that_follows_an_erasure_does_not_save_the_guests_earlier_play(make_rig):
    rig = make_rig().send(*PLAY, link("phone", "ada", 1)).erase("ada", 2)
    rig.send(link("phone", "bo", 3)).accept("phone", "bo", 3)
    assert (rig.drain().senders(), rig.links("phone", "bo")) == ({"bo", "~guest:tablet"}, [("phone", "bo")])


@pytest.mark.parametrize("read_together", [True, False])
def test_what_follows_an_erasure_is_rejected_however_soon_it_comes(make_rig, read_together):
    rig = make_rig().send(*PLAY).erase("ada", 2).erase("~guest:tablet", 2)
    if not read_together:
        rig.drain()
    rig.send(event("ada", 1, guest_id="phone"), guest_event("tablet", 1), event("ada", 3)).drain()
    assert (rig.published().applied, rig.published().rejected) == (5, {"erased": 2})
    assert (rig.senders(), b"phone" in rig.log_bytes()) == ({"ada", "bo"}, False)


def test_an_account_and_its_twin_are_erased_apart_however_often(make_rig):
    rig = make_rig().send(event("7", 0, note="account"), guest_event("7", 0, note="guest"), event("8", 0))
    rig.send(guest_event("8", 0), link("8", "ada", 1)).erase("7", 2).erase("ada", 2).drain().erase("7", 3).drain()
    assert rig.senders() == {"~guest:7", "8"}
    assert (b'"account"}' in rig.log_bytes(), b'"guest"}' in rig.log_bytes()) == (False, True)
    assert rig.erase("~guest:7", 4).erase("~guest:8", 4).drain().senders() == {"8"}


def test_an_account_that_is_imported_later_is_not_taken_for_an_erased_guest_of_its_spelling(make_rig):
    rig = make_rig().send(guest_event("7", 0), link("7", "ada", 1)).erase("ada", 2).drain()
    rig.load(event("7", 0), guest_event("7", 0), event("7", 0, maybe_guest=True))
    assert rig.query("SELECT player_id, maybe_guest FROM events") == [("7", False)]


def test_an_event_that_a_fast_clock_dated_after_the_erasure_goes_too(make_rig):
    rig = make_rig().send(event("ada", 2.01), event("bo", 0)).erase("ada", 2).drain()
    assert rig.send(event("ada", 2.01)).drain().senders() == {"bo"}


def test_a_link_whose_claim_is_no_longer_archived_still_joins_its_ids(make_rig):
    rig = make_rig().send(*PLAY, event("tablet", 0)).accept("phone", "ada", 1).accept("tablet", "ada", 1, twin=True)
    assert rig.drain().erase("phone", 2).drain().senders() == {"bo", "tablet"}


def test_rejections_about_an_erased_player_stay_counted_and_lose_their_text(make_rig):
    bad = [event("ada", 0, ""), event("bo", 0, "", guest_id="phone"), event("bo", 0, "", note="kept")]
    logged = [RejectionRecord("invalid_field", "", json.dumps(each), each["player_id"]).entry(3) for each in bad]
    rig = make_rig().send(link("phone", "ada", 0))
    rig.log.append(logged)
    rig.drain().erase("ada", 1).drain()
    assert [json.loads(kept.text) for kept in rig.rejections()] == bad[2:]
    rig.log.append(logged[:2])
    rig.send(event("ada", 0)).drain()
    assert sorted((kept.code, kept.text) for kept in rig.rejections()[:3]) == [
        ("erased", ""),
        *[("invalid_field", "")] * 2,
    ]
    assert rig.published().rejected == {"invalid_field": 5, "erased": 1}
    assert (b"phone" in rig.log_bytes(), b'"ada' in rig.log_bytes()) == (False, False)
