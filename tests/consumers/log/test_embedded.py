import random
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import pytest

from consumers.log import Entry, LogTrimmed, OffsetRange, Origin
from consumers.log.embedded import FORMAT, EmbeddedLog
from consumers.log.partitioning import digest
from schemas.errors import OnemoreError, Unavailable
from tests.consumers.log.reading import next_batches, read_to_end, values
from tests.support.needs import ROOT

OPENING = """
import pathlib, sys
from consumers.log import Entry
from consumers.log.embedded import EmbeddedLog
log = EmbeddedLog(pathlib.Path(sys.argv[1]), 2)
"""


def process(tmp_path, code, *arguments):
    command = [sys.executable, "-c", OPENING + code, tmp_path / "log", *arguments]
    return subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def stored_bytes(tmp_path):
    # Read by another process: closing a file here would drop the locks that SQLite holds on it.
    return subprocess.run(["cat", *(tmp_path / "log").iterdir()], capture_output=True, check=True).stdout


def replacing(player):
    replacement = b"erased, in rather more bytes than some of them had"
    return lambda record: replacement if record.value.startswith(player.encode()) else None


def trim(log, positions, received_before=2**62):
    while log.trim(positions, received_before):
        pass


def test_processes_create_and_append_at_once(tmp_path, open_embedded, open_reader):
    code = "for n in range(50): log.append([Entry(0, f'{sys.argv[2]} {n}'.encode())])"
    for writer in [process(tmp_path, code, name) for name in "abc"]:
        writer.communicate()
        assert writer.returncode == 0
    log = open_embedded()
    written = sorted(values(read_to_end(log, open_reader(log))[0]), key=lambda value: value[0])
    assert written == [f"{name} {n}".encode() for name in "abc" for n in range(50)]


def test_a_standby_takes_over_from_a_killed_reader_and_finds_what_it_wrote(tmp_path, open_embedded, open_reader):
    code = "log.append([Entry(0, b'safe')]); r = log.reader(lambda _: 0); r.poll(9, 1); print(flush=True); input()"
    with process(tmp_path, code) as owner:
        owner.stdout.readline()
        standby = open_reader(open_embedded(), shared=True)
        assert (standby.poll(0.15, 10), standby.owned()) == ([], frozenset())
        owner.kill()
    assert values(next_batches(standby)[0].records) == [b"safe"]


