"""What a player has spent, or whatever else `[value]` adds up. Whole millionths make every sum exact in any order."""

from bisect import bisect_left

from msgspec import Struct, field

from consumers.players.conditions import Conditions
from consumers.players.days import day_of
from consumers.players.values import number
from schemas import limits
from schemas.events import Event, Properties
from schemas.game import Game
from schemas.times import DAY

MILLION = 1_000_000
_CEILING = 2**62


class ValueHistory(Struct, array_like=True, gc=False):
    """Part of the stored format of a player."""

    total: int = 0
    days: list[tuple[int, int]] = field(default_factory=list)
    """The sum for each day with an amount, in order. Days more than a window before the latest are only in `total`."""


class Valuation:
    """A game's `[value]`, compiled. A history of None is that of a player with no amount yet."""

    def __init__(self, game: Game, conditions: Conditions) -> None:
        assert game.value
        self._property, self._days = game.value.property, game.value.window // DAY
        self._zone, self._ignored = game.timezone, game.ignore
        self._conditions, self._mask = conditions, conditions.mask(game.value)

    def amount(self, event: Event, unusable: dict[str, int]) -> int:
        """With its inner events. They inherit the event's properties, but not its amount, which counts once."""
        properties = event.properties
        amount = self._amount(event.name, properties, unusable) if self._property in properties else 0
        for inner in event.inner or ():
            if self._property in (own := inner.get("properties") or {}) and inner["name"] not in self._ignored:
                amount += self._amount(inner["name"], properties | own, unusable)
        return amount

    def add(self, history: ValueHistory | None, time: int, amount: int) -> ValueHistory:
        history = history or ValueHistory()
        history.total = _held(history.total + amount)
        self._add_to_day(history.days, day_of(time, self._zone), amount)
        return history

    def merge(self, one: ValueHistory | None, other: ValueHistory | None) -> ValueHistory | None:
        if one is None or other is None:
            return one or other
        merged = ValueHistory(_held(one.total + other.total), list(one.days))
        for day, amount in other.days:
            self._add_to_day(merged.days, day, amount)
        return merged

    def recent(self, history: ValueHistory | None, last_seen: int) -> float:
        """Return the sum over the window of whole days that ends with the day of the player's last event."""
        if history is None:
            return 0.0
        before = day_of(last_seen, self._zone) - self._days
        return sum(amount for day, amount in history.days if day > before) / MILLION

    def _amount(self, name: str, properties: Properties, unusable: dict[str, int]) -> int:
        if self._conditions.met(name, properties) & self._mask != self._mask:
            return 0
        value = number(properties[self._property])
        if value is None or abs(value) > limits.LARGEST_AMOUNT:
            unusable[self._property] = unusable.get(self._property, 0) + 1
            return 0
        return int(value) * MILLION + round((value - int(value)) * MILLION)

    def _add_to_day(self, days: list[tuple[int, int]], day: int, amount: int) -> None:
        at = bisect_left(days, (day,))
        if at < len(days) and days[at][0] == day:
            days[at] = day, _held(days[at][1] + amount)
        else:
            days.insert(at, (day, _held(amount)))
            del days[: bisect_left(days, (days[-1][0] - self._days + 1,))]


def lifetime(history: ValueHistory | None) -> float:
    return history.total / MILLION if history else 0.0


def _held(amount: int) -> int:
    """A sum that would outgrow 64 bits sticks at its ceiling."""
    return max(-_CEILING, min(_CEILING, amount))
