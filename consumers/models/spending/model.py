"""The model that is served: a player's chance of paying in the next 30 days, and what they are expected to spend.

For a payer, BG/NBD gives a probability P of a purchase, and the number C of purchase days if there is one. It knows
nothing of play, so three regressions on the player's terms x correct it:

    pay_probability = sigmoid(logit(P) + x·w₁)
    expected_value  = pay_probability · (1 + (C − 1) · exp(x·w₂)) · M · exp(x·w₃)

M is the player's mean amount for a purchase day, shrunk by one such day towards that of the typical payer. A player who
has not paid has a logistic regression on play alone, times the mean that new payers spent in their 30 days.

Each term is clipped to the range that was seen in training, and the last two corrections are bounded. So a whale is
predicted from their own purchases, and never by extrapolating a regression.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.spending.bgnbd import BgNbd
from consumers.models.spending.maths import ARRAYS, FLOATS, Maths
from consumers.players.days import STEP, day_of
from consumers.players.player import SessionStats
from consumers.players.valuation import MILLION, Purchases
from schemas.player_value import SpendingParameters
from schemas.times import DAY, format_time

HORIZON_DAYS = 30
PLAY_FIELDS = ("sessions", "start", "end", "days", "events", "length", "fast", "medium", "slow")
"""The fields of `SessionStats` that the terms read."""
PLAY_TERMS = (
    *("bias", "silence", "long_silence", "tenure", "sessions", "days", "events", "minutes"),
    *("recent_fast", "recent_medium", "recent_slow"),
)
PURCHASE_TERMS = (
    *("bgnbd", "purchase_days", "paid_once", "recent_purchase_days", "since_purchase", "since_first_purchase"),
    *("amount", "shrinkage"),
)
FIRST_PURCHASE_LOG_ODDS = -4.0
"""The offset for players who have not paid. It only centres the prior."""

_SILENCES = PLAY_TERMS.index("silence"), PLAY_TERMS.index("long_silence")
_LOG_TWO = math.log(2)
_LEAST = 1e-9


class Situation(Struct, gc=False):
    """All that the model sees of one player at one moment. For many players, every number in it is an array."""

    past: SessionStats
    state: Any
    """The mask of activations."""
    silence: Any
    """The time since the last session, without the gaps in the feed."""
    purchases: Purchases

    def take(self, rows: Ints | Bools) -> "Situation":
        """Return the chosen rows."""
        past = SessionStats(**{name: getattr(self.past, name)[rows] for name in PLAY_FIELDS})
        purchases = Purchases(*(column[rows] for column in self.purchases))
        return Situation(past, self.state[rows], self.silence[rows], purchases)


class Forecasts(NamedTuple):
    """For N players. Both are NaN for a player of whom nothing can be said."""

    pay_probability: Floats
    expected_value: Floats


class PayerPrior(Struct, gc=False):
    """What is expected of a payer before the corrections, and the terms that those are computed from."""

    log_odds: Any
    further_days: Any
    """C − 1."""
    amount: Any
    terms: list[Any]


class Terms(Struct, frozen=True):
    """Turns a situation into the inputs of the regressions. Each list of terms ends with one for each activation."""

    churn_after: int
    timezone: str
    nodes: int
    repeats: BgNbd = BgNbd()
    typical_amount: float = 1.0
    """The mean, over payers, of their mean amount for a purchase day."""

    def of_play(self, player: Situation, maths: Maths) -> list[Any]:
        """Return PLAY_TERMS. They are finite even for a player without a session."""
        past, log1p = player.past, maths.log1p
        away = player.silence / self.churn_after
        slow = maths.exp(-away / 4)
        medium = slow**4
        return [
            1 + 0 * slow,
            log1p(player.silence / DAY),
            log1p(4 * away * away),
            log1p((past.end - past.start) / DAY),
            log1p(past.sessions),
            log1p(past.days),
            log1p(past.events),
            log1p(past.length / 60),
            log1p(past.fast / 1000 * medium**7),
            log1p(past.medium / 1000 * medium),
            log1p(past.slow / 1000 * slow),
        ]

    def of_non_payer(self, player: Situation, maths: Maths) -> list[Any]:
        """Return the terms of a player who has not paid: their play, and then their activations."""
        return self.of_play(player, maths) + [player.state >> node & 1 for node in range(self.nodes)]

    def of_payer(self, player: Situation, maths: Maths) -> PayerPrior:
        """Return what BG/NBD predicts for a payer, with the terms by which the regressions correct it."""
        days, first_day, last_day, recent_days, total = player.purchases
        today = maths.maximum(self.today(player, maths), last_day)
        chance, count = self.repeats.predict(days - 1, last_day - first_day, today - first_day, HORIZON_DAYS, maths)
        log_odds = maths.log((chance + _LEAST) / (1 - chance + _LEAST))
        total = maths.maximum(total, 0)
        amount = (total + self.typical_amount) / (days + 1)
        terms = self.of_play(player, maths)
        terms += (
            log_odds,
            maths.log(days),
            (days == 1) * 1.0,
            maths.log(recent_days),
            maths.log1p(today - last_day),
            maths.log1p(today - first_day),
            maths.log(amount / self.typical_amount),
            maths.log(maths.maximum(total / days / amount, 0.1)),
        )
        terms += [player.state >> node & 1 for node in range(self.nodes)]
        return PayerPrior(log_odds, maths.maximum(count - 1, _LEAST), amount, terms)

    def today(self, player: Situation, maths: Maths) -> Any:
        """Return the day on which the silence has brought the player. A gap in the feed does not age a purchase."""
        time = player.past.end + player.silence
        if maths is FLOATS:
            return day_of(time, self.timezone)
        if self.timezone == "UTC":
            return time // DAY
        steps, places = np.unique(time // STEP, return_inverse=True)
        return np.array([day_of(step * STEP, self.timezone) for step in steps.tolist()], np.int64)[places]


class Fit(Struct, frozen=True, dict=True):
    """The weights of K regressions on the same P terms, and the range to which each term is clipped."""

    weights: list[list[float]]
    lows: list[float]
    highs: list[float]

    def linear(self, terms: list[Any]) -> Any:
        """Return the (K, N) linear predictors of N players."""
        weights, lows, highs = self._arrays
        return weights @ np.array(terms).clip(lows[:, None], highs[:, None])

    def linear_of_one(self, terms: list[float]) -> Any:
        """Return each regression's linear predictor for one player, whose terms are first clipped to their bounds."""
        weights, lows, highs = self._arrays
        return weights.dot(np.minimum(np.maximum(np.fromiter(terms, np.float64), lows), highs)).tolist()

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, Floats]:
        highs = np.array(self.highs)
        for term in _SILENCES:
            if self.weights[0][term] < 0:
                highs[term] = np.inf  # A silence longer than any in training goes on lowering the chance of paying.
        return np.array(self.weights), np.array(self.lows), highs


