from dataclasses import replace

import numpy as np
import pytest

from consumers.models.revenue.doubts import days_of_veterans, days_without_payments
from consumers.models.revenue.hindsight import Hindsight
from consumers.models.revenue.ledger import Ledger
from consumers.models.revenue.projection import Projection, adapt_curve, learn_curve
from tests.support.economies import Economy, coverage, outcomes_at_day_90, whole_ledger

LARGE = Economy(installs=3000, whales=0.5)


def fitted(ledger):
    return Projection(ledger, learn_curve(ledger))


def total(projection, days, cohorts=slice(None)):
    rows = np.full(len(projection.ledger.players), -1)
    rows[cohorts] = 0
    return projection.estimate(rows, days)


def test_large_cohorts_get_the_textbook_chain_ladder():
    rng, size, payers = np.random.default_rng(0), 8, 4000
    triangle = np.outer(rng.uniform(0.5, 2, size), 1 / np.arange(1, size + 1)) * rng.uniform(0.9, 1.1, (size, size))
    payer, age = np.divmod(np.arange(size * payers * size), size)
    cohort, none = payer // payers, np.zeros(size + 1, bool)
    seen = cohort + age < size
    players = np.append(np.full(size, payers), 0)
    ledger = Ledger(players, none, none, payer[seen], cohort[seen], age[seen], triangle[cohort, age][seen])

    ladder = triangle.cumsum(axis=1)
    for age in range(1, 5):
        known = size - age
        ladder[known:, age] = ladder[known:, age - 1] * ladder[:known, age].sum() / ladder[:known, age - 1].sum()
    found = fitted(ledger).estimate(np.arange(size + 1), 5).projected[:size] / payers
    assert found == pytest.approx(ladder[:, 4], rel=0.01)


def test_day_90_lies_inside_its_interval_for_nine_young_cohorts_in_ten():
    games = [(Economy(), 120), (Economy(installs=2000, loyalty=None), 55), (Economy(installs=150, whales=1.5), 110)]
    outcomes = np.vstack([outcomes_at_day_90(economy, today, seed) for economy, today in games for seed in range(14)])
    assert 0.85 <= coverage(outcomes) <= 0.95
    assert outcomes[:, 1].sum() == pytest.approx(outcomes[:, 0].sum(), rel=0.12)


def test_a_gap_lowers_no_projection_and_the_interval_spans_what_it_hid():
    whole = whole_ledger(LARGE, 80, 1).at(80)
    blind = np.isin(np.arange(81), range(60, 70))
    holed = replace(whole.of(whole.players, ~blind[whole.cohort + whole.age]), blind=blind)
    for cohorts in (slice(72, 80), slice(30, 50)):
        with_gap, without = total(fitted(holed), 60, cohorts), total(fitted(whole), 60, cohorts)
        assert with_gap.projected == pytest.approx(without.projected, rel=0.05)
    old = total(fitted(holed), 30, slice(40, 50))
    assert old.interval(0)[0] == old.observed < whole.value[40:50, :30].sum() < old.interval(0)[1]


def test_a_channel_whose_payers_leave_early_gets_a_flatter_curve_of_its_own():
    loyal, fickle = (whole_ledger(replace(LARGE, life=life), 70, life) for life in (60, 5))
    columns = [np.concatenate([getattr(loyal, name), getattr(fickle, name)]) for name in ("cohort", "age", "amount")]
    payer = np.concatenate([loyal.payer, fickle.payer + loyal.payer.max() + 1])
    game = fitted(Ledger(loyal.players + fickle.players, loyal.blind, loyal.doubtful, payer, *columns).at(70))
    for channel in (loyal, fickle):
        known = channel.at(70)
        found = total(Projection(known, adapt_curve(game, known)), 60, slice(50, 70))
        assert found.projected == pytest.approx(channel.value[50:70, :60].sum(), rel=0.12)


def test_one_early_tester_does_not_extend_the_reach():
    ledger = whole_ledger(Economy(), 330, 0).at(330)
    launched = ledger.of(ledger.players * (np.arange(331) >= 300), (ledger.cohort >= 300) | (ledger.payer == 0))
    assert 50 <= learn_curve(launched).reach <= 60


def test_the_track_record_says_what_was_said_at_the_time_and_beats_the_naive_figure():
    whole = whole_ledger(LARGE, 140, 2)
    record = Hindsight(whole.at(140), 0, 60).record()
    last = record.projections[-1]
    day = (last.made_on - last.made_on.replace(1970, 1, 1)).days
    week = slice(day - 14, day - 7)
    assert last.projected == pytest.approx(total(fitted(whole.at(day)), 60, week).projected[0] / last.players, abs=1e-6)
    assert last.actual == pytest.approx(whole.value[week, :60].sum() / whole.players[week].sum(), abs=1e-6)
    assert record.days == 60
    assert record.error < record.naive_error


def test_errors_in_the_past_widen_the_intervals():
    steady = whole_ledger(LARGE, 120, 3).at(120)
    # Every month the game is changed, so that each cohort's revenue suddenly halves or doubles.
    swings = np.where((steady.cohort + steady.age) // 30 % 2, 2.0, 0.5)
    shaken = replace(steady, amount=steady.amount * swings)
    assert Hindsight(shaken, 0, 60).drift > 0.2 > 0.1 > Hindsight(steady, 0, 60).drift


def test_a_crowd_of_regulars_is_told_from_a_launch():
    new = np.array([900, 420, 330, 290, *[200] * 40])
    assert days_of_veterans(new, np.array([2700, 700, 400, 310, *[200] * 40])) == 4
    assert days_of_veterans(new, new) == 0


@pytest.mark.parametrize(
    ("payers", "dark"),
    [
        ([9] * 20 + [0] * 4 + [9] * 20, range(20, 24)),
        ([9] * 30 + [0] * 14, range(30, 44)),
        ([0] * 30 + [9] * 14, range(30)),
        ([0] * 8 + [9] * 36, ()),
        ([60, 0, 0, 0, 0, 0, 0] * 6 + [60, 0], ()),
        ([1, 0, 0, 2] * 11, ()),
    ],
)
def test_days_without_purchases_are_doubted_only_where_many_were_due(payers, dark):
    assert np.flatnonzero(days_without_payments(np.array(payers), np.full(44, 100))).tolist() == list(dark)
