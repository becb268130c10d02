"""Judges rules as new nodes of the activation network, by their edge into `quit`.

Players who stay longer, or play more in a sitting, come across more of everything. So a rule is judged twice: with
tenure held fixed, and with the size of the player's sessions held fixed as well. It must pass both, with one sign.

Many rules are screened at once by the score test, which needs no fit of its own. With X the inputs of the fitted node,
p its predictions, W = diag(p·(1 − p)) and c a rule's column, let c̃ be what is left of c after regressing it on X with
weights W. Then z = c̃·(y − p) / √(c̃·W·c̃), and the rule's weight is about c̃·(y − p) / c̃·W·c̃.
"""

from collections.abc import Sequence
from functools import cached_property
from statistics import NormalDist
from typing import Literal, NamedTuple

import numpy as np

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.binomial import Binomial, sigmoid
from consumers.models.discovery.sessions import Sessions

SMALLEST_WEIGHT = 0.3
"""The smallest weight that is reported, which is the same as for an edge of the network."""
FEWEST_SESSIONS = 200
FEWEST_WITH_RULE = 10
MOST_SUGGESTIONS = 8
Z95 = 1.959964

_SCREENED, _SHORTLIST, _RULES_AT_ONCE = 2.5, 40, 50
_FALSE_SUGGESTIONS = 0.05
_DETERMINED = 0.75
"""A rule only marks tenure or size if they predict this share of the variance in whether it is on."""
_DUPLICATE = 0.05
_SIMPLER = 0.5
"""A plain event is preferred to a condition or a count, unless that has a z-score higher by this much."""

Marks = Literal["tenure", "size"]


class Reached(NamedTuple):
    """Who reached a rule, and in which of their sessions."""

    players: Ints
    sessions: Ints
    is_plain: bool = True


class Estimate(NamedTuple):
    """The weight of a rule's edge into `quit`, in log-odds, with its standard error."""

    weight: float
    error: float

    @property
    def is_clear(self) -> bool:
        """Say whether the weight is both large enough to matter and significant at 5%."""
        return abs(self.weight) >= max(SMALLEST_WEIGHT, Z95 * self.error)


class Edge(NamedTuple):
    """A rule's edge into `quit`, in three fits that hold more and more fixed."""

    plain: Estimate
    with_tenure: Estimate
    with_size: Estimate
    marks: Marks | None
    """What the rule is only a sign of, if anything."""

    @property
    def fits(self) -> tuple[Estimate, Estimate, Estimate]:
        """Return the three estimates: plain, with tenure held fixed, and with the size of sessions held fixed."""
        return self.plain, self.with_tenure, self.with_size

    @property
    def found(self) -> bool:
        """Say whether every fit shows a clear effect in the same direction, and the rule marks nothing else."""
        return not self.marks and all(fit.is_clear and fit.weight * self.plain.weight > 0 for fit in self.fits)


class Discoveries(NamedTuple):
    """The outcome of a search among candidate rules."""

    confirmed: dict[int, float]
    """By the place of each rule that held up on the other half of the players, its weight there. Best first."""
    marks: dict[int, Marks]
    """The rules that are only a sign of tenure, or of long sessions."""


class _Scores(NamedTuple):
    score: Floats
    information: Floats
    unexplained: Floats
    """The share of the rule's variance that the inputs do not predict."""

    @property
    def z(self) -> Floats:
        return self.score / np.sqrt(self.information + 1)  # The 1 is the precision of a weight's prior.

    @property
    def weight(self) -> Floats:
        return self.score / (self.information + 1)


