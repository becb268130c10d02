"""What an API process knows about the whole game, refreshed several times a second so that requests need not ask."""

import time
from dataclasses import dataclass
from functools import cached_property

from consumers.jobs.system import System
from consumers.log import OffsetRange
from consumers.models.risk.learning import ServingModel
from consumers.runtime.wall_clock import now
from consumers.store.models import read_model
from consumers.store.namespace import Store
from consumers.store.totals import Totals, read_totals
from schemas.problems import Unavailable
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
        """Read it all now."""
        self.offset_ranges, self._measured = self.system.log.offset_ranges(), time.monotonic()
        return self._read()

    def step(self) -> bool:
        self._read()
        if time.monotonic() - self._measured > _EXTENTS_EVERY:
            try:
                self.refresh()
            except Unavailable:
                # Risk does not need the log, so its outage must not keep the model from refreshing.
                self._measured = time.monotonic() + 10
        return False

    def _read(self) -> GameState:
        store, offset_ranges = self.system.namespace.current(), self.offset_ranges
        totals = read_totals(store, offset_ranges)
        self.latest = GameState(store, totals, read_model(store), totals.lag(offset_ranges))
        return self.latest
