"""Runs steps over and over, each in a thread. They ride out outages, and any other failure stops them all."""

import logging
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import Self

from consumers.runtime.metrics import OUTAGES
from schemas.errors import Unavailable

logger = logging.getLogger("onemore")
_RETRY = 0.5
_STUCK = 600
_this_thread = threading.local()

IDLE_AFTER = 30
"""A process is idle once it has seen no activity for this many seconds. Ticks alone are no activity."""


class _Activity:
    """Lets the loops of an idle process look for work seldom, and wakes them all when there is some again."""

    def __init__(self) -> None:
        self._latest = time.monotonic()
        self._resumed = threading.Condition()

    def note(self) -> None:
        with self._resumed:
            self._latest = time.monotonic()
            self._resumed.notify_all()

    def is_idle(self) -> bool:
        return time.monotonic() - self._latest > IDLE_AFTER

    def wait_while_idle(self, seconds: float) -> None:
        with self._resumed:
            if self.is_idle():
                self._resumed.wait(seconds)


_activity = _Activity()
note_activity = _activity.note
is_idle = _activity.is_idle


def note_progress() -> None:
    """Record that this thread's loop is alive.

    A step may take any time, as long as it keeps getting somewhere. Each answer from Redis counts.
    """
    if beats := getattr(_this_thread, "beats", None):
        beats[threading.current_thread().name] = time.monotonic()


class Loops:
    def __init__(self) -> None:
        self.stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._beats: dict[str, float] = {}
        self._failure: Exception | None = None

    def start(
        self,
        name: str,
        step: Callable[[], bool],
        rest: float,
        close: Callable[[], None] | None = None,
        *,
        idle_rest: float = 0,
    ) -> None:
        """Run a step, which says whether it had work. After one that had none, the loop rests for `rest` seconds.

        While the process is idle it rests for `idle_rest` instead, or until someone calls `note_activity`.
        """

        def take_rest() -> None:
            began = time.monotonic()
            if idle_rest and not self.stopping.is_set():
                _activity.wait_while_idle(idle_rest)
            if (left := began + rest - time.monotonic()) > 0:
                self.stopping.wait(left)

        self._beats[name] = time.monotonic()
        thread = threading.Thread(target=self._run, args=(name, step, take_rest, close), name=name, daemon=True)
        self._threads.append(thread)
        thread.start()

    def wait(self, seconds: float) -> None:
        """Wait for so many seconds or until the loops stop, and raise what a loop has failed with."""
        if self.stopping.wait(seconds) and self._failure:
            raise self._failure

    def stuck(self) -> list[str]:
        return [name for name, beat in list(self._beats.items()) if time.monotonic() - beat > _STUCK]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        self.stopping.set()
        note_activity()
        # Everything commits atomically, so a step that outlasts this can be left behind.
        deadline = time.monotonic() + 15
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
        if self._failure and kind is None:
            raise self._failure

    def _run(
        self, name: str, step: Callable[[], bool], rest: Callable[[], None], close: Callable[[], None] | None
    ) -> None:
        outage, _this_thread.beats = False, self._beats
        try:
            while not self.stopping.is_set():
                note_progress()
                began = self._beats[name]
                try:
                    busy = step()
                except Unavailable as error:
                    if not outage:
                        OUTAGES.labels(name).inc()
                        logger.warning("The %s is waiting: %s", name, error, extra={"event": "outage", "role": name})
                    outage = True
                    note_activity()
                    self.stopping.wait(_RETRY)
                    continue
                # A step that paces itself may return without having tried anything, which shows no recovery.
                if outage and (busy or self._beats[name] > began):
                    logger.info("The %s is running again.", name, extra={"event": "recovery", "role": name})
                    outage = False
                if not busy:
                    rest()
        except Exception as error:
            self._failure = self._failure or error
            self.stopping.set()
        finally:
            if close:
                close()
