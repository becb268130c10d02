"""The default log: one SQLite database that any number of local processes share.

Each partition is a table that only grows at its end, and `redact` overwrites a row with one of the same size. SQLite
therefore never moves a row, which could leave a copy in the unused part of a page, beyond `secure_delete`'s reach.
Deleting rows does move their neighbours, so `trim` deletes only rows that are surrounded by blank ones.
"""

import copy
import sqlite3
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec
from filelock import FileLock, Timeout

from consumers.log import Batch, Entry, OffsetRange, Origin, Record, RecordKind, outran
from consumers.log.partitioning import digest
from consumers.runtime.loops import note_progress
from schemas.errors import OnemoreError, Unavailable
from schemas.times import MINUTE

FORMAT = 3

_PATIENCE = 10.0
_GLANCE = 0.01
_LONGEST_GLANCE = 0.2
_QUIET_PER_PAUSE = 20
_TRIMMED_ROWS, _TRIMMED_BYTES = 20_000, 8 * 2**20  # One transaction of `trim` keeps writers waiting.
_BLANK_ROWS = 1_000
"""How many blank rows `trim` leaves before the start. SQLite rebalances three pages, which hold fewer rows."""
_POLL_BYTES = 8 * 2**20  # Parsed, events of tiny values take forty times their size.

# Stored. SQLite packs 0 and 1 into fewer bytes than other numbers, so they would let `redact` change a row's size.
_CODES: dict[RecordKind, int] = {"event": 2, "rejection": 3, "traits": 4, "tick": 5, "erasure": 6, "link": 8}
_REDACTED = 7
_KIND_BITS = 15
_KINDS = {code: kind for kind, code in _CODES.items()}
_PERSONAL = tuple(code for kind, code in _CODES.items() if kind in ("event", "rejection", "traits", "link"))

_TABLES = (
    "CREATE TABLE log (identity TEXT NOT NULL, received INTEGER NOT NULL)",
    "CREATE TABLE partitions (id INTEGER PRIMARY KEY, length INTEGER NOT NULL)",
    "CREATE TABLE replacements (part INTEGER, position INTEGER, value BLOB NOT NULL, PRIMARY KEY (part, position))",
)
_RECORDS = """CREATE TABLE records_{} (
    position INTEGER PRIMARY KEY, player BLOB, kind INTEGER NOT NULL, received INTEGER NOT NULL, origin BLOB,
    value BLOB NOT NULL
)"""
_ADD_STARTS = "ALTER TABLE partitions ADD COLUMN start INTEGER NOT NULL DEFAULT 0"
_BLANK = f"kind = {_REDACTED}, player = zeroblob(length(player)), value = zeroblob(length(value))"
"""Overwrites a row with one of the same size."""

_decode_origin = msgspec.msgpack.Decoder(Origin).decode


class Share(NamedTuple):
    """The partitions whose number leaves this remainder."""

    remainder: int
    of: int


