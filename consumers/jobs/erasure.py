"""Erases a player under all of their ids: from the archive, the workers' state, the embedded log and kept rejections.

The archiver notes each erasure that it reads as a pending task in the archive. Once it has archived everything that
the log held at that moment, every earlier claim and link is known, whichever partition it is on. It then:

1. finds the player's other ids (see `_Relations`);
2. logs an `Erasure` of each id for the workers;
3. redacts the embedded log;
4. writes the tombstones, and deletes the task.

The tombstones hide the claims that step 1 reads, so they come last, and a process that is killed earlier starts again
from the same facts. A claim that arrives after its account's tombstone is never archived, and becomes a task instead.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128_hexdigest

from consumers.archive import Archive, Link, Tombstone
from consumers.archive.engine import Connection
from consumers.history import links
from consumers.history.links import Claim, SentClaim, key_at, twin_key_at
from consumers.log import Entry, Log, OffsetRange, Record
from consumers.log.embedded import EmbeddedLog
from consumers.log.partitioning import address, digest, digest_in, key_of_digest, shard_at, twin_digest
from consumers.store.archived import KeptRejection
from consumers.worker import control
from consumers.worker.control import ERASED, Erasure, RejectionRecord, Traits
from consumers.worker.linking import Handover, LinkRequest, Relay, decode_step
from schemas.events import Event, Role, parse_event, player_named_in
from schemas.problems import Rejected

PENDING = "pending_erasure"
"""The kind of the documents that hold tasks. They name players only by digests."""
ABOUT_AN_ERASED_PLAYER = "This was about a player who has been erased."

_JSON_ID = r'("(?:[^"\\]|\\.){1,1600}"|-?\d{1,256})'
_ID_FIELD = re.compile(rf'(?:_id|Id|ID)"\s*:\s*{_JSON_ID}')
_GUEST_FIELD = re.compile(rf'("guest_id"\s*:\s*){_JSON_ID}'.encode())


class Request(msgspec.Struct, frozen=True, tag=True):
    """An erasure that the archiver has read."""

    erasure: Erasure
    shard: int
    received: int


class LateClaim(msgspec.Struct, frozen=True, tag=True):
    """A claim that is dated before its account's erasure, and arrived after it."""

    claim: Claim
    erased_until: int


class WaitingLink(msgspec.Struct, frozen=True, tag=True):
    """An accepted link that conflicts with an older one, which a pending erasure may be about to end."""

    claim: Claim


Task = Request | LateClaim | WaitingLink
_decode_task = msgspec.msgpack.Decoder(Task).decode


def add_tasks(archive: Archive, tasks: Iterable[Task]) -> None:
    """Store tasks durably. Adding the same ones again changes nothing."""
    if values := {xxh3_128_hexdigest(value): value for value in map(msgspec.msgpack.encode, tasks)}:
        archive.documents.update(PENDING, values)


def read_tasks(archive: Archive) -> dict[str, Task]:
    return {key: _decode_task(value) for key, value in archive.documents.items(PENDING)}


