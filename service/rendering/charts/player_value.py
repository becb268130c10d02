"""The chart and the verdict of the track record of predicted value."""

from schemas.player_value import SpendingRecord
from service.rendering.charts import axes
from service.rendering.charts.figure import Chart
from service.rendering.charts.marks import AMBER, BLUE, GREY, Key, Line
from service.rendering.words import counted, date, in_currency, money

_FEWEST_INDEPENDENT = 7
"""Periods overlap, so it takes this many to cover three separate months."""


def totals(record: SpendingRecord, currency: str | None) -> Chart:
    periods = record.periods
    curves = {
        Key("Naive forecast", GREY, "dot"): [each.naive_value for each in periods],
        Key("Actual", AMBER, "dash"): [each.actual_value for each in periods],
        Key("Predicted", BLUE, "solid"): [each.predicted_value for each in periods],
    }
    places = [each.day.toordinal() for each in periods]
    texts = [
        f"30 days from {date(each.day)}\nPredicted {money(each.predicted_value)}\nActual {money(each.actual_value)}\n"
        f"Naive forecast {money(each.naive_value)}"
        for each in periods
    ]
    return Chart(
        "Predicted and actual revenue",
        "What the players of each date were expected to spend in the next 30 days, and what they did spend. A few "
        "large payers can move the second a long way.",
        [Line(key, places, amounts, texts) for key, amounts in curves.items()],
        axes.days("First of the 30 days", periods[0].day, periods[-1].day),
        axes.from_zero(in_currency("Revenue", currency), [amount for each in curves.values() for amount in each]),
        list(curves)[::-1],
        height=260,
    )


def verdict(record: SpendingRecord) -> str:
    """Say how the predictions compare with the naive forecast, whichever did better."""
    sentences = []
    if error := record.error:
        sentences.append(
            f"Over {counted(len(record.periods), 'period')} of 30 days, the revenue predicted from present players was "
            f"off by {error.model:.0%}. Repeating the 30 days before was off by {error.naive:.0%}."
        )
    if gini := record.gini:
        if abs(gini.model - gini.naive) < 0.01:
            order = "about as well as"
        else:
            order = "better than" if gini.model > gini.naive else "worse than"
        sentences.append(f"Expected value put players in order {order} their recent spending did.")
    else:
        sentences.append("Too few players have paid in those days to judge the order in which they were put.")
    if len(record.periods) < _FEWEST_INDEPENDENT:
        sentences.append("The record is short, so these figures may be luck.")
    return " ".join(sentences)
