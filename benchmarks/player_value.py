"""Predicted value, forward in time, beside BG/NBD and Gamma-Gamma from the `lifetimes` package.

At each cut-off, both are fitted to what came before it, and predict each player's next 30 days. The outcomes and the
measures come from pandas and scikit-learn. Give a CSV with `player_id`, `time` and `price` to judge on your own log.
"""

import argparse
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from lifetimes import BetaGeoFitter, GammaGammaFitter
from lifetimes.utils import ConvergenceError
from sklearn.metrics import roc_auc_score

from benchmarks.rows import DODGE_THE_MUD
from consumers.history.spending import read_panel
from consumers.log.partitioning import player_key
from consumers.models.spending.learning import SpendingState, learn_spending
from consumers.models.spending.model import HORIZON_DAYS
from consumers.models.spending.panel import Panel
from consumers.players.timeline import GameTimeline
from schemas.game import Game, parse_game
from schemas.times import SECOND
from tests.support import spenders
from tests.support.spenders import DAY_SECONDS

CDNOW = DODGE_THE_MUD.with_name("cdnow-orders.csv.gz")


def ours(panel: Panel, game: Game, cuts: list[int], ids: pd.Series) -> Iterator[pd.DataFrame]:
    """For each cut-off, yield what Onemore would have served then, by player."""
    state, names = SpendingState(), pd.Series(ids.to_numpy(), list(map(player_key, ids)))[panel.keys].to_numpy()
    for cut in cuts:
        learn_spending(state, panel, cut * SECOND - game.lateness, game)
        assert state.served, state.needs()
        players = np.arange(len(panel.keys))
        players = players[panel.have_begun(players, (cut - 1) * SECOND)]
        situations = panel.situations(players, (cut - 1) * SECOND)
        chance, value = np.nan_to_num(state.served.forecasts(situations))
        active, tenure = situations.silence < game.churn_after, cut - situations.past.start / SECOND
        yield pd.DataFrame({"chance": chance, "value": value, "active": active, "tenure": tenure}, names[players])


