"""The demo's Revenue page, in Chromium."""

import pytest
from playwright.sync_api import expect

from service.reports.report import report

pytestmark = pytest.mark.xdist_group("dashboard")


def test_one_channel_pays_back_and_the_other_does_not(visitor):
    page = visitor.page
    page.set_viewport_size({"width": 360, "height": 800})
    visitor.open("/revenue")
    expect(page.locator("#returns tr", has_text="search")).to_contain_text("Has paid back")
    expect(page.locator("#returns tr", has_text="video")).to_contain_text("Will not pay back")
    assert {"Return on spend, by age", "Revenue per player, by age", "Daily revenue (USD)"} <= set(visitor.charts())
    assert not visitor.overflows()


def test_an_age_out_of_reach_says_what_is_needed(visitor):
    visitor.open("/revenue?days=300&split=channel")
    visitor.sees("Day 300 needs", "#ltv-needs")


def test_the_report_has_the_returns_and_the_forecast(snapshot):
    html = report(snapshot)
    assert all(text in html for text in ("Spend on channel:search has paid back", "Chart: Daily revenue (USD)"))
