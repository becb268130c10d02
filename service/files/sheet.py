"""What every format is read into: a named run of records that can be read more than once."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

from schemas.columns import Columns
from schemas.problems import Rejected

Record = dict[str, Any]
Line = tuple[int, Record | Rejected, object]
"""A line number, the record that starts there or why there is none, and what to show of it if it is refused."""

SAMPLE_ROWS = 2_000


@dataclass
class Sheet:
    """One file, one member of an archive, or one sheet of a workbook."""

    name: str
    settings: Columns
    lines: Callable[[], Iterator[Line]]
    note: Callable[[str], None]
    typed_header: bool = False
    """Whether column names come from a header row, where their letter case means nothing."""
    delimiter: str | None = None

    def records(self) -> Iterator[Record]:
        return (record for _, record, _ in self.lines() if isinstance(record, dict))

    @cached_property
    def sample(self) -> list[Record]:
        return list(islice(self.records(), SAMPLE_ROWS))

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(key for record in self.sample for key in record))


@lru_cache(maxsize=4096)
def fold(name: str) -> str:
    """What "Player ID", "playerId" and "player_id" have in common."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())
