"""What lift an experiment of some size could show, before it starts."""

from collections.abc import Mapping
from statistics import NormalDist

import numpy as np

from consumers.models.experiments.members import threshold
from consumers.models.experiments.statistics import POWER
from consumers.models.ranking import RankedRows, scored, silences
from consumers.models.risk.learning import ServingModel
from consumers.players.timeline import GameTimeline

_SCORED = 100
_LOWEST_RATE = 0.02
"""The model follows a wait only so far, and some players return after that."""


def detectable_lift(
    treated: int,
    holdout: int,
    return_rate: float,
    *,
    ongoing: bool = False,
    variants: Mapping[str, float] | None = None,
) -> float | None:
    """Return the smallest rise above `return_rate` that would be found four times in five, or None if there is none.

    With p the two groups' rates and p̄ their pooled rate, the rise must reach

        threshold · √(p̄(1 − p̄) Σ 1/n) + z₀.₈ √(Σ p(1 − p)/n)

    With the weights of `variants`, it is the rise that the smallest of them could show.
    """
    if variants:
        treated = round(treated * min(variants.values()) / sum(variants.values()))
    if not (treated and holdout):
        return None
    lifts = np.arange(1, 1000 * (1 - return_rate)) / 1000
    raised, pooled = return_rate + lifts, return_rate + lifts * treated / (treated + holdout)
    without = np.sqrt(pooled * (1 - pooled) * (1 / treated + 1 / holdout))
    with_effect = np.sqrt(raised * (1 - raised) / treated + return_rate * (1 - return_rate) / holdout)
    needed = threshold(treated, holdout, ongoing=ongoing, comparisons=len(variants or ()) or 1)
    shown = lifts[lifts >= needed * without + NormalDist().inv_cdf(POWER) * with_effect]
    return float(shown[0]) if len(shown) else None


def expected_return_rate(rows: RankedRows, model: ServingModel | None, timeline: GameTimeline, window: int) -> float:
    """Return the share who would return in the window if left alone. Without a model it is a half, the hardest case."""
    rows = rows[~np.isnan(rows["risk"])]
    if model is None or not len(rows):
        return 0.5
    rows = rows[:: -(-len(rows) // _SCORED)]
    horizons = (silences(rows, timeline) + window).tolist()
    away = [scored(rows[at : at + 1], model, timeline, horizon)["risk"][0] for at, horizon in enumerate(horizons)]
    return float(np.clip(1 - np.mean(away), _LOWEST_RATE, 1 - _LOWEST_RATE))


def describe_power(detectable: float | None, *, has_variants: bool = False) -> str:
    if detectable is None:
        remedy = "compare fewer variants" if has_variants else "hold out up to half"
        return f"It is too small to show any lift. Take more players, or {remedy}."
    whose = "each variant's" if has_variants else "the"
    return f"It can detect a lift of {detectable * 100:.1f} points or more in {whose} return rate."
