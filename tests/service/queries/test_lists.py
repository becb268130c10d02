"""Value, filters and sorts, against pandas on the events as they were meant."""

import random

import pandas as pd
import pytest

from consumers.jobs.ranker import Ranker
from consumers.jobs.snapshots import take_snapshot
from consumers.messaging.campaigns import start_campaign
from consumers.messaging.enrolment import members
from schemas.campaign import CampaignPlan
from schemas.filters import Filters
from schemas.snapshot import Scope
from schemas.times import DAY
from service.queries.game_state import GameStateCache
from service.queries.lists import list_players
from service.reports.findings import findings
from tests.support.pipeline import Pipeline, at, event, link

pytestmark = pytest.mark.slow

GAME = """timezone = "Asia/Tokyo"
segments = ["platform", "country"]
value = { event = "buy", property = "usd", window = "5d" }
activations.guild = { event = "join_guild" }
"""
DAYS = 24


def history(rng):
    """In order. Every fourth player sometimes plays as a guest, and the first pays more often than is kept by time."""
    events = []
    for number in range(200):
        traits = {"platform": rng.choice(["ios", "android", "pc"]), "country": rng.choice(["jp", "us"])}
        first = rng.uniform(0, DAYS - 1) if number else 1
        for _ in range(rng.randint(1, 9) if number else 150):
            day, name = rng.uniform(first, min(first + 9, DAYS)), rng.choices(["play", "buy", "join_guild"], [4, 6, 1])
            usd = rng.choice([0.1, 0.2, 0.99, 19.99, -0.99])
            sent = event(f"p{number}", day, name[0], id=str(len(events)), usd=usd, **traits)
            events.append((day, f"p{number}", sent, number % 4 == 0 and rng.random() < 0.5))
    return sorted(events, key=lambda each: each[0])


@pytest.fixture(scope="module")
def played(redis, tmp_path_factory):
    """A third of the events come up to three days late, and a fifth twice. Guests are linked halfway or at the end."""
    rng = random.Random(4)
    events, arrivals = history(rng), []
    for day, player, sent, as_guest in events:
        if as_guest:
            sent = {key: cell for key, cell in sent.items() if key != "player_id"} | {"guest_id": f"guest-{player}"}
        arrivals += [(day + rng.choice([0, 0, rng.uniform(0, 3)]), sent) for _ in range(1 + (rng.random() < 0.2))]
    for player in sorted({player for _, player, _, as_guest in events if as_guest}):
        arrivals.append((day := rng.choice([DAYS / 2, DAYS - 0.5]), link(f"guest-{player}", player, day)))
    with Pipeline("valued", GAME, redis.url, tmp_path_factory.mktemp("valued"), shards=2) as pipeline:
        for today in range(DAYS):
            pipeline.send(*(sent for day, sent in arrivals if min(int(day), DAYS - 1) == today))
            pipeline.tick(today + 1).work()
        Ranker(pipeline.train().store).rank()
        rows = [{"player": player, **sent, **sent["properties"]} for _, player, sent, _ in events]
        yield pipeline, expected(pd.DataFrame(rows))


def expected(events):
    day = pd.to_datetime(events["time"], unit="us", utc=True).dt.tz_convert("Asia/Tokyo").dt.normalize()
    cents = (events["usd"] * 100).round().where(events["name"] == "buy", 0)
    recent = (day.groupby(events["player"]).transform("max") - day).dt.days < 5
    columns = {"cents": cents, "recent": cents * recent, "guild": events["name"] == "join_guild"}
    by_player = events.assign(**columns).groupby("player")
    players = by_player[["platform", "country", "guild", "time"]].max()
    players["state"] = (players["time"] > at(DAYS - 7)).map({True: "active", False: "churned"})
    return players.assign(value=by_player["recent"].sum() / 100, lifetime_value=by_player["cents"].sum() / 100)


def listed(pipeline, sort="risk", **filters):
    found = list_players(GameStateCache(pipeline.system).latest, Filters(**filters), sort)
    return pd.DataFrame(list(found)).set_index("player_id")


def everyone(pipeline):
    return pd.concat([listed(pipeline, state=state) for state in ("active", "churned")]).sort_index()


