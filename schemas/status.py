"""How the service is doing."""

from typing import Literal

from pydantic import Field

from schemas.feed import FeedGap, FeedShortfall
from schemas.model import ModelStatus
from schemas.responses import ResponseModel
from schemas.times import Time


class Counts(ResponseModel):
    """received = applied + duplicate + rejected."""

    received: int
    applied: int
    duplicate: int
    rejected: int


class GameSummary(ResponseModel):
    name: str
    description: str
    definition: str
    """The hash of all in the definition that shapes state."""
    churn_after: str
    currency: str | None = None
    """The currency that revenue is in, if `[value]` names one."""


class LeftOutMoney(ResponseModel):
    cause: Literal["no_rate", "unreadable", "sandbox", "invalid_receipt", "duplicate", "unmatched", "never_played"]
    amounts: int
    total: float | None
    """Their sum in `currency`, where they have one."""
    currency: str | None


class Uncounted(ResponseModel):
    """What is stored, and does not count as it was sent."""

    not_play: dict[str, int] = Field(default_factory=dict)
    """By name: the events that are not play."""
    money: list[LeftOutMoney] = Field(default_factory=list)
    mixed_currencies: list[str] = Field(default_factory=list)
    """The currencies of the amounts, commonest first, until the rebuild that stops them being added together."""
    assumed_currency: str | None = None
    """The currency that totals are in, if the amounts have several and `[value]` names none of them."""
    no_revenue: bool = False
    """The game has `[value]` and has been played, but no event matches it."""


class Status(ResponseModel):
    game: GameSummary
    counts: Counts
    rejected_by_reason: dict[str, int]
    missing_values: dict[str, int]
    """By property: values that a feature could not use as a number."""
    players: int
    sessions: int
    lag: int
    """Records in the log that have not been processed yet."""
    worker_running: bool
    clock: Time | None
    last_play: Time | None
    stale: bool
    model: ModelStatus
    unknown_fields: dict[str, int] = Field(default_factory=dict)
    """By name: top-level fields of events that were not read."""
    linked_guests: int = 0
    """Guest ids that have become aliases of accounts."""
    refused_links: int = 0
    """Pairs of ids that were sent together and stay apart, as for the second account on a shared device."""
    excluded_players: int = 0
    gaps: list[FeedGap] = Field(default_factory=list)
    """Oldest first."""
    shortfalls: list[FeedShortfall] = Field(default_factory=list)
    """Those that hold messages, or would without a release."""
    uncounted: Uncounted = Uncounted()
    notes: list[str] = Field(default_factory=list)
    """What looks wrong in the stored data, and what to do."""


class RiskBand(ResponseModel):
    min_risk: float
    """The band is a hundredth wide."""
    players: int
    expected_to_churn: float


class Hour(ResponseModel):
    time: Time
    events: int


class Overview(ResponseModel):
    """Players by state and by risk, as of the last ranking."""

    as_of: Time | None
    active: int
    joined: int
    """Active players whose first session was within `churn_after`, without those who installed before the history."""
    churned: int
    new: int
    """Those without a session yet, which only a game with session summaries has."""
    finished: int
    risk: list[RiskBand]
    segments: dict[str, dict[str, int]]
    """Active players with each of the commonest values."""
    events_by_hour: list[Hour]
    """By the time that they happened, for the latest hours with play."""
    value: float | None = None
    """The sum over active players. Null without `[value]`."""
    value_at_risk: float | None = None


class Rejection(ResponseModel):
    received: Time
    code: str
    message: str
    text: str
    """The start of the original."""


class Rejections(ResponseModel):
    rejections: list[Rejection]
    """The rejections are listed from the newest to the oldest."""