class _QuitNode:
    """The `quit` node, fitted to some sessions, against which further inputs (N, C) are tested."""

    def __init__(self, inputs: Floats, quit_after: Floats) -> None:
        self._problem = Binomial(inputs, np.ones(len(quit_after)), quit_after)
        self._parameters = self._problem.fit()
        chance = sigmoid(inputs @ self._parameters)
        self._residuals, self._weights = quit_after - chance, chance * (1 - chance)
        weighted = inputs * self._weights[:, None]
        self._inverse = np.linalg.inv(weighted.T @ inputs + 1e-6 * np.eye(inputs.shape[1]))

    def test(self, on: Floats) -> _Scores:
        """Test each input by itself."""
        weighted, shared, score = self._project(on)
        total = weighted.sum(0)
        information = np.maximum(total - (shared * (self._inverse @ shared)).sum(0), 0)
        variance = total - total**2 / self._weights.sum()
        return _Scores(score, information, np.where(variance > 1e-9, information / np.maximum(variance, 1e-9), 1))

    def test_together(self, on: Floats) -> tuple[Floats, Floats]:
        """Return the inputs' scores (C,), and their information (C, C)."""
        weighted, shared, score = self._project(on)
        return score, weighted.T @ on - shared.T @ self._inverse @ shared

    def with_input(self, on: Floats) -> Estimate:
        """Refit the node with one more input (N,), and return its weight."""
        problem = self._problem._replace(inputs=np.column_stack([self._problem.inputs, on]))
        parameters = problem.fit(np.append(self._parameters, 0))
        return Estimate(float(parameters[-1]), float(problem.standard_errors(parameters)[-1]))

    def _project(self, on: Floats) -> tuple[Floats, Floats, Floats]:
        inputs, weighted = self._problem.inputs, on * self._weights[:, None]
        shared = inputs.T @ weighted
        return weighted, shared, self._residuals @ on - self._residuals @ inputs @ self._inverse @ shared


class Trials:
    """Fits rules one at a time, each as if it alone had been added to the definition."""

    def __init__(self, sessions: Sessions) -> None:
        self._sessions, self._controls = sessions, sessions.controls()

    def edge(self, rule: Reached) -> Edge | None:
        """Return the rule's edge, or None if too few sessions have it on, or off."""
        sessions, controls = self._sessions, self._controls
        on = sessions.switched_on(rule.players, rule.sessions)
        if len(on) < FEWEST_SESSIONS or min(on.sum(), (~on).sum()) < FEWEST_WITH_RULE:
            return None
        # A rule that the definition already has takes that node's place.
        nodes = controls.nodes[:, (controls.nodes != on[:, None]).any(0)]
        bias, column = controls.tenure[:, :1], on.astype(np.float64)
        plain = _QuitNode(np.hstack([bias, nodes]), sessions.quit).with_input(column)
        with_tenure = _QuitNode(np.hstack([bias, nodes, sessions.network_tenure()]), sessions.quit).with_input(column)
        node = self._with_size
        if nodes.shape != controls.nodes.shape:
            node = _QuitNode(np.hstack([controls.tenure, controls.size, nodes]), sessions.quit)
        with_size = node.with_input(column)
        [marks] = _marks(*(each.test(column[:, None]) for each in self._without_nodes), judged=np.zeros(1, bool))
        if with_tenure.is_clear and with_tenure.weight < 0 and _is_explained_away(with_tenure.weight, *with_size):
            marks = marks or "size"
        return Edge(plain, with_tenure, with_size, marks)

    @cached_property
    def _with_size(self) -> _QuitNode:
        return _QuitNode(np.hstack(self._controls), self._sessions.quit)

    @cached_property
    def _without_nodes(self) -> tuple[_QuitNode, _QuitNode]:
        tenure, size, _ = self._controls
        return _QuitNode(tenure, self._sessions.quit), _QuitNode(np.hstack([tenure, size]), self._sessions.quit)


