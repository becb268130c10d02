"""The dashboard's pages of triggers. Their forms call the API, which asks for the admin key."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import Field

from consumers.messaging.destinations.settings import DestinationSettings
from consumers.store.experiments import read_results
from consumers.store.ranking import read_ranking
from schemas.times import DAY, SECOND, Span
from schemas.trigger import TriggerRules
from service.dashboard.listing import ListForm, Percent
from service.queries import triggers
from service.queries.game_state import GameStateCache


class TriggerForm(ListForm):
    min_percent: Percent = 60
    holdout_percent: Annotated[int, Field(ge=0, le=99)] = 10
    window: Annotated[Span, Field(ge=SECOND)] = Field(default_factory=lambda: 7 * DAY)
    cooldown: Span = Field(default_factory=lambda: 14 * DAY)
    max_per_day: Annotated[int, Field(ge=1, le=2**31)] | None = None

    def rules(self) -> TriggerRules:
        return TriggerRules(
            holdout=self.holdout_percent / 100,
            **self.model_dump(include={"window", "cooldown", "max_per_day"}),
            **self.filters(scored=True).model_dump(),
        )


def add_trigger_pages(
    router: APIRouter,
    states: GameStateCache,
    destinations: DestinationSettings,
    page: Callable[..., Response],
    unknown: dict[int | str, dict[str, Any]],
) -> None:
    @router.get("/triggers")
    def triggers_page(query: Annotated[TriggerForm, Query()]) -> Response:
        game_state = states.latest
        ranking = read_ranking(game_state.store)
        ready = destinations.addresses and ranking and ranking.model
        refusal = query.contradiction(game_state)
        rules = query.rules() if ready and not refusal else None
        return page(
            "triggers",
            422 if refusal else 200,
            refusal=refusal,
            query=query,
            ranking=ranking,
            ready=ready,
            preview=rules and triggers.preview(game_state, rules),
            plan=rules and rules.model_dump(mode="json", exclude_none=True),
            triggers=triggers.all_triggers(game_state),
            destinations=triggers.all_destinations(game_state.store, destinations),
        )

    @router.get("/triggers/{trigger_id}", responses=unknown)
    def trigger_page(trigger_id: str) -> Response:
        game_state = states.latest
        found = triggers.find_trigger(game_state.store, trigger_id)
        results = read_results(game_state.store, found)
        return page("trigger", trigger=triggers.describe_trigger(game_state, found), results=results)
