"""Activations, features and segments that a sample of the data supports."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from consumers.models.discovery import leaks, names
from consumers.models.discovery.candidates import (
    CATEGORIES,
    LEAST_REACH,
    Candidate,
    PropertyUse,
    Survey,
    describe_value,
    holds_times_or_ids,
    in_turn,
    list_candidates,
    survey,
)
from consumers.models.discovery.sample import PlayerSample
from consumers.models.discovery.search import search
from consumers.models.discovery.sessions import Sessions
from consumers.models.discovery.writing import named_apart
from consumers.models.network.transitions import CENSORED, QUIT, RETURNED
from consumers.players.conditions import NAME, condition_test
from schemas.game import Threshold
from schemas.play import words

_ACTIVATIONS = 12
_FEATURES = 24
_SEGMENTS = 6
_SEGMENT_VALUES = 250
_MARKS = {
    "tenure": "reaching it is much the same as staying for some number of sessions",
    "size": "reaching it only marks long sessions",
}


class TomlLine(NamedTuple):
    """A line of game.toml."""

    name: str
    value: Any
    remark: str = ""


@dataclass
class RuleCandidates:
    activations: list[TomlLine]
    confirmed: int
    """So many of the first activations go with staying or quitting, also among players that the search did not see."""
    features: list[TomlLine]
    segments: list[str]
    modes: dict[str, Any] | None
    left_out: dict[str, str]
    """Each stand-in for the outcome, and how it was recognised."""


def find_candidates(
    sample: PlayerSample, not_proposed: set[str], arms: list[str], churn_after: int, finished: dict[str, Any] | None
) -> RuleCandidates:
    """Find the rules that could go into the definition.

    `not_proposed` names the events and properties that the definition already uses for something else.

    The `arms` of tests are segments, so that the retention alarm watches each.
    """
    found = survey(sample, {*not_proposed, *arms})
    activations, confirmed = _activations(sample, found, _label_sessions(sample, churn_after, finished))
    modes = _modes(sample, found)
    by_modes = {f"{kind}_{mode}" for kind in ("usage", "win") for mode in (modes or {}).get("values", ())}
    features = list(in_turn(_features(sample, found, modes)))[:_FEATURES]
    return RuleCandidates(
        activations=_renamed(activations, named_apart(each.name for each in activations)),
        confirmed=confirmed,
        features=_renamed(features, named_apart((each.name for each in features), by_modes)),
        segments=_segments(sample, found, arms),
        modes=modes,
        left_out=found.left_out,
    )


def _renamed(lines: list[TomlLine], new_names: list[str]) -> list[TomlLine]:
    return [line._replace(name=name) for line, name in zip(lines, new_names, strict=True)]


def _activations(sample: PlayerSample, found: Survey, sessions: Sessions) -> tuple[list[TomlLine], int]:
    """Return what the search confirms, then other rules that divide the players, and the number of the former.

    The others are there because the network also shows what players discover, and in what order.
    """
    candidates = list_candidates(sample, found)
    with threadpool_limits(1):
        discoveries = search(sessions, [each.reached for each in candidates])
    chosen = [candidates[at] for at in discoveries.confirmed]
    for at, candidate in enumerate(candidates):
        if not candidate.is_landmark:
            continue
        if at in discoveries.marks:
            found.left_out[candidate.name] = _MARKS[discoveries.marks[at]]
        elif len(chosen) < _ACTIVATIONS and not any(_overlap(candidate, each) for each in chosen):
            chosen.append(candidate)
    weights = list(discoveries.confirmed.values())
    chosen[len(weights) :] = sorted(chosen[len(weights) :], key=lambda each: -len(each.players))
    lines = []
    for at, each in enumerate(chosen):
        remark = f"{len(each.players) / sample.players:.0%} of players"
        if at < len(weights):
            remark += f"; about {math.exp(-weights[at]):.1f} times the odds of playing again"
        lines.append(TomlLine(each.name, each.rule, remark))
    return lines, len(weights)


def _overlap(one: Candidate, other: Candidate) -> bool:
    """Say whether nearly the same players reach both nodes, which then cannot be told apart."""
    return len(np.intersect1d(one.players, other.players)) >= 0.9 * len(np.union1d(one.players, other.players))


def _label_sessions(sample: PlayerSample, churn_after: int, finished: dict[str, Any] | None) -> Sessions:
    """Label the sample's sessions with their outcomes.

    A session has no outcome if its player had finished, or if it is within `churn_after` of the sample's end.
    """
    events = sample.events
    grouped = events.assign(finishes=_matches(sample, finished)).groupby(["player", "session"])
    table = grouped.agg(first=("time", "min"), end=("time", "max"), finishes=("finishes", "any")).reset_index()
    by_player = table.groupby("player")
    returned = by_player["first"].shift(-1) < table.end + churn_after
    censored = by_player.finishes.cummax() | (table.end + churn_after > events.time.max())
    return Sessions(
        player=table.player.to_numpy(),
        number=by_player.cumcount().to_numpy() + 1,
        end=table.end.to_numpy(),
        outcome=np.where(censored, CENSORED, np.where(returned, RETURNED, QUIT)),
        state=np.zeros(len(table), np.int64),
        nodes=0,
        events=sample.event_arrays(grouped.ngroup().to_numpy()),
    )


def _matches(sample: PlayerSample, written: dict[str, Any] | None) -> pd.Series:
    """Say of each event whether it matches a rule, if there is one."""
    events, rule = sample.events, Threshold.model_validate(written or {})
    matches = events.name.isin(rule.event) if rule.event else pd.Series(bool(written), events.index)
    for key, condition in rule.where.items():
        values = events.name if key == NAME else sample.properties[key]
        meets = values.isin(list(filter(condition_test(condition), values.unique().tolist())))
        matches &= meets.reindex(events.index, fill_value=False)
    return matches


def _segments(sample: PlayerSample, found: Survey, arms: list[str]) -> list[str]:
    most = min(CATEGORIES, sample.players / 5)
    segments = {
        name
        for name, distinct in found.fixed.items()
        if distinct <= (_SEGMENT_VALUES if names.names_a_segment(name) else most)
    }
    for name, values in sample.traits.items():
        divides = 2 <= values.nunique() <= min(_SEGMENT_VALUES, len(values) / 5)
        if name in arms or not divides or holds_times_or_ids(values):
            continue
        if reason := leaks.why_property_leaks(name, sample.with_trait(name)):
            found.left_out[name] = reason
        elif not names.names_plumbing(name):
            segments.add(name)
    return [*arms, *sorted(segments, key=lambda name: (not names.names_a_segment(name), name))][:_SEGMENTS]


def _modes(sample: PlayerSample, found: Survey) -> dict[str, Any] | None:
    for use in found.properties:
        values = use.values or []
        is_mode = use.is_main and words(use.name) in {"mode", "game mode"}
        if is_mode and 2 <= len(values) <= 8 and float not in map(type, values):
            won = next((key for key in sample.truths if words(key) in {"won", "win", "victory", "is win"}), None)
            return use.rule | {"property": use.name, "values": values} | ({"won": {won: True}} if won else {})
    return None


def _features(sample: PlayerSample, found: Survey, modes: dict[str, Any] | None) -> list[list[TomlLine]]:
    """Return the features of each source. Events get two turns to each property's one."""
    rates = []
    for name, matches in found.events.items():
        # What happens once in every session, or once to a player, gives no rate, or only one over the sessions.
        per_session, players = matches.groupby(["player", "session"]).size(), matches.player.nunique()
        routine = per_session.max() == 1 and len(per_session) >= 0.95 * sample.sessions.sum()
        if not routine and len(matches) > 1.1 * players and players >= LEAST_REACH * sample.players:
            rule = sample.rule_for([name])
            rates.append(TomlLine(f"{name if rule else 'events'} per session", rule | {"per_session": True}))
    sources = [rates[0::2], rates[1::2]]
    for use in found.properties:
        if use.is_main and use.values is None:
            sources.append([TomlLine(f"mean {use.name}", use.rule | {"mean": use.name})])
        elif use.is_main and use.values and len(use.values) <= CATEGORIES and use.name != (modes or {}).get("property"):
            sources.append(list(_shares(use, found))[: max(1, min(4, len(use.values) - 1))])
    return sources


def _shares(use: PropertyUse, found: Survey) -> Iterator[TomlLine]:
    for value in use.values or ():
        label = describe_value(use, value)
        if not names.names_the_outcome(str(value)) and not found.ends_play(label, use.rows[use.rows.value == value]):
            yield TomlLine(f"{label} share", use.rule | {"share": {use.name: value}})
