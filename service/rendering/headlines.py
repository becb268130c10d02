"""What a producer asks first, from the analysts' tables: players, D1 and D7, and whatever is going wrong."""

import math
from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

from schemas.analytics import Activity, ActivityDay, Alarm, Cohort, Cohorts, Funnel
from schemas.comparisons import GroupComparisons
from schemas.responses import Missing

_FEWEST, _PLENTY = 30, 200
_CLEAR = 2.5
"""Standard errors that a change must exceed to be called one."""
_NAMED = 3
_OPENING, _MANY = timedelta(7), 0.2


class Retention(NamedTuple):
    """The retention of the players who began in the `days` up to `last`."""

    returned: int
    players: int
    last: date
    days: int
    opening: bool
    """Many began in the history's first week, when an older game's veterans look new and flatter its retention."""
    before: "Retention | None" = None

    @property
    def rate(self) -> float:
        return self.returned / self.players

    @property
    def change(self) -> float | None:
        """Return the change from as many days before.

        It is 0 if it could be chance, and None where it cannot be told.
        """
        if not (before := self.before) or before.opening or min(self.players, before.players) < _FEWEST:
            return None
        pooled = (self.returned + before.returned) / (self.players + before.players)
        error = math.sqrt(pooled * (1 - pooled) * (1 / self.players + 1 / before.players))
        return self.rate - before.rate if abs(self.rate - before.rate) > _CLEAR * error else 0.0


class DailyPlayers(NamedTuple):
    day: ActivityDay
    change: float | None
    """The change as a share of the same weekday before, if no gap touches either."""


def daily_players(activity: Activity) -> DailyPlayers | None:
    """Return the players of the last day that is over, or else of the first day."""
    days = [day for day in activity.days if day.complete] or activity.days[:1]
    if not days:
        return None
    comparable = len(days) > 7 and days[-8].active and not (days[-1].gap or days[-8].gap)
    return DailyPlayers(days[-1], days[-1].active / days[-8].active - 1 if comparable else None)


def spans_a_gap(activity: Activity, last: ActivityDay, days: int) -> bool:
    """Say whether a gap in the feed touches the `days` days that end with `last`."""
    return any(day.gap and 0 <= (last.day - day.day).days < days for day in activity.days)


def retention_over_time(cohorts: Cohorts, column: str) -> list[Retention]:
    usable, days = _usable(cohorts, column)
    return [
        _pooled(usable[max(at - days + 1, 0) : at + 1], column, each.cohort, days, cohorts.history_from)
        for at, each in enumerate(usable)
    ]


def latest_retention(cohorts: Cohorts, column: str) -> Retention | None:
    usable, days = _usable(cohorts, column)
    if not usable:
        return None
    last, start = usable[-1].cohort, cohorts.history_from
    before = _pooled(usable, column, last - timedelta(days), days, start)
    return _pooled(usable, column, last, days, start)._replace(before=before)


def retention_sentences(activity: Activity | Missing, cohorts: Cohorts | Missing) -> list[str]:
    if isinstance(activity, Missing) or isinstance(cohorts, Missing):
        return []
    found, flattered = [], []
    if (players := daily_players(activity)) and players.day.weekly_active is not None:
        day = players.day
        found.append(f"{day.active:,} played on {day.day}, and {day.weekly_active:,} in the week up to it.")
        if spans_a_gap(activity, day, 7):
            found.append("A gap in the feed touches that week, so its counts may be too low.")
    if silent := sum(day.silent for day in activity.days):
        found.append(
            f"Hardly anybody played on {silent:,} of {len(activity.days):,} days. Such a day is not a gap if it "
            "recurs each week or too few returns were due, but retention that falls on it is left out."
        )
    for column in ("d1", "d7", "d30"):
        if (rate := latest_retention(cohorts, column)) and rate.players >= _FEWEST:
            trend = f", {trend_of(rate)}" if rate.change is not None else ""
            who = f"the {rate.players:,} players who began in the {rate.days} days to {rate.last}"
            found.append(f"{column.upper()} is {rate.rate:.1%} among {who}{trend}.")
            flattered += [column.upper()] * rate.opening
    if flattered:
        found.append(f"If the game is older than this history, veterans who look new raise {' and '.join(flattered)}.")
    return found


def trend_of(rate: Retention) -> str:
    before = "the week before" if rate.days == 7 else f"the {rate.days // 7} weeks before"
    if not rate.change:
        return f"no clear change on {before}"
    return f"{'up' if rate.change > 0 else 'down'} {abs(rate.change) * 100:.1f} points on {before}"


def alarm_sentences(alarms: Sequence[Alarm]) -> list[str]:
    """Describe the open alarms. A fall in the whole game shows in its segments too, which are then only named."""
    ringing = [alarm for alarm in alarms if not alarm.ended]
    segments = [alarm.segment for alarm in ringing if alarm.segment]
    if whole := [alarm.message for alarm in ringing if not alarm.segment]:
        return whole + [f"It shows in {', '.join(sorted(segments))}."] * bool(segments)
    return _few([alarm.message for alarm in ringing], "alarms")


def wall_sentences(funnel: Funnel | Missing) -> list[str]:
    """Describe the walls, beginning with those that cost the most players."""
    steps = [] if isinstance(funnel, Missing) else funnel.steps
    walls = sorted((s for s in steps if s.wall), key=lambda s: (s.expected_stop_rate or 0) * s.known - s.stopped)
    sentences = [
        f"Step {wall.step} is a wall: {wall.stop_rate:.0%} of players stop there, against "
        f"{wall.expected_stop_rate:.0%} at the steps around it."
        for wall in walls
    ]
    return _few(sentences, "walls")


def comparison_sentences(comparisons: GroupComparisons | Missing) -> list[str]:
    """Name each test whose split is faulty, and then the groups that clearly differ, the worse first."""
    if isinstance(comparisons, Missing):
        return []
    faulty = {each.by: each.finding for each in comparisons.groups if each.problem and each.value != each.baseline}
    clear = {(each.by, each.value) for each in comparisons.comparisons if each.verdict != "unclear"}
    groups = [each for each in comparisons.groups if (each.by, each.value) in clear]
    findings = [each.finding for each in sorted(groups, key=lambda each: each.verdict == "better")]
    return [*faulty.values(), *_few(findings, "differences")]


def _few(sentences: list[str], what: str) -> list[str]:
    if len(sentences) <= _NAMED + 1:
        return sentences
    return [*sentences[:_NAMED], f"There are {len(sentences) - _NAMED} more {what}."]


def _usable(cohorts: Cohorts, column: str) -> tuple[list[Cohort], int]:
    """Return the cohorts with a count that no gap touches, and the days to pool.

    That is a week, or four where few players are new.
    """
    known = [each for each in cohorts.cohorts if getattr(each, column) is not None]
    usable = [each for each in known if column not in each.gaps and "players" not in each.gaps]
    week = sum(each.players for each in usable[-7:] if (usable[-1].cohort - each.cohort).days < 7)
    return usable, 7 if week >= _PLENTY else 28


def _pooled(cohorts: Sequence[Cohort], column: str, last: date, days: int, start: date | None) -> Retention:
    inside = [each for each in cohorts if 0 <= (last - each.cohort).days < days]
    players = sum(each.players for each in inside)
    early = sum(each.players for each in inside if start and each.cohort < start + _OPENING)
    return Retention(sum(getattr(each, column) for each in inside), players, last, days, early > _MANY * players)
