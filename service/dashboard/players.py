"""The dashboard's list of players at risk, and its page for one player."""

from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from consumers.store.players import read_linked_ids
from consumers.store.ranking import read_ranking
from schemas.errors import OnemoreError
from schemas.player_events import PlayerEvents
from service.dashboard.listing import ListForm, PageQuery, read_listing
from service.queries.campaigns import player_experiments
from service.queries.game_state import GameStateCache
from service.queries.player_events import Cursor, player_events
from service.queries.players import find_player

_EXAMPLES = 6
_EVENTS = 50


def add_player_pages(
    router: APIRouter,
    states: GameStateCache,
    page: Callable[..., Response],
    unknown: dict[int | str, dict[str, Any]],
) -> None:
    @router.get("/risk")
    def at_risk_page(query: Annotated[PageQuery, Query()]) -> Response:
        """The ranked list of players, with its filters and totals."""
        game_state = states.latest
        if refusal := query.contradiction(game_state):
            return page("risk", 422, query=query, ranking=read_ranking(game_state.store), listing=None, refusal=refusal)
        listing = read_listing(game_state, query, query.cursor)
        return page("risk", query=query, ranking=listing and listing.ranking, listing=listing, refusal=None)

    @router.get("/player", responses=unknown)
    def player_page(wanted: Annotated[str, Query(alias="id")] = "", cursor: Cursor = None) -> Response:
        """All that is known of one player. The id is not in the path, where a browser would rewrite `.` and `..`."""
        game_state = states.latest
        found = find_player(game_state, wanted) or find_player(game_state, wanted.strip())
        if found is None:
            listing = read_listing(game_state, ListForm(min_percent=0, max_percent=70))
            examples = listing.players[:_EXAMPLES] if listing else []
            return page("search", 404 if wanted else 200, wanted=wanted, examples=examples)
        try:
            entries, no_entries = player_experiments(states.system.archive, found.stored).entries, None
        except (
            OnemoreError
        ) as problem:  # The rest of the page comes from Redis, and is worth showing without the archive.
            entries, no_entries = [], str(problem)
        timeline: PlayerEvents | str
        try:
            timeline = player_events(states.system, found.details.player_id, _EVENTS, cursor)
        except OnemoreError as problem:
            timeline = str(problem)
        return page(
            "player",
            timeline=timeline,
            cursor=cursor,
            entries=entries,
            no_entries=no_entries,
            player=found.details,
            risk=found.risk,
            linked_ids=read_linked_ids(game_state.store, found.stored),
        )
