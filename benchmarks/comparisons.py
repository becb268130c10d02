"""How often the readout of an A/B test is right, on simulated tests and on a real game with a random split.

Run `python -m benchmarks.comparisons [RUNS]`. The simulated players are those of tests/support/trials.py.
"""

import json
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.rows import DODGE_THE_MUD
from consumers.archive import Archive
from consumers.history import open_history
from consumers.history.comparisons import read_exposed
from consumers.models.analytics.calendar import Calendar, as_date
from consumers.models.experiments.arms import check_split
from consumers.models.experiments.readout import read_out
from consumers.models.experiments.statistics import Outcomes
from schemas.experiment import ExperimentPlan
from schemas.game import parse_game
from schemas.times import DAY, SECOND
from tests.support import trials
from tests.support.archives import START, add, row

PLAYERS = 2_000
LOOKS = [trials.BEFORE + day for day in (3, 5, 7, 9, 11, 13, 15, 18, 21)] + [trials.LAST_DAY]


def show(title, shares):
    print(f"  {title:34}", ", ".join(f"{name} {np.mean(each):.1%}" for name, each in shares.items()), flush=True)


def covers(rows, truth=None):
    return {
        name: row.low <= (truth[name] if truth else 0) <= row.high for name, row in rows.items() if row.low is not None
    }


def without_past(players):
    """Hide what was known before exposure, so that nothing is adjusted."""
    return replace(players, age=players.age * 0, recent_value=players.recent_value * 0)


def has_verdict(rows):
    return any(row.verdict != "unclear" for row in rows.values())


def null_tests(rng, runs, *, veterans):
    """Both arms are the same. Each test is read without an end at every look, and with a planned end."""
    fooled, plain, adjusted, narrowed = (defaultdict(list) for _ in range(4))
    for _ in range(runs):
        trial = trials.simulate(rng, PLAYERS, veterans=veterans)
        players = trial.arrays()
        # A planned test has wider intervals before its end, so it can have a verdict only where an open one has.
        early = [day for day in LOOKS if has_verdict(trials.read(trial.arrays(day), trials.ONGOING, day)[0])]
        final, _ = trials.read(players)
        fooled["with no end"].append(bool(early))
        fooled["with an end"].append(
            has_verdict(final) or any(has_verdict(trials.read(trial.arrays(day), today=day)[0]) for day in early)
        )
        for name, hit in covers(final).items():
            (adjusted if veterans else plain)[name].append(hit)
            narrowed[name].append(final[name].narrowed_by)
        for name, hit in covers(trials.read(without_past(players))[0] if veterans else {}).items():
            plain[name].append(hit)
    show("A verdict at any look", fooled)
    show("Unadjusted final intervals cover", plain)
    if veterans:
        show("Adjusted final intervals cover", adjusted)
        show("Adjustment narrows them by", narrowed)


def planted_tests(rng, runs, *, veterans):
    """Arm B plays a fifth less and pays half as often again. The truth comes from 600,000 players."""
    effect = {"veterans": veterans, "play": 0.8, "pay": 1.5}
    large = [trials.read(trials.simulate(rng, 20_000, **effect).arrays())[0] for _ in range(30)]
    truth = {name: np.mean([rows[name].difference for rows in large]) for name in large[0]}
    covered, found = defaultdict(list), defaultdict(list)
    for _ in range(runs):
        rows, _ = trials.read(trials.simulate(rng, PLAYERS, **effect).arrays())
        found["any verdict"].append(has_verdict(rows))
        for name, hit in covers(rows, truth).items():
            covered[name].append(hit)
    show("With an effect, intervals cover", covered)
    show("With an effect", found)


def splits(rng, runs):
    """Each test gains 100 players a day, and its split is checked daily for 100 days."""
    flagged = defaultdict(list)
    cases = {"50:50": (0.5, {}), "90:10": (0.1, {}), "planned 70:30": (0.3, {"A": 7, "B": 3}), "55:45": (0.45, {})}
    for name, (share, weights) in cases.items():
        plan = ExperimentPlan(weights=weights)
        for treated in rng.binomial(100, share, (runs, 100)).cumsum(axis=1).tolist():
            looks = (check_split({"A": 100 * day - size, "B": size}, plan) for day, size in enumerate(treated, 1))
            flagged[name].append(not all(look.is_sound for look in looks))
    show("Flagged at any look", flagged)


