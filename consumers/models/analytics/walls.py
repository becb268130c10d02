"""Finds the steps of a game at which far more players stop than its other steps would suggest.

Step i stops s of n players. Its expected rate e comes from a local binomial regression,

    logit(rate of step j) = a + b · ln(j / i),    e = logistic(a),

over the three nearest steps on each side. The fit leaves out step i, the first step, the ending and other walls. Its
error makes e as precise as a rate among m = 1 / (Var(a) · e · (1 − e)) players. A step is a wall if

1. s / n is at least 1.5 e;
2. Fisher's exact test of s of n against e·m of m passes Benjamini–Hochberg over all the steps; and
3. it clearly stops more than the steps just before it, and than those just after it. A game that becomes harder or
   easier for good therefore has no wall where the change begins.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from consumers.models.binomial import sigmoid
from consumers.models.multiple_tests import benjamini_hochberg

WALL_RATIO = 1.5
FEWEST = 10
"""With fewer players a step is no neighbour and no ending. Otherwise one cheat past the ending would make it a wall."""
_EACH_SIDE, _ONE_SIDE, _BESIDE = 3, 4, 2
_SIDE_LEVEL = 0.01
_SLOPE_PRECISION = 1 / 5**2
"""The precision of a weak prior on b, which keeps the fit finite where the neighbours cannot tell a slope."""
_NEWTON_STEPS = 12


class Stops(NamedTuple):
    """How many players stopped at a step, and out of how many."""

    stopped: int
    players: int


class Judgement(NamedTuple):
    """The expected stop rates, and the places of the steps that are walls."""

    expected: dict[int, float]
    """The expected stop rate, by the place of each step that has one."""
    walls: set[int]


class _Expectation(NamedTuple):
    rate: float
    players: int
    """The number of players among whom a rate would be as precise."""


def judge_steps(steps: Sequence[Stops], ending: int) -> Judgement:
    """Judge the steps between the first and the place `ending`. Clear walls are then left out, to judge the rest."""
    first = _judge(steps, ending, ())
    if not first.walls:
        return first
    second = _judge(steps, ending, first.walls)
    return Judgement(first.expected | second.expected, second.walls)


def _judge(steps: Sequence[Stops], ending: int, left_out: Collection[int]) -> Judgement:
    usable = np.array([at for at in range(1, ending) if steps[at].players >= FEWEST and at not in left_out], int)
    sides = {}
    for at in range(1, ending):
        before, after = usable[: np.searchsorted(usable, at)], usable[np.searchsorted(usable, at, "right") :]
        most = _EACH_SIDE if len(before) and len(after) else _ONE_SIDE
        if steps[at].players and len(before) + len(after):
            sides[at] = before[::-1][:most].tolist(), after[:most].tolist()
    expected = _fit(steps, {at: before + after for at, (before, after) in sides.items()})
    for at, (before, after) in sides.items():
        if not before and steps[0].players:
            # After a hard first step the rate may still be falling, faster than the later steps show.
            falling = math.sqrt(_rate(steps[0]) * _rate(steps[after[0]]))
            expected[at] = expected[at]._replace(rate=max(expected[at].rate, falling))

    chances = {at: fisher_greater(*steps[at], math.ceil(rate * size), size) for at, (rate, size) in expected.items()}
    walls = {
        at
        for at, has_passed in zip(chances, benjamini_hochberg(list(chances.values())), strict=True)
        if has_passed
        and _rate(steps[at]) >= WALL_RATIO * expected[at].rate
        and all(_stands_above(steps[at], [steps[near] for near in side[:_BESIDE]]) for side in sides[at] if side)
    }
    return Judgement({at: each.rate for at, each in expected.items()}, walls)


def _fit(steps: Sequence[Stops], neighbours: dict[int, list[int]]) -> dict[int, _Expectation]:
    """Fit every step's regression at once by Newton's method. Each array has a row for a step and its neighbours."""
    distance, stopped, players = np.zeros((3, len(neighbours), 2 * _EACH_SIDE))
    for row, (at, near) in enumerate(neighbours.items()):
        # One neighbour says nothing of a slope. Half a stop and half a pass keep a rate of 0 or 1 finite.
        distance[row, : len(near)] = np.log((np.array(near) + 1) / (at + 1)) * (len(near) > 1)
        stopped[row, : len(near)] = [steps[each].stopped + 0.5 / len(near) for each in near]
        players[row, : len(near)] = [steps[each].players + 1 / len(near) for each in near]
    level = np.log(stopped.sum(1) / (players - stopped).sum(1))
    slope = np.zeros_like(level)
    for _ in range(_NEWTON_STEPS):
        fitted = _logistic(level[:, None] + slope[:, None] * distance)
        residual, weight = stopped - players * fitted, players * fitted * (1 - fitted)
        score_level, score_slope = residual.sum(1), (residual * distance).sum(1) - _SLOPE_PRECISION * slope
        of_level, of_both = weight.sum(1), (weight * distance).sum(1)
        of_slope = (weight * distance**2).sum(1) + _SLOPE_PRECISION
        determinant = of_level * of_slope - of_both**2
        level_step = (of_slope * score_level - of_both * score_slope) / determinant
        slope_step = (of_level * score_slope - of_both * score_level) / determinant
        # A step that would move a neighbour's log-odds by more than two is shortened, so that it cannot overshoot.
        shortened = 2 / np.maximum(np.abs(level_step[:, None] + slope_step[:, None] * distance).max(1, initial=0), 2)
        level += shortened * level_step
        slope += shortened * slope_step
    rates = _logistic(level)
    sizes = np.clip(determinant / of_slope / (rates * (1 - rates)), 1, players.sum(1))
    return {at: _Expectation(float(rate), int(size)) for at, rate, size in zip(neighbours, rates, sizes, strict=True)}


def _logistic(log_odds: np.ndarray) -> np.ndarray:
    return sigmoid(np.clip(log_odds, -20, 20))


def _rate(step: Stops) -> float:
    return step.stopped / step.players


def _stands_above(step: Stops, side: Sequence[Stops]) -> bool:
    pooled = sum(each.stopped for each in side), sum(each.players for each in side)
    return fisher_greater(*step, *pooled) <= _SIDE_LEVEL


def fisher_greater(hits: int, tries: int, other_hits: int, other_tries: int) -> float:
    """Return the one-sided p-value of Fisher's exact test.

    Loading scipy's would cost every API process a second and 60 MB.
    """
    both = hits + other_hits
    middle, reach = both * tries // (tries + other_tries), 20 * math.isqrt(both) + 20
    counts = np.arange(max(both - other_tries, middle - reach, 0), min(both, tries, middle + reach) + 1.0)
    k = counts[:-1]
    logs = np.cumsum(np.append(0, np.log((both - k) * (tries - k) / ((k + 1) * (other_tries - both + k + 1)))))
    weights = np.exp(logs - logs.max())
    return float(weights[counts >= hits].sum() / weights.sum())
