"""The retention curve: players left by session number, as observed and as each model has it."""

import numpy as np
from scipy.stats import binom

from consumers.models.arrays import Bools, Floats, Ints, Journeys
from consumers.models.binomial import sigmoid
from consumers.models.network.forward import count_first_runs, play
from consumers.models.network.sdbn import Network, quit_logit, refit
from consumers.models.network.transitions import unpack
from schemas.network import Band, CurveErrors, RetentionPart
from schemas.responses import Missing

FEWEST_PLAYERS = 15
"""Below this many players the observed curve is too rough to judge a model by."""
LONGEST_CURVE = 500

_FEWEST_DRAWN = 3
_PATHS = 10_000
_SMALLEST_SHARE = 1e-300


def study_retention(network: Network, journeys: Journeys, seed: int) -> RetentionPart | Missing:
    """Return the retention curves, after refitting `network` to these players' sessions up to their first lapse.

    The live network also learns from players who came back after a lapse. They lapse again about twice as often as
    others with as many sessions, so it describes a different curve from the one that is observed here.
    """
    return compare_retention(refit(count_first_runs(journeys), network.nodes, network), journeys, seed)


def compare_retention(network: Network, journeys: Journeys, seed: int) -> RetentionPart | Missing:
    """Return the curves that the network predicts, beside these players' own. It may have been fitted to others."""
    players, lapses = len(journeys.run), int(journeys.lapsed.sum())
    share, seen = kaplan_meier(journeys.run, journeys.lapsed, LONGEST_CURVE)
    compared = int((seen >= FEWEST_PLAYERS).sum())
    if compared < 2:
        return Missing(
            unavailable=f"The retention curve needs {FEWEST_PLAYERS} players who came back for a second session, and "
            f"there are {int((journeys.run > 1).sum())}."
        )
    length = int((seen >= _FEWEST_DRAWN).sum())
    rate = lapses / (lapses + int((journeys.run - 1).sum()))
    exponential = np.float64(1 - rate) ** np.arange(length, dtype=np.float64)
    plain, with_tenure = _survival(network, length, np.random.default_rng(seed))

    def worst_factor(model: Floats) -> float:
        ratio = np.maximum(model[:compared], _SMALLEST_SHARE) / share[:compared]
        return float(np.maximum(ratio, 1 / ratio).max())

    return RetentionPart(
        players=players,
        sessions=list(range(1, length + 1)),
        observed=(players * share[:length]).tolist(),
        seen=seen[:length].tolist(),
        exponential=(players * exponential).tolist(),
        quit_rate=rate,
        sdbn=_band(players, plain),
        sdbn_with_tenure=_band(players, with_tenure),
        worst_factor=CurveErrors(
            through_session=compared,
            exponential=worst_factor(exponential),
            sdbn=worst_factor(plain),
            sdbn_with_tenure=worst_factor(with_tenure),
        ),
    )


def kaplan_meier(run: Ints, lapsed: Bools, longest: int) -> tuple[Floats, Ints]:
    """Return the Kaplan–Meier share of players who reach each session 1, 2, …, and how many were seen to."""
    length = min(int(run.max(initial=0)), longest)
    seen = len(run) - np.searchsorted(np.sort(run), np.arange(1, length + 1))
    # Someone censored after a session says nothing of what follows it, so only lapses and returns are at risk.
    lapses = np.bincount(run[lapsed & (run < length)] - 1, minlength=length)[: length - 1]
    return np.concatenate([[1.0], np.cumprod(seen[1:] / (seen[1:] + lapses))])[:length], seen


def _survival(network: Network, length: int, rng: np.random.Generator) -> Floats:
    """Return the share (2, length) who reach each session, by the plain fit of quit and by the fit with tenure.

    Simulated players never quit; each carries the probability of having stayed so far. That has the same mean as
    letting them drop out, and keeps all of them in the tail, where the curve is thinnest.
    """
    paths = play(network, np.full(_PATHS, length), rng, restlessness=-np.inf).activated_in
    first, bits = np.where(paths > 0, paths, length + 1), 1 << np.arange(network.nodes)
    staying, shares = np.ones((2, _PATHS)), np.empty((2, length))
    for session in range(1, length + 1):
        shares[:, session - 1] = staying.mean(1)
        state = (first <= session) @ bits
        staying[0] *= sigmoid(-network.quit[0] - unpack(state, network.nodes) @ network.quit[1:])
        staying[1] *= sigmoid(-quit_logit(network.quit_with_tenure, state, session))
    return shares


def _band(players: int, share: Floats) -> Band:
    """Return the mean and the quartiles of the number of players left, which is binomial."""
    q25, q75 = binom.ppf([[0.25], [0.75]], players, np.where(share < 1e-12, 0, share))
    return Band(mean=(players * share).tolist(), q25=q25.tolist(), q75=q75.tolist())
