"""Keeps the account of what is not counted in Redis, where the status reads it without opening the archive."""

import time

from consumers.history import History, open_history
from consumers.history.uncounted import find_uncounted
from consumers.jobs.system import System
from consumers.store.namespace import Store
from consumers.store.totals import save_uncounted

_SHORTEST_REST_SECONDS = 5
_REST_PER_SECOND_OF_WORK = 30


class UncountedCheck:
    """A loop of the leading trainer. It counts only after the archive has changed, and less often as that grows."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._next_look = time.monotonic() + _SHORTEST_REST_SECONDS
        self._checked: object = None

    def step(self) -> bool:
        if (started := time.monotonic()) < self._next_look:
            return False
        store, archive = self._system.namespace.current(), self._system.archive
        version = store, archive.progress().batch, archive.last_link(), archive.last_erasure()
        if version != self._checked:
            with open_history(archive, store.game) as history:
                publish_uncounted(store, history)
            self._checked = version
        rest = max(_SHORTEST_REST_SECONDS, _REST_PER_SECOND_OF_WORK * (time.monotonic() - started))
        self._next_look = time.monotonic() + rest
        return False


def publish_uncounted(store: Store, history: History) -> None:
    save_uncounted(store, find_uncounted(history))
