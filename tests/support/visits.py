"""A light simulated game with one event a session, in which a wall, a worse arm or a bad patch can be planted.

Players differ in how often they come and how long they stay. Everyone's patience also varies by day, with better
weekends, so that counts are noisier than coin flips. A player's level is the number of their session.
"""

import numpy as np
import pandas as pd

from consumers.models.analytics.funnel import StepCounts
from schemas.times import DAY
from tests.support.pipeline import START

LEVELS, WALL = 30, 7
DEFINITION = """
segments = ["platform", "version"]
compare = ["arm", "version"]
progress = { property = "level" }
"""


def visits(seed, joining, days, *, wall=0.0, arm=0.0, patch=0.0, update=np.inf, platform=None, running=0):
    """A row for each session, in order of `day`. `joining` players are new each day, from `running` days before day 0.

    `wall`, `arm` and `patch` are the shares who would have come back and do not: from level WALL, from a session in
    arm B, and from a session on or after the day of the `update`, on `platform` or on all. New players get version 2
    from that day, and the others two days later on average.
    """
    dice, players = np.random.default_rng(seed), joining * (running + days)
    mood = dice.normal(0, 0.1, running + days) + 0.15 * (np.arange(-running, days) % 7 >= 5)
    patience, pace = dice.normal(1.2, 1, players), dice.normal(-0.2, 0.5, players)
    platforms, arms = dice.choice(["android", "ios", "web"], players, p=[0.5, 0.3, 0.2]), dice.random(players) < 0.5
    buying = (dice.random(players) < 0.05) * 0.3
    who, day, found = np.arange(players), dice.uniform(-running, days, players), []
    updated = np.where(day >= update, update, update + dice.exponential(2, players))
    while len(who):
        level, draws = len(found) + 1, dice.random((3, len(who)))
        found.append((who, day, np.full(len(who), level), (draws[0] < buying[who]) * np.exp(4 * draws[1]).round(2)))
        stays = 1 / (1 + np.exp(-patience[who] - mood[(day + running).astype(int)]))
        patched = (day >= update) & (platforms[who] == platform if platform else True)
        stays *= (1 - wall * (level == WALL)) * (1 - arm * arms[who]) * (1 - patch * patched)
        day = day + 0.04 + np.exp(pace[who] + dice.normal(0, 0.8, len(who)))
        back = (draws[2] < stays) & (day < days)
        who, day = who[back], day[back]
    who, day, level, value = map(np.concatenate, zip(*found, strict=True))
    table = pd.DataFrame({"player": who, "day": day, "level": np.minimum(level, LEVELS), "value": value})
    table = table.assign(platform=platforms[who], arm=np.where(arms[who], "B", "A"), version=1 + (day >= updated[who]))
    return table[day >= 0].sort_values("day", ignore_index=True)


def as_events(table):
    for row in table.to_dict("records"):
        player, time = f"p{row.pop('player')}", START + round(row.pop("day") * DAY)
        yield {"player_id": player, "name": "play", "time": time, "properties": row}


def step_rows(table, today):
    """The counts of each step, as they stood on that day."""
    last = table[table.day < today].drop_duplicates("player", keep="last")
    furthest = np.bincount(last.level, minlength=LEVELS + 1).tolist()
    stopped = np.bincount(last.level[last.day <= today - 7], minlength=LEVELS + 1).tolist()
    settled = np.bincount(table[table.day <= today - 7].groupby("player")["level"].max(), minlength=LEVELS + 1).tolist()
    return {
        level: StepCounts(sum(furthest[level:]), sum(settled[level:]), furthest=furthest[level], stopped=stopped[level])
        for level in range(1, last.level.max() + 1)
    }


SMOOTH_CURVES = {
    "level": lambda step, steps: np.full(len(step), 0.07),
    "falling as a power": lambda step, steps: 0.35 * step**-0.8,
    "falling to a floor": lambda step, steps: 0.03 + 0.35 * np.exp(-(step - 1) / 1.2),
    "rising": lambda step, steps: 0.02 * 8 ** (step / steps),
    "an early hump": lambda step, steps: 0.04 + 0.16 * np.exp(-(np.log(step / 2.3) ** 2) / 0.5),
    "easing towards the end": lambda step, steps: 0.1 / (1 + np.exp(2 * (step - steps + 2.5))),
}
"""The chance of stopping at each step of a game that has no wall."""


def smooth_game(seed, curve, players, wall=None):
    """The counts of a game with a hard first step and an easy ending. At step `wall`, a fifth more stop."""
    dice = np.random.default_rng(seed)
    steps = int(dice.integers(10, 40))
    chances = SMOOTH_CURVES[curve](np.arange(1.0, steps + 1), steps)
    chances[0] = max(chances[0], dice.uniform(0.2, 0.5))
    chances[-1] *= dice.uniform(0, 0.3)
    rows = {}
    for step, chance in enumerate(chances, 1):
        stopped = int(dice.binomial(players, 1 - (1 - chance) * (0.8 if step == wall else 1)))
        rows[step] = StepCounts(players, players, furthest=stopped, stopped=stopped)
        players -= stopped
    return rows
