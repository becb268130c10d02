"""Names the rows of tables that have no column for the event's name, such as installs.csv beside payments.csv."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from schemas.game import Game
from schemas.play import is_listed, words
from service.importer.tables import fold

UNNAMED = "event"
"""The name of a row that nothing else names."""

_ONLY_A_PART = re.compile(
    r"((events?|data|export|parts?|sheet|chunk|shard|file)\d*|copy|final|snappy|csv|tsv|txt|jsonl?|ndjson|parquet"
    r"|xlsx|gz|zst|xz|bz2|lz4|zip|tar|v?\d+|(?=[a-f]*\d)[0-9a-f]+)"
)
_A_KIND_OF_EVENT = re.compile(
    r"\b(install|login|session|payment|purchase|order|transaction|subscription|level|match|race|battle|signup"
    r"|registration|play|quest|ad)(e?s)?\b"
)


def table_name(path: str) -> str:
    """Return what a table is called, without dates, numbers of parts and extensions. It may be its folder's name."""
    parts = [part for part in PurePosixPath(path).parts if "=" not in part]
    for part in parts[:-3:-1]:
        if kept := [word for word in words(part).split() if not _ONLY_A_PART.fullmatch(word)]:
            return "_".join(kept)[:100]
        if UNNAMED in part.lower():
            break  # The folder of a file such as events.csv says nothing about its rows.
    return UNNAMED


def default_names(
    tables: Sequence[tuple[str, Sequence[str]]], nameless: Sequence[int], game: Game
) -> Mapping[int, str]:
    """Return the name for the rows of each nameless table, by its place among the tables' paths and columns.

    Files with the same columns are usually parts or copies of one table, and two names would make a row that both have
    count twice. So they are told apart only where each is called after a kind of event.
    """
    if UNNAMED in _names_in(game.model_dump(exclude={"columns", "files"})):
        return {}  # The definition was written for rows that have no names.
    names = [table_name(path) for path, _ in tables]
    alike: defaultdict[frozenset[str], list[int]] = defaultdict(list)
    for place, (_, columns) in enumerate(tables):
        alike[frozenset(map(fold, columns))].append(place)
    for places in alike.values():
        own = {names[place] for place in places}
        if len(own) > 1 and not all(map(_is_a_kind_of_event, own)):
            for place in places:
                names[place] = UNNAMED
    kinds = {name if place in nameless else None for place, name in enumerate(names)}
    return {place: names[place] for place in nameless if names[place] != UNNAMED} if len(kinds) > 1 else {}


def _is_a_kind_of_event(name: str) -> bool:
    return is_listed(name) or _A_KIND_OF_EVENT.search(words(name)) is not None


def _names_in(part: Any) -> Iterator[str]:
    """Yield the names of events that the rules in a part of a definition pick."""
    for key, value in part.items() if isinstance(part, dict) else ():
        yield from value if key in ("event", "events") and isinstance(value, tuple) else _names_in(value)
