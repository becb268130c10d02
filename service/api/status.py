"""The game as a whole: status, overview, models and recent rejections."""

from typing import Annotated

from fastapi import APIRouter, Query

from consumers.store.archived import read_rejections
from schemas.model import Models
from schemas.status import Overview, Rejection, Rejections, Status
from schemas.times import format_time
from service.queries import status
from service.queries.game_state import GameStateCache
from service.web.errors import errors


def status_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Service"])

    @router.get("/v1/status")
    def service_status() -> Status:
        """Once `lag` is 0, this process's answers about players reflect every event that was acknowledged before."""
        return status.status(states.refresh())

    @router.get("/v1/overview")
    def overview() -> Overview:
        return status.overview(states)

    @router.get("/v1/model")
    def models() -> Models:
        return status.models(states.latest)

    @router.get("/v1/rejections", responses=errors(422))
    def rejections(limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> Rejections:
        return Rejections(
            rejections=[
                Rejection(received=format_time(kept.received), code=kept.code, message=kept.message, text=kept.text)
                for kept in read_rejections(states.latest.store, limit)
            ]
        )

    return router
