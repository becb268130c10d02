"""Compares the variants of a campaign or a trigger: each with the holdout, which is best, and for whom.

The variants' verdicts against the holdout share one 5% of error (Bonferroni). A variant is called best only if it
beats every other one. That needs no such sharing, because all of those comparisons must succeed at once.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from consumers.models.experiments.members import Arms, Finding, MemberColumns, MemberOutcome
from consumers.models.experiments.statistics import Z95, fixed_threshold
from schemas.campaign import Preference, VariantResult

_HOLDOUT = 0
_PREFERENCES_NAMED = 4

_Compare = Callable[[int, int], Finding | None]


class Offers(NamedTuple):
    """The fields of `Results` that are about variants."""

    variants: list[VariantResult]
    best_variant: str | None
    best_value_variant: str | None
    best_for: list[Preference]
    variants_message: str


class _Contest(NamedTuple):
    """The variant that is ahead on one measure, and its lead over each of the others."""

    leader: int
    leads: dict[int, Finding]

    @property
    def runner_up(self) -> int:
        return min(self.leads, key=lambda arm: (self.leads[arm].verdict == "better", self.leads[arm].difference.value))

    @property
    def is_decided(self) -> bool:
        return all(lead.verdict == "better" for lead in self.leads.values())


def compare_offers(
    outcomes: Sequence[MemberOutcome],
    members: MemberColumns,
    variants: Sequence[str],
    withheld: Mapping[str, Sequence[str]],
    *,
    ongoing: bool,
) -> Offers:
    """Compare the variants with the holdout, and with each other.

    `withheld` gives, by variant, the events that may be its message and that count as its returns.
    """
    names = dict(enumerate(variants, _HOLDOUT + 1))
    numbers = {name: arm for arm, name in names.items()}
    arms = Arms(
        members, np.array([numbers.get(each.variant or "", _HOLDOUT) for each in outcomes], int), ongoing=ongoing
    )
    inflated = [name for name in variants if withheld.get(name)]
    by_returns = None if inflated else _contest(arms.returns, list(names))
    by_value = _contest(arms.values, list(names))

    results = {
        arm: _against_holdout(arms, arm, name, len(names), withheld.get(name, ()), by_returns)
        for arm, name in names.items()
    }
    preferences = _preferences(arms, names, by_returns.leader) if by_returns else []
    if inflated:
        about_returns = _about_inflated(inflated, withheld)
    elif by_returns is None:
        about_returns = "Which variant is best cannot be told until each has players whose window has closed."
    else:
        about_returns = _about_returns(by_returns, results, ongoing=ongoing)
    sentences = about_returns, _about_value(by_value, names), _about_preferences(preferences)
    return Offers(
        list(results.values()),
        names[by_returns.leader] if by_returns and by_returns.is_decided else None,
        names[by_value.leader] if by_value and by_value.is_decided else None,
        preferences,
        " ".join(filter(None, sentences)),
    )


def _contest(compare: _Compare, arms: list[int]) -> _Contest | None:
    """Compare the leading variant with each of the others.

    There is no contest if some variant cannot be compared with the leader, since it might be the best.
    """
    leader = arms[0]
    for arm in arms[1:]:
        if (found := compare(arm, leader)) and found.difference.value > 0:
            leader = arm
    leads = {arm: lead for arm in arms if arm != leader and (lead := compare(leader, arm))}
    return _Contest(leader, leads) if len(leads) == len(arms) - 1 else None


def _against_holdout(
    arms: Arms, arm: int, name: str, count: int, withheld: Sequence[str], contest: _Contest | None
) -> VariantResult:
    returns = None if withheld else arms.returns(arm, _HOLDOUT, count)
    values = arms.values(arm, _HOLDOUT, count)
    behind = arms.returns(arm, contest.leader) if contest and arm != contest.leader else None
    groups, about_groups = arms.for_whom(arm, _HOLDOUT, returns.alpha) if returns else ([], None)
    return VariantResult(
        **dict(arms.summary(arm)),
        variant=name,
        lift=returns.lift if returns else None,
        verdict=returns.verdict if returns else None,
        value_lift=values.lift if values else None,
        value_verdict=values.verdict if values else None,
        against_leader=behind.lift if behind else None,
        withheld=list(withheld),
        groups=groups,
        groups_message=about_groups,
    )


def _preferences(arms: Arms, names: Mapping[int, str], leader: int) -> list[Preference]:
    """Find the groups in which the leader is clearly ahead of another variant or behind it, where that gap varies."""
    pairs = len(names) * (len(names) - 1) // 2  # The data chose the leader, so any pair might have been looked at.
    found = []
    for other in (arm for arm in names if arm != leader):
        lead = arms.returns(leader, other, pairs)
        assert lead
        families, _ = arms.for_whom(leader, other, lead.alpha)
        for family in (each for each in families if each.differs):
            needed = fixed_threshold(lead.alpha / len(family.groups))
            for group in family.groups:
                if abs(group.value) <= needed * (group.high - group.low) / (2 * Z95):
                    continue
                if group.value > 0:
                    found.append(Preference(**dict(group), variant=names[leader], rather_than=names[other]))
                else:
                    turned = {"value": -group.value, "low": -group.high, "high": -group.low}
                    found.append(Preference(**dict(group) | turned, variant=names[other], rather_than=names[leader]))
    # An exception to the overall result is what a reader must not miss.
    return sorted(found, key=lambda each: (each.variant == names[leader], -each.value))


def _about_returns(contest: _Contest, results: Mapping[int, VariantResult], *, ongoing: bool) -> str:
    leader, lead = results[contest.leader], contest.leads[contest.runner_up]
    runner_up = results[contest.runner_up].variant
    if contest.is_decided:
        against_holdout = {
            None: "",
            "better": " It also beats the holdout.",
            "unclear": " It has not clearly beaten the holdout, so sending nothing may be as good.",
            "worse": " Even so it did worse than the holdout, so it is better to send nothing.",
        }
        ahead = f"The best variant is {leader.variant}: in return rate it is ahead of {runner_up} by {lead}."
        return ahead + against_holdout[leader.verdict]
    why = "is not conclusive yet" if lead.lift.low > 0 else "could be chance"
    remedy = (
        "Let more players enter." if ongoing else "To tell them apart, take more players or offers that differ more."
    )
    return (
        f"No variant is clearly best: in return rate {leader.variant} is ahead of {runner_up} by {lead}, which {why}. "
        f"{remedy}"
    )


def _about_value(contest: _Contest | None, names: Mapping[int, str]) -> str:
    if contest is None:
        return ""
    if not contest.is_decided:
        return "No variant has clearly earned the most per player."
    lead, runner_up = contest.leads[contest.runner_up], names[contest.runner_up]
    return f"In value per player {names[contest.leader]} is best, ahead of {runner_up} by {lead}."


def _about_preferences(preferences: Sequence[Preference]) -> str:
    if not preferences:
        return ""
    listed = "; ".join(
        f"for {each.name}, {each.variant} beats {each.rather_than} by {each.value * 100:.1f} points"
        for each in preferences[:_PREFERENCES_NAMED]
    )
    return f"The gap between variants depends on the player: {listed}."


def _about_inflated(inflated: Sequence[str], withheld: Mapping[str, Sequence[str]]) -> str:
    events = list(dict.fromkeys(event for name in inflated for event in withheld[name]))
    listed = ", ".join(f'"{event}"' for event in events[:5])
    return (
        f"Which variant brings back the most cannot be told, because some players of {' and '.join(inflated)} count as "
        f"returned only through {listed}, which may be the message itself. Add each such event to ignore in game.toml, "
        "or to play if it is play, and run `onemore rebuild`."
    )
