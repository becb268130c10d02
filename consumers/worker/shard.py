"""Turns one partition's records into commits.

A tick or an erasure gets a commit of its own, after all the records that precede it.
"""

from consumers.log import Batch, LogWriter, Record
from consumers.players.links import is_account
from consumers.players.player import unpack_player
from consumers.runtime.metrics import timed
from consumers.store.namespace import Store
from consumers.store.shards import Changes, ShardStore
from consumers.worker.control import Erasure, RejectionRecord, Tick, Traits, decode_record
from consumers.worker.forwarding import Forwarder
from consumers.worker.intake import Intake, Parsed
from consumers.worker.linking import decode_step
from consumers.worker.namesakes import Namesakes
from schemas.errors import Rejected
from schemas.events import parse_event
from schemas.times import DAY


class Shard:
    """The players of one partition, and the worker's position in it.

    After any exception, `state` may be ahead of what Redis holds. The caller must then drop this object and make
    another.
    """

    def __init__(self, store: Store, log: LogWriter, partition: int) -> None:
        self._generation, self._log, self._partition = store, log, partition
        self._store = ShardStore(store, partition)
        self.check = self._store.check
        self.state = self._store.load()
        self._forwarder = Forwarder(self.state, partition, store)

    @timed("worker", "validate")
    def consume(self, batch: Batch) -> None:
        """Validate each record, apply those that are valid, and commit the result with the batch's position."""
        items: list[Parsed] = []
        for record in batch.records:
            received = record.received
            if record.origin:
                if not self._forwarder.receive(record.origin):
                    continue
                received = record.origin.received
            try:
                if record.kind == "event":
                    items.append((record, received, parse_event(record.value, received)))
                    continue
                if record.kind == "link":
                    items.append((record, received, decode_step(record)))
                    continue
                control = decode_record(record, self._partition, self._generation.shards)
            except Rejected:
                continue  # The archiver counts it, and keeps the reason.
            if isinstance(control, Traits):
                items.append((record, received, control))
            elif isinstance(control, Tick | Erasure):
                self._apply(items, record.offset)
                items = []
                changes = self._tick(control) if isinstance(control, Tick) else self._erase(control)
                self._commit(changes, record.offset + 1)
            elif isinstance(control, RejectionRecord) and (key := self._unknown_account(control)):
                self._apply(items, record.offset)
                items = []
                self._commit(self._establish_account(key), record.offset + 1)
        self._apply(items, batch.position)

    def skip(self, record: Record, position: int) -> None:
        """Pass over a record without applying any of it, and go on from `position`."""
        if record.origin:
            self._forwarder.receive(record.origin)  # The forwards that follow it in its chain must still be taken.
        self._commit(Changes(), position)

    @timed("worker", "apply")
    def _apply(self, items: list[Parsed], position: int) -> None:
        if position == self.state.position:
            return
        intake = Intake(self.state, self._store, self._partition, self._generation, self._forwarder)
        intake.take(items)
        # This comes before the commit, and is safe to repeat if the commit never happens.
        with timed("worker", "forward"):
            self._log.append(self._forwarder.take_entries())
        self._commit(intake.changes, position)

    def _tick(self, tick: Tick) -> Changes:
        """Move the watermark, and forget the event ids of the days that are now too late."""
        state, game = self.state, self._generation.game
        if tick.generation < self._generation.identity.generation or tick.time <= state.timeline.clock:
            return Changes()
        gaps = tuple(gap for gap in tick.gaps if gap.segment < len(game.segments))
        state.timeline = state.timeline.after(tick.time, gaps, tick.hold, game, learns=True, shortfalls=tick.shortfalls)
        expired = [day for day in state.id_days if (day + 1) * DAY <= state.timeline.too_late_until]
        for day in expired:
            del state.id_days[day]
        return Changes(expired_days=expired)

    @timed("worker", "erase")
    def _erase(self, erasure: Erasure) -> Changes:
        changes = Changes()
        namesakes = Namesakes(erasure.player, self._read, self.state, changes, self._generation.rules)
        self.state.erasures += namesakes.erase(erasure.time, guest=erasure.guest)
        namesakes.save()
        return changes

    def _establish_account(self, key: bytes) -> Changes:
        """Stand in for an account's record that was redacted unread, so that its erasure spares its twin."""
        changes = Changes()
        namesakes = Namesakes(key, self._read, self.state, changes, self._generation.rules)
        namesakes.establish_account("")
        namesakes.save()
        return changes

    def _unknown_account(self, rejection: RejectionRecord) -> bytes | None:
        """Return the digest of the account whose record this replaced, unless it is stored as an account already."""
        if not isinstance(rejection.account, bytes):
            return None
        stored = self._read(rejection.account)
        return None if stored and is_account(unpack_player(stored)) else rejection.account

    def _read(self, key: bytes) -> bytes | None:
        [value], _ = self._store.read([key], {})
        return value

    def _commit(self, changes: Changes, position: int) -> None:
        self.state.position = position
        self._store.commit(self.state, changes)
