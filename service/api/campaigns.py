"""Campaigns: making one, fetching a group to contact, and reading the result."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Response

from consumers.messaging.campaigns import TooManyCampaigns, follows, preview_campaign, start_campaign
from consumers.messaging.confirmation import NotConfirmed
from consumers.messaging.enrolment import delete_experiment
from consumers.messaging.results import measure
from consumers.store.experiments import campaign_ids, list_campaigns, read_campaign
from consumers.store.players import is_excluded, key_of, read_accounts
from consumers.store.totals import read_totals
from schemas.campaign import Campaign, CampaignPlan, CampaignPreview, CampaignRequest, Campaigns, Members
from schemas.errors import Unavailable
from schemas.trigger import PlayerExperiments
from service.api.members import GroupChoice, ResultsFormat, VariantChoice, entry_rows, members_reply, results_reply
from service.api.replies import CSV, PLAYERS, REPLAYED, Format, PlayersFormat, csv_reply, refuse_lookalike
from service.queries.campaigns import find_campaign, player_experiments, ranking_for
from service.queries.game_state import GameStateCache
from service.web.errors import RequestError, errors, unknown_player

_MEASURED_ON_REQUEST = 10_000
"""A larger campaign's result comes from the trainer."""


def campaign_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Campaigns"])

    @router.get("/v1/campaigns")
    def all_campaigns() -> Campaigns:
        """Lists all campaigns with their latest results, newest first."""
        return Campaigns(campaigns=list_campaigns(states.latest.store))

    @router.post("/v1/campaigns", responses=errors(400, 409, 413, 422))
    def make_campaign(request: CampaignRequest, response: Response) -> Campaign:
        """Freezes those who pass the filters, and holds out some. The same plan again gives the same campaign.

        With the `confirmation` of a preview, it answers 409 unless the campaign is still what that preview showed.
        """
        game_state, plan = states.latest, request.plan()
        store = game_state.store
        if campaign := read_campaign(store, plan.id):
            response.headers.update(REPLAYED)
        else:
            refuse_lookalike("campaign", plan.id, campaign_ids(store))
            try:
                ranking = ranking_for(game_state, plan)
                campaign = start_campaign(
                    store, states.system.archive, ranking, plan, confirmation=request.confirmation
                )
            except NotConfirmed as refusal:
                raise RequestError(409, refusal.code, str(refusal)) from None
            except TooManyCampaigns as full:
                raise RequestError(409, "too_many_campaigns", str(full)) from None
        if not follows(campaign, plan):
            raise RequestError(
                409, "campaign_exists", f"The campaign {plan.id} exists with another plan. Choose a new id."
            )
        return campaign

    @router.post("/v1/campaigns/preview", responses=errors(400, 409, 413, 422))
    def try_campaign(plan: CampaignPlan) -> CampaignPreview:
        """Gives the groups' sizes, the overlap and the lift that this plan could detect. Nothing is made."""
        game_state = states.latest
        return preview_campaign(game_state.store, ranking_for(game_state, plan), plan)

    @router.get("/v1/campaigns/{campaign_id}", response_model=Campaign, responses=CSV | errors(404, 422))
    def one_campaign(campaign_id: str, format: ResultsFormat = "json") -> Campaign | Response:  # noqa: A002
        """Gives a campaign with its latest results, for the treated group as a whole and for each variant."""
        store = states.latest.store
        stored = find_campaign(store, campaign_id)
        if stored.campaign.treated.players + stored.campaign.holdout.players <= _MEASURED_ON_REQUEST:
            # If the archive is out of reach or Redis is full, the last measurement is served.
            with suppress(Unavailable):
                if stored.is_running and stored.closes <= read_totals(store).clock:
                    measure(store, states.system.archive, [stored])
        campaign = read_campaign(store, campaign_id) or stored.campaign
        return results_reply(campaign) if format == "csv" else campaign

    @router.delete("/v1/campaigns/{campaign_id}", status_code=204, responses=errors(404, 422))
    def remove_campaign(campaign_id: str) -> None:
        """Deletes a campaign, with its groups and its result. Its players are free to enter others."""
        store = states.latest.store
        delete_experiment(store, states.system.archive, find_campaign(store, campaign_id))

    @router.get("/v1/campaigns/{campaign_id}/players", response_model=Members, responses=PLAYERS | errors(404, 422))
    def campaign_players(
        campaign_id: str,
        group: GroupChoice = "treated",
        variant: VariantChoice = None,
        format: PlayersFormat = "json",  # noqa: A002
    ) -> Response:
        """Lists a group in the plan's order, each player as they were at entry. Contact the treated group only."""
        store = states.latest.store
        return members_reply(store, states.system.archive, find_campaign(store, campaign_id), group, variant, format)

    @router.get("/v1/entries", response_model=PlayerExperiments, responses=CSV | errors(404, 422))
    def player_entries(
        player_id: Annotated[str, Query(min_length=1, description="Any of the player's ids.")],
        format: Format = "json",  # noqa: A002
    ) -> PlayerExperiments | Response:
        """Lists the campaigns and triggers that a player has entered, with their group, variant and message."""
        store = states.latest.store
        [found] = read_accounts(store, [key_of(store, player_id)])
        if found is None:
            raise unknown_player(player_id, is_excluded(store, player_id))
        answer = player_experiments(states.system.archive, found[1])
        return csv_reply(entry_rows(answer), "entries") if format == "csv" else answer

    return router
