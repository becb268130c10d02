"""The saturable dynamic Bayesian network of Saurou et al. (2022), fitted exactly from counts.

x is the vector of K activations, which only ever switch on. In a session, node j, if still off, switches on with
probability sigmoid(bias[j] + weights[j]·x), where x is the state before the session. The player then quits with
probability sigmoid(quit·[1, x]), where x is the state after it. A second fit of quit also sees the tenure nodes.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from consumers.models.arrays import Floats, Ints
from consumers.models.binomial import Binomial
from consumers.models.network.transitions import (
    CENSORED,
    FOLDS,
    QUIT,
    RETURNED,
    TENURES,
    Transitions,
    tenure_level,
    unpack,
)

__all__ = [
    "CENSORED",
    "FOLDS",
    "QUIT",
    "RETURNED",
    "TENURES",
    "Network",
    "Transitions",
    "quit_logit",
    "refit",
    "regressions",
]


@dataclass(frozen=True, eq=False)
class Network:
    """The fitted parameters of a network of K activations, in log-odds."""

    bias: Floats
    """(K,): the log-odds that each node switches on while all others are off."""
    weights: Floats
    """(K, K), as [target, source]. The diagonal is 0."""
    quit: Floats
    """(1 + K,): the bias, then the nodes."""
    quit_with_tenure: Floats
    """(1 + K + len(TENURES),): the bias, the nodes, then the tenure nodes. Predictions use this one."""

    @property
    def nodes(self) -> int:
        """Return K, the number of activations."""
        return len(self.bias)

    def activation_logits(self, on: Floats) -> Floats:
        """Return the log-odds (..., K) that each node, if off, switches on in a session that begins
        in `on` (..., K).
        """
        return self.bias + on @ self.weights.T

    def parameters(self) -> list[Floats]:
        """Return one vector for each of `regressions`, with its bias first."""
        return [*np.column_stack([self.bias, self.weights]), self.quit, self.quit_with_tenure]

    @classmethod
    def from_parameters(cls, parameters: list[Floats]) -> Self:
        """Build a network from vectors in the order of `parameters`."""
        *activations, plain, with_tenure = parameters
        table = np.reshape(activations, (len(activations), 1 + len(activations)))
        return cls(table[:, 0], table[:, 1:], plain, with_tenure)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Network) and self.to_json() == other.to_json()

    def to_json(self) -> dict[str, Any]:
        """Return the parameters as plain lists."""
        return {name: array.tolist() for name, array in vars(self).items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        """Build a network from what `to_json` returned."""
        bias, weights, plain, with_tenure = (
            np.array(stored[name], np.float64) for name in ("bias", "weights", "quit", "quit_with_tenure")
        )
        return cls(bias, weights.reshape(len(bias), len(bias)), plain, with_tenure)


def regressions(transitions: Transitions, nodes: int) -> Iterator[Binomial]:
    """Yield the network as K + 2 independent problems: each activation node, then quit, then quit with tenure."""
    began = transitions.beginnings(nodes)
    inputs = _with_bias(began.states, nodes)
    for node in range(nodes):
        at_risk = np.flatnonzero(inputs[:, 1 + node] == 0)
        yield Binomial(inputs[at_risk], began.sessions[at_risk], began.activations[at_risk, node])
    ended = transitions.endings(by_tenure=False)
    yield Binomial(_with_bias(ended.states, nodes), ended.sessions, ended.quits)
    ended = transitions.endings(by_tenure=True)
    tenure = (1 << ended.levels) - 1
    yield Binomial(_with_bias(ended.states | tenure << nodes, nodes + len(TENURES)), ended.sessions, ended.quits)


def refit(transitions: Transitions, nodes: int, start: Network | None = None) -> Network:
    """Return the penalised maximum-likelihood network. `start` only makes it quicker to find."""
    starts = start.parameters() if start else [None] * (nodes + 2)
    return Network.from_parameters(
        [problem.fit(first) for problem, first in zip(regressions(transitions, nodes), starts, strict=True)]
    )


def quit_logit(quit_with_tenure: Floats, after: Ints | int, session: Ints | int) -> Floats:
    """Return the log-odds of quitting after the session with this number, which ended in the state `after`."""
    nodes = len(quit_with_tenure) - 1 - len(TENURES)
    by_level = quit_with_tenure[0] + np.concatenate([[0.0], quit_with_tenure[1 + nodes :].cumsum()])
    return np.asarray(by_level[tenure_level(session)] + unpack(after, nodes) @ quit_with_tenure[1 : 1 + nodes])


def _with_bias(states: Ints, nodes: int) -> Floats:
    return unpack(states << 1 | 1, 1 + nodes)
