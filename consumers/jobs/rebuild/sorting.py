"""The records that senders wrote, sorted by event time on disk. What workers and clocks wrote is left out."""

import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from consumers.jobs.rebuild.identities import Claim, Identities
from consumers.log import Log, OffsetRange, Record, RecordKind
from consumers.log.partitioning import digest, owning_shard
from consumers.log.reading import read_ranges
from consumers.players.rules import Rules
from consumers.runtime.loops import note_progress
from consumers.store.namespace import Store
from consumers.worker.control import (
    ERASED,
    FIRST_MARK,
    Control,
    Erasure,
    RebuildMark,
    RejectionRecord,
    Tick,
    Traits,
    decode,
    decode_record,
    encode,
    without_role,
)
from consumers.worker.excluding import excludes
from consumers.worker.linking import handover_in
from schemas.events import Event, Role, parse_event, qualified_id
from schemas.problems import Problem, Rejected
from schemas.times import HOUR, format_time

_SENT = Event, Traits
_REJECTIONS, _ERASURES = -2, -1
"""In place of a time. Erasures come before all play, so that nothing is learned from an erased player."""


class SortedRecord(NamedTuple):
    time: int
    is_play: bool
    shard: int
    kind: RecordKind
    received: int
    value: bytes
    is_own: bool
    """The import that asked for this rebuild wrote it."""


class SortedLog:
    def __init__(
        self,
        database: sqlite3.Connection,
        rules: Rules,
        marks: Sequence[RebuildMark],
        own_from: Mapping[int, int],
        roles_since: int,
    ) -> None:
        self.identities, self._rules = Identities(database), rules
        self.unredacted: list[tuple[int, bytes, int]] = []
        """History that an import wrote just after its player's erasure, which no worker looks at."""
        self._claims: list[Claim] = []
        self._senders: set[tuple[str, Role]] = set()
        self._roles_since = roles_since
        self.size = self.kept_events = self.future_events = 0
        self.first_future: int | None = None
        self._database, self._marks, self._own_from = database, marks, own_from
        self._shards, self._earliest_mark = marks[-1].shards, min(mark.time for mark in marks)
        database.execute(f"CREATE TABLE records ({', '.join(SortedRecord._fields)})")

    def add(self, partition: int, records: list[Record]) -> None:
        rows = [row for record in records if (row := self._place(partition, record))]
        self._database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self.identities.add_claims(self._claims)
        self._claims.clear()
        self._senders.clear()
        self.size += len(rows)

    def undated(self) -> Iterator[SortedRecord]:
        """Rejections, and then erasures."""
        for record in self._sorted("time < 0"):
            if record.time == _ERASURES and isinstance(erasure := decode("erasure", record.value), Erasure):
                of_account = not erasure.guest and self.identities.is_account(erasure.player, record.received)
                record = record._replace(value=encode(replace(erasure, account=of_account)))
            yield record

    def dated(self) -> Iterator[SortedRecord]:
        return self._sorted("time >= 0")

    def _sorted(self, where: str) -> Iterator[SortedRecord]:
        rows = self._database.execute(f"SELECT * FROM records WHERE {where} ORDER BY time, rowid")
        return map(SortedRecord._make, rows)

    def _place(self, partition: int, record: Record) -> SortedRecord | None:
        kind, value, offset = record.kind, record.value, record.offset
        if kind == "link":
            self._note_link(partition, record)
        # An erasure of a player's other id holds by itself, as the link may no longer be found.
        if kind in ("tick", "mark", "link") or (record.origin and kind != "erasure"):
            return None
        time, is_play, shard = _REJECTIONS, False, partition % self._shards
        item: Event | Control | None = None
        with suppress(Rejected):  # The shard rejects it in the same way.
            if kind == "event":
                item = parse_event(value, record.received)
                time, is_play, shard = item.time, not item.link, owning_shard(item.player_id, self._shards)
                if item.guest_id:
                    round_ = self._round(partition, offset)
                    self._claims.append(Claim(item.guest_id, item.player_id, round_, time, item.link))
            elif isinstance(item := decode(kind, value), Traits):
                time, shard = item.time, owning_shard(item.player_id, self._shards)
            elif isinstance(item, Erasure):
                item = replace(item, time=min(item.time, self._newest(partition, offset)))
                time, value = _ERASURES, encode(item)
                self.identities.add_erasure(item, record.received)
            elif isinstance(item, RejectionRecord) and item.account:
                self.identities.add_account(item.account, record.received)
        if is_play and any(
            time < mark.files_until and offset < mark.files_from.get(partition, 0) for mark in self._marks
        ):
            return None
        if time > self._earliest_mark and time > self._newest(partition, offset) + HOUR:
            return self._set_aside(time, shard, record)
        if isinstance(item, _SENT):
            item = without_role(item) if record.received < self._roles_since else item
            if (sender := (item.player_id, item.role)) not in self._senders:
                self._senders.add(sender)
                self.identities.add_sender(*sender, record.received)
            self._note_if_erased(*sender, time, partition, record)
            if excludes(self._rules, item):
                self.identities.add_exclusion(*sender, time)
        self.kept_events += is_play
        is_own = record.source == "backfill" and offset >= self._own_from.get(partition, offset + 1)
        return SortedRecord(time, is_play, shard, kind, record.received, value, is_own)

    def _note_link(self, partition: int, record: Record) -> None:
        if handover := handover_in(record):
            self.identities.add_handover(handover.guest, handover.account, record.received)
        elif record.source == "backfill":
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                self._claims.append(claim := msgspec.json.decode(record.value, type=Claim))
                self._note_if_erased(claim.account, "unknown", claim.time, partition, record)

    def _note_if_erased(self, player_id: str, role: Role, time: int, partition: int, record: Record) -> None:
        if record.source == "backfill" and time <= self.identities.erased_at(player_id, role):
            self.unredacted.append((partition, digest(qualified_id(player_id, role)), record.offset))

    def _round(self, partition: int, offset: int) -> int:
        return sum(offset >= mark.cut.get(partition, 0) for mark in self._marks)

    def _newest(self, partition: int, offset: int) -> int:
        """A record cannot have been received after a rebuild that found it."""
        return min(mark.time for mark in self._marks if offset < mark.cut.get(partition, 0))

    def _set_aside(self, time: int, shard: int, record: Record) -> SortedRecord:
        if time > self._marks[-1].time + HOUR:
            self.future_events += 1
            self.first_future = min(time, self.first_future or time)
        message = f"time: {format_time(time)} lay in the future. The machine's date was wrong when this was received."
        value = encode(RejectionRecord("time_out_of_range", message))
        return SortedRecord(_REJECTIONS, False, shard, "rejection", record.received, value, False)


