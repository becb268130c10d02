"""The archive is the record of history: Delta Lake tables in a folder or under an S3 prefix, queried with DuckDB.

`archive` is the way in. `table` commits files to one Delta table, `events` and `appending` give the `events` table its
rules, and `maintenance` keeps all tables small and free of erased players. docs/reference/archive.md describes what is
stored.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from consumers.archive.errors import Conflict, Damaged, NoArchive
from consumers.archive.progress import Progress, RemovedSpan

if TYPE_CHECKING:
    from consumers.archive.appending import Added, Removal
    from consumers.archive.archive import Archive, Reading, games_in
    from consumers.archive.engine import connect
    from consumers.archive.events import SENT_COLUMNS, Link, Tombstone
    from consumers.archive.table import Table
else:

    def __getattr__(name: str) -> object:
        """Load DuckDB only when a name needs it. A process that takes events and serves risk never does."""
        if name in __all__:
            for module in ("archive", "appending"):
                if hasattr(found := import_module(f"{__name__}.{module}"), name):
                    return getattr(found, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "SENT_COLUMNS",
    "Added",
    "Archive",
    "Conflict",
    "Damaged",
    "Link",
    "NoArchive",
    "Progress",
    "Reading",
    "Removal",
    "RemovedSpan",
    "Table",
    "Tombstone",
    "connect",
    "games_in",
]
