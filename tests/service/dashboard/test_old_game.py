"""A game whose imported history ended in 2016: nothing may pass for the present, or for more than it is."""

import re

import pytest
from playwright.sync_api import expect

from schemas.times import DAY, parse_time
from tests.service.dashboard.old_game import DAYS, HIGH, LOW, START, history
from tests.service.dashboard.visitor import PHONE, Visitor
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("dashboard")


@pytest.fixture
def visitor(browser, old_game):
    with browser.new_context(viewport=PHONE) as context, Visitor(context, old_game.url) as someone:
        yield someone


def test_every_page_says_as_of_when_and_none_says_now(visitor):
    latest = max(history(), key=lambda row: row[1])[0]
    for path in ("/", "/activity", "/risk?min_percent=0", f"/player?id={latest}", "/campaigns", "/network", "/record"):
        visitor.open(path)
        expect(visitor.page.locator(".as-of")).to_have_text(re.compile(r"As of \d+ Mar 2016, \d\d:\d\d UTC\."))
        expect(visitor.page.locator(".pulse")).to_have_text("Stale")
        assert not re.search(r"Just now|\d (min|h|d) ago", visitor.page.inner_text("main")), path
        assert not visitor.overflows(), path


def test_a_campaign_does_not_say_to_contact_anyone_now(visitor):
    visitor.open("/campaigns?min_percent=0")
    visitor.sees("Its list is from play up to 2016-03-11 23:43 UTC, so some may be back already.")
    visitor.page.get_by_label("Name", exact=True).fill("late")
    visitor.click("Freeze the list", "button")
    visitor.sees("Hold off until the feed is current.")
    assert "Contact" not in visitor.page.inner_text("main")


def test_the_curve_has_a_verdict_and_says_who_was_left_out(visitor):
    # History is learned up to the start of its last day, and an outcome takes churn_after + lateness.
    known = START + (DAYS - 1 - 8) * DAY
    firsts = {player: parse_time(time) for player, time, *_ in reversed(list(history()))}
    new = sum(time > known for time in firsts.values())
    visitor.open("/network")
    visitor.sees(f"It covers {240 - new} of 240 players. Left out: {new} first played after 2016-03-03 00:00 UTC")
    visitor.sees(re.compile(r"^(3[5-9]|4[0-5])% of players leave after their first session\."), "#retention-verdict")
    visitor.sees("What players did.", ".terms")
    assert "Player types" not in visitor.page.locator("h2").all_inner_texts()
    visitor.sees(re.compile(r"Player types need 100 players .* there are \d+\."), "#not-shown")


def test_the_matrix_leaves_out_nested_thresholds_and_tells_long_names_apart(visitor, old_game):
    edges = {(e["source"], e["target"]): e for e in old_game.read("/v1/snapshots/latest")["network"]["edges"]}
    assert edges[LOW, HIGH]["high"] < -1  # It would be found.
    assert {pair for pair, edge in edges.items() if edge["implied"]} == {(LOW, HIGH), (HIGH, LOW)}
    visitor.open("/network")
    visitor.sees("with the other activations held fixed")
    matrix = visitor.page.get_by_label("Chart: Influence matrix")
    assert len(set(matrix.locator(".head").all_text_contents())) == 4
    matrix.press("Home")
    matrix.press("ArrowRight")
    visitor.sees(f"{LOW} → {HIGH}\nLeft out: by definition", "#tip")
    expect(matrix.locator(".cells text")).to_have_count(0)


def test_a_button_takes_a_snapshot_which_has_its_own_label_and_stays_chosen(visitor, old_game):
    page = visitor.page
    page.clock.install()
    visitor.open("/network")
    visitor.click("New snapshot")
    page.get_by_label("Since").fill("2016-02-05")
    page.get_by_label("Only players in").select_option("platform:ios")
    visitor.click("Take a snapshot", "button")
    visitor.sees("The snapshot is being taken")
    taken = page.url.rpartition("=")[2]
    eventually(lambda: old_game.get(f"/v1/snapshots/{taken}").status_code == 200, "the snapshot", 240, every=0.2)
    page.clock.fast_forward(10_000)

    picker = page.get_by_label("Snapshot", exact=True)
    expect(picker).to_have_value(taken)
    labels = picker.locator("option").all_inner_texts()
    assert len(set(labels)) == len(labels) >= 3
    for name in ("Overview", "Studies", "Network"):
        visitor.click(name)
    expect(picker).to_have_value(taken)

    page.emulate_media(media="print")
    expect(page.locator("#scope")).to_be_visible()
    visitor.sees("limited to platform:ios, since 5 Feb 2016", "#scope")
    expect(page.get_by_role("heading", name="Influence matrix All players")).to_be_visible()
    visitor.sees("Left out: 120 are not in platform:ios")
