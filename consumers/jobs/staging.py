"""Sorts the records that the archiver has read into rows, counts, links and erasures, ready for one commit."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import msgspec
from arro3.core import Array, DataType, Table

from consumers.archive import Progress
from consumers.archive.engine import Connection
from consumers.history.links import Claim
from consumers.jobs.erasure.redaction import ABOUT_AN_ERASED_PLAYER, Redactor, kept_rejection
from consumers.jobs.erasure.tasks import LateClaim, Request, Task
from consumers.jobs.erasure.tombstones import Tombstones
from consumers.log import Batch, OffsetRange, Record
from consumers.log.partitioning import address, digest
from consumers.runtime.collector import collector_paused
from consumers.store.archived import KeptRejection
from consumers.worker import control
from consumers.worker.control import ERASED, Erasure, RejectionRecord, Tick, Traits
from consumers.worker.linking import Handover, decode_step
from schemas import limits
from schemas.errors import Rejected
from schemas.events import Role, check_time, parse_event, player_named_in
from schemas.times import SECOND

logger = logging.getLogger("onemore")
COMMIT_ROWS = 200_000
COMMIT_BYTES = 48 * 2**20

_to_json = msgspec.json.Encoder().encode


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
        """Return how the sender's id was sent."""
        return "guest" if self.player_id is None else "unknown" if self.maybe_guest else "account"

    @property
    def sender(self) -> str:
        """Return the id that the row was sent under: the account's if it has one, or else the guest's."""
        return self.player_id or self.guest_id or ""

    def as_erased(self) -> KeptRejection:
        """Return the rejection that stands for this row once its player is erased. It holds none of their data."""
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
        """Say whether any record has been read since the last commit."""
        return self.positions != self.since.positions

    def is_full(self) -> bool:
        """Say whether there are enough records for a commit."""
        return self._records >= COMMIT_ROWS or self._bytes >= COMMIT_BYTES

    def add(self, batch: Batch) -> None:
        """Validate a batch, and sort its records into rows, rejections, links, ticks and erasures."""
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
        """Return the links that workers have accepted, in the order in which they did so."""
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
        """Find what these records hold of erased players, so that it can be redacted from the log."""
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
                kept.append(msgspec.structs.replace(each, message=ABOUT_AN_ERASED_PLAYER, text="", player=None))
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
        self._rejections.append(kept_rejection(rejection, partition, record))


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
