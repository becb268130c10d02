"""Step 2 for Parquet files and Delta tables, whose cells are given the form that they have in JSON."""

import glob
import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import duckdb

from schemas.columns import Columns
from schemas.errors import BadInput
from service.importer.tables import Block, Table

_AS_IN_JSON = re.compile(r"VARCHAR|BOOLEAN|DOUBLE|U?(TINYINT|SMALLINT|INTEGER|BIGINT)")
_DECIMAL = re.compile(r"DECIMAL\(.*\)")
_BLOCK_ROWS = 2_048


def parquet_table(path: Path, name: str, settings: Columns, note: Callable[[str], None]) -> Table:
    """Return the table in a Parquet file. A row's number stands in for its line."""
    return Table(name, settings, partial(_parquet_blocks, path, name), note)


def delta_table(path: Path, name: str, settings: Columns, note: Callable[[str], None]) -> Table:
    """Return the present rows of a Delta table, without those that were deleted or rewritten."""
    from deltalake import DeltaTable, QueryBuilder

    def unreadable(error: Exception) -> BadInput:
        return BadInput(
            f"{name} is a Delta table that cannot be read ({str(error).strip().partition(chr(10))[0]}). "
            "Export its present rows as plain Parquet or CSV, and give that."
        )

    def blocks() -> Iterator[Block]:
        try:
            with _connect() as db:
                rows = QueryBuilder().register("source", version).execute("SELECT * FROM source")
                yield from _blocks(db, db.from_arrow(rows))
        except Exception as error:
            raise unreadable(error) from None

    try:
        version = DeltaTable(path.absolute())
    except Exception as error:  # deltalake passes on the errors of its storage, Parquet and query libraries.
        raise unreadable(error) from None
    return Table(name, settings, blocks, note)


def _parquet_blocks(path: Path, name: str) -> Iterator[Block]:
    try:
        with _connect() as db:
            yield from _blocks(db, db.read_parquet(glob.escape(str(path.absolute())), hive_partitioning=False))
    except (duckdb.Error, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise BadInput(f"{name} is cut short or is not valid Parquet ({cause}). Export it again.") from None


def _connect() -> duckdb.DuckDBPyConnection:
    """Open a connection with no memory limit, because a row group has to be read whole."""
    db = duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1, "temp_directory": ""})
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


def _blocks(db: duckdb.DuckDBPyConnection, source: duckdb.DuckDBPyRelation) -> Iterator[Block]:
    types = dict(zip(source.columns, map(str, source.types), strict=True))
    source.to_view("source")
    db.execute(f"SELECT {', '.join(map(_selected, types, types.values()))} FROM source")
    first = 1
    while rows := db.fetchmany(_BLOCK_ROWS):
        columns = map(_cells, types.values(), zip(*rows, strict=True))
        yield Block(range(first, first + len(rows)), dict(zip(types, columns, strict=True)))
        first += len(rows)


def _selected(column: str, kind: str) -> str:
    column = '"{}"'.format(column.replace('"', '""'))
    return column if _AS_IN_JSON.fullmatch(kind) or _DECIMAL.fullmatch(kind) else f"coalesce(to_json({column}), 'null')"


def _cells(kind: str, values: Sequence[Any]) -> Sequence[Any]:
    if _DECIMAL.fullmatch(kind):  # A warehouse keeps long ids in decimals, and a float would round them.
        return [value if value is None else int(value) if value == int(value) else float(value) for value in values]
    return values if _AS_IN_JSON.fullmatch(kind) else list(json.loads(f"[{','.join(values)}]"))
