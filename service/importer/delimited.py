"""Step 2 for files with a header row: split delimited text and Excel workbooks into cells.

DuckDB's own CSV reader is not used, because a stray quote makes it lose rows without a word.
"""

import csv
import re
import warnings
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

from schemas import limits
from schemas.columns import Columns
from schemas.errors import BadInput, Rejected
from service.importer.tables import BadRow, Block, Table, fold, names_a_player, names_a_time

_Cells = Sequence[Any] | Rejected
_Row = tuple[int, _Cells, str]

_DELIMITERS = ",;\t|"
_HEAD_ROWS = 60
_WORKBOOK_ROWS = 200


@dataclass(frozen=True)
class _Grid:
    """Rows of one width in one flat list, which is made four times as fast as a list for each row."""

    flat: list[str]
    width: int

    def __iter__(self) -> Iterator[list[str]]:
        return (self.flat[start : start + self.width] for start in range(0, len(self.flat), self.width))


class _Rows(NamedTuple):
    """Consecutive rows: the line that each starts on, its cells and its text."""

    lines: Sequence[int]
    cells: Sequence[_Cells] | _Grid
    texts: Sequence[str]

    def columns(self) -> list[Sequence[Any]]:
        """Return the cells by column, or nothing unless all rows are equally wide."""
        if isinstance(self.cells, _Grid):
            return [self.cells.flat[start :: self.cells.width] for start in range(self.cells.width)]
        rows: Sequence[Any] = self.cells
        is_even = Rejected not in set(map(type, rows)) and len(set(map(len, rows))) == 1
        return list(zip(*rows, strict=True)) if is_even else []


def delimited_table(
    pieces: Callable[[], Iterator[str]], name: str, settings: Columns, note: Callable[[str], None]
) -> Table:
    """Return the table in a text. Its delimiter is the one under which the header looks most like a header."""
    csv.field_size_limit(limits.EVENT_BYTES)
    lines = (line for text in _whole_lines(pieces(), name) for line in text.strip("\n").split("\n"))
    head = "\n".join(islice(filter(str.strip, lines), _HEAD_ROWS))
    delimiter = max(_DELIMITERS, key=lambda mark: _find_header(list(_each(_split(iter([head]), mark))), settings)[0])
    return _under_header(lambda: _split(_whole_lines(pieces(), name), delimiter), name, settings, note, delimiter)


def workbook_tables(
    path: Path, name: str, settings_for: Callable[[str], Columns], note: Callable[[str, str], None]
) -> Iterator[Table]:
    """Yield the sheets that look most like tables of events. A workbook often has notes or a summary beside them."""
    import openpyxl

    def rows(worksheet: Any) -> Iterator[_Rows]:
        worksheet.reset_dimensions()  # Some programs record a wrong size, which would hide rows.
        try:
            line, values = 1, worksheet.iter_rows(values_only=True)
            while taken := list(islice(values, _WORKBOOK_ROWS)):
                cells = [list(map(_workbook_cell, row)) for row in taken]
                yield _Rows(range(line, line + len(cells)), cells, [",".join(map(str, row)) for row in cells])
                line += len(cells)
        except Exception as error:
            raise damaged(error) from None

    def damaged(error: Exception) -> BadInput:
        return BadInput(f"{name} is not a readable Excel workbook ({error}). Save it again, or as CSV.")

    with path.open("rb") as file:
        try:
            with warnings.catch_warnings(action="ignore"):
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
        except Exception as error:  # openpyxl passes on whatever its zip and XML readers raise.
            raise damaged(error) from None
        found = []
        for worksheet in workbook.worksheets:
            title = name if len(workbook.worksheets) == 1 else f"{name}/{worksheet.title}"
            found.append(_under_header(partial(rows, worksheet), title, settings_for(title), partial(note, title)))
        found = [table for table in found if table.columns]
        scores = [_required_names(table.columns, table.settings) for table in found]
        for table, score in zip(found, scores, strict=True):
            if score == max(scores):
                yield table
            else:
                table.note("This sheet lacks a player or a time column, and was left out.")


def _workbook_cell(cell: object) -> object:
    """Convert a workbook's cell. Excel keeps 15 digits of a number, so a longer one must not pass for an exact id."""
    if isinstance(cell, int) and abs(cell) >= 10**15:
        return float(cell)
    return "" if cell is None else cell


