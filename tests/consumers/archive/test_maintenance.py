"""Compaction, checkpoints and the vacuum keep an archive small, and take nothing that anyone still needs."""

import subprocess
import sys
from contextlib import ExitStack

import pytest
from deltalake import DeltaTable

from benchmarks.archive import simulate
from consumers.archive import Archive, delta, s3
from consumers.archive.delta import DeltaLog
from consumers.runtime import wall_clock
from schemas.errors import Unavailable
from schemas.times import DAY, HOUR
from tests.support.archives import add, add_live, row, stored
from tests.support.needs import ROOT, eventually

_READER = """
import sys
from consumers.archive import Archive, s3

s3.LEASE_SECONDS = 4
with Archive.open(sys.argv[1], "game").read() as reading:
    print("reading", flush=True)
    while sys.stdin.readline():
        print(reading.db.execute("SELECT count(DISTINCT id) FROM events").fetchall()[0][0], flush=True)
"""


def data_files(archive):
    return [path for path in archive.storage.files("events") if "month=" in path]


def fill(archive):
    for n in range(8):
        add_live(archive, row("a", 0.5, str(n)))


def maintain_for_days(archive, first=0):
    for day in range(first, first + 3):
        archive.maintain(wall_clock.now() + day * DAY)


def test_a_vacuum_waits_for_a_reader_in_another_process_until_that_dies(anywhere, monkeypatch):
    monkeypatch.setattr(s3, "LEASE_SECONDS", 4)
    fill(anywhere)
    command = [sys.executable, "-c", _READER, anywhere.location]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as reader:
        assert reader.stdout.readline() == "reading\n"
        maintain_for_days(anywhere)
        assert len(data_files(anywhere)) == 9
        print(file=reader.stdin, flush=True)
        assert reader.stdout.readline() == "8\n"
        reader.kill()

    eventually(lambda: maintain_for_days(anywhere, 3) or len(data_files(anywhere)) == 1, "the vacuum")
    assert len(stored(anywhere)) == 8


def test_readers_that_always_overlap_do_not_hold_a_vacuum_up(archive):
    fill(archive)
    older = ExitStack()
    for _ in range(4):
        newer = ExitStack()
        reading = newer.enter_context(archive.read())
        older.close()
        archive.maintain(wall_clock.now())
        assert reading.db.execute("SELECT count(id) FROM events").fetchall() == [(8,)]
        older = newer
    assert len(data_files(archive)) == 1
    older.close()


def test_a_vacuum_leaves_the_files_of_an_import_that_has_yet_to_commit(anywhere, monkeypatch):
    other, commit = Archive.open(anywhere.location, "game"), DeltaLog.commit

    def after_a_vacuum(*arguments):
        maintain_for_days(other)
        commit(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(DeltaLog, "commit", after_a_vacuum)
        add(anywhere, row("a", 0.5, "1"))
    maintain_for_days(other, 3)
    assert stored(other) == [("a", "1")]


def test_compacted_files_stay_a_few_minutes_for_other_clients(archive):
    now = wall_clock.now()
    archive.maintain(now)
    fill(archive)
    archive.maintain(now)
    assert len(data_files(archive)) == 9
    for later in (now + HOUR, now + 2 * HOUR):
        archive.maintain(later)
    assert len(data_files(archive)) == 1


def churn_the_log(archive):
    for n in range(8):
        add_live(archive)
        archive.maintain(wall_clock.now() + (n + 1) * HOUR)


def test_a_process_that_slept_through_a_cleaning_of_the_log_catches_up(anywhere, monkeypatch):
    monkeypatch.setattr(delta, "CHECKPOINT_EVERY", 2)
    add_live(anywhere, row("a", 0.5, "1"))
    sleeper = Archive.open(anywhere.location, "game")
    assert sleeper.progress().positions == {0: 1}
    churn_the_log(anywhere)
    assert not anywhere.storage.exists(f"events/_delta_log/{2:020}.json")
    assert sleeper.progress() == anywhere.progress()
    assert add(sleeper, row("a", 0.5, "1"), row("a", 0.5, "2"))[:2] == (1, 1)


def test_a_commit_that_lands_in_the_cleaned_part_of_the_log_is_not_reported_as_made(archive, monkeypatch):
    monkeypatch.setattr(delta, "CHECKPOINT_EVERY", 2)
    other, write = Archive.open(archive.location, "game"), DeltaTable.create_write_transaction

    def stall_before_the_file_is_created(table, *arguments, **options):
        monkeypatch.setattr(DeltaTable, "create_write_transaction", write)
        churn_the_log(other)
        with open(f"{archive.location}/game/events/_delta_log/{1:020}.json", "x") as commit:  # noqa: PTH123
            commit.write('{"commitInfo": {"onemore": {}}}')

    monkeypatch.setattr(DeltaTable, "create_write_transaction", stall_before_the_file_is_created)
    with pytest.raises(Unavailable, match="stalled"):
        add(archive, row("a", 0.5))
    assert archive.progress() == other.progress()


def test_on_s3_a_writer_whose_lease_has_lapsed_does_not_commit(s3_archive, monkeypatch):
    commit = DeltaLog.commit

    def after_a_long_stall(*arguments):
        monkeypatch.setattr(s3, "LEASE_SECONDS", 0.001)
        commit(*arguments)

    monkeypatch.setattr(DeltaLog, "commit", after_a_long_stall)
    with pytest.raises(Unavailable, match="vacuum may have removed"):
        add(s3_archive, row("a", 0.5))
    assert s3_archive.progress().applied == 0


@pytest.mark.slow
def test_files_level_off_over_a_simulated_year(tmp_path, monkeypatch):
    monkeypatch.setattr(delta, "CHECKPOINT_EVERY", 5)
    periods = list(simulate(tmp_path, commits=60, rows=20, periods=4))
    assert periods[-1].rows == 60 * 20
    for period in periods:
        # A month that has ended is one file, and the present one has a few.
        assert period.live_files <= period.days / 28 + 8
        assert period.stored_files <= period.live_files + 16
        assert period.log_files <= 3 * delta.CHECKPOINT_EVERY
