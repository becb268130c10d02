"""Keeps the table `session_parts` in step with `events`.

Each definition has its own table, which records the last batch and the last erasure that it covers. Whatever has
happened since is computed from `events`: for good by `update_parts`, and on the fly by `open_history`. So a reading is
never stale, and the table only makes it fast.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from consumers.archive import Archive, Conflict, Progress, Reading, Table
from consumers.history.baseline import find_baseline
from consumers.history.days import day_sql
from consumers.history.parts import PartBuilder
from consumers.history.views import History
from consumers.players.days import day_of
from consumers.players.rules import Rules
from consumers.runtime.wall_clock import now
from schemas.errors import OnemoreError
from schemas.game import Game
from schemas.play import LIST_VERSION
from schemas.times import DAY

_PREFIX = "session_parts_"
_LAYOUT = 3
"""Raise this whenever a part's columns change in meaning. Every table is then computed afresh."""
_PERIOD_DAYS = 32
"""The table is partitioned by periods of this many days, so that an erasure or a merge rewrites only some files."""
_READINGS = 10
ABANDONED_AFTER = DAY
FEWEST_FRAGMENTS = 2_000
"""A period's parts are merged when later batches have added this many to its days, and a quarter of its size."""


@contextmanager
def open_history(archive: Archive, game: Game, *, only_keys: Sequence[int] = ()) -> Iterator[History]:
    """Give the latest version of the archive as views under this definition. It writes nothing to the archive.

    With `only_keys`, the views of parts hold only what was sent under those keys, which is far quicker to open.
    """
    rules = Rules(game)
    builder = PartBuilder(rules)
    table = archive.find_table(_table_name(game, archive.progress()))
    with _read_parts(archive, table, builder, game) as parts:
        columns = ", ".join(builder.schema)
        sources = [f"SELECT {columns} FROM stored_parts WHERE NOT ({parts.stale})"] if parts.has_table else []
        if parts.is_behind or not sources:
            parts.compute_fresh()
            sources.append("FROM fresh_parts")
        sent_parts = " UNION ALL ".join(sources)
        if baseline := find_baseline(archive, parts.reading.progress, game):
            baseline.attach(parts.reading)
            sent_parts = f"({sent_parts}) UNION ALL BY NAME ({baseline.parts_sql(builder.schema)})"
        if listed := ", ".join(f"{key:d}" for key in only_keys):
            sent_parts = f"FROM ({sent_parts}) WHERE key IN ({listed}) OR twin_key IN ({listed})"
        yield History(parts.reading, rules, builder, sent_parts, baseline)


def update_parts(archive: Archive, game: Game) -> bool:
    """Bring this definition's table up to date in one commit, and say whether it was behind.

    It is cheap when nothing has changed. Call it soon after an erasure, because only this removes the player's parts
    from the files. It also drops the tables of definitions that are no longer in use.
    """
    builder, name = PartBuilder(Rules(game)), _table_name(game, archive.progress())
    _drop_abandoned(archive, name)
    schema = builder.schema | {"period": "INTEGER", "batch": "BIGINT"}
    # With each player's parts side by side, grouping by player takes a third of the time.
    table = archive.table(name, schema, partition_by=("period",), order_by="key, first_time")
    covered = table.transactions()
    if (covered.get("batch", 0), covered.get("erasure", 0)) == (archive.progress().batch, archive.last_erasure()):
        return False
    while True:
        try:
            with _read_parts(archive, table, builder, game) as parts:
                if parts.is_behind and parts.has_table:
                    parts.store(table)
                return True
        except Conflict:
            continue  # Another process has stored some of the same parts. What is left may be nothing.


