"""Charts of cohorts' value, the return on spend, the forecast and their track records."""

from collections.abc import Mapping, Sequence
from typing import Literal

from schemas.revenue import Forecast, ForecastRecord, LifetimeValue, ProjectionRecord, ValueByAge
from service.rendering import words
from service.rendering.charts import axes
from service.rendering.charts.figure import Chart
from service.rendering.charts.marks import (
    AMBER,
    BLUE,
    GAP,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    Dash,
    Key,
    Line,
    Mark,
    Ribbon,
    Shade,
)
from service.rendering.revenue import per_player

_LOOKS: tuple[tuple[str, Dash], ...] = (
    (BLUE, "solid"),
    (ORANGE, "dash"),
    (GREEN, "dashdot"),
    (PINK, "longdash"),
    (AMBER, "solid"),
)
_ACTUAL, _FORECAST, _NAIVE = Key("Actual", INK, "solid"), Key("Forecast", BLUE, "dash"), Key("Naive", GREY, "dot")
_BREAK_EVEN = Key("Break-even", INK, "dot")


def value_by_age(ltv: LifetimeValue) -> Chart | None:
    curves = {total.split or "All cohorts": (total.curve, 1.0) for total in ltv.totals}
    marks, keys, tops = _curves(curves, as_share=False)
    if not keys:
        return None
    return Chart(
        "Revenue per player, by age",
        "What a player has paid by each day, with younger cohorts projected. The band is a 90% interval."
        + f" These are the {len(keys)} largest groups." * (len(keys) == len(_LOOKS) < len(curves)),
        marks,
        axes.linear("Days since the player began", 0, min(ltv.days, ltv.reach), whole=True),
        axes.from_zero(words.in_currency("Revenue per player", ltv.currency), tops),
        keys if ltv.split_by else [],
    )


def payback(ltv: LifetimeValue) -> Chart | None:
    largest = sorted(ltv.returns, key=lambda each: -each.spend)
    curves = {each.split or "All spend": (each.curve, each.cost_per_player) for each in largest if each.cost_per_player}
    marks, keys, tops = _curves(curves, as_share=True)
    if not keys:
        return None
    last = max(mark.x[-1] for mark in marks if isinstance(mark, Line))
    return Chart(
        "Return on spend, by age",
        "Revenue as a share of what its players cost. Spend pays back where its line crosses 100%. Each band is a 90% "
        "interval.",
        [*marks, Line(_BREAK_EVEN, [0, last], [1, 1])],
        axes.linear("Days since the player began", 0, last, whole=True),
        axes.from_zero("Return on spend", [*tops, 1.0], axes.percentage),
        [*keys, _BREAK_EVEN],
    )


def next_days(forecast: Forecast, column: Literal["active", "value"]) -> Chart:
    title = "Daily players" if column == "active" else words.in_currency("Daily revenue", forecast.currency)
    write = words.count if column == "active" else words.money
    past, ahead = ([day.day.toordinal() for day in days] for days in (forecast.recent, forecast.days))
    actual = [getattr(day, column) for day in forecast.recent]
    means, lows, highs = ([getattr(day, column + end) for day in forecast.days] for end in ("", "_low", "_high"))
    seen = [f"{day.day:%a} {words.date(day.day)}\n{write(n)}" for day, n in zip(forecast.recent, actual, strict=True)]
    expected = [
        f"{day.day:%a} {words.date(day.day)}\nForecast: {write(mean)} ({write(low)} to {write(high)})"
        for day, mean, low, high in zip(forecast.days, means, lows, highs, strict=True)
    ]
    gaps = [
        Shade(GAP, at - 0.5, at + 0.5)
        for at, day in zip(past, forecast.recent, strict=True)
        if (day.gap if column == "active" else day.value_gap)
    ]
    return Chart(
        title,
        "The last weeks, and then the forecast inside its 90% interval.",
        [
            *gaps,
            Ribbon(BLUE, ahead, lows, highs),
            Line(_ACTUAL, past, actual, seen),
            Line(_FORECAST, ahead, means, expected),
        ],
        axes.days(f"Day ({forecast.timezone})", forecast.recent[0].day, forecast.days[-1].day),
        axes.from_zero(title, [*actual, *highs]),
        [_ACTUAL, _FORECAST, *([GAP] if gaps else [])],
    )


