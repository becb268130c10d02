"""Per-player networks: six offsets from the game's network, each with a N(0, 1) prior.

For a player, the log-odds that a node switches on are the game's, plus

    ui nodes          ui        + milestone_to_ui · (share of milestone nodes that are on − 0.5)
    milestone nodes   milestone + ui_to_milestone · (share of ui nodes that are on − 0.5)
    technique nodes   technique + ui_to_technique · (share of ui nodes that are on − 0.5)

No offset appears in two lines, so a player is three independent problems with two parameters each.
"""

import numpy as np

from consumers.models.arrays import Floats, Ints
from consumers.models.binomial import sigmoid
from consumers.models.network.sdbn import Network
from schemas.game import Game
from schemas.network import Offsets

NAMES = tuple(Offsets.model_fields)
MOST_SESSIONS = 200
"""Later sessions are not used. Almost nothing switches on in them, and a bot must not set the cost of a study."""

_SOURCE_OF = {"ui": "milestone", "milestone": "ui", "technique": "ui"}
_PLAYERS_AT_ONCE = 1_000
_ITERATIONS = 100


def fit_offsets(game: Game, network: Network, sessions: Ints, activated_in: Ints) -> Floats:
    """Return the most probable offsets (N, 6), in the order of `NAMES`. Those that the game cannot show stay 0."""
    offsets = np.zeros((len(sessions), len(NAMES)))
    kinds = np.array([activation.kind for activation in game.activations.values()], np.str_)
    for start in range(0, len(sessions), _PLAYERS_AT_ONCE):
        chunk = slice(start, start + _PLAYERS_AT_ONCE)
        on, trials, hits = _stretches(np.minimum(sessions[chunk], MOST_SESSIONS), activated_in[chunk])
        logits = network.activation_logits(on)
        for kind, source in _SOURCE_OF.items():
            sources = on[:, :, kinds == source]
            lever = sources.mean(2) - 0.5 if sources.size else np.zeros(on.shape[:2])
            cell = player, stretch, _ = np.nonzero(trials * (kinds == kind))
            rate, slope = _newton(len(on), player, logits[cell], lever[player, stretch], trials[cell], hits[cell])
            offsets[chunk, NAMES.index(kind)], offsets[chunk, NAMES.index(f"{source}_to_{kind}")] = rate, slope
    return offsets


def name_offsets(game: Game, offsets: Floats) -> Offsets:
    """Name one player's six offsets. Those about a kind of activation that the game lacks are None."""
    kinds = {activation.kind for activation in game.activations.values()}
    named = zip(NAMES, offsets.tolist(), strict=True)
    return Offsets(**{name: value if kinds >= set(name.split("_to_")) else None for name, value in named})


def _stretches(sessions: Ints, activated_in: Ints) -> tuple[Floats, Ints, Floats]:
    """Cut each life into K + 1 stretches in which the state stays the same; some are empty.

    Gives, each as (N, K + 1, K): the state, the sessions in which each node could switch on, and whether it did.
    """
    last = sessions[:, None]
    first = np.where((activated_in > 0) & (activated_in <= last), activated_in, last + 1)
    bounds = np.hstack([np.zeros_like(last), np.minimum(np.sort(first, axis=1), last), last])[:, :, None]
    on = first[:, None, :] <= bounds[:, :-1]
    hits = first[:, None, :] == bounds[:, 1:]
    return on.astype(np.float64), np.diff(bounds, axis=1) * ~on, hits.astype(np.float64)


def _newton(players: int, player: Ints, logit: Floats, lever: Floats, trials: Ints, hits: Floats) -> Floats:
    """Fit each player's (rate, slope) in hits ~ Binomial(trials, sigmoid(logit + rate + slope·lever)), as (2, N).

    A step that could move a logit by d is scaled by log(1 + d) / d. For the logistic loss that always descends,
    so no player needs a line search.
    """

    def total(values: Floats) -> Floats:
        return np.asarray(np.bincount(player, values, players), np.float64)

    rate, slope = fitted = np.zeros((2, players))
    for _ in range(_ITERATIONS):
        chance = sigmoid(logit + rate[player] + slope[player] * lever)
        excess, curvature = trials * chance - hits, trials * chance * (1 - chance)
        by_rate, by_slope = total(excess) + rate, total(excess * lever) + slope
        a, b, c = total(curvature) + 1, total(curvature * lever), total(curvature * lever**2) + 1
        step = np.array([c * by_rate - b * by_slope, a * by_slope - b * by_rate]) / (a * c - b * b)
        reach = np.abs(step[0]) + np.abs(step[1]) / 2 + 1e-12
        fitted -= step * np.log1p(reach) / reach
        if reach.max() < 1e-4:
            break
    return fitted
