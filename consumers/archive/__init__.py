"""The archive is the record of history: Delta Lake tables in a folder or under an S3 prefix, queried with DuckDB.

`archive` is the way in. `table` commits files to one Delta table, `events` and `appending` give the `events` table its
rules, and `maintenance` keeps all tables small and free of erased players. docs/archive.md describes what is stored.
"""

from consumers.archive.appending import Added, Removal
from consumers.archive.archive import Archive, Reading, games_in
from consumers.archive.engine import connect
from consumers.archive.errors import Conflict, Damaged, NoArchive
from consumers.archive.events import SENT_COLUMNS, Link, Progress, RemovedSpan, Tombstone
from consumers.archive.table import Table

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
