"""Finds the copies among new events, by the rule that the worker applies to one event at a time.

An event with an `id` is a copy if an event that was kept before it has the same sender, name and id, and lies on one of
the days (UTC) that it searches. It searches its own day, and the next or the last if it is within ten minutes of
midnight. If its time is an estimate, a retry has a later one, so it also searches as far back as the horizon.
"""

from consumers.archive.engine import Connection, scalar
from consumers.archive.events import DAY_OF_EVENT
from consumers.archive.table import temporary
from schemas.times import DAY, MIDNIGHT_MARGIN

# A guest's ids are kept apart from those of an account with the same spelling.
SENDER = "coalesce(player_key, twin_key)"
_FINGERPRINT = f"hash({SENDER}, name, id)"


def searched_days(horizon: int) -> tuple[str, str]:
    """Return SQL for the first and the last day that an event searches."""
    reach = f"CASE WHEN time_estimated THEN {horizon:d} ELSE {MIDNIGHT_MARGIN} END"
    return f"(epoch_us(time) - {reach}) // {DAY}", f"(epoch_us(time) + {MIDNIGHT_MARGIN}) // {DAY}"


def find_copies(db: Connection, new: str, kept: str, horizon: int, into: str) -> int:
    """Insert the `ordinal` of each copy among the rows of `new` into a table, and return their number.

    Both `new` and `kept` are table expressions. All rows of `kept` count as earlier than those of `new`.
    """
    first_day, last_day = searched_days(horizon)
    # Hashes narrow the search to the few rows that may be copies. Those are then compared exactly.
    suspects = f"""
        WITH arriving AS NOT MATERIALIZED (SELECT {_FINGERPRINT} AS fingerprint FROM {new} WHERE id IS NOT NULL)
        SELECT fingerprint FROM arriving GROUP BY ALL HAVING count(*) > 1
        UNION
        SELECT {_FINGERPRINT} FROM {kept} WHERE id IS NOT NULL AND {_FINGERPRINT} IN (FROM arriving)
    """
    with temporary(db, suspects) as fingerprints:
        if not scalar(db, f"SELECT count(*) FROM {fingerprints}"):
            return 0
        # One row for each suspect. Rows of one `family` have the same sender, name and id.
        rows = f"""
            SELECT dense_rank() OVER (ORDER BY sender, name, id) AS family, ordinal, day, first_day, last_day,
                CASE WHEN ordinal < 0 THEN 'kept' ELSE 'open' END AS verdict
            FROM (
                SELECT {SENDER} AS sender, name, id, ordinal, {DAY_OF_EVENT} AS day,
                    {first_day} AS first_day, {last_day} AS last_day
                FROM {new} WHERE id IS NOT NULL AND {_FINGERPRINT} IN (FROM {fingerprints})
                UNION ALL
                SELECT DISTINCT {SENDER}, name, id, -1, {DAY_OF_EVENT}, NULL, NULL
                FROM {kept} WHERE id IS NOT NULL AND {_FINGERPRINT} IN (FROM {fingerprints})
            )
        """
        with temporary(db, rows) as cases:
            _decide(db, cases)
            return int(scalar(db, f"INSERT INTO {into} SELECT ordinal FROM {cases} WHERE verdict = 'copy'"))


def find_guests_copies(db: Connection, new: str, roleless: str, horizon: int, into: str) -> int:
    """Do what `find_copies` does, for a guest's retries of events that were kept with their id as `player_id`."""
    first_day, last_day = searched_days(horizon)
    copies = f"""
        SELECT ordinal FROM (
            SELECT ordinal, guest_key, name, id, {first_day} AS first_day, {last_day} AS last_day
            FROM {new} WHERE player_key IS NULL AND id IS NOT NULL
        ) AS retry
        SEMI JOIN (SELECT player_key, name, id, {DAY_OF_EVENT} AS day FROM {roleless}) AS sent
            ON sent.player_key = retry.guest_key AND sent.name = retry.name AND sent.id = retry.id
                AND sent.day BETWEEN first_day AND last_day
    """
    return int(scalar(db, f"INSERT INTO {into} {copies}"))


def _decide(db: Connection, cases: str) -> None:
    """Give each open case its verdict. A copy is not remembered, so a verdict can depend on a chain of earlier ones."""
    # Of rows that search the same days from the same day, only the first can be kept.
    db.execute(f"""
        UPDATE {cases} SET verdict = 'copy' WHERE verdict = 'open' AND ordinal NOT IN (
            SELECT min(ordinal) FROM {cases} WHERE verdict = 'open' GROUP BY family, day, first_day, last_day
        )
    """)
    finds_earlier = f"""
        FROM {cases} AS earlier
        WHERE earlier.family = this.family AND earlier.ordinal < this.ordinal
            AND earlier.day BETWEEN this.first_day AND this.last_day
    """
    while True:
        db.execute(f"""
            UPDATE {cases} AS this SET verdict = 'copy'
            WHERE verdict = 'open' AND EXISTS ({finds_earlier} AND earlier.verdict = 'kept')
        """)
        keep = f"""
            UPDATE {cases} AS this SET verdict = 'kept'
            WHERE verdict = 'open' AND NOT EXISTS ({finds_earlier} AND earlier.verdict = 'open')
        """
        if not scalar(db, keep):
            return
