"""What the values of a compared property are: their order, which is the baseline, and whether their split is sound."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from consumers.models.arrays import Ints
from consumers.models.experiments.statistics import split_p_value
from schemas import limits
from schemas.experiment import ExperimentPlan
from schemas.game import Game
from schemas.play import words

OTHER = "other"
SPLIT_ALPHA = 0.001

_ARM_NAME = re.compile(
    r"(.+ )?(arm|variant|variation|treatment|holdout|ab|a b|abtest|split test|test cell)( .+)?"
    r"|(.+ )?(test|exp|experiment) ?(group|bucket|cell|cohort|branch)( .+)?"
    r"|(.+ )?experiment(?! (id|name|key)$)( .+)?|.+ test|exp|group|bucket|split|test|condition"
)
_NOT_AN_ARM = re.compile(r"(is|build|product|item|skin|device) .+")
_VERSION_NAME = re.compile(r"(.+ )?(\w*version|ver|build|release|patch)( .+)?")
_VERSION = re.compile(r"v?\d+(\.\d+)+.*", re.IGNORECASE)
_PRERELEASE = re.compile(r"[-._ ]?(alpha|beta|rc|pre|dev|snapshot)")
_CONTROLS = ("control", "ctrl", "baseline", "holdout", "default", "original", "off", "false", "a")
"""The words that name a control, from the surest down."""
_ESTABLISHED = 100
_USUAL_SHARES = (0.5, 0.8, 0.9, 0.95, 0.2, 0.1, 0.05)
"""What one arm may have of all players, while the others divide the rest evenly."""
_ODD_ARM_RATIO, _ODD_CONTROL_RATIO = 4, 2
"""How many times larger or smaller than the others that arm must be, or it could be an even share that lost players."""
_STRAY_SHARE = 0.01


class Split(NamedTuple):
    """The result of checking the arms' sizes."""

    players: dict[str, int]
    """The arms that were checked."""
    weights: list[float]
    """The intended split, or the usual one that fits best."""
    is_sound: bool

    @property
    def is_plainly_uneven(self) -> bool:
        """Say whether the sizes fit `weights`, and could not have come from an even split."""
        return self.is_sound and split_p_value(list(self.players.values()), [1] * len(self.players)) < SPLIT_ALPHA


def is_named_like_arms(name: str, values: Iterable[str]) -> bool:
    """Say whether a property holds a test's arms, by its own name or by that of a control among its values."""
    if _ARM_NAME.fullmatch(words(name)) and not _NOT_AN_ARM.fullmatch(words(name)):
        return True
    return any(value.lower() in ("control", "holdout", "treatment") for value in values)


def are_versions(name: str, values: Sequence[str], game: Game) -> bool:
    """Say whether a property is a version of the game, which every player who stays will change, and not a test."""
    plan = game.experiments.get(name)
    if (plan and (plan.weights or plan.starts or plan.ends)) or is_named_like_arms(name, values):
        return False
    return all(map(_VERSION.fullmatch, values)) or bool(
        _VERSION_NAME.fullmatch(words(name)) and any(re.match(r"[vV]?\d", value) for value in values)
    )


def natural_order(value: str) -> tuple[list[tuple[int, int, str]], str]:
    """Return a key by which 1.9 sorts before 1.10, and 2.0-beta before 2.0."""
    pieces = re.findall(r"[0-9]+|[^0-9]+", re.sub(r"^v(?=\d)", "", value.lower()))
    key = [(2, int(piece), "") if piece.isascii() and piece.isdigit() else (3, 0, piece) for piece in pieces]
    for place, piece in enumerate(pieces):
        if place and _PRERELEASE.match(piece):
            key[place] = (0, 0, piece)
    return [*key, (1, 0, "")], value


