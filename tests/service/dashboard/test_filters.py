"""The form, the list, the address and the download agree, however quickly the filters change or slowly pages come."""

import random
import re
from urllib.parse import parse_qs, urlsplit

import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.service.dashboard.old_game import HIGH, LOW, history
from tests.service.dashboard.visitor import PHONE, WIDTHS, Visitor, hold_back, let_go
from tests.support.browser import drawn

pytestmark = pytest.mark.xdist_group("dashboard")

MENUS = {"state": ["", "churned"], "sort": ["", "last_seen"]}
NUMBERS = {"min_sessions": ["", "1", "2"], "max_sessions": ["", "3", "9"]}
BOXES = {"segment": ["platform:ios", "platform:android"], "activated": [LOW], "not_activated": [HIGH, "paid"]}

# Playwright waits for a page that is on its way, and a hasty user does not, so the steps run inside the page.
HASTY_USER = """(steps) => void setTimeout(async () => {
  for (const [name, value] of steps) {
    const form = document.querySelector("#filters");
    const field = form.querySelector(`[name="${name}"]:is(.picker [value="${value}"], :not(.picker *))`);
    if (name === "Apply") form.querySelector(".apply").click();
    else if (field.type === "checkbox") field.click();
    else {
      field.value = value;
      for (const kind of ["input", "change"]) field.dispatchEvent(new Event(kind, { bubbles: true }));
    }
    await new Promise((next) => setTimeout(next));
  }
  console.log("done");
})"""
FIELDS = "(form) => `${new URLSearchParams(new FormData(form))}`"


@pytest.fixture(scope="module")
def players(old_game):
    """One row for each player, from the history alone. Its runs are an hour or more apart, so each is a session."""
    runs = pd.DataFrame(history(), columns=["id", "time", "event", "score", "platform"])
    found = runs.groupby("id").agg(
        last=("time", "max"), sessions=("time", "size"), best=("score", "max"), platform=("platform", "first")
    )
    silence = pd.Timestamp(old_game.read("/v1/overview")["as_of"]) - pd.to_datetime(found["last"])
    reached = {LOW: found.best >= 59, HIGH: found.best >= 960, "paid": False}
    return found.assign(churned=silence >= pd.Timedelta(days=7), **reached)


@pytest.fixture
def visitor(browser, old_game):
    with browser.new_context() as context, Visitor(context, old_game.url) as someone:
        yield someone


def matching(players, chosen):
    [least], [most] = chosen.get("min_sessions", [0]), chosen.get("max_sessions", [1000])
    passes = players.sessions.between(int(least), int(most)) & (players.churned == ("state" in chosen))
    passes &= ("platform:" + players.platform).isin(chosen.get("segment", BOXES["segment"]))
    passes &= players[[*chosen.get("activated", ())]].all(axis=1)
    passes &= ~players[[*chosen.get("not_activated", ())]].any(axis=1)
    return players[passes]


def random_steps(chance, chosen):
    """Changes, with presses of Apply among them. `chosen` is kept up to date with what the user has asked for."""
    for _ in range(chance.randint(2, 7)):
        name = chance.choice([*MENUS, *NUMBERS, *BOXES, "segment"])
        value = chance.choice((MENUS | NUMBERS | BOXES)[name])
        chosen[name] = chosen.get(name, set()) ^ {value} if name in BOXES else {value} - {""}
        if not chosen[name]:
            del chosen[name]
        yield name, value
        if chance.random() < 0.5:
            yield "Apply", None


def as_sets(query):
    return {name: set(values) for name, values in parse_qs(query).items() if not name.endswith("_percent")}


