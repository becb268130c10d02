"""Lists the rules that could be activations: events, values of properties and counts that only some players reach."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from consumers.models.arrays import Ints
from consumers.models.discovery import leaks, names
from consumers.models.discovery.identifiers import is_identifier
from consumers.models.discovery.sample import PlayerSample
from consumers.models.discovery.search import Reached
from schemas.game import Kind

LEAST_REACH, MOST_REACH = 0.03, 0.9
CATEGORIES = 12
"""A property with at most this many values is a category, however few events have it."""
_NAMES, _VALUES, _EVENTS_OF_A_PROPERTY = 150, 100, 3
_TIMES = (3, 10, 30)

Entry = TypeVar("Entry")


class Candidate(NamedTuple):
    """A rule that could become an activation, with the players who reached it."""

    name: str
    rule: dict[str, Any]
    """The rule as it is written under `[activations]`."""
    players: Ints
    """The numbers of the players who reached it."""
    sessions: Ints
    """For each of those, the session in which they did, counted from 1."""
    is_landmark: bool = True
    """It says something about play even if it has no effect, which a count or a rare event's property does not."""

    @property
    def reached(self) -> Reached:
        return Reached(self.players, self.sessions, is_plain=not self.rule.keys() & {"where", "times"})


class PropertyUse(NamedTuple):
    """A property of one kind of event, which differs from one event to the next."""

    name: str
    rule: dict[str, Any]
    """The rule that picks those events."""
    rows: pd.DataFrame
    values: list[Any] | None
    """The values, commonest first, if it is a category. It is None for a quantity."""
    is_main: bool
    """No other event has the property as often."""


@dataclass
class Survey:
    """What a sample holds that a model may be given."""

    events: dict[str, pd.DataFrame] = field(default_factory=dict)
    properties: list[PropertyUse] = field(default_factory=list)
    fixed: dict[str, int] = field(default_factory=dict)
    """The properties that describe the player and not the event, each with its number of values."""
    left_out: dict[str, str] = field(default_factory=dict)
    """Each stand-in for the outcome, and how it was recognised."""

    def ends_play(self, name: str, matches: pd.DataFrame) -> bool:
        """Say whether these events only mark a player's last session. If so, record that they are left out."""
        if ends := leaks.marks_the_end(matches):
            self.left_out[name] = "it comes almost only in a player's last session"
        return ends


def survey(sample: PlayerSample, not_proposed: Collection[str]) -> Survey:
    """Sort a sample's events and properties, except the `not_proposed`. Its sessions must be numbered."""
    found, barred = Survey(), set(not_proposed)
    by_name = sample.events.groupby("name")
    for name in sample.events.name.value_counts().index[:_NAMES]:
        matches = by_name.get_group(name)
        if names.names_the_outcome(name):
            found.left_out[name] = "its name says that it records the outcome"
        if name in barred or name in found.left_out or found.ends_play(name, matches):
            barred.add(name)
        else:
            found.events[name] = matches
    for name in sample.properties:
        if name not in not_proposed and not names.names_plumbing(name):
            found.properties += _uses_of(name, sample, found, barred)
    return found


def holds_times_or_ids(values: pd.Series) -> bool:
    """Say whether a property's values look like dates, epochs or long ids."""
    if values.dtype == float:
        return bool(values.abs().median() >= 1e9)
    return names.is_a_date(str(values.iloc[0]))


