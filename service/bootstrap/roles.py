"""The loops that make up the worker's and the trainer's roles."""

import logging
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from consumers.jobs.ranker import Ranker
from consumers.jobs.system import System, WrongArchive
from consumers.runtime.loops import Loops, is_idle
from consumers.runtime.metrics import timed
from consumers.runtime.wall_clock import now
from consumers.store.archived import tombstones_applied
from consumers.store.lease import Lease
from consumers.store.models import read_model
from consumers.store.totals import read_totals
from consumers.worker.loop import Worker
from schemas.errors import OnemoreError, Unavailable

if TYPE_CHECKING:
    from consumers.jobs.archiver import Archiver

logger = logging.getLogger("onemore")
_RANKED_A_SECOND, _SLOWER_IN_BACKLOG = 20_000, 4
_SECONDS_AFTER_FAILURE = 30


def start_worker(loops: Loops, system: System) -> None:
    # After each round trip the worker waits this long for the ranker to let go of the interpreter. The default is 5 ms.
    sys.setswitchinterval(0.001)
    worker = Worker(system.namespace.current, system.log)
    loops.start("worker", lambda: worker.step(1 if is_idle() else 0.2), 0, worker.close)
    loops.start("ranker", PacedRanker(system, worker).step, 0.2, idle_rest=3)


def start_trainer(loops: Loops, system: System, tick_every: int | None) -> None:
    """Start the trainer role's loops.

    Each job has a thread, so that neither a measurement nor a compaction holds up archiving, ticks or learning.
    """
    # These load the archive's libraries, which a process without this role may never need.
    from consumers.jobs.checks import LetterCaseCheck, UncountedCheck
    from consumers.jobs.clock import Clock
    from consumers.jobs.measurement import Measurements
    from consumers.jobs.regressors import SessionsPredictor
    from consumers.jobs.snapshot_schedule import Schedule
    from consumers.jobs.upkeep import Upkeep

    leader = _Leader(system)
    loops.start("election", leader.stand, 1, leader.resign)
    archiving, upkeep, schedule = _Archiving(system, leader), Upkeep(system), Schedule(system)
    loops.start("archiver", outlasting_failures(archiving.step), 0.05, archiving.close, idle_rest=2)
    loops.start("clock", leader.only(Clock(system, tick_every).step), 0.5, idle_rest=1)
    loops.start("trainer", leader.only(_Training(system).step), 0.5, idle_rest=5)
    loops.start("upkeep", leader.only(upkeep.step), 1, upkeep.close, idle_rest=3)
    loops.start("maintenance", leader.only(lambda: _maintain(system)), 5, idle_rest=15)
    loops.start("predictor", leader.only(SessionsPredictor(system).step), 1, idle_rest=15)
    loops.start("letter_case", leader.only(LetterCaseCheck(system).step), 5)
    loops.start("uncounted", leader.only(UncountedCheck(system).step), 1, idle_rest=15)
    loops.start("measurement", leader.only(Measurements(system).step), 1, idle_rest=5)
    loops.start("scheduler", leader.only(schedule.step), 0.5, schedule.close, idle_rest=3)
    if system.embedded:
        loops.start("scrubber", _Scrubber(system).step, 1, idle_rest=15)


class _Leader:
    """Picks one process for the trainer's jobs. While Redis is down, the last leader goes on, and archives."""

    def __init__(self, system: System) -> None:
        self.leading = False
        self._system = system
        self._lease = Lease(system.namespace.server, system.namespace.keys, "trainer")

    def stand(self) -> bool:
        """Take or renew the lease of the leading trainer.

        A process with the wrong archive stands down, or it would keep one with the right archive from working.
        """
        try:
            _ = self._system.archive
        except WrongArchive:
            self.leading = False
            self.resign()
            raise
        except OnemoreError:
            pass  # The archiver reports it, and the clock goes on.
        self.leading = self._lease.hold()
        return False

    def resign(self) -> None:
        self._lease.release()

    def only(self, step: Callable[[], bool]) -> Callable[[], bool]:
        outlasting = outlasting_failures(step)
        return lambda: self.leading and outlasting()


