"""What the activation network says about one player. Light enough to call for each request."""

from collections.abc import Sequence

import numpy as np

from consumers.models.arrays import Ints
from consumers.models.binomial import sigmoid
from consumers.models.network.offsets import fit_offsets, name_offsets
from consumers.models.network.sdbn import Network
from consumers.models.network.transitions import unpack
from schemas.game import Game
from schemas.network import QUIT_NODE, NetworkPart, NextActivation, PlayerNetwork, PlayerType, TypeOfPlayer, TypesPart


def describe_player(
    game: Game, network: Network, types: TypesPart | None, sessions: int, activated_in: Sequence[int] | Ints
) -> PlayerNetwork:
    """Return a player's offsets and nearest type. `activated_in` (K,) is as in `Journeys`."""
    fitted = fit_offsets(game, network, np.array([sessions]), np.array([activated_in], np.int64))
    offsets = name_offsets(game, fitted[0])
    if types is None:
        return PlayerNetwork(offsets=offsets, type=None)

    def distance(other: PlayerType) -> float:
        pairs = zip(vars(offsets).values(), vars(other.offsets).values(), strict=True)
        return float(sum((own - centre) ** 2 for own, centre in pairs if own is not None and centre is not None))

    nearest = min(types.types, key=distance)
    provisional = sessions < types.min_sessions
    return PlayerNetwork(
        offsets=offsets,
        type=TypeOfPlayer(id=nearest.id, name=nearest.name, distinct=types.distinct, provisional=provisional),
    )


def next_activations(game: Game, network: Network, part: NetworkPart | None, state: int) -> list[NextActivation]:
    """Return the activations that are off in the bit mask `state`, with the likeliest to switch on first."""
    on = unpack(state, network.nodes)
    chances = sigmoid(network.activation_logits(on))
    staying = part and {e.source for e in part.edges if e.target == QUIT_NODE and e.found and e.weight < 0}
    upcoming = [
        NextActivation(
            name=name,
            kind=activation.kind,
            probability=chances[node],
            quit_weight=network.quit_with_tenure[1 + node],
            associated_with_staying=None if staying is None else name in staying,
        )
        for node, (name, activation) in enumerate(game.activations.items())
        if not on[node]
    ]
    return sorted(upcoming, key=lambda activation: -activation.probability)
