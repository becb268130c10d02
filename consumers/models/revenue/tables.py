"""Turns one group's ledger, projection and spend into the rows that analysts see."""

from dataclasses import dataclass
from datetime import date, timedelta
from typing import Literal

import numpy as np

from consumers.models.analytics.calendar import as_date
from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.revenue.ledger import Ledger
from consumers.models.revenue.projection import Projection
from schemas.limits import COHORT_DAYS
from schemas.revenue import CohortValue, GroupValue, Payback, ReturnOnSpend, ValueByAge

_CURVE_POINTS = 16


@dataclass(frozen=True)
class GroupTables:
    """Each array is (C,), with an element for each of the ledger's daily cohorts."""

    split: str | None
    ledger: Ledger
    first_day: int
    """The first cohort's day, since 1970."""
    days: int
    asked: Bools
    """The cohorts of the period that was asked for."""
    veterans: Bools
    projection: Projection | None
    """None if the group has too few payers."""
    drift: float
    costs: Floats

    def cohorts(self, by: Literal["day", "week", "month"]) -> list[CohortValue]:
        """Return a row for the players who began in each day, week or month."""
        ledger, days = self.ledger, self.days
        shown = np.flatnonzero(self.asked & ((ledger.players > 0) | (self.costs != 0)))
        starts = np.array([_start(as_date(self.first_day + day), by).toordinal() for day in shown.tolist()], np.int64)
        periods, firsts, places = np.unique(starts, return_index=True, return_inverse=True)
        rows = np.full(len(ledger.players), -1)
        rows[shown] = places
        projected = self._projected(rows, days)
        payers = ledger.payers(days)
        is_touched = ledger.hidden[:, :days].any(axis=1) | (ledger.doubtful & ~self.veterans)
        paid_for = self._paid_for()
        found = []
        for row, (start, members) in enumerate(zip(periods.tolist(), np.split(shown, firsts[1:]), strict=False)):
            players, observed = int(ledger.players[members].sum()), float(ledger.cumulative[members, days - 1].sum())
            has_veterans, age = bool(self.veterans[members].any()), int(ledger.today - members[-1])
            value, low, high = (None,) * 3 if projected is None or has_veterans else projected[:, row].tolist()
            spend = round(float(self.costs[members].sum()), 6) if paid_for[members].any() else None
            # Where the table of spend covers a part of a week, only that part's revenue is set against it.
            bought = members[paid_for[members] & (not has_veterans)]
            found.append(
                CohortValue(
                    cohort=date.fromordinal(start),
                    players=players,
                    payers=int(payers[members].sum()),
                    observed=_ratio(observed, players),
                    projected=_ratio(value, players),
                    low=_ratio(low, players),
                    high=_ratio(high, players),
                    spend=spend,
                    roas=_ratio(self._revenue(bought), spend) if len(bought) else None,
                    payback_day=self._payback_day(bought, spend) if len(bought) else None,
                    age=age,
                    gap=bool(is_touched[members].any()),
                    veterans=has_veterans,
                    split=self.split,
                )
            )
        return found

    def total(self, needs: str | None) -> GroupValue | None:
        """Return the value of all the asked cohorts together, or None if they have no player."""
        members = self.asked & ~self.veterans
        if not (players := int(self.ledger.players[members].sum())):
            return None
        curve = self._curve(members, self.days)
        return GroupValue(
            split=self.split,
            players=players,
            payers=int(self.ledger.payers(self.days)[members].sum()),
            **curve[-1].model_dump(exclude={"day"}),
            needs=needs,
            curve=curve,
        )

    def return_on_spend(self) -> ReturnOnSpend | None:
        """Compare spend with the revenue of those who began between its first day and its last."""
        members = self._paid_for() & ~self.veterans
        cohorts, spend = np.flatnonzero(members), float(self.costs[members].sum())
        if spend <= 0:
            return None
        players = int(self.ledger.players[members].sum())
        observed = float(self.ledger.cumulative[members, self.days - 1].sum())
        projected = self._projected(np.where(members, 0, -1), self.days)
        known = [observed] * 3 if self.ledger.ages[cohorts[-1]] >= self.days else [None] * 3
        value, low, high = known if projected is None else projected[:, 0].tolist()
        payback_day = self._payback_day(cohorts, spend)
        return ReturnOnSpend(
            split=self.split,
            since=as_date(self.first_day + int(cohorts[0])),
            until=as_date(self.first_day + int(cohorts[-1])),
            days=self.days,
            players=players,
            spend=round(spend, 2),
            cost_per_player=_ratio(spend, players),
            observed_roas=round(observed / spend, 6),
            roas=_ratio(value, spend),
            roas_low=_ratio(low, spend),
            roas_high=_ratio(high, spend),
            payback_day=payback_day,
            verdict=_verdict(spend, observed, low, high),
            curve=self._curve(members, max(self.days, payback_day or 0)) if players else [],
        )

    def _paid_for(self) -> Bools:
        """Mark the cohorts from the first day of spend to the last. Spend on other days is unknown, and not zero."""
        has_cost = self.costs != 0
        return np.logical_or.accumulate(has_cost) & np.logical_or.accumulate(has_cost[::-1])[::-1]

    def _revenue(self, cohorts: Ints) -> float | None:
        """Return what these cohorts will have paid by `days`, if that is known or can be projected."""
        if self.projection and self.days <= self.projection.curve.reach:
            return float(self.projection.cumulative[cohorts, self.days - 1].sum())
        is_over = self.ledger.ages[cohorts[-1]] >= self.days
        return float(self.ledger.cumulative[cohorts, self.days - 1].sum()) if is_over else None

    def _projected(self, rows: Ints, days: int) -> Floats | None:
        """Return each row's projected revenue and its interval, unless that would reach too far.

        The shape is (3, rows).
        """
        if not self.projection or days > self.projection.curve.reach:
            return None
        estimate = self.projection.estimate(rows, days)
        return np.stack([estimate.projected, *estimate.interval(self.drift)])

    def _payback_day(self, cohorts: Ints, spend: float | None) -> int | None:
        if not spend or spend < 0:
            return None
        if self.projection:
            revenue = self.projection.cumulative[cohorts, : self.projection.curve.reach]
        else:
            revenue = self.ledger.cumulative[cohorts, : min(self.ledger.ages[cohorts[-1]], COHORT_DAYS)]
        covering = np.flatnonzero(revenue.sum(axis=0) >= spend - 1e-9)
        return int(covering[0]) + 1 if len(covering) else None

    def _curve(self, members: Bools, days: int) -> list[ValueByAge]:
        players, rows = int(self.ledger.players[members].sum()), np.where(members, 0, -1)
        reach = min(self.projection.curve.reach if self.projection else 0, days)
        ages = {*np.geomspace(1, days, _CURVE_POINTS).round(), *np.linspace(1, days, _CURVE_POINTS).round()}
        curve = []
        for day in sorted(map(int, ages | {self.days, reach or 1})):
            projected = self._projected(rows, day)
            value, low, high = (None,) * 3 if projected is None else (projected[:, 0] / players).round(6).tolist()
            observed = round(float(self.ledger.cumulative[members, day - 1].sum()) / players, 6)
            curve.append(ValueByAge(day=day, observed=observed, projected=value, low=low, high=high))
        return curve


def _start(day: date, by: Literal["day", "week", "month"]) -> date:
    return {"day": day, "week": day - timedelta(day.weekday()), "month": day.replace(day=1)}[by]


def _ratio(amount: float | None, whole: float | None) -> float | None:
    return round(amount / whole, 6) if amount is not None and whole and whole > 0 else None


def _verdict(spend: float, observed: float, low: float | None, high: float | None) -> Payback | None:
    if observed >= spend:
        return "paid_back"
    if low is None or high is None:
        return None
    return "likely" if low >= spend else "unlikely" if high < spend else "unclear"
