"""Adds rows to `events` in one commit.

It gives the rows their keys, drops those that are erased or duplicates, and writes their files. If another writer
commits first, it checks the rows against that commit and tries again.
"""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import groupby
from math import inf
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from consumers.archive.delta import DataFile, LostRace, Snapshot, State
from consumers.archive.duplicates import SENDER, find_copies, find_guests_copies, searched_days
from consumers.archive.engine import Connection, Parameters, load, scalar
from consumers.archive.errors import Conflict
from consumers.archive.events import (
    DAY_OF_EVENT,
    SENT_COLUMNS,
    judged,
    last_sequence,
    progress_of,
    surviving,
)
from consumers.archive.progress import Progress, RemovedSpan
from consumers.archive.table import FILE_ROWS, Rewrite, Table, temporary
from consumers.log.partitioning import player_key
from consumers.players.unknown_fields import capped
from schemas.events import guest_twin
from schemas.times import DAY

# An import's files carry its batch number, so it takes one that the archiver will not reach while they are written.
_IMPORT_STRIDE = 1_000_000
_IDS_AT_ONCE = 100_000
_ROWS_SEARCHED_AT_ONCE = 8_000_000
_MOST_PASSES = 3
_LONGEST_PAUSE_SECONDS = 10


class Added(NamedTuple):
    """What became of the rows that were offered. The first three counts add up to their number."""

    applied: int
    duplicate: int
    erased: int
    replaced: int
    """The number of older rows that the commit removed."""
    progress: Progress


class Removal(NamedTuple):
    """The rows that an import removes: a condition on the columns of `events`, which may use the writer's tables."""

    where: str
    parameters: Parameters | None = None
    replaces_baseline: bool = False


class Accounts(NamedTuple):
    """What a writer adds to `Progress`, apart from what became of its rows."""

    since: Progress | None
    log: str | None
    positions: Mapping[int, int] | None
    ticked: Mapping[int, int] | None
    rejected: Mapping[str, int]
    duplicate: int


class _Day(NamedTuple):
    """The new rows of one day, and the days that those with an id search for copies."""

    day: int
    month: str
    rows: int
    first_searched: int | None
    last_searched: int | None
    first_ordinal: int
    last_ordinal: int
    has_late_rows: bool


