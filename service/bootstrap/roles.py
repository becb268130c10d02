"""The loops that make up the worker's and the trainer's roles."""

import logging
import sys
import time
from contextlib import suppress

from consumers.jobs.campaigns import measure_all
from consumers.jobs.clock import Clock
from consumers.jobs.ranker import Ranker
from consumers.jobs.rebuild.recovery import Recovery
from consumers.jobs.regressors import SessionsPredictor
from consumers.jobs.snapshot_schedule import Schedule
from consumers.jobs.trainer import Trainer
from consumers.runtime.loops import Loops
from consumers.runtime.metrics import timed
from consumers.store.lease import Lease
from consumers.store.models import read_model
from consumers.store.ranking import read_ranking
from consumers.store.totals import read_totals
from consumers.worker.loop import Worker
from schemas.problems import Unavailable
from service.bootstrap.system import System

logger = logging.getLogger("onemore")
_REST = 15
"""A job that goes over all players waits this many times as long as it took."""
_RANKED_A_SECOND = 20_000


def start_worker(loops: Loops, system: System) -> None:
    # After each round trip the worker waits this long for the ranker to let go of the interpreter. The default is 5 ms.
    sys.setswitchinterval(0.001)
    worker = Worker(system.namespace.current, system.log)
    loops.start("worker", worker.step, 0, worker.close)
    loops.start("ranker", PacedRanker(system, worker).step, 0.2)


def start_recovery(loops: Loops, system: System) -> None:
    loops.start("recovery", Recovery(system.namespace, system.log).step, 0.5)


def start_trainer(loops: Loops, system: System, tick_every: int | None) -> None:
    """Each job has a thread, so that neither a measurement nor a snapshot holds up ticks or learning."""
    clock = Clock(system.namespace, system.log, tick_every)
    loops.start("clock", clock.step, 0.2, clock.close)
    leader = Leader(system)
    loops.start("election", leader.stand, 1, leader.resign)
    loops.start("trainer", leader.learn, 0.1)
    predictions, schedule = _Predictions(system), Schedule(system.namespace, system.log)
    loops.start("predictor", lambda: leader.leading and predictions.step(), 0.25)
    if system.embedded:
        loops.start("scrubber", _Scrubber(system).step, 1)
    results = _Measurements(system)
    loops.start("measurement", lambda: leader.leading and results.step(), 0.25)
    loops.start("scheduler", lambda: leader.leading and schedule.step(), 0.25, schedule.close)


class Leader:
    def __init__(self, system: System) -> None:
        self.leading = False
        self._namespace = system.namespace
        self._lease = Lease(system.namespace.server, system.namespace.keys, "trainer")
        self._trainer: Trainer | None = None
        self._learning = False
        self._version: int | None = None

    def stand(self) -> bool:
        self.leading = self._lease.hold()
        return False

    def resign(self) -> None:
        self._lease.release()

    def learn(self) -> bool:
        if not self.leading:
            self._trainer = None
            return False
        store = self._namespace.current()
        if self._trainer is None or self._trainer.store is not store:
            self._trainer = Trainer(store)
        had_work, self._learning = self._learning, self._trainer.step()
        # Only once it has caught up, since a backlog makes a model for each of its ticks.
        if had_work and not self._learning and (model := read_model(store)) and model.version != self._version:
            self._version = model.version
            logger.info("Model %d is live.", model.version, extra={"event": "model", "version": model.version})
        return self._learning


class _Measurements:
    """Measures campaigns and triggers whenever the clock has moved, as often as its share of the time allows."""

    def __init__(self, system: System) -> None:
        self._namespace = system.namespace
        self._measured: object = None
        self._rest_until = 0.0

    def step(self) -> bool:
        store, began = self._namespace.current(), time.monotonic()
        totals = read_totals(store)
        if (moment := (store, totals.clock, totals.erasures)) == self._measured or began < self._rest_until:
            return False
        spent = time.thread_time()
        with timed("trainer", "measure"):
            measure_all(store)
        self._measured, self._rest_until = moment, time.monotonic() + min(_REST * (time.thread_time() - spent), 60)
        return True


class PacedRanker:
    """Ranks the shards that this process's worker owns."""

    def __init__(self, system: System, worker: Worker) -> None:
        self._namespace, self._worker = system.namespace, worker
        self._clock = Lease(system.namespace.server, system.namespace.keys, "clock")
        self._ranker: Ranker | None = None
        self._rest_until = 0.0

    def step(self) -> bool:
        # During an import, any ranking would be of the past.
        if time.monotonic() < self._rest_until or self._clock.holder() == "task":
            return False
        store = self._namespace.current()
        if self._ranker is None or self._ranker.store is not store:
            self._ranker = Ranker(store)
        with timed("worker", "rank"):
            more = self._ranker.step(sorted(shard for shard in self._worker.owned if shard < store.shards))
        # A worker with a backlog needs the interpreter more, and meanwhile a player's changes fold into one.
        self._rest_until = time.monotonic() + min(self._ranker.read / _RANKED_A_SECOND, 5)
        return more


class _Predictions:
    """Publishes the online regressors' predictions whenever anything has changed, as often as its share allows."""

    def __init__(self, system: System) -> None:
        self._namespace = system.namespace
        self._clock = Lease(system.namespace.server, system.namespace.keys, "clock")
        self._predictor: SessionsPredictor | None = None
        self._published = ""
        self._rest_until = 0.0

    def step(self) -> bool:
        if time.monotonic() < self._rest_until or self._clock.holder() == "task":
            return False
        store = self._namespace.current()
        if self._predictor is None or self._predictor.store is not store:
            self._predictor = SessionsPredictor(store)
        learned, ranking = self._predictor.learn_rows(), read_ranking(store)
        if ranking is None or (ranking.id == self._published and not learned):
            return False
        spent = time.thread_time()
        with timed("trainer", "predict"):
            self._published = ranking.id if self._predictor.publish(ranking) else ""
        self._rest_until = time.monotonic() + max(1, _REST * (time.thread_time() - spent))
        return True


class _Scrubber:
    """The embedded Redis's append-only file holds an erased player until it is rewritten."""

    def __init__(self, system: System) -> None:
        self._namespace, self._erasures = system.namespace, 0
        self._rest_until = 0.0

    def step(self) -> bool:
        store = self._namespace.current()
        if time.monotonic() >= self._rest_until and (totals := read_totals(store)).erasures != self._erasures:
            with suppress(Unavailable):
                store.server.compact()
                self._erasures, self._rest_until = totals.erasures, time.monotonic() + totals.players / 2_000
        return False
