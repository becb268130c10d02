"""Churn risk: of one player, and of many."""

from collections.abc import Callable, Coroutine
from typing import Any

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute

from consumers.store.players import is_excluded, key_of, read_accounts, read_player
from schemas.answers import Risk, RiskQuery, Risks
from schemas.horizon import ABOUT_HORIZON, check_horizon, read_horizon
from service.api.replies import json_reply
from service.queries.game_state import GameStateCache
from service.web.errors import errors, unknown_player

_PARAMETERS = {
    "parameters": [
        {"name": "player_id", "in": "path", "required": True, "schema": {"type": "string"}},
        {
            "name": "horizon",
            "in": "query",
            "description": ABOUT_HORIZON,
            "schema": {"type": "string"},
            "example": "30d",
        },
    ]
}


class _BareRoute(APIRoute):
    """Its endpoint takes the request itself, which spares the busiest route FastAPI's handling of parameters."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        return self.endpoint


def risk_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Risk"])

    async def player_risk(request: Request) -> Response:
        """Gives a player's risk with its reasons, as of the watermark or their last event, whichever is later."""
        game_state, player_id = states.latest, request.path_params["player_id"]
        asked = request.query_params.get("horizon") if request.scope["query_string"] else None
        horizon = 0 if asked is None else read_horizon(game_state.store.game, asked)
        player = await read_player(game_state.store, player_id)
        if player is None:
            raise unknown_player(player_id, await to_thread.run_sync(is_excluded, game_state.store, player_id))
        return json_reply(game_state.scorer.risk(player, horizon=horizon))

    router.add_api_route(
        "/v1/risk/{player_id:anything}",
        player_risk,
        response_model=Risk,
        responses=errors(404, 422),
        openapi_extra=_PARAMETERS,
        route_class_override=_BareRoute,
    )

    @router.post("/v1/risk", response_model=Risks, responses=errors(400, 413, 422))
    def many_risks(query: RiskQuery) -> Response:
        """Gives the risk of each known player, in the order asked. A guest's id is answered with their account."""
        game_state, ids = states.latest, list(dict.fromkeys(map(str, query.player_ids)))
        horizon = check_horizon(game_state.store.game, query.horizon)
        found = read_accounts(game_state.store, [key_of(game_state.store, each) for each in ids])
        players = [each[1] if each else None for each in found]
        unknown = [player_id for player_id, player in zip(ids, players, strict=True) if player is None]
        answers = [game_state.scorer.risk(each, horizon=horizon) for each in players if each]
        return json_reply({"players": answers, "unknown": unknown})

    return router
