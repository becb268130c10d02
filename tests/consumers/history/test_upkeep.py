"""Stored parts follow the archive through new batches, links, erasures, removals and changes of definition."""

import csv
import gzip
from concurrent.futures import ThreadPoolExecutor
from random import Random

import numpy as np
import pytest

from consumers.archive import Archive, Removal, Tombstone, engine
from consumers.history import open_history, update_parts, upkeep
from consumers.history.players import recent_event_ids
from consumers.history.sessions import player_chunks, players_ending_in, read_sessions
from consumers.log.partitioning import digest, player_key
from consumers.players.player import SentAs
from schemas import limits
from schemas.events import guest_twin
from schemas.game import Game, parse_game
from schemas.times import DAY, HOUR, MINUTE, SECOND
from tests.consumers.history.random_games import START, random_game, random_records
from tests.consumers.history.reference import Reference, archive_links, archive_records, erase, rebuilt_players
from tests.support.needs import real_data

GAME = Game(segments=("country",))


@pytest.fixture
def archive(tmp_path):
    return Archive.open(tmp_path, "game", create=True)


def play(time, **fields):
    return {"name": "play", "time": START + time} | fields


def players_of(archive, game=GAME, fold_until=0):
    with open_history(archive, game) as history:
        return rebuilt_players(history, fold_until)


def stored(archive, columns="count(*)"):
    """Read the files of the only table of parts."""
    [name] = archive.table_names("session_parts")
    with archive.read() as reading:
        reading.attach(archive.find_table(name), "stored")
        return reading.db.execute(f"SELECT {columns} FROM stored ORDER BY ALL").fetchall()


def test_events_that_are_large_once_parsed_do_not_exhaust_the_memory_of_a_query(archive, monkeypatch):
    game = parse_game('features.score = { mean = "score" }')
    swollen = {"score": 3, "padding": [0] * 100_000}
    archive_records(archive, [play(n, player_id="ann", id=str(n), properties=swollen) for n in range(100)])
    monkeypatch.setattr(engine, "MEMORY_LIMIT", "200MB")
    with open_history(archive, game) as history:
        assert history.db.execute("SELECT sum(events) FROM parts").fetchall() == [(100,)]


def test_an_empty_archive_has_no_players(archive):
    assert not update_parts(archive, GAME)
    assert players_of(archive) == {}


def test_reading_writes_nothing_and_misses_nothing(archive):
    archive_records(archive, [play(0, player_id="a")])
    assert players_of(archive)["a"].events == 1
    assert archive.table_names("session_parts") == []
    assert update_parts(archive, GAME)
    assert not update_parts(archive, GAME)
    archive_records(archive, [play(MINUTE, player_id="a")])
    assert [session.size for session in players_of(archive)["a"].open] == [2]
    assert stored(archive, "events") == [(1,)]


def test_fragments_are_merged_into_one_part(archive, monkeypatch):
    monkeypatch.setattr(upkeep, "FEWEST_FRAGMENTS", 2)
    for minute in range(4):
        archive_records(archive, [play(minute * 25 * MINUTE, player_id="a")])
        update_parts(archive, GAME)
    assert stored(archive, "events, hour_ends") == [(4, [START + 50 * MINUTE, START + 75 * MINUTE])]


def test_racing_updates_store_each_part_once(archive):
    archive_records(archive, [play(day * DAY, player_id="a") for day in range(5)])
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: update_parts(Archive.open(archive.location, "game"), GAME), range(3)))
    assert stored(archive, "sum(events)") == [(5,)]


def test_a_late_link_joins_sessions_without_new_parts(archive):
    archive_records(archive, [play(0, guest_id="g"), play(20 * MINUTE, player_id="a"), play(40 * MINUTE, guest_id="g")])
    update_parts(archive, GAME)
    assert [players_of(archive)[each].sessions for each in "ag"] == [1, 2]
    archive_links(archive, {"g": ("a", START)})
    assert not update_parts(archive, GAME)
    assert [(each.sessions, each.events) for _, each in sorted(players_of(archive).items())] == [(1, 3), (0, 0)]


@pytest.mark.parametrize("seed", range(3))
def test_erasures_and_removals_give_what_the_remaining_events_give(archive, seed):
    random = Random(seed)
    game, keys = random_game(random)
    records = [each for each in random_records(random, keys, 200) if not {"player_id", "guest_id"} <= each.keys()]
    archive_records(archive, records)
    update_parts(archive, game)

    until, (low, high) = random.choice(records)["time"], sorted(each["time"] for each in random.sample(records, 2))
    erase(archive, ["solo", "p3", guest_twin("p3"), guest_twin("p1")], until)
    archive_records(archive, [], remove=Removal(f"epoch_us(time) BETWEEN {low} AND {high}"))

    def remains(record):
        is_erased = record.get("player_id") in ("solo", "p3") or record.get("guest_id") in ("p1", "p3")
        return not (is_erased and record["time"] <= until) and not low <= record["time"] <= high

    expected = Reference(game, list(filter(remains, records)), {}).stored(until)
    assert players_of(archive, game, until) == expected
    assert update_parts(archive, game)
    assert players_of(archive, game, until) == expected