class Append:
    """One commit to `events`. The new rows are staged once, and then checked against each version that appears."""

    def __init__(self, events: Table, erasures: Table, db: Connection, horizon: int, accounts: Accounts) -> None:
        self._events = events
        self._erasures = erasures
        self._db = db
        self._horizon = horizon
        self._accounts = accounts
        self._cleanup = ExitStack()

    def run(self, relation: str, removal: Removal | None) -> Added:
        """Commit the rows of a table or view, remove any that `removal` names, and return what became of them."""
        with self._events.writing(self._db), self._cleanup:
            self._check_fence(self._events.log.latest())
            self._stage(relation)
            self._removal = removal
            self._rewrite = Rewrite(self._events, self._db, *(removal or Removal("false"))[:2])
            self._wait_for_turn()
            base = self._events.log.latest()
            self._prepare(base)
            has_turn = False
            while True:
                try:
                    return self._commit(base)
                except LostRace:
                    if self._accounts.since is None and not has_turn:
                        # A busy archiver commits more often than an import can check, and would always win.
                        self._cleanup.enter_context(self._events.storage.lease("turn"))
                        has_turn = True
                    elif not has_turn:
                        self._wait_for_turn()
                    previous, base = base, self._events.log.latest()
                    if not self._still_holds(previous, base):
                        self._prepare(base)

    def _check_fence(self, snapshot: Snapshot) -> None:
        since, now = self._accounts.since, progress_of(snapshot)
        if since is not None and (since.log, since.positions, since.ticked) != (now.log, now.positions, now.ticked):
            raise Conflict

    def _wait_for_turn(self) -> None:
        deadline = time.monotonic() + _LONGEST_PAUSE_SECONDS
        while self._events.storage.leases("turn") and time.monotonic() < deadline:
            time.sleep(0.05)

    def _temporary(self, query: str) -> str:
        return self._cleanup.enter_context(temporary(self._db, query))

    def _stage(self, relation: str) -> None:
        """Evaluate the writer's relation once, and give each row its keys and its place in the order."""
        db = self._db
        offered = [name for name, *_ in db.execute(f"FROM {relation} LIMIT 0").description]
        sources = {name: f'"{name}"' for name in SENT_COLUMNS}
        sources["play"] = "play IS NOT false" if "play" in offered else "true"
        columns = ", ".join(f'({sources[name]})::{kind} AS "{name}"' for name, kind in SENT_COLUMNS.items())
        late = "late" if "late" in offered else "false"
        self._has_unknown_fields = "unknown_fields" in offered
        unknown = ", unknown_fields" if self._has_unknown_fields else ""
        sent = self._temporary(f"SELECT {columns}, {late} AS late{unknown} FROM {relation}")
        players = self._keys(f"SELECT DISTINCT player_id AS id FROM {sent} WHERE player_id IS NOT NULL", twins=False)
        guests = self._keys(f"SELECT DISTINCT guest_id AS id FROM {sent} WHERE guest_id IS NOT NULL", twins=True)
        self._staged = f"""(
            SELECT sent.*, sent.rowid AS ordinal,
                players.key AS player_key, guests.key AS guest_key, guests.twin_key
            FROM {sent} AS sent
            LEFT JOIN {players} AS players ON players.id = sent.player_id
            LEFT JOIN {guests} AS guests ON guests.id = sent.guest_id
        )"""
        self._copies = self._temporary("SELECT 0::BIGINT AS ordinal WHERE false")
        first, last = searched_days(self._horizon)
        days = f"""
            SELECT day, strftime(DATE '1970-01-01' + day::INTEGER, '%Y-%m'), rows, first, last,
                first_ordinal, last_ordinal, late
            FROM (
                SELECT {DAY_OF_EVENT} AS day, count(*) AS rows, bool_or(late) AS late,
                    min(rowid) AS first_ordinal, max(rowid) AS last_ordinal,
                    min({first}) FILTER (id IS NOT NULL) AS first, max({last}) FILTER (id IS NOT NULL) AS last
                FROM {sent} GROUP BY ALL
            ) ORDER BY day
        """
        self._days = [_Day(*row) for row in db.execute(days).fetchall()]

    def _keys(self, ids: str, *, twins: bool) -> str:
        """Return the name of a table with the keys of a query's ids, which are computed a bounded number at a time."""
        db = self._db
        distinct = self._temporary(ids)
        keys = self._temporary("SELECT '' AS id, 0::BIGINT AS key, 0::BIGINT AS twin_key WHERE false")
        for start in range(0, scalar(db, f"SELECT count(*) FROM {distinct}"), _IDS_AT_ONCE):
            some = scalar(
                db, f"SELECT list(id) FROM {distinct} WHERE rowid BETWEEN {start} AND {start + _IDS_AT_ONCE - 1}"
            )
            columns = {"id": some, "key": [player_key(each) for each in some]}
            if twins:
                columns["twin_key"] = [player_key(guest_twin(each)) for each in some]
            load(db, keys, columns, {"id": "VARCHAR", "key": "BIGINT", "twin_key": "BIGINT"})
        return keys

    def _prepare(self, base: Snapshot) -> None:
        """Decide which rows to keep on top of this version, and write their files."""
        db = self._db
        self._check_fence(base)
        self._apply_tombstones()
        db.execute(f"DELETE FROM {self._copies}")
        self._duplicate = self._find_copies(base.files, self._rows)
        self._batch = progress_of(base).batch + (_IMPORT_STRIDE if self._accounts.since is None else 1)
        kept = f"{self._rows} ANTI JOIN {self._copies} USING (ordinal)" if self._duplicate else self._rows
        has_late_rows = any(day.has_late_rows for day in self._days)
        self._late = scalar(db, f"SELECT count(*) FROM {kept} WHERE late") if has_late_rows else 0
        self._unknown_fields = Counter[str]()
        if self._has_unknown_fields:
            names = f"SELECT field, count(*) FROM (SELECT unnest(unknown_fields) AS field FROM {kept}) GROUP BY field"
            self._unknown_fields.update(dict(db.execute(names).fetchall()))
        self._files = []
        for days in _written_together(self._days):
            month = days[0].month
            rows = f"FROM {kept} WHERE {_on_days(days[0].day, days[-1].day)}"
            self._files += self._events.write(
                db, f"SELECT *, '{month}' AS month, {self._batch} AS batch {rows}", (month,)
            )

    def _apply_tombstones(self) -> None:
        erasures = self._erasures.log.latest()
        self._erasures_applied = last_sequence(erasures)
        self._erased, touched = self._count_erased(erasures.files)
        self._rows = f"({surviving(self._staged, self._erasures.scan(erasures.files))})" if touched else self._staged

    def _count_erased(self, erasures: Sequence[DataFile]) -> tuple[int, int]:
        """Count the new rows that these files of erasures remove, and those that they remove or change."""
        files = [file for file in erasures if self._days and file.may_hold("time", self._days[0].day * DAY, inf)]
        if not files:
            return 0, 0
        [(erased, touched)] = self._db.execute(f"""
            SELECT count(*) FILTER (is_erased), count(*) FILTER (is_erased OR names_erased_guest)
            FROM ({judged(self._staged, self._erasures.scan(files))})
        """).fetchall()
        return erased, touched

    def _find_copies(self, files: Sequence[DataFile], rows: str, *, only_near_files: bool = False) -> int:
        """Note the rows that are copies of each other, or of rows in these files that the commit does not remove."""
        old, new, _ = self._rewrite.of(files) if self._removal else ([], [], 0)
        files = [file for file in files if file not in old] + new
        found = 0
        spans = _searched_spans(self._days)
        scans = []
        searched: list[DataFile] = []
        for first, last in spans:
            if near := [file for file in files if file.may_hold("time", first * DAY, (last + 1) * DAY - 1)]:
                searched += near
                scans.append(f"FROM {self._events.scan(near)} WHERE {_on_days(first, last)}")
        if not spans or (only_near_files and not scans):
            return 0
        kept = f"({' UNION ALL '.join(scans)})" if scans else self._events.scan([])
        roleless = progress_of(self._events.log.latest()).roleless
        if roleless and any(file.may_hold("batch", 0, roleless) for file in searched):
            earlier = f"(FROM {kept} WHERE batch <= {roleless})"
            found += find_guests_copies(self._db, rows, earlier, self._horizon, self._copies)
            rows = f"(FROM {rows} ANTI JOIN {self._copies} USING (ordinal))"
        # Copies have the same sender, so a large import is searched a share of its senders at a time.
        shares = 1 + sum(day.rows for day in self._days) // (_ROWS_SEARCHED_AT_ONCE)
        for share in range(shares):
            within = f"WHERE {SENDER} % {shares} = {share}" if shares > 1 else ""
            found += find_copies(
                self._db, f"(FROM {rows} {within})", f"(FROM {kept} {within})", self._horizon, self._copies
            )
        return found

    def _still_holds(self, previous: Snapshot, base: Snapshot) -> bool:
        """Say whether the files that were written are still right, after the commits that came between two versions."""
        self._check_fence(base)
        before, now = progress_of(previous), progress_of(base)
        if now.batch >= self._batch or now.removals != before.removals:
            return False
        erasures = self._erasures.log.latest().files
        if self._count_erased(
            [file for file in erasures if file.may_hold("sequence", self._erasures_applied + 1, inf)]
        )[1]:
            return False
        gained = [file for file in base.files if file.may_hold("batch", before.batch + 1, inf)]
        kept = f"(FROM {self._rows} ANTI JOIN {self._copies} USING (ordinal))"
        return not self._find_copies(gained, kept, only_near_files=True)

    def _commit(self, base: Snapshot) -> Added:
        accounts, before = self._accounts, progress_of(base)
        old, new, replaced = self._rewrite.of(base.files) if self._removal else ([], [], 0)
        applied = sum(file.rows for file in self._files)
        removals = before.removals
        if replaced:
            removals += (RemovedSpan(self._batch, *self._span_removed(old)),)
        progress = replace(
            before,
            batch=self._batch if applied or replaced else before.batch,
            imports=before.imports + (accounts.since is None),
            log=before.log if accounts.log is None else accounts.log,
            positions=dict(before.positions if accounts.positions is None else accounts.positions),
            ticked=dict(before.ticked if accounts.ticked is None else accounts.ticked),
            applied=before.applied + applied,
            duplicate=before.duplicate + self._duplicate + accounts.duplicate,
            rejected=dict(Counter(before.rejected) + Counter(accounts.rejected) + Counter(erased=self._erased)),
            late=before.late + self._late,
            unknown_fields=capped(Counter(before.unknown_fields) + self._unknown_fields),
            replaced=before.replaced + replaced,
            removals=removals,
            baseline=None if self._removal and self._removal.replaces_baseline else before.baseline,
        )
        state = State(
            {f"onemore.log.{partition}": offset for partition, offset in progress.positions.items()},
            base.state.deletions + bool(old),
            msgspec.to_builtins(progress, str_keys=True),
        )
        self._events.log.commit(base, state, self._files + new, old)
        return Added(applied, self._duplicate, self._erased, replaced, progress)

    def _span_removed(self, files: Sequence[DataFile]) -> tuple[int, int]:
        assert self._removal is not None
        rows = self._events.scan(files)
        query = f"SELECT epoch_us(min(time)), epoch_us(max(time)) FROM {rows} WHERE {self._removal.where}"
        [(first, last)] = self._db.execute(query, self._removal.parameters).fetchall()
        return first, last


