"""How often players quit after each kind of last event: its name, and whether it was won or lost."""

import math

import numpy as np
from msgspec import Struct, field

from consumers.models.network.sdbn import CENSORED, QUIT
from consumers.models.risk.batch import LabelArrays

_KEPT, _SERVED = 1_024, 128
"""The commonest exits."""
_SHRINKAGE = 20
"""Each exit also has this many imagined sessions, with the quit rate of all."""


class ExitCounts(Struct):
    """Decayed counts of sessions and quits for each exit, which is the code of a session's last event."""

    counts: list[tuple[float, float, int]] = field(default_factory=list)
    """Faded sessions and quits, and the exit. The commonest first."""

    def add(self, labels: LabelArrays, fading: float) -> None:
        """Multiply the counts by `fading`, and add these labeled sessions."""
        known = labels.outcome != CENSORED
        codes, places, sessions = np.unique(np.asarray(labels.past.exit)[known], False, True, True)
        quits = np.bincount(places, labels.outcome[known] == QUIT, len(codes))
        counts = {code: (fading * sessions, fading * quits) for sessions, quits, code in self.counts}
        for code, new_sessions, new_quits in zip(codes.tolist(), sessions.tolist(), quits.tolist(), strict=True):
            old_sessions, old_quits = counts.get(code, (0.0, 0.0))
            counts[code] = old_sessions + new_sessions, old_quits + new_quits
        self.counts = sorted(((*pair, code) for code, pair in counts.items()), reverse=True)[:_KEPT]

    def effects(self) -> dict[int, float]:
        """Return the shrunken log-odds of quitting after each common exit, less those after any session."""
        rate = (sum(each[1] for each in self.counts) + 1) / (sum(each[0] for each in self.counts) + 2)
        return {
            code: _logit((quits + _SHRINKAGE * rate) / (sessions + _SHRINKAGE)) - _logit(rate)
            for sessions, quits, code in self.counts[:_SERVED]
        }


def _logit(chance: float) -> float:
    return math.log(chance / (1 - chance))
