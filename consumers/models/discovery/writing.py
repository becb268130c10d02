"""Writes rules as a definition has them."""

from collections.abc import Collection, Iterable
from itertools import chain, count
from typing import Any, cast

import tomlkit
from tomlkit.items import Item

from schemas.network import QUIT_NODE
from schemas.play import words


def named_apart(wanted: Iterable[str], taken: Collection[str] = (QUIT_NODE,)) -> list[str]:
    """Turn descriptions into names for a definition, none of which is taken or repeated."""
    named: list[str] = []
    for description in wanted:
        base = words(description).replace(" ", "_")[:60] or "event"
        spellings = chain([base], (f"{base}_{number}" for number in count(2)))
        named.append(next(name for name in spellings if name not in taken and name not in named))
    return named


def inline(value: Any) -> Item:
    """Return a value as TOML that takes one line."""
    if not isinstance(value, dict):
        return cast(Item, tomlkit.item(value))
    table = tomlkit.inline_table()
    table.update({key: inline(each) for key, each in value.items()})
    return table


def toml_line(name: str, rule: dict[str, Any]) -> str:
    """Return the line that adds this rule under `[activations]`."""
    return tomlkit.dumps({name: inline(rule)}).strip()
