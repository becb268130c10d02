"""Lays out the cells of `Aggregates` that a game's features need, adds events to them, and reads the features back."""

from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

from msgspec import Struct
from xxhash import xxh32_digest

from consumers.players.aggregates import Aggregates, distinct, with_hash
from consumers.players.conditions import NAME, REMEMBERED, Conditions
from consumers.players.values import number, spelled
from schemas.events import Properties
from schemas.game import Feature, Where

_MILLION = 1_000_000

FeatureReader = Callable[[Aggregates, int], float | None]
"""A feature's value, from a tally and the number of sessions that it covers."""


class Additions(Struct, frozen=True):
    """The cells that one kind of event adds to."""

    counts: list[int]
    numbers: list[tuple[str, list[int], list[int], list[int]]]
    """A property, and the cells that count it, total it and keep its peak."""
    values: list[tuple[str, int, int]]
    """A property, the cell that counts it, and the one that remembers its values."""


class Cell(Struct, frozen=True):
    """What one cell of `Aggregates` holds, so that `consumers.history` can compute it by column."""

    kind: str
    """The kinds "events", "numbers" and "values" are counts. The others are "total", "peak" and "seen"."""
    place: int
    """Its index in `peaks` for a peak, in `seen` for seen values, and otherwise in `sums`."""
    property: str
    rule: Feature
    also: Where | None
    """The cell takes the events that match `rule` and meet these conditions too."""


class Features:
    """A game's features, compiled into cells. Features that need the same cell share it."""

    def __init__(self, features: Iterable[Feature], conditions: Conditions) -> None:
        # Features that need the same cell share it. A cell is named by (kind, mask, property).
        self._cells: dict[tuple[str, int, str], int] = {}
        self._sizes = {"sums": 0, "peaks": 0, "seen": 0}
        self.cells: list[Cell] = []
        self._conditions = conditions
        self._readings = [self._reading(feature) for feature in features]

    def __len__(self) -> int:
        return len(self._readings)

    def empty(self) -> Aggregates:
        """Return the aggregates of a player who has no events."""
        return Aggregates([0] * self._sizes["sums"], [None] * self._sizes["peaks"], [b""] * self._sizes["seen"])

    def read(self, aggregates: Aggregates, sessions: int) -> list[float | None]:
        """Return the value of each feature, or None where it is missing, for aggregates that cover so many sessions."""
        return [reading(aggregates, sessions) for reading in self._readings]

    def place_of(self, cell: Cell) -> int:
        """Return the place here of a cell that another set of features has too."""
        return self._cells[cell.kind, self._conditions.mask(cell.rule, cell.also), cell.property]

    def additions(self, met: int) -> Additions | None:
        """Return the cells that an event which meets these conditions adds to, or None if there are none."""
        cells = [(kind, mask, key, cell) for (kind, mask, key), cell in self._cells.items() if met & mask == mask]

        def of(wanted: str, wanted_key: str) -> list[int]:
            return [cell for kind, _, key, cell in cells if (kind, key) == (wanted, wanted_key)]

        numeric = dict.fromkeys(key for kind, _, key, _ in cells if kind in ("total", "peak"))
        additions = Additions(
            of("events", ""),
            [(key, of("numbers", key), of("total", key), of("peak", key)) for key in numeric],
            [(key, self._cells["values", mask, key], cell) for kind, mask, key, cell in cells if kind == "seen"],
        )
        return additions if cells else None

    def _cell(self, feature: Feature, kind: str, key: str = "", also: Where | None = None) -> int:
        mask = self._conditions.mask(feature, also)
        if (kind, mask, key) not in self._cells:
            part = {"peak": "peaks", "seen": "seen"}.get(kind, "sums")
            self._cells[kind, mask, key] = self._sizes[part]
            self.cells.append(Cell(kind, self._sizes[part], key, feature, also))
            self._sizes[part] += 2 if kind == "total" else 1
        return self._cells[kind, mask, key]

    def _reading(self, feature: Feature) -> FeatureReader:
        cell = partial(self._cell, feature)
        if feature.share is not None:
            if feature.weight:
                some, whole = cell("total", feature.weight, feature.share), cell("total", feature.weight)
                return lambda aggregates, _: _ratio(_total(aggregates, some), _total(aggregates, whole))
            some, whole = cell("events", also=feature.share), cell("events")
            return lambda aggregates, _: _ratio(aggregates.sums[some], aggregates.sums[whole])
        if feature.mean:
            total, count = cell("total", feature.mean), cell("numbers", feature.mean)
            return lambda aggregates, _: _ratio(_total(aggregates, total), aggregates.sums[count])
        if feature.sum:
            total = cell("total", feature.sum)
            return lambda aggregates, _: _total(aggregates, total)
        if feature.max:
            peak = cell("peak", feature.max)
            return lambda aggregates, _: aggregates.peaks[peak]
        if key := feature.distinct or feature.diversity:
            seen, count = cell("seen", key), cell("values", key)
            if feature.distinct:
                return lambda aggregates, _: min(distinct(aggregates.seen[seen]), aggregates.sums[count])
            return lambda aggregates, _: _ratio(
                min(distinct(aggregates.seen[seen]), aggregates.sums[count]), aggregates.sums[count]
            )
        count = cell("events")
        return lambda aggregates, sessions: _ratio(aggregates.sums[count], sessions)


def add(
    aggregates: Aggregates, additions: Additions, name: str, properties: Properties, unusable: dict[str, int]
) -> None:
    """Add one event to the aggregates. A property that is present but is no usable number is counted in `unusable`."""
    sums = aggregates.sums
    for cell in additions.counts:
        sums[cell] += 1
    for key, counters, totals, peaks in additions.numbers:
        value = number(properties.get(key))
        if value is None:
            if key in properties:
                unusable[key] = unusable.get(key, 0) + 1
            continue
        for cell in counters:
            sums[cell] += 1
        for cell in totals:
            if type(value) is int:
                sums[cell] += value
            else:
                sums[cell] += (whole := int(value))
                sums[cell + 1] += round((value - whole) * _MILLION)
        for cell in peaks:
            peak = aggregates.peaks[cell]
            if peak is None or value > peak:
                aggregates.peaks[cell] = value
    for key, counter, cell in additions.values:
        given = name if key == NAME else properties.get(key)
        short = type(given) is int or (type(given) is str and len(given) < 200)
        if hashed := _hash_short(given) if short else value_hash(given):
            sums[counter] += 1
            if (seen := aggregates.seen[cell]).find(hashed) % 4:
                aggregates.seen[cell] = with_hash(seen, hashed)


def value_hash(value: Any) -> bytes | None:
    """Return the four bytes that stand for a value in a distinct count, or None if the value is missing."""
    value = spelled(value)
    return None if value is None else xxh32_digest(str(value).encode())


_hash_short = lru_cache(REMEMBERED)(value_hash)


def _total(aggregates: Aggregates, cell: int) -> float:
    return (aggregates.sums[cell] * _MILLION + aggregates.sums[cell + 1]) / _MILLION


def _ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None
