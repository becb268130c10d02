"""A guest and an account who only share a spelling are two players, live, in imports and in rebuilds."""

import random
import tarfile

import pytest

from consumers.jobs import rebuild
from consumers.log import Entry
from consumers.log.partitioning import digest
from consumers.log.reading import read_ranges
from consumers.runtime.wall_clock import now
from consumers.store.players import digests_of
from consumers.worker.control import Traits, encode
from schemas.events import guest_twin
from service.importer.history import read_history
from service.importer.importing import import_history, rebuild_from_files
from tests.formats.freeze import DAYS, HERE
from tests.service.importer.reading import as_csv, json_lines, save
from tests.support.guests import load
from tests.support.pipeline import at, event, guest_event, in_doubt, link, players_of

TWIN = guest_twin("17")


@pytest.fixture(autouse=True)
def no_process_to_wait_for(monkeypatch):
    monkeypatch.setattr(rebuild, "HANDOVER", 0)


def events_of(pipeline):
    return {name: player.events for name, player in players_of(pipeline.store).items()}


def serial_table(size, seed):
    """Account n plays once on device `devices[n]`, after that device's guest has played n % 3 + 1 times."""
    chance = random.Random(seed)
    devices, rows = chance.sample(range(size), size), []
    for account, device in enumerate(devices):
        rows += [guest_event(device, chance.random(), id=number) for number in range(account % 3 + 1)]
        rows.append(event(account, 1 + chance.random(), id=0, guest_id=device))
    return chance.sample(rows, len(rows)), {str(account): account % 3 + 2 for account in range(size)}, devices


@pytest.mark.parametrize("seed", range(4))
def test_serial_numbers_in_both_fields_merge_no_accounts_in_any_order(make_pipeline, seed):
    rows, wanted, devices = serial_table(30, seed)
    pipeline, step = make_pipeline(shards=3), [1000, 20, 7, 3][seed]
    for start in range(0, len(rows), step):
        pipeline.send(*rows[start : start + step]).apply()
    pipeline.work()
    for check in (lambda: pipeline, pipeline.lose_redis, pipeline.rebuild):
        assert events_of(check()) == wanted
        assert pipeline.dump()["ids"] == (30, 0, 0)
        for account, device in enumerate(devices):
            twin = guest_twin(str(device))
            assert digests_of(pipeline.player(twin)) == [digest(str(account)), digest(twin)]


def test_a_table_with_serial_numbers_in_user_id_and_device_id_keeps_every_account(make_pipeline, tmp_path):
    rows, wanted, _ = serial_table(200, 1)
    table = [{"user_id": row.get("player_id"), "device_id": row["guest_id"], "time": row["time"]} for row in rows]
    pipeline = make_pipeline(shards=2)
    with read_history([save(tmp_path, as_csv(*table))], pipeline.game, now()) as history:
        assert history.players == 200
        import_history(pipeline.system, history)
    assert events_of(pipeline) == wanted


def test_a_file_of_devices_alone_is_linked_by_a_later_login(make_pipeline, tmp_path):
    pipeline = make_pipeline()
    with read_history([save(tmp_path, as_csv({"device_id": "pad", "time": at(0)}))], pipeline.game, now()) as history:
        import_history(pipeline.system, history)
    assert events_of(pipeline.send(link("pad", "ann", 1)).work()) == {"ann": 1}


@pytest.mark.parametrize("guest_first", [True, False])
def test_the_account_has_the_plain_id_whichever_came_first(make_pipeline, guest_first):
    sent = [[guest_event(17, 0), guest_event(17, 1)], [event(17, 2)]]
    pipeline, apart = make_pipeline(shards=2), make_pipeline()
    for part in sent if guest_first else reversed(sent):
        pipeline.send(*part).work()
    assert events_of(pipeline.tick(30).work()) == {"17": 1, TWIN: 2}
    apart.send(event("a", 0), event("a", 1), event("b", 2)).tick(30).work()
    assert pipeline.dump()["totals"] == apart.dump()["totals"]


def test_traits_go_to_the_guest_or_to_the_account_as_they_were_sent(make_pipeline):
    pipeline = make_pipeline('segments = ["plan"]').send(event(17, 0), guest_event(17, 0))
    for role in ("guest", "account"):
        pipeline.log.append([Entry(0, encode(Traits("17", at(1), {"plan": role}, role)), kind="traits")])
    assert [pipeline.work().player(each).segments[0][1] for each in (TWIN, "17")] == ["guest", "account"]


def test_a_link_cannot_take_an_established_account(make_pipeline):
    pipeline = make_pipeline(shards=3).send(event("p10", 0), event("p12", 0)).work()
    pipeline.send(link("p10", "p12", 1)).work().send(event("p10", 2)).work()
    for _ in range(2):
        assert (events_of(pipeline), pipeline.dump()["ids"]) == ({"p10": 2, "p12": 1}, (0, 1, 0))
        pipeline.rebuild()
    pipeline.send(guest_event("p10", 3)).work()
    assert (events_of(pipeline), pipeline.dump()["ids"]) == ({"p10": 2, "p12": 2}, (1, 0, 0))


