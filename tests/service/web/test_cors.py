import asyncio

import httpx
import pytest
from starlette.responses import Response

from schemas.errors import BadInput
from service.web.access import AccessControl, Keys
from service.web.cors import IngestCors, parse_origin

GAME = "https://play.example.com"


@pytest.mark.parametrize("typed", [GAME, " HTTPS://Play.Example.com/", f"{GAME}:443"])
def test_an_origin_is_matched_as_a_browser_writes_it(typed):
    assert parse_origin(typed) == GAME


@pytest.mark.parametrize("typed", ["play.example.com", f"{GAME}/game", f"{GAME},{GAME}", "https://*.example.com"])
def test_what_no_browser_would_send_is_refused(typed):
    with pytest.raises(BadInput, match="is not an origin"):
        parse_origin(typed)


@pytest.mark.parametrize(("allowed", "others_status"), [(GAME, 403), ("*", 200)])
def test_without_keys_an_origin_gets_the_ingest_routes_and_no_others(allowed, others_status):
    app = IngestCors(AccessControl(Response(), Keys(), None, [], None, cors_origins=[allowed]), [allowed])
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")

    def post(path, origin=GAME):
        return asyncio.run(client.post(path, headers={"Origin": origin, "Sec-Fetch-Site": "cross-site"}))

    for path in ("/v1/events", "/v1/t", "/segment/v1/b", "/amplitude/"):
        reply = post(path)
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, GAME)
        assert post(path, "https://other.example.com").status_code == others_status
    for path in ("/v1/risk", "/v1/triggers", "/v1/players/segment", "/login"):
        reply = post(path)
        assert (reply.status_code, "access-control-allow-origin" in reply.headers) == (403, False)
