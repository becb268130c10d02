"""What players pay: the property with the amount, its currency and scale, refunds, transactions and test purchases.

Purchases are rare, and refunds rarer. So this reads the rows that have an amount, and not the sample of players.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import msgspec

from consumers.players.conditions import condition_test
from consumers.players.valuation import NO_TRANSACTION
from consumers.players.values import label, number
from schemas.events import Properties
from schemas.money import currency_in_name, currency_of, read_amount
from schemas.play import is_listed, names_a_refund, words
from service.importer.history import History
from service.importer.naming import UNNAMED, table_name

_ROWS = 100_000
_HINTS = "revenue|usd|iap|dollar|eur|gbp|price|amount|value|paid|spend|spent|total|sales|proceeds|cents|micros"
_REVENUE = re.compile(r"\b(revenue|iap|proceeds)\b")
_AMOUNT = re.compile(r"\b(price|amount|value|paid|spend|spent|sales|cents|micros)\b|^((order|grand) )?total$")
_NOT_MONEY = re.compile(
    r"\b(lifetime|ltv|cumulative|coins?|gems?|gold|virtual|soft|tax|count|id|validated|type|rate|is|has|discount|fee"
    r"|time|seconds|minutes|hours|days|energy|xp|score)\b"
)
_PURCHASE = re.compile(
    r"purchas|\b(iaps?|payments?|transactions?|order completed|orders?$|subscriptions?|subscribed|revenue|renew\w*"
    r"|charges?|sales?)\b"
)
_OF_A_PURCHASE = re.compile(r"\b(payment|purchase|transaction|txn|order id|receipt|invoice|iap|sku|billing)\b")
_UNPAID = re.compile(
    r"\b(fail(ed|ure)?|cancel+(ed|ation)?|start(ed)?|begin|initiated?|view(ed)?|shown?|click(ed)?|open(ed)?"
    r"|attempt(ed)?|pending|restored?|error|cart|virtual|declined|expir\w+|request(ed)?|billing issue)\b"
)
_KIND = re.compile(r"\b(type|kind|status|state|action|category|result|operation|direction|tag)$")
_REFUND_FLAG = re.compile(r"(is )?(refund|chargeback)")
_REFUNDED_FLAG = re.compile(r"((is|was) )?refunded")
_TRANSACTION = re.compile(r"((store|ecommerce|af) )?(transaction|txn?|order|purchase|receipt|payment) ?(id|token)")
_TEST_FLAG = re.compile(r"(is )?(sandbox|test|debug)( (purchase|transaction|payment|order|mode))?")
_LIVE_FLAG = re.compile(r"(is )?(live ?mode|production)")
_ENVIRONMENT = re.compile(r"\b(env|environment|store|(purchase|payment|transaction|receipt) (type|mode))\b")
_TEST_VALUE = re.compile(r"sandbox|test(ing)?|test flight|xcode|dev(elopment)?|staging|qa|debug|fake( store)?|editor")
_SCALES = {"cents": 0.01, "cent": 0.01, "pence": 0.01, "micros": 0.000001, "micro": 0.000001}

# The rows with a property that may be an amount, for whole players. MD5 picks the same ones in every version of DuckDB.
_ROWS_WITH_AMOUNTS = f"""
    SELECT sender, name, decode(members), decode(inner_events) FROM parts
    WHERE name IS NOT NULL AND (regexp_matches(decode(members), $key) OR regexp_matches(decode(inner_events), $key))
    ORDER BY md5_number(sender), time, number LIMIT {_ROWS}"""


class Takings(NamedTuple):
    table: dict[str, Any] | None
    """The table to propose as `[value]` in game.toml, or None if there is none to propose."""
    notes: list[str]


class _Row(NamedTuple):
    player: str
    name: str
    properties: Properties


class _Payment(NamedTuple):
    row: _Row
    amount: float
    currencies: tuple[str, ...]
    """The currencies that the amount's own sign can stand for."""


