"""What became of the members of a campaign or a trigger, in columns, and the comparisons that its results rest on."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.experiments.statistics import Difference, Outcomes, fixed_threshold, sequential_threshold
from consumers.models.experiments.subgroups import Traits, breakdowns, describe_breakdowns
from schemas.analytics import Verdict
from schemas.campaign import Breakdown, GroupResult, Lift

_ALPHA = 0.05
_NARROWEST_AT = 200
"""A holdout of about this size is typical of a trigger, so its confidence sequence is made narrowest there."""


class MemberOutcome(Struct, gc=False):
    """What became of one member. Ids that have been linked are one member."""

    treated: bool
    risk: float | None
    sessions: int
    segments: dict[str, str]
    """These three are as at entry."""
    returned: bool
    value: float | None
    """What the member paid in the window. It is None in a game without `[value]`."""
    unseen: float = 0.0
    """The share of their window that gaps in the feed covered."""
    variant: str | None = None
    value_before: float | None = None
    """Their recent value at entry."""
    silent_days: float | None = None
    """The time from their last play to their entry."""
    expected_value: float | None = None
    """The revenue that was predicted from them for the next 30 days, at the moment when they entered."""


def threshold(players: int, baseline: int, *, ongoing: bool, comparisons: int = 1) -> float:
    """Return the standard errors that make a finding. Chance gives one, in any of the comparisons, 5% of the time.

    An `ongoing` result is read again as players enter, and sooner or later chance takes a 95% interval off 0. Its
    threshold holds over all looks together.
    """
    alpha = _ALPHA / comparisons
    return sequential_threshold(players, baseline, alpha, _NARROWEST_AT) if ongoing else fixed_threshold(alpha)


class Finding(NamedTuple):
    """A difference, and the threshold by which it is judged."""

    difference: Difference
    threshold: float

    @property
    def lift(self) -> Lift:
        """Return the difference with its 95% interval, rounded for an answer."""
        digits = 4 if self.difference.is_rate else 6
        low, high = self.difference.interval()
        return Lift(value=round(self.difference.value, digits), low=round(low, digits), high=round(high, digits))

    @property
    def verdict(self) -> Verdict:
        """Return `better`, `worse` or `unclear`, at this finding's threshold."""
        return self.difference.verdict(self.threshold)

    @property
    def alpha(self) -> float:
        """Return the chance of passing the threshold at this one look, if there is no difference."""
        return 2 * NormalDist().cdf(-self.threshold)

    def __str__(self) -> str:
        found = self.lift
        if self.difference.is_rate:
            points, low, high = (100 * each for each in (found.value, found.low, found.high))
            return f"{points:+z.1f} points (95% interval {low:+z.1f} to {high:+z.1f})"
        return f"{found.value:+z,.2f} (95% interval {found.low:+z,.2f} to {found.high:+z,.2f})"


class MemberColumns:
    """One array for each field of `MemberOutcome`, with NaN for what is not known."""

    def __init__(self, outcomes: Sequence[MemberOutcome]) -> None:
        def numbers(field: str) -> Floats:
            return np.array([getattr(each, field) for each in outcomes], float)

        self.treated: Bools = numbers("treated").astype(bool)
        self.returned: Bools = numbers("returned").astype(bool)
        self.values = numbers("value")
        self.unseen = round(float(numbers("unseen").mean()), 3) if outcomes else 0.0
        names = sorted({name for each in outcomes for name in each.segments})
        segments = {name: np.array([each.segments.get(name, "") for each in outcomes], object) for name in names}
        self.traits = Traits(numbers("risk"), numbers("sessions"), segments)

        spent = np.maximum(numbers("value_before"), 0)
        habits = [self.traits.risks, np.log1p(self.traits.sessions), np.log1p(np.maximum(numbers("silent_days"), 0))]
        self.return_covariates = np.column_stack([*habits, np.sign(spent)])
        # Only those who come back can spend, so recent value also enters times the chance of staying.
        likely_spent = spent * (1 - np.nan_to_num(self.traits.risks))
        self.value_covariates = np.column_stack([*habits, spent, likely_spent, numbers("expected_value")])


class Arms:
    """The members, divided into numbered arms. Differences are adjusted by what was known of each player at entry."""

    def __init__(self, members: MemberColumns, arms: Ints, *, ongoing: bool) -> None:
        self._members, self._arms, self._ongoing = members, arms, ongoing
        self._returns = Outcomes(members.returned, arms, members.return_covariates, is_rate=True)
        known = ~np.isnan(members.values)
        self._values = Outcomes(members.values[known], arms[known], members.value_covariates[known], is_rate=False)

    def summary(self, arm: int) -> GroupResult:
        """Return what was observed in one arm, with no adjustment."""
        returns, values = self._returns.arm(arm), self._values.arm(arm)
        return GroupResult(
            players=returns.players if returns else 0,
            returned=returns.nonzero if returns else 0,
            return_rate=round(returns.mean, 4) if returns else None,
            value_per_player=round(values.mean, 6) if values else None,
        )

    def returns(self, arm: int, baseline: int, comparisons: int = 1) -> Finding | None:
        """Compare two return rates. There is no finding if an arm is empty."""
        return self._finding(self._returns, arm, baseline, comparisons)

    def unadjusted_returns(self, arm: int, baseline: int) -> Finding | None:
        """Compare two arms' return rates without adjusting for what was known at entry."""
        return self._finding(Outcomes(self._members.returned, self._arms, is_rate=True), arm, baseline, 1)

    def values(self, arm: int, baseline: int, comparisons: int = 1) -> Finding | None:
        """Compare value per player. There is no finding either if too few players had any."""
        return self._finding(self._values, arm, baseline, comparisons)

    def for_whom(self, arm: int, baseline: int, alpha: float) -> tuple[list[Breakdown], str]:
        """Return how the difference in return rate varies between groups at entry, and that in a sentence."""
        both = np.isin(self._arms, (arm, baseline))
        in_arm = self._arms[both] == arm
        families = breakdowns(in_arm, self._returns.adjusted[both], self._members.traits.of(both), alpha)
        return families, describe_breakdowns(families, in_arm, self._members.returned[both], alpha)

    def _finding(self, outcomes: Outcomes, arm: int, baseline: int, comparisons: int) -> Finding | None:
        if outcomes.arm(arm) is None or outcomes.arm(baseline) is None:
            return None
        difference = outcomes.difference(arm, baseline)
        sizes = difference.arm.players, difference.baseline.players
        needed = threshold(*sizes, ongoing=self._ongoing, comparisons=comparisons)
        return Finding(difference, needed) if difference.has_interval else None
