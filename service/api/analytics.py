"""Counts for analysts: activity, cohorts, progress and the retention alarms."""

from typing import Literal

from fastapi import APIRouter, Response

from consumers.store.alarms import read_alarm_status
from schemas.analytics import Activity, Alarms, Cohorts, Funnel
from schemas.parts import Missing, Part
from service.api.replies import CSV, Format, csv_reply
from service.queries.analytics import Segments, player_choice
from service.queries.game_state import GameStateCache
from service.reports.tables import count_rows
from service.web.errors import RequestError, errors


def analytics_routes(states: GameStateCache) -> APIRouter:
    """Every route is a plain function, so the server runs its query in a thread and not on the event loop."""
    router = APIRouter(tags=["Counts"], responses=CSV | errors(422, 503))

    @router.get("/v1/activity", response_model=Activity)
    def activity(segment: Segments, format: Format = "json") -> Response:  # noqa: A002
        """Daily, weekly and monthly players, sessions and value, for each day."""
        return _reply(states.analytics.activity(player_choice(segment)), "activity", format)

    @router.get("/v1/cohorts", response_model=Cohorts)
    def cohorts(segment: Segments, by: Literal["day", "week"] = "day", format: Format = "json") -> Response:  # noqa: A002
        """Players by their first day, and how many of them played 1, 3, 7, 14 and 30 days later."""
        return _reply(states.analytics.cohorts(player_choice(segment), by), "cohorts", format)

    @router.get("/v1/progress", response_model=Funnel | Missing, responses=errors(404))
    def progress(segment: Segments, format: Format = "json") -> Response:  # noqa: A002
        """The funnel by step: attempts, where players stop, and the walls."""
        return _reply(states.analytics.funnel(player_choice(segment)), "progress", format)

    @router.get("/v1/alarms", response_model=Alarms)
    def alarms(format: Format = "json") -> Response:  # noqa: A002
        """Falls in next-day returns, for the game and its large segments."""
        return _reply(read_alarm_status(states.latest.store), "alarms", format)

    return router


def _reply(part: Part, name: str, form: Format) -> Response:
    if form == "json":
        return Response(part.model_dump_json(), media_type="application/json")
    if isinstance(part, Missing):
        raise RequestError(404, "unavailable", part.unavailable)
    return csv_reply(count_rows(name, part), name)
