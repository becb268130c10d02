"""Simple histories of play, and the gaps that the clock finds in them, with no store."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from consumers.jobs.learning import replay_ticks
from consumers.models.feed.attendance import ARRIVED, EVERYONE, MOVED, PRESENT, DayAttendance
from consumers.players.timeline import GameTimeline
from schemas.times import HOUR
from tests.support.pipeline import at


class Play(NamedTuple):
    time: int
    player: str
    platform: str = ""


def history(players, days, seed=0, *, quits=0.1, every=1.5, joined=None):
    """Sign-ups are flat unless `joined` gives their days. Play is mostly in the evening, and stayers are back within
    six days, so the true quit rate is `quits`."""
    rng, plays = np.random.default_rng(seed), []
    for player, first in enumerate(rng.uniform(0, days, players) if joined is None else joined):
        waits = np.minimum(rng.exponential(every, rng.geometric(quits) - 1), 5)
        dates = np.floor(first + np.append(0, waits.cumsum()))
        platform = ("ios", "android", "android")[player % 3]
        times = dates + rng.normal(18, 4, len(dates)) % 24 / 24
        plays += [Play(at(day), f"p{player}", platform) for day in times.tolist() if day < days]
    return sorted(plays)


def with_hole(plays, start, end, *, kept=0.0, platform=None, seed=0):
    rng, start, end = np.random.default_rng(seed), at(start), at(end)
    return [
        play
        for play in plays
        if not (start <= play.time < end and platform in (None, play.platform)) or rng.random() < kept
    ]


def attendance_of(plays, game):
    """What `read_attendance` must give for these plays, which are in order of time, worked out in plain Python."""
    counts, last_play = (
        defaultdict(lambda: defaultdict(lambda: np.zeros((3, 24), np.int64))),
        defaultdict(lambda: [0] * 24),
    )
    hours_played, platforms = defaultdict(set), {}
    for time, player, platform in plays:
        day, hour = divmod(time // HOUR, 24)
        last_play[day][hour], that_day = time, hours_played[player, day]
        if game.segments and platforms.get(player, platform) != platform:
            counts[day][0, platforms[player]][MOVED, hour] += 1
        platforms[player] = platform
        if hour not in that_day:
            that_day.add(hour)
            for audience in [EVERYONE, *([(0, platform)] if game.segments and platform else [])]:
                counts[day][audience][PRESENT, hour] += len(that_day) <= 8
                counts[day][audience][ARRIVED, hour] += len(that_day) == 1
    return {day: DayAttendance(dict(tables), last_play[day]) for day, tables in counts.items()}


def timeline_of(plays, game, end=0):
    """As an import of the plays leaves it."""
    *_, last = replay_ticks(attendance_of(plays, game), GameTimeline(), end, game)
    return last
