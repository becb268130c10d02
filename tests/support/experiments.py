"""Campaigns on a simulated population whose true lifts are known."""

import numpy as np
from scipy.special import expit, logit

from consumers.models.experiments.results import MemberOutcome, results_of

PAYING, TYPICAL_SPEND, SPREAD = 0.08, 5.0, 1.2
"""Few of those who return pay, and their amounts are log-normal."""


def simulate(rng, players, holdout, lift):
    """`lift` gives each player's rise in the chance of returning. Gives the outcomes, and the two true lifts."""
    people = {
        "risk": rng.beta(5, 3, players),
        "sessions": rng.geometric(0.3, players),
        "platform": rng.choice(["ios", "android", "pc"], players, p=[0.4, 0.5, 0.1]),
        "country": rng.choice(["us", "jp", "de", "br"], players),
    }
    alone = 0.8 * expit(-logit(people["risk"]) + 0.3 * (people["platform"] == "ios") + rng.normal(0, 0.4, players))
    raised = np.minimum(alone + lift(people), 1)
    treated = rng.permutation(players) >= round(holdout * players)
    returned = rng.random(players) < np.where(treated, raised, alone)
    value = returned * (rng.random(players) < PAYING) * rng.lognormal(np.log(TYPICAL_SPEND), SPREAD, players)
    rows = zip(*(each.tolist() for each in (treated, returned, value, *people.values())), strict=True)
    outcomes = [
        MemberOutcome(group, risk, sessions, {"platform": platform, "country": country}, back, spent)
        for group, back, spent, risk, sessions, platform, country in rows
    ]
    true = float(np.mean(raised - alone))
    return outcomes, true, true * PAYING * TYPICAL_SPEND * np.exp(SPREAD**2 / 2)


def shares(runs, players, holdout, lift, seed=0):
    """How often each thing happened."""
    rng, seen = np.random.default_rng(seed), []
    for _ in range(runs):
        outcomes, true, true_value = simulate(rng, players, holdout, lift)
        found = results_of(outcomes)
        differing = {family.by: family.groups for family in found.groups if family.differs}
        best = max(differing.get("segment:platform", []), key=lambda group: group.value, default=None)
        value = found.value_lift
        seen.append(
            {
                "covered": found.lift.low <= true <= found.lift.high,
                "effective": found.verdict == "better",
                "value covered": value.low <= true_value <= value.high if value else np.nan,
                "value effective": found.value_verdict == "better",
                "any group": bool(differing),
                "ios": bool(best and best.name == "platform:ios" and best.low > 0),
                "other group": bool(differing.keys() - {"segment:platform"}),
            }
        )
    return {name: float(np.nanmean([each[name] for each in seen])) for name in seen[0]}


def ever(runs, players, holdout, lift, looks, seed=0):
    """How often a trigger, read so many times as its players enter, says each thing at least once."""
    rng, seen = np.random.default_rng(seed), []
    for _ in range(runs):
        outcomes, *_ = simulate(rng, players, holdout, lift)
        read = [results_of(outcomes[: players * look // looks], ongoing=True) for look in range(1, looks + 1)]
        seen.append(
            {
                "interval above 0": any(each.lift and each.lift.low > 0 for each in read),
                "effective": any(each.verdict == "better" for each in read),
                "value effective": any(each.value_verdict == "better" for each in read),
                "any group": any(family.differs for each in read for family in each.groups),
            }
        )
    return {name: float(np.mean([each[name] for each in seen])) for name in seen[0]}
