"""Predicted value through the log, Redis and the archive."""

import csv

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from msgspec.structs import replace

from consumers.jobs.ranker import Ranker
from consumers.messaging.campaigns import start_campaign
from consumers.messaging.enrolment import members
from consumers.players.apply import apply
from consumers.runtime.wall_clock import now
from consumers.store.models import read_trainer_state
from consumers.store.players import all_players
from schemas.campaign import CampaignPlan
from schemas.errors import BadInput
from schemas.filters import Filters
from schemas.times import DAY, SECOND
from service.api.lists import list_routes
from service.api.player_value import player_value_routes
from service.importer.history import read_history
from service.importer.importing import import_history
from service.queries.export import exported_players
from service.queries.game_state import GameStateCache
from service.queries.lists import list_players
from service.queries.player_value import player_value
from service.queries.scoring import Scorer
from service.rendering.environment import templates_of
from service.reports.export import export_rows
from tests.support import spenders
from tests.support.dispatch import Dispatch
from tests.support.pipeline import Pipeline, at, event

pytestmark = pytest.mark.slow

GAME = f"""timezone = "Asia/Tokyo"
feed.trust = [{{ from = 2001-01-01 }}]
finished = {{ event = "credits" }}
{spenders.FREE_TO_PLAY}"""
IMPORTED_DAYS, DAYS = 84, 90
PREDICTED = "pay_probability", "expected_value"


@pytest.fixture(scope="module")
def shared_pipeline(redis, tmp_path_factory):
    """A game whose last days, with a refit among them, came live."""
    folder, events = tmp_path_factory.mktemp("spenders"), spenders.free_to_play(1_500, DAYS, 3, payer_share=0.15)
    is_live = events["time"] >= at(IMPORTED_DAYS) // SECOND
    events[~is_live].to_csv(folder / "events.csv", index=False)
    with Pipeline("spenders", GAME, redis.url, folder, shards=2) as pipeline:
        with read_history([folder / "events.csv"], pipeline.game, now()) as history:
            import_history(pipeline.system, history, clock=at(IMPORTED_DAYS))
        imported = read_trainer_state(pipeline.store).spending.served
        for player, time, name, price in events[is_live].itertuples(index=False):
            properties = {"price": price} if name == "purchase" else {}
            pipeline.send({"player_id": player, "name": name, "time": time, "properties": properties})
        pipeline.send(event("done", DAYS - 1, "credits")).tick(DAYS).work().train()
        assert read_trainer_state(pipeline.store).spending.served.time == imported.time + 10 * DAY
        Ranker(pipeline.store).rank()
        yield pipeline


def state_of(pipeline):
    return GameStateCache(pipeline.system).latest


def answers_of(pipeline):
    scorer = state_of(pipeline).scorer
    return {player.id: scorer.risk(player) for _, player in all_players(pipeline.store)}


def client_of(pipeline):
    app, states = FastAPI(), GameStateCache(pipeline.system)
    app.include_router(player_value_routes(states))
    app.include_router(list_routes(states))
    return TestClient(app)


def rendered(found):
    page = """{% import "player_value.html" as value %}
    {{ value.outlook(found.outlook, "USD") }}{{ value.track_record(found.track_record, "USD") }}"""
    return templates_of("service.reports").from_string(page).render(found=found)


def test_every_player_has_a_prediction_and_lists_and_exports_give_the_same(shared_pipeline):
    own, game_state = answers_of(shared_pipeline), state_of(shared_pipeline)
    assert {each["state"] for each in own.values()} == {"active", "churned", "finished"}
    assert all(0 < each["pay_probability"] < 1 and each["expected_value"] > 0 for each in own.values())
    for state in ("active", "churned"):
        for listed in list_players(game_state, Filters(state=state)):
            assert [listed[key] for key in PREDICTED] == pytest.approx(
                [own[listed["player_id"]][key] for key in PREDICTED], abs=2e-6
            )
    header, *rows = export_rows(shared_pipeline.game, exported_players(game_state))
    assert tuple(header[-2:]) == PREDICTED
    assert {row[0]: row[-2:] for row in rows} == {name: [each[key] for key in PREDICTED] for name, each in own.items()}


@pytest.mark.parametrize("state", ["active", "churned"])
@pytest.mark.parametrize("sort", [*PREDICTED, "lifetime_value"])
def test_lists_are_sorted_and_filtered_by_value(shared_pipeline, state, sort):
    game_state = state_of(shared_pipeline)
    everyone = list(list_players(game_state, Filters(state=state)))
    scores = sorted((each[sort] for each in everyone), reverse=True)
    assert [each[sort] for each in list_players(game_state, Filters(state=state), sort)] == scores
    assert [each[sort] for each in list_players(game_state, Filters(state=state), sort).page(5)[0]] == scores[:5]
    above = list_players(game_state, Filters(state=state, **{f"min_{sort}": scores[9]}))
    assert [each["player_id"] for each in above] == [each["player_id"] for each in everyone if each[sort] >= scores[9]]


