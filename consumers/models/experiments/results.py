"""From what became of each member to the results of a campaign or a trigger."""

from collections.abc import Mapping, Sequence

import numpy as np

from consumers.models.experiments.members import Arms, Finding, MemberColumns, MemberOutcome
from consumers.models.experiments.offers import compare_offers
from consumers.models.experiments.statistics import FEWEST_AMOUNTS
from schemas.campaign import Results, VariantResult

_MOSTLY_UNSEEN = 0.5
_HOLDOUT, _TREATED = 0, 1


def results_of(
    outcomes: Sequence[MemberOutcome],
    *,
    ongoing: bool = False,
    variants: Sequence[str] = (),
    treatment_events: Mapping[str, Sequence[str]] | None = None,
) -> Results:
    """Compare the treated group with the holdout, as a whole and by variant.

    A trigger's results are `ongoing`, which means that they are read again and again. `treatment_events` has the events
    that only treated players get and that count as returns, under "treated" and under each variant that they inflate.
    Those lifts are withheld.
    """
    members, withheld = MemberColumns(outcomes), treatment_events or {}
    results = _whole_group(members, withheld.get("treated", ()), ongoing=ongoing)
    if not variants:
        return results
    offers = compare_offers(outcomes, members, variants, withheld, ongoing=ongoing)
    has_finding = offers.best_variant or any(each.verdict in ("better", "worse") for each in offers.variants)
    if members.unseen > _MOSTLY_UNSEEN and not has_finding:
        observed = {"variant", "players", "returned", "return_rate", "value_per_player"}
        counts = [VariantResult(**each.model_dump(include=observed)) for each in offers.variants]
        message = "Which variant is best cannot be told, because gaps in the feed hid most of the time to return."
        return results.model_copy(update={"variants": counts, "variants_message": message})
    return results.model_copy(update=offers._asdict())


def _whole_group(members: MemberColumns, treatment_events: Sequence[str], *, ongoing: bool) -> Results:
    arms, unseen = Arms(members, members.treated.astype(int), ongoing=ongoing), members.unseen
    treated, holdout = arms.summary(_TREATED), arms.summary(_HOLDOUT)
    returns = arms.returns(_TREATED, _HOLDOUT)
    if returns is None:
        message = "One of the groups is empty, so there is nothing to compare."
        return Results(message=message, treated=treated, holdout=holdout, gap_share=unseen)
    if unseen > _MOSTLY_UNSEEN and returns.verdict == "unclear":
        message = f"Whether it worked cannot be told. {_about_gaps(unseen)}"
        return Results(message=message, treated=treated, holdout=holdout, gap_share=unseen)

    values = arms.values(_TREATED, _HOLDOUT)
    about_value = _about_value(values, members)
    if treatment_events:
        return Results(
            message=f"{_about_treatment_events(treatment_events)} {about_value}".strip(),
            treated=treated,
            holdout=holdout,
            value_lift=values.lift if values else None,
            value_verdict=values.verdict if values else None,
            gap_share=unseen,
        )
    unadjusted = arms.unadjusted_returns(_TREATED, _HOLDOUT)
    groups, about_groups = arms.for_whom(_TREATED, _HOLDOUT, returns.alpha)
    return Results(
        message=" ".join(filter(None, [_about_returns(returns), about_value, _about_gaps(unseen)])),
        treated=treated,
        holdout=holdout,
        lift=returns.lift,
        unadjusted_lift=unadjusted.lift if unadjusted else None,
        verdict=returns.verdict,
        value_lift=values.lift if values else None,
        value_verdict=values.verdict if values else None,
        gap_share=unseen,
        groups=groups,
        groups_message=about_groups,
    )


def _about_value(found: Finding | None, members: MemberColumns) -> str:
    if found:
        words = {"better": "was higher", "worse": "was lower", "unclear": "did not clearly differ"}
        return f"Value per player {words[found.verdict]}: {found}."
    known = members.values[~np.isnan(members.values)]
    if not len(known):
        return ""
    if (few := np.count_nonzero(known)) < FEWEST_AMOUNTS:
        return f"Value cannot be compared, because that needs {FEWEST_AMOUNTS} players who paid and there were {few}."
    return "Value cannot be compared: that takes two players in each group, and amounts that vary."


def _about_returns(found: Finding) -> str:
    if found.verdict != "unclear":
        more_or_less = "more" if found.verdict == "better" else "less"
        return f"Treated players returned {more_or_less} often than the holdout: {found}."
    if found.difference.verdict() != "unclear":
        return (
            f"The difference of {found} is not conclusive yet: a result that is read again and again needs a wider "
            "margin. Let more players enter."
        )
    return f"No effect was detected: the difference of {found} could be chance."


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
