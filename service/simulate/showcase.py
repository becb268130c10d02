"""The demo's game: `puzzle` with all that a live game has, so that every page has something true to show.

Its definition is showcase.toml. On top of the puzzle game's network and early effects, these are planted:

- **Two types**, in equal numbers. Explorers are quick with the interface and slow with the rest; climbers the reverse.
- **Stronger early effects.** A low `solve_rate` and a high `load_seconds` also make a player quit more readily.
- **A wall.** Levels are won one after another. `WALL` is hard, and many who end a session stuck there give up.
- **An A/B test.** A random 45%, `more_ads`, quit more readily and come back later than `control`.
- **Purchases**, by a minority who pay in some of their sessions.
- **Channels.** Players from `search` are the likeliest to pay, and repay what they cost. Those from `video` seldom
  pay, and do not. `organic` players cost nothing. A channel has no bearing on play.
- **Guests.** All begin as `guest-N`. Three in five log in as `pN`, in their first or second session.
- **Messages work, and one offer works better.** Of those who get an offer, its share in `ANSWER_RATES` play an extra
  session, whether they had quit or not.
"""

import math
import random
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from schemas.events import Properties
from schemas.revenue import Spend
from schemas.times import DAY, MINUTE, SECOND, format_time
from service.simulate import puzzle
from service.simulate.schedule import Life, in_time_order, next_visit, sign_ups

LEVELS, WALL = 30, 7
WORSE_ARM = "more_ads"
ANSWER_RATES = {"free_hints": 0.7, "reminder": 0.15}

_WALL_EASE, _WALL_GIVING_UP = 0.35, 0.2
_ARM_RESTLESSNESS, _ARM_GAP = 0.6, 1.3
_PAYERS, _PRICES = 0.15, {0.99: 6, 4.99: 3, 19.99: 1}
_CHANNELS = ("search", "video", "organic")
_PAYERS_BY_CHANNEL, _OTHERS_BY_CHANNEL = (0.55, 0.12, 0.33), (0.22, 0.42, 0.36)
_INSTALL_COSTS = {"search": 2.1, "video": 1.9}
_EXPLORER = np.where(np.arange(len(puzzle.NODES)) < puzzle.INTERFACE_NODES, 1.3, -0.7)
"""What an explorer adds to the log-odds of each node, and a climber takes away."""

_Step = tuple[str, Properties]


class _Profile(NamedTuple):
    number: int
    explorer: bool
    skill: float
    slowness: float
    usual_moves: float
    buying: float
    """The chance of a purchase in a session."""
    device: Properties


def events(players: int, start: int, end: int, seed: int) -> Iterator[Properties]:
    """Yield the events from `start` up to `end`, lazily and in time order."""
    rng = np.random.default_rng(seed)

    def lives() -> Iterator[Life]:
        for player, joined in enumerate(sign_ups(players, start, end, rng).tolist()):
            if (row := player % puzzle.PLAYERS_AT_ONCE) == 0:
                profiles = [_profile(player + 1 + each, seed) for each in range(puzzle.PLAYERS_AT_ONCE)]
                block = puzzle.journeys(
                    len(profiles),
                    int(rng.integers(2**63)),
                    aptitude=np.outer([1 if each.explorer else -1 for each in profiles], _EXPLORER),
                    restlessness=np.array([_restlessness(each) for each in profiles]),
                )
            dice = random.Random(int(rng.integers(2**63)))
            yield _life(profiles[row], joined, int(block.sessions[row]), block.activated_in[row].tolist(), dice)

    return in_time_order(lives(), end)


