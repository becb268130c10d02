"""Takes a run of records into a shard: forwards, rejects, drops as a duplicate or applies each one."""

from bisect import bisect_left
from collections.abc import Sequence

from consumers.log import Entry, OffsetRange, Record
from consumers.log.partitioning import address, digest, digest_in, owning_shard, twin_digest
from consumers.players.apply import apply, apply_traits
from consumers.players.merge import without_play
from consumers.players.nested import lift
from consumers.players.player import Player, SentAs
from consumers.players.presence import enter_hour
from consumers.players.unknown_fields import capped, count_unknown
from consumers.store.namespace import Store
from consumers.store.shards import Changes, ShardState, ShardStore, StoredRejection
from consumers.worker import linking
from consumers.worker.control import (
    ERASED,
    Erasure,
    RejectionRecord,
    Traits,
    decode,
    encode,
    erasure_entry,
    without_role,
)
from consumers.worker.forwarding import Forwarder
from consumers.worker.ids import IdHash, Ids
from consumers.worker.linking import GuestMoved, Handover, LinkRefusal, LinkRequest, LinkStep, Relay
from consumers.worker.namesakes import Namesakes, Slot
from consumers.worker.presence import PresenceCounter
from schemas import limits
from schemas.events import TWIN_PREFIX, Event, parse_event, qualified_id, spelling_of, too_late
from schemas.times import HOUR

_Item = Event | Traits | RejectionRecord | LinkStep
Parsed = tuple[Record, int, _Item]
"""A record, when it was first received, and what it holds."""
_Marked = tuple[Record, int, _Item, IdHash | None]


