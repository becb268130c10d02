"""The counts for analysts. A day is a calendar day in the game's time zone."""

from datetime import date
from typing import Literal

from pydantic import Field

from schemas.parts import Part
from schemas.times import Time

Verdict = Literal["better", "worse", "unclear"]


class Counted(Part):
    as_of: Time | None
    timezone: str
    segment: str | None
    counted_from: date | None
    """Set where the log no longer reached further back when the store was upgraded. Earlier days are left out."""


class ActivityDay(Part):
    day: date
    active: int
    new: int
    weekly_active: int | None
    """In the 7 days that end with this one. Like the next, null where those reach behind `counted_from`."""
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


class Activity(Counted):
    days: list[ActivityDay]
    currency: str | None = None
    """The currency of `value`, if `[value]` names one."""


class Cohort(Part):
    """Each `d` is how many played on that day after their first, and is null until it is over for all of them."""

    cohort: date
    """The first day played, or the Monday of its week."""
    players: int
    d1: int | None
    d3: int | None
    d7: int | None
    d14: int | None
    d30: int | None
    gaps: list[str]
    """The columns that a gap in the feed touches, or whose day is `silent`."""


class Cohorts(Counted):
    by: Literal["day", "week"]
    history_from: date | None
    """The first day with play. In a game that was running already, veterans look new for some days from then."""
    cohorts: list[Cohort]


class FunnelStep(Part):
    step: int | str
    players: int
    """With an event at it."""
    completed: int
    attempts: int
    stopped: int
    """Churned, with this their furthest step. Completing the last step is not stopping."""
    stop_rate: float | None
    """Among the players whose fate is `known`."""
    expected_stop_rate: float | None
    """That of the steps on both sides."""
    wall: bool
    known: int
    """Those who stopped here, went further or finished. The others are still playing it."""


class Funnel(Counted):
    steps: list[FunnelStep]


class ValueAtRisk(Part):
    """Summed over the active players."""

    value: float
    value_at_risk: float


class Alarm(Part):
    """Fewer sessions were followed by another within 24 hours than expected, or many regulars stopped together."""

    since: Time
    """The start of the first day of the fall."""
    raised: Time
    ended: Time | None
    segment: str | None
    observed: int
    expected: float
    message: str


class Alarms(Part):
    alarms: list[Alarm]
    """Newest first."""
    judged_until: Time | None
    """Sessions that ended later have not been judged yet. Null while the alarm cannot be raised."""
    needs: str | None


def __getattr__(name: str) -> object:
    if name != "GroupComparisons":
        raise AttributeError(name)
    from schemas.comparisons import GroupComparisons

    return GroupComparisons
