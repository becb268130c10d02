"""Merges tables of spend so that nothing counts twice, and sets each entry against the players whom it bought."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from consumers.models.analytics.calendar import as_date
from consumers.models.arrays import Floats, Ints
from schemas.errors import BadInput
from schemas.game import ValueRule
from schemas.revenue import Spend, UnmatchedCause, UnmatchedSpend

_LISTED_VALUES = 20


def plain(text: str) -> str:
    """Return what "Apple Search", "apple_search" and "apple-search" have in common."""
    return re.sub(r"[\s_-]+", "", text.lower())


def label_of(entry: Spend, name: str) -> str | None:
    """Return an entry's value in the column that is named after a property, or None if it has no such column."""
    return next((value for column, value in entry.labels if plain(column) == plain(name)), None)


class Merged(NamedTuple):
    entries: list[Spend]
    duplicate: int
    replaced: list[Spend]


def merge(stored: Sequence[Spend], arriving: Sequence[Spend], is_stray: Callable[[Spend], bool]) -> Merged:
    """Add entries to those that are stored, in place of any that are about the same money. Raises BadInput.

    Two entries are about the same money if they share a day and agree in every column that both have. So a network's
    corrected figures replace its first ones, and a table by campaign replaces one by channel. An entry that matches no
    player, `is_stray`, is also replaced by a new one with its day and cost, which is how a misspelling is corrected.
    """
    covered: dict[tuple[frozenset[str], frozenset[str]], set[object]] = {}
    layouts = {_columns(entry) for entry in arriving}
    known = set(map(_spelled_plainly, stored))
    fresh = [entry for entry in arriving if _spelled_plainly(entry) not in known]
    fresh_costs = {(entry.day, entry.cost) for entry in fresh}

    def is_covered(entry: Spend, layout: frozenset[str]) -> bool:
        shared = layout & _columns(entry)
        if (layout, shared) not in covered:
            alike = (each for each in arriving if _columns(each) == layout)
            covered[layout, shared] = {key for each in alike for key in _keys(each, shared)}
        return not covered[layout, shared].isdisjoint(_keys(entry, shared))

    kept, gone = list[Spend](), list[Spend]()
    for entry in stored:
        is_corrected = (entry.day, entry.cost) in fresh_costs and is_stray(entry)
        (gone if is_corrected or any(is_covered(entry, layout) for layout in layouts) else kept).append(entry)
    _refuse_strangers([each for each in gone if each.labels and not any(_columns(each) & x for x in layouts)], arriving)
    repeated = set(map(_spelled_plainly, arriving))
    replaced = [entry for entry in gone if _spelled_plainly(entry) not in repeated]
    return Merged(sorted([*kept, *(entry for entry in arriving if entry.cost)]), len(arriving) - len(fresh), replaced)


def _refuse_strangers(stored: Sequence[Spend], arriving: Sequence[Spend]) -> None:
    """Refuse spend that may or may not repeat what is stored.

    Tables with no column in common may divide the same money in two ways, or be two budgets. Their sums tell which.
    """
    days = {entry.day for entry in stored}
    before, after = (sum(each.cost for each in entries if each.day in days) for entries in (stored, arriving))
    if abs(before - after) > 0.02 * abs(before):
        columns = ", ".join(name for name, _ in stored[0].labels)
        raise BadInput(
            f"Spend of {before:,.2f} from {as_date(min(days))} to {as_date(max(days))} is stored by {columns}. The new "
            f"table has {after:,.2f} for those days and no such column, so it may be the same money or more. No spend "
            "was stored. Add the column, or first import the old rows again with a cost of 0, which removes them."
        )


def _columns(entry: Spend) -> frozenset[str]:
    return frozenset(plain(name) for name, _ in entry.labels)


def _spelled_plainly(entry: Spend) -> Spend:
    return entry._replace(labels=tuple(sorted((plain(name), plain(value)) for name, value in entry.labels)))


def _keys(entry: Spend, columns: Collection[str]) -> list[object]:
    values = tuple(pair for pair in _spelled_plainly(entry).labels if pair[0] in columns)
    return [(day, values) for day in range(entry.day, entry.day + entry.days)]


class Audience(NamedTuple):
    """Whom a question is about, in the terms of a table of spend."""

    wanted: Mapping[str, Sequence[str]]
    """The values that the filters ask of each property."""
    by_activation: bool
    split: str | None
    splits: Sequence[str | None]
    has_other: bool
    """Whether the last of `splits` stands for all further values."""
    known: Mapping[str, Collection[str]]
    """For each property that spend is divided by, those of the spend's values that a player has, as `plain` text."""


class Period(NamedTuple):
    """Days since 1970. Each range lies in the one before it, unless it is empty."""

    asked: range
    history: range
    trusted: range
    """The days whose cohorts are free of veterans."""


