"""Runs a job in a process of its own.

Snapshots, rebuilds and the dispatcher run this way. There they can neither hold the interpreter lock against events and
queries, nor take the service down with them. The parent sends the job through a pipe, since Redis's URL and the
destinations' addresses may hold secrets. The child stops when that pipe closes, so it cannot outlive a killed parent.
"""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import TypeVar, get_type_hints

import msgspec

from consumers.jobs.system import System, Wiring
from consumers.runtime.collector import collect_seldom
from consumers.runtime.logs import LogFormat, LogLevel, configure_logging, logging_in_force
from schemas.errors import OnemoreError

logger = logging.getLogger("onemore")
_SECONDS_TO_STOP = 10

Argument = TypeVar("Argument")


class _Job(msgspec.Struct):
    wiring: Wiring
    module: str
    function: str
    argument: msgspec.Raw
    nice: int
    logging: tuple[LogLevel, LogFormat]


class JobProcess:
    """Calls `target(system, argument, stopping)` in a new process.

    `target` is a module-level function, and the annotation of its second parameter says how `argument` is decoded. A
    job that has something to finish watches `stopping`, and has ten seconds after it is set. `nice` lowers its
    priority.
    """

    def __init__(
        self,
        wiring: Wiring,
        target: Callable[[System, Argument, threading.Event], None],
        argument: Argument,
        nice: int = 0,
    ) -> None:
        encoded = msgspec.Raw(msgspec.json.encode(argument))
        job = _Job(wiring, target.__module__, target.__name__, encoded, nice, logging_in_force())
        # A session of its own keeps Ctrl-C from the child, which then stops in order when its pipe closes. The name of
        # the job is on the command line only so that it shows in a list of processes.
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, target.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._said = b""
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(msgspec.json.encode(job) + b"\n")
            self._process.stdin.flush()

    def running(self) -> bool:
        """Say whether the job's process is still alive."""
        return self._process.poll() is None

    def failure(self) -> str | None:
        """Return why the job failed, or None if it succeeded or is still running."""
        if self.running() or not self._process.returncode:
            return None
        self.close()
        return self._said.decode(errors="replace") or "Its process was killed, perhaps for want of memory."

    def close(self, *, at_once: bool = False) -> None:
        """Ask the job to stop and wait for it, or kill it `at_once` if it has nothing to finish."""
        process = self._process
        if process.stdout is None or process.stdout.closed:
            return
        if at_once:
            process.kill()
        try:
            self._said, _ = process.communicate(timeout=_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            process.stdout.close()


def _stop_with_parent(stopping: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)  # The parent sends nothing more, so this returns when the pipe closes.
    stopping.set()
    time.sleep(_SECONDS_TO_STOP)
    os._exit(1)  # Every job commits atomically, so it may end anywhere.


def _main() -> None:
    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=_Job)
    configure_logging(*job.logging)
    collect_seldom()
    if job.nice and sys.platform != "win32":
        os.nice(job.nice)
    stopping = threading.Event()
    threading.Thread(target=_stop_with_parent, args=(stopping,), name="parent", daemon=True).start()
    try:
        target = getattr(import_module(job.module), job.function)
        argument_type = list(get_type_hints(target).values())[1]
        with System.connect(job.wiring) as system:
            target(system, msgspec.json.decode(job.argument, type=argument_type), stopping)
    except Exception as error:
        if not isinstance(error, OnemoreError):
            logger.exception("The job %s failed unexpectedly.", job.function)
        reason = str(error)[:2_000] if isinstance(error, OnemoreError) else f"It raised {type(error).__name__}."
        with suppress(BrokenPipeError):  # The parent may have been killed.
            os.write(sys.stdout.fileno(), reason.encode())
        sys.exit(1)


if __name__ == "__main__":
    _main()
