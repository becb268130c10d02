"""Adding events: each is held once, whoever else writes, and whatever interrupts the writer."""

import os
import random
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import polars
import pytest

from consumers.archive import Archive, Conflict, NoArchive, Removal, RemovedSpan, appending, delta, games_in
from consumers.archive.delta import DeltaLog
from consumers.log.partitioning import player_key
from consumers.runtime import wall_clock
from consumers.worker.ids import Ids
from schemas.events import Event, guest_twin
from schemas.times import DAY, MINUTE
from tests.support.archives import HORIZON, add, add_live, at, erase, files_holding, row, stored
from tests.support.needs import ROOT, eventually


def again(archive):
    """The same archive, as another process has it."""
    return Archive.open(archive.location, archive.game)


def before_next_commit(monkeypatch, action):
    """Run `action` once, after the next writer has written its files and just before it commits."""
    commit = DeltaLog.commit

    def interrupted(*arguments, **options):
        monkeypatch.setattr(DeltaLog, "commit", commit)
        action()
        return commit(*arguments, **options)

    monkeypatch.setattr(DeltaLog, "commit", interrupted)


def test_an_archive_is_found_only_once_it_has_been_created(location):
    assert games_in(location) == []
    with pytest.raises(NoArchive, match="--archive"):
        Archive.open(location, "game")
    with ThreadPoolExecutor(3) as pool:
        made = list(pool.map(lambda _: Archive.open(location, "game", create=True), range(3)))
    assert games_in(location) == ["game"]
    assert {each.id for each in made} == {Archive.open(location, "game").id}


def test_rows_get_their_keys_and_progress_is_committed_with_them(anywhere):
    rows = row("a", 0, "1", guest_id="g", late=True), row(None, 3, guest_id="g"), row("a", 0, "1", late=True)
    options = {
        "log": "topic",
        "positions": {0: 7},
        "ticked": {0: 5},
        "rejected": {"bad": 2},
    }
    added = add(anywhere, *rows, since=anywhere.progress(), **options)

    assert added[:4] == (2, 1, 0, 0)
    progress = again(anywhere).progress()
    assert progress == added.progress
    assert {name: getattr(progress, name) for name in options} == options
    assert (progress.applied, progress.duplicate, progress.late, progress.imports) == (2, 1, 1, 0)
    guest = player_key("g"), player_key(guest_twin("g"))
    assert stored(anywhere, "month, player_key, guest_key, twin_key") == [
        ("2024-01", player_key("a"), *guest),
        ("2024-02", None, *guest),
    ]


@pytest.mark.parametrize("seed", range(4))
def test_copies_are_dropped_exactly_as_the_worker_drops_them(archive, seed):
    dice = random.Random(seed)
    events = []
    for _ in range(400):
        time = at(dice.randrange(12)) + dice.choice([-11, -10, -9, 0, 9, 10, 11, 700]) * MINUTE
        player, name, event_id = dice.choice("ab"), dice.choice("xy"), dice.choice([None, *"1234"])
        role = dice.choice(["account", "guest", "unknown"])
        events.append(Event(player, name, time, dice.random() < 0.6, event_id, False, 0, {}, None, role=role))

    worker = Ids({}, 0, HORIZON)
    marks = [worker.key_of(event) for event in events]
    worker.load({day: {} for day in worker.wanted()})
    kept = [number for number, mark in enumerate(marks) if mark is None or not worker.is_repeat(mark)]

    rows = [
        row(
            None if event.role == "guest" else event.player_id,
            (event.time - at(0)) / DAY,
            event.id,
            guest_id=event.player_id if event.role == "guest" else None,
            maybe_guest=event.role == "unknown",
            name=event.name,
            time_estimated=not event.dated,
            log_offset=number,
        )
        for number, event in enumerate(events)
    ]
    for start, end in ((0, 30), (30, 300), (300, 400)):
        add_live(archive, *rows[start:end])
    assert [number for (number,) in stored(archive, "log_offset")] == kept
    assert archive.progress().duplicate == len(events) - len(kept) > 50