def peer(purchases: pd.DataFrame, cut: int) -> pd.DataFrame:
    """Return the peer's expected purchase days and value for each payer, and its probability of a purchase."""
    known = purchases[purchases["time"] < cut]
    days = known.groupby(["player_id", known["time"].rename("day") // DAY_SECONDS])["price"].sum().reset_index()
    days = days[days["price"] > 0]
    by_payer = days.groupby("player_id")
    first, repeats = by_payer["day"].min(), by_payer.size() - 1
    history = repeats, by_payer["day"].max() - first, cut // DAY_SECONDS - 1 - first
    amount = days[by_payer.cumcount() > 0].groupby("player_id")["price"].mean().reindex(first.index, fill_value=0)
    counts = _fitted(BetaGeoFitter, *history)
    # Without this constraint, whales give a population whose mean amount is infinite, and negative predictions.
    sizes = _fitted(GammaGammaFitter, repeats[amount > 0], amount[amount > 0], q_constraint=True)
    count = counts.conditional_expected_number_of_purchases_up_to_time(HORIZON_DAYS, *history).fillna(0)
    r, alpha = counts.params_["r"], counts.params_["alpha"]
    buys = 1 - (1 + HORIZON_DAYS / (alpha + history[2])) ** -(r + repeats)
    chance = np.ravel(counts.conditional_probability_alive(*history)) * buys
    size = sizes.conditional_expected_average_profit(repeats, amount)
    # At the bound of that constraint the population's mean is still not finite, so the observed mean stands in for it.
    size = size.where(np.isfinite(size) & (size > 0), amount.where(amount > 0, amount[amount > 0].mean()))
    return pd.DataFrame({"chance": chance, "value": count * size})


def _fitted(fitter: type, *columns: pd.Series, **options: bool) -> BetaGeoFitter | GammaGammaFitter:
    """Fit with the least penalty at which the peer converges."""
    for penalty in (0.0, 1e-4, 1e-3, 1e-2):
        try:
            with redirect_stdout(None):  # It prints each failure.
                return fitter(penalizer_coef=penalty).fit(*columns, **options)
        except ConvergenceError:
            continue
    return fitter(penalizer_coef=0.1).fit(*columns, **options)


def gini(value: pd.Series, scores: pd.Series) -> float:
    """The normalised Gini coefficient, as a ratio of covariances with ranks."""
    return value.cov(scores.rank()) / value.cov(value.rank())


def judge(game: Game, events: pd.DataFrame, cut_days: list[int]) -> pd.DataFrame:
    """Return a row of measures for each cut-off, which is given in days from the first event."""
    with spenders.history_of_table(game, events) as history:
        panel = read_panel(history, GameTimeline())
    assert panel.weights.max() == 1, "This log is so large that Onemore would learn from a sample. Give it a part."
    purchases = events[events["price"].notna()]
    purchases = purchases.assign(price=purchases["price"].where(purchases["name"] != "refund", -purchases["price"]))
    cuts = [(int(events["time"].min()) // DAY_SECONDS + day) * DAY_SECONDS for day in cut_days]
    rows = []
    for cut, own in zip(cuts, ours(panel, game, cuts, events["player_id"].drop_duplicates()), strict=True):
        later = purchases[purchases["time"].between(cut, cut + HORIZON_DAYS * DAY_SECONDS - 1)].groupby("player_id")
        own["spent"], own["paid"] = (
            later["price"].sum(),
            own.index.isin(later["price"].max().loc[lambda x: x > 0].index),
        )
        own["spent"] = own["spent"].fillna(0)
        theirs = peer(purchases, cut).loc[lambda found, own=own: found.index.isin(own.index)]
        payers, free = own.loc[theirs.index], own[own["active"] & ~own.index.isin(theirs.index)]
        row = {
            "auc": roc_auc_score(payers["paid"], payers["chance"]),
            "peer auc": roc_auc_score(payers["paid"], theirs["chance"]),
            "gini": gini(payers["spent"], payers["value"]),
            "peer gini": gini(payers["spent"], theirs["value"]),
            "total": payers["value"].sum(),
            "peer total": theirs["value"].sum(),
            "true total": payers["spent"].sum(),
        }
        if free["paid"].sum() >= 3:
            by_tenure = roc_auc_score(free["paid"], free["tenure"])
            row["first auc"] = roc_auc_score(free["paid"], free["chance"])
            row["tenure auc"] = max(by_tenure, 1 - by_tenure)
            row["all payers"] = own["chance"].sum()
            row["true payers"] = own["paid"].sum()
            row["all total"] = own["value"].sum()
            row["true all total"] = own["spent"].sum()
        rows.append(row)
    return pd.DataFrame(rows, pd.Index(cut_days, name="day"))


def read_orders(path: Path) -> pd.DataFrame:
    orders = pd.read_csv(path, dtype=str)
    orders = orders.rename(columns={"customer_id": "player_id", "date": "time", "dollar_value": "price"})
    seconds = pd.to_datetime(orders["time"], utc=True).dt.as_unit("s").astype("int64")
    return orders[["player_id"]].assign(time=seconds, name="order", price=orders["price"].astype(float))


def show(title: str, results: list[pd.DataFrame]) -> None:
    """Totals are summed over the games before they are divided, since one whale can make or break a single month."""
    table = pd.concat(results).groupby("day").mean()
    table.loc["all"] = table.mean()
    truths = {
        "total": "true total",
        "peer total": "true total",
        "all payers": "true payers",
        "all total": "true all total",
    }
    for column in table.columns.intersection(truths):
        table[column] /= table[truths[column]]
    table = table.drop(columns=list(truths.values()), errors="ignore")
    print(f"\n{title}\n{table.round(3).to_string()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("orders", nargs="?", type=Path, default=CDNOW)
    parser.add_argument("--games", type=int, default=6, help="of each simulated kind")
    options = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # The peer's optimiser tries parameters that overflow.
    print("The first six columns are of players who had paid before the cut-off. A total is predicted over true.")
    shop, free_to_play = parse_game(spenders.SHOP), parse_game(spenders.FREE_TO_PLAY)
    orders = read_orders(options.orders)
    last_cut = int(orders["time"].max() - orders["time"].min()) // DAY_SECONDS + 1 - HORIZON_DAYS
    show(options.orders.name, [judge(shop, orders, list(range(last_cut, 110, -HORIZON_DAYS))[::-1])])
    if seeds := range(options.games):
        shops = (spenders.wholesale_shop(4_000, 540, seed) for seed in seeds)
        show("Shops with a few very large customers", [judge(shop, each, [150, 270, 390, 510]) for each in shops])
        games = (spenders.free_to_play(25_000, 180, seed) for seed in seeds)
        show("Free-to-play games", [judge(free_to_play, each, [60, 90, 120, 150]) for each in games])


if __name__ == "__main__":
    main()