def _whole_lines(pieces: Iterator[str], name: str) -> Iterator[str]:
    """Cut the text again at line ends. Each part has one or more lines, and lacks its last newline."""
    unfinished: list[str] = []
    line, length = 1, 0
    for piece in pieces:
        finished, newline, rest = piece.rpartition("\n")
        if newline:
            yield "".join([*unfinished, finished])
            line += piece.count("\n")
            unfinished, length = [], 0
        unfinished.append(rest)
        length += len(rest)
        if length > limits.LINE_CHARACTERS:
            raise BadInput(
                f"{name}: line {line:,} is over {limits.LINE_CHARACTERS:,} characters long, so this is not a table "
                "with one row on each line. Check the export."
            )
    if length:
        yield "".join(unfinished)


def _split(parts: Iterator[str], delimiter: str) -> Iterator[_Rows]:
    """Split text into rows of cells. Most parts have one row on each line, and are split all at once."""
    first = 1
    for text in parts:
        if not text or text.isspace():
            first += text.count("\n") + 1
            continue
        lines = filled = text.split("\n")
        numbers: Sequence[int] = range(first, first + len(lines))
        if not all(lines):
            numbers, filled = list(compress(numbers, lines)), list(filter(None, lines))
        if cells := _unquoted(filled, delimiter) or _one_on_each_line(filled, delimiter):
            yield _Rows(numbers, cells, filled)
            first += len(lines)
            continue
        waiting = deque(lines)
        while waiting:
            starts, rows, texts = [], list[_Cells](), []
            while waiting and len(rows) < len(lines):
                if not waiting[0]:
                    waiting.popleft()
                    first += 1
                    continue
                row, taken = _next_row(waiting, parts, delimiter)
                starts.append(first)
                rows.append(row)
                texts.append("\n".join(taken))
                first += len(taken)
            yield _Rows(starts, rows, texts)


def _unquoted(lines: list[str], delimiter: str) -> _Grid | None:
    text = delimiter.join(lines)
    has_padding = " " in text and (text[0] == " " or f"{delimiter} " in text)
    if '"' in text or has_padding or len(text) > limits.EVENT_BYTES:
        return None
    counts = set(map(str.count, lines, repeat(delimiter)))
    return _Grid(text.split(delimiter), counts.pop() + 1) if len(counts) == 1 else None


def _one_on_each_line(lines: list[str], delimiter: str) -> list[list[str]] | None:
    try:
        cells = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None
    return cells if len(cells) == len(lines) else None


