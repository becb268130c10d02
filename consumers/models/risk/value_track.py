"""How totals of value at risk came true, and how much of the value that was lost each order of the list put on top."""

import numpy as np
from msgspec import Struct, field

from consumers.models.analytics.calendar import as_date
from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.risk.scores import FEWEST
from schemas.model import ValueDay, ValueRecord
from schemas.responses import Missing
from schemas.times import DAY

SORTS = ("value_at_risk", "value", "risk")
_DAYS = 90
_BINS, _LOWEST, _PER_UNIT = 400, -15.0, 10
"""The number of bins, their lower end and the bins per unit, for the log of an amount, or of the odds of a risk."""


class ValueTrack(Struct):
    """Sums over the moments of the track record."""

    at_risk: float = 0.0
    lost: float = 0.0
    losses: int = 0
    """The moments of players with a value that ended in churn."""
    days: dict[int, tuple[float, float]] = field(default_factory=dict)
    """The first two sums, for each of the latest days."""
    complete: int = 0
    """All moments before this time are in."""
    table: bytes = b""
    """(SORTS, moments or value lost, bin)."""

    def add(self, times: Ints, risks: Floats, values: Floats, churned: Bools) -> None:
        """Add scored moments, each with the player's risk and value, and whether they then churned."""
        if not self.table and not values.any():
            return
        at_risk, lost = risks * values, churned * values
        self.at_risk += float(at_risk.sum())
        self.lost += float(lost.sum())
        self.losses += int(np.count_nonzero(lost))
        days, places = np.unique(times // DAY, return_inverse=True)
        sums = np.bincount(places, at_risk).tolist(), np.bincount(places, lost).tolist()
        for day, new_at_risk, new_lost in zip(days.tolist(), *sums, strict=True):
            old_at_risk, old_lost = self.days.get(day, (0.0, 0.0))
            self.days[day] = old_at_risk + new_at_risk, old_lost + new_lost
        self.days = {day: pair for day, pair in sorted(self.days.items()) if day >= self.complete // DAY - _DAYS}
        logs = np.log(np.maximum([at_risk, values, risks / (1 - risks)], np.exp(_LOWEST)))
        bins = ((logs - _LOWEST) * _PER_UNIT).astype(int).clip(0, _BINS - 1)
        table = np.array([[np.bincount(each, None, _BINS), np.bincount(each, lost, _BINS)] for each in bins], "<f8")
        self.table = (table + self._table() if self.table else table).tobytes()

    def report(self, churn_after: int) -> ValueRecord | Missing:
        """Summarise the record, or say what it still needs."""
        if self.losses < FEWEST or self.lost <= 0:
            return Missing(
                unavailable=f"The record of value at risk needs {FEWEST} scored moments of players who had a value and "
                f"then churned; there have been {self.losses}."
            )
        caught = {}
        for sort, (moments, lost) in zip(SORTS, self._table()[:, :, ::-1], strict=True):
            top = np.interp(moments.sum() / 10, np.append(0, moments.cumsum()), np.append(0, lost.cumsum()))
            caught[sort] = round(top / self.lost, 4)
        # An active player has a moment every seventh of churn_after, so this turns a day's sum into its mean total.
        scale = churn_after / 7 / DAY
        days = [
            ValueDay(day=as_date(day), at_risk=round(scale * at_risk, 2), lost=round(scale * lost, 2))
            for day, (at_risk, lost) in self.days.items()
            if (day + 1) * DAY <= self.complete
        ]
        ratio = round(self.at_risk / self.lost, 4)
        return ValueRecord(losses=self.losses, at_risk_over_lost=ratio, lost_in_top_tenth=caught, days=days[1:])

    def _table(self) -> Floats:
        return np.frombuffer(self.table, "<f8").reshape(len(SORTS), 2, _BINS)