class Attribution:
    """The spend of each group of a question on each day, and an account of all that could not be placed."""

    def __init__(
        self, entries: Iterable[Spend], audience: Audience, period: Period, players: Sequence[Ints], value: ValueRule
    ) -> None:
        """Divide the spend among the groups. `players` has each group's new players on each day of `period.history`."""
        self._audience, self._period, self._currency = audience, period, value.currency
        self._unmatched: dict[tuple[UnmatchedCause, str | None, str | None], list[float]] = defaultdict(list)
        self.costs: list[Floats] = [np.zeros(len(period.history)) for _ in players]
        entries = list(entries)
        rates = {"": 1.0, value.currency or "": 1.0, **value.rates}
        if not value.currency and len(named := {entry.currency for entry in entries} - {""}) == 1:
            rates[named.pop()] = 1.0
        places: dict[object, tuple[int | None, tuple[UnmatchedCause, str | None] | None]] = {}
        for entry in entries:
            if entry.day >= period.asked.stop or entry.day + entry.days <= period.asked.start:
                continue
            if entry.labels not in places:
                places[entry.labels] = self._place(entry)
            group, problem = places[entry.labels]
            if group is None and problem is None:
                continue
            if entry.currency not in rates:
                self._unmatched["no_rate", None, entry.currency].append(entry.cost)
                continue
            cost = entry.cost * rates[entry.currency]
            if problem:
                self._unmatched[*problem, value.currency].append(cost)
            if group is not None:
                self._add(entry, cost, self.costs[group], players[group])

    def unmatched(self) -> list[UnmatchedSpend]:
        """List the spend that was not placed, from the most down. Past twenty values that no player has, one row."""
        found = dict(sorted(self._unmatched.items(), key=lambda item: -abs(sum(item[1]))))
        for key in [key for key in found if key[0] == "no_players"][_LISTED_VALUES:]:
            found.setdefault(("no_players", None, self._currency), []).extend(found.pop(key))
        return [
            UnmatchedSpend(
                cause=cause,
                segment=segment,
                spend=round(sum(costs), 2),
                currency=currency,
                rows=len(costs),
                message=f"Spend of {sum(costs):,.2f}{f' {currency}' if currency else ''} {self._why(cause, segment)}",
            )
            for (cause, segment, currency), costs in found.items()
        ]

    def _place(self, entry: Spend) -> tuple[int | None, tuple[UnmatchedCause, str | None] | None]:
        """Return an entry's group, and what is wrong with it. It has neither if the filters leave it out."""
        audience = self._audience
        asked = [*audience.wanted, *filter(None, [audience.split])]
        labels = {name: label_of(entry, name) for name in (*asked, *audience.known)}
        strays = {
            name: f"{name}:{label}"
            for name, known in audience.known.items()
            if (label := labels[name]) is not None and plain(label) not in known and (label or name in asked)
        }
        if stray := next((strays[name] for name in asked if name in strays), None):
            return None, ("no_players", stray)
        for name, values in audience.wanted.items():
            if (label := labels[name]) is not None and plain(label) not in map(plain, values):
                return None, None
        if audience.by_activation or any(labels[name] is None for name in asked):
            return None, ("not_divided", None)
        # Where the question does not ask about the stray value, the money was still spent on these players.
        problem: tuple[UnmatchedCause, str] | None = ("no_players", min(strays.values())) if strays else None
        if not audience.split:
            return 0, problem
        label, splits = labels[audience.split] or "", [each or "" for each in audience.splits]
        places = [at for at, each in enumerate(splits) if each == label]
        places += [at for at, each in enumerate(splits) if plain(each) == plain(label)]
        places += [len(splits) - 1] * audience.has_other
        return (places[0], problem) if places else (None, ("no_players", f"{audience.split}:{label}"))

    def _add(self, entry: Spend, cost: float, costs: Floats, players: Ints) -> None:
        """Add an entry to its days. One for a week or a month is shared out by the players who began on each."""
        asked, history, trusted = self._period
        days = range(entry.day, entry.day + entry.days)
        if history.start <= entry.day < history.stop:
            days = range(
                entry.day, min(days.stop, history.stop)
            )  # The period is not over, and this is its cost so far.
        weights = [float(players[day - history.start]) if day in history else None for day in days]
        inside = [weight for weight in weights if weight is not None]
        left: dict[UnmatchedCause, float] = defaultdict(float)
        for day, weight in zip(days, weights, strict=True):
            share = cost / len(days) * (weight * len(inside) / sum(inside) if weight is not None and any(inside) else 1)
            if day in asked and day in history:
                costs[day - history.start] += share
            if day in asked and day not in trusted and share:
                left["veterans" if day in history else "outside_history"] += share
        for cause, share in left.items():
            self._unmatched[cause, None, self._currency].append(share)

    def _why(self, cause: UnmatchedCause, segment: str | None) -> str:
        history = self._period.history
        match cause:
            case "no_players":
                whom = f"is for {segment}, which no player here has" if segment else "is for further values"
                whom = f"has no {segment[:-1]}" if segment and segment.endswith(":") else whom
                return (
                    f"{whom}. It counts in the whole game's spend, and in that of no single value. If the table spells "
                    "the value differently from the events, correct it and import it again."
                )
            case "not_divided":
                return (
                    "cannot be divided by these filters, so it is in no row. Filter and split only by the columns of "
                    "the table of spend."
                )
            case "no_rate":
                return "is in a currency with no rate, so it is in no row. Add one to `rates` under `[value]`."
            case "veterans":
                return "is for the first days of history, whose cohorts seem to hold veterans, so it is in no return."
            case "outside_history":
                span = f", which is from {as_date(history[0])} to {as_date(history[-1])}" if history else ""
                return f"is dated outside the history of players{span}. It is kept, and is in no row."
