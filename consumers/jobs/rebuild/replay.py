"""Takes sorted records through the shards, with the ticks that one import of them all would have written."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice

from consumers.jobs.catch_up import CatchUpTrainer
from consumers.jobs.rebuild.identities import Identities, Person
from consumers.jobs.rebuild.sorting import SortedLog, SortedRecord
from consumers.jobs.ticks import HistoryClock, Ticker
from consumers.log import Batch, Entry, OffsetRange, Record, RecordKind
from consumers.log.partitioning import address, digest, owning_shard, twin_digest
from consumers.players.links import LinkState, is_account
from consumers.players.player import Player, SentAs
from consumers.runtime.collector import collector_paused
from consumers.store.namespace import Store
from consumers.store.shards import Changes, ShardStore
from consumers.worker.control import RebuildMark, tick_entries
from consumers.worker.loop import BATCH
from consumers.worker.namesakes import Namesakes
from consumers.worker.shard import Shard
from schemas.events import TWIN_PREFIX, spelling_of

_BATCH_BYTES = 8 * 2**20
_PERSONS_AT_ONCE = 2_000


class SortedReplay:
    """It stands in for the log, so what one shard writes to another stays in memory, and arrives before any tick."""

    def __init__(
        self, store: Store, mark: RebuildMark, trainer: CatchUpTrainer, progress: Callable[[int], None]
    ) -> None:
        self._store, self._mark, self._progress = store, mark, progress
        self._ticker, self._trainer = Ticker(store), trainer
        self._shards = [Shard(store, self, partition) for partition in range(store.shards)]
        self._positions = [shard.state.position for shard in self._shards]
        self._waiting: dict[int, list[Record]] = {}
        self._taken = 0

    def run(self, records: SortedLog) -> None:
        clock = HistoryClock(self._store.game, self._mark.time)
        self._take(records.undated(), clock)
        persons = records.identities.persons()
        while chunk := list(islice(persons, _PERSONS_AT_ONCE)):
            self._introduce(chunk, records.identities)
        self._shards = [Shard(self._store, self, partition) for partition in range(self._store.shards)]
        self._take(records.dated(), clock)
        for time, learns in clock.last_ticks(self._mark.clock):
            self._tick(time, learns=learns)
        self._go_on_from_cut()

    def append(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            self._queue(entry.partition, Record(0, self._mark.time, entry.value, entry.kind, entry.origin))

    def redact(self, partition: int, player: bytes, offsets: OffsetRange, replacement: bytes) -> None:
        """The log itself has been redacted by now."""

    def rewrite(self, text: bytes, until: int, edit: Callable[[RecordKind, bytes], bytes]) -> None:
        """As for `redact`."""

    def _take(self, records: Iterable[SortedRecord], clock: HistoryClock) -> None:
        count = size = 0
        for time, is_play, shard, kind, received, value, is_own in records:
            if is_play and (start := clock.tick_before(time)):
                self._tick(start, learns=True)
            self._queue(shard, Record(0, received, value, kind, None, "import" if is_own else "live"))
            self._taken, count, size = self._taken + 1, count + 1, size + len(value)
            if count >= BATCH or size >= _BATCH_BYTES:
                self._work_off()
                count = size = 0
        self._work_off()

    def _introduce(self, persons: list[Person], identities: Identities) -> None:
        """Stores them as their roles, links and exclusions would have left them, had those come before all play."""
        store = self._store
        by_shard: dict[int, dict[bytes, list[tuple[str, Person]]]] = defaultdict(lambda: defaultdict(list))
        for person in persons:
            for each in (person.id, *person.guests):
                by_shard[owning_shard(each, store.shards)][digest(spelling_of(each))].append((each, person))
        for partition, spellings in by_shard.items():
            shard, changes = ShardStore(store, partition), Changes()
            state, keys = shard.load(), [*spellings, *map(twin_digest, spellings)]
            stored = dict(zip(keys, shard.read(keys, {})[0], strict=True))
            for key, ids in spellings.items():
                namesakes = Namesakes(key, stored.get, state, changes, store.rules)
                if identities.is_account(key):
                    namesakes.establish_account(spelling_of(ids[0][0]))
                for each, person in ids:
                    slot = namesakes.twin if each.startswith(TWIN_PREFIX) else namesakes.plain
                    if person.guests or person.excluded:
                        slot.player = slot.player or store.rules.new_player(each)
                        _identify(slot.player, each, person, identities)
                namesakes.save()
            shard.commit(state, changes)

    def _queue(self, shard: int, record: Record) -> None:
        record.offset = self._positions[shard]
        self._positions[shard] += 1
        self._waiting.setdefault(shard, []).append(record)

    def _work_off(self) -> None:
        while self._waiting:
            records = self._waiting.pop(shard := min(self._waiting))
            with collector_paused():
                self._shards[shard].consume(Batch(shard, records, records[-1].offset + 1))
        self._progress(self._taken)

    def _tick(self, time: int, *, learns: bool) -> None:
        self._work_off()
        if time > (timeline := self._shards[0].state.timeline).clock:
            self.append(tick_entries(self._ticker.tick(timeline, time, self._mark.epoch, learns=learns)))
            self._work_off()
            self._trainer.keep_up()

    def _go_on_from_cut(self) -> None:
        """Whatever is forwarded on account of a record before the cut has been taken with that record."""
        cut = self._mark.cut
        for partition, position in cut.items():
            shard = ShardStore(self._store, partition)
            state = shard.load()
            state.position, state.epoch, state.mark = position, self._mark.epoch, self._mark.epoch
            state.forwarded, state.forwards_received = {}, {each: end - 1 for each, end in cut.items()}
            state.steps_sent, state.steps_received = {}, dict(state.forwards_received)
            shard.commit(state, Changes())


def _identify(player: Player, player_id: str, person: Person, identities: Identities) -> None:
    """Make the player one of the person's ids."""
    player.id = player_id
    if player_id != person.id:
        player.account, player.sent_as = address(person.id), identities.sent_as(player_id)
        return
    player.excluded = person.excluded
    player.guests = {
        address(spelling_of(guest)): LinkState.LINKED_TWIN if guest.startswith(TWIN_PREFIX) else LinkState.LINKED
        for guest in person.guests
    }
    if not is_account(player):  # Their first record that may be an account's makes a guest unknown.
        player.sent_as = SentAs.UNKNOWN if person.guests else SentAs.GUEST
