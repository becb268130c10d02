"""The retention alarm: a cumulative sum of the evidence that a fifth of next-day returns have gone.

Of the sessions that ended on a day, O were followed by another within 24 hours, and the risk model expected E. E is
corrected by how O/E has lately stood, and by weekday, and φ ≥ 1 is the dispersion about that. Each day then adds

    S = max(0, S + (O · ln 0.8 + 0.2 · E) / φ)

and S > 4 raises an alarm. S is held at 4 from then on, so that as much evidence of recovery ends it. A model that
learns would absorb a fall, so the model and the correction stand still while S is above 0.

The time between false alarms grows as e^S. So each of k segment values needs 4 + ln k, and together they ring in vain
no more often than the game does.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import Struct, field

from schemas import limits

WEEK = 7
FALL = 0.2
THRESHOLD = 4.0
REFERENCE_DAYS, FEWEST_DAYS = 56, 14
NEW_NORMAL_DAYS = 28
"""A fall that lasts this long is accepted, and the reference starts again."""
LARGE_SHARE, LARGE_RETURNS = 0.05, 10
"""A segment's value is watched on days when it has this share of the expected returns, and this many."""
GAME = ""
"""Stands for a segment."""

_EARLY_DAYS = 2
_NEARLY_ALL = 0.95
_WEEKDAY_PRIOR = 20


class DayReturns(Struct, array_like=True):
    """The next-day returns that followed one day's sessions, as observed and as the model expected."""

    day: int
    observed: int = 0
    expected: float = 0.0


class RetentionFall(Struct):
    """One alarm: a fall in returns, in the whole game or in one value of a segment."""

    segment: str
    since: int
    """A day, as is `until`, the last on which it was seen."""
    until: int
    raised: int
    observed: int
    expected: float
    ended: bool = False
    lasting: bool = False
    """It ended by becoming the new normal."""


class ReturnSeries(Struct):
    """The recent days of the game or of one segment's value, and the CUSUM statistic S as `evidence`."""

    reference: list[DayReturns] = field(default_factory=list)
    suspect: list[DayReturns] = field(default_factory=list)
    """The days since `evidence` left 0."""
    evidence: float = 0.0


