"""The archiver copies the log into the archive exactly once, and accounts for every record on the way.

It reads all partitions with offsets of its own, and stores them in the same commit as the rows and the counts. So a
process that is killed reads again what it had not committed, and one that stalls is refused when it wakes.
"""

import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from arro3.core import Array, DataType, Table

from consumers.archive import Archive, Conflict, Progress
from consumers.archive.engine import Connection
from consumers.history.links import Claim, record_accepted
from consumers.jobs import erasure
from consumers.jobs.erasure import LateClaim, Redactor, Request, Task, Tombstones, WaitingLink
from consumers.log import Batch, Log, LogTrimmed, OffsetRange, Record
from consumers.log.embedded import EmbeddedLog
from consumers.log.partitioning import address, digest
from consumers.runtime import wall_clock
from consumers.runtime.collector import collector_paused
from consumers.runtime.loops import note_activity, note_progress
from consumers.runtime.metrics import note_conflict, timed
from consumers.store.archived import KeptRejection, drop_rejections, keep_rejections, mirror_progress
from consumers.store.keys import GameKeys
from consumers.store.server import Server
from consumers.worker import control
from consumers.worker.control import ERASED, Erasure, RejectionRecord, Tick, Traits
from consumers.worker.linking import Handover, decode_step
from schemas import limits
from schemas.events import Role, check_time, parse_event, player_named_in
from schemas.game import Game
from schemas.problems import Problem, Rejected
from schemas.times import DAY, SECOND

logger = logging.getLogger("onemore")

RETENTION = 7 * DAY
"""How long the embedded log keeps a record that has been archived and applied."""
COMMIT_ROWS = 200_000
COMMIT_BYTES = 48 * 2**20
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

_to_json = msgspec.json.Encoder().encode


class _Overtaken(Exception):
    """Another archiver has committed since this one did, or a rebuild has moved the watermark. That is no fault."""


