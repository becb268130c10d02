"""Answers about players and events. Those on the hot path are plain dictionaries, which cost nothing to build."""

from typing import Annotated, Literal, NotRequired

from pydantic import BaseModel, ConfigDict, Field
from typing_extensions import TypedDict

from schemas import limits
from schemas.events import STORED_ID_CHARACTERS
from schemas.horizon import ABOUT_HORIZON, Horizon
from schemas.network import NextActivation, Offsets, TypeOfPlayer
from schemas.responses import ResponseModel
from schemas.times import Time

State = Literal["active", "churned", "new", "finished"]


class Reason(TypedDict):
    code: Annotated[
        str,
        Field(
            description="`silence`, `history`, `session_size`, `activation`, `score`, `wins`, `exit`; more may follow."
        ),
    ]
    text: str
    effect: Annotated[float, Field(description="In log-odds. Above 0, it raises the risk.")]


class Risk(TypedDict):
    player_id: str
    state: State
    risk: Annotated[float | None, Field(description="The probability that the present silence lasts `horizon`.")]
    churn_after: str
    horizon: str
    as_of: Time
    stale: Annotated[bool, Field(description="The watermark has stopped, because the feed is silent.")]
    last_seen: Time
    sessions: int
    model_version: int | None
    reasons: list[Reason]
    value: Annotated[
        float | None,
        Field(description="Over the window of whole days that ends with that of `last_seen`. Null without `[value]`."),
    ]
    lifetime_value: float | None
    value_at_risk: Annotated[float | None, Field(description="`risk` times `value`.")]
    pay_probability: Annotated[
        float | None,
        Field(description="The probability of a purchase in the next 30 days. Null without `[value]` or enough data."),
    ]
    expected_value: Annotated[
        float | None, Field(description="The revenue that is expected from the player in the next 30 days.")
    ]
    value_unavailable: NotRequired[
        Annotated[str, Field(description="Why the last two are null in a game with `[value]`, and what is needed.")]
    ]
    unavailable: NotRequired[Annotated[str, Field(description="Why an active player has no risk yet.")]]
    young: NotRequired[Annotated[str, Field(description="Why this risk is rough, while the model has seen little.")]]


class RiskQuery(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    player_ids: list[Annotated[str, Field(max_length=STORED_ID_CHARACTERS)] | int] = Field(
        max_length=limits.PLAYERS_PER_QUERY, fail_fast=True, description="Answer for these players."
    )
    horizon: Horizon | None = Field(None, description=ABOUT_HORIZON)


class Risks(TypedDict):
    players: list[Risk]
    unknown: list[str]


class RiskPage(TypedDict):
    players: list[Risk]
    next_cursor: str | None
    as_of: Annotated[Time | None, Field(description="Of the ranking. Null until there is one.")]
    value_unavailable: NotRequired[
        Annotated[str, Field(description="The list was to be filtered or sorted by predictions that do not exist yet.")]
    ]


class RiskAhead(ResponseModel):
    time: Time
    risk: float


class PlayerDetails(ResponseModel):
    player_id: str
    state: State
    events: int
    sessions: int
    first_seen: Time
    last_seen: Time
    activations: dict[str, Time]
    """When each of those that are on first switched on."""
    features: dict[str, float | None]
    """Over the whole history. Null where the player has had no chance to show it."""
    segments: dict[str, str]
    expected_sessions: float | None
    """In the outcome window, from the features of the early sessions. For active players, as of the last ranking."""
    type: TypeOfPlayer | None
    offsets: Offsets | None
    next_activations: list[NextActivation]
    risk_ahead: list[RiskAhead]
    """The risk from the end of the last session until `churn_after`, if the silence lasts."""
    global_holdout: bool = False
    """They enter no campaign and no trigger."""
    pay_probability: float | None = None
    """The probability of a purchase in the next 30 days."""
    expected_value: float | None = None
    """The revenue that is expected from the player in the next 30 days."""


class Erased(ResponseModel):
    player_id: str
    message: str


class Refused(TypedDict):
    index: int
    code: str
    message: str


class Receipt(TypedDict):
    accepted: Annotated[int, Field(description="Events that are safe in the log. They are applied a moment later.")]
    rejected: list[Refused]


class ErrorDetails(ResponseModel):
    code: str
    message: str


class Error(ResponseModel):
    error: ErrorDetails
