"""The archive's `messaging` table, and the query that says what became of an experiment's members.

Campaigns, triggers, members and messages share one table, so that a change to several of them is one commit. Commits
are numbered by `sequence`. No row holds a player's id, and an erasure removes the rows that describe the player.

| `kind` | One row is | `name` is |
|---|---|---|
| `member` | a player's entry, with their group, variant and window | the experiment's |
| `message` | a message that was queued, or the `status` with which it ended | the outbox's |
| any other | a document, such as a campaign, which is replaced when it changes | the document's |
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any, NamedTuple

from consumers.archive import Archive, Reading
from consumers.archive.engine import Connection, Parameters, load, scalar
from consumers.history.parts import names_not_play
from consumers.history.views import History
from schemas.delivery import MessageStatus

_TABLE = "messaging"
_COLUMNS = {
    "kind": "VARCHAR",
    "name": "VARCHAR",
    "body": "VARCHAR",
    "made": "BIGINT",
    "seen": "BIGINT",
    "digest": "BLOB",
    "sender_key": "BIGINT",
    "player_key": "BIGINT",
    "opens": "BIGINT",
    "closes": "BIGINT",
    "treated": "BOOLEAN",
    "is_repeat": "BOOLEAN",
    "variant": "VARCHAR",
    "message_id": "VARCHAR",
    "status": "VARCHAR",
    "sequence": "BIGINT",
    "place": "BIGINT",
}
_AT_ONCE = 2_000

_CLOSED = """
    WITH entries AS (
        SELECT coalesce(aliases.player, player_key) AS player,
            opens, closes, treated, variant, is_repeat, body, sequence, place
        FROM messaging LEFT JOIN aliases ON aliases.sender = sender_key
        WHERE kind = 'member' AND name = $name
    ), members AS (
        -- A player counts by their first entry, variant and all. One with an id in each group is in neither.
        FROM entries
        QUALIFY row_number() OVER (PARTITION BY player ORDER BY opens, is_repeat, sequence, place) = 1
            AND bool_and(treated) OVER (PARTITION BY player) = bool_or(treated) OVER (PARTITION BY player)
    ), closed AS (
        FROM members WHERE closes <= $clock AND NOT is_repeat
    )"""

_OUTCOMES = f"""
    {_CLOSED}, play AS (
        SELECT player, bool_or(last_time > opens AND first_time <= closes) AS returned
        FROM closed JOIN parts USING (player) GROUP BY player
    ), spending AS (
        SELECT player, sum(millionths) AS millionths
        FROM closed JOIN amounts USING (player) WHERE time > opens AND time <= closes GROUP BY player
    )
    -- One row is a member whose window has closed. `returned` is NULL if history has no such player any more.
    SELECT body, opens, closes, returned, coalesce(millionths, 0)
    FROM closed LEFT JOIN play USING (player) LEFT JOIN spending USING (player)
    ORDER BY sequence, place
"""

_RETURNS = """
    -- One row for each member and each name of play in their window. `arm` is their variant, or else their group.
    SELECT DISTINCT player, name, coalesce(variant, if(treated, 'treated', 'holdout')) AS arm
    FROM ({events}) JOIN closed USING (player)
    WHERE epoch_us(time) > opens AND epoch_us(time) <= closes
        AND type IN ('event', 'session') AND play AND NOT list_contains($not_play::VARCHAR[], name)
"""

_ONE_SIDED = """
    WITH compared AS (
        SELECT player, name, list_contains($inside::VARCHAR[], arm) AS is_inside FROM window_returns
        WHERE is_inside OR list_contains($outside::VARCHAR[], arm)
    ), one_sided AS (
        SELECT name FROM compared GROUP BY name HAVING bool_and(is_inside)
    ), doubtful AS (
        SELECT player FROM compared GROUP BY player HAVING bool_and(name IN (FROM one_sided))
    )
    -- One row is a name that no member outside sent, with the members who returned by such names alone.
    SELECT name, count(*), count_if(player IN (FROM doubtful)) AS alone,
        (SELECT count(DISTINCT player) FROM compared WHERE is_inside),
        (SELECT count(DISTINCT player) FROM compared WHERE NOT is_inside)
    FROM compared SEMI JOIN one_sided USING (name) GROUP BY name ORDER BY alone DESC, name
