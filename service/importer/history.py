"""Reads history from files, in three steps.

1. `files` opens folders, archives and compression.
2. `delimited`, `documents` and `parquet` split each file into a table of cells.
3. `events` and `exports` turn the table's columns into events, which `staging` shows to DuckDB.

Every file is read to its end, and every row is checked, before anything is stored.
"""

import json
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from consumers.archive.engine import connect, scratch_path
from schemas import limits
from schemas.columns import Columns
from schemas.errors import BadInput, OnemoreError, Rejected
from schemas.game import Game
from schemas.imports import RejectedRow
from schemas.times import DAY, MINUTE, SECOND
from schemas.vendors.messages import Call
from service.importer.delimited import delimited_table, workbook_tables
from service.importer.documents import json_table
from service.importer.events import EventConverter
from service.importer.exports import ExportConverter
from service.importer.files import BinaryFile, TextFile, open_files, partition_of, settings_for
from service.importer.lookup import lookup
from service.importer.naming import default_names
from service.importer.parquet import delta_table, parquet_table
from service.importer.staging import Converted, Staging, staged_call
from service.importer.tables import BadRow, Table, fold
from service.importer.traits import TraitsConverter
from service.importer.vendors import VENDORS

_ENOUGH_EVENTS = 20
_NAMES_COMPARED = 5_000
_BLOCK_EVENTS = 1_000

# One row for each event, with a number for its player. A guest belongs to the first account that it is seen with,
# unless it has guests itself. An account never becomes a guest.
_PLAY = f"""
    CREATE TEMP VIEW play AS
    WITH claims AS (SELECT guest, sender, min(time) AS time FROM file_rows WHERE guest IS NOT NULL GROUP BY ALL),
    links AS (SELECT guest, arg_min(sender, time) AS account FROM claims GROUP BY guest),
    chains AS (SELECT DISTINCT sender AS guest FROM claims)
    SELECT hash(CASE
            WHEN role = 'account' OR (role = 'unknown' AND chains.guest IS NOT NULL) THEN sender
            ELSE coalesce(account, sender)
        END) AS player,
        name, type, play, time, time - round(coalesce(duration, 0) * {SECOND})::BIGINT AS start
    FROM file_rows LEFT JOIN links ON sender = links.guest LEFT JOIN chains ON sender = chains.guest
    WHERE type IN ('event', 'session')"""

_PLAYERS = """
    SELECT count(*), coalesce(max(events), 0) FROM (
        SELECT count(*) AS events FROM play WHERE play.play AND NOT list_contains($ignored::TEXT[], name)
        GROUP BY player
    )"""

_SESSIONS_BY_GAPS = """
    WITH events AS (
        SELECT start, max(time) OVER (
            PARTITION BY player ORDER BY start ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
        ) AS played_until
        FROM play WHERE play.play AND NOT list_contains($ignored::TEXT[], name)
    )
    SELECT count(*) FROM events WHERE played_until IS NULL OR start > played_until + $gap"""

_SESSIONS_BY_SUMMARIES = """
    SELECT count(*) FROM play
    WHERE play.play AND NOT list_contains($ignored::TEXT[], name)
        AND (type = 'session' OR list_contains($names::TEXT[], name))"""


class EventDay(NamedTuple):
    """A UTC day that has events: the times of its first and last, and their number."""

    first: int
    last: int
    events: int


class File(NamedTuple):
    """A file that has rows, with the settings that it was read with, whether they were found or given."""

    name: str
    settings: Columns
    columns: list[str]
    traits: bool = False
    is_export: bool = False
    is_numbered: bool = False
    """Whether its ids only count its rows."""


