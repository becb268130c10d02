"""Every player, as `onemore export` and `/v1/export/players` give them."""

from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from schemas.answers import State
from schemas.times import Time


class ExportedPlayer(TypedDict):
    player_id: str
    state: State
    risk: float | None
    value: float | None
    lifetime_value: float | None
    value_at_risk: float | None
    pay_probability: Annotated[float | None, Field(description="The probability of a purchase in the next 30 days.")]
    expected_value: Annotated[float | None, Field(description="The revenue that is expected in the next 30 days.")]
    sessions: int
    events: int
    first_seen: Time
    last_seen: Time
    as_of: Time
    stale: bool
    young: Annotated[bool, Field(description="The risk came from a young model, and may be far off.")]
    segments: dict[str, str | None]
    activations: Annotated[dict[str, Time | None], Field(description="When each first switched on.")]
    features: Annotated[dict[str, float | None], Field(description="Over the whole history.")]


class PlayerExport(TypedDict):
    players: list[ExportedPlayer]
