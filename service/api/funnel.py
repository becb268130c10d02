"""Ordered funnels over any events."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from schemas import limits
from schemas.funnel import EventFunnel, EventFunnelStep
from service.api.replies import CSV, Format, csv_reply
from service.queries.funnel import ABOUT_STEPS, Within, ask_funnel
from service.queries.game_state import GameStateCache
from service.queries.questions import Choice, Name, download_name
from service.reports.tables import model_rows
from service.web.errors import errors

Steps = Annotated[list[Name], Query(min_length=1, max_length=limits.FUNNEL_STEPS, description=ABOUT_STEPS)]


def funnel_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Counts"], responses=CSV | errors(413, 422, 503))

    @router.get("/v1/funnel", response_model=EventFunnel)
    def event_funnel(step: Steps, choice: Choice, within: Within = None, format: Format = "json") -> Response:  # noqa: A002
        """How many players did each of these events after all the earlier ones, in order, and how long it took."""
        funnel = ask_funnel(states.analytics, choice, step, within)
        if format == "json":
            return Response(funnel.model_dump_json(), media_type="application/json")
        asked = [*step, *([f"within-{funnel.within}"] if funnel.within else [])]
        return csv_reply(
            model_rows(EventFunnelStep, funnel.steps, split=bool(choice.split)), download_name("funnel", choice, *asked)
        )

    return router
