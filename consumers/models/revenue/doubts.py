"""Finds the parts of history that would mislead a projection, though the feed has no gap there."""

import numpy as np

from consumers.models.analytics.calendar import WEEK
from consumers.models.arrays import Bools, Ints

OPENING_DAYS = 8 * WEEK
"""The days of history, from the first with many players, by which veterans are recognised."""


def opening_day(new: Ints) -> int:
    """Return the first day with a usual number of new players. Testers may have played before it."""
    return int(np.argmax(new >= np.median(new[new > 0]) / 2)) if new.any() else 0


def days_of_veterans(new: Ints, returns: Ints) -> int:
    """Return how many days from the start have cohorts that seem to hold players from before the history.

    `new` has the players first seen on each day from `opening_day` on, and `returns` the days that they played in the
    next week, for as long as that week is over. A launch also brings a crowd, but the crowd is no more loyal than later
    players. When history begins in a game that is running, the first crowd is its regulars.
    """
    later = slice(min(2 * WEEK, len(new) // 2), None)
    if len(new) < WEEK or new[later].sum() < 30:
        return 0
    usual_new, usual_returns = float(np.median(new[later])), returns[later].sum() / new[later].sum()
    expected = new * usual_returns
    # A player's days of play go together, so their variance is taken to be three times a Poisson count's.
    is_loyal = (returns > 1.15 * expected) & (returns - expected > 2 * np.sqrt(3 * expected))
    is_crowd = new > 1.2 * usual_new + 2 * np.sqrt(usual_new)
    start = slice(0, 2)
    excess = returns[start].sum() - 1.3 * expected[start].sum()
    if excess < 2 * np.sqrt(3 * expected[start].sum()) + 5 or new[start].max() < 1.5 * usual_new:
        return 0
    ordinary = np.flatnonzero(~(is_loyal | is_crowd)[1:])
    return min(int(ordinary[0]) + 1 if len(ordinary) else len(new), 2 * WEEK, len(new) // 2)


def days_without_payments(payers: Ints, new: Ints) -> Bools:
    """Mark the days on which purchases seem not to have been recorded, given each day's payers and new players.

    Purchases often come from another system than play, or from a table that covers fewer months.
    """
    dark = np.zeros(len(payers), np.bool_)
    paid = np.flatnonzero(payers)
    if not len(paid):
        return dark
    # Those who began two weeks or more before the first purchase would have paid by then, had it been recorded.
    first = int(paid[0])
    per_new_player = payers[first:].sum() / max(new[first:].sum(), new.sum() / 4, 1)
    dark[:first] = new[: max(first - 2 * WEEK, 0)].sum() * per_new_player >= 60
    for last, following in zip(paid, [*paid[1:], len(payers)], strict=True):
        if length := following - last - 1:
            before = payers[max(last + 1 - 2 * WEEK, first) : last + 1]
            usual = np.median(before[~dark[max(last + 1 - 2 * WEEK, first) : last + 1]])
            dark[last + 1 : following] = len(before) >= WEEK and usual >= 3 and usual * length >= 20
    return dark