class Archiver:
    """Used by one thread. Several may run at once, and only one commits each record.

    It publishes its progress and the latest rejections to `server`, if one is given. `applied` returns the workers'
    position in each partition, and allows it to trim an embedded log.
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
        self._load_tasks()
        if self._tasks:
            self._catch_up(self._tasks_need)
            self._finish_tasks()
            self._catch_up(_ends(self._log))
        self._publisher.publish()

    def close(self) -> None:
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
                raise Problem(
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
        except Problem:
            raise
        except BaseException:
            self._forget()
            raise

    def _forget(self) -> None:
        self._staged = None
        self._pace.start_again()

    def _outrun(self) -> Problem:
        positions = self._archive.progress().positions
        lost = sum(max(start - positions.get(partition, 0), 0) for partition, start in _starts(self._log).items())
        return Problem(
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
        """Everything before the commit of the rows is safe to repeat, and the commit moves the positions past it."""
        archive, tombstones, since = self._archive, self._tombstones, staged.since
        latest = archive.progress()
        if (latest.positions, latest.ticked) != (since.positions, since.ticked):
            raise _Overtaken
        tombstones.refresh(archive)

        # 1. Record the accepted links, and note the erasures and the late claims as tasks.
        tasks: list[Task] = [request for request in staged.erasures if not tombstones.covers(request.erasure)]
        self._load_tasks()
        stored = erasure.read_tasks(archive).values() if self._tasks else ()
        staged.refuse_after([task for task in (*tasks, *stored) if isinstance(task, Request)])
        erased = staged.find_erased(tombstones)
        tasks += erased.late_claims
        refused = record_accepted(archive, [claim for claim in staged.accepted_links() if not tombstones.ends(claim)])
        if refused and (tasks or stored):
            tasks += map(WaitingLink, refused)
        erasure.add_tasks(archive, tasks)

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
        if not self._tasks and (version := self._archive.documents.version(erasure.PENDING)) != self._tasks_version:
            tasks = erasure.read_tasks(self._archive)
            self._tasks_need = _ends(self._log) if tasks else {}
            self._tasks, self._tasks_version = tasks, version

    @timed("archiver", "erase")
    def _finish_tasks(self) -> None:
        erasure.finish_tasks(self._archive, self._log, self._shards, self._tombstones, self._tasks)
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
        except Problem:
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


class Row(NamedTuple):
    """A row of `events`. Times are microseconds, and JSON is encoded."""

    player_id: str | None
    guest_id: str | None
    maybe_guest: bool
    name: str | None
    time: int
    id: str | None
    type: str
    duration: float | None
    properties: bytes
    events: bytes | None
    time_estimated: bool
    received: int
    log_partition: int
    log_offset: int
    late: bool
    unknown_fields: bytes | None
    play: bool = True

    @property
    def role(self) -> Role:
        return "guest" if self.player_id is None else "unknown" if self.maybe_guest else "account"

    @property
    def sender(self) -> str:
        return self.player_id or self.guest_id or ""

    def as_erased(self) -> KeptRejection:
        place = self.log_partition, self.log_offset
        return KeptRejection(self.received, ERASED.code, ERASED.message, "", None, place)


_TEXT, _BYTES, _FLAG, _NUMBER = DataType.string(), DataType.binary(), DataType.bool(), DataType.int64()
_ARROW_TYPES = {
    **dict.fromkeys(("player_id", "guest_id", "name", "id", "type"), _TEXT),
    **dict.fromkeys(("properties", "events", "unknown_fields"), _BYTES),
    **dict.fromkeys(("maybe_guest", "time_estimated", "late", "play"), _FLAG),
    **dict.fromkeys(("time", "received", "log_partition", "log_offset"), _NUMBER),
    "duration": DataType.float64(),
}


@contextmanager
def registered(db: Connection, rows: list[Row]) -> Iterator[str]:
    """Give a relation with `SENT_COLUMNS`, `late` and `unknown_fields` for these rows."""
    with collector_paused():
        columns = zip(*rows, strict=True) if rows else [()] * len(Row._fields)
        arrays = {name: Array(values, _ARROW_TYPES[name]) for name, values in zip(Row._fields, columns, strict=True)}
    db.register("log_rows", Table.from_pydict({**arrays}))
    try:
        yield """(
            SELECT 'live' AS source, * REPLACE (
                make_timestamptz(time) AS time, make_timestamptz(received) AS received,
                decode(properties) AS properties, decode(events) AS events,
                decode(unknown_fields)::JSON::VARCHAR[] AS unknown_fields
            ) FROM log_rows
        )"""
    finally:
        db.unregister("log_rows")


class _Erased(NamedTuple):
    """What a batch holds of players who have been erased."""

    ranges: dict[int, OffsetRange]
    """Where in the log it lies."""
    mentioned: set[str]
    """The erased guests that other players' events name."""
    late_claims: list[Task]
    rejections: list[KeptRejection]
    """The batch's latest rejections, with nothing of an erased player in them."""