"""

_SENT_WITHOUT_TREATMENT = f"""{_CLOSED}
    SELECT 1 FROM player_events
    WHERE name = $event AND (time < $since OR player NOT IN (SELECT player FROM members WHERE treated)) LIMIT 1
"""

_ENTRIES = """
    WITH theirs AS (
        FROM messaging WHERE kind IN ('member', 'message') AND sender_key IN (SELECT unnest($keys::BIGINT[]))
    ), messages AS (
        -- A message is queued in the same instant as its entry is made. Its last row says how it ended.
        SELECT name, sender_key, made, arg_max(message_id, (sequence, place)) AS message_id,
            arg_max(status, (sequence, place)) AS status
        FROM theirs WHERE kind = 'message' GROUP BY ALL
    ), upgraded AS (
        -- An upgrade knows how a player's latest message ended, but neither its id nor its time.
        SELECT name, sender_key, status AS upgraded_status FROM messages WHERE made = 0
    ), entries AS (
        SELECT * EXCLUDE (message_id, status) FROM theirs WHERE kind = 'member'
    )
    -- One row is an entry, with its message if it has one.
    SELECT name, sender_key, made, opens, closes, treated, variant, message_id,
        coalesce(status, CASE WHEN made = max(made) FILTER (status IS NULL) OVER of_one_id THEN upgraded_status END)
    FROM entries LEFT JOIN messages USING (name, sender_key, made) LEFT JOIN upgraded USING (name, sender_key)
    WINDOW of_one_id AS (PARTITION BY name, sender_key)
    ORDER BY opens, is_repeat, sequence, place
"""
_FEWEST_DOUBTFUL_RETURNS = 5
_SMALLEST_DOUBTFUL_SHARE = 0.02
_BY_CHANCE = 0.01


class Row(NamedTuple):
    """A row of the table, without the two columns that give its order."""

    kind: str
    name: str
    body: str | None
    """The record that this row holds, as JSON text."""
    made: int | None = None
    """When the player entered or the message was queued, on the wall clock."""
    seen: int | None = None
    """The player's last play before that. A later erasure removes the row, even one that was under way at `made`."""
    digest: bytes | None = None
    sender_key: int | None = None
    """The key under which the player's events are linked and erased. For a guest, that is the key of the twin."""
    player_key: int | None = None
    opens: int | None = None
    closes: int | None = None
    treated: bool | None = None
    is_repeat: bool | None = None
    variant: str | None = None
    message_id: str | None = None
    status: str | None = None


class EntryRow(NamedTuple):
    """One entry of a player into an experiment, and what has become of its message."""

    name: str
    sender_key: int
    made: int
    opens: int
    closes: int
    treated: bool
    variant: str | None
    message_id: str | None
    status: MessageStatus | None


class _OneSided(NamedTuple):
    """An event that only the members of some arms sent in their windows."""

    event: str
    senders: int
    alone: int
    """The senders who returned by such events and no others."""
    returned_inside: int
    returned_outside: int

    def is_material(self, fewest: int) -> bool:
        return self.alone >= max(fewest, _SMALLEST_DOUBTFUL_SHARE * self.returned_inside)

    @property
    def is_surprising(self) -> bool:
        return (self.returned_inside / (self.returned_inside + self.returned_outside)) ** self.senders < _BY_CHANCE


def last_sequence(archive: Archive) -> int:
    """Return the number of the table's last commit, or 0. It is cheap to ask for."""
    table = archive.find_table(_TABLE)
    return table.transactions().get("sequence", 0) if table else 0


