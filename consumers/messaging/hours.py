"""A trigger's sending hours: when a player may enter, and when their message may go out.

The hours are read on the local wall clock, so they move with daylight saving. They include their start and not their
end, and they run over midnight if the end is the earlier time.
"""

from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from consumers.players.days import STEP
from consumers.players.player import Player
from schemas.errors import BadInput
from schemas.game import Game
from schemas.times import MINUTE, to_datetime
from schemas.trigger import TriggerRules

_MINUTES_A_DAY = 24 * 60


def check_zone_property(game: Game, rules: TriggerRules) -> None:
    """Raise BadInput unless the game keeps the property that is to give each player's zone."""
    if rules.timezone_property and rules.timezone_property not in game.segments:
        raise BadInput(
            f"timezone_property: {rules.timezone_property!r} is not one of the definition's segments "
            f"({', '.join(game.segments) or 'it has none'}). Add it to segments in game.toml, and run "
            "`onemore rebuild`."
        )


def own_zone(game: Game, rules: TriggerRules, player: Player) -> str | None:
    """Return the player's latest IANA zone, or None if they have none or the text names no zone."""
    if rules.timezone_property not in game.segments:
        return None
    _, text = player.segments[game.segments.index(rules.timezone_property)]
    return known_zone(text)


def known_zone(text: str) -> str | None:
    """Return the IANA zone that a player's text names, in any letter case. The text never reaches the file system."""
    return _zones().get(text.strip().lower())


def next_sending_time(game: Game, rules: TriggerRules, player: Player, instant: int) -> int:
    """Return `instant` if it is within the player's sending hours, and otherwise the time when they next begin."""
    if rules.send_between is None:
        return instant
    return next_opening(rules.send_between, own_zone(game, rules, player) or game.timezone, instant)


def next_opening(hours: tuple[str, ...], zone: str, instant: int) -> int:
    """Return the first instant, from this one on, at which the zone's wall clock is within the hours."""
    return max(instant, _next_open_minute(hours, zone, instant - instant % MINUTE))


def describe_hours(game: Game, rules: TriggerRules) -> str:
    """Give the hours in words, such as "from 09:00 to 21:00, Europe/Berlin time"."""
    assert rules.send_between
    start, end = rules.send_between
    whose = "in each player's own time zone" if rules.timezone_property else f"{game.timezone} time"
    return f"from {start} to {end}, {whose}"


@lru_cache(maxsize=2**14)
def _next_open_minute(hours: tuple[str, ...], zone: str, instant: int) -> int:
    start, end = (int(each[:2]) * 60 + int(each[3:]) for each in hours)
    length = (end - start) % _MINUTES_A_DAY or _MINUTES_A_DAY
    while True:
        local = to_datetime(instant).astimezone(ZoneInfo(zone))
        since_start = (local.hour * 60 + local.minute - start) % _MINUTES_A_DAY
        if since_start < length:
            return instant
        # Clocks change only at a whole step, so the walk looks again at each. A change may skip or repeat the start.
        instant += min((_MINUTES_A_DAY - since_start) * MINUTE, STEP - instant % STEP)


@cache
def _zones() -> dict[str, str]:
    # These two are files that some systems keep among the zones, and no place where a player lives.
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}
