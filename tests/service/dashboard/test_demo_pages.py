"""Every page of the demo, in Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from schemas.campaign import CampaignPlan
from tests.service.dashboard.visitor import words_of
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("dashboard")

GROUPS = {"Activity": "Counts", "Alarms": "Changes", "At risk": "Live ops", "Impact": "Studies"}
"""A phone shows a group's pages once its first is open."""
CHARTS = {
    "Activity": {"Players by day", "New players", "Sessions", "Revenue (USD)"},
    "Cohorts": {"Retention over time"},
    "Progress": {"Where players stop", "Players at each step"},
    "Funnels": set(),
    "Revenue": set(),
    "Alarms": set(),
    "Why it changed": set(),
    "Comparisons": set(),
    "At risk": set(),
    "Player": set(),
    "Campaigns": set(),
    "Triggers": set(),
    "Impact": {"Features, by impact", "Predicted against actual"},
    "Network": {"Influence matrix", "What goes with staying", "Retention curve"},
    "Track record": {"Calibration", "Lift"},
    "Overview": {"Players by day", "Retention over time", "Spread of risk", "Event flow"},
}
HIDDEN_PARTS = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)].filter((each) => each.checkVisibility());
  const pen = document.createElement("canvas").getContext("2d");
  const isCutShort = (menu) => {
    pen.font = getComputedStyle(menu).font;
    return pen.measureText(menu.selectedOptions[0].text).width > menu.clientWidth - 36;
  };
  const lacksAHint = (frame) => frame.scrollWidth > frame.clientWidth + 1 && !frame.matches(".overflowing[tabindex]");
  const lacksAScale = (plot) =>
    all(".x-tick").filter((tick) => plot.contains(tick) && tick.getBBox().width).length == 1;
  const bad = [all("select").filter(isCutShort), all(".scroll").filter(lacksAHint), all(".plot").filter(lacksAScale)];
  return bad.flat().map((each) => each.outerHTML.slice(0, 150));
}"""
"""Menus that are cut short, wide tables that do not say so, and axes with a single label."""
AWKWARD_IDS = ["..", "a/../b?c#d&e=%2F", "<script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "=1+1"]


def number(locator):
    return float(locator.inner_text().replace(",", ""))


@pytest.mark.parametrize("width", [1366, 360])
def test_every_page_draws_its_charts_and_fits_the_screen(visitor, width):
    visitor.page.set_viewport_size({"width": width, "height": 800})
    visitor.open("/")
    for name, charts in CHARTS.items():
        visitor.page.locator(".side").get_by_role("link", name=GROUPS.get(name, name) if width < 860 else name).click()
        expect(visitor.page.locator("h1")).to_have_text(name)
        assert charts <= set(visitor.charts()), name
        assert not visitor.overflows(), name
        assert visitor.page.evaluate(HIDDEN_PARTS) == [], name
        expect(visitor.page.locator(".as-of")).to_be_visible()
        assert not re.search(r"None\b(?! moved|\.| have)|\bnan\b|undefined|`|<code>", visitor.page.inner_text("main"))
    visitor.page.go_back()
    expect(visitor.page.locator("h1")).to_have_text("Track record")


def test_a_chart_gives_its_values_to_the_pointer_and_to_the_arrow_keys(visitor, demo):
    page, tip = visitor.page, visitor.page.locator("#tip")
    days = [day for day in demo.read("/v1/activity")["days"] if day["complete"]]
    visitor.open("/activity")
    plot = page.get_by_label("Chart: Players by day")
    plot.locator(".field").hover(position={"x": 1, "y": 50})
    expect(tip).to_contain_text(f"Daily: {days[0]['active']:,}\n")
    page.mouse.move(0, 0)
    expect(tip).to_be_hidden()

    for key, day in (("End", days[-1]), ("ArrowLeft", days[-2])):
        plot.press(key)
        expect(tip).to_contain_text(f"Daily: {day['active']:,} Weekly: {day['weekly_active']:,}")
        assert page.locator("[aria-live]").text_content() == tip.text_content()
    plot.press("Escape")
    expect(tip).to_be_hidden()


def test_the_overview_counts_the_players_who_began_in_the_last_week(visitor, demo):
    visitor.open("/")
    active, new, churned = (number(visitor.tile(name)) for name in ("Active players", "New players", "Churned"))
    players = demo.read("/v1/status")["players"]
    assert active + churned == pytest.approx(players, abs=10)
    assert new == pytest.approx(players * 7 / 60, rel=0.2)  # The demo's sign-ups are even over 60 days.
    expect(visitor.page.locator("main .banner")).to_have_count(0)


def test_the_list_its_totals_and_its_csv_follow_the_filters(visitor):
    page = visitor.page
    visitor.open("/risk")
    for label, value in (("Risk from (%)", "20"), ("Risk up to (%)", "80"), ("Sessions, at least", "2")):
        page.get_by_label(label).fill(value)
    visitor.choose("Segments", "platform: ios")
    visitor.apply()
    expect(page).to_have_url(re.compile("min_percent=20&max_percent=80&min_sessions=2&segment=platform%3Aios"))

    rows = visitor.download_csv("Download CSV")
    assert all(0.2 <= float(row["risk"]) <= 0.8 and int(row["sessions"]) >= 2 for row in rows)
    # The demo plays on, so the CSV may come from the next ranking.
    assert number(visitor.tile("Players on this list")) == pytest.approx(len(rows), abs=3)
    assert number(visitor.tile("Expected to churn")) == pytest.approx(sum(float(row["risk"]) for row in rows), abs=3)
    first = page.locator("td.id").all_inner_texts()
    assert len(set(first) & {row["player_id"] for row in rows[:25]}) >= 22
    visitor.sees("Silent for", "#players")

    visitor.click("Next page")
    second = page.locator("td.id").all_inner_texts()
    assert second
    assert not set(first) & set(second)
    expect(page.locator("#segment-picker summary")).to_have_text("platform: ios")

    ios = number(visitor.tile("Players on this list"))
    visitor.choose("Segments", "platform: android")
    page.get_by_label("Highest first").select_option("Revenue at risk")
    visitor.apply()
    expect(page).to_have_url(re.compile("segment=platform%3Aandroid&segment=platform%3Aios&sort=value_at_risk"))
    at_risk = [float(row["value_at_risk"]) for row in visitor.download_csv("Download CSV")]
    assert at_risk == sorted(at_risk, reverse=True)
    assert ios < len(at_risk) == pytest.approx(number(visitor.tile("Players on this list")), abs=5)
    assert number(visitor.tile("Revenue at risk (USD)")) == pytest.approx(sum(at_risk), rel=0.1)


def test_a_player_is_found_by_id_with_risk_reasons_and_activations(visitor, demo):
    risk = demo.read("/v1/risk", max_risk=0.6, min_sessions=10, limit=1)["players"][0]
    visitor.open("/player")
    visitor.page.get_by_label("Player id").fill(f" {risk['player_id']} ")
    visitor.click("Find", "button")
    assert visitor.charts() == ["How risk climbs with silence"]
    assert int(visitor.tile("Churn risk").inner_text()[:-1]) == pytest.approx(risk["risk"] * 100, abs=2)
    visitor.sees("of players who return are back sooner", "#reasons")
    details = demo.read(f"/v1/players/{risk['player_id']}")
    for name in (*details["activations"], *details["features"]):
        visitor.sees(name)
    visitor.sees(details["type"]["name"] if details["type"]["distinct"] else "no distinct types", "#type")


def test_a_campaign_is_made_from_the_list_and_its_treated_group_downloaded(visitor, demo):
    page = visitor.page
    visitor.open("/risk?min_percent=20&segment=platform:ios")
    visitor.click("Make a campaign")
    page.get_by_label("Hold out (%)").fill("25")
    visitor.apply()
    page.get_by_label("Name", exact=True).fill("brief")
    visitor.expected_statuses = {409}
    visitor.click("Freeze the list", "button")
    visitor.sees("exists with another plan", "#refusal")

    page.get_by_label("Name", exact=True).fill("winback-1")
    visitor.click("Freeze the list", "button")
    visitor.sees("It is too early to tell.")
    campaign = demo.read("/v1/campaigns/winback-1")
    asked = CampaignPlan(id="winback-1", holdout=0.25, min_risk=0.2, segment="platform:ios", exclusive=True)
    assert campaign["plan"] == asked.model_dump(mode="json")
    treated = visitor.download_csv("Download the treated group")
    listed = demo.read("/v1/campaigns/winback-1/players", group="treated")["players"]
    assert [(row["player_id"], float(row["risk"])) for row in treated] == [(e["player_id"], e["risk"]) for e in listed]
    assert len(treated) == number(visitor.tile("Treated")) > 0

    visitor.open("/campaigns?min_percent=20")
    visitor.sees("in another open window", "#reach")
    page.get_by_label("If in another test").select_option("Take anyway")
    visitor.apply()
    visitor.sees("winback-1", "#reach")
    visitor.click("winback-1")
    page.get_by_text("Delete this campaign").click()
    visitor.click("Delete", "button")
    expect(page).to_have_url(re.compile("/campaigns$"))
    assert demo.get("/v1/campaigns/winback-1").status_code == 404


def test_awkward_ids_and_properties_stay_text(visitor, demo):
    page, value = visitor.page, "<b onmouseover=alert(1)>"
    demo.publish(*({"player_id": each, "name": "attempt", "properties": {"platform": value}} for each in AWKWARD_IDS))
    eventually(lambda: value in demo.read("/v1/overview")["segments"]["platform"], "a ranking with them")
    visitor.open("/risk?min_percent=0")
    visitor.choose("Segments", f"platform: {value}")
    visitor.apply()
    expect(page.locator("td.id")).to_have_count(len(AWKWARD_IDS))
    assert {row["player_id"] for row in visitor.download_csv("Download CSV")} == {*AWKWARD_IDS[:-1], "'=1+1"}
    visitor.sees("gets an apostrophe in front", "#exact")
    exact = visitor.download("exact ids as JSON Lines").read_text().splitlines()
    assert {json.loads(line)["player_id"] for line in exact} == set(AWKWARD_IDS)
    for player in AWKWARD_IDS:
        visitor.click(player)
        expect(page.locator("h1 bdi")).to_have_text(player)
        visitor.sees(f"platform: {value}")
        page.go_back()


def test_a_page_updates_by_itself_except_while_something_is_typed(clocked_visitor, demo):
    visitor, page = clocked_visitor, clocked_visitor.page
    visitor.open("/")
    page.get_by_label("Player id").fill("half-typed")
    demo.post("/v1/events", json={"player_id": "p1", "name": "<i>late</i>", "time": "1999-01-01T00:00:00Z"})
    eventually(lambda: demo.read("/v1/status")["counts"]["rejected"], "the rejection to be counted")
    page.clock.fast_forward(10_000)
    expect(page.locator(".pulse")).to_have_text("Paused")
    expect(page.get_by_label("Player id")).to_have_value("half-typed")
    page.get_by_label("Player id").clear()
    page.clock.fast_forward(10_000)
    visitor.sees("<i>late</i>", "#rejections")
    expect(page.get_by_label("Player id")).to_be_focused()
    assert CHARTS["Overview"] == set(visitor.charts())


def test_a_page_is_live_only_while_it_updates(clocked_visitor):
    visitor, page, pulse = clocked_visitor, clocked_visitor.page, clocked_visitor.page.locator(".pulse")
    visitor.open("/risk")
    page.locator("h1").select_text()
    page.clock.fast_forward(10_000)
    expect(pulse).to_have_text("Paused")
    page.evaluate("getSelection().empty()")
    page.clock.fast_forward(10_000)
    expect(pulse).to_have_text("Live")

    page.route("**/*", lambda route: route.fulfill(status=502, body="Bad gateway"))
    visitor.expected_statuses = {502}
    page.clock.fast_forward(10_000)
    expect(page.locator("#offline")).to_be_visible()
    expect(pulse).to_have_text("Offline")
    page.unroute("**/*")
    page.clock.fast_forward(10_000)
    expect(page.locator("#offline")).to_be_hidden()


def test_a_form_that_was_not_used_is_left_off_the_paper(visitor):
    visitor.open("/network")
    assert visitor.page.locator("#trial-form").is_visible()
    visitor.page.emulate_media(media="print")
    try:
        assert visitor.page.locator(".unprinted:visible, #trial-form:visible").count() == 0
    finally:
        visitor.page.emulate_media(media="screen")


def test_the_demos_model_beats_silence_alone(demo):
    """Long silences flatter both scores, so the lead is plainest where there is still time to act."""
    record = demo.read("/v1/model")["track_record"]
    assert record["auc"] > record["silence_alone"]["auc"] + 0.003
    assert record["log_loss"] < record["silence_alone"]["log_loss"]
    assert record["short_silence"]["auc"] > record["short_silence_alone"]["auc"] + 0.03


def test_the_track_record_has_a_verdict_and_explains_its_terms(visitor):
    visitor.open("/record")
    verdict = visitor.page.locator("#verdict").inner_text()
    assert verdict.startswith("Risk has picked out those who churn better than their silence alone")
    assert {"Moment", "AUC", "Lift", "Log-loss"} <= set(visitor.page.locator(".terms dt").all_inner_texts())


@pytest.mark.parametrize(
    ("path", "status", "text"),
    [
        ("/player?id=<nobody>", 404, "No player has the id “<nobody>”"),
        ("/campaigns/none", 404, "no campaign with this name"),
        ("/impact?snapshot=gone", 404, "no such snapshot"),
        ("/risk?cursor=0123456789ab-25", 200, "top of the new one"),
    ],
)
def test_a_wrong_address_gets_a_page_that_explains(demo, path, status, text):
    reply = demo.get(path)
    assert reply.status_code == status
    assert text in words_of(reply)


def test_two_snapshots_are_compared_in_either_study(visitor, snapshot):
    page = visitor.page
    visitor.open("/impact")
    page.get_by_label("Compare this snapshot with").select_option("before")
    turned, weakened = snapshot.impact.early.features[:2]
    visitor.sees(f"{turned.name} has turned round: higher went with", "#comparison")
    visitor.sees(f"Changed by more than noise: {weakened.name}.", "#comparison")
    visitor.sees(f"{turned.name} (turned round)", "#comparison .rows")
    assert "Impact in each snapshot" in visitor.charts()
    page.get_by_label("Lifetime", exact=True).check()
    visitor.sees("No feature's impact differs by more than noise.", "#comparison")
    visitor.sees("Lifetime sessions")
    assert "Impact in each snapshot" in visitor.charts()
    assert {row["study"] for row in visitor.download_csv("impact")} == {"early", "lifetime"}


def test_a_campaign_shows_its_lift_once_the_window_has_passed(visitor, demo):
    [campaign] = eventually(
        lambda: [each for each in demo.read("/v1/campaigns")["campaigns"] if each["lift"]], "a result", timeout=120
    )
    visitor.open("/campaigns")
    visitor.click("brief")
    visitor.sees(campaign["message"])
    assert visitor.charts() == ["Lift in return rate"]