def test_receipts_keep_their_order_when_the_clock_is_adjusted_and_follow_a_date_that_is_corrected(
    open_embedded, open_reader, monkeypatch
):
    for seconds in (10**9, 10**9 - 30, 10**9 - 86_400):
        monkeypatch.setattr(time, "time_ns", lambda seconds=seconds: seconds * 10**9)
        (log := open_embedded()).append([Entry(0, b"event")])
    received = [record.received // 10**6 for record in read_to_end(log, open_reader(log))[0]]
    assert received == [10**9, 10**9, 10**9 - 86_400]


def test_a_poll_of_huge_records_is_bounded_in_bytes(open_embedded, open_reader):
    log = open_embedded(1)
    log.append([Entry(0, bytes(900_000))] * 50)
    assert 1 < len(next_batches(open_reader(log))[0].records) < 40


def test_redaction_leaves_no_trace_in_any_file(tmp_path, open_embedded, open_reader):
    chance = random.Random(1)
    players = [f"player-{letter}" for letter in "abcdef"]
    log, entries = open_embedded(1), []
    for _ in range(20):
        new = []
        for player in chance.choices(players, k=40):
            value = player.encode() * chance.choice([1, 3, 20, 1500])
            new.append(Entry(0, value, player, chance.choice(["event", "traits", "rejection"])))
        log.append(new)
        entries += new
    reader = open_reader(log)
    next_batches(reader, limit=5)

    for player in players[:-1]:
        assert player.encode() in stored_bytes(tmp_path)
        log.redact(log.offset_ranges(), [digest(player)], replacing(player))
        left = stored_bytes(tmp_path)
        assert player.encode() not in left
        assert digest(player) not in left

    reader.rewind()
    assert [(record.kind, record.value[:8]) for record in read_to_end(log, reader)[0]] == [
        (entry.kind, b"player-f") if entry.player_id == "player-f" else ("rejection", b"erased, ") for entry in entries
    ]


def test_redaction_keeps_to_its_extent_and_spares_control_records_and_origins(open_embedded, open_reader):
    log = open_embedded()
    origin = Origin(1, 4, 5, 3)
    early, late = Entry(0, b"early", "p"), Entry(0, b"late", "p")
    log.append([early, Entry(0, b"x", "p", origin=origin), Entry(0, b"erase", "p", "erasure"), late])
    for _ in range(2):
        log.redact({0: OffsetRange(1, 3)}, [digest("p")], lambda _: b"gone")
    records = read_to_end(log, open_reader(log))[0]
    assert values(records) == [b"early", b"gone", b"erase", b"late"]
    assert records[1].origin == origin


def test_trimming_stops_at_the_position_or_at_the_first_record_that_is_too_young(open_embedded, open_reader):
    log = open_embedded(3)
    log.append([Entry(partition, b"old") for partition in range(3)] * 5)
    [old, *_] = read_to_end(log, open_reader(log))[0]
    log.append([Entry(partition, b"young") for partition in range(3)])
    trim(log, {0: 2, 1: 6}, old.received + 1)
    assert log.offset_ranges() == {0: (2, 6), 1: (5, 6), 2: (0, 6)}


def test_a_reader_behind_the_start_is_refused_and_offsets_go_on_after_everything_is_trimmed(open_embedded, open_reader):
    log = open_embedded(1)
    log.append([Entry(0, b"old")] * 3)
    trim(log, {0: 3})
    log.append([Entry(0, b"new")])
    with pytest.raises(LogTrimmed, match="starts at offset 3, past the stored position 2"):
        open_reader(log, lambda _: 2).poll(0, 10)
    [batch] = next_batches(open_reader(open_embedded(), lambda _: 3))
    assert [(record.offset, record.value) for record in batch.records] == [(3, b"new")]


def test_trimming_leaves_no_trace_and_no_copy_of_a_later_record_that_a_redaction_would_miss(tmp_path, open_embedded):
    chance = random.Random(2)
    log, names = open_embedded(1), [f"<{number:05}>" for number in range(6000)]
    log.append([Entry(0, name.encode() * chance.choice([1, 1, 2, 9, 40, 700]), name) for name in names])
    for start in range(150, 6000, 390):
        trim(log, {0: start})
        log.redact(log.offset_ranges(), [digest(name) for name in names[start : start + 200]], lambda _: b"gone")
        left = set(re.findall(rb"<\d{5}>", stored_bytes(tmp_path)))
        assert left == {name.encode() for name in names[start + 200 :]}


def test_the_file_stops_growing_when_old_records_are_trimmed(tmp_path, open_embedded):
    log, sizes = open_embedded(1), []
    for _ in range(8):
        log.append([Entry(0, bytes(200), "p")] * 3000)
        trim(log, {0: log.offset_ranges()[0].end - 3000})
        sizes.append((tmp_path / "log" / "log.sqlite3").stat().st_size)
    assert sizes[-1] < 1.05 * sizes[2]


def test_a_newer_format_is_refused_untouched(tmp_path):
    EmbeddedLog(tmp_path / "log", 1).close()
    with closing(sqlite3.connect(tmp_path / "log" / "log.sqlite3")) as db:
        db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    before = stored_bytes(tmp_path)
    with pytest.raises(OnemoreError, match="upgrade Onemore"):
        EmbeddedLog(tmp_path / "log", 1)
    assert stored_bytes(tmp_path) == before


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "log.sqlite3").write_bytes(b"not a database" * 100)
    with pytest.raises(Unavailable, match=r"log\.sqlite3.*backup"):
        EmbeddedLog(tmp_path, 1)


def test_a_folder_may_have_any_name(tmp_path):
    with closing(EmbeddedLog(tmp_path / "my data? #1 é%20", 1)) as log:
        log.append([Entry(0, b"x")])
    assert (tmp_path / "my data? #1 é%20" / "log.sqlite3").exists()


def test_a_log_made_again_is_another_log(tmp_path, open_embedded, open_reader):
    log = open_embedded()
    reader = open_reader(log)
    shutil.rmtree(tmp_path / "log")
    assert open_embedded().identity != log.identity
    for use in (lambda: log.append([Entry(0, b"lost")]), log.offset_ranges, lambda: reader.poll(0, 1)):
        with pytest.raises(OnemoreError, match="deleted or replaced"):
            use()


def test_a_disk_that_takes_no_more_is_unavailable_until_it_does(tmp_path, open_embedded, open_reader):
    code = """
import resource
from schemas.errors import Unavailable
usual = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, usual[1]))
try:
    log.append([Entry(0, bytes(100_000))] * 5)
except Unavailable as error:
    print(error)
resource.setrlimit(resource.RLIMIT_FSIZE, usual)
log.append([Entry(0, b"after")])
"""
    assert "free space" in process(tmp_path, code).communicate()[0]
    log = open_embedded()
    assert values(read_to_end(log, open_reader(log))[0]) == [b"after"]
