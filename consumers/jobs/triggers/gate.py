"""Whether the store can be acted on just now. A message cannot be taken back, so any doubt holds it."""

from collections.abc import Callable
from typing import NamedTuple

from consumers.log import OffsetRange
from consumers.players.player import Player
from consumers.runtime.wall_clock import now
from consumers.store.lease import is_rebuilding
from consumers.store.namespace import Namespace, Store
from consumers.store.totals import Totals, read_totals
from schemas.times import SECOND, format_time

_BEHIND = 3 * SECOND
"""Workers may be this far behind the log, as under load they always are a little."""


class LogEnd(NamedTuple):
    time: int
    offsets: dict[int, OffsetRange]


class FeedState(NamedTuple):
    store: Store
    totals: Totals
    now: int
    current: bool
    """The store has all that the log has, and nothing is rewriting it."""
    hold: str | None
    """Why nobody may enter or be sent a message."""

    def is_stale(self, player: Player) -> bool:
        """An open gap covers them."""
        timeline = self.totals.timeline
        return timeline.clock_of(player) < timeline.clock


class Gate:
    """Safe to share between threads."""

    def __init__(self, namespace: Namespace, wall: Callable[[], int] = now) -> None:
        self.namespace, self.wall = namespace, wall
        self._ends: list[LogEnd] = []

    def note(self, end: LogEnd) -> None:
        """Unless it is told the log's end every second or so, the gate closes."""
        self._ends = [*(each for each in self._ends if each.time > end.time - _BEHIND), end]

    def look(self) -> FeedState:
        store, moment = self.namespace.current(), self.wall()
        end = next((each for each in self._ends if each.time > moment - _BEHIND), None)
        totals = read_totals(store, end.offsets if end else ())
        behind = _behind(store, totals, end)
        return FeedState(store, totals, moment, not behind, behind or _unseen(store, totals, moment))


def _behind(store: Store, totals: Totals, end: LogEnd | None) -> str | None:
    if is_rebuilding(store.server, store.keys):
        return "An import or a rebuild is running."
    if end is None:
        return "The log is out of reach, so returns cannot be seen."
    if totals.worker_lag(end.offsets):
        return "The workers are behind the log, which may hold returns. Check that enough of them are running."
    return None


def _unseen(store: Store, totals: Totals, moment: int) -> str | None:
    if not totals.played:
        return "No events have come yet."
    if totals.played < moment - store.game.stale_after:
        return f"The feed is stale: nobody has played since {format_time(totals.played)}. Check what sends the events."
    if totals.timeline.clock < moment - store.game.stale_after:
        return "The clock has not moved since play resumed, so a gap may not have been found yet."
    if (since := totals.clock) < totals.timeline.clock:
        return f"The feed has had a gap since {format_time(since)}. Check what sends the events."
    return None
