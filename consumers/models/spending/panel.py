"""A sample of players with all their sessions and amounts, from which their situation at any past moment is read.

It gives what the worker would have held for a player at that moment, and a property test holds the two equal. Moments
are whole seconds, and whatever happened at a moment belongs to its past.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.spending.model import PLAY_FIELDS, Situation
from consumers.players.player import SessionStats
from consumers.players.timeline import NEVER, Gap
from consumers.players.valuation import MILLION, RECENT_DAYS, Purchases
from schemas import limits
from schemas.times import SECOND

_PLAYER_BITS = 38
"""A player's place and a time in seconds make one sortable number. The year 5000 needs 37 bits."""


class PanelSessions(NamedTuple):
    """S sessions, sorted by player and time."""

    player: Ints
    """The player's key."""
    past: Ints
    """(S, PLAY_FIELDS), up to and including each session."""
    state: Ints
    covered: Bools
    """(S, gaps): whether each gap in the feed applies to the player, by their segments after that session."""


class PanelAmounts(NamedTuple):
    """A amounts, sorted by player, day and time. The copy of a transaction is among them, as an amount of 0."""

    player: Ints
    time: Ints
    day: Ints
    millionths: Ints


class Spending(NamedTuple):
    """What N players did in a period."""

    paid: Bools
    value: Floats
    """Their purchases less their refunds."""


class Panel:
    """`keys` are the players' sorted keys, and a player is named by their place among those.

    `weights` says how many of the game's players each stands for. Play before `since` is known only as totals.
    """

    def __init__(
        self,
        keys: Ints,
        weights: Floats,
        sessions: PanelSessions,
        amounts: PanelAmounts,
        gaps: Sequence[Gap] = (),
        since: int = 0,
    ) -> None:
        self.keys, self.weights = keys, weights
        self._sessions, self._gaps = sessions, gaps
        self._ends: Ints = sessions.past[:, PLAY_FIELDS.index("end")]
        self.since = max(int(self._ends.min()), since) if len(self._ends) else None
        """The first moment at which a situation is known, if there is any."""
        self._by_session = _Index(keys.searchsorted(sessions.player), self._ends, len(keys))
        self.began = _earliest(keys.searchsorted(sessions.player), self._ends, len(keys))
        """When each player's first session ended, or NEVER."""

        payer = keys.searchsorted(amounts.player)
        self._by_amount = _Index(payer, amounts.time, len(keys))
        self._sums = _running(amounts.millionths)
        self._purchases = _purchases_after_each(payer, amounts.day, self._sums)
        buying = np.flatnonzero(amounts.millionths > 0)
        self.first_bought = _earliest(payer[buying], amounts.time[buying], len(keys))
        """When each player made their first purchase, or NEVER."""
        self._purchase_counts = _running(amounts.millionths > 0)

    def sessions_between(self, start: int, end: int) -> Ints:
        """Count, for every player, the sessions that ended after `start` and by `end`."""
        return self._by_session.counts(start, end)

    def amounts_between(self, start: int, end: int) -> Ints:
        """Return how many amounts each player has in a period."""
        return self._by_amount.counts(start, end)

    def have_begun(self, players: Ints, times: Ints | int) -> Bools:
        """Say who had ended a session by then. Only they have a situation."""
        return np.asarray(self.began[players] <= times)

    def situations(self, players: Ints, times: Ints | int) -> Situation:
        """Return each player's play and purchases as they stood at the given time."""
        session = self._by_session.after(players, times) - 1
        past = SessionStats(**dict(zip(PLAY_FIELDS, self._sessions.past.take(session, 0).T.copy(), strict=True)))
        silence = times - past.end - self._in_gaps(session, self._ends[session], times)
        return Situation(past, self._sessions.state[session], silence, self.purchases(players, times))

    def purchases(self, players: Ints, times: Ints | int) -> Purchases:
        """Return the summary of each player's purchases before the given time."""
        after = self._by_amount.after(players, times)
        after[after == self._by_amount.starts[players]] = 0
        return Purchases(*(column[after] for column in self._purchases))

    def spending(self, players: Ints, start: Ints | int, end: Ints | int) -> Spending:
        """Return each player's purchase days and revenue in a period."""
        low, high = self._by_amount.after(players, start), self._by_amount.after(players, end)
        paid = self._purchase_counts[high] > self._purchase_counts[low]
        return Spending(paid, (self._sums[high] - self._sums[low]) / MILLION)

    def unseen(self, players: Ints, start: Ints | int, end: Ints | int) -> Ints:
        """Return how much of each period lay in gaps of the feed, for players who had begun by its start."""
        if not self._gaps:
            return np.zeros(len(players), np.int64)
        return self._in_gaps(self._by_session.after(players, start) - 1, start + 0 * players, end)

    def _in_gaps(self, session: Ints, start: Ints, end: Ints | int) -> Ints:
        hidden, reached = np.zeros(len(session), np.int64), start
        earliest, latest = start.min(initial=NEVER), np.max(end, initial=0)
        for place, gap in enumerate(self._gaps):
            if gap.end > earliest and gap.start < latest:
                covered = self._sessions.covered[session, place]
                hidden += covered * np.maximum(np.minimum(gap.end, end) - np.maximum(gap.start, reached), 0)
                reached = np.maximum(reached, covered * gap.end)
        return hidden


