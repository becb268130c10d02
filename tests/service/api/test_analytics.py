"""One history with a wall, a worse arm, a gap and a bad patch, as an analyst meets it: in routes, pages and files."""

import io
import json
from datetime import date

import pandas as pd
import pytest

from schemas.times import DAY, SECOND, parse_time
from tests.support.counts import PlainCounts
from tests.support.pipeline import START, at
from tests.support.processes import Service, onemore
from tests.support.visits import DEFINITION, WALL, visits

PATCH, DAYS = 30, 38
GAP = '[feed]\ngaps = [{ from = 2024-01-05T22:00:00Z, to = 2024-01-07T00:00:00Z, segment = "platform:web" }]'
TABLES = ("activity", "cohorts", "progress", "comparisons", "alarms")

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("analytics")]


@pytest.fixture(scope="module")
def plays():
    table = visits(1, 120, DAYS, wall=0.3, arm=0.2, update=PATCH, patch=0.4)
    return table.assign(time=((START + table.pop("day") * DAY) // SECOND).astype(int))


@pytest.fixture(scope="module")
def game(plays, tmp_path_factory):
    folder = tmp_path_factory.mktemp("analytics")
    (folder / "game.toml").write_text(DEFINITION + GAP)
    plays.rename(columns={"player": "player_id"}).to_csv(folder / "plays.csv", index=False)
    onemore("import", "plays.csv", cwd=folder)
    with Service("serve", "--role", "api", cwd=folder) as service:
        service.folder = folder
        yield service


def table(game, name, **parameters):
    return pd.read_csv(io.StringIO(game.get(f"/v1/{name}", params={"format": "csv", **parameters}).text))


def test_the_csv_of_a_segment_equals_pandas(game, plays):
    events = plays.assign(time=plays.time * SECOND).drop(columns="value")
    plain = PlainCounts(events, "UTC", parse_time(game.read("/v1/activity")["as_of"]), "platform:ios")
    for name, by, rows in (("activity", "day", plain.activity()), ("cohorts", "week", plain.cohorts("week"))):
        expected = pd.read_csv(io.StringIO(pd.DataFrame(rows).to_csv(index=False)))
        pd.testing.assert_frame_equal(table(game, name, segment="platform:ios", by=by)[list(expected)], expected)


def test_several_segments_hold_together_in_a_table_and_in_its_pages_download(game, plays):
    latest = plays.drop_duplicates("player", keep="last")
    asked = {"segment": ["platform:ios", "version:2"]}
    assert table(game, "cohorts", **asked).players.sum() == len(latest.query("platform == 'ios' and version == 2"))
    assert "segment=platform%3Aios&amp;segment=version%3A2" in game.get("/cohorts", params=asked).text


def test_without_its_archive_a_process_explains_itself_and_still_serves_risk(game, plays, tmp_path):
    with Service("serve", "--role", "api", "--archive", tmp_path / "other", cwd=game.folder) as astray:
        for path in ("/v1/activity", "/v1/cohorts", "/v1/progress", "/v1/comparisons", "/v1/snapshots", "/activity"):
            reply = astray.get(path)
            assert (reply.status_code, "--archive" in reply.text) == (503, True), path
        player = plays.player.iloc[-1]
        assert astray.read(f"/v1/risk/{player}")["risk"] is not None
        assert astray.read(f"/v1/players/{player}")["sessions"]
        assert astray.read("/v1/overview")["events_by_hour"] == []
        assert "Activity and retention cannot be shown" in astray.get("/").text


def test_the_wall_and_the_worse_arm_are_found(game):
    assert table(game, "progress").query("wall").step.tolist() == [WALL]
    [d1] = table(game, "comparisons", baseline="arm:A").query("by == 'arm' and measure == 'd1'").itertuples()
    assert (d1.value, d1.verdict) == ("B", "worse")


def test_the_menu_of_baselines_names_the_one_that_the_figures_use(game):
    default, chosen = (game.get("/comparisons", params={"baseline": each}).text for each in ("", "arm:B"))
    assert "selected>A (default)</option>" in default
    assert "arm B is worse than A" in default
    assert '<option value="arm:B" selected>' in chosen
    assert "arm A is better than B" in chosen


def test_the_patch_raises_an_alarm_within_five_days(game):
    [alarm] = [each for each in game.read("/v1/alarms")["alarms"] if not each["segment"]]
    assert at(PATCH) < parse_time(alarm["raised"]) <= at(PATCH + 5)
    assert at(PATCH - 2) <= parse_time(alarm["since"]) <= at(PATCH)
    assert alarm["ended"] is None
    assert 'onemore_retention_alarm{segment="all"} 1.0' in game.get("/metrics").text


@pytest.mark.parametrize(
    ("segment", "days"), [(None, [5, 6]), ("platform:web", [5, 6]), ("version:1", [5, 6]), ("platform:ios", [])]
)
def test_a_gap_marks_the_days_and_cells_of_those_whom_it_may_cover(game, segment, days):
    asked = {"segment": segment} if segment else {}
    marked = [day["day"] for day in game.read("/v1/activity", **asked)["days"] if day["gap"]]
    assert marked == [str(date(2024, 1, day)) for day in days]
    cells = [cohort["gaps"] for cohort in game.read("/v1/cohorts", **asked)["cohorts"][:7]]
    assert cells == ([[], ["d3"], ["d3"], ["d1"], ["players", "d1"], ["players"], ["players"]] if days else [[]] * 7)
    assert ("†" in game.get("/cohorts", params=asked).text) == bool(days)


def test_the_overview_the_report_and_the_files_tell_the_same(game):
    onemore("snapshot", "--out", "out", cwd=game.folder)
    out = game.folder / "out"
    for page in (game.get("/").text, (out / "report.html").read_text()):
        opening = page.partition("<main")[2].partition("Players by day")[0]
        for words in ("Daily players", "D1 retention", "D7 retention", "fewer sessions", f"Step {WALL} is a wall"):
            assert words in opening
    for name in TABLES:
        pd.testing.assert_frame_equal(pd.read_csv(out / f"{name}.csv"), table(game, name))
    assert json.loads((out / "snapshot.json").read_text())["alarms"] == game.read("/v1/alarms")["alarms"]


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("/v1/cohorts?segment=country:de", "platform"),
        ("/v1/comparisons?baseline=arm:C", "no player's first value"),
    ],
)
def test_a_question_that_cannot_be_answered_says_why(game, path, words):
    reply = game.get(path)
    assert reply.status_code == 422
    assert words in reply.text


