"""Sends a simulated game to the log: its history as an import would, then each event as its time comes."""

import bisect
import random
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from consumers.log import Entry
from consumers.log.partitioning import owning_shard
from consumers.runtime.wall_clock import now
from schemas.events import Role
from schemas.times import DAY, parse_time
from service.bootstrap.system import System
from service.ingest.feed import FeedResult, HistoryItem, feed
from service.simulate import Simulated, events, showcase

FUTURE_DAYS = 365


class Sender:
    """With `follow`, players go on signing up at the same rate for a year."""

    def __init__(self, game: Simulated, players: int, days: int, seed: int, end: int, *, follow: bool) -> None:
        future = FUTURE_DAYS * follow
        self._end, self._seed, self._dice = end, seed, random.Random(seed)
        self._answers: list[HistoryItem] = []
        self._due: list[Entry] = []
        stream = events(game, players * (days + future) // days, end - days * DAY, end + future * DAY, seed)
        self._items = map(_item, stream)
        self._next = next(self._items, None)

    def send_history(
        self, system: System, progress: Callable[[int], None] = lambda _: None, until: int | None = None
    ) -> FeedResult:
        """What is left of it, or its part up to a moment."""
        end = until or self._end
        return feed(system, self._until(end), first_play=self._next.time if self._next else None, progress=progress)

    def send_due(self, system: System) -> bool:
        """A step for `Loops`."""
        self.send_until(system, now())
        return False

    def send_until(self, system: System, moment: int) -> None:
        """With no ticks. Every event has an id, so those of an append that failed are simply sent again."""
        shards = system.namespace.current().shards
        self._due += [
            Entry(owning_shard(each.player_id, shards), each.value, each.player_id) for each in self._until(moment)
        ]
        system.log.append(self._due)
        self._due = []

    def nudge(self, player_id: str, moment: int) -> None:
        """A player of `showcase` got a message, and may answer it with a session."""
        for event in showcase.answer(player_id, moment, self._seed, self._dice):
            bisect.insort(self._answers, _item(event))

    def _until(self, moment: int) -> Iterator[HistoryItem]:
        while self._next and self._next.time <= moment:
            yield from self._answers_until(self._next.time)
            yield self._next
            self._next = next(self._items, None)
        yield from self._answers_until(moment)

    def _answers_until(self, moment: int) -> Iterator[HistoryItem]:
        while self._answers and self._answers[0].time <= moment:
            yield self._answers.pop(0)


def _item(event: dict[str, Any]) -> HistoryItem:
    player_id = event.get("player_id") or event["guest_id"]
    role: Role = "account" if event.get("player_id") else "guest"
    return HistoryItem(parse_time(event["time"]), player_id, msgspec.json.encode(event), role=role)
