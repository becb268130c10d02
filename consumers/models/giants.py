"""Finds the amount past which a payment says nothing about what other players will pay.

Whales are part of a game, and its models must learn from them. A bulk order, a fraud or a misplaced decimal point is
not, and a single one can outweigh all other revenue. Insurers cap such claims before they fit a chain ladder.
"""

import math

import numpy as np

from consumers.models.arrays import Floats

FEWEST_AMOUNTS = 20
_RANK, _MULTIPLE = 5, 10


def giant_limit(amounts: Floats) -> float:
    """Return ten times the fifth largest amount, or infinity if there are too few to say what is usual.

    Amounts with a heavy tail seldom pass it, and then by little. Once five are that large, they are usual.
    """
    positive = amounts[amounts > 0]
    if len(positive) < FEWEST_AMOUNTS:
        return math.inf
    return _MULTIPLE * float(np.partition(positive, -_RANK)[-_RANK])
