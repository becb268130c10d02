"""A campaign: a frozen list of players, split at random so that the effect of contacting them can be measured."""

from typing import Annotated, Literal

from pydantic import Field

from schemas.filters import Filters
from schemas.parts import Part
from schemas.times import DAY, SECOND, Span, Time

Group = Literal["treated", "holdout"]
ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"


class CampaignPlan(Filters):
    id: Annotated[str, Field(pattern=ID_PATTERN, examples=["winback-1"])]
    holdout: Annotated[float, Field(gt=0, lt=1, description="The share who are not to be contacted.")] = 0.1
    window: Annotated[Span, Field(ge=SECOND, description="How long players have to return. Default: 7d.")] = Field(
        default_factory=lambda: 7 * DAY
    )


class GroupResult(Part):
    players: int
    returned: int | None = None
    return_rate: float | None = None


class Lift(Part):
    """The treated group's return rate less the holdout's, with its 95% interval."""

    value: float
    low: float
    high: float


class Campaign(Part):
    id: str
    plan: CampaignPlan
    created_at: Time
    starts: Time
    """On the game's clock, as is `ends`."""
    ends: Time
    status: Literal["too_early", "provisional", "final"]
    """Provisional from the end of the window until late events can no longer change the result."""
    message: str
    treated: GroupResult
    holdout: GroupResult
    lift: Lift | None = None


class Campaigns(Part):
    campaigns: list[Campaign]
    """Newest first."""


class Member(Part):
    player_id: str


class Members(Part):
    players: list[Member]
