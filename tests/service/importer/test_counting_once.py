"""What a store holds after files whose ids overlap, restart or differ from those that it has."""

import uuid

import pytest

from consumers.jobs.checks import check_letter_case
from consumers.runtime.wall_clock import now
from consumers.store.players import key_of, read_accounts
from schemas.times import MINUTE
from service.importer.history import read_history
from service.importer.importing import import_history
from service.queries.notes import letter_case_notes
from tests.service.importer.reading import as_csv, save
from tests.support.pipeline import at, event


@pytest.fixture
def load(tmp_path):
    def load(pipeline, *rows):
        with read_history([save(tmp_path, as_csv(*rows))], pipeline.game, now()) as history:
            report = import_history(pipeline.system, history)
        assert report.applied + report.duplicate == len(rows)
        return pipeline

    return load


def numbered(minutes, first):
    return [{"id": n, "user": "p", "event": "won", "time": at(0.5) + m * MINUTE} for n, m in enumerate(minutes, first)]


def test_row_numbers_that_restart_drop_nothing_and_those_that_go_on_still_drop_copies(make_pipeline, load):
    pipeline = make_pipeline()
    for rows in (numbered(range(30), 1), numbered(range(30, 60), 1), numbered(range(30), 1)):
        load(pipeline, *rows)
    assert pipeline.player("p").events == 60
    assert load(pipeline, *numbered(range(25, 35), 26)[:5], *numbered([70], 31)).player("p").events == 61


AMPLITUDE = {"AMPLITUDE_ID": 5, "EVENT_ID": 812, "UUID": "u1", "USER_ID": "p", "EVENT_TYPE": "won"}


def test_a_numbered_row_is_a_copy_of_the_live_event_that_had_its_number(make_pipeline, load):
    pipeline = make_pipeline().send(event("p", 0.5, "won", id=1), event("p", 0.4, "won", id=2))
    assert load(pipeline, *numbered(range(3), 1)).player("p").events == 4


def test_a_guests_row_is_a_copy_of_the_live_event_that_did_not_say_it_was_a_guests(make_pipeline, load):
    pipeline = make_pipeline().send(event("g", 0.5, "won", id="a", maybe_guest=True))
    rows = [{"user_id": "", "guest_id": "g", "event": "won", "id": each, "time": at(0.5)} for each in "ab"]
    assert load(pipeline, *rows).player("g").events == 2


def test_a_warehouses_row_and_the_raw_exports_count_once(make_pipeline, load):
    pipeline = load(make_pipeline(), AMPLITUDE | {"EVENT_TIME": at(0.5)})
    assert (
        load(pipeline, {key.lower(): value for key, value in AMPLITUDE.items()} | {"time": at(0.5)}).player("p").events
        == 1
    )


UUIDS = [str(uuid.uuid5(uuid.NAMESPACE_DNS, name)) for name in "abc"]


def whom(pipeline, *ids):
    found = read_accounts(pipeline.store, [key_of(pipeline.store, each) for each in ids])
    return [(player.id, player.events) for _, player in found]


def notes_of(pipeline):
    check_letter_case(pipeline.system)
    return letter_case_notes(pipeline.store)


def test_a_uuid_in_two_letter_cases_is_one_player_who_answers_to_both(make_pipeline, load):
    both, capitals, guest = UUIDS
    pipeline = make_pipeline().send(event(both.upper(), 0.4, maybe_guest=True)).work()
    ids = [(both.upper(), ""), (both, ""), (capitals.upper(), ""), ("", guest), ("ada", guest.upper())]
    load(pipeline, *({"user_id": user, "device_id": device, "time": at(0.5)} for user, device in ids))
    assert whom(pipeline, both, both.upper(), capitals.upper(), guest) == [(both, 3)] * 2 + [
        (capitals.upper(), 1),
        ("ada", 2),
    ]
    assert (pipeline.totals().players, notes_of(pipeline)) == (3, [])


def test_live_events_in_two_letter_cases_get_a_note(make_pipeline):
    pipeline = make_pipeline(shards=3).send(event(UUIDS[0], 1), event(UUIDS[1].upper(), 1), event("ada", 1)).work()
    assert notes_of(pipeline) == []
    [note] = notes_of(pipeline.send(event(UUIDS[0].upper(), 1)).work())
    assert note.startswith("2 of 3 recent players' UUIDs are also stored in another letter case")


def test_players_who_have_lapsed_do_not_crowd_recent_ones_out_of_that_sample(make_pipeline):
    pipeline = make_pipeline().send(*(event(f"lapsed{each}", 1) for each in range(100))).tick(10)
    [note] = notes_of(pipeline.send(event(UUIDS[0], 10), event(UUIDS[0].upper(), 10)).work())
    assert note.startswith("2 of 2 recent players'")


def test_a_name_with_its_accents_written_apart_is_the_same_player(make_pipeline, load):
    ids = ["Zo\u00eb", "Zoe\u0308", "Zoe", "ZO\u00cb"]
    pipeline = load(make_pipeline(), *({"user": each, "time": at(0.5)} for each in ids))
    assert whom(pipeline, *ids) == [(ids[0], 2), (ids[0], 2), (ids[2], 1), (ids[3], 1)]