def shown_values(values: Sequence[str], codes: Ints, days: Ints, wanted: Iterable[str], *, versions: bool) -> set[str]:
    """Return the values that are groups of their own: the commonest, the wanted ones, and the newest version.

    `codes` gives each player's place in `values`, and `days` the day of their exposure.
    """
    players = np.bincount(codes, minlength=len(values))
    present = [values[code] for code in np.argsort(-players, kind="stable").tolist() if players[code]]
    shown = {*present[: limits.COMPARED_VALUES], *set(wanted).intersection(present)}
    if versions and present:
        # A developer's build may have the highest number, so the version that the latest players have is shown too.
        numbered = [value for value in present if re.match(r"[vV]?\d", value)]
        shown.add(max(numbered or present, key=natural_order))
        shown.add(values[int(np.bincount(codes[days == days.max()]).argmax())])
    return shown


def named_control(values: Sequence[str]) -> str | None:
    """Return the value that is named like a control, such as `control` or `A`, if there is one."""
    for control in _CONTROLS:
        for value in values:
            if words(value) == control or (control in _CONTROLS[:4] and control in words(value).split()):
                return value
    return None


def first_established(groups: Ints, days: Ints, count: int) -> int:
    """Choose a baseline that does not change as players arrive, among `count` groups that are in natural order.

    It is the first group that had at least half the players of the largest, on the day when one first had a hundred.
    Later days cannot change that, and the two halves of an even split both pass, whichever of them is ahead.
    """
    reached = [np.sort(days[groups == group])[_ESTABLISHED - 1 : _ESTABLISHED] for group in range(count)]
    day = np.concatenate([*reached, [days.max()]]).min()
    players = np.bincount(groups[days <= day], minlength=count)[:count]
    # While all groups are tiny, chance alone can make one twice as large as another.
    return int(np.argmax(2 * players + 3 * np.sqrt(players.max()) * (players > 0) >= players.max()))


def check_split(players: Mapping[str, int], plan: ExperimentPlan, *, is_closed: bool = False) -> Split | None:
    """Check the arms' sizes against the plan's weights or, without them, against every usual split.

    Once a test `is_closed` to new players its sizes stand still, and they must also pass the sharper test for one look.
    """
    if plan.weights:
        arms = {arm: players.get(arm, 0) for arm in plan.weights}
        candidates = [list(plan.weights.values())]
    else:
        # A few testers with a value of their own are no arm, unless the test would have only one without them.
        arms = {arm: count for arm, count in players.items() if count >= _STRAY_SHARE * sum(players.values())}
        arms = arms if len(arms) > 1 else dict(players)
        if len(arms) < 2:
            return None
        candidates = _usual_splits(list(arms), plan.control or named_control(list(arms)))
    tests = [split_p_value, _p_value_at_one_look] if is_closed else [split_p_value]
    fits = [min(test(list(arms.values()), weights) for test in tests) for weights in candidates]
    return Split(arms, candidates[fits.index(max(fits))], max(fits) >= SPLIT_ALPHA)


def _usual_splits(arms: Sequence[str], control: str | None) -> list[list[float]]:
    """Return the even split, and then those in which one arm is plainly meant to differ from the rest."""
    splits = [[1 / len(arms)] * len(arms)]
    for share in _USUAL_SHARES:
        rest = (1 - share) / (len(arms) - 1)
        ratio = round(max(share / rest, rest / share), 6)
        for odd in arms:
            if ratio >= (_ODD_CONTROL_RATIO if odd == control else _ODD_ARM_RATIO):
                splits.append([share if arm == odd else rest for arm in arms])
    return splits


def _p_value_at_one_look(players: Sequence[int], weights: Sequence[float]) -> float:
    """Test the arms' sizes against their weights by the G-test, which holds only for sizes that no longer change."""
    from scipy.special import chdtrc, rel_entr  # SciPy is slow to load.

    expected = sum(players) * np.array(weights) / sum(weights)
    return float(chdtrc(len(players) - 1, max(2 * rel_entr(players, expected).sum(), 0)))
