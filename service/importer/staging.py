"""Holds the events that have been read in temporary Parquet files, and shows them to DuckDB as the archive takes them.

A row without an id gets the digest of its sender, time, name and content, followed by the number of identical rows
up to it in its file. The digest is XXH3 over canonical JSON and is computed here, so no version of DuckDB changes it.
Stores hold these ids, so the canonical form must never change.
"""

import glob
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import msgspec
from arro3.core import Array, DataType, RecordBatch, Table
from xxhash import xxh3_64_intdigest

from schemas import limits
from schemas.errors import Rejected
from schemas.events import UUID_PATTERN, Properties, parse_event
from schemas.times import SECOND
from schemas.vendors.messages import Call, PlayerIds
from service.importer.tables import BadRow

SPELLING_LINK = "spelling-"
"""The start of the id of a link between two spellings of one id, which has no row in the files."""

_PART_BYTES = 48 * 2**20
_QUICK_PARQUET = "FORMAT parquet, COMPRESSION lz4_raw, DICTIONARY_SIZE_LIMIT 1000, WRITE_BLOOM_FILTER false"
_REPEATED_ROWS = 2**15
_USUAL_VALUES = (None, False, True, "account", "event")
_encode = msgspec.json.Encoder(order="sorted").encode

_FILE_NAMES = "CREATE TEMP TABLE file_names AS SELECT unnest($files) AS file, unnest($names) AS file_name"
_NAMED_PARTS = """
    CREATE TEMP VIEW parts AS
    SELECT unnamed_parts.* REPLACE (CASE WHEN name IS NOT NULL THEN coalesce(file_name, name) END AS name)
    FROM unnamed_parts LEFT JOIN file_names USING (file)"""

# One row for each row that is the second or a later copy of another in its file.
_REPEATS = """
    CREATE TEMP TABLE repeats AS
    WITH repeated AS (SELECT file, digest FROM parts WHERE id IS NULL GROUP BY ALL HAVING count(*) > 1)
    SELECT number, row_number() OVER (PARTITION BY file, digest ORDER BY number) AS occurrence
    FROM parts SEMI JOIN repeated USING (file, digest)
    WHERE id IS NULL
    QUALIFY occurrence > 1"""

# One row for each row that the `order` column puts after another one of the same sender and time.
_SHIFTS = """
    CREATE TEMP TABLE shifts AS
    SELECT number, dense_rank() OVER (PARTITION BY sender, time ORDER BY place) - 1 AS shift
    FROM parts
    WHERE place IS NOT NULL
    QUALIFY shift > 0"""

# One row for each spelling of an id that the files have in several letter cases or Unicode forms. Its `player` is
# whom all the spellings stand for: the account that one of them logged in to, or else one that has guests.
_SPELLINGS = """
    CREATE TEMP TABLE spellings AS
    WITH mentions AS (
        SELECT sender AS id, min(time) AS time, NULL AS account, bool_or(guest IS NOT NULL) AS has_guests,
            bool_or(role <> 'guest') AS is_player_id
        FROM parts GROUP BY sender
        UNION ALL
        SELECT guest, min(time), arg_min(sender, time), false, false FROM parts WHERE guest IS NOT NULL GROUP BY guest
    ),
    ids AS (
        SELECT id, if(regexp_full_match(id, $uuid), lower(id), nfc_normalize(id)) AS plain, min(time) AS time,
            any_value(account) AS account, bool_or(has_guests) AS has_guests, bool_or(is_player_id) AS is_player_id
        FROM mentions
        WHERE regexp_full_match(id, $uuid) OR strlen(id) > length(id)
        GROUP BY id
    )
    SELECT id, id <> plain AS is_unusual, min(time) OVER alike AS time,
        first(coalesce(account, id)) OVER best AS player,
        account IS NULL AND NOT has_guests AND id <> player AS is_linked
    FROM ids
    WINDOW alike AS (PARTITION BY plain),
        best AS (PARTITION BY plain ORDER BY account IS NULL, NOT has_guests, NOT is_player_id, id DESC)
    QUALIFY count(*) OVER alike > 1"""

