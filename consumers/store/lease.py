"""Leases choose who does a job that needs only one doer. They make work efficient; fences make it safe."""

import logging
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from consumers.store.keys import GameKeys
from consumers.store.server import Server
from schemas.errors import OnemoreError, Unavailable

logger = logging.getLogger("onemore")
SECONDS = 6

_HOLD = """#!lua
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
return 1
"""
_RELEASE = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end"


class Lease:
    """A lock that runs out. The lease of a `task`, which ends by itself, is logged only for debugging."""

    def __init__(self, server: Server, keys: GameKeys, job: str, *, task: bool = False, key: str | None = None) -> None:
        self._server, self._job, self._held = server, job, False
        self._key = key or keys.lease(job)
        self._level = logging.DEBUG if task else logging.INFO
        self._holder = secrets.token_hex(8)

    def hold(self) -> bool:
        """Take or renew the lease, and say whether this process now holds it."""
        held = bool(self._server.call("EVAL", _HOLD, 1, self._key, self._holder, SECONDS))
        self._note(held, "took" if held else "lost")
        return held

    def release(self) -> None:
        self._note(False, "released")
        with suppress(Unavailable):  # it then runs out by itself
            self._server.call("EVAL", _RELEASE, 1, self._key, self._holder)

    @contextmanager
    def renewed(self) -> Iterator[None]:
        """Keep renewing it during work that may outlast it."""
        done = threading.Event()

        def renew() -> None:
            while not done.wait(SECONDS / 4):
                with suppress(OnemoreError):
                    self.hold()

        thread = threading.Thread(target=renew, name="lease", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    @contextmanager
    def held(self, other_holder: str) -> Iterator[None]:
        """Hold the lease throughout, after waiting for it. `other_holder` says in the log what is waited for."""
        if not self.hold():
            logger.info("Waiting for %s to end.", other_holder)
            while not self.hold():
                time.sleep(0.1)
        try:
            with self.renewed():
                yield
        finally:
            self.release()

    def _note(self, held: bool, change: str) -> None:
        if held != self._held:
            fields = {"event": "lease", "job": self._job, "change": change}
            logger.log(self._level, "This process %s the %s lease.", change, self._job, extra=fields)
        self._held = held


def rebuild_lease(server: Server, keys: GameKeys) -> Lease:
    return Lease(server, keys, "rebuild", task=True)


def is_rebuilding(server: Server, keys: GameKeys) -> bool:
    return bool(server.call("EXISTS", keys.lease("rebuild")))


def announce_worker(server: Server, keys: GameKeys) -> None:
    server.call("SET", keys.working, 1, "EX", SECONDS)


def withdraw_worker(server: Server, keys: GameKeys) -> None:
    """Remove the sign that a worker is running. Any other worker announces itself again within a second."""
    with suppress(Unavailable):
        server.call("DEL", keys.working)


def is_worker_running(server: Server, keys: GameKeys) -> bool:
    return bool(server.call("EXISTS", keys.working))


def is_trainer_running(server: Server, keys: GameKeys) -> bool:
    return bool(server.call("EXISTS", keys.lease("trainer")))