def list_candidates(sample: PlayerSample, found: Survey) -> list[Candidate]:
    """Return the rules that 3% to 90% of the players reach, with the most telling of each source first."""

    def candidate(name: str, rule: dict[str, Any], matches: pd.DataFrame, otherwise: Kind) -> list[Candidate]:
        firsts = matches.drop_duplicates("player")
        divides = max(2, LEAST_REACH * sample.players) <= len(firsts) <= MOST_REACH * sample.players
        if not divides or found.ends_play(name, firsts):
            return []
        table = {"kind": names.kind_of(name, otherwise), **rule}
        return [Candidate(name, table, firsts.player.to_numpy(), firsts.session.to_numpy())]

    events, counts = [], []
    for name, matches in found.events.items():
        events += candidate(name, {"event": name}, matches, "technique")
        number = matches.groupby("player").cumcount() + 1
        for times in _TIMES:
            rule = {"event": name, "times": times}
            counts += candidate(f"{name} {times} times", rule, matches[number == times], "technique")
    events.sort(key=lambda each: abs(len(each.players) / sample.players - 0.4))
    # Events are what a studio chose to record, so they get two turns to each property's one.
    sources, further = [events[0::2], events[1::2]], []
    for use in found.properties:
        rules = _thresholds(use) if use.values is None else _categories(use)
        kind: Kind = "milestone" if use.values is None else "technique"
        own = [each for name, rule, matches in rules for each in candidate(name, rule, matches, kind)]
        if use.is_main:
            sources.append(own if use.values is None else _spread(own, sample.players))
        else:
            further += own
    return [*in_turn(sources), *(each._replace(is_landmark=False) for each in [*further, *counts])]


def in_turn(groups: list[list[Entry]]) -> Iterator[Entry]:
    """Yield the best of each group, then the second best, so that no one source fills the list."""
    return (entry for entries in zip_longest(*groups) for entry in entries if entry is not None)


def _uses_of(name: str, sample: PlayerSample, found: Survey, barred: set[str]) -> Iterator[PropertyUse]:
    every = sample.having(name)
    rows = every[~every.name.isin(barred)]
    distinct = rows.value.nunique()
    if distinct < 2 or holds_times_or_ids(rows.value):
        return
    if reason := leaks.why_property_leaks(name, every):
        found.left_out[name] = reason
        return
    if leaks.is_constant(rows) or names.names_a_segment(name):
        found.fixed[name] = distinct
        return
    # Inner events inherit from their summary, which is then the one to count.
    rows = rows[rows.summary] if rows.summary.any() else rows
    for rank, event in enumerate(rows.name.value_counts().index[:_EVENTS_OF_A_PROPERTY]):
        own, rule, values = rows[rows.name == event], sample.rule_for([event]), None
        if name in sample.truths or set(own.value.unique()) == {0, 1}:
            values = [True]
        elif own.value.dtype != float or (not names.names_a_span(name) and is_identifier(name, own.value)):
            if distinct > max(CATEGORIES, len(own) / 50):
                continue
            values = [_whole(value) for value in own.value.value_counts().index]
        yield PropertyUse(name, rule, own, values, is_main=rank == 0)


def describe_value(use: PropertyUse, value: Any) -> str:
    """Return words for a value of a property, from which a name is made."""
    event = "" if use.is_main else f"{use.rule['event']} "
    return f"{event}{use.name}" if value is True else f"{event}{use.name} {value}"


def _categories(use: PropertyUse) -> Iterator[tuple[str, dict[str, Any], pd.DataFrame]]:
    firsts = use.rows.drop_duplicates(["player", "value"])
    for value in (use.values or [])[:_VALUES]:
        if not names.names_the_outcome(str(value)):
            yield describe_value(use, value), use.rule | {"where": {use.name: value}}, firsts[firsts.value == value]


def _thresholds(use: PropertyUse) -> Iterator[tuple[str, dict[str, Any], pd.DataFrame]]:
    if names.names_a_span(use.name):
        return  # Taking long over something is no achievement.
    rows, best = use.rows, use.rows.groupby("player").value.max()
    for level in dict.fromkeys(_whole(float(f"{best.quantile(share):.2g}")) for share in (0.6, 0.9, 0.3)):
        if level > rows.value.min():
            rule = use.rule | {"where": {use.name: {"at_least": level}}}
            yield describe_value(use, level), rule, rows[rows.value >= level]


def _spread(candidates: list[Candidate], players: int) -> list[Candidate]:
    """Begin with a few from common to rare in even steps, since the commonest values tend to be reached together."""
    reach = np.array([len(each.players) / players for each in candidates])
    steps = (0.4, 0.2, 0.6, 0.1, 0.8, 0.3) if candidates else ()
    order = dict.fromkeys([*(int(np.abs(reach - step).argmin()) for step in steps), *range(len(candidates))])
    return [candidates[at] for at in order]


def _whole(value: Any) -> Any:
    return value if isinstance(value, str) else int(value) if float(value).is_integer() else float(value)