def test_an_erased_players_parts_leave_every_definitions_table(archive):
    archive_records(archive, [play(0, player_id=each, properties={"country": each}) for each in "ab"])
    update_parts(archive, Game())
    update_parts(archive, GAME)
    assert len(archive.table_names("session_parts")) == 2  # The first may still be served.
    erase(archive, ["a"], START)
    assert list(players_of(archive)) == ["b"]
    update_parts(archive, GAME)
    assert stored(archive, "key, segment_0") == [(player_key("b"), "b")]


def test_an_erasure_cuts_a_session_at_its_time(archive):
    archive_records(archive, [play(minute * MINUTE, player_id="a") for minute in range(3)])
    update_parts(archive, GAME)
    erase(archive, ["a"], START + MINUTE)
    assert players_of(archive)["a"].first_seen == START + 2 * MINUTE


def test_a_guests_tombstone_spares_an_account_of_that_spelling(archive):
    archive_records(archive, [play(0, player_id="a"), play(SECOND, player_id="a", maybe_guest=True)])
    update_parts(archive, GAME)
    archive.add_erasures([Tombstone(digest("a"), 0, START + DAY, guest=True)])
    assert players_of(archive)["a"].events == 1


def test_a_twin_stays_one_when_its_namesake_is_erased(archive):
    archive_records(archive, [play(0, player_id="a"), play(0, guest_id="a")])
    erase(archive, ["a"], START)
    assert {each.id: each.sent_as for each in players_of(archive).values()} == {guest_twin("a"): SentAs.GUEST}


def test_an_erasure_ends_a_link(archive):
    archive_records(archive, [play(0, player_id="a", guest_id="g"), play(2 * DAY, guest_id="g")])
    archive_links(archive, {"g": ("a", START)})
    erase(archive, ["g", guest_twin("g")], START + DAY)
    assert {each.id: each.events for each in players_of(archive).values()} == {"a": 1, "g": 1}


def test_a_player_keeps_a_bounded_number_of_open_sessions(archive):
    records = [play(hour * HOUR, player_id="a") for hour in range(limits.OPEN_SESSIONS + 20)]
    archive_records(archive, records)
    found = players_of(archive)
    assert found["a"].past.sessions == 20
    assert found == Reference(GAME, records, {}).stored(0)


def test_a_distinct_count_past_its_cap_keeps_the_same_hashes(archive):
    game = Game.model_validate({"features": {"maps": {"distinct": "map"}}})
    records = [play(each * 3 * MINUTE, player_id="a", properties={"map": each}) for each in range(900)]
    archive_records(archive, records)
    assert players_of(archive, game) == Reference(game, records, {}).stored(0)


def test_a_total_may_outgrow_64_bits(archive):
    game = Game.model_validate({"features": {"total": {"sum": "x"}}})
    archive_records(archive, [play(each, player_id="a", properties={"x": 1e15}) for each in range(10_000)])
    update_parts(archive, game)
    assert players_of(archive, game)["a"].aggregates.sums == [10**19, 0]


def test_players_are_found_by_when_a_session_ended(archive):
    times = {"before": [HOUR], "inside": [0, 2 * HOUR, 9 * DAY], "between": [3 * HOUR], "second": [DAY + 1]}
    archive_records(archive, [play(time, player_id=each) for each, own in times.items() for time in own])
    with open_history(archive, GAME) as history:
        players = players_ending_in(history, [(START + HOUR, START + 2 * HOUR), (START + DAY, START + 2 * DAY)])
        assert players.tolist() == sorted(map(player_key, ["inside", "second"]))
        assert sorted(read_sessions(history, players).end - START) == [0, 2 * HOUR, DAY + 1, 9 * DAY]
        assert len(read_sessions(history, players_ending_in(history, []))) == 0


def test_recent_event_ids_say_how_their_player_was_sent(archive):
    senders = [{"player_id": "a"}, {"guest_id": "b"}, {"player_id": "c", "maybe_guest": True}]
    archive_records(archive, [play(0, player_id="a", id="old"), play(1, player_id="a")])
    archive_records(archive, [play(1, id="new", **sender) for sender in senders])
    with open_history(archive, GAME) as history:
        assert sorted(recent_event_ids(history, START)) == [
            (player_id, role, "play", "new", START + 1)
            for player_id, role in [("a", "account"), ("b", "guest"), ("c", "unknown")]
        ]


def test_dodge_the_mud_has_its_published_players_and_sessions(archive):
    with gzip.open(real_data("dodge-the-mud.csv.gz"), "rt") as file:
        rows = [row for row in csv.DictReader(file) if row["player_id"]]
    archive_records(archive, [play(int(row["time"]) * SECOND - START, player_id=row["player_id"]) for row in rows])
    with open_history(archive, Game()) as history:
        players = np.concatenate([read_sessions(history, chunk).player for chunk in player_chunks(history)])
    assert (len(np.unique(players)), len(players)) == (25_954, 50_753)