class _Parts:
    """The stored parts of one reading, and what they lack."""

    def __init__(self, reading: Reading, table: Table | None, builder: PartBuilder, game: Game) -> None:
        self.reading = reading
        self.has_table = table is not None
        self._builder = builder
        self._zone = game.timezone
        stored = reading.attach(table, "stored_parts") if table else {}
        self._covered = {"batch": stored.get("batch", 0), "erasure": stored.get("erasure", 0)}
        self._latest = {"batch": reading.progress.batch, "erasure": reading.last_erasure}
        self.is_behind = self._covered != self._latest
        self.is_ahead = any(self._covered[mark] > self._latest[mark] for mark in self._latest)
        self._removed = [span for span in reading.progress.removals if 0 < self._covered["batch"] < span.batch]
        self._has_new_erasures = self._covered["batch"] > 0 and self._latest["erasure"] > self._covered["erasure"]
        self.stale = self._outdated("coalesce(twin_key, key)", "day")
        """The condition that a stored part holds events which have since been erased or removed."""

    def compute_fresh(self) -> None:
        """Fill `fresh_parts` from the events that no stored part holds, once the stale ones are left out."""
        db, batch = self.reading.db, self._covered["batch"]
        self._builder.create_table(db, "fresh_parts")
        if not self.reading.progress.batch:
            return
        in_baseline = self.reading.progress.baseline or 0
        self.reading.attach_events("new_events", after_batch=max(batch, in_baseline))
        source = "new_events"
        if span := self._span_to_recompute():
            outdated = self._outdated("coalesce(player_key, twin_key)", day_sql("epoch_us(time)", self._zone))
            source = f"""(
                FROM new_events UNION ALL FROM events
                WHERE batch > {in_baseline} AND batch <= {batch}
                    AND time BETWEEN make_timestamptz({span[0]}) AND make_timestamptz({span[1]})
                    AND ({outdated})
            )"""
        self._builder.add_events(db, "fresh_parts", source)

    def store(self, table: Table) -> None:
        """Commit the fresh parts in place of the stale ones, and merge the days that have become fragmented."""
        db, builder, columns = self.reading.db, self._builder, ", ".join(self._builder.schema)
        self.compute_fresh()
        removed = self.stale
        if days := self._fragmented_days():
            chosen = f"day IN ({', '.join(map(str, days))})"
            db.execute(f"""
                CREATE TEMP TABLE fragments AS
                SELECT {columns} FROM stored_parts WHERE {chosen} AND NOT ({self.stale})
                UNION ALL FROM fresh_parts WHERE {chosen}
            """)
            db.execute(f"DELETE FROM fresh_parts WHERE {chosen}")
            builder.add_merged(db, "fresh_parts", "fragments")
            removed = f"{chosen} OR {self.stale}"
        db.execute(f"""
            CREATE TEMP VIEW added_parts AS
            SELECT *, day // {_PERIOD_DAYS} AS period, {self._latest["batch"]} AS batch FROM fresh_parts
        """)
        where = None if removed == "false" else removed
        table.replace(db, "added_parts", where, transactions=self._latest, expect=self._covered)

    def _outdated(self, sender: str, day: str) -> str:
        """Return the condition that a part or an event, with these columns, must be computed again."""
        # A day is added on each side, since two days overlap where clocks go back at midnight.
        conditions = [
            f"{day} BETWEEN {day_of(span.first, self._zone) - 1} AND {day_of(span.last, self._zone) + 1}"
            for span in self._removed
        ]
        if self._has_new_erasures:
            erased = f"SELECT erasures.key FROM erasures WHERE sequence > {self._covered['erasure']}"
            conditions.append(f"{sender} IN ({erased})")
        return " OR ".join(conditions) or "false"

    def _span_to_recompute(self) -> tuple[int, int] | None:
        """Return the times between which stale parts may have events left. An erasure usually leaves none."""
        times = [time for span in self._removed for time in (span.first - 3 * DAY, span.last + 3 * DAY)]
        if self._has_new_erasures:
            [spared] = self.reading.db.execute(f"""
                SELECT min(first_time), max(last_time) FROM stored_parts AS part
                WHERE ({self.stale}) AND NOT EXISTS (
                    FROM erasures
                    WHERE erasures.key = coalesce(part.twin_key, part.key) AND erasures.time >= part.last_time
                        AND NOT (erasures.guest AND part.is_account)
                )
            """).fetchall()
            times += filter(None, spared)
        return (min(times), max(times)) if times else None

    def _fragmented_days(self) -> list[int]:
        """Return the days whose parts come from several batches, in the periods where a merge is worth a rewrite."""
        if not self._covered["batch"]:
            return []
        found = self.reading.db.execute(f"""
            WITH batches AS (
                SELECT day, batch, count(*) AS parts FROM stored_parts GROUP BY day, batch
            ), days AS (
                SELECT day, sum(parts) AS parts, sum(parts) - max(parts) AS fragments FROM batches GROUP BY day
            )
            SELECT day FROM days
            WINDOW period AS (PARTITION BY day // {_PERIOD_DAYS})
            QUALIFY fragments > 0
                AND sum(fragments) OVER period >= greatest({FEWEST_FRAGMENTS}, sum(parts) OVER period / 4)
        """).fetchall()
        return [day for (day,) in found]


@contextmanager
def _read_parts(archive: Archive, table: Table | None, builder: PartBuilder, game: Game) -> Iterator[_Parts]:
    """Open a reading of `events` that is at least as new as the table, which may be updated in between."""
    for _ in range(_READINGS):
        with archive.read() as reading:
            # An import may have replaced the baseline since the table was chosen.
            is_current = table is not None and table.name == _table_name(game, reading.progress)
            parts = _Parts(reading, table if is_current else None, builder, game)
            if not parts.is_ahead:
                yield parts
                return
    raise OnemoreError(
        f"The table {table and table.name} at {archive.location} covers events that the archive does not have. Its "
        "folders were probably copied at different times. Stop Onemore and delete that table's folder, and it will be "
        "computed again."
    )


def _drop_abandoned(archive: Archive, own: str) -> None:
    """Drop the other definitions' tables that may hold an erased player, or that nobody has written for a while.

    They are not dropped at once, because the old definition is still being served while a new one is rebuilt.
    """
    for name in archive.table_names(_PREFIX):
        if name != own and (table := archive.find_table(name)):
            written = max((file.written for file in table.snapshot().files), default=0)
            if table.transactions().get("erasure", 0) < archive.last_erasure() or written < now() - ABANDONED_AFTER:
                archive.drop_table(name)


def _table_name(game: Game, progress: Progress) -> str:
    """Return the name of the table of session parts.

    Parts on top of a baseline lack the events that it covers, so they have a table of their own.
    """
    suffix = "" if progress.baseline is None else "_after_baseline"
    return f"{_PREFIX}{_LAYOUT}_{LIST_VERSION}_{game.fingerprint()}{suffix}"
