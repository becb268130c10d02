"""The list of players, filtered and in order."""

from itertools import islice
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from schemas import limits
from schemas.answers import RiskPage
from schemas.filters import Filters, Sort
from schemas.times import format_time
from service.api.replies import PLAYERS, PlayersFormat, csv_reply, json_reply, lines_reply
from service.queries.game_state import GameStateCache
from service.queries.lists import Cursor, list_players
from service.reports.tables import risk_rows
from service.web.errors import RequestError, errors

_PAGE = 100


class ListQuery(Filters):
    sort: Sort = Field("risk", description="Sort by this field, with the highest first.")
    limit: Annotated[int, Field(ge=1, le=limits.PLAYERS_PER_PAGE)] | None = Field(
        None, description=f"Give at most this many players. The default is {_PAGE} in JSON, and everyone otherwise."
    )
    cursor: Cursor | None = Field(
        None, description="Go on from the `next_cursor` of the page before. Send the same filters and sort with it."
    )
    format: PlayersFormat = "json"


def list_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Risk"])

    @router.get("/v1/risk", response_model=RiskPage, responses=PLAYERS | errors(410, 422))
    def ranked_risks(query: Annotated[ListQuery, Query()]) -> Response:
        """Lists the players who pass the filters. All pages come from one ranking, which is kept for ten minutes."""
        found = list_players(states.latest, query, query.sort, query.cursor)
        if query.cursor and found is None:
            raise RequestError(
                410, "cursor_expired", "This cursor's ranking is no longer kept. Start again without it."
            )
        if query.format == "csv":
            return csv_reply(risk_rows(islice(found or (), query.limit)), "risk")
        if query.format == "jsonl":
            return lines_reply(islice(found or (), query.limit), "risk")
        players, cursor = found.page(query.limit or _PAGE) if found else ([], None)
        as_of = format_time(found.ranking.as_of) if found and found.ranking.as_of else None
        page: RiskPage = {"players": players, "next_cursor": cursor, "as_of": as_of}
        if found and found.value_unavailable:
            page["value_unavailable"] = found.value_unavailable
        return json_reply(page)

    return router
