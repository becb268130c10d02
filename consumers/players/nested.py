"""Lets a definition name a value inside an object, as `device.os`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from schemas.events import Properties
from schemas.game import Game
from schemas.table import Table

_QUOTED_DECIMAL = re.compile(r"'-?\d+\.\d+'")
_KEYED_BY_PROPERTY = {"where", "share", "won", "completed"}
_NAMING_PROPERTIES = {"segments", "compare", "property", "attempts", "weight", "currency_property", "transaction"}
_NAMING_PROPERTIES |= {"mean", "sum", "max", "distinct", "diversity"}


def property_names(game: Game) -> list[str]:
    """Return the names of the properties that the definition uses."""

    def used(part: Any) -> Iterator[str]:
        if isinstance(part, Table):
            for key, value in part:
                if value and key in _KEYED_BY_PROPERTY | _NAMING_PROPERTIES:
                    yield from [value] if isinstance(value, str) else value
                else:
                    yield from used(value)
        elif isinstance(part, dict | tuple):
            for each in part.values() if isinstance(part, dict) else part:
                yield from used(each)

    return list(dict.fromkeys(used(game)))


def label_names(game: Game) -> set[str]:
    """Return the properties whose values are labels: steps, segments, and those that a rule compares with text."""

    def compared_with_text(part: Any) -> Iterator[str]:
        for key, value in part.items() if isinstance(part, dict) else ():
            if key in _KEYED_BY_PROPERTY and isinstance(value, dict):
                yield from (name for name, condition in value.items() if _QUOTED_DECIMAL.search(repr(condition)))
            else:
                yield from compared_with_text(value)

    steps = [game.progress.property] if game.progress else []
    return {*steps, *game.segments, *game.compare, *compared_with_text(game.model_dump())}


def lift(objects: Iterable[Properties | None], names: Sequence[str]) -> None:
    """Give each object the values that these dotted names reach. A key that has the dots in it comes first."""
    for properties in filter(None, objects):
        for name in names:
            if name not in properties and (value := _reach(properties, name)) is not None:
                properties[name] = value


def _reach(properties: Properties, name: str) -> Any:
    value, dot = properties.get(name), -1
    while value is None and (dot := name.find(".", dot + 1)) >= 0:
        if isinstance(inner := properties.get(name[:dot]), dict):
            value = _reach(inner, name[dot + 1 :])
    return value