class Tombstones:
    """Tombstones in memory, which say what is erased by the same rules as the archive's."""

    def __init__(self, tombstones: Sequence[Tombstone] = ()) -> None:
        self.count = 0
        self.latest = 0
        """Nothing that is dated later than this has been erased."""
        self._until: dict[bytes, int] = {}
        self._account_until: dict[bytes, int] = {}
        self._accounts: set[bytes] = set()
        self._add(tombstones)

    def refresh(self, archive: Archive) -> None:
        if archive.last_erasure() > self.count:
            self._add(archive.erasures(self.count))

    def until(self, plain: bytes, role: Role) -> int:
        """Return the time up to which the records of a spelling are erased, if they were sent in this role."""
        if role == "guest":
            return self._until.get(twin_digest(plain), 0)
        return (self._account_until if role == "account" else self._until).get(plain, 0)

    def was_account(self, plain: bytes) -> bool:
        """Say whether an account of this spelling has been erased. Its events no longer show that it was one."""
        return plain in self._accounts

    def covers(self, erasure: Erasure) -> bool:
        return erasure.time <= self.until(erasure.player, "guest" if erasure.guest else "account")

    def erases(self, player_id: str, role: Role, time: int) -> bool:
        return time <= self.latest and time <= self.until(digest(player_id), role)

    def ends(self, claim: Claim) -> bool:
        """Say whether either end of a link has been erased since it was claimed."""
        guest, account = digest_in(claim.guest), digest_in(claim.account)
        return claim.time <= max(self.until(guest, "guest"), self.until(account, "unknown"))

    def late_claim(self, guest_id: str, account_id: str, role: Role, time: int) -> LateClaim | None:
        """Return a task if the claim's account was erased after it, and its guest was not."""
        until = self.until(digest(account_id), role)
        if time > until or self.until(digest(guest_id), "guest") >= until:
            return None
        return LateClaim(Claim(address(guest_id), address(account_id), time), until)

    def concern(self, rejection: KeptRejection) -> bool:
        """Say whether a rejection is about an id that has been erased, or has one in its text."""
        if not self.count:
            return False
        named = [rejection.player] if rejection.player else []
        for text in _ID_FIELD.findall(rejection.text):
            with suppress(ValueError):
                named.append(digest(str(json.loads(text))))
        return any(each in self._until or twin_digest(each) in self._until for each in named)

    def _add(self, tombstones: Sequence[Tombstone]) -> None:
        # An id that is not an account's gets two tombstones in one commit, its own and its twin's.
        together = {(each.digest, each.time) for each in tombstones}
        for each in tombstones:
            self._until[each.digest] = max(each.time, self._until.get(each.digest, 0))
            if not each.guest:
                self._account_until[each.digest] = max(each.time, self._account_until.get(each.digest, 0))
                if (twin_digest(each.digest), each.time) not in together:
                    self._accounts.add(each.digest)
            self.latest = max(self.latest, each.time)
        self.count += len(tombstones)


def note_erased_claims(archive: Archive, db: Connection, relation: str) -> None:
    """Before an import, note its claims by erased accounts, which the archive will drop.

    The relation has `SENT_COLUMNS`. The guests of those claims are erased when the archiver next runs.
    """
    tombstones = Tombstones(archive.erasures())
    if not tombstones.count:
        return
    # One row for each guest, with their earliest claim. A later claim takes nobody, as the guest is another's by then.
    db.execute(
        f"""
        SELECT guest_id, unnest(min((epoch_us(time), player_id, maybe_guest IS TRUE))) FROM {relation}
        WHERE player_id IS NOT NULL AND guest_id IS NOT NULL AND epoch_us(time) <= $latest
        GROUP BY guest_id
        """,
        {"latest": tombstones.latest},
    )
    tasks = []
    while rows := db.fetchmany(100_000):
        for guest_id, time, account_id, maybe_guest in rows:
            if task := tombstones.late_claim(guest_id, account_id, "unknown" if maybe_guest else "account", time):
                tasks.append(task)
    add_tasks(archive, tasks)


def finish_tasks(archive: Archive, log: Log, shards: int, tombstones: Tombstones, tasks: Mapping[str, Task]) -> None:
    """Carry out tasks and delete them. All that the log held when they were read must have been archived."""
    late = [task for task in tasks.values() if isinstance(task, LateClaim)]
    waiting = [task.claim for task in tasks.values() if isinstance(task, WaitingLink)]
    waiting.sort(key=lambda claim: claim.time)
    requests = sorted((task for task in tasks.values() if isinstance(task, Request)), key=lambda task: task.received)

    tombstones.refresh(archive)
    if late:
        with archive.read() as reading:
            relations = _Relations(reading.db, tombstones, shards, late=late)
        _erase(archive, log, list(relations.guests_of_late_claims()), relations)

    # An erasure ends links and so changes whom a later one takes. Each round therefore takes unrelated players only.
    while True:
        tombstones.refresh(archive)
        waiting = links.record_accepted(archive, [claim for claim in waiting if not tombstones.ends(claim)])
        requests = [request for request in requests if not tombstones.covers(request.erasure)]
        if not requests:
            break
        with archive.read() as reading:
            relations = _Relations(reading.db, tombstones, shards, requests=requests)
            players, requests = relations.unrelated_players(requests)
            targets = _with_events_dated_ahead(reading.db, players)
        _erase(archive, log, targets, relations)
    archive.documents.update(PENDING, {}, list(tasks))


