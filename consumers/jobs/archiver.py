"""The archiver copies the log into the archive exactly once, and accounts for every record on the way.

It reads all partitions with offsets of its own, and stores them in the same commit as the rows and the counts. So a
process that is killed reads again what it had not committed, and one that stalls is refused when it wakes.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from consumers.archive import Archive, Conflict, Progress
from consumers.history.links import record_accepted
from consumers.jobs.erasure import finish_tasks
from consumers.jobs.erasure.redaction import Redactor
from consumers.jobs.erasure.tasks import PENDING, Request, Task, WaitingLink, add_tasks, read_tasks
from consumers.jobs.erasure.tombstones import Tombstones
from consumers.jobs.staging import Staged, registered
from consumers.log import Log, LogTrimmed
from consumers.log.embedded import EmbeddedLog
from consumers.runtime import wall_clock
from consumers.runtime.collector import collector_paused
from consumers.runtime.loops import note_activity, note_progress
from consumers.runtime.metrics import note_conflict, timed
from consumers.store.archived import KeptRejection, drop_rejections, keep_rejections, mirror_progress
from consumers.store.keys import GameKeys
from consumers.store.server import Server
from schemas import limits
from schemas.errors import OnemoreError
from schemas.game import Game
from schemas.times import DAY

logger = logging.getLogger("onemore")

RETENTION = 7 * DAY
"""How long the embedded log keeps a record that has been archived and applied."""
_POLL_RECORDS = 20_000
_REJECTION_CODES = 100

# All of these are seconds.
_LONGEST_WAIT = 4.0
_QUIET = 0.02
_CHECK_EVERY = 2.0
_TRIM_EVERY = 600.0
_REDIS_RETRY = 3.0

_QUICK_COMMITS = 100
"""How many commits in a row may follow a quiet spell. The allowance grows back by one for each `_LONGEST_WAIT`."""


class _Overtaken(Exception):
    """Another archiver has committed since this one did, or a rebuild has moved the watermark. That is no fault."""


class Archiver:
    """Copies records from the log to the archive.

    One thread uses each archiver. Several may run at once, and only one of them commits each record.

    It publishes its progress and the latest rejections to `server`, if one is given. `applied` returns the workers'
    position in each partition, which allows it to trim an embedded log.
    """

    def __init__(
        self,
        archive: Archive,
        log: Log,
        game: Game,
        shards: int,
        server: Server | None = None,
        applied: Callable[[], Mapping[int, int]] | None = None,
    ) -> None:
        self._archive = archive
        self._log = log
        self._horizon = game.horizon
        self._shards = shards
        self._applied = applied
        self._db = archive.connect()
        self._reader = log.reader(self._resume, shared=False)
        self._tombstones = Tombstones()
        self._publisher = _Publisher(server, GameKeys(game.name), archive, self._tombstones)
        self._pace = _Pace()
        self._staged: Staged | None = None
        self._tasks: dict[str, Task] = {}
        self._tasks_version = -1
        self._tasks_need: dict[int, int] = {}
        """The positions that must be archived before `_tasks` can be finished."""
        self._next_check = self._next_trim = 0.0

    def step(self, timeout: float = 0.2) -> bool:
        """Read what is waiting, commit if that is due, and say whether to call again at once.

        It is safe to call again after `Unavailable`.
        """
        with self._recovering():
            staged = self._current()
            # What has been read is committed in time even if the log is out of reach.
            if not (staged.is_full() or self._pace.is_overdue()):
                read = self._read(staged, min(timeout, _QUIET) if staged.has_moved() else timeout)
                if read >= _POLL_RECORDS // 4 and not staged.is_full():
                    return True
                if not self._is_due(staged, quiet=not read):
                    self._look_around()
                    return False
            self._commit(staged)
            self._settle()
        return True

    def drain(self) -> None:
        """Archive all that the log holds now, finish its erasures, and publish the progress."""
        self._catch_up(_ends(self._log))
        # Tasks that a killed archiver left are taken up first, and those that were noted beside them in a second round.
        for _ in range(2):
            self._load_tasks()
            if not self._tasks:
                break
            self._catch_up(self._tasks_need)
            self._finish_tasks()
            self._catch_up(_ends(self._log))
        self._publisher.publish()

    def close(self) -> None:
        """Release the log's reader and the database. Records that were not committed will be read again."""
        self._reader.close()
        self._db.close()

    def _catch_up(self, ends: Mapping[int, int]) -> None:
        while True:
            with self._recovering():
                staged = self._current()
                while not (_has_reached(staged.positions, ends) or staged.is_full()):
                    self._read(staged, 0.2)
                if staged.has_moved():
                    self._commit(staged)
                if _has_reached(staged.positions, ends):
                    return

    def _current(self) -> "Staged":
        """Return what has been read since the last commit, after starting from the archive's positions if need be."""
        if self._staged is None:
            progress = self._archive.progress()
            if not progress.log:
                progress = _move_to(self._archive, self._log, progress, _starts(self._log))
            if progress.log != self._log.identity:
                raise OnemoreError(
                    f"The archive at {self._archive.location} was filled from another log: its topic or data folder "
                    "was re-created, or --kafka, --data or --archive names a different one. Point Onemore at the "
                    "original log, or run `onemore rebuild --force` to keep the archive and go on with this log."
                )
            self._reader.rewind()
            self._staged = self._stage(progress)
        return self._staged

    def _stage(self, progress: Progress) -> "Staged":
        self._pace.start_again()
        return Staged(progress, self._shards, self._horizon, keeps_copies=isinstance(self._log, EmbeddedLog))

    def _resume(self, partition: int) -> int:
        assert self._staged is not None
        return self._staged.positions.get(partition, 0)

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """Start again from the archive after a conflict. Keep what was read after an outage, and try again with it."""
        try:
            yield
        except _Overtaken:
            self._forget()
        except Conflict:
            note_conflict("archiver")
            self._forget()
        except LogTrimmed as error:
            staged = self._staged
            self._forget()
            if staged is None or staged.since.positions == self._archive.progress().positions:
                raise self._outrun() from error
        except OnemoreError:
            raise
        except BaseException:
            self._forget()
            raise

    def _forget(self) -> None:
        self._staged = None
        self._pace.start_again()

    def _outrun(self) -> OnemoreError:
        positions = self._archive.progress().positions
        lost = sum(max(start - positions.get(partition, 0), 0) for partition, start in _starts(self._log).items())
        return OnemoreError(
            f"The log's retention deleted up to {lost:,} records before they were archived, because no trainer ran for "
            "that long, the archive was out of reach, or an older copy of it was put back. Raise the topic's "
            "retention.ms. Then run `onemore rebuild --force` to go on without them, and import any copy of them."
        )

    def _read(self, staged: "Staged", timeout: float) -> int:
        """Stage what the log has, and return the number of records."""
        with timed("archiver", "poll"):
            batches = self._reader.poll(timeout, _POLL_RECORDS)
        if not batches:
            return 0
        self._pace.note_records()
        note_progress()
        if any(batch.has_more_than_ticks() for batch in batches):
            note_activity()
        with timed("archiver", "validate"), collector_paused():
            for batch in batches:
                staged.add(batch)
        return max(sum(len(batch.records) for batch in batches), 1)

    def _is_due(self, staged: "Staged", *, quiet: bool) -> bool:
        if not staged.has_moved():
            return False
        if staged.is_full() or staged.erasures or self._pace.is_overdue():
            return True
        if self._tasks and _has_reached(staged.positions, self._tasks_need):
            return True
        return quiet and self._pace.take_quick_commit()

    @timed("archiver", "commit")
    def _commit(self, staged: "Staged") -> None:
        """Commit the staged records. Every step before the rows' commit is safe to repeat after a crash."""
        archive, tombstones, since = self._archive, self._tombstones, staged.since
        latest = archive.progress()
        if (latest.positions, latest.ticked) != (since.positions, since.ticked):
            raise _Overtaken
        tombstones.refresh(archive)

        # 1. Record the accepted links, and note the erasures and the late claims as tasks.
        tasks: list[Task] = [request for request in staged.erasures if not tombstones.covers(request.erasure)]
        self._load_tasks()
        stored = read_tasks(archive).values() if self._tasks else ()
        staged.refuse_after([task for task in (*tasks, *stored) if isinstance(task, Request)])
        erased = staged.find_erased(tombstones)
        tasks += erased.late_claims
        refused = record_accepted(archive, [claim for claim in staged.accepted_links() if not tombstones.ends(claim)])
        if refused and (tasks or stored):
            tasks += map(WaitingLink, refused)
        add_tasks(archive, tasks)

        # 2. Redact what has arrived from players who were erased before.
        if erased.ranges and isinstance(self._log, EmbeddedLog):
            Redactor(tombstones).redact(self._log, erased.ranges, None, erased.mentioned)

        # 3. Keep the latest rejections for people to read.
        self._publisher.keep(erased.rejections)

        # 4. Commit the rows, the counts and the positions together.
        with registered(self._db, staged.rows) as relation:
            added = archive.add_events(
                self._db,
                relation,
                horizon=self._horizon,
                since=since,
                positions=staged.positions,
                ticked=staged.ticked,
                rejected=_within_code_limit(staged.rejected, since.rejected),
            )
        self._staged = self._stage(added.progress)

    def _settle(self) -> None:
        """Finish the erasures that can be, and only then publish, so that a lag of 0 means that they are done."""
        self._load_tasks()
        if self._tasks and _has_reached(self._archive.progress().positions, self._tasks_need):
            self._finish_tasks()
        self._publisher.publish_if_possible()
        self._next_check = time.monotonic() + _CHECK_EVERY

    def _load_tasks(self) -> None:
        """Take up the stored tasks, unless earlier ones are still waiting. The log's end is read after they are."""
        if not self._tasks and (version := self._archive.documents.version(PENDING)) != self._tasks_version:
            tasks = read_tasks(self._archive)
            self._tasks_need = _ends(self._log) if tasks else {}
            self._tasks, self._tasks_version = tasks, version

    @timed("archiver", "erase")
    def _finish_tasks(self) -> None:
        finish_tasks(self._archive, self._log, self._shards, self._tombstones, self._tasks)
        self._tasks = {}

    def _look_around(self) -> None:
        """Notice, even when no record comes, an import's tasks, an emptied Redis and records that can be trimmed."""
        if time.monotonic() >= self._next_check:
            self._settle()
        if time.monotonic() >= self._next_trim:
            self._trim()

    def _trim(self) -> None:
        self._next_trim = time.monotonic() + _TRIM_EVERY
        if not (self._applied and isinstance(self._log, EmbeddedLog)):
            return
        try:
            applied = self._applied()
        except OnemoreError:
            return  # The workers report their own outage, and nothing is trimmed until their positions are known.
        archived = self._archive.progress().positions
        positions = {partition: min(offset, applied.get(partition, 0)) for partition, offset in archived.items()}
        with timed("archiver", "trim"):
            if self._log.trim(positions, wall_clock.now() - RETENTION):
                self._next_trim = 0.0


