"""Counts for analysts: activity, cohorts, progress and ordered funnels."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from consumers.history.choice import PlayerChoice
from schemas import limits
from schemas.analytics import Activity, Cohorts, Funnel
from schemas.funnel import EventFunnel, EventFunnelStep
from schemas.responses import Missing, ResponseModel
from service.api.replies import CSV, Format, available, csv_reply, model_reply
from service.queries.funnel import ABOUT_STEPS, Within, ask_funnel
from service.queries.game_state import GameStateCache
from service.queries.questions import ActivityBy, Choice, CohortsBy, Name, download_name
from service.reports.tables import count_rows, model_rows
from service.web.errors import errors

Steps = Annotated[list[Name], Query(min_length=1, max_length=limits.FUNNEL_STEPS, description=ABOUT_STEPS)]


def analytics_routes(states: GameStateCache) -> APIRouter:
    """Make the routes of the analysts' counts.

    Every route is a plain function, so the server runs its query in a thread and not on the event loop.
    """
    router = APIRouter(tags=["Counts"], responses=CSV | errors(413, 422, 503))

    @router.get("/v1/activity", response_model=Activity)
    def activity(choice: Choice, by: ActivityBy = "day", format: Format = "json") -> Response:  # noqa: A002
        """Distinct and new players, sessions and revenue for each day, week or month, and for the whole period."""
        return _reply(states.analytics.activity(choice, by), "activity", format, choice, by)

    @router.get("/v1/cohorts", response_model=Cohorts)
    def cohorts(choice: Choice, by: CohortsBy = "day", format: Format = "json") -> Response:  # noqa: A002
        """Players by their first day, and how many of them played 1, 3, 7, 14 and 30 days later."""
        return _reply(states.analytics.cohorts(choice, by), "cohorts", format, choice, by)

    @router.get("/v1/progress", response_model=Funnel | Missing, responses=errors(404))
    def progress(choice: Choice, format: Format = "json") -> Response:  # noqa: A002
        """The players at each level or step of `[progress]`: their attempts, where they stop, and the walls."""
        return _reply(states.analytics.funnel(choice), "progress", format, choice)

    @router.get("/v1/funnel", response_model=EventFunnel)
    def event_funnel(step: Steps, choice: Choice, within: Within = None, format: Format = "json") -> Response:  # noqa: A002
        """How many players did each of these events after all the earlier ones, in order, and how long it took."""
        funnel = ask_funnel(states.analytics, choice, step, within)
        if format == "json":
            return model_reply(funnel)
        asked = [*step, *([f"within-{funnel.within}"] if funnel.within else [])]
        return csv_reply(
            model_rows(EventFunnelStep, funnel.steps, split=bool(choice.split)), download_name("funnel", choice, *asked)
        )

    return router


def _reply(part: ResponseModel, name: str, form: Format, choice: PlayerChoice, by: str = "day") -> Response:
    if form == "json":
        return model_reply(part)
    period = [] if by == "day" else [f"by-{by}"]
    return csv_reply(count_rows(name, available(part)), download_name(name, choice, *period))
