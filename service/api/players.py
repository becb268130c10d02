"""All that is known of one player, and their erasure."""

from fastapi import APIRouter

from consumers.log import Entry
from consumers.log.partitioning import digest_in
from consumers.players.links import linked
from consumers.runtime.wall_clock import now
from consumers.store.namespace import Store
from consumers.store.players import is_excluded, key_at, key_of, read_stored
from consumers.worker.control import Erasure, encode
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
        """Gives all that is known of a player: their risk, activations, features, segments and type."""
        if found := find_player(states.latest, player_id):
            return found.details
        raise unknown_player(player_id, is_excluded(states.latest.store, player_id))

    @router.delete("/v1/players/{player_id:anything}", status_code=202, responses=errors(404, 422))
    def erase_player(player_id: str) -> Erased:
        """Erases a player under all of their ids. It is safe to repeat, and is accepted for an unknown player."""
        store = states.latest.store
        erased_id, entries = _erasures(store, player_id)
        states.system.log.append(entries)
        return Erased(player_id=erased_id, message="The erasure is safe in the log, and takes effect in a moment.")

    return router


def _erasures(store: Store, player_id: str) -> tuple[str, list[Entry]]:
    """Return the player's own id, and an erasure of each of their ids that Redis knows. The archiver finds the rest."""
    shard, plain = key_of(store, spelling_of(player_id))
    ids = [(shard, plain, player_id.startswith(TWIN_PREFIX))]
    [player] = read_stored(store, [key_of(store, player_id)])
    named_guest = plain if player and player.account else None
    if player and player.account:
        ids.append((*key_at(store, player.account), False))
        [player] = read_stored(store, [key_at(store, player.account)])
    if player:
        ids += [(*key_at(store, guest), True) for guest in linked(player) if digest_in(guest) != named_guest]

    # An event may be dated a little ahead of its receipt, and a retry of that one must be refused too.
    until = max(now(), player.last_seen if player and player.events else 0)
    entries = [Entry(shard, encode(Erasure(key, until, guest)), kind="erasure") for shard, key, guest in ids]
    return player.id if player and player.id else player_id, entries
