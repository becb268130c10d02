"""What an API process knows about the whole game, refreshed several times a second so that requests need not ask."""

import time
from dataclasses import dataclass, replace
from functools import cached_property

from consumers.jobs.system import System
from consumers.log import OffsetRange
from consumers.models.risk.learning import ServingModel
from consumers.runtime.loops import note_activity
from consumers.runtime.wall_clock import now
from consumers.store.models import read_model
from consumers.store.namespace import Store
from consumers.store.totals import Totals, read_totals
from schemas.errors import Unavailable
from service.queries.analytics import Analytics
from service.queries.scoring import Scorer

_EXTENTS_EVERY = 1.0


@dataclass(frozen=True)
class GameState:
    store: Store
    totals: Totals
    model: ServingModel | None
    lag: int

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(self.store.rules, self.model, self.totals.timeline, self.totals.played, now())


class GameStateCache:
    def __init__(self, system: System) -> None:
        self.system = system
        self.analytics = Analytics(system)
        self.offset_ranges: dict[int, OffsetRange] = {}
        self._measured = 0.0
        self.latest = self.refresh()

    def refresh(self) -> GameState:
        """Read it all now.

        The log's ends are read last. The archiver appends the rest of an erasure to the log before it commits, so in
        the other order the lag could be 0 while those records still wait.
        """
        state, offset_ranges = self._read(), self.system.log.offset_ranges()
        has_new_partitions = offset_ranges.keys() != self.offset_ranges.keys()
        self.offset_ranges, self._measured = offset_ranges, time.monotonic()
        self.latest = self._read() if has_new_partitions else replace(state, lag=state.totals.lag(offset_ranges))
        return self.latest

    def step(self) -> bool:
        before = self.latest
        if time.monotonic() - self._measured < _EXTENTS_EVERY or not self._try_refresh():
            self.latest = self._read()
        if _signs_of_activity(self.latest) != _signs_of_activity(before):
            note_activity()
        return False

    def _try_refresh(self) -> bool:
        try:
            self.refresh()
        except Unavailable:
            # Risk does not need the log, so its outage must not keep the model from refreshing.
            self._measured = time.monotonic() + 10
            return False
        return True

    def _read(self) -> GameState:
        store, offset_ranges = self.system.namespace.current(), self.offset_ranges
        totals = read_totals(store, offset_ranges)
        return GameState(store, totals, read_model(store), totals.lag(offset_ranges))


def _signs_of_activity(state: GameState) -> tuple[Store, int, int]:
    return state.store, state.totals.played, state.totals.counts.received
