"""Sentences about the value of cohorts, the return on spend and the forecast."""

from schemas.responses import Missing
from schemas.revenue import Forecast, ForecastRecord, LifetimeValue, ProjectionRecord, ReturnOnSpend
from service.rendering import words

VERDICTS = {
    "paid_back": ("Has paid back", "good"),
    "likely": ("Will pay back", "good"),
    "unclear": ("Too close to call", ""),
    "unlikely": ("Will not pay back", "risky"),
    None: ("Too little data", ""),
}
"""The words and the tone of each verdict, which is about the age that was asked for."""

_NAMED = 4


def per_player(amount: float) -> str:
    """Write an amount per player, which is often a few cents, with at least two significant digits."""
    return f"{amount:.3f}" if 0 < abs(amount) < 0.1 else words.money(amount)


def sentences(
    ltv: LifetimeValue | Missing, channels: LifetimeValue | Missing | None, forecast: Forecast | Missing
) -> list[str]:
    """Return the main findings. There are none about money for a game without `[value]`."""
    found = []
    if isinstance(ltv, LifetimeValue):
        divided = channels if isinstance(channels, LifetimeValue) else ltv
        found += _value(ltv)
        found += [_return(each, divided) for each in sorted(divided.returns, key=lambda each: -each.spend)[:_NAMED]]
        if divided.unmatched_spend:
            found.append("Some spend could not be set against players, and is listed with the returns.")
    return found + ([_forecast(forecast)] if isinstance(forecast, Forecast) else [])


def projection_verdict(record: ProjectionRecord) -> str:
    past = words.counted(len(record.projections), "past projection")
    return (
        f"In {past} to day {record.days}, the error was {record.error:.0%}, {_against(record)} for a naive one. "
        f"The outcome lay inside the 90% interval in {record.covered} of them."
    )


def forecast_verdict(record: ForecastRecord) -> str:
    past = words.counted(len(record.forecasts), "past forecast")
    return (
        f"In {past}, a day's error was {record.error:.0%}, {_against(record)} for repeating the last week. "
        f"{record.coverage:.0%} of days lay inside their 90% intervals."
    )


def _against(record: ProjectionRecord | ForecastRecord) -> str:
    is_worse = round(record.error, 2) > round(record.naive_error, 2)
    return f"{'which is worse than the' if is_worse else 'against'} {record.naive_error:.0%}"


def _value(ltv: LifetimeValue) -> list[str]:
    if ltv.needs or ltv.split_by or not ltv.totals:
        return [f"The value of cohorts is not projected. {ltv.needs}"] if ltv.needs and ltv.totals else []
    total = ltv.totals[0]
    if total.projected is None or total.low is None or total.high is None:
        return []
    value, low, high = map(per_player, (total.projected, total.low, total.high))
    if low == high:
        return [f"A player brought {value}{_unit(ltv.currency)} in their first {words.counted(ltv.days, 'day')}."]
    return [
        f"A player is projected to bring {value}{_unit(ltv.currency)} in their first {words.counted(ltv.days, 'day')} "
        f"({low} to {high}), of which {per_player(total.observed)} has been seen."
    ]


def _return(found: ReturnOnSpend, ltv: LifetimeValue) -> str:
    spend = f"Spend on {ltv.split_by}:{found.split}" if ltv.split_by else "Spend"
    if found.verdict == "paid_back":
        return f"{spend} has paid back{f', by day {found.payback_day}' if found.payback_day else ''}."
    if found.roas is None:
        return f"{spend} has returned {found.observed_roas:.0%} so far, and there is too little data to project it."
    interval = f" ({found.roas_low:.0%} to {found.roas_high:.0%})" if found.roas_low != found.roas_high else ""
    returned = f"{spend} returns {found.roas:.0%} by day {ltv.days}{interval}"
    if found.verdict == "unclear":
        return f"{returned}, which is too close to call."
    if found.payback_day:
        return f"{returned}, and should pay back around day {found.payback_day}."
    return f"{returned}, and is not expected to pay back within {ltv.reach} days." if ltv.reach else f"{returned}."


def _forecast(forecast: Forecast) -> str:
    active = sum(day.active for day in forecast.days) / len(forecast.days)
    said = f"At the recent rate of installs, the 30 days from {words.date(forecast.days[0].day)} will have "
    said += f"about {words.count(active)} players a day"
    if not (total := forecast.total):
        return f"{said}."
    value, low, high = map(words.money, (total.value, total.low, total.high))
    return f"{said}, and revenue of {value}{_unit(forecast.currency)} ({low} to {high})."


def _unit(currency: str | None) -> str:
    return f" {currency}" if currency else ""
