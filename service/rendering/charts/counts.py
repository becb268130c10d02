"""Charts of the analysts' counts: players by day, retention by cohort, and the funnel."""

from bisect import bisect
from collections.abc import Sequence
from datetime import date, timedelta

from schemas.analytics import Activity, ActivityDay, Cohorts, Funnel, FunnelStep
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
    PALE,
    Bars,
    Key,
    Line,
    Shade,
)
from service.rendering.headlines import Retention, retention_over_time

_TOUCHED = Key("Touched by a gap in the feed", AMBER, "box")
_RETENTION = {"d1": Key("D1", BLUE, "solid"), "d7": Key("D7", GREEN, "dash"), "d30": Key("D30", INK, "dot")}
_FEWEST = 10
"""Players behind a rate that is drawn."""
_MOST_DAYS = 400
"""Beyond this, a day is thinner than a pixel, and a week takes its place."""


def players(activity: Activity, days: int | None) -> Chart:
    shown = _latest(activity, days)
    lines: dict[Key, list[int | None]] = {
        Key("Daily", BLUE, "solid"): [day.active for day in shown],
        Key("Weekly", GREEN, "dash"): [day.weekly_active for day in shown],
        Key("Monthly", GREY, "dot"): [day.monthly_active for day in shown],
    }
    places = [day.day.toordinal() for day in shown]
    gaps = [Shade(GAP, at - 0.5, at + 0.5) for at, day in zip(places, shown, strict=True) if day.gap]
    curves = []
    for (key, counts), column in zip(lines.items(), ("active", "weekly_active", "monthly_active"), strict=True):
        texts = [
            f"{_dated(day)}\n{key.name}: {n or 0:,}{', spanning a gap' * (column in day.gaps and not day.gap)}"
            for day, n in zip(shown, counts, strict=True)
        ]
        curves.append(Line(key, places, counts, texts))
    return Chart(
        "Players by day",
        "Distinct players on each day, and in the 7 and 30 days that end with it."
        + " Those that span a gap are too low." * bool(gaps),
        [*gaps, *curves],
        axes.days(f"Day ({activity.timezone})", shown[0].day, shown[-1].day),
        axes.from_zero("Players", (count for counts in lines.values() for count in counts)),
        [*lines, *([GAP] if gaps else [])],
    )


def by_day(activity: Activity, days: int | None, column: str, title: str, reading: str) -> Chart:
    shown, key = _latest(activity, days), Key(title, BLUE, "box")
    pitch = 7 if len(shown) > _MOST_DAYS else 1
    # Counted back from the end, so that the last bar is as full as the others.
    spans = [shown[max(end - pitch, 0) : end] for end in range(len(shown), 0, -pitch)][::-1]
    amounts = [sum(getattr(day, column) for day in span) for span in spans]
    bars = Bars(
        [span[-1].day.toordinal() - (pitch - 1) / 2 for span in spans],
        amounts,
        [(_TOUCHED if any(day.gap or column in day.gaps for day in span) else key).colour for span in spans],
        [
            f"{f'{len(span)} days to ' if pitch > 1 else ''}{_dated(span[-1])}\n{axes.plain(round(amount, 2))}"
            for span, amount in zip(spans, amounts, strict=True)
        ],
        pitch,
    )
    return Chart(
        title,
        reading + " Each bar adds up a week." * (pitch > 1),
        [bars],
        axes.days(f"Day ({activity.timezone})", shown[-1].day - timedelta(len(spans) * pitch - 1), shown[-1].day),
        axes.from_zero(f"{title} per {'week' if pitch > 1 else 'day'}", amounts),
        [key, _TOUCHED] if any(day.gap or column in day.gaps for day in shown) else [],
        height=160,
    )


