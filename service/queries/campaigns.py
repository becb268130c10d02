"""Finding a campaign, and the players whom a plan would choose from."""

from consumers.store.experiments import StoredCampaign, read_stored_campaign
from consumers.store.namespace import Store
from consumers.store.ranking import Ranking, read_ranking
from schemas.campaign import CampaignPlan
from schemas.filters import check_filters
from service.queries.game_state import GameState
from service.web.errors import RequestError


def find_campaign(store: Store, campaign_id: str) -> StoredCampaign:
    if campaign := read_stored_campaign(store, campaign_id):
        return campaign
    raise RequestError(404, "unknown_campaign", "There is no campaign with this id. GET /v1/campaigns lists them.")


def ranking_for(game_state: GameState, plan: CampaignPlan) -> Ranking | None:
    """None for a plan with its own players. Raises RequestError or BadInput if the plan cannot be followed."""
    check_filters(game_state.store.game, plan, plan.sort)
    ranking = None
    if plan.player_ids is None and (ranking := read_ranking(game_state.store)) is None:
        raise RequestError(409, "no_ranking", "There is no ranking yet to choose players from. Is a worker running?")
    by_risk = plan.min_risk or plan.max_risk is not None
    if by_risk and plan.state == "active" and (ranking or game_state).model is None:
        raise RequestError(409, "warming_up", f"Players have no risk yet. {game_state.scorer.needs}")
    return ranking
