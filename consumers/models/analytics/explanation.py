"""Chooses the two periods of an explanation, and puts the change and its causes into words."""

from dataclasses import dataclass
from datetime import date
from typing import Self

import numpy as np

from consumers.models.analytics.calendar import WEEK, Calendar, as_date, as_day
from consumers.models.analytics.causes import (
    FEWEST_PLAYERS,
    Causes,
    Contribution,
    Entrants,
    Finding,
    Overall,
    contributions,
    find_causes,
    overall,
)
from schemas.explanation import Cause, Change, ExplainedMeasure, ValueChange

_RETURN_DAYS = {"d1": 1, "d7": 7}


@dataclass(frozen=True)
class Comparison:
    """A measure, and the two periods of first days that it is compared over."""

    measure: ExplainedMeasure
    age: int
    """The last day of a player's life that the measure needs, where their first day is 0."""
    earlier: range
    later: range
    currency: str | None = None

    @classmethod
    def plan(
        cls,
        measure: ExplainedMeasure,
        since: date | None,
        until: date | None,
        days: int | None,
        today: int,
        currency: str | None,
    ) -> Self:
        """Fill in what the question left open. By default the period is the latest week whose measure is known.

        Money counts over each player's first week, or over as many days as the whole period has lived through.
        """
        age = _RETURN_DAYS.get(measure, (days or WEEK) - 1)
        if measure not in _RETURN_DAYS and not days and (last_asked := until or since):
            age = min(age, max(today - 1 - as_day(last_asked), 0))
        last = as_day(until) if until else today - 1 - age
        first = as_day(since) if since else last - WEEK + 1
        later = range(first, max(first, last) + 1)
        return cls(measure, age, range(first - len(later), first), later, currency)

    @property
    def is_of_money(self) -> bool:
        """Say whether the measure is about payments, and not about returns."""
        return self.measure not in _RETURN_DAYS

    @property
    def name(self) -> str:
        """Return the measure's name as a sentence uses it."""
        return {"conversion": "conversion", "value": "revenue per player"}.get(self.measure, self.measure.upper())

    def is_spoiled(self, day: int, calendar: Calendar) -> bool:
        """Say whether missing events may have changed who began on this day, or what they are seen to have done."""
        if day in calendar.gaps or day in calendar.after_gaps:
            return True
        if self.is_of_money:
            return calendar.touches(day + self.age, self.age + 1)
        return day + self.age in calendar.gaps or day + self.age in calendar.silent

    def level(self, mean: float) -> str:
        """Write a mean of this measure, as a percentage or an amount."""
        if self.measure == "value":
            return f"{mean:,.{2 if abs(mean) >= 0.995 else 3}f} {self.currency or ''}".rstrip()
        return f"{mean:.{2 if self.measure == 'conversion' else 1}%}"

    def difference(self, change: float) -> str:
        """Write the size of a change in this measure, in points or as an amount."""
        if self.measure == "value":
            return self.level(abs(change))
        return f"{100 * abs(change):.{2 if self.measure == 'conversion' else 1}f} points"


def counted_days(comparison: Comparison, calendar: Calendar, history_from: int) -> tuple[list[int], list[str]]:
    """Return the first days whose players are counted, and notes on what was left out or may bias the result."""
    asked = range(max(comparison.earlier.start, history_from, calendar.whole_from), comparison.later.stop)
    known = range(asked.start, min(asked.stop, calendar.today - comparison.age))
    spoiled = {day for day in known if comparison.is_spoiled(day, calendar)}
    notes = []
    if comparison.earlier.start < asked.start < comparison.later.start:
        notes.append(f"History begins on {as_date(asked.start)}, so the earlier period has only the days from then on.")
    if comparison.later.start < known.stop < asked.stop:
        notes.append(
            f"Players who began after {as_date(known.stop - 1)} are left out, because their {comparison.name} is not "
            "known yet."
        )
    if spoiled:
        notes.append(
            f"The players of {len(spoiled)} of these days are left out, because a gap in the feed or a day without "
            f"play touches their {comparison.name}."
        )
    if len(comparison.later) % WEEK:
        notes.append("The two periods cover different weekdays. Compare whole weeks to rule out a weekly pattern.")
    return [day for day in known if day not in spoiled], notes


