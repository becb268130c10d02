from dataclasses import replace

import numpy as np
import pytest

from benchmarks.cohort_value import daily_players
from consumers.models.revenue.forecast import Forecaster, Series
from tests.support.needs import real_data

TODAY = 98
WEEKDAYS = np.array([1, 1, 1, 1, 1, 1.6, 1.4])


def game(new, seed=0):
    """Return the series up to `TODAY`, and each day's expected total to the end of `new`."""
    days, ages = np.arange(len(new))[:, None], np.arange(len(new))
    expected = np.where(ages <= days, new[days - ages], 0) * np.append(1, 0.4 * ages[1:] ** -0.6)
    seen, none = np.random.default_rng(seed).poisson(expected).astype(float), np.zeros(TODAY, bool)
    seen[:, 0] = new
    return Series(0, new[:TODAY], none, none, seen[:TODAY, :TODAY], np.zeros(TODAY), 1), expected.sum(axis=1)


STEADY = (300 * WEEKDAYS[np.arange(TODAY + 31) % 7]).astype(int)


def test_a_growing_audience_and_its_weekends_are_followed():
    series, truth = game(STEADY)
    forecaster = Forecaster(series)
    days, record = forecaster.days(), forecaster.record()
    assert days.mean == pytest.approx(truth[TODAY:], rel=0.025)
    assert (days.low < truth[TODAY:]).all()
    assert (truth[TODAY:] < days.high).all()
    assert record.error < record.naive_error / 2


def test_installs_that_have_stopped_are_not_expected_back():
    series, truth = game(STEADY * (np.arange(TODAY + 31) < TODAY - 5))
    assert not series.arrivals(TODAY).any()
    assert series.predict(TODAY) == pytest.approx(truth[TODAY:], rel=0.06)


def test_one_day_in_a_shop_window_is_not_expected_again():
    series, _ = game(STEADY * np.where(np.arange(TODAY + 31) == TODAY - 3, 20, 1))
    assert series.arrivals(TODAY).mean() == pytest.approx(STEADY.mean(), rel=0.15)


def test_the_days_of_a_gap_are_neither_learned_from_nor_scored():
    series, truth = game(STEADY)
    blind = np.isin(np.arange(TODAY), range(TODAY - 6, TODAY - 2))
    holed = replace(series, by_age=series.by_age * ~blind[:, None], blind=blind)
    assert holed.predict(TODAY) == pytest.approx(truth[TODAY:], rel=0.03)
    assert Forecaster(holed).record().error < 0.05


def test_players_of_no_known_age_fade_as_they_have():
    series, truth = game(STEADY)
    veterans = 5000 * 0.99 ** np.arange(TODAY + 31)
    found = replace(series, others=veterans[:TODAY]).predict(TODAY)
    assert found == pytest.approx((truth + veterans)[TODAY:], rel=0.02)


def test_a_past_forecast_knows_nothing_of_later_days():
    series, _ = game(STEADY)
    later = np.arange(TODAY) >= 60
    changed = replace(series, new=series.new * (1 + later), by_age=series.by_age * (1 + 3 * later[:, None]))
    assert changed.predict(60).tolist() == series.predict(60).tolist()


def test_on_dodge_the_mud_it_beats_repeating_the_last_week():
    error, naive_error, _ = daily_players(real_data("dodge-the-mud.csv.gz"), every=7)
    assert error < naive_error
