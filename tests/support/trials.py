"""Simulated A/B tests with a known truth, as the readout's arrays and as events.

Players differ in how often they come, how long they stay and how much they pay, and a few of the payers are whales.
The arrays are worked out here from a matrix of players by days, so they are also a check of the SQL.
"""

from dataclasses import dataclass
from datetime import date, timedelta

import numpy as np

from consumers.models.analytics.calendar import Calendar
from consumers.models.experiments.exposure import Exposed
from consumers.models.experiments.readout import read_out
from schemas.game import parse_game
from schemas.times import DAY
from tests.support.pipeline import START, event

FIRST_DAY = START // DAY
BEFORE, ENROLLING, AFTER, WINDOW = 40, 14, 31, 7
"""The days before the test, those on which players are exposed, those that follow, and each measure's window."""
LAST_DAY = BEFORE + ENROLLING + AFTER
ENDS = date(1970, 1, 1) + timedelta(FIRST_DAY + BEFORE + ENROLLING - 1)
DEFINITION = f"""
compare = "arm"
value = {{ property = "price", window = "{WINDOW}d" }}
activations.guild = {{ event = "guild" }}
"""
ONGOING = parse_game(DEFINITION)
PLANNED = parse_game(f"{DEFINITION}experiments.arm = {{ ends = {ENDS} }}")


@dataclass
class Trial:
    """N players over D days."""

    treated: np.ndarray
    exposed: np.ndarray
    sessions: np.ndarray
    """(N, D). A veteran is assigned at midnight, and a new player with their first session."""
    spent: np.ndarray
    guild: np.ndarray
    """The day on which each player joined a guild, or -1."""

    def arrays(self, today=LAST_DAY):
        """Return the players as they are known at the start of a day."""
        rows = self.exposed < today
        day, guild = self.exposed[rows], self.guild[rows]
        past = np.arange(LAST_DAY) < today
        sessions, spent = self.sessions[rows] * past, self.spent[rows] * past
        later = np.arange(LAST_DAY) - day[:, None]
        played, in_window = sessions > 0, (later >= 0) & (later < WINDOW)
        around = np.take_along_axis(played, day[:, None] + np.arange(-28, 31), axis=1)
        has_past, returns = (played & (later < 0)).any(axis=1), played & (later > 0)
        in_month, nobody = (later < 0) & (later >= -28), np.zeros(len(day), bool)
        joined = (guild >= 0) & (guild < today)
        return Exposed(
            code=self.treated[rows].astype(int),
            day=FIRST_DAY + day,
            seen=played.any(axis=1),
            switched=nobody,
            undated=nobody,
            veteran=nobody,
            age=has_past * (day - played.argmax(axis=1)),
            silence=has_past * ((played & (later < 0))[:, ::-1].argmax(axis=1) + day - LAST_DAY + 1),
            days_before=around[:, 27::-1] @ (1 << np.arange(28)),
            sessions_in_week=(sessions * (in_month & (later >= -7))).sum(axis=1),
            sessions_in_month=(sessions * in_month).sum(axis=1),
            recent_value=(spent * in_month).sum(axis=1),
            paid_before=(spent * (later < 0)).any(axis=1),
            days_after=around[:, 28:] @ (1 << np.arange(31)),
            days_to_return=returns.any(axis=1) * (returns.argmax(axis=1) - day),
            sessions=(sessions * in_window).sum(axis=1),
            value=(spent * in_window).sum(axis=1),
            paid=(spent * in_window).any(axis=1),
            activations=np.select([joined & (guild < day), joined & (guild < day + WINDOW)], [-1, 1])[:, None],
        )

    def events(self):
        for player, (day, treated) in enumerate(zip(self.exposed.tolist(), self.treated.tolist(), strict=True)):
            name = f"p{player}"
            yield event(name, day, "experiment_assigned", arm="AB"[treated])
            for played in np.flatnonzero(self.sessions[player]).tolist():
                yield from (event(name, played + 0.1 + 0.05 * each) for each in range(self.sessions[player, played]))
                if price := float(self.spent[player, played]):
                    yield event(name, played + 0.101, "purchase", price=price)
                if self.guild[player] == played:
                    yield event(name, played + 0.102, "guild")


def simulate(rng, players, *, veterans, treated_share=0.5, play=1.0, pay=1.0):
    """In arm B the chance of playing on a later day is multiplied by `play`, and that of paying by `pay`."""
    days = np.arange(LAST_DAY)
    treated, exposed = rng.random(players) < treated_share, BEFORE + rng.integers(ENROLLING, size=players)
    began = rng.integers(BEFORE, size=players) if veterans else exposed
    habit, life = rng.beta(1.2, 1.8, players), rng.lognormal(3.6 if veterans else 2, 1.2, players)
    age, is_changed = days - began[:, None], treated[:, None] & (days >= exposed[:, None])
    chance = habit[:, None] * (age < life[:, None]) * np.where(is_changed, play, 1)
    played = (age == 0) | ((age > 0) & (rng.random((players, LAST_DAY)) < chance))
    who, when = np.nonzero(played)
    sessions, spent = np.zeros((players, LAST_DAY), int), np.zeros((players, LAST_DAY))
    sessions[who, when] = 1 + rng.binomial(8, habit[who] / 3)

    keenness, wealth = (rng.random(players) < 0.25) * rng.beta(1, 7, players), rng.lognormal(1, 1.1, players)
    pays = rng.random(len(who)) < keenness[who] * np.where(is_changed[who, when], pay, 1)
    spent[who, when] = pays * (wealth[who] * rng.lognormal(0, 0.5, len(who)) + 0.01).round(2)
    joins = np.zeros((players, LAST_DAY), bool)
    joins[who, when] = rng.random(len(who)) < 0.05
    return Trial(treated, exposed, sessions, spent, np.where(joins.any(axis=1), joins.argmax(axis=1), -1))


def read(players, game=PLANNED, today=LAST_DAY, gaps=()):
    """Return the rows by measure, and the summaries by arm."""
    calendar = Calendar(FIRST_DAY + today, gaps=frozenset(FIRST_DAY + day for day in gaps))
    rows, groups = read_out("arm", ["A", "B"], players, game, calendar)
    return {row.measure: row for row in rows}, {group.value: group for group in groups}