def read_marks(log: Log, ranges: Mapping[int, OffsetRange], shards: int) -> tuple[list[RebuildMark], int]:
    """Gives the marks of earlier rebuilds, oldest first, and the latest epoch of any mark or tick."""
    marks, epoch = {}, FIRST_MARK
    for batch in read_ranges(log, ranges):
        for record in (record for record in batch.records if record.kind in ("tick", "mark")):
            with suppress(Rejected):
                control = decode_record(record, batch.partition, shards)
                assert isinstance(control, Tick | RebuildMark)
                epoch = max(epoch, control.epoch)
                if isinstance(control, RebuildMark) and _lies_within(control, log.offset_ranges()):
                    marks[control.epoch] = control
    return [mark for _, mark in sorted(marks.items())], epoch


def _lies_within(mark: RebuildMark, ranges: Mapping[int, OffsetRange]) -> bool:
    """A rebuild would wait for ever for the records before a cut that is past the end of the log."""
    return all(partition in ranges and end <= ranges[partition].end for partition, end in mark.cut.items())


@contextmanager
def sorted_log(
    log: Log,
    store: Store,
    marks: Sequence[RebuildMark],
    own_from: Mapping[int, int],
    progress: Callable[[int], None],
) -> Iterator[SortedLog]:
    """Of all before the last mark's cut. `progress` is told how many records have been read."""
    starts = store.identity.starts
    ranges = {partition: OffsetRange(starts.get(partition, 0), end) for partition, end in marks[-1].cut.items()}
    # A database with no name is a temporary file, which goes when the process does, however that ends.
    with closing(sqlite3.connect("")) as database:
        try:
            database.execute("PRAGMA journal_mode = OFF")
            database.set_progress_handler(note_progress, 1_000_000)  # The sort is one statement.
            records, read = SortedLog(database, store.rules, marks, own_from, store.identity.roles_since), 0
            for batch in read_ranges(log, ranges):
                records.add(batch.partition, batch.records)
                progress(read := read + len(batch.records))
            for partition, player, offset in records.unredacted:
                log.redact(partition, player, OffsetRange(offset, offset + 1), encode(ERASED))
            records.identities.resolve()
            yield records
        except sqlite3.OperationalError as error:
            raise Problem(
                f"The log cannot be sorted ({error}). That needs twice its size in the folder for temporary files: "
                "free some space there, or set TMPDIR to another."
            ) from None
