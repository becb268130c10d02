"""Simulates players' journeys from a network, and turns journeys back into counts. There are N players and K nodes."""

import numpy as np

from consumers.models.arrays import Floats, Ints, Journeys
from consumers.models.binomial import sigmoid
from consumers.models.network.sdbn import CENSORED, FOLDS, QUIT, RETURNED, Network, Transitions, quit_logit

_SESSIONS_AT_ONCE = 250_000


def play(
    network: Network,
    limits: Ints,
    rng: np.random.Generator,
    *,
    aptitude: Floats | float = 0.0,
    restlessness: Floats | float = 0.0,
) -> Journeys:
    """Simulate players, each of whom plays until they quit or is censored after `limits` (N,) sessions.

    `aptitude` (N, K) is added to a player's log-odds of activating, and `restlessness` (N,) to those of quitting: with
    -inf, everyone reaches their limit.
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


def count_first_runs(journeys: Journeys) -> Transitions:
    """Count each player's sessions up to their first lapse. A player's fold follows from their row."""
    batches = np.array_split(np.arange(len(journeys.run)), 1 + journeys.run.sum() // _SESSIONS_AT_ONCE)
    return Transitions.total(_count(journeys, players) for players in batches)


def _count(journeys: Journeys, players: Ints) -> Transitions:
    # A player whose last settled session ended in a return is known to have played one more than has settled.
    run = np.minimum(journeys.run[players], journeys.sessions[players])
    player = np.repeat(players, run)
    session = 1 + np.arange(len(player)) - np.repeat(run.cumsum() - run, run)
    before, after = np.zeros_like(player), np.zeros_like(player)
    for node, column in enumerate(journeys.activated_in.T):
        first = column[player]
        before |= ((first > 0) & (first < session)) << node
        after |= ((first > 0) & (first <= session)) << node
    outcome = np.where(session < journeys.run[player], RETURNED, np.where(journeys.lapsed[player], QUIT, CENSORED))
    return Transitions.count(before, after, session, player % FOLDS, outcome)
