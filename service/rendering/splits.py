"""Arranges the rows of a split table for a page."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, TypeVar

from consumers.models.analytics.activity import RETENTION_DAYS
from schemas.analytics import Cohort


class _HasSplit(Protocol):
    @property
    def split(self) -> str | None: ...


Row = TypeVar("Row", bound=_HasSplit)


class Pooled(NamedTuple):
    """The retention of several cohorts together."""

    players: int
    rates: dict[str, tuple[int, int]]
    """For each column, those who returned and those who could have."""


def by_split(rows: Iterable[Row]) -> dict[str | None, list[Row]]:
    """Return the rows of each value, in the order in which the values first come."""
    groups: dict[str | None, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.split, []).append(row)
    return groups


def pooled_by_split(cohorts: Iterable[Cohort]) -> dict[str | None, Pooled]:
    """Pool each value's cohorts, largest first. A cell that is not over, or that a gap touches, is left out."""
    pooled = {}
    for split, rows in by_split(cohorts).items():
        rates = {}
        for column in (f"d{after}" for after in RETENTION_DAYS):
            known = [row for row in rows if getattr(row, column) is not None and not {column, "players"} & {*row.gaps}]
            rates[column] = sum(getattr(row, column) for row in known), sum(row.players for row in known)
        pooled[split] = Pooled(sum(row.players for row in rows), rates)
    return dict(sorted(pooled.items(), key=lambda each: -each[1].players))