class _Target(NamedTuple):
    """One id to be erased."""

    plain: bytes
    """The digest of its plain spelling."""
    shard: int
    time: int
    guest: bool
    is_account: bool
    """The spelling is an account's, so the account and the guest are two players."""

    def tombstones(self) -> Iterator[Tombstone]:
        if self.guest or not self.is_account:
            yield Tombstone(twin_digest(self.plain), self.shard, self.time)
        if not (self.guest and self.is_account):
            yield Tombstone(self.plain, self.shard, self.time, self.guest)

    def entry(self) -> Entry:
        erasure = Erasure(self.plain, self.time, guest=self.guest)
        return Entry(self.shard, control.encode(erasure), kind="erasure")


class _Relations:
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

    def guests_of_late_claims(self) -> Iterator[_Target]:
        for task in self._late:
            guest = task.claim.guest
            is_erased = self._tombstones.until(digest_in(guest), "guest") >= task.erased_until
            if not is_erased and self._is_free_for(task.claim, twin_key_at(guest)):
                yield self._target(guest, task.erased_until, guest=True)

    def mentions(self, targets: Sequence[_Target]) -> Iterator["_Relation"]:
        """Yield the claims that other accounts have made on the guests among the targets."""
        accounts = {target.plain for target in targets if not target.guest}
        for target in targets:
            if target.guest or not target.is_account:
                for each in self._by_guest[key_of_digest(twin_digest(target.plain))]:
                    if digest_in(each.claim.account) not in accounts:
                        yield each

    def _ids_of(self, request: Request) -> list[_Target]:
        erasure = request.erasure
        is_account = key_of_digest(erasure.player) in self._accounts
        named = _Target(erasure.player, request.shard, erasure.time, erasure.guest, is_account)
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

    def _target(self, place: bytes, time: int, *, guest: bool) -> _Target:
        return _Target(digest_in(place), shard_at(place, self._shards), time, guest, key_at(place) in self._accounts)

    def _relate(self, relation: "_Relation") -> None:
        self._by_account[key_at(relation.claim.account)].append(relation)
        self._by_guest[relation.twin_key].append(relation)


class _Relation(NamedTuple):
    """A guest and an account that were sent together or are linked."""

    claim: Claim
    twin_key: int
    received: int
    guest_id: str | None
    """It is None if only the link is known."""


class _Player(NamedTuple):
    """All the ids that one request takes, and when that request was received."""

    targets: list[_Target]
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


def _with_events_dated_ahead(db: Connection, players: Sequence[_Player]) -> list[_Target]:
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


def _erase(archive: Archive, log: Log, targets: Sequence[_Target], relations: _Relations) -> None:
    tombstones = [tombstone for target in targets for tombstone in target.tombstones()]
    # The named id is logged again too: a rebuild may have started after its first record, and before its tombstone.
    log.append([target.entry() for target in targets])
    if isinstance(log, EmbeddedLog) and targets:
        # Later records are redacted as they are read, once the claims in them have been noted.
        archived = {partition: OffsetRange(0, end) for partition, end in archive.progress().positions.items()}
        mentions = list(relations.mentions(targets))
        filed_under = {each for target in targets for each in (target.plain, twin_digest(target.plain))}
        filed_under |= {digest_in(mention.claim.account) for mention in mentions}
        Redactor(Tombstones(tombstones)).redact(
            log, archived, filed_under, {mention.guest_id for mention in mentions if mention.guest_id}
        )
    archive.add_erasures(tombstones)


