"""Lets one formula score a single player with Python's floats, and many players with numpy's arrays.

The risk route scores one player at a time, and numpy would spend ten times as long on each operation there.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct


class Maths(Struct, frozen=True):
    """The functions that a formula needs, for either floats or arrays."""

    log: Callable[[Any], Any]
    log1p: Callable[[Any], Any]
    exp: Callable[[Any], Any]
    maximum: Callable[[Any, Any], Any]
    minimum: Callable[[Any, Any], Any]


# The built-in max and min take twice as long as these.
FLOATS = Maths(math.log, math.log1p, math.exp, lambda a, b: a if a > b else b, lambda a, b: a if a < b else b)
ARRAYS = Maths(np.log, np.log1p, np.exp, np.maximum, np.minimum)
