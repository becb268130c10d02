"""Decides whether the store can be acted on just now. A message cannot be taken back, so any doubt holds it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from consumers.log import OffsetRange
from consumers.messaging.holds import unreleased
from consumers.messaging.ledger import is_restored
from consumers.models.feed.report import report_shortfalls
from consumers.players.player import Player
from consumers.players.timeline import DOWNTIME, Shortfall
from consumers.runtime.wall_clock import now
from consumers.store.lease import is_rebuilding
from consumers.store.namespace import Namespace, Store
from consumers.store.totals import Totals, read_totals
from schemas.errors import OnemoreError
from schemas.times import SECOND, format_time

if TYPE_CHECKING:
    from consumers.archive import Archive

_WORKERS_BEHIND = 3 * SECOND
"""Workers may be this far behind the log, as under load they always are a little."""
_ARCHIVER_BEHIND = 15 * SECOND
"""The archiver gathers records for up to five seconds, and a large commit takes some seconds more."""


class LogEnd(NamedTuple):
    time: int
    offsets: dict[int, OffsetRange]


class FeedState(NamedTuple):
    store: Store
    totals: Totals
    now: int
    restored: bool
    """Redis has every trigger and message that the archive has."""
    current: bool
    """In addition, Redis and the archive have all that the log has, and nothing is rewriting them."""
    hold: str | None
    """Why nobody may enter or be sent a message."""
    shortfalls: list[Shortfall]
    """The shortfalls that no operator has released."""

    def is_stale(self, player: Player) -> bool:
        """Say whether an open gap covers the player, or they fell silent at the start of a shortfall."""
        timeline, churn_after = self.totals.timeline, self.store.game.churn_after
        stranded = any(each.strands(player, churn_after) for each in self.shortfalls)
        return stranded or timeline.clock_of(player) < timeline.clock


class Gate:
    """It is safe to share between threads. `archive` gives the store's archive, or raises Unavailable.

    After downtime, the gate stays closed until the feed has been judged at about the time when this process `started`.
    """

    def __init__(
        self, namespace: Namespace, archive: Callable[[], "Archive"], wall: Callable[[], int] = now, started: int = 0
    ) -> None:
        self.namespace, self.archive, self.wall = namespace, archive, wall
        self._ends: list[LogEnd] = []
        self._started = started

    def note(self, end: LogEnd) -> None:
        """Record the log's end. Unless it is told this every second or so, the gate closes."""
        self._ends = [*(each for each in self._ends if each.time > end.time - _ARCHIVER_BEHIND), end]

    def look(self) -> FeedState:
        store, moment = self.namespace.current(), self.wall()
        for_workers, for_archiver = (
            self._end_after(moment - _WORKERS_BEHIND),
            self._end_after(moment - _ARCHIVER_BEHIND),
        )
        totals = read_totals(store, {*(for_workers or ()), *(for_archiver or ())})
        unrestored = self._unrestored(store)
        behind = unrestored or _behind(store, totals, for_workers, for_archiver)
        shortfalls = unreleased(store, totals.timeline)
        hold = behind or _unseen(store, totals, moment) or self._short_of_play(totals, shortfalls)
        return FeedState(store, totals, moment, not unrestored, not behind, hold, shortfalls)

    def _short_of_play(self, totals: Totals, shortfalls: list[Shortfall]) -> str | None:
        clock = totals.timeline.clock
        if clock < self._started - DOWNTIME:
            return "The feed has not been judged since Onemore started. Check the trainer's log if this lasts."
        reports = report_shortfalls(shortfalls, shortfalls, clock)
        return next((each.message for each in reports if each.holds == "everyone"), None)

    def _end_after(self, time: int) -> dict[int, OffsetRange] | None:
        return next((each.offsets for each in self._ends if each.time > time), None)

    def _unrestored(self, store: Store) -> str | None:
        try:
            restored = is_restored(store, self.archive())
        except OnemoreError as problem:
            return f"Entries and deliveries cannot be recorded. {problem}"
        return None if restored else "Redis is catching up with the archive's record of campaigns and triggers."


def _behind(
    store: Store,
    totals: Totals,
    for_workers: dict[int, OffsetRange] | None,
    for_archiver: dict[int, OffsetRange] | None,
) -> str | None:
    if is_rebuilding(store.server, store.keys):
        return "An import or a rebuild is running."
    if totals.archived.imports > store.identity.imports:
        return "The archive holds an import, which may have returns, and the players have yet to be rebuilt with it."
    if for_workers is None or for_archiver is None:
        return "The log is out of reach, so returns cannot be seen."
    if totals.worker_lag(for_workers):
        return "The workers are behind the log, which may hold returns. Check that enough of them are running."
    if totals.archiver_lag(for_archiver):
        return "The archiver is behind the log, so a gap may not have been found yet. Check the trainer's log."
    return None


def _unseen(store: Store, totals: Totals, moment: int) -> str | None:
    if not totals.played:
        return "No events have come yet."
    if totals.played < moment - store.game.stale_after:
        return f"The feed is stale: nobody has played since {format_time(totals.played)}. Check what sends the events."
    if totals.timeline.clock < moment - store.game.stale_after:
        return "The watermark has not moved since play resumed, so a gap may not have been found yet."
    if (since := totals.clock) < totals.timeline.clock:
        return f"The feed has had a gap since {format_time(since)}. Check what sends the events."
    return None
