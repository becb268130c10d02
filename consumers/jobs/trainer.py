"""The live trainer: it takes each learning step once the watermark and the archive have both passed it."""

import time
from collections.abc import Iterator
from contextlib import closing

from consumers.history.spending import read_panel
from consumers.history.training import TrainingSessions
from consumers.jobs.learning import take_step
from consumers.jobs.system import System, record_learned
from consumers.models.learned import Learned
from consumers.models.risk.batch import release_windows
from consumers.models.spending.learning import learn_spending
from consumers.players.timeline import learning_period, live_period, step_at
from consumers.runtime.metrics import note_conflict, timed
from consumers.store.fence import Conflict
from consumers.store.models import ModelStore
from consumers.store.totals import read_totals
from schemas.game import Game

_SECONDS_BETWEEN_RECORDS = 60


class Trainer:
    """Any number may run, because the fence lets only one commit each step. A lease only spares the others work."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._models: ModelStore | None = None
        self._learned = Learned()
        self._record_after = 0.0

    def step(self) -> bool:
        """Take the steps that are due, and say whether there were any. It is safe to call again after `Unavailable`."""
        # What is in memory is trusted again only after a call that ended well.
        models, self._models = self._models, None
        store = self._system.namespace.current()
        try:
            if models is None or models.store is not store:
                with timed("trainer", "load"):
                    models = ModelStore(store)
                    self._learned = models.load()
            learned, game, totals = self._learned, store.game, read_totals(store)
            last = step_at(totals.learnable_until(game), game)
            if due := last - game.lateness > learned.state.position:
                learned.timeline = totals.timeline
                self._learn(last, game)
                self._learn_spending(game)
                models.commit(learned)
                self._record(store.identity.generation)
            else:
                models.check()
        except Conflict:
            note_conflict("trainer")
            return True
        self._models = models
        return due

    def _learn(self, last: int, game: Game) -> None:
        learned = self._learned
        with closing(TrainingSessions(game)) as sessions:
            with timed("trainer", "read"), self._system.history() as history:
                windows = release_windows(learned.state.position, last - game.lateness, game)
                sessions.add_ended_in(history, windows, learned.timeline.outages())
            with timed("trainer", "learn"):
                first = max(
                    learned.state.position, min(sessions.first_end, last) // (day := learning_period(game)) * day
                )
                for moment in _steps(first + game.lateness, last, game):
                    take_step(learned, sessions, learned.timeline, moment, game)

    def _learn_spending(self, game: Game) -> None:
        state = self._learned.state
        if game.value and state.spending.is_due(state.position):
            with timed("trainer", "read"), self._system.history() as history:
                panel = read_panel(history, self._learned.timeline)
            with timed("trainer", "learn"):
                learn_spending(state.spending, panel, state.position, game)

    def _record(self, generation: int) -> None:
        """Keep a copy in the archive, so that a restored Redis serves the same model and the same alarms."""
        if time.monotonic() >= self._record_after:
            record_learned(self._system.archive, generation, self._learned)
            self._record_after = time.monotonic() + _SECONDS_BETWEEN_RECORDS


def _steps(previous: int, last: int, game: Game) -> Iterator[int]:
    """Yield the times of the steps after `previous`, up to `last`. A backlog is learned as history is, by the day."""
    period, live = learning_period(game), live_period(game)
    while previous < last:
        every = period if last - previous >= period else live
        previous = (previous // every + 1) * every
        if previous < last:
            yield previous
    yield last
