"""Every player, streamed."""

from collections.abc import Iterator
from itertools import islice

import msgspec
from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse

from schemas.export import ExportedPlayer, PlayerExport
from service.api.replies import CSV, Format, csv_reply
from service.queries.export import exported_players
from service.queries.game_state import GameStateCache
from service.reports.export import export_rows
from service.web.errors import errors

_AT_ONCE = 500


def export_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Players"])

    @router.get("/v1/export/players", response_model=PlayerExport, responses=CSV | errors(422))
    def export_players(format: Format = "json") -> Response:  # noqa: A002
        """Streams every player, in no order. If Redis fails meanwhile, the connection is cut before the body ends."""
        game_state = states.latest
        # Once the body has begun, it is too late to answer 503.
        game_state.store.check_readable()
        players = exported_players(game_state)
        if format == "csv":
            return csv_reply(export_rows(game_state.store.game, players), "players")
        return StreamingResponse(_as_json(players), media_type="application/json")

    return router


def _as_json(players: Iterator[ExportedPlayer]) -> Iterator[bytes]:
    yield b'{"players":['
    comma = b""
    while chunk := list(islice(players, _AT_ONCE)):
        yield comma + msgspec.json.encode(chunk)[1:-1]
        comma = b","
    yield b"]}"
