"""The one place where a player leaves a shard's totals and enters them again."""

from consumers.models.analytics.counters import Footprint, footprint
from consumers.players.links import LinkState, is_empty_link
from consumers.players.player import Player, pack, unpack_player
from consumers.players.rules import Rules
from consumers.players.settle import due
from consumers.players.timeline import NEVER
from consumers.store.shards import Changes, ShardState
from consumers.worker.counting import recount


class Census:
    """Serves one commit, and one player at a time: `take_out` what is stored, change or replace it, then `put_back`.

    An event, a merge, an exclusion and an erasure are thus all "subtract the old, add the new". The last two, and a
    guest's handover, put back a player without events.
    """

    def __init__(self, state: ShardState, changes: Changes, rules: Rules) -> None:
        self._state, self._changes, self._rules = state, changes, rules
        self._stored: bytes | None = None
        self._was_due = NEVER
        self._footprint: Footprint | None = None

    def take_out(self, stored: bytes | None) -> Player | None:
        self._stored, self._was_due, self._footprint = stored, NEVER, None
        if not stored:
            return None
        player = unpack_player(stored)
        self._was_due, self._footprint = due(player, self._rules), footprint(player, self._rules)
        self._count(player, -1)
        return player

    def put_back(self, key: bytes, player: Player) -> None:
        self._count(player, 1)
        if (packed := pack(player)) == self._stored:
            return
        self._changes.players[key] = packed
        recount(self._changes, key, self._footprint, player, self._rules)
        if (time := due(player, self._rules)) < self._was_due:
            self._changes.due[key] = time
        elif time == NEVER != self._was_due:
            self._changes.not_due.append(key)

    def _count(self, player: Player, sign: int) -> None:
        state = self._state
        if player.guests:
            state.refused_links += sign * list(player.guests.values()).count(LinkState.REFUSED)
        if player.events:
            sessions = player.past.sessions + len(player.open)
            state.players += sign
            state.sessions += sign * sessions
            if self._rules.finished_at(player):
                state.finished += sign
            elif not sessions:
                state.new += sign
        elif player.account and is_empty_link(player):
            state.refused_links += sign
        elif player.account:
            state.aliases += sign
        elif player.excluded:
            state.excluded += sign