def test_the_open_alarm_is_said_once_with_the_feed_the_reason_and_a_next_step_that_agrees(game):
    [alarm] = [each for each in game.read("/v1/alarms")["alarms"] if not each["segment"]]
    page = game.get("/alarms").text
    assert (alarm["feed"].startswith("The feed had no gap"), "D1 fell by" in alarm["why"]) == (True, True)
    assert (page.count('class="card long alarm"'), page.count(f">{alarm['message']}")) == (1, 1)
    assert f'href="{alarm["next_step"]}"' in page
    assert alarm["why"].removeprefix("Among new players: ") in game.get(alarm["next_step"]).text
    assert alarm["feed"] in table(game, "alarms").feed.tolist()


def test_an_explanation_has_the_cohorts_rates_and_names_the_update(game):
    week = {"since": "2024-01-31", "until": "2024-02-05"}
    found, cohorts = game.read("/v1/explain", measure="d1", **week), table(game, "cohorts", **week)
    assert found["after"] == pytest.approx(cohorts.d1.sum() / cohorts.players.sum())
    assert table(game, "explain", **week).segment.tolist() == ["version:2"]
    values = table(game, "explain", table="values", **week)
    sums = (values.mix + values.rate).groupby(values.segment.str.partition(":")[0]).sum()
    assert sums[["arm", "platform", "version"]].tolist() == pytest.approx([found["change"]] * 3, abs=1e-6)


@pytest.mark.parametrize("query", ["measure=d2", "measure=value", "since=2024-02-05&until=2024-01-01", "by=week"])
def test_an_explanation_that_makes_no_sense_is_refused(game, query):
    assert game.get(f"/v1/explain?{query}").status_code == 422
