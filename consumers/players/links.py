"""Decides which ids may become one player.

A guest links only once, and neither an account nor an id that has guests can become a guest. So two accounts on one
tablet stay two players, and links can form no chain or loop. A guest is named here by the address of its plain
spelling, which stays the same if it becomes a twin.
"""

from enum import IntEnum

from consumers.players.player import Player, SentAs
from consumers.players.rules import Rules
from schemas import limits
from schemas.events import TWIN_PREFIX, Role


class LinkState(IntEnum):
    """How far the link between an account and one of its guests has come."""

    RESERVED = 0
    """The guest's shard has been asked. Until it answers, the account cannot become a guest itself."""
    LINKED = 1
    REFUSED = 2
    """The guest has refused. This is remembered so that each event from a shared device does not ask again."""
    LINKED_TWIN = 3
    """It is linked, and is stored as the twin of an account that has the same spelling."""


def is_account(player: Player | None) -> bool:
    """Say whether an id has been sent as an account."""
    return player is not None and player.sent_as == SentAs.ACCOUNT


def is_guest(player: Player) -> bool:
    """Say whether an id is certainly a guest, who must give up the plain id if an account has the same spelling."""
    return bool(player.account) or player.sent_as in (SentAs.GUEST, SentAs.LINK_ONLY)


def is_empty_link(alias: Player) -> bool:
    """Say whether a link named an account as its guest, and no guest of that spelling has been seen."""
    return alias.sent_as == SentAs.LINK_ONLY and alias.id.startswith(TWIN_PREFIX)


def erased_until(plain: Player | None, twin: Player | None, role: Role) -> int:
    """Return the instant up to which records of one spelling are refused, if they are sent in this role.

    An erasure of the plain id from before it was an account's holds for both. An erasure of the guest alone also
    leaves a tombstone on the twin, which tells the two cases apart.
    """
    of_plain, of_twin = plain.erased if plain else 0, twin.erased if twin else 0
    if role == "guest":
        return of_twin if is_account(plain) else max(of_plain, of_twin)
    only_the_guest = plain is not None and is_guest(plain) and of_twin >= of_plain
    return 0 if role == "account" and only_the_guest else of_plain


def reserve(account: Player, guest: bytes, *, again: bool) -> bool:
    """Reserve a guest for an account, and say whether the guest's shard must be asked.

    A guest who has refused is asked only if `again` is set.
    """
    known = account.guests.get(guest)
    if known is not None and not (again and known == LinkState.REFUSED):
        return False
    if len(held(account)) >= limits.GUESTS:
        refuse(account, guest)
        return False
    account.guests[guest] = LinkState.RESERVED
    return True


def refuse(account: Player, guest: bytes) -> None:
    """Remember that a guest has refused this account, unless the account remembers too many refusals already."""
    account.guests.pop(guest, None)
    if len(account.guests) - len(held(account)) < limits.GUESTS:
        account.guests[guest] = LinkState.REFUSED


def is_free(guest: Player) -> bool:
    """Say whether an id can become a guest, which it can if it has no account and no guests of its own."""
    return not guest.account and not held(guest)


def alias(guest_id: str, account: bytes, erased: int, rules: Rules) -> Player:
    """Return the record that a guest leaves behind once their play has moved to an account."""
    player = rules.new_player(guest_id)
    player.account, player.erased = account, erased
    return player


def linked(account: Player) -> list[bytes]:
    """Return the addresses of the guests who are linked to an account."""
    return sorted(
        guest for guest, state in account.guests.items() if state in (LinkState.LINKED, LinkState.LINKED_TWIN)
    )


def held(account: Player) -> list[bytes]:
    """Return the addresses of the guests who are linked to an account or reserved for it."""
    return [guest for guest, state in account.guests.items() if state != LinkState.REFUSED]
