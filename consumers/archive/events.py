"""What the `events`, `links` and `erasures` tables hold, and how a tombstone applies to an event."""

from typing import NamedTuple

import msgspec

from consumers.archive.delta import Layout, Snapshot
from consumers.archive.progress import Progress
from schemas.times import DAY

SENT_COLUMNS = {
    "player_id": "VARCHAR",
    "guest_id": "VARCHAR",
    "maybe_guest": "BOOLEAN",
    "name": "VARCHAR",
    "time": "TIMESTAMPTZ",
    "id": "VARCHAR",
    "type": "VARCHAR",
    "duration": "DOUBLE",
    "properties": "VARCHAR",
    "events": "VARCHAR",
    "time_estimated": "BOOLEAN",
    "received": "TIMESTAMPTZ",
    "source": "VARCHAR",
    "log_partition": "INTEGER",
    "log_offset": "BIGINT",
    "play": "BOOLEAN",
}
"""The columns of `events` that a writer supplies, with their DuckDB types.

`play` is false if the sender said so, and a writer may leave it out.
"""

DAY_OF_EVENT = f"epoch_us(time) // {DAY}"

EVENTS = Layout(
    SENT_COLUMNS
    | {"month": "VARCHAR", "batch": "BIGINT", "player_key": "BIGINT", "guest_key": "BIGINT", "twin_key": "BIGINT"},
    partition_by=("month",),
    statistics=("time", "batch"),
    order_by=f"{DAY_OF_EVENT}, coalesce(player_key, guest_key), time",
)
LINKS = Layout(
    {
        "guest_key": "BIGINT",
        "twin_key": "BIGINT",
        "account_key": "BIGINT",
        "guest_address": "BLOB",
        "account_address": "BLOB",
        "time": "BIGINT",
        "sequence": "BIGINT",
    },
    statistics=("sequence",),
)
ERASURES = Layout(
    {
        "key": "BIGINT",
        "digest": "BLOB",
        "shard": "INTEGER",
        "time": "BIGINT",
        "guest": "BOOLEAN",
        "sequence": "BIGINT",
    },
    statistics=("time", "sequence"),
)


class Link(NamedTuple):
    """A link that stands. An address is what `consumers.log.partitioning.address` gives for an id."""

    guest_address: bytes
    account_address: bytes
    time: int
    twin_key: int
    """The key of the twin of the guest's spelling, whose tombstone ends the link."""


class Tombstone(NamedTuple):
    """The erasure of one id's events, up to and including `time`."""

    digest: bytes
    shard: int
    time: int
    guest: bool = False
    """The plain id was a guest's. An account that has the same spelling is a stranger, whose events stay."""


def progress_of(snapshot: Snapshot) -> Progress:
    """Return the progress that was committed with a version of `events`."""
    return msgspec.convert(snapshot.state.details, Progress, str_keys=True)


def last_sequence(snapshot: Snapshot) -> int:
    """Return the sequence number of the last row of `links` or `erasures`, or 0."""
    return snapshot.state.transactions.get("sequence", 0)


def judged(rows: str, erasures: str) -> str:
    """Return a query for rows of events, with two more columns: `is_erased`, and `names_erased_guest`.

    A row with a `player_id` falls under the tombstone of that id. A `guest_id` falls under the tombstone of its twin,
    whether or not the guest has ever needed one. A link is nothing without its guest, so it goes whole.
    """
    return f"""
        WITH tombstones AS (
            SELECT key, max(time) AS until, max(time) FILTER (NOT guest) AS account_until FROM {erasures} GROUP BY key
        )
        SELECT sent.*,
            coalesce(epoch_us(sent.time) <= twin.until, false) AS names_erased_guest,
            coalesce(epoch_us(sent.time) <= if(sent.maybe_guest, player.until, player.account_until), false)
                OR names_erased_guest AND (sent.player_key IS NULL OR sent.type = 'link') AS is_erased
        FROM {rows} AS sent
        LEFT JOIN tombstones AS player ON player.key = sent.player_key
        LEFT JOIN tombstones AS twin ON twin.key = sent.twin_key
    """


def surviving(rows: str, erasures: str) -> str:
    """Return a query for the rows of events that these erasures leave, without the ids of erased guests."""
    blanked = ", ".join(
        f"CASE WHEN NOT names_erased_guest THEN {column} END AS {column}"
        for column in ("guest_id", "guest_key", "twin_key")
    )
    return f"""
        SELECT * EXCLUDE (is_erased, names_erased_guest) REPLACE ({blanked})
        FROM ({judged(rows, erasures)}) WHERE NOT is_erased
    """


def covered_by(erasures: str, erase_by: tuple[str, str]) -> str:
    """Return the condition that a row of another table, with these columns of key and time, has been erased."""
    key, time = erase_by
    return f"""EXISTS (
        FROM (SELECT key AS erased_key, time AS erased_until FROM {erasures})
        WHERE erased_key = "{key}" AND erased_until >= "{time}"
    )"""
