"""Charts of the differences between a test's arms."""

from collections.abc import Sequence

from schemas.comparisons import GroupComparison
from service.rendering.charts import axes
from service.rendering.charts.figure import Chart
from service.rendering.charts.marks import BLUE, GREY, ORANGE, Key, Mark, Upright, interval

_VERDICTS = {
    "better": Key("Better", BLUE, "point"),
    "worse": Key("Worse", ORANGE, "point"),
    "unclear": Key("Could be chance", GREY, "point"),
}


def differences(comparisons: Sequence[GroupComparison]) -> Chart | None:
    """Of one property. Value is left out, being in other units."""
    spans = {
        f"{each.measure.upper()}, {each.value}": (100 * each.difference, 100 * each.low, 100 * each.high, each.verdict)
        for each in comparisons
        if each.measure != "value" and each.difference is not None and each.low is not None and each.high is not None
    }
    if not spans:
        return None
    marks: list[Mark] = [Upright(0)]
    for row, (name, (value, low, high, verdict)) in enumerate(spans.items()):
        text = f"{name}\n{value:+.1f} points ({low:+.1f} to {high:+.1f})"
        marks += interval(_VERDICTS[verdict], row, value, low, high, text)
    return Chart(
        f"Retention against {comparisons[0].by} {comparisons[0].baseline}",
        "Each line is an interval that holds however often you look. One that crosses zero could be chance.",
        marks,
        axes.around_zero("Percentage points", [end for _, low, high, _ in spans.values() for end in (low, high)]),
        axes.rows(comparisons[0].by, list(spans)),
        list(_VERDICTS.values()),
        pointing="y",
    )