class Intake:
    """Changes `state` as it goes. The caller appends the forwards, redacts `redactions` and commits `changes`."""

    def __init__(
        self, state: ShardState, store: ShardStore, partition: int, generation: Store, forwarder: Forwarder
    ) -> None:
        shards, rules = generation.shards, generation.rules
        self.changes = Changes()
        self.redactions: list[tuple[bytes, OffsetRange]] = []
        self._state, self._partition, self._shards, self._rules = state, partition, shards, rules
        self._store, self._send, self._notify = store, forwarder.send, forwarder.notify
        self._roles_since = generation.identity.roles_since
        self._presence, self._play_times = PresenceCounter(store), list[int]()
        self._horizon = rules.game.horizon
        self._stored: dict[bytes, bytes | None] = {}
        # A partition that is no shard only forwards, and gets no ticks that would drop its days.
        id_days = state.id_days if partition < shards else {}
        self._ids = Ids(id_days, state.timeline.too_late_until, self._horizon, by_role=not self._roles_since)
        self._kept: dict[int, StoredRejection] = {}

    def take(self, items: Sequence[Parsed]) -> None:
        """One player at a time, from packed to packed: thousands of unpacked ones would not fit the CPU's cache."""
        state, ids = self._state, self._ids
        by_spelling: dict[bytes, list[_Marked]] = {}
        by_name: dict[str, list[_Marked]] = {}
        names: dict[bytes, str] = {}
        guests: set[str] = set()
        for record, received, item in items:
            if received < self._roles_since and isinstance(item, Event | Traits):
                item = without_role(item)
            if isinstance(item, Event):
                name, mark = item.player_id, ids.mark(item)
                if item.role == "guest":
                    guests.add(name)
            elif isinstance(item, LinkStep):
                by_spelling.setdefault(digest_in(item.to), []).append((record, received, item, None))
                if isinstance(item, LinkRequest):
                    guests.add(item.guest_id)
                continue
            elif isinstance(item, RejectionRecord) and not item.player_id:
                if item.account:
                    by_spelling.setdefault(item.account, []).append((record, received, item, None))
                else:
                    self._reject(item, record, received)
                continue
            else:
                name, mark = spelling_of(item.player_id or ""), None
            if (theirs := by_name.get(name)) is None:
                names[key := digest(name)] = name
                theirs = by_name[name] = by_spelling.setdefault(key, [])
            theirs.append((record, received, item, mark))
        keys = [*by_spelling, *(twin_digest(digest(name)) for name in guests)]
        values, buckets = self._store.read(keys, ids.wanted())
        self._stored = dict(zip(keys, values, strict=True))
        ids.load(buckets)

        for key, theirs in by_spelling.items():
            # A player who is stored here is on their own shard, which spares most of them the hash.
            stranger = None if self._stored[key] else names.get(key)
            if stranger and (shard := owning_shard(stranger, self._shards)) != self._partition:
                for record, received, item, _ in theirs:
                    self._forward(record, received, item, stranger, shard)
            else:
                self._take_spelling(Namesakes(key, self._read, state, self.changes, self._rules), theirs)

        self.changes.rejections = [self._kept[offset] for offset in sorted(self._kept)]
        self.changes.ids = ids.changed()
        self._count_hours()
        self.changes.presence = self._presence.days
        state.unknown_fields = capped(state.unknown_fields)
        for hour in sorted(state.hours)[: -limits.FLOW_HOURS]:
            del state.hours[hour]

    def _count_hours(self) -> None:
        times, hours, start = sorted(self._play_times), self._state.hours, 0
        while start < len(times):
            hour = times[start] // HOUR
            end = bisect_left(times, (hour + 1) * HOUR, start)
            hours[hour] = hours.get(hour, 0) + end - start
            self._presence.note_last_play(times[end - 1])
            start = end

    def _read(self, key: bytes) -> bytes | None:
        """The batch has read all keys but a twin that it did not expect to need, as when a guest has to move."""
        return self._stored[key] if key in self._stored else self._store.read([key], {})[0][0]

    def _take_spelling(self, namesakes: Namesakes, items: list[_Marked]) -> None:
        """A record is counted here, under the id that it was sent with, even if it then goes on to an account."""
        state, plain = self._state, namesakes.plain
        oldest, applied, imported = state.timeline.too_late_until, 0, 0
        for record, received, item, mark in items:
            if not (isinstance(item, Event) or isinstance(item, Traits)):  # noqa: SIM101 (a tuple is slower)
                if isinstance(item, RejectionRecord):
                    self._take_rejection(namesakes, item, record, received)
                elif isinstance(item, LinkRequest):
                    self._answer(namesakes, item, record, received)
                else:
                    plain.player = self._take_step(plain.player, item, record, received)
                continue

            name, role = item.player_id, item.role
            slot, player = plain, plain.player
            if role != "account" or player is None or player.sent_as is not SentAs.ACCOUNT:
                if role == "account":
                    self._establish_account(namesakes, name, record, received)
                slot, player = namesakes.sender(name, role)

            if item.time <= player.erased:
                self._reject(ERASED, record, received, slot, qualified_id(name, role))
            elif item.time <= oldest and isinstance(item, Event) and not item.link:
                error, sender = too_late(item.time, state.timeline.clock, self._horizon), qualified_id(name, role)
                self._reject(RejectionRecord.of(error, record.value, sender), record, received, slot, sender)
            elif mark and self._ids.is_repeat(mark):
                state.received += 1
                state.duplicate += 1
                if player.erased and not player.id:
                    self._redact(digest(qualified_id(name, role)), record, player)
            else:
                applied += 1
                if record.source != "live":
                    imported += 1
                player_id = player.id or namesakes.id_of(slot, name)
                if player.account:
                    relay = Relay(player.account, address(name), isinstance(item, Traits), record.value)
                    self._send(record, received, relay.entry(self._shards, name))
                elif isinstance(item, Event):
                    slot.player = self._play(player, item, player_id, received)
                    if item.guest_id:
                        self._ask_for_link(slot.player, item, record, received)
                else:
                    slot.player = self._describe(player, item, player_id)

        state.received += applied
        state.applied += applied
        state.imported += imported
        namesakes.save()

    def _establish_account(self, namesakes: Namesakes, spelling: str, record: Record, received: int) -> None:
        moved = namesakes.establish_account(spelling)
        if moved and moved.account:
            step = GuestMoved(moved.account, address(spelling_of(moved.id)))
            self._notify(record, received, step.entry(self._shards))

    def _take_rejection(self, namesakes: Namesakes, rejection: RejectionRecord, record: Record, received: int) -> None:
        if sender := rejection.player_id:
            slot = namesakes.guest if sender.startswith(TWIN_PREFIX) else namesakes.plain
            self._reject(rejection, record, received, slot, sender)
        else:  # It stands where an erased account's record was.
            self._establish_account(namesakes, "", record, received)
            self._reject(rejection, record, received)

    def _play(self, player: Player, event: Event, player_id: str, received: int) -> Player:
        state, rules = self._state, self._rules
        if event.unknown_fields:
            count_unknown(state.unknown_fields, event.unknown_fields)
        if rules.nested:
            lift([event.properties, *(inner.get("properties") for inner in event.inner or ())], rules.nested)
        if rules.exclusion and (player.excluded or rules.exclusion.met_by_event(event)):
            return self._exclude(player, player_id)
        if event.link or event.name in rules.ignored:
            return player
        player.id = player_id
        time = event.time
        if (arrived := enter_hour(player, time // HOUR)) is None:
            apply(player, event, rules, state.unusable)
        else:
            segments = player.segments.copy()
            apply(player, event, rules, state.unusable)
            self._presence.count(player, time, segments, arrived)
        self._play_times.append(time)
        if time > state.played:
            state.played = max(state.played, min(time, received))
        return player

    def _describe(self, player: Player, traits: Traits, player_id: str) -> Player:
        rules = self._rules
        lift([traits.traits], rules.nested)
        if rules.exclusion and (player.excluded or rules.exclusion.met_by_traits(traits.player_id, traits.traits)):
            return self._exclude(player, player_id)
        if not rules.traits.isdisjoint(traits.traits):
            player.id = player_id
            segments = player.segments.copy()
            apply_traits(player, traits.time, traits.traits, rules)
            self._presence.note_moves(player, traits.time, segments)
        return player

    def _exclude(self, player: Player, player_id: str) -> Player:
        if not player.excluded:
            player = without_play(player, self._rules)
            player.id, player.excluded = player_id, True
        return player

    def _ask_for_link(self, player: Player, event: Event, record: Record, received: int) -> None:
        player.id = event.player_id
        if request := linking.request(player, event):
            self._send(record, received, request.entry(self._shards, request.guest_id))

    def _answer(self, namesakes: Namesakes, request: LinkRequest, record: Record, received: int) -> None:
        slot = namesakes.guest
        guest, reply = linking.answer(slot.player, namesakes.id_of(slot, request.guest_id), request, self._rules)
        slot.player = guest
        guest_id = request.guest_id if isinstance(reply, Handover) else None
        self._send(record, received, reply.entry(self._shards, guest_id))
        if request.time <= guest.erased:
            self._redact(twin_digest(digest_in(request.guest)), record, guest)

    def _take_step(self, player: Player | None, step: LinkStep, record: Record, received: int) -> Player | None:
        """Take a step that is addressed to an account."""
        if player is None:
            pass  # Only in a replay, where the account's own records were redacted.
        elif isinstance(step, LinkRefusal):
            linking.release(player, step)
        elif isinstance(step, GuestMoved):
            linking.follow(player, step)
        elif step.guest not in player.guests:
            # The account was erased while this was on its way. A guest whom it did not know yet must go with it.
            self._redact(twin_digest(digest_in(step.guest)), record, player)
            if isinstance(step, Handover) and player.erased:
                erasure = Erasure(digest_in(step.guest), player.erased, done=(digest_in(step.account),), guest=True)
                self._send(record, received, erasure_entry(step.guest, erasure, self._shards))
        elif isinstance(step, Handover):
            return linking.receive(player, step, self._rules)
        elif isinstance(step, Relay):
            if step.traits and isinstance(traits := decode("traits", step.value), Traits):
                return self._describe(player, traits, player.id)
            return self._play(player, parse_event(step.value, received), player.id, received)
        return player

    def _forward(self, record: Record, received: int, item: _Item, player_id: str, shard: int) -> None:
        if isinstance(item, RejectionRecord):
            # Forwarded so that erasure finds it, and as an excerpt, because the record may be too large.
            self._send(record, received, Entry(shard, encode(item), player_id, "rejection"))
        else:
            self._send(record, received, Entry(shard, record.value, player_id, record.kind))

    def _reject(
        self, rejection: RejectionRecord, record: Record, received: int, slot: Slot | None = None, sender: str = ""
    ) -> None:
        """`slot` holds the player whom it is about, and `sender` is the `qualified_id` that the record names."""
        state, player = self._state, slot.player if slot else None
        state.received += rejection.count
        state.rejected[rejection.code] = state.rejected.get(rejection.code, 0) + rejection.count
        kept = StoredRejection(received, rejection.code, rejection.message, rejection.text, slot.key if slot else None)
        if player and player.erased:
            kept.message, kept.text = ERASED.message if rejection is ERASED else "About an erased player.", ""
            self._redact(digest(sender), record, player)
        self._kept[record.offset] = kept

    def _redact(self, key: bytes, record: Record, player: Player) -> None:
        """Each redaction rewrites the log, so a run of retries by a player who has not come back shares one."""
        start = record.offset
        if not player.id and self.redactions and self.redactions[-1][0] == key:
            start = self.redactions.pop()[1].start
        self.redactions.append((key, OffsetRange(start, record.offset + 1)))
