"""Finds the activations that follow from others by definition, as a score of 59 follows from a score of 960."""

import math

from consumers.players.conditions import NAME, condition_test
from schemas.game import Bounds, Threshold, Value, Values


def implies(strict: Threshold, loose: Threshold) -> bool:
    """Say whether a player who has reached the first threshold must have reached the second."""
    named = [*([(NAME, strict.event)] if strict.event else []), *strict.where.items()]
    needed = [*([(NAME, loose.event)] if loose.event else []), *loose.where.items()]
    return strict.times >= loose.times and all(
        any(key == other and _within(condition, wider) for other, condition in named) for key, wider in needed
    )


def _within(narrow: Bounds | Values, wide: Bounds | Values) -> bool:
    if not isinstance(narrow, Bounds):
        return all(map(condition_test(wide), _listed(narrow)))
    if not isinstance(wide, Bounds):
        return False
    (low, high), (lowest, highest) = _ends(narrow), _ends(wide)
    unwanted = _listed(() if wide.not_ is None else wide.not_)
    return lowest <= low and high <= highest and not any(map(condition_test(narrow), unwanted))


def _listed(values: Values) -> tuple[Value, ...]:
    return values if isinstance(values, tuple) else (values,)


def _ends(bounds: Bounds) -> tuple[float, float]:
    low, high = bounds.at_least, bounds.at_most
    return -math.inf if low is None else low, math.inf if high is None else high
