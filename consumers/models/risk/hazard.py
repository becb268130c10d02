"""Risk as a hazard of returning.

The time to return is cut into bins, and a player who enters bin j returns in it with log-odds

    z_j = α_j + x·(β + γ m_j + δ max(m_j, 0) + ε w_j + ζ f_j),        m_j = ln(the bin's geometric middle, in days) / 3

where x are the player's TERMS, w_j is 1 for the narrow bins at whole weeks, and f_j is 1 for those past both two weeks
and `churn_after`. The chance of staying away through the bin is exp(−softplus(z_j)), so

    risk(s, T) = exp(−Σ_j softplus(z_j) × the share of bin j that lies between the silence s and the horizon T).

What is served has each z_j corrected by the track record: see `correction.py`.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, cached_property
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from consumers.models.arrays import Floats, Ints
from consumers.models.binomial import softplus
from consumers.models.network.sdbn import TENURES
from consumers.models.network.transitions import tenure_level, unpack
from consumers.models.risk.baseline import EVERY_ROW, USUAL_RATE, Baseline, bin_shares, log_widths, network_terms
from consumers.models.risk.batch import TrainingBatch
from consumers.models.risk.correction import Correction, Scored, ServedWeights
from consumers.models.risk.exits import ExitCounts
from consumers.models.risk.newton import Design, Evidence, Prior
from consumers.models.risk.reasons import Contribution, Wording
from consumers.models.risk.terms import HABIT_TERMS, PLAY_TERMS, PlayerColumns, habit_terms, is_whole_weeks, play_terms
from consumers.models.risk.youth import youth
from consumers.players.bins import bin_edges
from consumers.players.player import NOT_SENT, SessionStats
from schemas.answers import Reason
from schemas.model import HazardParameters, RiskModelParameters
from schemas.times import DAY, SECOND, format_span

TERMS = (*HABIT_TERMS, *PLAY_TERMS, "exit", "network")
_SCORE, _WINS = TERMS.index("score"), TERMS.index("wins")
_MEASURES = slice(_SCORE, _WINS + 1)
"""The terms that a session may lack."""
_OF_THE_SESSION = ("session_size", "minutes", "variety")
_GROUPS = np.array(
    [
        [any(word in term for word in _OF_THE_SESSION) for term in TERMS],
        *([term == alone for term in TERMS] for alone in ("score", "wins", "exit")),
        [True] * len(TERMS),
    ],
    float,
)
"""Sums of terms, for reasons: the last session's size, three single ones, and all."""
_INTERVALS_AT_ONCE = 5_000
_LEAST = 2e-6
"""Short of the horizon, a risk is never quite 0 or 1."""


class HazardMemory(Struct):
    """What training carries from one step to the next, and serving does not need."""

    evidence: Evidence = field(default_factory=Evidence)
    exits: ExitCounts = field(default_factory=ExitCounts)
    active: list[float] = field(default_factory=list)
    """Players' time while active, in days; then its sums with each term, each activation and each tenure node."""
    unmeasured: tuple[float, float] = (0.0, 0.0)
    """How much of that time followed a session with no score, and one with no wins or losses. Their sums omit it."""


