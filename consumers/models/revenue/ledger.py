"""Who began when, and what they paid at each age."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.giants import giant_limit
from schemas.limits import COHORT_DAYS

_BLOCKS = (1, 3, 7, 14, 30, 60, 120, 240)
_FEWEST_SPANS = 20


class Spans(NamedTuple):
    """Statistics of x, what one payer pays in a span of days. Each is (COHORT_DAYS + 1,), by the span's length."""

    mean: Floats
    dispersion: Floats
    """Σx² / Σx. Revenue is a compound Poisson sum over payers, so this is its variance divided by its mean."""


class Caps(NamedTuple):
    """The most that one payer's day counts for in a projection. What has been observed is never capped."""

    for_others: float
    """The cap on what is expected of other cohorts. It is set by the largest payers, however often each has paid."""
    for_own_cohort: float
    """It is set by the largest days, so a giant who keeps paying is expected to go on."""


@dataclass(frozen=True)
class Ledger:
    """C daily cohorts, and P days on which one of their players paid.

    Days are numbered from the first cohort's. The last of them is today, which is not over. A player's age is 0 on
    their first day, so their value "by day N" is the sum over the ages below N.
    """

    OLDEST_PAYERS: ClassVar[int] = 5
    """The oldest cohort is the first by which this many payers had begun, so that a few testers do not count as one."""

    players: Ints
    """(C,). How many began on each day."""
    blind: Bools
    """(C,). The days whose payments may be missing."""
    doubtful: Bools
    """(C,). The cohorts that may hold players who began earlier. Nothing is learned from them."""
    payer: Ints
    """(P,). A number for the player. Rows are in order of it, and then of age."""
    cohort: Ints
    """(P,). The index of the cohort in which the payer began."""
    age: Ints
    """(P,). It is below `COHORT_DAYS`."""
    amount: Floats
    """(P,). The day's purchases less its refunds."""

    @property
    def today(self) -> int:
        return len(self.players) - 1

    def of(self, players: Ints, rows: Bools) -> "Ledger":
        """Return the ledger of some of the players, given their number in each cohort and their rows."""
        columns = {name: getattr(self, name)[rows] for name in ("payer", "cohort", "age", "amount")}
        return replace(self, players=players, **columns)

    def at(self, day: int) -> "Ledger":
        """Return the ledger as it stood when an earlier day began."""
        earlier = self.of(np.append(self.players[:day], 0), self.cohort + self.age < day)
        return replace(earlier, blind=self.blind[: day + 1], doubtful=self.doubtful[: day + 1])

    def since(self, day: int) -> "Ledger":
        """Return the ledger of the cohorts from a day on, with that day as day 0."""
        later = self.of(self.players[day:], self.cohort >= day)
        return replace(later, cohort=later.cohort - day, blind=self.blind[day:], doubtful=self.doubtful[day:])

    def caps(self) -> Caps:
        """Return the caps that these payments set."""
        starts = np.flatnonzero(np.diff(self.payer, prepend=-1))
        largest_days = np.maximum.reduceat(self.amount, starts) if len(starts) else np.zeros(0)
        return Caps(giant_limit(largest_days), giant_limit(self.amount))

    def capped(self, largest: float) -> "Ledger":
        """Return the ledger with no day's purchases or refunds above an amount."""
        if np.abs(self.amount).max(initial=0) <= largest:
            return self
        return replace(self, amount=self.amount.clip(-largest, largest))

    @cached_property
    def ages(self) -> Ints:
        """Return how many days each cohort has completed. The shape is (C,)."""
        return np.minimum(self.today - np.arange(len(self.players)), COHORT_DAYS)

    @cached_property
    def value(self) -> Floats:
        """Return each cohort's revenue at each age, today's included. The shape is (C, COHORT_DAYS)."""
        cells = np.bincount(self.cohort * COHORT_DAYS + self.age, self.amount, len(self.players) * COHORT_DAYS)
        return cells.reshape(-1, COHORT_DAYS).astype(np.float64, copy=False)

    @cached_property
    def cumulative(self) -> Floats:
        """Return each cohort's revenue so far, up to the end of each age. The shape is (C, COHORT_DAYS)."""
        return np.cumsum(self.value, axis=1)

    @cached_property
    def hidden(self) -> Bools:
        """Return the cells of `value` that fall on a blind day which is over. The shape is (C, COHORT_DAYS)."""
        days = np.concatenate([self.blind[:-1], np.zeros(COHORT_DAYS, np.bool_)])
        return np.lib.stride_tricks.sliding_window_view(days, COHORT_DAYS)

    @cached_property
    def sound(self) -> Bools:
        """Return the cells of `value` whose day is over and was not blind. The shape is (C, COHORT_DAYS)."""
        days = np.concatenate([~self.blind[:-1], np.zeros(COHORT_DAYS, np.bool_)])
        return np.lib.stride_tricks.sliding_window_view(days, COHORT_DAYS)

    @cached_property
    def first_payments(self) -> Ints:
        """Return the row of each player's first day with a positive amount."""
        paid = np.flatnonzero(self.amount > 0)
        is_first: Bools = np.diff(self.payer[paid], prepend=-1) != 0
        return paid[is_first]

    def payers(self, days: int = COHORT_DAYS) -> Ints:
        """Return how many of each cohort have paid in their first so many days. The shape is (C,)."""
        first = self.first_payments[self.age[self.first_payments] < days]
        return np.bincount(self.cohort[first], minlength=len(self.players))

    @cached_property
    def teaching_payers(self) -> int:
        """Count the payers that can be learned from."""
        return int(self.payers()[~self.doubtful].sum())

    def age_reached_by(self, payers: int = OLDEST_PAYERS) -> int:
        """Return the days completed by the oldest cohorts that together have so many payers, or 0."""
        enough = np.flatnonzero(np.cumsum(self.payers() * ~self.doubtful) >= payers)
        return int(self.ages[enough[0]]) if len(enough) else 0

    @cached_property
    def concentration(self) -> Floats:
        """Return Σx² / Σx over each cohort's payers, where x is all that one has paid.

        A whale raises it. The shape is (C,).
        """
        starts = np.flatnonzero(np.diff(self.payer, prepend=-1))
        totals = np.maximum(np.add.reduceat(self.amount, starts), 0) if len(starts) else np.zeros(0)
        squares, sums = (np.bincount(self.cohort[starts], x, len(self.players)) for x in (totals**2, totals))
        return np.asarray(squares / np.maximum(sums, 1e-12))

    def spans(self) -> Spans:
        """Measure what one payer pays in a span of days. Longer spans than history has go on as a power law."""
        lengths, means, dispersions = [], [], []
        for length in _BLOCKS:
            whole = (self.age // length + 1) * length <= self.ages[self.cohort]
            keys = (self.payer * COHORT_DAYS + self.age // length)[whole]
            starts = np.flatnonzero(np.diff(keys, prepend=-1))
            if len(starts) < _FEWEST_SPANS:
                break
            sums = np.maximum(np.abs(np.add.reduceat(self.amount[whole], starts)), 1e-6)
            lengths.append(length)
            means.append(float(sums.mean()))
            dispersions.append(float(sums @ sums / sums.sum()))
        if not lengths:
            largest = np.full(COHORT_DAYS + 1, float(np.abs(self.amount).max(initial=1e-6)))
            return Spans(largest, largest)
        return Spans(_by_length(lengths, means), _by_length(lengths, dispersions))


def _by_length(lengths: list[int], values: list[float]) -> Floats:
    x, y = np.log(lengths), np.log(np.maximum.accumulate(values))
    every = np.log(np.maximum(np.arange(COHORT_DAYS + 1), 1))
    growth = (y[-1] - y[0]) / max(x[-1], 1)
    return np.asarray(np.exp(np.interp(every, x, y) + growth * np.maximum(every - x[-1], 0)))
