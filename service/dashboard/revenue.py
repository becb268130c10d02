"""The Revenue page: the next 30 days, what cohorts are worth, and whether spend pays back."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Response

from schemas.limits import COHORT_DAYS
from service.queries import revenue
from service.queries.game_state import GameStateCache
from service.queries.player_value import player_value
from service.queries.questions import Choice

Age = Annotated[
    int | None,
    Query(ge=1, le=COHORT_DAYS, description="The age that value is projected to. The default is 90 days, if in reach."),
]


def add_revenue_page(router: APIRouter, states: GameStateCache, page: Callable[..., Response]) -> None:
    @router.get("/revenue")
    def revenue_page(choice: Choice, days: Age = None, by: revenue.CohortLength = "week") -> Response:
        found = revenue.overview(states, choice, days, by)
        predicted, known = player_value(states.latest), states.analytics.known_names()
        return page("revenue", found=found, predicted=predicted, choice=choice, days=days, by=by, known=known)
