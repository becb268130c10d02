"""Finds all the ids that an erasure takes, from the claims and links around the id that it names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from consumers.archive import Link, Tombstone
from consumers.archive.engine import Connection
from consumers.history import links
from consumers.history.links import Claim, SentClaim, key_at, twin_key_at
from consumers.jobs.erasure.tasks import LateClaim, Request
from consumers.jobs.erasure.tombstones import Tombstones
from consumers.log import Entry
from consumers.log.partitioning import address, digest, digest_in, key_of_digest, shard_at, twin_digest
from consumers.worker import control
from consumers.worker.control import Erasure


class Target(NamedTuple):
    """One of a player's ids, whose events are to be erased up to and including `time`."""

    plain: bytes
    """The digest of its plain spelling."""
    shard: int
    time: int
    guest: bool
    is_account: bool
    """The spelling is an account's, so the account and the guest are two players."""

    def tombstones(self) -> Iterator[Tombstone]:
        """Yield the tombstones that erase this id: its own, its guest twin's, or both."""
        if self.guest or not self.is_account:
            yield Tombstone(twin_digest(self.plain), self.shard, self.time)
        if not (self.guest and self.is_account):
            yield Tombstone(self.plain, self.shard, self.time, self.guest)

    def entry(self) -> Entry:
        """Return the record that tells the id's shard to erase it."""
        erasure = Erasure(self.plain, self.time, guest=self.guest)
        return Entry(self.shard, control.encode(erasure), kind="erasure")


class Relations:
    """The claims and links around some ids, and whom an erasure of one of them takes.

    An erased account takes each guest that it claimed before the erasure, unless the guest belongs to another account.
    An erased guest takes the account that it belongs to, but only by a claim that was received before the erasure, or
    else anyone who may send events could have any account erased. A guest with no link belongs to the earliest claim.
    """

    def __init__(
        self,
        db: Connection,
        tombstones: Tombstones,
        shards: int,
        *,
        requests: Sequence[Request] = (),
        late: Sequence[LateClaim] = (),
    ) -> None:
        self._tombstones = tombstones
        self._shards = shards
        self._late = late
        named = {request.erasure.player for request in requests} | {digest_in(task.claim.guest) for task in late}
        sent, standing, seen = _read_around(db, named)
        self._accounts = links.sent_as_accounts(db, set(map(key_of_digest, seen)))
        self._accounts |= {key_of_digest(each) for each in seen if tombstones.was_account(each)}

        self._by_account: defaultdict[int, list[_Relation]] = defaultdict(list)
        self._by_guest: defaultdict[int, list[_Relation]] = defaultdict(list)
        for each in sent:
            self._relate(_Relation(each.claim(), twin_key_at(address(each.guest_id)), each.received, each.guest_id))
        for link in standing:
            # A link may outlive its claims, when an import replaces history or the log had lost them.
            if all(each.claim.account != link.account_address for each in self._by_guest[link.twin_key]):
                claim = Claim(link.guest_address, link.account_address, link.time)
                self._relate(_Relation(claim, link.twin_key, link.time, None))

        erased_at = {request.erasure.player: request.received for request in reversed(requests)}
        claims = [each.claim() for each in sent if each.received <= erased_at.get(digest(each.guest_id), each.received)]
        earlier_links = [link for link in standing if not self._follows_erasure(link, erased_at)]
        self._linker = links.linker_over(earlier_links, self._accounts)
        for claim in sorted(claims + [task.claim for task in late], key=lambda claim: claim.time):
            self._linker.accept(claim)

    def unrelated_players(self, requests: Sequence[Request]) -> tuple[list["_Player"], list[Request]]:
        """Return the players of the first requests that share no id or claim, and the requests that must wait."""
        players, postponed = [], []
        touched: set[int] = set()
        for request in requests:
            targets = self._ids_of(request)
            keys = {key_of_digest(target.plain) for target in targets}
            keys |= {key_at(each.claim.guest) for key in keys for each in self._by_account[key]}
            if touched.isdisjoint(keys):
                players.append(_Player(targets, request.received))
            else:
                postponed.append(request)
            touched |= keys
        return players, postponed

    def guests_of_late_claims(self) -> Iterator[Target]:
        """Yield the guests to erase because a claim by an erased account arrived after that erasure."""
        for task in self._late:
            guest = task.claim.guest
            is_erased = self._tombstones.until(digest_in(guest), "guest") >= task.erased_until
            if not is_erased and self._is_free_for(task.claim, twin_key_at(guest)):
                yield self._target(guest, task.erased_until, guest=True)

    def mentions(self, targets: Sequence[Target]) -> Iterator["_Relation"]:
        """Yield the claims that other accounts have made on the guests among the targets."""
        accounts = {target.plain for target in targets if not target.guest}
        for target in targets:
            if target.guest or not target.is_account:
                for each in self._by_guest[key_of_digest(twin_digest(target.plain))]:
                    if digest_in(each.claim.account) not in accounts:
                        yield each

    def _ids_of(self, request: Request) -> list[Target]:
        erasure = request.erasure
        is_account = key_of_digest(erasure.player) in self._accounts
        named = Target(erasure.player, request.shard, erasure.time, erasure.guest, is_account)
        targets = [named]
        account = None if is_account and erasure.guest else key_of_digest(erasure.player)
        if erasure.guest or not is_account:
            twin_key = key_of_digest(twin_digest(erasure.player))
            for each in self._by_guest[twin_key]:
                owner = key_at(each.claim.account)
                if self._linker.owners.get(twin_key) == owner and each.received <= request.received:
                    account = owner
                    targets.append(self._target(each.claim.account, erasure.time, guest=False))

        for each in self._by_account[account] if account is not None else ():
            is_earlier = each.claim.time <= erasure.time or (each.guest_id and each.received <= request.received)
            is_named = digest_in(each.claim.guest) == erasure.player and (erasure.guest or not is_account)
            if is_named or not (is_earlier and self._is_free_for(each.claim, each.twin_key)):
                continue
            if key_at(each.claim.guest) == each.twin_key:
                # Only the link is left, and it names the twin. That digest then stands for an id of its own.
                targets.append(self._target(each.claim.guest, erasure.time, guest=False)._replace(is_account=True))
            else:
                targets.append(self._target(each.claim.guest, erasure.time, guest=True))
        return list(dict.fromkeys(targets))

    def _follows_erasure(self, link: Link, erased_at: Mapping[bytes, int]) -> bool:
        """Say whether a link was claimed only after the erasure of its guest, or of a rival account, was received.

        Partitions are read in no common order, so such a link can be recorded before the one that the erasure ends.
        """
        relations = self._by_guest[link.twin_key]
        ids = {digest_in(place) for each in relations for place in (each.claim.guest, each.claim.account)}
        return any(
            erased_at.get(erased, each.received) < each.received
            for each in relations
            if each.guest_id and each.claim.account == link.account_address
            for erased in ids - {digest_in(link.account_address)}
        )

    def _is_free_for(self, claim: Claim, twin_key: int) -> bool:
        """Say whether a claim's guest is neither another account's, nor a player with guests of their own."""
        account = key_at(claim.account)
        return self._linker.owners.get(twin_key, account) == account and not self._linker.has_guests(claim.guest)

    def _target(self, place: bytes, time: int, *, guest: bool) -> Target:
        return Target(digest_in(place), shard_at(place, self._shards), time, guest, key_at(place) in self._accounts)

    def _relate(self, relation: "_Relation") -> None:
        self._by_account[key_at(relation.claim.account)].append(relation)
        self._by_guest[relation.twin_key].append(relation)


