"""Which players a list, a campaign or a snapshot is about."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from schemas.game import Game
from schemas.problems import BadInput

Segment = Annotated[str, Field(pattern=r"^[^:]+:.+$", max_length=400, examples=["platform:ios"])]
Probability = Annotated[float, Field(ge=0, le=1, allow_inf_nan=False)]


class Filters(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    min_risk: Probability | None = None
    max_risk: Probability | None = None
    min_sessions: Annotated[int, Field(ge=0, le=2**31)] | None = None
    segment: Segment | None = None


def find_segment(game: Game, segment: str) -> tuple[int, str]:
    """The place of the segment in the definition, and the wanted value. Raises BadInput."""
    name, _, value = segment.partition(":")
    if name not in game.segments or not value:
        raise BadInput(
            f"segment: write NAME:VALUE, where NAME is one of the definition's segments "
            f"({', '.join(game.segments) or 'it has none'})."
        )
    return game.segments.index(name), value
