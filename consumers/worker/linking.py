"""Links a guest to an account, whose shards talk through the log.

1. The account's shard reserves the link, and sends a `LinkRequest`.
2. The guest's shard makes the guest an alias and sends their play in a `Handover`, or sends a `LinkRefusal`.
3. The account's shard merges the two, or releases the reservation.
4. The guest's shard drops duplicates of the guest's later events, and sends each new one on in a `Relay`.
5. If an account later takes the guest's spelling, the guest's shard says so in a `GuestMoved`.

A step names the account only by its address. One that holds anything of the guest's is filed under the guest's
`qualified_id`, so that an erasure finds it.
"""

import math
from collections.abc import Sized
from typing import Annotated

import msgspec
from msgspec import Meta, Struct
from xxhash import xxh3_64_digest

from consumers.log import Entry, Record
from consumers.log.partitioning import ADDRESS_BYTES, address, shard_at
from consumers.players import links
from consumers.players.links import LinkState
from consumers.players.merge import merge
from consumers.players.player import Outages, Player, SentAs, pack, unpack_player
from consumers.players.rules import Rules
from schemas.errors import Rejected
from schemas.events import TWIN_PREFIX, Event, guest_twin
from schemas.times import YEAR_5000

_Address = Annotated[bytes, Meta(min_length=ADDRESS_BYTES, max_length=ADDRESS_BYTES)]
_Time = Annotated[int, Meta(ge=0, lt=YEAR_5000)]
_LARGEST_COUNT = 2**40


class LinkStep(Struct, array_like=True, tag=True):
    """One message of the exchange between an account's shard and a guest's."""

    account: _Address
    guest: _Address

    @property
    def to(self) -> bytes:
        """Return the address of the id whose shard must receive this step."""
        return self.account

    def entry(self, shards: int, guest_id: str | None = None) -> Entry:
        """Encode the step with a checksum.

        If it holds anything of the guest's, pass `guest_id` to file it under them.
        """
        body = _encode(self)
        return Entry(shard_at(self.to, shards), body + xxh3_64_digest(body), guest_id and guest_twin(guest_id), "link")


class LinkRequest(LinkStep):
    """Asks the guest's shard to link the guest to the account."""

    guest_id: str
    time: _Time
    bare: bool = False
    """True if the request comes from a link without play, which is no evidence that such a guest exists."""

    @property
    def to(self) -> bytes:
        """Return the guest's address. Every other step goes to the account."""
        return self.guest


class LinkRefusal(LinkStep):
    """Tells the account's shard that the guest cannot be linked."""

    final: bool
    """False if the guest only held a reservation, which may yet be released."""


class Handover(LinkStep):
    """Carries the guest's play to the account's shard, once the link has been accepted."""

    player: bytes
    """The packed guest. It is empty for a guest who had not been seen."""
    twin: bool = False
    time: _Time = 0
    """The event time of the claim. The archiver records each handover as an accepted link."""


class GuestMoved(LinkStep):
    """Tells the account's shard that the guest is now stored as a twin."""


class Relay(LinkStep):
    """Carries a linked guest's later event or traits to the account's shard."""

    traits: bool
    """True if `value` holds traits, and false if it holds an event."""
    value: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(LinkRequest | LinkRefusal | Handover | GuestMoved | Relay).decode


def decode_step(record: Record) -> LinkStep:
    """Decode a step of a link. Raise Rejected if its checksum is wrong, or if no worker wrote it."""
    body, checksum = record.value[:-8], record.value[-8:]
    if not (record.origin and record.origin.lineage and checksum == xxh3_64_digest(body)):
        raise Rejected(
            "invalid_control",
            "Only workers may mark a record as link. "
            'To link a guest, send {"type": "link"} without the onemore-kind header.',
        )
    try:
        return _decode(body)  # type: ignore[no-any-return]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise Rejected("invalid_control", f"A record is marked as link, but cannot be read as one: {error}.") from None


