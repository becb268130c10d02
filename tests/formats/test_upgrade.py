"""What an upgrade makes of an old embedded log, and that it survives being killed."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from consumers.jobs.archiver import Archiver
from consumers.log import Entry
from consumers.log.partitioning import digest
from consumers.store.models import read_learned
from consumers.store.totals import read_totals
from consumers.worker.loop import Worker
from schemas.errors import OnemoreError
from tests.formats.freeze import definition
from tests.formats.old_stores import OldLog, opened, thaw
from tests.support.pipeline import at, event, guest_event, link, players_of
from tests.support.processes import onemore, onemore_json

# Opens the store in the current folder, and is killed on the first return from the function that it is told to.
KILLED_AFTER = """
import os, pkgutil, signal, sys
from pathlib import Path
from service.bootstrap.settings import Settings
from service.bootstrap.system import open_system
import consumers.jobs.rebuild, consumers.store.lease

consumers.jobs.rebuild.HANDOVER = 0
consumers.store.lease.SECONDS = 1
owner, name = pkgutil.resolve_name(sys.argv[1]), sys.argv[2]
original = getattr(owner, name)
setattr(owner, name, lambda *given, **named: (original(*given, **named), os.kill(os.getpid(), signal.SIGKILL)))
with open_system(Settings(None, Path("onemore-data"))):
    pass
"""


def events_by_player(system):
    return {name: each.events for name, each in players_of(system.namespace.refresh()).items() if each.events}


def send(system, *events):
    """Log events, and run a worker and the archiver until they have read them and all that follows from them."""
    store, log = system.namespace.refresh(), system.log
    log.append([Entry(0, json.dumps(each).encode()) for each in events])
    worker, archiver = (
        Worker(lambda: store, log, shared=False),
        Archiver(system.archive, log, store.game, 1, store.server),
    )
    while worker.step(0.01):
        pass
    archiver.drain()
    worker.close()
    archiver.close()


def test_an_old_log_is_read_as_the_last_rebuild_read_it(tmp_path, caplog):
    log = OldLog(tmp_path)
    log.write(event("replaced", 1), event("replaced", 2, guest_id="tablet"), event("replaced", 9), event("tablet", 8))
    log.write(event("ahead", 3), event("ahead", 450), event("erased", 6), event("erased", 30))
    log.write({"player": digest("erased"), "time": at(20)}, kind="erasure")
    log.write(event("renamed", 7, "event", id="row-1"))
    log.write(event("renamed", 7, id="new-1") | {"imported_as": ["event", "row-1"]}, source="import")
    log.write(event("phone", 10), event("owner", 10), link("phone", "rival", 6))
    log.write(["phone", "owner", -1, 1], kind="link", source="backfill")
    # A rebuild from files was interrupted, and then run again. Later, another was interrupted for good.
    files = [event("replaced", 1), event("replaced", 2), event("replaced", 3), event("ahead", 3)]
    log.write(*files[:2], source="backfill")
    second_try = log.end
    log.write(*files, source="backfill").mark(files_until=at(5), files_from={0: second_try})
    log.write(*files, source="backfill").write(event("later", 31))

    with opened(tmp_path) as system:
        expected = {"replaced": 3 + 1 + 1, "ahead": 1, "erased": 1, "renamed": 1, "owner": 2, "later": 1}
        assert events_by_player(system) == expected
        assert read_totals(system.namespace.current()).rejected == {"time_out_of_range": 1, "erased": 1}
        with system.archive.read() as reading:
            sources = dict(reading.db.execute("SELECT source, count(*) FROM events GROUP BY ALL").fetchall())
        assert sources["import-1.x"] == len(files)
    assert "left out 4 records" in caplog.text


def test_old_guests_still_link_and_their_retries_count_once(tmp_path):
    sent = event("device", 10, id="a"), event("account", 10, id="b")
    OldLog(tmp_path).write(*sent, source="import")
    with opened(tmp_path) as system:
        send(system, guest_event("device", 10, id="a"), sent[1], guest_event("device", 10.5, id="c"))
        send(system, link("device", "account", 10.6))
        assert events_by_player(system) == {"account": 3}
        assert read_totals(system.namespace.current()).counts.duplicate == 2
    assert onemore_json("rebuild", cwd=tmp_path)["counts"]["players"] == 1


def test_a_log_without_its_redis_gives_the_same_players(tmp_path):
    frozen = thaw("format-2", tmp_path)["/v1/status"]
    with opened(shutil.copytree(tmp_path, tmp_path / "whole")) as system:
        expected = players_of(system.namespace.current())
    shutil.rmtree(tmp_path / "onemore-data" / "redis")
    (tmp_path / "game.toml").write_text(definition())
    with opened(tmp_path) as system:
        assert players_of(system.namespace.current()) == expected
        assert read_totals(system.namespace.current()).players == frozen["players"]


def test_an_upgrade_that_is_killed_again_and_again_ends_as_one_that_never_was(tmp_path):
    def outcome(folder):
        with opened(folder) as system:
            store = system.namespace.current()
            keys = {key.decode(errors="replace").split(":")[2] for key in store.server.scan(store.keys.prefix + "*")}
            assert keys.isdisjoint({"upgrading", "imports", "{s}"})
            assert not list(store.server.scan(store.keys.prefix + "{c}:experiment*"))
            assert [key for key in keys if key.isdigit()] == [str(store.identity.generation)]
            with system.archive.read() as reading:
                rows = reading.db.execute("SELECT log_partition, log_offset FROM events ORDER BY ALL").fetchall()
            snapshots = system.archive.documents.items("snapshot")
            return players_of(store), read_totals(store).counts, read_learned(store).state, rows, snapshots

    thaw("format-2", tmp_path / "calm")
    thaw("format-2", tmp_path / "killed")
    for place in (
        ("consumers.migrations.upgrade", "_stop_old_processes"),
        ("consumers.archive:Archive", "add_events"),
        ("consumers.archive:Archive", "amend_progress"),
        ("consumers.jobs.rebuild", "record_learned"),
        ("consumers.jobs.rebuild", "switch"),
    ):
        done = subprocess.run([sys.executable, "-c", KILLED_AFTER, *place], cwd=tmp_path / "killed", check=False)
        assert done.returncode == -signal.SIGKILL, place
    assert outcome(tmp_path / "killed") == outcome(tmp_path / "calm")


def test_of_several_processes_one_upgrades_and_the_others_wait(tmp_path):
    frozen = thaw("format-1", tmp_path)["/v1/status"]
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: onemore("status", "--json", "--log-level", "info", cwd=tmp_path), range(2)))
    assert [json.loads(run.stdout)["counts"] for run in runs] == [frozen["counts"]] * 2
    assert sum(run.stderr.count("Upgrading the store") for run in runs) == 1


def test_an_archive_that_is_in_use_is_refused_before_the_store_changes(tmp_path):
    for name in ("first", "second"):
        thaw("paused-format-1", tmp_path / name)
    shared = str(tmp_path / "archive")
    with opened(tmp_path / "first", archive=shared) as system:
        expected = events_by_player(system)
        send(system, event("newcomer", 41))
    with (
        pytest.raises(OnemoreError, match="already holds another store's history"),
        opened(tmp_path / "second", archive=shared),
    ):
        pass
    with opened(tmp_path / "second") as system:
        assert events_by_player(system) == expected