def outlasting_failures(step: Callable[[], bool]) -> Callable[[], bool]:
    """Treat a damaged file, or a query that finds no room, as an outage. The process then goes on serving risk.

    Either shows only after much of the archive has been read, so the step is tried again only after a while.
    """
    import duckdb

    from consumers.archive import Damaged
    from consumers.archive.errors import summary

    failure, retry_at = "", 0.0

    def attempt() -> bool:
        nonlocal failure, retry_at
        if time.monotonic() >= retry_at:
            try:
                return step()
            except Damaged as error:
                failure = str(error)
            except (duckdb.OutOfMemoryException, duckdb.IOException) as error:
                failure = (
                    f"A query over the archive ran out of memory or of scratch space ({summary(error)}). Free some "
                    f"space in {tempfile.gettempdir()}, or set TMPDIR to a larger disk. If that is not the cause, "
                    "please report this message."
                )
            retry_at = time.monotonic() + _SECONDS_AFTER_FAILURE
        raise Unavailable(failure)

    return attempt


class _Archiving:
    """Keeps an archiver while this process leads, and makes another when the definition changes."""

    def __init__(self, system: System, leader: _Leader) -> None:
        self._system, self._leader = system, leader
        self._archiver: Archiver | None = None
        self._horizon = 0

    def step(self) -> bool:
        from consumers.jobs.archiver import Archiver

        system, store = self._system, self._system.namespace.last_known
        assert store
        if not self._leader.leading or store.game.horizon != self._horizon:
            self.close()
        if not self._leader.leading:
            return False
        if self._archiver is None:
            self._archiver = Archiver(system.archive, system.log, store.game, store.shards, store.server, self._applied)
            self._horizon = store.game.horizon
        return self._archiver.step()

    def close(self) -> None:
        if self._archiver:
            self._archiver.close()
        self._archiver = None

    def _applied(self) -> dict[int, int]:
        store = self._system.namespace.current()
        totals = read_totals(store)
        return {shard: totals.position(shard) for shard in range(store.shards)}


class _Training:
    """Runs the trainer, and logs each model that goes live."""

    def __init__(self, system: System) -> None:
        from consumers.jobs.trainer import Trainer

        self._namespace, self._trainer = system.namespace, Trainer(system)
        self._version: int | None = None

    def step(self) -> bool:
        learned = self._trainer.step()
        if learned and (model := read_model(self._namespace.current())) and model.version != self._version:
            self._version = model.version
            logger.info("Model %d is live.", model.version, extra={"event": "model", "version": model.version})
        return learned


def _maintain(system: System) -> bool:
    """Summarise new events into session parts, and compact, purge and vacuum the archive as far as that is due."""
    from consumers.history import update_parts

    with timed("trainer", "maintain"):
        try:
            update_parts(system.archive, system.namespace.current().game)
        finally:
            system.archive.maintain(now())  # A purge needs no Redis, and a vacuum may free the disk that was full.
    return False


class PacedRanker:
    """Ranks the shards that this process's worker owns."""

    def __init__(self, system: System, worker: Worker) -> None:
        self._namespace, self._worker = system.namespace, worker
        self._ranker: Ranker | None = None
        self._rest_until = 0.0

    def step(self) -> bool:
        if time.monotonic() < self._rest_until:
            return False
        store = self._namespace.current()
        if self._ranker is None or self._ranker.store is not store:
            self._ranker = Ranker(store)
        with timed("worker", "rank"):
            more = self._ranker.step(sorted(shard for shard in self._worker.owned if shard < store.shards))
        # A worker with a backlog needs the interpreter more, and meanwhile a player's changes fold into one.
        pace = _RANKED_A_SECOND / (_SLOWER_IN_BACKLOG if self._worker.has_backlog else 1)
        self._rest_until = time.monotonic() + min(self._ranker.read / pace, 5)
        return more


class _Scrubber:
    """Rewrites the embedded Redis's append-only file after an erasure, since it holds the player until then."""

    def __init__(self, system: System) -> None:
        self._namespace = system.namespace
        self._scrubbed = (0, 0, 0)
        self._rest_until = 0.0

    def step(self) -> bool:
        store = self._namespace.current()
        if time.monotonic() < self._rest_until:
            return False
        totals = read_totals(store)
        erased = store.identity.generation, totals.erasures, tombstones_applied(store)
        if totals.erasures and erased != self._scrubbed:
            with suppress(Unavailable):
                store.server.compact()
                self._scrubbed, self._rest_until = erased, time.monotonic() + totals.players / 2_000
        return False