@pytest.mark.parametrize("in_order", [True, False], ids=["in order of time", "shuffled"])
def test_a_large_import_is_whole_and_sorted_however_it_is_split_up(archive, monkeypatch, in_order):
    monkeypatch.setattr(appending, "FILE_ROWS", 40)
    monkeypatch.setattr(appending, "_ROWS_SEARCHED_AT_ONCE", 100)
    monkeypatch.setattr(appending, "_IDS_AT_ONCE", 7)
    rows = [row(f"p{n % 23}", n // 30 + 0.5, str(n)) for n in range(300) for _ in range(1 + (n % 10 == 0))]
    if not in_order:
        random.Random(1).shuffle(rows)

    assert add(archive, *rows)[:2] == (300, 30)
    assert stored(archive, "id::INT, player_key") == [(n, player_key(f"p{n % 23}")) for n in range(300)]
    events = archive.find_table("events")
    for file in events.snapshot().files:
        order = polars.read_parquet(events.address(file)).select("time", "player_key").rows()
        assert order == sorted(order)


def test_writers_that_race_with_the_same_events_store_each_once(anywhere):
    def write(seed):
        own, numbers = again(anywhere), random.Random(seed).sample(range(40), 40)
        return [add(own, *(row("a", 0.5, str(n)) for n in numbers[start::2])) for start in range(2)]

    with ThreadPoolExecutor(3) as pool:
        added = [each for some in pool.map(write, range(3)) for each in some]
    assert stored(anywhere, "id::INT") == [(n,) for n in range(40)]
    assert sum(each.applied for each in added) == anywhere.progress().applied == 40
    assert anywhere.progress().duplicate == 80


def test_an_import_that_loses_a_race_checks_its_rows_against_the_winners(anywhere, monkeypatch):
    before_next_commit(monkeypatch, lambda: add_live(again(anywhere), row("a", 0.5, "2"), row("a", 0.5, "3")))
    assert add(anywhere, row("a", 0.5, "1"), row("a", 0.6, "2"))[:2] == (1, 1)
    assert stored(anywhere) == [("a", "1"), ("a", "2"), ("a", "3")]


def test_an_import_beside_the_archiver_keeps_its_files_and_counts_as_the_later_batch(archive, monkeypatch, tmp_path):
    written = []

    def archive_one():
        written.extend(tmp_path.rglob("month=*/*.parquet"))
        monkeypatch.setattr(appending, "_LONGEST_PAUSE_SECONDS", 0)
        add_live(again(archive), row("live", 0.5, "1"))

    before_next_commit(monkeypatch, archive_one)
    add(archive, row("imported", 0.5, "1"))
    with archive.read() as reading:
        reading.attach_events("newer", after_batch=1)
        assert reading.db.execute("SELECT player_id FROM newer").fetchall() == [("imported",)]
    assert len(list(tmp_path.rglob("month=*/*.parquet"))) == len(written) + 1 == 2


def test_an_archiver_that_never_rests_does_not_starve_an_import(archive):
    done = threading.Event()

    def archive_on(own):
        while not done.is_set():
            add_live(own, row("live", 0.5, str(own.progress().applied)))

    with ThreadPoolExecutor(1) as pool:
        archiving = pool.submit(archive_on, again(archive))
        try:
            eventually(lambda: archive.progress().applied, "the archiver")
            assert add(archive, *(row("imported", 0.5, str(n)) for n in range(2000))).applied == 2000
        finally:
            done.set()
        archiving.result()
    assert len(set(stored(archive))) == archive.progress().applied


def test_a_stalled_archiver_that_wakes_commits_nothing(anywhere, monkeypatch):
    since = anywhere.progress()
    before_next_commit(monkeypatch, lambda: add_live(again(anywhere), row("a", 0.5)))
    for _ in ("during its commit", "before it"):
        with pytest.raises(Conflict):
            add_live(anywhere, row("a", 0.5), since=since)
    assert stored(anywhere) == [("a", None)]


def test_an_import_does_not_fence_the_archiver(archive):
    since = archive.progress()
    add(archive, row("a", 0.5, "1"))
    assert add_live(archive, row("a", 0.5, "1"), row("a", 0.5, "2"), since=since)[:2] == (1, 1)


def test_an_import_replaces_rows_in_its_own_commit_beside_a_compaction(anywhere, monkeypatch):
    for n in range(8):
        add_live(anywhere, row("a", n / 10, str(n), source="import-1.x"))

    def compact():
        again(anywhere).maintain(wall_clock.now())
        assert len(anywhere.find_table("events").snapshot().files) == 1

    before_next_commit(monkeypatch, compact)
    removal = Removal("epoch_us(time) < $cut", {"cut": at(0.25)})
    added = add(anywhere, row("a", 0.1, "1", source="import"), row("a", 0.5, "5", source="import"), remove=removal)

    assert added[:4] == (1, 1, 0, 3)
    assert added.progress.removals == (RemovedSpan(added.progress.batch, at(0), at(0.2)),)
    assert stored(anywhere, "id, source") == [("1", "import"), *((str(n), "import-1.x") for n in range(3, 8))]


def test_a_player_who_is_erased_and_purged_during_an_import_does_not_come_back(archive, monkeypatch):
    def erase_and_purge():
        other = again(archive)
        erase(other, "gone", 1)
        other.maintain(wall_clock.now())

    before_next_commit(monkeypatch, erase_and_purge)
    assert add(archive, row("gone", 0.5), row("stays", 0.5))[:3] == (1, 0, 1)
    assert stored(archive) == [("stays", None)]


_KILLED_IMPORT = """
import os, signal, sys
from consumers.archive import Archive
from consumers.archive.delta import DeltaLog
from consumers.archive.engine import scratch_path
from tests.support.archives import add, row

scratch_path().write_text("half-way")
DeltaLog.commit = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
add(Archive.open(sys.argv[1], "game"), row("half-way", 0.5), row("half-way", 5))
"""


def test_an_import_that_is_killed_leaves_nothing(archive, tmp_path, monkeypatch):
    add(archive, row("a", 0.5))
    (temporary := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-c", _KILLED_IMPORT, archive.location]
    killed = subprocess.run(command, cwd=ROOT, env=os.environ | {"TMPDIR": str(temporary)}, check=False)
    assert killed.returncode == -signal.SIGKILL
    assert len(files_holding(tmp_path, "half-way")) == 3
    assert stored(archive) == [("a", None)]

    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    archive.maintain(wall_clock.now())
    assert files_holding(tmp_path, "half-way") == []
    assert stored(archive) == [("a", None)]


def test_a_commit_is_synced_to_the_disk_after_its_data(archive, monkeypatch, tmp_path):
    synced, fsync = [], os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: (synced.append(os.fstat(file).st_ino), fsync(file)))
    add(archive, row("a", 0.5))
    [data], [commit] = tmp_path.rglob("*.parquet"), tmp_path.rglob("events/_delta_log/*1.json")
    places = [synced.index(path.stat().st_ino) for path in (data, data.parent, commit, commit.parent)]
    assert places == sorted(places)


def test_only_the_owner_can_read_the_files_whatever_the_umask(tmp_path):
    umask = os.umask(0)
    try:
        archive = Archive.open(tmp_path / "archive", "game", create=True)
        for _ in range(20):
            add_live(archive, row("a", 0.5))
        archive.maintain(wall_clock.now())
    finally:
        os.umask(umask)
    assert list(tmp_path.rglob("*.checkpoint.parquet"))
    assert [path for path in tmp_path.rglob("*") if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.parametrize("name", ["it's [old] *", "50% #1?", "données=1"])
def test_a_folder_may_have_any_name(tmp_path, name):
    archive = Archive.open(tmp_path / name, "game", create=True)
    assert add(archive, row("a", 0.5, "1")).applied == add(archive, row("a", 0.5, "1")).duplicate == 1
    assert stored(archive) == [("a", "1")]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_another_delta_client_reads_the_events_after_maintenance(archive, monkeypatch):
    monkeypatch.setattr(delta, "CHECKPOINT_EVERY", 5)
    for n in range(25):
        add_live(archive, row(f"p{n % 9}", n / 10, str(n), properties='{"level":1}', duration=1.5))
        archive.maintain(wall_clock.now() + n * 10 * MINUTE)
    erase(archive, "p0", 9)
    archive.maintain(wall_clock.now() + DAY)

    events = polars.scan_delta(f"{archive.location}/game/events")
    assert events.collect_schema()["time"] == polars.Datetime("us", "UTC")
    found = events.select(polars.col("id").cast(int), "player_id", polars.col("time").dt.epoch(), "duration", "month")
    assert sorted(found.collect().rows()) == [
        (n, f"p{n % 9}", at(n / 10), 1.5, "2024-01" if n < 20 else "2024-02") for n in range(25) if n % 9
    ]
