"""Why a measure changed, and the retention alarms."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from schemas.explanation import Cause, ExplainedAlarms, Explanation, ValueChange
from service.api.replies import CSV, Format, csv_reply, model_reply
from service.queries.explanations import AlarmReader, FirstDays, Measure, explain_change
from service.queries.game_state import GameStateCache
from service.queries.questions import Choice, download_name
from service.reports.tables import count_rows, model_rows
from service.web.errors import errors

Table = Annotated[
    Literal["causes", "values"],
    Query(description="With `format=csv`, the causes alone, or the part of every value of every property."),
]


def explanation_routes(states: GameStateCache) -> APIRouter:
    router, alarm_reader = APIRouter(tags=["Counts"], responses=CSV | errors(413, 422, 503)), AlarmReader(states)

    @router.get("/v1/explain", response_model=Explanation)
    def explain(
        choice: Choice,
        measure: Measure = "d1",
        days: FirstDays = None,
        format: Format = "json",  # noqa: A002
        table: Table = "causes",
    ) -> Response:
        """Compares the players who began in a period with those of the period before it, and names the causes.

        The default period is the latest week whose measure is known.
        """
        found = explain_change(states, choice, measure, days)
        if format == "json":
            return model_reply(found)
        row_type, rows = (Cause, found.causes) if table == "causes" else (ValueChange, found.values)
        name = download_name("explain", choice, found.measure, table, *([f"{days}-days"] if days else []))
        return csv_reply(model_rows(row_type, rows, split=bool(choice.split) and table == "causes"), name)

    @router.get("/v1/alarms", response_model=ExplainedAlarms)
    def alarms(format: Format = "json") -> Response:  # noqa: A002
        """Lists the falls in next-day returns. An open one says whether the feed was sound, and gives its causes."""
        found = alarm_reader.read()
        if format == "json":
            return model_reply(found)
        return csv_reply(count_rows("alarms", found), "alarms")

    return router
