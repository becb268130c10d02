"""A simulated football game that sends session summaries with play-by-play. football.toml is its definition.

`CAUSES` and `BEST_WIN_RATIOS` are the planted truth, and docs/reference/impact.md describes it.
"""

import heapq
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

import numpy as np

from schemas.game import Game, parse_game
from schemas.times import format_time
from service.simulate.football_players import BEST_WIN_RATIOS, CAUSES, WORDS, PlayerColumns, SignUps, cohorts

__all__ = ["BEST_WIN_RATIOS", "CAUSES", "events", "game"]


def game() -> Game:
    return parse_game(files("service.simulate").joinpath("football.toml").read_text("utf-8"), "football.toml")


def events(
    players: int, start: int, end: int, seed: int, *, diversity_and_wins: bool = True
) -> Iterator[dict[str, Any]]:
    """Yield every match from `start` until before `end`, in time order, of `players` who sign up between the two.

    With `diversity_and_wins=False`, neither play diversity nor winning has any effect on retention.
    """
    waiting: list[tuple[int, int, int, SignUps]] = []
    for cohort in cohorts(players, start, end, seed, diversity_and_wins=diversity_and_wins):
        # Cohorts come in order of sign-up, so no later match can precede this cohort's first.
        yield from _summaries_before(int(cohort.time[0]), waiting)
        for match in np.flatnonzero(cohort.number == 1).tolist():
            heapq.heappush(waiting, (int(cohort.time[match]), cohort.first_player, match, cohort))
    yield from _summaries_before(end, waiting)


def _summaries_before(limit: int, waiting: list[tuple[int, int, int, SignUps]]) -> Iterator[dict[str, Any]]:
    """Yield the summaries of the matches before `limit`. `waiting` is a heap that holds each player's next match."""
    while waiting and waiting[0][0] < limit:
        time, first_player, match, cohort = heapq.heappop(waiting)
        if match + 1 < len(cohort.time) and cohort.number[match + 1] > 1:
            heapq.heappush(waiting, (int(cohort.time[match + 1]), first_player, match + 1, cohort))
        plays = _properties(cohort.plays, match)
        yield {
            "type": "session",
            "player_id": f"p{first_player + cohort.player[match] + 1}",
            "name": "match",
            "time": format_time(time),
            "id": f"m{cohort.number[match]}",
            "duration": sum(play["seconds"] for play in plays),
            "properties": _properties(cohort.matches, slice(match, match + 1))[0],
            "events": [{"name": "play", "properties": play} for play in plays],
        }


def _properties(columns: PlayerColumns, where: int | slice) -> list[dict[str, Any]]:
    values = [
        [WORDS[name][code] for code in column[where].tolist()] if name in WORDS else column[where].tolist()
        for name, column in columns.items()
    ]
    return [
        {name: value for name, value in zip(columns, row, strict=True) if value is not None}
        for row in zip(*values, strict=True)
    ]