def find_value(history: History) -> Takings:
    """Propose `[value]`. A price counts only where it is evidently paid, since a shop shows prices too."""
    rows = list(_read_rows(history))
    keys = [key for key, _ in Counter(key for row in rows for key in row.properties).most_common()]
    is_export = any(file.is_export for file in history.files)
    is_of_purchases = all(_PURCHASE.search(words(table_name(file.name))) for file in history.files if not file.traits)
    names = {name for (name,) in history.db.execute("SELECT DISTINCT name FROM parts WHERE name NOT NULL").fetchall()}
    for key in sorted(filter(_may_be_money, keys), key=lambda key: _rank(key, is_export)):
        payments = list(_payments(rows, key))
        sent = {each.row.name for each in payments if each.amount}
        is_revenue = bool(_REVENUE.search(words(key)) or currency_in_name(key))
        purchases = {name for name in sent if _PURCHASE.search(words(name)) or names_a_refund(name)}
        if UNNAMED in sent and (is_of_purchases or "price" in words(key)):
            purchases.add(UNNAMED)
        counted = sent if is_revenue else purchases or _with_marks_of_a_purchase(payments)
        if not (is_export and key == "revenue"):
            counted = {name for name in counted if not _UNPAID.search(words(name))}
        paid = [each for each in payments if each.amount and each.row.name in counted]
        if not paid or (not purchases and "price" not in words(key) and _is_a_total(payments)):
            continue
        # A revenue is money on any event, so one whose name first appears later, such as a renewal, counts too.
        picked = sorted(counted)
        is_open = len(names) == 1 or ("revenue" in words(key) and counted == sent)
        table: dict[str, Any] = {} if is_open else {"event": picked[0] if len(picked) == 1 else picked}
        proposal = _Proposal(table | {"property": key}, paid)
        if proposal.find_currency():
            proposal.find_the_rest()
            return Takings(proposal.table, proposal.notes)
    return Takings(None, [])


