"""Projects what each cohort will have paid by a later age.

The method is the chain ladder, in its form as a quasi-Poisson model (Renshaw and Verrall, 1998), which can skip the
days of a gap in the feed:

    revenue of cohort c at age a  ≈  players[c] · level[c] · curve[a]

The curve is learned from the cohorts that have reached each age, and is extended by `decay`. A small cohort's level
says little, so it is shrunk towards that of the cohorts around it, by Bühlmann's credibility. In a large game nothing
is shrunk, and the result is the textbook chain ladder's.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from consumers.models.arrays import Floats, Ints
from consumers.models.revenue.decay import fit_slope, fit_tail
from consumers.models.revenue.ledger import Caps, Ledger, Spans
from schemas.limits import COHORT_DAYS

COVERAGE = 0.9
FEWEST_PAYERS = 100
"""A game needs this many for any projection."""
FEWEST_IN_GROUP = 50
"""A group of its players needs this many payers, or enough players to have had as many at the game's rate."""
_Z = NormalDist().inv_cdf((1 + COVERAGE) / 2)

# How far, in logs, each level is expected to lie from the one that it is shrunk towards.
_COHORT_SPREAD, _PERIOD_SPREAD, _GROUP_SPREAD = 0.25, 0.2, 0.7
_TILT_SPREAD = 0.2
"""The same for the exponent by which a group's curve is flatter or steeper than the game's."""
_NEIGHBOURS = 0.5 ** (np.abs(np.arange(-56, 57)) / 10)
"""The weight of the cohorts around one, which halves every ten days."""
_ROUNDS = 12
_STEADY_PAYERS = 100
"""An age's own rate is used once the cohorts that have reached it have this many payers, or half of all."""
_PERSISTENCE = 0.75
"""Players who have paid unusually much or little go on doing so, but less markedly."""
_LOG_AGES = np.log(np.arange(1.0, COHORT_DAYS + 1))


@dataclass(frozen=True)
class Curve:
    """What a player pays at each age. Each array is (COHORT_DAYS,), unless it says otherwise."""

    rate: Floats
    noise: Floats
    """The variance of `rate` for each unit of dispersion, which is independent from age to age."""
    error: Floats
    """A standard error of `rate` that all ages share: that of the tail, or of a group's tilt."""
    spans: Spans
    repeats: Floats
    """(COHORT_DAYS + 1,). At each age, the share of the revenue to come that is from players who have paid already."""
    reach: int
    """The most days that may be projected: twice the oldest cohort's age."""
    caps: Caps


class Estimate(NamedTuple):
    """Sums of money, with an element for each row of a table."""

    observed: Floats
    hidden: Floats
    """What is thought to have been paid on blind days, beyond what was recorded."""
    remaining: Floats
    spread: Floats
    """The standard deviation of the log of `remaining`, by the model alone."""
    payers: Floats
    """How many players `remaining` is expected to come from."""

    @property
    def projected(self) -> Floats:
        return self.observed + self.hidden + self.remaining

    def interval(self, drift: float) -> tuple[Floats, Floats]:
        """Return a 90% interval. `drift` is the further error, in logs, that projections at past dates have shown.

        What remains is taken to be log-normal. A few payers may also all stay away, so the lower end falls to zero
        where that is likely. Blind days may have had no revenue, so the lower end leaves them out.
        """
        spread = np.hypot(self.spread, drift)
        median = self.remaining * np.exp(-(spread**2) / 2)
        # Of three expected payers, none comes one time in twenty.
        low = median * np.exp(-_Z * spread) * (1 - 3 / np.maximum(self.payers, 3))
        high = np.maximum(median * np.exp(_Z * spread), self.remaining)
        return self.observed + low, self.observed + 2 * self.hidden + high