@dataclass
class History:
    """What the files hold. Every row is an event, traits, a link, rejected or skipped.

    The rows are in the views `staged` and `file_rows` of `db`, which `Staging` describes. Copies of an event are all
    counted here, and are dropped only by the archive.
    """

    db: duckdb.DuckDBPyConnection
    game: Game
    folder: Path
    """A temporary folder, which lasts as long as the history is open."""
    events: int = 0
    traits: int = 0
    links: int = 0
    skipped: int = 0
    """The rows that are dated after `until`, and a vendor's own records."""
    rejected_by_reason: Counter[str] = field(default_factory=Counter)
    players: int = 0
    """The players with an event of play, where an account and its guests are one."""
    days: list[EventDay] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    files: list[File] = field(default_factory=list)

    @property
    def rejected(self) -> int:
        return self.rejected_by_reason.total()

    @property
    def size(self) -> int:
        """Return the number of rows that can be stored."""
        return self.events + self.traits + self.links

    @property
    def rows(self) -> int:
        return self.size + self.rejected + self.skipped

    @cached_property
    def not_play(self) -> dict[str, int]:
        """Return the number of events that are not play, by name, from the commonest down."""
        query = "SELECT name, play, count(*) FROM parts WHERE name IS NOT NULL GROUP BY ALL ORDER BY name"
        counts = Counter[str]()
        for name, is_play, events in self.db.execute(query).fetchall():
            if not (is_play and self.game.is_play(name)):
                counts[name] += events
        return dict(counts.most_common())

    @cached_property
    def sessions(self) -> int:
        game, ignored = self.game, [name for name in self.not_play if not self.game.is_play(name)]
        if game.by_summaries:
            self.db.execute(_SESSIONS_BY_SUMMARIES, {"ignored": ignored, "names": list(game.sessions.events)})
        else:
            self.db.execute(_SESSIONS_BY_GAPS, {"ignored": ignored, "gap": game.sessions.gap})
        [(sessions,)] = self.db.fetchall()
        return int(sessions)

    def rejections(self) -> Iterator[RejectedRow]:
        """Yield the rejected rows in the order in which they were rejected."""
        if (self.folder / "rejected").exists():
            with (self.folder / "rejected").open(encoding="utf-8") as file:
                yield from (RejectedRow(*json.loads(line)) for line in file)

    def list_rejected(self, rows: Iterable[RejectedRow]) -> None:
        """Add rows to those that `rejections` yields."""
        with (self.folder / "rejected").open("a", encoding="utf-8") as file:
            for row in rows:
                row = row._replace(text=row.text[: limits.REJECTION_CHARACTERS])
                file.write(json.dumps(row, ensure_ascii=False).encode(errors="replace").decode() + "\n")


@contextmanager
def read_history(
    paths: Sequence[Path],
    game: Game,
    now: int,
    *,
    until: int | None = None,
    traits: Sequence[Path] = (),
    progress: Callable[[int], None] | None = None,
) -> Iterator[History]:
    """Read files of events, and files of `traits`. Raises BadInput on entry if any of them cannot be read.

    Rows that are dated after `until` are skipped. `progress` is told the number of rows that have been read so far.
    """
    with _reading(game, now, progress) as reader:
        with reader.using_scratch():
            for table in reader.tables(paths):
                reader.read_events(table, until)
            for table in reader.tables(traits):
                reader.read_traits(table)
            if not reader.history.rows:
                names = _listed(list(map(str, [*paths, *traits])))
                raise BadInput(f"There are no rows of data in {names}. Check the export.")
            reader.finish()
        yield reader.history


@contextmanager
def history_of(events: Iterable[dict[str, Any]], game: Game, now: int) -> Iterator[History]:
    """Check events in the form in which they are sent, and hold them as history. A row's line is its number."""
    with _reading(game, now, None) as reader:
        with reader.using_scratch():
            reader.keep(File("events", Columns(), []), _converted_events(events, now))
            reader.finish()
        yield reader.history


def tables_in(
    file: TextFile | BinaryFile, settings_of: Callable[[str], Columns], note_on: Callable[[str, str], None]
) -> Iterator[Table]:
    """Split a file into its tables. Both functions take the name of the file, or of a sheet in it."""
    settings, note = settings_of(file.name), partial(note_on, file.name)
    tables: Iterable[Table]
    if isinstance(file, TextFile):
        text = partial(file.pieces, settings.encoding, note)
        tables = [json_table(text, file.name, settings, note) or delimited_table(text, file.name, settings, note)]
    elif file.format == "workbook":
        tables = workbook_tables(file.path, file.name, settings_of, note_on)
    else:
        tables = [(delta_table if file.format == "delta" else parquet_table)(file.path, file.name, settings, note)]
    return (table.in_partition(partition_of(table.name)) for table in tables)


