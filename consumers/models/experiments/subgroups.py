"""For whom a treatment worked, among groups that were fixed at entry.

Some group always looks better than the rest, so a family's differences are shown only if Cochran's Q passes at its
share of α, and are then shrunk towards their mean by DerSimonian and Laird's estimate of their true spread.
"""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumers.models.arrays import Bools, Floats
from consumers.models.experiments.statistics import POWER, Z95
from schemas.campaign import Breakdown, SubgroupLift

FEWEST = 20
"""The treated players, and the held out, that a group needs."""

_FAMILIES = 3
"""Risk, sessions, and all segments together."""
_SEGMENT_VALUES = 8
_SMALL_FOR_GROUPS = 0.15

Subgroups = Mapping[str, Bools]


class Traits(NamedTuple):
    """What players are grouped by, as at entry. An unknown risk is NaN, and an unknown segment is empty."""

    risks: Floats
    sessions: Floats
    segments: Mapping[str, NDArray[np.object_]]

    def of(self, chosen: Bools) -> "Traits":
        segments = {name: texts[chosen] for name, texts in self.segments.items()}
        return Traits(self.risks[chosen], self.sessions[chosen], segments)


def breakdowns(treated: Bools, outcomes: Floats, traits: Traits, alpha: float) -> list[Breakdown]:
    """Return one for each family with two groups or more that are large enough. `outcomes` are adjusted returns."""
    risks, sessions, segments = traits
    level = alpha / _FAMILIES

    def large(groups: Subgroups) -> Subgroups:
        return {name: each for name, each in groups.items() if _is_large(each, treated)}

    by_sessions = {"1 session": sessions == 1, "2–3 sessions": np.isin(sessions, (2, 3)), "4+ sessions": sessions > 3}
    by_segment = {f"segment:{name}": large(_values(name, texts, treated)) for name, texts in segments.items()}
    by_segment = {by: groups for by, groups in by_segment.items() if len(groups) > 1}
    families = [
        ("risk", large(_thirds(risks)), level),
        ("sessions", large(by_sessions), level),
        *((by, groups, level / len(by_segment)) for by, groups in by_segment.items()),
    ]
    return [_compare(by, groups, level, treated, outcomes) for by, groups, level in families if len(groups) > 1]


def describe_breakdowns(families: list[Breakdown], treated: Bools, returned: Bools, alpha: float) -> str:
    """Say for whom it worked best, or how large a difference could have gone unseen."""
    if not families:
        return f"For whom it worked cannot be told: that takes groups with {FEWEST} treated and {FEWEST} held out each."
    sentences = []
    for family in (each for each in families if each.differs):
        best, worst = (pick(family.groups, key=lambda group: group.value) for pick in (max, min))
        sentences.append(
            f"The lift was highest for {best.name}, at {best.value * 100:+z.1f} points, and lowest for {worst.name}, "
            f"at {worst.value * 100:+z.1f}."
        )
    if sentences:
        return " ".join(sentences)
    missed = _detectable_difference(treated, returned, alpha)
    opening = "There are too few players to tell groups apart" if missed > _SMALL_FOR_GROUPS else "No group stood out"
    return f"{opening}: a difference in lift of under {min(missed, 1) * 100:.0f} points could well have been missed."


def _detectable_difference(treated: Bools, returned: Bools, alpha: float) -> float:
    """Return by how much the lift of one third must differ from the rest's to be found four times in five."""
    from scipy.special import chdtri, chndtrinc

    # The noncentrality at which a χ² with two degrees of freedom passes its critical value with that chance.
    needed = chndtrinc(chdtri(2, alpha / _FAMILIES), 2, 1 - POWER)
    variance = sum(_variance_of_mean(returned[group].astype(float)) for group in (treated, ~treated))
    return float(np.sqrt(needed * (3 + 3 / 2) * variance))


def _compare(by: str, groups: Subgroups, level: float, treated: Bools, outcomes: Floats) -> Breakdown:
    from scipy.special import chdtrc  # SciPy is slow to load.

    arms = [(outcomes[each & treated], outcomes[each & ~treated]) for each in groups.values()]
    lifts = np.array([one.mean() - other.mean() for one, other in arms])
    variances = np.array([_variance_of_mean(one) + _variance_of_mean(other) for one, other in arms])
    weights, freedom = 1 / variances, len(groups) - 1
    q = weights @ (lifts - np.average(lifts, weights=weights)) ** 2
    p_value = float(chdtrc(freedom, q))
    if p_value >= level:
        return Breakdown(by=by, p_value=round(p_value, 6), differs=False, groups=[])

    spread = (q - freedom) / (weights.sum() - weights @ weights / weights.sum())
    weights = 1 / (variances + spread)
    mean, kept = np.average(lifts, weights=weights), spread * weights
    shrunk, half = mean + kept * (lifts - mean), Z95 * np.sqrt(kept * variances + (1 - kept) ** 2 / weights.sum())
    found = np.column_stack([shrunk, shrunk - half, shrunk + half]).round(4).tolist()
    shown = [
        SubgroupLift(name=name, players=int(each.sum()), value=value, low=low, high=high)
        for (name, each), (value, low, high) in zip(groups.items(), found, strict=True)
    ]
    return Breakdown(by=by, p_value=round(p_value, 6), differs=True, groups=shown)


def _variance_of_mean(outcomes: Floats) -> float:
    """Return the variance of the mean, as if there were one more return and one more absence.

    A group in which nobody returned is then not certain.
    """
    return float((outcomes.var() * len(outcomes) + 1) / (len(outcomes) * (len(outcomes) + 1)))


def _is_large(members: Bools, treated: Bools) -> bool:
    return bool(min((members & treated).sum(), (members & ~treated).sum()) >= FEWEST)


def _thirds(risks: Floats) -> Subgroups:
    if np.isnan(risks).all():
        return {}
    low, high = np.nanquantile(risks, [1 / 3, 2 / 3])
    return {
        f"lowest third of risk (to {low:.0%})": risks <= low,
        "middle third of risk": (low < risks) & (risks <= high),
        f"highest third of risk (over {high:.0%})": risks > high,
    }


def _values(name: str, texts: NDArray[np.object_], treated: Bools) -> Subgroups:
    """Return a subgroup for each of the commonest values, and one for all the rest."""
    common = {f"{name}:{text}": texts == text for text, _ in Counter(texts).most_common(_SEGMENT_VALUES) if text}
    groups = {label: each for label, each in common.items() if _is_large(each, treated)}
    return groups | {f"any other {name}": ~np.any([np.zeros(len(texts), bool), *groups.values()], axis=0)}
