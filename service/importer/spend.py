"""Reads tables of what was spent to acquire players, and adds them to the archive.

Files are opened and split into cells as those of events are, so every format and national style is read alike.
"""

import calendar
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from consumers.archive import Archive
from consumers.archive.engine import scratch_path
from consumers.history import History, open_history
from consumers.history.revenue import Revenue
from consumers.history.spend import divided_by, store_spend, values_that_players_have
from consumers.models.analytics.calendar import WEEK, as_date, as_day
from consumers.models.revenue.spend import label_of, plain
from consumers.players.timeline import GameTimeline
from consumers.players.values import is_label
from schemas import limits
from schemas.columns import Columns
from schemas.errors import BadInput, Rejected
from schemas.game import Game
from schemas.imports import RejectedRow
from schemas.money import currency_in_name, currency_of, read_amount
from schemas.play import words
from schemas.revenue import Spend, SpendReport
from schemas.times import DAY
from service.importer.cells import CellReader, property_name
from service.importer.files import open_files, settings_for
from service.importer.history import tables_in
from service.importer.tables import BadRow, Fields, Table
from service.importer.times import TimeReader

if TYPE_CHECKING:
    from consumers.jobs.system import System

# Best first. Two columns that match one entry are an ambiguity.
_DATES = (
    "date",
    "day",
    "(install|cohort|spend|report|segments|start) date|date start|reporting starts",
    r"(week|month)( of| start\w*| begin\w*)?",
    "time|timestamp|datetime",
)
_COSTS = (
    "cost|costs|spend",
    r"((total|ad|media|marketing|ua|daily|metrics) )?(costs?|spend)|(amount )?spent",
    "amount",
)
_UNITS = {"micros": 1e-6, "cents": 0.01}
_NOT_A_LABEL = re.compile(r"\b(notes?|comments?|status|delivery|updated|exported|synced|ends?|stop|date|currency)\b")
_ISO_DAY = re.compile(r"(\d{4})-(\d\d)(?:-(\d\d)(?:[T ].*)?)?")
_EXAMPLES = 5


@dataclass
class SpendFiles:
    """What the tables hold. Each row is in an entry, is rejected, or is a sheet's own total."""

    entries: list[Spend] = field(default_factory=list)
    rows: int = 0
    rejected: list[RejectedRow] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def preview(self) -> SpendReport:
        totals = defaultdict[str, float](float)
        for entry in self.entries:
            totals[entry.currency] += entry.cost
        examples = [f"{row.file}, line {row.line}: {row.message}" for row in self.rejected[:_EXAMPLES]]
        return SpendReport(
            rows=self.rows,
            rejected=len(self.rejected),
            totals={currency: round(total, 2) for currency, total in totals.items()},
            first=as_date(min(entry.day for entry in self.entries)),
            last=as_date(max(entry.day + entry.days - 1 for entry in self.entries)),
            notes=[*self.notes, *examples],
        )


def read_spend_files(paths: Sequence[Path], game: Game) -> SpendFiles:
    """Read every table to its end. Raises BadInput if one cannot be read, or if no row can."""
    found, folder = SpendFiles(), scratch_path()
    folder.mkdir()

    def note(name: str, text: str) -> None:
        text = f"{name}: {text.replace('a player or a time', 'a date or a cost')}"
        found.notes += [text] * (text not in found.notes)

    sources: dict[Spend, tuple[str, float]] = {}
    try:
        for file in open_files(paths, folder):
            for table in tables_in(file, lambda name: _settings(name, game), note):
                for entry in _read_table(table, game, found):
                    name, cost = sources.setdefault(entry._replace(cost=0), (table.name, entry.cost))
                    if cost != entry.cost:
                        raise BadInput(_two_costs(entry, table.name, name, cost))
                    if name != table.name:
                        note(table.name, f"Rows that {name} has too were counted once.")
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    found.entries = [entry._replace(cost=cost) for entry, (_, cost) in sources.items()]
    if not found.entries:
        first = found.rejected[0] if found.rejected else None
        cause = (
            f"Line {first.line}: {first.message}" if first else "It needs a header, and rows with a date and a cost."
        )
        raise BadInput(f"No spend could be read from {', '.join(map(str, paths))}. {cause}")
    return found


