"""One game's archive, and consistent readings of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from math import inf
from pathlib import Path
from threading import Lock
from typing import Any, Self

import msgspec

from consumers.archive.appending import Accounts, Added, Append, Removal
from consumers.archive.delta import DeltaLog, Layout, LostRace
from consumers.archive.documents import DOCUMENTS, Documents
from consumers.archive.engine import Connection, connect, identifier, load, no_rows, scalar
from consumers.archive.errors import Conflict, NoArchive
from consumers.archive.events import (
    ERASURES,
    EVENTS,
    LINKS,
    Link,
    Tombstone,
    covered_by,
    last_sequence,
    progress_of,
    surviving,
)
from consumers.archive.maintenance import Maintenance
from consumers.archive.progress import Progress
from consumers.archive.storage import Storage, open_storage
from consumers.archive.table import Table, explained, guarded, reading_lease, temporary
from consumers.log.partitioning import digest_in, key_of_digest

# An archive exists once `events` does, so that table is created last.
_BUILT_IN = {"documents": DOCUMENTS, "erasures": ERASURES, "links": LINKS, "events": EVENTS}


def games_in(location: str | Path) -> list[str]:
    """Return the names of the games that have an archive at a location."""
    storage = open_storage(location)
    with guarded(storage):
        return [game for game in storage.folders() if DeltaLog.exists(storage, f"{game}/events")]


def read_tombstones(table: Table, after: int = 0) -> list[Tombstone]:
    """Return the tombstones of an `erasures` table whose sequence numbers are over `after`, in order."""
    with guarded(table.storage, [table]), reading_lease(table.storage):
        files = [file for file in table.log.latest().files if file.may_hold("sequence", after + 1, inf)]
        if not files:
            return []
        columns = ", ".join(Tombstone._fields)
        query = f"SELECT {columns} FROM {table.scan(files)} WHERE sequence > $after ORDER BY sequence"
        with connect() as db:
            table.storage.prepare(db)
            return [Tombstone(*row) for row in db.execute(query, {"after": after}).fetchall()]


class Archive:
    """The tables of one game. It is safe to share between threads, and several processes may use it at once.

    Every method raises `Unavailable` if the storage is unreachable, full or read-only, and `Damaged` for a bad file.
    """

    def __init__(self, location: str, game: str, storage: Storage) -> None:
        self.location = location
        self.game = game
        self.storage = storage
        self._tables = {name: Table(storage, name) for name in _BUILT_IN}
        self._events, self._links, self._erasures = (self._tables[name] for name in ("events", "links", "erasures"))
        self.id = self._events.log.id
        self.documents = Documents(self._tables["documents"], self.connect)
        self._maintenance = Maintenance(storage, self._erasures, self.connect)
        self._maintaining = Lock()

    @classmethod
    def open(cls, location: str | Path, game: str, create: bool = False) -> Self:
        """Open a game's archive. If there is none, create it when `create` is set, and otherwise raise NoArchive."""
        storage = open_storage(location, game)
        with guarded(storage):
            if not DeltaLog.exists(storage, "events"):
                if not create:
                    raise NoArchive(f"There is no archive of the game {game} at {location}. Check --archive.")
                for name, layout in _BUILT_IN.items():
                    if not DeltaLog.exists(storage, name):
                        DeltaLog.create(storage, name, layout)
            return cls(str(location), game, storage)

    def connect(self) -> Connection:
        """Return an empty DuckDB database that can read this archive's files."""
        db = connect()
        self.storage.prepare(db)
        return db

    def progress(self) -> Progress:
        """Return the offsets and counts of the latest commit to `events`."""
        return progress_of(self._events.snapshot())

    def last_link(self) -> int:
        """Return the sequence number of the last link, or 0."""
        return last_sequence(self._links.snapshot())

    def last_erasure(self) -> int:
        """Return the sequence number of the last erasure, or 0."""
        return last_sequence(self._erasures.snapshot())

    @contextmanager
    def read(self, db: Connection | None = None) -> Iterator["Reading"]:
        """Give one version of the archive, whose files stay until the block ends.

        The views are made in a new database, or in `db` if one is given.
        """
        with ExitStack() as stack:
            with guarded(self.storage, [self._events, self._links, self._erasures]):
                stack.enter_context(reading_lease(self.storage))
                if db is None:
                    db = stack.enter_context(connect())
                self.storage.prepare(db)
                reading = Reading(db, self._events, self._links, self._erasures, self.find_table)
            with explained(self.storage, reading.tables):
                yield reading

    def add_events(
        self,
        db: Connection,
        relation: str,
        *,
        horizon: int,
        since: Progress | None = None,
        log: str | None = None,
        positions: Mapping[int, int] | None = None,
        ticked: Mapping[int, int] | None = None,
        rejected: Mapping[str, int] | None = None,
        duplicate: int = 0,
        remove: Removal | None = None,
    ) -> Added:
        """Add the rows of a table or view with `SENT_COLUMNS` in one durable commit, less copies and erased rows.

        Of several copies the first is kept. If the relation has a boolean column `late`, the rows that are kept with
        it are counted in `Progress.late`, and likewise the names in a list column `unknown_fields`. The counts that are
        passed are added to those of `Progress`.

        The archiver passes as `since` the progress that it started from, and gets `Conflict` if another archiver has
        moved on. Its `log`, `positions` and `ticked` replace the old ones.

        A commit without `since` is an import. It may `remove` older rows, and its own are then no copies of those.
        """
        accounts = Accounts(since, log, positions, ticked, rejected or {}, duplicate)
        return Append(self._events, self._erasures, db, horizon, accounts).run(relation, remove)

    def amend_progress(self, change: Callable[[Progress], Progress]) -> None:
        """Commit a change to `Progress` without any rows. An upgrade sets the counts of the older store with it."""
        with guarded(self.storage):
            while True:
                base = self._events.log.latest()
                details = msgspec.to_builtins(change(progress_of(base)), str_keys=True)
                with suppress(LostRace):
                    self._events.log.commit(base, msgspec.structs.replace(base.state, details=details))
                    return

    def add_links(self, links: Iterable[Link], *, after: int | None = None) -> int:
        """Add the links that the table does not have yet, in order, and return their number.

        A writer whose decisions depend on the links that it has seen passes the last one's sequence number as `after`,
        and gets `Conflict` if there are more.
        """
        rows = [
            (key_of_digest(digest_in(guest)), twin_key, key_of_digest(digest_in(account)), guest, account, time)
            for guest, account, time, twin_key in dict.fromkeys(links)
        ]
        return self._add_in_sequence(self._links, rows, "guest_key, account_key, time", after)

    def add_erasures(self, tombstones: Iterable[Tombstone]) -> int:
        """Add the tombstones that the table does not have yet, and return their number. They hold from now on."""
        rows = [(key_of_digest(each.digest), *each) for each in dict.fromkeys(tombstones)]
        return self._add_in_sequence(self._erasures, rows, "key, time, guest", None)

    def erasures(self, after: int = 0) -> list[Tombstone]:
        """Return the tombstones whose sequence numbers are over `after`, in order. They are numbered from 1."""
        return read_tombstones(self._erasures, after)

    def table(
        self,
        name: str,
        schema: Mapping[str, str],
        partition_by: Sequence[str] = (),
        *,
        statistics: Sequence[str] = (),
        order_by: str = "",
        erase_by: tuple[str, str] | None = None,
    ) -> Table:
        """Return a further table, which is created if it is new. `schema` gives the DuckDB type of each column.

        `Layout` explains the other arguments. Delta has no unsigned integers, and no value of a partition may be NULL.
        """
        layout = Layout(dict(schema), tuple(partition_by), tuple(statistics), order_by, erase_by)
        table = self.find_table(name)
        if table is None:
            with guarded(self.storage):
                DeltaLog.create(self.storage, name, layout)
            return self.table(name, schema)
        if table.layout.columns != layout.columns:
            raise ValueError(f"The table {name} exists with other columns.")
        return table

    def find_table(self, name: str) -> Table | None:
        """Return the table of this name, if this process or any other has made it."""
        if name not in self._tables:
            with guarded(self.storage):
                if not DeltaLog.exists(self.storage, name):
                    return None
                self._tables.setdefault(name, Table(self.storage, name))
        return self._tables[name]

    def tables(self) -> dict[str, Table]:
        """Return every table by its name."""
        with guarded(self.storage):
            names = {name for name in self.storage.folders() if not name.startswith("_")} | _BUILT_IN.keys()
        return {name: table for name in sorted(names) if (table := self.find_table(name))}

    def table_names(self, prefix: str = "") -> list[str]:
        """Return the names of the tables that start with a prefix and have not been dropped."""
        return sorted(
            name for name, table in self.tables().items() if name.startswith(prefix) and not table.is_cleared()
        )

    def drop_table(self, name: str) -> None:
        """Empty a table. Its log stays, so that another process which has it open still finds a table."""
        if table := self.find_table(name):
            table.clear()

    def maintain(self, now: int) -> bool:
        """Purge, compact, checkpoint and vacuum whatever is due at this time of the wall clock. Say if anything was.

        It should be called every few seconds, and is cheap when there is nothing to do.
        """
        with self._maintaining:
            return self._maintenance.run(list(self.tables().values()), now)

    def _add_in_sequence(self, table: Table, rows: Sequence[tuple[Any, ...]], unique: str, after: int | None) -> int:
        """Number and append the rows that differ from all stored rows in the `unique` columns."""
        if not rows:
            return 0
        columns = dict(zip(table.layout.columns, zip(*rows, strict=True), strict=False))
        with self.connect() as db, table.writing(db):
            load(db, "offered", columns | {"place": range(len(rows))}, table.layout.columns | {"place": "BIGINT"})
            while True:
                base = table.log.latest()
                last = last_sequence(base)
                if after not in (None, last):
                    raise Conflict
                chosen = f"FROM offered ANTI JOIN {table.scan(base.files)} USING ({unique})"
                numbered = f"SELECT *, {last} + row_number() OVER (ORDER BY place) AS sequence FROM ({chosen})"
                with temporary(db, numbered) as new, suppress(Conflict):
                    if count := int(scalar(db, f"SELECT count(*) FROM {new}")):
                        table.append(db, new, transactions={"sequence": last + count}, expect={"sequence": last})
                    return count


