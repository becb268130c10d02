"""Copies an old log into the archive, as a rebuild of release 1.1 would have read it.

A later record can change the meaning of an earlier one: the mark of a rebuild from files replaces the play before it.
So the log is read twice. `OldLog` first surveys all of it, and then `copy` commits rows, a part at a time.
"""

import logging
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from consumers.archive import Archive, Progress, Removal
from consumers.archive.engine import Connection, load
from consumers.history.links import Claim
from consumers.jobs.erasure.tombstones import Tombstones
from consumers.jobs.staging import Row, Staged, registered
from consumers.log import Batch, Log, OffsetRange, Record
from consumers.log.partitioning import address
from consumers.log.reading import read_ranges
from consumers.migrations.old_records import CarriedLink, Mark, OldErasure, OldTick, decoded, marking_of
from consumers.migrations.old_store import OldStore
from consumers.runtime.collector import collector_paused
from consumers.store.archived import KeptRejection
from consumers.worker.linking import Handover, LinkStep, Relay, decode_step
from schemas import limits
from schemas.errors import Rejected
from schemas.events import parse_event
from schemas.times import DAY, HOUR, MINUTE, YEAR_5000

logger = logging.getLogger("onemore")
_SECONDS_BETWEEN_REPORTS = 5
_ID_GIVEN_BY_AN_IMPORT = re.compile(r"[0-9a-f]{16}-\d+")
_PLACE = {"log_partition": "BIGINT", "log_offset": "BIGINT"}
_SECOND_ID = _PLACE | {"sender": "VARCHAR", "name": "VARCHAR", "id": "VARCHAR", "day": "BIGINT"}

Place = tuple[int, int]
"""A partition and an offset."""


class LoggedErasure(NamedTuple):
    partition: int
    record: Record
    erasure: OldErasure


class _SecondId(msgspec.Struct):
    imported_as: tuple[str, str]