def import_spend(system: "System", found: SpendFiles) -> SpendReport:
    """Add spend to a store. No player or model depends on it, so nothing is rebuilt."""
    from consumers.store.totals import read_totals

    store = system.namespace.current()
    timeline = read_totals(store).archived_timeline(store.game)
    with open_history(system.archive, store.game) as history:
        return add_spend(system.archive, history, timeline, found)


def add_spend(archive: Archive, history: History, timeline: GameTimeline, found: SpendFiles) -> SpendReport:
    """Store the entries, and say which of all the stored spend matches no players. Raises BadInput."""
    names = divided_by(history, found.entries)
    known: dict[tuple[str, str], bool] = {}

    def is_stray(entry: Spend) -> bool:
        labels = [(name, label) for name in names if (label := label_of(entry, name)) is not None]
        for name, label in labels:
            if (name, label) not in known:
                known[name, label] = bool(values_that_players_have(history, [entry], name))
        return not all(known[pair] for pair in labels)

    merged, report = store_spend(archive, found.entries, is_stray), found.preview()
    notes = list(report.notes)
    if merged.replaced:
        notes.append(
            f"{len(merged.replaced):,} stored entries of spend, of {sum(each.cost for each in merged.replaced):,.2f} "
            "in all, were replaced, because the new rows are for the same days and labels. To keep two budgets for one "
            "day, tell them apart by a column such as `channel`."
        )
    columns = {name for entry in found.entries for name, _ in entry.labels}
    if unknown := sorted(name for name in columns if plain(name) not in map(plain, names)):
        segments = ", ".join(history.game.segments) or "none"
        notes.append(
            f"No segment or property of the players is named {' or '.join(unknown)}, so spend cannot be split by that. "
            f"It still counts in the totals. Name the column after a segment (the definition has: {segments})."
        )
    if not history.game.value:
        notes.append("The spend is kept, but it is in no answer until the definition has a `[value]`.")
    changes = {
        "added": len(found.entries) - merged.duplicate,
        "duplicate": merged.duplicate,
        "replaced": len(merged.replaced),
        "unmatched": Revenue(history, timeline).unmatched_spend(),
    }
    return report.model_copy(update=changes | {"notes": notes})


def _settings(name: str, game: Game) -> Columns:
    """Take from `[columns]` and `[files]` only how text is written. The names lead the search for the header row."""
    given, own = settings_for(name, game), settings_for(name, game.model_copy(update={"columns": Columns()}))
    order = given.time_format if given.time_format in ("day-first", "month-first") else None
    costs = ("cost", "costs", "spend", "spent", "amount", "amount_spent", "cost_micros", "total_cost", "ad_spend")
    return Columns(
        player_id=(*costs, *(f"{each}_{code}" for each in costs[:4] for code in ("usd", "eur"))),
        time=("date", "day", "week", "month", *own.time),
        time_format=own.time_format or order,
        encoding=given.encoding,
        decimal=given.decimal,
    )


def _two_costs(entry: Spend, name: str, other_name: str, other_cost: float) -> str:
    labels = "".join(f", {column} {value}" for column, value in entry.labels)
    return (
        f"For {as_date(entry.day)}{labels}, {other_name} has a cost of {other_cost:,.2f} and {name} has "
        f"{entry.cost:,.2f}. If both were spent, tell them apart by a column such as `channel`. If one corrects the "
        "other, import it afterwards by itself."
    )


