"""The walls and comparisons that the overview lists under "Needs attention"."""

from threading import Lock, Thread
from time import monotonic
from typing import NamedTuple

from schemas.analytics import Funnel
from schemas.comparisons import GroupComparisons
from schemas.errors import OnemoreError
from schemas.responses import Missing
from service.queries.game_state import GameStateCache

IN_BACKGROUND_FROM = 2_000_000
"""With fewer events both tables take under half a second, and the page waits for them."""
_FRESH_SECONDS, _SHOWN_SECONDS = 120, 900
_PENDING = "Onemore is checking for walls and reading the A/B tests. Anything that needs attention appears here soon."


class Troubles(NamedTuple):
    """The two tables, or else a note that says why they are missing."""

    funnel: Funnel | Missing
    comparisons: GroupComparisons | Missing
    note: str | None = None

    @classmethod
    def missing(cls, why: str) -> "Troubles":
        return cls(Missing(unavailable=why), Missing(unavailable=why), why)


class _Kept(NamedTuple):
    store: object
    read_at: float
    troubles: Troubles


class TroubleReader:
    """These are the overview's costliest tables, and they change slowly, while the page reloads every few seconds.

    So in a large game the page shows the last reading, and a thread makes the next one when that has grown old.
    """

    def __init__(self, states: GameStateCache) -> None:
        self._states = states
        self._kept: _Kept | None = None
        self._reading = Lock()

    def read(self) -> Troubles:
        """Call it after the page's other questions, which would otherwise wait for the thread's."""
        state, kept = self._states.latest, self._kept
        if state.totals.counts.applied < IN_BACKGROUND_FROM:
            return self._ask()
        age = monotonic() - kept.read_at if kept and kept.store == state.store else _SHOWN_SECONDS
        if age >= _FRESH_SECONDS and self._reading.acquire(blocking=False):
            Thread(target=self._refresh, args=(state.store,), name="overview-troubles", daemon=True).start()
        return kept.troubles if kept and age < _SHOWN_SECONDS else Troubles.missing(_PENDING)

    def _ask(self) -> Troubles:
        analytics = self._states.analytics
        try:
            return Troubles(analytics.funnel(), analytics.comparisons())
        except OnemoreError as problem:
            return Troubles.missing(f"Walls and A/B tests could not be checked. {problem}")

    def _refresh(self, store: object) -> None:
        try:
            troubles = self._ask()
            self._kept = _Kept(store, monotonic(), troubles)
        finally:
            self._reading.release()
