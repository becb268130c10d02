"""Copies a store that may be in use: its archive, its embedded log and its keys.

The archive comes first and the log second, because an archive that is behind its log catches up. Redis is rebuilt from
those two, so it is copied only for a data folder that has not been upgraded to release 2.0 yet.
"""

import os
import shutil
import sqlite3
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from consumers.archive import Archive, games_in
from consumers.archive.copying import copy_archive
from consumers.archive.storage import sync
from schemas.errors import BadInput, OnemoreError
from service.bootstrap.key_file import KEY_FILE
from service.bootstrap.settings import Settings

LOG_FILE = "log.sqlite3"

_FILES = Path("redis", "appendonlydir")
_MANIFEST = "appendonly.aof.manifest"
_FIRST_ARCHIVED_FORMAT = 3


def back_up(settings: Settings, target: Path) -> list[str]:
    """Copy a store to a new folder, which appears only once it is whole. Return what was copied, in words."""
    data, location = settings.data, settings.archive_location
    settings.refuse_unfinished_restore()
    try:
        games = games_in(location)
        logs = [] if settings.kafka else sorted(data.glob(f"logs/*/{LOG_FILE}"))
        unarchived = [log.parent.name for log in logs if log.parent.name not in games]
        needs_redis = (data / _FILES / _MANIFEST).exists() and bool(unarchived or not games)
        if not (games or logs or needs_redis):
            raise BadInput(f"There is nothing to back up in {data} or {location}. Check --data and --archive.")
        if upgraded := [game for game in unarchived if _has_an_archive(data / "logs" / game / LOG_FILE)]:
            raise BadInput(
                f"There is no archive of {upgraded[0]!r} in {location}, and a backup without it would lack the game's "
                "history. Give the same --archive as the service has."
            )
        if target.exists():
            raise BadInput(f"{target} exists already. Name a new folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".onemore-", dir=target.parent) as scratch:
            (copy := Path(scratch, "data")).mkdir(mode=0o700)
            if needs_redis:
                _copy_redis(data / _FILES, copy / _FILES)
            for game in games:
                copy_archive(Archive.open(location, game), copy / "archive")
            for log in logs:
                copy_log(log, copy / log.relative_to(data))
            if (data / KEY_FILE).exists():  # A restored service must accept the key that game clients hold.
                copy_file(data / KEY_FILE, copy / KEY_FILE)
            sync(copy)
            sync(copy.rename(target).parent)
    except (OSError, sqlite3.Error) as error:
        raise OnemoreError(f"{data} could not be copied to {target} ({error}). No backup was made.") from None
    except OnemoreError as problem:
        raise type(problem)(f"{problem} No backup was made.") from None
    return [
        *["the embedded Redis"] * needs_redis,
        *(f"the archive of {game}" for game in games),
        *(f"the log of {log.parent.name}" for log in logs),
    ]


def _has_an_archive(log: Path) -> bool:
    """Say whether a log has been opened by a release that keeps an archive beside it."""
    with closing(sqlite3.connect(log.absolute())) as db:
        return bool(db.execute("PRAGMA user_version").fetchone()[0] >= _FIRST_ARCHIVED_FORMAT)


def _copy_redis(source: Path, target: Path) -> None:
    """Copy Redis's append-only files.

    A rewrite replaces the files, so they are opened under one manifest before any is read.

    The last may be cut short in the middle of a commit, which Redis drops whole as it loads.
    """
    target.mkdir(parents=True)
    while True:
        manifest = (source / _MANIFEST).read_bytes()
        with ExitStack() as stack:
            files = {}
            for path in source.glob("appendonly.aof.*"):
                with suppress(FileNotFoundError):
                    files[path.name] = stack.enter_context(path.open("rb"))
            if (source / _MANIFEST).read_bytes() != manifest:
                continue
            for name, file in files.items():
                with (target / name).open("wb") as copy:
                    shutil.copyfileobj(file, copy)
                    copy.flush()
                    os.fsync(copy.fileno())
            return


def copy_file(source: Path, target: Path) -> None:
    """Copy a small file so that only its owner can read it, and so that a crash leaves either the old or the new."""
    draft = target.with_name(f".{target.name}.new")
    draft.touch(mode=0o600)
    draft.write_bytes(source.read_bytes())
    sync(draft)
    sync(draft.replace(target).parent)


def copy_log(source: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o700, parents=True)
    target.touch(mode=0o600)
    with closing(sqlite3.connect(source.absolute())) as log, closing(sqlite3.connect(target.absolute())) as copy:
        log.backup(copy)
    sync(target.parent)
