"""Feeds history to the log, so that it is learned as if it had come live, in whatever order it is fed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from typing import NamedTuple, Protocol

from consumers.jobs.ranker import Ranker
from consumers.jobs.rebuild.generation import RebuildPlan, lacks_history, rebuild_anew
from consumers.jobs.ticks import HistoryClock, Ticker, learns_to_the_end
from consumers.log import Entry, Log, RecordKind, Source
from consumers.log.partitioning import owning_shard
from consumers.players.timeline import GameTimeline, learning_period
from consumers.runtime.wall_clock import now
from consumers.store.lease import Lease
from consumers.store.namespace import Identity, Store
from consumers.store.totals import Totals
from consumers.worker.control import RejectionRecord, tick_entries
from schemas.events import Role, qualified_id
from schemas.problems import Problem, Unavailable
from schemas.times import format_time
from service.bootstrap.system import System
from service.ingest.crew import Crew

_APPENDED_AT_ONCE = 5_000
_APPENDED_BYTES = 8 * 2**20
_BUSY = "Another import is running, or a rebuild. Wait until it has finished."


class HistoryItem(NamedTuple):
    time: int
    player_id: str
    value: bytes
    kind: RecordKind = "event"
    link: bool = False
    guest_id: str | None = None
    added: bool = False
    """A link that stands for no row of a file."""
    role: Role = "account"


class Lookahead(Protocol):
    """What the items say of who is who."""

    def come_late(self, store: Store, timeline: GameTimeline) -> bool: ...

    def links(self, store: Store) -> Iterable[HistoryItem]: ...


class FeedResult(NamedTuple):
    after: Totals
    applied: int
    """Of the items that are not `added`."""
    rebuilt: bool
    late_ids: bool
    """A link or an exclusion came after play that it changes. Only a rebuild learns that play again."""


def feed(
    system: System,
    items: Iterable[HistoryItem],
    rejections: Iterable[RejectionRecord] = (),
    *,
    first_play: int | None,
    size: int = 0,
    ids: Lookahead | None = None,
    end: int | None = None,
    progress: Callable[[int], None] = lambda _: None,
    on_start: Callable[[], None] = lambda: None,
) -> FeedResult:
    """Write items that are in time order, and wait until they are learned. Runs any role that is not running.

    `size` is their number, if known. The clock follows them, and then goes on to `end` if that is given. `progress`
    is told how many have been processed, and `on_start` is called before the first is written.
    """
    with closing(Crew(system, size)) as crew, _leases(system):
        before, live = crew.work_off(), system.namespace.refresh()
        backfill = _needs_rebuild(live, system.log, before, first_play)
        late_ids = bool(ids and not backfill and ids.come_late(live, before.timeline))
        if late_ids and not lacks_history(live.identity, system.log):
            backfill = True
        elif late_ids and ids:
            items = chain(ids.links(live), items)  # At least the items' own play is then learned rightly.
        on_start()
        writer = HistoryWriter(system.log, live.shards, "backfill" if backfill else "import", crew.keep_up)
        for rejection in rejections:
            writer.add(rejection.entry(live.shards))
        if backfill:
            for item in items:
                writer.write(item)
            writer.flush()
            crew.close()  # A worker that is not polled would hold up its group.
            applied = _backfill(live, system.log, writer, end or 0, progress)
            system.namespace.refresh()
        else:
            _Forward(live, writer, crew, before, progress).write(items, end or 0)
            applied = crew.work_off().imported - before.imported
        after = crew.work_off()
        progress(writer.written)
        crew.wait_for_trainer()
        Ranker(system.namespace.current()).rank()  # Workers leave the ranking alone while the clock is held.
    return FeedResult(after, min(max(applied - writer.added, 0), writer.written), backfill, late_ids)


class HistoryWriter:
    def __init__(self, log: Log, shards: int, source: Source, after_append: Callable[[], None] = lambda: None) -> None:
        self.written = self.added = 0
        self.starts = {partition: end for partition, (_, end) in log.offset_ranges().items()}
        self._log, self._shards, self._source, self._after_append = log, shards, source, after_append
        self._entries: list[Entry] = []
        self._bytes = 0

    def write(self, item: HistoryItem) -> None:
        self.written += 1
        self.added += item.added
        shard = owning_shard(item.player_id, self._shards)
        self.add(Entry(shard, item.value, qualified_id(item.player_id, item.role), item.kind, None, self._source))

    def add(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._bytes += len(entry.value)
        if len(self._entries) >= _APPENDED_AT_ONCE or self._bytes >= _APPENDED_BYTES:
            self.flush()
            self._after_append()

    def flush(self) -> None:
        self._log.append(self._entries)
        self._entries, self._bytes = [], 0


@contextmanager
def _leases(system: System) -> Iterator[None]:
    server, keys = system.namespace.server, system.namespace.keys
    with Lease(server, keys, "clock", task=True).held(_BUSY), Lease(server, keys, "rebuild", task=True).held(_BUSY):
        yield


def _needs_rebuild(live: Store, log: Log, totals: Totals, first_play: int | None) -> bool:
    """Whether writing on from where the clock stands would not give what one import of everything does."""
    timeline, period = totals.timeline, learning_period(live.game)
    if first_play is None:
        return False
    if timeline.learned_at % period:
        # If it was the live clock that ticked then, these may be no more than late events.
        follows = not learns_to_the_end(live.game) and first_play >= timeline.learned_at - live.game.lateness
    else:
        follows = first_play >= max(totals.played, timeline.learned_at) and totals.played <= timeline.clock + period
    if follows and not totals.backfill_waiting and not totals.later_mark:
        return False
    if (cause := lacks_history(live.identity, log)) and first_play <= timeline.too_late_until:
        raise Problem(
            f"Nothing was imported. The files reach back to {format_time(first_play)}, and all has settled up "
            f"to {format_time(timeline.too_late_until)}. Older events need a rebuild, and the log cannot give one, as "
            f"{cause}. Run `onemore rebuild FILE…` with an export of the whole history, or import only later events."
        )
    return not cause


def _backfill(live: Store, log: Log, writer: HistoryWriter, end: int, progress: Callable[[int], None]) -> int:
    new, plan = Identity.of(live.game, log, None, replacing=live.identity), RebuildPlan(False, end, writer.starts)
    return rebuild_anew(live, new, log, plan, lambda done, whole: progress(writer.written * done // whole)).imported


class _Forward:
    """Writes ticks among the items. Each waits for the workers, as its gaps come from all that is before it."""

    def __init__(
        self, store: Store, writer: HistoryWriter, crew: Crew, before: Totals, progress: Callable[[int], None]
    ) -> None:
        self._writer, self._crew, self._progress = writer, crew, progress
        self._ticker, self._clock = Ticker(store), HistoryClock(store.game, now())
        self._ticked, self._epoch = before.timeline.clock, before.epoch + 1

    def write(self, items: Iterable[HistoryItem], end: int) -> None:
        for item in items:
            if item.kind == "event" and not item.link and (start := self._clock.tick_before(item.time)):
                self._tick(start, learns=True)
            self._writer.write(item)
        for is_last, (moment, learns) in enumerate(self._clock.last_ticks(end)):
            # Late events may have filled a gap, which only a tick can withdraw.
            self._tick(self._ticked + 1 if is_last and moment < self._ticked else moment, learns=learns)
        self._writer.flush()

    def _tick(self, moment: int, *, learns: bool) -> None:
        if moment <= self._ticked:
            return
        self._writer.flush()
        while True:
            timeline = self._crew.work_off().timeline
            with suppress(Unavailable):
                tick = self._ticker.tick(timeline, moment, self._epoch, learns=learns)
                break
        for entry in tick_entries(tick):
            self._writer.add(entry)
        self._ticked = moment
        self._crew.train()
        self._progress(self._writer.written)
