"""Keeps the dispatcher running in a process of its own, where a burst of messages cannot slow events and queries."""

import logging
import threading
import time

from consumers.destinations.settings import DestinationSettings
from consumers.jobs.runner import JobProcess
from consumers.jobs.system import System
from consumers.jobs.triggers.gate import Gate, LogEnd
from consumers.runtime.loops import Loops
from consumers.runtime.wall_clock import now

logger = logging.getLogger("onemore")
_BETWEEN_STARTS = 5


class DispatcherProcess:
    def __init__(self, system: System, destinations: DestinationSettings) -> None:
        self._wiring, self._destinations = system.wiring, destinations
        self._job: JobProcess | None = None
        self._next_start = 0.0

    def step(self) -> bool:
        if self._job and not self._job.running():
            logger.warning("The dispatcher ended, and will be started again. %s", self._job.failure() or "")
            self.close()
        if self._job is None and time.monotonic() >= self._next_start:
            self._job = JobProcess(self._wiring, dispatch, self._destinations)
            self._next_start = time.monotonic() + _BETWEEN_STARTS
        return False

    def close(self) -> None:
        job, self._job = self._job, None
        if job:
            job.close()


def dispatch(system: System, destinations: DestinationSettings, stopping: threading.Event) -> None:
    from consumers.jobs.triggers.dispatcher import start_dispatching

    gate = Gate(system.namespace)

    def watch_log() -> bool:
        gate.note(LogEnd(now(), system.log.offset_ranges()))
        return False

    with Loops() as loops:
        loops.start("watch on the log", watch_log, 0.5)
        start_dispatching(loops, gate, destinations)
        while not stopping.wait(0.5):
            loops.wait(0)
