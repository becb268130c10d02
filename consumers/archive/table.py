"""One Delta table, whose Parquet files DuckDB writes and reads."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from secrets import token_hex
from uuid import uuid4

import duckdb
from msgspec.structs import replace
from xxhash import xxh3_64

from consumers.archive.delta import DataFile, DeltaLog, LostRace, Snapshot, State
from consumers.archive.engine import Connection, Parameters, identifier, no_rows, quoted
from consumers.archive.errors import Conflict, damaged, is_refusal, unavailable
from consumers.archive.storage import Storage, chunks_of
from consumers.runtime import wall_clock
from schemas.times import from_datetime

FILE_ROWS = 1_000_000

_PARQUET_OPTIONS = f"""
    FORMAT parquet, COMPRESSION zstd, COMPRESSION_LEVEL 1, WRITE_BLOOM_FILTER false,
    ROW_GROUP_SIZE {FILE_ROWS // 16}, ROW_GROUPS_PER_FILE 18, PRESERVE_ORDER true
"""
_CHECKSUM_IN_NAME = re.compile(r"[0-9a-f]{16}-([0-9a-f]{16})\.parquet$")
_SIGN_OF_DAMAGE = re.compile(r"parquet|thrift|TProtocol|decompress|zstd|corrupt|dictionary|buffer", re.IGNORECASE)


class Table:
    """A table of the archive. It is safe to share between threads.

    A writer that must not repeat another's work passes the `transactions` that it has reached, and as `expect` those
    that it started from. It gets `Conflict` if the table no longer has those. One that was never set counts as 0.
    """

    def __init__(self, storage: Storage, name: str) -> None:
        self.name = name
        self.storage = storage
        self.log = DeltaLog(storage, name)
        self.layout = self.log.layout

    def snapshot(self) -> Snapshot:
        """Return the table's latest version."""
        with guarded(self.storage):
            return self.log.latest()

    def transactions(self) -> dict[str, int]:
        """Return the positions that writers have committed, by their names."""
        return dict(self.snapshot().state.transactions)

    def append(
        self,
        db: Connection,
        relation: str,
        *,
        transactions: Mapping[str, int] | None = None,
        expect: Mapping[str, int] | None = None,
    ) -> None:
        """Add the rows of a table or view of `db`, in one commit."""
        self.replace(db, relation, None, transactions=transactions, expect=expect)

    def replace(
        self,
        db: Connection,
        relation: str | None,
        where: str | None,
        parameters: Parameters | None = None,
        *,
        partitions: Iterable[object] | None = None,
        transactions: Mapping[str, int] | None = None,
        expect: Mapping[str, int] | None = None,
    ) -> int:
        """Remove the rows that match `where` and add those of `relation`, in one commit. Return how many were removed.

        The condition is evaluated in `db`, so it may use the tables there, and it is never written to the log. With
        `partitions`, only the files with those values in the first partition column are searched.
        """
        searched = None if partitions is None else {str(value) for value in partitions}
        with self.writing(db):
            _check(self.log.latest(), expect)
            added = self.write_relation(db, relation) if relation else []
            rewrite = Rewrite(self, db, where or "false", parameters)
            while True:
                base = self.log.latest()
                _check(base, expect)
                files = [file for file in base.files if where and (searched is None or file.partition[0] in searched)]
                old, new, rows = rewrite.of(files)
                if not (added or old or transactions):
                    return 0
                state = replace(
                    base.state,
                    transactions={**base.state.transactions, **(transactions or {})},
                    deletions=base.state.deletions + bool(old),
                )
                try:
                    self.log.commit(base, state, added + new, old)
                except LostRace:
                    continue
                return rows

    def is_cleared(self) -> bool:
        """Say whether the table has neither rows nor transactions, as after `clear`."""
        snapshot = self.snapshot()
        return not (snapshot.files or snapshot.state.transactions)

    def clear(self) -> None:
        """Remove every row, and forget the transactions."""
        with guarded(self.storage):
            while (base := self.log.latest()).files or base.state.transactions:
                try:
                    self.log.commit(base, State(deletions=base.state.deletions + 1), removed=base.files)
                except LostRace:
                    continue

    # The rest serves the other modules of this package.

    @contextmanager
    def writing(self, db: Connection) -> Iterator[None]:
        """Keep a vacuum from the files that the block reads or writes, and explain its failures."""
        with guarded(self.storage, [self]), self.storage.lease("files"):
            self.storage.prepare(db)
            yield

    def scan(self, files: Iterable[DataFile]) -> str:
        """Return an SQL table expression for the rows of these files."""
        files = list(files)
        addresses = ", ".join(quoted(_without_wildcards(self.address(file))) for file in files)
        if addresses:
            # DuckDB would guess the size from the first file. After a small one, it builds joins on the large side.
            rows = sum(file.rows for file in files)
            return f"read_parquet([{addresses}], hive_partitioning = false, explicit_cardinality = {rows})"
        return no_rows(self.layout.columns)

    def address(self, file: DataFile) -> str:
        """Return the full address of one of the table's files."""
        return self.storage.address(f"{self.name}/{file.path}")

    def write_relation(self, db: Connection, relation: str) -> list[DataFile]:
        """Write a relation as uncommitted files, partition by partition."""
        if not self.layout.partition_by:
            return self.write(db, f"FROM {relation}", ())
        keys = ", ".join(f"{identifier(column)}::VARCHAR" for column in self.layout.partition_by)
        # Comparing each column in its own type lets DuckDB skip the row groups of other partitions.
        in_partition = " AND ".join(
            f"{identifier(column)} = $values[{place}]::{self.layout.columns[column]}"
            for place, column in enumerate(self.layout.partition_by, 1)
        )
        with temporary(db, f"FROM {relation}") as rows:
            files = []
            for (values,) in db.execute(f"SELECT DISTINCT [{keys}] FROM {rows}").fetchall():
                files += self.write(db, f"FROM {rows} WHERE {in_partition}", tuple(values), {"values": values})
            return files

    def write(
        self, db: Connection, query: str, partition: tuple[str, ...], parameters: Parameters | None = None
    ) -> list[DataFile]:
        """Write a query's rows, in the table's order, as durable and uncommitted files of up to about `FILE_ROWS`."""
        layout = self.layout
        if not all(value and re.fullmatch(r"[\w.-]+", value, re.ASCII) for value in partition):
            raise ValueError(f"The partition {partition} of {self.name} cannot be part of a path.")
        folders = [f"{column}={value}" for column, value in zip(layout.partition_by, partition, strict=True)]
        columns = ", ".join(
            f"{identifier(name)}::{kind} AS {identifier(name)}" for name, kind in layout.columns.items()
        )
        order = f"ORDER BY {layout.order_by}" if layout.order_by else ""
        drafts = self.storage.drafts("/".join([self.name, *folders]))
        prefix = f"draft-{uuid4().hex}"
        try:
            written = db.execute(
                f"COPY (SELECT {columns} FROM ({query}) {order}) TO {quoted(str(drafts))} "
                f"({_PARQUET_OPTIONS}, FILENAME_PATTERN '{prefix}-{{i}}', OVERWRITE_OR_IGNORE, RETURN_STATS)",
                parameters,
            ).fetchall()
            return [
                DataFile(
                    self._publish(Path(draft), folders), size, rows, wall_clock.now(), partition, self._ranges(stats)
                )
                for draft, rows, size, _, stats, *_ in written
                if rows
            ]
        finally:
            for draft in drafts.glob(f"{prefix}-*"):
                draft.unlink()

    def _publish(self, draft: Path, folders: Sequence[str]) -> str:
        """Put a file in place, under a name that ends with its checksum. DuckDB's Parquet files have none inside."""
        path = "/".join([*folders, f"{token_hex(8)}-{_checksum(chunks_of(draft))}.parquet"])
        self.storage.publish(draft, f"{self.name}/{path}")
        return path

    def _ranges(self, statistics: Mapping[str, Mapping[str, str]]) -> dict[str, tuple[int, int]]:
        ranges = {}
        for column in self.layout.statistics:
            found, kind = statistics[identifier(column)], self.layout.columns[column]
            if "min" in found:
                ranges[column] = _number(found["min"], kind), _number(found["max"], kind)
        return ranges

    def verify(self, files: Iterable[DataFile]) -> None:
        """Raise `Damaged` for the first of these files that is missing or has changed."""
        for file in files:
            try:
                check_content(self.address(file), self.storage.chunks(f"{self.name}/{file.path}"))
            except FileNotFoundError as error:
                raise damaged(self.address(file), "it is missing") from error


class Rewrite:
    """Rewrites the files that hold rows which match a condition. A writer that tries again pays only for new files.

    `keep` is a query over `{rows}` for what stays of such a file. By default, that is the rows that do not match.
    """

    def __init__(
        self, table: Table, db: Connection, where: str, parameters: Parameters | None = None, keep: str | None = None
    ) -> None:
        self._table = table
        self._db = db
        self._where = where
        self._parameters = parameters
        self._keep = keep
        self._seen: set[str] = set()
        self._rewritten: dict[str, list[DataFile]] = {}

    def of(self, files: Sequence[DataFile]) -> tuple[list[DataFile], list[DataFile], int]:
        """Return the files to remove, the files to add in their place, and the number of rows that they lack."""
        table = self._table
        if self._where == "true":
            return list(files), [], sum(file.rows for file in files)
        for file in self.matching([file for file in files if file.path not in self._seen]):
            table.verify([file])
            rows = table.scan([file])
            query = self._keep.format(rows=rows) if self._keep else f"FROM {rows} WHERE ({self._where}) IS NOT TRUE"
            self._rewritten[file.path] = table.write(self._db, query, file.partition, self._parameters)
        self._seen.update(file.path for file in files)
        old = [file for file in files if file.path in self._rewritten]
        new = [each for file in old for each in self._rewritten[file.path]]
        return old, new, sum(file.rows for file in old) - sum(file.rows for file in new)

    def matching(self, files: Sequence[DataFile]) -> list[DataFile]:
        """Return those of the files that hold a row which matches the condition."""
        if not files:
            return []
        query = f"SELECT DISTINCT file_index FROM {self._table.scan(files)} WHERE {self._where}"
        return [files[index] for (index,) in self._db.execute(query, self._parameters).fetchall()]


@contextmanager
def guarded(storage: Storage, tables: Iterable[Table] = ()) -> Iterator[None]:
    """Turn a failure of the storage into `Unavailable`, and one that a file of these tables explains into `Damaged`."""
    try:
        with explained(storage, tables):
            yield
    except (OSError, duckdb.IOException) as error:
        raise unavailable(storage.location, error) from error


@contextmanager
def explained(storage: Storage, tables: Iterable[Table]) -> Iterator[None]:
    """Explain the failures of queries that the archive's files caused, and leave all other errors as they are."""
    try:
        yield
    except duckdb.Error as error:
        message = str(error).split("\n\nLINE")[0]
        if storage.location in message or _SIGN_OF_DAMAGE.search(message):
            try:
                _find_damage(tables, error)
            except OSError as failure:
                raise unavailable(storage.location, failure) from error
        if storage.location in message:
            raise unavailable(storage.location, error) from error
        raise


@contextmanager
def reading_lease(storage: Storage) -> Iterator[None]:
    """Keep a vacuum waiting if possible. An archive that is full or read-only takes no lease, but can still be read."""
    with ExitStack() as stack:
        try:
            stack.enter_context(storage.lease("files"))
        except OSError as error:
            if not is_refusal(error):
                raise
        yield


@contextmanager
def temporary(db: Connection, query: str, parameters: Parameters | None = None) -> Iterator[str]:
    """Hold a query's rows in a temporary table for the length of a block, and give the table's name."""
    name = f"archive_{uuid4().hex}"
    db.execute(f"CREATE TEMP TABLE {name} AS {query}", parameters)
    try:
        yield name
    finally:
        db.execute(f"DROP TABLE {name}")


def check_content(address: str, chunks: Iterable[bytes]) -> None:
    """Raise `Damaged` unless a data file has the checksum in its name. Other Delta clients' files have none."""
    checksum = _checksum(chunks)
    if (named := _CHECKSUM_IN_NAME.search(address)) and named[1] != checksum:
        raise damaged(address, "its content has changed since it was written")


def _find_damage(tables: Iterable[Table], error: Exception) -> None:
    for table in tables:
        files = table.log.latest().files
        named = [file for file in files if file.path in str(error)]
        if named or not is_refusal(error):
            table.verify(named or files)


def _check(snapshot: Snapshot, expect: Mapping[str, int] | None) -> None:
    if any(snapshot.state.transactions.get(name, 0) != value for name, value in (expect or {}).items()):
        raise Conflict


def _checksum(chunks: Iterable[bytes]) -> str:
    checksum = xxh3_64()
    for chunk in chunks:
        checksum.update(chunk)
    return checksum.hexdigest()


def _number(statistic: str, kind: str) -> int:
    return from_datetime(datetime.fromisoformat(statistic)) if kind == "TIMESTAMPTZ" else int(statistic)


def _without_wildcards(address: str) -> str:
    """Escape a path, because DuckDB reads it as a pattern, and a folder may have a name such as `data [old]`."""
    return re.sub(r"[*?\[]", r"[\g<0>]", address)
