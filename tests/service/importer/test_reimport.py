"""A file that release 1.0 or 1.1 imported counts once when it is imported again, however it reads today."""

import json

import pytest

from consumers.archive import Archive
from consumers.archive.engine import load
from schemas.game import parse_game
from schemas.times import DAY, HOUR
from service.importer.history import read_history
from service.importer.importing import archive_history
from tests.service.importer.reading import NOON, NOW, as_csv, save

MIDNIGHT = NOON - DAY // 2
DIGEST = "0123456789abcdef-1"
"""An id made from content, but from another reading of it than today's."""


class Upgraded:
    """An archive with rows as the upgrade leaves them. Each is a time, a name, an id and properties of the player p."""

    def __init__(self, folder, *rows, toml=""):
        self.folder, self.game = folder, parse_game(toml)
        self.archive = Archive.open(folder / "archive", "game", create=True)
        types = {"time": "BIGINT", "name": "VARCHAR", "id": "VARCHAR", "properties": "VARCHAR"}
        columns = zip(*((*row[:3], json.dumps(row[3])) for row in rows), strict=True)
        with self.archive.connect() as db:
            load(db, "stored", dict(zip(types, columns, strict=True)), types)
            db.execute("""
                CREATE VIEW old AS
                SELECT * REPLACE (make_timestamptz(time) AS time), 'p' AS player_id, NULL AS guest_id,
                    true AS maybe_guest, 'event' AS type, NULL AS duration, NULL AS events, false AS time_estimated,
                    now() AS received, 'import-1.x' AS source, NULL AS log_partition, NULL AS log_offset
                FROM stored""")
            self.archive.add_events(db, "old", horizon=DAY)

    def load(self, *rows):
        with read_history([save(self.folder, as_csv(*rows))], self.game, NOW) as history:
            return archive_history(self.archive, self.game, history)

    def sources(self):
        with self.archive.read() as reading:
            return dict(reading.db.execute("SELECT source, count(*) FROM events GROUP BY ALL").fetchall())


ROW = {"user": "p", "event": "won", "time": NOON}
AMPLITUDE = {"AMPLITUDE_ID": 5, "EVENT_ID": 812, "UUID": "u1", "USER_ID": "p", "EVENT_TYPE": "won", "EVENT_TIME": NOON}
SEGMENT = {"id": "m1", "user_id": "p", "event": "level_won", "event_text": "Level Won", "timestamp": NOON}
POSTHOG = {"uuid": "u1", "event": "won", "distinct_id": "p", "properties": {"level": 2}, "timestamp": NOON}
GA4 = {"event_timestamp": NOON, "event_name": "buy", "user_pseudo_id": "p"}
SAME_ROWS = {
    "its own id": (ROW | {"id": "a", "gold": 2}, ("won", "a", {"gold": "another reading"})),
    "a row's number": (ROW | {"id": 0}, ("won", "0", {})),
    "another column as the id": (AMPLITUDE, ("won", "812", {"uuid": "u1", "amplitude_id": "5"})),
    "another name": (SEGMENT, ("level_won", "m1", {"event_text": "Level Won"})),
    "an id that was a property": (POSTHOG, ("won", DIGEST, {"uuid": "u1", "level": 2})),
    "a name that it lacked": (ROW | {"gold": 2}, ("event", DIGEST, {"gold": 2})),
    "an amount that was text": (ROW | {"price": 1099.5}, ("won", DIGEST, {"price": "1.099,50 €"})),
    "a label that was a number": (ROW | {"level_id": "1.10"}, ("won", DIGEST, {"level_id": 1.1})),
    "an amount in millionths": (
        GA4 | {"event_params": [{"key": "price", "value": {"double_value": 1.99}}]},
        ("buy", DIGEST, {"price": 1_990_000}),
    ),
}


@pytest.mark.parametrize("difference", SAME_ROWS)
def test_a_row_replaces_what_an_earlier_release_made_of_it(difference, tmp_path):
    row, old = SAME_ROWS[difference]
    store = Upgraded(tmp_path, (NOON, *old), (NOON + HOUR, old[0], "later", old[2]))
    first, second = store.load(row), store.load(row)
    assert (first.applied, first.replaced, second.duplicate, second.replaced) == (1, 1, 1, 0)
    assert store.sources() == {"import": 1, "import-1.x": 1}


OTHER_ROWS = {
    "another value": (ROW | {"gold": 200}, ("won", DIGEST, {"gold": 2})),
    "another name": (ROW | {"gold": 2}, ("lost", DIGEST, {"gold": 2})),
    "more columns": (ROW | {"country": "DE", "price": 5}, ("event", DIGEST, {"country": "DE"})),
    "fewer columns": (ROW, ("won", DIGEST, {"gold": 2})),
    "another id": (ROW | {"id": "b"}, ("won", "a", {})),
    "the same number in another table": (ROW | {"id": 1}, ("installed", f"1@{NOON}", {})),
    "another player": (ROW | {"user": "q"}, ("won", DIGEST, {})),
    "another time": (ROW | {"time": NOON + HOUR}, ("won", DIGEST, {})),
}


@pytest.mark.parametrize("difference", OTHER_ROWS)
def test_a_row_of_another_file_removes_nothing(difference, tmp_path):
    row, old = OTHER_ROWS[difference]
    store = Upgraded(tmp_path, (NOON, *old))
    assert (store.load(row).replaced, store.sources()) == (0, {"import": 1, "import-1.x": 1})


def test_identical_rows_are_paired_one_for_one(tmp_path):
    store = Upgraded(tmp_path, *((NOON, "event", f"{DIGEST[:-1]}{n}", {}) for n in (1, 2, 3)))
    assert (store.load(ROW, ROW).replaced, store.sources()) == (2, {"import": 2, "import-1.x": 1})


@pytest.mark.parametrize("zone", ["America/New_York", "Asia/Kolkata"])
def test_bare_dates_that_are_now_local_replace_those_at_midnight_utc(zone, tmp_path):
    old = [(MIDNIGHT + day * DAY, "event", f"{day:016x}-1", {}) for day in range(12)]
    store = Upgraded(tmp_path, *old, toml=f'timezone = "{zone}"\ncolumns.timezone = "{zone}"')
    assert store.load(*({"user": "p", "time": NOON + hour * HOUR} for hour in range(3))).replaced == 0
    assert store.load(*({"user": "p", "date": f"2026-03-{day:02}"} for day in range(2, 14))).replaced == 11
