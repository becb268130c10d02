"""A trigger: a campaign that stays open, and sends a message for each treated player as they enter."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool

from schemas.campaign import ID_PATTERN, GroupResult, Member, Results
from schemas.delivery import Deliveries, MessageStatus
from schemas.filters import Filters
from schemas.parts import Part
from schemas.times import DAY, SECOND, Span, Time


class TriggerRules(Filters):
    holdout: Annotated[float, Field(ge=0, lt=1, description="The share who get no message.")] = 0.1
    window: Annotated[Span, Field(ge=SECOND, description="How long players have to return. Default: 7d.")] = Field(
        default_factory=lambda: 7 * DAY
    )
    cooldown: Annotated[Span, Field(description="The least time between a player's entries. Default: 14d.")] = Field(
        default_factory=lambda: 14 * DAY
    )
    max_per_day: Annotated[int, Field(ge=1, le=2**31)] | None = Field(
        None, description="Entries of both groups in a day of the game's time zone, greatest value at risk first."
    )


class TriggerPlan(TriggerRules):
    id: Annotated[str, Field(pattern=ID_PATTERN, examples=["winback"])]
    destination: Annotated[str, Field(max_length=64, description="A name given to `--destination`.", examples=["crm"])]


class TriggerDraft(TriggerRules):
    """A plan that need not be whole yet."""

    id: str | None = None
    destination: str | None = None


class TriggerChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    paused: StrictBool


class TriggerPreview(Part):
    """Estimates. They leave out the global holdout."""

    matching_now: int
    in_another: int
    """Those of them who are in an open window of a campaign or trigger, and cannot enter yet."""
    per_day: float
    """Entries after those, if no other trigger takes them first."""
    detectable_lift: float | None
    """The smallest rise in the return rate that four weeks of entries would show four times in five."""
    message: str


class TriggerGroup(GroupResult):
    """`players` have entered. The rest is of those who are `measured`."""

    measured: int = 0
    """Those whose window has closed."""


class Trigger(Results):
    id: str
    plan: TriggerPlan
    created_at: Time
    paused: bool
    waiting: str | None
    """Why nobody can enter or no message can be sent just now, and what to do about it."""
    status: Literal["too_early", "provisional"]
    """The result is never final, since players go on entering."""
    treated: TriggerGroup
    holdout: TriggerGroup
    entered_today: int
    messages: Deliveries


class Triggers(Part):
    triggers: list[Trigger]
    """Newest first."""


class TriggerMember(Member):
    message: MessageStatus | None
    """Of their latest message. Null in the holdout."""


class TriggerMembers(Part):
    players: list[TriggerMember]
