"""Reads an A/B test, or a succession of versions: each group against a baseline, on every measure.

People look at a test every day, so its intervals are confidence sequences until a planned end makes a measure final.
All looks, measures and groups of a property share one 5% chance of a false verdict.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from consumers.models.analytics.calendar import WEEK, Calendar, as_day
from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.experiments import arms, sentences
from consumers.models.experiments.exposure import Exposed, Measure, Windows, covariates_of, measures_of
from consumers.models.experiments.statistics import Z95, Difference, Outcomes, fixed_threshold, sequential_threshold
from schemas.analytics import Verdict
from schemas.comparisons import ComparisonProblem, GroupComparison, GroupSummary
from schemas.experiment import RETENTION_MEASURES, ExperimentPlan
from schemas.game import Game
from schemas.times import DAY

ALPHA = 0.05
_INTERIM_ALPHA = 0.01
"""What all the looks before a planned end share. The final look has the rest."""
_PRIMARY_SHARE = 0.75
_FEWEST_POINTS_APART = 0.05
_IMBALANCE_ALPHA = 0.001
_SAME_FOLLOW_UP = 3.0
"""Two groups began on the same days if their mean days of exposure are within this many standard errors."""
_SAME_WEEKS = 0.8


def read_out(
    by: str, values: Sequence[str], players: Exposed, game: Game, calendar: Calendar, asked: str | None = None
) -> tuple[list[GroupComparison], list[GroupSummary]]:
    """Compare the groups of one property. `asked` is a baseline, which is ignored if no player has it."""
    plan = game.experiments.get(by, ExperimentPlan())
    in_time = players.day <= (as_day(plan.ends) if plan.ends else calendar.today)
    if not in_time.any():
        if not (plan.ends and len(players)):
            return [], []
        return [], [_nobody_in_time(by, values[int(players.code[0])], plan)]
    too_late = int(np.sum(~in_time)) if plan.ends else 0
    return _Readout(by, values, players.take(in_time), game, calendar, asked).read(too_late)


def _nobody_in_time(by: str, value: str, plan: ExperimentPlan) -> GroupSummary:
    message = f"No player had a value of {by} by {plan.ends}, so there is nothing to compare. Check its `ends`."
    return GroupSummary(by=by, value=value, baseline=value, players=0, verdict="unclear", message=message)


def alpha_shares(measures: Sequence[Measure], primary: str | None) -> list[float]:
    """Divide the chance of a false verdict among the measures. All activations together count as one."""
    activations = sum(each.is_activation and each.name != primary for each in measures)
    weights = [0 if each.name == primary else 1 / activations if each.is_activation else 1 for each in measures]
    rest = 1 - _PRIMARY_SHARE if primary else 1
    return [rest * weight / sum(weights) or _PRIMARY_SHARE for weight in weights]


class _Readout:
    """One property's players, in numbered groups. The groups are in natural order, with the rare values last."""

    def __init__(
        self, by: str, values: Sequence[str], players: Exposed, game: Game, calendar: Calendar, asked: str | None
    ) -> None:
        self.by, self.players, self.game, self.calendar = by, players, game, calendar
        self.plan = plan = game.experiments.get(by, ExperimentPlan())
        self.is_checked = bool(plan.weights) or arms.is_named_like_arms(by, values)
        self.is_version = arms.are_versions(by, values, game)

        wanted = filter(None, [asked, plan.control, *plan.weights])
        shown = arms.shown_values(values, players.code, players.day, wanted, versions=self.is_version)
        self.has_rest = len(shown) < len(np.unique(players.code))
        # A value that is itself spelled "other" joins the rare ones.
        named = sorted(shown - {arms.OTHER} if self.has_rest else shown, key=arms.natural_order)
        self.names = named + [arms.OTHER] * self.has_rest
        places = {name: place for place, name in enumerate(named)}
        self.groups = np.array([places.get(value, len(named)) for value in values])[players.code]
        self.sizes = self._count(np.ones(len(players), bool))

        chosen = (each for each in (asked, plan.control, arms.named_control(named)) if each in self.names)
        if (name := next(chosen, None)) is not None:
            self.baseline = self.names.index(name)
        else:
            self.baseline = arms.first_established(self.groups, players.day, len(named))
        self.others = [group for group in range(len(self.names)) if group != self.baseline]

        self.split = None
        if self.is_checked and (plan.weights or not self.has_rest):
            is_closed = plan.ends is not None and as_day(plan.ends) < calendar.today
            self.split = arms.check_split(dict(zip(self.names, self.sizes, strict=True)), plan, is_closed=is_closed)
        self.problem: ComparisonProblem | None = "sample_ratio" if self.split and not self.split.is_sound else None
        self.established = self._count(players.established)
        self.never_seen = self._count(~players.seen)
        self.spoiled = np.zeros(len(players), bool)
        """The players whom a gap keeps out of some measure. Reading the measures fills it in."""

    def read(self, too_late: int) -> tuple[list[GroupComparison], list[GroupSummary]]:
        rows: dict[int, list[GroupComparison]] = {group: [] for group in self.others}
        if self.others:
            measures = measures_of(self.players, self.game, Windows.of(self.game, self.plan))
            covariates = covariates_of(self.players, math.ceil(self.game.churn_after / DAY), self.calendar.today)
            for measure, share in zip(measures, alpha_shares(measures, self.plan.primary), strict=True):
                for group, row in self._read_measure(measure, covariates, share / len(self.others)).items():
                    rows[group].append(row)
        summaries = [self._summary(self.baseline, [], self._property_notes(too_late))]
        summaries += [self._summary(group, rows[group], []) for group in self.others]
        return [row for own in rows.values() for row in own], summaries

    def _read_measure(self, measure: Measure, covariates: Floats | None, share: float) -> dict[int, GroupComparison]:
        days, today = self.players.day, self.calendar.today
        is_over = days + measure.days[-1] < today
        touched = np.isin(days, [gap - after for gap in self.calendar.gaps for after in measure.days])
        usable = measure.eligible & ~touched
        # Waiting weeks for a window to close would hide a test's first payments. Players whose window is still open can
        # be counted if both groups have had the same time to pay, as they have in a random split.
        takes_open = measure.name == "conversion" and not is_over.all() and self._began_together
        counted = usable & (is_over | takes_open)
        self.spoiled |= measure.eligible & touched & (is_over | takes_open)

        values, groups = measure.outcomes[counted], self.groups[counted]
        known = None if covariates is None else covariates[counted]
        outcomes = Outcomes(values, groups, known, is_rate=measure.is_rate)
        by_day = _DailyMeans(outcomes.adjusted, groups, days[counted], len(self.names))
        enrolled, unfinished = self._count(usable), self._count(counted & ~is_over)
        final = self.plan.ends is not None and as_day(self.plan.ends) + measure.days[-1] < today

        rows, base = {}, outcomes.arm(self.baseline)
        for group in self.others:
            own = outcomes.arm(group)
            row = GroupComparison(
                by=self.by,
                value=self.names[group],
                baseline=self.names[self.baseline],
                measure=measure.name,
                players=own.players if own else 0,
                mean=round(own.mean, 6) if own else None,
                difference=None,
                low=None,
                high=None,
                verdict="unclear",
                baseline_players=base.players if base else 0,
                baseline_mean=round(base.mean, 6) if base else None,
                final=final,
                problem=self.problem,
                days=None if measure.name in RETENTION_MEASURES else len(measure.days),
                unfinished=unfinished[group],
            )
            if own and base:
                found = outcomes.difference(group, self.baseline)
                found = replace(found, extra_variance=by_day.extra_variance(group, self.baseline))
                row = self._judged(row, found, group, share, enrolled[group] + enrolled[self.baseline])
            rows[group] = row
        return rows

    def _judged(
        self, row: GroupComparison, found: Difference, group: int, share: float, enrolled: int
    ) -> GroupComparison:
        """Add the difference to a row and, if the data can support them, its interval and its verdict."""
        row = row.model_copy(update={"difference": round(found.value, 6)})
        varies = found.arm.observed_variance or found.baseline.observed_variance or found.value
        enough = min(row.players, row.baseline_players) >= sentences.FEWEST_PLAYERS and varies and found.has_interval
        if not enough or row.problem or self._has_other_players(group):
            return row
        # Lost first visits cannot change who came back, but they take sessions, payments and activations with them.
        if row.measure not in RETENTION_MEASURES and self._lost_visits(group) * found.value < 0:
            return row

        has_end = self.plan.ends is not None
        last_alpha = share * (ALPHA - _INTERIM_ALPHA if has_end else ALPHA)
        if row.final:
            threshold = fixed_threshold(last_alpha)
        else:
            alpha = share * _INTERIM_ALPHA if has_end else last_alpha
            threshold = sequential_threshold(row.players, row.baseline_players, alpha)
        low, high = found.interval(Z95 if row.final else threshold)
        verdict, more = found.verdict(threshold), None
        # In a random split, the days of exposure even out as players arrive. Between versions they never do.
        growing = replace(found, extra_variance=0.0) if self._began_together else found
        if verdict == "unclear" and (growth := growing.growth_needed(last_alpha, sequential=not has_end)):
            more = sentences.rounded_up(growth * (row.players + row.baseline_players) - enrolled)
        return row.model_copy(
            update={
                "low": round(low, 6),
                "high": round(high, 6),
                "verdict": verdict,
                "narrowed_by": round(found.narrowed_by, 3),
                "more_players": more,
            }
        )

    def _summary(self, group: int, rows: list[GroupComparison], notes: list[str]) -> GroupSummary:
        name, baseline = self.names[group], self.names[self.baseline]
        members = self.groups == group
        switched = 0 if self.is_version else int(np.sum(self.players.switched & members))
        left_out = int(np.sum(self.spoiled & members))

        verdict: Verdict = "unclear"
        if group == self.baseline:
            finding = sentences.about_baseline(self.by, name, is_alone=not self.others)
        elif self.split and self.problem:
            finding = sentences.about_split(self.by, name, baseline, self.split, is_planned=bool(self.plan.weights))
        elif self._has_other_players(group):
            shares = (self.established[each] / self.sizes[each] for each in (group, self.baseline))
            finding = sentences.about_other_players(self.by, name, baseline, *shares)
        elif all(row.low is None for row in rows) and rows[0].players < sentences.FEWEST_PLAYERS <= left_out:
            finding = sentences.about_gap(self.by, name, baseline)
        else:
            verdict, finding = sentences.judge(rows, self.plan)
            if any(row.verdict != "unclear" for row in rows) and self._shared_weeks(group) < _SAME_WEEKS:
                finding += " They began in different weeks, so whatever else changed may be the cause."

        notes = [*sentences.about_players(self.by, self.never_seen[group], switched, left_out), *notes]
        if group != self.baseline and (side := self._lost_visits(group)):
            notes.append(sentences.about_lost_visits(name if side > 0 else baseline))
        return GroupSummary(
            by=self.by,
            value=name,
            baseline=baseline,
            players=self.sizes[group],
            verdict=verdict,
            message=" ".join([finding, *notes]),
            problem=self.problem,
            notes=notes,
            never_seen=self.never_seen[group],
            switched=switched,
            left_out_by_gaps=left_out,
        )

    def _property_notes(self, too_late: int) -> list[str]:
        undated = 0 if self.plan.starts or self.is_version else int(self.players.undated.sum())
        is_unchecked = self.by in self.game.experiments and not (self.is_checked or self.is_version)
        notes = sentences.about_plan(self.by, self.plan, self.names, too_late, undated, is_unchecked=is_unchecked)
        if self.split and not self.plan.weights and self.split.is_plainly_uneven:
            notes.append(sentences.about_assumed_split(self.by, self.split))
        return notes

    def _count(self, chosen: Bools) -> list[int]:
        counts: list[int] = np.bincount(self.groups[chosen], minlength=len(self.names)).tolist()
        return counts

    def _imbalance(self, counts: list[int], group: int) -> float:
        """Return by how much a share of the group exceeds that of the baseline, or 0 if chance could explain it."""
        sizes = self.sizes[group], self.sizes[self.baseline]
        apart = counts[group] / sizes[0] - counts[self.baseline] / sizes[1]
        pooled = (counts[group] + counts[self.baseline]) / sum(sizes)
        error = math.sqrt(pooled * (1 - pooled) * (1 / sizes[0] + 1 / sizes[1]))
        return apart if abs(apart) > error * sequential_threshold(*sizes, _IMBALANCE_ALPHA, narrowest_at=100) else 0

    def _has_other_players(self, group: int) -> bool:
        """Say whether one of the two groups has many more players who had already come back when they were exposed."""
        return abs(self._imbalance(self.established, group)) > _FEWEST_POINTS_APART

    def _lost_visits(self, group: int) -> float:
        """Return by how much the share that was never seen exceeds the baseline's, or 0 if it could be chance."""
        return self._imbalance(self.never_seen, group)

    @cached_property
    def _began_together(self) -> bool:
        """Say whether every group was exposed on the same days as the baseline, on average."""
        days = self.players.day - self.players.day.min()
        means = np.bincount(self.groups, days) / self.sizes
        errors = days.std() * np.sqrt(1 / np.array(self.sizes) + 1 / self.sizes[self.baseline])
        return bool(np.all(np.abs(means - means[self.baseline]) <= _SAME_FOLLOW_UP * errors))

    def _shared_weeks(self, group: int) -> float:
        """Return the share that the two groups' distributions of weeks of exposure have in common."""
        weeks = self.players.day // WEEK - self.players.day.min() // WEEK
        shares = [
            np.bincount(weeks[self.groups == each], minlength=weeks.max() + 1) / self.sizes[each]
            for each in (group, self.baseline)
        ]
        return float(np.minimum(*shares).sum())


