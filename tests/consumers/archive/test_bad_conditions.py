"""A storage that fails gives a clear error and a metric, and loses nothing. A damaged file is named."""

import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pytest
from prometheus_client import REGISTRY

from consumers.archive import Archive, Damaged, delta, games_in
from consumers.archive.copying import copy_archive
from consumers.runtime import wall_clock
from schemas.errors import BadInput, Unavailable
from schemas.times import DAY
from tests.support.archives import add, add_live, row, stored
from tests.support.disks import small_disk
from tests.support.s3 import READER, S3Server


@contextmanager
def failing(reason, words):
    """Expect an error with these words, and a rise of the metric for this reason."""

    def failures():
        return REGISTRY.get_sample_value("onemore_archive_failures_total", {"reason": reason})

    before = failures()
    with pytest.raises(Damaged if reason == "damaged" else Unavailable, match=re.escape(words)) as caught:
        yield
    assert failures() > before
    assert "\n" not in str(caught.value)


@pytest.fixture
def disk(tmp_path):
    with small_disk(tmp_path / "disk", "1m") as disk:
        yield disk


def test_a_full_disk_is_still_read_and_takes_the_commit_once_there_is_room(disk):
    archive = Archive.open(disk, "game", create=True)
    add_live(archive, row("a", 0.5, "1"))
    with pytest.raises(OSError, match="No space"):
        (disk / "ballast").write_bytes(bytes(2**20))

    for rows in ([row("a", 0.5, "2")], []):  # The first fails at its data file, and the second at the log.
        with failing("full", f"{disk}/game is full"):
            add_live(archive, *rows)
    with failing("full", "is full"):
        archive.documents.put("kind", "key", b"value")
    assert stored(archive) == [("a", "1")]

    (disk / "ballast").unlink()
    assert add_live(archive, row("a", 0.5, "2")).progress.positions == {0: 2}
    assert stored(Archive.open(disk, "game")) == [("a", "1"), ("a", "2")]


def test_a_read_only_disk_is_still_read(disk):
    add(Archive.open(disk, "game", create=True), row("a", 0.5))
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    archive = Archive.open(disk, "game")
    with failing("read_only", "is read-only"):
        add(archive, row("b", 0.5))
    with failing("read_only", "is read-only"):
        Archive.open(disk, "other", create=True)
    assert stored(archive) == [("a", None)]


def test_a_folder_that_has_gone_is_not_started_afresh(archive, tmp_path):
    add(archive, row("a", 0.5))
    (tmp_path / "archive").rename(tmp_path / "elsewhere")
    for use in (archive.progress, lambda: stored(archive), lambda: add(archive), lambda: archive.maintain(0)):
        with failing("unreachable", "cannot be reached"):
            use()
    (tmp_path / "elsewhere").rename(tmp_path / "archive")
    assert stored(archive) == [("a", None)]


@pytest.mark.slow
def test_an_s3_server_that_goes_away_is_used_again_when_it_returns(tmp_path, monkeypatch):
    with S3Server(tmp_path) as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        archive = Archive.open(server.new_location(), "game", create=True)
        add(archive, row("a", 0.5))
        with failing("unreachable", "cannot be reached"), archive.read() as reading:
            server.stop()
            reading.db.execute("SELECT min(player_id) FROM events")
        for use in (archive.progress, lambda: add(archive, row("b", 0.5)), lambda: games_in(archive.location)):
            with failing("unreachable", "cannot be reached"):
                use()
        server.start()
        add(archive, row("b", 0.5))
        assert stored(archive) == [("a", None), ("b", None)]


def test_s3_credentials_that_may_only_read_can_read(s3_archive, monkeypatch):
    add(s3_archive, row("a", 0.5))
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", READER)
    archive = Archive.open(s3_archive.location, "game")
    assert stored(archive) == [("a", None)]
    with failing("read_only", "refuses this user"):
        add(archive, row("b", 0.5))


def test_wrong_or_missing_s3_credentials_are_not_taken_for_an_empty_archive(s3_archive, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with failing("read_only", "refuses this user"):
        Archive.open(s3_archive.location, "game")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(BadInput, match="Set AWS_ACCESS_KEY_ID"):
        Archive.open(s3_archive.location, "game")


@pytest.mark.parametrize("location", ["gs://bucket/prefix", "s3://"])
def test_a_location_that_is_not_supported_is_refused(location):
    with pytest.raises(BadInput, match="s3://BUCKET/PREFIX"):
        games_in(location)


def overwrite_middle(path):
    content = path.read_bytes()
    path.write_bytes(content[:4] + bytes(200) + content[204:])


HARMS = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-40]),
    "overwritten": overwrite_middle,
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_data_file_is_named_by_queries_compaction_and_backups(archive, tmp_path, harm):
    for n in range(8):
        add_live(archive, row("a", 0.5, str(n)))
    events = archive.find_table("events")
    path = Path(events.address(events.snapshot().files[3]))
    whole = path.read_bytes()
    HARMS[harm](path)

    uses = stored, lambda _: archive.maintain(wall_clock.now()), lambda _: copy_archive(archive, tmp_path / "copy")
    for use in uses:
        with failing("damaged", str(path)):
            use(archive)
    path.write_bytes(whole)
    assert len(stored(archive)) == 8


def test_a_file_that_is_missing_from_s3_is_named(s3_archive):
    add(s3_archive, row("a", 0.5))
    [path] = [path for path in s3_archive.storage.files("events") if "month=" in path]
    s3_archive.storage.delete([path])
    with failing("damaged", f"{s3_archive.location}/game/{path}"):
        stored(s3_archive)


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("name", [f"{5:020}.json", f"{4:020}.checkpoint.parquet"], ids=["commit", "checkpoint"])
def test_a_damaged_log_is_named_and_never_read_as_a_shorter_history(archive, tmp_path, monkeypatch, harm, name):
    monkeypatch.setattr(delta, "CHECKPOINT_EVERY", 2)
    for n in range(7):
        add_live(archive, row("a", 0.5, str(n)))
        if n == 3:
            archive.maintain(wall_clock.now())
    log = tmp_path / "archive/game/events/_delta_log"
    for version in range(4):
        (log / f"{version:020}.json").unlink()
    HARMS[harm](log / name)
    with failing("damaged", str(log / name)):
        Archive.open(archive.location, "game", create=True).maintain(wall_clock.now() + DAY)
    assert len(list(tmp_path.rglob("month=*/*.parquet"))) == 7


def test_a_mistake_in_a_query_is_not_blamed_on_the_archive(archive):
    add(archive, row("a", 0.5))
    with pytest.raises(duckdb.ConversionException), archive.read() as reading:
        reading.db.execute("SELECT player_id::INTEGER FROM events")
