"""Finds shortfalls: clearly less play than was expected. They hold messages, and change no figure."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.feed.attendance import WEEK, Series
from consumers.models.feed.expectation import Expectation, cusum, last_zero, least_of_neighbours
from consumers.players.timeline import Shortfall
from schemas.times import DAY, HOUR, MINUTE

STRANDED_FOR = 8 * WEEK * DAY
"""For this long after a hold has ended without them, the players who fell silent at its start get no message."""

_LOST, _NORMAL, _DECISIVE = 0.5, 0.9, 6.0
"""A CUSUM test by day compares these two shares of the expected regulars. It gains evidence below 68%."""
_RECOVERED, _SUDDEN = 0.8, 0.2

_UNLIKELY = 10.5
"""The log-likelihood ratio that the last minutes must reach. A total silence does after as many expected players."""
_FEW = 0.2
"""The last minutes must also have under this share of the expected returns."""
_LONGEST_WINDOW, _SHORTEST_WINDOW, _PLENTY = 6 * HOUR, 10 * MINUTE, 1_000
_PRIOR = 10


def lost_regulars(
    series: Series, expectation: Expectation, unjudged: Bools, dark: Sequence[tuple[Expectation, Bools]], patience: int
) -> Iterator[Shortfall]:
    """Yield the times at which many regulars stopped together, if they still bear on messages.

    `unjudged` are the hours of gaps and of trusted periods. `dark` has the same for each segment's value, whose own
    gap explains the absence of its players. A hold lasts for `patience` at most.
    """
    grid = series.grid
    came, expected, dispersion = expectation.regulars
    for of_value, hours in dark:
        days = grid.by_day(hours) > 0
        came, expected = came - days * of_value.regulars[0], expected - days * of_value.regulars[1]
    # The last day is judged up to an hour before its last play, since what follows may only be late.
    last_day, hour = divmod(int(grid.slot[np.flatnonzero(series.last_play)[-1]]), 24)
    passed = float(expectation.shape[last_day, : max(hour - 1, 0)].sum())
    weights = (grid.by_day(unjudged) == 0) * (np.arange(grid.days) <= last_day)
    came, expected = came.clip(0) * weights, expected.clip(0) * weights
    so_far = expected.copy()
    so_far[last_day] *= passed
    evidence = ((_NORMAL - _LOST) * so_far - math.log(_NORMAL / _LOST) * came) / dispersion
    evidence[last_day] *= passed >= 0.5

    at = 0
    while decisive := int(np.argmax((sums := cusum(evidence[at:])) > _DECISIVE)):
        first, found = at + last_zero(sums, decisive), at + decisive
        start = grid.instant(grid.starts[first])
        recovered, came_back = _recovery(series, expectation, first, found)
        end = min(start + patience, grid.instant(grid.starts[recovered]))
        if not (came_back and end < start + patience) and grid.time < end + STRANDED_FOR:
            counts = round(so_far[first:found].sum()), round(came[first:found].sum())
            yield Shortfall(start, "regulars", *counts, end, grid.instant(grid.starts[found]))
        at = max(found, min(recovered, first + patience // DAY))


def _recovery(series: Series, expectation: Expectation, first: int, found: int) -> tuple[int, bool]:
    """Return the first day on which play was back at its level, and whether the missing players brought it back.

    They did if it came at once or suddenly. Otherwise new players have taken their place. Without a recovery, the day
    is the grid's end.
    """
    grid = series.grid
    days = np.arange(grid.days - first)
    usual = expectation.usual[first : first + WEEK].sum(1)[days % WEEK]
    returns = grid.by_day(series.returning)
    last_week, week_before = (returns[max(first - by - WEEK, 0) : max(first - by, 0)].sum() + 1 for by in (0, WEEK))
    usual = usual * min(last_week / week_before, 1) ** (days / WEEK)

    def share_of_level(observed: Floats, expected: Floats) -> Floats:
        level = expected[first:found].sum() / max(usual[: found - first].sum(), 1e-9)
        return np.asarray(observed[first:] / np.maximum(level * usual, 1))

    # Those who come back after more than a week make no return, but they are familiar.
    familiar, week = grid.by_day(series.familiar), slice(max(first - WEEK, 0), first)
    expected = expectation.daily_returns * (familiar[week].sum() + 1) / last_week
    shares = np.maximum(share_of_level(*expectation.regulars[:2]), share_of_level(familiar, expected))
    playing = np.flatnonzero(usual >= usual[:WEEK].max() / 4)
    for place, day in enumerate(playing.tolist()):
        if day >= found - first and shares[day] >= _RECOVERED:
            soon = day <= found - first + 1
            return first + day, soon or shares[day] - shares[playing[max(place - 2, 0)]] >= _SUDDEN
    return grid.days, False


class LastMinutes:
    """Judges the play of the last minutes against that hour of the week, at the level of the hours before.

    A shortfall that is `ongoing` keeps its start, and the level from before it.
    """

    def __init__(self, series: Series, expectation: Expectation, ongoing: Shortfall | None) -> None:
        self._grid = grid = series.grid
        self._ongoing = ongoing if ongoing and ongoing.start > grid.time - DAY else None
        usual = expectation.usual.ravel()[np.append(grid.slot, grid.slot[-1] + 1)]
        stopped = self._ongoing.start if self._ongoing else min(int(series.last_play.max()), grid.time)
        before = max(grid.hour_from(stopped + 1) - 1, 0)
        spans = [slice(max(before - hours, 0), before) for hours in (24 * WEEK, 24, 3)]
        level = math.inf
        for span in spans:
            prior = _PRIOR * (1 if level == math.inf else level)
            level = min(level, (series.present[span].sum() + prior) / (usual[span].sum() + _PRIOR))
        self._due = np.append(0, level * least_of_neighbours(usual)[:-1].cumsum())
        self._returning = series.returning[spans[1]].sum() / max(series.present[spans[1]].sum(), 1)

        # If players came independently, the number due between an hour's last play and its end would have a median of
        # ln 2. It is larger where they come in classes, or where times are rounded.
        rates = least_of_neighbours(series.present)[spans[0]]
        pauses = (rates * (1 - series.last_play[spans[0]] % HOUR / HOUR))[rates >= _PRIOR / 2]
        self._burstiness = max(float(np.median(pauses)) / math.log(2), 1) if len(pauses) else 1

    def window(self, until: int) -> int | None:
        """Return from when events are needed to judge the time up to `until`, or None if too little play was due."""
        starts = until - np.arange(_SHORTEST_WINDOW, _LONGEST_WINDOW + 1, _SHORTEST_WINDOW)
        due = self._between(starts, until) / self._burstiness
        return int(starts[min(int(due.searchsorted(_PLENTY)), len(due) - 1)]) if due[-1] >= _UNLIKELY else None

    def judge(self, latest: Ints, since: int, until: int) -> Shortfall | None:
        """Return a shortfall if there has been clearly too little play up to `until`, and otherwise None.

        `latest` has the time of each player's last event in each hour after `since`, from the latest down.
        """
        starts = np.append(latest, since)
        observed, due = np.arange(len(starts)), self._between(starts, until)
        evidence = (due - observed - observed * np.log(np.maximum(due, 1) / np.maximum(observed, 1))) / self._burstiness
        evidence[(observed > _FEW * self._returning * due) | (starts > until - _SHORTEST_WINDOW // 2)] = 0
        # A return to the usual pace ends it at once, however long the silence before.
        resumed = (observed >= _PRIOR) & (observed >= _LOST * due) & (starts <= until - _SHORTEST_WINDOW // 2)
        best = int(np.argmax(evidence))
        if evidence[best] < _UNLIKELY or resumed[: min(best, int(np.argmax(due >= 2 * _PRIOR)) + 1)].any():
            return None
        start = self._ongoing.start if self._ongoing else int(starts[best])
        return Shortfall(start, "quiet", round(due[best]), best)

    def _between(self, starts: Ints, until: int) -> Floats:
        hours = np.append(starts, until) / HOUR - self._grid.first_hour
        due = np.interp(hours, np.arange(len(self._due)), self._due)
        return np.asarray((due[-1] - due[:-1]).clip(0))