class RetentionWatch(Struct):
    """The state of the retention alarm. This is a stored format."""

    arriving: dict[int, dict[str, DayReturns]] = field(default_factory=dict)
    """By day and segment, until a later day's sessions show that it is whole."""
    judged: int = 0
    """The last day that has been tested."""
    series: dict[str, ReturnSeries] = field(default_factory=dict)
    falls: list[RetentionFall] = field(default_factory=list)
    model: bytes = b""
    """The risk model that expectations come from, packed."""

    @property
    def armed(self) -> bool:
        """Say whether there are enough reference days for the alarm to ring."""
        return GAME in self.series and len(self.series[GAME].reference) >= FEWEST_DAYS

    @property
    def holds_model(self) -> bool:
        """Say whether the model that gives the expectations is frozen, because a fall may be going on."""
        suspect = GAME in self.series and self.series[GAME].evidence > 0
        return suspect or not all(fall.ended for fall in self.falls)

    def add(self, sessions: Iterable[tuple[int, Sequence[str], int, float]], time: int) -> None:
        """Add groups of sessions, in each of which either all were followed by another or none was. A group is its
        day, its segments as NAME:VALUE, the number of returns, and the number that the model expected.

        Where churn takes under a day, returns are known sooner than their absence. So it takes a session without one
        to show at once that the days before its own are whole.
        """
        whole_before = 0
        for day, segments, returned, chance in sessions:
            whole_before = max(whole_before, day - _EARLY_DAYS * bool(returned))
            if day > self.judged:
                sums = self.arriving.setdefault(day, {})
                for segment in (GAME, *segments):
                    returns = sums.get(segment) or sums.setdefault(segment, DayReturns(day))
                    returns.observed += returned
                    returns.expected += chance
        for day in sorted(day for day in self.arriving if day < whole_before):
            self._judge_day(day, self.arriving.pop(day), time)

    def _judge_day(self, day: int, sums: dict[str, DayReturns], time: int) -> None:
        self.judged, whole = day, sums[GAME].expected
        least = max(LARGE_SHARE * whole, LARGE_RETURNS)
        large = [segment for segment in sorted(sums) if least <= sums[segment].expected <= _NEARLY_ALL * whole]
        self._judge(GAME, sums[GAME], THRESHOLD, time)
        for segment in large:
            self._judge(segment, sums[segment], THRESHOLD + math.log(len(large)), time)
        for segment, series in list(self.series.items()):
            if segment != GAME and (series.suspect or series.reference)[-1].day <= day - FEWEST_DAYS:
                del self.series[segment]
                if fall := self._open_fall(segment):
                    fall.ended = True
        if len(self.falls) > limits.ALARMS and (ended := [fall for fall in self.falls if fall.ended]):
            self.falls.remove(ended[0])

    def _judge(self, segment: str, today: DayReturns, threshold: float, time: int) -> None:
        series = self.series.setdefault(segment, ReturnSeries())
        series.suspect.append(today)
        fall = self._open_fall(segment)
        if len(series.reference) >= FEWEST_DAYS and (fit := _fit(series.reference)):
            step = (today.observed * math.log(1 - FALL) + FALL * fit.expected(today)) / fit.dispersion
            series.evidence = max(series.evidence + step, 0)
            if series.evidence > threshold:
                series.evidence = threshold
                if not fall:
                    self.falls.append(fall := RetentionFall(segment, series.suspect[0].day, today.day, time, 0, 0))
                fall.until, fall.observed = today.day, sum(each.observed for each in series.suspect)
                fall.expected = sum(map(fit.expected, series.suspect))
        lasting = today.day - series.suspect[0].day + 1 >= NEW_NORMAL_DAYS
        if series.evidence and not lasting:
            return
        normal = series.suspect
        if fall:
            fall.ended, fall.lasting = True, series.evidence > 0
            normal = [today] if fall.lasting else [each for each in normal if each.day > fall.until]
        series.reference = [*([] if fall and fall.lasting else series.reference), *normal][-REFERENCE_DAYS:]
        series.suspect, series.evidence = [], 0.0

    def _open_fall(self, segment: str) -> RetentionFall | None:
        return next((fall for fall in self.falls if fall.segment == segment and not fall.ended), None)


class _Correction(NamedTuple):
    level: float
    weekdays: dict[int, float]
    dispersion: float

    def expected(self, returns: DayReturns) -> float:
        return returns.expected * self.level * self.weekdays.get(returns.day % WEEK, 1)


def _fit(days: list[DayReturns]) -> _Correction | None:
    """Fit the level, the weekday factors and the dispersion, or return None if nobody has come back.

    The level is the lower of that of all days and that of the latest two weeks. Otherwise a model that used to expect
    too little, and has learned better, would look like a fall.
    """
    if not (level := _ratio(days)):
        return None
    by_weekday = defaultdict(list)
    for each in days:
        by_weekday[each.day % WEEK].append(each)
    weekdays = {weekday: _ratio(own, level, _WEEKDAY_PRIOR) for weekday, own in by_weekday.items()}
    fitted = [(each.observed, each.expected * level * weekdays[each.day % WEEK]) for each in days]
    residuals = sum((observed - expected) ** 2 / expected for observed, expected in fitted if expected)
    # The factors' own error adds to a new day's.
    dispersion = residuals / (len(days) - len(weekdays)) * (1 + len(weekdays) / len(days))
    return _Correction(min(level, _ratio(days[-FEWEST_DAYS:])), weekdays, max(dispersion, 1))


def _ratio(days: list[DayReturns], level: float = 1, prior: float = 0) -> float:
    observed, expected = sum(each.observed for each in days), level * sum(each.expected for each in days)
    return (observed + prior) / (expected + prior) if observed + prior else 0
