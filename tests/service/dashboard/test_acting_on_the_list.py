"""A download or a campaign is of the list that the filters describe, however fast one clicks or slow the service is."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.service.dashboard.visitor import PHONE, words_of

pytestmark = pytest.mark.xdist_group("dashboard")


def test_a_click_straight_after_typing_acts_on_the_new_list(visitor, demo):
    page = visitor.page
    visitor.open("/risk")
    page.get_by_label("Sessions, at least").fill("4")
    expect(page.locator("#players")).to_have_css("opacity", "0.35")
    rows = visitor.download_csv("Download CSV")
    assert min(int(row["sessions"]) for row in rows) == 4
    assert len(rows) == pytest.approx(
        len(demo.read("/v1/risk", min_risk=0.5, min_sessions=4, limit=1000)["players"]), abs=3
    )

    page.get_by_label("Sessions, at least").fill("6")
    page.get_by_role("link", name="Make a campaign").press("Enter")
    expect(page.locator("h1")).to_have_text("Campaigns")
    expect(page.get_by_label("Sessions, at least")).to_have_value("6")


def test_the_download_of_a_count_waits_for_its_segment_too(visitor):
    page = visitor.page
    visitor.open("/activity")
    visitor.choose("Segments", "platform: ios")
    with page.expect_download() as started:
        page.get_by_role("link", name="Download CSV").click()
    assert "segment=platform%3Aios" in started.value.url
    visitor.sees("platform:ios", ".lead")


def test_of_several_downloads_with_one_name_the_one_that_was_clicked_follows_the_filter(visitor):
    page = visitor.page
    visitor.open("/revenue")
    visitor.choose("Segments", "platform: ios")
    with page.expect_download() as started:
        page.locator("a[download][href^='/v1/forecast']").first.click()
    assert re.search(r"/v1/forecast\?.*segment=platform%3Aios", started.value.url)


@pytest.mark.parametrize(("path", "button"), [("/campaigns", "Freeze the list"), ("/triggers", "Start sending")])
def test_nothing_starts_with_settings_that_were_not_previewed(visitor, demo, path, button):
    page, start = visitor.page, visitor.page.get_by_role("button", name=button)
    visitor.open(f"{path}?min_sessions=9")
    page.get_by_label("Name", exact=True).fill("hasty")
    page.get_by_label("Sessions, at least").fill("2")
    expect(start).to_be_disabled()
    page.get_by_label("Sessions, at least").fill("9")
    expect(start).to_be_enabled()

    page.get_by_label("Sessions, at least").fill("3")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile(f"{path}\\?.*min_sessions=3"))
    assert json.loads(page.locator("#start").get_attribute("data-plan"))["min_sessions"] == 3
    assert demo.get(f"/v1{path}/hasty").status_code == 404


def test_pages_have_a_position_and_a_way_back_and_their_download_is_of_the_same_ranking(visitor, demo):
    page, ids = visitor.page, visitor.page.locator("td.id")
    page.set_viewport_size(PHONE)
    visitor.open("/risk")
    visitor.sees("Players 1–25 of ", "#players h3")
    first = ids.all_inner_texts()
    visitor.click("Next page")
    visitor.sees("Players 26–50 of ", "#players h3")
    expect(page.locator("#players h3")).to_be_in_viewport()
    expect(page.locator(".pulse")).to_have_text("Paused")
    second = ids.all_inner_texts()

    demo.publish({"player_id": second[0], "name": "attempt"})
    assert [row["player_id"] for row in visitor.download_csv("Download CSV")[:50]] == first + second

    ids.nth(20).scroll_into_view_if_needed()
    visitor.click(second[20])
    page.go_back()
    expect(page.get_by_role("link", name=second[20], exact=True)).to_be_in_viewport()
    visitor.click("Previous page")
    assert ids.all_inner_texts() == first


def test_a_name_that_is_taken_in_any_case_makes_nothing_and_says_so(visitor, demo):
    page = visitor.page
    visitor.expected_statuses = {409}

    def freeze(name):
        visitor.open("/campaigns?overlap=allowed&limit=10")
        page.get_by_label("Name", exact=True).fill(name)
        page.keyboard.press("Enter")

    freeze("twice")
    expect(page).to_have_url(re.compile("/campaigns/twice$"))
    visitor.sees("Contact the treated group now")
    exact = visitor.download("exact ids as JSON Lines").read_text().splitlines()
    assert list(map(json.loads, exact)) == demo.read("/v1/campaigns/twice/players")["players"]
    freeze("twice")
    visitor.sees("twice was made earlier with this plan, so nothing new was made.", "#refusal")
    freeze("Twice")
    visitor.sees("differs from it only in letter case", "#refusal")
    assert demo.get("/v1/campaigns/Twice").status_code == 404
    demo.delete("/v1/campaigns/twice").raise_for_status()

    [trigger] = demo.read("/v1/triggers")["triggers"]
    assert "Idempotent-Replayed" in demo.post("/v1/triggers", json=trigger["plan"]).headers
    assert demo.post("/v1/triggers", json=trigger["plan"] | {"id": trigger["id"].upper()}).status_code == 409


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ("min_risk=0.7", "Did you mean min_percent?"),
        ("segmnet=platform:ios", "Did you mean segment?"),
        ("min_percent=much", "Write a whole number."),
        ("max_percent=120", "It should be less than or equal to 100."),
        ("segment=ios", "Write NAME:VALUE, such as platform:ios."),
        ("segment=country:se", "one of the definition's segments (platform"),
        ("cursor=2", "It is no place in a list."),
        ("activated=flew", "'flew' is not one of the definition's activations"),
    ],
)
def test_a_mistyped_filter_is_named_with_advice_and_no_list_is_offered(demo, mistake, advice):
    reply = demo.get(f"/risk?min_sessions=3&{mistake}")
    assert reply.status_code == 422
    assert f"{mistake} was not applied." in words_of(reply)
    assert advice in words_of(reply)
    assert not re.search('id="players"| download>', reply.text)


def test_the_form_keeps_its_other_filters_after_a_mistyped_one(visitor):
    page = visitor.page
    visitor.expected_statuses = {422}
    visitor.open("/risk?min_sessions=3&min_percent=much")
    visitor.sees("min_percent=much was not applied.", "#mistakes")
    page.get_by_label("Sessions, at least").press("Enter")
    expect(page).to_have_url(re.compile(r"min_sessions=3$"))
    visitor.sees("Players 1–", "#players")


@pytest.mark.parametrize(
    ("address", "text"),
    [
        ("/risk?min_percent=90&max_percent=10&utm_source=mail", "runs backwards, from 90% down to 10%"),
        ("/campaigns?min_sessions=9&max_sessions=2", "runs backwards, from 9 down to 2"),
        ("/triggers?min_sessions=9&max_sessions=2", "runs backwards, from 9 down to 2"),
        ("/triggers?segment=platform:iOS", "“iOS” is not among the common values of platform ("),
        ("/cohorts?segment=ios", "Write NAME:VALUE"),
        ("/impact?study=erly", "It should be 'early' or 'lifetime'."),
    ],
)
def test_a_setting_that_cannot_be_meant_is_explained_on_its_own_page(demo, address, text):
    reply = demo.get(address)
    assert text in words_of(reply)
    assert re.search('<form [^>]*id="(filters|plan|view)"', reply.text)
    if "backwards" in text:
        assert not re.search('id="(start|players)"| download>', reply.text)
