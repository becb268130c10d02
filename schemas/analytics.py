"""The counts for analysts. A day is a calendar day in the game's time zone."""

from datetime import date
from typing import Literal

from pydantic import Field

from schemas.responses import ResponseModel
from schemas.times import Time

Verdict = Literal["better", "worse", "unclear"]
Period = Literal["day", "week", "month"]
ActivityPeriod = Literal["day", "week", "month", "all"]


class Counted(ResponseModel):
    as_of: Time | None
    timezone: str
    segment: str | None
    counted_from: date | None
    """Set where the log no longer reached further back when the store was upgraded. Earlier days are left out."""


class Filtered(Counted):
    """A table that takes the shared filters. `segment` has its segments and activations in words."""

    since: date | None = None
    until: date | None = None
    split_by: str | None = None
    """The property whose values are in each row's `split`. The rows of one day or step lie side by side."""


class ActivityDay(ResponseModel):
    """One day, or the shown days of a week, a month or the whole period."""

    day: date
    """The day, the Monday of the week, or the first day of the month or period."""
    active: int
    """Distinct players, so a week's is less than the sum of its days."""
    new: int
    weekly_active: int | None
    """In the 7 days that end with the row's last. Like the next, null where those reach behind `counted_from`."""
    monthly_active: int | None
    sessions: int
    """By the day of their first event."""
    value: float | None
    """Null without `[value]`."""
    complete: bool
    """The day is over."""
    gap: bool
    """A gap in the feed touches the day, so its counts may be too low."""
    gaps: list[str] = Field(default_factory=list)
    """The columns that a gap touches. `new` is among them just after one, since those who began in it look new then."""
    silent: bool = False
    """Hardly anybody played, though many did on the days around. It is no gap, but retention on it says nothing."""
    days: int = 1
    """The number of days that the row counts. The period or the history may cut a week or a month short."""
    split: str | None = None


class Activity(Filtered):
    by: ActivityPeriod = "day"
    days: list[ActivityDay]
    totals: list[ActivityDay] = Field(default_factory=list)
    """One row for the whole period, with its distinct players and its revenue, or one for each value of the split."""
    currency: str | None = None
    """The currency of `value`, if `[value]` names one."""


class Cohort(ResponseModel):
    """Each `d` is how many played on that day after their first, and is null until it is over for all of them."""

    cohort: date
    """The first day played, the Monday of its week, or the first day of its month."""
    players: int
    d1: int | None
    d3: int | None
    d7: int | None
    d14: int | None
    d30: int | None
    gaps: list[str]
    """The columns that a gap in the feed touches, or whose day is `silent`."""
    split: str | None = None


class Cohorts(Filtered):
    by: Period
    history_from: date | None
    """The first day with play. In a game that was running already, veterans look new for some days from then."""
    cohorts: list[Cohort]


class FunnelStep(ResponseModel):
    step: int | str
    players: int
    """With an event at it."""
    completed: int
    attempts: int
    stopped: int
    """Churned, with this their furthest step. Completing the last step is not stopping."""
    stop_rate: float | None
    """The share of `known` who stopped."""
    expected_stop_rate: float | None
    """From a smooth curve through the nearby steps. The first step and the ending have none."""
    wall: bool
    known: int
    """Those who reached it at least `churn_after` ago, whatever they did next."""
    split: str | None = None


class Funnel(Filtered):
    steps: list[FunnelStep]


class ValueAtRisk(ResponseModel):
    """Summed over the active players."""

    value: float
    value_at_risk: float


class Alarm(ResponseModel):
    """Fewer sessions were followed by another within 24 hours than expected, or many regulars stopped together."""

    since: Time
    """The start of the first day of the fall."""
    raised: Time
    ended: Time | None
    segment: str | None
    observed: int
    expected: float
    message: str


class Alarms(ResponseModel):
    alarms: list[Alarm]
    """The alarms are listed from the newest to the oldest."""
    judged_until: Time | None
    """Sessions that ended later have not been judged yet. Null while the alarm cannot be raised."""
    needs: str | None
