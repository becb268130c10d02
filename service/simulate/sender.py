"""Sends a simulated game: its history to the archive as an import, and then each event to the log as its time comes."""

import bisect
import random
from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from consumers.history.spend import store_spend
from consumers.jobs.learning import OnProgress
from consumers.jobs.system import System
from consumers.log import Entry
from consumers.log.partitioning import owning_shard
from consumers.runtime.wall_clock import now
from schemas.imports import ImportReport
from schemas.times import DAY, parse_time
from service.importer.importing import load_events
from service.simulate import Simulated, events, showcase

FUTURE_DAYS = 365


class _Timed(NamedTuple):
    time: int
    player_id: str
    event: dict[str, Any]


class Sender:
    """A sender of simulated events. With `follow`, players go on signing up at the same rate for a year."""

    def __init__(self, game: Simulated, players: int, days: int, seed: int, end: int, *, follow: bool) -> None:
        future = FUTURE_DAYS * follow
        self._end, self._seed, self._dice = end, seed, random.Random(seed)
        self._spend = showcase.spend(players, end - days * DAY, end, seed) if game == "showcase" else []
        self._answers: list[_Timed] = []
        self._due: list[Entry] = []
        stream = events(game, players * (days + future) // days, end - days * DAY, end + future * DAY, seed)
        self._items = map(_item, stream)
        self._next = next(self._items, None)

    def send_history(
        self, system: System, progress: OnProgress | None = None, until: int | None = None
    ) -> ImportReport:
        """Import what is left of the history, or its part up to a moment. The spend goes with the last part."""
        if self._spend and until is None:
            store_spend(system.archive, self._spend)
        events = (each.event for each in self._until(until or self._end))
        return load_events(system, events, progress=progress)

    def send_due(self, system: System) -> bool:
        """Send the events that are due, as a step of `Loops`."""
        self.send_until(system, now())
        return False

    def send_until(self, system: System, moment: int) -> None:
        """Send the events up to a moment, with no ticks.

        Every event has an id, so those of an append that failed are simply sent again.
        """
        shards = system.namespace.current().shards
        self._due += [
            Entry(owning_shard(each.player_id, shards), msgspec.json.encode(each.event), each.player_id)
            for each in self._until(moment)
        ]
        system.log.append(self._due)
        self._due = []

    def nudge(self, player_id: str, moment: int, offer: str | None) -> None:
        """Give a message to a player of `showcase`, who may answer it with a session."""
        for event in showcase.answer(player_id, moment, offer, self._seed, self._dice):
            bisect.insort(self._answers, _item(event), key=attrgetter("time"))

    def _until(self, moment: int) -> Iterator[_Timed]:
        while self._next and self._next.time <= moment:
            yield from self._answers_until(self._next.time)
            yield self._next
            self._next = next(self._items, None)
        yield from self._answers_until(moment)

    def _answers_until(self, moment: int) -> Iterator[_Timed]:
        while self._answers and self._answers[0].time <= moment:
            yield self._answers.pop(0)


def _item(event: dict[str, Any]) -> _Timed:
    player_id = event.get("player_id") or event["guest_id"]
    return _Timed(parse_time(event["time"]), player_id, event)
