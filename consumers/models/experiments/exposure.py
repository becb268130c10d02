"""The players of a comparison, as arrays: what each did after their first exposure, and what was known before it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple, Self

import numpy as np

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.binomial import Binomial, sigmoid
from schemas.experiment import RETENTION_MEASURES, ExperimentPlan, activation_measure
from schemas.game import Game
from schemas.times import DAY

PAST_DAYS = 28
"""The days before exposure whose play is used for adjustment."""

_USUAL_WINDOW = 7
_FEWEST_FOR_RISK = 50
_MOST_FOR_RISK = 50_000
_FEWEST_FOR_ALL_TERMS = 400


class Windows(NamedTuple):
    """The days over which measures are taken, from the day of exposure on."""

    money: int
    play: int

    @classmethod
    def of(cls, game: Game, plan: ExperimentPlan) -> Self:
        """Return the days after exposure over which money and play are measured."""
        if plan.window:
            return cls(plan.window // DAY, plan.window // DAY)
        return cls(game.value.window // DAY if game.value else 0, _USUAL_WINDOW)


@dataclass(frozen=True)
class Exposed:
    """N players who have had a value of one property. Every field is (N,), except for `activations`."""

    code: Ints
    """The place of the player's first value in the list of the property's values."""
    day: Ints
    """The day on which the player first had a value of the property, counted in days since 1970."""
    seen: Bools
    """The player has played, at any time."""
    switched: Bools
    undated: Bools
    """The value came from a table of players, which does not say when they got it."""
    veteran: Bools
    """The player installed the game before its history begins."""

    age: Ints
    """The days from the first day of play to that of exposure, or 0. This and the next five describe earlier days."""
    silence: Ints
    """The days from the last day of play to that of exposure, or 0."""
    days_before: Ints
    """Bit i is set if the player played i + 1 days before the day of exposure."""
    sessions_in_week: Ints
    sessions_in_month: Ints
    recent_value: Floats
    paid_before: Bools

    days_after: Ints
    """Bit i is set if the player played i days after the day of exposure, up to 30."""
    days_to_return: Ints
    """The days from that of exposure to the next with play, or 0 if there has been none."""
    sessions: Ints
    value: Floats
    paid: Bools
    activations: Ints
    """(N, K). It is 1 if the activation was reached within the window, −1 if before exposure, and otherwise 0."""

    def __len__(self) -> int:
        return len(self.code)

    @property
    def established(self) -> Bools:
        """Say which players had begun before the day of their exposure."""
        return (self.age > 0) | self.veteran

    def take(self, rows: Bools) -> Self:
        """Return the players whom the mask keeps."""
        if rows.all():
            return self
        return replace(self, **{each.name: getattr(self, each.name)[rows] for each in fields(self)})


class Measure(NamedTuple):
    """One measure of N players."""

    name: str
    outcomes: Floats | Bools | Ints
    eligible: Bools
    """A player who had paid before exposure cannot convert, and the same holds for an activation."""
    days: Sequence[int]
    """The days after exposure that it rests on, in order."""
    is_rate: bool
    is_activation: bool = False


def measures_of(players: Exposed, game: Game, windows: Windows) -> list[Measure]:
    """Return every measure on which this game's arms can be compared."""
    everyone = np.ones(len(players), bool)
    measures = [
        Measure(name, players.days_after >> day & 1, everyone, (0, day), is_rate=True)
        for name, day in RETENTION_MEASURES.items()
    ]
    if game.value:
        measures.append(Measure("value", players.value, everyone, range(windows.money), is_rate=False))
        measures.append(Measure("conversion", players.paid, ~players.paid_before, range(windows.money), is_rate=True))
    measures.append(Measure("sessions", players.sessions, everyone, range(windows.play), is_rate=False))
    for name, state in zip(game.activations, players.activations.T, strict=True):
        measure = activation_measure(name)
        measures.append(Measure(measure, state > 0, state >= 0, range(windows.play), is_rate=True, is_activation=True))
    return measures


def covariates_of(players: Exposed, churn_days: int, today: int) -> Floats | None:
    """Return (N, P): each player's churn risk and recent value before exposure, and the play that the risk rests on.

    It is None if all players are new. A small test gets only the first few columns, since each one costs a little.
    """
    if not (players.established.any() or players.recent_value.any()):
        return None
    has_past = players.age > 0
    habits = np.column_stack(
        [
            np.log1p(players.silence),
            np.log1p(players.age),
            np.bitwise_count(players.days_before & 0b1111111),
            np.bitwise_count(players.days_before),
            np.log1p(players.sessions_in_week),
            np.log1p(players.sessions_in_month),
        ]
    )
    risk = _churn_risk(players, habits, churn_days, today)
    columns = [risk, players.recent_value, players.sessions_in_week, has_past, players.veteran & ~has_past]
    if len(players) >= _FEWEST_FOR_ALL_TERMS:
        kept_value = players.recent_value * (1 - risk)
        columns += [habits, players.sessions_in_month, kept_value, np.log1p(np.maximum(players.recent_value, 0))]
    return np.column_stack(columns).astype(np.float64)


def _churn_risk(players: Exposed, habits: Floats, churn_days: int, today: int) -> Floats:
    """Return the chance that a player does not play in the `churn_days` after exposure, or 0 if they have no past.

    It is a logistic regression on play before exposure, fitted to all arms together. The served risk model is not used,
    because it changes every hour and a finished test must not. While a test is young, the horizon is shortened.
    """
    has_past, risk = players.age > 0, np.zeros(len(players))
    if has_past.sum() < _FEWEST_FOR_RISK:
        return risk
    followed = today - 1 - players.day
    horizon = min(churn_days, int(np.median(followed[has_past])))
    if horizon < 1:
        return risk
    known = np.flatnonzero(has_past & (followed >= horizon))
    known = known[:: 1 + len(known) // _MOST_FOR_RISK]
    inputs = np.column_stack([np.ones(len(players)), habits])
    churned = (players.days_to_return[known] == 0) | (players.days_to_return[known] > horizon)
    weights = Binomial(inputs[known], np.ones(len(known)), churned.astype(np.float64)).fit()
    return np.where(has_past, sigmoid(inputs @ weights), 0.0)
