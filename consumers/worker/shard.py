"""One partition's records, turned into commits. Ticks and erasures each get their own, after all that precedes them."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec import UNSET
from msgspec.structs import replace

from consumers.log import Batch, LogWriter, Record
from consumers.log.partitioning import twin_digest
from consumers.players.player import pack, unpack_player
from consumers.players.settle import due, settle
from consumers.players.timeline import NEVER, GameTimeline
from consumers.runtime.metrics import timed
from consumers.store.namespace import Store
from consumers.store.shards import Changes, LabelBatch, ShardStore
from consumers.worker import control
from consumers.worker.control import ERASED, FIRST_MARK, Erasure, RebuildMark, RejectionRecord, Tick
from consumers.worker.counting import mark_stopped
from consumers.worker.erasure import erase, next_erasure, remove_from_log
from consumers.worker.forwarding import Forwarder
from consumers.worker.intake import Intake, Parsed
from consumers.worker.linking import LinkStep, decode_step
from consumers.worker.namesakes import Namesakes
from consumers.worker.presence import oldest_needed
from schemas.events import parse_event, player_named_in
from schemas.problems import Rejected
from schemas.times import DAY

SETTLED_AT_ONCE = 2_000


class Shard:
    """After any exception its `state` may be ahead of the store: drop it, and make another."""

    def __init__(self, store: Store, log: LogWriter, partition: int) -> None:
        self._partition, self._shards = partition, store.shards
        self._rules = store.rules
        self._log, self._generation = log, store
        self._store = ShardStore(store, partition)
        self.check = self._store.check
        self.state = self._store.load()
        self._forwarder = Forwarder(self.state, partition, store)

    @timed("worker", "validate")
    def consume(self, batch: Batch) -> None:
        items: list[Parsed] = []
        for record in batch.records:
            received = record.received
            if record.source == "backfill":
                self.state.backfill_waiting += 1
                continue
            if record.origin:
                # A step of a link that is no longer one was redacted, and its event is counted where it came in.
                is_new = self._forwarder.receive(record.origin) or self._is_missed_erasure(record)
                if not is_new or (record.origin.lineage and record.kind != "link"):
                    continue
                received = record.origin.received
            try:
                if record.kind == "event":
                    items.append((record, received, parse_event(record.value, received)))
                    continue
                item = self._decode(record)
            except Rejected as error:
                item = RejectionRecord.of(error, record.value, player_named_in(record.value))
            if isinstance(item, RebuildMark):
                self._meet_mark(item.epoch)
            elif isinstance(item, Tick | Erasure):
                self._take(items, record.offset)
                items = []
                self._commit(
                    self._tick(item) if isinstance(item, Tick) else self._erase(item, record), record.offset + 1
                )
            else:
                items.append((record, received, item))
        self._take(items, batch.position)

    def reject(self, record: Record, error: Rejected, position: int) -> None:
        """Count a record as rejected without applying any of it, and go on from `position`."""
        if record.origin:
            self._forwarder.receive(record.origin)  # The forwards that follow it in its chain must still be taken.
        # A step of a link is packed, so an erasure could not find a player's id in its text.
        text = b"" if record.kind == "link" else record.value
        self._take([(record, record.received, RejectionRecord.of(error, text, player_named_in(text)))], position)

    def _is_missed_erasure(self, record: Record) -> bool:
        """Around a rebuild, two generations write erasures of other ids, and those of one may not fit its chain."""
        with suppress(Rejected):
            if record.kind == "erasure" and isinstance(erasure := control.decode("erasure", record.value), Erasure):
                value = self._read(twin_digest(erasure.player) if erasure.guest else erasure.player)
                return not value or unpack_player(value).erased < erasure.time
        return False

    def _decode(self, record: Record) -> control.Control | LinkStep:
        if record.kind == "link":
            return decode_step(record)
        item = control.decode_record(record, self._partition, self._shards)
        if isinstance(item, Tick) and any(gap.segment >= len(self._rules.game.segments) for gap in item.gaps):
            return replace(item, gaps=tuple(gap for gap in item.gaps if gap.segment < len(self._rules.game.segments)))
        return item

    @timed("worker", "apply")
    def _take(self, items: list[Parsed], position: int) -> None:
        if position == self.state.position:
            return
        intake = Intake(self.state, self._store, self._partition, self._generation, self._forwarder)
        intake.take(items)
        # Both come before the commit, and are safe to repeat if it never happens.
        with timed("worker", "forward"):
            self._log.append(self._forwarder.take_entries())
        for player, offsets in intake.redactions:
            self._log.redact(self._partition, player, offsets, control.encode(ERASED))
        self._commit(intake.changes, position)

    @timed("worker", "settle")
    def _tick(self, tick: Tick) -> Changes:
        state, game = self.state, self._rules.game
        if tick.fresh_since is not UNSET:
            self._meet_mark(FIRST_MARK)
            return Changes()
        if tick.epoch < state.epoch:
            return Changes()
        state.epoch = tick.epoch
        if tick.time <= state.timeline.clock:
            return Changes()

        timeline = state.timeline.after(tick.time, tick.gaps, tick.hold, game, learns=tick.learns)
        changes = Changes()
        if tick.learns:
            changes = self._work_off(partial(self._store.due, timeline.cutoff), self._settle, timeline)
        if game.progress:
            if changes.due or changes.not_due:
                self._commit(changes, state.position)
            stopping = partial(self._store.stopping, timeline.game_clock())
            changes = self._work_off(stopping, partial(mark_stopped, self._store, rules=self._rules), timeline)

        changes.expired_days = [day for day in state.id_days if (day + 1) * DAY <= timeline.too_late_until]
        for day in changes.expired_days:
            del state.id_days[day]
        if (oldest := oldest_needed(timeline)) > oldest_needed(state.timeline):
            changes.expired_presence = [day for day in self._store.presence_days() if day < oldest]
        state.timeline = timeline
        return changes

    def _work_off(
        self,
        find: Callable[[int], list[bytes]],
        work: Callable[[list[bytes], GameTimeline], Changes],
        timeline: GameTimeline,
    ) -> Changes:
        """Commits all but the last part, which can share the tick's own commit."""
        while len(digests := find(SETTLED_AT_ONCE)) == SETTLED_AT_ONCE:
            self._commit(work(digests, timeline), self.state.position)
        return work(digests, timeline)

    def _meet_mark(self, epoch: int) -> None:
        """It goes on serving what it has, while the rebuild that it lacks is run beside it."""
        if epoch > self.state.mark:
            self.state.later_mark = max(self.state.later_mark, epoch)

    def _settle(self, digests: list[bytes], timeline: GameTimeline) -> Changes:
        values, _ = self._store.read(digests, {})
        changes, label_batch, rules, cutoff = Changes(same_rows=True), LabelBatch([], []), self._rules, timeline.cutoff
        for key, value in zip(digests, values, strict=True):
            if value is None:
                changes.not_due.append(key)
                continue
            player = unpack_player(value)
            before = player.past
            labels, waits, released = settle(player, key, timeline, rules)
            if player.past is not before:
                self.state.settled += player.past.sessions - before.sessions
                label_batch.labels.extend(labels)
            label_batch.waits.extend(waits)
            if released:
                label_batch.rows.append(key)
            # A stored due time is only a lower bound: the session may have grown since.
            if (packed := pack(player)) != value:
                changes.players[key] = packed
            if (next_due := due(player, rules)) == NEVER:
                changes.not_due.append(key)
            else:
                # One whom a gap of their segment holds back is looked at again each day.
                changes.due[key] = next_due if next_due > cutoff else (cutoff // DAY + 1) * DAY
        if label_batch.labels or label_batch.waits or label_batch.rows:
            changes.label_batch = timeline.clock, label_batch
        return changes

    @timed("worker", "erase")
    def _erase(self, erasure: Erasure, record: Record) -> Changes:
        changes = Changes()
        namesakes = Namesakes(erasure.player, self._read, self.state, changes, self._rules)
        target = erase(namesakes, erasure, self._rules)
        namesakes.save()
        changes.erased_rejections = [kept for kept in self._store.rejections() if kept.player in target.keys]
        self.state.erasures += 1
        if following := next_erasure(erasure, target.player, self._shards):
            self._forwarder.send(record, record.received, following)
            self._log.append(self._forwarder.take_entries())
        remove_from_log(self._log, self._generation, self._partition, record, target)
        return changes

    def _read(self, key: bytes) -> bytes | None:
        [value], _ = self._store.read([key], {})
        return value

    def _commit(self, changes: Changes, position: int) -> None:
        self.state.position = position
        self._store.commit(self.state, changes)
