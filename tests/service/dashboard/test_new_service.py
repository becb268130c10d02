"""A service with keys and no history: signing in, empty pages, banners, and what OpenAPI says of the routes."""

import httpx
import pytest
from playwright.sync_api import expect

from service.web.access import COOKIE
from tests.service.dashboard.visitor import Visitor
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("dashboard")

EMPTY = {
    "/": "Waiting for the first event",
    "/risk": "No players to rank yet",
    "/player": "There are no players yet",
    "/campaigns": "No players to rank yet",
    "/impact": "No snapshot yet",
    "/network": "No snapshot yet",
    "/record": "There is no track record yet",
}
HTML = {"Accept": "text/html"}


@pytest.fixture
def stranger(guarded):
    with httpx.Client(base_url=guarded.url, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def visitor(browser, guarded):
    with browser.new_context() as context, Visitor(context, guarded.url) as someone:
        someone.expected_statuses = {401, 403}
        yield someone


def test_signing_in_leads_to_the_page_that_was_asked_for_and_signing_out_ends_it(visitor):
    page = visitor.page
    assert visitor.open("/risk?min_percent=70").status == 401
    for key, refusal in (("guess", "not the read key"), ("ingest-key", "only sends events")):
        visitor.sign_in(key)
        visitor.sees(refusal, "[role=alert]")
    visitor.sign_in("read-key ")
    expect(page.locator("h1")).to_have_text("At risk")
    assert page.url.endswith("/risk?min_percent=70")

    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
    assert not any("-key" in text for text in (cookie["value"], *visitor.addresses))

    page.get_by_role("button", name="Sign out").click()
    expect(page.locator("h1")).to_have_text("Sign in")
    assert page.context.cookies() == []


def test_the_cookie_is_secure_over_https_and_opens_no_more_than_the_read_key(stranger):
    behind_proxy = stranger.post("/login", json={"key": "read-key"}, headers={"Origin": "https://onemore.example"})
    assert "Secure" in behind_proxy.headers["Set-Cookie"]
    assert "Secure" not in stranger.post("/login", json={"key": "admin-key"}).headers["Set-Cookie"]
    assert COOKIE in stranger.cookies
    assert stranger.get("/v1/status").status_code == 200
    assert stranger.delete("/v1/players/p1").status_code == 401


def test_pages_forbid_framing_and_inline_code_and_openapi_describes_each_answer(guarded, stranger):
    paths = guarded.read("/openapi.json")["paths"]
    asked = [(path, path) for path in EMPTY] + [
        ("/risk", "/risk?min_sessions=-1"),
        ("/player", "/player?id=nobody"),
        ("/network", "/network?snapshot=gone"),
        ("/campaigns/{campaign_id}", "/campaigns/gone"),
        ("/v1/snapshots/{snapshot_id}/report", "/v1/snapshots/gone/report"),
        *(("/static/{name}", f"/static/{name}") for name in ("style.css", "charts.js", "assets.py")),
    ]
    for route, address in asked:
        for reply in (guarded.get(address), stranger.get(address), stranger.get(address, headers=HTML)):
            kind = reply.headers["Content-Type"].partition(";")[0]
            assert kind in paths[route]["get"]["responses"][str(reply.status_code)]["content"], address
            if kind == "text/html":
                policy = reply.headers["Content-Security-Policy"]
                assert policy.startswith("default-src 'none'")
                assert "frame-ancestors 'none'" in policy
                assert "unsafe" not in policy


def test_an_empty_service_says_what_to_do(visitor, guarded):
    visitor.open("/")
    visitor.sign_in("read-key")
    expect(visitor.page.locator("h1")).to_have_text("Overview")
    visitor.page.set_viewport_size({"width": 360, "height": 800})
    for path, text in EMPTY.items():
        assert visitor.open(path).status == 200
        visitor.sees(text)
        assert not visitor.overflows(), path
        assert "onemore snapshot" not in visitor.page.inner_text("main")
        if path != "/":
            visitor.click("See how to send events")
            visitor.sees(EMPTY["/"])


def test_a_first_event_shows_with_what_stands_still_and_why(browser, serve, tmp_path):
    service = serve("--data", tmp_path, "--role", "api", "--role", "worker")
    with browser.new_context() as context, Visitor(context, service.url) as visitor:
        service.post("/v1/events", json={"player_id": "p1", "name": "play"}).raise_for_status()
        eventually(lambda: service.read("/v1/status")["players"], "the worker")
        for path in (*EMPTY, "/player?id=p1"):
            visitor.open(path)
            expect(visitor.page.locator(".pulse")).to_have_text("No trainer")
            visitor.sees("No trainer is running.")
            visitor.sees("The model is warming up")
        visitor.sees("Just now")
