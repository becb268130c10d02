"""What the studies know about a sample of players, as arrays. N players, F features, K activations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


@dataclass(frozen=True)
class FeatureRows:
    """One row per player, for the regressors."""

    features: Floats
    """(N, F), in the order of `Game.all_features()`. NaN where the player never had a chance to show the feature."""
    sessions: Floats
    """(N,). The label: sessions in the outcome window for `early`, all sessions for `lifetime`."""


@dataclass(frozen=True)
class Journeys:
    """Each player's labeled sessions, for the retention curve and the per-player networks."""

    sessions: Ints
    """(N,). The number of sessions whose outcome is known, which is at least 1."""
    activated_in: Ints
    """(N, K). The session, counted from 1, in which each node switched on; 0 if in none of them."""
    run: Ints
    """(N,). Sessions up to and including the one after which the player first lapsed or was censored; at least 1.
    It is `sessions + 1` for a player who came back after their last settled session."""
    lapsed: Bools
    """(N,). True: the player quit after session `run`. False: they were censored (still playing, finished, or the
    feed was down), so they are known to have played `run` sessions and nothing is known of what came next."""
