"""Splits the change in a mean between two periods into who arrived and how they behaved, and finds its causes.

For one property, let w be a value's share of the players and r its mean, in periods 0 and 1. Let R be the overall mean,
and a bar the average of the two periods. The change then splits exactly (Kitagawa, 1955):

    mix of a value = (w₁ − w₀) · (r̄ − R̄)        rate of a value = w̄ · (r₁ − r₀)

Those sums say nothing of chance, and correlated properties all show the same change. A bad channel whose players are
all on Android also lowers Android's rate. So causes are found one at a time:

1. Each value gets two tests. Its mix counts if its share moved and its players differ from the others. Its rate counts
   if it moved, and by more than the others' did, both in points and in proportion.
2. Benjamini–Hochberg is applied to all the tests of all properties together.
3. A value is dropped if its evidence vanishes once another is held fixed, while the other's survives the reverse.
4. The largest that is left is a cause. Its players are set aside, and the search starts again among the rest.

Functions import scipy themselves, because every API process loads this module, and would pay a second and 60 MB.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.multiple_tests import benjamini_hochberg

MOST_CAUSES = 5
FEWEST_PLAYERS = 20
"""Fewer players than this are not tested, whether they are a period's or a value's."""

_Z95, _Z99 = 1.959964, 2.575829
_RIVALS = 10
_SURVIVES = 3.0
"""A value whose z-score stays above this, with a rival held fixed, is more than a stand-in for the rival."""
_SMALLEST_PART_OF_MEAN, _SMALLEST_PART_OF_CHANGE = 0.01, 0.1
_WHALES = 0.95
"""In tests, an amount counts as at most this quantile of the payers' amounts."""
_TAKEOVER, _RARE = 0.5, 0.1
"""A value takes over if its share was below the second of these, and grew by the first."""
_CLEAR_DISPERSION = 2.0

Kind = Literal["mix", "rate", "timing"]


class Property(NamedTuple):
    """One property that might explain a change, with each player's value of it."""

    name: str
    values: Sequence[str]
    codes: NDArray[np.integer]
    """For each player, the place of their value in `values`."""
    has_rest: bool = False
    """The last of `values` stands for all the rare ones, and is never a cause."""


@dataclass(frozen=True)
class Entrants:
    """The N players who began in either period."""

    day: Ints
    later: Bools
    outcome: Floats
    properties: Sequence[Property]

    def only(self, kept: Bools) -> Self:
        """Return the players whom the mask keeps."""
        properties = [each._replace(codes=each.codes[kept]) for each in self.properties]
        return type(self)(self.day[kept], self.later[kept], self.outcome[kept], properties)


class Overall(NamedTuple):
    """The mean in each period, and the evidence that it changed."""

    before: float
    after: float
    margin: float
    """Half the width of the change's 95% interval."""
    z: float

    @property
    def is_clear(self) -> bool:
        """Say whether the change is significant at 5%, and larger than its margin."""
        return abs(self.z) > _Z95 and abs(self.after - self.before) > self.margin


class Contribution(NamedTuple):
    """One value's part in the change. Each pair is the earlier period's figure and the later one's."""

    property: str
    value: str
    players: tuple[int, int]
    shares: tuple[float, float]
    means: tuple[float, float]
    """In a period without players, this is the other period's mean. The same holds for `others`."""
    others: tuple[float, float]
    mix: float
    rate: float
    effect: float
    """`mix` and `rate`, and the mix of all the other values taken as one."""


class Finding(NamedTuple):
    """One cause of a change, with its kind."""

    kind: Kind
    contribution: Contribution


class Causes(NamedTuple):
    """The causes that were found for a change."""

    found: list[Finding]
    general: bool
    """The mean also changed among the players whom no cause covers."""


class _Suspect(NamedTuple):
    kind: Kind
    members: Bools
    contribution: Contribution


def overall(entrants: Entrants) -> Overall:
    """Compare the two periods, each of which must have players."""
    before, after = entrants.outcome[~entrants.later], entrants.outcome[entrants.later]
    tested = _bounded(entrants.outcome)
    days, is_later = _number_days(entrants)
    daily = _sums(days, len(is_later), tested)
    inflation = np.sqrt(_dispersion(_mean(daily), _ratio(tested.var(), daily[:, 0]), is_later))
    z = _contrast(daily[~is_later].sum(0), daily[is_later].sum(0)) / inflation
    margin = _Z95 * inflation * np.sqrt(before.var() / len(before) + after.var() / len(after))
    return Overall(float(before.mean()), float(after.mean()), float(margin), float(z))


