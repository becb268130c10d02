"""The sufficient statistics of the activation network: integer counts per state.

A state is a bit mask, where bit j is node j in the order of `game.activations`. Counts are kept as one sparse table,
sorted by the key `state << 9 | fold << 6 | column`:

    column j < 24            sessions that began in the state and switched node j on
    column 24                sessions that began in the state
    column 32 + 2·level      sessions that ended in the state, at that tenure level, and were followed by a return
    column 33 + 2·level      the same, followed by a quit

The stored form is a version byte, then a MessagePack pair: the differences between successive keys, and the counts.
Both are mostly small, so an entry takes two or three bytes.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec
import numpy as np

from consumers.models.arrays import Bools, Floats, Ints

TENURES = (2, 3, 4, 6, 8, 12, 16, 32, 64, 128)
"""Tenure node i is on once the player has played at least TENURES[i] sessions."""
FOLDS = 5
RETURNED, QUIT, CENSORED = 0, 1, 2

_VERSION = b"\x01"
_FOLD_SHIFT, _STATE_SHIFT = 6, 9
_FOLD_MASK, _COLUMN_MASK = 7, 63
_BEGAN, _ENDED = 24, 32
_TENURES = np.array(TENURES)


def tenure_level(session: Ints | int) -> Ints:
    """Return how many tenure nodes are on after the session with this number, counted from 1."""
    return np.asarray(_TENURES.searchsorted(session, side="right"))


def unpack(states: Ints | int, nodes: int) -> Floats:
    """Turn bit masks (...) into vectors of 0 and 1 (..., K)."""
    return ((np.asarray(states, dtype=np.int64)[..., None] >> np.arange(nodes)) & 1).astype(np.float64)


class Beginnings(NamedTuple):
    """For each of S distinct states: the sessions that began in it (S,), and the activations in them (S, K)."""

    states: Ints
    sessions: Floats
    activations: Floats


class Endings(NamedTuple):
    """For each distinct state and tenure level: the uncensored sessions that ended in it, and the quits after them."""

    states: Ints
    levels: Ints
    sessions: Floats
    quits: Floats


@dataclass(frozen=True, eq=False)
class Transitions:
    """Counts of labeled sessions. Sums are exact, so they do not depend on the order or the batches of training."""

    keys: Ints
    counts: Ints

    @classmethod
    def empty(cls) -> Self:
        """Return the counts of no sessions."""
        return cls(np.zeros(0, np.int64), np.zeros(0, np.int64))

    @classmethod
    def count(cls, before: Ints, after: Ints, session: Ints, fold: Ints, outcome: Ints) -> Self:
        """Count labeled sessions, given as arrays of one length.

        A censored one counts for activations, but not for quit.
        """
        if len(before) and (((before | after) >> _BEGAN).any() or fold.min() < 0 or fold.max() >= FOLDS):
            raise ValueError(f"A state must fit in {_BEGAN} bits, and a fold must be from 0 to {FOLDS - 1}.")
        began = before << _STATE_SHIFT | fold << _FOLD_SHIFT
        ended = after << _STATE_SHIFT | fold << _FOLD_SHIFT | (_ENDED + 2 * tenure_level(session) + (outcome == QUIT))
        switched = after & ~before
        moved = np.flatnonzero(switched)
        lesson, node = np.nonzero(switched[moved, None] & 1 << np.arange(_BEGAN))
        keys = np.concatenate([began | _BEGAN, began[moved[lesson]] | node, ended[outcome != CENSORED]])
        return cls(*np.unique(keys, return_counts=True))

    @classmethod
    def total(cls, parts: Iterable["Transitions"]) -> Self:
        """Add up any number of counts."""
        tables: list[Transitions] = [cls.empty(), *parts]
        keys, counts = np.concatenate([t.keys for t in tables]), np.concatenate([t.counts for t in tables])
        order = np.argsort(keys, kind="stable")  # merges the sorted runs, so adding two tables takes linear time
        keys = keys[order]
        firsts = np.flatnonzero(_starts_a_run(keys))
        return cls(keys[firsts], np.add.reduceat(counts[order], firsts))

    def __add__(self, other: "Transitions") -> Self:
        return self.total((self, other))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Transitions) and np.array_equal([self.keys, self.counts], [other.keys, other.counts])

    def to_bytes(self) -> bytes:
        """Encode the counts in their stored form."""
        return _VERSION + msgspec.msgpack.encode([np.diff(self.keys, prepend=0).tolist(), self.counts.tolist()])

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        """Decode the stored form. Raise ValueError if it is damaged or of a newer version."""
        if stored[:1] == _VERSION:
            with suppress(ValueError, msgspec.DecodeError):
                pair = msgspec.msgpack.decode(stored[1:], type=tuple[list[int], list[int]])
                steps, counts = np.array(pair, np.int64)
                return cls(steps.cumsum(), counts)
        raise ValueError("The stored transition counts are damaged, or were written by a newer version.")

    @property
    def sessions(self) -> int:
        """Return the number of sessions, censored ones included."""
        return int(self.counts[self.keys & _COLUMN_MASK == _BEGAN].sum())

    @property
    def quits(self) -> int:
        """Return the number of sessions after which the player quit."""
        column = self.keys & _COLUMN_MASK
        return int(self.counts[(column >= _ENDED) & (column % 2 == 1)].sum())

    def split(self, fold: int) -> tuple[Self, Self]:
        """Return the counts of all other folds of players, and those of this one."""
        held = self.keys >> _FOLD_SHIFT & _FOLD_MASK == fold
        return type(self)(self.keys[~held], self.counts[~held]), type(self)(self.keys[held], self.counts[held])

    def beginnings(self, nodes: int) -> Beginnings:
        """Return the sessions and the activations by the state in which the sessions began."""
        states, table = self._table(0, _BEGAN + 1)
        return Beginnings(states, table[:, _BEGAN], table[:, :nodes])

    def endings(self, *, by_tenure: bool) -> Endings:
        """Return the sessions and the quits by the state in which the sessions ended.

        Without `by_tenure`, each state has one row, at level 0.
        """
        states, table = self._table(_ENDED, 2 * (len(TENURES) + 1))
        sessions, quits = table[:, ::2] + table[:, 1::2], table[:, 1::2]
        if not by_tenure:
            return Endings(states, np.zeros_like(states), sessions.sum(1), quits.sum(1))
        row, level = np.nonzero(sessions)
        return Endings(states[row], level, sessions[row, level], quits[row, level])

    def _table(self, first: int, width: int) -> tuple[Ints, Floats]:
        """Return some columns as a dense table, summed over folds, with a row for each state that they count."""
        column = (self.keys & _COLUMN_MASK) - first
        wanted = (column >= 0) & (column < width)
        states = self.keys[wanted] >> _STATE_SHIFT
        new = _starts_a_run(states)
        cells = np.bincount((new.cumsum() - 1) * width + column[wanted], self.counts[wanted], int(new.sum()) * width)
        return states[new], cells.astype(np.float64, copy=False).reshape(-1, width)


def _starts_a_run(ordered: Ints) -> Bools:
    new = np.ones(len(ordered), np.bool_)
    new[1:] = ordered[1:] != ordered[:-1]
    return new
