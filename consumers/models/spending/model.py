"""The model that is served: a player's chance of paying in the next 30 days, and what they are expected to spend.

For a payer, BG/NBD gives a probability P of a purchase, and the number C of purchase days if there is one. It knows
nothing of play, so a logistic regression on the player's terms x corrects it:

    pay_probability = sigmoid(logit(P) + x·w)
    expected_value  = pay_probability · C · M

M is the player's mean amount for a purchase day, shrunk by one such day towards that of the typical payer. C and M have
no correction, so a whale is predicted from their own purchases and never by extrapolating a regression. A player who
has not paid has a logistic regression on play alone, times the mean that new payers spent in their 30 days.
"""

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
    *("amount", "amount_shrinkage"),
)
FIRST_PURCHASE_LOG_ODDS = -4.0
"""The offset for players who have not paid. It only centres the prior."""

_SILENCES = PLAY_TERMS.index("silence"), PLAY_TERMS.index("long_silence")
_LEAST = 1e-9
_LARGEST_LOG_ODDS = 13.0


class Situation(Struct, gc=False):
    """All that the model sees of one player at one moment. For many players, every number in it is an array."""

    past: SessionStats
    state: Any
    """The mask of activations."""
    silence: Any
    """The time since the last session, without the gaps in the feed."""
    purchases: Purchases

    def take(self, rows: Ints | Bools) -> "Situation":
        """Return the situation of the players whom these indices, or this mask, select."""
        past = SessionStats(**{name: getattr(self.past, name)[rows] for name in PLAY_FIELDS})
        purchases = Purchases(*(column[rows] for column in self.purchases))
        return Situation(past, self.state[rows], self.silence[rows], purchases)


class Forecasts(NamedTuple):
    """The forecasts for N players. Both are NaN for a player of whom nothing can be said."""

    pay_probability: Floats
    expected_value: Floats


class PayerPrior(Struct, gc=False):
    """What is expected of a payer from their purchases alone, and the terms that correct it."""

    log_odds: Any
    value_if_paying: Any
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
        return PayerPrior(log_odds, maths.minimum(count, HORIZON_DAYS) * amount, terms)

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
    """A regression's weights, and the range to which each term is clipped, which is the one seen in training."""

    weights: list[float]
    lows: list[float]
    highs: list[float]

    def chance(self, offset: Any, terms: list[Any], maths: Maths) -> Any:
        """Return the probability of paying. It is never quite 0 or 1."""
        weights, lows, highs = self._arrays
        if maths is FLOATS:
            log_odds = offset + float(np.minimum(np.maximum(np.fromiter(terms, np.float64), lows), highs).dot(weights))
        else:
            log_odds = offset + weights @ np.array(terms).clip(lows[:, None], highs[:, None])
        return 1 / (1 + maths.exp(maths.maximum(maths.minimum(-log_odds, _LARGEST_LOG_ODDS), -_LARGEST_LOG_ODDS)))

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats, Floats]:
        highs = np.array(self.highs)
        for term in _SILENCES:
            if self.weights[term] < 0:
                highs[term] = np.inf  # A silence longer than any in training goes on lowering the chance of paying.
        return np.array(self.weights), np.array(self.lows), highs


class SpendingModel(Struct, frozen=True):
    """The fitted models of payers and of players who have not paid yet."""

    time: int
    """It was fitted to what had happened before this time."""
    terms: Terms
    payers: Fit
    non_payers: Fit | None
    """It is None while too few players who had not paid have been followed."""
    first_value: float
    """The mean that a new payer spends in the 30 days that include their first purchase."""

    def parameters(self, activations: Sequence[str]) -> SpendingParameters:
        """Return the parameters as `/v1/model` shows them."""
        nodes = [f"activation_{name}" for name in activations]
        weights = {"payers": dict(zip([*PLAY_TERMS, *PURCHASE_TERMS, *nodes], self.payers.weights, strict=True))}
        if self.non_payers:
            weights["non_payers"] = dict(zip([*PLAY_TERMS, *nodes], self.non_payers.weights, strict=True))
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
            chance, value = self._of_payer(player, FLOATS)
        elif self.non_payers:
            chance, value = self._of_non_payer(self.non_payers, player, FLOATS)
        else:
            return None
        return round(chance * MILLION) / MILLION, round(value * MILLION) / MILLION

    def forecasts(self, players: Situation) -> Forecasts:
        """Do as `forecast` for a situation of arrays."""
        has_paid = players.purchases.days > 0
        found = np.full((2, len(has_paid)), np.nan)
        if has_paid.any():
            found[:, has_paid] = self._of_payer(players.take(has_paid), ARRAYS)
        if self.non_payers and not has_paid.all():
            found[:, ~has_paid] = self._of_non_payer(self.non_payers, players.take(~has_paid), ARRAYS)
        return Forecasts(*np.rint(found * MILLION) / MILLION)

    def _of_payer(self, player: Situation, maths: Maths) -> tuple[Any, Any]:
        prior = self.terms.of_payer(player, maths)
        chance = self.payers.chance(prior.log_odds, prior.terms, maths)
        return chance, chance * prior.value_if_paying

    def _of_non_payer(self, fit: Fit, player: Situation, maths: Maths) -> tuple[Any, Any]:
        chance = fit.chance(FIRST_PURCHASE_LOG_ODDS, self.terms.of_non_payer(player, maths), maths)
        return chance, chance * self.first_value
