"""The demo's trigger, and one that is made, paused and deleted in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from service.simulate.showcase import ANSWER_RATES
from tests.service.dashboard.visitor import WIDTHS, Visitor
from tests.support.browser import drawn
from tests.support.needs import eventually
from tests.support.processes import Service
from tests.support.receiver import SECRET, Receiver

pytestmark = pytest.mark.xdist_group("dashboard")
KEYS = {f"ONEMORE_{name.upper()}_KEY": f"{name}-key" for name in ("ingest", "read", "admin")}


def test_the_demos_trigger_measures_the_lift_that_its_players_were_given(visitor, demo):
    eventually(lambda: demo.read("/v1/triggers/winback")["lift"], "the first result", every=0.3)
    trigger = demo.read("/v1/triggers/winback")
    assert trigger["lift"]["low"] > 0
    for variant in trigger["variants"]:
        planted, lift = ANSWER_RATES[variant["variant"]] * (1 - trigger["holdout"]["return_rate"]), variant["lift"]
        assert lift["value"] == pytest.approx(planted, abs=1.25 * (lift["high"] - lift["low"]))  # five standard errors
    assert trigger["best_variant"] == max(ANSWER_RATES, key=ANSWER_RATES.get)
    assert trigger["messages"]["delivered"] >= trigger["treated"]["measured"] > 100

    for width in (1366, 360):
        visitor.page.set_viewport_size({"width": width, "height": 800})
        visitor.open("/triggers")
        assert not visitor.overflows()
        visitor.click("winback")
        expect(visitor.tile("Lift")).to_contain_text("+")
        visitor.sees("The best variant is free_hints", "#variants")
        visitor.sees("Delivered", "#deliveries table")
        assert visitor.charts()
        assert not visitor.overflows()


@pytest.fixture(scope="module")
def keyed(demo):
    """A second API on the demo's data, which asks for keys and whose destination refuses every message."""
    with (
        Receiver(lambda _: 500) as receiver,
        Service(
            *("serve", "--role", "api", "--data", demo.data, "--destination", f"crm={receiver.url}"),
            *("--campaign-key", "campaign-key"),
            env=KEYS | {"ONEMORE_WEBHOOK_SECRET": SECRET},
        ) as service,
    ):
        yield service


@pytest.fixture
def operator(browser, keyed):
    with browser.new_context() as context, Visitor(context, keyed.url) as visitor:
        visitor.expected_statuses = {401, 403}
        yield visitor


def test_a_trigger_is_previewed_and_then_made_paused_and_deleted_with_the_admin_key(operator, demo):
    visitor, page = operator, operator.page

    def button(name, key="admin-key"):
        found = page.get_by_role("button", name=name, exact=True)
        page.locator("form", has=found).get_by_label("Admin key").fill(key)
        return found

    visitor.open("/triggers")
    visitor.sign_in("read-key")
    button("Send a test message").click()
    visitor.sees("The receiver answered 500", "#destinations")

    page.get_by_label("Players a day, at most").fill("2")
    page.get_by_label("Variants").fill("gems: 3, discount: 1")
    page.get_by_label("If there are more").select_option("Lifetime value")
    page.get_by_label("Time zone").select_option("platform")
    visitor.apply()
    visitor.sees("of whom 2 a day would enter", "#reach")
    page.get_by_label("Name", exact=True).fill("few")
    button("Start sending", "read-key").click()
    visitor.sees("That is not the admin key.", "#refusal")
    button("Start sending").click()
    expect(page.locator("h1")).to_contain_text("few")
    plan = demo.read("/v1/triggers/few")["plan"]
    assert (plan["min_risk"], plan["max_per_day"], plan["holdout"]) == (0.6, 2, 0.1)
    assert (plan["send_between"], plan["timezone_property"]) == (["09:00", "21:00"], "platform")
    assert (plan["variants"], plan["sort"]) == ({"gems": 3, "discount": 1}, "lifetime_value")

    drawn(page)
    button("Pause").dblclick()
    visitor.sees("Paused", "h1")
    drawn(page)
    # The second click of a slow double click lands on the next page.
    button("Resume").dispatch_event("click", {"detail": 2})
    drawn(page)
    assert demo.read("/v1/triggers/few")["paused"]
    assert visitor.addresses.count(f"{visitor.origin}/v1/triggers/few") == 1

    page.get_by_text("Delete this trigger").click()
    button("Delete").click()
    expect(page.locator("h1")).to_have_text("Triggers")
    assert demo.get("/v1/triggers/few").status_code == 404


def test_a_campaign_is_made_with_the_campaign_key_and_not_with_the_read_key(operator, demo):
    visitor, page = operator, operator.page
    visitor.open("/campaigns?limit=10&overlap=allowed")
    visitor.sign_in("read-key")
    page.get_by_label("Name", exact=True).fill("keyed")
    page.get_by_label("Campaign or admin key").fill("read-key")
    visitor.click("Freeze the list", "button")
    visitor.sees("That is not the campaign or admin key.", "#refusal")
    page.get_by_label("Campaign or admin key").fill("campaign-key")
    visitor.click("Freeze the list", "button")
    expect(page.locator("h1")).to_contain_text("keyed")
    assert not any("-key" in address for address in visitor.addresses)
    demo.delete("/v1/campaigns/keyed").raise_for_status()


def test_a_list_that_has_grown_since_its_preview_is_not_frozen(visitor, demo):
    def arrive(numbers):
        demo.publish(*({"player_id": f"k{n}", "name": "attempt", "properties": {"platform": "kiosk"}} for n in numbers))
        eventually(lambda: demo.read("/v1/overview")["segments"]["platform"].get("kiosk") == numbers.stop, "a ranking")

    visitor.expected_statuses = {409}
    arrive(range(12))
    visitor.open("/campaigns?min_percent=0&segment=platform:kiosk")
    visitor.page.get_by_label("Name", exact=True).fill("grown")
    arrive(range(12, 30))
    visitor.click("Freeze the list", "button")
    visitor.sees("Nothing was started, because the preview counted", "#refusal")
    assert demo.get("/v1/campaigns/grown").status_code == 404


def test_a_players_page_has_their_value_at_risk_their_guest_ids_and_their_messages(visitor, demo):
    members = demo.read("/v1/triggers/winback/players", group="treated")["players"]
    told = [each["player_id"] for each in members if each["message"] == "delivered" and each["player_id"][0] == "p"]
    answers = demo.post("/v1/risk", json={"player_ids": told[:200]}).json()["players"]
    player = max((each for each in answers if each["state"] == "active"), key=lambda each: each["value"])["player_id"]
    demo.publish({"player_id": player, "guest_id": "<old phone>", "name": "attempt"})
    eventually(lambda: demo.get("/v1/players/<old phone>").is_success, "the link")
    eventually(lambda: demo.read("/v1/entries", player_id=player)["entries"], "the archive")
    for width in WIDTHS:
        visitor.page.set_viewport_size({"width": width, "height": 800})
        visitor.open(f"/player?id={player}")
        assert not visitor.overflows()
    visitor.sees("<old phone>", "#linked")
    visitor.sees(re.compile(r"winback trigger\s+Treated.*Delivered", re.DOTALL), "#entries")
    revenue, at_risk = (
        float(visitor.tile(f"{label} (USD)").inner_text().replace(",", "")) for label in ("Revenue", "Revenue at risk")
    )
    percent = int(visitor.tile("Churn risk").inner_text().strip("<>%"))
    assert revenue > 0
    assert at_risk == pytest.approx(revenue * percent / 100, abs=0.01 * revenue + 0.01)
