"""The track record: what each refit's model said of the next 30 days, beside what happened and a naive forecast.

The naive forecast is that each player does again what they did in the 30 days before.
"""

import numpy as np
from msgspec import Struct

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.spending.model import HORIZON_DAYS, SpendingModel
from consumers.models.spending.panel import Panel
from schemas.player_value import SpendingPeriod, SpendingRecord, Versus
from schemas.responses import Missing
from schemas.times import DAY, SECOND, to_datetime

KEPT_PERIODS = 12
FEWEST_PAYING = 20
"""A measure of ranking is given only once it rests on this many players who paid."""

_HORIZON = HORIZON_DAYS * DAY
_MOST_UNSEEN = _HORIZON // 10


class Ranked(Struct, array_like=True):
    """How well the model, and its naive rival, put in order the players of one period."""

    cases: int = 0
    """The players in the sample who paid. It is 0 if all or none did, and there was nothing to rank."""
    model: float = 0.0
    naive: float = 0.0


class ScoredPeriod(Struct):
    """How one model's predictions for 30 days turned out."""

    start: int
    players: float
    payers: tuple[float, float, float]
    """Predicted, actual and naive."""
    value: tuple[float, float, float]
    auc: Ranked
    gini: Ranked
    first_purchase_auc: Ranked
    sampled: bool


def is_seen(panel: Panel, players: Ints, times: Ints | int) -> Bools:
    """Say whether the feed worked for nine tenths of the next 30 days. Otherwise they are censored, whoever paid."""
    return np.asarray(panel.unseen(players, times, times + _HORIZON) <= _MOST_UNSEEN)


def score_period(model: SpendingModel, panel: Panel) -> ScoredPeriod | None:
    """Score a model on the players who had begun when it was fitted. It gives None if gaps hide them all."""
    then, players = model.time - SECOND, np.arange(len(panel.keys))
    players = players[panel.have_begun(players, then)]
    players = players[is_seen(panel, players, then)]
    if model.non_payers is None:
        players = players[panel.purchases(players, then).days > 0]
    if not len(players):
        return None
    situations, weights = panel.situations(players, then), panel.weights[players]
    chances, values = model.forecasts(situations)
    before, after = panel.spending(players, then - _HORIZON, then), panel.spending(players, then, then + _HORIZON)
    paid = after.paid

    def totals(predicted: Floats, actual: Floats | Bools, naive: Floats | Bools) -> tuple[float, float, float]:
        return float(weights @ predicted), float(weights @ actual), float(weights @ naive)

    # It is no skill to tell that a player who left long ago will not begin to pay, so only the active are ranked here.
    free = (situations.purchases.days == 0) & (situations.silence < model.terms.churn_after)
    newness = np.asarray(situations.past.start, np.float64)[free]
    first = _ranked(paid[free] * 1.0, weights[free], chances[free], newness)
    return ScoredPeriod(
        start=model.time,
        players=float(weights.sum()),
        payers=totals(chances, paid, before.paid),
        value=totals(values, after.value, before.value),
        auc=_as_auc(_ranked(paid.astype(np.float64), weights, chances, before.value)),
        gini=_ranked(np.maximum(after.value, 0), weights, values, before.value),
        first_purchase_auc=_as_auc(first),
        sampled=bool(weights.max() > 1),
    )


def report(periods: list[ScoredPeriod]) -> SpendingRecord | Missing:
    """Summarise the scored periods, or say why there is none yet."""
    if not periods:
        return Missing(
            unavailable=f"Players have a predicted value, but it has no track record yet. That needs {HORIZON_DAYS} "
            "days after the first prediction, without a long gap. Keep sending events, or load more history."
        )
    predicted, actual, naive = np.array([each.value for each in periods]).T
    error = None
    if (whole := np.abs(actual).sum()) > 0:
        model_error, naive_error = (np.abs(each - actual).sum() / whole for each in (predicted, naive))
        error = Versus(model=round(model_error, 4), naive=round(naive_error, 4))
    first = _mean([each.first_purchase_auc for each in periods])
    return SpendingRecord(
        periods=list(map(_describe, periods)),
        error=error,
        auc=_mean([each.auc for each in periods]),
        gini=_mean([each.gini for each in periods]),
        # Tenure may tell either way: new players may be the likelier to begin paying, or old ones.
        first_purchase_auc=first and Versus(model=first.model, naive=round(max(first.naive, 1 - first.naive), 4)),
        sampled=any(each.sampled for each in periods),
    )


def concentration(scores: Floats, outcomes: Floats, weights: Floats) -> float:
    """Return the Gini coefficient of the outcomes, when players are put in order of score. Ties share their rank."""
    paying = np.flatnonzero(outcomes)
    gains, own, ranks = weights[paying] * outcomes[paying], scores[paying], np.zeros(len(paying))
    # Only payers need a rank, and a panel has only two weights. Sorting values is far faster than sorting places.
    for weight in np.unique(weights):
        ordered = np.sort(scores[weights == weight])
        ranks += weight * (ordered.searchsorted(own, "left") + ordered.searchsorted(own, "right")) / 2
    return float(2 * gains @ ranks / weights.sum() / gains.sum() - 1)


def _ranked(outcomes: Floats, weights: Floats, model: Floats, naive: Floats) -> Ranked:
    """Return each one's normalised Gini coefficient: 1 for the best possible order, and 0 for a random one."""
    if not len(outcomes) or outcomes.min() == outcomes.max():
        return Ranked()
    best, own, rival = (concentration(scores, outcomes, weights) for scores in (outcomes, model, naive))
    return Ranked(int(np.count_nonzero(outcomes)), own / best, rival / best)


def _as_auc(ranked: Ranked) -> Ranked:
    """Convert Gini coefficients to AUC. For an outcome of 0 or 1, the normalised Gini coefficient is 2 · AUC − 1."""
    return Ranked(ranked.cases, (1 + ranked.model) / 2, (1 + ranked.naive) / 2)


def _mean(periods: list[Ranked]) -> Versus | None:
    cases = [each.cases for each in periods]
    if sum(cases) < FEWEST_PAYING:
        return None
    model, naive = np.average([(each.model, each.naive) for each in periods], 0, cases).round(4).tolist()
    return Versus(model=model, naive=naive)


def _describe(period: ScoredPeriod) -> SpendingPeriod:
    auc, gini = _mean([period.auc]), _mean([period.gini])
    return SpendingPeriod(
        day=to_datetime(period.start).date(),
        players=round(period.players),
        predicted_payers=round(period.payers[0], 1),
        actual_payers=round(period.payers[1]),
        naive_payers=round(period.payers[2]),
        predicted_value=round(period.value[0], 2),
        actual_value=round(period.value[1], 2),
        naive_value=round(period.value[2], 2),
        auc=auc and auc.model,
        naive_auc=auc and auc.naive,
        gini=gini and gini.model,
        naive_gini=gini and gini.naive,
    )
