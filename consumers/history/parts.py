"""Computes session parts from events, and merges parts that touch.

A part is one id's unbroken stretch of play within one day. It depends only on its own events and on the definition, and
all of its columns can be merged, so parts computed from separate batches add up to the same players and sessions.

Sorting whole events by player would cost more than all the rest. So events are first grouped into *slots*, which are
no longer than the session gap and therefore never hold a break. Only the slots are sorted and joined into stretches.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection, OutOfMemoryException

from consumers.history.columns import LINKS, STRETCH, SUMMARY, PartColumns
from consumers.history.days import day_sql
from consumers.players.days import STEP, day_of
from consumers.players.features import value_hash
from consumers.players.rules import Rules
from consumers.players.signals import name_codes
from schemas.game import Game
from schemas.play import names_a_refund
from schemas.times import DAY, HOUR

SLICE_ROWS = 400_000
"""About this many rows are grouped at once. Lists in aggregates cannot spill to disk, so this bounds memory."""
_SHARES_TO_TRY = (1, 8, 64, 512)

_KEYS = {"key": "BIGINT", "twin_key": "BIGINT", "kind": "TINYINT", "day": "INTEGER"}
"""`key` is that of the id as it was sent. For a guest alone, `twin_key` is that of the guest's twin."""


class _Slice(NamedTuple):
    """Whole days, or one share of the ids of a day that is too large."""

    start: int
    end: int
    shares: int
    share: int


def names_not_play(db: DuckDBPyConnection, game: Game, events: str) -> list[str]:
    """Return the names in a relation of events that are not play in this game."""
    names = db.execute(f"SELECT DISTINCT name FROM {events} WHERE name IS NOT NULL").fetchall()
    return [name for (name,) in names if not game.is_play(name)]


