"""Lock files, by which a process shows others that it is still at work. The system releases them when it dies."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


@contextmanager
def holding(path: Path) -> Iterator[None]:
    """Create and lock a file whose name nobody else uses, and remove it afterwards."""
    try:
        while True:
            with FileLock(path, mode=0o600, thread_local=False):
                # Before it was locked, `is_held` may have taken the file for one that a dead process had left.
                if path.exists():
                    yield
                    return
    finally:
        with suppress(OSError):
            path.unlink()


def is_held(path: Path) -> bool:
    """Say whether a living process holds the lock. A file that a dead one left is removed."""
    try:
        with FileLock(path, timeout=0, mode=0o600), suppress(OSError):
            path.unlink()
    except Timeout:
        return True
    return False
