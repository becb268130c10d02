"""The running totals from which all features are read.

Every update commutes, so the order of events does not matter.
"""

import struct
from operator import add

from msgspec import Struct

from schemas import limits

_FULL = 4 * limits.DISTINCT_VALUES


class Aggregates(Struct, array_like=True, gc=False):
    """One player's cells, which `features.py` lays out. This is part of the stored format of a player."""

    sums: list[int]
    """Counts, and totals in fixed point: a cell of wholes followed by a cell of millionths."""
    peaks: list[int | float | None]
    seen: list[bytes]
    """The smallest 4-byte hashes of a property's values, sorted and joined."""


def merge(one: Aggregates, other: Aggregates) -> Aggregates:
    """Return the aggregates of two players' events taken together."""
    return Aggregates(
        list(map(add, one.sums, other.sums)),
        [b if a is None else a if b is None else max(a, b) for a, b in zip(one.peaks, other.peaks, strict=True)],
        list(map(_union, one.seen, other.seen)),
    )


def with_hash(seen: bytes, hashed: bytes) -> bytes:
    """Return a cell of `seen` with one more hash inserted in order, unless it is there already or is too large."""
    if hashed > seen[-4:]:
        return (seen + hashed)[:_FULL]
    # Hashes are uniform, so its first byte gives its place nearly.
    at = len(seen) * hashed[0] // (seen[-4] + 1) & -4
    while at and seen[at - 4 : at] >= hashed:
        at -= 4
    while (known := seen[at : at + 4]) < hashed:
        at += 4
    return seen if known == hashed else (seen[:at] + hashed + seen[at:])[:_FULL]


def distinct(seen: bytes) -> int:
    """Return the number of distinct values in a cell of `seen`.

    It is exact below the cap. Above it, this is a k-minimum-values estimate: the k-th smallest of n uniform hashes
    gives n ≈ (k − 1) / hash, to about 6%.
    """
    if len(seen) < _FULL:
        return len(seen) // 4
    return max(limits.DISTINCT_VALUES, round((limits.DISTINCT_VALUES - 1) * 2**32 / int.from_bytes(seen[-4:])))


def _union(one: bytes, other: bytes) -> bytes:
    joined = one + other
    return b"".join(sorted(set(struct.unpack("4s" * (len(joined) // 4), joined))))[:_FULL]
