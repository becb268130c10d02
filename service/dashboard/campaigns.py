"""The form for a new campaign, and what its plan would give."""

from typing import Annotated, Any, Literal

from pydantic import Field

from consumers.messaging.campaigns import preview_campaign
from schemas.campaign import CampaignPlan
from schemas.times import DAY, SECOND, Span
from service.dashboard.listing import ListForm, Listing
from service.queries.game_state import GameState


class CampaignForm(ListForm):
    holdout_percent: Annotated[int, Field(ge=1, le=99)] = 20
    window: Annotated[Span, Field(ge=SECOND)] = Field(default_factory=lambda: 7 * DAY)
    limit: Annotated[int, Field(ge=2, le=2**31)] | None = None
    overlap: Literal["exclusive", "allowed"] = "exclusive"

    def plan(self, *, scored: bool) -> CampaignPlan:
        return CampaignPlan(
            id="preview",
            holdout=self.holdout_percent / 100,
            exclusive=self.overlap == "exclusive",
            **self.model_dump(include={"window", "sort", "limit"}),
            **self.filters(scored=scored).model_dump(),
        )


def preview(game_state: GameState, form: CampaignForm, listing: Listing | None) -> dict[str, Any]:
    """Return the preview, and the plan that it is for as the page will submit it."""
    if listing is None or form.contradictions():
        return {"preview": None}
    plan = form.plan(scored=game_state.model is not None)
    foreseen = preview_campaign(game_state.store, listing.ranking, plan)
    return {"preview": foreseen, "plan": plan.model_dump(mode="json", exclude_none=True)}
