"""The slow part of a snapshot: the studies that fit models to a sample.

Each function takes and returns plain data, so it can run in another process. Each also imports its libraries itself,
since they take seconds to load and the calling process may never need them.
"""

from typing import NamedTuple

from threadpoolctl import threadpool_limits

from consumers.models.arrays import FeatureRows, Journeys
from consumers.models.network.sdbn import Transitions, refit
from schemas.game import Game
from schemas.impact import ModePart
from schemas.network import NetworkPart, RetentionPart, TypesPart
from schemas.responses import Missing
from schemas.snapshot import Impacts

_SEED = 0


class FeatureStudies(NamedTuple):
    """The parts of a snapshot that study features."""

    impact: Impacts
    win_ratio: Missing | dict[str, ModePart | Missing]


class NetworkStudies(NamedTuple):
    """The parts of a snapshot that study activations."""

    network: NetworkPart | Missing
    retention: RetentionPart | Missing
    player_types: TypesPart | Missing


def load_libraries() -> None:
    """Import what the studies need, for a process that has time to spare before its first."""
    import consumers.models.impact.study
    import consumers.models.network.player_types  # noqa: F401


def study_features(game: Game, early: FeatureRows, lifetime: FeatureRows) -> FeatureStudies:
    """Study how early and lifetime features, and win ratios, relate to the number of sessions."""
    from consumers.models.impact.study import study_impact
    from consumers.models.impact.win_ratio import study_win_ratio

    with threadpool_limits(1):  # This leaves the other cores to events and queries.
        impact = Impacts(
            early=study_impact(game, early, "early", _SEED), lifetime=study_impact(game, lifetime, "lifetime", _SEED)
        )
        return FeatureStudies(impact, study_win_ratio(game, early, lifetime, _SEED))


def study_journeys(game: Game, transitions: Transitions, journeys: Journeys) -> NetworkStudies:
    """Fit the activation network, and derive its influences, its retention curve and the player types."""
    from consumers.models.network.influence import study_network
    from consumers.models.network.player_types import study_types
    from consumers.models.network.retention import study_retention

    with threadpool_limits(1):
        network = refit(transitions, len(game.activations))
        return NetworkStudies(
            study_network(game, transitions),
            study_retention(network, journeys, _SEED),
            study_types(game, network, journeys, _SEED),
        )
