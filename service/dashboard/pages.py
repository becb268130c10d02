"""The dashboard's pages. Each reads totals, the ranking or a snapshot, and at most a screenful of players."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from consumers.messaging.destinations.settings import DestinationSettings
from consumers.store.archived import read_rejections
from consumers.store.lease import is_trainer_running
from service.dashboard.campaigns import add_campaign_pages
from service.dashboard.counts import add_count_pages, first_questions
from service.dashboard.files import text_of
from service.dashboard.players import add_player_pages
from service.dashboard.questions import add_question_pages
from service.dashboard.render import render
from service.dashboard.route import PageRoute, address_mistakes
from service.dashboard.studies import SnapshotReader, add_study_pages
from service.dashboard.triggers import add_trigger_pages
from service.dashboard.troubles import TroubleReader
from service.queries import status
from service.queries.game_state import GameStateCache
from service.rendering.assets import headers, policy
from service.web.access import Keys

_REJECTIONS = 5
_HTML = text_of("text/html")
_UNKNOWN: dict[int | str, dict[str, Any]] = {404: _HTML | {"description": "A page that says what was not found."}}


def page_routes(states: GameStateCache, keys: Keys, destinations: DestinationSettings) -> APIRouter:
    failures = {
        422: "The page without the parameters that are not valid, which it names.",
        503: "Redis or the archive is out of reach.",
    }
    router = APIRouter(
        tags=["Dashboard"],
        route_class=PageRoute,
        default_response_class=Response,
        responses={200: _HTML, **{code: _HTML | {"description": why} for code, why in failures.items()}},
    )

    def page(template: str, code: int = 200, **values: object) -> Response:
        game_state = states.latest
        store, mistakes = game_state.store, address_mistakes.get()
        html = render(
            template,
            status=status.status(game_state),
            trainer_running=is_trainer_running(store.server, store.keys),
            game=store.game,
            guarded=bool(keys),
            mistakes=mistakes,
            **values,
        )
        return HTMLResponse(html, 422 if mistakes else code, headers(policy()))

    snapshots, troubles = SnapshotReader(states), TroubleReader(states)

    @router.get("/")
    def overview_page(request: Request) -> Response:
        return page(
            "overview",
            overview=status.overview(states),
            rejections=read_rejections(states.latest.store, _REJECTIONS),
            origin=str(request.base_url).removesuffix("/"),
            **first_questions(states, snapshots, troubles),
        )

    add_player_pages(router, states, page, _UNKNOWN)
    add_campaign_pages(router, states, page, _UNKNOWN)
    add_count_pages(router, states, page)
    add_question_pages(router, states, page)
    add_study_pages(router, states, snapshots, page, _UNKNOWN)
    add_trigger_pages(router, states, destinations, page, _UNKNOWN)
    return router