def commit_rows(archive: Archive, after: int, rows: Iterable[Row], removed: Collection[tuple[str, str]] | None) -> None:
    """Remove the rows with some pairs of a kind and a name, or all rows for None, and add others, in one commit.

    Raises Conflict unless `after` is the number of the last commit.
    """
    table = archive.table(_TABLE, _COLUMNS, partition_by=("kind",), erase_by=("sender_key", "seen"))
    with archive.connect() as db:
        remaining, count = iter(rows), 0
        while some := list(islice(remaining, 10 * _AT_ONCE)):
            columns = dict(zip(Row._fields, zip(*some, strict=True), strict=True))
            order = {"sequence": [after + 1] * len(some), "place": range(count, count + len(some))}
            load(db, "added", {**columns, **order}, _COLUMNS)
            count += len(some)
        table.replace(
            db,
            "added" if count else None,
            "true" if removed is None else "kind || ' ' || name IN (SELECT unnest($removed::VARCHAR[]))",
            None if removed is None else {"removed": [f"{kind} {name}" for kind, name in removed]},
            partitions=None if removed is None else {kind for kind, _ in removed},
            transactions={"sequence": after + 1},
            expect={"sequence": after},
        )


class LedgerReading:
    """One version of the table. Members and messages come in batches, so that memory stays bounded."""

    def __init__(self, reading: Reading) -> None:
        self._db = reading.db
        self.sequence = reading.attach_if_present(_TABLE, _COLUMNS, _TABLE).get("sequence", 0)

    def documents(self, kind: str) -> dict[str, str]:
        return dict(self._db.execute("SELECT name, body FROM messaging WHERE kind = $kind", {"kind": kind}).fetchall())

    def windows(self, name: str) -> Iterator[list[tuple[bytes, int, int, bool, str | None]]]:
        """Yield each member's digest, the start and end of their latest window, their group and their variant."""
        query = """
            SELECT digest, opens, closes, treated, variant FROM messaging WHERE kind = 'member' AND name = $name
            QUALIFY row_number() OVER (PARTITION BY digest ORDER BY opens DESC, sequence DESC) = 1"""
        return _batches(self._db, query, {"name": name})

    def statuses(self, outbox: str) -> Iterator[list[tuple[bytes, str]]]:
        """Yield each player's digest and the status of their latest message."""
        query = """
            SELECT digest, arg_max(status, (made, sequence, place)) FROM messaging
            WHERE kind = 'message' AND name = $name AND digest IS NOT NULL GROUP BY digest"""
        return _batches(self._db, query, {"name": outbox})

    def pending(self, outbox: str) -> Iterator[list[tuple[str]]]:
        """Yield the body of each message that has not ended."""
        query = """
            WITH messages AS (FROM messaging WHERE kind = 'message' AND name = $name)
            SELECT body FROM messages
            ANTI JOIN (SELECT message_id, made FROM messages WHERE status <> 'pending') USING (message_id, made)
            ORDER BY sequence, place"""
        return _batches(self._db, query, {"name": outbox})

    def first_opening(self, name: str) -> int:
        """Return the time at which the first member entered, or 0."""
        query = "SELECT coalesce(min(opens), 0) FROM messaging WHERE kind = 'member' AND name = $name"
        return int(scalar(self._db, query, {"name": name}))

    def next_closing(self, name: str, clock: int) -> int | None:
        """Return the first time after `clock` at which a member's first window closes."""
        query = """
            SELECT min(closes) FROM messaging
            WHERE kind = 'member' AND name = $name AND NOT is_repeat AND closes > $clock"""
        closes: int | None = scalar(self._db, query, {"name": name, "clock": clock})
        return closes


@contextmanager
def read_ledger(archive: Archive) -> Iterator[LedgerReading]:
    with archive.read() as reading:
        yield LedgerReading(reading)