class OldLog:
    """The records in `ranges`. With a baseline, the old store stands for all that its workers had applied."""

    def __init__(
        self, log: Log, old: OldStore, ranges: Mapping[int, OffsetRange], db: Connection, *, has_baseline: bool
    ) -> None:
        self._log = log
        self._old = old
        self._db = db
        self._has_baseline = has_baseline
        self._marks: dict[int, Mark] = {}
        self._last_tick_of_format_1: dict[int, int] = {}
        self._in_flight: dict[Place, tuple[Place, Record]] = {}
        """Records that had left their first partition and had not reached their player, with the copy on its way."""
        self._next_report = 0.0

        self.ticked: dict[int, int] = {}
        self.erasures: list[LoggedErasure] = []
        self.carried_links: list[Claim] = []
        self.handovers: list[tuple[int, Claim]] = []
        """The links that workers accepted, each with the time at which that was logged."""
        self.guests_in_flight: dict[bytes, bytes] = {}
        """By address, the packed guests who had left their shard, and had not yet been merged into their account."""
        self.first_play: dict[int, int] = {}
        """The time of the first play that each partition still holds."""
        self.left_out = 0
        """The records that `copy` passed over, because the import or rebuild that wrote them never finished."""

        load(db, "second_ids", dict.fromkeys(_SECOND_ID, ()), _SECOND_ID)
        for batch in self._read(ranges, "Surveying"):
            self._survey(batch)
        self._stand_ins = dict(self._in_flight.values())

    def clock(self) -> int:
        """Return where the watermark stood, by the log alone."""
        return max([0, *self.ticked.values(), *(mark.clock for mark in self._marks.values())])

    def found_by(self, partition: int, offset: int) -> int:
        """Return the time of the first rebuild that read a record. Its receipt was earlier, whatever the log says."""
        times = (mark.time for mark in self._marks.values() if offset < mark.cut.get(partition, 0))
        return min(times, default=YEAR_5000)

    def copy(self, archive: Archive, unread: Mapping[int, OffsetRange]) -> list[KeptRejection]:
        """Archive the records in these ranges, and return the latest rejections among them."""
        tombstones, progress = Tombstones(archive.erasures()), archive.progress()
        positions = {partition: offsets.start for partition, offsets in unread.items()}
        rejections: list[KeptRejection] = []
        batches = self._read(unread, "Archiving")
        is_last = False
        while not is_last:
            staged = Staged(progress, self._old.identity.shards, self._old.game.horizon, keeps_copies=False)
            staged.positions = positions
            imported: set[Place] = set()
            while not (staged.is_full() or is_last):
                if batch := next(batches, None):
                    with collector_paused():
                        staged.add(batch._replace(records=list(self._sent_records(batch, imported))))
                else:
                    is_last = True
            staged.rows = list(self._as_they_counted(staged))
            rejections += staged.find_erased(tombstones).rejections
            rejections = sorted(rejections, key=lambda kept: kept.received)[-limits.KEPT_REJECTIONS :]
            progress = self._commit(archive, staged, imported)
        return rejections

    def drop_second_copies(self, archive: Archive) -> None:
        """Remove each imported row whose `imported_as` is the name and id that another row of that day has as its own.

        Release 1.1 wrote that field where an earlier import may have given the same event another name or id.
        """
        with archive.read(self._db):
            self._db.execute(f"""
                CREATE OR REPLACE TEMP TABLE copies AS
                SELECT log_partition AS copy_partition, log_offset AS copy_offset FROM second_ids AS second
                SEMI JOIN events AS own
                    ON (coalesce(own.player_id, own.guest_id), own.name, own.id, epoch_us(own.time) // {DAY})
                        = (second.sender, second.name, second.id, second.day)
                    AND (own.log_partition, own.log_offset) <> (second.log_partition, second.log_offset)
            """)
        is_copy = Removal("EXISTS (FROM copies WHERE copy_partition = log_partition AND copy_offset = log_offset)")
        with registered(self._db, []) as nothing:
            archive.add_events(self._db, nothing, horizon=0, since=archive.progress(), remove=is_copy)

    def _read(self, ranges: Mapping[int, OffsetRange], doing: str) -> Iterator[Batch]:
        done = dict.fromkeys(ranges, 0)
        whole = sum(max(end - start, 0) for start, end in ranges.values())
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        for batch in read_ranges(self._log, ranges):
            yield batch
            done[batch.partition] = batch.position - ranges[batch.partition].start
            if time.monotonic() >= self._next_report:
                logger.info("%s the log: %.0f%% of %d records.", doing, 100 * sum(done.values()) / whole, whole)
                self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS

    def _survey(self, batch: Batch) -> None:
        partition, second_ids = batch.partition, []
        for record in batch.records:
            if marking_of(record) == "mark":
                self._note_mark(partition, record)
            elif record.kind == "tick":
                self._note_tick(partition, record)
            elif record.kind == "erasure":
                if erasure := decoded(record, OldErasure):
                    self.erasures.append(LoggedErasure(partition, record, erasure))
            elif record.origin:
                self._note_copy(partition, record)
            elif record.kind == "link":
                if link := _carried_link(record):
                    self.carried_links.append(Claim(address(link.guest), address(link.account), link.time))
            elif record.kind == "event" and (partition not in self.first_play or b'"imported_as"' in record.value):
                with suppress(Rejected):
                    event = parse_event(record.value, record.received)
                    if not event.link:
                        self.first_play.setdefault(partition, event.time)
                    if event.id and (second := decoded(record, _SecondId)):
                        row = partition, record.offset, event.player_id, *second.imported_as, event.time // DAY
                        second_ids.append(row)
        if second_ids:
            load(self._db, "second_ids", dict(zip(_SECOND_ID, zip(*second_ids, strict=True), strict=True)), _SECOND_ID)

    def _note_mark(self, partition: int, record: Record) -> None:
        mark = decoded(record, Mark)
        if not mark or mark.shards != self._old.identity.shards or mark.cut.get(partition, 0) > record.offset:
            return
        # A baseline lacks a rebuild that was killed just before its switch, so that one counts as never finished.
        if not self._has_baseline or mark.epoch <= self._old.shards[0].mark:
            self._marks[mark.epoch] = mark

    def _note_tick(self, partition: int, record: Record) -> None:
        tick = decoded(record, OldTick)
        if tick and tick.time <= record.received + MINUTE:
            self.ticked[partition] = tick.time
            if tick.fresh_since is not msgspec.UNSET:
                self._last_tick_of_format_1[partition] = record.offset

    def _note_copy(self, partition: int, record: Record) -> None:
        """Take note of a record that a worker wrote: a forward, or a step of a link."""
        origin, shard = record.origin, self._old.shards[partition]
        assert origin
        step: LinkStep | None = None
        with suppress(Rejected):
            step = decode_step(record)
        if isinstance(step, Handover):
            self.handovers.append((record.received, Claim(step.guest, step.account, origin.received)))

        taken = (shard.steps_received if origin.lineage else shard.adopted).get(origin.partition, -1)
        sender = self._old.shards.get(origin.partition)
        was_sent = sender is not None and taken < origin.offset < sender.position
        if not (self._has_baseline and was_sent and record.offset >= shard.position):
            return
        stand_in = replace(record, received=origin.received, origin=None)
        if isinstance(step, Handover) and step.player:
            self.guests_in_flight[step.guest] = step.player
        elif isinstance(step, Relay):
            stand_in = replace(stand_in, value=step.value, kind="traits" if step.traits else "event")
        if isinstance(step, Relay) or not origin.lineage:
            self._in_flight.setdefault((origin.partition, origin.offset), ((partition, record.offset), stand_in))

    def _sent_records(self, batch: Batch, imported: set[Place]) -> Iterator[Record]:
        """Yield the records that senders and imports wrote, and add the places of the imports' to `imported`."""
        partition = batch.partition
        rebuilt_until = max((mark.cut.get(partition, 0) for mark in self._marks.values()), default=0)
        for record in batch.records:
            place, marking = (partition, record.offset), marking_of(record)
            if record.origin:
                if place in self._stand_ins:
                    yield self._stand_ins[place]
            elif marking == "mark" or record.kind in ("tick", "erasure") or place in self._in_flight:
                continue
            elif link := _carried_link(record):
                # The archive keeps ids only in events, and a guest's alias needs one.
                sent = {"type": "link", "guest_id": link.guest, "player_id": link.account}
                received = min(record.received, self.found_by(*place))
                yield replace(record, received=received, value=msgspec.json.encode(sent), kind="event")
            elif marking == "backfill" and record.offset >= rebuilt_until:
                self.left_out += 1
            else:
                if marking:
                    imported.add(place)
                yield record

    def _as_they_counted(self, staged: Staged) -> Iterator[Row]:
        """Yield the rows without those that rebuilds had replaced or set aside, and with the role that is unknown."""
        from_files = [mark for mark in self._marks.values() if mark.files_until]
        first_rebuild = min((mark.time for mark in self._marks.values()), default=YEAR_5000)
        for sent in staged.rows:
            row, partition, offset = sent, sent.log_partition, sent.log_offset
            if row.player_id is not None:
                row = row._replace(maybe_guest=True, guest_id=None if row.guest_id == row.player_id else row.guest_id)
            is_claim = row.player_id is not None and row.guest_id is not None
            if row.time > first_rebuild and row.time > self.found_by(partition, offset) + HOUR:
                staged.rejected["time_out_of_range"] += 1
            elif row.name is None:
                if is_claim or row.type != "link":
                    yield row
            elif not any(
                row.time < each.files_until and offset < each.files_from.get(partition, 0) for each in from_files
            ):
                yield row
            elif is_claim:
                yield row._replace(name=None, id=None, type="link", duration=None, properties=b"{}", events=None)

    def _commit(self, archive: Archive, staged: Staged, imported: set[Place]) -> Progress:
        imported |= {(row.log_partition, row.log_offset) for row in staged.rows if self._is_import_of_format_1(row)}
        self._db.execute("DROP TABLE IF EXISTS imported")
        columns = {name: [place[at] for place in imported] for at, name in enumerate(_PLACE)}
        load(self._db, "imported", columns, _PLACE)
        with registered(self._db, staged.rows) as rows:
            # Of several copies the first is kept, so the rows must stay in the log's order.
            relation = f"""(
                SELECT sent.* REPLACE (if(imported.log_offset IS NULL, 'live', 'import-1.x') AS source)
                FROM {rows} AS sent LEFT JOIN imported USING (log_partition, log_offset)
                ORDER BY sent.received, sent.log_partition, sent.log_offset
            )"""
            return archive.add_events(
                self._db,
                relation,
                horizon=self._old.game.horizon,
                since=staged.since,
                log=self._log.identity,
                positions=staged.positions,
                rejected=staged.rejected,
            ).progress

    def _is_import_of_format_1(self, row: Row) -> bool:
        """Release 1.0 did not mark what it imported. Such a row has an id made from its content, or was already old."""
        if row.id is None or row.log_offset > self._last_tick_of_format_1.get(row.log_partition, -1):
            return False
        return row.time < row.received - self._old.game.lateness or bool(_ID_GIVEN_BY_AN_IMPORT.fullmatch(row.id))


def _carried_link(record: Record) -> CarriedLink | None:
    return decoded(record, CarriedLink) if record.kind == "link" and marking_of(record) == "backfill" else None
