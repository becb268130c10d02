"""What a store holds after files whose ids overlap, restart or differ from those that it has."""

import uuid

import pytest

from consumers.runtime.wall_clock import now
from consumers.store.players import key_of, read_accounts
from schemas.times import MINUTE
from service.importer.files.history import read_history
from service.queries.letter_case import letter_case_notes
from tests.service.importer.files.reading import as_csv, save
from tests.support.pipeline import at, event


@pytest.fixture
def load(tmp_path):
    def load(pipeline, *rows):
        with read_history([save(tmp_path, as_csv(*rows))], pipeline.game, now()) as history:
            for row in history.records():
                pipeline.send(row.value)
        return pipeline.work()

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
SEGMENT = {"id": "m1", "user_id": "p", "event": "level_won", "event_text": "Level Won"}
POSTHOG = {"uuid": "u1", "event": "won", "distinct_id": "p", "properties": {"level": 2}}
PLAIN = {"user_id": "p", "device_id": "d", "event": "won", "duration": 40, "data": "{'a': 1}"}
AS_1_0_STORED_THEM = [
    ({"id": 0, "user": "p", "event": "won", "time": at(0.5)}, "won", "0"),
    (AMPLITUDE | {"EVENT_TIME": at(0.5)}, "won", "812"),
    (SEGMENT | {"timestamp": at(0.5)}, "level_won", "m1"),
    (POSTHOG | {"timestamp": at(0.5)}, "won", "d85404d9e7a37dcf-1"),
    (PLAIN | {"time": at(0.5)}, "won", "e3659d7a06f281b9-1"),
    ({"player_id": "p", "anonymous_id": "d", "time": at(0.5)}, "event", "adc20670bc1bd68e-1"),
]


@pytest.mark.parametrize(("row", "name", "event_id"), AS_1_0_STORED_THEM)
def test_a_row_that_release_1_stored_counts_once_in_either_order(row, name, event_id, make_pipeline, load):
    stored = event("p", 0.5, name, id=event_id)
    assert load(make_pipeline().send(stored), row).player("p").events == 1
    assert load(make_pipeline(), row).send(stored).work().player("p").events == 1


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


def test_a_uuid_in_two_letter_cases_is_one_player_who_answers_to_both(make_pipeline, load):
    both, capitals, guest = UUIDS
    pipeline = make_pipeline().send(event(both.upper(), 0.4, maybe_guest=True)).work()
    ids = [(both.upper(), ""), (both, ""), (capitals.upper(), ""), ("", guest), ("ada", guest.upper())]
    load(pipeline, *({"user_id": user, "device_id": device, "time": at(0.5)} for user, device in ids))
    assert whom(pipeline, both, both.upper(), capitals.upper(), guest) == [(both, 3)] * 2 + [
        (capitals.upper(), 1),
        ("ada", 2),
    ]
    assert (pipeline.totals().players, letter_case_notes(pipeline.store)) == (3, [])


def test_live_events_in_two_letter_cases_get_a_note(make_pipeline):
    pipeline = make_pipeline(shards=3).send(event(UUIDS[0], 1), event(UUIDS[1].upper(), 1), event("ada", 1)).work()
    assert letter_case_notes(pipeline.store) == []
    [note] = letter_case_notes(pipeline.send(event(UUIDS[0].upper(), 1)).work().store)
    assert note.startswith("2 of 3 recent players' UUIDs are also stored in another letter case")


def test_players_who_have_lapsed_do_not_crowd_recent_ones_out_of_that_sample(make_pipeline):
    pipeline = make_pipeline().send(*(event(f"lapsed{each}", 1) for each in range(100))).tick(10)
    [note] = letter_case_notes(pipeline.send(event(UUIDS[0], 10), event(UUIDS[0].upper(), 10)).work().store)
    assert note.startswith("2 of 2 recent players'")


def test_a_name_with_its_accents_written_apart_is_the_same_player(make_pipeline, load):
    ids = ["Zo\u00eb", "Zoe\u0308", "Zoe", "ZO\u00cb"]
    pipeline = load(make_pipeline(), *({"user": each, "time": at(0.5)} for each in ids))
    assert whom(pipeline, *ids) == [(ids[0], 2), (ids[0], 2), (ids[2], 1), (ids[3], 1)]
