"""The place where an archive's files lie: what the archive needs of it, and the implementation for a local folder."""

import os
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Literal, Protocol
from uuid import uuid4

from consumers.archive.engine import Connection
from consumers.archive.locks import holding, is_held
from schemas.errors import BadInput

LeaseKind = Literal["files", "turn"]
"""A lease on `files` makes a vacuum wait. A lease on the `turn` asks other writers of events to pause."""


class Storage(Protocol):
    """A tree of files. Paths are relative to its root, with forward slashes. Failures are raised as `OSError`."""

    location: str
    delta_options: dict[str, str] | None

    def address(self, path: str) -> str:
        """Return the name by which DuckDB, Delta and people know a file."""

    def prepare(self, db: Connection) -> None:
        """Let a connection read this storage's addresses."""

    def folders(self) -> list[str]:
        """Return the names of the folders at the root."""

    def files(self, folder: str) -> dict[str, int]:
        """Return the path of each file under a folder, with the time at which it was written."""

    def exists(self, path: str) -> bool:
        """Say whether a file exists."""

    def chunks(self, path: str) -> Iterator[bytes]:
        """Yield a file's content. A missing file raises `FileNotFoundError`."""

    def make_folder(self, path: str) -> None:
        """Make a folder that only its owner can enter, where the storage has folders."""

    def drafts(self, folder: str) -> Path:
        """Return a local folder in which to write files that `publish` will then put in this folder."""

    def publish(self, draft: Path, path: str) -> None:
        """Move a draft to its place. It is durable when this returns."""

    def secure(self, path: str) -> None:
        """Make a file that the Delta library wrote durable and private."""

    def delete(self, paths: Iterable[str]) -> None:
        """Delete files in the order given. Some may be gone already."""

    def lease(self, kind: LeaseKind) -> AbstractContextManager[str]:
        """Hold a lease, which ends with the block or with the process, and give its name."""

    def leases(self, kind: LeaseKind) -> set[str]:
        """Return the names of the leases that any process holds."""

    def confirm_leases(self) -> None:
        """Fail if a lease of this thread may have been taken for ended."""


def open_storage(location: str | Path, *folders: str) -> Storage:
    """Return the storage at a local path or an s3:// address, or at a folder below it."""
    location = str(location)
    if location.startswith("s3://"):
        from consumers.archive.s3 import Bucket

        return Bucket("s3://" + "/".join([location.removeprefix("s3://").rstrip("/"), *folders]))
    if "://" in location:
        raise BadInput(f"--archive: {location} is not supported. Give a local folder, or s3://BUCKET/PREFIX.")
    return Folder(Path(location, *folders).expanduser().absolute())


class Folder:
    """A `Storage` on a local disk."""

    delta_options: dict[str, str] | None = None

    def __init__(self, root: Path) -> None:
        self._root = root
        self.location = str(root)

    def address(self, path: str) -> str:
        return f"{self.location}/{path}"

    def prepare(self, db: Connection) -> None:
        """Do nothing, because DuckDB reads local files by itself."""

    def folders(self) -> list[str]:
        return sorted(each.name for each in self._root.iterdir() if each.is_dir()) if self._root.exists() else []

    def files(self, folder: str) -> dict[str, int]:
        found: dict[str, int] = {}
        try:
            entries = list(os.scandir(self._root / folder))
        except FileNotFoundError:
            return found
        for entry in entries:
            path = f"{folder}/{entry.name}"
            try:
                found |= self.files(path) if entry.is_dir() else {path: entry.stat().st_mtime_ns // 1000}
            except FileNotFoundError:
                continue
        return found

    def exists(self, path: str) -> bool:
        return (self._root / path).exists()

    def chunks(self, path: str) -> Iterator[bytes]:
        return chunks_of(self._root / path)

    def make_folder(self, path: str) -> None:
        _make_folder(self._root / path)

    def drafts(self, folder: str) -> Path:
        self._require_root()
        self.make_folder(folder)
        return self._root / folder

    def publish(self, draft: Path, path: str) -> None:
        draft.chmod(0o600)
        sync(draft)
        sync(draft.rename(self._root / path).parent)

    def secure(self, path: str) -> None:
        file = self._root / path
        file.chmod(0o600)
        sync(file)
        sync(file.parent)

    def delete(self, paths: Iterable[str]) -> None:
        for path in paths:
            (self._root / path).unlink(missing_ok=True)

    @contextmanager
    def lease(self, kind: LeaseKind) -> Iterator[str]:
        self._require_root()
        self.make_folder("_leases")
        name = f"{kind}-{uuid4().hex}"
        with holding(self._root / "_leases" / name):
            yield name

    def leases(self, kind: LeaseKind) -> set[str]:
        return {path.name for path in (self._root / "_leases").glob(f"{kind}-*") if is_held(path)}

    def confirm_leases(self) -> None:
        """Do nothing, because a lock lasts as long as its process, however long that stalls."""

    def _require_root(self) -> None:
        """Fail if the disk was unmounted, instead of starting a new tree at its mount point."""
        self._root.stat()


def chunks_of(path: Path) -> Iterator[bytes]:
    """Yield a local file's content, a megabyte at a time."""
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            yield chunk


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        _make_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
        sync(path.parent)


def sync(path: Path) -> None:
    """Make a file's content, or a folder's entries, durable."""
    is_windows = os.name == "nt"
    if is_windows and path.is_dir():
        return
    descriptor = os.open(path, os.O_RDWR if is_windows else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
