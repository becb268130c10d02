"""An archive that is out of reach, full, read-only, damaged or another store's, under the running service."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from consumers.archive import Archive
from tests.faults.rig import metrics, says
from tests.support.disks import small_disk
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "32m") as disk:
        yield disk


@contextmanager
def full(disk):
    """Keep the disk full, though a vacuum may free some of it meanwhile."""

    def fill():
        with suppress(OSError), (disk / "ballast").open("ab", buffering=0) as ballast:
            while ballast.write(bytes(2**20)):
                pass

    def keep_full():
        while not done.wait(0.005):
            fill()

    fill()
    done = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(keep_full)
        try:
            yield
        finally:
            done.set()
    (disk / "ballast").unlink()


@contextmanager
def read_only(disk):
    remount = ["mount", "-o", "remount,ro", disk]
    eventually(lambda: subprocess.run(remount, capture_output=True).returncode == 0, "no file to be open for writing")
    yield
    subprocess.run(["mount", "-o", "remount,rw", disk], check=True)


@contextmanager
def moved(folder):
    folder.rename(elsewhere := folder.with_name("elsewhere"))
    yield
    elsewhere.rename(folder)


def failures(service, reason):
    return metrics(service)[f"onemore_archive_failures_total:{reason}"]


def assert_serves_while_events_wait(rig, service):
    """Tell one more act, whose new players get a risk, though it is not archived."""
    applied, before = service.read("/v1/status")["counts"]["applied"], rig.story.trained[rig.told]["players"]
    rig.send(rig.next_act())
    eventually(lambda: not rig.lag(), "the worker")
    newcomer = min(rig.story.trained[rig.told]["players"].keys() - before.keys())
    assert 0 < service.read(f"/v1/risk/{newcomer}")["risk"] <= 1
    assert service.get("/readyz").is_success
    status = service.read("/v1/status")
    assert (status["counts"]["applied"], status["lag"] > 500) == (applied, True)


def test_events_wait_in_the_log_while_the_archive_is_full_read_only_or_unreachable(own_redis, rig_on, disk):
    rig = rig_on(own_redis.url, disk / "archive")
    rig.hold_rebuilds()
    rig.tell_here(3)
    service = rig.start()
    rig.assert_as_without_faults(trained=True)

    for fault, reason, words in [(full, "full", "is full"), (read_only, "read_only", "is read-only")]:
        with fault(disk):
            assert_serves_while_events_wait(rig, service)
            eventually(lambda reason=reason: failures(service, reason), "the metric")
            says(service, f"The archive at {disk}/archive/{rig.name} {words}")
        rig.assert_as_without_faults(trained=True)

    with moved(disk / "archive"):
        says(service, f"The archive at {disk}/archive/{rig.name} cannot be reached")
        assert failures(service, "unreachable")
        assert_serves_while_events_wait(rig, service)
        assert service.stop() == 0
        # A write that was under way as the archive went can leave folders behind, since libraries create missing ones.
        if (disk / "archive").exists():
            assert not list((disk / "archive").rglob("*.json")), "a commit was made outside the archive"
            shutil.rmtree(disk / "archive")

        # A process that starts now must not begin another archive in the missing one's place.
        service = rig.start()
        says(service, "Give every process the same --archive")
        assert failures(service, "wrong")
        assert_serves_while_events_wait(rig, service)
        assert not (disk / "archive").exists()
    rig.assert_as_without_faults(trained=True)
    rig.assert_archived_once()


def test_a_process_with_another_archive_serves_risk_and_refuses_the_rest_and_a_damaged_file_is_named(rig):
    rig.hold_rebuilds()
    rig.tell_here(3)
    rig.pipeline.train()
    other = Archive.open(rig.folder / "other", rig.name, create=True)
    stray = rig.start(ONEMORE_ARCHIVE=other.location)
    says(stray, "is not the one that the store in Redis was built from")
    assert_serves_while_events_wait(rig, stray)
    refusals = [stray.get(f"/v1/{path}") for path in ("activity", "cohorts", "snapshots")]
    for reply in [*refusals, stray.post("/v1/campaigns", json={"id": "back"})]:
        assert (reply.status_code, "--archive" in reply.json()["error"]["message"]) == (503, True), reply.url
    assert "--archive" in rig.run("snapshot", expect=3, ONEMORE_ARCHIVE=other.location).stderr

    # It came first, and still leaves the trainer's work to a process that has the store's archive.
    right = rig.start("trainer")
    rig.assert_as_without_faults(trained=True)
    assert other.progress().batch == 0
    right.kill()
    stray.kill()

    files = list((rig.folder / "archive" / rig.name / "events").rglob("*.parquet"))
    files = [file for file in files if "_delta_log" not in file.parts]
    shutil.copytree(rig.folder / "archive", backup := rig.folder / "backup")
    for file in files:
        file.write_bytes(file.read_bytes()[:100])
    right = rig.start()
    rig.send(rig.next_act())
    says(right, "is damaged")
    assert any(file.name in right.output for file in files)
    assert failures(right, "damaged")
    assert right.read("/v1/risk/p1")["risk"]
    assert right.stop() == 0
    for file in files:
        shutil.copy(backup / file.relative_to(rig.folder / "archive"), file)
    rig.pipeline.work(shared=False).train()
    rig.assert_as_without_faults(trained=True)
