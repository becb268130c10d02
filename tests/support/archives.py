"""Rows for an archive's own tests, and a search of everything that a folder stores."""

import json
from datetime import UTC, datetime, timedelta

from consumers.archive import SENT_COLUMNS, Tombstone, connect
from consumers.log.partitioning import digest
from schemas.events import guest_twin
from schemas.times import DAY, parse_time

START = parse_time("2024-01-30T00:00:00Z")
HORIZON = 3 * DAY


def at(days):
    return START + round(days * DAY)


def row(player, days, event_id=None, **columns):
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=at(days))
    usual = {"name": "play", "type": "event", "maybe_guest": False, "time_estimated": False, "properties": "{}"}
    return usual | {"player_id": player, "time": time.isoformat(), "id": event_id} | columns


def stage(db, rows):
    db.execute(
        "CREATE OR REPLACE TABLE offered AS SELECT unnest(from_json(sent, $columns)) "
        "FROM unnest($rows::JSON[]) t(sent)",
        {"rows": [json.dumps(each) for each in rows], "columns": json.dumps(SENT_COLUMNS | {"late": "BOOLEAN"})},
    )
    return "offered"


def add(archive, *rows, **options):
    """Commit rows as an import does."""
    with archive.connect() as db:
        return archive.add_events(db, stage(db, rows), horizon=HORIZON, **options)


def add_live(archive, *rows, since=None):
    """Commit rows as the archiver does, moving partition 0 on by one."""
    since = since or archive.progress()
    return add(archive, *rows, since=since, positions={0: since.positions.get(0, 0) + 1})


def erase(archive, player, days, *, guest=False):
    return archive.add_erasures([Tombstone(digest(guest_twin(player) if guest else player), 0, at(days))])


def stored(archive, columns="player_id, id"):
    with archive.read() as reading:
        return reading.db.execute(f"SELECT {columns} FROM events ORDER BY ALL").fetchall()


def files_holding(folder, text):
    """The files under a folder that have this text, in their bytes or, for Parquet, in a decoded value."""
    found = []
    with connect() as db:
        for path in (path for path in folder.rglob("*") if path.is_file()):
            decoded = "SELECT count(*) FROM read_parquet($path) AS row WHERE contains(row::VARCHAR, $text)"
            if text.encode() in path.read_bytes() or (
                path.suffix == ".parquet" and db.execute(decoded, {"path": str(path), "text": text}).fetchall()[0][0]
            ):
                found.append(path)
    return found
