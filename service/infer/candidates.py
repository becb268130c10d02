"""Activations, features and segments that a sample of the data supports."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, count, zip_longest
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from schemas.play import words
from service.infer import leaks
from service.infer.identifiers import is_identifier
from service.infer.sample import PlayerSample

_ACTIVATIONS = 12
_FEATURES = 24
_SEGMENTS = 6
_CATEGORIES = 12

_UI = re.compile(r"\b(open|view|click|menu|screen|tap|hover|setting|shop|store|tutorial|help|hint|notebook|replay)")
_MILESTONE = re.compile(r"\b(complet|finish|win|won|succe|unlock|achiev|level|solve|clear|reach|puzzle|score|purchas)")
_SPAN = re.compile(r"\b(time|seconds|secs|ms|msec|duration)\b")
_PLUMBING = re.compile(
    r"\b(agent|addr|address|ip|email|url|uuid|guid|token|hash|log|timestamp|date|offset|index|order|sequence|seq|debug"
    r"|firebase|session id|batch)\b"
)
_SEGMENT = re.compile(r"\b(platform|os|country|region|locale|language|channel|source|cohort|variant|group|version)\b")


class TomlLine(NamedTuple):
    """A line of game.toml."""

    name: str
    value: Any
    remark: str = ""


class _ReachedRule(NamedTuple):
    entry: TomlLine
    players: frozenset[int]


@dataclass
class RuleCandidates:
    activations: list[TomlLine] = field(default_factory=list)
    features: list[TomlLine] = field(default_factory=list)
    segments: list[str] = field(default_factory=list)
    modes: dict[str, Any] | None = None
    left_out: dict[str, str] = field(default_factory=dict)
    """Each stand-in for the outcome, and how it was recognised."""


def find_candidates(sample: PlayerSample, not_proposed: set[str], arms: list[str]) -> RuleCandidates:
    """`not_proposed` names the events and properties that the definition already uses for something else.

    The `arms` of tests are segments, so that the retention alarm watches each.
    """
    found = RuleCandidates()
    finder = _CandidateFinder(sample, found, not_proposed)
    finder.from_names()
    for name in sample.properties:
        if name not in {*not_proposed, *arms} and not _PLUMBING.search(words(name)):
            finder.from_property(name)
    for name, values in sample.traits.items():
        if name in arms or not 2 <= values.nunique() <= min(250, len(values) / 5) or _holds_times_or_ids(values):
            continue
        if reason := leaks.why_property_leaks(name, sample.with_trait(name)):
            found.left_out[name] = reason
        elif not _PLUMBING.search(words(name)):
            found.segments.append(name)
    ranked = sorted(set(found.segments), key=lambda name: (not _SEGMENT.search(words(name)), name))
    found.segments = [*arms, *ranked][:_SEGMENTS]
    chosen: list[_ReachedRule] = []
    for candidate in _in_turn(finder.activations):
        # Two nodes that the same players reach cannot be told apart.
        if all(len(candidate.players & c.players) < 0.9 * len(candidate.players | c.players) for c in chosen):
            chosen.append(candidate)
    chosen = sorted(chosen[:_ACTIVATIONS], key=lambda activation: -len(activation.players))
    found.activations = _named_apart([activation.entry for activation in chosen], {"quit"})
    by_modes = {f"{kind}_{mode}" for kind in ("usage", "win") for mode in (found.modes or {}).get("values", ())}
    found.features = _named_apart(list(_in_turn(finder.features))[:_FEATURES], by_modes)
    return found


def _in_turn(groups: list[list[Any]]) -> Iterator[Any]:
    """The best of each group, then the second best, so that no one source fills the list."""
    return (item for items in zip_longest(*groups) for item in items if item is not None)


def _named_apart(entries: list[TomlLine], taken: set[str]) -> list[TomlLine]:
    named = []
    for entry in entries:
        base = words(entry.name).replace(" ", "_")[:60] or "event"
        name = next(name for name in chain([base], (f"{base}_{n}" for n in count(2))) if name not in taken)
        taken.add(name)
        named.append(entry._replace(name=name))
    return named


def _kind(text: str, otherwise: str) -> str:
    return "ui" if _UI.search(words(text)) else "milestone" if _MILESTONE.search(words(text)) else otherwise


def _holds_times_or_ids(values: pd.Series) -> bool:
    if values.dtype == float:
        return bool(values.abs().median() >= 1e9)
    return re.match(r"\d{1,4}([-/.])\d\d?\1\d{2,4}\b", str(values.iloc[0])) is not None


def _whole(value: Any) -> Any:
    return value if isinstance(value, str) else int(value) if float(value).is_integer() else float(value)


class _CandidateFinder:
    def __init__(self, sample: PlayerSample, found: RuleCandidates, not_proposed: set[str]) -> None:
        self._sample, self._found = sample, found
        self._names = list(sample.events.name.value_counts().index)
        self._barred = set(not_proposed)
        self.activations: list[list[_ReachedRule]] = []
        self.features: list[list[TomlLine]] = []

    def _activation(self, name: str, table: dict[str, Any], matches: pd.DataFrame) -> list[_ReachedRule]:
        """The activation, if it divides the players: enough of them reach it, and enough do not."""
        players, everyone = frozenset(matches.player.unique().tolist()), self._sample.players
        if not max(2, 0.03 * everyone) <= len(players) <= 0.9 * everyone or self._ends_play(name, matches):
            return []
        if leaks.marks_tenure(self._sample, players):
            self._found.left_out[name] = "reaching it is much the same as staying for some number of sessions"
            return []
        return [_ReachedRule(TomlLine(name, table, f"{len(players) / everyone:.0%} of players"), players)]

    def _ends_play(self, name: str, matches: pd.DataFrame) -> bool:
        if ends := leaks.marks_the_end(matches):
            self._found.left_out[name] = "it comes almost only in a player's last session"
        return ends

    def from_names(self) -> None:
        events, activations, features = self._sample.events, [], []
        for name in self._names[:60]:
            matches = events[events.name == name]
            if leaks.names_the_outcome(name):
                self._found.left_out[name] = "its name says that it records the outcome"
            if name in self._barred or name in self._found.left_out or self._ends_play(name, matches):
                self._barred.add(name)
                continue
            activations += self._activation(name, {"kind": _kind(name, "technique"), "event": name}, matches)
            # What happens once in every session, or once to a player, gives no rate, or only one over the sessions.
            per_session = matches.groupby(["player", "session"]).size()
            players = matches.player.nunique()
            routine = per_session.max() == 1 and len(per_session) >= 0.95 * self._sample.sessions.sum()
            if not routine and len(matches) > 1.1 * players and players >= 0.03 * self._sample.players:
                label, rule = (name, {"event": name}) if len(self._names) > 1 else ("events", {})
                features.append(TomlLine(f"{label} per session", rule | {"per_session": True}))
        activations.sort(key=lambda found: abs(len(found.players) / self._sample.players - 0.4))
        # Events are what a studio chose to record, so they get two turns to each property's one.
        self.activations += [activations[0::2], activations[1::2]]
        self.features += [features[0::2], features[1::2]]

    def from_property(self, name: str) -> None:
        rows = self._sample.having(name)
        rows = rows[~rows.name.isin(self._barred)]
        distinct = rows.value.nunique()
        if distinct < 2 or _holds_times_or_ids(rows.value):
            return
        if reason := leaks.why_property_leaks(name, self._sample.having(name)):
            self._found.left_out[name] = reason
            return
        if leaks.is_constant(rows) or _SEGMENT.search(words(name)):
            if distinct <= (250 if _SEGMENT.search(words(name)) else min(_CATEGORIES, self._sample.players / 5)):
                self._found.segments.append(name)
            return
        # Inner events inherit from their summary, which is then the one to count.
        own = rows[rows.summary] if rows.summary.any() else rows
        event = own.name.mode()[0]
        rule = {"event": event} if len(self._names) > 1 else {}
        rows = own[own.name == event]
        if name in self._sample.truths or set(rows.value.unique()) == {0, 1}:
            self._categories(name, rule, rows, [True])
        elif rows.value.dtype != float or (not _SPAN.search(words(name)) and is_identifier(name, rows.value)):
            if distinct <= max(_CATEGORIES, len(rows) / 50):
                self._categories(name, rule, rows, [_whole(value) for value in rows.value.value_counts().index])
        else:
            self._quantity(name, rule, rows)

    def _categories(self, name: str, rule: dict[str, Any], rows: pd.DataFrame, values: list[Any]) -> None:
        if words(name) in {"mode", "game mode"} and 2 <= len(values) <= 8 and float not in map(type, values):
            won = next((key for key in self._sample.truths if words(key) in {"won", "win", "victory", "is win"}), None)
            self._found.modes = rule | {"property": name, "values": values} | ({"won": {won: True}} if won else {})
        activations, features = [], []
        for value in values[:100]:
            matches, label = rows[rows.value == value], name if value is True else f"{name} {value}"
            if leaks.names_the_outcome(str(value)):
                continue
            table = {"kind": _kind(label, "technique"), **rule, "where": {name: value}}
            activations += self._activation(label, table, matches)
            moded = self._found.modes and self._found.modes["property"] == name
            if len(values) <= _CATEGORIES and not moded and not self._ends_play(label, matches):
                features.append(TomlLine(f"{label} share", rule | {"share": {name: value}}))
        # From common to rare in even steps, since the most common values tend to be reached together.
        activations.sort(key=lambda found: -len(found.players))
        reach = np.array([len(found.players) for found in activations]) / self._sample.players
        steps = (0.4, 0.2, 0.6, 0.1, 0.8, 0.3) if activations else ()
        self.activations.append([activations[i] for i in dict.fromkeys(np.abs(reach - s).argmin() for s in steps)])
        self.features.append(features[: max(1, min(4, len(values) - 1))])

    def _quantity(self, name: str, rule: dict[str, Any], rows: pd.DataFrame) -> None:
        self.features.append([TomlLine(f"mean {name}", rule | {"mean": name})])
        if _SPAN.search(words(name)):
            return  # Taking long over something is no achievement.
        best, activations = rows.groupby("player").value.max(), []
        for level in dict.fromkeys(_whole(float(f"{best.quantile(share):.2g}")) for share in (0.6, 0.9, 0.3)):
            if level > rows.value.min():
                table = {"kind": _kind(name, "milestone"), **rule, "where": {name: {"at_least": level}}}
                activations += self._activation(f"{name} {level}", table, rows[rows.value >= level])
        self.activations.append(activations)
