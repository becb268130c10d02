"""The live clock: while people play, it writes a tick to every shard."""

from collections.abc import Callable

from consumers.jobs.ticks import Ticker
from consumers.log import Log, OffsetRange
from consumers.runtime.wall_clock import now
from consumers.store.lease import SECONDS, Lease
from consumers.store.namespace import Namespace
from consumers.store.totals import Totals, read_totals
from consumers.worker.control import tick_entries
from schemas.times import MINUTE, SECOND

UPLOAD_ENDED_AFTER = 10 * MINUTE
_GRACE = SECONDS * SECOND // 2
"""The wait after another's lease has gone. Redis may only have lost it, and a tick now would cut an import short."""


class Clock:
    """Without `every`, the time between ticks follows from the live definition, which a rebuild may change."""

    def __init__(self, namespace: Namespace, log: Log, every: int | None, wall: Callable[[], int] = now) -> None:
        self._namespace, self._log, self._every, self._wall = namespace, log, every, wall
        self._lease = Lease(namespace.server, namespace.keys, "clock")
        self._pending: tuple[int, dict[int, OffsetRange]] | None = None
        self._ticker: Ticker | None = None
        self._last = self._received = self._quiet_since = self._busy_since = 0
        self._free_from: int | None = 0

    def step(self) -> bool:
        """Write a tick if one is due and all that came before it has been processed. Says whether it did."""
        if not self._lease.hold():
            self._pending = self._free_from = None
            return False
        moment = self._wall()
        # A date that was ahead may have been corrected since these were read.
        self._last, self._quiet_since = min(self._last, moment), min(self._quiet_since, moment)
        if self._free_from is None or self._free_from > moment + _GRACE:
            self._free_from = moment + _GRACE
        if self._pending is None:
            every = self._every or min(MINUTE, self._namespace.current().game.churn_after // 60)
            if moment - self._last < every or moment < self._free_from:
                return False
            self._pending = moment, self._log.offset_ranges()
        moment, offset_ranges = self._pending
        store = self._namespace.current()
        totals = read_totals(store, offset_ranges)
        # A return that still waits to be forwarded would be taken for a quit.
        if totals.lag(offset_ranges):
            return False
        self._pending = None
        time = self._time(moment, totals, store.game.stale_after)
        if time <= totals.timeline.clock or totals.later_mark:
            return False
        if self._ticker is None or self._ticker.store is not store:
            self._ticker = Ticker(store)
        tick = self._ticker.tick(totals.timeline, time, totals.epoch)
        # The lease is checked after the epoch is read: an import that takes it later than that outranks this tick.
        if not self._lease.hold():
            return False
        self._log.append(tick_entries(tick))
        self._last = moment
        return True

    def _time(self, moment: int, totals: Totals, stale_after: int) -> int:
        """Now, if the latest play is fresh. Otherwise that play's time, once the upload that brought it has ended.

        One that never ends is a feed that is always late.
        """
        if totals.counts.received != self._received:
            if moment - self._quiet_since >= UPLOAD_ENDED_AFTER:
                self._busy_since = moment
            self._received, self._quiet_since = totals.counts.received, moment
        if totals.played >= moment - stale_after:
            return moment
        ended = moment - self._quiet_since >= UPLOAD_ENDED_AFTER
        return totals.played if ended or moment - self._busy_since >= stale_after else 0

    def close(self) -> None:
        self._lease.release()