def _read_table(table: Table, game: Game, found: SpendFiles) -> Iterator[Spend]:
    """Yield one table's entries. Rows with the same day, labels and currency are added up."""
    reader = _RowReader(table, game) if table.sample else None
    costs, rows = defaultdict[Spend, float](float), Counter[str]()
    for block in table.blocks():
        bad_rows: list[BadRow] = list(block.bad_rows)
        found.rows += len(block.lines) + len(block.bad_rows)
        if found.rows > limits.SPEND_ROWS:
            raise BadInput(
                f"{table.name}: tables of spend may have {limits.SPEND_ROWS:,} rows. Sum them by day and channel."
            )
        for row, record in enumerate(block.records()) if reader else ():
            try:
                if reader and (entry := reader.read(record)):
                    costs[entry._replace(cost=0)] += entry.cost
                    rows[repr(record)] += bool(entry.cost)
            except Rejected as reason:
                bad_rows.append(block.reject(row, reason))
        found.rejected += [RejectedRow(table.name, line, why.code, why.message, text) for line, why, text in bad_rows]
    if repeats := sum(count - 1 for count in rows.values() if count):
        table.note(f"{repeats:,} rows repeat another exactly, and were added to it. Remove them if they are copies.")
    if not reader:
        return
    length = reader.period_length(sorted({entry.day for entry in costs}))
    for entry, cost in costs.items():
        yield entry._replace(days=length(entry.day), cost=round(cost, 6))


class _RowReader:
    """Finds the roles of a table's columns, and reads its rows."""

    def __init__(self, table: Table, game: Game) -> None:
        self._table, self._cells = table, CellReader(table)
        self._game_currency = game.value.currency if game.value else None
        named = [re.escape(words(name)) for name in table.settings.time[4:]]
        self._date = _column(table, [*named, *_DATES], "date")
        self._cost = _column(table, _COSTS, "cost")
        self._scale = next((scale for unit, scale in _UNITS.items() if unit in words(self._cost).split()), 1.0)
        self._currency = next((name for name in table.columns if "currency" in words(name).split()), None)
        self._named_currency = _currency_in(self._cost)
        segments = {plain(name): name for name in game.segments}
        self._labels = {
            column: segments.get(plain(column), property_name(column))
            for column in table.columns
            if column not in ("", self._date, self._cost) and (plain(column) in segments or self._is_label(column))
        }
        settings = table.settings
        if not settings.time_format and re.fullmatch(r"\d{5}", str(table.sample[0].get(self._date)).strip()):
            settings = settings.model_copy(update={"time_format": "excel"})
        self._times = TimeReader(settings, table.name, lambda: (each.get(self._date) for each in table.records()))
        self._has_months = False

    def read(self, record: Fields) -> Spend | None:
        """Return a row's entry, or None for a row that sums up the others. Raises Rejected."""
        when = _text(record.get(self._date))
        labels = {name: _text(record.get(column))[: limits.SEGMENT_CHARACTERS] for column, name in self._labels.items()}
        if any(re.fullmatch(r"(grand |sub ?)?totals?(:.*)?", text.lower()) for text in (when, *labels.values())):
            self._table.note("Rows of totals were left out.")
            return None
        day = self._day(record.get(self._date), when)
        cost, currencies = self._amount(record.get(self._cost))
        stated = currency_of(record.get(self._currency)) if self._currency else ()
        # A sign such as $ stands for several currencies. The column decides among them, and then the game's own.
        choices = currencies or stated or (self._named_currency or "",)
        preferred = (*stated[:1], self._named_currency, self._game_currency)
        currency = next((each for each in preferred if each in choices), None) or choices[0]
        return Spend(day, 1, tuple(sorted(labels.items())), currency, cost * self._scale)

    def period_length(self, days: list[int]) -> Callable[[int], int]:
        """Return a function that gives the days which a row of each date stands for."""
        name, steps = words(self._date), {later - earlier for earlier, later in pairwise(days)}
        is_monthly = all(as_date(day).day == 1 for day in days) and (len(days) > 1 or "month" in name)
        if self._has_months or is_monthly:
            self._table.note(
                "Each row was read as the cost of a month, and is shared among the players who began in it."
            )
            return lambda day: calendar.monthrange(as_date(day).year, as_date(day).month)[1]
        if all(step % WEEK == 0 for step in steps) and ("week" in name or (len(days) > 2 and WEEK in steps)):
            self._table.note("Each row was read as the cost of the week that begins on its date.")
            return lambda _: WEEK
        return lambda _: 1

    def _day(self, cell: Any, text: str) -> int:
        """Read a row's day.

        A date is taken as it is written, in any zone, since a network reports by the days of its account.
        """
        try:
            if written := _ISO_DAY.fullmatch(text):
                self._has_months |= not written[3]
                day = as_day(date(int(written[1]), int(written[2]), int(written[3] or 1)))
            else:
                day = self._times.read(cell) // DAY
        except (ValueError, OverflowError):
            day = 0
        if not date(2000, 1, 1) <= as_date(min(max(day, 0), 10**5)) < date(2100, 1, 1):
            raise Rejected("invalid_time", f"{self._date}: {text[:60]!r} is not a date. Write one such as 2026-03-01.")
        return day

    def _amount(self, cell: Any) -> tuple[float, tuple[str, ...]]:
        text = _text(cell)
        if text in ("-", "--", "–", "—"):
            return 0.0, ()
        number = self._cells.read("cost" if is_label(self._cost) else self._cost, cell)
        found = read_amount(text) if isinstance(number, str) else None
        if isinstance(number, int | float) and not isinstance(number, bool):
            cost, currencies = float(number), tuple[str, ...]()
        elif found:
            cost, currencies = found
        else:
            raise Rejected("invalid_field", f"{self._cost}: {text[:60]!r} is not an amount of money.")
        if abs(cost * self._scale) > limits.LARGEST_AMOUNT:
            raise Rejected("invalid_field", f"{self._cost}: {text[:60]} is too large.")
        return cost, currencies

    def _is_label(self, column: str) -> bool:
        """Say whether a column tells what the money was for, unlike a count of clicks or the time of the export."""
        if _NOT_A_LABEL.search(words(column)):
            return False
        texts = {text for record in self._table.sample if (text := _text(record.get(column))).strip("-–—")}
        figures = [text for text in texts if re.match(r"\d{4}-\d\d-\d\d", text) or _is_figure(text)]
        return bool(texts) and (is_label(column) or 2 * len(figures) < len(texts))