def learn_curve(ledger: Ledger) -> Curve:
    """Learn the curve from all players. The ledger must have payers in cohorts that have completed a day."""
    caps = ledger.caps()
    ledger = ledger.capped(caps.for_others)
    cells = (ledger.sound & ~ledger.doubtful[:, None]).astype(np.float64)
    paid, spans = ledger.value * cells, ledger.spans()
    totals, own = paid.sum(axis=0), np.maximum(paid.sum(axis=1), 0)
    weights = ledger.players.astype(np.float64)
    for _ in range(_ROUNDS):
        exposure = weights @ cells
        rate = totals / np.maximum(exposure, 1e-9)
        expected = ledger.players * np.maximum(cells @ rate, 0)
        weights = ledger.players * _levels(ledger, own, expected, spans.dispersion).cohort
    exposure = weights @ cells
    oldest = max(ledger.age_reached_by(), 1)
    steady = max(ledger.age_reached_by(min(_STEADY_PAYERS, ledger.teaching_payers // 2)), 1)
    tail = fit_tail(totals, exposure, oldest, float(spans.dispersion[max(oldest // 4, 1)]))
    fewest = exposure[:steady][exposure[:steady] > 0].min(initial=np.inf)
    is_own = (np.arange(COHORT_DAYS) < steady) & (exposure > 0)
    rate = np.where(is_own, totals / np.maximum(exposure, 1e-9), tail.rate)
    return Curve(
        rate=rate,
        noise=np.maximum(rate, 0) / np.maximum(exposure, fewest),
        error=np.where(is_own, 0, tail.error),
        spans=spans,
        repeats=_repeats(ledger, exposure),
        reach=min(2 * ledger.age_reached_by(), COHORT_DAYS),
        caps=caps,
    )


def adapt_curve(game: "Projection", group: Ledger) -> Curve:
    """Scale and tilt the game's curve to fit some of its players, as far as their own payments justify."""
    curve, cells = game.curve, group.sound & ~group.doubtful[:, None]
    group = group.capped(curve.caps.for_others)
    totals = np.maximum((group.value * cells).sum(axis=0), 0)
    # The game's levels are taken out, or a game whose newer players pay more would tilt every group's curve.
    expected = ((group.players * game.levels.period) @ cells) * np.maximum(curve.rate, 0)
    typical_age = int(np.median(np.repeat(group.ages, group.payers()))) if group.payers().any() else 0
    size = _size_of_payers(group, game.ledger.capped(curve.caps.for_others))
    spans = Spans(curve.spans.mean * size, curve.spans.dispersion * size)
    lump = float(spans.dispersion[max(typical_age // 4, 1)])
    tilt = fit_slope(_LOG_AGES, totals / lump, expected / lump, 0, _TILT_SPREAD)
    offsets = _LOG_AGES - tilt.centre
    shape = np.exp(tilt.slope * offsets)
    prior = float(spans.dispersion[typical_age]) / _GROUP_SPREAD**2
    scale = shape * (totals.sum() + prior) / (float(expected @ shape) + prior)
    rate = curve.rate * scale
    error = np.hypot(curve.error * scale, rate * offsets * np.sqrt(tilt.variance))
    return replace(curve, rate=rate, noise=curve.noise * scale**2, error=error, spans=spans)


class _Levels(NamedTuple):
    cohort: Floats
    period: Floats
    """The level of the cohorts around each one."""
    error: Floats
    """The relative standard error of `period`."""


@dataclass(frozen=True)
class Projection:
    """The future of each cohort of a ledger, under a curve."""

    ledger: Ledger
    curve: Curve

    def estimate(self, rows: Ints, days: int | Ints) -> Estimate:
        """Sum what cohorts will have paid by a day. `rows` gives each cohort's row of the result, or −1 for none."""
        ledger, curve = self.ledger, self.curve
        cohorts = np.flatnonzero(rows >= 0)
        end = np.broadcast_to(days, rows.shape)[cohorts]
        start = np.minimum(ledger.ages[cohorts], end)

        def by_row(values: Floats) -> Floats:
            return np.bincount(rows[cohorts], values, int(rows.max(initial=-1)) + 1).astype(np.float64)

        def ahead(by_age: Floats) -> Floats:
            running = np.concatenate([[0], np.cumsum(by_age)])
            return np.asarray(running[end] - running[start])

        remaining = self._weights[cohorts] * ahead(curve.rate) - self._brought_today[cohorts] * (end > start)
        remaining = np.maximum(remaining, 0)
        rate, dispersion = np.maximum(ahead(curve.rate), 1e-12), curve.spans.dispersion[end - start]
        chance = by_row(remaining * dispersion * self._lumpiness[cohorts])
        # The errors of the curve and of the period's level are the same for neighbouring cohorts, so they add up.
        curve_error = np.sqrt(dispersion * ahead(curve.noise) + ahead(curve.error) ** 2) / rate
        shared = by_row(remaining * np.minimum(np.hypot(curve_error, self._level_error[cohorts]), 2))
        total = by_row(remaining)
        square = np.maximum(total, 1e-12) ** 2
        return Estimate(
            observed=by_row(ledger.cumulative[cohorts, end - 1]),
            hidden=by_row(self._hidden[cohorts, end - 1]),
            remaining=total,
            spread=np.sqrt(np.log1p(chance / square) + np.log1p(shared**2 / square)),
            payers=by_row(remaining / curve.spans.mean[end - start]),
        )

    @cached_property
    def cumulative(self) -> Floats:
        """Return what each cohort will have paid by the end of each age. The shape is (C, COHORT_DAYS)."""
        ahead = np.arange(COHORT_DAYS) >= self.ledger.ages[:, None]
        remaining = np.cumsum(np.outer(self._weights, self.curve.rate) * ahead, axis=1) - self._brought_today[:, None]
        return np.asarray(self.ledger.cumulative + self._hidden + np.maximum(remaining, 0))

    @cached_property
    def levels(self) -> _Levels:
        paid = _paid_on_sound_days(self.ledger.capped(self.curve.caps.for_others))
        return _levels(self.ledger, paid, self._expected, self.curve.spans.dispersion)

    @cached_property
    def _expected(self) -> Floats:
        """Return what the curve gives for each cohort's sound days. The shape is (C,)."""
        return np.asarray(self.ledger.players * np.maximum(self.ledger.sound @ self.curve.rate, 0), np.float64)

    @cached_property
    def _repeatable(self) -> Ledger:
        """Return the payments that their payers may be expected to repeat."""
        return self.ledger.capped(self.curve.caps.for_own_cohort)

    @cached_property
    def _repeating(self) -> Floats:
        """Return the part of each cohort's level that stands for its present payers, who pay as they have done.

        The shape is (C,).
        """
        own, expected = _paid_on_sound_days(self._repeatable), self._expected
        return np.where(expected > 0, self._repeats * own / np.maximum(expected, 1e-12), 0)

    @cached_property
    def _repeats(self) -> Floats:
        return np.where(self._expected > 0, self.curve.repeats[self.ledger.ages], 0)

    @cached_property
    def _level(self) -> Floats:
        return self._repeating + (1 - self._repeats) * self.levels.cohort

    @cached_property
    def _level_error(self) -> Floats:
        return self.levels.error * (1 - self._repeating / np.maximum(self._level, 1e-12))

    @cached_property
    def _lumpiness(self) -> Floats:
        """Return a factor on the dispersion, which is larger where a cohort's future rests on one whale.

        The shape is (C,).
        """
        ledger, share = self._repeatable, self._repeating / np.maximum(self._level, 1e-12)
        own = ledger.concentration / self.curve.spans.dispersion[ledger.ages]
        return np.asarray(1 - share + share * np.sqrt(own))

    @cached_property
    def _weights(self) -> Floats:
        """Return what each cohort is expected to pay at an age, as a multiple of the curve. The shape is (C,)."""
        return self.ledger.players * self._level

    @cached_property
    def _hidden(self) -> Floats:
        """Return what each cohort is thought to have paid unseen, by the end of each age.

        The shape is (C, COHORT_DAYS).
        """
        ledger = self.ledger
        if not ledger.blind.any():
            return np.broadcast_to(0.0, ledger.value.shape)
        missing = np.where(ledger.hidden, np.outer(self._weights, self.curve.rate) - ledger.value, 0)
        return np.asarray(np.maximum(np.cumsum(missing, axis=1), 0))

    @cached_property
    def _brought_today(self) -> Floats:
        """Return how much of what today was expected to bring is in `observed` already. The shape is (C,)."""
        ages = np.minimum(self.ledger.ages, COHORT_DAYS - 1)
        expected = np.maximum(self._weights * self.curve.rate[ages], 0)
        return np.clip(self.ledger.value[np.arange(len(ages)), ages], 0, expected) * (self.ledger.ages < COHORT_DAYS)


def _paid_on_sound_days(ledger: Ledger) -> Floats:
    return np.asarray(np.maximum((ledger.value * ledger.sound).sum(axis=1), 0))


def _levels(ledger: Ledger, own: Floats, expected: Floats, dispersion: Floats) -> _Levels:
    """Shrink each cohort's ratio of `own` to `expected` towards its period's, and that towards 1."""

    def around(values: Floats) -> Floats:
        half = len(_NEIGHBOURS) // 2
        return np.convolve(values * ~ledger.doubtful, _NEIGHBOURS)[half:-half].astype(np.float64)

    # In these units revenue varies as a count of independent payers would.
    seen, due = (values / dispersion[ledger.ages] for values in (own, expected))
    evidence = around(due) + _PERIOD_SPREAD**-2
    period = (around(seen) + _PERIOD_SPREAD**-2) / evidence
    cohort = period * (seen + _COHORT_SPREAD**-2) / (due * period + _COHORT_SPREAD**-2)
    return _Levels(cohort, period, evidence**-0.5)


def _repeats(ledger: Ledger, exposure: Floats) -> Floats:
    """Return for each age the share of the revenue at that age or later that is from players who paid before it."""
    first = ledger.first_payments
    began = np.full(int(ledger.payer.max(initial=0)) + 1, COHORT_DAYS)
    began[ledger.payer[first]] = ledger.age[first]
    rows = (ledger.amount > 0) & ~ledger.doubtful[ledger.cohort]
    age, began = ledger.age[rows], began[ledger.payer[rows]]
    # Fewer players have reached the later ages, so those payments stand for more. One payment is one vote.
    weight = 1 / np.maximum(exposure, exposure.max() / 4)[age]

    def later(ages: Ints) -> Floats:
        return np.cumsum(np.bincount(ages, weight, COHORT_DAYS + 1)[::-1])[::-1].astype(np.float64)

    shares = 1 - later(began) / np.maximum(later(age), 1e-12)
    is_known = np.cumsum(np.bincount(age, minlength=COHORT_DAYS + 1)[::-1])[::-1] >= 20
    return _PERSISTENCE * np.maximum.accumulate(np.where(is_known, shares, 0))


def _size_of_payers(group: Ledger, game: Ledger) -> float:
    """Return how much a group's payers pay against the game's, shrunk towards 1 by 30 payers."""
    usual = float(np.abs(game.amount).sum()) / max(len(game.first_payments), 1)
    return (float(np.abs(group.amount).sum()) / usual + 30) / (len(group.first_payments) + 30)