class HazardModel(Struct, frozen=True, dict=True):
    """The model as it is served, in a few kilobytes: it is stored in every checkpoint, and sent to every API process.

    Risk is the probability that a silence lasts until the horizon, for a player with a given past and mask of
    activations. It never falls with the silence, nor rises with the horizon.
    """

    baseline: Baseline
    weights: list[float]
    """α for each bin, then β to ζ, each for all of TERMS."""
    exits: dict[int, float] = field(default_factory=dict)
    """How much higher the log-odds of quitting are after a session with this exit."""
    typical: list[float] = field(default_factory=list)
    """Over active players: the mean of each of TERMS, then the share with each activation and each tenure node."""
    sessions: int = 0
    """The sessions that it has learned from."""
    first_end: int = 0
    watched: int = 0
    """How long it has watched players, from `first_end`, the end of the first of those sessions."""
    unsent_as: tuple[float, float] = (0.0, 0.0)
    """What it has learned to read for a score, and for wins, that a session lacks. Each step sets them to the typical
    player's, so that a lack neither raises nor lowers a risk."""
    correction: Correction | None = None
    """It changes what is served, and never what is learned."""

    @classmethod
    def untrained(cls, churn_after: int) -> Self:
        """Return the model that the prior alone gives."""
        nothing = np.zeros(len(log_widths(churn_after)))
        return cls(Baseline.of(churn_after, nothing, nothing, [], 0, 0), _prior(churn_after).mean.tolist())

    def learn(self, memory: bytes, batch: TrainingBatch) -> tuple[Self, bytes]:
        """Return the next model, and the `memory` that its own next step needs. The memory starts empty."""
        known = msgspec.msgpack.decode(memory, type=HazardMemory) if memory else HazardMemory()
        intervals, churn_after, weights = batch.intervals, self.baseline.churn_after, np.array(self.weights)
        # These terms come from the network and the exits as they were, which have not seen this batch's outcomes.
        terms = _terms([(self, EVERY_ROW)], intervals.columns)
        typical = _count_active(known, terms, batch)
        np.copyto(terms[:, _MEASURES], typical[_MEASURES], where=intervals.columns.unsent)
        known.evidence.fade(batch.fading)
        for start in range(0, len(intervals), _INTERVALS_AT_ONCE):
            part = slice(start, start + _INTERVALS_AT_ONCE)
            inputs = Design(terms[part], intervals.entered[part], _shapes(churn_after))
            hits = intervals.returned[part].T[intervals.entered[part].T]
            weights = known.evidence.add(inputs, hits, weights, _prior(churn_after))
        known.exits.add(batch.labels, batch.fading)

        first_end = self.first_end or (int(intervals.ends[0]) if len(intervals) else 0)
        model = replace(
            self,
            baseline=batch.baseline,
            weights=weights.tolist(),
            exits=known.exits.effects(),
            typical=typical.tolist(),
            unsent_as=(typical.item(_SCORE), typical.item(_WINS)),
            sessions=self.sessions + int(np.sum((intervals.since == 0) & intervals.entered.any(1))),
            first_end=first_end,
            watched=int(np.max(intervals.ends + intervals.until - first_end, initial=self.watched)),
        )
        return model, msgspec.msgpack.encode(known)

    def risks(self, past: SessionStats, states: Ints, silences: Ints, horizon: int) -> Floats:
        """Score columns of players, for whom the fields of `past` are arrays. At or past the horizon, risk is 1."""
        players = PlayerColumns.of(past, states, self.baseline.churn_after)
        return self.score_by_era([(self, EVERY_ROW)], players, silences, horizon).risks

    @classmethod
    def score_by_era(
        cls, eras: Sequence[tuple[Self, slice]], players: PlayerColumns, silences: Ints, horizon: int
    ) -> Scored:
        """Do what `risks` does, with each run of rows scored by its own model, as the track record needs."""
        terms, shares = _terms(eras, players), bin_shares(eras[0][0].baseline.churn_after, silences, horizon)
        bins = shares.shape[1]
        served = [(each.served, rows) for each, rows in eras]
        z = np.concatenate([each.alpha[:bins] + terms[rows] @ each.slopes[:, :bins] for each, rows in served])
        hazards = softplus(z)
        risks = np.exp(-np.einsum("nj,nj->n", hazards, shares))
        return Scored(np.where(silences < horizon, risks.clip(_LEAST, 1 - _LEAST).round(6), 1.0), z, hazards, shares)

    def explain(
        self, past: SessionStats, state: int, silence: int, horizon: int, wording: Wording
    ) -> tuple[float, list[Reason]]:
        """Return one player's risk, and its reasons.

        The effects add up to the player's log-odds, less those of a typical active player who has just played.
        """
        baseline, edges = self.baseline, bin_edges(self.baseline.churn_after)
        terms = habit_terms(past, baseline.churn_after) + play_terms(past)
        terms += self.exits.get(past.exit, 0.0), baseline.network_term(state, past.sessions)
        if past.score == NOT_SENT:
            terms[_SCORE] = self.unsent_as[0]
        if past.wins == NOT_SENT:
            terms[_WINS] = self.unsent_as[1]
        apart = np.array(terms) - self._typical_terms
        by_bin = self.served.slopes
        shifts = apart.dot(by_bin).tolist()

        # Each bin's difference from the typical hazard is shared among the terms along the secant of softplus.
        hazard, usual, secants = 0.0, 0.0, [0.0] * len(shifts)
        for place, start, end, usual_z, usual_hazard in self._bins[bisect_right(edges, silence) - 1 :]:
            if start >= horizon:
                break
            share = ((end if end < horizon else horizon) - (start if start > silence else silence)) / (end - start)
            shift = shifts[place] or 1e-9
            own = math.log1p(math.exp(z)) if (z := usual_z + shift) < 36 else z
            hazard += share * own
            usual += share * usual_hazard
            secants[place] = share * (own - usual_hazard) / shift

        usual_logit = _logit(usual)
        scale = (_logit(hazard) - usual_logit) / (hazard - usual) if hazard != usual else 0.0
        slopes = by_bin.dot(secants)
        size, score, wins, ending, whole = _GROUPS.dot(slopes * apart).tolist()
        by_network = scale * slopes.item(-1)
        nodes = [by_network * by_state[state >> node & 1] for node, by_state in enumerate(self._activations)]
        at_once = self._usual_at_churn if horizon == baseline.churn_after else self._usual_logit(horizon)
        effects: list[Contribution] = [
            (usual_logit - at_once, "silence", baseline.back_sooner(silence, horizon)),
            (scale * (whole - size - score - wins - ending) - sum(nodes), "history", 0),
            (scale * size, "session_size", 0),
            (scale * score, "score", apart.item(_SCORE)),
            (scale * wins, "wins", apart.item(_WINS)),
            (scale * ending, "exit", scale * ending),
        ]
        risk = round(max(_LEAST, min(1 - _LEAST, math.exp(-hazard))), 6)
        return risk, wording.reasons(effects, nodes, past, state, silence)

    def young(self, horizon: int) -> str | None:
        """Return a warning if the model has seen too little for this horizon, and otherwise None."""
        return youth(self.sessions, self.watched, self.baseline.churn_after, horizon)

    def parameters(self) -> RiskModelParameters:
        """Return the weights and the correction as `/v1/model` shows them."""
        beta, gamma, delta, epsilon, zeta = (dict(zip(TERMS, row, strict=True)) for row in self._coefficients.tolist())
        ends = map(format_span, bin_edges(self.baseline.churn_after)[1:])
        alpha = dict(zip(ends, self._alpha.tolist(), strict=True))
        hazard = HazardParameters(alpha=alpha, beta=beta, gamma=gamma, delta=delta, epsilon=epsilon, zeta=zeta)
        correction = self.correction.parameters() if self.correction else None
        weights = dict.fromkeys(("bias", "survival", "log_silence", "silence"), 0.0)
        weights |= {term: -weight for term, weight in beta.items()}
        return RiskModelParameters(
            kind="hazard", serving="logistic", weights=weights, hazard=hazard, correction=correction
        )

    def _usual_logit(self, horizon: int) -> float:
        """Return the log-odds of churn for a typical player who has just played."""
        hazard = 0.0
        for _, start, end, _, usual_hazard in self._bins:
            if end >= horizon:
                return _logit(hazard + usual_hazard * (horizon - start) / (end - start))
            hazard += usual_hazard
        return _logit(hazard)

    @cached_property
    def _usual_at_churn(self) -> float:
        return self._usual_logit(self.baseline.churn_after)

    @cached_property
    def _alpha(self) -> Floats:
        return np.array(self.weights[: len(self.baseline.hazards)])

    @cached_property
    def _coefficients(self) -> Floats:
        """Return the weights β to ζ, as (5, TERMS)."""
        return np.reshape(self.weights[len(self._alpha) :], (-1, len(TERMS)))

    @cached_property
    def served(self) -> ServedWeights:
        """Return the weights of each bin, after the correction."""
        slopes = self._coefficients.T @ _shapes(self.baseline.churn_after).T
        if self.correction is None:
            return ServedWeights(self._alpha, slopes, self._alpha)
        return self.correction.apply(self.baseline, self._alpha, slopes)

    @cached_property
    def _typical_terms(self) -> Floats:
        return np.array(self.typical[: len(TERMS)])

    @cached_property
    def _bins(self) -> list[tuple[int, int, int, float, float]]:
        """Return each bin's place, start and end, and the typical player's z and hazard in it."""
        edges, z = bin_edges(self.baseline.churn_after), self.served.alpha + self._typical_terms @ self.served.slopes
        return list(zip(range(len(z)), edges[:-1], edges[1:], z.tolist(), softplus(z).tolist(), strict=True))

    @cached_property
    def _activations(self) -> list[tuple[float, float]]:
        """Return what each activation adds to the network's term against the typical player, while off and while on."""
        shares = self.typical[len(TERMS) : -len(TENURES)]
        return [(-weight * on, weight * (1 - on)) for weight, on in zip(self.baseline.quit[1:], shares, strict=False)]