def accept_loss(archive: Archive, log: Log) -> None:
    """Let the archiver go on from what the log holds, though it is another log, or has lost its start or its end."""
    while True:
        progress, positions = archive.progress(), _starts(log)
        if progress.log == log.identity:
            for partition, (start, end) in log.offset_ranges().items():
                positions[partition] = min(max(progress.positions.get(partition, 0), start), end)
        try:
            if (progress.log, progress.positions) != (log.identity, positions):
                _move_to(archive, log, progress, positions)
        except Conflict:
            continue
        return


def _move_to(archive: Archive, log: Log, since: Progress, positions: Mapping[int, int]) -> Progress:
    with archive.connect() as db, registered(db, []) as nothing:
        return archive.add_events(db, nothing, horizon=0, since=since, log=log.identity, positions=positions).progress


def _within_code_limit(new: Mapping[str, int], known: Mapping[str, int]) -> Counter[str]:
    """Return new counts of rejections. A forged record may have any code, so those past a limit count as `other`."""
    room = max(_REJECTION_CODES - len(known), 0)
    allowed = known.keys() | sorted(new.keys() - known.keys())[:room]
    counts = Counter[str]()
    for code, count in new.items():
        counts[code if code in allowed else "other"] += count
    return counts


class _Pace:
    """Decides when a commit is due. Each one costs far more than a record does, and leaves a small file behind."""

    def __init__(self) -> None:
        self._first_record: float | None = None
        self._allowance = float(_QUICK_COMMITS)
        self._allowance_at = time.monotonic()

    def start_again(self) -> None:
        self._first_record = None

    def note_records(self) -> None:
        if self._first_record is None:
            self._first_record = time.monotonic()

    def is_overdue(self) -> bool:
        """Say whether the first staged record has waited as long as it may."""
        return self._first_record is not None and time.monotonic() - self._first_record >= _LONGEST_WAIT

    def take_quick_commit(self) -> bool:
        """Take a token for committing early in a quiet spell, and say whether there was one."""
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._allowance_at) / _LONGEST_WAIT, _QUICK_COMMITS)
        self._allowance_at = now
        if self._allowance < 1:
            return False
        self._allowance -= 1
        return True


