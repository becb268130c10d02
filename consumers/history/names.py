"""Lists the names and values that history holds, for menus and for the suggestions in error messages."""

import json
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, NamedTuple

from consumers.players.timeline import GameTimeline
from schemas import limits

if TYPE_CHECKING:
    from consumers.history import History

_SAMPLED_EVENTS = 20_000

PropertyValue = str | int | float


class KnownNames(NamedTuple):
    """What a page offers in its filters. A filter may also name what is not listed here."""

    segments: dict[str, list[str]]
    """The commonest values of each of the definition's segments, whether or not an active player has them."""
    properties: list[str]
    """The segments, and then other properties."""


def known_names(history: "History", _: GameTimeline) -> KnownNames:
    segments = {}
    for place, name in enumerate(history.game.segments):
        query = f"""
            SELECT segment_{place} AS value FROM all_parts WHERE value IS NOT NULL
            GROUP BY value ORDER BY count(*) DESC, value LIMIT {limits.LISTED_NAMES}
        """
        segments[name] = [value for (value,) in history.db.execute(query).fetchall()]
    return KnownNames(segments, property_names(history))


def property_names(history: "History") -> list[str]:
    """Return the definition's segments, and then the other properties of a sample of events, commonest first.

    They are those that a filter can use, so an object is listed by its fields and a list is left out.
    """
    query = f"""
        SELECT json_structure(properties) AS shape, count(*)
        FROM (SELECT properties FROM events LIMIT {_SAMPLED_EVENTS}) WHERE properties IS NOT NULL GROUP BY shape
    """
    events = Counter[str]()
    for shape, count in history.db.execute(query).fetchall():
        events.update({name: count for name, _ in flattened(json.loads(shape)) if not name.startswith("$")})
    commonest = sorted(events, key=lambda name: (-events[name], name))[: limits.LISTED_NAMES]
    return list(dict.fromkeys([*history.game.segments, *commonest]))


def flattened(properties: Any, prefix: str = "") -> Iterator[tuple[str, PropertyValue]]:
    """Yield each property that has a single value. Nested ones get dotted names, as in a rule."""
    for key, value in properties.items() if isinstance(properties, dict) else ():
        if isinstance(value, dict) and prefix.count(".") < 2:
            yield from flattened(value, f"{prefix}{key}.")
        elif isinstance(value, str | int | float) and value != "":
            yield f"{prefix}{key}", value


def event_names(history: "History", _: GameTimeline | None = None) -> list[str]:
    """Return the commonest names of events, from the commonest down."""
    query = f"""
        SELECT name FROM events WHERE name IS NOT NULL AND type IN ('event', 'session')
        GROUP BY name ORDER BY count(*) DESC, name LIMIT {limits.LISTED_NAMES}
    """
    return [name for (name,) in history.db.execute(query).fetchall()]


def suggestion(name: str, known: list[str]) -> str:
    """Return a sentence that names the nearest of the known names, or else the first few."""
    by_case = {each.lower(): each for each in known if each != name}
    if near := get_close_matches(name.lower(), by_case, 1):
        return f"Did you mean {by_case[near[0]]!r}?"
    return f"This game has, for example: {', '.join(list(by_case.values())[:12])}." if by_case else ""