def read_group(archive: Archive, name: str, *, treated: bool) -> tuple[Iterator[list[tuple[str, int]]], set[bytes]]:
    """Return the body and the time of each first entry into one group, in order, and the digests of the other group.

    The rows are copied at once, so a slow reader neither holds up a vacuum nor meets an outage of the archive.
    """
    with ExitStack() as stack:
        db = stack.enter_context(archive.connect())
        with archive.read(db) as reading:
            LedgerReading(reading)
            entries = "FROM messaging WHERE kind = 'member' AND name = $name AND NOT is_repeat AND treated = $treated"
            db.execute(
                f"CREATE TEMP TABLE chosen AS SELECT body, made {entries} ORDER BY sequence, place",
                {"name": name, "treated": treated},
            )
            others = db.execute(f"SELECT digest {entries}", {"name": name, "treated": not treated}).fetchall()
        stack.pop_all()

    def batches() -> Iterator[list[tuple[str, int]]]:
        with db:
            yield from _batches(db, "FROM chosen ORDER BY rowid")

    return batches(), {digest for (digest,) in others}


def read_entries(archive: Archive, sender_keys: Collection[int]) -> list[EntryRow]:
    """Return every entry of these ids into any experiment, oldest first."""
    with archive.read() as reading:
        LedgerReading(reading)
        return [EntryRow(*row) for row in reading.db.execute(_ENTRIES, {"keys": list(sender_keys)}).fetchall()]


def member_outcomes(history: History, name: str, clock: int) -> Iterator[tuple[str, int, int, bool | None, int]]:
    """Yield each member whose window has closed: their body, the window, whether they played in it, and its value.

    The value is in millionths. A `LedgerReading` must have been made of the history's reading.
    """
    for batch in _batches(history.db, _OUTCOMES, {"name": name, "clock": clock}):
        yield from batch


def treatment_events(
    history: History, name: str, clock: int, since: int, variants: Sequence[str] = (), *, has_holdout: bool = True
) -> dict[str, list[str]]:
    """Return the events that only treated players get, and that are all the play of some of their returns.

    Such an event is probably the message itself. A holdout in which nobody returned lacks every event, so its absence
    there must be too large for chance, or else nobody may ever have sent it without being treated. Each variant is
    checked by itself too, since a small one's event would be lost in the whole group. Without a holdout, it is checked
    against the other variants.

    The result is by the variant whose returns the events inflate, and under "treated" for the whole group. `since` is
    the start of the earliest window.
    """
    db, parameters = history.db, {"name": name, "clock": clock}
    history.reading.attach_events("recent_events", since=since)
    events = history.resolved("recent_events", "coalesce(player_key, guest_key)", "coalesce(player_key, twin_key)")
    db.execute(
        f"CREATE OR REPLACE TEMP TABLE window_returns AS {_CLOSED} {_RETURNS.format(events=events)}",
        parameters | {"not_play": names_not_play(db, history.game, "recent_events")},
    )

    def one_sided(inside: Sequence[str], outside: Sequence[str]) -> list[_OneSided]:
        rows = db.execute(_ONE_SIDED, {"inside": list(inside), "outside": list(outside)}).fetchall()
        return [_OneSided(*row) for row in rows if row[0] not in history.game.play]

    @cache
    def is_sent_without_treatment(event: str) -> bool:
        return bool(db.execute(_SENT_WITHOUT_TREATMENT, parameters | {"event": event, "since": since}).fetchall())

    whole_group = one_sided(["treated", *variants], ["holdout"])
    by_variant = {variant: one_sided([variant], ["holdout"]) for variant in variants}
    evidence = [whole_group, *by_variant.values()]
    if not has_holdout:
        evidence += [one_sided([variant], [other for other in variants if other != variant]) for variant in variants]
    suspects = dict.fromkeys(
        each.event
        for each in chain.from_iterable(evidence)
        if each.is_material(_FEWEST_DOUBTFUL_RETURNS)
        and (each.is_surprising or not is_sent_without_treatment(each.event))
    )
    found = {"treated": list(suspects)}
    for variant, theirs in by_variant.items():
        found[variant] = [each.event for each in theirs if each.event in suspects and each.is_material(1)]
    return {arm: names for arm, names in found.items() if names}


def _batches(db: Connection, query: str, parameters: Parameters | None = None) -> Iterator[list[Any]]:
    result = db.execute(query, parameters)
    while batch := result.fetchmany(_AT_ONCE):
        yield batch
