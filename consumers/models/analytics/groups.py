"""Compares players by the first value that they had of a property.

People look at a comparison every day, so its intervals are confidence sequences, narrowest with about 1,000 players in
the smaller group. α is 5%, shared among the property's values and measures. The standard error is the larger of the
pooled and the unpooled one: each is too small on one side when a small group has few returns.

First days differ too: a weekend, an advert, or the start of a history, when veterans look new. So se² gains
τ² · Σ (w₁ − w₂)², where τ² is the variance between first days and w is the share of a group that began on each. That is
next to nothing for a random split, and keeps a harmless version from being blamed for the days on which it was out.
"""

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from consumers.models.analytics.calendar import WEEK, Calendar
from consumers.models.confidence_sequence import standard_errors
from consumers.players.valuation import MILLION
from schemas.analytics import Verdict
from schemas.comparisons import GroupComparison, GroupSummary, Measure

ALPHA = 0.05
FEWEST_PLAYERS = 30
_NARROWEST_AT = 1_000
_LATE_SHARES_APART = 0.05
_SAME_WEEKS = 0.8
_RETENTION: dict[Measure, int] = {"d1": 1, "d7": 7, "d30": 30}


class GroupCohort(NamedTuple):
    """The players of one group who began on one day."""

    players: int
    late: int = 0
    """Those who got the group's value only on a later day."""
    d1: int = 0
    d7: int = 0
    d30: int = 0
    millionths: float = 0
    """The sum of their values over the first `value.window`."""
    squares: float = 0
    """The sum of the squares of those values."""


Group = Mapping[int, GroupCohort]
"""A group's cohorts, keyed by the day on which their players first played."""


class Outcomes(NamedTuple):
    size: int
    total: float
    squares: float

    @property
    def mean(self) -> float:
        return self.total / self.size

    @property
    def variance(self) -> float:
        return max(self.squares / self.size - self.mean**2, 0)


_NOBODY = Outcomes(0, 0, 0)
DailyOutcomes = Mapping[int, Outcomes]
"""The outcomes of each cohort, keyed by the day on which its players first played."""


def margin(ones: DailyOutcomes, others: DailyOutcomes, alpha: float) -> float | None:
    """Half the width of the interval of the difference in means. None where the samples cannot support one."""
    one, other = _pooled(ones.values()), _pooled(others.values())
    both = _pooled([one, other])
    if min(one.size, other.size) < FEWEST_PLAYERS or not both.variance:
        return None
    t = 1 / (1 / one.size + 1 / other.size)
    variance = max(both.variance / t, one.variance / one.size + other.variance / other.size)
    unshared = sum(
        (ones.get(day, _NOBODY).size / one.size - others.get(day, _NOBODY).size / other.size) ** 2
        for day in sorted({*ones, *others})
    )
    variance += unshared * _between_days(ones.values(), others.values())
    return math.sqrt(variance) * standard_errors(t, alpha, _NARROWEST_AT)


def compare_groups(
    by: str, groups: Mapping[str, Group], baseline: str, calendar: Calendar, value_days: int
) -> tuple[list[GroupComparison], list[GroupSummary]]:
    """Each group against the baseline, in the order given. `value_days` is 0 in a game without `[value]`."""
    measures: list[Measure] = [*_RETENTION, "value"] if value_days else [*_RETENTION]
    alpha = ALPHA / max(len(groups) - 1, 1) / len(measures)
    base = groups[baseline]
    references = {measure: _samples(base, measure, calendar, value_days) for measure in measures}
    alone = "" if len(groups) > 1 else f" No player has another first {by} yet, so there is nothing to compare."
    message = f"{by} {baseline} is the baseline.{alone}"
    comparisons: list[GroupComparison] = []
    summaries = [
        GroupSummary(by=by, value=baseline, baseline=baseline, players=size(base), verdict="unclear", message=message)
    ]
    for value, rows in groups.items():
        if value == baseline:
            continue
        late = _late_share(rows), _late_share(base)
        fair = abs(late[0] - late[1]) <= _LATE_SHARES_APART
        own = [
            _compare(by, value, baseline, measure, _samples(rows, measure, calendar, value_days), bases, alpha, fair)
            for measure, bases in references.items()
        ]
        verdict, message = _judge(own, value_days)
        if not fair:
            message = (
                f"{by} {value} cannot be compared with {baseline}: {late[0]:.0%} and {late[1]:.0%} of their players "
                f"got it only after their first day, so had come back already. Send {by} with a player's first event."
            )
        elif verdict != "unclear" and _overlap(rows, base) < _SAME_WEEKS:
            message += " They began in different weeks, so whatever else changed may be the cause."
        comparisons += own
        summaries.append(
            GroupSummary(by=by, value=value, baseline=baseline, players=size(rows), verdict=verdict, message=message)
        )
    return comparisons, summaries