class _Index:
    """Finds places in rows that are sorted by player and time."""

    def __init__(self, players: Ints, times: Ints, size: int) -> None:
        self._players, self._times = players, times
        # Where clocks go back at midnight, the order of days is not quite that of times.
        self._sorted = np.maximum.accumulate((players << _PLAYER_BITS) - -times // SECOND)
        self.starts = players.searchsorted(np.arange(size))

    def after(self, players: Ints, times: Ints | int) -> Ints:
        """Return the place after each player's last row that is no later than the time."""
        return np.asarray(self._sorted.searchsorted((players << _PLAYER_BITS) + times // SECOND, "right"))

    def counts(self, start: int, end: int) -> Ints:
        return np.bincount(self._players[(start < self._times) & (self._times <= end)], minlength=len(self.starts))


def _purchases_after_each(payer: Ints, day: Ints, sums: Ints) -> list[Ints | Floats]:
    """Return the columns of `Purchases`, as they stood after each amount. A row for no purchases comes first."""
    opens_entry = (np.diff(payer, prepend=-1) != 0) | (np.diff(day, prepend=-1) != 0)
    entry, opening = opens_entry.cumsum() - 1, np.flatnonzero(opens_entry)
    # An entry is one payer's day, as in `ValueHistory.days`. An amount's own entry counts only up to that amount.
    entry_day, entry_payer = day[opening], payer[opening]
    is_purchase = np.diff(sums[np.append(opening, len(day))]) > 0
    earlier, purchase_days = _running(is_purchase), np.append(entry_day[is_purchase], 0)
    oldest = np.maximum(entry_payer.searchsorted(payer), entry - limits.PURCHASE_DAYS + 1)

    today = sums[1:] > sums[opening[entry]]
    before_today = earlier[entry] - earlier[oldest]
    first_day = np.where(before_today, purchase_days[earlier[oldest]], day)
    last_day = np.where(today, day, purchase_days[earlier[entry] - 1])
    by_day = (entry_payer << _PLAYER_BITS) + entry_day
    recent = np.maximum(by_day.searchsorted((payer << _PLAYER_BITS) + last_day - RECENT_DAYS, "right"), oldest)
    recent_days = earlier[entry] - earlier[recent] + today
    total = (sums[1:] - sums[opening[oldest]]) / MILLION

    days = before_today + today
    return [np.append(0, column * (days > 0)) for column in (days, first_day, last_day, recent_days, total)]


def _earliest(players: Ints, times: Ints, size: int) -> Ints:
    earliest = np.full(size, NEVER)
    np.minimum.at(earliest, players, times)
    return earliest


def _running(values: Ints | Bools) -> Ints:
    """Return the sum before each place. It may wrap around 64 bits, and differences are exact all the same."""
    return np.append(0, np.cumsum(values, dtype=np.int64))