class Redactor:
    """Removes from the embedded log what some tombstones cover.

    A redacted record is counted just as the original would have been, so it may be redacted before it is archived.
    """

    def __init__(self, tombstones: Tombstones) -> None:
        self._tombstones = tombstones

    def redact(
        self,
        log: EmbeddedLog,
        ranges: Mapping[int, OffsetRange],
        filed_under: Collection[bytes] | None,
        mentioned: Iterable[str],
    ) -> None:
        """Redact the records that are filed under these digests, or any, and blank these guests in others' events."""
        for guest_id in mentioned:
            # Letters and digits are the part of an id that every JSON encoder writes alike.
            text = max(re.findall(rb"[0-9A-Za-z]+", guest_id.encode()), key=len, default=b'"guest_id"')
            log.rewrite(ranges, text, self._without_guest)
        log.redact(ranges, filed_under, self.replacement)

    def replacement(self, record: Record) -> bytes | None:
        """Return the rejection that should take a record's place, or None if the record should stay."""
        received = record.origin.received if record.origin else record.received
        try:
            if record.kind == "link":
                return control.encode(ERASED) if self._is_erased_step(record, received) else None
            item = (
                parse_event(record.value, received)
                if record.kind == "event"
                else control.decode(record.kind, record.value)
            )
        except Rejected as error:
            item = RejectionRecord.of(error, record.value, player_named_in(record.value))

        if isinstance(item, RejectionRecord) and self._tombstones.concern(kept_rejection(item, 0, record)):
            return control.encode(RejectionRecord(item.code, ABOUT_AN_ERASED_PLAYER, count=item.count))
        if isinstance(item, Event | Traits) and self._is_erased(item):
            if item.role == "account":
                # A worker that has yet to read the record must still learn to tell the account from its twin.
                return control.encode(msgspec.structs.replace(ERASED, account=digest(item.player_id)))
            return control.encode(ERASED)
        return None

    def _is_erased(self, item: Event | Traits) -> bool:
        if self._tombstones.erases(item.player_id, item.role, item.time):
            return True
        return isinstance(item, Event) and item.link and self._names_erased_guest(item)

    def _names_erased_guest(self, event: Event) -> bool:
        return bool(event.guest_id and self._tombstones.erases(event.guest_id, "guest", event.time))

    def _is_erased_step(self, record: Record, received: int) -> bool:
        step = decode_step(record)
        until = self._tombstones.until(digest_in(step.guest), "guest")
        if until and isinstance(step, Relay):
            relayed = control.decode("traits", step.value) if step.traits else parse_event(step.value, received)
            return isinstance(relayed, Event | Traits) and relayed.time <= until
        return isinstance(step, LinkRequest | Handover) and (step.time or received) <= until

    def _without_guest(self, record: Record) -> bytes:
        """Blank an erased `guest_id`, keeping the length. A number of one digit has no room for that, and stays."""
        try:
            event = parse_event(record.value, record.origin.received if record.origin else record.received)
        except Rejected:
            return record.value
        if event.link or not self._names_erased_guest(event):
            return record.value

        def blank(found: re.Match[bytes]) -> bytes:
            field, value = found.groups()
            is_the_guest = len(value) > 1 and str(json.loads(value)) == event.guest_id
            return field + b'""'.ljust(len(value)) if is_the_guest else found[0]

        return _GUEST_FIELD.sub(blank, record.value)


def kept_rejection(rejection: RejectionRecord, partition: int, record: Record) -> KeptRejection:
    player = digest(rejection.player_id) if rejection.player_id else None
    place = partition, record.offset
    return KeptRejection(record.received, rejection.code, rejection.message, rejection.text, player, place)
