"""Rows of the BigQuery export of Google Analytics 4 or Firebase."""

from schemas.errors import Rejected
from schemas.events import Properties
from schemas.vendors.messages import (
    Call,
    Message,
    as_amount,
    as_message,
    event_call,
    event_name,
    event_time,
    first,
    picked,
    player_ids,
    values,
)

# Firebase logs these by itself, with `price` and `value` in millionths.
_FROM_THE_STORE = frozenset(
    {"in_app_purchase", "app_store_subscription_renew", "app_store_subscription_convert", "app_store_refund"}
)
_REFUNDS = frozenset({"refund", "purchase_refund", "app_store_refund"})
PURCHASES = _FROM_THE_STORE | _REFUNDS | {"purchase", "ecommerce_purchase"}
_MILLION = 1_000_000
_FEWEST_MILLIONTHS = 10_000
IN_USD = "event_value_in_usd value_in_usd ecommerce.purchase_revenue_in_usd ecommerce.refund_value_in_usd"
IN_LOCAL_CURRENCY = "ecommerce.purchase_revenue ecommerce.refund_value"
CONTEXT = {
    "platform": "platform",
    "os": "device.operating_system",
    "country": "geo.country",
    "app_version": "app_info.version",
}


def convert(message: object, received: int, columns: Properties | None = None) -> list[Call]:
    """Convert a row of GA4. `columns` are the parameters of a table that has a column for each."""
    fields = as_message(message, "A row")
    name = event_name(fields, "event_name")
    ids = player_ids(fields, "user_id", "user_pseudo_id")
    parameters = _pairs(fields, "event_params")
    properties = picked(fields, CONTEXT) | _pairs(fields, "user_properties") | parameters
    if name in PURCHASES:
        properties |= _money(name, (columns or {}) | parameters, fields)
    return event_call(ids, name, event_time(fields.get("event_timestamp"), received), None, properties)


def _money(name: str, parameters: Properties, fields: Message) -> Properties:
    """Return `revenue`, `value` and `price` in whole units of `currency`, which is USD if Google has converted them."""
    value, price = as_amount(parameters.get("value")), as_amount(parameters.get("price"))
    in_usd, currency = as_amount(first(fields, IN_USD)), parameters.get("currency")
    local = value if value is not None else as_amount(first(fields, IN_LOCAL_CURRENCY))
    if local is None and price is not None:
        local = price * (as_amount(parameters.get("quantity")) or 1)
    # A game that logs in_app_purchase itself sends whole units. No currency has 100,000 units to the dollar.
    is_large = local is not None and abs(local) >= max(_FEWEST_MILLIONTHS, 100_000 * abs(in_usd or 0))
    factor = 1 / _MILLION if name in _FROM_THE_STORE and is_large else 1.0

    money: Properties = {}
    if in_usd is not None and currency != "USD" and local:
        money = {"local_value": round(local * factor, 6), "local_currency": currency}
        factor = abs(in_usd / local)
    revenue = in_usd if in_usd is not None else None if local is None else local * factor
    if revenue is None:
        return {}
    if as_amount(parameters.get("free_trial")) == 1:  # Its price is what the subscription will cost.
        revenue = 0.0
    amounts = {"value": value and value * factor, "price": price and price * factor}
    amounts["revenue"] = -abs(revenue) if name in _REFUNDS else revenue
    money |= {key: amount and round(amount, 6) for key, amount in amounts.items()}
    money["currency"] = currency if in_usd is None else "USD"
    if "transaction_id" not in parameters and (order := first(fields, "ecommerce.transaction_id")) != "(not set)":
        money["transaction_id"] = order
    return values(money, "event_params")


def _pairs(fields: Message, field: str) -> Properties:
    """Read a field of typed properties.

    GA4 keeps properties as a list of `{"key": ..., "value": {"int_value": ...}}`, with integers written as text.
    """
    pairs = fields.get(field) or []
    if isinstance(pairs, dict):  # BigQuery's console wraps a list in an object when it saves CSV.
        pairs = pairs.get(field, pairs)
    properties = {}
    try:
        for pair in pairs:
            typed = pair["value"] or {}
            for key, kind in (("string", str), ("int", int), ("double", float), ("float", float)):
                if (value := typed.get(f"{key}_value")) is not None:
                    properties[str(pair["key"])] = kind(value)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise Rejected("invalid_field", f"{field}: must be a list of objects with a key and a typed value.") from None
    return values(properties, field)
