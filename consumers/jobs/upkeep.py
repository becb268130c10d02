"""Notices when the state in Redis no longer follows from the archive, and rebuilds it without being asked."""

import logging
import threading
import time
from contextlib import closing
from functools import lru_cache

from msgspec.structs import replace

from consumers.archive import Archive
from consumers.jobs.runner import JobProcess
from consumers.jobs.system import System, WrongArchive, record_identity, recorded_identity
from consumers.messaging.ledger import restore_ledger
from consumers.players.timeline import Gap
from consumers.runtime.loops import note_activity
from consumers.runtime.wall_clock import now
from consumers.store.lease import is_rebuilding
from consumers.store.models import has_models
from consumers.store.namespace import Identity, Store, StoreLost, name_of, switch
from consumers.store.totals import read_totals, read_uncounted
from schemas.times import DAY, HOUR

logger = logging.getLogger("onemore")
LATE_SHARE = 0.001
"""Events that were too late for the live players start a rebuild once they are this share of history."""
_SECONDS_BETWEEN_TRIES = 30


class Upkeep:
    """A loop of the trainer role. The rebuild runs in a process of its own, while the old state keeps answering."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._running: JobProcess | None = None
        self._cause: str | None = None
        self._not_before = 0.0

    def step(self) -> bool:
        """Start a rebuild if the state needs one, or collect one that has ended, and say whether to
        call again at once.
        """
        if self._running:
            return self._collect(self._running)
        namespace = self._system.namespace
        if time.monotonic() < self._not_before or is_rebuilding(namespace.server, namespace.keys):
            self._cause = None
            return False
        # A cause must be seen twice, because an import takes the lease for its rebuild a moment after its commit.
        seen, self._cause = self._cause, why_rebuild(self._system)
        if self._cause:
            note_activity()
        if self._cause and seen:
            self._running = JobProcess(self._system.wiring, _restore_job, None)
        elif not self._cause:
            restore_ledger(namespace.current(), self._system.archive)
        return False

    def close(self) -> None:
        """Kill any rebuild that is running. The old state stays as it was."""
        if self._running:
            self._running.close(at_once=True)

    def _collect(self, job: JobProcess) -> bool:
        if job.running():
            return False
        if failure := job.failure():
            logger.warning("The rebuild failed, and will be tried again. %s", failure)
            self._not_before = time.monotonic() + _SECONDS_BETWEEN_TRIES
        job.close()
        self._running = self._cause = None
        return True


def restore(system: System) -> None:
    """Rebuild the state if it needs that, and say why. Of several callers, one works while the others wait."""
    from consumers.jobs.archiver import Archiver
    from consumers.jobs.rebuild import build_generation, exclusively

    with exclusively(system):
        recorded = recorded_identity(system.archive)
        if recorded and (cause := why_rebuild(system)):
            logger.warning("%s Onemore rebuilds it from the archive in %s.", cause, system.wiring.archive)
            # The new generation passes over the old one's ticks, so it takes its watermark from those in the archive.
            with closing(Archiver(system.archive, system.log, recorded.game, recorded.shards)) as archiver:
                archiver.drain()
            build_generation(system, recorded.game, recorded.shards, relearn=cause == _LATE_EVENTS)


_LATE_EVENTS = "Events that came too late for the live players change the state."


def why_rebuild(system: System) -> str | None:
    """Return a sentence on why the state in Redis must be rebuilt, or None if it is sound."""
    archive = system.archive
    try:
        store = system.namespace.refresh()
    except StoreLost:
        return f"Redis holds no state for the game {system.wiring.game!r}."
    identity, recorded = store.identity, _agree_on_definition(store, archive)
    if recorded.generation > identity.generation:
        if recorded.redis != name_of(store.server):
            raise WrongArchive(
                f"The archive in {system.wiring.archive} now serves another Redis, and it can serve only one. Give "
                "each store its own --archive. To make it serve this Redis again, stop the other store's processes "
                "and run `onemore rebuild`."
            )
        return "The state in Redis is older than the archive's last rebuild."
    archived = archive.progress()
    if archived.imports > identity.imports:
        return "The state in Redis lacks an import that the archive holds."
    ranges = system.log.offset_ranges()
    try:
        totals = read_totals(store, ranges)
    except StoreLost:
        return "Redis has lost the state of a shard."
    if not has_models(store):
        return "Redis has lost the models."
    if read_uncounted(store).mixed_currencies:
        return "Amounts have come in several currencies, and the state must count only one of them."
    # If the archive lacks those records too, a rebuild cannot help, and the archiver says so.
    if any(totals.position(each) < start <= archived.positions.get(each, 0) for each, (start, _) in ranges.items()):
        return "The log no longer holds records that the state in Redis lacks."
    late = archived.late - identity.late
    gaps = tuple(
        gap for gap in totals.timeline.gaps if gap.end < totals.timeline.too_late_until and gap.cause != "declared"
    )
    if (
        late
        and now() >= identity.built_at + HOUR
        and (late > LATE_SHARE * archived.applied or (gaps and _fills_gap(system, store, gaps, late)))
    ):
        return _LATE_EVENTS
    return None


def _restore_job(system: System, _: None, stopping: threading.Event) -> None:
    restore(system)


def _agree_on_definition(store: Store, archive: Archive) -> Identity:
    """Bring an edit of the definition from whichever of Redis and the archive has it to the other.

    Return the archive's record. These edits shape no state, as a new global holdout does not, so they need no rebuild.
    """
    live, recorded = store.identity, recorded_identity(archive)
    if recorded is None or (recorded.generation, recorded.defined_at) < (live.generation, live.defined_at):
        record_identity(archive, live)
        return live
    if recorded.generation == live.generation and recorded.defined_at > live.defined_at:
        switch(store.server, live, replace(live, definition=recorded.definition, defined_at=recorded.defined_at))
    return recorded


@lru_cache(maxsize=1)
def _fills_gap(system: System, store: Store, gaps: tuple[Gap, ...], _late: int) -> bool:
    """Say whether late events have brought play into a gap that is too old for a tick to withdraw it.

    Their number is only a key of the cache, so that history is searched once after they come, and not at every step.
    """
    from consumers.history.attendance import read_attendance
    from consumers.models.feed.survey import is_filled

    with system.history() as history:
        attendance = read_attendance(history, gaps[0].start - 8 * DAY, [(gap.segment, gap.value) for gap in gaps])
    return any(is_filled(gap, attendance) for gap in gaps)