def test_value_is_exact_through_duplicates_late_events_refunds_and_links(played):
    pipeline, players = played
    totals, found, columns = pipeline.totals(), everyone(pipeline), ["state", "value", "lifetime_value"]
    assert (totals.counts.duplicate > 100, totals.counts.rejected, totals.aliases > 30) == (True, 0, True)
    assert found[columns].to_dict("index") == players[columns].to_dict("index")
    assert found["value_at_risk"].tolist() == pytest.approx((found["risk"] * found["value"]).tolist(), abs=1e-6)
    assert found["value"].min() < 0 < found.loc["p0", "value"] < found.loc["p0", "lifetime_value"]
    for player, row in found.iterrows():
        assert pipeline.risk(player)["value_at_risk"] == row["value_at_risk"]


@pytest.mark.parametrize(
    ("sort", "filters", "query"),
    [
        ("value", {"state": "churned", "min_value": 0.01}, "value > 0"),
        (
            "last_seen",
            {"state": "churned", "min_lifetime_value": 20, "activated": "guild"},
            "lifetime_value >= 20 and guild",
        ),
        (
            "value_at_risk",
            {"segment": ["platform:ios", "country:jp"], "not_activated": "guild"},
            "platform == 'ios' and country == 'jp' and not guild",
        ),
        (
            "risk",
            {"segment": ["platform:ios", "country:us", "platform:pc"]},
            "platform != 'android' and country == 'us'",
        ),
        ("risk", {"min_sessions": 2, "max_sessions": 4, "max_risk": 0.6}, "2 <= sessions <= 4 and risk <= 0.6"),
    ],
)
def test_a_list_and_a_campaign_take_those_whom_a_plain_filter_does_in_order(played, sort, filters, query):
    pipeline, players = played
    known = players.join(everyone(pipeline)[["risk", "sessions", "value_at_risk"]]).rename(
        columns={"time": "last_seen"}
    )
    wanted = known[known["state"] == filters.get("state", "active")].query(query)
    found = listed(pipeline, sort, **filters).index.tolist()
    assert len(wanted) > 5
    assert sorted(found) == wanted.index.tolist()
    assert wanted.loc[found, sort].is_monotonic_decreasing

    store, plan = pipeline.store, CampaignPlan(id=f"{sort}{len(filters)}", sort=sort, limit=5, **filters)
    start_campaign(store, pipeline.system.archive, Ranker(store).rank(), plan)
    taken = {
        player.id
        for group in ("treated", "holdout")
        for _, player in members(store, pipeline.system.archive, plan.id, group)
    }
    assert taken == set(found[:5])


def test_a_list_for_another_horizon_has_the_players_own_risks_for_it(played):
    pipeline, _ = played
    scorer = GameStateCache(pipeline.system).latest.scorer
    for state, days in (("active", 2), ("active", 30), ("churned", 14)):
        risks = listed(pipeline, state=state, horizon=f"{days}d")["risk"]
        assert risks.is_monotonic_decreasing
        assert risks.min() < 1
        for player, risk in risks.items():
            assert scorer.risk(pipeline.player(player), horizon=days * DAY)["risk"] == pytest.approx(risk, abs=2e-6)


def test_a_snapshot_of_a_segment_has_that_segments_retention_and_value(make_pipeline):
    pipeline, returns = make_pipeline(GAME), {"ios": (0, 1), "pc": (0, 1, 2, 3, 4)}
    for number in range(240):
        traits = {"platform": ("ios", "pc")[number % 2], "country": "jp" if number % 3 else "us"}
        pipeline.send(*(event(f"p{number}", day, **traits) for day in returns[traits["platform"]]))
    pipeline.tick(5).tick(20).work()
    pipeline.send(event("a", 20, "buy", usd=3, platform="ios"), event("b", 20, "buy", usd=4, platform="pc"))
    Ranker(pipeline.tick(21).work().train().store).rank()

    def study(*segments):
        return take_snapshot(pipeline.system, f"s{len(''.join(segments))}", Scope(segment=segments))

    ios, pc, both = study("platform:ios"), study("platform:pc"), study("platform:pc", "country:jp")
    assert [each.retention.observed for each in (ios, pc, both)] == [[120] * 2, [120] * 5, [80] * 5]
    assert [each.value.value for each in (ios, pc, both)] == [3, 4, 0]
    assert [sum(row.players for row in each.cohorts.cohorts) for each in (ios, pc, both)] == [121, 121, 80]
    assert "reach session 5" not in str(findings(ios))
    assert "100% reach session 5" in str(findings(pc))
