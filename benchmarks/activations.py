"""How often the search suggests a planted activation, and how often it suggests an event that has no effect.

    python -m benchmarks.activations [GAMES]

Players differ in keenness, which nobody sees. Keen players have longer sessions and quit less, so every event that
comes with long sessions or with time also goes with staying. Only `guild_joined` changes the chance of quitting.
"""

import sys
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd

from consumers.models.binomial import sigmoid
from consumers.models.discovery.sample import PlayerSample
from schemas.times import DAY, MINUTE, parse_time
from service.infer.candidates import find_candidates

START = parse_time("2024-01-01T00:00:00Z")
PLANTED = "guild_joined"
WEIGHT = -0.8
HARMLESS = {
    "battery_warning": "comes after the tenth match of a session",
    "ad_shown": "follows one match in twenty",
    "week_badge": "comes in every player's fifth session",
    "map_opened": "comes in one session in eight",
}


def simulate(players: int, seed: int, weight: float = WEIGHT) -> pd.DataFrame:
    """Return a row for each event, with player, session, time and name. Players begin over 30 days, and play daily."""
    rng = np.random.default_rng(seed)
    keenness, began = rng.normal(size=players), START + rng.integers(30 * DAY, size=players)
    playing, in_guild, parts = np.arange(players), np.zeros(players, bool), []
    for session in range(1, 26):
        count = len(playing)
        matches = 1 + rng.poisson(np.exp(1.1 + 0.6 * keenness[playing] + rng.normal(0, 0.3, count)))
        joins = ~in_guild[playing] & (rng.random(count) < 0.12)
        in_guild[playing] |= joins
        times = {
            "match": matches,
            PLANTED: joins,
            "battery_warning": matches >= 10,
            "ad_shown": rng.binomial(matches, 0.05),
            "week_badge": np.full(count, session == 5),
            "map_opened": rng.random(count) < 0.125,
        }
        for name, repeats in times.items():
            player = np.repeat(playing, repeats.astype(int))
            minute = np.arange(len(player)) - np.searchsorted(player, player)
            time = began[player] + (session - 1) * DAY + minute * MINUTE
            parts.append(pd.DataFrame({"player": player, "session": session, "time": time, "name": name}))
        logit = -0.8 - 0.3 * np.log(session) - 0.9 * keenness[playing] + weight * in_guild[playing]
        playing = playing[rng.random(count) > sigmoid(logit)]
    events = pd.concat(parts).sort_values(["player", "time"], kind="stable", ignore_index=True)
    return events[events.time < START + 50 * DAY]


def suggested(events: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the rules that the search confirms, as `onemore init` runs it."""
    sessions = events.groupby("player").session.transform("max")
    table = events.assign(sessions=sessions, duration=0.0, summary=False, inner=False)
    found = find_candidates(PlayerSample(table, {}, set(), set(), {}, []), set(), [], 3 * DAY, None)
    return [line.value for line in found.activations[: found.confirmed]]


if __name__ == "__main__":
    games = int(sys.argv[1]) if sys.argv[1:] else 40
    print(f"| Players | Planted weight | {PLANTED} | {' | '.join(HARMLESS)} | match |")
    for size, planted in ((1_000, WEIGHT), (4_000, WEIGHT), (4_000, 0)):
        runs = (suggested(simulate(size, seed, planted)) for seed in range(games))
        named = Counter(name for rules in runs for name in {rule["event"] for rule in rules})
        print(f"| {size:,} | {planted} | {' | '.join(str(named[name]) for name in (PLANTED, *HARMLESS, 'match'))} |")
