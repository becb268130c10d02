from datetime import date, timedelta

import pytest

from schemas.analytics import Activity, Cohort, Cohorts
from service.rendering.headlines import latest_retention, retention_sentences

FIRST = date(2024, 1, 1)
HEADING = {"as_of": None, "timezone": "UTC", "segment": None, "counted_from": None}


def daily(*weeks, players=100, gaps=()):
    """Each week is how many of a day's new players came back on the next."""
    later = dict.fromkeys(("d3", "d7", "d14", "d30"))
    rows = [
        Cohort(cohort=FIRST + timedelta(day), players=players, d1=weeks[day // 7], gaps=["d1"] * (day in gaps), **later)
        for day in range(7 * len(weeks))
    ]
    return Cohorts(**HEADING, by="day", history_from=FIRST, cohorts=rows)


def said(cohorts):
    return " ".join(retention_sentences(Activity(**HEADING, days=[]), cohorts))


@pytest.mark.parametrize(
    ("weeks", "trend"), [((40, 40, 30), "down 10.0 points"), ((40, 40, 50), "up 10.0"), ((40, 40, 36), "no clear")]
)
def test_a_trend_is_named_only_beyond_chance(weeks, trend):
    assert f"D1 is {weeks[-1]}.0% among the 700 players who began in the 7 days to 2024-01-21, {trend}" in said(
        daily(*weeks)
    )


def test_a_small_game_pools_four_weeks():
    rate = latest_retention(daily(9, 1, 2, 3, 4, players=10), "d1")
    assert (rate.returned, rate.players, rate.days) == (70, 280, 28)


def test_cohorts_that_a_gap_touches_make_no_fall():
    rate = latest_retention(daily(40, 40, 40, 0, gaps=range(21, 28)), "d1")
    assert (rate.rate, rate.change, rate.last) == (0.4, 0, FIRST + timedelta(20))


def test_veterans_in_the_first_week_of_a_history_make_no_fall():
    assert said(daily(70, 40)) == "D1 is 40.0% among the 700 players who began in the 7 days to 2024-01-14."
    assert said(daily(70)).endswith("veterans who look new raise D1.")
