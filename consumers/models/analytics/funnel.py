"""Turns the counts of each step of `[progress]` into its table.

A player who passes a step is seen to at once, while one who stops is known to only after `churn_after`. A rate over the
players whose fate is known would therefore be too low. So a step's rate is over all who reached it at least that long
ago, whatever they did next.
"""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

from consumers.models.analytics.walls import FEWEST, Stops, judge_steps
from schemas.analytics import FunnelStep
from schemas.game import Progress


class StepCounts(NamedTuple):
    """The players who attempted one step. From `furthest` on, the fields count those who have got no further."""

    reached: int = 0
    settled: int = 0
    """The number of players who reached the step long enough ago to have churned since."""
    attempts: int = 0
    won: int = 0
    furthest: int = 0
    finished: int = 0
    stopped: int = 0
    won_and_stopped: int = 0


def funnel_steps(
    rows: Mapping[int, StepCounts],
    progress: Progress,
    last: int,
    *,
    goes_on_to: int = 0,
    has_finish: bool = False,
    split: str | None = None,
) -> list[FunnelStep]:
    """Return a row for each step, with how many players reached it and how many stopped there.

    `last` is the game's last step, which the players of these rows need not have reached.

    The ending, which is never a wall, is the last step that more than a few of these players reached. But if the game
    is known to go on to the later step `goes_on_to`, then they did not end there: they could not get past.

    `has_finish` says that the definition has `finished`. With neither that nor `completed`, nothing tells stopping at
    the last step from finishing the game. Reaching it then counts as completing it, and it has no stop rate.
    """
    places = list(range(len(progress.steps))) or sorted(rows)
    counts = [rows.get(place, StepCounts()) for place in places]
    stops, completed = [], []
    for place, row in zip(places, counts, strict=True):
        if place == last and progress.completed is None and not has_finish:
            stops.append(Stops(0, 0))
            completed.append(row.reached)
        else:
            stops.append(Stops(row.stopped - row.won_and_stopped * (place == last), row.settled))
            completed.append(row.reached - row.furthest + row.finished if progress.completed is None else row.won)
    ending = max((at for at, row in enumerate(counts) if row.reached >= FEWEST), default=0)
    expected, walls = judge_steps(stops, max(ending, bisect_left(places, goes_on_to)))
    return [
        FunnelStep(
            step=progress.steps[place] if progress.steps else place,
            players=row.reached,
            completed=completed[at],
            attempts=row.attempts,
            stopped=own.stopped,
            stop_rate=round(own.stopped / own.players, 6) if own.players else None,
            expected_stop_rate=round(expected[at], 6) if at in expected else None,
            wall=at in walls,
            known=own.players,
            split=split,
        )
        for at, (place, row, own) in enumerate(zip(places, counts, stops, strict=True))
    ]
