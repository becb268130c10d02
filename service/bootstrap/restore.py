"""Puts a backup in place of a stopped store, without bringing back anyone who has been erased since.

1. The erasures of the present store are gathered, and saved in the data folder.
2. The backup is copied to a staging folder, where those erasures are applied to its archive and its log.
3. Redis is emptied, and the staged copy replaces the archive and the embedded log.

The saved erasures stay until step 3 is done. While they are there the store does not open, and a second `restore`
reads them again, so an interrupted restore loses none. The next command rebuilds Redis from the archive.
"""

import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from consumers.archive import Archive, Damaged, Tombstone, games_in
from consumers.archive.copying import copy_archive, remove_archive, tombstones_in
from consumers.history import update_parts
from consumers.jobs.archiver import Archiver
from consumers.jobs.erasure.redaction import Redactor
from consumers.jobs.erasure.tasks import Request, Task, add_tasks, read_tasks
from consumers.jobs.erasure.tombstones import Tombstones
from consumers.jobs.system import recorded_identity
from consumers.log import Log
from consumers.log.address import LogAddress
from consumers.log.embedded import EmbeddedLog
from consumers.log.partitioning import key_of_digest
from consumers.log.reading import read_ranges
from consumers.runtime import wall_clock
from consumers.store.keys import GameKeys
from consumers.store.lease import is_worker_running
from consumers.store.namespace import drop_game
from consumers.store.server import Server
from consumers.worker import control
from schemas.errors import BadInput, OnemoreError, Rejected, Unavailable
from service.bootstrap.backup import LOG_FILE, copy_file, copy_log
from service.bootstrap.embedded.server import is_in_use
from service.bootstrap.key_file import KEY_FILE
from service.bootstrap.settings import UNFINISHED_RESTORE, Settings
from service.bootstrap.system import open_parts

_SECONDS_TO_STOP = 3


class _Erasures(msgspec.Struct):
    """What is known of a game's erasures: those that are done, and those that are still to be spread to other ids."""

    tombstones: list[Tombstone] = []
    tasks: list[Task] = []


@dataclass
class Restored:
    games: list[str]
    erased: int = 0
    """The number of erasures that the backup did not have."""
    notes: list[str] = field(default_factory=list)


def restore(backup: Path, settings: Settings) -> Restored:
    """Replace the store with a backup. Nothing is replaced until the whole backup has been read and checked."""
    data, location = settings.data, settings.archive_location
    for own in (data, Path(location)):
        if backup.resolve() == own.resolve() or (backup / "archive").resolve() == own.resolve():
            raise BadInput(f"{backup} is the store itself. Name a folder that `onemore backup` made.")
    staging = data / ".restoring"
    try:
        data.mkdir(mode=0o700, parents=True, exist_ok=True)
        shutil.rmtree(staging, ignore_errors=True)
        try:
            restored = Restored(_stage(backup, staging, settings))
            _refuse_if_running(settings, restored.games)
            is_same_store = all(_is_same_store(staging, location, game) for game in restored.games)
            erasures = _gather_and_save(staging, settings, restored)
            for game in restored.games:
                _apply(erasures[game], staging, settings, game, restored)
            _put_in_place(staging, settings, restored.games)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        # Keys that were replaced since the backup must stay revoked. A new store's keys are ones that no client holds.
        if (backup / KEY_FILE).exists() and not (is_same_store and (data / KEY_FILE).exists()):
            copy_file(backup / KEY_FILE, data / KEY_FILE)
        (data / UNFINISHED_RESTORE).unlink()
    except (OSError, sqlite3.Error) as error:
        raise OnemoreError(
            f"{backup} could not be restored to {data} ({error}). Put that right and try again."
        ) from None
    return restored


def _stage(backup: Path, staging: Path, settings: Settings) -> list[str]:
    """Copy the backup, upgrading the copy if it is from before release 2.0, and return the names of its games."""
    logs = sorted(backup.glob(f"logs/*/{LOG_FILE}"))
    if logs and settings.kafka:
        raise BadInput(f"{backup} is a backup of a store with the embedded log. Restore it without --kafka.")
    games = games_in(backup / "archive")
    if not games and not (logs and (backup / "redis").is_dir()):
        raise BadInput(f"{backup} holds no archive. Name a folder that `onemore backup` made.")
    if not logs and not settings.kafka:
        raise BadInput(
            f"{backup} is a backup of a store on Kafka. Give --kafka, and --redis and --archive if it had them."
        )
    for game in games:
        copy_archive(Archive.open(backup / "archive", game), staging / "archive")
    for log in logs:
        copy_log(log, staging / log.relative_to(backup))
    if not games:
        shutil.copytree(backup / "redis" / "appendonlydir", staging / "redis" / "appendonlydir")
        with open_parts(Settings(settings.game, staging), create=False) as (system, _):
            games = [system.wiring.game]
    return games


def _refuse_if_running(settings: Settings, games: list[str]) -> None:
    if settings.redis:
        with closing(Server(settings.redis)) as server:
            is_running = any(is_worker_running(server, GameKeys(game)) for game in games)
    else:
        deadline = time.monotonic() + _SECONDS_TO_STOP
        while (is_running := is_in_use(settings.data / "redis")) and time.monotonic() < deadline:
            time.sleep(0.1)
    if is_running:
        raise OnemoreError("Onemore is running on this store. Stop all of its processes, and then restore the backup.")


def _is_same_store(staging: Path, location: str, game: str) -> bool:
    with suppress(OnemoreError):
        return Archive.open(location, game).id == Archive.open(staging / "archive", game).id
    return False


