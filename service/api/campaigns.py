"""Campaigns: making one, fetching a group to contact, and reading the result."""

from contextlib import suppress

from fastapi import APIRouter, Response

from consumers.jobs.campaigns import follows, measure, preview_campaign, start_campaign
from consumers.store.campaigns import TooManyCampaigns, campaign_ids, delete_campaign, list_campaigns, read_campaign
from schemas.campaign import Campaign, CampaignPlan, CampaignPreview, Campaigns, Group, Members
from schemas.problems import Unavailable
from service.api.members import members_reply
from service.api.replies import PLAYERS, REPLAYED, PlayersFormat, refuse_lookalike
from service.queries.campaigns import find_campaign, ranking_for
from service.queries.game_state import GameStateCache
from service.web.errors import RequestError, errors

_MEASURED_ON_REQUEST = 10_000
"""A larger campaign's result comes from the trainer."""


def campaign_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Campaigns"])

    @router.get("/v1/campaigns")
    def all_campaigns() -> Campaigns:
        return Campaigns(campaigns=list_campaigns(states.latest.store))

    @router.post("/v1/campaigns", responses=errors(400, 409, 413, 422))
    def make_campaign(plan: CampaignPlan, response: Response) -> Campaign:
        """Freezes those who pass the filters, and holds out some. The same plan again gives the same campaign.

        It needs the campaign key or the admin key.
        """
        game_state = states.latest
        store = game_state.store
        if campaign := read_campaign(store, plan.id):
            response.headers.update(REPLAYED)
        else:
            refuse_lookalike("campaign", plan.id, campaign_ids(store))
            try:
                campaign = start_campaign(store, ranking_for(game_state, plan), plan)
            except TooManyCampaigns as full:
                raise RequestError(409, "too_many_campaigns", str(full)) from None
        if not follows(campaign, plan):
            raise RequestError(
                409, "campaign_exists", f"The campaign {plan.id} exists with another plan. Choose a new id."
            )
        return campaign

    @router.post("/v1/campaigns/preview", responses=errors(400, 409, 413, 422))
    def try_campaign(plan: CampaignPlan) -> CampaignPreview:
        """The groups' sizes, the overlap and the lift that this plan could detect. Nothing is made."""
        game_state = states.latest
        return preview_campaign(game_state.store, ranking_for(game_state, plan), plan)

    @router.get("/v1/campaigns/{campaign_id}", responses=errors(404, 422))
    def one_campaign(campaign_id: str) -> Campaign:
        store = states.latest.store
        campaign = find_campaign(store, campaign_id)
        if campaign.treated.players + campaign.holdout.players <= _MEASURED_ON_REQUEST:
            with suppress(Unavailable):  # A full Redis cannot store a measurement, so the last one is served.
                return measure(store, campaign)
        return campaign

    @router.delete("/v1/campaigns/{campaign_id}", status_code=204, responses=errors(404, 422))
    def remove_campaign(campaign_id: str) -> None:
        """With its groups and its result. Its players are free to enter others."""
        store = states.latest.store
        delete_campaign(store, find_campaign(store, campaign_id).id)

    @router.get("/v1/campaigns/{campaign_id}/players", response_model=Members, responses=PLAYERS | errors(404, 422))
    def campaign_players(
        campaign_id: str,
        group: Group = "treated",
        format: PlayersFormat = "json",  # noqa: A002
    ) -> Response:
        """In the plan's order, each as they were at entry. Contact the treated group only."""
        store = states.latest.store
        return members_reply(store, find_campaign(store, campaign_id).id, group, format)

    return router
