"""Simulated free-to-play games whose whole future is known: few payers, and whales among them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from consumers.models.revenue.hindsight import Hindsight
from consumers.models.revenue.ledger import Ledger
from consumers.models.revenue.projection import Projection, learn_curve
from schemas.limits import COHORT_DAYS


@dataclass(frozen=True)
class Economy:
    installs: int = 500
    """On each day."""
    payers: float = 0.02
    whales: float = 1.2
    """The standard deviation of the log of a payer's usual amount."""
    loyalty: float | None = 1.0
    """The shape of the payers' Pareto lifetimes, or None for exponential ones."""
    variety: float = 0.15
    """The standard deviation of the log of each day's share of payers."""
    trend: float = 0.0
    """The change in the log of that share over 100 days."""
    life: float = 25


def whole_ledger(economy, days, seed):
    """Return the ledger of so many days of installs, with each payer's first year. `at` gives what a day knew."""
    rng = np.random.default_rng(seed)
    players = rng.poisson(economy.installs, days)
    quality = np.exp(rng.normal(0, economy.variety, days) + economy.trend * (np.arange(days) - days / 2) / 100)
    cohort = np.repeat(np.arange(days), rng.binomial(players, np.minimum(economy.payers * quality, 1)))
    count = len(cohort)
    first = np.minimum(rng.lognormal(1, 1.4, count), COHORT_DAYS - 1).astype(int)
    life = economy.life * (rng.pareto(economy.loyalty, count) if economy.loyalty else rng.exponential(1.5, count))
    life = np.minimum(life, COHORT_DAYS - 1 - first)
    again = rng.poisson(rng.gamma(0.8, 0.12, count) * life)
    payer = np.concatenate([np.arange(count), np.repeat(np.arange(count), again)])
    later = np.ceil(np.concatenate([np.zeros(count), rng.random(again.sum()) * np.repeat(life, again)])).astype(int)
    amount = (rng.lognormal(1.3, economy.whales, count)[payer] * rng.lognormal(0, 0.5, len(payer))).round(2) + 0.01
    keys, places = np.unique(payer * COHORT_DAYS + first[payer] + later, return_inverse=True)
    payer, age = np.divmod(keys, COHORT_DAYS)
    players = np.append(players, np.zeros(COHORT_DAYS + 1, int))
    none = np.zeros(len(players), bool)
    return Ledger(players, none, none, payer, cohort[payer], age, np.bincount(places, amount))


def outcomes_at_day_90(economy, today, seed):
    """Project the seven cohorts that are about 14 days old, and last their week.

    Each row has the truth, the projection, its low end and its high end.
    """
    whole = whole_ledger(economy, today, seed)
    known, ages = whole.at(today), today - np.arange(today + 1)
    projection, drift = Projection(known, learn_curve(known)), Hindsight(known, 0, 90).drift
    young, outcomes = (ages >= 11) & (ages < 18), []
    for rows in (np.where(young, ages - 11, -1), np.where(young, 0, -1)):
        estimate = projection.estimate(rows, 90)
        truth = np.bincount(rows[young], whole.value[: today + 1, :90].sum(axis=1)[young])
        outcomes.append(np.column_stack([truth, estimate.projected, *estimate.interval(drift)]))
    return np.vstack(outcomes)


def coverage(outcomes):
    truth, _, low, high = outcomes.T
    return float(np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9)))


def events_of(economy, days, seed, channel):
    """Return a row for each event: `player_id`, `day`, `name`, `revenue` and `channel`. It runs on past `days`.

    Everyone plays on their first day, and a fifth come back once in their first week.
    """
    ledger, rng = whole_ledger(economy, days, seed), np.random.default_rng(seed)
    began = np.repeat(np.arange(days), ledger.players[:days])
    # A cohort's payers are its first players.
    first_player, first_payer = np.cumsum(ledger.players) - ledger.players, np.cumsum(ledger.payers()) - ledger.payers()
    paying = first_player[ledger.cohort] + ledger.payer - first_payer[ledger.cohort]
    back = np.flatnonzero(rng.random(len(began)) < 0.2)
    table = pd.concat(
        [
            pd.DataFrame({"number": np.arange(len(began)), "day": began, "name": "play"}),
            pd.DataFrame({"number": back, "day": began[back] + rng.integers(1, 8, len(back)), "name": "play"}),
            pd.DataFrame(
                {"number": paying, "day": ledger.cohort + ledger.age, "name": "buy", "revenue": ledger.amount.round(2)}
            ),
        ],
        ignore_index=True,
    )
    return table.assign(player_id=channel + table.pop("number").astype(str), channel=channel)
