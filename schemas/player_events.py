"""A page of one player's events."""

from typing import Any

from schemas.responses import ResponseModel
from schemas.times import Time


class PlayerEvent(ResponseModel):
    """One row of the archive, as it was sent."""

    time: Time
    name: str | None
    """Null for links and traits."""
    type: str
    """`event`, `session`, `traits` or `link`."""
    play: bool
    """Whether it counts as play in this game."""
    player_id: str | None
    guest_id: str | None
    id: str | None
    duration: float | None
    properties: dict[str, Any]
    events: list[dict[str, Any]] | None
    """A summary's inner events."""


class PlayerEvents(ResponseModel):
    player_id: str
    """The id that was asked for."""
    events: list[PlayerEvent]
    """Newest first, under all of the player's ids."""
    next_cursor: str | None
    """Send it as `cursor` for the older events. It is null on the last page."""
