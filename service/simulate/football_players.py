"""How the simulated football game's players behave, as arrays, and the truth that is planted in them.

A player has a skill, a favourite mode, and one habit behind each feature, all drawn independently. After each match

    engagement = Σ CAUSES[k] · habit_k + WIN_EFFECT · (closeness − 0.5)
    closeness  = exp(−½ · ((win ratio so far in the favourite mode − BEST_WIN_RATIOS[mode]) / WIN_WIDTH)²)

lowers the log-odds of quitting, and shortens the wait for the next match. Nothing else bears on retention.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr

from schemas.times import DAY, MINUTE, SECOND

CAUSES = {
    "offense_diversity": -0.45,
    "defense_audibles": 0.42,
    "interceptions_caught": 0.42,
    "run_ratio": 0.38,
    "sacks_allowed": -0.38,
}
"""By feature: the change in engagement for one standard deviation of the habit that the feature measures."""

BEST_WIN_RATIOS = {
    "exhibition": 0.5,
    "franchise": 0.7,
    "superstar": 0.8,
    "moments": 0.3,
    "ranked": 0.5,
    "online_franchise": 0.7,
    "team_play": 0.4,
    "card_league": 0.6,
}
WIN_EFFECT = 1.5
WIN_WIDTH = 0.15

MODES = tuple(BEST_WIN_RATIOS)
FIRST_ONLINE_MODE = MODES.index("ranked")
PLAYS = 20
CALLS_PER_KIND = 20

_FORMATIONS = ("ace", "gun", "pistol", "wing")
_FRONTS = ("base", "nickel", "dime", "bear")
WORDS: dict[str, tuple[str | None, ...]] = {
    "mode": MODES,
    "platform": ("console", "pc", "handheld"),
    "side": ("offense", "defense"),
    "kind": ("run", "pass", "blitz", "cover"),
    "call": tuple(
        f"{formation}_{play}"
        for formations, plays in (
            (_FORMATIONS, ("dive", "sweep", "draw", "counter", "toss")),
            (_FORMATIONS, ("slant", "screen", "post", "curl", "fade")),
            (_FRONTS, ("edge", "gap", "corner", "safety", "zero")),
            (_FRONTS, ("man", "two", "three", "four", "prevent")),
        )
        for play in plays
        for formation in formations
    ),
    "presnap": (None, "audible", "hot_route", "motion", "audible", "line_shift", "coverage_shift"),
    "move": (None, "juke", "spin", "stiff_arm", "switch", "hit_stick", "strip"),
    "result": (None, "interception", "fumble", "sack", "interception", "fumble", "sack"),
}
"""The properties whose columns hold codes, and what each code stands for. None: the play lacks the property."""

# The habits behind codes 1 to 6 above: three on offense, then three on defense.
_CHOICES = {
    "presnap": ("offense_audibles", "hot_routes", "motions", "defense_audibles", "line_shifts", "coverage_shifts"),
    "move": ("jukes", "spins", "stiff_arms", "player_switches", "hit_sticks", "strips"),
    "result": (
        *("interceptions_thrown", "fumbles_lost", "sacks_allowed"),
        *("interceptions_caught", "fumbles_forced", "sacks_made"),
    ),
}
_HIGHEST_RATE = {"presnap": 0.3, "move": 0.3, "result": 0.16}
_HABITS = (
    *(habit for habits in _CHOICES.values() for habit in habits),
    *(
        "skill",
        "peer_disconnects",
        "manual_calls",
        "run_ratio",
        "blitz_ratio",
        "offense_diversity",
        "defense_diversity",
    ),
)
_COHORT = 500

PlayerColumns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class SignUps:
    """Players who signed up one after another, with their M matches in order of player, then of time."""

    first_player: int
    players: int
    player: NDArray[np.int64]
    """(M,). Whose match it is, counted from 0 within the cohort."""
    number: NDArray[np.int64]
    """(M,). Which of that player's matches it is, counted from 1."""
    time: NDArray[np.int64]
    """(M,). When it ended."""
    matches: PlayerColumns
    """(M,) for each property of a match."""
    plays: PlayerColumns
    """(M, PLAYS) for each property of a play."""


