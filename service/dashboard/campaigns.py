"""The form for a new campaign, and what its plan would give."""

from typing import Annotated, Literal

from pydantic import Field

from consumers.messaging.campaigns import preview_campaign
from schemas.campaign import CampaignPlan, CampaignPreview
from schemas.times import DAY, SECOND, Span
from service.dashboard.listing import ListForm, Listing
from service.queries.game_state import GameState


class CampaignForm(ListForm):
    holdout_percent: Annotated[int, Field(ge=1, le=99)] = 20
    window: Annotated[Span, Field(ge=SECOND)] = Field(default_factory=lambda: 7 * DAY)
    limit: Annotated[int, Field(ge=2, le=2**31)] | None = None
    overlap: Literal["exclusive", "allowed"] = "exclusive"


def preview(game_state: GameState, form: CampaignForm, listing: Listing) -> CampaignPreview:
    plan = CampaignPlan(
        id="preview",
        holdout=form.holdout_percent / 100,
        exclusive=form.overlap == "exclusive",
        **form.model_dump(include={"window", "sort", "limit"}),
        **listing.filters.model_dump(),
    )
    return preview_campaign(game_state.store, listing.ranking, plan)
