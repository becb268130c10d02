"""When simulated players sign up and come back, and their lives as one stream."""

import heapq
import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from consumers.models.arrays import Ints
from schemas.events import Properties
from schemas.times import DAY, HOUR, MINUTE

Life = Iterator[tuple[int, Properties]]
"""One player's events, each with its time. There is at least one."""

_DOUBLING = 14 * DAY


def in_time_order(lives: Iterable[Life], end: int) -> Iterator[Properties]:
    """Merge lives, which come in order of their beginning, into their events before `end`.

    Each is read only as its time comes.
    """
    waiting: list[tuple[int, int, Properties, Life]] = []

    def until(moment: int) -> Iterator[Properties]:
        while waiting and waiting[0][0] < moment:
            _, player, event, rest = heapq.heappop(waiting)
            yield event
            if following := next(rest, None):
                heapq.heappush(waiting, (following[0], player, following[1], rest))

    for player, life in enumerate(lives):
        joined, event = next(life)
        yield from until(joined)
        heapq.heappush(waiting, (joined, player, event, life))
    yield from until(end)


def sign_ups(players: int, start: int, end: int, rng: np.random.Generator, *, doubling: bool = False) -> Ints:
    """Return the times of sign-ups, in order. They are flat from day to day, or double every 14 days."""
    edges = np.linspace(start, end, 2 + max(end - start, 0) // HOUR)
    middles = (edges[1:] + edges[:-1]) / 2
    rate = _busyness(middles) * (2 ** ((middles - end) / _DOUBLING) if doubling else 1)
    moments = np.interp(np.sort(rng.random(players)) * rate.sum(), np.concatenate([[0], rate.cumsum()]), edges)
    return np.asarray(moments, np.int64)


def next_visit(left: int, usual_gap: float, dice: random.Random) -> int:
    """Draw the time of the next visit, which is between an hour and six days later."""
    while True:
        gap = int(usual_gap * dice.lognormvariate(0, 0.7))
        if HOUR <= gap < 6 * DAY - 2 * MINUTE and dice.random() < _busyness(left + gap):
            return left + gap


def _busyness(moment: Any) -> Any:
    """Return the daily rhythm, from 0.2 at 07:00 UTC to 1 at 19:00."""
    return 0.6 + 0.4 * np.cos(2 * math.pi * (moment - 19 * HOUR) / DAY)
