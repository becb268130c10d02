"""All that is known of one player."""

from functools import lru_cache
from typing import NamedTuple

from consumers.messaging.enrolment import in_global_holdout
from consumers.models.network.outlook import describe_player, next_activations
from consumers.models.network.sdbn import Network
from consumers.players.player import Player
from consumers.store.namespace import Store
from consumers.store.players import digests_of, key_of, read_accounts
from consumers.store.regressors import read_expected
from consumers.store.snapshots import player_studies_id, read_player_studies
from schemas.answers import PlayerDetails, Risk
from schemas.network import NetworkPart, TypesPart
from schemas.times import format_time
from service.queries.game_state import GameState

_Studies = tuple[NetworkPart | None, TypesPart | None]


class FoundPlayer(NamedTuple):
    details: PlayerDetails
    risk: Risk
    stored: Player


def find_player(game_state: GameState, player_id: str) -> FoundPlayer | None:
    store = game_state.store
    [found] = read_accounts(store, [key_of(store, player_id)])
    if found is None:
        return None
    (_, digest), player = found
    details = _details(game_state, player, read_expected(store, digest))
    return FoundPlayer(details, game_state.scorer.risk(player), player)


def _details(game_state: GameState, player: Player, expected: float | None) -> PlayerDetails:
    game, rules, model = game_state.store.game, game_state.store.rules, game_state.model
    risk = game_state.scorer.risk(player, explained=False)
    own, upcoming, studies = None, [], _latest_studies(game_state.store)
    if model and model.network and game.activations:
        network = Network.from_json(model.network)
        upcoming = next_activations(game, network, studies[0], rules.state(player, player.last_seen))
        if player.sessions:
            own = describe_player(game, network, studies[1], player.sessions, _activated_in(player))
    return PlayerDetails(
        player_id=player.id,
        state=risk["state"],
        events=player.events,
        sessions=player.sessions,
        first_seen=format_time(player.first_seen),
        last_seen=risk["last_seen"],
        activations={name: format_time(at) for name, at in zip(game.activations, player.reached, strict=False) if at},
        features=dict(zip(game.all_features(), rules.features.read(player.aggregates, player.sessions), strict=True)),
        segments={name: text for name, (_, text) in zip(game.segments, player.segments, strict=True) if text},
        expected_sessions=expected if risk["state"] == "active" else None,
        pay_probability=risk["pay_probability"],
        expected_value=risk["expected_value"],
        type=own.type if own else None,
        offsets=own.offsets if own else None,
        next_activations=upcoming,
        global_holdout=in_global_holdout(game, digests_of(player)[0]),
        risk_ahead=game_state.scorer.ahead(player),
    )


def _activated_in(player: Player) -> list[int]:
    """Return what `Player.activated_in` holds, with the open sessions counted too."""
    numbered = list(enumerate(player.open, player.past.sessions + 1))
    return [
        settled or next((number for number, session in numbered if 0 < reached <= session.end), 0)
        for settled, reached in zip(player.activated_in, player.reached, strict=False)
    ]


def _latest_studies(store: Store) -> _Studies:
    return _studies(store, player_studies_id(store))


@lru_cache(maxsize=1)
def _studies(store: Store, _snapshot_id: str | None) -> _Studies:
    """Return the latest snapshot's network and player types.

    The id is only the cache's key, so that each snapshot's studies are parsed once.
    """
    studies = read_player_studies(store)
    network, types = (studies.network, studies.player_types) if studies else (None, None)
    return network if isinstance(network, NetworkPart) else None, types if isinstance(types, TypesPart) else None
