"""How often walls are found where there are none, and how often a planted one is, in simulated games.

Usage: python -m benchmarks.false_findings [GAMES]
"""

import sys
from collections.abc import Mapping

from consumers.models.analytics.funnel import StepCounts, funnel_steps
from schemas.game import Progress
from tests.support.visits import SMOOTH_CURVES, smooth_game

PLAYERS = (1_000, 10_000, 300_000)
PLANTED = 5


def walls(rows: Mapping[int, StepCounts]) -> set[int | str]:
    return {step.step for step in funnel_steps(rows, Progress(), max(rows), has_finish=True) if step.wall}


def main(games: int = 200) -> None:
    print(f"Of {games} games with {', '.join(map(str, PLAYERS))} players: any false wall | a planted wall is found")
    for curve in SMOOTH_CURVES:
        false = [sum(bool(walls(smooth_game(seed, curve, size))) for seed in range(games)) for size in PLAYERS]
        found = [
            sum(PLANTED in walls(smooth_game(seed, curve, size, PLANTED)) for seed in range(games)) for size in PLAYERS
        ]
        shares = [f"{count / games:6.1%}" for count in false + found]
        print(f"{curve:25}", *shares[: len(false)], "|", *shares[len(false) :], flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
