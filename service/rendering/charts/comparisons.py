"""Charts of the differences between a test's arms."""

from collections.abc import Sequence

from schemas.comparisons import GroupComparison
from schemas.experiment import BUILT_IN_MEASURES, RETENTION_MEASURES
from service.rendering.charts import axes
from service.rendering.charts.figure import Chart
from service.rendering.charts.marks import BLUE, GREY, ORANGE, Key, Mark, Upright, interval

_VERDICTS = {
    "better": Key("Better", BLUE, "point"),
    "worse": Key("Worse", ORANGE, "point"),
    "unclear": Key("Could be chance", GREY, "point"),
}
_MOST_ROWS = 32


def is_activation(row: GroupComparison) -> bool:
    return row.measure not in BUILT_IN_MEASURES


def label(row: GroupComparison) -> str:
    return row.measure.removeprefix("activation:") if is_activation(row) else row.measure.capitalize()


def differences(comparisons: Sequence[GroupComparison]) -> Chart | None:
    """Chart the retention and conversion of one property. Of many groups it has the last, which are the newest."""
    spans = [
        (f"{label(each)}, {each.value}", 100 * each.difference, 100 * each.low, 100 * each.high, each.verdict)
        for each in comparisons
        if each.measure in (*RETENTION_MEASURES, "conversion")
        and each.difference is not None
        and each.low is not None
        and each.high is not None
    ][-_MOST_ROWS:]
    if not spans:
        return None
    marks: list[Mark] = [Upright(0)]
    for row, (name, value, low, high, verdict) in enumerate(spans):
        text = f"{name}\n{value:+z.2f} points ({low:+z.2f} to {high:+z.2f})"
        marks += interval(_VERDICTS[verdict], row, value, low, high, text)
    return Chart(
        f"Rates against {comparisons[0].by} {comparisons[0].baseline}",
        "Each line is the interval of a difference. One that crosses zero could be chance.",
        marks,
        axes.around_zero("Percentage points", [end for _, _, low, high, _ in spans for end in (low, high)]),
        axes.rows(comparisons[0].by, [name for name, *_ in spans]),
        list(_VERDICTS.values()),
        pointing="y",
    )