def _on_days(first: int, last: int) -> str:
    """Return the condition that an event lies on these days, in a form that lets DuckDB skip row groups."""
    return f"time >= make_timestamptz({first * DAY}) AND time < make_timestamptz({(last + 1) * DAY})"


def _written_together(days: Sequence[_Day]) -> list[list[_Day]]:
    """Return the groups of days that are sorted and written in one step.

    A file's worth of rows is sorted in memory, which is quickest. But if the rows were not offered in order of time,
    each group costs a pass over all of them, and it is quicker to sort a whole month on disk.
    """
    months = [list(of_month) for _, of_month in groupby(days, lambda day: day.month)]
    groups: list[list[_Day]] = []
    for month in months:
        groups.append([])
        for day in month:
            if groups[-1] and sum(each.rows for each in groups[-1]) + day.rows > FILE_ROWS:
                groups.append([])
            groups[-1].append(day)
    scanned = sum(max(day.last_ordinal for day in group) - min(day.first_ordinal for day in group) for group in groups)
    return groups if scanned <= _MOST_PASSES * sum(day.rows for day in days) else months


def _searched_spans(days: Sequence[_Day]) -> list[tuple[int, int]]:
    """Merge the days that the new rows search into spans, so that one old event does not cause a scan of all since."""
    searched = [(day.first_searched, day.last_searched) for day in days]
    spans: list[tuple[int, int]] = []
    for first, last in sorted((first, last) for first, last in searched if first is not None and last is not None):
        if spans and first <= spans[-1][1] + 1:
            spans[-1] = spans[-1][0], max(spans[-1][1], last)
        else:
            spans.append((first, last))
    return spans