def test_a_purchase_raises_a_prediction_at_once_and_a_silence_takes_it_towards_zero(shared_pipeline):
    game_state = state_of(shared_pipeline)
    rules, timeline = game_state.store.rules, game_state.totals.timeline
    player = rules.new_player("newcomer")

    def predicted(days):
        answer = Scorer(rules, game_state.model, replace(timeline, clock=at(days)), 0, 0).risk(player)
        return answer["pay_probability"], answer["expected_value"]

    for days in (DAYS - 2, DAYS - 1, DAYS):
        apply(player, spenders.parsed("newcomer", "open", at(days)), rules, {})
    free = predicted(DAYS)
    apply(player, spenders.parsed("newcomer", "purchase", at(DAYS), price=99), rules, {})
    fading = [predicted(DAYS + days) for days in (0, 2, 7, 30, 400)]
    assert fading[0][0] > free[0]
    assert fading[0][1] > 5 * free[1]
    assert fading == sorted(fading, reverse=True)
    assert fading[-1][1] < fading[0][1] / 1_000


def test_a_campaign_takes_the_players_of_the_highest_expected_value(shared_pipeline):
    store, archive = shared_pipeline.store, shared_pipeline.system.archive
    plan = CampaignPlan(id="offer", sort="expected_value", min_pay_probability=0.05, limit=12)
    start_campaign(store, archive, Ranker(store).rank(), plan)
    taken = {player.id for group in ("treated", "holdout") for _, player in members(store, archive, "offer", group)}
    likely = [
        each
        for each in answers_of(shared_pipeline).values()
        if each["state"] == "active" and each["pay_probability"] >= 0.05
    ]
    assert taken == {each["player_id"] for each in sorted(likely, key=lambda each: -each["expected_value"])[:12]}


def test_the_route_sums_the_players_answers_and_gives_the_track_record(shared_pipeline):
    client = client_of(shared_pipeline)
    found = client.get("/v1/value").json()
    listed = [each for each in answers_of(shared_pipeline).values() if each["state"] != "finished"]
    groups = {
        "everyone": listed,
        "never_paid": [each for each in listed if not each["lifetime_value"]],
        "churned": [each for each in listed if each["state"] == "churned"],
    }
    for name, players in groups.items():
        sums = [len(players), *(sum(each[key] for each in players) for key in PREDICTED)]
        assert list(found["outlook"][name].values()) == pytest.approx(sums, abs=0.06)
    table = list(csv.DictReader(client.get("/v1/value?format=csv").text.splitlines()))
    assert table
    assert [row["day"] for row in table] == [each["day"] for each in found["track_record"]["periods"]]
    assert "Repeating the 30 days before was" in rendered(player_value(state_of(shared_pipeline)))


def test_the_live_models_survive_the_loss_of_redis_and_are_those_of_a_rebuild(shared_pipeline, monkeypatch):
    monkeypatch.setattr("consumers.jobs.rebuild.HANDOVER", 0.0)
    live, answers = read_trainer_state(shared_pipeline.store).spending, answers_of(shared_pipeline)
    assert read_trainer_state(shared_pipeline.lose_redis().store).spending == live
    assert answers_of(shared_pipeline) == answers
    assert read_trainer_state(shared_pipeline.rebuild().store).spending == live


def test_a_trigger_fills_its_day_with_the_highest_expected_values_and_sends_them(shared_pipeline):
    with Dispatch(shared_pipeline, DAYS) as dispatch:
        dispatch.make(state="churned", sort="expected_value", min_expected_value=0.001, max_per_day=5, holdout=0)
        dispatch.advance(DAYS + 0.001).enter().deliver()
        messages = [each.message["data"] for each in dispatch.receiver.requests]
    churned = [each for each in answers_of(shared_pipeline).values() if each["state"] == "churned"]
    best = sorted(churned, key=lambda each: -each["expected_value"])[:5]
    sent, wanted = ({each["player_id"]: each["expected_value"] for each in found} for found in (messages, best))
    assert sent == pytest.approx(wanted, abs=2e-6)


def test_a_few_dozen_payers_give_no_number_and_every_answer_says_what_is_needed(make_pipeline):
    pipeline = make_pipeline(GAME)
    pipeline.send(*(event(f"p{n}", day + n / 50, "purchase", price=5) for n in range(40) for day in (0, 9, 30, 59)))
    ranking = Ranker(pipeline.tick(61).work().train().store).rank()
    answer = pipeline.risk("p1")
    assert (answer["lifetime_value"], answer["pay_probability"], answer["expected_value"]) == (20, None, None)
    assert "needs 75 payers" in answer["value_unavailable"]
    assert "there were 40 and 40" in answer["value_unavailable"]

    client = client_of(pipeline)
    page = client.get("/v1/risk?min_expected_value=0").json()
    assert (page["players"], page["value_unavailable"]) == ([], answer["value_unavailable"])
    assert client.get("/v1/value").json()["outlook"] == {"unavailable": answer["value_unavailable"]}
    assert "needs 75 payers" in rendered(player_value(state_of(pipeline)))
    with pytest.raises(BadInput, match="needs 75 payers"):
        start_campaign(pipeline.store, pipeline.system.archive, ranking, CampaignPlan(id="c", sort="expected_value"))


def test_a_game_without_value_has_no_predictions_and_refuses_to_sort_by_them(make_pipeline):
    pipeline = make_pipeline().send(event("ann", 0, "purchase", price=5)).tick(1).work()
    answer, game_state = pipeline.risk("ann"), state_of(pipeline)
    assert (answer["pay_probability"], answer["expected_value"]) == (None, None)
    assert "value_unavailable" not in answer
    assert player_value(game_state) is None
    for filters, sort in ((Filters(min_pay_probability=0.5), "risk"), (Filters(), "expected_value")):
        with pytest.raises(BadInput, match=r"Add \[value\]"):
            list_players(game_state, filters, sort)