def describe_change(entrants: Entrants, comparison: Comparison, today: int) -> tuple[Change, list[Cause]]:
    """Compare the periods, and name the causes of the difference."""
    before, after = (entrants.outcome[which] for which in (~entrants.later, entrants.later))
    if not (len(before) and len(after)):
        means = [_rounded(each.mean()) if len(each) else None for each in (before, after)]
        summary = _why_nobody(comparison, today, has_later=bool(len(after)))
        return Change(before=means[0], after=means[1], change=None, summary=summary), []
    whole = overall(entrants)
    change = Change(
        before=_rounded(whole.before),
        after=_rounded(whole.after),
        change=_rounded(whole.after - whole.before),
        summary=f"One period has only {min(len(before), len(after))} new players, and it takes {FEWEST_PLAYERS} to "
        "tell a change from chance. Choose a longer period or fewer filters.",
    )
    if min(len(before), len(after)) < FEWEST_PLAYERS:
        return change, []
    causes = find_causes(entrants)
    judged = {
        "low": _rounded(whole.after - whole.before - whole.margin),
        "high": _rounded(whole.after - whole.before + whole.margin),
        "clear": whole.is_clear,
        "general": causes.general,
        "summary": f"{_headline(whole, comparison)} {_verdict(whole, causes, entrants)}".strip(),
    }
    named = [
        Cause(
            **dict(_value_change(each.contribution)),
            kind=each.kind,
            effect=_rounded(each.contribution.effect),
            sentence=_sentence(each, comparison),
        )
        for each in causes.found
    ]
    return change.model_copy(update=judged), named


def describe_values(entrants: Entrants) -> list[ValueChange]:
    """Return the part of every value, with each property's largest parts first."""
    if len(np.unique(entrants.later)) < 2:
        return []
    return [
        _value_change(part)
        for each in entrants.properties
        for part in sorted(contributions(entrants, each), key=lambda part: -abs(part.mix + part.rate))
        if any(part.players)
    ]


def _why_nobody(comparison: Comparison, today: int, *, has_later: bool) -> str:
    if comparison.later.start + comparison.age >= today:
        return (
            f"It is too early: {comparison.name} is known only for players who began by "
            f"{as_date(today - 1 - comparison.age)}. Choose an earlier period."
        )
    period = comparison.earlier if has_later else comparison.later
    return (
        f"No player who can be counted began from {as_date(period[0])} to {as_date(period[-1])}, so there is nothing "
        f"to compare. Choose {'a later or shorter' if has_later else 'another'} period, or fewer filters."
    )


def _headline(whole: Overall, comparison: Comparison) -> str:
    name, change = comparison.name[0].upper() + comparison.name[1:], whole.after - whole.before
    levels = f"from {comparison.level(whole.before)} to {comparison.level(whole.after)}"
    if not whole.is_clear:
        return f"{name} went {levels}, which is within chance."
    return f"{name} {'rose' if change > 0 else 'fell'} by {comparison.difference(change)}, {levels}."


def _verdict(whole: Overall, causes: Causes, entrants: Entrants) -> str:
    if causes.found:
        if not whole.is_clear:
            return "Some groups of players did change, though the total does not show it clearly."
        return "It also changed among the players whom no cause covers." if causes.general else ""
    if not whole.is_clear:
        return "No group of players changed clearly either."
    if not entrants.properties:
        return (
            "No property tells these players apart, so no cause can be named. Send properties such as channel, "
            "country and app_version with each player's first event."
        )
    names = ", ".join(each.name for each in entrants.properties)
    return (
        f"The change is general: no value of {names} stands out from the others. Look for something that reached all "
        "new players, such as an update, an event or a holiday."
    )


def _sentence(finding: Finding, comparison: Comparison) -> str:
    part, name, level = finding.contribution, comparison.name, comparison.level
    segment = f"{part.property}:{part.value}"
    shares = f"from {part.shares[0]:.0%} to {part.shares[1]:.0%} of new players"
    if finding.kind == "timing":
        return (
            f"{segment} went {shares} at the time of the change. Too few players are without it to tell it apart from "
            "anything else that happened then."
        )
    if finding.kind == "mix":
        grew = part.shares[1] > part.shares[0]
        facts = (
            f"{segment} {'grew' if grew else 'shrank'} {shares}, and its {name} {'is' if grew else 'was'} "
            f"{level(part.means[grew])} against {level(part.others[grew])} for the others."
        )
    else:
        facts = (
            f"In {segment}, {name} {'rose' if part.rate > 0 else 'fell'} from {level(part.means[0])} to "
            f"{level(part.means[1])}, while for the others it went from {level(part.others[0])} to "
            f"{level(part.others[1])}."
        )
    return f"{facts} That {'raised' if part.effect > 0 else 'lowered'} {name} by {comparison.difference(part.effect)}."


def _value_change(part: Contribution) -> ValueChange:
    return ValueChange(
        segment=f"{part.property}:{part.value}",
        mix=_rounded(part.mix),
        rate=_rounded(part.rate),
        share_before=_rounded(part.shares[0]),
        share_after=_rounded(part.shares[1]),
        before=_rounded(part.means[0]) if part.players[0] else None,
        after=_rounded(part.means[1]) if part.players[1] else None,
        players_before=part.players[0],
        players_after=part.players[1],
    )


def _rounded(number: float) -> float:
    return round(float(number), 9) + 0.0  # Adding zero turns -0.0 into 0.0.
