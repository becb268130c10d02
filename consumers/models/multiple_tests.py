"""Decides which of many tests count as findings."""

import numpy as np
from numpy.typing import ArrayLike

from consumers.models.arrays import Bools

FALSE_DISCOVERY_RATE = 0.05


def benjamini_hochberg(p_values: ArrayLike) -> Bools:
    """Say which of m p-values (m,) pass at the false discovery rate q.

    Those pass that are no larger than the largest p₍ₖ₎ ≤ q·k / m, where p₍ₖ₎ is the k-th smallest. scipy.stats has this
    too, but loading it would cost every API process a second and 60 MB.
    """
    given = np.asarray(p_values, np.float64)
    ranked = np.sort(given)
    passing = ranked[ranked <= FALSE_DISCOVERY_RATE * np.arange(1, len(ranked) + 1) / max(len(ranked), 1)]
    return np.asarray(given <= passing.max(initial=-1))