def _column(table: Table, patterns: Sequence[str], role: str) -> str:
    for pattern in patterns:
        found = [name for name in table.columns if re.fullmatch(pattern, _without_unit(name))]
        if len(found) > 1:
            raise BadInput(f'{table.name}: both "{found[0]}" and "{found[1]}" could be the {role}. Remove one.')
        if found:
            return found[0]
    raise BadInput(
        f'{table.name} has no column for the {role} of its spend. Name one "{role}". Its columns are: '
        f"{', '.join(table.columns[:20])}."
    )


def _without_unit(column: str) -> str:
    """Turn "Amount spent (USD)" into "amount spent", and "cost_in_micros" into "cost"."""
    name = words(re.sub(r"\(.*\)", "", column)).split()
    return " ".join(word for word in name if not (word in ("in", *_UNITS) or currency_in_name(word)))


def _currency_in(column: str) -> str | None:
    bracketed = re.search(r"\(([A-Z]{3}|[^\w\s$])\)", column)
    return currency_of(bracketed[1])[0] if bracketed else currency_in_name(column)


def _is_figure(text: str) -> bool:
    # A name such as "ios14" would otherwise pass for an amount with the code of a currency.
    return read_amount(text.removesuffix("%")) is not None and not re.search(r"[A-Za-z]\d|\d[A-Za-z]", text)


def _text(cell: Any) -> str:
    if isinstance(cell, bool):
        return str(cell).lower()
    text = "" if cell is None else str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
    return text.encode(errors="replace").decode()
