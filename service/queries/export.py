"""Every player with all that is known of them, one at a time."""

from collections.abc import Iterator

from consumers.store.players import all_players
from schemas.export import ExportedPlayer
from schemas.times import format_time
from service.queries.game_state import GameState


def exported_players(game_state: GameState) -> Iterator[ExportedPlayer]:
    """Yield every player, in no order.

    One model and one watermark score them all, and each is read as they are when their turn comes.
    """
    store, scorer = game_state.store, game_state.scorer
    game, features = store.game, list(store.game.all_features())
    for _, player in all_players(store):
        risk = scorer.risk(player, explained=False)
        yield {
            "player_id": player.id,
            "state": risk["state"],
            "risk": risk["risk"],
            "value": risk["value"],
            "lifetime_value": risk["lifetime_value"],
            "value_at_risk": risk["value_at_risk"],
            "pay_probability": risk["pay_probability"],
            "expected_value": risk["expected_value"],
            "sessions": player.sessions,
            "events": player.events,
            "first_seen": format_time(player.first_seen),
            "last_seen": risk["last_seen"],
            "as_of": risk["as_of"],
            "stale": risk["stale"],
            "young": "young" in risk,
            "segments": {name: text or None for name, (_, text) in zip(game.segments, player.segments, strict=True)},
            "activations": {
                name: format_time(at) if at else None
                for name, at in zip(game.activations, player.reached, strict=False)
            },
            "features": dict(zip(features, store.rules.features.read(player.aggregates, player.sessions), strict=True)),
        }
