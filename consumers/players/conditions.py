"""Tests all of a game's conditions on an event at once.

Each distinct condition gets a bit, and a rule is the mask of the bits that it needs. What a value of a property
satisfies is remembered, so an event costs one dictionary look-up per property that matters to its name.
"""

from collections.abc import Callable
from typing import Any

from consumers.players.values import plain, spelled
from schemas.events import Properties
from schemas.game import Bounds, Rule, Values, Where

NAME = "$name"
REMEMBERED = 4096
"""The most entries in any memo; a full one starts again."""

Test = Callable[[Any], bool]


class Conditions:
    """Assigns a bit to each distinct condition of a game, and finds the bits that an event has."""

    def __init__(self) -> None:
        self._bits: dict[tuple[str, object], int] = {}
        self._tests: dict[str, list[tuple[int, Test]]] = {}
        self._uses: list[tuple[tuple[str, ...], set[str]]] = []
        self._by_name: dict[str, tuple[int, list[tuple[str, dict[Any, int]]]]] = {}
        self._by_value: dict[str, dict[Any, int]] = {}

    def mask(self, rule: Rule, also: Where | None = None) -> int:
        """Return the bits that an event has when it matches this rule. Call this for every rule before any `met`."""
        conditions = [*rule.where.items(), *(also or {}).items()]
        self._uses.append((rule.event, {key for key, _ in conditions} - {NAME}))
        mask = self._bit(NAME, frozenset(rule.event), rule.event.__contains__) if rule.event else 0
        for key, condition in conditions:
            mask |= self._bit(key, condition, condition_test(condition))
        return mask

    def met(self, name: str, properties: Properties) -> int:
        """Return the bits of all the conditions that an event meets."""
        mask, keys = self._by_name.get(name) or self._learn_name(name)
        for key, memo in keys:
            value = properties.get(key)
            try:
                mask |= memo[value]
            except KeyError:
                if len(memo) >= REMEMBERED:
                    memo.clear()
                bits = self._satisfied(key, value)
                if not isinstance(value, str) or len(value) < 200:
                    memo[value] = bits
                mask |= bits
            except TypeError:
                pass  # A list or an object matches nothing.
        return mask

    def _bit(self, key: str, condition: object, test: Test) -> int:
        if (key, condition) not in self._bits:
            bit = self._bits[key, condition] = 1 << len(self._bits)
            self._tests.setdefault(key, []).append((bit, test))
        return self._bits[key, condition]

    def _satisfied(self, key: str, value: Any) -> int:
        return sum(bit for bit, test in self._tests.get(key, ()) if test(value))

    def _learn_name(self, name: str) -> tuple[int, list[tuple[str, dict[Any, int]]]]:
        if len(self._by_name) >= REMEMBERED:
            self._by_name.clear()
        keys = {key for names, used in self._uses if not names or name in names for key in used}
        self._by_name[name] = self._satisfied(NAME, name), [(key, self._by_value.setdefault(key, {})) for key in keys]
        return self._by_name[name]


def condition_test(condition: Bounds | Values) -> Test:
    """Return a function that says whether a property's value meets a condition."""
    if not isinstance(condition, Bounds):
        wanted, labels = wanted_values(condition)
        return lambda value: plain(value) in wanted or spelled(value) in labels
    low, high = condition.at_least, condition.at_most
    is_unwanted = condition_test(() if condition.not_ is None else condition.not_)

    def within(sent: Any) -> bool:
        if (value := plain(sent)) is None or is_unwanted(sent):
            return False
        if isinstance(value, str):
            return low is None and high is None
        return (low is None or value >= low) and (high is None or value <= high)

    return within


def wanted_values(values: Values) -> tuple[set[int | float | str | None], set[int | float | str | None]]:
    """Return the values to match by `plain`, and those to match by `spelled`: decimals that are written in quotes."""
    listed = values if isinstance(values, tuple) else (values,)
    labels = [each for each in listed if isinstance(each, str) and isinstance(plain(each), float)]
    return {plain(each) for each in listed if each not in labels}, set(map(spelled, labels))
