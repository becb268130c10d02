"""The trainer's checks of the data: for UUIDs that are sent in two letter cases, and for what is not counted.

Their results are kept in Redis, where the status reads them without opening the archive.
"""

import re
import time

from consumers.history import History, open_history
from consumers.history.counts import latest_ids
from consumers.history.uncounted import find_uncounted
from consumers.jobs.system import System
from consumers.store.namespace import Store
from consumers.store.players import key_of, read_accounts
from consumers.store.totals import read_totals, save_letter_case, save_uncounted
from schemas.events import UUID_PATTERN
from schemas.times import DAY

_UUID = re.compile(UUID_PATTERN)
_SAMPLE = 64
_EVERY_SECONDS = 60
_SHORTEST_REST_SECONDS = 5
_REST_PER_SECOND_OF_WORK = 30


class LetterCaseCheck:
    """A loop of the leading trainer. It looks at most once a minute, and only after new events."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._next_look = 0.0
        self._checked: object = None

    def step(self) -> bool:
        """Run the check if it is due. Return False, since no more work is waiting."""
        if time.monotonic() >= self._next_look:
            store = self._system.namespace.current()
            self._next_look = time.monotonic() + _EVERY_SECONDS
            if (seen := (store, read_totals(store).counts.applied)) != self._checked:
                check_letter_case(self._system)
                self._checked = seen
        return False


def check_letter_case(system: System) -> None:
    """Count how many of the latest players' UUIDs are also stored in the other case, and publish the count.

    Ids are matched exactly, so such a UUID is two players until a link joins them.
    """
    store = system.namespace.refresh()
    with system.archive.read() as reading:
        latest = latest_ids(reading, max(read_totals(store).played - DAY, 0), _SAMPLE)
    sent = [each for each in latest if _UUID.fullmatch(each)]
    accounts = filter(None, read_accounts(store, [key_of(store, each) for each in sent]))
    ids = list({player.id for _, player in accounts if _UUID.fullmatch(player.id)})
    others = read_accounts(store, [key_of(store, each.lower() if each.isupper() else each.upper()) for each in ids])
    split = sum(bool(other and other[1].id != each) for each, other in zip(ids, others, strict=True))
    save_letter_case(store, split, len(ids))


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
