"""Simulated purchase logs, as tables of `player_id`, `time` in epoch seconds, `name` and `price`.

Neither follows BG/NBD, so that the models are judged on data that they were not made for.
"""

import json
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from consumers.archive import Archive
from consumers.history import open_history
from schemas.events import parse_event
from schemas.times import SECOND, parse_time
from service.importer.history import read_history
from service.importer.importing import archive_history

FIRST_SECOND = parse_time("2024-01-01T00:00:00Z") // SECOND
DAY_SECONDS = 86_400
FREE_TO_PLAY = """
value = { event = "purchase", property = "price" }
activations.visited_shop = { event = "shop" }
"""
SHOP = 'churn_after = "60d"\nvalue = { property = "price" }\n'
_PRICES = np.array([0.99, 1.99, 4.99, 9.99, 19.99, 49.99, 99.99])


def free_to_play(players, days, seed, payer_share=0.02):
    """Players install evenly over the days, and most leave at once. About `payer_share` pay, a few of them hugely.

    A hidden keenness makes a player stay, play long sessions, visit the shop and pay. A first purchase also gets less
    likely with each day of play, so tenure alone is a fair rival.
    """
    rng = np.random.default_rng(seed)
    keenness = rng.normal(size=players)
    lifetime = np.exp(0.6 + 1.1 * keenness + rng.normal(size=players)) * (rng.random(players) < 0.6)
    joined = rng.uniform(0, days, players)
    visits = 1 + rng.poisson(np.minimum(lifetime, days) * 0.7 * np.exp(0.25 * keenness))
    who = np.repeat(np.arange(players), visits)
    firsts = np.cumsum(visits) - visits
    age = rng.random(len(who)) * np.minimum(lifetime, days)[who]
    age[firsts] = 0
    age = age[np.lexsort((age, who))]
    start = joined[who] + age
    minutes = np.exp(1.8 + 0.4 * keenness[who] + 0.5 * rng.normal(size=len(who))).clip(max=28)

    appetite = np.exp(0.5 * keenness + rng.normal(size=players))
    shops = rng.random(len(who)) < 1 - np.exp(-0.05 * appetite[who])
    pull = np.where(start < days, appetite[who] / (1 + age) ** 0.6, 0)
    scales = np.geomspace(1e-4, 1, 200)
    by_player = np.bincount(who, pull)
    scale = np.interp(payer_share, [np.mean(1 - np.exp(-each * by_player)) for each in scales], scales)
    tempted = rng.random(len(who)) < 1 - np.exp(-scale * pull)
    so_far = np.cumsum(tempted)
    has_paid = so_far > (so_far - tempted)[firsts][who]
    wealth = rng.normal(size=players)
    habit = 1 / (1 + np.exp(2.2 - 1.2 * wealth))
    buys = has_paid & (tempted | (rng.random(len(who)) < habit[who]))
    tier = (1.8 + 1.3 * wealth[who] + 0.9 * rng.normal(size=len(who))).round().clip(0, 6).astype(int)
    price = _PRICES[tier] * (1 + rng.poisson(np.maximum(wealth[who] - 1, 0) * 2))

    end = start + minutes / 1440
    events = [
        _events(who, start, "open"),
        _events(who, end, "close"),
        _events(who[shops], start[shops], "shop"),
        _events(who[buys], end[buys], "purchase", price[buys].round(2)),
    ]
    return _until(pd.concat(events), days)


def wholesale_shop(customers, days, seed):
    """A shop whose only events are orders. They follow the seasons, and a few customers are hundreds of times larger.

    Customers order at fairly regular intervals, drift away at any time, and now and then return a whole order.
    """
    rng = np.random.default_rng(seed)
    size = rng.normal(size=customers)
    giants = np.argsort(size)[-max(customers // 500, 1) :]
    rate, basket = np.exp(-4.5 + size), np.exp(5.5 + 0.3 * size + 0.6 * rng.normal(size=customers))
    basket[giants] *= 8
    time = np.maximum(rng.uniform(-0.4 * days, days, customers), 0)
    time += (time == 0) * rng.exponential(1 / rate)
    leaves = time + rng.exponential(500 * np.exp(0.5 * size)) * (rng.random(customers) < 0.85 + 0.1 * size)
    who, events = np.arange(customers), []
    while len(who):
        price = (basket[who] * np.exp(0.7 * rng.normal(size=len(who)))).round(2)
        returned = rng.random(len(who)) < 0.02
        events += [_events(who, time, "order", price)]
        events += [_events(who[returned], time[returned] + 3, "refund", price[returned])]
        time = time + rng.gamma(1.5, 1 / 1.5, len(who)) / rate[who] / (1 + 0.2 * np.sin(time * 2 * np.pi / 365))
        goes_on = time < np.minimum(leaves[who], days)
        who, time = who[goes_on], time[goes_on]
    return _until(pd.concat(events), days)


def parsed(player_id, name, time, **properties):
    """Return an event as the worker applies it."""
    sent = {"player_id": player_id, "name": name, "time": time, "properties": properties}
    return parse_event(json.dumps(sent).encode(), time)


@contextmanager
def history_of_table(game, table):
    """Import a table of events into a temporary archive, and open its history."""
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "events.csv"), index=False)
        archive = Archive.open(Path(folder, "archive"), game.name, create=True)
        with read_history([path], game, int(table["time"].max()) * SECOND) as staged:
            assert not archive_history(archive, game, staged).rejected
        with open_history(archive, game) as history:
            yield history


def _events(who, days, name, price=np.nan):
    seconds = FIRST_SECOND + (days * DAY_SECONDS).astype(np.int64)
    return pd.DataFrame({"player_id": np.char.add("p", who.astype(str)), "time": seconds, "name": name, "price": price})


def _until(events, days):
    return events[events["time"] < FIRST_SECOND + days * DAY_SECONDS].sort_values("time", ignore_index=True)
