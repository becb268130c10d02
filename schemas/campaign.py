"""A campaign: a frozen list of players, split at random so that the effect of contacting them can be measured."""

from typing import Annotated, Literal

from pydantic import Field, StrictInt, StrictStr

from schemas import limits
from schemas.analytics import Verdict
from schemas.answers import Reason
from schemas.events import STORED_ID_CHARACTERS
from schemas.filters import Filters, Sort
from schemas.parts import Part
from schemas.times import DAY, SECOND, Span, Time

Group = Literal["treated", "holdout"]
ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

_PlayerId = Annotated[StrictStr, Field(max_length=STORED_ID_CHARACTERS)] | StrictInt


class CampaignPlan(Filters):
    id: Annotated[str, Field(pattern=ID_PATTERN, examples=["winback-1"])]
    holdout: Annotated[float, Field(gt=0, lt=1, description="The share who are not to be contacted.")] = 0.1
    window: Annotated[Span, Field(ge=SECOND, description="How long players have to return. Default: 7d.")] = Field(
        default_factory=lambda: 7 * DAY
    )
    sort: Sort = Field("risk", description="The order of each group, and who is taken under a `limit`.")
    limit: Annotated[int, Field(ge=2, le=2**31)] | None = Field(None, description="Of both groups together.")
    exclusive: bool = Field(False, description="Leave out whoever is in an open window of a campaign or trigger.")
    player_ids: Annotated[list[_PlayerId], Field(max_length=limits.CAMPAIGN_IDS, fail_fast=True)] | None = Field(
        None, description="Choose from these, in any state unless `state` is given. Answers do not repeat them."
    )


class GroupResult(Part):
    players: int
    returned: int | None = None
    return_rate: float | None = None
    value_per_player: float | None = None
    """In the window, over all of the group."""


class Lift(Part):
    """The treated group's mean less the holdout's, with its 95% interval."""

    value: float
    low: float
    high: float


class SubgroupLift(Lift):
    name: str
    players: int


class Breakdown(Part):
    """Whether the lift in the return rate differs between groups that were fixed at entry."""

    by: str
    """`risk`, `sessions`, or `segment:NAME`."""
    p_value: float
    differs: bool
    groups: list[SubgroupLift]
    """Shrunk towards their mean. Empty unless they differ, since chance alone makes some look better."""


class Results(Part):
    message: str
    treated: GroupResult
    holdout: GroupResult
    lift: Lift | None = None
    """In the return rate."""
    verdict: Verdict | None = None
    """On the lift. A trigger's allows for being read again and again, so it takes more than an interval clear of 0."""
    value_lift: Lift | None = None
    """In value per player."""
    value_verdict: Verdict | None = None
    gap_share: float = 0.0
    """How much of the members' windows lay in gaps of the feed. Past a half, an unclear lift is not given."""
    groups: list[Breakdown] = Field(default_factory=list)
    groups_message: str | None = None
    """For whom it worked, or why that cannot be told."""


class LeftOut(Part):
    """Players who were asked for and are in neither group."""

    global_holdout: int = 0
    in_open_windows: int = 0
    unknown: int = 0
    """Of `player_ids`."""


class Overlap(Part):
    name: str
    """A campaign's id, or `trigger/` and a trigger's."""
    players: int
    held_out: int
    """Those of them whom that one holds out."""


class Reach(Part):
    """What is known of a campaign when it starts."""

    detectable_lift: float | None = None
    """The smallest rise in the return rate that it would show four times in five. Null if none could be."""
    overlap: int = 0
    """Its players who are in an open window of another campaign or trigger."""
    overlaps: list[Overlap] = Field(default_factory=list)
    """The ten largest."""
    left_out: LeftOut = LeftOut()


class CampaignPreview(Reach):
    treated: GroupResult
    holdout: GroupResult
    estimated: bool
    """The list is long, so the counts are scaled up from a sample."""
    message: str


class Campaign(Reach, Results):
    id: str
    plan: CampaignPlan
    created_at: Time
    starts: Time
    """When it was made. `ends` is reached on the game's clock."""
    ends: Time
    status: Literal["too_early", "provisional", "final"]
    """Provisional from the end of the window until late events can no longer change the result."""
    player_ids_hash: str | None = None
    """Stands for the plan's `player_ids`, which are not kept."""


class Campaigns(Part):
    campaigns: list[Campaign]
    """Newest first."""


class Member(Part):
    """As they were at entry."""

    player_id: str
    risk: float | None = None
    young: bool | None = Field(None, description="The risk came from a young model. Null for an entry made by 1.x.")
    value: float | None = None
    value_at_risk: float | None = None
    sessions: int | None = None
    segments: dict[str, str] = Field(default_factory=dict)
    reasons: list[Reason] = Field(default_factory=list)


class Members(Part):
    players: list[Member]
