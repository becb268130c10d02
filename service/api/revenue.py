"""What cohorts are worth, and the forecast of players and revenue."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from consumers.history.choice import PlayerChoice
from schemas import limits
from schemas.filters import Segment
from schemas.responses import Missing
from schemas.revenue import DEFAULT_DAYS, Forecast, LifetimeValue
from service.api.replies import CSV, Format, available, csv_reply, model_reply
from service.queries import revenue
from service.queries.game_state import GameStateCache
from service.queries.questions import Choice, download_name
from service.reports.revenue_tables import ForecastTable, LtvTable, forecast_rows, ltv_rows
from service.web.errors import errors

_TABLE = "With `format=csv`, this table of the answer is given."
Segments = Annotated[
    list[Segment],
    Query(
        default_factory=list,
        max_length=limits.FILTER_VALUES,
        description="NAME:VALUE forecasts the players whose latest value of that property is VALUE. It may repeat.",
    ),
]


def revenue_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Counts"], responses=CSV | errors(404, 422, 503))

    @router.get("/v1/ltv", response_model=LifetimeValue | Missing)
    def ltv(
        choice: Choice,
        days: revenue.Age = DEFAULT_DAYS,
        by: revenue.CohortLength = "day",
        format: Format = "json",  # noqa: A002
        table: Annotated[LtvTable, Query(description=_TABLE)] = "cohorts",
    ) -> Response:
        """Each cohort's revenue per player, so far and projected to an age, with its return on spend."""
        found = revenue.lifetime_value(states, choice, days, by)
        if format == "json":
            return model_reply(found)
        name = download_name("ltv" if table == "cohorts" else f"ltv-{table}", choice, f"{days}-days", f"by-{by}")
        return csv_reply(ltv_rows(available(found), table), name)

    @router.get("/v1/forecast", response_model=Forecast | Missing)
    def forecast(
        segment: Segments,
        format: Format = "json",  # noqa: A002
        table: Annotated[ForecastTable, Query(description=_TABLE)] = "days",
    ) -> Response:
        """The active players and the revenue of each of the next 30 days, with intervals and a track record."""
        choice = PlayerChoice(tuple(sorted(set(segment))))
        found = revenue.forecast(states, choice)
        if format == "json":
            return model_reply(found)
        name = download_name("forecast" if table == "days" else f"forecast-{table}", choice)
        return csv_reply(forecast_rows(available(found), table), name)

    return router
