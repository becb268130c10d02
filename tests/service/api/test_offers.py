"""Variants, sending hours and confirmed starts through the routes, in this process."""

import asyncio
import io

import httpx
import pandas as pd
import pytest
from fastapi import FastAPI

from consumers.jobs.ranker import Ranker
from consumers.messaging.destinations.settings import DestinationSettings
from service.api.campaigns import campaign_routes
from service.api.lists import list_routes
from service.api.triggers import trigger_routes
from service.queries.game_state import GameStateCache
from service.web.errors import install_errors
from tests.support.pipeline import event
from tests.support.receiver import SIGNED, Receiver

GAME = 'segments = ["variant"]\nactivations.began = { event = "tutorial" }'
KINDS = {"campaigns": {}, "triggers": {"destination": "crm", "send_between": ["9:00", "21:00"]}}


class Api:
    def __init__(self, pipeline, receiver):
        self.pipeline, self.app, states = pipeline, FastAPI(), GameStateCache(pipeline.system)
        destinations = DestinationSettings.parse([f"crm={receiver.url}"], SIGNED, None, None)
        install_errors(self.app)
        for routes in (campaign_routes(states), trigger_routes(states, destinations), list_routes(states)):
            self.app.include_router(routes)

    def join(self, numbers, variant="red"):
        self.pipeline.send(*(event(f"p{n}", 0.5, variant=variant) for n in numbers)).tick(1).work()
        Ranker(self.pipeline.store).rank()
        return self

    def __call__(self, path, body=None, **query):
        client = httpx.AsyncClient(transport=httpx.ASGITransport(self.app), base_url="http://localhost")
        return asyncio.run(client.request("GET" if body is None else "POST", f"/v1/{path}", json=body, params=query))

    def table(self, path, **query):
        return pd.read_csv(io.StringIO(self(path, format="csv", **query).raise_for_status().text))

    def refusal(self, path, body=None, **query):
        reply = self(path, body, **query)
        return reply.status_code, *reply.json()["error"].values()


@pytest.fixture
def api(make_pipeline):
    with Receiver() as receiver:
        yield Api(make_pipeline(GAME), receiver).join(range(12))


@pytest.mark.parametrize("kind", KINDS)
def test_a_start_must_match_its_preview_in_settings_and_count(api, kind):
    plan = {"id": "one", "segment": "variant:red", "variants": {"gems": 1, "discount": 1}} | KINDS[kind]
    confirmed = plan | {"confirmation": api(f"{kind}/preview", plan).json()["confirmation"]}
    for change in ({"segment": None}, {"holdout": 0.5}, {"variants": {"gems": 2, "discount": 1}}):
        assert api.refusal(kind, confirmed | change)[:2] == (409, "not_previewed")
    made = api.join([12, 13])(kind, confirmed | {"id": "drifted"}).raise_for_status().json()
    assert "confirmation" not in made["plan"]

    status, code, message = api.join(range(14, 109)).refusal(kind, confirmed)
    assert (status, code) == (409, "count_changed")
    assert "counted 12 players and there are now 109" in message
    assert api(f"{kind}/one").status_code == 404
    assert api(kind, confirmed | {"id": "drifted"}).headers["Idempotent-Replayed"]
    assert api(kind, made["plan"]).headers["Idempotent-Replayed"]
    assert api(kind, plan).is_success


def test_contradictions_and_mistaken_variants_are_refused_wherever_they_are_given(api):
    contradictions = [
        ({"min_sessions": 9, "max_sessions": 2}, "runs backwards, from 9 down to 2"),
        ({"min_risk": 0.8, "max_risk": 0.5}, "runs backwards"),
        ({"activated": "began", "not_activated": "began"}, "both on and off"),
        ({"state": "churned", "max_risk": 0.9}, "risk is 100%"),
    ]
    variants = [
        {},
        {"a": 1},
        {"a": 1, "b": 0},
        {"a": 1, "b": True},
        {"a": 1, "A": 1},
        {"a": 1, "holdout": 1},
        {"a": 1, "=b": 1},
    ]
    for change, cause in [*contradictions, *(({"variants": each}, "variants") for each in variants)]:
        for kind, more in KINDS.items():
            for path in (kind, f"{kind}/preview"):
                status, _, message = api.refusal(path, {"id": "slip"} | more | change)
                assert (status, cause in message) == (422, True), (path, change, message)
    for change, cause in contradictions:
        assert cause in api.refusal("risk", **change)[2]


def test_lists_results_and_a_players_entries_carry_the_variant(api):
    api.join(range(12, 80))
    made = api("campaigns", {"id": "c", "holdout": 0.25, "variants": {"gems": 1, "discount": 1}}).json()
    treated = api.table("campaigns/c/players")
    assert treated.variant.value_counts().to_dict() == {each["variant"]: each["players"] for each in made["variants"]}
    assert set(treated.segment_variant) == {"red"}
    gems = api("campaigns/c/players", variant="gems").json()["players"]
    assert [each["player_id"] for each in gems] == treated.player_id[treated.variant == "gems"].tolist()
    assert api.table("campaigns/c/players", group="holdout").variant.isna().all()
    assert "gems, discount" in api.refusal("campaigns/c/players", variant="coins")[2]
    results = api.table("campaigns/c")
    assert results.players.tolist() == [20, 60, len(gems), 60 - len(gems)]
    assert results.variant.tolist()[2:] == ["gems", "discount"]

    entered = api.table("entries", player_id=gems[0]["player_id"])
    assert entered[["kind", "id", "group", "variant"]].to_numpy().tolist() == [["campaign", "c", "treated", "gems"]]
    assert api.refusal("entries", player_id="nobody")[:2] == (404, "unknown_player")

    api("campaigns", {"id": "plain"}).raise_for_status()
    assert set(api.table("campaigns/plain/players").variant) == {"red"}