def amounts(runs):
    """Compare the revenue of 10,000 players, of whom 3% pay log-normal amounts. A larger σ makes larger whales."""
    rng = np.random.default_rng(1)
    effects = {
        "none": (1, 1),
        "40% more payers": (1.4, 1),
        "40% larger": (1, 1.4),
        "twice the payers at half": (2, 0.5),
        "twice as large": (1, 2),
    }
    for control, spread in product((5_000, 1_000), (1.2, 1.9)):
        treated, covered = np.arange(10_000) >= control, defaultdict(list)
        for (name, (payers, size)), _ in product(effects.items(), range(runs)):
            pays, spent = rng.random(10_000) < 0.03 * np.where(treated, payers, 1), np.zeros(10_000)
            spent[pays] = rng.lognormal(0, spread, pays.sum()) * np.where(treated[pays], size, 1)
            low, high = Outcomes(spent, treated, is_rate=False).difference(1, 0).interval()
            covered[name].append(low <= (payers * size - 1) * 0.03 * np.exp(spread**2 / 2) <= high)
        show(f"{control:,} in the control, σ {spread}", covered)


def dodge_the_mud(rng, runs):
    """Split the real game at random, in a test that begins on its 120th day."""
    plays = pd.read_csv(DODGE_THE_MUD).dropna(subset="player_id")
    plays = pd.DataFrame({"player": plays.player_id.astype(str), "days": (plays.time * SECOND - START) / DAY})
    start = np.floor(plays.days.min()) + 120
    recent = plays.player[plays.days.between(start - 28, start, inclusive="left")].unique()
    firsts = plays[plays.days >= start].groupby("player").days.min()
    is_veteran = firsts.index.isin(plays.player[plays.days < start])
    exposures = {
        "active": dict.fromkeys(recent, start),
        "returning": firsts[is_veteran].to_dict(),
        "all": firsts.to_dict(),
    }
    rows = [row(player, days) for player, days in plays.itertuples(index=False)]
    for name, times in exposures.items():
        assigned = {"name": "experiment_assigned", "properties": json.dumps({name: "A"})}
        rows += [row(player, days, **assigned) for player, days in times.items()]
    titles = {
        "active": "who played in the 28 days before, assigned at the start",
        "returning": "veterans, exposed when they next play",
        "all": "players, new or not, exposed when they next play",
    }
    today = int(START // DAY + plays.days.max())
    ends = as_date(today - 31)
    game = parse_game("\n".join(f"experiments.{name}.ends = {ends}" for name in exposures))
    with tempfile.TemporaryDirectory() as folder:
        archive = Archive.open(Path(folder), game.name, create=True)
        add(archive, *rows)
        with open_history(archive, game) as history:
            tests = {name: read_exposed(history, name, Calendar(today))[1] for name in exposures}
    for name, players in tests.items():
        print(f"Dodge the Mud, {runs:,} random splits of {len(players):,} {titles[name]}")
        covered, narrowed = defaultdict(list), defaultdict(list)
        for _ in range(runs):
            split = replace(players, code=rng.integers(2, size=len(players)))
            found = {each.measure: each for each in read_out(name, ["A", "B"], split, game, Calendar(today))[0]}
            covered["(any verdict)"].append(has_verdict(found))
            for measure, hit in covers(found).items():
                covered[measure].append(hit)
                narrowed[measure].append(found[measure].narrowed_by)
        show("Final intervals cover", covered)
        show("Adjustment narrows them by", narrowed)


def main(runs=1_000):
    rng = np.random.default_rng(0)
    for veterans in (False, True):
        print(f"{runs:,} tests of {PLAYERS:,} {'veterans' if veterans else 'new players'}")
        null_tests(rng, runs, veterans=veterans)
        planted_tests(rng, runs, veterans=veterans)
    print(f"{runs:,} splits of each kind")
    splits(rng, runs)
    dodge_the_mud(rng, runs)
    print(f"How often {runs:,} intervals for revenue cover each effect")
    amounts(runs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
