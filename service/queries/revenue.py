"""The value of cohorts and the forecast, as the API and the Revenue page ask for them."""

from typing import Annotated

from fastapi import Query

from consumers.history import revenue
from consumers.history.choice import PlayerChoice
from consumers.history.spend import spend_version
from schemas.limits import COHORT_DAYS
from schemas.responses import Missing
from schemas.revenue import Forecast, LifetimeValue
from service.queries.game_state import GameStateCache

Age = Annotated[
    int,
    Query(
        ge=1,
        le=COHORT_DAYS,
        description="Revenue is counted, and projected, over this many of each player's days, from their first.",
    ),
]
CohortLength = Annotated[revenue.By, Query(description="A cohort is those who began in one day, week or month.")]


def lifetime_value(states: GameStateCache, choice: PlayerChoice, days: int, by: revenue.By) -> LifetimeValue | Missing:
    return states.analytics.ask(revenue.lifetime_value, choice, days, by, spend_version(states.system.archive))


def forecast(states: GameStateCache, choice: PlayerChoice) -> Forecast | Missing:
    return states.analytics.ask(revenue.forecast, PlayerChoice(choice.segments))


def overview(states: GameStateCache, choice: PlayerChoice, days: int | None, by: revenue.By) -> revenue.Overview:
    return states.analytics.ask(revenue.overview, choice, days, by, spend_version(states.system.archive))