@pytest.mark.parametrize("width", WIDTHS)
def test_random_quick_changes_on_a_slow_connection_leave_everything_in_agreement(visitor, players, width):
    page, chance, chosen, sizes = visitor.page, random.Random(width), {}, set()
    page.set_viewport_size({"width": width, "height": 800})
    visitor.open("/risk?min_percent=0")
    for _ in range(6):
        steps = list(random_steps(chance, chosen))
        held = hold_back(page, r"\d/risk\?")
        with page.expect_console_message(lambda message: message.text == "done"):
            page.evaluate(HASTY_USER, steps)
        let_go(page, held)
        drawn(page)

        downloaded = [row["player_id"] for row in visitor.download_csv("Download CSV")]
        expected = matching(players, chosen)
        assert as_sets(page.locator("#filters").evaluate(FIELDS)) == chosen, steps
        assert as_sets(urlsplit(page.url).query) == chosen, steps
        assert sorted(downloaded) == sorted(expected.index), steps
        assert page.locator("td.id").all_inner_texts() == downloaded[:25], steps
        expect(visitor.tile("Players on this list")).to_have_text(str(len(expected)))
        if "sort" in chosen:
            assert expected["last"][downloaded].is_monotonic_decreasing
        sizes.add(len(expected))
    assert len(sizes) >= 4


def test_next_page_straight_after_a_new_filter_gives_the_top_of_the_new_list(visitor, players):
    visitor.open("/risk?state=churned")
    visitor.click("Next page")
    visitor.page.get_by_label("Sessions, at least").fill("2")
    visitor.click("Next page")
    visitor.sees(f"Players 1–25 of {len(matching(players, {'state': {'churned'}, 'min_sessions': {2}}))}", "#players")


def test_going_back_shows_the_filters_of_the_list_and_not_those_that_led_away_from_it(visitor):
    page, least = visitor.page, visitor.page.get_by_label("Sessions, at least")
    visitor.open("/risk?state=churned&min_sessions=2")
    before = visitor.tile("Players on this list").inner_text()
    least.fill("4")
    visitor.choose("Segments", "platform: ios")
    visitor.apply()
    page.go_back()
    expect(visitor.tile("Players on this list")).to_have_text(before)
    expect(least).to_have_value("2")
    expect(page.locator("#filters [type=checkbox]:checked")).to_have_count(0)


def test_an_update_that_was_on_its_way_does_not_undo_a_change(visitor):
    page = visitor.page
    page.clock.install()
    visitor.open("/risk?state=churned")
    held = hold_back(page, r"\d/risk\?")
    with page.expect_request(re.compile(r"\d/risk\?")):
        page.clock.fast_forward(10_000)
    visitor.choose("Segments", "platform: ios")
    with page.expect_request_finished():
        let_go(page, held)
    expect(page.locator("#players")).to_have_css("opacity", "0.35")
    visitor.apply()
    assert "segment=platform%3Aios" in page.url


def test_the_keyboard_alone_sets_a_filter_and_keeps_its_place(visitor):
    page, summary = visitor.page, visitor.page.locator("#segment-picker summary")
    page.set_viewport_size(PHONE)
    visitor.open("/risk?state=churned")
    summary.focus()
    for key in ("Enter", "Tab", "Tab", "Space", "Escape"):
        page.keyboard.press(key)
    expect(summary).to_be_focused()
    expect(summary).to_have_text("platform: ios")
    expect(page.locator("#segment-picker .options")).to_be_hidden()

    page.get_by_label("Sessions, at most").press("Enter")
    expect(page).to_have_url(re.compile("segment=platform%3Aios"))
    expect(page.get_by_label("Sessions, at most")).to_be_focused()


def test_a_printout_names_the_game_and_the_filters_that_are_set(visitor, old_game):
    page = visitor.page
    visitor.open("/risk?state=churned&segment=platform:ios&min_sessions=2")
    expect(page.locator("#printed-game")).to_be_hidden()
    page.emulate_media(media="print")
    printed = page.inner_text("body")
    assert old_game.read("/v1/status")["game"]["name"].upper() in printed
    assert all(words in printed for words in ("platform: ios", "Sessions, at least"))
    assert not any(words in printed for words in ("platform: android", "Sessions, at most", "Apply"))