def _next_row(waiting: deque[str], parts: Iterator[str], delimiter: str) -> tuple[_Cells, list[str]]:
    """Return the next row, and the lines that it took.

    A stray quote costs only its own row: the lines that it swallowed are put back.
    """
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while waiting:
            taken.append(waiting.popleft())
            yield taken[-1] + "\n"
            if not waiting and (text := next(parts, None)) is not None:
                waiting.extend(text.split("\n"))

    try:
        cells = next(csv.reader(feed(), delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        pass
    else:
        # Two stray quotes can pair up, and hide whole rows in one cell.
        if len(taken) == 1 or len(cells) < 2 or any(line.count(delimiter) != len(cells) - 1 for line in taken[:2]):
            return cells, taken
    waiting.extendleft(reversed(taken[1:]))
    return _line_alone(taken[0], delimiter), taken[:1]


def _line_alone(line: str, delimiter: str) -> _Cells:
    if len(line) > limits.EVENT_BYTES:
        return Rejected("too_large", f"The row is over {limits.EVENT_BYTES:,} bytes.")
    if escaped := _with_backslashes(line, delimiter):
        return escaped
    if line.count('"') % 2:
        return Rejected("invalid_row", "A quote opens a cell and does not close it.")
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _with_backslashes(line: str, delimiter: str) -> list[str] | None:
    """Split a row whose quotes are escaped as MySQL and Spark do it. csv's `escapechar` would spoil their nulls."""
    doubled = re.sub(r'\\(["\\])', lambda found: '""' if found[1] == '"' else found[1], line)
    try:
        return next(csv.reader([doubled], delimiter=delimiter, strict=True)) if '\\"' in line else None
    except csv.Error:
        return None


def _each(runs: Iterable[_Rows]) -> Iterator[_Row]:
    return chain.from_iterable(zip(*rows, strict=True) for rows in runs)


def _filled(cells: _Cells) -> list[str]:
    return [] if isinstance(cells, Rejected) else [text for cell in cells if (text := str(cell).strip())]


def _required_names(names: Sequence[str], settings: Columns) -> int:
    """Return how many of the two required columns, the player and the time, these names include."""
    folded = set(map(fold, names))
    return sum(
        any(map(evident, names)) or any({fold(name), fold(name.split(".")[0])} & folded for name in given)
        for given, evident in ((settings.player_id, names_a_player), (settings.time, names_a_time))
    )


def _find_header(head: list[_Row], settings: Columns) -> tuple[tuple[int, ...], int]:
    """Return a score for the likeliest header, and its index.

    It is the first row that names a player and a time or, failing that, the first that is as wide as the data.
    """
    rows = [_filled(cells) for _, cells, _ in head]
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return (0,), next((index for index, row in enumerate(rows) if row), 0)
    usual, count = max(widths.items(), key=lambda item: (item[1], item[0]))
    scores = [(_required_names(row, settings) == 2, len(row) >= usual) for row in rows]
    best = max(scores)
    return (1, best[0], count * (usual - 1)), scores.index(best)


def _distinct_names(cells: Sequence[Any]) -> list[str]:
    """Give each column a distinct name.

    A first column without a name is a data frame's index, and keeps the empty name that hides it.
    """
    names: list[str] = []
    seen: set[str] = set()
    for index, cell in enumerate(cells):
        name = str(cell).strip()
        if re.fullmatch(r"(Unnamed: \d+)?", name):
            name = f"column_{index + 1}" if index else ""
        while fold(name) in seen:
            name = f"{name}_{index + 1}"
        names.append(name)
        seen.add(fold(name))
    return names


def _under_header(
    runs: Callable[[], Iterator[_Rows]],
    name: str,
    settings: Columns,
    note: Callable[[str], None],
    delimiter: str | None = None,
) -> Table:
    """Find the header, and return the table of the rows under it."""
    head = list(islice((row for row in _each(runs()) if _filled(row[1])), _HEAD_ROWS))
    if not head:
        return Table(name, settings, lambda: iter(()), note)
    index = _find_header(head, settings)[1]
    header_line, header, _ = head[index]
    assert not isinstance(header, Rejected)
    if index:
        note(f"The header is on line {header_line}; what stands above it was left out.")
    names = _distinct_names(header)
    width = max(position for position, cell in enumerate(header, 1) if str(cell).strip())

    def regular(rows: _Rows) -> Block | None:
        """Return the rows as they are, if none of them is ragged, blank or a header."""
        columns = rows.columns() if delimiter else []
        if len(columns) != len(names) or rows.lines[0] <= header_line:
            return None
        if header[0] in columns[0] and header in rows.cells:
            return None
        has_no_blank_row = any(all(map(str.strip, column)) for column in columns)
        return Block(rows.lines, dict(zip(names, columns, strict=True)), rows.texts) if has_no_blank_row else None

    def tidied(rows: _Rows) -> Block:
        lines, kept, texts, bad_rows = [], [], [], []
        for line, cells, text in _each([rows]):
            if line <= header_line or cells == header:  # Files that were joined repeat their header.
                continue
            if isinstance(cells, Rejected):
                bad_rows.append(BadRow(line, cells, text))
            elif _filled(cells) in ([], ["```"]):
                continue
            elif _filled(cells[len(names) :]) or (delimiter and len(cells) < width):
                message = f"The row has {len(cells)} cells and the header has {width}."
                bad_rows.append(BadRow(line, Rejected("invalid_row", message), text))
            else:
                lines.append(line)
                kept.append([*cells[: len(names)], *[""] * (len(names) - len(cells))])
                texts.append(text)
        return Block(lines, dict(zip(names, zip(*kept, strict=True), strict=False)), texts, bad_rows)

    return Table(name, settings, lambda: (regular(rows) or tidied(rows) for rows in runs()), note, True, delimiter)
