"""Finds a table's columns by name, reads their sampled values, and words the error that asks for a setting."""

from collections.abc import Iterator, Sequence
from typing import Any

from schemas.errors import BadInput
from service.importer.cells import embedded, value_at
from service.importer.tables import (
    Column,
    Table,
    fold,
    quoted,
)


def is_given(value: Any) -> bool:
    return value is not None and str(value).strip() != ""


def sampled(table: Table, column: Column) -> list[Any]:
    return [value for record in table.sample if is_given(value := value_at(record, column))]


def own_columns(table: Table) -> list[Column]:
    """Return the columns of the file itself, without those that its folders add."""
    return [(name,) for name in table.columns if name and name not in table.partition]


def partition_columns(table: Table) -> list[Column]:
    return [(name,) for name in table.partition]


def inner_columns(table: Table) -> list[Column]:
    def walk(path: Column, value: Any) -> Iterator[Column]:
        if isinstance(value := embedded(value), dict) and len(path) < 4:
            for key, item in value.items():
                yield (*path, key)
                yield from walk((*path, key), item)

    cells = (cell for record in table.sample for cell in record.items())
    return list(dict.fromkeys(column for key, value in cells for column in walk((key,), value)))


def lookup(table: Table, name: str) -> Column | None:
    """Return the column that a setting names, however its letters and spaces are written."""
    if name in table.columns:
        return (name,)
    columns = [(each,) for each in table.columns if each] + (inner_columns(table) if "." in name else [])
    return next((column for column in columns if fold(".".join(column)) == fold(name)), None)


def by_name(tiers: Sequence[str], columns: Sequence[Column]) -> Iterator[list[Column]]:
    """Yield the columns of each tier that has any. A tier is equally good folded names, with spaces between."""
    for names in tiers:
        if found := [column for column in columns if fold(column[-1]) in names.split()]:
            yield found


def evident(tiers: Sequence[str], columns: Sequence[Column], besides: Sequence[Column] = ()) -> Column | None:
    return next((column for tier in by_name(tiers, columns) for column in tier if column not in besides), None)


def needs_setting(table: Table, cause: str, role: str, candidates: Sequence[Column], example: str = "") -> BadInput:
    listed = f"Candidates: {quoted(candidates[:12])}" if candidates else f"Columns: {quoted(own_columns(table)[:40])}"
    example = example or quoted(candidates[:1]) or '"..."'
    return BadInput(f"{table.name}: {cause}. {listed}. In game.toml, set {role} = {example} under [columns].")
