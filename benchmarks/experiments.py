"""How often the results of campaigns and triggers are right, on a simulated population whose true lifts are known.

It also replays Hillstrom's real test of two emails as a campaign with two variants, if that file is there.
"""

import argparse

from benchmarks.rows import DODGE_THE_MUD
from consumers.models.experiments.results import results_of
from tests.support.experiments import ever, hillstrom, shares, variant_shares

HILLSTROM = DODGE_THE_MUD.with_name("hillstrom-emails.csv.gz")
HOLDOUT = 0.1
LIFTS = {
    "none": lambda people: 0,
    "8 points": lambda people: 0.08,
    "15 on iOS": lambda people: 0.15 * (people["platform"] == "ios"),
}
THREE_ALIKE = dict.fromkeys("abc", LIFTS["none"])


def show(title, found):
    print(f"{title}:", ", ".join(f"{what} {share * 100:.1f}" for what, share in found.items()), flush=True)


def campaigns(runs):
    for players, lift in ((1_000, "none"), (1_000, "8 points"), (10_000, "none"), (10_000, "15 on iOS")):
        show(f"Per cent of {runs} campaigns of {players:,}, lift {lift}", shares(runs, players, HOLDOUT, LIFTS[lift]))


def spending(runs):
    for holdout in (HOLDOUT, 0.5):
        title = f"Per cent of {runs} campaigns of 10,000 that hold out {holdout:.0%} and double what players spend"
        show(title, shares(runs, 10_000, holdout, LIFTS["none"], spending=2))


def variants(runs):
    unlike = {"a": LIFTS["none"], "b": LIFTS["none"], "c": LIFTS["8 points"]}
    for title, lifts in (("no lift", THREE_ALIKE), ("8 points for c alone", unlike)):
        show(
            f"Per cent of {runs} campaigns of 3,000, three variants, {title}", variant_shares(runs, 3_000, 0.25, lifts)
        )


def triggers(runs):
    found = ever(runs, 280 * 10, HOLDOUT, THREE_ALIKE, 10)
    show(f"Per cent of {runs} triggers with three variants and no lift, at any of 10 looks 280 entries apart", found)


def emails(_runs):
    if not HILLSTROM.exists():
        print(f"{HILLSTROM} is missing, so Hillstrom's test is left out.")
        return
    found = results_of(hillstrom(HILLSTROM), variants=["mens", "womens"])
    for each in found.variants:
        print(f"{each.variant}: plain lift {each.return_rate - found.holdout.return_rate:.4f}, adjusted {each.lift}")
        print(f"  in value {each.value_lift}")
        for family in (family for family in each.groups if family.differs):
            groups = ", ".join(f"{group.name} {group.value * 100:+.1f}" for group in family.groups)
            print(f"  by {family.by}, p = {family.p_value}: {groups}")
    print(found.variants_message)


def main():
    studies = {each.__name__: each for each in (campaigns, spending, variants, triggers, emails)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=studies, action="append")
    parser.add_argument("--runs", type=int, default=1_000)
    arguments = parser.parse_args()
    for name in arguments.only or studies:
        studies[name](arguments.runs)


if __name__ == "__main__":
    main()