class _Publisher:
    """Keeps Redis up to date with the archiver. While Redis is down, the latest rejections wait in memory."""

    def __init__(self, server: Server | None, keys: GameKeys, archive: Archive, tombstones: Tombstones) -> None:
        self._server = server
        self._keys = keys
        self._archive = archive
        self._tombstones = tombstones
        self._unsent: list[KeptRejection] = []
        self._tombstones_applied = 0
        self._retry_at = 0.0

    def keep(self, rejections: list[KeptRejection]) -> None:
        """Send rejections to Redis, or hold them until it can be reached."""
        if rejections and self._server:
            waiting = sorted({*self._unsent, *rejections}, key=lambda kept: (kept.received, kept.place))
            self._unsent = waiting[-limits.KEPT_REJECTIONS :]
            self._if_possible(self._send_rejections)

    def publish(self) -> None:
        """Send the waiting rejections, drop those of erased players, and copy the archive's progress to Redis."""
        if self._server is None:
            return
        self._send_rejections()
        self._tombstones.refresh(self._archive)
        if self._tombstones.count > self._tombstones_applied:
            drop_rejections(self._server, self._keys, self._tombstones.concern, self._tombstones.count)
            self._tombstones_applied = self._tombstones.count
        mirror_progress(self._server, self._keys, self._archive.progress)

    def publish_if_possible(self) -> None:
        self._if_possible(self.publish)

    def _send_rejections(self) -> None:
        assert self._server
        keep_rejections(self._server, self._keys, [kept for kept in self._unsent if not self._tombstones.concern(kept)])
        self._unsent = []

    def _if_possible(self, action: Callable[[], None]) -> None:
        if time.monotonic() < self._retry_at:
            return
        try:
            action()
        except OnemoreError as error:
            if not self._retry_at:
                logger.warning("The archiver goes on, but cannot publish its progress: %s", error)
            self._retry_at = time.monotonic() + _REDIS_RETRY
        else:
            self._retry_at = 0.0


def _starts(log: Log) -> dict[int, int]:
    return {partition: offsets.start for partition, offsets in log.offset_ranges().items()}


def _ends(log: Log) -> dict[int, int]:
    return {partition: offsets.end for partition, offsets in log.offset_ranges().items()}


def _has_reached(positions: Mapping[int, int], ends: Mapping[int, int]) -> bool:
    return all(positions.get(partition, 0) >= end for partition, end in ends.items())
