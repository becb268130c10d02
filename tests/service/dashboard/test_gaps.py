"""A feed that had a hole in it, and of which one platform has since gone dark."""

import csv
import random
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from consumers.runtime.wall_clock import now
from schemas.feed import FeedGap
from schemas.status import Hour
from schemas.times import DAY, HOUR, MINUTE, format_time, parse_time
from service.rendering.charts.live import flow
from tests.service.dashboard.visitor import PHONE, Visitor
from tests.support.feeds import simulate
from tests.support.pipeline import at
from tests.support.processes import Service, onemore
from tests.support.studio import write_plays

pytestmark = pytest.mark.xdist_group("dashboard")

START = parse_time("2016-02-01T00:00:00Z")
HOLE, DARK, END = range(START + 15 * DAY, START + 17 * DAY), START + 18 * DAY, START + 20 * DAY


def history():
    chance = random.Random(1)
    for time in range(START, END, 5 * MINUTE):
        player = chance.randrange(400)
        platform = ("ios", "android")[player % 2]
        if time not in HOLE and not (platform == "ios" and time >= DARK):
            yield f"p{player}", format_time(time), "run", platform


def test_the_banner_the_chart_of_events_and_the_report_show_each_gap_with_what_to_do(browser, tmp_path):
    (tmp_path / "game.toml").write_text('segments = ["platform"]')
    with (tmp_path / "runs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("player_id", "time", "event", "platform"), *history()])
    onemore("import", "runs.csv", cwd=tmp_path)
    onemore("snapshot", cwd=tmp_path)
    hole = re.compile("The feed had a gap from 2016-02-15 23:5. UTC to 2016-02-18 00:0. UTC.*Import its events")
    dark = re.compile(r"The feed of platform:ios has had a gap since 2016-02-19 .*Check the sender, and import")
    with (
        Service("serve", "--role", "api", cwd=tmp_path) as service,
        browser.new_context(viewport=PHONE) as context,
        Visitor(context, service.url) as visitor,
    ):
        page = visitor.page
        for path in ("/risk", "/"):
            visitor.open(path)
            expect(page.locator(".banner", has_text=re.compile("gap"))).to_have_text([dark, hole])
            assert not visitor.overflows()

        chart = page.get_by_label("Chart: Event flow")
        field = chart.locator(".field").bounding_box()
        boxes = [each.bounding_box() for each in chart.locator(".shade rect").all()]
        hours = [[168 * (box["x"] - field["x"]) / field["width"], 168 * box["width"] / field["width"]] for box in boxes]
        assert hours == [pytest.approx([168 - (END - start) / HOUR, 48], abs=0.5) for start in (HOLE[0], DARK)]
        chart.press("End")
        visitor.sees(re.compile(r"20 Feb 2016, 23:00 UTC\n\d+ events?\nIn a gap in the feed of platform:ios"), "#tip")

        visitor.open("/v1/snapshots/latest/report")
        page.emulate_media(media="print")
        visitor.sees(re.compile("has had 2 gaps, the latest since 19 Feb 2016, in platform:ios only"), "#findings")
        expect(page.locator("#gaps dd")).to_have_text([dark, hole])


def test_the_chart_runs_on_into_a_gap_that_began_with_the_last_event():
    told = {"segment": None, "expected": 90, "observed": 0, "cause": "shortfall", "provisional": True, "message": ""}
    gap = FeedGap(start=format_time(START + HOUR), end=None, **told)
    first, *later = flow([Hour(time=format_time(START), events=7)], [gap]).tips()
    assert first.text.endswith("7 events")
    assert [tip.text.partition("\n")[2] for tip in later] == ["0 events\nIn a gap in the feed"] * 48


def test_a_banner_tells_of_held_messages_and_one_click_releases_them(browser, tmp_path):
    feed = simulate(np.append(300, np.zeros(24)), stay=0.9999, habit=(16, 4), hours=(0, 24))
    feed = feed.where((feed.players % 2 == 0) | (feed.times < at(20)))
    write_plays(tmp_path / "plays.csv", feed._replace(times=feed.times + now() - at(25)).plays())
    (tmp_path / "game.toml").write_text("")
    onemore("import", "plays.csv", cwd=tmp_path)
    with (
        Service("serve", "--role", "api", cwd=tmp_path) as service,
        browser.new_context(viewport=PHONE) as context,
        Visitor(context, service.url) as visitor,
    ):
        visitor.open("/")
        visitor.sees("Many regular players stopped together", "#release")
        assert not visitor.overflows()
        visitor.click("Release messages", "button")
        expect(visitor.page.locator("#release")).to_have_count(0)
        [shortfall] = context.request.get(f"{service.url}/v1/status").json()["shortfalls"]
        assert shortfall["holds"] == "nobody"