class SpendingModel(Struct, frozen=True):
    """The fitted models of payers and of players who have not paid yet."""

    time: int
    """It was fitted to what had happened before this time."""
    terms: Terms
    payers: Fit
    """w₁, w₂ and w₃."""
    non_payers: Fit | None
    """It is None while too few players who had not paid have been followed."""
    first_value: float
    """The mean that a new payer spends in the 30 days that include their first purchase."""

    def parameters(self, activations: Sequence[str]) -> SpendingParameters:
        """Return the parameters as `/v1/model` shows them."""
        nodes = [f"activation_{name}" for name in activations]
        weights = {
            name: dict(zip([*PLAY_TERMS, *PURCHASE_TERMS, *nodes], row, strict=True))
            for name, row in zip(("pays", "further_days", "amount"), self.payers.weights, strict=True)
        }
        if self.non_payers:
            weights["first_pays"] = dict(zip([*PLAY_TERMS, *nodes], self.non_payers.weights[0], strict=True))
        return SpendingParameters(
            fitted_at=format_time(self.time),
            bgnbd=asdict(self.terms.repeats),
            typical_amount=self.terms.typical_amount,
            first_value=self.first_value,
            weights=weights,
        )

    def forecast(self, player: Situation) -> tuple[float, float] | None:
        """Return one player's probability of paying and expected value, if there is a model for such a player."""
        if player.purchases.days:
            prior = self.terms.of_payer(player, FLOATS)
            chance, value = _of_payer(prior, self.payers.linear_of_one(prior.terms), FLOATS)
        elif self.non_payers:
            [linear] = self.non_payers.linear_of_one(self.terms.of_non_payer(player, FLOATS))
            chance = _chance(FIRST_PURCHASE_LOG_ODDS + linear, FLOATS)
            value = chance * self.first_value
        else:
            return None
        return round(chance * MILLION) / MILLION, round(value * MILLION) / MILLION

    def forecasts(self, players: Situation) -> Forecasts:
        """Do as `forecast` for a situation of arrays."""
        has_paid = players.purchases.days > 0
        chances, values = np.full((2, len(has_paid)), np.nan)
        if has_paid.any():
            prior = self.terms.of_payer(players.take(has_paid), ARRAYS)
            chances[has_paid], values[has_paid] = _of_payer(prior, self.payers.linear(prior.terms), ARRAYS)
        if self.non_payers and not has_paid.all():
            [linear] = self.non_payers.linear(self.terms.of_non_payer(players.take(~has_paid), ARRAYS))
            chances[~has_paid] = chance = _chance(FIRST_PURCHASE_LOG_ODDS + linear, ARRAYS)
            values[~has_paid] = chance * self.first_value
        return Forecasts(np.rint(chances * MILLION) / MILLION, np.rint(values * MILLION) / MILLION)


def _of_payer(prior: PayerPrior, corrections: Any, maths: Maths) -> tuple[Any, Any]:
    to_chance, to_days, to_amount = corrections
    chance = _chance(prior.log_odds + to_chance, maths)
    # Further days may fall to none, as they do where the only purchase is a monthly subscription.
    days = maths.minimum(1 + prior.further_days * maths.exp(maths.minimum(to_days, _LOG_TWO)), HORIZON_DAYS)
    amount = prior.amount * maths.exp(maths.maximum(maths.minimum(to_amount, _LOG_TWO), -_LOG_TWO))
    return chance, chance * days * amount


def _chance(log_odds: Any, maths: Maths) -> Any:
    """It is never quite 0 or 1."""
    return 1 / (1 + maths.exp(maths.maximum(maths.minimum(-log_odds, 13.0), -13.0)))
