"""Charts with a line for each value of a split."""

from collections.abc import Iterable
from datetime import date
from itertools import cycle

from consumers.models.analytics.calendar import Calendar, as_day
from schemas.analytics import Activity, Cohorts, Funnel
from service.rendering import words
from service.rendering.charts import axes
from service.rendering.charts.figure import Chart
from service.rendering.charts.marks import AMBER, BLUE, GREEN, INK, ORANGE, PINK, Dash, Key, Line
from service.rendering.headlines import retention_over_time
from service.rendering.splits import by_split, pooled_by_split

_COLOURS = BLUE, ORANGE, GREEN, PINK, AMBER, INK
_DASHES: tuple[Dash, ...] = "solid", "dash", "dot", "dashdot", "longdash"
_FEWEST = 10
"""Players behind a rate that is drawn."""
_MOST_POINTS = 400


def activity(table: Activity, column: str, title: str) -> Chart | None:
    """Chart one column of the activity for each group.

    A period that is not over, or is cut short, is left out because it would look like a fall.
    """
    groups = by_split(row for row in table.days if row.complete and row.days == _length(row.day, table.by))
    lines = []
    for split, key in _keys(groups).items():
        rows = groups[split][:: -(1 + len(groups[split]) // _MOST_POINTS)][::-1]
        values = [getattr(row, column) for row in rows]
        texts = [f"{words.date(row.day)}\n{split}: {axes.plain(round(getattr(row, column), 2))}" for row in rows]
        lines.append(Line(key, [row.day.toordinal() for row in rows], values, texts))
    if not lines or table.by == "all":
        return None
    shown = next(iter(groups.values()))
    return Chart(
        f"{title} by {table.by}",
        f"A line for each value of {table.split_by}, by each player's latest value.",
        lines,
        axes.days(f"{table.by.capitalize()} ({table.timezone})", shown[0].day, shown[-1].day),
        axes.from_zero(title, (value for line in lines for value in line.y)),
        [line.key for line in lines],
    )


def retention(daily: Cohorts, column: str) -> Chart | None:
    groups, lines, dates = by_split(daily.cohorts), [], []
    for split, key in _keys(pooled_by_split(daily.cohorts)).items():
        own = daily.model_copy(update={"cohorts": groups[split]})
        points = [each for each in retention_over_time(own, column) if each.players >= _FEWEST]
        if points := points[:: -(1 + len(points) // _MOST_POINTS)][::-1]:
            texts = [f"{words.date(each.last)}\n{split}: {each.rate:.1%} of {each.players:,}" for each in points]
            lines.append(Line(key, [each.last.toordinal() for each in points], [each.rate for each in points], texts))
            dates += [points[0].last, points[-1].last]
    if not lines:
        return None
    return Chart(
        f"{column.upper()} retention over time",
        "Each point pools the week up to it, or four weeks where few players are new. Gaps in the feed are left out.",
        lines,
        axes.days("First day played", min(dates), max(dates)),
        axes.from_zero("Came back", (rate for line in lines for rate in line.y), axes.percentage),
        [line.key for line in lines],
    )


def stops(funnel: Funnel) -> Chart | None:
    rated = [row for row in funnel.steps if row.known >= _FEWEST]
    places = {step: at for at, step in enumerate(dict.fromkeys(row.step for row in rated))}
    groups, lines = by_split(rated), []
    for split, key in _keys(groups).items():
        rows = groups[split]
        texts = [f"Step {row.step}\n{split}: {row.stop_rate or 0:.1%} of {row.known:,}" for row in rows]
        lines.append(Line(key, [places[row.step] for row in rows], [row.stop_rate for row in rows], texts))
    if not lines:
        return None
    return Chart(
        "Where players stop",
        "Of the players who reached a step long enough ago to have churned, the share who churned there.",
        lines,
        axes.steps("Step", [str(step) for step in places]),
        axes.from_zero("Stop rate", [0.01, *(row.stop_rate for row in rated)], axes.percentage),
        [line.key for line in lines],
    )


def _length(day: date, by: str) -> int:
    return len(Calendar.period_of(as_day(day), by))


def _keys(splits: Iterable[str | None]) -> dict[str | None, Key]:
    looks = zip(splits, cycle(_COLOURS), cycle(_DASHES), strict=False)
    return {split: Key(str(split), colour, dash) for split, colour, dash in looks}
