"""How long a silence a risk is about."""

from typing import Annotated

from pydantic import Field

from schemas.errors import BadInput
from schemas.game import Game
from schemas.times import DAY, Span, format_span, parse_span

LONGEST_HORIZON = 45 * DAY
ABOUT_HORIZON = "Risk is the probability that the present silence lasts this long. The default is `churn_after`."

Horizon = Annotated[Span, Field(description=ABOUT_HORIZON)]


def check_horizon(game: Game, horizon: int | None) -> int:
    """Return the horizon to score for. Raises BadInput if it is out of range."""
    longest = max(LONGEST_HORIZON, game.churn_after)
    if horizon is not None and not 0 < horizon <= longest:
        raise BadInput(
            f"horizon: give a span above 0 and up to {format_span(longest)}. The model does not follow longer silences."
        )
    return horizon or game.churn_after


def read_horizon(game: Game, text: str) -> int:
    """Parse a horizon such as `3d`. Raises BadInput if it is malformed or out of range."""
    try:
        horizon = parse_span(text)
    except ValueError as error:
        raise BadInput(f"horizon: {error}.") from None
    return check_horizon(game, horizon)