def _terms(eras: Sequence[tuple[HazardModel, slice]], players: PlayerColumns) -> Floats:
    """Return the players' terms x, as (N, TERMS)."""
    codes = np.unique(players.exits)
    places = codes.searchsorted(players.exits)
    exits = [np.array([each.exits.get(code, 0.0) for code in codes.tolist()])[places[rows]] for each, rows in eras]
    network = network_terms([(each.baseline, rows) for each, rows in eras], players.states, players.sessions)
    terms = np.column_stack([players.own_terms, np.concatenate(exits), network])
    if players.unsent.any():
        for each, rows in eras:
            np.copyto(terms[rows, _MEASURES], each.unsent_as, where=players.unsent[rows])
    return terms


def _count_active(known: HazardMemory, terms: Floats, batch: TrainingBatch) -> Floats:
    """Add the batch's active time to the memory, and return the means that make `HazardModel.typical`."""
    intervals, unsent = batch.intervals, batch.intervals.columns.unsent
    days = np.maximum(np.minimum(intervals.silence, batch.baseline.churn_after) - intervals.since, 0) / DAY
    on = intervals.after | ((1 << tenure_level(intervals.past.sessions)) - 1) << batch.nodes
    values = np.column_stack([terms, unpack(on, batch.nodes + len(TENURES))])
    values[:, _MEASURES][unsent] = 0
    active = np.append(days.sum(), days @ values) + batch.fading * np.array(known.active or 0.0)
    unmeasured = days @ unsent + batch.fading * np.array(known.unmeasured)
    known.active, known.unmeasured = active.tolist(), tuple(unmeasured.tolist())

    watched = np.full(len(active) - 1, active[0])
    watched[_MEASURES] -= unmeasured
    # The floor is far above the rounding error of that subtraction, for a measure that nobody has sent for years.
    return np.asarray(active[1:] / np.maximum(watched, 1e-9 * active[0] + 1e-12))


