"""What a player has spent, or whatever else `[value]` adds up. Whole millionths make every sum exact in any order.

`consumers.history.columns` reads amounts by column in the same way, and also keeps why an amount was left out.
"""

from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

from msgspec import Struct, field
from xxhash import xxh3_64_intdigest

from consumers.players.conditions import REMEMBERED, Conditions
from consumers.players.days import day_of
from consumers.players.values import label, number
from schemas import limits
from schemas.events import Event, Properties
from schemas.game import INVALID_RECEIPT, Game
from schemas.money import currency_of, read_amount
from schemas.play import names_a_refund
from schemas.times import DAY

MILLION = 1_000_000
NO_TRANSACTION = ("0", "-", "null", "NULL", "None", "none", "undefined", "unknown", "n/a", "N/A")
"""What clients send when they have no id for a transaction. Purchases that share one of these are not copies."""
RECENT_DAYS = 60
_CEILING = 2**62


class ValueHistory(Struct, array_like=True, gc=False):
    """Part of the stored format of a player."""

    total: int = 0
    days: list[tuple[int, int]] = field(default_factory=list)
    """The sum for each day with an amount, in order. It has the latest `limits.PURCHASE_DAYS` of them, and all within a
    window of the last. Older ones are only in `total`."""
    transactions: list[tuple[int, int, int]] = field(default_factory=list)
    """The time, amount and key of each of the latest transactions, in order. A copy is recognised by its key."""


class Purchases(NamedTuple):
    """What predicted value sees of a player's latest amounts. A purchase day is one whose sum is above zero.

    For many players at once, each field is an array.
    """

    days: Any = 0
    first_day: Any = 0
    last_day: Any = 0
    recent_days: Any = 0
    """The purchase days among the `RECENT_DAYS` that end with the last one."""
    total: Any = 0.0
    """Refunds are taken off it."""


_NO_PURCHASES = Purchases()


class Amount(NamedTuple):
    """One amount that counts, in millionths of the game's currency."""

    millionths: int
    transaction: str
    """It is empty for an amount that has no id."""


class Quote(NamedTuple):
    """How to turn an amount as it was sent into the game's currency."""

    written: float | None
    """The number in an amount that was sent as text, if it can be read."""
    currency: str
    """The currency that the event states, or nothing."""
    factor: float | None
    """The scale times the rate. It is None for a currency that has no rate."""