def search(sessions: Sessions, rules: Sequence[Reached]) -> Discoveries:
    """Screen the rules on half of the players, and confirm the best on the other half."""
    if sessions.known.sum() < FEWEST_SESSIONS or not rules:
        return Discoveries({}, {})
    controls, quit_after = sessions.controls(), sessions.quit
    screening = sessions.player[sessions.known] % 2 == 0

    def columns(places: Sequence[int], rows: Bools) -> Floats:
        return np.column_stack([sessions.switched_on(*rules[at][:2])[rows] for at in places]).astype(np.float64)

    def fitted(rows: Bools, *inputs: Floats) -> _QuitNode:
        return _QuitNode(np.hstack([each[rows] for each in inputs]), quit_after[rows])

    nodes = [fitted(screening, controls.tenure), fitted(screening, *controls[:2]), fitted(screening, *controls)]
    batches = [range(at, min(at + _RULES_AT_ONCE, len(rules))) for at in range(0, len(rules), _RULES_AT_ONCE)]
    tested = [[node.test(on) for node in nodes] for on in (columns(batch, screening) for batch in batches)]
    by_tenure, by_size, by_all = (_Scores(*each) for each in np.concatenate(tested, axis=-1))

    marks = _marks(by_tenure, by_size, judged=by_tenure.z < -2 * Z95)
    agrees = (by_tenure.z * np.sign(by_all.z) > Z95) & (by_all.unexplained > _DUPLICATE)
    strongest = np.argsort(-abs(by_all.z), kind="stable").tolist()
    shortlist = [at for at in strongest if agrees[at] and not marks[at] and abs(by_all.z[at]) > _SCREENED][:_SHORTLIST]
    confirmed = {}
    if shortlist and (~screening).any():
        handicaps = np.array([0 if rules[at].is_plain else _SIMPLER for at in shortlist])
        best = [shortlist[at] for at in _select(*nodes[2].test_together(columns(shortlist, screening)), handicaps)]
        if best:
            held_out = fitted(~screening, *controls).test_together(columns(best, ~screening))
            confirmed = {best[at]: weight for at, weight in _confirm(*held_out, np.sign(by_all.z[best])).items()}
    return Discoveries(confirmed, {at: each for at, each in enumerate(marks) if each})


def _marks(by_tenure: _Scores, by_size: _Scores, *, judged: Bools) -> list[Marks | None]:
    """Say what each rule is only a sign of. One that is `judged` to go with staying must also survive size."""
    is_tenure = by_tenure.unexplained < 1 - _DETERMINED
    vanishes = _is_explained_away(by_tenure.weight, by_size.weight, 1 / np.sqrt(by_size.information + 1))
    is_size = (by_size.unexplained < 1 - _DETERMINED) | (judged & vanishes)
    return ["tenure" if tenure else "size" if size else None for tenure, size in zip(is_tenure, is_size, strict=True)]


def _is_explained_away(before: Floats | float, after: Floats | float, error: Floats | float) -> Bools:
    """Say whether a negative weight has lost half of its size, and is no longer clear."""
    return np.asarray((after > before / 2) & (after > -np.maximum(SMALLEST_WEIGHT, Z95 * error)))


def _select(score: Floats, information: Floats, handicaps: Floats) -> list[int]:
    """Pick rules one at a time, each for what it adds to those before it, so that its near copies drop out."""
    chosen: list[int] = []
    signs, whole = np.sign(score), information.diagonal()
    while len(chosen) < MOST_SUGGESTIONS:
        left = np.maximum(information.diagonal(), 0)
        z = signs * score / np.sqrt(left + 1)
        eligible = (z > _SCREENED) & (abs(score) >= SMALLEST_WEIGHT / 2 * left) & (left > _DUPLICATE * whole)
        if not eligible.any():
            break
        chosen.append(int(np.argmax(np.where(eligible, z - handicaps, 0))))
        score, information = _given(chosen[-1], score, information)
    return chosen


def _confirm(score: Floats, information: Floats, signs: Floats) -> dict[int, float]:
    """Test each rule in its screened direction, given those confirmed before it, with Bonferroni's bound."""
    needed, confirmed = -NormalDist().inv_cdf(_FALSE_SUGGESTIONS / len(signs)), {}
    for at, sign in enumerate(signs):
        precision = max(information[at, at], 0) + 1
        if sign * score[at] >= max(needed * np.sqrt(precision), SMALLEST_WEIGHT * precision):
            confirmed[at] = float(score[at] / precision)
            score, information = _given(at, score, information)
    return confirmed


def _given(held: int, score: Floats, information: Floats) -> tuple[Floats, Floats]:
    """Return the scores and information that are left once one of the inputs is held fixed."""
    slopes = information[:, held] / information[held, held]
    return score - slopes * score[held], information - np.outer(slopes, information[held])
