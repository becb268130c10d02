"""Which shortfalls of play are gaps in the feed, and which are not."""

import numpy as np
import pytest

from consumers.players.timeline import NEVER
from schemas.game import parse_game
from schemas.times import DAY, HOUR, MINUTE
from tests.support.feeds import Play, healthy_game, history, live_look, simulate, timeline_of, together, with_hole
from tests.support.pipeline import START, at

STEADY = history(1500, 70)


def gaps(plays, definition='segments = "platform"', end=0):
    game = parse_game(definition)
    return [
        ((gap.start - START) / DAY, None if gap.end == NEVER else (gap.end - START) / DAY, gap.label(game))
        for gap in timeline_of(plays if isinstance(plays, tuple) else sorted(plays), game, end).gaps
    ]


def near(day, by=0.5):
    return pytest.approx(day, abs=by)


@pytest.mark.parametrize("players", [60, 300, 1500])
@pytest.mark.parametrize("seed", range(2))
def test_a_working_feed_has_none(players, seed):
    assert gaps(history(players, 70, seed)) == []


@pytest.mark.parametrize("churn_after", ["1d", "7d", "30d"])
@pytest.mark.parametrize(("days", "kept"), [(1, 0), (3, 0), (6, 0.01)])
def test_a_hole_is_found_whatever_churn_after_is_and_stray_events_do_not_end_it(churn_after, days, kept):
    plays = with_hole(STEADY, 40.5, 40.5 + days, kept=kept)
    assert gaps(plays, f'churn_after = "{churn_after}"') == [(near(40.5), near(40.5 + days), None)]


def test_a_bot_that_plays_all_day_neither_hides_a_hole_nor_closes_it():
    bot = [Play(at(0) + hour * HOUR, "bot", "ios") for hour in range(70 * 24)]
    assert gaps(with_hole(history(600, 70), 40, 46) + bot) == [(near(40), near(46, 1), None)]


def test_one_tester_does_not_close_a_gap_however_long_they_play():
    tester = [Play(at(90 + hours / 24), "tester", "ios") for hours in range(0, 60 * 24, 5)]
    assert gaps(STEADY + tester) == [(near(70), None, None)]


def test_a_few_players_who_go_on_for_four_times_churn_after_are_the_new_normal():
    few = [Play(at(day + 0.5 + player / 20), f"few-{player}", "ios") for day in range(70, 130) for player in range(3)]
    assert gaps(history(6000, 70) + few) == [(near(70), near(98, 1.5), None)]


def test_a_dark_platform_has_its_own_gap_which_ends_after_four_times_churn_after_at_the_latest():
    assert gaps(with_hole(STEADY, 30, 42, platform="ios")) == [(near(30), near(42, 1), "platform:ios")]
    assert gaps(with_hole(STEADY, 30, 70, platform="ios")) == [(near(30), near(58), "platform:ios")]


def test_a_dark_platform_is_found_though_the_others_are_growing():
    assert gaps(with_hole(STEADY, 12, 24, platform="ios")) == [(near(12, 1), near(24, 1), "platform:ios")]


def test_a_value_whose_place_is_taken_by_new_players_with_another_is_none():
    renamed = [Play(play.time, f"new-{play.player}", "store") if play.time > at(40) else play for play in STEADY]
    assert gaps(renamed) == []


def test_half_of_the_players_leaving_over_a_week_is_none():
    def stays(play):
        number = int(play.player[1:])
        return number % 2 or play.time < at(40 + number % 70 / 10)

    assert gaps(filter(stays, STEADY)) == []


@pytest.mark.parametrize("launch", [0, 30])
def test_a_spike_that_fades_is_none(launch):
    joined = np.append(np.linspace(0, 70, 300), launch + np.random.default_rng(1).exponential(1.5, 6000))
    assert gaps(history(0, 70, quits=0.4, joined=joined)) == []


