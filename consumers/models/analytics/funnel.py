"""The funnel by step, and its walls.

A step's stop rate is s / n, over the n players whose fate there is known. It is expected to be e, the mean of the
pooled rates of the two steps before it and the two after. That mean is as precise as a rate among
m = 4 / (1/n_before + 1/n_after) players, so Fisher's exact test sets s of n against e·m of m. A wall passes
Benjamini–Hochberg over all the steps, and has a rate of at least 1.5 e.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from schemas.analytics import FunnelStep
from schemas.game import Progress

FALSE_DISCOVERIES = 0.05
WALL_RATIO = 1.5
_NEIGHBOURS = 2
_FEWEST = 10
"""Known fates on each side. Without it, one cheat past the ending would make the ending a wall."""


class StepCounts(NamedTuple):
    """The players who attempted one step. From `furthest` on, the fields count those who have got no further."""

    reached: int = 0
    attempts: int = 0
    won: int = 0
    furthest: int = 0
    finished: int = 0
    stopped: int = 0
    won_and_stopped: int = 0
    won_and_playing: int = 0


class _Fates(NamedTuple):
    stopped: int
    known: int


def funnel_steps(rows: Mapping[int, StepCounts], progress: Progress, last: int) -> list[FunnelStep]:
    """`last` is the game's last step, which the players of these rows need not have reached."""
    places = list(range(len(progress.steps))) or sorted(rows)
    counts = [rows.get(place, StepCounts()) for place in places]
    fates = [_fates(row, is_last=place == last) for place, row in zip(places, counts, strict=True)]
    expectations = [_expected(fates, at) for at in range(len(fates))]
    walls = _walls(fates, expectations)
    return [
        FunnelStep(
            step=progress.steps[place] if progress.steps else place,
            players=row.reached,
            completed=row.reached - row.furthest if progress.completed is None else row.won,
            attempts=row.attempts,
            stopped=own.stopped,
            stop_rate=round(own.stopped / own.known, 6) if own.known else None,
            expected_stop_rate=round(expected[0], 6) if expected else None,
            wall=at in walls,
            known=own.known,
        )
        for at, (place, row, own, expected) in enumerate(zip(places, counts, fates, expectations, strict=True))
    ]


def _fates(row: StepCounts, *, is_last: bool) -> _Fates:
    known = row.reached - row.furthest + row.finished + row.stopped
    if is_last:
        return _Fates(row.stopped - row.won_and_stopped, known + row.won_and_playing)
    return _Fates(row.stopped, known)


def _expected(fates: Sequence[_Fates], at: int) -> tuple[float, int] | None:
    """e and m. The first and last steps are unlike the rest, so they are neighbours only where there is no other."""
    before = fates[max(at - _NEIGHBOURS, 1) : at] or fates[:at]
    after = fates[at + 1 : min(at + 1 + _NEIGHBOURS, len(fates) - 1)] or fates[at + 1 :]
    sides = [_Fates(sum(each.stopped for each in side), sum(each.known for each in side)) for side in (before, after)]
    if min(side.known for side in sides) < _FEWEST:
        return None
    return sum(side.stopped / side.known for side in sides) / 2, int(4 / sum(1 / side.known for side in sides))


def _walls(fates: Sequence[_Fates], expectations: Sequence[tuple[float, int] | None]) -> set[int]:
    tested = {at: (*fates[at], *each) for at, each in enumerate(expectations) if each and fates[at].known}
    chances = {at: fisher_greater(s, n, math.ceil(e * m), m) for at, (s, n, e, m) in tested.items()}
    ranked = enumerate(sorted(chances.values()), 1)
    bar = max((chance for rank, chance in ranked if chance <= FALSE_DISCOVERIES * rank / len(chances)), default=-1)
    return {at for at, (s, n, e, _) in tested.items() if chances[at] <= bar and s / n >= WALL_RATIO * e}


def fisher_greater(hits: int, tries: int, other_hits: int, other_tries: int) -> float:
    """The one-sided p-value. Loading scipy's would cost every API process a second and 60 MB."""
    both = hits + other_hits
    middle, reach = both * tries // (tries + other_tries), 20 * math.isqrt(both) + 20
    counts = np.arange(max(both - other_tries, middle - reach, 0), min(both, tries, middle + reach) + 1.0)
    k = counts[:-1]
    logs = np.cumsum(np.append(0, np.log((both - k) * (tries - k) / ((k + 1) * (other_tries - both + k + 1)))))
    weights = np.exp(logs - logs.max())
    return float(weights[counts >= hits].sum() / weights.sum())
