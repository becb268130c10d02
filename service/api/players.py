"""All that is known of one player, and their erasure."""

from fastapi import APIRouter

from consumers.log import Entry
from consumers.runtime.wall_clock import now
from consumers.store.players import is_excluded, key_of, read_accounts
from consumers.worker import control
from schemas.answers import Erased, PlayerDetails
from schemas.events import TWIN_PREFIX, spelling_of
from service.api import replies  # noqa: F401  (registers the `anything` convertor)
from service.queries.game_state import GameStateCache
from service.queries.players import find_player
from service.web.errors import errors, unknown_player


def player_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Players"])

    @router.get("/v1/players/{player_id:anything}", responses=errors(404, 422))
    def player_details(player_id: str) -> PlayerDetails:
        if found := find_player(states.latest, player_id):
            return found.details
        raise unknown_player(player_id, is_excluded(states.latest.store, player_id))

    @router.delete("/v1/players/{player_id:anything}", status_code=202, responses=errors(404, 422))
    def erase_player(player_id: str) -> Erased:
        """Under all of their ids. Safe to repeat, and accepted for an unknown player, whose events may yet come."""
        store = states.latest.store
        [found] = read_accounts(store, [key_of(store, player_id)])
        shard, key = key_of(store, spelling_of(player_id))
        # An event may be dated a little ahead of its receipt, and a retry of that one must be refused too.
        until = max(now(), found[1].last_seen if found else 0)
        erasure = control.Erasure(key, until, guest=player_id.startswith(TWIN_PREFIX))
        states.system.log.append([Entry(shard, control.encode(erasure), kind="erasure")])
        return Erased(
            player_id=found[1].id if found else player_id,
            message="The erasure is safe in the log, and takes effect in a moment.",
        )

    return router
