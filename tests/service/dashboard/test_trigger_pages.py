"""The demo's trigger, and one that is made, paused and deleted in Chromium."""

import pytest
from playwright.sync_api import expect

from service.simulate.showcase import ANSWER_RATE
from tests.service.dashboard.visitor import Visitor
from tests.support.needs import eventually
from tests.support.processes import Service
from tests.support.receiver import SECRET, Receiver

pytestmark = pytest.mark.xdist_group("dashboard")
KEYS = {f"ONEMORE_{name.upper()}_KEY": f"{name}-key" for name in ("ingest", "read", "admin")}


def test_the_demos_trigger_measures_the_lift_that_its_players_were_given(visitor, demo):
    eventually(lambda: demo.read("/v1/triggers/winback")["lift"], "the first result", every=0.3)
    trigger = demo.read("/v1/triggers/winback")
    planted, lift = ANSWER_RATE * (1 - trigger["holdout"]["return_rate"]), trigger["lift"]
    assert lift["low"] > 0
    assert lift["value"] == pytest.approx(planted, abs=lift["high"] - lift["low"])  # four standard errors
    assert trigger["messages"]["delivered"] >= trigger["treated"]["measured"] > 100

    for width in (1366, 360):
        visitor.page.set_viewport_size({"width": width, "height": 800})
        visitor.open("/triggers")
        assert not visitor.overflows()
        visitor.click("winback")
        expect(visitor.tile("Lift")).to_contain_text("+")
        visitor.sees("Delivered", "#deliveries table")
        assert visitor.charts()
        assert not visitor.overflows()


def test_a_trigger_is_previewed_and_then_made_paused_and_deleted_with_the_admin_key(browser, demo):
    with (
        Receiver(lambda _: 500) as receiver,
        Service(
            *("serve", "--role", "api", "--data", demo.data, "--destination", f"crm={receiver.url}"),
            env=KEYS | {"ONEMORE_WEBHOOK_SECRET": SECRET},
        ) as guarded,
        browser.new_context() as context,
        Visitor(context, guarded.url) as visitor,
    ):
        page, visitor.expected_statuses = visitor.page, {401, 403}

        def press(name, key="admin-key"):
            button = page.get_by_role("button", name=name, exact=True)
            page.locator("form", has=button).get_by_label("Admin key").fill(key)
            button.click()

        visitor.open("/triggers")
        visitor.sign_in("read-key")
        press("Send a test message")
        visitor.sees("The receiver answered 500", "#destinations")

        page.get_by_label("Players a day, at most").fill("2")
        visitor.apply()
        page.get_by_label("Name", exact=True).fill("few")
        visitor.sees("players a day, of whom 2 a day would enter", "#reach")
        press("Start sending", "read-key")
        visitor.sees("That is not the admin key.", "#plan")
        press("Start sending")
        expect(page.locator("h1")).to_contain_text("few")
        plan = demo.read("/v1/triggers/few")["plan"]
        assert (plan["min_risk"], plan["max_per_day"], plan["holdout"]) == (0.6, 2, 0.1)

        press("Pause")
        visitor.sees("Paused", "h1")
        assert demo.read("/v1/triggers/few")["paused"]
        page.get_by_text("Delete this trigger").click()
        press("Delete")
        expect(page.locator("h1")).to_have_text("Triggers")
        assert demo.get("/v1/triggers/few").status_code == 404


def test_a_campaign_is_made_with_the_campaign_key_and_not_with_the_read_key(browser, demo):
    with (
        Service("serve", "--role", "api", "--data", demo.data, "--campaign-key", "campaign-key", env=KEYS) as guarded,
        browser.new_context() as context,
        Visitor(context, guarded.url) as visitor,
    ):
        page, visitor.expected_statuses = visitor.page, {401, 403}
        visitor.open("/campaigns?limit=10&overlap=allowed")
        visitor.sign_in("read-key")
        page.get_by_label("Name", exact=True).fill("keyed")
        page.get_by_label("Campaign or admin key").fill("read-key")
        visitor.click("Freeze the list", "button")
        visitor.sees("That is not the campaign or admin key.", "#plan")
        page.get_by_label("Campaign or admin key").fill("campaign-key")
        visitor.click("Freeze the list", "button")
        expect(page.locator("h1")).to_contain_text("keyed")
        assert not any("-key" in address for address in visitor.addresses)
    demo.delete("/v1/campaigns/keyed").raise_for_status()
