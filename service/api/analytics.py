"""Counts for analysts: activity, cohorts and progress."""

from fastapi import APIRouter, Response

from consumers.history.choice import PlayerChoice
from schemas.analytics import Activity, Cohorts, Funnel
from schemas.parts import Missing, Part
from service.api.replies import CSV, Format, csv_reply
from service.queries.game_state import GameStateCache
from service.queries.questions import ActivityBy, Choice, CohortsBy, download_name
from service.reports.tables import count_rows
from service.web.errors import RequestError, errors


def analytics_routes(states: GameStateCache) -> APIRouter:
    """Every route is a plain function, so the server runs its query in a thread and not on the event loop."""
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

    return router


def _reply(part: Part, name: str, form: Format, choice: PlayerChoice, by: str = "day") -> Response:
    if form == "json":
        return Response(part.model_dump_json(), media_type="application/json")
    if isinstance(part, Missing):
        raise RequestError(404, "unavailable", part.unavailable)
    period = [] if by == "day" else [f"by-{by}"]
    return csv_reply(count_rows(name, part), download_name(name, choice, *period))
