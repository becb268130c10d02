"""Who played when, which is the evidence that the feed works.

A *return* is play by someone who played on one of the seven days before. Hours count from 1970 in UTC, and days are
those of the game's time zone.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from consumers.models.arrays import Bools, Floats, Ints
from consumers.players.days import day_of, day_start
from consumers.players.timeline import WHOLE_GAME
from schemas.times import HOUR

Audience = tuple[int, str]
"""A segment's place in the definition, and one of its values."""
EVERYONE: Audience = WHOLE_GAME, ""

WEEK = 7
LARGE_SHARE = 0.05
"""A segment's value is watched if it has this share of the play."""


class PlayCounts(NamedTuple):
    """One audience's play. A return counts for the value that the player had before, so an update loses none."""

    hours: Ints
    """Rows of an hour, four counts of its players, and its last play. The counts are those that `Series` names."""
    days: Ints
    """Rows of a day, a habit, a number of days away, and how many of the day's players had both.

    A habit is the number of days played in the week that ends with this day. A player who is not back within a week
    counts as away for eight days.
    """


Attendance = Mapping[Audience, PlayCounts]


def splice(older: Attendance, newer: Attendance, first_day: int, day: int, zone: str) -> Attendance:
    """Return the older counts from `first_day` up to `day`, followed by the newer ones."""
    first_hour, hour = _first_hour(first_day, zone), _first_hour(day, zone)
    spliced = {}
    for audience, new in newer.items():
        old = older.get(audience, new)
        hours = (
            old.hours[(first_hour <= old.hours[:, 0]) & (old.hours[:, 0] < hour)],
            new.hours[new.hours[:, 0] >= hour],
        )
        days = old.days[(first_day <= old.days[:, 0]) & (old.days[:, 0] < day)], new.days[new.days[:, 0] >= day]
        spliced[audience] = PlayCounts(np.concatenate(hours), np.concatenate(days))
    return spliced


class Grid:
    """Numbers the hours and the days from the day of the first play until a week after `time`."""

    def __init__(self, first_hour: int, time: int, zone: str) -> None:
        self.first_day = day_of(first_hour * HOUR, zone)
        self.today = day_of(time // HOUR * HOUR, zone) - self.first_day
        self.days = self.today + WEEK + 1
        starts = np.array([_first_hour(self.first_day + day, zone) for day in range(self.days + 1)])
        self.first_hour = int(starts[0])
        self.starts: Ints = starts - self.first_hour
        """The first hour of each day."""
        self.time = time
        self.now = time // HOUR - self.first_hour
        """The hour that is not over yet. Arrays by hour end with it."""
        self.day: Ints = np.repeat(np.arange(self.days), np.diff(starts))[: self.now + 1]
        self.slot: Ints = 24 * self.day + np.minimum(np.arange(self.now + 1) - self.starts[self.day], 23)
        """The place of each hour in a table of local days by 24 hours."""

    def instant(self, hour: int) -> int:
        """Return the time at which one of the grid's hours begins."""
        return int(self.first_hour + hour) * HOUR

    def hour_from(self, instant: int) -> int:
        """Return the first hour that begins at or after the instant, within the bounds of the arrays."""
        return min(max(-(-instant // HOUR) - self.first_hour, 0), self.now + 1)

    def covered(self, periods: Iterable[tuple[int, int]]) -> Bools:
        """Return which hours begin in one of the periods."""
        hours = np.zeros(self.now + 1, bool)
        for start, end in periods:
            hours[self.hour_from(start) : self.hour_from(end)] = True
        return hours

    def by_day(self, hourly: Floats | Bools) -> Floats:
        """Add up an hourly series by day."""
        return np.bincount(self.day, hourly, self.days).astype(float)

    def table(self, hourly: Floats) -> Floats:
        """Arrange an hourly series as a table of days by hours of the day."""
        return np.bincount(self.slot, hourly, 24 * self.days).reshape(-1, 24).astype(float)


class Series:
    """One audience's counts as dense arrays.

    By hour, `present` counts all players, `returning` those who played in the week before, `arrived` those who are
    first seen that day, and `familiar` those who played on any earlier day. `waiting` and `came` have the shape (days,
    habit, days since the last play): the players who could return on that day, and those of them who did.
    """

    def __init__(self, counts: PlayCounts, grid: Grid) -> None:
        self.grid = grid
        rows = counts.hours[counts.hours[:, 0] <= grid.first_hour + grid.now]
        hourly = np.zeros((5, grid.now + 1), np.int64)
        hourly[:, rows[:, 0] - grid.first_hour] = rows[:, 1:].T
        self.present: Floats = hourly[0].astype(float)
        self.returning: Floats = hourly[1].astype(float)
        self.arrived: Floats = hourly[2].astype(float)
        self.familiar: Floats = hourly[3].astype(float)
        self.last_play: Ints = hourly[4]
        self.players = grid.by_day(self.arrived)

        day, habit, away, players = counts.days.T
        known = (grid.first_day <= day) & (day <= grid.first_day + grid.today)
        played = np.zeros((grid.days, WEEK, WEEK + 1))
        played[day[known] - grid.first_day, habit[known] - 1, away[known] - 1] = players[known]
        still_away = played[:, :, ::-1].cumsum(2)[:, :, ::-1]
        self.waiting, self.came = np.zeros((2, grid.days, WEEK, WEEK))
        for since in range(1, WEEK + 1):
            self.waiting[since:, :, since - 1] = still_away[:-since, :, since - 1]
            self.came[since:, :, since - 1] = played[:-since, :, since - 1]


def _first_hour(day: int, zone: str) -> int:
    return -(-day_start(day, zone) // HOUR)
