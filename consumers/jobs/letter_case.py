"""Looks for UUIDs that are sent in two letter cases.

Ids are matched exactly, so such a UUID is two players until a link joins them. The result is kept in Redis, where the
status reads it without opening the archive.
"""

import re
import time

from consumers.history.counts import latest_ids
from consumers.jobs.system import System
from consumers.store.players import key_of, read_accounts
from consumers.store.totals import read_totals
from schemas.events import UUID_PATTERN
from schemas.times import DAY

_UUID = re.compile(UUID_PATTERN)
_SAMPLE = 64
_EVERY_SECONDS = 60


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
    """Count how many of the latest players' UUIDs are also stored in the other case, and publish the count."""
    store = system.namespace.refresh()
    with system.archive.read() as reading:
        latest = latest_ids(reading, max(read_totals(store).played - DAY, 0), _SAMPLE)
    sent = [each for each in latest if _UUID.fullmatch(each)]
    accounts = filter(None, read_accounts(store, [key_of(store, each) for each in sent]))
    ids = list({player.id for _, player in accounts if _UUID.fullmatch(player.id)})
    others = read_accounts(store, [key_of(store, each.lower() if each.isupper() else each.upper()) for each in ids])
    split = sum(bool(other and other[1].id != each) for each, other in zip(ids, others, strict=True))
    store.server.call("HSET", store.keys.letter_case, "split", split, "sampled", len(ids))