def contributions(entrants: Entrants, divided_by: Property) -> list[Contribution]:
    """Return the part of each value, in the order of the property's values."""
    count = len(divided_by.values)
    own = _sums(entrants.later * count + divided_by.codes, 2 * count, entrants.outcome).reshape(2, count, 3)
    whole = own.sum(1, keepdims=True)
    shares, means, others = own[..., 0] / whole[..., 0], _filled_means(own), _filled_means(whole - own)
    moved = shares[1] - shares[0]
    mix = moved * (means.mean(0) - _mean(whole).mean())
    rate = shares.mean(0) * (means[1] - means[0])
    effect = rate + moved * (means.mean(0) - others.mean(0))
    return [
        Contribution(
            divided_by.name,
            value,
            (int(own[0, at, 0]), int(own[1, at, 0])),
            (float(shares[0, at]), float(shares[1, at])),
            (float(means[0, at]), float(means[1, at])),
            (float(others[0, at]), float(others[1, at])),
            float(mix[at]),
            float(rate[at]),
            float(effect[at]),
        )
        for at, value in enumerate(divided_by.values)
    ]


def find_causes(entrants: Entrants) -> Causes:
    """Return the values that account for the change, largest first."""
    if not _can_be_tested(entrants):
        return Causes([], general=False)
    whole = overall(entrants)
    parts = {
        (part.property, part.value): part for each in entrants.properties for part in contributions(entrants, each)
    }
    found: list[Finding] = []
    rest = entrants
    while len(found) < MOST_CAUSES and _can_be_tested(rest) and (suspects := _screen(rest, whole, len(entrants.day))):
        cause = _likeliest(rest, suspects)
        found.append(Finding(cause.kind, parts[cause.contribution.property, cause.contribution.value]))
        rest = rest.only(~cause.members)
    general = _can_be_tested(rest) and overall(rest).is_clear
    if general and not found and (takeover := _find_takeover(entrants, whole)):
        return Causes([Finding("timing", takeover)], general=False)
    return Causes(sorted(found, key=lambda each: -abs(each.contribution.mix + each.contribution.rate)), general)


def _can_be_tested(entrants: Entrants) -> bool:
    return bool(np.bincount(entrants.later, minlength=2).min() >= FEWEST_PLAYERS)


def _screen(entrants: Entrants, whole: Overall, everyone: int) -> list[_Suspect]:
    """Return the largest of the values whose mix or rate is both more than chance and large enough to matter."""
    from scipy.special import ndtr

    tests: list[tuple[Kind, Property, int]] = []
    scores: list[float] = []
    for each in entrants.properties:
        z_mix, z_rate = _test_values(entrants, each)
        players = np.bincount(each.codes, minlength=len(each.values))[: len(each.values) - each.has_rest]
        for at in np.flatnonzero(np.minimum(players, len(each.codes) - players) >= FEWEST_PLAYERS).tolist():
            tests += [("mix", each, at), ("rate", each, at)]
            scores += [z_mix[at], z_rate[at]]
    passed = benjamini_hochberg(2 * ndtr(-np.abs(scores)))

    smallest = max(
        _SMALLEST_PART_OF_MEAN * abs(whole.before + whole.after) / 2,
        _SMALLEST_PART_OF_CHANGE * abs(whole.after - whole.before),
    )
    sized = []
    for (kind, each, at), z, has_passed in zip(tests, scores, passed, strict=True):
        if not has_passed:
            continue
        part = contributions(entrants, each)[at]
        size = np.sign(z) * (part.rate if kind == "rate" else part.effect - part.rate) * len(entrants.day) / everyone
        # Shares never stand still. A shift that moves the mean by less than its standard error explains nothing.
        if size >= max(smallest, whole.margin / _Z95 if kind == "mix" else 0):
            sized.append((size, _Suspect(kind, each.codes == at, part)))
    return [suspect for _, suspect in sorted(sized, key=lambda pair: -round(pair[0], 12))[:_RIVALS]]


def _test_values(entrants: Entrants, divided_by: Property) -> tuple[Floats, Floats]:
    """Return the z-scores (V,) of each value's mix and rate, allowing for how much the value varies from day to day."""
    count, tested = len(divided_by.values), _bounded(entrants.outcome)
    days, is_later = _number_days(entrants)
    own = _sums(days * count + divided_by.codes, len(is_later) * count, tested).reshape(-1, count, 3).swapaxes(0, 1)
    whole = own.sum(0, keepdims=True)
    others = whole - own

    usual_share = own[..., 0].sum(1, keepdims=True) / len(tested)
    share_noise = _dispersion(own[..., 0] / whole[..., 0], usual_share * (1 - usual_share) / whole[..., 0], is_later)
    variance = sum(_ratio(_variance(side.sum(1, keepdims=True)), side[..., 0]) for side in (own, others))
    has_both = (own[..., 0] > 0) & (others[..., 0] > 0)
    rate_noise = _dispersion(_mean(own) - _mean(others), variance * has_both, is_later)

    daily = np.stack([others, own], axis=2)
    table = np.stack([daily[:, ~is_later].sum(1), daily[:, is_later].sum(1)], axis=1)[:, None]
    return _mix_score(table, share_noise, rate_noise), _rate_score(table, rate_noise)


