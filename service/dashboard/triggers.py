"""The dashboard's pages of triggers. Their forms call the API, which asks for the admin key."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from consumers.messaging.destinations.settings import DestinationSettings
from consumers.store.experiments import read_results
from consumers.store.ranking import read_ranking
from schemas.filters import Sort
from schemas.times import DAY, Span
from schemas.trigger import TriggerRules
from service.dashboard.experiment_form import ExperimentForm, confirmed, read_variants
from service.dashboard.listing import Percent
from service.queries import triggers
from service.queries.game_state import GameState, GameStateCache

_TimeOfDay = Annotated[str, Field(pattern=r"^([01][0-9]|2[0-3]):[0-5][0-9]$")]


class TriggerForm(ExperimentForm):
    min_percent: Percent = 60
    holdout_percent: Annotated[int, Field(ge=0, le=99)] = 10
    cooldown: Span = Field(default_factory=lambda: 14 * DAY)
    max_per_day: Annotated[int, Field(ge=1, le=2**31)] | None = None
    first: Sort = "value_at_risk"
    """Who enters first when `max_per_day` leaves no room for all."""
    hours: Literal["limited", "any"] = "limited"
    send_from: _TimeOfDay = "09:00"
    send_until: _TimeOfDay = "21:00"
    timezone_property: Annotated[str, Field(max_length=400)] | None = None

    def contradiction(self, game_state: GameState) -> str | None:
        if self.hours == "limited" and self.send_from == self.send_until:
            return "The sending hours start and end at the same time. To send around the clock, choose “At any hour”."
        return super().contradiction(game_state)

    def rules(self) -> TriggerRules:
        limited = self.hours == "limited"
        return TriggerRules(
            holdout=self.holdout_percent / 100,
            sort=self.first,
            variants=read_variants(self.variants),
            send_between=(self.send_from, self.send_until) if limited else None,
            timezone_property=self.timezone_property if limited else None,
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
        """All triggers and destinations, and a form that previews and starts a new trigger."""
        game_state = states.latest
        ranking = read_ranking(game_state.store)
        ready = destinations.addresses and ranking and ranking.model
        refusal, preview, submitted = query.contradiction(game_state), None, None
        if ready and not refusal:
            rules = query.rules()
            preview = triggers.preview(game_state, rules)
            submitted = confirmed(rules, preview)
        return page(
            "triggers",
            422 if refusal else 200,
            refusal=refusal,
            query=query,
            ranking=ranking,
            ready=ready,
            preview=preview,
            plan=submitted,
            triggers=triggers.all_triggers(game_state),
            destinations=triggers.all_destinations(game_state.store, destinations),
        )

    @router.get("/triggers/{trigger_id}", responses=unknown)
    def trigger_page(trigger_id: str) -> Response:
        """A trigger's plan, results and latest messages."""
        game_state = states.latest
        found = triggers.find_trigger(game_state.store, trigger_id)
        results = read_results(game_state.store, found)
        return page("trigger", trigger=triggers.describe_trigger(game_state, found), results=results)
