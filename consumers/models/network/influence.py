"""The influence matrix: every edge of the activation network, with its uncertainty and whether it counts as found."""

import numpy as np
from scipy.special import ndtr

from consumers.models.arrays import Bools, Floats
from consumers.models.binomial import Binomial
from consumers.models.multiple_tests import benjamini_hochberg
from consumers.models.network.sdbn import FOLDS, TENURES, Network, Transitions, refit, regressions
from consumers.models.network.transitions import unpack
from consumers.players.implication import implies
from schemas.game import Game
from schemas.network import QUIT_NODE, Edge, FoldCheck, NetworkPart, Node, TenureNode
from schemas.responses import Missing

SMALLEST_WEIGHT = 0.3
FEWEST_SESSIONS = 20
_Z95 = 1.959964


def study_network(game: Game, transitions: Transitions) -> NetworkPart | Missing:
    """Fit the network to the counts of any period."""
    count = len(game.activations)
    if not count:
        return Missing(unavailable="The game has no activations. Add an [activations] table to game.toml.")
    if transitions.sessions < FEWEST_SESSIONS:
        return Missing(
            unavailable=f"The network needs {FEWEST_SESSIONS} sessions whose outcome is known, and this period has "
            f"{transitions.sessions}. An outcome is known churn_after + lateness after its session ends."
        )
    # Tables are (K + 1, 1 + K): a row for each target, with quit last, and a column for the bias and each source.
    fitted, errors, exposed, hits = [], [], [], []
    for problem in regressions(transitions, count):
        fitted.append(problem.fit())
        errors.append(problem.standard_errors(fitted[-1]))
        exposed.append(problem.trials @ problem.inputs)
        hits.append(int(problem.hits.sum()))
    value, error = np.array(fitted[:-1]), np.array(errors[:-1])
    low, high = value - _Z95 * error, value + _Z95 * error
    spread, check = _cross_validate(transitions, Network.from_parameters(fitted))

    with_tenure, tenure_error = fitted[-1], errors[-1]
    implied = _implied(game)
    found = _found(value[:, 1:], error[:, 1:], implied)
    found[-1] &= np.sign(with_tenure[1 : 1 + count]) == np.sign(value[-1, 1:])
    found[-1] &= _found(
        np.vstack([value[:-1], with_tenure[: 1 + count]])[:, 1:],
        np.vstack([error[:-1], tenure_error[: 1 + count]])[:, 1:],
        implied,
    )[-1]

    names = [*game.activations, QUIT_NODE]
    endings = _endings(game, transitions, found[-1] & (value[-1, 1:] > 0))
    return NetworkPart(
        sessions=transitions.sessions,
        quits=transitions.quits,
        nodes=[
            Node(
                name=name,
                kind=game.activations[name].kind if target < count else None,
                bias=value[target, 0],
                low=low[target, 0],
                high=high[target, 0],
                fold_sd=spread[target, 0],
                sessions=int(exposed[target][0]),
                activations=hits[target],
                ending=target in endings,
            )
            for target, name in enumerate(names)
        ],
        edges=[
            Edge(
                source=source,
                target=name,
                weight=value[target, column],
                low=low[target, column],
                high=high[target, column],
                fold_sd=spread[target, column],
                found=bool(found[target, column - 1]),
                weight_with_tenure=with_tenure[column] if target == count else None,
                sessions=int(exposed[target][column]),
                implied=bool(implied[target, column - 1]),
            )
            for target, name in enumerate(names)
            for column, source in enumerate(game.activations, 1)
            if source != name
        ],
        tenure=[
            TenureNode(at_least=sessions, weight=weight, low=weight - _Z95 * sd, high=weight + _Z95 * sd)
            for sessions, weight, sd in zip(TENURES, with_tenure[1 + count :], tenure_error[1 + count :], strict=True)
        ],
        held_out_log_loss=check,
    )


def _endings(game: Game, transitions: Transitions, with_quitting: Bools) -> set[int]:
    """Return the nodes that go with quitting because they end the game.

    They come after the others, and most players stop after them.
    """
    ended = transitions.endings(by_tenure=False)
    on = unpack(ended.states, len(game.activations))
    endings = set()
    for node, activation in enumerate(game.activations.values()):
        has, others = on[:, node] > 0, on.sum(1) - on[:, node]
        if (
            not with_quitting[node]
            or activation.kind == "ui"
            or 2 * ended.quits[has].sum() <= ended.sessions[has].sum()
        ):
            continue
        if np.average(others[has], weights=ended.sessions[has]) >= np.average(others, weights=ended.sessions):
            endings.add(node)
    return endings


def _implied(game: Game) -> Bools:
    """Mark the edges (K + 1, K) between two activations of which one follows from the other."""
    rules = list(game.activations.values())
    nested = np.array([[implies(strict, loose) for loose in rules] for strict in rules])
    return np.vstack([nested | nested.T, np.zeros(len(rules), np.bool_)])


def _found(weights: Floats, errors: Floats, implied: Bools) -> Bools:
    """Mark the edges (K + 1, K) that are large enough and pass Benjamini–Hochberg, taken as one family."""
    edges = ~implied  # Each activation implies itself.
    found = edges & (np.abs(weights) >= SMALLEST_WEIGHT)
    found[edges] &= benjamini_hochberg(2 * ndtr(-np.abs(weights / errors)[edges]))
    return found


def _cross_validate(transitions: Transitions, network: Network) -> tuple[Floats, FoldCheck]:
    """Return the spread (K + 1, 1 + K) of the parameters over fits that leave out one fold, and their loss on that
    fold.
    """
    count = network.nodes
    fits, loss, baseline = [], np.zeros(count + 2), np.zeros(count + 2)
    totals = [(problem.trials.sum(), problem.hits.sum()) for problem in regressions(transitions, count)]
    for fold in range(FOLDS):
        rest, held = transitions.split(fold)
        parameters = refit(rest, count, network).parameters()
        fits.append(parameters[:-1])
        for index, problem in enumerate(regressions(held, count)):
            trials, hits = problem.trials.sum(), problem.hits.sum()
            loss[index] += problem.loss(parameters[index])
            baseline[index] += _rate(trials, hits).loss(_rate(totals[index][0] - trials, totals[index][1] - hits).fit())
    labelled = max(totals[-1][0], 1)
    return np.std(fits, axis=0, ddof=1), FoldCheck(
        activations=loss[:count].sum() / transitions.sessions,
        activations_without_edges=baseline[:count].sum() / transitions.sessions,
        quit=loss[-2] / labelled,
        quit_with_tenure=loss[-1] / labelled,
        quit_without_edges=baseline[-1] / labelled,
    )


def _rate(trials: float, hits: float) -> Binomial:
    """Return the regression of a node that has a bias and nothing else."""
    return Binomial(np.ones((1, 1)), np.array([trials]), np.array([hits]))
