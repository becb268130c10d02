"""How many players were there in each hour, which is the evidence that the feed works.

Hours and days count from 1970, in UTC.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumers.players.timeline import WHOLE_GAME

Audience = tuple[int, str]
"""A segment's place in the definition, and one of its values."""
EVERYONE: Audience = WHOLE_GAME, ""

PRESENT, ARRIVED, MOVED = range(3)
"""The rows of a day's counts: the players in each hour, those of them who were in no earlier hour of that day, and the
players who had this value and were seen with another."""
_LARGE_SHARE = 0.05


class DayAttendance:
    """One day's counts, as an array of shape (3, 24) for each audience, and the time of the last play in each hour."""

    def __init__(self, counts: dict[Audience, NDArray[np.int64]], last_play: list[int]) -> None:
        self.counts, self.last_play = counts, last_play
        sizes = {audience: table[PRESENT].sum() for audience, table in counts.items()}
        least = max(_LARGE_SHARE * sizes.pop(EVERYONE, 0), 1)
        self.large_values = {audience for audience, size in sizes.items() if size >= least}


class PlayedHour(NamedTuple):
    hour: int
    present: int
    arrived: int


class Attendance:
    """Of one audience."""

    def __init__(self, days: Mapping[int, DayAttendance], audience: Audience) -> None:
        self._counts = {day: each.counts[audience] for day, each in days.items() if audience in each.counts}
        self._days = sorted(self._counts)

    def table(self, first_day: int, days: int, row: int = PRESENT) -> NDArray[np.float64]:
        table = np.zeros((days, 24))
        for day in self._days_in(first_day * 24, (first_day + days) * 24):
            table[day - first_day] = self._counts[day][row]
        return table

    def total(self, start: int, end: int, row: int = PRESENT) -> int:
        parts = (self._counts[day][row, max(start - day * 24, 0) : end - day * 24] for day in self._days_in(start, end))
        return int(sum(part.sum() for part in parts))

    def played(self, start: int, end: int) -> Iterator[PlayedHour]:
        for day in self._days_in(start, end):
            for hour, (present, arrived, _) in enumerate(self._counts[day].T.tolist(), day * 24):
                if present and start <= hour < end:
                    yield PlayedHour(hour, present, arrived)

    def last_played(self, before: int) -> int | None:
        for day in reversed(self._days_in(0, before)):
            if len(hours := np.flatnonzero(self._counts[day][PRESENT, : before - day * 24])):
                return day * 24 + int(hours[-1])
        return None

    def _days_in(self, start: int, end: int) -> list[int]:
        return self._days[bisect_left(self._days, start // 24) : bisect_left(self._days, -(-end // 24))]