def retention(cohorts: Cohorts, days: int | None) -> Chart | None:
    start = cohorts.cohorts[-1].cohort - timedelta(days) if days and cohorts.cohorts else date.min
    known = {
        key: {each.last: each for each in retention_over_time(cohorts, column) if each.players >= _FEWEST}
        for column, key in _RETENTION.items()
    }
    dates = sorted({day for rates in known.values() for day in rates if day > start})
    if not dates:
        return None
    dates = dates[:: -7 if len(dates) > _MOST_DAYS else -1][::-1]
    lines = []
    for (key, rates), column in zip(known.items(), _RETENTION, strict=True):
        if shown := [rates[day] for day in dates if day in rates]:
            lines.append(_retention_line(key, shown, cohorts, column))
    return Chart(
        "Retention over time",
        "The share of new players who played 1, 7 and 30 days after their first. Each point pools the week up to it, "
        "or four weeks where few players are new. Gaps in the feed are left out.",
        lines,
        axes.days("First day played", dates[0], dates[-1]),
        axes.from_zero("Came back", (rate for line in lines for rate in line.y), axes.percentage),
        [line.key for line in lines],
    )


def _retention_line(key: Key, points: Sequence[Retention], cohorts: Cohorts, column: str) -> Line:
    """Return a line through the points, which breaks wherever cohorts are left out or a gap has left none."""
    marked = [each.cohort for each in cohorts.cohorts if column in each.gaps or "players" in each.gaps]
    places, texts = list[float](), list[str]()
    rates: list[float | None] = []
    for previous, point in zip([points[0], *points], points, strict=False):
        if bisect(marked, previous.last) < bisect(marked, point.last):
            places.append(previous.last.toordinal() + 1)
            rates.append(None)
            texts.append("")
        places.append(point.last.toordinal())
        rates.append(point.rate)
        texts.append(f"{words.date(point.last)}\n{key.name}: {point.rate:.1%} of {point.players:,}")
    return Line(key, places, rates, texts)


def stops(funnel: Funnel) -> Chart | None:
    rated = {at: step for at, step in enumerate(funnel.steps) if step.known >= _FEWEST}
    if not rated:
        return None
    wall, other, expected = Key("Wall", ORANGE, "box"), Key("Other steps", PALE, "box"), Key("Expected", INK, "dot")
    steps = list(rated.values())
    rates, usual = [step.stop_rate or 0 for step in steps], [step.expected_stop_rate for step in steps]
    texts = [f"Step {step.step}\n{step.stop_rate or 0:.1%} of {step.known:,} stopped" for step in steps]
    return Chart(
        "Where players stop",
        "Of the players who reached a step long enough ago to have churned, the share who churned there. A wall stops "
        "clearly more than the steps around it, and at least 1.5 times what they would suggest.",
        [
            Bars(list(rated), rates, [(wall if step.wall else other).colour for step in steps], texts),
            Line(expected, list(rated), usual, [f"Expected: {rate or 0:.1%}" for rate in usual]),
        ],
        _steps(funnel.steps[: max(rated) + 1]),
        axes.from_zero("Stop rate", [*rates, *usual, 0.01], axes.percentage),
        [wall, other, expected],
    )


def reach(funnel: Funnel) -> Chart:
    steps = funnel.steps
    reached = [step.players for step in steps]
    texts = [
        f"Step {s.step}\n{words.counted(s.players, 'player')}, of whom {s.completed:,} completed it" for s in steps
    ]
    return Chart(
        "Players at each step",
        "Everyone with an event at the step, those who are still playing too.",
        [Bars(range(len(steps)), reached, [ORANGE if step.wall else BLUE for step in steps], texts)],
        _steps(steps),
        axes.from_zero("Players", reached),
        [Key("Wall", ORANGE, "box"), Key("Other steps", BLUE, "box")],
    )


def _latest(activity: Activity, days: int | None) -> list[ActivityDay]:
    """Return the latest days that are over. A day that is not over would look like a fall."""
    over = [day for day in activity.days if day.complete] or activity.days
    return over[-days:] if days else over


def _dated(day: ActivityDay) -> str:
    return f"{day.day:%a} {words.date(day.day)}{', in a gap of the feed' if day.gap else ''}"


def _steps(steps: Sequence[FunnelStep]) -> axes.Axis:
    return axes.steps("Step", [str(step.step) for step in steps])