class Valuation:
    """A game's `[value]`, compiled. A history of None is that of a player with no amount yet."""

    def __init__(self, game: Game, conditions: Conditions) -> None:
        assert game.value
        value = self._value = game.value
        self._property, self._currency_key = value.property, value.currency_key()
        self._days, self._zone = value.window // DAY, game.timezone
        self._conditions, self._mask = conditions, conditions.mask(value)
        self._refund_mask = conditions.mask(value.refunds) if value.refunds else None
        self._barring_masks = [conditions.mask(rule) for rule in (INVALID_RECEIPT, *value.sandbox_rules())]
        self._quotes: dict[tuple[str | None, str | None], Quote] = {}

    def amounts(self, event: Event, unusable: dict[str, int]) -> list[Amount]:
        """Return the amounts that count. Inner events inherit all properties but the amount and its transaction."""
        properties = event.properties
        found: list[Amount | None] = []
        if self._property in properties:
            found.append(self._amount(event.name, properties, properties, unusable))
        for inner in event.inner or ():
            if self._property in (own := inner.get("properties") or {}):
                found.append(self._amount(inner["name"], properties | own, own, unusable))
        return [amount for amount in found if amount] if found else []

    def quote(self, text: str | None, currency: Any) -> Quote:
        """Read an amount's text, if it is no plain number, and the value of its currency property."""
        key = text, currency if isinstance(currency, str) else None
        if (quote := self._quotes.get(key)) is None:
            if len(self._quotes) >= REMEMBERED:
                self._quotes.clear()
            quote = self._new_quote(*key)
            if sum(len(each or "") for each in key) < 200:
                self._quotes[key] = quote
        return quote

    def add(self, history: ValueHistory | None, time: int, amount: Amount) -> ValueHistory:
        """Add an amount to a player's history, which is made if they have none, and return it."""
        history = history or ValueHistory()
        self._count(history, time, amount.millionths)
        if amount.transaction:
            self._remember(history, (time, amount.millionths, transaction_key(*amount)))
        return history

    def merge(self, one: ValueHistory | None, other: ValueHistory | None) -> ValueHistory | None:
        """Join the histories of a guest and an account. A transaction that both have counts once."""
        if one is None or other is None:
            return one or other
        merged = ValueHistory(_held(one.total + other.total), list(one.days), list(one.transactions))
        for day, amount in other.days:
            self._add_to_day(merged.days, day, amount)
        for transaction in other.transactions:
            self._remember(merged, transaction)
        return merged

    def recent(self, history: ValueHistory | None, last_seen: int) -> float:
        """Return the sum over the window of whole days that ends with the player's last play, or a later payment."""
        if history is None or not (days := history.days):
            return 0.0
        first = max(day_of(last_seen, self._zone), days[-1][0]) - self._days + 1
        return sum([amount for _, amount in days[bisect_left(days, (first,)) :]]) / MILLION

    def _amount(self, name: str, properties: Properties, own: Properties, unusable: dict[str, int]) -> Amount | None:
        sent = properties[self._property]
        if sent is None or sent == "":
            return None
        met = self._conditions.met(name, properties)
        by_rule = self._refund_mask is not None and met & self._refund_mask == self._refund_mask
        if not (by_rule or met & self._mask == self._mask) or any(met & mask == mask for mask in self._barring_masks):
            return None

        value = number(sent)
        text = sent if value is None and isinstance(sent, str) else None
        quote = self.quote(text, properties.get(self._currency_key) if self._currency_key else None)
        value = quote.written if value is None else value
        if value is not None and quote.factor is None:
            return None
        if value is None or abs(value := value * (quote.factor or 0.0)) > limits.LARGEST_AMOUNT:
            unusable[self._property] = unusable.get(self._property, 0) + 1
            return None

        millionths = int(value) * MILLION + round((value - int(value)) * MILLION)
        if by_rule or names_a_refund(name):
            millionths = -abs(millionths)
        transaction = label(own.get(self._value.transaction)) if self._value.transaction else ""
        return Amount(millionths, "" if transaction in NO_TRANSACTION else transaction) if millionths else None

    def _new_quote(self, text: str | None, stated: str | None) -> Quote:
        value, written = self._value, read_amount(text) if text else None
        # A sign such as $ stands for several currencies. The event's own property says which, or else the game's.
        possible = currency_of(stated)
        if written and written.currencies:
            possible = tuple(each for each in possible if each in written.currencies) or written.currencies
        currency = value.currency if value.currency in possible else next(iter(possible), "")
        rate = 1.0 if not value.currency or currency in ("", value.currency) else value.rates.get(currency)
        return Quote(written.number if written else None, currency, None if rate is None else value.scale * rate)

    def _count(self, history: ValueHistory, time: int, amount: int) -> None:
        history.total = _held(history.total + amount)
        self._add_to_day(history.days, day_of(time, self._zone), amount)

    def _remember(self, history: ValueHistory, transaction: tuple[int, int, int]) -> None:
        """Note a transaction that has just been counted. Of two copies, the later is taken off again."""
        known = history.transactions
        if copy := next((each for each in known if each[2] == transaction[2]), None):
            known.remove(copy)
            transaction, (time, amount, _) = sorted((transaction, copy))
            self._count(history, time, -amount)
        known.insert(bisect_left(known, transaction), transaction)
        del known[: -limits.TRANSACTIONS]

    def _add_to_day(self, days: list[tuple[int, int]], day: int, amount: int) -> None:
        at = bisect_left(days, (day,))
        if at < len(days) and days[at][0] == day:
            days[at] = day, _held(days[at][1] + amount)
        else:
            days.insert(at, (day, _held(amount)))
            # Both limits only move forward, so a day that is dropped would be dropped in any order of arrival.
            before_window = bisect_left(days, (days[-1][0] - self._days + 1,))
            del days[: min(before_window, max(len(days) - limits.PURCHASE_DAYS, 0))]


def transaction_key(millionths: int, transaction: str) -> int:
    """Return the key by which copies of a transaction are found.

    A refund may have the id of its purchase, and several partial refunds may share it, so a refund's size is in its
    key.
    """
    return xxh3_64_intdigest(f"{min(millionths, 0)} {transaction}".encode())


def lifetime(history: ValueHistory | None) -> float:
    """Return a player's revenue over all time."""
    return history.total / MILLION if history else 0.0


def purchases_of(history: ValueHistory | None) -> Purchases:
    """Summarise a player's latest days with an amount."""
    if history is None:
        return _NO_PURCHASES
    total, days = 0, []
    for day, amount in history.days[-limits.PURCHASE_DAYS :]:
        total += amount
        if amount > 0:
            days.append(day)
    if not days:
        return _NO_PURCHASES
    recent_days = len(days) - bisect_right(days, days[-1] - RECENT_DAYS)
    return Purchases(len(days), days[0], days[-1], recent_days, total / MILLION)


def _held(amount: int) -> int:
    """Limit a sum of money to ±2⁶², so that it still fits in a 64-bit integer."""
    return max(-_CEILING, min(_CEILING, amount))