def _logit(hazard: float) -> float:
    """Return the log-odds of the risk exp(−hazard)."""
    return -hazard - math.log(-math.expm1(-hazard) or 1e-300)


@cache
def _middles(churn_after: int) -> Floats:
    return np.asarray((np.log(np.array(bin_edges(churn_after)[1:]) / DAY) - log_widths(churn_after) / 2) / 3)


@cache
def _shapes(churn_after: int) -> Floats:
    """Return (bins, 5): what multiplies each of β to ζ in each bin."""
    edges, m = np.array(bin_edges(churn_after)), _middles(churn_after)
    weekly = is_whole_weeks((edges[:-1] + edges[1:]) // 2 // SECOND)
    return np.column_stack([np.ones(len(m)), m, np.maximum(m, 0), weekly, edges[1:] > max(14 * DAY, churn_after)])


@cache
def _prior(churn_after: int) -> Prior:
    """Return the prior of the weights. Neighbouring α are correlated, so an empty bin follows those before it."""
    widths, m = log_widths(churn_after), _middles(churn_after)
    together = np.eye(len(m)) + 4 * np.exp(-np.abs(m - m[:, None]))
    ridge = [20.0 if term in (*HABIT_TERMS, "network") else 100.0 for term in TERMS] * 3 + [100.0] * 2 * len(TERMS)
    precision = np.diag([*np.zeros(len(m)), *ridge])
    precision[: len(m), : len(m)] = np.linalg.inv(together)
    return Prior(np.append(np.log(np.expm1(USUAL_RATE * widths)), np.zeros(len(ridge))), precision)
