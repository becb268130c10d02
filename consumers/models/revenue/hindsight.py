"""Runs the projection of cohorts' value at past dates, to widen its intervals and to give it a track record."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from consumers.models.analytics.calendar import WEEK, as_date
from consumers.models.revenue.ledger import Ledger
from consumers.models.revenue.projection import FEWEST_PAYERS, Projection, learn_curve
from schemas.responses import Missing
from schemas.revenue import PastProjection, ProjectionRecord

_CUT_OFFS, _FEWEST_SCORED = 12, 3
_YOUNG = 2 * WEEK
"""The record is of the week of players whose oldest had completed this many days."""
_SHORTER_AGES = (180, 120, 90, 60, 45, 30, 21)
_LATEST_DAYS = 3 * 365
"""Older cohorts are left out, which bounds the memory of the past fits."""
_DRIFTS = np.linspace(0, 1.5, 76)
_USUAL_DRIFT = 0.06


class Hindsight:
    """The projections that would have been made in past weeks, each from nothing but what was known then."""

    def __init__(self, ledger: Ledger, first_day: int, days: int) -> None:
        start = max(ledger.today - _LATEST_DAYS, 0)
        self._ledger, self._first_day, self._days = ledger.since(start), first_day + start, days

    @cached_property
    def drift(self) -> float:
        """Return the standard deviation, in logs, that the past errors add to the model's own."""
        return _drift(self._past, self._ledger, self._days)

    def record(self) -> ProjectionRecord | Missing:
        ledger, days = self._ledger, self._age
        scored = []
        for place, then in enumerate(self._past):
            day = then.ledger.today
            if not self._can_score(day, days):
                continue
            week = slice(day - _YOUNG, day - WEEK)
            rows = np.full(day + 1, -1)
            rows[week] = 0
            estimate, players = then.estimate(rows, days), int(ledger.players[week].sum())
            low, high = estimate.interval(_drift(self._past[:place], then.ledger, days))
            scored.append(
                PastProjection(
                    made_on=as_date(self._first_day + day),
                    cohort=as_date(self._first_day + week.start),
                    players=players,
                    projected=round(estimate.projected[0] / players, 6),
                    low=round(low[0] / players, 6),
                    high=round(high[0] / players, 6),
                    naive=round(max(_naive(then.ledger, days), estimate.observed[0] / players), 6),
                    actual=round(ledger.value[week, :days].sum() / players, 6),
                )
            )
        actual = sum(each.actual * each.players for each in scored)
        if actual <= 0:
            return Missing(
                unavailable=f"No past projection can be scored yet. That needs a week of players who are "
                f"{max(days, _SHORTER_AGES[-1])} days old, untouched by gaps in the feed, and who were two weeks old "
                f"after the game had {FEWEST_PAYERS} payers."
            )
        return ProjectionRecord(
            days=days,
            error=round(sum(abs(each.projected - each.actual) * each.players for each in scored) / actual, 4),
            naive_error=round(sum(abs(each.naive - each.actual) * each.players for each in scored) / actual, 4),
            covered=sum(each.low <= each.actual <= each.high for each in scored),
            projections=scored,
        )

    @cached_property
    def _possible(self) -> dict[int, int]:
        """Return the most days that a projection would have reached, for each weekly cut-off at which there would have
        been one.
        """
        ledger, first = self._ledger, self._ledger.first_payments
        first = first[~ledger.doubtful[ledger.cohort[first]]]
        cohort, paid_on = ledger.cohort[first], ledger.cohort[first] + ledger.age[first]
        reaches, oldest = {}, Ledger.OLDEST_PAYERS - 1
        for day in range(ledger.today % WEEK + _YOUNG, ledger.today, WEEK):
            if len(known := cohort[paid_on < day]) >= FEWEST_PAYERS:
                reaches[day] = 2 * (day - int(np.partition(known, oldest)[oldest]))
        return reaches

    def _can_score(self, day: int, days: int) -> bool:
        ledger, week = self._ledger, slice(day - _YOUNG, day - WEEK)
        is_over = week.stop - 1 + days <= ledger.today
        is_sound = not (ledger.blind[week.start : week.stop - 1 + days].any() or ledger.doubtful[week].any())
        return _YOUNG < days <= self._possible[day] and is_over and is_sound and bool(ledger.players[week].any())

    @cached_property
    def _age(self) -> int:
        """Return the age that was asked for or, if too few projections to it can be scored, a lower one."""
        ages = [self._days, *(age for age in _SHORTER_AGES if age < self._days)]
        ages = [age for age in ages if age > _YOUNG] or [_SHORTER_AGES[-1]]
        counts = {age: sum(self._can_score(day, age) for day in self._possible) for age in ages}
        return max(ages, key=lambda age: min(counts[age], _FEWEST_SCORED))

    @cached_property
    def _past(self) -> list[Projection]:
        """Return the fits at the latest cut-offs that can be scored, and at a few since, from the earliest on."""
        scored = [day for day in self._possible if self._can_score(day, self._age)][-_CUT_OFFS:]
        since = [day for day in self._possible if day > max(scored, default=0)][::-2][:4]
        ledgers = (self._ledger.at(day) for day in sorted({*scored, *since}))
        return [Projection(ledger, learn_curve(ledger)) for ledger in ledgers]


