"""report.html, opened from a file with the network off, and the findings that it opens with."""

import json
import re

import pytest

from schemas.impact import Curve, ModeCurves, ModePart, ObservedRatio
from schemas.responses import Missing
from schemas.snapshot import Impacts, Scope, Snapshot
from service.reports.findings import findings, findings_by_topic
from service.reports.report import report
from service.reports.results import write_snapshot
from tests.service.dashboard.visitor import Visitor

pytestmark = pytest.mark.xdist_group("dashboard")

MARKUP = '<a href="/x">%{y}</a>'
NO_DATA = Missing(unavailable="Too few players.")


def with_types(snapshot, *, distinct):
    return snapshot.model_copy(update={"player_types": snapshot.player_types.model_copy(update={"distinct": distinct})})


def with_modes(snapshot):
    curves = ModeCurves(
        players=200,
        by_regressor={"linear": Curve(values=[0, 0.5, 1], sessions=[2, 6, 3])},
        observed=[ObservedRatio(win_ratio=0.5, players=200, sessions=6)],
    )
    best = ModePart(best_range=(0.4, 0.6), note="The middle is best.", early=curves, lifetime=NO_DATA)
    return snapshot.model_copy(update={"win_ratio": {"ranked": best, "casual": best, "rare": NO_DATA}})


def test_the_file_works_offline_opens_with_the_findings_and_keeps_names_as_text(browser, snapshot, tmp_path):
    text = with_modes(with_types(snapshot, distinct=True)).model_dump_json()
    for name, awkward in (("used_replay", MARKUP), ("solve_rate", "</script><b>"), ("saw_shop", "2024-01-01")):
        text = text.replace(name, json.dumps(awkward)[1:-1])
    odd = Snapshot.model_validate_json(text)
    write_snapshot(tmp_path, odd)

    with browser.new_context(offline=True) as context, Visitor(context, tmp_path.as_uri()) as visitor:
        visitor.open("/report.html")
        page = visitor.page
        assert page.locator("h2").first.inner_text() == "Findings"
        for sentence in findings(odd):
            visitor.sees(sentence, "#findings")
        expected = {"Features, by impact", "</script><b>", "ranked", "Influence matrix", "Retention of each type"}
        assert expected | {"Retention curve", "Calibration", "Lift"} <= set(visitor.charts())
        assert {MARKUP, "</script><b>", "2024-01-01"} <= set(page.locator(".rows li").all_text_contents())
        assert page.locator(".plot a, main b").count() == 0
        visitor.sees("rare: Too few players.")
        assert [each for each in visitor.addresses if not each.startswith("data:")] == [page.url]
    assert (tmp_path / "report.html").stat().st_size < 500_000


def test_the_route_gives_the_same_report_for_any_snapshot(demo, snapshot):
    for name in ("latest", snapshot.id):
        reply = demo.get(f"/v1/snapshots/{name}/report")
        assert reply.text == report(snapshot)
        assert "connect-src 'none'" in reply.headers["Content-Security-Policy"]
    assert demo.get("/v1/snapshots/gone/report").json()["error"]["code"] == "unknown_snapshot"


def test_the_findings_name_what_was_planted_as_associations(snapshot):
    found = findings_by_topic(snapshot)
    staying, quitting, _ = found["Activations"]
    assert "used_replay" in staying
    assert staying.endswith("is associated with staying.")
    assert "saw_shop" in quitting
    assert quitting.endswith("is associated with quitting.")
    assert "solve_rate" in found["Early play"][0]
    assert found["Early play"][0].endswith("associated with more sessions later.")
    assert "cause" not in " ".join(findings(snapshot))


def test_modes_with_one_best_range_share_a_sentence(snapshot):
    assert findings_by_topic(with_modes(snapshot))["Winning"] == [
        "In ranked and casual, an early win ratio of 40% to 60% is associated with the most play later."
    ]


def test_the_findings_of_a_limited_snapshot_say_so(snapshot):
    limited = snapshot.model_copy(update={"scope": Scope(segment="platform:ios", days=30)})
    assert "The studies cover only the last 30 days." in findings(limited)
    assert any(each.startswith("The findings are for platform:ios only") for each in findings(limited))
    assert findings_by_topic(limited)["Activations"][0].startswith("Among all players, having")


def test_types_that_are_not_distinct_are_not_called_types(snapshot):
    real, unreal = with_types(snapshot, distinct=True), with_types(snapshot, distinct=False)
    name = snapshot.player_types.types[0].name.lower()
    assert name in findings_by_topic(real)["Player types"][0]
    assert name not in " ".join(findings(unreal))
    assert ">Type 1<" in report(real)
    assert ">Type 1<" not in report(unreal)
    assert "Side 1, not a distinct type" in report(unreal)


def test_each_part_that_is_unavailable_says_why(snapshot):
    parts = ("win_ratio", "network", "retention", "player_types", "track_record")
    missing = {name: Missing(unavailable=f"No {name} yet.") for name in (*parts, "early", "lifetime")}
    impact = Impacts(early=missing["early"], lifetime=missing["lifetime"])
    html = report(snapshot.model_copy(update={"impact": impact, **{name: missing[name] for name in parts}}))
    shown, _, reasons = html.partition('id="not-shown"')
    assert all(each.unavailable in reasons for each in missing.values())
    assert re.findall(r'<h2 id="(\w+)"', shown) == [
        "activity",
        "cohorts",
        "revenue",
        "forecast",
        "progress",
        "comparisons",
    ]
    assert "Chart: Features" not in html
