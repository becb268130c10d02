"""Finding a campaign, the players whom a plan would choose from, and the experiments that one player has entered."""

from typing import TYPE_CHECKING

from consumers.log.partitioning import key_of_digest
from consumers.players.player import Player
from consumers.store.experiments import StoredCampaign, member_digests, read_stored_campaign
from consumers.store.namespace import Store
from consumers.store.ranking import Ranking, read_ranking
from schemas.campaign import CampaignPlan
from schemas.filters import check_filters
from schemas.times import format_time
from schemas.trigger import EntryMessage, PlayerEntry, PlayerExperiments
from service.queries.game_state import GameState
from service.web.errors import RequestError

if TYPE_CHECKING:
    from consumers.archive import Archive


def find_campaign(store: Store, campaign_id: str) -> StoredCampaign:
    if campaign := read_stored_campaign(store, campaign_id):
        return campaign
    raise RequestError(404, "unknown_campaign", "There is no campaign with this id. GET /v1/campaigns lists them.")


def ranking_for(game_state: GameState, plan: CampaignPlan) -> Ranking | None:
    """Return the ranking to choose from, or None for a plan with its own players.

    Raises RequestError or BadInput if the plan cannot be followed.
    """
    check_filters(game_state.store.game, plan, plan.sort)
    ranking = None
    if plan.player_ids is None and (ranking := read_ranking(game_state.store)) is None:
        raise RequestError(409, "no_ranking", "There is no ranking yet to choose players from. Is a worker running?")
    by_risk = plan.min_risk or plan.max_risk is not None
    if by_risk and plan.state == "active" and (ranking or game_state).model is None:
        raise RequestError(409, "warming_up", f"Players have no risk yet. {game_state.scorer.needs}")
    return ranking


def player_experiments(archive: "Archive", player: Player) -> PlayerExperiments:
    """Return every entry of a player into a campaign or a trigger, under all of their ids, newest first.

    A message's status is the archive's, which follows its delivery by about two seconds. Raises Unavailable if the
    archive is out of reach.
    """
    from consumers.history.messaging import last_sequence, read_entries

    keys = [key_of_digest(each) for each in member_digests(player)]
    entries = []
    for row in reversed(read_entries(archive, keys)) if last_sequence(archive) else ():
        if row.made <= player.erased:
            continue  # The archive has yet to apply the erasure.
        kind, _, experiment_id = row.name.rpartition("/")
        message = EntryMessage(id=row.message_id, status=row.status, time=format_time(row.made)) if row.status else None
        entries.append(
            PlayerEntry(
                kind="trigger" if kind else "campaign",
                id=experiment_id,
                group="treated" if row.treated else "holdout",
                variant=row.variant,
                entered_at=format_time(row.opens),
                window_ends=format_time(row.closes),
                message=message,
            )
        )
    return PlayerExperiments(player_id=player.id, entries=entries)
