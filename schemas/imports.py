"""What an import reports."""

from typing import Any, NamedTuple, Self

from pydantic import BaseModel, Field

from schemas.feed import FeedGap
from schemas.revenue import SpendReport
from schemas.status import Uncounted
from schemas.times import Time


class RejectedRow(NamedTuple):
    file: str
    line: int
    code: str
    message: str
    text: str


class ImportReport(BaseModel):
    """Each row has one outcome: applied, duplicate, rejected or skipped.

    A dry run leaves null what only the store can tell.
    """

    rows: int
    events: int
    """Rows that read as events."""
    traits: int
    skipped: int
    """A vendor's own records, and rows after `--as-of`."""
    applied: int | None = None
    duplicate: int | None = None
    """Rows that the archive held already, and copies of other rows in the files."""
    replaced: int | None = None
    """Stored events whose place the applied rows took, because an earlier release had imported the same rows."""
    rejected: int
    rejected_by_reason: dict[str, int]
    rejected_examples: list[dict[str, Any]]
    players: int
    """In the store afterwards or, in a dry run, in the files."""
    sessions: int | None = None
    first: Time | None
    last: Time | None
    clock: Time | None = None
    notes: list[str]
    rebuilt: bool = False
    """Whether all history was learned again. That is so after every import but a dry run."""
    gaps: list[FeedGap] = Field(default_factory=list)
    uncounted: Uncounted | None = None
    """Of the whole store afterwards. A dry run knows only the events of its files that are not play."""
    spend: SpendReport | None = None
    """What became of the tables of `--spend`, whose rows are in none of the counts above."""

    @classmethod
    def of_no_rows(cls) -> Self:
        """Return the report of an import that has only spend."""
        counts = dict.fromkeys(("rows", "events", "traits", "skipped", "rejected", "players"), 0)
        return cls.model_validate(
            counts | {"rejected_by_reason": {}, "rejected_examples": [], "first": None, "last": None, "notes": []}
        )
