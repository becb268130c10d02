"""Makes ticks, each with the gaps that the shards' counts show. All that came before one must have been processed."""

from functools import cache, partial

from consumers.models.feed.gaps import find_gaps
from consumers.players.timeline import GameTimeline, learning_period
from consumers.store.namespace import Store
from consumers.store.presence import AttendanceReader, find_value
from consumers.worker.control import Tick
from schemas.game import Game
from schemas.times import DAY


class Ticker:
    def __init__(self, store: Store) -> None:
        self.store, self._attendance = store, AttendanceReader(store)
        self._value_of = cache(partial(find_value, store))

    def tick(self, timeline: GameTimeline, time: int, epoch: int, *, learns: bool = True) -> Tick:
        days = self._attendance.read(timeline.too_late_until // DAY)
        gaps, hold = find_gaps(days, self._value_of, timeline, time, self.store.game, learns=learns)
        # Shards keep the older ones themselves, or every tick would carry them for ever.
        recent = tuple(gap for gap in gaps if gap.end >= timeline.too_late_until)
        return Tick(time, self.store.shards, epoch, recent, hold, learns, roles_since=self.store.identity.roles_since)


class HistoryClock:
    """Says where ticks go among events that are in order of time. None is dated after `limit`."""

    def __init__(self, game: Game, limit: int) -> None:
        self._period, self._limit = learning_period(game), limit
        self._learns_to_the_end = learns_to_the_end(game)
        self._latest = self._next = 0

    def tick_before(self, played: int) -> int | None:
        self._latest = played
        if played < self._next:
            return None
        start = min(played, self._limit) // self._period * self._period
        self._next = played // self._period * self._period + self._period
        return start

    def last_ticks(self, end: int) -> list[tuple[int, bool]]:
        """The time of each, and whether it learns. They take the clock to the latest play or, if later, to `end`."""
        last = min(max(self._latest, end), self._limit)
        return [(last // self._period * self._period, True), (last, self._learns_to_the_end)] if self._latest else []


def learns_to_the_end(game: Game) -> bool:
    """Where churn takes minutes, a whole history may lie inside one period, and would otherwise teach nothing."""
    return game.churn_after < learning_period(game)
