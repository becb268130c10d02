"""Keeps the results of campaigns and triggers up to date."""

import time

from consumers.jobs.system import System
from consumers.messaging.results import measure_all
from consumers.runtime.metrics import timed
from consumers.store.experiments import count_measurements, running
from consumers.store.totals import read_totals

_REST = 15
"""After a measurement, the loop waits this many times as long as it took."""
_LONGEST_REST_SECONDS = 60


class Measurements:
    """A loop of the trainer role. It measures when the watermark has moved, as often as its share of time allows."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._measured: object = None
        self._rest_until = 0.0

    def step(self) -> bool:
        """Measure the running campaigns and triggers if that is due. Return False, since no more work is waiting."""
        store, began = self._system.namespace.current(), time.monotonic()
        if began < self._rest_until or not running(store):
            return False
        totals, archive = read_totals(store), self._system.archive
        timeline = totals.archived_timeline(store.game)
        # The count falls when Redis loses results, which are then measured again even if the watermark stands still.
        moment = store, timeline.clock, timeline.cutoff, archive.last_erasure(), count_measurements(store)
        if moment != self._measured:
            with timed("trainer", "measure"):
                measure_all(store, archive)
            self._measured = moment
            self._rest_until = began + min(_REST * (time.monotonic() - began), _LONGEST_REST_SECONDS)
        return False
