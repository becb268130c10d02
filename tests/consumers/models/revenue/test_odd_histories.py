"""Whatever history looks like, every figure is finite and inside its interval. A snapshot depends on that."""

from dataclasses import replace

import numpy as np
import pytest

from consumers.models.revenue.forecast import Forecaster, Series
from consumers.models.revenue.hindsight import Hindsight
from consumers.models.revenue.projection import Projection, adapt_curve, learn_curve
from consumers.models.revenue.tables import GroupTables
from tests.support.economies import Economy, whole_ledger

pytestmark = pytest.mark.filterwarnings("error")
SEEDS = range(40)


def odd_ledger(rng):
    today = int(rng.choice([6, 15, 40, 90]))
    economy = Economy(installs=8000 // today, payers=0.2, whales=rng.choice([0.01, 3]), life=rng.choice([0.01, 30]))
    ledger = whole_ledger(economy, today, int(rng.integers(1000))).at(today)
    days = np.arange(today + 1)
    open_days = [days >= 0, days == 0, days % 7 == 0, days < 3][rng.integers(4)]
    paying = [ledger.age >= 0, ledger.age == 0, ledger.age > 2][rng.integers(3)]
    ledger = ledger.of(ledger.players * open_days, open_days[ledger.cohort] & paying)
    signs = np.where(rng.random(len(ledger.age)) < rng.choice([0, 0.1, 0.6]), -1, 1)
    blind = [days < 0, rng.random(today + 1) < 0.5, (days > 0) & (days < today - 2)][rng.integers(3)]
    return replace(ledger, amount=ledger.amount * signs * rng.choice([1e-3, 1, 1e6]), blind=blind)


def test_cohorts_of_any_shape():
    projected = 0
    for rng in map(np.random.default_rng, SEEDS):
        ledger, days = odd_ledger(rng), int(rng.choice([1, 10, 30]))
        if ledger.age_reached_by() < 3:
            continue
        game, hindsight = Projection(ledger, learn_curve(ledger)), Hindsight(ledger, 0, days)
        hindsight.record()
        for group in (ledger, ledger.of(ledger.players, ledger.payer < 0)):
            everyone, costs = group.players >= 0, group.players * 1.0
            projection = Projection(group, adapt_curve(game, group))
            tables = GroupTables(None, group, 0, days, everyone, ~everyone, projection, hindsight.drift, costs)
            tables.return_on_spend()
            for row in (each for each in [*tables.cohorts("week"), tables.total(None)] if each.projected is not None):
                assert row.observed <= row.low <= row.projected <= row.high
                projected += 1
    assert projected > 100


def test_daily_totals_of_any_shape():
    for rng in map(np.random.default_rng, SEEDS):
        today = int(rng.choice([14, 22, 70]))
        days = np.arange(today)
        new = (
            rng.poisson(rng.choice([0.1, 50]), today) * [days >= 0, days == 0, days % 7 == 0, days < 0][rng.integers(4)]
        )
        rates = [1 / (days + 1), days == 0, days == 9, days * 0.01][rng.integers(4)]
        by_age = rng.poisson(np.where(days <= days[:, None], new[days[:, None] - days], 0) * rates).astype(float)
        size = rng.choice([1, 1e6])
        by_age *= size * np.where(rng.random(by_age.shape) < rng.choice([0, 0.4]), -1, 1)
        blind = (rng.random(today) < rng.choice([0, 0.4])) & (days >= 14)
        others = size * rng.poisson(rng.choice([0, 20]), today)
        forecaster = Forecaster(Series(0, new, blind, blind, by_age, others, size, size))
        forecaster.record()
        for mean, low, high in (forecaster.days(), forecaster.total(slice(1, 31))):
            assert np.all((low >= 0) & (low <= mean) & (mean <= high) & np.isfinite(high))
        assert forecaster.days().mean.max() <= 8 * (np.abs(by_age).sum(axis=1) + others).max() + size
