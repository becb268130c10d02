"""Campaigns and triggers on a simulated population whose true lifts are known."""

import numpy as np
from scipy.special import expit, logit

from consumers.models.experiments.members import MemberOutcome
from consumers.models.experiments.results import results_of

PAYERS, BUYING, TYPICAL_SPEND = 0.12, 0.7, 5.0
LASTING_SPREAD, PASSING_SPREAD = 1.4, 0.7
"""Amounts are log-normal. Most of their spread lasts, so a whale before entry is a whale after it."""
MEAN_SPEND = PAYERS * BUYING * TYPICAL_SPEND * np.exp((LASTING_SPREAD**2 + PASSING_SPREAD**2) / 2)
"""Of a player who returns. The top hundredth of players spend about two thirds of all."""


def simulate(rng, players, holdout, lift, spending=1):
    """Return the outcomes, and the true lift in the return rate of the treated group and of each variant.

    `lift` gives each player's rise in the chance of returning. For variants in equal shares, it is a dict of those.
    The treated spend `spending` times as much, and "value" is their true lift in value per player.
    """
    people = {
        "risk": rng.beta(2, 1.5, players),
        "sessions": rng.geometric(0.3, players),
        "platform": rng.choice(["ios", "android", "pc"], players, p=[0.4, 0.5, 0.1]),
        "country": rng.choice(["us", "jp", "de", "br"], players),
    }
    alone = 0.8 * expit(-logit(people["risk"]) + 0.3 * (people["platform"] == "ios") + rng.normal(0, 0.4, players))
    lifts = lift if isinstance(lift, dict) else {None: lift}
    raised = np.array([np.minimum(alone + each(people), 1) for each in lifts.values()])
    treated, offer = rng.permutation(players) >= round(holdout * players), rng.integers(len(lifts), size=players)
    returned = rng.random(players) < np.where(treated, raised[offer, np.arange(players)], alone)
    means = (rng.random(players) < PAYERS) * rng.lognormal(np.log(TYPICAL_SPEND), LASTING_SPREAD, players)
    before, after = means * (rng.random((2, players)) < BUYING) * rng.lognormal(0, PASSING_SPREAD, (2, players))

    names = list(lifts)
    columns = treated, offer, returned, before, returned * after * np.where(treated, spending, 1), *people.values()
    outcomes = [
        MemberOutcome(
            group,
            risk,
            sessions,
            {"platform": os, "country": country},
            back,
            spent,
            0,
            names[at] if group else None,
            had,
        )
        for group, at, back, had, spent, risk, sessions, os, country in zip(*(c.tolist() for c in columns), strict=True)
    ]
    true, in_value = (raised - alone).mean(axis=1), float((spending * raised - alone).mean() * MEAN_SPEND)
    return outcomes, {"treated": float(true.mean()), "value": in_value} | dict(zip(names, true.tolist(), strict=True))


def shares(runs, players, holdout, lift, spending=1, seed=0):
    """How often each thing happened, and how much of the interval's width adjustment removed."""
    rng, seen = np.random.default_rng(seed), []
    for _ in range(runs):
        outcomes, true = simulate(rng, players, holdout, lift, spending)
        found = results_of(outcomes)
        differing = {family.by: family.groups for family in found.groups if family.differs}
        best = max(differing.get("segment:platform", []), key=lambda group: group.value, default=None)
        plain = found.unadjusted_lift
        seen.append(
            {
                "covered": _covers(found.lift, true["treated"]),
                "unadjusted covered": _covers(plain, true["treated"]),
                "narrowed by": 1 - (found.lift.high - found.lift.low) / (plain.high - plain.low),
                "effective": found.verdict == "better",
                "harmful": found.verdict == "worse",
                "value covered": _covers(found.value_lift, true["value"]),
                "value effective": found.value_verdict == "better",
                "value harmful": found.value_verdict == "worse",
                "any group": bool(differing),
                "ios": bool(best and best.name == "platform:ios" and best.low > 0),
                "other group": bool(differing.keys() - {"segment:platform"}),
            }
        )
    return _means(seen)


def variant_shares(runs, players, holdout, lifts, seed=0):
    """How often each thing was said of the variants in `lifts`."""
    rng, seen = np.random.default_rng(seed), []
    for _ in range(runs):
        outcomes, true = simulate(rng, players, holdout, lifts)
        found = results_of(outcomes, variants=list(lifts))
        values = [_covers(each.value_lift, true[each.variant] * MEAN_SPEND) for each in found.variants]
        seen.append(
            {
                "covered": np.mean([_covers(each.lift, true[each.variant]) for each in found.variants]),
                "value covered": np.mean(values),
                **_said_of_variants(found),
                **{f"the best is {name}": found.best_variant == name for name in lifts},
            }
        )
    return _means(seen)


def ever(runs, players, holdout, lift, looks, seed=0):
    """How often a trigger, read so many times as its players enter, says each thing at least once."""
    rng, seen, variants = np.random.default_rng(seed), [], list(lift) if isinstance(lift, dict) else []
    for _ in range(runs):
        outcomes, _ = simulate(rng, players, holdout, lift)
        said = []
        for look in range(1, looks + 1):
            found = results_of(outcomes[: players * look // looks], ongoing=True, variants=variants)
            said.append(
                {
                    "interval off 0": bool(found.lift) and not _covers(found.lift, 0),
                    "verdict": found.verdict in ("better", "worse"),
                    "value verdict": found.value_verdict in ("better", "worse"),
                    "any group": any(family.differs for family in found.groups),
                    **(_said_of_variants(found) if variants else {}),
                }
            )
        seen.append({name: any(each[name] for each in said) for name in said[0]})
    return _means(seen)


def _said_of_variants(found):
    return {
        "any variant's verdict": any(each.verdict in ("better", "worse") for each in found.variants),
        "any variant's group": any(family.differs for each in found.variants for family in each.groups),
        "a best": bool(found.best_variant),
        "a best in value": bool(found.best_value_variant),
        "a best for some": bool(found.best_for),
    }


def _covers(lift, true):
    return lift.low <= true <= lift.high if lift else np.nan


def _means(seen):
    """Over the runs in which each thing could be judged."""
    judged = {name: [each[name] for each in seen if not np.isnan(each[name])] for name in seen[0]}
    return {name: float(np.mean(found)) for name, found in judged.items() if found}


def hillstrom(path):
    """Hillstrom's test of two emails against none, as members of a campaign with two variants."""
    import pandas as pd

    offers = {"Mens E-Mail": "mens", "Womens E-Mail": "womens", "No E-Mail": None}
    return [
        MemberOutcome(
            treated=offers[row.segment] is not None,
            risk=None,
            sessions=1,
            segments={name: str(getattr(row, name)) for name in ("mens", "womens", "newbie", "zip_code", "channel")},
            returned=bool(row.visit),
            value=row.spend,
            variant=offers[row.segment],
            value_before=row.history,
            silent_days=30 * row.recency,
        )
        for row in pd.read_csv(path).itertuples()
    ]