def _likeliest(entrants: Entrants, suspects: list[_Suspect]) -> _Suspect:
    """Return the first suspect that is no stand-in for another."""
    tested = _bounded(entrants.outcome)

    def evidence(suspect: _Suspect, held: _Suspect) -> float:
        table = _sums(held.members * 4 + entrants.later * 2 + suspect.members, 8, tested).reshape(2, 2, 2, 3)
        return abs(float(_mix_score(table) if suspect.kind == "mix" else _rate_score(table)))

    given = np.array([[evidence(suspect, held) for held in suspects] for suspect in suspects])
    is_stand_in = ((given < _SURVIVES) & (given + 1 < given.T)).any(1)
    standing = [each for each, stands_in in zip(suspects, is_stand_in, strict=True) if not stands_in] or suspects
    first = standing[0]
    if first.kind == "mix":
        # When one share rises another falls, and the two tell one story. It belongs to the value that grew, unless
        # that one had as many players as before and only gained from the other's loss.
        mirrors = [
            each
            for each in standing
            if each.kind == "mix" and each.contribution.property == first.contribution.property
        ]
        growers = [each for each in mirrors if _growth(entrants, each) > _SURVIVES and _gained_share(each)]
        return growers[0] if growers else min(mirrors, key=lambda each: _growth(entrants, each))
    return first


def _gained_share(suspect: _Suspect) -> bool:
    return suspect.contribution.shares[1] > suspect.contribution.shares[0]


def _growth(entrants: Entrants, suspect: _Suspect) -> float:
    """Return the z-score of the rise in the value's new players per day."""
    before, after = suspect.contribution.players
    later_days = _number_days(entrants)[1].mean()
    return float((after - (before + after) * later_days) / np.sqrt((before + after) * later_days * (1 - later_days)))


def _find_takeover(entrants: Entrants, whole: Overall) -> Contribution | None:
    """Find a value that most players have now and few had before, unless those without it show that it is innocent."""
    if abs(whole.z) < _Z99:
        return None
    for each in entrants.properties:
        for at, part in enumerate(contributions(entrants, each)[: len(each.values) - each.has_rest]):
            moved = part.shares[1] - part.shares[0]
            if moved < _TAKEOVER or part.shares[0] > _RARE:
                continue
            table = _sums(entrants.later * 2 + (each.codes == at), 4, entrants.outcome).reshape(2, 2, 3)
            weights = _ratio(table[..., 0].prod(1), table[..., 0].sum(1))
            seen = _ratio(weights @ (_mean(table[:, 1]) - _mean(table[:, 0])), weights.sum())
            needed = (whole.after - whole.before) / moved
            if abs(seen - needed) * np.sqrt(weights.sum()) <= _Z95 * entrants.outcome.std():
                return part
    return None


# Below, the last axis of an array of sums has the number of players, the sum of their outcomes, and the sum of their
# squares. A table is such an array with the axes (..., stratum, period, has the value, sums).


def _mix_score(table: Floats, share_noise: Floats | float = 1.0, rate_noise: Floats | float = 1.0) -> Floats:
    """Return the weaker of two z-scores: that the share moved, and that within a period its players differ."""
    players = table[..., 0]
    shares = np.stack([players.sum(-1), players[..., 1], players[..., 1]], axis=-1)
    information = _ratio(_balance(players.sum(-1)) * _balance(players.sum(-2)), players.sum((-2, -1)))
    moved = _combine(_contrast(shares[..., 0, :], shares[..., 1, :]), information)
    by_period = _contrast(table[..., 0, :], table[..., 1, :])
    differs = _combine(*(each.reshape(*each.shape[:-2], -1) for each in (by_period, _balance(players))))
    weaker = np.minimum(abs(moved) / np.sqrt(share_noise), abs(differs) / np.sqrt(rate_noise))
    return np.asarray(np.sign(moved * differs) * weaker)


def _rate_score(table: Floats, noise: Floats | float = 1.0) -> Floats:
    """Return the weakest of three z-scores, or 0 if their signs differ.

    They test that the value's mean moved, that it moved by more points than the others', and by a larger proportion.
    A change that hits everyone passes at most one of the last two.
    """
    players, means = table[..., 0], _mean(table)
    errors = _ratio(_variance(table.sum(-3, keepdims=True)), players)
    others_0, own_0, others_1, own_1 = (means[..., period, side] for period in (0, 1) for side in (0, 1))
    in_points = _ratio(own_1 - own_0 - others_1 + others_0, np.sqrt(errors.sum((-2, -1))))
    in_proportion = _ratio(
        own_1 * others_0 - own_0 * others_1, np.sqrt((errors * means[..., ::-1, ::-1] ** 2).sum((-2, -1)))
    )
    moved = _contrast(table[..., 0, 1, :], table[..., 1, 1, :])
    weights = _ratio(players.min((-2, -1)) > 0, _ratio(1.0, players).sum((-2, -1)))
    scores = np.stack([_combine(z, weights) for z in (moved, in_points, in_proportion)])
    agree = (scores > 0).all(0) | (scores < 0).all(0)
    return np.asarray(agree * np.sign(scores[0]) * abs(scores).min(0) / np.sqrt(noise))


