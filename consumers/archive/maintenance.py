"""Keeps the tables fast and free of erased players: purge, compact, checkpoint and vacuum, each when it is due."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf, log

import msgspec
from msgspec.structs import replace

from consumers.archive.delta import DataFile, Layout, LostRace, Snapshot
from consumers.archive.engine import Connection, sweep_scratch
from consumers.archive.events import covered_by, last_sequence, progress_of, surviving
from consumers.archive.storage import Storage
from consumers.archive.table import FILE_ROWS, Rewrite, Table, guarded
from schemas.errors import OnemoreError
from schemas.times import DAY, HOUR, MINUTE

SMALL_TABLE_BYTES = 64 << 20
"""A table up to this size is purged as soon as a player is erased. A larger one gathers erasures for a while."""
PURGE_INTERVAL = 6 * HOUR
VACUUM_GRACE = 5 * MINUTE
"""How long a file that compaction replaced stays for other Delta clients, which take no lease."""

_FAN_IN = 8
_TINY_FILE_BYTES = 64 << 10
_MOST_MERGED_FILES = 200
_NAMES_PENDING_KEY = "player_key IN (SELECT key FROM pending) OR twin_key IN (SELECT key FROM pending)"


class Maintenance:
    """Runs the maintenance of one archive's tables.

    Each step is an ordinary commit, so several processes may maintain one archive, and any of them may be killed.
    """

    def __init__(self, storage: Storage, erasures: Table, connect: Callable[[], Connection]) -> None:
        self._storage = storage
        self._erasures = erasures
        self._connect = connect
        self._purged_at: dict[str, int] = {}
        self._clean_files: dict[str, tuple[int, set[str]]] = {}
        self._seen: dict[str, tuple[int, int, int]] = {}
        self._vacuums: dict[str, Vacuum] = {}

    def run(self, tables: Sequence[Table], now: int) -> bool:
        """Take every step that is due. One that fails does not stop the rest, since a vacuum may free a full disk."""
        sweep_scratch()
        worked = False
        failures: list[OnemoreError] = []
        last_erasure = last_sequence(self._erasures.snapshot())
        for table in tables:
            vacuum = self._vacuums.setdefault(table.name, Vacuum(table))
            seen = table.snapshot().version, last_erasure, now // MINUTE
            is_unchanged = self._seen.get(table.name) == seen
            self._seen[table.name] = seen
            if is_unchanged and not vacuum.is_due(now):
                continue
            for step in (partial(self._purge, table), partial(self._compact, table), table.log.tidy, vacuum.step):
                try:
                    with guarded(self._storage):
                        worked |= step(now)
                except OnemoreError as failure:
                    failures.append(failure)
                    self._seen.pop(table.name, None)
        if failures:
            raise failures[0]
        return worked

    def _purge(self, table: Table, now: int) -> bool:
        if table.name == "events":
            return self._purge_events(table, now)
        return table.layout.erase_by is not None and self._purge_by_key(table, table.layout.erase_by, now)

    def _may_purge(self, table: Table, now: int) -> bool:
        is_small = sum(file.size for file in table.log.latest().files) <= SMALL_TABLE_BYTES
        return is_small or now - self._purged_at.get(table.name, -inf) >= PURGE_INTERVAL

    def _purge_events(self, events: Table, now: int) -> bool:
        purged = progress_of(events.log.latest()).purged
        if last_sequence(self._erasures.log.latest()) <= purged or not self._may_purge(events, now):
            return False
        with self._connect() as db, events.writing(db):
            erasures = self._erasures.log.latest()
            pending = f"(FROM {self._erasures.scan(erasures.files)} WHERE sequence > {purged})"
            db.execute(f"CREATE TABLE pending AS FROM {pending}")
            rewrite = Rewrite(events, db, _NAMES_PENDING_KEY, keep=surviving("{rows}", "pending"))
            while True:
                base = events.log.latest()
                old, new, _ = rewrite.of(base.files)
                progress = progress_of(base)
                progress = replace(progress, purged=max(progress.purged, last_sequence(erasures)))
                details = msgspec.to_builtins(progress, str_keys=True)
                state = replace(base.state, deletions=base.state.deletions + 1, details=details)
                with suppress(LostRace):
                    events.log.commit(base, state, new, old)
                    break
        self._purged_at[events.name] = now
        return True

    def _purge_by_key(self, table: Table, erase_by: tuple[str, str], now: int) -> bool:
        """Purge a table whose writers do not apply tombstones. Each file is searched once after each erasure."""
        sequence = last_sequence(self._erasures.log.latest())
        paths = {file.path for file in table.log.latest().files}
        clean_at, clean = self._clean_files.get(table.name, (0, set()))
        if not sequence or (clean_at == sequence and paths <= clean) or not self._may_purge(table, now):
            return False
        with self._connect() as db, table.writing(db):
            erased = covered_by(self._erasures.scan(self._erasures.log.latest().files), erase_by)
            files = [file for file in table.log.latest().files if clean_at != sequence or file.path not in clean]
            removed = table.replace(db, None, erased) if Rewrite(table, db, erased).matching(files) else 0
        self._clean_files[table.name] = sequence, paths
        self._purged_at[table.name] = now
        return removed > 0

    def _compact(self, table: Table, now: int) -> bool:
        if not any(merges(table.log.latest().files, table.layout, now)):
            return False
        with self._connect() as db, table.writing(db):
            for old in merges(table.log.latest().files, table.layout, now):
                table.verify(old)
                new = table.write(db, f"FROM {table.scan(old)}", old[0].partition)
                # If another writer has replaced one of the files, the merged one is left for the vacuum.
                while _holds_all(base := table.log.latest(), old):
                    with suppress(LostRace):
                        table.log.commit(base, base.state, new, old, data_change=False)
                        break
        return True


def _holds_all(snapshot: Snapshot, files: Sequence[DataFile]) -> bool:
    return {file.path for file in files} <= {file.path for file in snapshot.files}


def merges(files: Sequence[DataFile], layout: Layout, now: int) -> Iterator[list[DataFile]]:
    """Yield the groups of files that should each become one.

    Files are merged with others of about their size, eight at a time, so a row is rewritten only a few times and a
    partition has only a few files of each size. A partition that has had no new file for a day is merged whole.
    """
    partitions = defaultdict[tuple[str, ...], list[DataFile]](list)
    for file in files:
        if file.size < layout.file_bytes // 2 and file.rows < FILE_ROWS // 2:
            partitions[file.partition].append(file)
    for small in partitions.values():
        if max(file.written for file in small) < now - DAY:
            yield from _packed(small, layout)
            continue
        tiers = defaultdict[int, list[DataFile]](list)
        for file in small:
            tiers[int(log(max(file.size / _TINY_FILE_BYTES, 1), _FAN_IN))].append(file)
        for tier in tiers.values():
            if len(tier) >= _FAN_IN:
                yield from _packed(tier, layout)


def _packed(files: Sequence[DataFile], layout: Layout) -> Iterator[list[DataFile]]:
    """Split files, in the order of their statistics, into groups of a size that can be merged at once."""
    groups: list[list[DataFile]] = [[]]
    for file in sorted(files, key=lambda file: (list(file.ranges.values()), file.written)):
        group = [*groups[-1], file]
        if (
            len(group) > _MOST_MERGED_FILES
            or sum(each.size for each in group) > layout.file_bytes
            or sum(each.rows for each in group) > FILE_ROWS
        ):
            groups.append([file])
        else:
            groups[-1] = group
    return (group for group in groups if len(group) > 1)


@dataclass
class _Sweep:
    """Files that the table did not use when the sweep began, and the leases that might."""

    paths: set[str]
    leases: set[str]
    not_before: int
    writers_are_done: bool = False


class Vacuum:
    """Deletes the files that a table no longer uses, and those that an interrupted writer left.

    Everyone who reads or writes files takes a lease before looking at the log. A sweep notes the unused files and
    waits for the leases of that moment, whose holders may yet commit some of them. It then notes which are still
    unused, and waits for the leases of that moment, whose holders may be reading them. No later lease can come to use
    them. So a sweep needs no clock to be safe, and a stream of overlapping readers cannot hold it up for ever.
    """

    def __init__(self, table: Table) -> None:
        self._table = table
        self._sweeps: list[_Sweep] = []
        self._begun_at = 0
        self._deletions: int | None = None

    def is_due(self, now: int) -> bool:
        """Say whether a sweep has waited out its grace period."""
        return any(now >= sweep.not_before for sweep in self._sweeps)

    def step(self, now: int) -> bool:
        """Begin a sweep if one is due, advance those that have begun, and say whether any finished."""
        table, storage = self._table, self._table.storage
        deletions = table.log.latest().state.deletions
        # A process that has just started cannot know if the last one finished vacuuming after an erasure.
        is_urgent = deletions != self._deletions
        if is_urgent or (not self._sweeps and now - self._begun_at >= VACUUM_GRACE):
            stored = {path for path in storage.files(table.name) if path.endswith(".parquet") and "/_" not in path}
            if unused := self._unused(stored):
                self._sweeps.append(_Sweep(unused, storage.leases("files"), now + (0 if is_urgent else VACUUM_GRACE)))
                del self._sweeps[2:-1]  # The newest sweep covers all that those in between would delete.
            self._deletions = deletions
            self._begun_at = now
        finished = [sweep for sweep in self._sweeps if self._advance(sweep, now)]
        for sweep in finished:
            storage.delete(self._unused(sweep.paths))
            self._sweeps.remove(sweep)
        return bool(finished)

    def _advance(self, sweep: _Sweep, now: int) -> bool:
        """Say whether a sweep's files may now be deleted."""
        storage = self._table.storage
        if now < sweep.not_before or sweep.leases & storage.leases("files"):
            return False
        if not sweep.writers_are_done:
            sweep.paths = self._unused(sweep.paths)
            sweep.leases = storage.leases("files")
            sweep.writers_are_done = True
            return not sweep.leases
        return True

    def _unused(self, paths: set[str]) -> set[str]:
        return paths - {f"{self._table.name}/{file.path}" for file in self._table.log.latest().files}
