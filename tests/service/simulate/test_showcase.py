import json
import random

import pandas as pd
import pytest

from schemas.events import parse_event
from schemas.game import parse_game
from schemas.times import DAY, HOUR, parse_time
from service.simulate import definition, puzzle, showcase
from service.simulate.sender import Sender
from tests.support.pipeline import at

GAME = parse_game(definition("showcase").read_text())
START, END = at(0), at(60)


@pytest.fixture(scope="module")
def rows():
    table = pd.DataFrame({**event.pop("properties"), **event} for event in showcase.events(1_500, START, END, 0))
    person = table.player_id.fillna(table.guest_id).str.extract(r"(\d+)")[0]
    return table.assign(time=table.time.map(parse_time), person=person)


def test_events_are_valid_in_order_and_fixed_by_the_seed(rows):
    events = list(showcase.events(90, START, END, 1))
    assert events == list(showcase.events(90, START, END, 1)) != list(showcase.events(90, START, END, 2))
    assert {parse_event(json.dumps(event).encode(), END).name for event in events} >= {"purchase", "logged_in"}
    assert rows.time.is_monotonic_increasing
    assert not rows.duplicated(["person", "id"]).any()
    assert tuple(GAME.activations) == puzzle.NODES


def test_most_guests_log_in_once_and_before_their_first_session_settles(rows):
    links = rows[rows.player_id.notna() & rows.guest_id.notna()].set_index("person")
    assert links.index.is_unique
    assert 0.5 < len(links) / rows.person.nunique() <= 0.6
    assert (links.time - rows.groupby("person").time.min()).max() < GAME.horizon


def test_players_stop_at_the_wall_and_at_no_other_level(rows):
    players = rows.groupby("person").agg(level=("level", "max"), last=("time", "max"))
    churned = players[players["last"] < END - GAME.churn_after]
    rates = pd.Series(
        {level: (churned.level == level).sum() / (players.level >= level).sum() for level in range(1, 20)}
    )
    assert rates[showcase.WALL] > 2 * rates.drop(showcase.WALL).max()


def test_one_arm_plays_less_and_a_minority_pays(rows):
    players = rows.groupby("person").agg(arm=("arm", "first"), sessions=("arm", "count"), paid=("revenue", "sum"))
    sessions = players.groupby("arm").sessions.mean()
    assert sessions[showcase.WORSE_ARM] < 0.75 * sessions["control"]
    assert 0.05 < (players.paid > 0).mean() < 0.15


def test_one_channel_has_repaid_its_spend_and_the_other_is_far_from_it(rows):
    revenue = rows.revenue.groupby(rows.groupby("person").channel.transform("first")).sum()
    spent = pd.DataFrame(showcase.spend(1_500, START, END, 0))
    costs = spent.cost.groupby(spent.labels.map(lambda labels: dict(labels)["channel"])).sum()
    assert revenue["search"] > costs["search"]
    assert revenue["video"] < 0.7 * costs["video"]


@pytest.mark.parametrize("offer", showcase.ANSWER_RATES)
def test_the_planted_share_answers_a_message_on_their_own_device(rows, offer):
    dice, platforms = random.Random(0), rows.groupby("person").platform.first()
    answers = {person: list(showcase.answer(f"p{person}", END, offer, 0, dice)) for person in platforms.index}
    sessions = {person: events for person, events in answers.items() if events}
    assert len(sessions) / len(answers) == pytest.approx(showcase.ANSWER_RATES[offer], abs=0.04)
    for person, events in sessions.items():
        assert events[0]["properties"]["platform"] == platforms[person]
        assert END < parse_time(events[-1]["time"]) < END + HOUR
    as_guest = [event for _ in range(60) for event in showcase.answer("guest-4", END, offer, 0, dice)]
    assert {(event.get("guest_id"), event.get("player_id")) for event in as_guest} == {("guest-4", None)}
    assert not any(list(showcase.answer("ada", END, offer, 0, dice)) for _ in range(20))


def test_an_answer_is_sent_when_its_time_comes(make_pipeline):
    pipeline, sender = make_pipeline(""), Sender("showcase", 20, 1, 0, START + DAY, follow=False)
    sender.send_until(pipeline.system, START + DAY)
    for number in range(100, 120):
        sender.nudge(f"p{number}", START + 2 * DAY, "free_hints")
    sender.send_until(pipeline.system, START + 2 * DAY)
    before = pipeline.work().totals().players
    sender.send_until(pipeline.system, START + 3 * DAY)
    assert 0 < pipeline.work().totals().players - before < 20
