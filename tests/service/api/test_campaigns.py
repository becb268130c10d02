import asyncio
import io

import httpx
import pandas as pd
import pytest
from fastapi import FastAPI

from consumers.runtime.wall_clock import now
from schemas import limits
from schemas.times import SECOND, parse_time
from service.api.campaigns import campaign_routes
from service.queries.game_state import GameStateCache
from service.web.errors import install_errors
from tests.support.pipeline import event

pytestmark = pytest.mark.xdist_group("api")
PLAN = {"id": "winback-1", "min_risk": 0.3, "segment": "platform:android", "holdout": 0.2, "window": "7d"}


def test_a_campaign_freezes_the_filtered_list_and_is_idempotent_on_its_id(learned):
    listed = learned.read("/v1/risk", min_risk=0.3, segment="platform:android", limit=10_000)["players"]
    made = learned.post("/v1/campaigns", json=PLAN).json()
    treated, holdout = (
        [each["player_id"] for each in learned.read("/v1/campaigns/winback-1/players", group=group)["players"]]
        for group in ("treated", "holdout")
    )

    assert sorted(treated + holdout) == sorted(each["player_id"] for each in listed)
    assert len(holdout) == made["holdout"]["players"] == round(0.2 * len(listed)) > 0
    assert (made["status"], made["lift"], made["plan"]["window"]) == ("too_early", None, "7d")
    assert learned.post("/v1/campaigns", json=PLAN).json() == learned.read("/v1/campaigns/winback-1") == made
    table = pd.read_csv(io.StringIO(learned.get("/v1/campaigns/winback-1/players?format=csv").text))
    at_entry = {each["player_id"]: each for each in listed}
    assert (table.columns[0], table["player_id"].tolist(), set(table["platform"])) == (
        "player_id",
        treated,
        {"android"},
    )
    for row in table.itertuples():
        assert row.risk == at_entry[row.player_id]["risk"]
        assert row.young == ("young" in at_entry[row.player_id])
        assert row.reasons.startswith(at_entry[row.player_id]["reasons"][0]["text"])
    assert learned.post("/v1/campaigns", json=PLAN | {"holdout": 0.5}).status_code == 409


def test_a_campaign_is_previewed_made_with_several_segments_and_deleted(learned):
    plan = {"id": "lapsed", "state": "churned", "segment": ["platform:ios", "platform:android"], "limit": 200}
    preview, made = (learned.post(f"/v1/campaigns{path}", json=plan).json() for path in ("/preview", ""))
    assert (preview["treated"], preview["detectable_lift"]) == (made["treated"], made["detectable_lift"])
    assert made["treated"]["players"] == 180
    assert (made["plan"]["segment"], made["plan"]["segments"]) == (
        "platform:android, platform:ios",
        ["platform:android", "platform:ios"],
    )
    assert learned.post("/v1/campaigns", json=made["plan"]).json() == made
    assert [learned.delete("/v1/campaigns/lapsed").status_code for _ in range(2)] == [204, 404]
    assert learned.get("/v1/campaigns/lapsed/players").status_code == 404


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"min_sessions": 10**6}, "Widen"),
        ({"holdout": 0}, "holdout"),
        ({"window": "soon"}, "window"),
        ({"id": "a/b"}, "id"),
        ({"segments": ["platform:ios", "platform:pc"]}, "disagree"),
        ({"sort": "value"}, "[value]"),
    ],
)
def test_a_bad_plan_says_what_is_wrong_and_makes_no_campaign(learned, change, named):
    reply = learned.post("/v1/campaigns", json=PLAN | {"id": "bad"} | change)
    assert reply.status_code == 422
    assert named in reply.json()["error"]["message"]
    assert learned.get("/v1/campaigns/bad").status_code == 404


def test_campaigns_on_an_old_clock_open_when_made_and_the_one_past_the_limit_is_refused(make_pipeline, monkeypatch):
    monkeypatch.setattr(limits, "CAMPAIGNS", 12)
    pipeline, app, began = make_pipeline().send(event("a", 0), event("b", 0)).tick(1).work(), FastAPI(), now()
    install_errors(app)
    app.include_router(campaign_routes(GameStateCache(pipeline.system)))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")
    plans = ({"id": f"c{number}", "player_ids": ["a", "b"]} for number in range(13))
    *made, refused = [asyncio.run(client.post("/v1/campaigns", json=plan)) for plan in plans]
    kept = asyncio.run(client.get("/v1/campaigns")).json()["campaigns"]
    assert (refused.status_code, refused.json()["error"]["code"]) == (409, "too_many_campaigns")
    assert kept == [each.json() for each in reversed(made)]
    assert (kept[0]["overlap"], len(kept[0]["overlaps"])) == (2, 10)
    assert all(began <= parse_time(each["starts"]) < now() + SECOND for each in kept)
