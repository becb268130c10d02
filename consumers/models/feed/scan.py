"""A cumulative sum, over one audience's hours, of the evidence for 1% of the expected play against 30%."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from consumers.models.feed.attendance import ARRIVED, EVERYONE, MOVED, Attendance, Audience, DayAttendance, PlayedHour
from consumers.models.feed.expectation import REMEMBERED_WEEKS, WEEK, Expectation, Hours, expect
from consumers.players.timeline import NEVER, Gap
from schemas.times import HOUR

_DARK, _WORKING = 0.01, 0.3
_DECISIVE = 5.0
_SEVERAL = 3
_SHORTEST_PATIENCE = 2 * WEEK
_MOVED_SHARE = 0.1
_GROWTH = 1.3


class Shortfall(NamedTuple):
    start: int
    decisive_at: int | None
    """None while the evidence is still building."""


class Scan:
    """`gaps` holds those that are known, and gains those that are found."""

    def __init__(
        self, days: Mapping[int, DayAttendance], audience: Audience, gaps: list[Gap], churn_after: int
    ) -> None:
        self._days, self._audience, self._gaps, self._churn_after = days, audience, gaps, churn_after
        self._attendance = Attendance(days, audience)
        self._patience = max(4 * churn_after // HOUR, _SHORTEST_PATIENCE)
        self._expect_on = cache(self._expectation)

    def run(self, start: int, until: int, trusted: list[Hours]) -> int | None:
        """Gives the instant at which a gap may turn out to have begun."""
        hold = None
        for first, last in _outside([*trusted, *map(hours_of, self._covering())], until):
            at = max(first, self._resume(start))
            while at < last and (shortfall := self._shortfall(at, last)):
                if shortfall.decisive_at is None:
                    hold = self._instant(shortfall.start, first, last) if last == until else None
                    break
                at = self._judge(shortfall.start, shortfall.decisive_at, first, last, last == until)
        return hold

    def measured(self, start: int, end: int) -> tuple[int, int]:
        """The players expected and observed over these hours."""
        expectation = self._expect_on(start // 24)
        return round(expectation.between(start, end)) if expectation else 0, self._attendance.total(start, end)

    def _shortfall(self, at: int, last: int) -> Shortfall | None:
        start, evidence = at, 0.0
        for hour, present, _ in _ending_with(self._attendance, at, last):
            if expectation := self._expect_on(start // 24):
                if evidence + (of_silence := _evidence(expectation, at, hour, 0)) > _DECISIVE:
                    return Shortfall(start, _silent_until(expectation, at, hour, _DECISIVE - evidence))
                evidence += of_silence
                evidence += _evidence(expectation, hour, hour + 1, present) if present else 0
                if evidence > _DECISIVE:
                    return Shortfall(start, hour + 1)
            elif hour > at and self._is_long_silence(at, hour):
                return Shortfall(at, hour)
            at = hour + 1
            if present and evidence <= 0:
                start, evidence = at, 0.0
        return Shortfall(start, None) if start < last and self._is_judged(start) else None

    def _judge(self, start: int, decisive_at: int, first: int, last: int, latest: bool) -> int:
        """Note the gap, and give the hour at which to go on."""
        end, new_normal = self._end(start, decisive_at, last)
        reached = last if end is None else end
        self._gaps.append(
            Gap(
                self._instant(start, first, last),
                NEVER if end is None and latest else reached * HOUR,
                *self._audience,
                *self.measured(start, reached),
                cause="shortfall" if self._expect_on(start // 24) else "silence",
                new_normal=new_normal,
            )
        )
        self._expect_on.cache_clear()
        return reached

    def _end(self, start: int, at: int, last: int) -> tuple[int | None, bool]:
        """Where the gap closes, if it does, and whether that is because it has lasted."""
        expectation, several = self._expect_on(start // 24), self._several(start // 24)
        recovery, past_day = deque[PlayedHour](), deque[PlayedHour]()
        evidence, steady_since, last_several = 0.0, at, at
        for played in self._attendance.played(at, last):
            if expectation:
                evidence -= _evidence(expectation, at, played.hour, 0)
                if evidence <= 0:
                    evidence = 0.0
                    recovery.clear()
                evidence -= _evidence(expectation, played.hour, played.hour + 1, played.present)
            at = played.hour + 1
            if _distinct(recovery, played) >= several and (evidence > _DECISIVE or not expectation):
                return recovery[0].hour, False
            if _distinct(past_day, played) >= _SEVERAL:
                if at - last_several > self._patience // 4:
                    steady_since = at
                last_several = at
                if at - steady_since >= self._patience:
                    return at, True
        return None, False

    def _several(self, day: int) -> int:
        """Fewer in a game that seldom has several players in a day."""
        days = 7 * REMEMBERED_WEEKS
        distinct = self._attendance.table(day - days + 1, days, ARRIVED).sum(1)
        return min(int(np.median(distinct[distinct > 0])), _SEVERAL) if distinct.any() else 1

    def _covering(self) -> list[Gap]:
        return [gap for gap in self._gaps if (gap.segment, gap.value) in (EVERYONE, self._audience)]

    def _expectation(self, day: int) -> Expectation | None:
        # A young game's silence of under a week may be its habit, and only its zeros can teach that.
        unseen = (
            hours_of(gap)
            for gap in self._covering()
            if not gap.new_normal and not (gap.cause == "silence" and gap.end - gap.start <= WEEK * HOUR)
        )
        return expect(self._attendance, day, unseen)

    def _resume(self, start: int) -> int:
        return start

    def _instant(self, start: int, first: int, last: int) -> int:
        return start * HOUR

    def _is_long_silence(self, start: int, end: int) -> bool:
        return False

    def _is_judged(self, start: int) -> bool:
        return self._expect_on(start // 24) is not None


class GameScan(Scan):
    """Without an expectation, a silence of over half of `churn_after` is a gap."""

    def _resume(self, start: int) -> int:
        """History that was posted late may end before what has been judged."""
        if (played := self._attendance.last_played(start)) is not None:
            return played + 1
        return next(self._attendance.played(start, NEVER), PlayedHour(NEVER, 0, 0)).hour

    def _instant(self, start: int, first: int, last: int) -> int:
        """Where the feed falls wholly silent, the gap begins with its last event."""
        for hour in range(start, min(start + 3, last)):
            if not self._attendance.total(hour, hour + 1):
                played = self._attendance.last_played(hour)
                if played is not None and played >= first:
                    return self._days[played // 24].last_play[played % 24]
        return start * HOUR

    def _is_long_silence(self, start: int, end: int) -> bool:
        return (end - start) * HOUR > self._churn_after // 2

    def _is_judged(self, start: int) -> bool:
        return True


class ValueScan(Scan):
    """The scan of one value of a segment."""

    def _expectation(self, day: int) -> Expectation | None:
        """None too if a week without play would not be decisive, as all settling waits while evidence builds."""
        expectation = super()._expectation(day)
        return expectation if expectation and _evidence(expectation, 0, WEEK, 0) > _DECISIVE else None

    def _judge(self, start: int, decisive_at: int, first: int, last: int, latest: bool) -> int:
        until = min(max(start + 48, decisive_at), last)
        if self._appears_elsewhere(start, min(self._end(start, decisive_at, until)[0] or until, until)):
            return until
        return super()._judge(start, decisive_at, first, last, latest)

    def _end(self, start: int, at: int, last: int) -> tuple[int | None, bool]:
        end, _ = super()._end(start, at, min(last, start + self._patience))
        return (start + self._patience, True) if end is None and start + self._patience <= last else (end, False)

    def _appears_elsewhere(self, start: int, end: int) -> bool:
        """Whether its players were seen with other values, or other values have far more play than they had."""
        own, (expected, observed) = self._attendance, self.measured(start, end)
        # Its start is not always the first hour of the change, where those who play most have moved already.
        for since in (start, start - 24, start - 48):
            if own.total(since, end, MOVED) >= max(_MOVED_SHARE * (own.total(since, start) + expected), 2):
                return True
        recent = (each for day, each in self._days.items() if start // 24 - 7 <= day <= end // 24)
        values = {value for each in recent for value in each.large_values if value[0] == self._audience[0]}
        # These hours, and the same ones just before and a week before.
        shifts = [0, *(math.ceil((end - start) / period) * period for period in (24, WEEK))]
        parts = {value: Attendance(self._days, value) for value in {EVERYONE, self._audience, *values}}
        sums = {value: np.array([part.total(start - by, end - by) for by in shifts]) for value, part in parts.items()}
        rest = sums.pop(EVERYONE) - sum(sums.values())
        missing = max(expected, *sums.pop(self._audience)[1:]) - observed
        surplus = sum(max(now - _GROWTH * max(earlier), 0) for now, *earlier in [rest, *sums.values()])
        return bool(surplus >= missing / 2)


def hours_of(gap: Gap) -> Hours:
    """Those that begin in it."""
    return -(-gap.start // HOUR), -(-gap.end // HOUR)


def _evidence(expectation: Expectation, start: int, end: int, present: int) -> float:
    expected = expectation.between(start, end)
    return (present * math.log(_DARK / _WORKING) + (_WORKING - _DARK) * expected) / expectation.dispersion


def _silent_until(expectation: Expectation, start: int, end: int, needed: float) -> int:
    """The first hour by which a silence has given more than the evidence that is needed."""
    return start + bisect_right(range(start, end), needed, key=lambda hour: _evidence(expectation, start, hour, 0))


def _ending_with(attendance: Attendance, start: int, end: int) -> Iterator[PlayedHour]:
    yield from attendance.played(start, end)
    yield PlayedHour(end, 0, 0)


def _distinct(past_day: deque[PlayedHour], played: PlayedHour) -> int:
    """Add the hour, and give how many players there were at least, over the 24 hours that end with it."""
    past_day.append(played)
    while past_day[0].hour <= played.hour - 24:
        past_day.popleft()
    today = sum(each.arrived for each in past_day if each.hour // 24 == played.hour // 24)
    return max(played.present, today, sum(each.arrived for each in past_day) - today)


def _outside(spans: list[Hours], until: int) -> Iterator[Hours]:
    at = 0
    for start, end in sorted([*spans, (until, until)]):
        if at < min(start, until):
            yield at, min(start, until)
        at = max(at, end)
