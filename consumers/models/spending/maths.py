"""Lets one formula score a single player with Python's floats, and many players with numpy's arrays.

The risk route scores one player at a time, and numpy would spend ten times as long on each operation there.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Maths(NamedTuple):
    log: Callable[[Any], Any]
    log1p: Callable[[Any], Any]
    exp: Callable[[Any], Any]
    maximum: Callable[[Any, Any], Any]
    minimum: Callable[[Any, Any], Any]


FLOATS = Maths(math.log, math.log1p, math.exp, max, min)
ARRAYS = Maths(np.log, np.log1p, np.exp, np.maximum, np.minimum)
