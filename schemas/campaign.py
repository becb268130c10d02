"""A campaign: a frozen list of players, split at random so that the effect of contacting them can be measured."""

from collections.abc import Sequence
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, StrictInt, StrictStr

from schemas import limits
from schemas.analytics import Verdict
from schemas.answers import Reason
from schemas.events import STORED_ID_CHARACTERS
from schemas.filters import Filters, Sort
from schemas.responses import ResponseModel
from schemas.times import DAY, SECOND, Span, Time

Group = Literal["treated", "holdout"]
ID_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"

_PlayerId = Annotated[StrictStr, Field(max_length=STORED_ID_CHARACTERS)] | StrictInt


def _not_named_after_a_group(variants: dict[str, float] | None) -> dict[str, float] | None:
    names = [name.lower() for name in variants or ()]
    if taken := next((name for name in names if name in get_args(Group)), None):
        raise ValueError(f"a variant cannot be called {taken}, which is the name of a group; name it after its offer")
    if len(set(names)) < len(names):
        raise ValueError("two variants differ only in letter case; give them names that are easy to tell apart")
    return variants


VariantName = Annotated[str, Field(pattern=ID_PATTERN)]
_Weight = Annotated[float, Field(gt=0, le=limits.LARGEST_NUMBER, strict=True)]
Variants = Annotated[
    Annotated[dict[VariantName, _Weight], Field(min_length=2, max_length=limits.VARIANTS)] | None,
    AfterValidator(_not_named_after_a_group),
    Field(
        description="The names and weights of several offers. They share the treated group in these proportions, and "
        "each is compared with the one holdout.",
        examples=[{"gems": 1, "discount": 1}],
    ),
]
Confirmation = Annotated[
    Annotated[str, Field(pattern=r"^[0-9]{1,10}-[0-9a-f]{16}$")] | None,
    Field(
        description="The `confirmation` of a preview. With it, nothing starts unless the settings are those that were "
        "previewed, and the count of players has moved by no more than a tenth, or two players."
    ),
]


class CampaignPlan(Filters):
    id: Annotated[str, Field(pattern=ID_PATTERN, description="The campaign's name.", examples=["winback-1"])]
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
    variants: Variants = None


class CampaignRequest(CampaignPlan):
    confirmation: Confirmation = None

    def plan(self) -> CampaignPlan:
        """Return the plan alone, which is what is stored."""
        settings = {name: value for name, value in self if name != "confirmation"}
        return CampaignPlan.model_construct(self.model_fields_set - {"confirmation"}, **settings)


class GroupResult(ResponseModel):
    players: int
    returned: int | None = None
    return_rate: float | None = None
    value_per_player: float | None = None
    """In the window, over all of the group."""


class Lift(ResponseModel):
    """The treated group's mean less the holdout's, with its 95% interval."""

    value: float
    low: float
    high: float


class SubgroupLift(Lift):
    name: str
    players: int


class Breakdown(ResponseModel):
    """Whether the lift in the return rate differs between groups that were fixed at entry."""

    by: str
    """`risk`, `sessions`, or `segment:NAME`."""
    p_value: float
    differs: bool
    groups: list[SubgroupLift]
    """Shrunk towards their mean. Empty unless they differ, since chance alone makes some look better."""


class VariantResult(GroupResult):
    """One offer's share of the treated group, compared with the whole holdout."""

    variant: str
    lift: Lift | None = None
    """In the return rate."""
    verdict: Verdict | None = None
    """It allows for the number of variants, so it takes more than an interval clear of 0."""
    value_lift: Lift | None = None
    value_verdict: Verdict | None = None
    against_leader: Lift | None = None
    """Its return rate less that of the variant with the highest. Null for that variant itself."""
    withheld: list[str] = Field(default_factory=list)
    """Events that may be the message itself and that count as its returns. If there are any, it has no lift."""
    groups: list[Breakdown] = Field(default_factory=list)
    groups_message: str | None = None
    """For whom this variant worked, or why that cannot be told."""


class Preference(SubgroupLift):
    """A group at entry, called `name`, in which one variant brought back more players than another did."""

    variant: str
    rather_than: str


class Results(ResponseModel):
    message: str
    treated: GroupResult
    holdout: GroupResult
    lift: Lift | None = None
    """In the return rate, adjusted for chance differences between the groups in what was known at entry."""
    unadjusted_lift: Lift | None = None
    """The plain difference between the two return rates."""
    verdict: Verdict | None = None
    """On the lift. A trigger's allows for being read again and again, so it takes more than an interval clear of 0."""
    value_lift: Lift | None = None
    """In value per player, adjusted in the same way."""
    value_verdict: Verdict | None = None
    gap_share: float = 0.0
    """How much of the members' windows lay in gaps of the feed. Past a half, an unclear lift is not given."""
    groups: list[Breakdown] = Field(default_factory=list)
    groups_message: str | None = None
    """For whom it worked, or why that cannot be told."""
    variants: Sequence[VariantResult] = Field(default_factory=list)
    """In the plan's order. The fields above are of all variants together."""
    best_variant: str | None = None
    """The variant that clearly brought back more players than every other, if there is one."""
    best_value_variant: str | None = None
    """The same for value per player."""
    best_for: list[Preference] = Field(default_factory=list)
    """Where the gap between two variants depends on who the players are, the groups in which one is clearly ahead."""
    variants_message: str | None = None
    """Which variant is best, or why that cannot be told."""


class LeftOut(ResponseModel):
    """Players who were asked for and are in neither group."""

    global_holdout: int = 0
    in_open_windows: int = 0
    unknown: int = 0
    """Of `player_ids`."""


class Overlap(ResponseModel):
    name: str
    """A campaign's id, or `trigger/` and a trigger's."""
    players: int
    held_out: int
    """Those of them whom that one holds out."""


class Reach(ResponseModel):
    """What is known of a campaign when it starts."""

    detectable_lift: float | None = None
    """The smallest rise in the return rate that it would show four times in five. Null if none could be.

    With variants, it is that of the smallest variant against the holdout.
    """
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
    confirmation: str
    """Send it with the same plan, and the campaign is made only if it is still what this preview shows."""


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


class Campaigns(ResponseModel):
    campaigns: list[Campaign]
    """The campaigns are listed from the newest to the oldest."""


class Member(ResponseModel):
    """As they were at entry."""

    player_id: str
    risk: float | None = None
    young: bool | None = Field(None, description="The risk came from a young model. Null for an entry made by 1.x.")
    value: float | None = None
    value_at_risk: float | None = None
    sessions: int | None = None
    segments: dict[str, str] = Field(default_factory=dict)
    reasons: list[Reason] = Field(default_factory=list)
    variant: str | None = Field(None, description="The offer to send. Null in the holdout, and without variants.")
    pay_probability: float | None = Field(None, description="The predicted chance of paying in the next 30 days.")
    expected_value: float | None = Field(None, description="The predicted revenue of the next 30 days.")


class Members(ResponseModel):
    players: list[Member]