def _contrast(first: Floats, second: Floats) -> Floats:
    """Return the z-score of the second mean less the first, for outcomes from 0 to 1.

    It is the signed root of the quasi-binomial deviance, which stays accurate for rare outcomes and unequal groups.
    """
    from scipy.special import xlogy

    def likelihood(sums: Floats) -> Floats:
        mean = np.clip(_mean(sums), 0, 1)
        return np.asarray(sums[..., 0] * (xlogy(mean, mean) + xlogy(1 - mean, 1 - mean)))

    both = first + second
    deviance = np.maximum(2 * (likelihood(first) + likelihood(second) - likelihood(both)), 0)
    dispersion = _ratio(_variance(both), _mean(both) * (1 - _mean(both)))
    return np.asarray(np.sign(_mean(second) - _mean(first)) * np.sqrt(_ratio(deviance, dispersion)))


def _combine(z: Floats, information: Floats) -> Floats:
    """Combine independent z-scores along the last axis, by Stouffer's method."""
    return _ratio((z * np.sqrt(information)).sum(-1), np.sqrt(information.sum(-1)))


def _balance(players: Floats) -> Floats:
    """Return how much a comparison of two groups (..., 2) can tell: n₀·n₁ / (n₀ + n₁)."""
    return _ratio(players.prod(-1), players.sum(-1))


def _dispersion(daily: Floats, variance: Floats, is_later: Bools) -> Floats:
    """Return how many times more a daily figure (..., D) varies than its sampling variance allows, and at least 1.

    It goes by the steps from each day to the next, without the largest two, so that neither a lasting change nor a
    single odd day counts as noise. So few steps measure it only roughly, and a small excess is taken for chance.
    """
    from scipy.special import ndtri

    usable = (variance[..., 1:] > 0) & (variance[..., :-1] > 0) & (is_later[1:] == is_later[:-1])
    steps = np.where(usable, _ratio(np.diff(daily) ** 2, variance[..., 1:] + variance[..., :-1]), np.inf)
    count, rank = usable.sum(-1, keepdims=True), np.arange(steps.shape[-1])
    kept = (rank < count - 2) & (count >= 6)
    by_chance = ndtri(0.5 + 0.5 * np.where(kept, (rank + 0.5) / np.maximum(count, 1), 0)) ** 2
    excess = _ratio(np.where(kept, np.sort(steps), 0).sum(-1), by_chance.sum(-1))
    return np.where(excess > _CLEAR_DISPERSION, excess, 1.0)


def _bounded(outcome: Floats) -> Floats:
    """Scale outcomes to run from 0 to 1, so that no single whale can pass a test or hide what the others did."""
    paid = outcome[outcome > 0]
    return np.clip(outcome / np.quantile(paid, _WHALES), 0, 1) if len(paid) else np.zeros(len(outcome))


def _number_days(entrants: Entrants) -> tuple[Ints, Bools]:
    """Number the D days that have players. Return each player's number, and (D,) which days are of the later period."""
    offsets = entrants.day - entrants.day.min()
    has_players = np.bincount(offsets) > 0
    return (np.cumsum(has_players) - 1)[offsets], np.bincount(offsets, entrants.later)[has_players] > 0


def _sums(cell: NDArray[np.integer], cells: int, outcome: Floats) -> Floats:
    return np.stack([np.bincount(cell, each, cells) for each in (None, outcome, outcome**2)], -1).astype(np.float64)


def _mean(sums: Floats) -> Floats:
    return _ratio(sums[..., 1], sums[..., 0])


def _variance(sums: Floats) -> Floats:
    return np.maximum(_ratio(sums[..., 2], sums[..., 0]) - _mean(sums) ** 2, 0)


def _filled_means(sums: Floats) -> Floats:
    """Return the means (2, V), with the other period's in place of one that has no players."""
    return np.where(sums[..., 0] > 0, _mean(sums), _mean(sums)[::-1])


def _ratio(above: Floats | Bools | float, below: Floats) -> Floats:
    """Divide, with 0 wherever there is nothing to divide by."""
    usable = below > 1e-12
    return np.where(usable, above / np.where(usable, below, 1), 0.0)
