"""Copies and removes whole archives, for backups and restores. Either end may be a folder or an S3 prefix."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from consumers.archive.archive import Archive, read_tombstones
from consumers.archive.delta import DeltaLog, LostRace, Snapshot
from consumers.archive.errors import damaged
from consumers.archive.events import Tombstone
from consumers.archive.storage import Storage, chunks_of, open_storage
from consumers.archive.table import Table, check_content, guarded, reading_lease

_ATTEMPTS = 5


def copy_archive(archive: Archive, location: str | Path) -> None:
    """Copy all tables as they were at one moment, to a location that has no archive of this game yet.

    The archive may be in use. Each data file is checked against its checksum, so a copy never hides damage.
    """
    source, target = archive.storage, open_storage(location, archive.game)
    with guarded(source), reading_lease(source):
        tables = archive.tables()
        snapshots, logs = _at_one_moment(tables)
        with guarded(target):
            target.make_folder("")
        for name, snapshot in snapshots.items():
            for file in snapshot.files:
                path = f"{name}/{file.path}"
                if not source.exists(path):
                    raise damaged(source.address(path), "it is missing")
                _put(target, path, source.chunks(path), source.address(path))
        # An archive exists once `events` has a log, so that comes last.
        for path in sorted(logs, key=lambda path: (path.startswith("events/"), path)):
            _put(target, path, [logs[path]], source.address(path))


def remove_archive(location: str | Path, game: str) -> None:
    """Delete every file of a game's archive, however damaged it is."""
    storage = open_storage(location, game)
    with guarded(storage):
        for folder in ("events/_delta_log", *storage.folders()):
            storage.delete(storage.files(folder))


def tombstones_in(location: str | Path, game: str) -> list[Tombstone] | None:
    """Return an archive's tombstones, even if its other tables are damaged, or None if it has no table of them."""
    storage = open_storage(location, game)
    with guarded(storage):
        return read_tombstones(Table(storage, "erasures")) if DeltaLog.exists(storage, "erasures") else None


def _at_one_moment(tables: Mapping[str, Table]) -> tuple[dict[str, Snapshot], dict[str, bytes]]:
    """Return versions of the tables that were all the latest at once, and the log files that describe them."""
    failures = 0
    snapshots = {name: table.log.latest() for name, table in tables.items()}
    while True:
        earlier, snapshots = snapshots, {name: table.log.latest() for name, table in tables.items()}
        if any(snapshots[name].version != earlier[name].version for name in tables):
            continue
        with suppress(LostRace):
            logs = [table.log.files_of_version(snapshots[name].version) for name, table in tables.items()]
            return snapshots, {path: content for log in logs for path, content in log.items()}
        if (failures := failures + 1) == _ATTEMPTS:
            raise OSError("files of its transaction log keep disappearing")


def _put(target: Storage, path: str, chunks: Iterable[bytes], origin: str) -> None:
    """Write one file. A failure to read `chunks` is the source's, and any other is the target's."""
    with guarded(target):
        draft = target.drafts(path.rpartition("/")[0]) / f"draft-{uuid4().hex}"
        file = draft.open("wb", buffering=0)
    try:
        with file:
            for chunk in chunks:
                with guarded(target):
                    written = 0
                    while written < len(chunk):
                        written += file.write(chunk[written:])
        check_content(origin, chunks_of(draft))
        with guarded(target):
            target.publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)
