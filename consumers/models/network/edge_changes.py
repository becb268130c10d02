"""Which of the network's edges differ between two snapshots."""

import math
from statistics import NormalDist

from schemas.network import NetworkPart
from schemas.responses import Missing
from schemas.snapshot import EdgeChange

_SMALLEST = 0.3
_NORMAL = NormalDist()


def compare_networks(before: NetworkPart | Missing, after: NetworkPart | Missing) -> list[EdgeChange] | Missing:
    """Return the edges that differ, by tests at 5% over all edges (Bonferroni).

    The tests are conservative if the two snapshots share sessions.
    """
    if isinstance(before, Missing):
        return Missing(unavailable=f"The first snapshot lacks the network. {before.unavailable}")
    if isinstance(after, Missing):
        return Missing(unavailable=f"The second snapshot lacks the network. {after.unavailable}")
    earlier = {(edge.source, edge.target): edge for edge in before.edges}
    pairs = [(old, new) for new in after.edges if (old := earlier.get((new.source, new.target)))]
    pairs = [(old, new) for old, new in pairs if not (old.implied or new.implied)]
    per_width = _NORMAL.inv_cdf(1 - 0.025 / max(len(pairs), 1)) / (2 * _NORMAL.inv_cdf(0.975))
    changes = [
        EdgeChange(source=new.source, target=new.target, before=old.weight, after=new.weight)
        for old, new in pairs
        if abs(new.weight - old.weight)
        >= max(_SMALLEST, per_width * math.hypot(old.high - old.low, new.high - new.low))
    ]
    return sorted(changes, key=lambda change: -abs(change.after - change.before))