# One row for each event, link or set of traits. A spelling that is linked to another must not count as an account.
_ROWS = f"""
    CREATE TEMP VIEW file_rows AS
    SELECT file, line, sender, guest, type, name, time + coalesce(shift, 0) AS time, time_estimated, duration, play,
        if(role = 'account' AND sender IN (SELECT id FROM spellings WHERE is_linked), 'unknown', role) AS role,
        coalesce(id, lpad(lower(hex(digest)), 16, '0') || '-' || coalesce(occurrence, 1)) AS id,
        '{{' || decode(members) || '}}' AS properties,
        decode(inner_events) AS events
    FROM parts LEFT JOIN repeats USING (number) LEFT JOIN shifts USING (number)
    UNION ALL BY NAME
    SELECT player AS sender, id AS guest, 'link' AS type, time, false AS time_estimated, true AS play,
        'unknown' AS role, '{SPELLING_LINK}' || md5(player || id) AS id, '{{}}' AS properties
    FROM spellings WHERE is_linked"""

_STAGED = """
    CREATE TEMP VIEW staged AS
    SELECT if(role = 'guest', NULL, sender) AS player_id, if(role = 'guest', sender, guest) AS guest_id,
        role = 'unknown' AS maybe_guest, name, make_timestamptz(time) AS time, id, type, duration, properties, events,
        time_estimated, make_timestamptz(getvariable('received')::BIGINT) AS received, 'import' AS source,
        NULL::INTEGER AS log_partition, NULL::BIGINT AS log_offset, play
    FROM file_rows"""

_COLUMN_TYPES = {
    "file": DataType.int32(),
    "line": DataType.int64(),
    "sender": DataType.string(),
    "guest": DataType.string(),
    "role": DataType.string(),
    "type": DataType.string(),
    "name": DataType.string(),
    "time": DataType.int64(),
    "id": DataType.string(),
    "digest": DataType.uint64(),
    "members": DataType.binary(),
    "inner_events": DataType.binary(),
    "duration": DataType.float64(),
    "place": DataType.float64(),
    "time_estimated": DataType.bool(),
    "play": DataType.bool(),
}


class StagedRow(NamedTuple):
    """One event, link or set of traits."""

    line: int
    sender: str
    """The account's id, or else the guest's."""
    guest: str | None
    """A guest whom the row links to the sender."""
    role: str
    type: str
    name: str | None
    time: int
    id: str | None
    digest: int | None
    members: bytes
    """The properties as a JSON object without its braces."""
    inner_events: bytes | None = None
    duration: float | None = None
    place: float | None = None
    """The value of the `order` column."""
    time_estimated: bool = False
    play: bool = True


@dataclass
class Converted:
    """What became of the rows of one block."""

    columns: dict[str, Sequence[Any]]
    """The values of each field of `StagedRow`."""
    bad_rows: list[BadRow] = field(default_factory=list)
    skipped: int = 0

    @classmethod
    def of(cls, rows: Sequence[StagedRow], bad_rows: list[BadRow], skipped: int = 0) -> "Converted":
        return cls(dict(zip(StagedRow._fields, zip(*rows, strict=True), strict=False)), bad_rows, skipped)


def canonical(value: object) -> bytes:
    """Return a value as JSON with sorted keys. Raises Rejected."""
    try:
        return _encode(value)
    except UnicodeError:
        raise Rejected("invalid_text", "The row has bytes that are not text (see encoding).") from None
    except RecursionError:
        raise Rejected("too_large", "The row is nested too deeply.") from None


