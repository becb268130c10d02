"""A user's side of the supervisor: starting one, replacing one that has ended, and waiting for it to stop."""

import fcntl
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from schemas.errors import OnemoreError
from service.bootstrap.embedded import supervisor


class SupervisedServer:
    """Sees to it that the folder has a supervisor. Of several that start at once, all but one end."""

    def __init__(self, folder: Path, program: str) -> None:
        self._folder, self._program = folder, program
        self._process: subprocess.Popen[bytes] | None = None

    def revive(self, *, unless_failed: bool = False) -> None:
        if self._is_supervised():
            return
        if unless_failed and self._process and self._process.returncode > 0:
            raise self._failure(self._folder / supervisor.LOG)
        # In a session of its own, so that Ctrl-C lets Onemore finish its commit before Redis goes.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor.__file__, self._program],
            cwd=self._folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def watch(self, left: threading.Event) -> None:
        while not left.wait(1):
            with suppress(OSError):
                self.revive()

    def wait_if_last(self) -> None:
        """Wait for the server to stop if nobody else uses it, so that the folder is whole when the command returns."""
        while not _has_users(self._folder):
            if not supervisor.is_free(self._folder / "server.lock"):
                self.revive()
            elif not self._is_supervised():
                return
            time.sleep(0.02)

    def _is_supervised(self) -> bool:
        return bool(self._process and self._process.poll() is None) or not supervisor.is_free(
            self._folder / "keeper.lock"
        )

    def _failure(self, log: Path) -> OnemoreError:
        said = log.read_text(errors="replace").strip().splitlines()[-3:] if log.exists() else []
        if re.search(r"append only file|\bAOF\b", " ".join(said), re.IGNORECASE) and "space" not in said[-1]:
            remedy = (
                f"Restore a backup. Or move {self._folder / 'appendonlydir'} away and start with the same --game: all "
                "but snapshots and campaigns then comes back from the log."
            )
        else:
            remedy = "Check that this user may write there, that the disk has free space, and that it is a local one."
        return OnemoreError(f"The embedded Redis ({self._program}) did not start in {self._folder}.", *said, remedy)


def _has_users(folder: Path) -> bool:
    """Say whether any process holds a shared lock on `users.lock`.

    The supervisor takes that lock alone as soon as the last user has left, and keeps it until the server has stopped.
    It may do so between the two tests, so the test that tells it from a user must come second.
    """
    if supervisor.is_free(folder / "users.lock"):
        return False
    with (folder / "users.lock").open("a") as users:
        try:
            fcntl.flock(users, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
