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
from service.web.errors import errors


class ValueQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal["json", "csv"] = Field("json", description="As CSV, the answer is the track record's periods.")


def player_value_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Risk"])

    @router.get("/v1/value", response_model=PlayerValue, responses=CSV | errors(422))
    def predicted_value(query: Annotated[ValueQuery, Query()]) -> PlayerValue | Response:
        """What the present players are expected to spend in the next 30 days, and how earlier predictions came true."""
        found = player_value(states.latest)
        if found is None:
            raise BadInput("Players have no value. Add [value] to game.toml, and run `onemore rebuild`.")
        if query.format == "json":
            return found
        periods = [] if isinstance(found.track_record, Missing) else found.track_record.periods
        rows = [list(SpendingPeriod.model_fields), *([cell for _, cell in each] for each in periods)]
        return csv_reply(iter(rows), "value-track-record")

    return router
