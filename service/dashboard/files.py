"""Routes that give files: the pages' assets, and a snapshot's report."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse

from service.queries.game_state import GameStateCache
from service.queries.snapshots import find_snapshot
from service.rendering.assets import asset, headers
from service.reports.report import report, report_policy
from service.web.errors import RequestError, errors

_SERVED = {"style.css": "text/css"} | dict.fromkeys(("charts.js", "dashboard.js", "forms.js"), "text/javascript")


def text_of(*media_types: str) -> dict[str, Any]:
    """Return the OpenAPI description of a response whose body is text in one of these media types."""
    return {"content": {each: {"schema": {"type": "string"}} for each in media_types}}


def file_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(default_response_class=Response)

    @router.get(
        "/v1/snapshots/{snapshot_id}/report",
        tags=["Snapshots"],
        responses={200: text_of("text/html"), **errors(404, 422)},
    )
    def snapshot_report(snapshot_id: str) -> Response:
        """Gives a snapshot's findings and charts as one HTML file, which works offline. The id may be `latest`."""
        snapshot = find_snapshot(states.system, snapshot_id)
        name = {"Content-Disposition": f'inline; filename="report-{snapshot.id}.html"'}
        return HTMLResponse(report(snapshot), headers=headers(report_policy()) | name)

    @router.get("/static/{name}", tags=["Dashboard"], responses={200: text_of(*_SERVED.values()), **errors(404, 422)})
    def page_asset(name: str, request: Request) -> Response:
        """The pages' own styles and scripts. Their names may change."""
        if name not in _SERVED:
            raise RequestError(404, "not_found", "There is no such file.")
        kept = {
            "Cache-Control": "private, max-age=31536000, immutable",
            "Vary": "Accept-Encoding",
            "X-Content-Type-Options": "nosniff",
        }
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(asset(name).packed, 200, kept | {"Content-Encoding": "gzip"}, _SERVED[name])
        return Response(asset(name).text, 200, kept, _SERVED[name])

    return router