def spend(players: int, start: int, end: int, seed: int) -> list[Spend]:
    """Return what the paid channels cost on each whole day from `start` to `end`, for so many sign-ups in all."""
    dice, entries = random.Random(seed), []
    for day in range(-(-start // DAY), end // DAY):
        for channel, cost in _INSTALL_COSTS.items():
            place = _CHANNELS.index(channel)
            share = _PAYERS * _PAYERS_BY_CHANNEL[place] + (1 - _PAYERS) * _OTHERS_BY_CHANNEL[place]
            installs = share * players * DAY / (end - start)
            labels = (("channel", channel),)
            entries.append(Spend(day, 1, labels, "USD", round(installs * cost * dice.uniform(0.85, 1.15), 2)))
    return entries


def answer(player_id: str, moment: int, offer: str | None, seed: int, dice: random.Random) -> Iterator[Properties]:
    """Yield what a message at `moment` brings: nothing, or within minutes a session of puzzles that are no level.

    A message with any other offer than the planted ones, or with none, works as a plain reminder.
    """
    rate = ANSWER_RATES.get(offer or "", ANSWER_RATES["reminder"])
    if not (simulated := re.fullmatch(r"(?:p|guest-)(\d+)", player_id)) or dice.random() >= rate:
        return
    profile, time = _profile(int(simulated[1]), seed), moment
    # Under `player_id`, a guest's spelling would name a new account, and the guest would not have returned.
    sender = "guest_id" if player_id.startswith("guest-") else "player_id"
    steps = [_opening(profile, dice), *(_attempt(profile, dice) for _ in range(dice.randint(2, 4)))]
    for count, (name, properties) in enumerate([*steps, *_purchases(profile, dice)]):
        time += _pause(dice)
        event = {sender: player_id, "name": name, "time": format_time(time), "id": f"{moment}-{count}"}
        yield event | {"properties": properties}


def _profile(number: int, seed: int) -> _Profile:
    dice = random.Random(f"{seed} {number}")
    device = {
        "platform": dice.choices(("android", "ios", "web"), (5, 3, 2))[0],
        "theme": dice.choice(("light", "dark")),
        "arm": dice.choices(("control", WORSE_ARM), (11, 9))[0],
    }
    buying = dice.uniform(0.1, 0.6) if dice.random() < _PAYERS else 0
    skill, slowness = dice.uniform(-1, 1), dice.uniform(-1, 1)
    explorer, usual_moves = dice.random() < 0.5, dice.uniform(10, 40)
    device["channel"] = dice.choices(_CHANNELS, _PAYERS_BY_CHANNEL if buying else _OTHERS_BY_CHANNEL)[0]
    return _Profile(number, explorer, skill, slowness, usual_moves, buying, device)


def _restlessness(profile: _Profile) -> float:
    """Return the term that is added to the log-odds of quitting.

    Pace alone would leave the early effects at the noise floor of this game.
    """
    arm = _ARM_RESTLESSNESS if profile.device["arm"] == WORSE_ARM else 0
    return arm + 0.2 + 0.45 * profile.slowness - 0.75 * profile.skill  # A few attempts tell skill only roughly.


def _life(profile: _Profile, moment: int, sessions: int, activated_in: list[int], dice: random.Random) -> Life:
    usual_gap = DAY * math.exp(0.7 * profile.slowness - profile.skill)
    usual_gap *= _ARM_GAP if profile.device["arm"] == WORSE_ARM else 1
    ids, account = {"guest_id": f"guest-{profile.number}"}, {"player_id": f"p{profile.number}"}
    logs_in = (1, 1, 2, None, None)[profile.number % 5]
    level, count = 1, 0
    for session in range(1, sessions + 1):
        steps: list[_Step] = []
        for _ in range(dice.randint(2, 4)):
            name, attempt = _attempt(profile, dice, _WALL_EASE if level == WALL else 1)
            steps.append((name, attempt | ({"level": level} if level <= LEVELS else {})))
            level += attempt["solved"]
        for step in [*puzzle.activation_events(session, activated_in, dice), *_purchases(profile, dice)]:
            steps.insert(dice.randint(1, len(steps)), step)
        if session == logs_in:
            steps.insert(1, ("logged_in", {}))
        for name, properties in [_opening(profile, dice), *steps]:
            count += 1
            event = ids | {"name": name, "time": format_time(moment), "id": str(count)}
            if name == "logged_in":  # The one event with both ids is the link.
                event, ids = account | event, account
            yield moment, event | {"properties": dict(properties)}
            moment += _pause(dice)
        if level == WALL and not attempt["solved"] and dice.random() < _WALL_GIVING_UP:
            return
        moment = next_visit(moment, usual_gap, dice)


def _opening(profile: _Profile, dice: random.Random) -> _Step:
    load_seconds = round(4 * math.exp(profile.slowness + dice.gauss(0, 0.15)), 1)
    return "game_opened", profile.device | {"load_seconds": load_seconds}


def _attempt(profile: _Profile, dice: random.Random, ease: float = 1) -> _Step:
    solved = dice.random() < ease * (0.6 + 0.35 * profile.skill)
    moves = round(profile.usual_moves * dice.uniform(0.5, 1.5))
    return "attempt", {"puzzle": dice.randint(1, 12), "solved": solved, "moves": moves}


def _purchases(profile: _Profile, dice: random.Random) -> list[_Step]:
    if dice.random() >= profile.buying:
        return []
    return [("purchase", {"revenue": dice.choices(list(_PRICES), list(_PRICES.values()))[0]})]


def _pause(dice: random.Random) -> int:
    return int(dice.uniform(10 * SECOND, 2 * MINUTE))
