"""A snapshot: every study, as of one moment. It never changes."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from schemas.analytics import Activity, Cohorts, Funnel, ValueAtRisk
from schemas.comparisons import GroupComparisons
from schemas.explanation import ExplainedAlarm
from schemas.feed import FeedGap
from schemas.filters import BySegment
from schemas.impact import ImpactStudy, ModePart, StudyComparison
from schemas.model import TrackRecord
from schemas.network import NetworkPart, RetentionPart, TypesPart
from schemas.player_value import SpendingRecord
from schemas.responses import Missing, ResponseModel
from schemas.revenue import Forecast, LifetimeValue
from schemas.status import Counts, GameSummary, Uncounted
from schemas.times import Time, format_time, parse_time

_NOT_COUNTED = Missing(unavailable="This snapshot is older than the counts for analysts. Take a new one.")
_NOT_PROJECTED = Missing(unavailable="This snapshot is older than the projections of revenue. Take a new one.")


def _as_time(text: str) -> str:
    try:
        return format_time(parse_time(text))
    except (ValueError, OverflowError):
        raise ValueError("write a date such as 2026-03-01, or an RFC 3339 time") from None


class Scope(BySegment):
    """What a snapshot is limited to. With nothing, it covers all players and all time."""

    since: Annotated[str, Field(max_length=40, examples=["2026-03-01"]), AfterValidator(_as_time)] | None = Field(
        None, description="Limits the network to sessions from that day on, and the studies to players who began then."
    )
    days: Annotated[int, Field(ge=1, le=3650)] | None = Field(None, description="The same, for the last so many days.")

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if self.since and self.days:
            raise ValueError("give since or days, not both")
        return self


OF_THE_WHOLE_GAME = ("counts", "uncounted", "track_record", "value_record")


def beyond(scope: Scope) -> dict[str, list[str]]:
    """Return the fields `all_time` and `all_players` of a snapshot with this scope."""
    return {
        "all_time": [*OF_THE_WHOLE_GAME, "value"] if scope.since or scope.days else [],
        "all_players": [*OF_THE_WHOLE_GAME, "network", "comparisons", "gaps", "alarms"] if scope.segment else [],
    }


class SnapshotCounts(Counts):
    players: int
    sessions: int


class Impacts(ResponseModel):
    early: ImpactStudy | Missing
    lifetime: ImpactStudy | Missing


NOT_DRAWN = "were not drawn for the sample"


class Omission(ResponseModel):
    count: int
    reason: str
    """Such as "played fewer than 3 sessions"."""


class Population(ResponseModel):
    """Whom a study describes. With those left out, they add up to the whole game."""

    unit: Literal["player", "session"] = "player"
    studied: int
    left_out: list[Omission]

    @property
    def is_sample(self) -> bool:
        """Say whether more players qualified than the study takes."""
        return any(each.reason == NOT_DRAWN for each in self.left_out)


class SnapshotSummary(ResponseModel):
    id: str
    as_of: Time
    """The clock."""
    taken_at: Time
    definition: str
    """The hash of the game definition."""
    scope: Scope
    counts: SnapshotCounts


class Snapshot(SnapshotSummary):
    game: GameSummary
    impact: Impacts
    win_ratio: Missing | dict[str, ModePart | Missing]
    network: NetworkPart | Missing
    retention: RetentionPart | Missing
    player_types: TypesPart | Missing
    track_record: TrackRecord | Missing
    activity: Activity | Missing = _NOT_COUNTED
    cohorts: Cohorts | Missing = _NOT_COUNTED
    weekly_cohorts: Cohorts | Missing = _NOT_COUNTED
    progress: Funnel | Missing = _NOT_COUNTED
    comparisons: GroupComparisons | Missing = _NOT_COUNTED
    ltv: LifetimeValue | Missing = _NOT_PROJECTED
    """Daily cohorts, by day 90."""
    weekly_ltv: LifetimeValue | Missing = _NOT_PROJECTED
    """By day 90 or, in a younger game, by the latest usual age that can be projected."""
    channel_ltv: LifetimeValue | Missing | None = None
    """The same by month, split as the spend is. It is null without spend that is divided by a property."""
    forecast: Forecast | Missing = _NOT_PROJECTED
    gaps: list[FeedGap] = Field(default_factory=list)
    alarms: list[ExplainedAlarm] = Field(default_factory=list)
    value: ValueAtRisk | None = None
    value_record: SpendingRecord | Missing | None = None
    """How the predictions of players' value came true. It is null without `[value]`."""
    uncounted: Uncounted = Uncounted()
    populations: dict[str, Population] = Field(default_factory=dict)
    """For `early` (which win ratios share), `lifetime`, `network`, `retention` and `player_types`."""
    all_time: list[str] = Field(default_factory=list)
    """In a snapshot that is limited to a period, the parts that cannot be, and cover all time."""
    all_players: list[str] = Field(default_factory=list)
    """In a snapshot that is limited to a segment, the parts that cannot be, and cover all players."""

    @model_validator(mode="before")
    @classmethod
    def _marks_an_older_snapshot(cls, stored: Any) -> Any:
        """Mark the parts of an older snapshot that go beyond its scope.

        A snapshot without these lists is from a release whose progress, gaps and alarms also covered all time.
        """
        if not isinstance(stored, dict) or "all_time" in stored or "scope" not in stored:
            return stored
        marks = beyond(Scope.model_validate(stored["scope"]))
        if marks["all_time"]:
            marks["all_time"] += ["progress", "gaps", "alarms"]
        return stored | marks


class Snapshots(ResponseModel):
    snapshots: list[SnapshotSummary]
    """The snapshots are listed from the newest to the oldest."""


class SnapshotRequest(ResponseModel):
    id: str
    status: Literal["pending", "failed"]
    scope: Scope
    message: str


class EdgeChange(ResponseModel):
    source: str
    target: str
    before: float
    after: float


class Comparison(ResponseModel):
    before: SnapshotSummary
    after: SnapshotSummary
    early: StudyComparison | Missing
    lifetime: StudyComparison | Missing
    edges: list[EdgeChange] | Missing
    """Those whose weight moved by 0.3 or more, and by more than chance allows over so many edges."""
