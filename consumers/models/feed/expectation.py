"""How many returns to expect, given who is active.

Each player who was seen in the last week belongs to a class: the number of days that they played in a week, and the
number of days since. For day d and class c,

    expected(d) = weekday(d) · level(d) · Σ waiting(d, c) · rate(d, c)

`rate` is the share of the class that came back on a day, over the last eight weeks. `weekday` is what this weekday had
against those rates, and `level` is what the last week had against all that, if it is below 1. The day's total is spread
over its hours as on the same weekday before. Only earlier days enter, so nothing is expected for the first week.

New players are in no class, and a launch's players leave the classes as they go. So neither installs that stop nor a
launch that ends is missing play.
"""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from consumers.models.arrays import Bools, Floats
from consumers.models.feed.attendance import WEEK, Series

REMEMBERED_DAYS = 8 * WEEK
REGULAR_HABIT = 3
"""A regular played on at least this many days of a week."""
_SURGE = 2
"""One-day players count up to this multiple of their usual number, since a surge of installs may never come back."""
_SHAPE_PRIOR = 10
"""The weight, in player-hours, of all days' shape in that of one weekday."""
_ONE_SIGMA_BELOW = 0.16


class Expectation:
    """What was expected of an audience. Nothing is learned from `unseen` hours, or from the week after them."""

    def __init__(self, series: Series, unseen: Bools) -> None:
        self._series, grid = series, series.grid
        self._usable = (trailing(grid.by_day(unseen), WEEK + 1, lag=0) == 0) & (np.arange(grid.days) < grid.today)

        play = grid.table(series.present) * self._usable[:, None]
        totals = play.sum(1, keepdims=True)
        # Each day has an equal say in the shape, or a launch day would dictate it.
        shares, evidence = play / np.maximum(totals, 1), _weeks_before(totals)
        weekday_shape = _normalised(_weeks_before(shares))
        self.shape = _normalised(evidence * weekday_shape + _SHAPE_PRIOR * _normalised(trailing(shares)))
        """(days, 24): each hour's share of its day."""
        self.usual: Floats = self.shape * evidence / np.maximum(_weeks_before(self._usable * 1.0), 1)[:, None]
        """(days, 24): the mean play of that hour of the week, by new and returning players."""

        seen, usual = (trailing(each.sum(1) * self._usable, WEEK, lag=3) + 1 for each in (play, self.usual))
        table = self.usual * np.minimum(seen / usual, 1)[:, None]
        self.play: Floats = table.ravel()[grid.slot]
        """By hour: the usual play, or less if the last week had less."""
        self.play_dispersion: Floats = self._dispersion(totals, table.sum(1, keepdims=True))[grid.day]

        self.daily_returns = self._expected(grid.by_day(series.returning), first_habit=1)
        """The returns that are expected on each day, in player-hours."""
        table = self.shape * self.daily_returns[:, None]
        self.returns: Floats = table.ravel()[grid.slot]
        """The returns that are expected in each hour, in player-hours."""
        quarters = (each.reshape(-1, 4, 6).sum(2) for each in (grid.table(series.returning), table))
        self.dispersion: Floats = self._dispersion(*quarters)[grid.day]
        """By hour: the variance of returns, as a multiple of a Poisson count's."""

    @cached_property
    def regulars(self) -> tuple[Floats, Floats, Floats]:
        """Return, for each day, the regulars who came back, the number that was expected, and the dispersion."""
        came = self._series.came[:, REGULAR_HABIT - 1 :].sum((1, 2))
        expected = self._expected(came, REGULAR_HABIT)
        return came, expected, self._dispersion(came[:, None], expected[:, None])

    def _expected(self, outcome: Floats, first_habit: int) -> Floats:
        usable, classes = self._usable, np.s_[:, first_habit - 1 :]
        waiting, came = self._series.waiting[classes].copy(), self._series.came[classes] * usable[:, None, None]
        waited = waiting * usable[:, None, None]
        exposure = trailing(waited)
        rates = trailing(came) / (exposure + 1)
        if first_habit == 1:
            days = trailing(waited[:, 0] > 0)
            waiting[:, 0] = np.minimum(waiting[:, 0], _SURGE * exposure[:, 0] / np.maximum(days, 1))
        weekday = _weeks_before(outcome * usable) / ((rates * _weeks_before(waited)).sum((1, 2)) + 1)
        expected = (rates * waiting).sum((1, 2)) * weekday
        # The last two days are left out, so that the start of an outage does not excuse the rest of it.
        seen, foreseen = (trailing(each * (usable & (expected > 0)), WEEK, lag=3) + 5 for each in (outcome, expected))
        return np.asarray(expected * np.minimum(seen / foreseen, 1))

    def _dispersion(self, observed: Floats, expected: Floats) -> Floats:
        """Measure by day how far counts have fallen below their expectation. A quantile ignores past outages."""
        counted = (expected >= 1) & self._usable[:, None]
        residuals = np.where(counted, (observed - expected) / np.sqrt(np.maximum(expected, 1)), np.inf)
        days, width = len(residuals), 4 * WEEK
        padded = np.pad(residuals, ((width + 2, 0), (0, 0)), constant_values=np.inf)
        windows = np.sort(sliding_window_view(padded, width, axis=0)[:days].reshape(days, -1))
        low = windows[np.arange(days), (_ONE_SIGMA_BELOW * np.isfinite(windows).sum(1)).astype(int)]
        return np.asarray(np.minimum(low, -1) ** 2)


def trailing(daily: Floats | Bools, days: int = REMEMBERED_DAYS, lag: int = 1) -> Floats:
    """Return, for each day, the sum over so many days that end `lag` days before it."""
    sums = np.concatenate([np.zeros((days + lag, *daily.shape[1:])), daily.cumsum(0)])
    return np.asarray(sums[days : days + len(daily)] - sums[: len(daily)])


def cusum(steps: Floats) -> Floats:
    """Return Page's cumulative sum, S = max(0, S + step), before the first step and after each one."""
    sums = np.append(0, steps.cumsum())
    return np.asarray(sums - np.minimum.accumulate(sums))


def last_zero(sums: Floats, until: int) -> int:
    """Return where the excursion began that a cumulative sum is on at `until`."""
    return int(np.flatnonzero(sums[: until + 1] == 0)[-1])


def least_of_neighbours(hourly: Floats) -> Floats:
    """Return what is sure to be due in each hour even if daylight saving moves the players' day by an hour."""
    return np.asarray(sliding_window_view(np.pad(hourly, 1, "edge"), 3).min(1))


def _weeks_before(daily: Floats) -> Floats:
    sums = np.zeros_like(daily)
    for shift in range(WEEK, min(REMEMBERED_DAYS + 1, len(daily)), WEEK):
        sums[shift:] += daily[:-shift]
    return sums


def _normalised(table: Floats) -> Floats:
    return np.asarray(table / np.maximum(table.sum(1, keepdims=True), 1e-9))
