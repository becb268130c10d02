"""One player's events, for their route and their page."""

from threading import BoundedSemaphore
from typing import Annotated

from fastapi import Query

from consumers.history.player_events import EventCursor, read_player_events
from consumers.jobs.system import System
from schemas import limits
from schemas.errors import Unavailable
from schemas.player_events import PlayerEvents

Cursor = Annotated[
    str | None, Query(pattern=r"^[0-9]{1,17}-[0-9]{1,9}$", description="The `next_cursor` of the page before.")
]

_places = BoundedSemaphore(limits.WAITING_QUESTIONS)
_running = BoundedSemaphore(2)


def player_events(system: System, player_id: str, limit: int, cursor: str | None = None) -> PlayerEvents:
    """Return a page of a player's events.

    It is a small query, so it does not wait behind analysts' questions. Raises Unavailable or TooCostly.
    """
    place = EventCursor(*map(int, cursor.split("-"))) if cursor else None
    if not _places.acquire(blocking=False):
        raise Unavailable("Too many players' events are being read at once. Ask again in a few seconds.")
    try:
        with _running:
            return read_player_events(system.archive, system.namespace.current().game, player_id, limit, place)
    finally:
        _places.release()
