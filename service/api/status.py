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
        """Gives the counts of events, the lag, the watermark, and the state of the feed and of the model.

        Once `lag` is 0, this process's answers about players reflect every event that was acknowledged before.
        """
        return status.status(states.refresh())

    @router.get("/v1/overview")
    def overview() -> Overview:
        """Gives the totals of the dashboard's first page, such as players by state and the spread of risk."""
        return status.overview(states)

    @router.get("/v1/model")
    def models() -> Models:
        """Gives the parameters of the served models, and their track record."""
        return status.models(states.latest)

    @router.get("/v1/rejections", responses=errors(422))
    def rejections(
        limit: Annotated[int, Query(ge=1, le=10_000, description="Give at most this many.")] = 100,
    ) -> Rejections:
        """Lists the latest rejected events, with the cause and the text of each."""
        return Rejections(
            rejections=[
                Rejection(received=format_time(kept.received), code=kept.code, message=kept.message, text=kept.text)
                for kept in read_rejections(states.latest.store, limit)
            ]
        )

    return router
