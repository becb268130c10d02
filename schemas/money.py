"""Amounts of money as people write them, such as `$1,099.50`, `1.099,50 €`, `4,99` and `(4.99)`."""

import re
import unicodedata
from typing import NamedTuple

from schemas.play import words

_SIGNS = {
    "$": "USD CAD AUD NZD SGD HKD TWD MXN ARS CLP COP",
    "¥": "JPY CNY",
    "kr": "SEK NOK DKK ISK",
    "€": "EUR",
    "£": "GBP",
    "₩": "KRW",
    "₹": "INR",
    "₽": "RUB",
    "₺": "TRY",
    "₴": "UAH",
    "₫": "VND",
    "฿": "THB",
    "₪": "ILS",
    "₱": "PHP",
    "zł": "PLN",
    "kč": "CZK",
    "rp": "IDR",
    "円": "JPY",
    "元": "CNY",
    "원": "KRW",
    "us$": "USD",
    "r$": "BRL",
    "c$": "CAD",
    "ca$": "CAD",
    "a$": "AUD",
    "au$": "AUD",
    "nz$": "NZD",
    "s$": "SGD",
    "hk$": "HKD",
    "nt$": "TWD",
    "mx$": "MXN",
    "cn¥": "CNY",
    "jp¥": "JPY",
}
"""The currencies that each sign can stand for, with the likeliest first."""
_IN_NAMES = {"dollar": "USD", "dollars": "USD", "euro": "EUR", "euros": "EUR", "yen": "JPY"} | {
    code.lower(): code for code in ("USD", "EUR", "GBP", "JPY", "CNY", "KRW", "INR", "BRL", "CAD", "AUD", "CHF", "SEK")
}
_THREE_DECIMALS = frozenset({"BHD", "JOD", "KWD", "OMR", "TND"})

_UNIT = "|".join([*map(re.escape, sorted(_SIGNS, key=len, reverse=True)), "[a-z]{3}"])
_WRITTEN = re.compile(
    rf"(?P<sign>[-+])? ?(?:(?P<before>{_UNIT})\.? ?\$? ?)?(?P<inner_sign>-)?"
    rf"(?P<digits>[0-9][0-9.,' ]*?|[.,][0-9]+)(?:[.,]-)? ?(?:(?P<after>{_UNIT})\.?)?(?P<last_sign>-)?"
)
_WITH_MARK = {
    mark: re.compile(
        rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{other} '][0-9]{{2,3}})*[{other} '][0-9]{{3}})(?:[{mark}]([0-9]+))?"
    )
    for mark, other in (".,", ",.")
}
_EXPONENT = re.compile(r"-?[0-9](\.[0-9]+)?e[-+]?[0-9]{1,2}")
_LONGEST = 40


class Written(NamedTuple):
    number: float
    currencies: tuple[str, ...]
    """The currencies that its sign or code can stand for, with the likeliest first. It is empty if it has neither."""


def read_amount(text: str) -> Written | None:
    """Read an amount with any sign or code of a currency, and either decimal mark. Return None for other text."""
    if len(text) > _LONGEST:
        return None
    text = unicodedata.normalize("NFKC", text).strip().lower().replace("−", "-").replace("’", "'")
    if _EXPONENT.fullmatch(text):
        return Written(float(text), ())
    in_brackets = text.startswith("(") and text.endswith(")")  # Accountants write a negative amount so.
    parts = _WRITTEN.fullmatch(text[1:-1].strip() if in_brackets else text)
    if parts is None:
        return None
    unit = parts["after"] or parts["before"] or ""
    currencies = tuple(_SIGNS.get(unit, unit).upper().split())
    number = _read_digits(parts["digits"], currencies)
    if number is None:
        return None
    is_negative = in_brackets or "-" in (parts["sign"], parts["inner_sign"], parts["last_sign"])
    return Written(-number if is_negative else number, currencies)


def currency_of(value: object) -> tuple[str, ...]:
    """Return the currencies that a property's value can stand for. A name such as Gems is a currency of its own."""
    text = value.strip()[:_LONGEST] if isinstance(value, str) else ""
    if signed := _SIGNS.get(text.lower()):
        return tuple(signed.split())
    return (_IN_NAMES.get(text.lower(), text.upper()),) if text else ()


def currency_in_name(name: str) -> str | None:
    """Return the currency that a property's name states, as `amount_usd` and `dollar_value` do."""
    return next((_IN_NAMES[word] for word in words(name).split() if word in _IN_NAMES), None)


def _read_digits(digits: str, currencies: tuple[str, ...]) -> float | None:
    readings = {
        mark: float(f"{re.sub('[^0-9]', '', found[1])}.{found[2] or 0}")
        for mark, pattern in _WITH_MARK.items()
        if (found := pattern.fullmatch(digits))
    }
    if len(set(readings.values())) < 2:
        return next(iter(readings.values()), None)
    # Only 1,099 and 1.099 can be read both ways. Prices seldom have three decimals, so the mark groups thousands,
    # except for a point where the point is the usual decimal mark.
    currency = currencies[0] if currencies else "USD"
    is_decimal = currency in _THREE_DECIMALS or ("." in digits and currency in ("USD", "GBP"))
    return min(readings.values()) if is_decimal else max(readings.values())
