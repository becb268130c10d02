"""The transaction log of one Delta table: reading its latest version, and committing files on top of a given one.

This is the only module that calls the `deltalake` library. A commit succeeds only on top of the version that its
writer saw, so the commits of a table are serialised, and a writer that loses a race decides again what to commit.
"""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from threading import RLock
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import msgspec

from consumers.archive.engine import connect, no_rows
from consumers.archive.errors import damaged, summary
from consumers.archive.storage import Storage
from consumers.runtime import wall_clock
from schemas.times import MINUTE, from_datetime, to_datetime

if TYPE_CHECKING:
    from deltalake import DeltaTable, Schema

CHECKPOINT_EVERY = 20
LOG_RETENTION = 10 * MINUTE
_LOG_FILE = re.compile(r"/(\d{20})\.(.+)$")


class Layout(msgspec.Struct, frozen=True):
    """How a table is arranged. It is stored in the table's properties, so that any process can maintain the table."""

    columns: dict[str, str]
    """The DuckDB type of each column."""
    partition_by: tuple[str, ...] = ()
    statistics: tuple[str, ...] = ()
    """The integer and timestamp columns whose ranges are written to the log. No other value ever is."""
    order_by: str = ""
    """The SQL expressions by which the rows of a file are sorted."""
    erase_by: tuple[str, str] | None = None
    """The columns of a player's key and of a time in microseconds, by which tombstones remove rows."""
    file_bytes: int = 32 << 20
    """The size up to which compaction merges files."""


class DataFile(msgspec.Struct, frozen=True):
    """One Parquet file of a table, as the transaction log describes it."""

    path: str
    """The path, relative to the table's folder."""
    size: int
    rows: int
    written: int
    partition: tuple[str, ...]
    ranges: dict[str, tuple[int, int]]
    """Bounds on the values of the columns that have statistics. Timestamps are in microseconds."""

    def may_hold(self, column: str, low: float, high: float) -> bool:
        """Say whether the file may have a value of this column between two bounds, both inclusive."""
        bounds = self.ranges.get(column)
        return bounds is None or (bounds[0] <= high and low <= bounds[1])


class State(msgspec.Struct, frozen=True):
    """What each commit records beside its files. The latest commit has all of it."""

    transactions: dict[str, int] = {}
    """Writers' own positions, which are also committed as Delta application transactions."""
    deletions: int = 0
    """The number of commits that removed rows. Their old files are vacuumed without delay."""
    details: dict[str, Any] = {}


class Snapshot(msgspec.Struct, frozen=True):
    """One version of a table: its files, and the state that was committed with them."""

    version: int
    files: tuple[DataFile, ...]
    state: State


class LostRace(Exception):
    """Another writer committed first."""


@cache
def _delta_schema(relation: str) -> "Schema":
    """Return the Delta types of a relation's columns, as DuckDB writes them."""
    from arro3.core import RecordBatchReader
    from deltalake import Schema

    with connect() as db:
        return Schema.from_arrow(RecordBatchReader.from_arrow(db.sql(f"FROM {relation}")).schema)