@contextmanager
def _reading(game: Game, now: int, progress: Callable[[int], None] | None) -> Iterator["_Reader"]:
    folder = scratch_path()
    folder.mkdir()
    try:
        with connect() as db:
            yield _Reader(History(db, game, folder), now, progress or (lambda _: None))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class _Reader:
    """Fills a history, one table after another."""

    def __init__(self, history: History, now: int, progress: Callable[[int], None]) -> None:
        self.history = history
        self._now, self._progress = now, progress
        self._staging = Staging(history.db, history.folder)
        self._files_by_note: dict[str, dict[str, None]] = {}

    @contextmanager
    def using_scratch(self) -> Iterator[None]:
        try:
            yield
        except (OSError, duckdb.IOException, duckdb.OutOfMemoryException) as error:
            where, cause = self.history.folder.parents[1], str(error).splitlines()[0]
            raise OnemoreError(f"Cannot keep the rows in {where} ({cause}). Set TMPDIR to a larger disk.") from None

    def tables(self, paths: Sequence[Path]) -> Iterator[Table]:
        for file in open_files(paths, self.history.folder):
            yield from tables_in(file, partial(settings_for, game=self.history.game), self._note)

    def read_events(self, table: Table, until: int | None) -> None:
        if not table.sample:
            return self._read_nothing(table)
        # `[columns]` is for the files that have those columns. An export or Onemore's own JSON beside them needs none.
        game, settings = self.history.game, table.settings
        has_player = not settings.player_id or any(lookup(table, name) for name in settings.player_id)
        is_for_others = not (has_player and all(lookup(table, name) for name in settings.time))
        if vendor := next((vendor for vendor in VENDORS if vendor.recognises(table)), None):
            export = ExportConverter(table, vendor, Columns() if is_for_others else settings, game, self._now, until)
            return self._read(table, export, export.convert(self.history.db))
        is_own_json = not table.has_header and {"player_id", "name", "time"} <= set(table.columns)
        if settings.player_id and is_for_others and is_own_json:
            settings = Columns()
        converter = EventConverter(table, settings, game, self._now, until)
        return self._read(table, converter, converter.convert())

    def read_traits(self, table: Table) -> None:
        if not table.sample:
            return self._read_nothing(table)
        converter = TraitsConverter(table, self.history.game, self._now)
        return self._read(table, converter, converter.convert())

    def _read(
        self, table: Table, converter: EventConverter | ExportConverter | TraitsConverter, blocks: Iterator[Converted]
    ) -> None:
        is_traits, is_export = isinstance(converter, TraitsConverter), isinstance(converter, ExportConverter)
        is_numbered = isinstance(converter, EventConverter) and converter.is_numbered
        file = File(table.name, table.settings, table.columns, is_traits, is_export, is_numbered)
        self.keep(file, blocks)
        self.history.files[-1] = file._replace(settings=converter.settings())
        for text in converter.notes():
            table.note(text)

    def _read_nothing(self, table: Table) -> None:
        """Account for a table in which no row could be split into cells."""
        before = self.history.rows
        for block in table.blocks():
            self._reject(table.name, block.bad_rows)
        if self.history.rows == before:
            table.note("There are no rows of data.")

    def keep(self, file: File, blocks: Iterator[Converted]) -> None:
        history, types = self.history, self._staging.types
        for block in blocks:
            self._staging.add(len(history.files), block.columns)
            self._reject(file.name, block.bad_rows)
            history.skipped += block.skipped
            history.events = types["event"] + types["session"]
            history.traits, history.links = types["traits"], types["link"]
            self._progress(history.rows)
        history.files.append(file)

    def _reject(self, name: str, rows: Sequence[BadRow]) -> None:
        if rows:
            ordered = sorted(rows, key=attrgetter("line"))
            self.history.rejected_by_reason.update(row.reason.code for row in rows)
            self.history.list_rejected(
                RejectedRow(name, line, why.code, why.message, text) for line, why, text in ordered
            )

    def _note(self, name: str, text: str) -> None:
        self._files_by_note.setdefault(text, {})[name] = None

    def _name_files(self) -> dict[int, str]:
        """Call the rows of tables that have no name column after their files, where there are several tables."""
        files = self.history.files
        numbers = [number for number, file in enumerate(files) if not file.traits]
        tables = [files[number] for number in numbers]
        nameless = [
            place
            for place, file in enumerate(tables)
            if file.columns and not (file.is_export or file.settings.name or file.settings.event)
        ]
        found = default_names([(file.name, file.columns) for file in tables], nameless, self.history.game)
        names = {numbers[place]: name for place, name in found.items()}
        for number, name in names.items():
            files[number] = files[number]._replace(settings=files[number].settings.model_copy(update={"event": name}))
            self._note(
                files[number].name,
                f'No column names the events, so they are called "{name}". To keep that name when this table is '
                f'imported by itself, set event = "{name}" for it under [files].',
            )
        return names

    def finish(self) -> None:
        history, db = self.history, self.history.db
        self._staging.finish(self._now, self._name_files())
        db.execute(_PLAY)
        days = db.execute(f"SELECT min(time), max(time), count(*) FROM play GROUP BY time // {DAY} ORDER BY 1")
        history.days = [EventDay(*day) for day in days.fetchall()]
        listed = [name for name in history.not_play if not history.game.is_play(name)]
        [(history.players, most_events)] = db.execute(_PLAYERS, {"ignored": listed}).fetchall()
        history.notes = [f"{_listed(list(names))}: {text}" for text, names in self._files_by_note.items()]
        history.notes += [*_names_almost_alike(db), *_ids_in_two_spellings(db), *_oddities(history, most_events)]


