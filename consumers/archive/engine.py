"""Opens DuckDB connections, and looks after the scratch files that they spill to.

Scratch files hold players' ids. Each process therefore keeps its own in one private folder, beside a lock file, and
whoever finds a folder whose process has died removes it.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any
from uuid import uuid4

import duckdb

from consumers.archive.locks import holding, is_held

Connection = duckdb.DuckDBPyConnection
Parameters = Mapping[str, Any]

MEMORY_LIMIT = "600MB"
# Each thread needs memory of its own, so a large machine would otherwise exhaust the limit.
_MOST_THREADS = 4
_SCRATCH_PREFIX = "onemore-spill-"
_making_folder = Lock()


def connect() -> Connection:
    """Return a connection to a new, empty database that works in UTC, downloads nothing and has bounded memory."""
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "memory_limit": MEMORY_LIMIT,
            "threads": min(os.cpu_count() or 1, _MOST_THREADS),
            "temp_directory": str(scratch_path()),
        }
    )
    db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


def scratch_path() -> Path:
    """Return an unused path in this process's private scratch folder."""
    with _making_folder:
        return _scratch_folder(os.getpid()) / uuid4().hex


def sweep_scratch() -> None:
    """Remove the scratch folders of this user's processes that were killed."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_SCRATCH_PREFIX}*.lock"):
        # A lock that cannot be opened is another user's.
        with suppress(OSError):
            if not is_held(lock):
                shutil.rmtree(lock.with_suffix(""))


def load(db: Connection, name: str, columns: Mapping[str, Sequence[Any]], types: Mapping[str, str]) -> None:
    """Append columns of Python values to a table, which is created if it is new. Parameters would be far slower."""
    from arro3.core import Array, DataType, Table

    arrow_types = {"VARCHAR": DataType.string(), "BLOB": DataType.binary(), "BOOLEAN": DataType.bool()}
    arrays: dict[str, Any] = {
        column: Array(list(values), arrow_types.get(types[column], DataType.int64()))
        for column, values in columns.items()
    }
    db.execute(f"CREATE TEMP TABLE IF NOT EXISTS {name} ({', '.join(f'{each} {types[each]}' for each in columns)})")
    db.register("archive_loading", Table.from_pydict(arrays))
    db.execute(f"INSERT INTO {name} BY NAME FROM archive_loading")
    db.unregister("archive_loading")


def quoted(text: str) -> str:
    """Write text as an SQL literal. It is for files' paths in views, where DuckDB takes no parameters."""
    return "'" + text.replace("'", "''") + "'"


def identifier(name: str) -> str:
    """Quote a name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def no_rows(columns: Mapping[str, str]) -> str:
    """Return a table expression that has these columns, with their types, and no rows."""
    return f"(SELECT {', '.join(f'NULL::{kind} AS {identifier(name)}' for name, kind in columns.items())} WHERE false)"


def scalar(db: Connection, query: str, parameters: Parameters | None = None) -> Any:
    """Return the one value that a query gives."""
    [(value,)] = db.execute(query, parameters).fetchall()
    return value


@cache
def _scratch_folder(process: int) -> Path:
    sweep_scratch()
    folder = Path(tempfile.gettempdir(), f"{_SCRATCH_PREFIX}{uuid4().hex}")
    stack = ExitStack()
    stack.enter_context(holding(folder.with_suffix(".lock")))
    folder.mkdir(mode=0o700)

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:
            shutil.rmtree(folder, ignore_errors=True)
            stack.close()

    return folder
