"""Predicted value for the game as a whole. Each player's own is in their risk answer."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from schemas.parts import Missing
from schemas.player_value import PlayerValue, SpendingPeriod
from schemas.problems import BadInput
from service.api.replies import CSV, csv_reply
from service.queries.game_state import GameStateCache
from service.queries.player_value import player_value
from service.reports.tables import model_rows
from service.web.errors import errors


class ValueQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal["json", "csv"] = Field("json", description="As CSV, the answer is the track record's periods.")


def player_value_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Risk"])

    @router.get("/v1/value", response_model=PlayerValue, responses=CSV | errors(422))
    def predicted_value(query: Annotated[ValueQuery, Query()]) -> PlayerValue | Response:
        """Gives what the present players should spend in the next 30 days, and how earlier predictions came true."""
        found = player_value(states.latest)
        if found is None:
            raise BadInput("Players have no value. Add [value] to game.toml, and run `onemore rebuild`.")
        if query.format == "json":
            return found
        periods = [] if isinstance(found.track_record, Missing) else found.track_record.periods
        return csv_reply(model_rows(SpendingPeriod, periods, split=False), "value-track-record")

    return router