class _Proposal:
    """Adds keys to `[value]` from the payments that it picks, each with a note that says why."""

    def __init__(self, table: dict[str, Any], paid: list[_Payment]) -> None:
        self.table, self.notes = table, list[str]()
        self._key, self._paid = table["property"], paid
        self._others = sorted({key for each in paid for key in each.row.properties} - {self._key})

    def find_currency(self) -> bool:
        """Say whether the amounts are real money, and not only a game's own coins."""
        if named := currency_in_name(self._key):
            self.table["currency"] = named
            return True
        columns = [key for key in self._others if re.search(r"\b(currency( code| type| iso)?|ccy)$", words(key))]
        column = min(columns, key=lambda key: key != "currency", default=None)
        stated = (each.currencies or currency_of(each.row.properties.get(column or "")) for each in self._paid)
        counts = Counter(currencies[0] for currencies in stated if currencies)
        real = [code for code, _ in counts.most_common() if _is_real_currency(code)]
        if not real:
            return not counts
        self.table["currency"] = real[0]
        if column:
            self.table["currency_property"] = column
        if others := real[1:]:
            rates = ", ".join(f"{code} = …" for code in others[:8])
            self.notes.append(
                f'"{self._key}" is in {len(real)} currencies, which cannot be added up. [value] counts only those in '
                f"{real[0]}, {counts[real[0]] / counts.total():.0%} of purchases. To count all, add rates = "
                f"{{ {rates} }} with what one unit of each is worth in {real[0]}."
            )
        return True

    def find_the_rest(self) -> None:
        self._find_scale()
        self._find_refunds()
        self._find_unpaid()
        self._find_transaction()
        self._find_sandbox()
        quantities = (number(each.row.properties.get("quantity")) for each in self._paid)
        if "price" in words(self._key) and any(quantity and quantity > 1 for quantity in quantities):
            self.notes.append(f'[value] adds up "{self._key}", and does not multiply it by "quantity".')

    def _find_scale(self) -> None:
        amounts = [abs(each.amount) for each in self._paid]
        scale = next((_SCALES[word] for word in words(self._key).split() if word in _SCALES), None)
        has_cents = self.table.get("currency", "USD") in ("USD", "EUR", "GBP", "CAD", "AUD", "CHF")
        if scale is None and has_cents and all(amount.is_integer() for amount in amounts):
            if all(amount >= 100_000 and amount % 10_000 == 0 for amount in amounts):
                scale = _SCALES["micros"]
            elif sum(amount % 100 in (49, 99) for amount in amounts) >= 0.9 * len(amounts) and max(amounts) > 100:
                scale = _SCALES["cents"]
        if scale:
            self.table["scale"] = scale
            example = amounts[0]
            self.notes.append(
                f'"{self._key}" seems to be in {"cents" if scale == _SCALES["cents"] else "millionths"}, so '
                f"{example:.0f} counts as {example * scale:,.2f}. If it is in whole units, remove scale."
            )

    def _find_refunds(self) -> None:
        named = sorted({each.row.name for each in self._paid if names_a_refund(each.row.name)})
        for key in self._others:
            if _REFUND_FLAG.fullmatch(words(key)):
                kinds = self._truths(key)
            else:
                kinds = [text for text in self._texts(key) if names_a_refund(text) and _KIND.search(words(key))]
            if kinds and self._reverse_purchases(key, kinds):
                self.table["refunds"] = {"where": {key: _one_or_all(kinds)}}
                self.notes.append(f'Amounts whose "{key}" marks a refund are subtracted.')
                return
            if kinds := kinds or (self._truths(key) if _REFUNDED_FLAG.fullmatch(words(key)) else []):
                self._leave_out(key, kinds, "were refunded")
        if named:
            self.table["refunds"] = {"event": _one_or_all(named)}

    def _reverse_purchases(self, key: str, kinds: list[Any]) -> bool:
        """Say whether the marked rows are refunds of other rows.

        A status of "refunded" may be on the purchase itself.
        """
        is_marked = condition_test(tuple(kinds))
        marked = [each for each in self._paid if is_marked(each.row.properties.get(key))]
        if not all(words(str(kind)) in ("refunded", "voided") for kind in kinds):
            return True
        bought = {(each.row.player, each.amount) for each in self._paid if not is_marked(each.row.properties.get(key))}
        return sum(each.amount < 0 or (each.row.player, each.amount) in bought for each in marked) >= 0.9 * len(marked)

    def _find_unpaid(self) -> None:
        for key in self._others:
            if re.search(r"\b(status|state|result)$", words(key)):
                texts = self._texts(key)
                if 0 < len(unpaid := [text for text in texts if _UNPAID.search(words(text))]) < len(texts):
                    self._leave_out(key, unpaid, "were not completed")

    def _leave_out(self, key: str, kinds: list[Any], why: str) -> None:
        # A missing property meets no condition, so the rule would also leave out every purchase without it.
        if all(label(each.row.properties.get(key)) for each in self._paid):
            where = self.table.setdefault("where", {})
            earlier = where.get(key, {}).get("not", [])
            where[key] = {"not": [*earlier, *kinds]}
            self.notes.append(f'Purchases whose "{key}" says that they {why} are left out.')
        else:
            self.notes.append(f'Warning: "{key}" says that some purchases {why}, and they count. Check [value].')

    def _find_transaction(self) -> None:
        """Find the property that identifies a transaction.

        An id is one transaction's if its rows agree. An order's items, or renewals, may share one.
        """
        for key in sorted(self._others, key=lambda key: "transaction" not in words(key)):
            if not _TRANSACTION.fullmatch(words(key)):
                continue
            copies: dict[tuple[str, str], list[_Payment]] = {}
            for each in self._paid:
                text = label(each.row.properties.get(key))
                if text and text not in NO_TRANSACTION and not self._is_refund(each):
                    copies.setdefault((each.row.player, text), []).append(each)
            repeated = [own for own in copies.values() if len(own) > 1]
            differing = sum(_are_different_purchases(own) for own in repeated)
            if copies and differing <= 0.1 * len(repeated):
                self.table["transaction"] = key
                if repeated:
                    self.notes.append(f'Some purchases are reported more than once, so each "{key}" counts once.')
                return

    def _is_refund(self, payment: _Payment) -> bool:
        where = self.table.get("refunds", {}).get("where", {})
        is_marked = any(
            condition_test(tuple(kinds) if isinstance(kinds, list) else kinds)(payment.row.properties.get(key))
            for key, kinds in where.items()
        )
        return is_marked or payment.amount < 0 or names_a_refund(payment.row.name)

    def _find_sandbox(self) -> None:
        for key in self._others:
            name = words(key)
            if _TEST_FLAG.fullmatch(name):
                marks = self._truths(key)
            elif _LIVE_FLAG.fullmatch(name):
                marks = [False] * any(number(each.row.properties.get(key)) == 0 for each in self._paid)
            else:
                texts = self._texts(key)
                # Any other property may well describe the game, as a mode that is called sandbox does.
                marks = [text for text in texts if _TEST_VALUE.fullmatch(words(text)) and _ENVIRONMENT.search(name)]
            if marks:
                self.table["sandbox"] = {"where": {key: _one_or_all(marks)}}
                self.notes.append(f'Purchases whose "{key}" marks a test are left out.')
                return

    def _texts(self, key: str) -> list[str]:
        return sorted({text for each in self._paid if isinstance(text := each.row.properties.get(key), str)})

    def _truths(self, key: str) -> list[Any]:
        """Return the values by which this flag is set on some payment."""
        spelled: list[Any] = [text for text in self._texts(key) if text.lower() in ("yes", "y", "t")]
        return spelled + [True] * any(number(each.row.properties.get(key)) == 1 for each in self._paid)


