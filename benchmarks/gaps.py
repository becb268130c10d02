"""How the feed is judged.

`real` lists the gaps in the public data sets, and plants holes in them. `healthy` counts false gaps and held days in
200 random games, `outages` times the hold after a total outage, and `cost` times the detection over 500 days.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.histories import FILES, example
from consumers.models.feed.attendance import EVERYONE
from consumers.models.feed.report import report_gaps
from consumers.models.feed.survey import Survey
from consumers.players.timeline import GameTimeline
from schemas.game import parse_game
from schemas.times import DAY, HOUR, MINUTE, SECOND
from tests.support.feeds import (
    Play,
    attendance_of,
    healthy_game,
    last_minutes,
    live_look,
    simulate,
    timeline_of,
    with_hole,
)
from tests.support.pipeline import START, at

HOLES, KEPT = 8, 0.01


def read_plays(name: str, folder: Path) -> list[Play]:
    rows = pd.read_csv(folder / FILES[name]).dropna(subset="player_id")
    times = rows[example(name).columns.time[0]]
    times = times if pd.api.types.is_numeric_dtype(times) else pd.to_datetime(times).dt.as_unit("s").astype("int64")
    return sorted(map(Play, (times.astype("int64") * SECOND).tolist(), rows.player_id.astype(str)))


def holes_found(name: str, plays: list[Play], days: int) -> int:
    """Each is planted alone, and is found if gaps cover half of it."""
    game, found = example(name), 0
    first, last = (np.quantile([play.time for play in plays], share) for share in (0.25, 0.9))
    for start in np.linspace(first, last, HOLES).astype(int).tolist():
        end = start + days * DAY
        nearby = [play for play in plays if start - 70 * DAY <= play.time < end + 30 * DAY]
        holed = with_hole(nearby, (start - START) / DAY, (end - START) / DAY, kept=KEPT)
        covered = sum(max(min(gap.end, end) - max(gap.start, start), 0) for gap in timeline_of(holed, game).gaps)
        found += covered >= days * DAY / 2
    return found


def real(folder: Path = Path("../shared/data")) -> None:
    for name in FILES:
        plays, game = read_plays(name, folder), example(name)
        hours = len({(play.player, play.time * 24 // DAY) for play in plays})
        print(f"{name}: {hours * DAY / (plays[-1].time - plays[0].time):.0f} player-hours a day")
        for gap in report_gaps(timeline_of(plays, game), game):
            print(f"  {gap.start} to {gap.end}: {gap.cause}, {gap.observed} of {gap.expected} player-hours")
        for days in (3, 21):
            print(f"  holes of {days} days: {holes_found(name, plays, days)} of {HOLES} found")


def healthy(games: int = 200, looks: int = 2) -> None:
    """Judge each game's whole history, and watch some of its days as the live clock would."""
    with_gaps = watched = held = frozen = 0
    for seed in range(games):
        feed, game = healthy_game(seed)
        if found := timeline_of(feed, game).gaps:
            with_gaps += 1
            print(f"  game {seed}: {found}")
        for day in np.random.default_rng(seed).choice(range(14, 119), looks, replace=False).tolist():
            causes = set()
            for moment in range(at(day), at(day + 1), 6 * HOUR):
                # The clock's judge is made anew each minute. Here one serves for the six hours before it.
                last = moment + 6 * HOUR - 1
                before = feed.where(feed.times <= last)
                survey = Survey(attendance_of(before, game), GameTimeline(), last, 0, game)
                causes |= {"gap" for gap in survey.gaps if gap.end > last}
                causes |= {each.cause for each in survey.shortfalls if each.end > last}
                judge, recent = survey.last_minutes(), before.where(before.times > moment - 6 * HOUR)
                # A silence is longest just before the play that ends it.
                times = np.sort(recent.times[recent.times > moment])
                longest = times[np.argsort(np.diff(times, prepend=moment))[-6:]] - 1
                causes |= {"quiet" for each in longest.tolist() if last_minutes(judge, recent, each)}
            watched, held, frozen = watched + 1, held + bool(causes), frozen + ("gap" in causes)
            if causes:
                print(f"  game {seed}, day {day}: {sorted(causes)}")
    print(f"{with_gaps} of {games} games have a gap. Of {watched} days, {held} were held, {frozen} by a gap.")


def outages(trials: int = 40) -> None:
    """Stop the feed of a game with 1,000 daily players at a random time between 10:00 and 21:00."""
    game, minutes = parse_game(""), []
    for seed in range(trials):
        feed = simulate(np.full(60, 175.0), seed)
        start = at(59) + round(np.random.default_rng(seed).uniform(10, 21) * HOUR)
        feed = feed.where(feed.times < start)
        daily = attendance_of(feed, game)[EVERYONE].hours[-168:, 3].sum() / 7
        waits = (wait for wait in range(6, 120, 2) if live_look(feed, game, start + wait * MINUTE)[1])
        minutes.append(next(waits, 120))
    print(f"With {daily:.0f} daily players, held after {np.median(minutes):.0f} minutes, {max(minutes)} at most.")


def cost() -> None:
    feed, game = healthy_game(0, 500)
    attendance, began = attendance_of(feed, game), time.process_time()
    Survey(attendance, GameTimeline(), at(500), at(499), game)
    print(f"500 days of a game and its three platforms: {time.process_time() - began:.3f} CPU-seconds")


if __name__ == "__main__":
    parts = {"real": real, "healthy": healthy, "outages": outages, "cost": cost}
    for name in sys.argv[1:] or parts:
        parts[name]()
