"""The dispatcher, which enters players into triggers and delivers messages.

It runs in a process of its own, where a burst of messages cannot slow events and queries. Each destination has its own
loop, so one that is dead or slow holds up no other.
"""

import logging
import threading
import time
from collections.abc import Callable
from typing import get_args

from consumers.jobs.runner import JobProcess
from consumers.jobs.system import System
from consumers.messaging.alerts import queue_alerts
from consumers.messaging.courier import Courier, archive_deliveries
from consumers.messaging.destinations.settings import DestinationSettings
from consumers.messaging.gate import Gate, LogEnd
from consumers.messaging.triggers import TriggerEntry
from consumers.runtime.loops import Loops, note_activity
from consumers.runtime.wall_clock import now
from consumers.store.experiments import DispatcherStatus, announce_dispatcher
from consumers.store.lease import Lease
from schemas.filters import ListedState

logger = logging.getLogger("onemore")
_SECONDS_BETWEEN_STARTS = 5


class DispatcherProcess:
    """A loop of the trainer role, which keeps the dispatcher's process running."""

    def __init__(self, system: System, destinations: DestinationSettings) -> None:
        self._wiring, self._destinations = system.wiring, destinations
        self._job: JobProcess | None = None
        self._next_start = 0.0

    def step(self) -> bool:
        """Start the dispatcher's process if it is not running. Return False, since no more work is waiting."""
        if self._job and not self._job.running():
            logger.warning("The dispatcher ended, and will be started again. %s", self._job.failure() or "")
            self.close()
        if self._job is None and time.monotonic() >= self._next_start:
            self._job = JobProcess(self._wiring, dispatch, self._destinations)
            self._next_start = time.monotonic() + _SECONDS_BETWEEN_STARTS
        return False

    def close(self) -> None:
        """Stop the dispatcher's process, and wait for it."""
        job, self._job = self._job, None
        if job:
            job.close()


def dispatch(system: System, destinations: DestinationSettings, stopping: threading.Event) -> None:
    """Enter players into triggers and deliver their messages, until `stopping` is set.

    A lease picks one dispatcher. While two believe that they hold it, a message may be sent twice.
    """
    namespace, names = system.namespace, list(destinations.addresses)
    gate = Gate(namespace, lambda: system.archive, started=now())
    lease = Lease(namespace.server, namespace.keys, "dispatcher")
    leading, received = False, 0

    def watch_log() -> bool:
        gate.note(LogEnd(now(), system.log.offset_ranges()))
        return False

    def stand() -> bool:
        nonlocal leading, received
        if leading := lease.hold():
            feed = gate.look()
            announce_dispatcher(feed.store, DispatcherStatus(names, feed.hold))
            if feed.totals.counts.received != received:
                received = feed.totals.counts.received
                note_activity()
        return False

    def if_leading(step: Callable[[], bool]) -> Callable[[], bool]:
        return lambda: leading and step()

    with Loops() as loops:
        loops.start("watch on the log", watch_log, 1)
        loops.start("dispatcher", stand, 1.5, lease.release)
        for state in get_args(ListedState):
            loops.start(f"entry of {state} players", if_leading(TriggerEntry(gate, names, state).step), 1, idle_rest=5)
        if destinations.alarms_to:
            loops.start("alarm queue", if_leading(lambda: queue_alerts(gate)), 5)
        for name in names:
            courier = Courier(gate, name, destinations.open(name), alarms=name == destinations.alarms_to)
            loops.start(f"courier to {name}", if_leading(courier.step), 0.5, courier.close, idle_rest=3)
        loops.start("record of deliveries", if_leading(lambda: archive_deliveries(gate)), 2, idle_rest=5)
        while not stopping.wait(1):
            loops.wait(0)
