"""Predicted value for the game as a whole. Each player's own is in their risk answer."""

from fastapi import APIRouter, Response

from schemas.player_value import PlayerValue, SpendingPeriod
from schemas.responses import Missing
from service.api.replies import CSV, Format, csv_reply
from service.queries.game_state import GameStateCache
from service.queries.player_value import player_value
from service.reports.tables import model_rows
from service.web.errors import RequestError, errors

_NO_VALUE = "This game has no revenue figures. Add [value] to game.toml, and run `onemore rebuild`."


def player_value_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Risk"])

    @router.get("/v1/value", response_model=PlayerValue | Missing, responses=CSV | errors(404, 422))
    def predicted_value(format: Format = "json") -> PlayerValue | Missing | Response:  # noqa: A002
        """Gives what the present players should spend in the next 30 days, and how earlier predictions came true.

        As CSV, the answer is the track record's periods.
        """
        found = player_value(states.latest)
        if format == "json":
            return found or Missing(unavailable=_NO_VALUE)
        if found is None:
            raise RequestError(404, "unavailable", _NO_VALUE)
        periods = [] if isinstance(found.track_record, Missing) else found.track_record.periods
        return csv_reply(model_rows(SpendingPeriod, periods, split=False), "value-track-record")

    return router
