"""Looks at a waiting message again, against its player as they are now."""

from typing import NamedTuple

from consumers.jobs.experiments import in_global_holdout
from consumers.jobs.triggers.gate import FeedState
from consumers.players.player import Player
from consumers.store.experiments import open_windows, windows
from consumers.store.outbox import Disposition, QueuedMessage
from consumers.store.players import digests_of, read_accounts
from schemas import limits
from schemas.game import Game
from schemas.times import SECOND


class Reviewed(NamedTuple):
    message: QueuedMessage
    ending: Disposition | None = None
    """For one that must not be sent."""
    player_id: str | None = None
    stale: bool = False
    """A gap hides whether its player has returned."""


def review(feed: FeedState, outbox: str, messages: list[QueuedMessage]) -> list[Reviewed]:
    places = [each.player for each in messages if each.player]
    players = {place: found[1] for place, found in zip(places, read_accounts(feed.store, places), strict=True) if found}
    held_out = _held_out_by_a_link(feed, outbox, [each for each in players.values() if len(digests_of(each)) > 1])

    def reviewed(message: QueuedMessage) -> Reviewed:
        player = players.get(message.player) if message.player else None
        if message.player and (reason := _unwanted(feed.store.game, message, player, held_out)):
            return Reviewed(message, Disposition(message, "dropped", reason=reason))
        if feed.now > message.queued + limits.MESSAGE_SECONDS * SECOND:
            return Reviewed(message, Disposition(message, "failed", reason="It could not be sent within a day."))
        return Reviewed(message, None, player.id, feed.is_stale(player)) if player else Reviewed(message)

    return list(map(reviewed, messages))


def _unwanted(game: Game, message: QueuedMessage, player: Player | None, held_out: set[str]) -> str | None:
    if player is None or player.erased >= message.queued:
        return "The player was erased or excluded."
    if player.last_seen > message.last_seen:
        return "The player returned."
    # The holdout may have grown since the message was queued, or a link may have led to an account that is in it.
    if in_global_holdout(game, digests_of(player)[0]):
        return "The player is in the global holdout."
    return "The player was linked to one who is held out." if player.id in held_out else None


def _held_out_by_a_link(feed: FeedState, name: str, linked: list[Player]) -> set[str]:
    if not linked:
        return set()
    entered = zip(linked, windows(feed.store, name, linked), open_windows(feed.store, linked, feed.now), strict=True)
    return {
        player.id
        for player, here, anywhere in entered
        if not all(window.treated for window in (*here, *anywhere.values()))
    }
