"""Copies a data folder that may be in use.

Redis comes first and the logs second: a store that is behind its log catches up, and one that is ahead is refused.
"""

import os
import shutil
import sqlite3
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from schemas.problems import BadInput, Problem
from service.bootstrap.key_file import KEY_FILE

_FILES = Path("redis", "appendonlydir")
_MANIFEST = "appendonly.aof.manifest"


def back_up(data: Path, target: Path) -> list[str]:
    """Gives what was copied, in words. `target` appears only once it is whole."""
    try:
        has_redis, logs = (data / _FILES / _MANIFEST).exists(), sorted(data.glob("logs/*/log.sqlite3"))
        if not has_redis and not logs:
            raise BadInput(f"There is nothing to back up in {data}. Check --data.")
        if target.exists():
            raise BadInput(f"{target} exists already. Name a new folder.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".onemore-", dir=target.parent) as scratch:
            (copy := Path(scratch, "data")).mkdir(mode=0o700)
            if has_redis:
                _copy_redis(data / _FILES, copy / _FILES)
            for log in logs:
                _copy_log(log, copy / log.relative_to(data))
            if (data / KEY_FILE).exists():  # A restored service must accept the key that game clients hold.
                _copy_keys(data / KEY_FILE, copy / KEY_FILE)
            copy.rename(target)
    except (OSError, sqlite3.Error) as error:
        raise Problem(f"{data} could not be copied to {target} ({error}). No backup was made.") from None
    return ["the embedded Redis"] * has_redis + [f"the log of {log.parent.name}" for log in logs]


def _copy_redis(source: Path, target: Path) -> None:
    """A rewrite replaces the files, so they are opened under one manifest before any is read.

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


def _copy_keys(source: Path, target: Path) -> None:
    target.touch(mode=0o600)
    with target.open("wb") as copy:
        copy.write(source.read_bytes())
        copy.flush()
        os.fsync(copy.fileno())


def _copy_log(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True)
    with closing(sqlite3.connect(source.absolute())) as log, closing(sqlite3.connect(target.absolute())) as copy:
        log.backup(copy)
