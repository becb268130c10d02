"""How often a cohort's value lies inside its interval, and how the forecast compares with repeating the last week."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.rows import DODGE_THE_MUD
from consumers.models.revenue.forecast import Forecaster, Series
from tests.support.economies import Economy, coverage, outcomes_at_day_90

CDNOW = DODGE_THE_MUD.with_name("cdnow-orders.csv.gz")
SEEDS = range(2000, 2200)
GAMES = {
    "500 installs a day": (Economy(), 150),
    "100 installs a day": (Economy(installs=100), 150),
    "5,000 installs a day": (Economy(installs=5000), 150),
    "Larger whales": (Economy(whales=1.7), 150),
    "Newer players pay less": (Economy(installs=2000, trend=-0.5), 150),
    "55 days of history": (Economy(), 55),
    "55 days, exponential churn": (Economy(installs=2000, loyalty=None), 55),
}
"""Each economy, with its days of history."""


def series_of(rows: pd.DataFrame, today: int) -> Series:
    """Sum the rows before a day, which have `player`, `day` from 0 and `amount`, by day and age."""
    rows = rows[rows.day < today]
    began = rows.groupby("player").day.transform("min")
    by_age, none = np.zeros((today, today)), np.zeros(today, bool)
    np.add.at(by_age, (rows.day, rows.day - began), rows.amount)
    new = np.bincount(rows.day[rows.day == began], minlength=today)
    dispersion = (rows.amount**2).sum() / rows.amount.sum()
    return Series(0, new, none, none, by_age, np.zeros(today), dispersion, rows.amount.mean())


def score(rows: pd.DataFrame, every: int, *, intervals: bool) -> tuple[float, float, float]:
    """Forecast 30 days from each cut-off. Return the error, that of repeating the last week, and the coverage."""
    rows = rows.assign(day=rows.day - rows.day.min())
    totals = np.bincount(rows.day, rows.amount)
    whole, errors, inside = series_of(rows, len(totals)), np.zeros(3), []
    for today in range(21, len(totals) - 30, every):
        actual, last_week = totals[today : today + 30], np.resize(totals[today - 7 : today], 30)
        errors += np.abs(np.stack([whole.predict(today)[:30], last_week, np.zeros(30)]) - actual).sum(axis=1)
        if intervals:
            _, low, high = Forecaster(series_of(rows, today)).days()
            inside += list((low[:30] <= actual) & (actual <= high[:30]))
    return errors[0] / errors[2], errors[1] / errors[2], float(np.mean(inside)) if inside else np.nan


def daily_players(path: Path, every: int, *, intervals: bool = False) -> tuple[float, float, float]:
    plays = pd.read_csv(path).dropna(subset="player_id")
    rows = pd.DataFrame({"player": plays.player_id, "day": (plays.time // 86_400).astype(int), "amount": 1})
    return score(rows.drop_duplicates(), every, intervals=intervals)


def daily_revenue(path: Path, every: int) -> tuple[float, float, float]:
    orders = pd.read_csv(path, parse_dates=["date"])
    orders = orders.assign(player=orders.customer_id, day=(orders.date - orders.date.min()).dt.days)
    return score(orders.groupby(["player", "day"]).dollar_value.sum().reset_index(name="amount"), every, intervals=True)


def main() -> None:
    print(f"Day-90 value of cohorts that are 11 to 17 days old, in {len(SEEDS)} games each with 2% payers:")
    for name, (economy, today) in GAMES.items():
        outcomes = np.stack([outcomes_at_day_90(economy, today, seed) for seed in SEEDS])
        days, weeks = outcomes[:, :-1].reshape(-1, 4), outcomes[:, -1]
        ratio = days[:, 1].sum() / days[:, 0].sum()
        print(f"  {name}: covers {coverage(days):.1%} of days and {coverage(weeks):.1%} of weeks; total ×{ratio:.2f}")
    print("Error of the 30-day forecast, from every fifth day:")
    line = "  {}: {:.1%}, against {:.1%} for the last week repeated; {:.0%} of days inside their intervals"
    if DODGE_THE_MUD.exists():
        print(line.format("Dodge the Mud's players", *daily_players(DODGE_THE_MUD, 5, intervals=True)))
    if CDNOW.exists():
        print(line.format("CDNOW's revenue", *daily_revenue(CDNOW, 5)))


if __name__ == "__main__":
    main()