@pytest.mark.parametrize("days", [0, 3])
def test_a_forced_update_that_empties_a_version_is_none(days):
    def version(play):
        return "2.0" if play.time >= at(40 + days * int(play.player[-1]) / 9) else "1.9"

    assert gaps(play._replace(platform=version(play)) for play in STEADY) == []


def test_idle_weekdays_are_none_and_a_missing_weekend_is_one():
    weekends = [play for play in history(3000, 70, every=0.7) if (play.time - START) // DAY % 7 >= 5]
    assert gaps(weekends) == []
    assert gaps(with_hole(weekends, 47, 49)) == [(near(44, 3.5), near(54), None)]


def test_with_under_a_week_of_history_a_silence_of_over_half_of_churn_after_is_one():
    assert gaps(with_hole(STEADY, 2, 5)) == []
    assert gaps(with_hole(STEADY, 2, 6)) == [(near(2), near(6, 0.7), None)]


def test_the_operator_declares_gaps_and_overrules_them():
    declared = 'feed.gaps = [{ from = 2024-01-11T00:00:00Z, to = 2024-01-13T00:00:00Z, segment = "platform:ios" }]'
    trusted = "feed.trust = [{ from = 2024-02-09T00:00:00Z, to = 2024-02-20T00:00:00Z }]"
    definition = "\n".join(['segments = "platform"', declared, trusted])
    assert gaps(with_hole(STEADY, 40, 46), definition) == [(10, 12, "platform:ios")]


def test_nothing_settles_past_the_possible_start_of_a_gap_while_evidence_builds():
    plays, game = history(60, 70), parse_game("")
    timeline = timeline_of(plays, game, end=plays[-1].time + 3 * DAY // 2)
    assert timeline.gaps == ()
    assert timeline.cutoff <= plays[-1].time


GAME = parse_game("")
REGULARS = {"stay": 0.9999, "habit": (8, 2)}


def installs(*periods):
    """Each period is a number of days, and the installs on each of them."""
    return np.concatenate([np.full(days, float(each)) for days, each in periods])


def held(feed, day, game=GAME):
    """The causes of the shortfalls that hold all messages at that time."""
    return [each.cause for each in live_look(feed, game, at(day))[1] if each.end > at(day)]


@pytest.mark.parametrize("loyal", [0.05, 1])
def test_a_launch_that_ends_overnight_is_none(loyal):
    launch = simulate(installs((10, 1400 if loyal < 1 else 300)), loyal=loyal)
    feed = together(launch, simulate(installs((1, 90), (69, 0)), 1, **REGULARS))
    assert gaps(feed, "") == []
    assert [live_look(feed, GAME, at(day))[0] for day in (10.8, 11.5, 12.5, 15.5)] == [()] * 4


@pytest.mark.parametrize("zone", ["America/New_York", "UTC"])
@pytest.mark.parametrize("days", [100, 340])
def test_school_hours_across_daylight_saving_are_none_whether_or_not_the_zone_is_set(zone, days):
    weekdays = np.arange(days) % 7 < 5
    feed = simulate(installs((days - 100, 0), (100, 150)), calendar=weekdays, hours=(8, 15), zone="America/New_York")
    assert gaps(feed, f'timezone = "{zone}"') == []


def test_an_outage_of_a_school_game_does_not_reach_back_into_the_night():
    feed = simulate(installs((40, 100)), calendar=np.arange(40) % 7 < 5, hours=(8, 15))
    [(start, end, _)] = gaps(feed.where((feed.times < at(29)) | (feed.times > at(30))), "")
    assert (start, end) == (near(29 + 8 / 24, 0.01), near(30 + 8 / 24, 0.01))


@pytest.mark.parametrize("seed", range(3))
def test_installs_that_stop_in_a_country_whose_players_seldom_return_are_none(seed):
    country = simulate(installs((30, 400), (30, 0)), seed, loyal=0.06, stay=0.6, value=1)
    assert gaps(together(simulate(installs((60, 40)), seed), country)) == []


def test_a_large_country_that_wakes_after_many_small_ones_has_none():
    small = simulate(installs((22, 240)), hours=(0, 24))
    feed = together(simulate(installs((22, 80)), 1, hours=(12, 22)), small._replace(values=1 + small.players % 190))
    assert [gaps(feed.where(feed.times < at(day))) for day in (21.45, 21.8)] == [[], []]


@pytest.mark.parametrize("change", [0.1, 0.5, 3])
def test_a_holiday_or_a_seasonal_event_is_none(change):
    calendar = np.where((np.arange(70) >= 35) & (np.arange(70) < 49), change, 1)
    assert gaps(simulate(installs((70, 80)), calendar=calendar, habit=(2, 4)), "") == []


@pytest.mark.parametrize("seed", range(3))
def test_five_players_a_day_have_none(seed):
    assert gaps(simulate(installs((200, 1)), seed)) == []


def test_random_healthy_games_have_none():
    found = {seed: timeline_of(*healthy_game(seed)).gaps for seed in range(30)}
    assert {seed: each for seed, each in found.items() if each} == {}


def test_like_silences_are_treated_alike_in_a_game_that_is_exported_on_three_days_a_week():
    feed = simulate(installs((31, 200)), loyal=0.03, calendar=np.arange(31) % 7 < 3)
    assert [gaps(feed, f'churn_after = "{span}"') for span in ("1d", "7d")] == [[], []]


@pytest.fixture(scope="module")
def regulars():
    return simulate(installs((1, 500), (59, 0)), **REGULARS)


def without_half(feed, start, end):
    return feed.where((feed.players % 2 == 0) | (feed.times < at(start)) | (feed.times > at(end)))


def test_losing_half_of_the_players_holds_messages_until_they_are_back_and_is_no_gap(regulars):
    feed = without_half(regulars, 30, 38)
    assert [held(feed, day) for day in (29.9, 31.1, 34, 37.9, 39.1)] == [[], *[["regulars"]] * 3, []]
    timeline = timeline_of(feed, GAME)
    assert (timeline.gaps, timeline.shortfalls) == ((), ())


def test_after_twice_churn_after_a_shortfall_holds_only_those_who_fell_silent_at_its_start(regulars):
    [shortfall] = timeline_of(without_half(regulars, 30, 60), GAME).shortfalls
    assert (shortfall.start, shortfall.found, shortfall.end) == (at(30), at(31), at(44))


def test_a_dark_platform_holds_nobody_elses_messages(regulars):
    feed = without_half(regulars._replace(values=regulars.players % 2), 30, 60)
    found, shortfalls = live_look(feed, parse_game('segments = "platform"'), at(34))
    assert ([gap.value for gap in found], shortfalls) == (["v1"], ())


@pytest.mark.parametrize("hour", [10.2, 13.5, 16.9, 20])
def test_a_total_outage_of_a_thousand_daily_players_holds_messages_within_twenty_minutes(hour):
    feed, day = simulate(installs((1, 1250), (29, 0)), **REGULARS), 28 + hour / 24
    stopped = feed.where((feed.times < at(day)) | (feed.times > at(day) + 50 * MINUTE))
    assert [held(stopped, day + minutes / 1440) for minutes in (0, 20, 50, 75)] == [[], ["quiet"], ["quiet"], []]


def test_times_that_are_rounded_to_the_hour_hold_nothing(regulars):
    feed = regulars._replace(times=regulars.times // HOUR * HOUR)
    assert held(feed, 30 + 16.9 / 24) == []


def test_dates_under_feed_are_days_in_the_games_time_zone():
    definition = 'timezone = "America/New_York"\nfeed.gaps = [{ from = 2024-01-11, to = "2024-01-13" }]'
    assert gaps(STEADY, definition) == [(near(10 + 5 / 24, 1e-6), near(12 + 5 / 24, 1e-6), None)]
