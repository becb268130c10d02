"""The dashboard's page of ordered funnels."""

from collections.abc import Callable
from typing import Annotated

from fastapi import APIRouter, Query, Response

from consumers.history.names import event_names
from schemas import limits
from schemas.problems import TooCostly
from service.queries.funnel import ABOUT_STEPS, Within, ask_funnel
from service.queries.game_state import GameStateCache
from service.queries.questions import Choice, Name

Steps = Annotated[list[Name], Query(default_factory=list, max_length=limits.FUNNEL_STEPS, description=ABOUT_STEPS)]
_FEWEST_FIELDS = 4


def add_funnel_page(router: APIRouter, states: GameStateCache, page: Callable[..., Response]) -> None:
    @router.get("/funnels")
    def funnels_page(step: Steps, choice: Choice, within: Within = None) -> Response:
        analytics, funnel, refusal = states.analytics, None, None
        choice.check(states.latest.store.game)
        try:
            funnel = ask_funnel(analytics, choice, step, within) if len(step) > 1 else None
        except TooCostly as error:
            refusal = str(error)
        return page(
            "funnels",
            funnel=funnel,
            refusal=refusal,
            steps=step,
            fields=min(max(len(step) + 1, _FEWEST_FIELDS), limits.FUNNEL_STEPS),
            within=within,
            events=analytics.ask(event_names),
            choice=choice,
            known=analytics.known_names(),
        )
