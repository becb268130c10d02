"""How scores turned out, counted in narrow bins of log-odds, so that a record has a fixed size.

A table is an array of shape (scorer, all or short silence, bin, quantity), where the quantities are moments, churns,
the sum of scores and log-loss. It is stored as the number of scorers, a bit for each bin that has moments, and those
bins. b"" is an empty one.
"""

import numpy as np

from consumers.models.arrays import Bools, Floats
from consumers.models.binomial import sigmoid
from schemas.model import CalibrationBin, Gain, Scores

FEWEST = 50
"""Moments of each outcome before a record is shown."""

_BINS, _WIDEST = 240, 9.0


def tabulate(logits: Floats, churned: Bools, short: Bools) -> Floats:
    """Return the table of N moments, whose `logits` are (scorers, N)."""
    bins = ((logits + _WIDEST) * (_BINS / 2 / _WIDEST)).astype(int).clip(0, _BINS - 1)
    cells = (bins + _BINS * (short + 2 * np.arange(len(logits))[:, None])).ravel()
    quantities = None, np.tile(churned, len(logits)), sigmoid(logits).ravel(), loss(logits, churned).ravel()
    sums = np.array([np.bincount(cells, each, len(logits) * 2 * _BINS) for each in quantities])
    tables: Floats = sums.T.reshape(-1, 2, _BINS, 4).astype(float, order="C")
    tables[:, 0] += tables[:, 1]
    return tables


def added(stored: bytes, table: Floats) -> bytes:
    """Return a stored table with another table added to it."""
    cells = (unpack_table(stored) + table if stored else table).reshape(-1, 4)
    filled = cells[:, 0] > 0
    return bytes([len(table)]) + np.packbits(filled).tobytes() + cells[filled].astype("<f8").tobytes()


def unpack_table(stored: bytes) -> Floats:
    """Decode a table of scores, which is stored as its length, a bitmap of its filled cells, and those cells."""
    cells = np.zeros((stored[0] * 2 * _BINS, 4))
    filled = np.unpackbits(np.frombuffer(stored, np.uint8, len(cells) // 8, 1)).view(bool)
    cells[filled] = np.frombuffer(stored, "<f8", offset=1 + len(cells) // 8).reshape(-1, 4)
    return cells.reshape(-1, 2, _BINS, 4)


def summarise_table(stored: bytes) -> list[list[Scores | None]]:
    """Return each scorer's scores over all moments and over short silences, with None where there are too few."""
    return [[_scores(part) for part in scorer] for scorer in unpack_table(stored)] if stored else []


def outcomes(stored: bytes) -> tuple[int, int]:
    """Return how many moments ended in churn, and how many in a return."""
    moments, churns = unpack_table(stored)[0, 0, :, :2].sum(0) if stored else (0, 0)
    return int(churns), int(moments - churns)


def loss(logits: Floats, churned: Bools) -> Floats:
    """Return the log-loss of each moment."""
    return np.asarray(np.logaddexp(0, logits) - logits * churned)


def _scores(table: Floats) -> Scores | None:
    moments, churns, scores, losses = table[table[:, 0] > 0].T
    returns, total = moments - churns, moments.sum()
    if min(churns.sum(), returns.sum()) < FEWEST:
        return None
    tenth = np.minimum((scores / moments * 10).astype(int), 9)
    size, observed, predicted = (np.bincount(tenth, values, 10) for values in (moments, churns, scores))
    shares = np.arange(1, 11) / 10
    caught = np.interp(shares, np.append(0, moments[::-1].cumsum() / total), np.append(0, churns[::-1].cumsum()))
    lifts = caught / churns.sum() / shares
    return Scores(
        moments=int(total),
        churn_rate=round(churns.sum() / total, 4),
        auc=round(churns @ (returns.cumsum() - returns / 2) / churns.sum() / returns.sum(), 4),
        log_loss=round(losses.sum() / total, 4),
        calibration_error=round(np.abs(observed - predicted).sum() / total, 4),
        lift=round(lifts[0], 3),
        calibration=[
            CalibrationBin(predicted=round(p / n, 4), observed=round(o / n, 4), moments=int(n))
            for n, o, p in zip(size, observed, predicted, strict=True)
            if n
        ],
        lift_by_share=[Gain(share=share, lift=round(lift, 3)) for share, lift in zip(shares, lifts, strict=True)],
    )
