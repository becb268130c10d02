"""The retention alarm, behind the real risk model: how soon it finds a bad patch, and how often it rings for nothing.

`patches` and `harmless` play the games of tests/support/visits.py, and `real` those in ../shared/data. The clock ticks
at midnight and `lateness` is a day, so a day's sessions are judged four days after it began.
"""

import sys
from typing import Any

from benchmarks.forecast import REAL, load
from consumers.models.analytics.alarm import RetentionFall
from consumers.models.analytics.calendar import as_date
from schemas.events import Event
from schemas.game import Game, parse_game
from schemas.times import DAY
from tests.support.habits import parsed
from tests.support.pipeline import at
from tests.support.replay import Replay
from tests.support.visits import DEFINITION, as_events, visits

GAME = parse_game(DEFINITION)
UPDATE, PATCHED_DAYS, HARMLESS_DAYS = 35, 14, 120


class WatchedReplay(Replay):
    def __init__(self, game: Game, events: list[Event]) -> None:
        super().__init__(game, events)
        self.watch, self.armed_days = self.all_learned.watch, 0

    def until(self, time: int) -> "WatchedReplay":
        while self.clock + DAY <= time:
            version = self.learned.version
            super().until(self.clock + DAY)
            self.armed_days += self.watch.armed and self.learned.version > version
        return self


def played(seed: int, joining: int, days: int, **planted: Any) -> WatchedReplay:
    return WatchedReplay(GAME, parsed(as_events(visits(seed, joining, days, **planted)))).until(at(days))


def patches(games: int = 5) -> None:
    for joining, share, platform in ((100, 0.3, None), (100, 0.2, None), (100, 0.4, "ios"), (15, 0.3, None)):
        delays, returns = [], 0
        for seed in range(games):
            watch = played(seed, joining, UPDATE + PATCHED_DAYS, update=UPDATE, patch=share, platform=platform).watch
            raised = [(fall.raised - at(UPDATE)) // DAY for fall in watch.falls]
            delays.append(min((days for days in raised if days > 0), default="missed"))
            returns += sum(day.observed for day in watch.series[""].reference[-7:]) // 7
        print(f"{returns // games} returns a day, {share:.0%} fewer on {platform or 'all'}: days", *delays, flush=True)


def harmless(games: int = 5) -> None:
    for joining, running in ((15, 0), (60, 60)):
        replays = (played(seed, joining, HARMLESS_DAYS, update=UPDATE, running=running) for seed in range(games))
        days, falls = zip(*((each.armed_days, each.watch.falls) for each in replays), strict=True)
        _report(f"{joining} new players a day", sum(days), [fall for own in falls for fall in own])


def real() -> None:
    for name in REAL:
        game, events = load(name)
        replay = WatchedReplay(game, events).until(events[-1].time)
        _report(name, replay.armed_days, replay.watch.falls)


def _report(name: str, days: int, falls: list[RetentionFall]) -> None:
    print(f"{name}: {len(falls)} alarms in {days:,} days, or {365 * len(falls) / days:.1f} a year", flush=True)
    for fall in falls:
        print(f"  {as_date(fall.since)} to {as_date(fall.until)} {fall.segment} {fall.observed} of {fall.expected:.0f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("patches", "harmless", "real"):
        {"patches": patches, "harmless": harmless, "real": real}[name]()
