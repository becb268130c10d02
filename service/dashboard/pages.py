"""The dashboard's pages. Each reads totals, the ranking or a snapshot, and at most a screenful of players."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse

from consumers.messaging.destinations.settings import DestinationSettings
from consumers.store.archived import read_rejections
from consumers.store.experiments import list_campaigns, read_campaign
from consumers.store.lease import is_trainer_running
from service.dashboard.campaigns import CampaignForm, preview
from service.dashboard.counts import add_count_pages, first_questions
from service.dashboard.files import text_of
from service.dashboard.listing import ListForm, PageQuery, read_listing
from service.dashboard.render import render
from service.dashboard.route import PageRoute, address_mistakes
from service.dashboard.studies import SnapshotReader, add_study_pages
from service.dashboard.triggers import add_trigger_pages
from service.queries import status
from service.queries.game_state import GameStateCache
from service.queries.players import find_player
from service.rendering.assets import headers, policy
from service.web.access import Keys
from service.web.errors import RequestError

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

    snapshots = SnapshotReader(states)

    @router.get("/")
    def overview_page(request: Request) -> Response:
        return page(
            "overview",
            overview=status.overview(states),
            rejections=read_rejections(states.latest.store, _REJECTIONS),
            origin=str(request.base_url).removesuffix("/"),
            **first_questions(states, snapshots),
        )

    @router.get("/risk")
    def at_risk_page(query: Annotated[PageQuery, Query()]) -> Response:
        return page("risk", query=query, listing=read_listing(states.latest, query, query.cursor))

    @router.get("/player", responses=_UNKNOWN)
    def player_page(wanted: Annotated[str, Query(alias="id")] = "") -> Response:
        """The id is not in the path, where a browser would rewrite `.` and `..`."""
        game_state = states.latest
        if found := find_player(game_state, wanted) or find_player(game_state, wanted.strip()):
            return page("player", player=found.details, risk=found.risk)
        listing = read_listing(game_state, ListForm(min_percent=0, max_percent=70))
        return page("search", 404 if wanted else 200, wanted=wanted, examples=listing.players[:6] if listing else [])

    @router.get("/campaigns")
    def campaigns_page(query: Annotated[CampaignForm, Query()]) -> Response:
        game_state = states.latest
        listing, campaigns = read_listing(game_state, query), list_campaigns(game_state.store)
        foreseen = preview(game_state, query, listing)
        return page("campaigns", query=query, listing=listing, campaigns=campaigns, **foreseen)

    @router.get("/campaigns/{campaign_id}", responses=_UNKNOWN)
    def campaign_page(campaign_id: str) -> Response:
        """The result is the trainer's latest, since measuring it would read every member."""
        if campaign := read_campaign(states.latest.store, campaign_id):
            return page("campaign", campaign=campaign)
        raise RequestError(
            404, "unknown_campaign", "There is no campaign with this name. The Campaigns page lists them."
        )

    add_count_pages(router, states, page)
    add_study_pages(router, states, snapshots, page, _UNKNOWN)
    add_trigger_pages(router, states, destinations, page, _UNKNOWN)
    return router
