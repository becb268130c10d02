"""Everything that has been learned from a game's history, and the step that adds to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import msgspec

from consumers.models.analytics.alarm import RetentionWatch
from consumers.models.network.sdbn import Transitions
from consumers.models.risk.batch import IntervalArrays, LabelArrays
from consumers.models.risk.learning import TrainerState, learn
from consumers.models.risk.returns import watch_returns
from consumers.players.timeline import GameTimeline
from schemas import limits
from schemas.game import Game

OLDER_DAYS = 0
"""The day under which the network's counts are kept once they are too old to keep apart."""

_Packed = tuple[GameTimeline, TrainerState, RetentionWatch, dict[int, bytes]]


@dataclass
class Learned:
    """The trainer's whole state, which is stored in Redis and recorded in the archive."""

    timeline: GameTimeline = field(default_factory=GameTimeline)
    """The watermark and the gaps in the feed."""
    state: TrainerState = field(default_factory=TrainerState)
    """The risk model, the network and their track record."""
    watch: RetentionWatch = field(default_factory=RetentionWatch)
    """The retention alarms."""
    days: dict[int, Transitions] = field(default_factory=dict)
    """The network's counts, by the UTC day on which sessions ended, so that a snapshot can study a period."""

    def learn(
        self, labels: LabelArrays, intervals: IntervalArrays, texts: Sequence[str], time: int, game: Game
    ) -> None:
        """Learn the rows of the step at `time`. `texts` are the values of segments, by their codes."""
        if len(labels):
            self._count(labels.by_day())
        if self.state.served:
            watch_returns(self.watch, self.state.served, intervals, texts, time, game)
        learn(self.state, labels, intervals, self._total, time, game)

    def to_bytes(self) -> bytes:
        """Encode the state as MessagePack."""
        days = {day: counts.to_bytes() for day, counts in self.days.items()}
        return msgspec.msgpack.encode((self.timeline, self.state, self.watch, days))

    @classmethod
    def from_bytes(cls, packed: bytes) -> Self:
        """Decode what `to_bytes` wrote."""
        timeline, state, watch, days = msgspec.msgpack.decode(packed, type=_Packed)
        return cls(timeline, state, watch, {day: Transitions.from_bytes(counts) for day, counts in days.items()})

    @cached_property
    def _total(self) -> Transitions:
        return Transitions.total(self.days.values())

    def _count(self, new: dict[int, Transitions]) -> None:
        days = self.days
        self._total = Transitions.total([self._total, *new.values()])
        for day, counts in new.items():
            days[day] = days[day] + counts if day in days else counts
        oldest = max(days) - limits.COUNTED_DAYS
        if old := [day for day in days if OLDER_DAYS < day <= oldest]:
            days[OLDER_DAYS] = Transitions.total([days.get(OLDER_DAYS, Transitions.empty()), *map(days.pop, old)])
