"""The dashboard's pages of campaigns. The form submits the plan that its preview was drawn for."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from consumers.messaging.campaigns import preview_campaign
from consumers.store.experiments import list_campaigns, read_campaign
from consumers.store.ranking import read_ranking
from schemas.campaign import CampaignPlan
from schemas.filters import check_filters
from service.dashboard.experiment_form import ExperimentForm, confirmed, read_variants
from service.queries.game_state import GameStateCache
from service.web.errors import RequestError


class CampaignForm(ExperimentForm):
    holdout_percent: Annotated[int, Field(ge=1, le=99)] = 20
    limit: Annotated[int, Field(ge=2, le=2**31)] | None = None
    overlap: Literal["exclusive", "allowed"] = "exclusive"

    def plan(self, *, scored: bool) -> CampaignPlan:
        return CampaignPlan(
            id="preview",
            holdout=self.holdout_percent / 100,
            exclusive=self.overlap == "exclusive",
            variants=read_variants(self.variants),
            **self.model_dump(include={"window", "sort", "limit"}),
            **self.filters(scored=scored).model_dump(),
        )


def add_campaign_pages(
    router: APIRouter,
    states: GameStateCache,
    page: Callable[..., Response],
    unknown: dict[int | str, dict[str, Any]],
) -> None:
    @router.get("/campaigns")
    def campaigns_page(query: Annotated[CampaignForm, Query()]) -> Response:
        """All campaigns, and a form that previews and makes a new one."""
        game_state = states.latest
        store, refusal = game_state.store, query.contradiction(game_state)
        ranking, preview, submitted = read_ranking(store), None, None
        if ranking and not refusal:
            plan = query.plan(scored=game_state.model is not None)
            check_filters(store.game, plan, plan.sort)
            preview = preview_campaign(store, ranking, plan)
            submitted = confirmed(plan, preview)
        return page(
            "campaigns",
            422 if refusal else 200,
            query=query,
            ranking=ranking,
            refusal=refusal,
            preview=preview,
            plan=submitted,
            campaigns=list_campaigns(store),
        )

    @router.get("/campaigns/{campaign_id}", responses=unknown)
    def campaign_page(campaign_id: str) -> Response:
        """A campaign's groups and the trainer's latest result, since measuring it anew would read every member."""
        if campaign := read_campaign(states.latest.store, campaign_id):
            return page("campaign", campaign=campaign)
        raise RequestError(
            404, "unknown_campaign", "There is no campaign with this name. The Campaigns page lists them."
        )