def _gather_and_save(staging: Path, settings: Settings, restored: Restored) -> dict[str, _Erasures]:
    saved = settings.data / UNFINISHED_RESTORE
    erasures = msgspec.msgpack.decode(saved.read_bytes(), type=dict[str, _Erasures]) if saved.exists() else {}
    for game in restored.games:
        _gather(erasures.setdefault(game, _Erasures()), staging, settings, game, restored.notes)
    draft = staging / UNFINISHED_RESTORE
    draft.write_bytes(msgspec.msgpack.encode(erasures))
    copy_file(draft, saved)
    return erasures


def _gather(found: _Erasures, staging: Path, settings: Settings, game: str, notes: list[str]) -> None:
    """Add the erasures of the present store, from whichever of its archive and its log can still be read."""
    location = settings.archive_location
    with _present_log(settings, game, notes) as log:
        # The archiver finds all ids of the players whose erasures are still only in the log.
        is_drained = False
        with suppress(OnemoreError):
            archive = Archive.open(location, game)
            found.tasks += read_tasks(archive).values()
            is_drained = log is not None and _drain(archive, log)
        tombstones = None
        with suppress(Damaged):
            tombstones = tombstones_in(location, game)
        found.tombstones += tombstones or []
        if tombstones is None:
            notes.append(
                f"The erasures in the archive of {game!r} at {location} are lost. "
                + ("Those that the log still holds were applied. " if log else "")
                + "Erase again any other player who was erased after the backup was made."
            )
        if log is None or is_drained:
            return
        found.tasks += _requests_in(log)
        if isinstance(log, EmbeddedLog):
            # A login that came after the backup is known only to this log, which is about to be replaced.
            copy_archive(Archive.open(staging / "archive", game), staging / "trial")
            with suppress(OnemoreError):
                _drain(trial := Archive.open(staging / "trial", game), log)
                found.tombstones += trial.erasures()
            shutil.rmtree(staging / "trial")


@contextmanager
def _present_log(settings: Settings, game: str, notes: list[str]) -> Iterator[Log | None]:
    log = None
    if settings.kafka or (settings.data / "logs" / game / LOG_FILE).exists():
        try:
            log = LogAddress(str(settings.data / "logs"), settings.kafka).open(game)
        except OnemoreError as problem:
            if settings.kafka and isinstance(problem, Unavailable):
                raise
            notes.append(f"The log of {game!r} cannot be read, so an erasure that was only there is lost. {problem}")
    try:
        yield log
    finally:
        if log is not None:
            log.close()


def _requests_in(log: Log) -> Iterator[Request]:
    for batch in read_ranges(log, log.offset_ranges()):
        for record in batch.records:
            if record.kind == "erasure":
                with suppress(Rejected):
                    if isinstance(item := control.decode(record.kind, record.value), control.Erasure):
                        yield Request(item, batch.partition, record.received)


def _drain(archive: Archive, log: Log) -> bool:
    """Archive all of the log and finish its erasures. Return False if no store was ever built from this archive."""
    identity = recorded_identity(archive)
    if identity is None:
        return False
    with closing(Archiver(archive, log, identity.game, identity.shards)) as archiver:
        archiver.drain()
    return True


def _apply(erasures: _Erasures, staging: Path, settings: Settings, game: str, restored: Restored) -> None:
    """Erase players from the staged archive and log, down to their files."""
    archive = Archive.open(staging / "archive", game)
    known = archive.last_erasure()
    add_tasks(archive, erasures.tasks)
    try:
        with closing(LogAddress(str(staging / "logs"), settings.kafka).open(game)) as log:
            _drain(archive, log)
            if isinstance(log, EmbeddedLog) and erasures.tombstones:
                mentioned = _guests_named_by_accounts(archive, erasures.tombstones)
                redactor = Redactor(Tombstones(erasures.tombstones))
                redactor.redact(log, log.offset_ranges(), None, mentioned)
    except OnemoreError as problem:
        if not settings.kafka or isinstance(problem, Unavailable | Damaged):
            raise
        restored.notes.append(str(problem))  # The topic no longer reaches back to the backup.
    archive.add_erasures(erasures.tombstones)
    restored.erased += len({each.time for each in archive.erasures(known)})
    if identity := recorded_identity(archive):
        update_parts(archive, identity.game)  # This takes the erased players out of the session parts.
    archive.maintain(wall_clock.now())


def _guests_named_by_accounts(archive: Archive, tombstones: list[Tombstone]) -> list[str]:
    """Return the erased guests whose ids stand in events that were sent under a `player_id`."""
    with archive.read() as reading:
        found = reading.db.execute(
            "SELECT DISTINCT guest_id FROM events WHERE player_id IS NOT NULL AND twin_key IN (SELECT unnest($keys))",
            {"keys": [key_of_digest(each.digest) for each in tombstones]},
        )
        return [guest_id for (guest_id,) in found.fetchall()]


def _put_in_place(staging: Path, settings: Settings, games: list[str]) -> None:
    if settings.redis:
        with closing(Server(settings.redis)) as server:
            for game in games:
                drop_game(server, game)
    elif (settings.data / "redis").exists():
        shutil.rmtree(settings.data / "redis")
    for game in games:
        remove_archive(settings.archive_location, game)
        copy_archive(Archive.open(staging / "archive", game), settings.archive_location)
        if not settings.kafka:
            folder = settings.data / "logs" / game
            if folder.exists():
                shutil.rmtree(folder)
            copy_log(staging / "logs" / game / LOG_FILE, folder / LOG_FILE)
