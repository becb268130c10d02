"""Axes: where a value lies, and which values are written beside it."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain, pairwise
from typing import NamedTuple

from schemas.times import DAY, HOUR, to_datetime

_MOST_TICKS = 32
_ROUND_RATIOS = ((1, 1.1, 1.2, 1.5, 2, 3, 5, 7, 8, 9), (1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))


class AxisTick(NamedTuple):
    value: float
    label: str


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    tick_choices: Sequence[Sequence[AxisTick]] = ()
    """The densest first."""
    scale: Callable[[float], float] = float
    names: Sequence[str] = ()
    """The names of the rows or columns at 0, 1, 2…, which are all written."""

    def share(self, value: float) -> float:
        """Return a value's position, which is 0 at `low` and 1 at `high`."""
        return (self.scale(value) - self.scale(self.low)) / (self.scale(self.high) - self.scale(self.low))

    def ticks(self, pixels: int, room: Callable[[str], float]) -> list[AxisTick]:
        """Return the densest choice of ticks that leaves each label its room, on an axis of that length."""
        choices = [[tick for tick in each if -1e-9 <= self.share(tick.value) <= 1 + 1e-9] for each in self.tick_choices]
        # One label gives no scale, so the choices are thinned, the sparsest first, before it comes to that.
        several = [ticks for ticks in choices if len(ticks) > 1]
        thinned = (ticks[::stride] for ticks in reversed(several) for stride in range(2, len(ticks)))
        for ticks in chain(several, thinned, choices):
            if ticks and all(
                pixels * abs(self.share(a.value) - self.share(b.value)) >= (room(a.label) + room(b.label)) / 2
                for a, b in pairwise(ticks)
            ):
                return ticks
        return []


def plain(value: float) -> str:
    """Format a number without prefixes such as m and k, which read as units."""
    return f"{value:,.10g}".replace("-", "−") if abs(value) < 1e10 else f"{value:,.0f}"


def percentage(share: float) -> str:
    return f"{plain(100 * share)}%"


def ratio(value: float) -> str:
    return f"×{plain(value)}"


def linear(title: str, low: float, high: float, write: Callable[[float], str] = plain, *, whole: bool = False) -> Axis:
    if high <= low:
        high = low + 1
    finest = math.floor(math.log10((high - low) / _MOST_TICKS))
    steps = [step * 10.0**power for power in range(finest, finest + 3) for step in (1, 2, 5)]
    choices = [
        [
            AxisTick(at * step, write(at * step))
            for at in range(math.ceil(low / step - 1e-9), int(high / step + 1e-9) + 1)
        ]
        for step in steps
        if (high - low) / step <= _MOST_TICKS and (step >= 1 or not whole)
    ]
    return Axis(title, low, high, choices)


def from_zero(title: str, values: Iterable[float | None], write: Callable[[float], str] = plain) -> Axis:
    known = [0, *(value for value in values if value is not None)]
    return linear(title, 1.06 * min(known), 1.06 * max(known), write, whole=all(type(each) is int for each in known))


def around(title: str, values: Iterable[float], write: Callable[[float], str] = plain) -> Axis:
    known = list(values)
    margin = 0.06 * (max(known) - min(known)) or 1
    return linear(title, min(known) - margin, max(known) + margin, write)


def around_zero(title: str, values: Iterable[float]) -> Axis:
    reach = 1.15 * max(map(abs, values)) or 1
    return linear(title, -reach, reach, lambda value: f"+{plain(value)}" if value > 0 else plain(value))


def shares(title: str) -> Axis:
    """Return an axis from 0% to 100%."""
    choices = [[AxisTick(at / parts, percentage(at / parts)) for at in range(parts + 1)] for parts in (10, 4, 2)]
    return Axis(title, 0, 1, choices)


def logarithmic(title: str, low: float, high: float, write: Callable[[float], str] = plain) -> Axis:
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    values = [[step * 10.0**power for power in powers for step in steps] for steps in _ROUND_RATIOS]
    values.append([10.0**power for power in powers if power % 2 == 0])
    return Axis(title, low, high, [[AxisTick(value, write(value)) for value in each] for each in values], math.log)


def logarithmic_from_zero(title: str, high: float) -> Axis:
    choices = [[AxisTick(0, "0"), *each] for each in logarithmic(title, 1, high).tick_choices[2:]]
    return Axis(title, -0.15, high, choices, math.log1p)


def rows(title: str, names: Sequence[str]) -> Axis:
    """Return an axis with a row for each name, from the top down."""
    return Axis(title, len(names) - 0.5, -0.5, names=names)


def columns(title: str, names: Sequence[str]) -> Axis:
    return Axis(title, -0.5, len(names) - 0.5, names=shortened(names, 24))


def steps(title: str, names: Sequence[str]) -> Axis:
    """Return an axis with a place for each name at 0, 1, 2…, of which as many are written as fit."""
    ticks = [AxisTick(at, name) for at, name in enumerate(shortened(names, 14))]
    strides = [step * 10**power for power in range(5) for step in (1, 2, 5)]
    return Axis(title, -0.6, len(names) - 0.4, [ticks[::n] for n in strides if len(names) <= n * _MOST_TICKS])


def days(title: str, first: date, last: date) -> Axis:
    """Return an axis of dates, on which a day lies at its ordinal."""
    low, high = first.toordinal(), last.toordinal()
    choices = [[AxisTick(day.toordinal(), label) for day, label in each] for each in _calendar(low, high)]
    return Axis(title, low - 0.6, high + 0.6, choices)


def times(low: int, high: int) -> Axis:
    def label(time: int) -> str:
        when = to_datetime(time)
        return f"{when:%H:%M}" if time % DAY else f"{when.day} {when:%b}"

    strides = [HOUR // 12, HOUR // 4, *(n * HOUR for n in (1, 3, 6, 12)), *(n * DAY for n in (1, 2, 3, 7, 14, 28, 91))]
    choices = [
        [AxisTick(time, label(time)) for time in range(low + -low % stride, high + 1, stride)]
        for stride in strides
        if high - low <= stride * _MOST_TICKS
    ]
    return Axis("Time (UTC)", low, max(high, low + 1), choices)


def shortened(names: Sequence[str], most: int) -> list[str]:
    """Cut in the middle, and only as far as different names still read differently."""
    half = most // 2
    short = [name if len(name) <= most else f"{name[: half - 1]}…{name[-half:]}" for name in names]
    return short if len(set(short)) == len(set(names)) else shortened(names, most + 4)


def _calendar(low: int, high: int) -> Iterator[list[tuple[date, str]]]:
    dates = [date.fromordinal(day) for day in range(low, high + 1)]
    for stride in (1, 2, 3, 7, 14):
        if len(dates) <= stride * _MOST_TICKS:
            # Day 1 was a Monday.
            yield [(day, f"{day.day} {day:%b}") for day in dates if (day.toordinal() - 1) % stride == 0]
    firsts = [day for day in dates if day.day == 1]
    for stride in (1, 2, 3, 6, 12, 24, 60, 120):
        form = "%Y" if stride >= 12 else "%b %Y"
        yield [(day, day.strftime(form)) for day in firsts if (12 * day.year + day.month - 1) % stride == 0]
