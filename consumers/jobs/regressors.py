"""Trains the online regressors from the archive, and publishes the sessions that they expect of each active player."""

import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from consumers.history import History, open_history
from consumers.history.studies import early_features_so_far, last_plays, outcome_wait, released_rows
from consumers.jobs.system import System
from consumers.models.analytics.calendar import churned_by
from consumers.players.timeline import GameTimeline
from consumers.runtime.metrics import timed
from consumers.store.lease import is_rebuilding
from consumers.store.namespace import Store
from consumers.store.regressors import publish_predictions
from consumers.store.totals import read_totals
from schemas import limits
from schemas.times import HOUR

if TYPE_CHECKING:
    from consumers.models.impact.online import OnlineRegressors

PREDICTIONS = 20_000
"""The most players whose features one pass reads, and the most predictions that it makes. The others wait."""
_REST = 15
"""After a pass, the predictor rests this many times as long as its thread computed."""
_SHORTEST_REST, _LONGEST_REST = 10, 600

_Work = TypeVar("_Work")


class _Features(NamedTuple):
    last_play: int
    """The player's last play when their features were read."""
    vector: bytes


class _Prediction(NamedTuple):
    rows: int
    """The number of rows that the regressors had learned."""
    sessions: float | None


class SessionsPredictor:
    """A loop of the leading trainer. It paces itself, and opens the archive only when something has changed.

    Its state is in memory alone. A new process or generation learns the latest `ONLINE_ROWS` rows again.
    """

    def __init__(self, system: System) -> None:
        self._system = system
        self._state: _State | None = None
        self._rest_until = 0.0

    def step(self) -> bool:
        """Make a pass unless it is resting. Return False, since no more work is waiting."""
        if time.monotonic() >= self._rest_until:
            began = time.thread_time()
            try:
                self.update()
            finally:
                rest = _REST * (time.thread_time() - began)
                self._rest_until = time.monotonic() + min(max(rest, _SHORTEST_REST), _LONGEST_REST)
        return False

    def update(self) -> bool:
        """Make one pass if anything has changed or is left over from the last, and say whether it did."""
        store = self._system.namespace.current()
        if self._state is None or self._state.store is not store:
            self._state = _State(store)
        state, totals = self._state, read_totals(store)
        timeline = totals.archived_timeline(store.game)
        # Every tick moves the cutoff, but rows are worth fetching only now and then.
        period = min(HOUR, outcome_wait(store.game) // 100)
        seen = (timeline.cutoff // period, totals.archived.applied, totals.aliases, totals.erasures)
        if seen == state.seen or timeline.cutoff <= 0 or is_rebuilding(store.server, store.keys):
            return False
        if state.online is None and state.seen and seen[0] == state.seen[0]:
            return False  # Until the first rows are released, there is nothing to predict with.
        with timed("trainer", "predict"), open_history(self._system.archive, store.game) as history:
            if timeline.cutoff // period > state.learned_until // period:
                state.learn(history, timeline)
            finished = state.publish(history, timeline)
        state.seen = seen if finished else None
        return True


class _State:
    """The regressors of one generation, and what they have predicted."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.online: OnlineRegressors | None = None
        self.learned_until = 0
        self.seen: tuple[int, ...] | None = None
        """What the game looked like at the last pass that left no work."""
        self._rows = 0
        self._features: dict[int, _Features] = {}
        """The features of each active player, by their key."""
        self._predictions: dict[bytes, _Prediction] = {}
        """The prediction for each vector of features, since many players share one."""

    def learn(self, history: History, timeline: GameTimeline) -> None:
        """Train the regressors on the rows whose outcomes have become known since the last call."""
        rows = released_rows(history, timeline, self.learned_until, limits.ONLINE_ROWS)
        for features, sessions in _in_bursts(zip(rows.features.tolist(), rows.sessions.tolist(), strict=True)):
            if self.online is None:
                from consumers.models.impact.online import OnlineRegressors  # river takes seconds to load.

                self.online = OnlineRegressors(list(history.game.all_features()))
            self.online.learn(features, sessions)
        self._rows += len(rows.sessions)
        self.learned_until = timeline.cutoff

    def publish(self, history: History, timeline: GameTimeline) -> bool:
        """Publish the predictions, and say whether all of them come from the latest features and regressors."""
        if self.online is None:
            return True
        read_all = self._read_features(history, timeline)
        predicted_all = self._predict(self.online)
        expected = {
            player: sessions
            for player, features in self._features.items()
            if (sessions := self._predictions[features.vector].sessions) is not None
        }
        publish_predictions(self.store, self.online.report(), expected)
        return read_all and predicted_all

    def _read_features(self, history: History, timeline: GameTimeline) -> bool:
        """Forget the players who have churned, and read those who have played since they were last read."""
        # Counting every gap, whichever segment it is of, misses no active player.
        active = last_plays(history, churned_by(timeline.clock, timeline.gaps, history.game.churn_after))
        known = self._features = {player: each for player, each in self._features.items() if player in active}
        read_at = {player: known[player].last_play if player in known else 0 for player in active}
        outdated = sorted((player for player in active if read_at[player] != active[player]), key=read_at.__getitem__)
        if players := sorted(outdated[:PREDICTIONS]):
            for player, values in zip(players, early_features_so_far(history, np.array(players)), strict=True):
                known[player] = _Features(active[player], values.tobytes())
        return len(outdated) <= PREDICTIONS

    def _predict(self, online: "OnlineRegressors") -> bool:
        """Predict for the vectors that have waited longest."""
        never = _Prediction(-1, None)
        known = {each.vector: self._predictions.get(each.vector, never) for each in self._features.values()}
        outdated = sorted((each for each in known if known[each].rows < self._rows), key=lambda each: known[each].rows)
        for vector in _in_bursts(outdated[:PREDICTIONS]):
            known[vector] = _Prediction(self._rows, online.predict(np.frombuffer(vector).tolist()))
        self._predictions = known
        return len(outdated) <= PREDICTIONS


def _in_bursts(items: Iterable[_Work]) -> Iterator[_Work]:
    """Yield the items, and rest three times as long as the work on them takes.

    numpy gives up the interpreter's lock at each operation, and waits 5 ms to get it back from a thread that runs plain
    Python. Beside such a thread, scoring the ranking takes many times as long.
    """
    began = time.thread_time()
    for item in items:
        yield item
        if (spent := time.thread_time() - began) > 0.1:
            time.sleep(3 * spent)
            began = time.thread_time()