def _read_rows(history: History) -> Iterator[_Row]:
    found = history.db.execute(_ROWS_WITH_AMOUNTS, {"key": f'(?i)(?:{_HINTS})[^"]*":'}).fetchall()
    for sender, name, members, inner in found:
        properties = msgspec.json.decode(f"{{{members}}}")
        yield _Row(sender, name, properties)
        for each in msgspec.json.decode(inner or "[]"):
            yield _Row(sender, each["name"], each.get("properties") or {})


def _may_be_money(key: str) -> bool:
    name = words(key)
    return bool(_REVENUE.search(name) or _AMOUNT.search(name) or currency_in_name(key)) and not _NOT_MONEY.search(name)


def _rank(key: str, is_export: bool) -> tuple[bool, ...]:
    """Return the sort key of a property that may hold revenue.

    A vendor's reader has settled `revenue`. Elsewhere, an amount that is converted already needs no rates.
    """
    name = words(key)
    return not (is_export and key == "revenue"), "refund" in name, not currency_in_name(key), not _REVENUE.search(name)


def _payments(rows: Iterable[_Row], key: str) -> Iterator[_Payment]:
    for row in rows:
        sent = row.properties.get(key)
        if not isinstance(sent, bool) and (amount := number(sent)) is not None:
            yield _Payment(row, float(amount), ())
        elif isinstance(sent, str) and (written := read_amount(sent)):
            yield _Payment(row, *written)


def _with_marks_of_a_purchase(payments: list[_Payment]) -> set[str]:
    """Return the names whose amounts mostly have a currency's sign, or stand beside a column such as `payment_tag`."""

    def is_marked(payment: _Payment) -> bool:
        properties = payment.row.properties
        codes = payment.currencies or currency_of(properties.get("currency"))
        return any(map(_is_real_currency, codes)) or any(_OF_A_PURCHASE.search(words(key)) for key in properties)

    paid = Counter(each.row.name for each in payments if each.amount)
    marked = Counter(each.row.name for each in payments if each.amount and is_marked(each))
    return {name for name in marked if marked[name] >= 0.8 * paid[name] and not re.search("shop|offer", words(name))}


def _is_real_currency(code: str) -> bool:
    return re.fullmatch("[A-Z]{3}", code) is not None and not _NOT_MONEY.search(code.lower())


def _is_a_total(payments: list[_Payment]) -> bool:
    """Say whether the amounts are totals and not payments.

    What a player has spent so far, or in all, repeats on their rows and never falls.
    """
    by_player = [[each.amount for each in own] for _, own in groupby(payments, lambda each: each.row.player)]
    payers = [amounts for amounts in by_player if len(amounts) > 1 and any(amounts)]
    steps = [later - earlier for amounts in payers for earlier, later in pairwise(amounts) if earlier]
    is_fixed = bool(payers) and sum(len(set(amounts)) == 1 for amounts in payers) >= 0.9 * len(payers)
    # A game with one price has amounts that repeat and never fall, and a total would differ between its payers.
    has_one_price = len({each.amount for each in payments if each.amount}) == 1
    return not has_one_price and (is_fixed or (len(steps) >= 10 and sum(s >= 0 for s in steps) >= 0.98 * len(steps)))


def _are_different_purchases(payments: list[_Payment]) -> bool:
    items = {label(each.row.properties.get("sku")) for each in payments} - {""}
    is_renewed = len({each.row.name for each in payments}) > 1 and any(is_listed(each.row.name) for each in payments)
    return len({each.amount for each in payments}) > 1 or len(items) > 1 or is_renewed


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values