class DeltaLog:
    """The log of a table that exists. It is safe to share between threads."""

    def __init__(self, storage: Storage, name: str) -> None:
        self._storage = storage
        self._name = name
        self._lock = RLock()
        self._checked = -1
        self._delta = self._load()
        self._snapshot: Snapshot | None = None
        metadata = self._delta.metadata()
        self.id = str(metadata.id)
        self.layout = msgspec.json.decode(metadata.configuration["onemore.layout"], type=Layout)

    @staticmethod
    def exists(storage: Storage, name: str) -> bool:
        """Say whether a table of this name has a transaction log."""
        return any(_LOG_FILE.search(path) and "#" not in path for path in storage.files(f"{name}/_delta_log"))

    @staticmethod
    def create(storage: Storage, name: str, layout: Layout) -> None:
        """Create an empty table, unless another process does so first."""
        from deltalake import CommitProperties, DeltaTable
        from deltalake.exceptions import DeltaError

        schema = _delta_schema(no_rows(layout.columns))
        properties = {
            "onemore.layout": msgspec.json.encode(layout).decode(),
            "delta.deletedFileRetentionDuration": "interval 10 minutes",
        }
        if layout.statistics:
            properties["delta.dataSkippingStatsColumns"] = ",".join(layout.statistics)
        else:
            properties["delta.dataSkippingNumIndexedCols"] = "0"
        storage.make_folder(f"{name}/_delta_log")
        try:
            DeltaTable.create(
                storage.address(name),
                schema,
                partition_by=list(layout.partition_by),
                configuration=properties,
                storage_options=storage.delta_options,
                commit_properties=CommitProperties({"onemore": {}}, max_commit_retries=0),
                raise_if_key_not_exists=False,
            )
        except DeltaError as error:
            if not DeltaLog.exists(storage, name):
                raise OSError(str(error)) from error
        else:
            storage.secure(_commit_path(name, 0))

    def latest(self) -> Snapshot:
        """Return the latest version. If nothing has changed, that costs two look-ups of a file's name."""
        from deltalake.exceptions import DeltaError

        with self._lock:
            known = self._snapshot
            if known is not None and not self._has_commit(known.version + 1) and self._has_commit(known.version):
                return known
            try:
                if self._has_commit(self._delta.version()):
                    self._delta.update_incremental()
                else:
                    self._delta = self._load()
                self._snapshot = self._describe()
            except (DeltaError, OSError):
                # The log may have been cleaned since this process last looked. Loading it anew tells that from damage.
                self._delta = self._load()
                self._snapshot = self._describe()
            if str(self._delta.metadata().id) != self.id:
                self._snapshot = None
                raise OSError(f"its table {self._name} was replaced by another while this process was running")
            return self._snapshot

    def files_of_version(self, version: int) -> dict[str, bytes]:
        """Return the content of each log file that a copy of this version needs, by its path in the storage.

        Raises `LostRace` if one is gone, as happens when the log has just been cleaned.
        """
        folder = f"{self._name}/_delta_log"
        numbered = [found for path in self._storage.files(folder) if (found := _LOG_FILE.search(path))]
        checkpoints = [int(found[1]) for found in numbered if found[2] == "checkpoint.parquet"]
        start = max((each for each in checkpoints if each <= version), default=0)
        paths = [_commit_path(self._name, each) for each in range(start, version + 1)]
        paths += [_checkpoint_path(self._name, start)] if start else []
        try:
            return {path: b"".join(self._storage.chunks(path)) for path in paths}
        except FileNotFoundError:
            raise LostRace from None

    def commit(
        self,
        base: Snapshot,
        state: State,
        added: Sequence[DataFile] = (),
        removed: Sequence[DataFile] = (),
        *,
        data_change: bool = True,
    ) -> None:
        """Commit the version after `base` durably, or raise `LostRace`."""
        from deltalake import CommitProperties, PostCommitHookProperties, Transaction
        from deltalake.exceptions import DeltaError
        from deltalake.transaction import AddAction, RemoveAction

        now = wall_clock.now() // 1000
        actions: list[AddAction | RemoveAction] = [
            AddAction(file.path, file.size, self._partition(file), now, data_change, self._statistics(file))
            for file in added
        ]
        actions += [RemoveAction(file.path, data_change, now, file.size, self._partition(file)) for file in removed]
        moved = state.transactions.items() - base.state.transactions.items()
        version = base.version + 1
        token = uuid4().hex
        with self._lock:
            if self.latest().version != base.version:
                raise LostRace
            self._storage.confirm_leases()
            try:
                self._delta.create_write_transaction(
                    actions,
                    "append",
                    self._delta.schema(),
                    list(self.layout.partition_by),
                    commit_properties=CommitProperties(
                        {"onemore": msgspec.to_builtins(state), "onemoreCommit": token},
                        max_commit_retries=0,
                        app_transactions=[Transaction(name, value) for name, value in moved],
                    ),
                    post_commithook_properties=PostCommitHookProperties(False, cleanup_expired_logs=False),
                )
            except (DeltaError, OSError) as error:
                # A write can land although its answer is lost, so the log itself says who won.
                if not self._has_commit(version):
                    if self.latest().version != base.version:
                        raise LostRace from error
                    raise OSError(str(error)) from error
                if self._commit_info(version).get("onemoreCommit") != token:
                    raise LostRace from error
            self._refuse_if_overtaken(version)
            self._storage.secure(_commit_path(self._name, version))

    def _refuse_if_overtaken(self, version: int) -> None:
        """Fail if this process stalled for so long during a commit that the log was cleaned past its version.

        The version's name was then free again, and a commit that was written under it is one that nobody will read.
        """
        if not self._has_commit(version - 1) and not self._storage.exists(_checkpoint_path(self._name, version)):
            self._storage.delete([_commit_path(self._name, version)])
            raise OSError("this process stalled for so long that it cannot tell whether its last commit was made")

    def tidy(self, now: int) -> bool:
        """Write a checkpoint if one is due, and delete the old log files that it replaces. Say if anything was done."""
        from deltalake.exceptions import DeltaError

        with self._lock:
            snapshot = self.latest()
            files = self._storage.files(f"{self._name}/_delta_log")
            numbered = {path: found for path in files if (found := _LOG_FILE.search(path))}
            checkpoints = {int(found[1]): path for path, found in numbered.items() if found[2] == "checkpoint.parquet"}
            due = snapshot.version - max(checkpoints, default=0) >= CHECKPOINT_EVERY
            # The state is in the commit at a checkpoint's version, which must therefore be one of ours.
            if due and "onemore" in self._commit_info(snapshot.version):
                try:
                    self._delta.create_checkpoint()
                except DeltaError as error:
                    raise OSError(str(error)) from error
                self._storage.secure(_checkpoint_path(self._name, snapshot.version))
                self._storage.secure(f"{self._name}/_delta_log/_last_checkpoint")
                self._delta = self._load()
                self._snapshot = None
        aged = [
            version
            for version, path in checkpoints.items()
            if files[path] <= now - LOG_RETENTION and version <= snapshot.version - CHECKPOINT_EVERY
        ]
        expired = sorted(path for path, found in numbered.items() if int(found[1]) < max(aged, default=0))
        if not expired or "onemore" not in self._commit_info(max(aged)):
            return due
        self._storage.delete(expired)
        return True

    def _load(self) -> "DeltaTable":
        from deltalake import DeltaTable
        from deltalake.exceptions import DeltaError

        self._checked = -1
        try:
            return DeltaTable(self._storage.address(self._name), storage_options=self._storage.delta_options)
        except (DeltaError, OSError) as error:
            self._find_damage(error)
            raise OSError(str(error)) from error

    def _find_damage(self, error: Exception) -> None:
        """Raise `Damaged` if a file of the log explains why the table could not be loaded."""
        paths = self._storage.files(f"{self._name}/_delta_log")
        numbered = {path: found for path in paths if (found := _LOG_FILE.search(path))}
        if not numbered:
            return
        checkpoints = [int(found[1]) for found in numbered.values() if found[2] == "checkpoint.parquet"]
        first = min(int(found[1]) for found in numbered.values())
        if first and not checkpoints:
            raise damaged(self._storage.address(_checkpoint_path(self._name, first)), "it is missing") from error
        for version in range(max(checkpoints, default=0), max(int(found[1]) for found in numbered.values()) + 1):
            self._commit_info(version)
        if checkpoints and re.search("parquet|checkpoint", str(error), re.IGNORECASE):
            path = _checkpoint_path(self._name, max(checkpoints))
            raise damaged(self._storage.address(path), summary(error)) from error

    def _describe(self) -> Snapshot:
        version = self._delta.version()
        if self._has_commit(version + 2) and not self._has_commit(version + 1):
            raise damaged(self._storage.address(_commit_path(self._name, version + 1)), "it is missing")
        # The library passes over a commit whose file is empty, so each commit is read here once.
        infos = {}
        for each in range(version, self._checked, -1):
            infos[each] = self._commit_info(each)
            if self._checked < 0 and self._storage.exists(_checkpoint_path(self._name, each)):
                break
        self._checked = version
        # Commits of other Delta clients, such as Spark's OPTIMIZE, carry no state of ours.
        newest_first = (infos.get(each) or self._commit_info(each) for each in range(version, -1, -1))
        ours = next(info for info in newest_first if "onemore" in info)
        return Snapshot(version, self._files(), msgspec.convert(ours["onemore"], State))

    def _files(self) -> tuple[DataFile, ...]:
        actions = self._delta.get_add_actions(flatten=True)
        if not actions.num_rows:
            return ()
        columns = {name: actions[name].to_pylist() for name in actions.column_names}
        files = []
        for row in (dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)):
            ranges = {
                column: _range(row[f"min.{column}"], row[f"max.{column}"])
                for column in self.layout.statistics
                if row.get(f"min.{column}") is not None
            }
            partition = tuple(str(row[f"partition.{column}"]) for column in self.layout.partition_by)
            written = row["modification_time"] * 1000
            files.append(DataFile(row["path"], row["size_bytes"], row["num_records"], written, partition, ranges))
        return tuple(sorted(files, key=lambda file: (file.partition, file.written, file.path)))

    def _has_commit(self, version: int) -> bool:
        return self._storage.exists(_commit_path(self._name, version))

    def _commit_info(self, version: int) -> Mapping[str, Any]:
        path = _commit_path(self._name, version)
        try:
            actions = msgspec.json.Decoder(dict[str, Any]).decode_lines(b"".join(self._storage.chunks(path)))
        except FileNotFoundError as error:
            raise damaged(self._storage.address(path), "it is missing") from error
        except ValueError as error:
            raise damaged(self._storage.address(path), "it is not valid JSON") from error
        if not actions:
            raise damaged(self._storage.address(path), "it is empty")
        return next((action["commitInfo"] for action in actions if "commitInfo" in action), {})

    def _partition(self, file: DataFile) -> dict[str, str | None]:
        return dict(zip(self.layout.partition_by, file.partition, strict=True))

    def _statistics(self, file: DataFile) -> str:
        def written(column: str, value: int) -> int | str:
            if self.layout.columns[column] != "TIMESTAMPTZ":
                return value
            return to_datetime(value).isoformat(timespec="milliseconds").replace("+00:00", "Z")

        return json.dumps(
            {
                "numRecords": file.rows,
                "minValues": {column: written(column, low) for column, (low, _) in file.ranges.items()},
                "maxValues": {column: written(column, high) for column, (_, high) in file.ranges.items()},
            }
        )


def _range(low: int | datetime, high: int | datetime) -> tuple[int, int]:
    if isinstance(low, datetime) and isinstance(high, datetime):
        return from_datetime(low), from_datetime(high) + 999  # Delta's statistics are cut to the millisecond.
    assert isinstance(low, int)
    assert isinstance(high, int)
    return low, high


def _checkpoint_path(table: str, version: int) -> str:
    return f"{table}/_delta_log/{version:020}.checkpoint.parquet"


def _commit_path(table: str, version: int) -> str:
    return f"{table}/_delta_log/{version:020}.json"
