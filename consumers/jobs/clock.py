"""Moves the watermark while people play, by writing a tick to every shard.

Churn is an absence of events, so time has to be a record too. A tick is written only once all that was in the log at
its time has been applied. It carries the gaps and shortfalls in the feed, so that every shard agrees on them.
"""

import time
from collections.abc import Callable

from consumers.history.attendance import latest_plays, read_attendance, usual_delay
from consumers.jobs.system import System
from consumers.log import OffsetRange
from consumers.models.feed.attendance import Attendance, splice
from consumers.models.feed.expectation import REMEMBERED_DAYS
from consumers.models.feed.shortfalls import STRANDED_FOR, LastMinutes
from consumers.models.feed.survey import Survey
from consumers.players.days import day_of
from consumers.players.timeline import DOWNTIME, Gap, Shortfall
from consumers.runtime.wall_clock import now
from consumers.store.namespace import Store
from consumers.store.totals import Totals, read_totals
from consumers.worker.control import Tick, tick_entries
from schemas.errors import Unavailable
from schemas.times import DAY, HOUR, MINUTE, SECOND

UPLOAD_ENDED_AFTER = 10 * MINUTE
ARCHIVER_PATIENCE = 10 * SECOND
"""How long a tick waits for the archiver. After that it moves risk on, and leaves gaps and learning where they are."""
_REST = 15
"""Within one hour, attendance is read again only after this many times as long as the last reading took."""


class Clock:
    """Writes a tick at each interval `every`. Without one, the interval follows from the live definition."""

    def __init__(self, system: System, every: int | None, wall: Callable[[], int] = now) -> None:
        self._system, self._every, self._wall = system, every, wall
        self._pending: tuple[int, dict[int, OffsetRange]] | None = None
        self._watch: _FeedWatch | None = None
        self._played_at_start: int | None = None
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
        if self._played_at_start is None:
            self._played_at_start = totals.played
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
        timeline = totals.timeline
        if self._watch is None or self._watch.store is not store:
            self._watch = _FeedWatch(self._system, store)
        try:
            found = self._watch.look(totals, watermark) if archived else None
        except Unavailable:
            found = None  # The archiver reports the outage.
        if found is None:
            if watermark - timeline.clock > store.game.stale_after:
                return None  # This leap may cross an outage, which only the archive can show.
            shortfalls = tuple(each for each in timeline.shortfalls if each.cause != "restart")
            found = timeline.gaps, max(timeline.cutoff, 1), shortfalls
        gaps, hold, shortfalls = found
        # Shards keep the older gaps themselves, or every tick would carry them for ever.
        recent = tuple(gap for gap in gaps if gap.end >= timeline.too_late_until)
        shortfalls += self._since_restart(totals, watermark)
        return Tick(watermark, store.shards, store.identity.generation, recent, hold, shortfalls)

    def _since_restart(self, totals: Totals, watermark: int) -> tuple[Shortfall, ...]:
        """Return a shortfall if Onemore was down and nobody has played since. Its senders may have given up on it."""
        timeline, downtime = totals.timeline, DOWNTIME + (self._every or MINUTE)
        waiting = tuple(each for each in timeline.shortfalls if each.cause == "restart")
        # A store that has only had imports has not served before, and this is no restart of it.
        has_served = timeline.clock and any(totals.archived.positions.values())
        is_first = not (waiting or self._last) and totals.played == self._played_at_start
        if is_first and has_served and watermark - timeline.clock > downtime:
            waiting = (Shortfall(totals.played, "restart", found=watermark),)
        return tuple(each for each in waiting if totals.played < each.found - DOWNTIME)


class _FeedWatch:
    """Judges the feed for each tick. It keeps the weeks that it needs, and reads again only what events can reach."""

    def __init__(self, system: System, store: Store) -> None:
        self.store, self._system = store, system
        self._attendance: Attendance = {}
        self._open_from = 0
        self._hour = self._applied = -1
        self._rest_until = 0.0
        self._delay = self._delay_hour = 0

    def look(self, totals: Totals, watermark: int) -> tuple[tuple[Gap, ...], int | None, tuple[Shortfall, ...]]:
        """Return the gaps, the instant at which another may have begun, and the shortfalls."""
        game = self.store.game
        self._read(totals, watermark)
        survey = Survey(self._attendance, totals.timeline, watermark, watermark - game.lateness, game)
        quiet = self._judge(judge, watermark) if (judge := survey.last_minutes()) else None
        return survey.gaps, survey.hold, (*survey.shortfalls, *filter(None, [quiet]))

    def _read(self, totals: Totals, watermark: int) -> None:
        began, hour, applied = time.monotonic(), watermark // HOUR, totals.archived.applied
        if applied == self._applied or (hour == self._hour and began < self._rest_until):
            return
        game, too_late = self.store.game, totals.timeline.too_late_until
        oldest = max(too_late - 2 * game.churn_after - STRANDED_FOR - REMEMBERED_DAYS * DAY, 0)
        # An event changes the returns of the week before it, and that week's habits depend on one more.
        changed = max(self._open_from - 8 * DAY, oldest)
        with self._system.history() as history:
            fresh = read_attendance(history, max(changed - 8 * DAY, 0), self._attendance.keys())
        oldest_day, changed_day = day_of(oldest, game.timezone), day_of(changed, game.timezone)
        self._attendance = splice(self._attendance, fresh, oldest_day, changed_day, game.timezone)
        self._open_from, self._hour, self._applied = too_late, hour, applied
        self._rest_until = began + _REST * (time.monotonic() - began)

    def _judge(self, judge: LastMinutes, watermark: int) -> Shortfall | None:
        """Judge the last minutes from the events themselves, up to the time whose events should have arrived."""
        if (since := judge.window(watermark)) is None:
            return None
        with self._system.archive.read() as reading:
            game = self.store.game
            if not judge.judge(latest_plays(reading, since, game), since, watermark):
                return None
            if self._delay_hour != watermark // HOUR:
                self._delay, self._delay_hour = usual_delay(reading, watermark), watermark // HOUR
            until = watermark - self._delay
            since = judge.window(until)
            return None if since is None else judge.judge(latest_plays(reading, since, game), since, until)
