"""Chosen rows of several shards, merged into one order. Only as many are sorted as are asked for."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.ranking import RankedRows, short_digests
from consumers.models.spending.model import Forecasts
from schemas.filters import Sort

CHUNK = 2_048


class Chosen(NamedTuple):
    rows: RankedRows
    risks: Floats
    """One for each row. The rows are shared between requests, so their own column is not written."""
    places: Ints
    forecasts: Forecasts | None = None
    """Likewise, if the list is filtered or sorted by them."""

    def scores(self) -> dict[str, Floats]:
        """Return the columns that stand in for the rows' own."""
        return {"risk": self.risks} | (self.forecasts._asdict() if self.forecasts else {})


class Selection:
    """Highest first. Ties go to the higher value or risk, the longer silence, and last the digest."""

    def __init__(self, parts: Sequence[Chosen], sort: Sort) -> None:
        self._parts, self._sort = parts, sort
        self._starts = np.cumsum([0, *(len(part.places) for part in parts)])

    @classmethod
    def of(cls, rows: RankedRows, wanted: Bools, sort: Sort) -> "Selection":
        """Make a selection from rows that have been scored."""
        return cls([Chosen(rows, rows["risk"], np.flatnonzero(wanted))], sort)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def rows(self, start: int = 0, stop: int | None = None) -> RankedRows:
        if stop is None or stop > len(self) // 16 or stop > 2 * CHUNK:
            return self._take(self._order[start:stop])
        rows = self._take(self._highest(stop))
        return rows[np.lexsort([*_sort_keys(rows.__getitem__, self._sort)][::-1])[start:stop]]

    def chunks(self) -> Iterator[RankedRows]:
        return (self.rows(start, start + CHUNK) for start in range(0, len(self), CHUNK))

    def sample(self, size: int, stop: int | None = None) -> RankedRows:
        """Return up to `size` rows, spread evenly over those before `stop`."""
        order = self._order[:stop]
        return self._take(order[np.linspace(0, len(order) - 1, min(size, len(order))).round().astype(np.int64)])

    def column(self, name: str) -> NDArray[Any]:
        """Return one column of the rows. Their order means nothing, but is the same for every column."""
        return np.concatenate([part.scores().get(name, part.rows[name])[part.places] for part in self._parts])

    @cached_property
    def _order(self) -> Ints:
        return np.lexsort([*_sort_keys(self.column, self._sort)][::-1])

    def _highest(self, count: int) -> Ints:
        """Return the places of the first `count` rows and a few more, unsorted.

        A further key is read only if many tie at the cut.
        """
        found, tied = [], np.arange(len(self))
        for key in _sort_keys(self.column, self._sort):
            values = key[tied]
            cut = np.partition(values, count)[count]
            found.append(tied[values < cut])
            count, tied = count - len(found[-1]), tied[values == cut]
            if len(tied) <= 2 * CHUNK:
                break
        return np.concatenate([*found, tied])

    def _take(self, numbers: Ints) -> RankedRows:
        taken = np.empty(len(numbers), self._parts[0].rows.dtype)
        owners = np.searchsorted(self._starts, numbers, "right") - 1
        for owner in np.unique(owners).tolist():
            part, at = self._parts[owner], np.flatnonzero(owners == owner)
            places = part.places[numbers[at] - self._starts[owner]]
            taken[at] = part.rows.take(places)
            for name, scores in part.scores().items():
                taken[name][at] = scores[places]
        return taken


def _sort_keys(column: Callable[[str], NDArray[Any]], sort: Sort) -> Iterator[NDArray[Any]]:
    """Yield the sort keys, which ascend, with the most significant first. A score that is not known sorts as 0."""
    if sort in Forecasts._fields:
        yield -np.nan_to_num(column(sort))
    if sort in ("lifetime_value", *Forecasts._fields):
        yield -column("lifetime_value")
    if sort == "last_seen":
        yield -column("last_seen")
    risks = np.nan_to_num(column("risk"))
    if sort == "value_at_risk":
        yield -risks * column("value")
    if sort in ("value", "value_at_risk"):
        yield -column("value")
    yield -risks
    yield column("end")
    yield short_digests(column("player"))