class _Relation(NamedTuple):
    """A guest and an account that were sent together or are linked."""

    claim: Claim
    twin_key: int
    received: int
    guest_id: str | None
    """The guest's id, or None if only the link is known."""


class _Player(NamedTuple):
    """All the ids that one request takes, and when that request was received."""

    targets: list[Target]
    received: int


def _read_around(db: Connection, named: set[bytes]) -> tuple[list[SentClaim], list[Link], set[bytes]]:
    """Return the claims and links within three steps of some ids, and the digests of all the ids in them.

    The steps lead from a guest to its account, from there to the other guests, and from those to rival accounts.
    """
    sent: set[SentClaim] = set()
    standing: set[Link] = set()
    seen, reached = set(named), named
    for _ in range(3):
        keys = set(map(key_of_digest, reached))
        sent.update(links.claims_naming(db, keys))
        standing.update(links.standing_links(db, keys, {key_of_digest(twin_digest(each)) for each in reached}))
        found = {digest(each) for claim in sent for each in (claim.guest_id, claim.account_id)}
        found |= {digest_in(each) for link in standing for each in (link.guest_address, link.account_address)}
        reached = found - seen
        if not reached:
            break
        seen |= reached
    return sorted(sent, key=lambda claim: (claim.time, claim.account_id, claim.guest_id)), sorted(standing), seen


def with_events_dated_ahead(db: Connection, players: Sequence[_Player]) -> list[Target]:
    """Extend each erasure over what was received before it, since a device's clock may have dated that later."""
    received = {key_of_digest(target.plain): player.received for player in players for target in player.targets}
    last = links.last_times(db, received)
    extended = []
    for player in players:
        time = player.targets[0].time
        for target in player.targets:
            for as_guest in [target.guest] if target.is_account else [True, False]:
                time = max(time, last.get((key_of_digest(target.plain), as_guest), 0))
        extended += [target._replace(time=time) for target in player.targets]
    return extended