def past_projections(record: ProjectionRecord, currency: str | None) -> Chart:
    rows, projected = record.projections, _FORECAST._replace(name="Projected")
    places = [row.made_on.toordinal() for row in rows]
    series = {
        _NAIVE: [row.naive for row in rows],
        projected: [row.projected for row in rows],
        _ACTUAL: [row.actual for row in rows],
    }
    lines = [
        Line(
            key,
            places,
            values,
            [f"{words.date(row.made_on)}\n{key.name}: {per_player(x)}" for row, x in zip(rows, values, strict=True)],
        )
        for key, values in series.items()
    ]
    highs = [row.high for row in rows]
    return Chart(
        f"Past projections of value by day {record.days}",
        "What would have been projected on each date for all the players who were then one to two weeks old. The "
        "naive figure is what the latest cohorts to have reached that age were worth, or else the oldest so far.",
        [Ribbon(BLUE, places, [row.low for row in rows], highs), *lines],
        axes.days("Date of the projection", rows[0].made_on, rows[-1].made_on),
        axes.from_zero(words.in_currency("Revenue per player", currency), highs + series[_NAIVE] + series[_ACTUAL]),
        list(series)[::-1],
        height=180,
    )


def past_forecasts(record: ForecastRecord, title: str) -> Chart:
    rows = record.forecasts
    places = [row.made_on.toordinal() for row in rows]
    series = {
        _NAIVE._replace(name="Last week repeated"): [row.naive for row in rows],
        _FORECAST: [row.forecast for row in rows],
        _ACTUAL: [row.actual for row in rows],
    }
    dated = [f"{words.counted(row.days, 'day')} from {words.date(row.made_on)}" for row in rows]
    lines = [
        Line(key, places, values, [f"{on}\n{key.name}: {words.amount(x)}" for on, x in zip(dated, values, strict=True)])
        for key, values in series.items()
    ]
    return Chart(
        f"{title}: past forecasts",
        "What would have been forecast on each date, as a mean over those of its 30 days that have passed.",
        lines,
        axes.days("Date of the forecast", rows[0].made_on, rows[-1].made_on),
        axes.from_zero(title, (value for values in series.values() for value in values)),
        list(series)[::-1],
        height=180,
    )


def _curves(
    curves: Mapping[str, tuple[Sequence[ValueByAge], float]], *, as_share: bool
) -> tuple[list[Mark], list[Key], list[float]]:
    """Draw the first few curves that have a projection, each divided by its number. Also return their highest ends."""
    write = words.percent if as_share else per_player
    ribbons: list[Mark] = []
    lines: list[Mark] = []
    keys, tops = list[Key](), list[float]()
    for name, (curve, unit) in curves.items():
        points = [point for point in curve if point.projected is not None]
        if len(points) < 2 or len(keys) == len(_LOOKS):
            continue
        key, days = Key(axes.shortened([name], 40)[0], *_LOOKS[len(keys)]), [point.day for point in points]
        means, lows, highs = ([getattr(point, end) / unit for point in points] for end in ("projected", "low", "high"))
        texts = [
            f"Day {day}\n{key.name}: {write(mean)} ({write(low)} to {write(high)})"
            for day, mean, low, high in zip(days, means, lows, highs, strict=True)
        ]
        ribbons.append(Ribbon(key.colour, days, lows, highs))
        lines.append(Line(key, days, means, texts, dotted=False))
        keys.append(key)
        tops += [max(highs), min(lows)]
    return [*ribbons, *lines], keys, tops
