"""Applies a run of valid records to a shard. Each is forwarded to its player's shard, dropped, or applied.

Nothing is counted here. The archiver reads the same records, and accounts for every one.
"""

from collections.abc import Sequence

from consumers.log import Entry, Record
from consumers.log.partitioning import address, digest, digest_in, owning_shard, twin_digest
from consumers.players.apply import apply, apply_traits
from consumers.players.merge import without_play
from consumers.players.nested import lift
from consumers.players.player import Player, SentAs
from consumers.store.namespace import Store
from consumers.store.shards import Changes, ShardState, ShardStore
from consumers.worker import linking
from consumers.worker.control import Traits, decode
from consumers.worker.forwarding import Forwarder
from consumers.worker.ids import IdHash, Ids
from consumers.worker.linking import GuestMoved, Handover, LinkRefusal, LinkRequest, LinkStep, Relay
from consumers.worker.namesakes import Namesakes
from schemas.events import Event, parse_event, spelling_of

Item = Event | Traits | LinkStep
Parsed = tuple[Record, int, Item]
"""A record, when it was first received, and what it holds."""
_Keyed = tuple[Record, int, Item, IdHash | None]


class Intake:
    """Works out the changes for one commit, and updates `state` as it goes.

    Afterwards the caller appends the forwarded records to the log, and commits `changes`.
    """

    def __init__(
        self, state: ShardState, store: ShardStore, partition: int, generation: Store, forwarder: Forwarder
    ) -> None:
        self.changes = Changes()
        self._state, self._store, self._forwarder = state, store, forwarder
        self._partition, self._shards, self._rules = partition, generation.shards, generation.rules
        self._stored: dict[bytes, bytes | None] = {}
        # A partition that is no shard only forwards, and gets no ticks that would drop its days.
        id_days = state.id_days if partition < generation.shards else {}
        self._outages = state.timeline.outages()
        self._ids = Ids(id_days, state.timeline.too_late_until, generation.game.horizon)

    def take(self, items: Sequence[Parsed]) -> None:
        """Apply the records, after reading all of their players and deduplication keys in one round trip.

        Each player is unpacked, updated and packed again before the next, because thousands of unpacked players would
        not fit in the processor's cache.
        """
        by_spelling, spellings, guests = self._group(items)
        keys = [*by_spelling, *(twin_digest(digest(guest)) for guest in guests)]
        values, buckets = self._store.read(keys, self._ids.wanted())
        self._stored = dict(zip(keys, values, strict=True))
        self._ids.load(buckets)

        for key, theirs in by_spelling.items():
            # A player who is stored here is on their own shard, which spares most of them the hash.
            stranger = None if self._stored[key] else spellings.get(key)
            if stranger and (shard := owning_shard(stranger, self._shards)) != self._partition:
                for record, received, _, _ in theirs:
                    self._forwarder.send(record, received, Entry(shard, record.value, stranger, record.kind))
            else:
                namesakes = Namesakes(key, self._read, self._state, self.changes, self._rules)
                self._take_spelling(namesakes, theirs)
                namesakes.save()
        self.changes.ids = self._ids.changed()

    def _group(self, items: Sequence[Parsed]) -> tuple[dict[bytes, list[_Keyed]], dict[bytes, str], set[str]]:
        """Return the records of each spelling by its digest, the spellings themselves, and those sent as guests."""
        by_spelling: dict[bytes, list[_Keyed]] = {}
        by_text: dict[str, list[_Keyed]] = {}
        spellings: dict[bytes, str] = {}
        guests: set[str] = set()
        key_of = self._ids.key_of
        for record, received, item in items:
            if isinstance(item, Event):
                id_key = key_of(item)
            elif isinstance(item, Traits):
                id_key = None
            else:
                by_spelling.setdefault(digest_in(item.to), []).append((record, received, item, None))
                if isinstance(item, LinkRequest):
                    guests.add(item.guest_id)
                continue
            spelling = item.player_id
            if item.role == "guest":
                guests.add(spelling)
            if (theirs := by_text.get(spelling)) is None:
                spellings[key := digest(spelling)] = spelling
                theirs = by_text[spelling] = by_spelling.setdefault(key, [])
            theirs.append((record, received, item, id_key))
        return by_spelling, spellings, guests

    def _read(self, key: bytes) -> bytes | None:
        """Return what is stored under a key. Only a twin that the batch did not expect to need costs a round trip."""
        return self._stored[key] if key in self._stored else self._store.read([key], {})[0][0]

    def _take_spelling(self, namesakes: Namesakes, items: list[_Keyed]) -> None:
        """Apply, in order, the records whose ids have one spelling."""
        plain, too_late_until, is_repeat = namesakes.plain, self._state.timeline.too_late_until, self._ids.is_repeat
        for record, received, item, id_key in items:
            if isinstance(item, LinkStep):
                self._take_step(namesakes, item, record, received)
                continue

            slot, player = plain, plain.player
            if item.role != "account" or player is None or player.sent_as is not SentAs.ACCOUNT:
                if item.role == "account":
                    self._establish_account(namesakes, item.player_id, record, received)
                slot, player = namesakes.sender(item.player_id, item.role)
            if item.time <= player.erased or (id_key and is_repeat(id_key)):
                continue
            if item.time <= too_late_until and isinstance(item, Event) and not item.link:
                continue  # It is archived, and reaches the player at the next rebuild.

            player_id = player.id or namesakes.id_of(slot, item.player_id)
            if player.account:
                relay = Relay(player.account, address(item.player_id), isinstance(item, Traits), record.value)
                self._forwarder.send(record, received, relay.entry(self._shards, item.player_id))
            elif isinstance(item, Event):
                slot.player = self._play(player, item, player_id, received)
                if item.guest_id:
                    self._ask_for_link(slot.player, item, record, received)
            else:
                slot.player = self._describe(player, item, player_id)

    def _establish_account(self, namesakes: Namesakes, spelling: str, record: Record, received: int) -> None:
        moved = namesakes.establish_account(spelling)
        if moved and moved.account:
            step = GuestMoved(moved.account, address(spelling_of(moved.id)))
            self._forwarder.notify(record, received, step.entry(self._shards))

    def _play(self, player: Player, event: Event, player_id: str, received: int) -> Player:
        """Apply an event, unless it excludes the player or is only a link, and return the player."""
        state, rules = self._state, self._rules
        if rules.nested:
            lift([event.properties, *(inner.get("properties") for inner in event.inner or ())], rules.nested)
        if rules.exclusion and (player.excluded or rules.exclusion.met_by_event(event)):
            return self._exclude(player, player_id)
        if event.link:
            return player
        player.id = player_id
        apply(player, event, rules, state.unusable, self._outages)
        if event.time > state.played and rules.is_play(event):
            state.played = max(state.played, min(event.time, received))
        return player

    def _describe(self, player: Player, traits: Traits, player_id: str) -> Player:
        """Apply traits, which are segment values that came without play, and return the player."""
        rules = self._rules
        lift([traits.traits], rules.nested)
        if rules.exclusion and (player.excluded or rules.exclusion.met_by_traits(traits.player_id, traits.traits)):
            return self._exclude(player, player_id)
        if not rules.traits.isdisjoint(traits.traits):
            player.id = player_id
            apply_traits(player, traits.time, traits.traits, rules)
        return player

    def _exclude(self, player: Player, player_id: str) -> Player:
        if not player.excluded:
            player = without_play(player, self._rules)
            player.id, player.excluded = player_id, True
        return player

    def _ask_for_link(self, player: Player, event: Event, record: Record, received: int) -> None:
        player.id = event.player_id
        if request := linking.request(player, event):
            self._forwarder.send(record, received, request.entry(self._shards, request.guest_id))

    def _take_step(self, namesakes: Namesakes, step: LinkStep, record: Record, received: int) -> None:
        """Apply one step of a link. A request is addressed to a guest, and every other step of a link to an account."""
        if isinstance(step, LinkRequest):
            slot = namesakes.guest
            slot.player, reply = linking.answer(slot.player, namesakes.id_of(slot, step.guest_id), step, self._rules)
            guest_id = step.guest_id if isinstance(reply, Handover) else None
            self._forwarder.send(record, received, reply.entry(self._shards, guest_id))
            return
        account = namesakes.plain.player
        if account is None or step.guest not in account.guests:
            return  # The account was erased while the step was on its way. The archiver erases the guest too.
        if isinstance(step, LinkRefusal):
            linking.release(account, step)
        elif isinstance(step, GuestMoved):
            linking.follow(account, step)
        elif isinstance(step, Handover):
            namesakes.plain.player = linking.receive(account, step, self._rules, self._outages)
        elif isinstance(step, Relay):
            if step.traits and isinstance(traits := decode("traits", step.value), Traits):
                namesakes.plain.player = self._describe(account, traits, account.id)
            else:
                namesakes.plain.player = self._play(account, parse_event(step.value, received), account.id, received)
