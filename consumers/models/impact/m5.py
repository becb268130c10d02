"""The M5' model tree of Wang and Witten (1997): a regression tree with a linear model in every leaf.

1. Grow, by the split that most reduces the standard deviation: sd(T) − Σ |Tᵢ| / |T| · sd(Tᵢ).
2. Give every node a linear model over the features tested above and below it, and drop terms greedily by Akaike's
   criterion.
3. Prune from the bottom, wherever a node's own model has no larger an error than its subtree. Errors are inflated by
   (n + 2v) / (n − v) for v parameters on n rows.
4. Smooth each leaf towards its ancestors: p′ = (n·p + 15·q) / (n + 15) at each step up, for the prediction p from a
   child with n rows and the parent's own prediction q. That is linear, so it is folded into the leaves' weights.

For speed, splits are sought among `BINS` quantiles of each feature, and the smallest leaf grows with the data.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from consumers.models.arrays import Floats, Ints

BINS = 64
SMOOTHING = 15
MOST_LEAVES = 600
"""A leaf holds at least 1 / MOST_LEAVES of the rows, and at least 4."""
_RIDGE = 1e-6


@dataclass
class _TreeNode:
    gram: Floats
    """(F + 2, F + 2): Z′Z over the node's rows, for Z = [features, 1, label]."""
    weights: Floats
    """(F + 1,): the node's own model, with the intercept last."""
    tested: frozenset[int]
    """Features tested here and below, before pruning."""
    squared_error: float
    parameters: int
    """Both are of the pruned subtree."""
    split: "tuple[int, float, _TreeNode, _TreeNode] | None" = None
    """Feature, threshold, the child at or below it, and the child above."""

    @property
    def rows(self) -> float:
        return float(self.gram[-2, -2])


class ModelTree:
    """An M5' regressor. Its methods take (N, F) features, where NaN stands for the mean in the training data."""

    def fit(self, features: Floats, labels: Floats) -> Self:
        """Grow, prune and smooth the tree."""
        present = ~np.isnan(features)
        self._centre = np.nansum(features, axis=0) / np.maximum(present.sum(axis=0), 1)
        self._offset, self._range = labels.mean(), (labels.min(), labels.max())
        root = _Grower(self._centred(features), labels - self._offset).grow(np.arange(len(labels)), frozenset())
        # Arrays by node, so that all rows descend together. A leaf is its own child.
        nodes: list[tuple[int, float, int, int, Floats]] = []
        self._depth = _flatten(root, np.zeros_like(root.weights), 1.0, nodes)
        self._feature, self._threshold, self._left, self._right, self._weights = map(np.array, zip(*nodes, strict=True))
        return self

    def predict(self, features: Floats) -> Floats:
        """Predict the labels, within the range of the training labels, since a leaf's line can extrapolate wildly."""
        x, rows = self._centred(features), np.arange(len(features))
        node = np.full(len(x), len(self._feature) - 1)
        for _ in range(self._depth):
            node = np.where(x[rows, self._feature[node]] <= self._threshold[node], self._left[node], self._right[node])
        predicted = np.einsum("nf,nf->n", x, self._weights[node, :-1]) + self._weights[node, -1]
        return np.asarray(np.clip(predicted + self._offset, *self._range))

    @property
    def leaves(self) -> int:
        """Return the number of leaves after pruning."""
        return (len(self._feature) + 1) // 2

    def _centred(self, features: Floats) -> Floats:
        return np.where(np.isnan(features), 0.0, features - self._centre)