class EmbeddedLog:
    """`shards` counts only when the log is created."""

    def __init__(self, folder: Path, shards: int) -> None:
        self.folder, self._share = folder.absolute(), Share(0, 1)
        self._path = self.folder / "log.sqlite3"
        with _explained(self._path):
            folder.mkdir(parents=True, exist_ok=True)
            # SQLite does not wait for its turn to change the journal mode.
            with FileLock(folder / "log.open.lock", timeout=_PATIENCE), closing(_connect(self._path, "rwc")) as first:
                self.identity = _prepare(first, self._path, shards)
                self._inode = self._path.stat().st_ino
                self._writing = self._connection()
                self._reading = self._connection()

    def append(self, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        rows = defaultdict(list)
        players = {name: digest(name) for name in {entry.player_id for entry in entries} if name is not None}
        for entry in entries:
            player = None if entry.player_id is None else players[entry.player_id]
            origin = None if entry.origin is None else msgspec.msgpack.encode(entry.origin)
            rows[entry.partition].append((player, _CODES[entry.kind], origin, entry.value))
        with self._writing.turn() as db, db:
            db.execute("BEGIN IMMEDIATE")
            ranges = _ranges(db)
            received, latest = time.time_ns() // 1000, db.execute("SELECT received FROM log").fetchone()[0]
            # A clock that is adjusted must not reorder receipts, and one that was far ahead must not hold them there.
            if received < latest < received + MINUTE:
                received = latest
            db.execute("UPDATE log SET received = ?", (received,))
            for partition, new in rows.items():
                length = ranges[partition].end
                db.executemany(
                    f"INSERT INTO records_{partition:d} VALUES (?, ?, ?, {received:d}, ?, ?)",
                    [(offset, *row) for offset, row in enumerate(new, length)],
                )
                db.execute("UPDATE partitions SET length = ? WHERE id = ?", (length + len(new), partition))

    def offset_ranges(self) -> dict[int, OffsetRange]:
        with self._reading.turn() as db:
            return _ranges(db)

    def reader(self, resume: Callable[[int], int], *, shared: bool = True) -> "EmbeddedReader":
        lock = FileLock(self._path.with_name("log.reader.lock"), thread_local=False) if shared else None
        return EmbeddedReader(self._connection(), resume, lock, self._share)

    def share(self, share: Share) -> Self:
        """Return a view of the same log whose readers own only these partitions."""
        shared = copy.copy(self)
        shared._share = share
        return shared

    def redact(
        self,
        ranges: Mapping[int, OffsetRange],
        players: Collection[bytes] | None,
        replace: Callable[[Record], bytes | None],
    ) -> None:
        """Turn records into rejections, and leave no trace in the file of what they held.

        `replace` is shown the records in the ranges that were appended under an id with one of these digests, or under
        any if `players` is None, and every rejection. It returns the value of the rejection that takes the record's
        place, or None to keep the record. The call is safe to repeat, and takes time in proportion to the ranges.
        """
        # The search has a connection of its own, so that a long one holds up nobody.
        with closing(self._connection()) as connection, connection.turn() as db:
            db.execute("PRAGMA temp_store = MEMORY")
            db.execute("CREATE TEMP TABLE wanted (player BLOB PRIMARY KEY) WITHOUT ROWID")
            db.executemany("INSERT OR IGNORE INTO wanted VALUES (?)", [(player,) for player in players or ()])
            is_wanted = "true" if players is None else "player IN wanted"
            for partition, offsets in ranges.items():
                rows = db.execute(
                    f"SELECT position, received, value, kind, origin FROM records_{partition:d}"
                    " WHERE position >= ? AND position < ?"
                    f" AND (kind = {_CODES['rejection']} OR {is_wanted} AND kind IN {_PERSONAL})",
                    offsets,
                )
                found = [(row[0], value) for row in rows if (value := replace(_record(*row))) is not None]
                if not found:
                    continue
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    db.executemany(
                        f"UPDATE records_{partition:d} SET {_BLANK} WHERE position = ?", [row[:1] for row in found]
                    )
                    db.executemany(f"INSERT OR IGNORE INTO replacements VALUES ({partition:d}, ?, ?)", found)
            self._drop_old_pages(db)

    def rewrite(self, ranges: Mapping[int, OffsetRange], text: bytes, edit: Callable[[Record], bytes]) -> None:
        """Edit each event in the ranges whose value holds `text`, and leave no trace in the file of the old value.

        `edit` returns the new value, which must have the same length. The call is safe to repeat.
        """
        with closing(self._connection()) as connection, connection.turn() as db:
            for partition, offsets in ranges.items():
                rows = db.execute(
                    f"SELECT position, received, value, kind, origin FROM records_{partition:d}"
                    f" WHERE position >= ? AND position < ? AND kind = {_CODES['event']} AND instr(value, ?)",
                    (*offsets, text),
                )
                records = (_record(*row) for row in rows)
                if edited := [(new, old.offset) for old in records if (new := edit(old)) != old.value]:
                    with db:
                        db.execute("BEGIN IMMEDIATE")
                        # Another process may have redacted the row since it was read.
                        db.executemany(
                            f"UPDATE records_{partition:d} SET value = ? WHERE position = ? AND kind <> {_REDACTED}",
                            edited,
                        )
            self._drop_old_pages(db)

    def trim(self, positions: Mapping[int, int], received_before: int) -> bool:
        """Drop the oldest records, as far as they are both before these positions and received before this time.

        One call drops a bounded number from each partition, and returns whether it dropped any. Call it until it
        returns False: that last call removes the traces that the others left in SQLite's write-ahead log.
        """
        dropped = False
        with closing(self._connection()) as connection, connection.turn() as db:
            for partition in _ranges(db).keys() & positions.keys():
                with db:
                    db.execute("BEGIN IMMEDIATE")
                    dropped |= _trim(db, partition, positions[partition], received_before)
            if not dropped:
                self._drop_old_pages(db)
        return dropped

    def close(self) -> None:
        self._writing.close()
        self._reading.close()

    def _drop_old_pages(self, db: sqlite3.Connection) -> None:
        """Truncate the write-ahead log, which may hold erased records.

        This is needed even when nothing has changed, because an earlier attempt may have ended between its commit and
        this step.
        """
        deadline = time.monotonic() + _PATIENCE
        while db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() > deadline:
                raise Unavailable(
                    f"An erasure cannot finish while another program is reading {self._path}. Close that program."
                )
            time.sleep(_GLANCE)

    def _connection(self) -> "_Database":
        return _Database(self._path, self._inode)


class EmbeddedReader:
    """The shared reader that holds the file lock owns every partition, and the others stand by."""

    def __init__(
        self, connection: "_Database", resume: Callable[[int], int], lock: FileLock | None, share: Share
    ) -> None:
        self._connection, self._share = connection, share
        self._resume = resume
        self._lock = lock
        self._owned: frozenset[int] = frozenset()
        self._positions: dict[int, int] = {}
        self._last_read = time.monotonic()

    def poll(self, timeout: float, limit: int) -> list[Batch]:
        deadline = time.monotonic() + timeout
        while True:
            if (self._owned or self._take_over()) and (batches := self._read(limit)):
                self._last_read = time.monotonic()
                return batches
            if (left := deadline - time.monotonic()) <= 0:
                return []
            # The longer the log has been quiet, the less often it is looked at, so that an idle reader costs little.
            pause = max(_GLANCE, (time.monotonic() - self._last_read) / _QUIET_PER_PAUSE)
            pause = min(pause, _LONGEST_GLANCE) if self._owned else _LONGEST_GLANCE
            time.sleep(min(pause, left))
            if pause == _LONGEST_GLANCE >= left:
                return []  # The caller's next poll begins with a look, and one is enough for a quiet log.

    def owned(self) -> frozenset[int]:
        return self._owned

    def rewind(self) -> None:
        self._positions.clear()

    def report(self, positions: dict[int, int]) -> None:
        """Do nothing, because no outside tool reads this log's positions."""

    def close(self) -> None:
        self._owned = frozenset()
        self._connection.close()
        if self._lock is not None:
            self._lock.release()

    def _take_over(self) -> bool:
        with self._connection.turn() as db:
            partitions = frozenset(each for each in _ranges(db) if each % self._share.of == self._share.remainder)
            if self._lock is not None:
                try:
                    self._lock.acquire(blocking=False)
                except Timeout:
                    return False
        self._owned = partitions
        return True

    def _read(self, limit: int) -> list[Batch]:
        for partition in sorted(self._owned - self._positions.keys()):
            self._positions[partition] = self._resume(partition)
        with self._connection.turn() as db, db:
            db.execute("BEGIN")  # Nothing may be trimmed between the check of the start and the read.
            waiting = []
            for partition, (start, length) in _ranges(db).items():
                if (position := self._positions.get(partition, length)) > length:
                    raise OnemoreError(
                        f"The store has read {position:,} records of shard {partition}, but the log in "
                        f"{self._connection.path.parent} holds only {length:,}. Was an older copy put back? "
                        "Restore the newer log, or run `onemore rebuild --force`."
                    )
                if position < start:
                    raise outran(partition, start, position)
                if position < length:
                    waiting.append((length - position, partition))
            batches = []
            # Shortest first, so that busy partitions get the share that quiet ones leave.
            for served, (_, partition) in enumerate(sorted(waiting)):
                share = max(1, limit // (len(waiting) - served))
                records = _records(db, partition, self._positions[partition], share, _POLL_BYTES // len(waiting))
                batches.append(Batch(partition, records, records[-1].offset + 1))
                limit -= len(records)
        self._positions.update((batch.partition, batch.position) for batch in batches)
        return batches


class _Database:
    """A connection that threads take turns at, and that notices when its file is gone."""

    def __init__(self, path: Path, inode: int) -> None:
        self.path = path
        self._inode = inode
        self._lock = threading.Lock()
        with _explained(path):
            self._check()
            self._db = _connect(path, "rw")

    @contextmanager
    def turn(self) -> Iterator[sqlite3.Connection]:
        with _explained(self.path):
            if not self._lock.acquire(timeout=_PATIENCE):
                raise TimeoutError("other threads kept it busy")
            try:
                self._check()
                yield self._db
            finally:
                self._lock.release()

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _check(self) -> None:
        # SQLite would go on writing to a deleted file, and report success.
        if not self.path.exists() or self.path.stat().st_ino != self._inode:
            raise OnemoreError(
                f"The log {self.path} was deleted or replaced while in use. "
                "Stop Onemore, put the log back or start with an empty data folder, and start it again."
            )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            remedy = "The file is damaged: restore the data folder from a backup."
        elif code == sqlite3.SQLITE_BUSY or isinstance(error, TimeoutError):
            remedy = "Close any other program that has it open, or send less at once."
        else:
            remedy = "Check that its disk has free space, and that this user may write to its folder."
        raise Unavailable(f"The log {path} cannot be used ({error}). {remedy}") from error


def _connect(path: Path, mode: str) -> sqlite3.Connection:
    db = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}", uri=True, timeout=_PATIENCE, isolation_level=None, check_same_thread=False
    )
    db.set_progress_handler(note_progress, 1_000_000)  # An erasure reads a whole shard in one statement.
    # On macOS only `fullfsync` reaches the disk.
    for setting in ("synchronous = FULL", "fullfsync = ON", "secure_delete = ON", f"journal_size_limit = {2**26}"):
        db.execute(f"PRAGMA {setting}")
    return db


def _prepare(db: sqlite3.Connection, path: Path, shards: int) -> str:
    """Create the log if the database is empty, and give its identity."""
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT:
        raise OnemoreError(
            f"The log {path} has format {version}, and this Onemore reads up to format {FORMAT}. "
            "A newer release wrote it: upgrade Onemore, or use another data folder."
        )
    if version == 0:
        db.execute("PRAGMA journal_mode = WAL")
        with db:
            db.execute("BEGIN IMMEDIATE")
            for table in (*_TABLES, *map(_RECORDS.format, range(shards))):
                db.execute(table)
            db.execute("INSERT INTO log VALUES (?, 0)", (str(uuid.uuid4()),))
            db.executemany("INSERT INTO partitions VALUES (?, 0)", [(partition,) for partition in range(shards)])
            db.execute(_ADD_STARTS)
            db.execute(f"PRAGMA user_version = {FORMAT}")
    elif version < FORMAT:
        with db:
            db.execute("BEGIN IMMEDIATE")
            db.execute(_ADD_STARTS)
            db.execute(f"PRAGMA user_version = {FORMAT}")
    return str(db.execute("SELECT identity FROM log").fetchone()[0])


def _ranges(db: sqlite3.Connection) -> dict[int, OffsetRange]:
    rows = db.execute("SELECT id, start, length FROM partitions")
    return {partition: OffsetRange(start, length) for partition, start, length in rows}


def _trim(db: sqlite3.Connection, partition: int, position: int, received_before: int) -> bool:
    """Move a partition's start forward within the caller's transaction, and return whether it moved."""
    table = f"records_{partition:d}"
    old_start = start = _ranges(db)[partition].start
    room = _TRIMMED_BYTES
    query = f"SELECT position, received, length(value) FROM {table} WHERE position >= ? AND position < ? LIMIT ?"
    with closing(db.execute(query, (start, position, _TRIMMED_ROWS))) as rows:
        for offset, received, size in rows:
            if received >= received_before or room < 0:
                break
            start = offset + 1
            room -= size
    if start == old_start:
        return False

    db.execute(f"UPDATE {table} SET {_BLANK} WHERE position >= ? AND position < ?", (old_start, start))
    db.execute(f"DELETE FROM {table} WHERE position < ?", (start - _BLANK_ROWS,))
    db.execute("DELETE FROM replacements WHERE part = ? AND position < ?", (partition, start))
    db.execute("UPDATE partitions SET start = ? WHERE id = ?", (start, partition))
    return True


def _record(offset: int, received: int, value: bytes, code: int, origin: bytes | None) -> Record:
    kind, foreign = (_KINDS[code], "") if code in _KINDS else (_KINDS.get(code & _KIND_BITS, "event"), str(code))
    return Record(offset, received, value, kind, _decode_origin(origin) if origin else None, foreign)


def _records(db: sqlite3.Connection, partition: int, start: int, count: int, room: int) -> list[Record]:
    """Read up to `count` records, ending with the one that takes their size past `room` bytes."""
    records = []
    query = f"SELECT position, received, value, kind, origin FROM records_{partition:d} WHERE position >= ? LIMIT ?"
    with closing(db.execute(query, (start, count))) as rows:
        for offset, received, value, code, origin in rows:
            if code == _REDACTED:
                value, code = _replacement(db, partition, offset), _CODES["rejection"]
            records.append(_record(offset, received, value, code, origin))
            if (room := room - len(value)) < 0:
                break
    return records


def _replacement(db: sqlite3.Connection, partition: int, offset: int) -> Any:
    query = "SELECT value FROM replacements WHERE part = ? AND position = ?"
    return db.execute(query, (partition, offset)).fetchone()[0]
