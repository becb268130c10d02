"""The live clock: while people play, it moves the watermark by writing a tick to every shard.

Churn is an absence of events, so time has to be a record too. A tick is written only once all that was in the log at
its time has been applied. It carries the gaps in the feed, so that every shard agrees on them.
"""

import time
from collections.abc import Callable

from consumers.archive import Damaged
from consumers.history.attendance import read_attendance
from consumers.jobs.system import System
from consumers.log import OffsetRange
from consumers.models.feed.attendance import DayAttendance
from consumers.models.feed.expectation import REMEMBERED_WEEKS
from consumers.models.feed.gaps import find_gaps
from consumers.players.timeline import GameTimeline
from consumers.runtime.wall_clock import now
from consumers.store.namespace import Store
from consumers.store.totals import Totals, read_totals
from consumers.worker.control import Tick, tick_entries
from schemas.problems import Unavailable
from schemas.times import DAY, HOUR, MINUTE, SECOND

UPLOAD_ENDED_AFTER = 10 * MINUTE
ARCHIVER_PATIENCE = 10 * SECOND
"""How long a tick waits for the archiver. After that it moves risk on, and leaves gaps and learning where they are."""
_NEEDED_DAYS = 7 * (REMEMBERED_WEEKS + 2)
_REST = 15
"""Within one hour, attendance is read again only after this many times as long as the last reading took."""


class Clock:
    """Without `every`, the time between ticks follows from the live definition, which a rebuild may change."""

    def __init__(self, system: System, every: int | None, wall: Callable[[], int] = now) -> None:
        self._system, self._every, self._wall = system, every, wall
        self._pending: tuple[int, dict[int, OffsetRange]] | None = None
        self._attendance: _RecentAttendance | None = None
        self._uploaded = 0, 0
        self._last = self._quiet_since = self._busy_since = 0

    def step(self) -> bool:
        """Write a tick if one is due and all that came before it has been processed. Say whether one was written."""
        store, log, moment = self._system.namespace.current(), self._system.log, self._wall()
        # A date that was ahead may have been corrected since these were read.
        self._last, self._quiet_since = min(self._last, moment), min(self._quiet_since, moment)
        if moment - self._last < (self._every or min(MINUTE, store.game.churn_after // 60)):
            return False
        self._pending = self._pending or (moment, log.offset_ranges())
        due, offset_ranges = self._pending
        totals = read_totals(store, offset_ranges)
        # A return that still waits to be applied or forwarded would be taken for a quit.
        archived = not totals.archiver_lag(offset_ranges)
        if totals.worker_lag(offset_ranges) or (not archived and 0 <= moment - due < ARCHIVER_PATIENCE):
            return False
        self._pending = None
        watermark = self._watermark(due, totals, store.game.stale_after)
        if watermark <= totals.timeline.clock:
            return False
        tick = self._tick(store, totals, watermark, archived=archived)
        if tick is None:
            return False
        log.append(tick_entries(tick))
        self._last = due
        return True

    def _watermark(self, moment: int, totals: Totals, stale_after: int) -> int:
        """Return now, if the latest play is fresh, and otherwise that play's time, once its upload has ended.

        An upload that never ends is a feed that is always late, and the watermark follows it.
        """
        # The count is the archiver's, and stands still while the archive is out of reach. The latest play does not.
        if (uploaded := (totals.counts.received, totals.played)) != self._uploaded:
            if moment - self._quiet_since >= UPLOAD_ENDED_AFTER:
                self._busy_since = moment
            self._uploaded, self._quiet_since = uploaded, moment
        if totals.played >= moment - stale_after:
            return moment
        ended = moment - self._quiet_since >= UPLOAD_ENDED_AFTER
        return totals.played if ended or moment - self._busy_since >= stale_after else 0

    def _tick(self, store: Store, totals: Totals, watermark: int, *, archived: bool) -> Tick | None:
        timeline, generation = totals.timeline, store.identity.generation
        try:
            days = self._read_attendance(store, totals, watermark) if archived else None
        except (Unavailable, Damaged):
            days = None  # The archiver reports the outage.
        if days is not None:
            gaps, hold = find_gaps(days, timeline, watermark, store.game, learns=True)
        elif watermark - timeline.clock <= store.game.stale_after:
            gaps, hold = timeline.gaps, max(timeline.cutoff, 1)
        else:
            return None  # This leap may cross an outage, which only the archive can show.
        # Shards keep the older gaps themselves, or every tick would carry them for ever.
        recent = tuple(gap for gap in gaps if gap.end >= timeline.too_late_until)
        return Tick(watermark, store.shards, generation, recent, hold)

    def _read_attendance(self, store: Store, totals: Totals, watermark: int) -> dict[int, DayAttendance]:
        if self._attendance is None or self._attendance.store is not store:
            self._attendance = _RecentAttendance(store)
        return self._attendance.read(self._system, totals.timeline, watermark, totals.archived.applied)


class _RecentAttendance:
    """Keeps the weeks from which play is expected, and reads again only the days that events can still reach."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._days: dict[int, DayAttendance] = {}
        self._open_from: int | None = None
        self._hour = self._applied = -1
        self._rest_until = 0.0

    def read(self, system: System, timeline: GameTimeline, watermark: int, applied: int) -> dict[int, DayAttendance]:
        began, hour = time.monotonic(), watermark // HOUR
        if applied == self._applied or (hour == self._hour and began < self._rest_until):
            return self._days
        oldest = min([timeline.cutoff, *(gap.start for gap in timeline.gaps if not gap.final)]) // DAY - _NEEDED_DAYS
        first = oldest if self._open_from is None else self._open_from
        with system.history() as history:
            fresh = read_attendance(history, first)
        self._days = {day: each for day, each in self._days.items() if oldest <= day < first} | fresh
        self._open_from, self._hour, self._applied = timeline.too_late_until // DAY, hour, applied
        self._rest_until = began + _REST * (time.monotonic() - began)
        return self._days