def request(account: Player, event: Event) -> LinkRequest | None:
    """Reserve a link for an event that names both ids, and return the request, or None if there is nothing to ask."""
    assert event.guest_id
    guest = address(event.guest_id)
    if links.reserve(account, guest, again=event.link):
        bare = event.link and event.guest_id != account.id
        return LinkRequest(address(account.id), guest, event.guest_id, event.time, bare)
    return None


def answer(
    guest: Player | None, guest_id: str, step: LinkRequest, rules: Rules
) -> tuple[Player, Handover | LinkRefusal]:
    """Return what the guest becomes, and the reply. `guest_id` is the id under which the guest is stored."""
    twin = guest_id.startswith(TWIN_PREFIX)
    if guest and guest.account == step.account:
        return guest, Handover(step.account, step.guest, b"", twin, step.time)
    if guest and (step.time <= guest.erased or not links.is_free(guest)):
        final = bool(step.time <= guest.erased or guest.account or links.linked(guest))
        return guest, LinkRefusal(step.account, step.guest, final)
    alias = links.alias(guest_id, step.account, guest.erased if guest else 0, rules)
    alias.sent_as = SentAs.LINK_ONLY if step.bare and not (guest and guest.id) else SentAs.GUEST
    return alias, Handover(step.account, step.guest, pack(guest) if guest else b"", twin, step.time)


def release(account: Player, step: LinkRefusal) -> None:
    """Drop the account's reservation of a guest who has refused, and remember the refusal if it is final."""
    if account.guests.get(step.guest) == LinkState.RESERVED:
        del account.guests[step.guest]
        if step.final:
            links.refuse(account, step.guest)


def follow(account: Player, step: GuestMoved) -> None:
    """Note on the account that its guest is now stored as a twin."""
    if account.guests.get(step.guest) == LinkState.LINKED:
        account.guests[step.guest] = LinkState.LINKED_TWIN


def receive(account: Player, step: Handover, rules: Rules, outages: Outages) -> Player:
    """Merge the guest into the account. A forged player raises an error, so that the worker skips the step."""
    account.guests[step.guest] = LinkState.LINKED_TWIN if step.twin else LinkState.LINKED
    if not step.player:
        return account
    guest = unpack_player(step.player)
    if _shape(guest) != _shape(account) or not _is_within_range(guest):
        raise ValueError("No worker of this store can have written this player.")
    return merge(account, guest, rules, outages)


def _shape(player: Player) -> list[int]:
    """Return the lengths of the lists that a definition fixes."""
    cells = player.aggregates
    lists: list[Sized] = [cells.sums, cells.peaks, cells.seen, player.reached, player.progress]
    return [*map(len, lists), len(player.activated_in), len(player.segments)]


def _is_within_range(player: Player) -> bool:
    """Say whether the ranking and the API can hold every number. They read the account long after it was merged."""
    past, sessions = player.past, player.open
    spans = [(player.first_seen, player.last_seen), (past.start, past.end), *((s.first, s.end) for s in sessions)]
    times = [*player.reached, *(time for matches in player.progress for time in matches), *(s.lead for s in sessions)]
    counts = [player.events, *player.activated_in, past.sessions, past.size, past.days, past.gap, past.idle]
    counts += past.lapses, past.fast, past.medium, past.slow, past.events, past.length, past.names
    counts += (count for each in sessions for count in (each.size, each.tries, each.wins, each.scores))
    signed = [past.score, past.wins, *(each.score for each in sessions)]
    return (
        all(0 <= first <= last < YEAR_5000 for first, last in spans)
        and all(0 <= time < YEAR_5000 for time in times)
        and all(0 <= count < _LARGEST_COUNT for count in counts)
        and all(abs(number) < _LARGEST_COUNT for number in signed)
        and all(-(2**63) <= code < 2**63 for code in (past.exit, *(each.exit for each in sessions)))
        and all(math.isfinite(peak or 0) for peak in player.aggregates.peaks)
    )
