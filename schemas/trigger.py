"""A trigger: a campaign that stays open, and sends a message for each treated player as they enter."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StrictBool, ValidationInfo, field_validator

from schemas.campaign import (
    ID_PATTERN,
    Confirmation,
    Group,
    GroupResult,
    Member,
    Results,
    VariantResult,
    Variants,
)
from schemas.delivery import Deliveries, MessageStatus
from schemas.filters import Filters, Sort
from schemas.responses import ResponseModel
from schemas.times import DAY, SECOND, Span, Time

_TIME_OF_DAY = re.compile(r"([01]?[0-9]|2[0-3]):[0-5][0-9]")


def _as_hours(given: tuple[str, ...] | None) -> tuple[str, str] | None:
    if given is None:
        return None
    is_pair = len(given) == 2
    if not (is_pair and _TIME_OF_DAY.fullmatch(given[0]) and (_TIME_OF_DAY.fullmatch(given[1]) or given[1] == "24:00")):
        raise ValueError('write a start and an end on the 24-hour clock, such as ["09:00", "21:00"]')
    start, end = (each.zfill(5) for each in given)
    if start == end:
        raise ValueError("the start and the end are the same time; to send at any hour, leave the sending hours out")
    return start, end


SendingHours = Annotated[
    tuple[str, ...] | None,
    AfterValidator(_as_hours),
    Field(
        description="Two local times. Players of both groups enter, and messages go out, only from the first up to the "
        "second, which may be on the next day. Default: at any hour.",
        examples=[["09:00", "21:00"]],
    ),
]


class TriggerRules(Filters):
    holdout: Annotated[float, Field(ge=0, lt=1, description="The share who get no message.")] = 0.1
    window: Annotated[Span, Field(ge=SECOND, description="How long players have to return. Default: 7d.")] = Field(
        default_factory=lambda: 7 * DAY
    )
    cooldown: Annotated[Span, Field(description="The least time between a player's entries. Default: 14d.")] = Field(
        default_factory=lambda: 14 * DAY
    )
    max_per_day: Annotated[int, Field(ge=1, le=2**31)] | None = Field(
        None, description="Entries of both groups in a day of the game's time zone, in the order of `sort`."
    )
    sort: Sort = Field("value_at_risk", description="Who enters first when `max_per_day` leaves no room for all.")
    variants: Variants = None
    send_between: SendingHours = None
    timezone_property: Annotated[str, Field(min_length=1, max_length=400)] | None = Field(
        None,
        description="A segment that holds each player's IANA zone, such as Europe/Berlin, for `send_between`. The "
        "game's zone is used without it, and for a player who has no such zone.",
    )

    @field_validator("timezone_property")
    @classmethod
    def _comes_with_hours(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name and "send_between" in info.data and info.data["send_between"] is None:
            raise ValueError('it has no effect without sending hours; give send_between, such as ["09:00", "21:00"]')
        return name


class TriggerPlan(TriggerRules):
    id: Annotated[str, Field(pattern=ID_PATTERN, description="The trigger's name.", examples=["winback"])]
    destination: Annotated[str, Field(max_length=64, description="A name given to `--destination`.", examples=["crm"])]


class TriggerRequest(TriggerPlan):
    confirmation: Confirmation = None

    def plan(self) -> TriggerPlan:
        """Return the plan alone, which is what is stored."""
        return TriggerPlan.model_construct(**{name: value for name, value in self if name != "confirmation"})


class TriggerDraft(TriggerRules):
    """A plan that need not be whole yet."""

    id: str | None = Field(None, description="A preview ignores it, so that a whole plan can be sent.")
    destination: str | None = Field(None, description="A preview ignores it too.")


class TriggerChange(BaseModel):
    model_config = ConfigDict(extra="forbid")

    paused: StrictBool = Field(description="True pauses the trigger, and false resumes it.")


class TriggerPreview(ResponseModel):
    """Estimates. They leave out the global holdout."""

    matching_now: int
    in_another: int
    """Those of them who are in an open window of a campaign or trigger, and cannot enter yet."""
    outside_hours: int
    """Those of them for whom it is now outside the sending hours."""
    per_day: float
    """Entries after those, if no other trigger takes them first."""
    detectable_lift: float | None
    """The smallest rise in the return rate that four weeks of entries would show four times in five.

    With variants, it is that of the smallest variant against the holdout.
    """
    message: str
    confirmation: str
    """Send it with the same settings, and the trigger is made only if about `matching_now` players still match."""


class TriggerGroup(GroupResult):
    """`players` have entered. The rest is of those who are `measured`."""

    measured: int = 0
    """Those whose window has closed."""


class TriggerVariant(VariantResult, TriggerGroup):
    """`players` have entered with this variant. The rest is of those who are `measured`."""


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
    variants: Sequence[TriggerVariant] = Field(default_factory=list)
    entered_today: int
    messages: Deliveries


class Triggers(ResponseModel):
    triggers: list[Trigger]
    """The triggers are listed from the newest to the oldest."""


class TriggerMember(Member):
    message: MessageStatus | None
    """Of their latest message. Null in the holdout."""


class TriggerMembers(ResponseModel):
    players: list[TriggerMember]


class EntryMessage(ResponseModel):
    id: str | None
    """As in its `webhook-id` header. Null for a message that release 1.1 sent."""
    status: MessageStatus
    time: Time
    """When it was queued."""


class PlayerEntry(ResponseModel):
    """One time that a player entered a campaign or a trigger."""

    kind: Literal["campaign", "trigger"]
    id: str
    group: Group
    variant: str | None
    entered_at: Time
    window_ends: Time
    message: EntryMessage | None
    """Null in a holdout, and in a campaign, whose messages Onemore does not send."""


class PlayerExperiments(ResponseModel):
    player_id: str
    entries: list[PlayerEntry]
    """Under all of the player's ids, newest first."""