def _converted_events(events: Iterable[dict[str, Any]], now: int) -> Iterator[Converted]:
    numbered = enumerate(events, 1)
    while taken := list(islice(numbered, _BLOCK_EVENTS)):
        rows, bad_rows = [], []
        for line, event in taken:
            try:
                rows.append(staged_call(Call("event", event), line, now))
            except Rejected as rejected:
                bad_rows.append(BadRow(line, rejected, json.dumps(event, default=str)))
        yield Converted.of(rows, bad_rows)


def _listed(names: list[str]) -> str:
    return ", ".join(names) if len(names) <= 2 else f"{names[0]} and {len(names) - 1:,} more files"


def _names_almost_alike(db: duckdb.DuckDBPyConnection) -> list[str]:
    """Return a note for each group of names that are spelled almost alike.

    Names are matched exactly, so one that was typed another way would quietly miss its rules.
    """
    query = "SELECT DISTINCT name FROM parts WHERE name IS NOT NULL ORDER BY name LIMIT ?"
    alike: dict[str, list[str]] = {}
    for (name,) in db.execute(query, [_NAMES_COMPARED]).fetchall():
        alike.setdefault(fold(name).rstrip("."), []).append(f'"{name}"')
    groups = [" and ".join(group) for group in alike.values() if len(group) > 1]
    return [f"The events {group} are spelled almost alike, and count as different events." for group in groups[:10]]


def _ids_in_two_spellings(db: duckdb.DuckDBPyConnection) -> list[str]:
    query = "SELECT strlen(id) = length(id), count(*), min(id) FROM spellings WHERE is_unusual GROUP BY 1 ORDER BY 1"
    kinds = {True: "UUIDs that also appear in another letter case", False: "in two Unicode forms"}
    return [
        f'{count:,} ids, such as "{example}", are {kinds[is_ascii]}. Each was linked to its other spelling, unless '
        "both have guests of their own. Send each id in one spelling."
        for is_ascii, count, example in db.execute(query).fetchall()
    ]


def _oddities(history: History, most_events: int) -> list[str]:
    """Return warnings of what no game looks like. Each is the usual sign of one wrong column."""
    events, players = history.events - sum(history.not_play.values()), history.players
    if events < _ENOUGH_EVENTS:
        return []
    found = []
    if players >= 0.98 * events:
        found.append(
            "Nearly every player has one event, so nobody seems to return. The player's column may hold the id of a "
            "row or a session: check player_id under [columns]."
        )
    if 2 * most_events > events and (players >= 50 or (players == 1 and events >= 1000)):
        found.append(
            f"One player has {most_events / events:.0%} of the events. That id may be a default, a server's or "
            "the game's own: check player_id under [columns]."
        )
    query = f"SELECT count(DISTINCT time % {DAY} // {MINUTE}) FROM parts WHERE name IS NOT NULL"
    [(minutes_of_day,)] = history.db.execute(query).fetchall()
    if minutes_of_day <= 2:  # Daylight saving makes two times of one.
        found.append(
            "All events are at one time of day, so sessions cannot be told apart within a day. The time's column may "
            "hold only dates, or when rows were loaded: check time under [columns]."
        )
    return [f"Warning: {text}" for text in found]