class _DailyMeans:
    """How much the days of exposure differ, through a weekend, an advert, or veterans who look new as history begins.

    A difference's variance gains τ² · Σ (w₁ − w₂)², where τ² is the variance between days and w is the share of a
    group that was exposed on each. What a random split would give that sum is taken off it. So a test loses nothing,
    and a harmless version is not blamed for the days on which it was out.
    """

    def __init__(self, outcomes: Floats, groups: Ints, days: Ints, count: int) -> None:
        first, span = (int(days.min()), int(np.ptp(days)) + 1) if len(days) else (0, 1)
        cells = groups * span + days - first
        self._players = np.bincount(cells, minlength=count * span).reshape(count, span)
        self._totals = np.bincount(cells, outcomes, count * span).reshape(count, span)
        self._squares = np.bincount(groups, outcomes**2, count)

    def extra_variance(self, group: int, baseline: int) -> float:
        one, other = self._players[group], self._players[baseline]
        both = (one + other) / (one.sum() + other.sum())
        by_chance = (1 / one.sum() + 1 / other.sum()) * (1 - both @ both)
        unshared = np.sum((one / one.sum() - other / other.sum()) ** 2) - by_chance
        return float(max(unshared, 0) * self._between_days(group, baseline))

    def _between_days(self, *groups: int) -> float:
        """Return τ², by the method of moments, from within each group."""
        excess = weight = 0.0
        for group in groups:
            used = self._players[group] > 0
            players, totals = self._players[group, used], self._totals[group, used]
            size = players.sum()
            mean = totals.sum() / size
            variance = max(self._squares[group] / size - mean**2, 0)
            excess += players @ (totals / players - mean) ** 2 - (len(players) - 1) * variance
            weight += size - players @ players / size
        return max(excess, 0) / weight if weight else 0
