"""The players that one spelling can name: the one under the plain id, and the guest twin of an account.

A spelling names one player until it has been sent both as an account and as a guest. The account then has the plain
id, whichever came first, and the guest is stored on the same shard under `guest_twin(id)`.
"""

from collections.abc import Callable

from consumers.log.partitioning import twin_digest
from consumers.players import links
from consumers.players.fold import fold
from consumers.players.player import Player, SentAs, pack, unpack_player
from consumers.players.rules import Rules
from consumers.store.shards import Changes, ShardState
from schemas.events import Role, guest_twin


class Slot:
    """One stored player, who is out of the shard's totals until `save`. `player` may be changed or replaced."""

    __slots__ = ("key", "player", "stored")

    def __init__(self, key: bytes, stored: bytes | None) -> None:
        self.key, self.stored = key, stored
        self.player = unpack_player(stored) if stored else None


class Namesakes:
    """The players of one spelling, for the length of one commit.

    `read` returns what is stored under a digest. The twin is read only if it is needed.
    """

    def __init__(
        self, key: bytes, read: Callable[[bytes], bytes | None], state: ShardState, changes: Changes, rules: Rules
    ) -> None:
        self._read, self._state, self._changes, self._rules = read, state, changes, rules
        self.plain = self._take_out(key)
        self._twin: Slot | None = None

    @property
    def twin(self) -> Slot:
        """Return the slot of the guest twin, which is read on first use."""
        self._twin = self._twin or self._take_out(twin_digest(self.plain.key))
        return self._twin

    @property
    def guest(self) -> Slot:
        """Return the slot in which the guest of this spelling is stored, or would be."""
        return self.twin if links.is_account(self.plain.player) else self.plain

    def id_of(self, slot: Slot, spelling: str) -> str:
        """Return the id that answers use for the player in a slot."""
        return spelling if slot is self.plain else guest_twin(spelling)

    def sender(self, spelling: str, role: Role) -> tuple[Slot, Player]:
        """Return the player whom a record names, and note how it named them. An account must be established first."""
        slot = self.guest if role == "guest" else self.plain
        player = slot.player
        if player is None:
            player = slot.player = self._rules.new_player(self.id_of(slot, spelling))
            player.sent_as = SentAs.GUEST
        if role == "guest":
            if player.sent_as == SentAs.LINK_ONLY or not player.id:
                player.sent_as = SentAs.GUEST
        elif player.sent_as != SentAs.ACCOUNT:
            # Play that may be an account's keeps the plain id. An alias has no play of its own, and stays a guest.
            player.sent_as = SentAs.GUEST if player.account else SentAs.UNKNOWN
        return slot, player

    def establish_account(self, spelling: str) -> Player | None:
        """Give the plain id to an account. Return the guest who had it, who is now the twin, if there was one."""
        before = self.plain.player
        if links.is_account(before):
            return None
        guest = before if before and links.is_guest(before) else None
        erased = links.erased_until(before, self.twin.player, "account") if before else 0
        if before and (guest or before.erased):
            twin = guest or self.twin.player or self._rules.new_player("")
            twin.erased = links.erased_until(before, self.twin.player, "guest")
            self.twin.player = twin
        if guest and guest.id:
            guest.id = guest_twin(guest.id)
        account = before if before and not guest else self._rules.new_player("" if erased else spelling)
        account.sent_as, account.erased = SentAs.ACCOUNT, erased
        self.plain.player = account
        return guest

    def erase(self, time: int, *, guest: bool) -> bool:
        """Put a tombstone in the place of the plain id's player, or of the `guest` of this spelling.

        An erasure may be logged more than once, and a repeat must spare what was played since. So this says whether it
        changed anything. See `links.erased_until` for how the tombstones are read.
        """
        was_account = links.is_account(self.plain.player)
        sent_as = SentAs.GUEST if guest else SentAs.ACCOUNT if was_account else SentAs.UNKNOWN
        slots = {self.guest, self.twin} if guest else {self.plain}
        due = [slot for slot in slots if slot.player is None or slot.player.erased < time]
        for slot in due:
            slot.player = self._rules.new_player("")
            slot.player.erased, slot.player.sent_as = time, sent_as
        return bool(due)

    def save(self) -> None:
        """Fold each player's old sessions, count them in the shard's totals again, and note them for the commit."""
        state, rules = self._state, self._rules
        for slot in (self.plain, self._twin):
            if slot and (player := slot.player):
                if player.open and player.open[0].end <= state.timeline.too_late_until:
                    fold(player, state.timeline.too_late_until, rules, state.timeline.outages())
                state.tally(player, rules)
                if (packed := pack(player)) != slot.stored:
                    self._changes.players[slot.key] = packed

    def _take_out(self, key: bytes) -> Slot:
        slot = Slot(key, self._read(key))
        if slot.player:
            self._state.tally(slot.player, self._rules, -1)
        return slot
