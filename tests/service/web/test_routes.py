"""Every route names its key. tests/service/api/test_access.py calls each with every key."""

import asyncio

import httpx
import pytest
from fastapi.routing import iter_route_contexts
from starlette.routing import Route

from service.server.app import make_app
from service.web.access import Keys
from service.web.routes import ROUTES


def test_each_route_is_listed_once_and_nothing_else_is():
    routes = list(iter_route_contexts(make_app(None, None, Keys(), whole=True).routes))
    assert all(isinstance(route.original_route, Route) and route.methods for route in routes), "a mount names no key"
    served = [f"{method} {route.path_format}" for route in routes for method in route.methods]
    assert sorted(served) == sorted(route for listed in ROUTES.values() for route in listed)


@pytest.mark.parametrize("keys", [Keys(), Keys(ingest=["i"], read=["r"], admin=["a"])], ids=["no keys", "keys"])
def test_a_route_that_names_no_key_is_refused_to_all(keys):
    app, calls = make_app(None, None, keys, whole=True), []
    added = [("POST", "/v1/new"), ("GET", "/v1/new"), ("PUT", "/v1/events"), ("POST", "/segment/v1/new")]
    for method, path in added:
        app.add_api_route(path, lambda: calls.append(1), methods=[method])

    def call(method, path, key):
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
        return asyncio.run(client.request(method, path, headers={"Authorization": f"Bearer {key}"}))

    for method, path in added:
        for reply in (call(method, path, key) for key in "ira"):
            assert (reply.status_code, "names no key" in reply.text) == (403, True)
    assert not calls
    assert call("GET", "/v1/absent", "r").status_code == 404