def test_an_event_with_one_spelling_in_both_fields_links_that_guest_to_that_account(make_pipeline):
    pipeline = make_pipeline().send(guest_event(17, 0), event(17, 1, guest_id=17)).work()
    assert events_of(pipeline.send(guest_event(17, 2)).work()) == {"17": 3}
    assert events_of(pipeline.rebuild()) == {"17": 3}


def test_an_id_that_may_be_a_guests_links_unless_it_is_also_sent_as_an_account(make_pipeline):
    pipeline = make_pipeline(shards=2).send(*in_doubt(event("pad", 0), event("bo", 0)), event("bo", 1)).work()
    pipeline.send(link("pad", "ann", 2), link("bo", "ann", 2)).work()
    assert events_of(pipeline) == events_of(pipeline.rebuild()) == {"ann": 1, "bo": 2}


@pytest.mark.parametrize(
    ("erased", "left", "gone"),
    [("17", {"ann": 2}, b"of-17"), (TWIN, {"17": 1}, b"of-guest"), ("ann", {"17": 1}, b"of-guest")],
)
@pytest.mark.parametrize("shards", [1, 3])
def test_an_erasure_spares_the_stranger_with_the_same_spelling(make_pipeline, shards, erased, left, gone):
    sent = [guest_event(17, 0, "of-guest", id=1), event("ann", 1, id=2, guest_id=17), event(17, 2, "of-17", id=3)]
    pipeline = make_pipeline(shards=shards)
    for each in sent:
        pipeline.send(each).work()
    assert events_of(pipeline.erase(erased, 5).work()) == left
    batches = read_ranges(pipeline.log, pipeline.log.offset_ranges())
    logged = b"".join(record.value for batch in batches for record in batch.records)
    assert [name for name in (b"of-17", b"of-guest") if name not in logged] == [gone]
    assert events_of(pipeline.lose_redis()) == left
    assert events_of(pipeline.rebuild()) == left
    assert events_of(pipeline.send(*sent).work()) == left
    load(pipeline, sent)
    assert events_of(pipeline) == left


@pytest.mark.parametrize(("erased", "left"), [("17", {"ann": 2}), ("ann", {"17": 1})])
def test_a_rebuild_erases_the_right_namesake_from_a_log_that_cannot_be_rewritten(
    make_pipeline, monkeypatch, erased, left
):
    pipeline = make_pipeline(shards=2)
    for method in ("redact", "rewrite"):
        monkeypatch.setattr(pipeline.log, method, lambda *_: None)
    pipeline.send(guest_event(17, 0), event("ann", 1, guest_id=17), event(17, 2)).work().erase(erased, 5).work()
    assert events_of(pipeline) == events_of(pipeline.rebuild()) == left


def test_erasing_a_guest_refuses_nothing_of_an_account_that_is_first_seen_later(make_pipeline):
    pipeline = make_pipeline(shards=2).send(guest_event(17, 0), event("ann", 1, guest_id=17)).work()
    pipeline.erase("ann", 5).work().send(event(17, 2), guest_event(17, 3)).work()
    assert events_of(pipeline) == events_of(pipeline.rebuild()) == {"17": 1}


def test_a_rebuild_from_an_export_joins_a_uuid_that_was_sent_live_in_two_letter_cases(make_pipeline, tmp_path):
    uuid = "4f3f2898-69e3-5a0d-820a-c4e87987dbce"
    rows = [event(uuid, 0), event(uuid.upper(), 1)]
    pipeline = make_pipeline(shards=2).send(*rows).work()
    assert len(events_of(pipeline)) == 2
    with read_history([save(tmp_path, json_lines(*rows))], pipeline.game, now()) as history:
        rebuild_from_files(pipeline.system, history, cut=at(3))
    assert events_of(pipeline) == {uuid: 2}


@pytest.mark.parametrize("version", [1, 2])
def test_a_player_of_a_released_store_can_be_linked_as_a_guest(serve, tmp_path, version):
    with tarfile.open(HERE / f"format-{version}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    service = serve(cwd=tmp_path)
    before = service.read("/v1/players/p40")["events"]
    service.publish(link("p40", "newcomer", DAYS))
    linked = service.read("/v1/players/p40")
    assert (linked["player_id"], linked["events"]) == ("newcomer", before)


def test_the_twin_answers_and_is_erased_under_its_own_id_which_no_sender_may_use(serve, tmp_path):
    service = serve(cwd=tmp_path)
    service.post("/v1/events", json=event(TWIN, 1))
    status = service.publish(guest_event(17, 0), guest_event(17, 1), event(17, 1))
    assert (status["players"], status["rejected_by_reason"]) == (2, {"invalid_field": 1})
    assert [service.read(f"/v1/players/{each}")["events"] for each in ("17", TWIN)] == [1, 2]
    assert service.delete(f"/v1/players/{TWIN}").json()["player_id"] == TWIN
    assert service.drained()["players"] == 1
    assert [service.get(f"/v1/players/{each}").status_code for each in ("17", TWIN)] == [200, 404]
