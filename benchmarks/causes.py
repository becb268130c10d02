"""How often an explanation names a planted cause first, and how often it names one in a calm week.

    python -m benchmarks.causes [GAMES]

Each game has two weeks of new players, and its own shares and rates for channel, platform and country. Platform and
country depend on the channel, so a change in one property also shows in the others. Days differ by chance.
"""

import sys
from typing import Literal, get_args

import numpy as np

from consumers.models.analytics.causes import Entrants, Property, find_causes

Planted = Literal["mix", "behaviour", "general", "calm"]
VALUES = {
    "channel": ["organic", "search", "social", "video"],
    "platform": ["ios", "android", "web"],
    "country": ["us", "de", "br", "in", "jp", "fr", "gb", "mx"],
}


def simulate(planted: Planted, seed: int, per_day: int = 500, *, money: bool = False) -> tuple[Entrants, str | None]:
    """Return a game's new players, and the value that was changed in its second week.

    A change of mix gives 30% of the players to a channel that has a third of the usual rate. A change of behaviour
    halves one platform's rate. A general change takes a quarter off everyone's.
    """
    rng = np.random.default_rng(seed)
    day = np.repeat(np.arange(14), rng.poisson(per_day * np.tile([1, 1, 1, 1, 1.1, 1.3, 1.3], 2)))
    later, players = day >= 7, len(day)
    channel = rng.choice(4, players, p=rng.dirichlet([16, 6, 6, 2]))
    if planted == "mix":
        channel[later & (rng.random(players) < 0.3)] = 3
    codes = {"channel": channel}
    for name, usual in (("platform", [5, 6, 2]), ("country", [2] * 8)):
        by_channel = rng.dirichlet(usual, 4).cumsum(1)
        codes[name] = (rng.random((players, 1)) > by_channel[channel, :-1]).sum(1)

    chance = np.full(players, 0.05 if money else 0.4) * rng.lognormal(0, 0.03, 14)[day]
    for name, values in VALUES.items():
        chance *= rng.lognormal(0, 0.12, len(values))[codes[name]]
    chance[channel == 3] /= 3
    platform = int(rng.integers(2))
    if planted == "behaviour":
        chance[later & (codes["platform"] == platform)] /= 2
    if planted == "general":
        chance[later] *= 0.75
    outcome = (rng.random(players) < chance) * (rng.lognormal(1.5, 1.2, players) if money else 1.0)
    truth = {"mix": "channel:video", "behaviour": f"platform:{VALUES['platform'][platform]}"}.get(planted)
    return Entrants(day, later, outcome, [Property(name, VALUES[name], codes[name]) for name in VALUES]), truth


def share_named(planted: Planted, games: int, per_day: int = 500, *, money: bool = False) -> float:
    """Return the share of games whose first cause is the planted one, or that have any where none was planted."""
    named = 0
    for seed in range(games):
        entrants, truth = simulate(planted, seed, per_day, money=money)
        causes = [f"{each.contribution.property}:{each.contribution.value}" for each in find_causes(entrants).found]
        named += causes[:1] == [truth] if truth else bool(causes)
    return named / games


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 200
    print(f"| Measure | New players a day | {' | '.join(get_args(Planted))} |")
    for measure, daily in (("D1", 100), ("D1", 500), ("D1", 2000), ("Revenue", 500), ("Revenue", 5000)):
        shares = (share_named(each, count, daily, money=measure == "Revenue") for each in get_args(Planted))
        print(f"| {measure} | {daily:,} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
