"""A game whose third week brought a bad channel, which the definition does not declare."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from consumers.history.alarms import explain_alarms
from consumers.history.choice import PlayerChoice
from consumers.history.explain import explain
from consumers.players.timeline import GameTimeline, Gap
from schemas.analytics import Alarm
from schemas.errors import BadInput
from schemas.times import DAY, HOUR, MINUTE, format_time
from tests.support.imported import imported
from tests.support.pipeline import at

GAME = 'timezone = "Etc/GMT+5"\nsegments = ["platform", "level"]\nvalue = { property = "price" }'
WEEK = {"since": date(2024, 1, 15), "until": date(2024, 1, 21)}
NOW = GameTimeline(at(31), cutoff=at(30))


@pytest.fixture(scope="module")
def players():
    dice, count = np.random.default_rng(1), 3_150
    table = pd.DataFrame({"player_id": [f"p{each}" for each in range(count)], "day": np.arange(count) // 150})
    bought = (table.day >= 14) & (dice.random(count) < 0.5)
    keenness = np.where(bought, 0.15, 1)
    return table.assign(
        channel=np.where(bought, "video", dice.choice(["organic", "search"], count)),
        platform=np.where(bought | (dice.random(count) < 0.5), "android", "ios"),
        d1=dice.random(count) < 0.5 * keenness,
        d7=dice.random(count) < 0.3 * keenness,
        value=(dice.random(count) < 0.2 * keenness) * dice.choice([2.5, 10], count),
    ).assign(conversion=lambda made: made.value > 0)


@pytest.fixture(scope="module")
def history(players, tmp_path_factory):
    def events(who, name, after, **columns):
        """Players begin at 22:00 local time, when UTC is already in the next day."""
        time = at(0) + (who.day * DAY) + 27 * HOUR + after
        return pd.DataFrame({"player_id": who.player_id, "time": time, "event": name, **columns})

    payers = players[players.conversion]
    table = pd.concat(
        [
            events(
                players,
                "opened",
                0,
                channel=players.channel,
                platform=players.platform,
                level="1",
                fps=players.index % 25,
            ),
            events(players[players.d1], "opened", DAY, level="2", channel="returning"),
            events(players[players.d7], "opened", 7 * DAY, level="3"),
            events(payers, "purchase", MINUTE, price=payers.value, item="gems"),
            events(payers, "purchase", 7 * DAY, price=99).loc[payers.d7],
        ]
    )
    with imported(tmp_path_factory.mktemp("explain"), GAME, table) as history:
        yield history


@pytest.mark.parametrize("measure", ["d1", "d7", "conversion", "value"])
def test_the_split_equals_pandas_and_names_the_channel_alone(history, players, measure):
    found = explain(history, NOW, PlayerChoice(**WEEK), measure)
    before, after = (players[players.day // 7 == week] for week in (1, 2))
    assert (found.before, found.after) == pytest.approx((before[measure].mean(), after[measure].mean()))
    assert (found.period_before.since, found.period_after.players, found.notes) == (date(2024, 1, 8), 1_050, [])

    shares = [each.channel.value_counts(normalize=True) for each in (before, after)]
    rates = [each.groupby("channel")[measure].mean() for each in (before, after)]
    values, centre = {each.segment: each for each in found.values}, (found.before + found.after) / 2
    organic = [share["organic"] for share in shares], [rate["organic"] for rate in rates]
    assert values["channel:organic"].mix == pytest.approx(np.diff(organic[0])[0] * (np.mean(organic[1]) - centre))
    assert values["channel:organic"].rate == pytest.approx(np.mean(organic[0]) * np.diff(organic[1])[0])
    assert {segment.partition(":")[0] for segment in values} == {"channel", "platform"}

    [cause] = found.causes
    assert (cause.segment, cause.kind, cause.rate, cause.before) == ("channel:video", "mix", 0, None)
    assert cause.mix == pytest.approx(shares[1]["video"] * (rates[1]["video"] - centre))
    assert f"channel:video grew from 0% to {shares[1]['video']:.0%} of new players" in cause.sentence


def test_a_calm_week_has_no_cause_and_warns_of_the_first_week(history):
    found = explain(history, NOW, PlayerChoice(since=date(2024, 1, 8), until=date(2024, 1, 14)), "d1")
    assert (found.causes, found.clear) == ([], False)
    assert "within chance" in found.summary
    assert "first week of history" in found.notes[0]


def test_filters_and_splits_hold_in_both_periods(history, players):
    ios = players[(players.platform == "ios") & (players.day // 7 == 1)]
    assert explain(history, NOW, PlayerChoice(("platform:ios",), **WEEK), "d1").before == pytest.approx(ios.d1.mean())
    found = explain(history, NOW, PlayerChoice(split="platform", **WEEK), "d1")
    assert [(each.split, each.clear) for each in found.splits] == [("android", True), ("ios", False)]
    assert [(each.split, each.segment) for each in found.causes] == [("android", "channel:video")]


def test_days_that_are_not_over_or_that_a_gap_touches_are_left_out(history):
    early = GameTimeline(at(25.5))
    found = explain(history, early, PlayerChoice(**WEEK), "d7")
    assert (found.period_after.players, "after 2024-01-18 are left out" in found.notes[0]) == (600, True)
    assert explain(history, early, PlayerChoice(**WEEK), "value").days == 5
    assert explain(history, early, PlayerChoice(), "d7").period_after.until == date(2024, 1, 18)
    too_early = explain(history, early, PlayerChoice(since=date(2024, 1, 20)), "d7")
    assert (too_early.after, too_early.summary.startswith("It is too early")) == (None, True)

    gap = GameTimeline(at(31), gaps=(Gap(at(17.5), at(17.6), final=True),))
    found = explain(history, gap, PlayerChoice(**WEEK), "d1")
    assert (found.period_after.players, "3 of these days" in found.notes[0]) == (600, True)


def test_a_question_that_cannot_be_answered_says_why(history):
    assert "nothing to compare" in explain(history, NOW, PlayerChoice(until=date(2020, 1, 1)), "d1").summary
    with pytest.raises(BadInput, match="only to conversion and revenue"):
        explain(history, NOW, PlayerChoice(), "d1", 3)


def test_an_open_alarm_gets_its_causes_once_and_says_whether_the_feed_was_sound(history):
    times = {"since": format_time(at(14) + 5 * HOUR), "raised": format_time(at(18))}
    whole = Alarm(**times, ended=None, segment=None, observed=1, expected=2, message="")
    alarms = [whole.model_copy(update={"segment": "platform:android"}), whole]
    android, explained = explain_alarms(history, GameTimeline(at(22.5)), alarms)
    assert ([each.segment for each in explained.causes], android.causes) == (["channel:video"], [])
    assert (explained.feed_sound, explained.next_step) == (True, "/why?since=2024-01-15")

    ios_gap = GameTimeline(at(22.5), gaps=(Gap(at(20), segment=0, value="ios"),))
    android, explained = explain_alarms(history, ios_gap, alarms)
    assert (android.feed_sound, explained.feed_sound, explained.next_step) == (True, False, "/")
    assert "The feed of platform:ios was not sound" in explained.feed
