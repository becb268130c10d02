"""The timeline of one player's events."""

import json
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from consumers.history.choice import EVERYONE
from consumers.store.players import is_excluded
from schemas import limits
from schemas.player_events import PlayerEvent, PlayerEvents
from service.api.replies import CSV, Format, csv_reply, model_reply
from service.queries.game_state import GameStateCache
from service.queries.player_events import Cursor, player_events
from service.queries.players import find_player
from service.queries.questions import download_name
from service.reports.tables import CsvRows
from service.web.errors import errors, unknown_player

_PAGE = 100
Limit = Annotated[
    int | None,
    Query(ge=1, le=limits.EVENTS_PER_PAGE, description=f"By default {_PAGE} as JSON, and every event as CSV."),
]


def player_event_routes(states: GameStateCache) -> APIRouter:
    """Make the routes of a player's events. They must come before the routes of a player, whose id may hold a slash."""
    router = APIRouter(tags=["Players"], responses=CSV | errors(404, 422, 503))

    @router.get("/v1/players/{player_id:anything}/events", response_model=PlayerEvents)
    def events_of_player(
        request: Request,
        player_id: str,
        limit: Limit = None,
        cursor: Cursor = None,
        format: Format = "json",  # noqa: A002
    ) -> Response:
        """A player's archived events, newest first, under all of their ids. A new event shows within 15 seconds."""
        # An id may itself end in "/events". Its slash is then escaped in the address, or the rest is nobody's id.
        is_escaped = not request.scope["raw_path"].endswith(b"/events")
        is_live = not is_escaped and find_player(states.latest, player_id)
        if not is_live and (namesake := find_player(states.latest, f"{player_id}/events")):
            return model_reply(namesake.details)
        if is_escaped:
            raise unknown_player(f"{player_id}/events", excluded=False)

        is_whole = format == "csv" and limit is None
        page = player_events(states.system, player_id, limits.EVENTS_PER_PAGE if is_whole else limit or _PAGE, cursor)
        if not (page.events or is_live or cursor):
            raise unknown_player(player_id, is_excluded(states.latest.store, player_id))
        if format == "json":
            return model_reply(page)
        return csv_reply(rows_from(page, is_whole=is_whole), download_name("events", EVERYONE, player_id))

    def rows_from(page: PlayerEvents, *, is_whole: bool) -> CsvRows:
        yield list(PlayerEvent.model_fields)
        while True:
            for event in page.events:
                yield [_as_cell(value) for _, value in event]
            if not (is_whole and page.next_cursor):
                return
            page = player_events(states.system, page.player_id, limits.EVENTS_PER_PAGE, page.next_cursor)

    return router


def _as_cell(value: object) -> object:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | list) else value
