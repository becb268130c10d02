"""Signing in and out, directly and behind a proxy that ends TLS."""

import re

import pytest
from playwright.sync_api import expect

from tests.service.dashboard.visitor import Visitor
from tests.support.proxy import https_proxy

pytestmark = pytest.mark.xdist_group("dashboard")


@pytest.fixture
def visitor(browser, guarded):
    with browser.new_context() as context, Visitor(context, guarded.url) as someone:
        someone.expected_statuses = {401, 403, 404, 502}
        yield someone


@pytest.mark.parametrize(
    ("typed", "heading", "reached"),
    [
        ("/login", "Overview", "/"),
        ("/risk/?min_percent=70", "At risk", "/risk?min_percent=70"),
        ("/Campaigns", "Campaigns", "/campaigns"),
        ("/rsik", "Not found", "/rsik"),
    ],
)
def test_no_address_ends_on_raw_json(visitor, typed, heading, reached):
    visitor.open(typed)
    visitor.sign_in("read-key")
    expect(visitor.page.locator("h1")).to_have_text(heading)
    assert visitor.page.url == visitor.origin + reached
    if heading == "Not found":
        visitor.click("/risk")
        expect(visitor.page.locator("h1")).to_have_text("At risk")


def test_a_link_that_no_longer_works_leads_to_the_form_and_says_why(visitor):
    visitor.open("/sign-in?token=used")
    visitor.sees("has been used or has expired", "[role=alert]")
    visitor.sign_in("read-key")
    expect(visitor.page.locator("h1")).to_have_text("Overview")
    assert visitor.page.url == f"{visitor.origin}/"


def test_programs_still_get_json_for_an_unknown_address(guarded):
    assert guarded.get("/risk/").json()["error"]["code"] == "not_found"
    assert guarded.get("/v1/rsik", headers={"Accept": "text/html, */*"}).json()["error"]["code"] == "not_found"
    assert guarded.get("/login").headers["Allow"] == "POST"


def test_an_expired_cookie_keeps_the_page_that_was_asked_for_and_a_failed_sign_out_says_so(visitor):
    page = visitor.page
    visitor.open("/")
    visitor.sign_in("read-key")
    expect(page.locator("h1")).to_have_text("Overview")
    page.context.clear_cookies()
    page.get_by_role("link", name="Cohorts").press("Enter")
    visitor.sign_in("read-key")
    expect(page.locator("h1")).to_have_text("Cohorts")

    page.route("**/logout", lambda route: route.fulfill(status=502, body="Bad gateway"))
    page.get_by_role("button", name="Sign out").press("Enter")
    expect(page.get_by_text("You are still signed in.")).to_be_visible()


def test_behind_an_https_proxy_that_rewrites_the_host(browser, guarded, tmp_path):
    with (
        https_proxy(guarded.url, tmp_path) as origin,
        browser.new_context(ignore_https_errors=True) as context,
        Visitor(context, origin) as visitor,
    ):
        page, visitor.expected_statuses = visitor.page, {401}
        visitor.open("/login")
        visitor.sign_in("read-key")
        visitor.sees(f"curl {origin}/v1/events")
        assert [cookie["secure"] for cookie in context.cookies()] == [True]
        visitor.open("/risk/")
        expect(page).to_have_url(re.compile(f"^{origin}/risk$"))
        page.get_by_role("button", name="Sign out").click()
        expect(page.locator("h1")).to_have_text("Sign in")
        assert context.cookies() == []
