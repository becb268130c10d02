"""The rows that have been read, on disk: sorted there, and counted there."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from schemas.times import DAY, MINUTE
from service.queries.letter_case import UUID

# A row is a line of tab-separated fields. Ids and the body are JSON, which holds no tab or line break. `start` is
# when a row's play began, or 0 if it is of no session. `plain` is its name and digest as its columns alone
# give them.
_ROWS = """read_csv($path, auto_detect = false, header = false, delim = '\t', quote = '', escape = '',
    new_line = '\\n', max_line_size = 65536, buffer_size = 4000000, columns = {time: 'BIGINT', player: 'VARCHAR',
    digest: 'VARCHAR', file: 'INTEGER', line: 'BIGINT', form: 'VARCHAR', body: 'VARCHAR', plain: 'VARCHAR',
    guest: 'VARCHAR', role: 'VARCHAR', start: 'BIGINT', place: 'DOUBLE'})"""
ROW = b"%d\t%b\t%b\t%d\t%d\t%b\t%b\t%b\t%b\t%b\t%d\t%b\n"
WITH_ID, WITHOUT_ID, TRAITS, LINK, ADDED_LINK = b"i", b"n", b"t", b"l", b"a"
_IS_PLAY = f"form IN ('{WITH_ID.decode()}', '{WITHOUT_ID.decode()}')"

# A guest who is spelled like an account is another player. A guest belongs to the first account that it is seen
# with, unless it has guests itself.
_LINKED_PLAY = f"""WITH
    accounts AS (SELECT DISTINCT player FROM {_ROWS} WHERE role = 'account'),
    named AS NOT MATERIALIZED (SELECT time, start, form,
            if(role = 'guest' AND player IN (FROM accounts), '~' || player, player) AS player,
            if(guest IN (FROM accounts), '~' || guest, guest) AS guest
        FROM {_ROWS}),
    pairs AS (SELECT guest, player, min(time) AS time FROM named WHERE guest <> player GROUP BY ALL),
    links AS (SELECT guest, arg_min(player, time) AS account FROM pairs
        WHERE guest NOT IN (SELECT player FROM pairs) GROUP BY guest)
    SELECT hash(coalesce(account, player)) AS player, time, start
    FROM named LEFT JOIN links ON named.player = links.guest WHERE {_IS_PLAY}"""
_PLAY = f"SELECT hash(player) AS player, time, start FROM {_ROWS} WHERE {_IS_PLAY}"

_IS_UUID = f"""regexp_full_match(trim(id, '"'), '{UUID.pattern}')"""
_SPELLINGS = f"""WITH ids AS (
        SELECT player AS id, time, NULL AS account, coalesce(guest <> player, false) AS has_guests FROM {_ROWS}
        UNION ALL SELECT guest, time, player, false FROM {_ROWS} WHERE guest <> player),
    spellings AS (SELECT id, if({_IS_UUID}, lower(id), nfc_normalize(id)) AS plain,
            min(time) AS time, arg_min(account, time) AS account, bool_or(has_guests) AS has_guests
        FROM ids WHERE {_IS_UUID} OR strlen(id) > length(id) GROUP BY id)
    SELECT id, first(coalesce(account, id)) OVER (alike ORDER BY account IS NULL, NOT has_guests, id DESC) AS player,
        min(time) OVER alike, account IS NULL AND NOT has_guests AS can_link, id <> plain
    FROM spellings WINDOW alike AS (PARTITION BY plain) QUALIFY count(*) OVER alike > 1 ORDER BY id"""


class EventDay(NamedTuple):
    """A UTC day that has events: the times of its first and last, and their number."""

    first: int
    last: int
    events: int


class PlayCounts(NamedTuple):
    """With guests counted under their accounts, and with any copies of events."""

    days: list[EventDay]
    players: int = 0
    sessions: int = 0
    most_events: int = 0
    """Of one player."""
    minutes_of_day: int = 0
    """How many of the day's 1,440 have an event."""


class Spelling(NamedTuple):
    """One of the ways in which an id is written. Ids are JSON."""

    id: str
    player: str
    """Whom all of them stand for."""
    time: int
    can_link: bool
    is_unusual: bool
    """With capitals, or with accents apart from their letters."""


class Spool:
    def __init__(self, database: duckdb.DuckDBPyConnection, path: Path) -> None:
        self._database, self._path = database, path

    def spellings(self) -> Iterator[Spelling]:
        """Of each UUID that is written in two letter cases, and each id that is in two Unicode forms.

        No link takes an account, so the rows of a spelling that is to be linked get the role "unknown".
        """
        self._query(f"CREATE TEMP TABLE respelled AS {_SPELLINGS}")
        linked = "role = 'account' AND player IN (SELECT id FROM respelled WHERE can_link AND id <> player)"
        self._rewrite(f"SELECT * REPLACE (if({linked}, 'unknown', role) AS role) FROM {_ROWS}")
        result = self._database.execute("FROM respelled ORDER BY id")
        return (Spelling(*row) for rows in iter(lambda: result.fetchmany(2048), []) for row in rows)

    def sort(self, by_place: bool) -> None:
        if by_place:
            self._sort("time, player, place NULLS LAST")
            self._nudge()
        self._sort("time, player, digest, file, plain, line")

    def counts(self, gap: int | None, has_links: bool) -> PlayCounts:
        """Without a gap, each row that has a start is a session."""
        self._query(f"CREATE TEMP TABLE play AS {_LINKED_PLAY if has_links else _PLAY}")
        before = "max(time) OVER (PARTITION BY player ORDER BY start ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
        opens = "true" if gap is None else f"coalesce(start > {before} + {gap}, true)"
        [counts] = self._database.execute(
            f"""SELECT count(*), (SELECT count(*) FROM (SELECT {opens} AS opens FROM play WHERE start > 0) WHERE opens),
                coalesce(max(events), 0), (SELECT count(DISTINCT time % {DAY} // {MINUTE}) FROM play)
            FROM (SELECT count(*) AS events FROM play GROUP BY player)"""
        ).fetchall()
        days = f"SELECT min(time), max(time), count(*) FROM play GROUP BY time // {DAY} ORDER BY 1"
        return PlayCounts([EventDay(*day) for day in self._database.execute(days).fetchall()], *counts)

    def _query(self, query: str, **parameters: Any) -> duckdb.DuckDBPyConnection:
        return self._database.execute(query, {"path": glob.escape(str(self._path))} | parameters)

    def _sort(self, by: str) -> None:
        self._rewrite(f"FROM {_ROWS} ORDER BY {by}")

    def _rewrite(self, query: str) -> None:
        target = self._path.with_suffix(".next")
        self._query(
            f"COPY ({query}) TO $target "
            "(FORMAT csv, HEADER false, DELIMITER '\t', QUOTE '', ESCAPE '', NEW_LINE '\\n')",
            target=str(target),
        )
        target.replace(self._path)

    def _nudge(self) -> None:
        """Add to each time its rank among the player's equal times."""
        tie, last, rank, target = None, None, 0, self._path.with_suffix(".next")
        with self._path.open("rb") as rows, target.open("wb") as nudged:
            for row in rows:
                time, player, rest = row.split(b"\t", 2)
                if place := rest.rpartition(b"\t")[2].strip():
                    rank = rank + (place != last) if (time, player) == tie else 0
                    tie, last = (time, player), place
                    time = b"%d" % (int(time) + rank)
                nudged.write(b"\t".join((time, player, rest)))
        target.replace(self._path)