def cohorts(players: int, start: int, end: int, seed: int, *, diversity_and_wins: bool) -> Iterator[SignUps]:
    """Yield the matches that end before `end`, of players whose first ones are spread evenly from `start` on."""
    if players < 0 or end <= start:
        raise ValueError("players must not be negative, and end must be after start")
    signups = np.sort(np.random.default_rng([seed, 0]).integers(start, end, players))
    signups = np.maximum(signups // SECOND * SECOND, start)
    for first in range(0, players, _COHORT):
        random = np.random.default_rng([seed, 1, first])
        joined = signups[first : first + _COHORT]
        habits = {name: random.standard_normal(len(joined)) for name in _HABITS}
        player, number, time, mode, won = _careers(random, habits, joined, end, diversity_and_wins)
        levels = {name: ndtr(habit).astype(np.float32)[player] for name, habit in habits.items()}
        online = mode >= FIRST_ONLINE_MODE
        matches = {
            "mode": mode,
            "won": won.astype(bool),
            "online": online,
            "peer_left": online & (random.random(len(player)) < 0.25 * levels["peer_disconnects"]),
            "platform": random.choice(3, len(joined), p=(0.55, 0.3, 0.15))[player],
        }
        yield SignUps(first, len(joined), player, number, time, matches, _plays(random, levels))


def _careers(
    random: np.random.Generator, habits: PlayerColumns, joined: NDArray[np.int64], end: int, diversity_and_wins: bool
) -> NDArray[np.int64]:
    """Return rows of player, match number, time, mode and won, with a column for each match."""
    count = len(joined)
    causes = {name: weight for name, weight in CAUSES.items() if diversity_and_wins or name != "offense_diversity"}
    keenness = np.sum([weight * habits[name] for name, weight in causes.items()], axis=0)
    favourite = random.integers(len(MODES), size=count)
    best = np.array(list(BEST_WIN_RATIOS.values()))[favourite]
    win_chance = 0.12 + 0.8 * ndtr(habits["skill"])
    played, wins = np.zeros((2, count))
    who, time = np.arange(count), joined
    rounds: list[NDArray[np.int64]] = []
    while size := len(who):
        number = len(rounds) + 1
        mode = np.where(random.random(size) < 0.93, favourite[who], random.integers(len(MODES), size=size))
        won = random.random(size) < win_chance[who]
        rounds.append(np.stack([who, np.full(size, number), time, mode, won]))
        played[who] += mode == favourite[who]
        wins[who] += won & (mode == favourite[who])
        engagement = keenness[who]
        if diversity_and_wins:
            ratio = np.divide(wins[who], played[who], out=np.full(size, 0.5), where=played[who] > 0)
            engagement += WIN_EFFECT * (np.exp(-0.5 * ((ratio - best[who]) / WIN_WIDTH) ** 2) - 0.5)
        stays = random.random(size) >= expit(-3.1 + 1.2 / number - engagement)
        wait = 20 * MINUTE + 0.7 * DAY * np.exp(0.9 * random.standard_normal(size) - 0.3 * engagement)
        time = time + (wait // SECOND).astype(np.int64) * SECOND
        who, time = who[stays & (time < end)], time[stays & (time < end)]
    table = np.concatenate(rounds, axis=1)
    return table[:, np.argsort(table[0], kind="stable")]


def _plays(random: np.random.Generator, levels: PlayerColumns) -> PlayerColumns:
    """Draw the plays of each match. `levels` holds each habit of each match's player as a percentile, from 0 to 1."""
    level = {name: values[:, None] for name, values in levels.items()}
    shape = (len(levels["skill"]), PLAYS)

    def draw() -> NDArray[np.float32]:
        return random.random(shape, dtype=np.float32)

    defense = draw() >= 0.44 + 0.12 * level["skill"]

    def by_side(on_offense: NDArray[Any], on_defense: NDArray[Any]) -> NDArray[Any]:
        return np.where(defense, on_defense, on_offense)

    side = defense.astype(np.int8)
    kind = 2 * side + (draw() >= by_side(0.2 + 0.5 * level["run_ratio"], 0.15 + 0.4 * level["blitz_ratio"]))
    playbook = np.ceil(2 + (CALLS_PER_KIND - 2) * by_side(level["offense_diversity"], level["defense_diversity"]))
    plays: PlayerColumns = {
        "side": side,
        "kind": kind,
        "call": CALLS_PER_KIND * kind + (draw() * playbook).astype(np.int8),
    }
    for name, habits in _CHOICES.items():
        # Each of a side's three choices owns a third of the draw, and happens in part of that third.
        chance, code = draw(), np.zeros(shape, np.int8)
        for index, habit in enumerate(habits):
            low = index % 3 / 3
            happens = (side == index // 3) & (chance >= low) & (chance < low + _HIGHEST_RATE[name] * level[habit])
            code += happens * np.int8(index + 1)
        plays[name] = code
    reach = by_side(5 + 4 * level["skill"], 9 - 4 * level["skill"])
    plays["yards"] = np.minimum(reach * random.standard_exponential(shape, dtype=np.float32) - 2, 99).astype(np.int8)
    plays["down"] = (1 + 3.3 * draw()).astype(np.int8)
    plays["seconds"] = (15 + 30 * draw()).astype(np.int8)
    plays["manual"] = draw() < level["manual_calls"]
    return plays