def _drift(past: Sequence[Projection], now: Ledger, days: int) -> float:
    """Estimate the drift from how far the past projections of weekly cohorts were off, as far as `now` can tell.

    Each error, in logs, is taken to follow Student's t, so that one whale does not widen every interval. A cohort is
    scored at several cut-offs, and those errors are alike, so together they count as one.
    """
    errors, spreads, weeks = [], [], []
    for then in past:
        cohorts = np.arange(then.ledger.today + 1)
        week = (now.today - 1 - cohorts) // WEEK
        end = np.clip(now.ages[cohorts], 1, min(days, max(then.curve.reach, 1)))
        blind_days = np.concatenate([[0], np.cumsum(now.blind)])
        is_sound = (blind_days[np.minimum(cohorts + end, now.today)] == blind_days[cohorts]) & ~now.doubtful[cohorts]
        rows = np.where(is_sound & (end > then.ledger.ages), week, -1)
        if not (rows >= 0).any():
            continue
        estimate, kept = then.estimate(rows, end), np.flatnonzero(rows >= 0)
        actual = np.bincount(rows[kept], now.cumulative[kept, end[kept] - 1]) - estimate.observed
        telling = np.flatnonzero((estimate.payers >= 5) & (estimate.remaining > 0))
        ratio = np.maximum(actual[telling] / estimate.remaining[telling], 0.05)
        errors.append(np.log(ratio) + estimate.spread[telling] ** 2 / 2)
        spreads.append(estimate.spread[telling])
        weeks.append(telling)
    belief = -2 * np.log1p((_DRIFTS / _USUAL_DRIFT) ** 2 / 3)
    if errors:
        error, spread, week = np.concatenate(errors), np.concatenate(spreads), np.concatenate(weeks)
        variance = (spread**2 + _DRIFTS[:, None] ** 2) * 0.8
        likelihood = -np.log(variance) / 2 - 5.5 * np.log1p(error**2 / variance / 10)
        belief = belief + likelihood @ (1 / np.bincount(week)[week])
    weights = np.exp(belief - belief.max())
    return float(weights @ _DRIFTS / weights.sum())


def _naive(ledger: Ledger, days: int) -> float:
    """Return the value per player of the latest four weeks to have reached an age, or else of the oldest week."""
    cohorts = np.flatnonzero((ledger.players > 0) & ~ledger.doubtful)
    grown = cohorts[ledger.ages[cohorts] >= days]
    chosen = grown[-4 * WEEK :] if len(grown) >= WEEK else cohorts[:WEEK]
    return float(ledger.value[chosen, :days].sum() / ledger.players[chosen].sum())