def size(rows: Group) -> int:
    return sum(row.players for row in rows.values())


def _late_share(rows: Group) -> float:
    return sum(row.late for row in rows.values()) / size(rows)


def _pooled(samples: Collection[Outcomes]) -> Outcomes:
    return Outcomes(*map(sum, zip(_NOBODY, *samples, strict=True)))


def _between_days(*groups: Collection[Outcomes]) -> float:
    """τ², by the method of moments, from within each group."""
    excess = weight = 0.0
    for days in groups:
        whole = _pooled(days)
        excess += sum(day.size * (day.mean - whole.mean) ** 2 for day in days) - (len(days) - 1) * whole.variance
        weight += whole.size - sum(day.size**2 for day in days) / whole.size
    return max(excess, 0) / weight if weight else 0


def _samples(rows: Group, measure: Measure, calendar: Calendar, value_days: int) -> DailyOutcomes:
    """The cohorts for which every day that the measure rests on is over, and in no gap."""
    days = range(value_days) if measure == "value" else (0, _RETENTION[measure])
    spoiled = {gap - after for gap in calendar.gaps for after in days}
    known = (
        (day, row)
        for day, row in sorted(rows.items())
        if row.players > 0 and day + days[-1] < calendar.today and day not in spoiled
    )
    if measure == "value":
        return {day: Outcomes(row.players, row.millionths / MILLION, row.squares / MILLION**2) for day, row in known}
    return {day: Outcomes(row.players, getattr(row, measure), getattr(row, measure)) for day, row in known}


def _compare(
    by: str,
    value: str,
    baseline: str,
    measure: Measure,
    owns: DailyOutcomes,
    bases: DailyOutcomes,
    alpha: float,
    fair: bool,
) -> GroupComparison:
    own, base = _pooled(owns.values()), _pooled(bases.values())
    difference = own.mean - base.mean if own.size and base.size else None
    low = high = None
    verdict: Verdict = "unclear"
    if fair and difference is not None and (half := margin(owns, bases, alpha)):
        low, high = round(difference - half, 6), round(difference + half, 6)
        verdict = "better" if low > 0 else "worse" if high < 0 else "unclear"
    return GroupComparison(
        by=by,
        value=value,
        baseline=baseline,
        measure=measure,
        players=own.size,
        mean=round(own.mean, 6) if own.size else None,
        difference=None if difference is None else round(difference, 6),
        low=low,
        high=high,
        verdict=verdict,
        baseline_players=base.size,
        baseline_mean=round(base.mean, 6) if base.size else None,
    )


def _judge(comparisons: list[GroupComparison], value_days: int) -> tuple[Verdict, str]:
    first = comparisons[0]
    name, baseline = f"{first.by} {first.value}", first.baseline
    clear = [each for each in comparisons if each.verdict != "unclear"]
    figures = ", and ".join(_figures(each, value_days) for each in clear[:2])
    if len({each.verdict for each in clear}) > 1:
        opposed = {each.verdict: each for each in reversed(clear)}.values()
        figures = ", but ".join(_figures(each, value_days) for each in opposed)
        return "unclear", f"{name} is better than {baseline} in one way and worse in another: {figures}."
    if clear:
        return clear[0].verdict, f"{name} is {clear[0].verdict} than {baseline}: {figures}."
    if first.low is None or first.high is None:
        return "unclear", (
            f"It is too early to compare {name} with {baseline}: each needs {FEWEST_PLAYERS} players whose second day "
            "is over, and some must have come back."
        )
    return "unclear", (
        f"{name} is not clearly different from {baseline}: its D1 may be anywhere from {-100 * first.low:.1f} points "
        f"lower to {100 * first.high:.1f} higher."
    )


def _figures(found: GroupComparison, value_days: int) -> str:
    if found.measure == "value":
        return f"value in the first {value_days} days is {found.mean:,.2f} against {found.baseline_mean:,.2f}"
    return f"{found.measure.upper()} is {found.mean:.1%} against {found.baseline_mean:.1%}"


def _overlap(one: Group, other: Group) -> float:
    """The share that the two groups' distributions of first weeks have in common."""
    weeks: dict[int, list[float]] = {}
    for side, rows in enumerate((one, other)):
        players = size(rows)
        for day, row in rows.items():
            weeks.setdefault(day // WEEK, [0, 0])[side] += row.players / players
    return sum(map(min, weeks.values()))
