"""What no person did: events that a server or a timer sends, and players whose play nobody could keep up."""

import re
from collections.abc import Collection

import pandas as pd

from consumers.models.discovery.sample import PlayerSample
from schemas.play import words
from schemas.times import HOUR, SECOND
from service.importer.history import History

_MESSAGE = re.compile(
    r"\b(push|notification|email|mail|sms)\b.*\b(sent|send|received?|delivered|bounced?|dismiss(ed)?)\b"
    r"|uninstall|\bapp remove"
)
"""It is looser than the built-in list, since a proposal is there to be read and edited."""
_HEARTBEAT = re.compile(
    r"heart ?beat|keep ?alive|^((app|client|server|session|idle) )?(ping|pulse|alive)$|^background "
)
_REST, _LONGEST_WAKE = 3 * HOUR, 40 * HOUR
_FASTEST_HOUR = 1_000
"""Events. Games differ in how much they record, so a bot is also ten times as fast as the game's fast players."""

# One row for each sender who plays too long without a rest or too fast, with whether the first came before the second.
_BOTS = f"""
    WITH events AS (
        SELECT sender, time, time - lag(time, 1, 0) OVER (PARTITION BY sender ORDER BY time) >= {_REST} AS wakes
        FROM parts WHERE name IS NOT NULL AND play AND NOT list_contains($ignored::TEXT[], name)
    ),
    awake AS (
        SELECT sender, time, max(time) FILTER (wakes) OVER (PARTITION BY sender ORDER BY time) AS woke FROM events
    ),
    hours AS (
        SELECT sender, min(time) AS time, count(*) > $fastest AS is_fast,
            max(time - woke) >= {_LONGEST_WAKE} AS is_restless
        FROM awake GROUP BY sender, time // {HOUR}
    )
    SELECT sender, arg_min(is_restless, time) FROM hours WHERE is_fast OR is_restless
    GROUP BY sender ORDER BY min(time), sender"""


def find_messages(sample: PlayerSample) -> list[str]:
    names = sample.events.name.unique()
    found = sorted(name for name in names if _MESSAGE.search(words(name)))
    return found if len(found) < len(names) else []


def find_heartbeats(sample: PlayerSample) -> list[str]:
    """Return the names of heartbeat events.

    One that is the only sign of play for most of its senders is left out, since to ignore it would lose them.
    """
    events, found = sample.events[~sample.events.inner], []
    for name in events.name.value_counts().index[:60]:
        own = events.name == name
        has_other_play = events.player[own].drop_duplicates().isin(events.player[~own]).mean() >= 0.5
        if has_other_play and (_HEARTBEAT.search(words(name)) or _runs_on_a_timer(events, own)):
            found.append(name)
    return sorted(found) if len(found) < events.name.nunique() else []


def _runs_on_a_timer(events: pd.DataFrame, own: pd.Series) -> bool:
    """Say whether an event keeps one interval, both while the player does other things and while they do nothing."""
    beats = events.assign(others=(~own).cumsum())[own].groupby("player")[["time", "others"]].diff().dropna()
    if len(beats) < 50 or not SECOND <= (period := beats.time.median()) <= 6 * HOUR:
        return False
    on_time = (beats.time - period).abs() <= 0.1 * period
    busy = (beats.others > 0) & (beats.time < 3 * period)
    idle = (beats.others[on_time] == 0).mean()
    return bool(on_time.mean() >= 0.8 and busy.sum() >= 10 and on_time[busy].mean() >= 0.8 and idle >= 0.2)


def find_bots(history: History, sample: PlayerSample, ignored: Collection[str]) -> dict[str, str]:
    """Return each bot's id, and what gives it away.

    Bots are few, so all events are looked at and not only the sample's.
    """
    events = sample.events[~sample.events.inner]
    busiest = events.groupby([events.player, events.time // HOUR]).size().groupby("player").max()
    fastest = max(_FASTEST_HOUR, 10 * int(busiest.quantile(0.9, interpolation="lower")))
    restless = f"{_LONGEST_WAKE // HOUR} hours without a rest of {_REST // HOUR}"
    bots = history.db.execute(_BOTS, {"ignored": list(ignored), "fastest": fastest}).fetchall()
    return {sender: restless if is_restless else f"over {fastest:,} events in an hour" for sender, is_restless in bots}
