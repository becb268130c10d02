"""The table of cells that every format is split into, and the ways to name one of its columns."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from schemas.columns import Columns
from schemas.errors import Rejected

Fields = dict[str, Any]
"""One row, as a cell for each column's name."""
Column = tuple[str, ...]
"""A column's name, followed by any keys within the objects that it holds."""

# These lists hold folded names, best first. Names in one string are equally good, so two of them are an ambiguity.
PLAYERS = [
    "playerid",
    "player playeruuid playerguid",
    "userid",
    "usrid",
    "user uid useruuid distinctid accountid customerid",
    "playername username",
]
ANONYMOUS = ["anonymousid", "userpseudoid"]
DEVICES = [*ANONYMOUS, "deviceid", "installid installationid", "clientid visitorid", "persistentsessionid"]
TIMES = [
    "time",
    "timestamp",
    "eventtime eventtimestamp",
    "datetime ts occurredat",
    "clienttime clientts",
    "createdat",
    "date eventdate",
]

_SAMPLE_ROWS = 2_000
_SAMPLE_CHARACTERS = 5_000_000


class BadRow(NamedTuple):
    """A row that is rejected, with the line that it starts on and its text."""

    line: int
    reason: Rejected
    text: str


class Block(NamedTuple):
    """Consecutive rows of a table, stored by column.

    A cell is text in a delimited file. JSON, Parquet and Excel state their own types, so their cells may also be
    numbers, truth values, times, objects, lists or None. No library ever guesses a type.
    """

    lines: Sequence[int]
    columns: dict[str, Sequence[Any]]
    texts: Sequence[str] = ()
    """Each row as the file has it. This is empty for a format that is not text."""
    bad_rows: Sequence[BadRow] = ()
    """The rows among these that could not be split into cells."""

    def records(self) -> Iterator[Fields]:
        if not self.columns:
            return ({} for _ in self.lines)
        return (dict(zip(self.columns, row, strict=True)) for row in zip(*self.columns.values(), strict=True))

    def reject(self, row: int, reason: Rejected) -> BadRow:
        if self.texts:
            return BadRow(self.lines[row], reason, self.texts[row])
        record = {name: cells[row] for name, cells in self.columns.items()}
        return BadRow(self.lines[row], reason, json.dumps(record, default=str, ensure_ascii=False))


@dataclass
class Table:
    """One file, one member of an archive, or one sheet of a workbook. It can be read any number of times."""

    name: str
    settings: Columns
    blocks: Callable[[], Iterator[Block]]
    note: Callable[[str], None]
    """Tells the user of something that was detected or assumed about this table."""
    has_header: bool = False
    """Whether the columns' names come from a header row, where their letter case means nothing."""
    delimiter: str | None = None
    partition: dict[str, str] = field(default_factory=dict)
    """The columns that folders such as `platform=ios` add to every row."""

    def in_partition(self, values: dict[str, str]) -> "Table":
        """Return the table with these constant columns added, except those that it has already."""
        partition = {key: value for key, value in values.items() if fold(key) not in map(fold, self.columns)}

        def blocks() -> Iterator[Block]:
            for block in self.blocks():
                added = {key: [value] * len(block.lines) for key, value in partition.items()}
                yield block._replace(columns=block.columns | added)

        return replace(self, blocks=blocks, partition=partition) if partition else self

    def records(self) -> Iterator[Fields]:
        return (record for block in self.blocks() for record in block.records())

    @cached_property
    def sample(self) -> list[Fields]:
        """Return the first rows, from which the roles of the columns are worked out."""
        sample: list[Fields] = []
        characters = 0
        for block in self.blocks():
            sample += block.records()
            characters += sum(map(len, block.texts))
            if len(sample) >= _SAMPLE_ROWS or characters > _SAMPLE_CHARACTERS:
                break
        return sample[:_SAMPLE_ROWS]

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(key for record in self.sample for key in record))


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """Return what "Player ID", "playerId" and "player_id" have in common."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def names_a_player(name: str) -> bool:
    return any(fold(name) in names.split() for names in [*PLAYERS, *DEVICES, "guestid"])


def names_a_time(name: str) -> bool:
    return any(fold(name) in names.split() for names in TIMES)


def dotted(columns: Iterable[Column]) -> tuple[str, ...]:
    return tuple(".".join(column) for column in columns)


def quoted(columns: Iterable[Column], joint: str = ", ") -> str:
    return joint.join(f'"{name}"' for name in dotted(columns))
