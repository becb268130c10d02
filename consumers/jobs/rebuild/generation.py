"""Fills the next generation, and switches to it. The caller holds the rebuild's lease."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

from consumers.jobs.catch_up import CatchUpTrainer
from consumers.jobs.ranker import Ranker
from consumers.jobs.rebuild.erasures import cut_after_erasures
from consumers.jobs.rebuild.replay import SortedReplay
from consumers.jobs.rebuild.sorting import SortedLog, read_marks, sorted_log
from consumers.jobs.trainer import Trainer
from consumers.log import Entry, Log
from consumers.runtime.wall_clock import now
from consumers.store.namespace import Identity, Store, drop_generations, switch
from consumers.store.totals import Totals, read_totals
from consumers.worker.control import RebuildMark, encode
from consumers.worker.loop import Worker
from schemas.problems import Problem
from schemas.times import DAY, format_time

logger = logging.getLogger("onemore")
HANDOVER = 2.0
"""Seconds for which the old generation stays, while running processes notice the switch."""

OnProgress = Callable[[int, int], None]
"""It is told the work done, and the whole."""


@dataclass(frozen=True)
class RebuildPlan:
    force: bool = False
    clock: int = 0
    own_from: Mapping[int, int] = field(default_factory=dict)
    """Where the records of the import that asks for it begin. The new state counts those alone as `imported`."""
    files_until: int = 0
    """Up to this time, those records take the place of all others."""


def lacks_history(live: Identity, log: Log) -> str | None:
    """Why the log does not hold all that the store was made from, if it does not."""
    if live.log != log.identity:
        return "it is not the same log"
    if any(start > live.starts.get(partition, 0) for partition, (start, _) in log.offset_ranges().items()):
        return "its retention has dropped the oldest records"
    return None


def rebuild_anew(live: Store, new: Identity, log: Log, plan: RebuildPlan, progress: OnProgress) -> Totals:
    """From all that the log holds now. The caller holds the clock's lease too, and `live` has the new definition."""
    ranges, totals = cut_after_erasures(live, log), read_totals(live)
    marks, epoch = read_marks(log, ranges, new.shards)
    moment, cut = now(), {partition: end for partition, (_, end) in ranges.items()}
    clock = max(plan.clock, totals.timeline.clock if totals.timeline.clock <= moment else 0)
    files_from = dict(plan.own_from) if plan.files_until else {}
    epoch = max(epoch, totals.epoch) + 1
    mark = RebuildMark(epoch, new.shards, cut, moment, clock, plan.files_until, files_from, new.roles_since)
    store = _fill(live, new, log, [*marks, mark], plan, progress)
    # From here on, a worker finishes the rebuild if this process does not.
    log.append([Entry(partition, encode(mark), kind="mark") for partition in cut])
    return _take_over(live, store, log)


def rebuild_to_mark(live: Store, log: Log, marks: Sequence[RebuildMark], progress: OnProgress) -> Totals:
    """As the last mark's own rebuild did."""
    new = Identity.of(live.game, log, None, replacing=live.identity)
    return _take_over(live, _fill(live, new, log, marks, RebuildPlan(force=True), progress), log)


def _fill(
    live: Store, new: Identity, log: Log, marks: Sequence[RebuildMark], plan: RebuildPlan, progress: OnProgress
) -> Store:
    drop_generations(live)  # what an interrupted rebuild has left
    store, mark = Store(live.server, new, live.game), marks[-1]
    logged = sum(max(end - new.starts.get(partition, 0), 0) for partition, end in mark.cut.items())
    logger.info("Rebuilding from %d records.", logged, extra={"event": "rebuild", "records": logged})
    with sorted_log(log, store, marks, plan.own_from, lambda read: progress(read // 4, logged)) as records:
        if not plan.force:
            _check_date(records, mark.time)
        share = 0.75 * logged / max(records.size, 1)
        with closing(CatchUpTrainer(store, records.size)) as trainer:
            replay = SortedReplay(store, mark, trainer, lambda done: progress(logged // 4 + int(share * done), logged))
            replay.run(records)
    progress(logged, logged)
    return store


def _check_date(records: SortedLog, moment: int) -> None:
    """A date that was ahead leaves a jump in the log. Without one, it is more likely behind now."""
    if records.first_future and (not records.kept_events or records.first_future < moment + DAY):
        raise Problem(
            f"This machine's date is {format_time(moment)}, and {records.future_events:,} events are dated after that, "
            f"from {format_time(records.first_future)} on. If the date is wrong now, correct it. If it was wrong when "
            "they came, run `onemore rebuild --force`, which sets them aside for good."
        )


def _take_over(live: Store, store: Store, log: Log) -> Totals:
    trainer = Trainer(store)
    with closing(Worker(lambda: store, log, shared=False)) as worker:
        # Each round catches up with what came during the last, so that the switch sets answers back by moments only.
        for ranked in (False, True, False):
            ranges = log.offset_ranges()
            while read_totals(store, ranges).lag(ranges):
                worker.step()
                while trainer.step():
                    pass
            if ranked:
                Ranker(store).rank()
    if not switch(live.server, live.identity, store.identity):
        raise Problem("The store changed during the rebuild, and still serves its old state. Run it again.")
    logger.info("The rebuilt state is live.", extra={"event": "rebuilt", "generation": store.identity.generation})
    time.sleep(HANDOVER)
    drop_generations(store)
    return read_totals(store, log.offset_ranges())