class Reading:
    """One version of the archive, as the views `events`, `links` and `erasures` of the DuckDB connection `db`."""

    def __init__(
        self, db: Connection, events: Table, links: Table, erasures: Table, find_table: Callable[[str], Table | None]
    ) -> None:
        self.db = db
        self._find_table = find_table
        self.tables = [events, links, erasures]
        # Events are looked at first, so that every erasure and link that was committed before them is seen too.
        self._events = events.log.latest()
        self.progress = progress_of(self._events)
        self.last_link = self.attach(links, "links").get("sequence", 0)
        self.last_erasure = self.attach(erasures, "erasures").get("sequence", 0)
        self.attach_events("events")

    def attach(self, table: Table, view: str) -> dict[str, int]:
        """Make a view of a table's latest version, without erased players, and return that version's transactions."""
        snapshot = table.snapshot()
        query = f"FROM {table.scan(snapshot.files)}"
        if table.layout.erase_by and self.last_erasure:
            query += f" WHERE NOT {covered_by('erasures', table.layout.erase_by)}"
        if table not in self.tables:
            self.tables.append(table)
        self.db.execute(f"CREATE OR REPLACE VIEW {identifier(view)} AS {query}")
        return dict(snapshot.state.transactions)

    def attach_if_present(self, name: str, schema: Mapping[str, str], view: str) -> dict[str, int]:
        """Attach a table by its name, or make an empty view if there is no such table. Nothing is created."""
        if table := self._find_table(name):
            return self.attach(table, view)
        self.db.execute(f"CREATE OR REPLACE VIEW {identifier(view)} AS FROM {no_rows(schema)}")
        return {}

    def attach_events(self, view: str, *, after_batch: int | None = None, since: int | None = None) -> None:
        """Make a view of the events of later batches, or from a time on. It opens only the files that may hold some."""
        files = self._events.files
        conditions = ["true"]
        if after_batch is not None:
            files = tuple(file for file in files if file.may_hold("batch", after_batch + 1, inf))
            conditions.append(f"batch > {after_batch:d}")
        if since is not None:
            files = tuple(file for file in files if file.may_hold("time", since, inf))
            conditions.append(f"time >= make_timestamptz({since:d})")
        query = f"FROM {self.tables[0].scan(files)} WHERE {' AND '.join(conditions)}"
        if self.last_erasure > self.progress.purged:
            query = surviving(f"({query})", f"(FROM erasures WHERE sequence > {self.progress.purged})")
        self.db.execute(f"CREATE OR REPLACE VIEW {identifier(view)} AS {query}")
