"""Refits the models of spending every ten days of the watermark.

A refit at time t does three things, and reads nothing that happened at t or later:

1. It scores the model of 30 days before against what players have spent since, for the track record.
2. It refits BG/NBD to the payers as they stand, starting from its last parameters.
3. It adds to the regressions the moments from 40 to 30 days before, whose outcomes have just become known.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from consumers.models.arrays import Floats, Ints
from consumers.models.giants import giant_limit
from consumers.models.spending.maths import ARRAYS
from consumers.models.spending.model import (
    FIRST_PURCHASE_LOG_ODDS,
    HORIZON_DAYS,
    Fit,
    Situation,
    SpendingModel,
    Terms,
)
from consumers.models.spending.panel import Panel, Spending
from consumers.models.spending.regression import Regression, Rows
from consumers.models.spending.track import KEPT_PERIODS, ScoredPeriod, is_seen, report, score_period
from schemas.game import Game
from schemas.player_value import SpendingRecord
from schemas.responses import Missing
from schemas.times import DAY, SECOND, to_datetime

PERIOD = 10 * DAY
"""The time between refits. It divides the horizon, and is no whole number of weeks, so that no weekday is favoured."""
FEWEST_PAYERS = 75
FEWEST_FOLLOWED = 30
"""The payers, or the players who had not paid, whose next 30 days must be known before there is a model for them."""

_HORIZON = HORIZON_DAYS * DAY
_FADING = 0.5 ** (PERIOD / (180 * DAY))
"""Evidence has a half-life of 180 days, so that one season's sales do not become the forecast for the next."""
_BGNBD_PAYERS = 5_000
_STRATUM_ROWS, _MOMENTS_OF_A_PLAYER = 1_000, 10
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class TermRanges(Struct):
    """The widest range from the 1st to the 99th percentile that each term has had in a batch."""

    lows: list[float] = field(default_factory=list)
    highs: list[float] = field(default_factory=list)

    def widen_and_clip(self, terms: list[Floats], nodes: int) -> Floats:
        """Take in a batch of P terms, and return it as (N, P). The last `nodes` are 0 or 1, and stay as they are."""
        columns = np.array(terms, np.float64)
        if not (rows := columns.shape[1]):
            return columns.T
        lows, highs = np.sort(columns)[:, [rows // 100, -1 - rows // 100]].T
        lows[len(terms) - nodes :], highs[len(terms) - nodes :] = 0, 1
        if self.lows:
            lows, highs = np.minimum(lows, self.lows), np.maximum(highs, self.highs)
        self.lows, self.highs = lows.tolist(), highs.tolist()
        return np.asarray(columns.T.clip(lows, highs))


class SpendingState(Struct):
    """All that the trainer remembers about spending. It holds sums and weights, and nothing of any one player."""

    position: int = 0
    """The time of the last refit."""
    payers: int = 0
    followed_payers: int = 0
    followed_non_payers: int = 0
    """This and the last are the most players whose next 30 days one refit has learned."""
    terms: Terms | None = None
    pays: Regression = field(default_factory=Regression)
    payer_ranges: TermRanges = field(default_factory=TermRanges)
    first_pays: Regression = field(default_factory=Regression)
    non_payer_ranges: TermRanges = field(default_factory=TermRanges)
    first_purchases: tuple[float, float] = (0.0, 0.0)
    """The faded number of new payers, and the sum that they spent."""
    served: SpendingModel | None = None
    unscored: list[SpendingModel] = field(default_factory=list)
    """The models whose 30 days are not over."""
    record: list[ScoredPeriod] = field(default_factory=list)

    def is_due(self, until: int) -> bool:
        """Say whether a refit falls between the last one and `until`."""
        return until // PERIOD * PERIOD > self.position

    def track_record(self) -> SpendingRecord | Missing:
        """Summarise the track record, or say what the first model still needs."""
        return report(self.record) if self.served else Missing(unavailable=self.needs())

    def needs(self) -> str:
        """Say what is lacking, for the players who have no prediction."""
        if self.served:
            return (
                f"Predictions for players who have never paid need {FEWEST_FOLLOWED} such players who were followed "
                f"for {HORIZON_DAYS} days, and there have been {self.followed_non_payers:,}. If the game has free "
                "players, send their events too."
            )
        wanted = (
            f"Predicted value needs {FEWEST_PAYERS} payers, of whom {FEWEST_FOLLOWED} have been followed for "
            f"{HORIZON_DAYS} days after a purchase, which takes about six weeks of history without a long gap."
        )
        if self.payers:
            wanted += (
                f" At the last refit, on {to_datetime(self.position):%Y-%m-%d}, there were {self.payers:,} and "
                f"{self.followed_payers:,}."
            )
        return f"{wanted} Keep sending purchases, or load more history."


class _Lessons(NamedTuple):
    """N moments, with what the players spent in the 30 days after them."""

    players: Ints
    situations: Situation
    spent: Spending
    weights: Floats

    def distinct_players(self) -> int:
        """Count the players, relying on each player's moments being side by side."""
        return int(np.count_nonzero(np.diff(self.players, prepend=-1)))

    def of(self, *, payers: bool) -> "_Lessons":
        rows = np.flatnonzero((self.situations.purchases.days > 0) == payers)
        spent = Spending(self.spent.paid[rows], self.spent.value[rows])
        return _Lessons(self.players[rows], self.situations.take(rows), spent, self.weights[rows])


def learn_spending(state: SpendingState, panel: Panel, until: int, game: Game) -> None:
    """Take every refit that falls after the last one, and by `until`."""
    last = until // PERIOD * PERIOD
    if panel.since is not None:
        for time in range(max(state.position, panel.since // PERIOD * PERIOD) + PERIOD, last + 1, PERIOD):
            # Periods that the record would drop again before the end are not scored.
            _refit(state, panel, time, game, scores=time > last - KEPT_PERIODS * PERIOD)
    state.position = max(state.position, last)


def _refit(state: SpendingState, panel: Panel, time: int, game: Game, *, scores: bool) -> None:
    now = time - SECOND
    due = [model for model in state.unscored if model.time + _HORIZON == time]
    state.unscored = [model for model in state.unscored if model.time + _HORIZON > time]
    state.record = [each for each in state.record if each.start + _HORIZON > time - KEPT_PERIODS * PERIOD]
    if scores and due and (period := score_period(due[0], panel)):
        state.record.append(period)
    if not panel.sessions_between(now - _HORIZON - PERIOD, now).any():
        return  # The game is not running, and would only forget.

    terms = state.terms = _refit_terms(state, panel, now, game)
    lessons = _lessons(panel, time)
    _learn_payers(state, terms, lessons.of(payers=True))
    totals = panel.purchases(np.flatnonzero(panel.first_bought <= now), now).total
    _learn_non_payers(state, terms, lessons.of(payers=False), giant_limit(totals))

    if state.followed_payers >= FEWEST_FOLLOWED and (state.served or state.payers >= FEWEST_PAYERS):
        payers = Fit(state.pays.weights, state.payer_ranges.lows, state.payer_ranges.highs)
        non_payers = Fit(state.first_pays.weights, state.non_payer_ranges.lows, state.non_payer_ranges.highs)
        count, spent = state.first_purchases
        first_value = (max(spent, 0) + terms.typical_amount) / (count + 1)
        is_known = state.followed_non_payers >= FEWEST_FOLLOWED
        state.served = SpendingModel(time, terms, payers, non_payers if is_known else None, first_value)
        state.unscored.append(state.served)


def _refit_terms(state: SpendingState, panel: Panel, now: int, game: Game) -> Terms:
    """Count the payers, and refit BG/NBD and the typical amount to them."""
    terms = state.terms or Terms(game.churn_after, game.timezone, len(game.activations))
    players = np.flatnonzero((panel.began <= now) & (panel.first_bought <= now))
    state.payers = round(panel.weights[players].sum())
    # Keys are hashes, so the first players are a random sample. Refunds may have left some with no purchase day.
    payers = panel.situations(players[:_BGNBD_PAYERS], now)
    payers = payers.take(payers.purchases.days > 0)
    days, first_day, last_day, _, total = payers.purchases
    if not len(days):
        return terms
    age = np.maximum(terms.today(payers, ARRAYS), last_day) - first_day
    amounts = np.sort(np.maximum(total, 0) / days)
    # The largest amounts are capped, or one giant order would raise what is expected of every new payer.
    typical = np.minimum(amounts, amounts[(len(amounts) - 1) * 99 // 100]).mean()
    repeats = terms.repeats.refit(days - 1, last_day - first_day, age)
    return replace(terms, repeats=repeats, typical_amount=float(typical) or terms.typical_amount)


def _lessons(panel: Panel, time: int) -> _Lessons:
    """Draw moments from the ten days whose outcomes were complete just before `time`."""
    start = time - _HORIZON - PERIOD
    players, moments, weights = (np.concatenate(each) for each in zip(*_draws(panel, start, time), strict=True))
    kept = np.flatnonzero(panel.have_begun(players, moments) & (moments >= (panel.since or 0)))
    kept = kept[is_seen(panel, players[kept], moments[kept])]
    players, moments = players[kept], moments[kept]
    spent = panel.spending(players, moments, moments + _HORIZON)
    # The periods of three refits overlap, so each counts a third. The priors then weigh against independent outcomes.
    return _Lessons(players, panel.situations(players, moments), spent, weights[kept] * PERIOD / _HORIZON)


def _draws(panel: Panel, start: int, time: int) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Yield players, moments and weights for each stratum of the players.

    Most players are long gone and never pay, and a sample of them says as much as all. The few who are about to pay get
    several moments each, since a first purchase often comes within a day or two of the install. A row's weight is the
    inverse of its chance of being drawn, so the strata bias nothing.
    """
    end = start + PERIOD - SECOND
    has_paid, will_pay = panel.first_bought <= start, panel.amounts_between(start, time - SECOND) > 0
    plays = panel.sessions_between(start - PERIOD, end) > 0
    strata = np.where(panel.began <= end, 4 * has_paid + 2 * will_pay + plays, -1)
    # Each refit has its own order of the players, which depends on nothing but their keys.
    with np.errstate(over="ignore"):
        mixed = (panel.keys.astype(np.uint64) ^ np.uint64(time // PERIOD) * _GOLDEN) * _GOLDEN
    for stratum in range(8):
        players = np.flatnonzero(strata == stratum)
        size = len(players)
        if size > _STRATUM_ROWS:
            players = np.sort(players[np.argpartition(mixed[players], _STRATUM_ROWS)[:_STRATUM_ROWS]])
        each = min(_STRATUM_ROWS // max(len(players), 1), _MOMENTS_OF_A_PLAYER)
        spacing = PERIOD // SECOND // each
        phases = (mixed[players] >> np.uint64(8)).astype(np.int64) % spacing
        moments = start + (phases[:, None] + spacing * np.arange(each)) * SECOND
        weights = panel.weights[players] * size / max(moments.size, 1)
        yield players.repeat(each), moments.ravel(), weights.repeat(each)


def _learn_payers(state: SpendingState, terms: Terms, lessons: _Lessons) -> None:
    state.followed_payers = max(state.followed_payers, lessons.distinct_players())
    prior = terms.of_payer(lessons.situations, ARRAYS)
    inputs = state.payer_ranges.widen_and_clip(prior.terms, terms.nodes)
    state.pays.learn(Rows(inputs, prior.log_odds, lessons.spent.paid, lessons.weights), _FADING)


def _learn_non_payers(state: SpendingState, terms: Terms, lessons: _Lessons, largest: float) -> None:
    """Learn from the players who had not yet paid.

    No new payer counts for more than `largest`, or one giant order would raise the value of every other player.
    """
    state.followed_non_payers = max(state.followed_non_payers, lessons.distinct_players())
    inputs = state.non_payer_ranges.widen_and_clip(terms.of_non_payer(lessons.situations, ARRAYS), terms.nodes)
    paid, weights = lessons.spent.paid, lessons.weights
    rows = Rows(inputs, np.full(len(paid), FIRST_PURCHASE_LOG_ODDS), paid, weights)
    state.first_pays.learn(rows, _FADING)
    count, spent = state.first_purchases
    count = _FADING * count + float(weights[paid].sum())
    spent = _FADING * spent + float(weights[paid] @ lessons.spent.value[paid].clip(-largest, largest))
    state.first_purchases = count, spent
