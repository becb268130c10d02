"""The numbers that describe a player to a risk model. With `log=np.log`, the fields of `past` may be arrays."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from consumers.models.arrays import Bools, Floats, Ints
from consumers.players.player import NOT_SENT, SessionStats
from schemas.times import DAY, HOUR, SECOND

HABIT_TERMS = (
    *("sessions", "days", "age", "first_session"),
    *("last_gap", "mean_gap", "recent_fast", "recent_medium", "recent_slow"),
    *("lapses", "session_size"),
)
PLAY_TERMS = (
    *("events", "minutes", "variety", "score", "wins"),
    *("events_bend", "minutes_bend", "session_size_bend", "first_minutes", "first_session_size"),
    "weekly_gap",
)
_WEEK, _NEAR = 7 * DAY // SECOND, 6 * HOUR // SECOND


class PlayerColumns(NamedTuple):
    """All that a risk model sees of N players, or of one player at N times. No model has a part in it."""

    own_terms: Floats
    """(N, HABIT_TERMS and then PLAY_TERMS). Those that are `unsent` mean nothing."""
    unsent: Bools
    """(N, 2): the last session had no score, and it had no wins or losses. A model fills in those terms."""
    exits: Ints
    sessions: Ints
    states: Ints
    """The masks of activations."""

    @classmethod
    def of(cls, past: SessionStats, states: Ints, churn_after: int) -> Self:
        """Compute the columns from a `past` whose fields are arrays."""
        own_terms = np.array(habit_terms(past, churn_after, np.log) + play_terms(past, np.log)).T
        unsent = np.array([past.score, past.wins]).T == NOT_SENT
        return cls(own_terms, unsent, np.asarray(past.exit), np.asarray(past.sessions), states)

    def take(self, rows: Ints | Bools) -> Self:
        """Return the terms of the rows that these indices, or this mask, select."""
        return type(self)(*(getattr(self, name)[rows] for name in self._fields))


def habit_terms(past: SessionStats, churn_after: int, log: Callable[[Any], Any] = math.log) -> list[Any]:
    """Return the values of `HABIT_TERMS`, which describe how often and how regularly a player has played."""
    unit = churn_after / SECOND / 168  # an hour, where churn takes a week
    first = past.sessions == 1
    return [
        log(past.sessions),
        log(past.days),
        log(1 + (past.end - past.start) / SECOND / unit),
        first * 1.0,
        log(1 + past.gap / unit),
        log(1 + past.idle / (past.sessions - 1 + first) / unit),
        log(past.fast / 1000),
        log(past.medium / 1000),
        log(past.slow / 1000),
        log(1 + past.lapses),
        log(past.size),
    ]


def play_terms(past: SessionStats, log: Callable[[Any], Any] = math.log) -> list[Any]:
    """Return the values of `PLAY_TERMS`, which mostly describe the player's last session."""
    events, minutes, size = log(1 + past.events) - 2, log(1 + past.length / 60), log(past.size) - 1.5
    first = past.sessions == 1
    return [
        *(events, minutes, past.names / 16, past.score / 1000, past.wins / 2000),
        *(_bend(events), _bend(minutes - 2), _bend(size), first * (minutes - 2), first * size),
        2.0 * is_whole_weeks(past.gap),
    ]


def is_whole_weeks(seconds: Any) -> Any:
    """Say whether a span is a whole number of weeks, to within six hours."""
    return (seconds > _WEEK // 2) & ((seconds + _NEAR) % _WEEK < 2 * _NEAR)


def _bend(term: Any) -> Any:
    """Return a term's square near 0, turning linear further out, so that no outlier is given certainty."""
    return 4 * (1 + term * term / 2) ** 0.5 - 4
