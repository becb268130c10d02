"""A bounded sample of players, as a table with a row per event."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pandas as pd

from consumers.models.arrays import Ints
from consumers.models.discovery.sessions import Events
from consumers.players.values import label, plain, spelled
from schemas.events import JOINED
from schemas.game import Game
from schemas.play import words
from schemas.times import SECOND

_ROWS = 400_000
_PROPERTIES = 60
_AN_ASSIGNMENT = re.compile(r"experiment|assign|enrol|allocat|bucket")


@dataclass
class PlayerSample:
    """`events` has player (a number), time, duration, name, summary and inner, by player and then time.

    Each property is a series over the same index, without the events that lack it.
    """

    events: pd.DataFrame
    properties: dict[str, pd.Series]
    truths: set[str]
    """The properties that are written as true and false. Their series hold 1 and 0."""
    mixed: set[str]
    """The numeric properties that were text in a few events. Their series lack those."""
    traits: dict[str, pd.Series]
    """Each by player."""
    ids: list[str]
    """Each player's, by number."""

    @cached_property
    def players(self) -> int:
        """Return the number of players in the sample."""
        return int(self.events.player.nunique())

    @cached_property
    def sessions(self) -> pd.Series:
        """Return each player's number of sessions, once they are numbered."""
        return self.events.groupby("player").session.max()

    def drop(self, events: pd.Series) -> None:
        """Forget these events, unless they are all that there is."""
        if events.any() and not events.all():
            self.events = self.events[~events]
            left = ((name, values[values.index.isin(self.events.index)]) for name, values in self.properties.items())
            self.properties = {name: values for name, values in left if len(values)}
            vars(self).pop("players", None)

    def numbers(self) -> list[str]:
        """Return the properties that are numbers."""
        return [name for name, values in self.properties.items() if values.dtype == float and name not in self.truths]

    def reorder(self, by: str) -> None:
        """Break ties in time by this property."""
        self.events = self.events.assign(place=self.properties[by]).sort_values(["player", "time", "place"])

    def number_sessions(self, starts: pd.Series) -> None:
        """Add `session`, from 1, and `sessions`, the player's total, given which events start one."""
        session = starts.groupby(self.events.player).cumsum().clip(lower=1)
        self.events = self.events.assign(session=session, sessions=session.groupby(self.events.player).transform("max"))

    def event_arrays(self, session: Ints) -> Events:
        """Return the events as arrays, given the place of each one's session."""
        time = self.events.time.to_numpy(np.int64)
        return Events(session, pd.factorize(self.events.name)[0], time - self.events.duration.to_numpy(np.int64), time)

    def having(self, name: str) -> pd.DataFrame:
        """Return the events that have a property, with it as `value`."""
        return self.events.join(self.properties[name].rename("value"), how="inner")

    def with_trait(self, name: str) -> pd.DataFrame:
        """Return the events of the players who have a trait, with it as `value`."""
        return self.events.join(self.traits[name].rename("value"), on="player", how="inner")

    def rule_for(self, names: Iterable[str]) -> dict[str, Any]:
        """Return the rule that picks the events with these names."""
        picked = sorted(set(names))
        if self.events.name.nunique() == 1:
            return {}
        return {"event": picked[0] if len(picked) == 1 else picked}


def build_sample(
    sampled: Iterable[Sequence[Any]], game: Game, rows_per_player: int, *, has_play: bool = True
) -> PlayerSample:
    """Take events in order of time, each as (player, time, type, name, duration, properties, events, play).

    Events that are not play are left out, unless `has_play` says that there are no others.
    """
    players: dict[str, int] = {}
    taken: dict[int, int] = defaultdict(int)
    rows: list[tuple[int, int, float, str, bool, bool]] = []
    values: dict[str, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    truths: set[str] = set()
    traits: dict[str, dict[int, Any]] = {}
    for sender, time, kind, name, seconds, written, inner, is_play in sampled:
        shared = msgspec.json.decode(written or "{}")
        player = players.setdefault(sender, len(players))
        is_passive = kind != "traits" and has_play and not (is_play and game.is_play(name))
        if is_passive and not _AN_ASSIGNMENT.search(words(name)):
            continue
        if kind == "traits" or is_passive:  # An experiment's assignment describes its player, as traits do.
            for key, value in shared.items():
                if (
                    key != JOINED
                    and (value := spelled(value)) is not None
                    and (key in traits or len(traits) < _PROPERTIES)
                ):
                    traits.setdefault(key, {})[player] = value
            continue
        if taken[player] >= rows_per_player:
            continue
        event, duration = {"name": name, "type": kind}, (seconds or 0.0) * SECOND
        # A summary comes after its play-by-play.
        for step in [*msgspec.json.decode(inner or "[]"), event]:
            for key, value in (shared if step is event else shared | (step.get("properties") or {})).items():
                if isinstance(value, bool):
                    truths.add(key)
                if (value := spelled(value)) is not None:
                    indexes, kept = values[key]
                    indexes.append(len(rows))
                    kept.append(value)
            rows.append((player, time, duration, step["name"], step.get("type") == "session", step is not event))
            taken[player] += 1
        if len(rows) >= _ROWS:
            break
    events = pd.DataFrame(rows, columns=["player", "time", "duration", "name", "summary", "inner"])
    common = sorted(values, key=lambda key: (-len(values[key][0]), key))[:_PROPERTIES]
    properties = {key: _series(*values[key]) for key in common}
    mixed = {key for key in common if len(properties[key]) < len(values[key][0])}
    by_player = {key: _series(list(given), list(given.values())) for key, given in traits.items()}
    return PlayerSample(events.sort_values("player", kind="stable"), properties, truths, mixed, by_player, [*players])


def _series(indexes: list[int], values: list[Any]) -> pd.Series:
    """Return the values as floats if nearly all are numbers, and otherwise as they are."""
    texts = {value for value in values if isinstance(value, str)}
    if padded := {text for text in texts if plain(text) != text}:
        # Beside 1.1, a level 1.10 shows that the values are labels. By itself it may be a price.
        is_label = not {plain(text) for text in padded}.isdisjoint(values)
        values = [label(value) if is_label else plain(value) for value in values]
    series = pd.Series(values, index=indexes, dtype=object)
    numeric = np.array([not isinstance(value, str) for value in values])
    return series[numeric].astype(float) if numeric.mean() >= 0.95 else series
