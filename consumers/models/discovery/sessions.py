"""The sessions that an activation is judged on, and all that is held fixed when it is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.network.transitions import CENSORED, QUIT, TENURES, unpack
from schemas.times import DAY, SECOND

_ROUTINE_REACH, _ROUTINE_EVENTS = 0.9, 2 / 3
_KNOTS = (0.2, 0.4, 0.6, 0.8, 0.95)
_EXACT_TENURES = (2, 3, 4, 5, 6, 7, 8, 10)


class Events(NamedTuple):
    """The E events of play in some sessions."""

    session: Ints
    """The place of the event's session among them."""
    name: Ints
    """Equal for equal names."""
    start: Ints
    time: Ints


class Controls(NamedTuple):
    """Inputs for the `quit` node, with a row for each session whose outcome is known. `tenure` begins with the bias."""

    tenure: Floats
    size: Floats
    nodes: Floats


@dataclass(frozen=True)
class Sessions:
    """N sessions, by player and then in order of play. Players are numbered from 0, and each begins at their first."""

    player: Ints
    number: Ints
    """Counted from 1."""
    end: Ints
    outcome: Ints
    """RETURNED, QUIT or CENSORED."""
    state: Ints
    """The mask of the definition's activations that were on at its end."""
    nodes: int
    events: Events

    @property
    def players(self) -> int:
        """Return the number of players whose sessions these are."""
        return int((self.number == 1).sum())

    @property
    def known(self) -> Bools:
        """Return a mask of the sessions whose outcome is known."""
        return np.asarray(self.outcome != CENSORED)

    @property
    def quit(self) -> Floats:
        """Return, for each session whose outcome is known, 1 if the player quit after it."""
        return np.asarray(self.outcome[self.known] == QUIT, np.float64)

    def switched_on(self, players: Ints, numbers: Ints) -> Bools:
        """Say of each known session whether a node was on at its end, given who reached it and in which session."""
        reached_in = np.full(max(self.player.max(initial=0), players.max(initial=0)) + 1, np.iinfo(np.int64).max)
        reached_in[players] = numbers
        return np.asarray((self.number >= reached_in[self.player])[self.known])

    def network_tenure(self) -> Floats:
        """Return the network's own tenure nodes, for each known session."""
        return np.asarray(self.number[self.known, None] >= np.array(TENURES), np.float64)

    def controls(self) -> Controls:
        """Describe how long the player had stayed by each session, and how much they had played.

        An activation stays on, so one that marks a long session also tells of the sessions before the present one.
        Size is therefore held fixed for this session, for the largest so far, and in total.
        """
        known, first = self.known, np.arange(len(self.number)) - self.number + 1

        def total(amounts: Floats) -> Floats:
            sums = np.cumsum(amounts)
            return np.asarray(sums - (sums - amounts)[first])

        def largest(amounts: Floats) -> Floats:
            # Lifting each player above all earlier ones lets one running maximum serve them all.
            lift = first * (amounts.max(initial=0) + 1)
            return np.asarray(np.maximum.accumulate(amounts + lift) - lift)

        new_day = (self.number == 1) | (np.diff(self.end // DAY, prepend=0) > 0)
        stays = [self.number * 1.0, (self.end - self.end[first]) / DAY, total(new_day * 1.0)]
        sizes = [
            each for size in self._sizes() for each in (size, largest(size), total(size), total(size) / self.number)
        ]
        exact = self.number[known, None] >= np.array(_EXACT_TENURES)
        return Controls(
            tenure=np.hstack([np.ones((known.sum(), 1)), exact, *(_spline(each[known]) for each in stays)]),
            size=np.hstack([_spline(each[known]) for each in sizes]),
            nodes=unpack(self.state[known], self.nodes),
        )

    def _sizes(self) -> tuple[Floats, Floats]:
        """Return each session's number of routine events, and the whole seconds that they span.

        Routine events are those that nearly every player has, and the commonest up to two thirds of all events. Rarer
        ones do not count, or an activation would lengthen its own session and be explained away by that.
        """
        events = self.events
        _, name, counts = np.unique(events.name, return_inverse=True, return_counts=True)
        pairs = np.unique(self.player[events.session] * len(counts) + name)
        is_routine = np.bincount(pairs % max(len(counts), 1), minlength=len(counts)) > _ROUTINE_REACH * self.players
        for common in np.argsort(-counts, kind="stable")[:100]:
            is_routine[common] |= counts[is_routine].sum() < _ROUTINE_EVENTS * counts.sum()
        routine, every = (self._measure(counted) for counted in (is_routine[name], np.ones(len(name), np.bool_)))
        # Where a rare event takes the place of a routine one, leaving it out is what would change the session's size.
        size, seconds = (
            min(pair, key=lambda each: each.var() if len(each) else 0) for pair in zip(routine, every, strict=True)
        )
        return size, seconds

    def _measure(self, counted: Bools) -> tuple[Floats, Floats]:
        events, sessions = self.events, len(self.number)
        began, ended = np.full(sessions, np.iinfo(np.int64).max), np.zeros(sessions, np.int64)
        np.minimum.at(began, events.session[counted], events.start[counted])
        np.maximum.at(ended, events.session[counted], events.time[counted])
        size, seconds = np.bincount(events.session[counted], minlength=sessions), np.maximum(ended - began, 0) // SECOND
        return size.astype(np.float64), seconds.astype(np.float64)


def _spline(amounts: Floats) -> Floats:
    """Return a piecewise linear basis in log(1 + amount). Each column climbs from 0 to 1 between two quantiles."""
    if not len(amounts):
        return np.empty((0, 0))
    logs = np.log1p(amounts)
    knots = np.unique(np.quantile(logs, [0, *_KNOTS, 1], method="nearest"))
    return np.asarray(np.clip((logs[:, None] - knots[:-1]) / np.diff(knots), 0, 1))
