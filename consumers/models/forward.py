"""Run an activation network forward, to see the players that it describes. N players, K nodes."""

import numpy as np

from consumers.models.binomial import sigmoid
from consumers.models.cohort import Floats, Ints, Journeys
from consumers.models.sdbn import Network, quit_logit


def play(
    network: Network,
    limits: Ints,
    rng: np.random.Generator,
    *,
    aptitude: Floats | float = 0.0,
    restlessness: Floats | float = 0.0,
) -> Journeys:
    """Each player plays until they quit, or is censored after `limits` (N,) sessions.

    `aptitude` (N, K) is added to a player's log-odds of activating, and `restlessness` (N,) to those of quitting:
    with -inf, everyone reaches their limit.
    """
    players, bits = len(limits), 1 << np.arange(network.nodes)
    aptitude = np.broadcast_to(aptitude, (players, network.nodes))
    restlessness = np.broadcast_to(restlessness, players)
    activated_in = np.zeros((players, network.nodes), np.int64)
    sessions, lapsed = np.zeros(players, np.int64), np.zeros(players, np.bool_)
    playing, session = np.arange(players), 0
    while len(playing):
        session += 1
        first = activated_in[playing]
        chance = sigmoid(network.activation_logits((first > 0).astype(np.float64)) + aptitude[playing])
        first[(first == 0) & (rng.random(chance.shape) < chance)] = session
        logit = quit_logit(network.quit_with_tenure, (first > 0) @ bits, session) + restlessness[playing]
        quits = rng.random(len(playing)) < sigmoid(logit)
        activated_in[playing], sessions[playing], lapsed[playing] = first, session, quits
        playing = playing[~quits & (limits[playing] > session)]
    return Journeys(sessions, activated_in, sessions, lapsed)
