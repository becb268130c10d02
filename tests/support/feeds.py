"""Simple histories of play, and the gaps that the clock finds in them, with no store."""

from typing import NamedTuple

import numpy as np

from consumers.jobs.learning import timeline_after
from consumers.models.feed.attendance import EVERYONE, PlayCounts
from consumers.models.feed.survey import Survey
from consumers.players.days import day_of, day_start
from consumers.players.timeline import GameTimeline
from schemas.game import parse_game
from schemas.times import DAY, HOUR
from tests.support.pipeline import START, at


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


class Feed(NamedTuple):
    """Plays as arrays. `values` are numbers for the values of the first segment, which is named `v` + the number."""

    times: np.ndarray
    players: np.ndarray
    values: np.ndarray

    def where(self, kept):
        return Feed(*(column[kept] for column in self))

    def plays(self):
        return sorted(Play(time, f"p{player}", f"v{value}") for time, player, value in np.column_stack(self).tolist())


def together(*feeds):
    """Players of different feeds stay apart."""
    apart = [feed._replace(players=feed.players * len(feeds) + place) for place, feed in enumerate(feeds)]
    return Feed(*map(np.concatenate, zip(*apart, strict=True)))


def simulate(installs, seed=0, *, stay=0.9, loyal=1.0, habit=(2, 2), calendar=1.0, hours=None, zone="UTC", value=0):
    """Play day by day. `installs` has each day's new players, of whom the share `loyal` ever come back.

    Those go on to each next day with the chance `stay`. They play on a day with a chance of their own, which is drawn
    from the beta distribution `habit` and multiplied by that day's `calendar`. `hours` are the local hours of play.
    """
    rng, days = np.random.default_rng(seed), len(installs)
    calendar = np.broadcast_to(calendar, days)
    first = np.repeat(np.arange(days), rng.poisson(installs * np.minimum(calendar, 1)))
    loyal = np.broadcast_to(loyal, days)[first]
    lives = np.minimum(1 + (rng.random(len(first)) < loyal) * rng.geometric(1 - stay, len(first)), days - first)
    players = np.repeat(np.arange(len(first)), lives)
    ages = np.arange(len(players)) - np.repeat(lives.cumsum() - lives, lives)
    dates = first[players] + ages
    chances = rng.beta(*habit, len(first))[players] * calendar[dates]
    sessions = ((ages == 0) | (rng.random(len(players)) < chances)) * (1 + rng.poisson(0.4, len(players)))
    players, dates = np.repeat(players, sessions), np.repeat(dates, sessions)
    clock = rng.uniform(*hours, len(dates)) if hours else rng.normal(16, 5, len(dates)) % 24
    noons = np.array(
        [day_start(START // DAY + day, zone) + day_start(START // DAY + day + 1, zone) for day in range(days)]
    )
    times = noons[dates] // 2 + ((clock - 12) * HOUR).astype(np.int64)
    return Feed(times, players, np.full(len(times), value))


def healthy_game(seed, days=120):
    """A random game whose feed works, and its definition: a launch, campaigns, a calendar and a time zone."""
    rng, day = np.random.default_rng([seed, 1]), np.arange(days)
    zone = rng.choice(["UTC", "America/New_York", "Europe/Berlin", "Asia/Kolkata", "Australia/Sydney", "Asia/Tokyo"])
    base, loyal = np.exp(rng.uniform(np.log(1), np.log(60))), np.full(days, rng.uniform(0.05, 0.8))
    installs = base * np.exp(rng.normal(0, 0.008) * day)
    installs += (rng.random() < 0.6) * base * rng.uniform(3, 30) * np.exp(-day / rng.uniform(1, 10))
    for start in rng.integers(10, days, rng.poisson(2)):
        campaign = slice(start, start + rng.integers(1, 14))
        installs[campaign] += base * rng.uniform(1, 10)
        loyal[campaign] *= rng.uniform(0.2, 1)
    week, hours = [
        (np.ones(7), None),
        (rng.uniform(0.7, 1.3, 7), None),
        ([0.7] * 5 + [1.4] * 2, None),
        ([1] * 5 + [0] * 2, (8, 15)),
        ([0] * 5 + [1] * 2, (9, 22)),
    ][rng.integers(5)]
    calendar = np.roll(np.resize(week, 7 * days), rng.integers(7))[:days] * rng.lognormal(0, 0.06, days)
    for start in rng.integers(10, days, rng.poisson(1)):  # These are seasonal events, and then holidays.
        calendar[start : start + rng.integers(2, 15)] *= rng.uniform(1.1, 1.6)
    for start in rng.integers(10, days, rng.poisson(1)):
        calendar[start : start + rng.integers(1, 4)] *= rng.uniform(0.7, 0.95)
    style = {"stay": rng.uniform(0.8, 0.98), "habit": rng.uniform(1, 4, 2), "hours": hours, "zone": zone}
    feed = simulate(installs, seed, loyal=loyal, calendar=calendar, **style)
    feed = feed._replace(values=(feed.players % 10 > 5) + (feed.players % 10 > 8) * 1)
    # One studio in four never sets its time zone.
    return feed, parse_game(f'segments = "platform"\ntimezone = "{zone if rng.random() < 0.75 else "UTC"}"')


def attendance_of(plays, game):
    """What `read_attendance` must give for a Feed or a list of plays, worked out in numpy. It watches every value."""
    if isinstance(plays, Feed):
        (times, players, values), names = plays, {value: f"v{value}" for value in np.unique(plays.values).tolist()}
    else:
        times, ids, platforms = zip(*plays, strict=True)
        texts, values = np.unique(platforms, return_inverse=True)
        times, players, names = np.array(times), np.unique(ids, return_inverse=True)[1], dict(enumerate(texts.tolist()))
    order = np.lexsort((times, players))
    times, players, values = times[order], players[order], values[order]
    last = np.append((np.diff(players) != 0) | (np.diff(times // HOUR) != 0), True)
    times, players, values = times[last], players[last], values[last]
    hours, hour_of = np.unique(times // HOUR, return_inverse=True)
    days = np.array([day_of(hour * HOUR, game.timezone) for hour in hours.tolist()])[hour_of]

    keys, firsts, visit = np.unique(players * 2**20 + days, return_index=True, return_inverse=True)
    nth, own = np.arange(len(times)) - firsts[visit], values[np.append(firsts[1:], len(times)) - 1]
    away = np.minimum(np.diff(keys, append=2**62), 8)
    returns, habits = np.append(False, away[:-1] <= 7), 1 + np.arange(len(keys)) - keys.searchsorted(keys - 6)
    familiar = np.append(False, np.diff(keys >> 20) == 0)[visit]
    credited = np.where(returns, np.roll(own, 1), own)[visit]

    def counts(of_hours, of_days):
        columns = [
            np.bincount(hour_of, of_hours & each, len(hours))
            for each in (nth < 8, (nth < 8) & returns[visit], nth == 0, (nth < 8) & familiar)
        ]
        latest = np.zeros(len(hours), np.int64)
        np.maximum.at(latest, hour_of[of_hours], times[of_hours])
        codes, sizes = np.unique((days[firsts] * 256 + habits * 16 + away)[of_days], return_counts=True)
        by_hour = np.column_stack([hours, *(each.astype(np.int64) for each in columns), latest])[latest > 0]
        return PlayCounts(by_hour, np.column_stack([codes // 256, codes // 16 % 16, codes % 16, sizes]))

    attendance = {EVERYONE: counts(np.ones(len(times), bool), np.ones(len(keys), bool))}
    for value, name in names.items() if game.segments else ():
        if name:
            attendance[0, name] = counts(credited == value, own == value)
    return attendance


def timeline_of(plays, game, end=0):
    """As an import of the plays leaves it."""
    return timeline_after(attendance_of(plays, game), GameTimeline(), end, game)


def live_look(feed, game, time, ongoing=()):
    """The gaps and the shortfalls that the clock finds at this time, when events arrive at once."""
    feed = feed.where(feed.times <= time)
    survey = Survey(attendance_of(feed, game), GameTimeline(shortfalls=ongoing), time, time - game.lateness, game)
    return survey.gaps, (*survey.shortfalls, *filter(None, [last_minutes(survey.last_minutes(), feed, time)]))


def last_minutes(judge, feed, time):
    if not judge or (since := judge.window(time)) is None:
        return None
    recent = feed.where((since < feed.times) & (feed.times <= time))
    order = np.argsort(-recent.times)
    firsts = np.unique((recent.players * 2**20 + recent.times // HOUR)[order], return_index=True)[1]
    return judge.judge(recent.times[order][np.sort(firsts)], since, time)
