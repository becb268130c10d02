"""The groups that are worth comparing: the arms of tests, and versions."""

import re
from collections.abc import Callable

import pandas as pd

from consumers.models.discovery.sample import PlayerSample
from consumers.models.experiments.arms import is_named_like_arms
from schemas import limits
from schemas.play import words

_ARM = re.compile(r"\b(arm|experiment|exp|ab|abtest|a b|treatment|test (group|cell|variant|bucket))\b")
_MAYBE_ARM = re.compile(r"variant|variation|group|cohort|bucket|condition|split")
_VERSION = re.compile(r"((app|game|client|build) )?(version|ver|build)( (name|number))?")
_ARMS = 10


def find_arms(sample: PlayerSample) -> list[str]:
    """Return the properties and traits that are named as a test's groups, and that split the players."""
    found = []
    for name, rows in _attributes(sample, _ARM.search) + _attributes(sample, _may_be_arm):
        by_player = rows.groupby("player").value
        # A test that goes wrong may move players to another arm, which the first value does not mind.
        kept = (by_player.nunique() == 1).mean() >= (0.5 if _ARM.search(words(name)) else 0.9)
        if kept and 2 <= by_player.first().nunique() <= _ARMS:
            found.append(name)
    return list(dict.fromkeys(found))[: limits.COMPARED // 2]


def find_versions(sample: PlayerSample) -> list[str]:
    """Return at most one property of versions, since a version and a build say the same."""
    named = _attributes(sample, _VERSION.fullmatch)
    return [name for name, rows in named if rows.groupby("player").value.first().nunique() >= 2][:1]


def _may_be_arm(name: str) -> bool:
    return bool(_MAYBE_ARM.fullmatch(name)) or is_named_like_arms(name, ())


def _attributes(sample: PlayerSample, matches: Callable[[str], object]) -> list[tuple[str, pd.DataFrame]]:
    properties = [(name, sample.having(name)) for name in sample.properties if matches(words(name))]
    return properties + [(name, sample.with_trait(name)) for name in sample.traits if matches(words(name))]