class _Grower:
    """Grows and prunes in one pass, depth first."""

    _DEEPEST = 60

    def __init__(self, x: Floats, y: Floats) -> None:
        self._y, self._width = y, x.shape[1]
        self._z = np.column_stack([x, np.ones(len(y)), y])
        self._smallest_leaf = max(4, len(y) // MOST_LEAVES)
        self._flat_enough = 0.05 * float(y.std())
        self._edges = [_edges(column) for column in x.T]
        bins = [k * BINS + np.searchsorted(edges, x[:, k]) for k, edges in enumerate(self._edges)]
        self._bins = np.column_stack(bins)

    def grow(self, rows: Ints, above: frozenset[int], histogram: Floats | None = None, depth: int = 0) -> _TreeNode:
        best = None
        if len(rows) >= 2 * self._smallest_leaf and depth < self._DEEPEST and not self._is_flat(rows):
            histogram = self._histogram(rows) if histogram is None else histogram
            best = self._best_split(histogram)
        if best is None or histogram is None:
            z = self._z.take(rows, axis=0)
            return _linear_node(z.T @ z, frozenset(), frozenset())

        feature, last_bin = divmod(best, BINS)
        goes_left = self._bins[:, feature][rows] <= best
        sides = [rows[goes_left], rows[~goes_left]]
        # Count the smaller side; the other is what remains.
        smaller = self._histogram(min(sides, key=len))
        counts = (smaller, histogram - smaller) if len(sides[0]) <= len(sides[1]) else (histogram - smaller, smaller)
        left = self.grow(sides[0], above | {feature}, counts[0], depth + 1)
        right = self.grow(sides[1], above | {feature}, counts[1], depth + 1)

        node = _linear_node(left.gram + right.gram, left.tested | right.tested | {feature}, above)
        squared_error, parameters = left.squared_error + right.squared_error, left.parameters + right.parameters + 1
        if _inflated(squared_error, parameters, node.rows) < _inflated(node.squared_error, node.parameters, node.rows):
            node.squared_error, node.parameters = squared_error, parameters
            node.split = (feature, float(self._edges[feature][last_bin]), left, right)
        return node

    def _is_flat(self, rows: Ints) -> bool:
        """Say whether the labels hardly vary. This avoids `np.std`, whose overhead would dominate in small nodes."""
        y = self._y[rows]
        y -= np.add.reduce(y) / len(y)
        return math.sqrt(np.add.reduce(y * y) / len(y)) <= self._flat_enough

    def _histogram(self, rows: Ints) -> Floats:
        """Return (3, F, BINS): the count, the sum and the sum of squares of the labels in each bin."""
        bins, y = self._bins.take(rows, axis=0).ravel(), self._y[rows].repeat(self._width)
        sums = [np.bincount(bins, weights, self._width * BINS) for weights in (None, y, y * y)]
        return np.array(sums, dtype=np.float64).reshape(3, self._width, BINS)

    def _best_split(self, histogram: Floats) -> int | None:
        """Return the last bin of the best split's left side, as an index into (F, BINS), or None if there is none."""
        sides = np.empty((2, *histogram.shape))
        left = histogram.cumsum(axis=2, out=sides[0])
        np.subtract(left[:, :, -1:], left, out=sides[1])
        n, total, squares = sides[:, 0], sides[:, 1], sides[:, 2]
        # n·sd = √(n·Σy² − (Σy)²)
        each = np.sqrt(np.maximum(n * squares - total * total, 0))
        spread = each[0] + each[1]
        spread[np.minimum(n[0], n[1]) < self._smallest_leaf] = np.inf
        best = int(spread.argmin())
        return best if spread.flat[best] < np.inf else None


def _edges(column: Floats) -> Floats:
    """Return up to BINS − 1 thresholds, each halfway between two values that occur."""
    ordered = np.sort(column)
    values = ordered[np.append(True, ordered[1:] > ordered[:-1])]
    below = np.arange(len(values) - 1)
    if len(values) > BINS:
        quantiles = ordered[np.arange(1, BINS) * len(ordered) // BINS]
        below = np.unique(np.minimum(np.searchsorted(values, quantiles), len(values) - 2))
    return np.asarray((values[below] + values[below + 1]) / 2)


def _inflated(squared_error: float, parameters: int, rows: float) -> float:
    factor = (rows + 2 * parameters) / (rows - parameters) if rows > parameters else np.inf
    return math.sqrt(squared_error + 1e-12) * factor


def _linear_node(gram: Floats, tested: frozenset[int], above: frozenset[int]) -> _TreeNode:
    """Fit a node's model by least squares on the candidate features, and then drop terms by backward elimination."""
    rows = float(gram[-2, -2])
    means, weights = gram[-2] / rows, np.zeros(len(gram) - 1)
    variation = gram.diagonal() - rows * (means * means)
    varies = (variation > 1e-9 * gram.diagonal()).tolist()
    squared_error, terms = max(float(variation[-1]), 0.0), 0
    if candidates := [k for k in sorted(tested | above) if varies[k]]:
        kept = np.array(candidates)
        scatter = gram.take(kept, axis=0) - rows * (means[kept, None] * means)
        scale = np.sqrt(variation[kept])
        inverse = np.linalg.inv(scatter.take(kept, axis=1) / (scale[:, None] * scale) + _RIDGE * np.eye(len(kept)))
        with_label = scatter[:, -1] / scale
        slopes = inverse @ with_label
        squared_error = max(squared_error - slopes @ with_label, 0.0)
        active, terms = np.ones(len(kept), bool), len(kept)
        # Akaike: a term stays if it lowers the squared error by more than twice the noise's variance.
        price = 2 * squared_error / (rows - terms - 1) if rows > terms + 1 else np.inf
        while terms:
            cost = np.divide(slopes**2, inverse.diagonal(), out=np.full(len(kept), np.inf), where=active)
            k = cost.argmin()
            if cost[k] > price and terms < rows / 2:
                break
            along = inverse[:, k] / inverse[k, k]
            slopes, inverse = slopes - along * slopes[k], inverse - along[:, None] * inverse[k]
            active[k], terms, squared_error = False, terms - 1, squared_error + cost[k]
            price = min(price, 2 * squared_error / (rows - terms - 1)) if rows > terms + 1 else np.inf
        weights[kept] = np.where(active, slopes / scale, 0.0)
    weights[-1] = means[-1] - weights[:-1] @ means[:-2]
    return _TreeNode(gram, weights, tested, float(squared_error), terms + 1)


def _flatten(node: _TreeNode, inherited: Floats, share: float, nodes: list[tuple[int, float, int, int, Floats]]) -> int:
    """Append the subtree, root last, and return its depth. Its smoothed model is `inherited` + `share` · its own."""
    if node.split is None:
        nodes.append((0, 0.0, len(nodes), len(nodes), inherited + share * node.weights))
        return 0
    feature, threshold, *children = node.split
    depths, places = [], []
    for child in children:
        own = child.rows / (child.rows + SMOOTHING)
        depths.append(_flatten(child, inherited + share * (1 - own) * node.weights, share * own, nodes))
        places.append(len(nodes) - 1)
    nodes.append((feature, threshold, places[0], places[1], node.weights))
    return 1 + max(depths)
