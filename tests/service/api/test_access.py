"""Who may call what. The routes come from the app itself, so a new one is tested as soon as it exists."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from fastapi.routing import iter_route_contexts

from service.server.app import make_app
from service.web.access import Keys
from tests.support.browser import chromium
from tests.support.processes import Service, onemore

pytestmark = pytest.mark.xdist_group("api")
KEYS = {"ingest": "i-key", "read": "r-key", "campaign": "c-key", "admin": "a-key"}
ROUTES = sorted(
    (method, re.sub(r"\{.*?\}", "x", route.path))
    for route in iter_route_contexts(make_app(None, None, Keys(), whole=True).routes)
    for method in route.methods
)
PROBES = [("GET", "/healthz"), ("GET", "/readyz"), ("GET", "/readyz/ingest")]
LINK = ("GET", "/sign-in")
GUARDED = [route for route in ROUTES if route not in (*PROBES, LINK)]
# Reading needs the read key. Any other route fails the tests until it is listed here.
WRITERS = {
    "ingest": r"POST /(v1/events|segment/.*|amplitude.*|v1/(batch|import|track|identify|page|screen|group|alias|\w)/?)"
    r"|GET (/v1/events/schema|(/segment)?/v1/projects/x/settings)",
    "read": r"(GET|HEAD) (?!/v1/events/schema).*"
    r"|POST /(v1/risk|v1/(campaigns|triggers)/preview|v1/activations/trial|login|logout)",
    "campaign": r"POST /v1/campaigns",
    "admin": r"DELETE /v1/(players|campaigns|triggers)/x|PATCH /v1/triggers/x"
    r"|POST /v1/(snapshots|triggers|destinations/x/(test|enable)|feed/release)",
}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    env = {f"ONEMORE_{name.upper()}_KEY": key for name, key in KEYS.items()}
    with Service("serve", "--role", "api", cwd=tmp_path_factory.mktemp("locked"), env=env) as service:
        yield service


def owner(method, path):
    return next(name for name, pattern in WRITERS.items() if re.fullmatch(pattern, f"{method} {path}"))


def call(service, method, path, key=None, headers=None):
    service.cookies.clear()
    headers = ({"Authorization": f"Bearer {key}"} if key else {}) | (headers or {})
    body = {"key": key or ""} if path == "/login" else {} if method == "POST" else None
    return service.request(method, path, headers=headers, json=body).status_code


def test_the_routes_that_openapi_leaves_out_are_found_too():
    assert {("POST", "/segment/v1/import/"), ("GET", "/openapi.json"), ("GET", "/v1/risk/x"), *PROBES} <= set(ROUTES)


def test_each_key_opens_only_its_own_routes_and_the_admin_key_opens_all(locked):
    for method, path in GUARDED:
        statuses = {name: call(locked, method, path, key) for name, key in (KEYS | {"no": None, "bad": "x"}).items()}
        needed = owner(method, path)
        allowed = {needed, "admin", "campaign"} if needed == "read" else {needed, "admin"}
        wanted = {name: 403 for name in KEYS if name not in allowed} | {"no": 401, "bad": 401}
        assert {name: each for name, each in statuses.items() if each in (401, 403)} == wanted, (method, path)
    assert [call(locked, *probe) for probe in PROBES] == [200, 200, 200]


def test_the_cookie_opens_what_the_read_key_does_and_only_from_this_origin(locked):
    for method, path in (route for route in GUARDED if route[1] != "/login"):
        cookie = {"Cookie": locked.post("/login", json={"key": KEYS["admin"]}).headers["set-cookie"].partition(";")[0]}
        assert call(locked, method, path, headers=cookie | {"Sec-Fetch-Site": "same-site"}) in (401, 403)
        own = call(locked, method, path, headers=cookie | {"Sec-Fetch-Site": "same-origin"})
        assert (own not in (401, 403)) == (owner(method, path) == "read"), (method, path)


@pytest.mark.parametrize("name", KEYS)
def test_one_key_is_enough_to_close_the_routes_of_those_that_are_not_set(name):
    for other in KEYS.keys() - {name}:
        for given in ("", "None"):
            with pytest.raises(Exception, match="Send the"):
                Keys(**{name: ["key"]}).check(given, other)


@pytest.mark.parametrize(
    "headers",
    [
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "empty", "Origin": "https://other.example"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "empty", "Origin": "http://127.0.0.1:1"},
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Host": "rebound.example:8000", "Origin": "http://rebound.example:8000"},
        {"Host": "127.0.0.1.example", "Sec-Fetch-Site": "same-origin"},
        {"Host": "localhost.example"},
        {"Host": "0.0.0.0:8000"},
        {"X-Forwarded-For": "203.0.113.7"},
        {"X-Forwarded-Proto": "https"},
        {"Forwarded": "for=203.0.113.7"},
        {"X-Real-IP": "203.0.113.8"},
        {"Via": "1.1 proxy"},
    ],
    ids=lambda headers: " ".join(headers.values()),
)
def test_without_keys_another_origin_or_host_or_a_proxy_is_refused_on_every_route(live, headers):
    assert {call(live, method, path, headers=headers) for method, path in [*GUARDED, ("OPTIONS", "/v1/risk")]} == {403}


def test_without_keys_any_name_of_loopback_works_and_so_does_a_link_from_elsewhere(live):
    for host in ("localhost:8000", "LOCALHOST", "[::1]:8000", "127.0.0.1"):
        assert call(live, "GET", "/v1/status", headers={"Host": host}) == 200
    navigation = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    assert call(live, "GET", "/", headers=navigation) == 200
    assert call(live, "POST", "/v1/events", headers=navigation) == 403


def test_without_keys_it_will_not_listen_beyond_loopback(tmp_path):
    said = onemore("serve", "--no-keys", "--host", "0.0.0.0", "--port", 0, cwd=tmp_path, expect=2).stderr
    assert "ONEMORE_READ_KEY" in said
    assert list(tmp_path.iterdir()) == []


ATTEMPTS = """async ([url, player]) => {
    const body = JSON.stringify({player_id: player, name: "x"});
    await fetch(`${url}/v1/events`, {method: "POST", mode: "no-cors", body}).catch(() => {});
    return fetch(`${url}/v1/status`).then(reply => reply.ok, () => false);
}"""


def test_in_a_real_browser_only_the_services_own_origin_reads_and_writes(live, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    # These names lead to this machine, as one does after DNS rebinding, and no other leads anywhere.
    flags = ["host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "no-proxy-server"]
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as other, chromium(*flags) as browser:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page = browser.new_page()
        rebound = live.url.replace("127.0.0.1", "rebound.test")
        pages = {
            "own-origin": (f"{live.url}/healthz", live.url),
            "other-port": (f"http://127.0.0.1:{other.server_port}", live.url),
            "other-site": (f"http://other.test:{other.server_port}", live.url),
            "rebound-name": (f"{rebound}/healthz", rebound),
        }
        read = []
        for player, (address, target) in pages.items():
            page.goto(address)
            read += [player] * page.evaluate(ATTEMPTS, [target, player])
        other.shutdown()
    live.drained()
    written = live.post("/v1/risk", json={"player_ids": list(pages)}).json()["players"]
    assert read == [each["player_id"] for each in written] == ["own-origin"]
