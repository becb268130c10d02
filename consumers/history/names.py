"""Lists the names and values that history holds, for menus and for the suggestions in error messages."""

from difflib import get_close_matches
from typing import TYPE_CHECKING, NamedTuple

from consumers.players.timeline import GameTimeline
from schemas import limits

if TYPE_CHECKING:
    from consumers.history import History

_SAMPLED_EVENTS = 20_000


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
    """Return the definition's segments, and then the other properties of a sample of events, commonest first."""
    query = f"""
        WITH sampled AS (
            SELECT properties FROM events LIMIT {_SAMPLED_EVENTS}
        )
        SELECT name FROM (SELECT unnest(json_keys(properties)) AS name FROM sampled) WHERE NOT starts_with(name, '$')
        GROUP BY name ORDER BY count(*) DESC, name LIMIT {limits.LISTED_NAMES}
    """
    return list(dict.fromkeys([*history.game.segments, *(name for (name,) in history.db.execute(query).fetchall())]))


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