class PartBuilder:
    """Builds the parts of one definition."""

    def __init__(self, rules: Rules) -> None:
        self._game = rules.game
        self._valuation = rules.valuation
        self.layout = PartColumns(rules)
        self.schema = _KEYS | {name: column.type for name, column in self.layout.columns.items()}
        """The name and DuckDB type of each column of a part."""

    def create_table(self, db: DuckDBPyConnection, table: str) -> None:
        """Create an empty temporary table of parts."""
        columns = ", ".join(f"{name} {sql_type}" for name, sql_type in self.schema.items())
        db.execute(f"CREATE OR REPLACE TEMP TABLE {table} ({columns})")

    def add_events(self, db: DuckDBPyConnection, table: str, events: str) -> None:
        """Insert into `table` the parts of `events`, which is a relation with the columns of the archive's table."""
        counts = db.execute(
            f"SELECT epoch_us(time) // {STEP} * {STEP}, count(*), count(events) FROM {events} GROUP BY ALL"
        ).fetchall()
        db.execute("SET VARIABLE not_play = ?::VARCHAR[]", [names_not_play(db, self._game, events)])
        inner = any(with_inner for _, _, with_inner in counts)
        for each in self._slices([(time, rows + 10 * with_inner) for time, rows, with_inner in counts]):
            chosen = f"""(
                SELECT * FROM {events}
                WHERE time >= make_timestamptz({each.start}::BIGINT) AND time < make_timestamptz({each.end}::BIGINT)
                    AND {_in_share("coalesce(player_key, guest_key)", each)}
            )"""
            self._measure(db, chosen, inner=inner)
            db.execute(f"INSERT INTO {table} {self._grouping_sql()}", self._hashes(db))
        db.execute("DROP TABLE IF EXISTS measured")

    def add_merged(self, db: DuckDBPyConnection, table: str, parts: str) -> None:
        """Insert into `table` the parts of the relation `parts`, with those that touch made one."""
        counts = db.execute(f"SELECT first_time // {STEP} * {STEP}, count(*) FROM {parts} GROUP BY ALL").fetchall()
        for each in self._slices(counts):
            chosen = f"first_time >= {each.start} AND first_time < {each.end} AND {_in_share('key', each)}"
            db.execute(f"""
                INSERT INTO {table}
                WITH slotted AS MATERIALIZED (
                    SELECT *, coalesce(twin_key, key) AS sender, first_time AS slot,
                        CASE WHEN kind = {SUMMARY} THEN uuid() END AS summary
                    FROM {parts} WHERE {chosen}
                ), {self._stretches_sql("slotted", "first_time", "last_time")}
                SELECT key, twin_key, kind, stretches.day, {self.layout.merged_sql(*self.layout.columns)}
                FROM slotted JOIN stretches USING (sender, kind, slot)
                GROUP BY key, twin_key, kind, stretches.day, stretch, summary
            """)

    def _slices(self, counts: list[tuple[int, int]]) -> Iterator[_Slice]:
        """Cut a relation into slices, given its number of rows in each `STEP` of time."""
        days: dict[int, list[int]] = {}
        for time, rows in sorted(counts):
            day = days.setdefault(day_of(time, self._game.timezone), [time, time, 0])
            day[1:] = time + STEP, day[2] + rows
        runs: list[list[int]] = []
        for start, end, rows in days.values():
            # Where clocks go back at midnight, two days can overlap. They must then share a slice.
            if runs and (runs[-1][2] + rows <= SLICE_ROWS or start < runs[-1][1]):
                runs[-1][1:] = max(end, runs[-1][1]), runs[-1][2] + rows
            else:
                runs.append([start, end, rows])
        for start, end, rows in runs:
            shares = 1 + rows // (2 * SLICE_ROWS)
            yield from (_Slice(start, end, shares, share) for share in range(shares))

    def _measure(self, db: DuckDBPyConnection, events: str, *, inner: bool) -> None:
        """Fill the table `measured` from a relation of events.

        DuckDB parses the JSON of 2,048 rows at a time, which does not fit in memory if they are very large. Measuring
        their sizes first would slow down every game, so the events are instead taken in smaller shares after a failure.
        """
        for shares in _SHARES_TO_TRY:
            try:
                for share in range(shares):
                    wanted = f"hash(time, id, log_offset) % {shares} = {share}" if shares > 1 else "true"
                    query = self._measuring_sql(f"(FROM {events} WHERE {wanted})", inner=inner)
                    target = "INSERT INTO measured" if share else "CREATE OR REPLACE TEMP TABLE measured AS"
                    self.layout.compiler.execute(db, f"{target} {query}")
                return
            except OutOfMemoryException:
                if shares == _SHARES_TO_TRY[-1]:
                    raise

    def _measuring_sql(self, events: str, *, inner: bool) -> str:
        """Return the query that gives `measured`, with one row for each event and each inner event."""
        layout = self.layout
        width = max(self._game.sessions.gap, 1)
        # `event` tells events apart where that matters: each summary is a part.
        source = f"""(
            SELECT *, CASE WHEN kind = {SUMMARY} THEN uuid() END AS event
            FROM (SELECT * REPLACE (epoch_us(time) AS time), {layout.kind_sql(self._game)} AS kind FROM {events})
        )"""
        return f"""
            SELECT
                coalesce(player_key, guest_key) AS key,
                CASE WHEN player_key IS NULL THEN twin_key END AS twin_key,
                coalesce(player_key, twin_key) AS sender,
                CASE kind
                    WHEN {STRETCH} THEN time - time % {STEP} % {width}
                    WHEN {LINKS} THEN time - time % {STEP}
                    ELSE time
                END AS slot,
                kind, time, name, event, is_inner, {layout.measures_sql()}
            FROM ({layout.rows_sql(source, inner=inner)})
        """

    def _stretches_sql(self, source: str, first_time: str, last_time: str) -> str:
        """Return the steps that give `stretches`, with a row for each slot of the source and its stretch's number."""
        longest_break = f"CASE kind WHEN {STRETCH} THEN {self._game.sessions.gap} WHEN {LINKS} THEN {DAY} ELSE 0 END"
        return f"""
            slots AS (
                SELECT sender, kind, slot, min({first_time}) AS slot_start, max({last_time}) AS slot_end,
                    {day_sql("slot", self._game.timezone)} AS day
                FROM {source} GROUP BY sender, kind, slot
            ), breaks AS (
                SELECT *,
                    slot_start - max(slot_end) OVER (in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                        > {longest_break} AS follows_break,
                    lead(slot) OVER in_order // {HOUR} IS DISTINCT FROM slot // {HOUR} AS ends_hour
                FROM slots WINDOW in_order AS (PARTITION BY sender, kind, day ORDER BY slot)
            ), stretches AS (
                SELECT sender, kind, slot, day, CASE WHEN ends_hour THEN slot_end END AS hour_end,
                    count(CASE WHEN follows_break THEN 1 END) OVER (in_order ROWS UNBOUNDED PRECEDING) AS stretch
                FROM breaks WINDOW in_order AS (PARTITION BY sender, kind, day ORDER BY slot)
            )"""

    def _grouping_sql(self) -> str:
        """Return the query that gives one row for each part of `measured`. Its parameters come from `_hashes`."""
        layout = self.layout
        steps = [
            self._stretches_sql("measured", "time", "time"),
            """name_codes AS (
                SELECT unnest(from_json($names, '["VARCHAR"]')) AS name,
                    unnest(from_json($bits, '["BIGINT"]')) AS name_bit,
                    unnest(from_json($codes, '["INTEGER"]')) AS name_code
            )""",
        ]
        joins = ["JOIN stretches USING (sender, kind, slot)", "LEFT JOIN name_codes USING (name)"]
        for place, text in enumerate(layout.hashed):
            steps.append(f"""hashes_{place} AS (
                SELECT unnest(from_json($texts_{place}, '["VARCHAR"]')) AS {text},
                    unnest(from_json($hashes_{place}, '["BIGINT"]')) AS hash_{place}
            )""")
            joins.append(f"LEFT JOIN hashes_{place} USING ({text})")
        if layout.quoted:
            steps.append(f"""quotes AS (
                SELECT unnest(from_json($quoted, '["VARCHAR"]')) AS {layout.quoted},
                    unnest(from_json($written, '["DOUBLE"]')) AS written,
                    unnest(from_json($currencies, '["VARCHAR"]')) AS quoted_currency,
                    unnest(from_json($factors, '["DOUBLE"]')) AS factor,
                    unnest(from_json($refunds, '["BOOLEAN"]')) AS names_a_refund
            )""")
            joins.append(f"LEFT JOIN quotes USING ({layout.quoted})")
        steps.append(f"joined AS (FROM measured {' '.join(joins)})")
        summary = f", CASE WHEN kind = {SUMMARY} THEN event END" if self._game.by_summaries else ""
        return f"""
            WITH {", ".join(steps)}
            SELECT key, twin_key, kind, day, {", ".join(column.of_events for column in layout.columns.values())}
            FROM joined GROUP BY key, twin_key, kind, day, stretch {summary}
        """

    def _hashes(self, db: DuckDBPyConnection) -> dict[str, str]:
        """Hash the distinct names and values of `measured` as the worker does, since DuckDB lacks that hash.

        Amounts that are text, and currencies, are read here too. Each list goes back as JSON text, which DuckDB
        reads much faster than a Python list.
        """

        def distinct(column: str) -> list[str]:
            found = db.execute(f"SELECT DISTINCT {column} FROM measured WHERE {column} IS NOT NULL").fetchall()
            return [text for (text,) in found]

        names = distinct("name")
        codes = [name_codes(name) for name in names]
        lists: dict[str, list[Any]] = {
            "names": names,
            "bits": [bit for bit, _ in codes],
            "codes": [code for _, code in codes],
        }
        for place, column in enumerate(self.layout.hashed):
            texts = distinct(column)
            hashes = map(value_hash, json.loads(f"[{','.join(texts)}]"))
            lists[f"texts_{place}"] = texts
            lists[f"hashes_{place}"] = [int.from_bytes(hashed) if hashed else None for hashed in hashes]
        if self._valuation and self.layout.quoted:
            lists["quoted"] = distinct(self.layout.quoted)
            payments = json.loads(f"[{','.join(lists['quoted'])}]")
            quotes = [self._valuation.quote(text, currency) for text, currency, _ in payments]
            lists["written"] = [quote.written for quote in quotes]
            lists["currencies"] = [quote.currency for quote in quotes]
            lists["factors"] = [quote.factor for quote in quotes]
            lists["refunds"] = [names_a_refund(name) for _, _, name in payments]
        return {name: json.dumps(values) for name, values in lists.items()}


def _in_share(key: str, chosen: _Slice) -> str:
    return f"{key} % {chosen.shares} = {chosen.share}" if chosen.shares > 1 else "true"
