"""DuckDB, set up to stay within its memory, in UTC and off the network."""

from pathlib import Path

import duckdb


def connect(spill: Path | None = None) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "memory_limit": "400MB",
            "threads": 2,
            "temp_directory": str(spill or ""),
        }
    )
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database
