"""From what became of each member to the results of a campaign or a trigger."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from msgspec import Struct

from consumers.models.arrays import Bools, Floats
from consumers.models.experiments.lift import lift, mean_lift, threshold, verdict
from consumers.models.experiments.subgroups import FEWEST, breakdowns, detectable_difference
from schemas.campaign import Breakdown, GroupResult, Lift, Results

FEWEST_WITH_VALUE = 20
"""Players with any value in the window. With fewer, no interval for a mean holds."""
_SMALL_FOR_GROUPS = 0.15
_MOSTLY_UNSEEN = 0.5


class MemberOutcome(Struct, gc=False):
    """What became of one member. Ids that have been linked are one member."""

    treated: bool
    risk: float | None
    sessions: int
    segments: dict[str, str]
    """These three are as at entry."""
    returned: bool
    value: float | None
    """In the window. None in a game without `[value]`."""
    unseen: float = 0.0
    """The share of their window that gaps in the feed covered."""


def results_of(
    outcomes: Sequence[MemberOutcome], *, ongoing: bool = False, treatment_events: Sequence[str] = ()
) -> Results:
    """Compare the two groups. A trigger's results are `ongoing`, which means that they are read again and again.

    If some returns come from `treatment_events`, which only the treated group gets, the lift is withheld.
    """
    treated = np.array([each.treated for each in outcomes], bool)
    returned = np.array([each.returned for each in outcomes], bool)
    values = np.array([each.value for each in outcomes], float)
    one, other = (_group(returned[group], values[group]) for group in (treated, ~treated))
    if not (one.players and other.players):
        return Results(
            message="One of the groups is empty, so there is nothing to compare.", treated=one, holdout=other
        )

    found = lift(one.returned or 0, one.players, other.returned or 0, other.players)
    needed = threshold(one.players, other.players, ongoing=ongoing)
    unseen, alpha = round(float(np.mean([each.unseen for each in outcomes])), 3), 2 * NormalDist().cdf(-needed)
    if unseen > _MOSTLY_UNSEEN and verdict(found, needed) == "unclear":
        message = f"Whether it worked cannot be told. {_about_gaps(unseen)}"
        return Results(message=message, treated=one, holdout=other, gap_share=unseen)

    value_lift, about_value = _value_lift(treated, values, needed)
    if treatment_events:
        return Results(
            message=f"{_about_treatment_events(treatment_events)} {about_value}".strip(),
            treated=one,
            holdout=other,
            value_lift=value_lift,
            value_verdict=value_lift and verdict(value_lift, needed),
            gap_share=unseen,
        )
    names = sorted({name for each in outcomes for name in each.segments})
    families = breakdowns(
        treated,
        returned,
        np.array([each.risk for each in outcomes], float),
        np.array([each.sessions for each in outcomes]),
        {name: [each.segments.get(name, "") for each in outcomes] for name in names},
        alpha,
    )
    return Results(
        message=" ".join(filter(None, [_about_returns(found, needed), about_value, _about_gaps(unseen)])),
        treated=one,
        holdout=other,
        lift=found,
        verdict=verdict(found, needed),
        value_lift=value_lift,
        value_verdict=value_lift and verdict(value_lift, needed),
        gap_share=unseen,
        groups=families,
        groups_message=_about_groups(families, treated, returned, alpha),
    )


def _group(returned: Bools, values: Floats) -> GroupResult:
    values = values[~np.isnan(values)]
    return GroupResult(
        players=len(returned),
        returned=int(returned.sum()),
        return_rate=round(float(returned.mean()), 4) if len(returned) else None,
        value_per_player=round(float(values.mean()), 6) if len(values) else None,
    )


def _value_lift(treated: Bools, values: Floats, needed: float) -> tuple[Lift | None, str]:
    known = ~np.isnan(values)
    if not known.any():
        return None, ""
    one, other = values[known & treated], values[known & ~treated]
    if (few := np.count_nonzero(values[known])) < FEWEST_WITH_VALUE or min(len(one), len(other)) < 2:
        return (
            None,
            f"Value cannot be compared: {few} players had any in the window, and it takes {FEWEST_WITH_VALUE}.",
        )
    found = mean_lift(one, other)
    span = f"{found.value:+,.2f} (95% interval {found.low:+,.2f} to {found.high:+,.2f})"
    words = {"better": "was higher", "worse": "was lower", "unclear": "did not clearly differ"}
    return found, f"Value per player {words[verdict(found, needed)]}: {span}."


def _about_returns(found: Lift, needed: float) -> str:
    span = f"{found.value * 100:+.1f} points (95% interval {found.low * 100:+.1f} to {found.high * 100:+.1f})"
    if verdict(found, needed) != "unclear":
        return f"Treated players returned {'more' if found.low > 0 else 'less'} often than the holdout: {span}."
    if found.low > 0 or found.high < 0:
        return (
            f"The difference of {span} is not conclusive yet: a result that is read again and again needs a wider "
            "margin. Let more players enter."
        )
    return f"No effect was detected: the difference of {span} could be chance."


def _about_treatment_events(names: Sequence[str]) -> str:
    listed = ", ".join(f'"{name}"' for name in names[:5])
    return (
        f"The lift is withheld, because some treated players count as returned only through {listed}, which no "
        "held-out player got. If that is the message and not play, add it to ignore in game.toml. If it is play, add "
        "it to play. Then run `onemore rebuild`."
    )


def _about_gaps(unseen: float) -> str:
    if not unseen:
        return ""
    return (
        f"Gaps in the feed hid {unseen:.1%} of the time that players had to return, so both rates are too low, and the "
        "lift may be too. Import the missing events if you have them: they count until the result is final."
    )


def _about_groups(families: list[Breakdown], treated: Bools, returned: Bools, alpha: float) -> str:
    if not families:
        return f"For whom it worked cannot be told: that takes groups with {FEWEST} treated and {FEWEST} held out each."
    sentences = []
    for family in (each for each in families if each.differs):
        best, worst = (pick(family.groups, key=lambda group: group.value) for pick in (max, min))
        sentences.append(
            f"The lift was highest for {best.name}, at {best.value * 100:+.1f} points, and lowest for {worst.name}, "
            f"at {worst.value * 100:+.1f}."
        )
    if sentences:
        return " ".join(sentences)
    missed = detectable_difference(treated, returned, alpha)
    opening = "There are too few players to tell groups apart" if missed > _SMALL_FOR_GROUPS else "No group stood out"
    return f"{opening}: a difference in lift of under {min(missed, 1) * 100:.0f} points could well have been missed."
