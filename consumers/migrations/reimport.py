"""Finds the rows that release 1.0 or 1.1 imported from a file which is now being imported again.

The upgrade marks those rows with the source 'import-1.x', and keeps their ids. Most rows get the same id today. The
rest were read differently then: another name, id, amount or label, or a bare date at midnight UTC. They are paired one
for one with new rows of the same sender and time that say the same thing. A row of another file at that time has other
columns or other values, so it is never paired, and never removes anything.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, groupby
from math import isclose
from typing import Any, NamedTuple

from consumers.archive import Removal
from consumers.archive.engine import Connection, load, scalar
from consumers.history.days import day_sql
from consumers.players.days import day_of
from schemas.times import DAY, MINUTE

_ROWS_AT_ONCE = 10_000
_DEFAULT_NAME = "event"
_GIVEN_BY_CONTENT = re.compile(r"[0-9a-f]{16}-\d+")
_ROW_NUMBER = re.compile(r"(\d+)@\d+")
_UNIQUE_ID_CHARACTERS = 16
_AMOUNT = re.compile(r"[^\d.,]{0,5}(\d[\d.,' \u00a0\u202f]*)[^\d.,]{0,5}")
_MINOR_UNITS = (100, 1_000_000)
"""Vendors give amounts in cents or in millionths, and release 1.x stored them so."""
_CONVERTED = {"revenue", "currency", "value", "price"}

_OLD_ROWS = """
    CREATE OR REPLACE TEMP VIEW old_rows AS
    SELECT coalesce(player_id, guest_id) AS sender, epoch_us(time) AS time, name, id, properties
    FROM events WHERE {old} AND type IN ('event', 'session') AND id IS NOT NULL"""

# One row for each old row that a new one is a copy of, by the rule for duplicates.
_SAME_IDS = f"""
    CREATE OR REPLACE TEMP TABLE replaced AS
    SELECT sender AS old_sender, time AS old_time, name AS old_name, id AS old_id
    FROM old_rows AS old SEMI JOIN new_rows AS new
        ON (old.sender, old.name, old.id) = (new.sender, new.name, new.id)
            AND (old.time // {DAY} = new.time // {DAY} OR abs(old.time - new.time) <= {10 * MINUTE})"""

# The old and new rows that are left, of the senders who have both. Files that overlap give each of their events once.
_UNPAIRED = f"""
    WITH old AS (
        FROM old_rows ANTI JOIN replaced ON (sender, time, name, id) = (old_sender, old_time, old_name, old_id)
        WHERE time BETWEEN (SELECT min(time) - {DAY} FROM new_rows) AND (SELECT max(time) + {DAY} FROM new_rows)
    ),
    new AS (
        SELECT DISTINCT ON (sender, time, name, id) sender, time, name, id, properties, file
        FROM new_rows ANTI JOIN replaced
            ON (sender, name, id) = (old_sender, old_name, old_id) AND abs(time - old_time) < {DAY}
        WHERE sender IN (SELECT sender FROM old)
    )
    SELECT *, NULL AS file FROM old WHERE sender IN (SELECT sender FROM new)
    UNION ALL FROM new
    ORDER BY sender, properties, id"""

_IS_REPLACED = """source <> 'live' AND EXISTS (
    FROM replaced
    WHERE old_sender = coalesce(player_id, guest_id) AND old_time = epoch_us(time) AND old_name = name AND old_id = id
)"""


class _Row(NamedTuple):
    sender: str
    time: int
    name: str
    id: str
    properties: str
    file: int | None
    """The number of a new row's file. An old row has none."""


def replaced_rows(db: Connection, new_rows: str, exports: Sequence[int], zone: str) -> Removal | None:
    """Return the old rows that these new ones replace, or None if there are none.

    `db` has the archive's view `events`. The view `new_rows` has a sender, a time in microseconds, a name, an id,
    properties and the number of a file. `exports` are the numbers of the files that are vendors' exports.
    """
    db.execute(f"CREATE OR REPLACE TEMP VIEW new_rows AS FROM {new_rows} WHERE name IS NOT NULL")
    old = "source = 'import-1.x'"
    if zone != "UTC" and _files_of_bare_dates(db, zone):
        # These dates may have been imported before the game was given its time zone.
        local_day = day_sql("epoch_us(time) - 1", zone), day_sql("epoch_us(time)", zone)
        old = f"({old} OR source = 'import' AND epoch_us(time) % {DAY} = 0 AND {' = '.join(local_day)})"
    db.execute(_OLD_ROWS.format(old=old))
    if not scalar(db, "SELECT count(*) FROM (FROM old_rows LIMIT 1)"):
        return None
    db.execute(_SAME_IDS)
    dated = _files_of_bare_dates(db, zone)
    db.execute(f"CREATE OR REPLACE TEMP TABLE unpaired AS {_UNPAIRED}")
    paired: list[_Row] = []
    for _, rows in groupby(_rows_of(db, "unpaired"), lambda row: row.sender):
        paired += _pair(rows, set(exports), dated, zone)
        if len(paired) >= _ROWS_AT_ONCE:
            _add_replaced(db, paired)
            paired = []
    _add_replaced(db, paired)
    db.execute("DROP TABLE unpaired")
    return Removal(_IS_REPLACED) if scalar(db, "SELECT count(*) FROM replaced") else None


def _rows_of(db: Connection, table: str) -> Iterator[_Row]:
    """Yield a table's rows in their order, while the connection stays free for other statements."""
    query = f"FROM {table} WHERE rowid >= $first AND rowid < $first + {_ROWS_AT_ONCE} ORDER BY rowid"
    for first in range(0, scalar(db, f"SELECT count(*) FROM {table}"), _ROWS_AT_ONCE):
        yield from map(_Row._make, db.execute(query, {"first": first}).fetchall())


def _add_replaced(db: Connection, rows: Sequence[_Row]) -> None:
    types = {"old_sender": "VARCHAR", "old_time": "BIGINT", "old_name": "VARCHAR", "old_id": "VARCHAR"}
    if rows:
        load(db, "replaced", dict(zip(types, zip(*rows, strict=True), strict=False)), types)


def _files_of_bare_dates(db: Connection, zone: str) -> set[int]:
    """Return the files whose events are all at one time of the local day, as those with dates alone are."""
    query = f"""
        SELECT file FROM (SELECT DISTINCT file, time - time % {MINUTE} AS minute FROM new_rows)
        GROUP BY file HAVING count(DISTINCT timezone($zone, make_timestamptz(minute))::TIME) = 1"""
    return {file for (file,) in db.execute(query, {"zone": zone}).fetchall()}


def _pair(rows: Iterable[_Row], exports: set[int], dated: set[int], zone: str) -> Iterator[_Row]:
    """Yield the old rows of one sender that have a new row of their own. One with the same name is preferred."""
    old: defaultdict[int, list[_Row]] = defaultdict(list)
    new: list[_Row] = []
    for row in rows:
        # An `order` column moves a row by microseconds, so times are compared to the millisecond.
        (old[row.time // 1000] if row.file is None else new).append(row)
    for same_name in (True, False):
        waiting, new = new, []
        for row in waiting:
            times = {row.time, day_of(row.time, zone) * DAY} if row.file in dated else {row.time}
            candidates = chain.from_iterable(old.get(time // 1000, ()) for time in sorted(times))
            named = (each for each in candidates if (_fold(each.name) == _fold(row.name)) == same_name)
            if match := next((each for each in named if _is_same_row(each, row, row.file in exports)), None):
                old[match.time // 1000].remove(match)
                yield match
            else:
                new.append(row)


def _is_same_row(old: _Row, new: _Row, is_export: bool) -> bool:
    """Say whether two rows of one sender and time were made from the same row of a file."""
    old_id, new_id = _own_id(old), _own_id(new)
    same_name = _fold(old.name) == _fold(new.name)
    if old_id and old_id == new_id and (same_name or len(old_id) >= _UNIQUE_ID_CHARACTERS):
        return True
    old_values, new_values = _values(old), _values(new)
    # A column that was taken as the name or the id may be a property now, or the other way round.
    old_texts, new_texts = (set(map(str, values.values())) for values in (old_values, new_values))
    if old_id and new_id and old_id != new_id and old_id not in new_texts and new_id not in old_texts:
        return False
    if not (
        same_name or old.name == _DEFAULT_NAME or old.name in new_texts or (is_export and old_id and old_id == new_id)
    ):
        return False
    shared = old_values.keys() & new_values.keys()
    if is_export and "revenue" in new_values:  # The vendor's reader may have converted a purchase to dollars.
        shared -= _CONVERTED if "localvalue" in new_values else {"revenue", "currency"}
    if not all(_is_same_value(old_values[key], new_values[key], is_export) for key in shared):
        return False
    if is_export:  # A vendor's reader adds and drops properties, so only those that both have can be compared.
        return True
    only_old = {str(old_values[key]) for key in old_values.keys() - shared}
    only_new = {str(new_values[key]) for key in new_values.keys() - shared}
    return only_old <= {new.name, new_id} and only_new <= {old.name, old_id}


def _own_id(row: _Row) -> str | None:
    """Return the id that the row had in its file, if any."""
    if numbered := _ROW_NUMBER.fullmatch(row.id):
        return numbered[1]
    return None if _GIVEN_BY_CONTENT.fullmatch(row.id) else row.id


def _values(row: _Row) -> dict[str, Any]:
    return {_fold(key): value for key, value in json.loads(row.properties or "{}").items() if value is not None}


def _fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name.casefold())


def _is_same_value(old: Any, new: Any, is_export: bool) -> bool:
    """Say whether two values are readings of one cell, such as "$1,099.50" and 1099.5, or 1.1 and "1.10"."""
    if type(old) is type(new) and not (is_export and type(old) in (int, float)):
        return bool(old == new)
    scales = (1, *_MINOR_UNITS) if is_export else (1,)
    return any(isclose(a, b * scale) for a in _numbers(old) for b in _numbers(new) for scale in scales)


def _numbers(value: Any) -> list[float]:
    """Return the numbers that a value can be read as, under either decimal mark."""
    if type(value) in (int, float):
        return [float(value)]
    numbers = []
    if isinstance(value, str) and (amount := _AMOUNT.fullmatch(value.strip())):
        sign = -1 if re.search("[-−(]", value) else 1
        for mark in ".,":
            with suppress(ValueError):
                numbers.append(sign * float(re.sub(rf"[^\d{mark}]", "", amount[1]).replace(mark, ".")))
    return numbers
