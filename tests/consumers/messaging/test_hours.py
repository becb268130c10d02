"""Sending hours. The tests' days are counted from a midnight in UTC."""

import pandas as pd
import pytest
from pydantic import ValidationError

from consumers.messaging.hours import next_opening
from consumers.messaging.preview import preview_trigger
from consumers.messaging.triggers import check_rules, obstacle
from consumers.store.ranking import read_ranking
from schemas.errors import BadInput
from schemas.times import MINUTE, SECOND, parse_time
from schemas.trigger import TriggerRules
from tests.support.pipeline import event

DAYTIME = ["09:00", "21:00"]
BY_ZONE = {"send_between": DAYTIME, "timezone_property": "platform"}
"""The fixture's game has one segment, so the zones are kept in that."""


def hour(day, hours):
    return day + hours / 24


@pytest.mark.parametrize(
    ("zone", "eve"),
    [
        ("Europe/Berlin", "2026-03-28"),
        ("Europe/Berlin", "2026-10-24"),
        ("America/Santiago", "2026-09-05"),  # Midnight itself is skipped.
        ("Australia/Lord_Howe", "2026-10-03"),  # The clocks move by half an hour.
        ("Asia/Kathmandu", "2026-01-01"),
    ],
)
def test_the_next_opening_is_the_first_minute_that_the_local_clock_shows_within_the_hours(zone, eve):
    minutes = pd.date_range(eve, periods=5 * 1440, freq="min", tz="UTC")
    shown, start = minutes.tz_convert(zone).strftime("%H:%M"), parse_time(eve)
    for first, last in (DAYTIME, ("22:00", "02:30"), ("02:10", "02:50"), ("02:30", "09:00"), ("00:00", "00:30")):
        inside = (first <= shown) & (shown < last) if first < last else (first <= shown) | (shown < last)
        for at in range(0, 2 * 1440, 37):
            asked = start + at * MINUTE + 20 * SECOND
            expected = asked if inside[at] else start + (at + inside[at:].argmax()) * MINUTE
            assert next_opening((first, last), zone, asked) == expected


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"send_between": ["9am", "9pm"]}, "24-hour clock"),
        ({"send_between": ["09:00"]}, "a start and an end"),
        ({"send_between": ["24:00", "09:00"]}, "24-hour clock"),
        ({"send_between": ["9:00", "09:00"]}, "the same time"),
        ({"timezone_property": "tz"}, "no effect without sending hours"),
    ],
)
def test_mistaken_hours_are_refused_with_their_cause(rules, cause):
    with pytest.raises(ValidationError, match=cause):
        TriggerRules(**rules)


def test_neither_group_enters_at_night_in_the_games_zone(make_dispatch):
    dispatch = make_dispatch(30, 'timezone = "America/New_York"')
    trigger = dispatch.make(activated="began", holdout=0.5, send_between=DAYTIME)
    dispatch.advance(hour(1, 6.75), event("p0", hour(1, 6.7))).enter().deliver()  # 01:45 in New York
    assert dispatch.entered() == dispatch.receiver.players() == []
    assert "from 09:00 to 21:00, America/New_York time" in obstacle(dispatch.store, trigger, None, dispatch.now)
    assert dispatch.advance(hour(1, 13.99)).enter().entered() == []
    assert len(dispatch.advance(hour(1, 14)).enter().deliver().entered()) == 30
    assert dispatch.receiver.players() == dispatch.group("treated") != dispatch.entered()
    with pytest.raises(BadInput, match="'tz' is not one of the definition's segments"):
        check_rules(dispatch.store.game, TriggerRules(send_between=DAYTIME, timezone_property="tz"))


def test_each_player_enters_in_their_own_day_and_one_without_a_zone_in_the_games(make_dispatch):
    zones = {"tokyo": "Asia/Tokyo", "la": "america/los_angeles", "bad": "../Mars/Olympus", "unset": None}
    dispatch = make_dispatch(0)
    dispatch.advance(hour(1, 6), *(event(name, 1.1, "tutorial", platform=zone) for name, zone in zones.items()))
    trigger = dispatch.make(activated="began", holdout=0, **BY_ZONE)
    preview = preview_trigger(dispatch.store, read_ranking(dispatch.store), trigger.plan, dispatch.now)
    assert (preview.matching_now, preview.outside_hours) == (4, 3)
    assert "For 50% of those who match, platform holds no zone" in preview.message

    assert dispatch.enter().deliver().receiver.players() == ["tokyo"]
    assert dispatch.advance(hour(1, 9)).enter().deliver().receiver.players() == ["bad", "tokyo", "unset"]
    assert dispatch.advance(hour(1, 17)).enter().deliver().receiver.players() == ["bad", "la", "tokyo", "unset"]


def test_a_retry_and_a_paused_message_wait_for_the_morning(make_dispatch):
    dispatch = make_dispatch(0)
    zones = {"retried": "UTC", "paused": "UTC", "west": "America/New_York"}
    began = {name: event(name, hour(1, 20), "tutorial", platform=zone) for name, zone in zones.items()}
    dispatch.advance(hour(1, 20.9), began["retried"]).make(activated="began", holdout=0, **BY_ZONE)
    dispatch.receiver.answer = lambda _: 503
    assert dispatch.enter().deliver().deliveries().errors == 1
    dispatch.advance(hour(1, 20.95), began["paused"], began["west"]).enter().pause()
    dispatch.receiver.answer = lambda _: 200
    dispatch.receiver.requests.clear()

    dispatch.advance(hour(1, 22)).pause(paused=False)
    assert dispatch.deliver().receiver.players() == ["west"]
    dispatch.restart()
    assert dispatch.advance(hour(2, 8.99)).deliver().counts() == {"delivered": 1, "pending": 2}
    assert dispatch.advance(hour(2, 9)).deliver().counts() == {"delivered": 3}
    assert dispatch.deliveries().errors == 1


def test_a_preview_leaves_out_those_who_would_be_back_before_the_hours_begin(make_dispatch):
    dispatch = make_dispatch(0)
    # Each matches from their first session at 22:00 until their second, two hours later.
    firsts = [event(f"n{day}-{n}", hour(day, 22), "tutorial") for day in range(1, 9) for n in range(5)]
    seconds = [event(f"n{day}-{n}", hour(day, 24)) for day in range(1, 9) for n in range(5)]
    dispatch.advance(9.5, *firsts, *seconds)

    def per_day(hours):
        rules = TriggerRules(activated="began", max_sessions=1, send_between=hours)
        return preview_trigger(dispatch.store, read_ranking(dispatch.store), rules).per_day

    assert per_day(None) == per_day(["23:00", "05:00"]) > 4
    assert per_day(DAYTIME) == 0
