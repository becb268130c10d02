"""Follows players through the steps of an ordered funnel.

A *path* begins at an event of the first step, and takes the earliest possible event of each later step. Every start is
followed, because with a time limit a later one may go further. Each player counts with their furthest path, and with
the earliest of several.

Events at one instant count as in order, since many exports have only whole seconds. No event serves two steps.

Each player has a stretch of one number line to themselves: an event lies at `slot * span + time`. One binary search
then finds the next event for all paths at once.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from consumers.models.arrays import Ints
from schemas.funnel import Step

NOT_REACHED = -1


class Paths(NamedTuple):
    """The best path of each player who did the first step."""

    slots: Ints
    times: Ints
    """The time of each step, with shape (players, steps). It is `NOT_REACHED` from the first step that a path lacks."""
    last_starts: Ints
    """When each player last did the first step."""


def best_paths(steps: Sequence[Step], events: Mapping[Step, Ints], span: int, within: int | None) -> Paths:
    """Find each player's best path through the steps.

    `events` has the sorted positions of each step's events, and every time is from 0 to `span`.
    """
    starts = events[steps[0]]
    slots, first, counts = np.unique(starts // span, return_index=True, return_counts=True)
    last_starts = starts[first + counts - 1] % span
    if within is None:
        starts = starts[first]

    times = np.full((len(slots), len(steps)), NOT_REACHED)
    paths = [starts]
    deadlines = np.minimum(starts + min(within or span, span), (starts // span + 1) * span - 1)
    for place, step in enumerate(steps):
        if place:
            found = _next_events(events[step], steps[: place + 1], paths)
            going = found <= deadlines
            paths, deadlines = [each[going] for each in (*paths, found)], deadlines[going]
        # Paths stay in the order of their starts, so the first that a player has left is their earliest.
        still_in, earliest = np.unique(paths[0] // span, return_index=True)
        rows = np.searchsorted(slots, still_in)
        times[rows, : place + 1] = np.column_stack([each[earliest] % span for each in paths])
    return Paths(slots, times, last_starts)


def _next_events(candidates: Ints, steps: Sequence[Step], paths: Sequence[Ints]) -> Ints:
    """Return the position of each path's next event of the last of `steps`. It may be a later player's, or past all."""
    step, now = steps[-1], paths[-1]
    not_before, used = now, np.zeros_like(now)
    for earlier, positions in zip(steps, paths, strict=False):
        if earlier == step:
            used += positions == now
        elif earlier.may_overlap(step):  # It may have used any of that instant's events.
            not_before = np.maximum(not_before, positions + 1)
    found = np.searchsorted(candidates, not_before) + used * (not_before == now)
    following: Ints = np.append(candidates, np.iinfo(np.int64).max)[np.minimum(found, len(candidates))]
    return following