class Staged:
    """The records that have been read since the last commit, sorted into rows, counts, links and erasures."""

    def __init__(self, since: Progress, shards: int, horizon: int, *, keeps_copies: bool) -> None:
        self.since = since
        self.positions = dict(since.positions)
        self.ticked = dict(since.ticked)
        self.rows: list[Row] = []
        self.rejected = Counter[str]()
        self._handovers: list[tuple[int, Claim]] = []
        self.erasures: list[Request] = []
        self._rejections: list[KeptRejection] = []
        self._late_claims: list[Task] = []
        self._copies: list[tuple[int, Record]] = []
        """Forwarded records and steps of links. They are not archived, but may need redacting."""
        self._keeps_copies = keeps_copies
        self._shards = shards
        self._horizon = horizon
        self._records = 0
        self._bytes = 0

    def has_moved(self) -> bool:
        return self.positions != self.since.positions

    def is_full(self) -> bool:
        return self._records >= COMMIT_ROWS or self._bytes >= COMMIT_BYTES

    def add(self, batch: Batch) -> None:
        partition = batch.partition
        late_until = self._late_until(partition)
        for record in batch.records:
            try:
                if record.kind == "event" and not record.origin:
                    self._add_event(partition, record, late_until)
                else:
                    self._add_other(partition, record)
                    late_until = self._late_until(partition)
            except Rejected as error:
                self._reject(partition, record, error)
            except MemoryError:
                raise
            except Exception as error:
                # Stopping would not help, because the same record would come first after every restart.
                self._reject(partition, record, _unprocessable(partition, record, error))
        self._records += len(batch.records)
        self._bytes += sum(len(record.value) for record in batch.records)
        self.positions[partition] = batch.position

    def accepted_links(self) -> list[Claim]:
        """Return them in the order in which the workers accepted them."""
        return [claim for _, claim in sorted(self._handovers)]

    def refuse_after(self, requests: Sequence[Request]) -> None:
        """Reject the rows that follow an erasure which has no tombstone yet, just as the tombstone would."""
        by_id = defaultdict(list)
        for request in requests:
            by_id[request.erasure.player, request.erasure.guest].append(request)
        if not by_id:
            return
        earliest = min(request.received for request in requests)
        kept = []
        for row in self.rows:
            earlier = by_id.get((digest(row.sender), row.player_id is None), ()) if row.received > earliest else ()
            until = max((each.erasure.time for each in earlier if each.received < row.received), default=0)
            if row.time > until:
                kept.append(row)
                continue
            self.rejected[ERASED.code] += 1
            self._rejections.append(row.as_erased())
            if row.player_id and row.guest_id:
                self._late_claims.append(
                    LateClaim(Claim(address(row.guest_id), address(row.player_id), row.time), until)
                )
        self.rows = kept

    def find_erased(self, tombstones: Tombstones) -> _Erased:
        places: list[tuple[int, int]] = []
        mentioned: set[str] = set()
        late_claims = list(self._late_claims)
        rejections = deque[KeptRejection](maxlen=limits.KEPT_REJECTIONS)

        for row in [row for row in self.rows if row.time <= tombstones.latest]:
            place = row.log_partition, row.log_offset
            is_erased = bool(row.player_id and tombstones.erases(row.player_id, row.role, row.time))
            if row.guest_id and tombstones.erases(row.guest_id, "guest", row.time):
                is_erased = is_erased or row.player_id is None or row.type == "link"
                if not is_erased:
                    mentioned.add(row.guest_id)
                    places.append(place)
            if is_erased:
                places.append(place)
                rejections.append(row.as_erased())
                if row.player_id and row.guest_id:
                    task = tombstones.late_claim(row.guest_id, row.player_id, row.role, row.time)
                    late_claims += [task] if task else []

        redactor = Redactor(tombstones)
        for partition, record in self._copies if tombstones.count else ():
            if redactor.replacement(record):
                places.append((partition, record.offset))

        kept = list(rejections)
        for each in self._rejections:
            if tombstones.concern(each):
                places.append(each.place)
                kept.append(msgspec.structs.replace(each, message=erasure.ABOUT_AN_ERASED_PLAYER, text="", player=None))
            else:
                kept.append(each)

        ranges: dict[int, OffsetRange] = {}
        for partition, offset in sorted(places):
            ranges[partition] = OffsetRange(ranges[partition].start if partition in ranges else offset, offset + 1)
        return _Erased(ranges, mentioned, late_claims, kept)

    def _late_until(self, partition: int) -> int:
        """Return the time up to which a worker would not apply an event. Only shards have ticks of their own."""
        ticked = self.ticked.get(partition, 0) if partition < self._shards else max(self.ticked.values(), default=0)
        return ticked - self._horizon

    def _add_event(self, partition: int, record: Record, late_until: int) -> None:
        event = parse_event(record.value, record.received)
        is_guest = event.role == "guest"
        row = Row(
            None if is_guest else event.player_id,
            event.player_id if is_guest else event.guest_id,
            event.role == "unknown",
            None if event.link else event.name,
            event.time,
            event.id,
            "link" if event.link else "session" if event.summary else "event",
            event.duration / SECOND if event.duration else None,
            _to_json(event.properties),
            None if event.inner is None else _to_json(event.inner),
            not event.dated,
            record.received,
            partition,
            record.offset,
            event.time <= late_until and not event.link,
            _field_names(event.unknown_fields) if event.unknown_fields else None,
            event.play,
        )
        self.rows.append(row)

    def _add_other(self, partition: int, record: Record) -> None:
        if record.origin and record.kind != "erasure":
            self._add_copy(partition, record)
            return
        item = decode_step(record) if record.kind == "link" else control.decode_record(record, partition, self._shards)
        if isinstance(item, Tick):
            self.ticked[partition] = item.time
        elif isinstance(item, Erasure):
            self.erasures.append(Request(item, partition % self._shards, record.received))
        elif isinstance(item, RejectionRecord):
            self._count(partition, record, item)
        elif isinstance(item, Traits):
            self._add_traits(partition, record, item)

    def _add_copy(self, partition: int, record: Record) -> None:
        """Take a record that a worker wrote. What caused it has been counted where it first landed."""
        assert record.origin
        if record.kind == "link" and isinstance(step := decode_step(record), Handover):
            # Release 1.1 did not record the claim's time, but the origin has its receipt.
            claim = Claim(step.guest, step.account, step.time or record.origin.received, step.twin)
            self._handovers.append((record.received, claim))
        if self._keeps_copies:
            self._copies.append((partition, record))

    def _add_traits(self, partition: int, record: Record, traits: Traits) -> None:
        is_guest = traits.role == "guest"
        row = Row(
            player_id=None if is_guest else traits.player_id,
            guest_id=traits.player_id if is_guest else None,
            maybe_guest=traits.role == "unknown",
            name=None,
            time=check_time(traits.time, record.received),
            id=None,
            type="traits",
            duration=None,
            properties=_to_json(traits.traits),
            events=None,
            time_estimated=False,
            received=record.received,
            log_partition=partition,
            log_offset=record.offset,
            late=False,
            unknown_fields=None,
        )
        self.rows.append(row)

    def _reject(self, partition: int, record: Record, error: Rejected) -> None:
        # A step of a link is packed, so an erasure could not find a player's id in its text.
        text = b"" if record.kind == "link" else record.value
        self._count(partition, record, RejectionRecord.of(error, text, player_named_in(text)))

    def _count(self, partition: int, record: Record, rejection: RejectionRecord) -> None:
        self.rejected[rejection.code] += rejection.count
        self._rejections.append(erasure.kept_rejection(rejection, partition, record))


def _field_names(names: tuple[str, ...]) -> bytes:
    return _to_json([name[: limits.UNKNOWN_FIELD_CHARACTERS] for name in names])


def _unprocessable(partition: int, record: Record, error: Exception) -> Rejected:
    # The error's own text is left out, because it may quote a player's data.
    message = (
        f"The {record.kind} record at offset {record.offset} of partition {partition} could not be archived "
        f"({type(error).__name__}). It is forged, or Onemore has a bug: if your own systems sent it, please report "
        "this message."
    )
    logger.error("%s", message, extra={"event": "unprocessable"})
    return Rejected("unprocessable", message)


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
        return self._first_record is not None and time.monotonic() - self._first_record >= _LONGEST_WAIT

    def take_quick_commit(self) -> bool:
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
        if rejections and self._server:
            waiting = sorted({*self._unsent, *rejections}, key=lambda kept: (kept.received, kept.place))
            self._unsent = waiting[-limits.KEPT_REJECTIONS :]
            self._if_possible(self._send_rejections)

    def publish(self) -> None:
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
        except Problem as error:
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
