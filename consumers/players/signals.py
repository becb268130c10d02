"""Records what the risk model needs of a session's events: their variety, how well they went, and which was last."""

import math
from functools import lru_cache

from msgspec import Struct
from xxhash import xxh32_intdigest

from consumers.players.conditions import REMEMBERED, Conditions
from consumers.players.player import Session
from consumers.players.values import number
from schemas.events import Properties
from schemas.game import Feature, Game

WON = 2


class Signal(Struct, frozen=True):
    """What one kind of event says of how play went."""

    score: str
    """The property that holds its score; empty if it has none."""
    outcome: int
    """0 if it is no try, 1 if it was lost, or WON."""


def score_feature(game: Game) -> tuple[str, Feature] | None:
    """Return the feature that stands for a score, with its name. It is the definition's first `mean`."""
    return next(((name, feature) for name, feature in game.features.items() if feature.mean), None)


def win_feature(game: Game) -> tuple[str, Feature] | None:
    """Return the feature that stands for wins, with its name. It is `[modes] won`, or else the first `share`."""
    if game.modes and game.modes.won is not None:
        return "share of wins", Feature(event=game.modes.event, share=game.modes.won)
    return next(((name, feature) for name, feature in game.features.items() if feature.share is not None), None)


class Signals:
    """The compiled rules of the score feature and the win feature."""

    def __init__(self, game: Game, conditions: Conditions) -> None:
        score, win = score_feature(game), win_feature(game)
        self._score = (conditions.mask(score[1]), score[1].mean or "") if score else None
        self._win = (conditions.mask(win[1]), conditions.mask(win[1], win[1].share)) if win else None

    def of(self, met: int) -> Signal | None:
        """Return the signal of an event that meets these conditions, or None if it has no score or outcome."""
        score = self._score[1] if self._score and met & self._score[0] == self._score[0] else ""
        outcome = sum(met & mask == mask for mask in self._win or ())
        return Signal(score, outcome) if score or outcome else None


def note(session: Session, name: str, properties: Properties, signal: Signal | None, last: bool) -> None:
    """Add one event to a session. If several events are `last` at the same time, the greatest code is the exit."""
    bit, code = name_codes(name)
    session.names |= bit
    if signal:
        if outcome := signal.outcome:
            code += outcome
            session.tries += 1
            if outcome == WON:
                session.wins += 1
        if signal.score and (score := number(properties.get(signal.score))) is not None:
            session.scores += 1
            session.score += int(1000 * (math.log1p(score) if score >= 0 else -math.log1p(-score)))
    if last and code > session.exit:
        session.exit = code


@lru_cache(REMEMBERED)
def name_codes(name: str) -> tuple[int, int]:
    """Hash an event's name to one bit of 32, and to a 16-bit code whose lowest two bits are left for the outcome."""
    hashed = xxh32_intdigest(name.encode())
    return 1 << (hashed >> 27), hashed & 0xFFFC | 4
