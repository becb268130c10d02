"""Why a measure of new players changed from one period to the next."""

from datetime import date
from typing import Literal

from pydantic import Field

from schemas.analytics import Alarm, Alarms
from schemas.responses import ResponseModel
from schemas.times import Time

ExplainedMeasure = Literal["d1", "d7", "conversion", "value"]


class Period(ResponseModel):
    """The players who began on these days, both included."""

    since: date
    until: date
    players: int
    """Those who are counted. Days that are too recent, or that a gap in the feed touches, are left out."""


class ValueChange(ResponseModel):
    """One value's part in the change. Over all the values of one property, `mix` and `rate` add up to the change."""

    segment: str
    """NAME:VALUE, by the value that a player had in their first session."""
    mix: float
    """The part that comes from the value's share of the players: who arrived."""
    rate: float
    """The part that comes from the value's own measure: how its players behaved."""
    share_before: float
    share_after: float
    before: float | None
    """The measure among the value's players. Like the next, it is null where there were none."""
    after: float | None
    players_before: int
    players_after: int


class Cause(ValueChange):
    kind: Literal["mix", "rate", "timing"]
    """Which part passed its test. `timing` is a value that took over from all others, as a forced update does. It
    coincides with the change, and leaves too few other players to compare with."""
    effect: float
    """All that it accounts for: `mix`, `rate`, and the mix of the values that it took its share from."""
    sentence: str
    split: str | None = None

    def __str__(self) -> str:
        return self.sentence


class Change(ResponseModel):
    before: float | None
    """A share of players, or an amount per player. Like the next two, it is null if a period has nobody to count."""
    after: float | None
    change: float | None
    low: float | None = None
    """With `high`, a 95% interval for the change."""
    high: float | None = None
    clear: bool = False
    """The change is larger than chance and the usual variation between days would give."""
    general: bool = False
    """The measure also changed clearly among the players whom no cause covers."""
    summary: str


class SplitChange(Change):
    split: str


class Explanation(Change):
    measure: ExplainedMeasure
    days: int | None
    """For conversion and revenue: how many of each player's first days count, in both periods."""
    currency: str | None
    as_of: Time | None
    timezone: str
    segment: str | None
    period_before: Period
    period_after: Period
    causes: list[Cause]
    """Largest first. With `split`, these are the causes within each of its values."""
    splits: list[SplitChange] = Field(default_factory=list)
    values: list[ValueChange] = Field(default_factory=list)
    """Every value of every property that was examined, whether or not its part is more than chance."""
    notes: list[str] = Field(default_factory=list)
    """What was left out, and what may bias the comparison."""


class ExplainedAlarm(Alarm):
    """An alarm with what is known of its reasons. The further fields are empty once it has ended."""

    feed_sound: bool | None = None
    """Whether the feed has been free of gaps and shortfalls since the fall began."""
    feed: str | None = None
    why: str | None = None
    """How D1 of new players has changed since the fall began, or why that is not known."""
    causes: list[Cause] = Field(default_factory=list)
    next_step: str | None = None
    """The address of the dashboard's page to open next."""


class ExplainedAlarms(Alarms):
    alarms: list[ExplainedAlarm]  # type: ignore[assignment]
    """The alarms are listed from the newest to the oldest."""