def staged_call(call: Call, line: int, now: int, content: Properties | None = None) -> StagedRow:
    """Check an event or traits in the form in which they are sent. Raises Rejected.

    `content` is what stands for a row without an id, where that is not all of its properties.
    """
    kind, sent = call
    if kind == "traits":
        ids = PlayerIds(sent["player_id"], None, sent.get("role", "account"))
        if len(traits := canonical(sent["traits"])) > limits.EVENT_BYTES:
            raise Rejected("too_large", f"The traits are over {limits.EVENT_BYTES:,} bytes.")
        digest = xxh3_64_intdigest(canonical((ids.player, sent["time"], None, sent["traits"])))
        return StagedRow(line, *ids, "traits", None, sent["time"], None, digest, traits[1:-1])
    event = parse_event(canonical(sent), now)
    ids = PlayerIds(event.player_id, event.guest_id, event.role)
    if event.link:
        return StagedRow(
            line, *ids, "link", None, event.time, None, link_digest(ids.player, ids.guest, event.time), b""
        )
    content = event.properties if content is None else content
    return StagedRow(
        line,
        *ids,
        "session" if event.summary else "event",
        event.name,
        event.time,
        event.id,
        None if event.id else xxh3_64_intdigest(canonical((event.player_id, event.time, event.name, content))),
        canonical(event.properties)[1:-1],
        None if event.inner is None else canonical(event.inner),
        None if sent.get("duration") is None else event.duration / SECOND,
        time_estimated=not event.dated,
        play=event.play,
    )


def link_digest(account: str, guest: str | None, time: int) -> int:
    return xxh3_64_intdigest(canonical((account, time, None, guest)))


class Staging:
    """Takes converted rows. After `finish`, the connection has them in two views.

    `staged` has the archive's SENT_COLUMNS. `file_rows` has the same rows with their file and line, their sender and
    its role, and times in microseconds.
    """

    def __init__(self, db: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self.types = Counter[str]()
        """The number of rows of each type."""
        self._db, self._folder = db, folder
        self._batches: list[RecordBatch] = []
        self._bytes = 0
        self._rows = 0

    def add(self, file: int, columns: dict[str, Sequence[Any]]) -> None:
        if not (size := len(columns.get("line", ()))):
            return
        self.types.update(columns["type"])
        self._append(file, size, columns)
        if self._bytes > _PART_BYTES:
            self._write_part()

    def finish(self, received: int, names: Mapping[int, str]) -> None:
        """Write the last rows, and make the staged rows ready to be queried.

        `names` has the name for all the events of some files, by their numbers.
        """
        if not self._rows:
            self._append(0, 0, dict.fromkeys(_COLUMN_TYPES, ()))
        if self._batches:
            self._write_part()
        db = self._db
        parts = db.read_parquet(f"{glob.escape(str(self._folder))}/part-*.parquet", hive_partitioning=False)
        parts.to_view("unnamed_parts" if names else "parts")
        if names:
            db.execute(_FILE_NAMES, {"files": list(names), "names": list(names.values())})
            db.execute(_NAMED_PARTS)
        db.execute(_REPEATS)
        db.execute(_SHIFTS)
        db.execute(_SPELLINGS, {"uuid": UUID_PATTERN})
        db.execute(_ROWS)
        db.execute("SET VARIABLE received = ?", [received])
        db.execute(_STAGED)

    def _append(self, file: int, size: int, columns: dict[str, Sequence[Any]]) -> None:
        arrays: dict[str, Any] = {name: _array(name, columns[name]) for name in StagedRow._fields}
        arrays["file"] = _array("file", [file] * size)
        arrays["number"] = Array(range(self._rows, self._rows + size), DataType.int64())
        self._batches.append(RecordBatch.from_pydict(arrays))
        self._bytes += sum(array.nbytes for array in arrays.values())
        self._rows += size

    def _write_part(self) -> None:
        path = self._folder / f"part-{self._rows:015}.parquet"
        self._db.register("batches", Table.from_batches(self._batches))
        self._db.execute(f"COPY batches TO ? ({_QUICK_PARQUET})", [str(path)])
        self._db.unregister("batches")
        self._batches, self._bytes = [], 0


def _array(name: str, values: Sequence[Any]) -> Array:
    """Convert a column for DuckDB. Most columns of most files hold one value throughout, and need no converting."""
    size = len(values)
    if 0 < size <= _REPEATED_ROWS and values[0] in _USUAL_VALUES and values.count(values[0]) == size:
        return _repeated(name, values[0]).slice(0, size)
    return Array(values, _COLUMN_TYPES[name])


@lru_cache(maxsize=64, typed=True)
def _repeated(name: str, value: Any) -> Array:
    return Array([value] * _REPEATED_ROWS, _COLUMN_TYPES[name])
