"""The comparison of a test's arms, or of versions."""

from fastapi import APIRouter, Response

from schemas.comparisons import GroupComparisons
from schemas.responses import Missing
from service.api.replies import CSV, Format, available, csv_reply, model_reply
from service.queries.analytics import Baselines
from service.queries.game_state import GameStateCache
from service.reports.tables import count_rows
from service.web.errors import errors


def comparison_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Counts"], responses=CSV | errors(404, 422, 503))

    @router.get("/v1/comparisons", response_model=GroupComparisons | Missing)
    def comparisons(baseline: Baselines, format: Format = "json") -> Response:  # noqa: A002
        """Compares the arms of each A/B test, or versions, with a baseline, from each player's first exposure.

        `comparisons` has a row for each group and measure, and `groups` says in words what was found.
        """
        found = states.analytics.comparisons(baseline)
        if format == "json":
            return model_reply(found)
        return csv_reply(count_rows("comparisons", available(found)), "comparisons")

    return router
