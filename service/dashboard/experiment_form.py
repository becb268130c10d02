"""The settings that the forms of a new campaign and a new trigger share."""

import re
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from schemas import limits
from schemas.campaign import CampaignPlan, CampaignPreview, Variants
from schemas.times import DAY, SECOND, Span
from schemas.trigger import TriggerPreview, TriggerRules
from service.dashboard.listing import ListForm
from service.queries.game_state import GameState

_VARIANT = re.compile(r"([A-Za-z0-9][A-Za-z0-9._-]{0,63})(?:\s*[:=]\s*([0-9]{1,9}(?:\.[0-9]+)?)%?)?")
_VARIANTS: TypeAdapter[dict[str, float] | None] = TypeAdapter(Variants)


class ExperimentForm(ListForm):
    window: Annotated[Span, Field(ge=SECOND)] = Field(default_factory=lambda: 7 * DAY)
    variants: Annotated[str, Field(max_length=1000)] = ""

    def contradiction(self, game_state: GameState) -> str | None:
        try:
            read_variants(self.variants)
        except ValueError as error:
            return str(error)
        return super().contradiction(game_state)


def read_variants(typed: str) -> dict[str, float] | None:
    """Read `gems, discount` or `gems: 3, discount: 1`. Raises ValueError with a sentence for the page."""
    parts = [part.strip() for part in typed.split(",") if part.strip()]
    if not parts:
        return None
    weights: dict[str, str | None] = {}
    for part in parts:
        if not (found := _VARIANT.fullmatch(part)):
            raise ValueError(
                f"“{part}” is not a variant. Write names of letters, digits, dots, dashes and underscores with commas "
                "between them, such as “gems, discount”, or with weights, such as “gems: 3, discount: 1”."
            )
        if found[1] in weights:
            raise ValueError(f"The variant {found[1]} is named twice. Name each offer once.")
        weights[found[1]] = found[2]
    if not 2 <= len(weights) <= limits.VARIANTS:
        raise ValueError(f"Name from 2 to {limits.VARIANTS} variants, or leave the field empty for a single offer.")
    if len({weight is None for weight in weights.values()}) > 1:
        raise ValueError("Only some of the variants have a weight. Give one to each, or to none for equal shares.")
    try:
        return _VARIANTS.validate_python({name: float(weight or 1) for name, weight in weights.items()})
    except ValidationError as error:
        reason = error.errors()[0]["msg"].removeprefix("Value error, ").replace("Input", "a weight")
        raise ValueError(f"These variants cannot be used: {reason}.") from None


def confirmed(plan: CampaignPlan | TriggerRules, preview: CampaignPreview | TriggerPreview) -> dict[str, Any]:
    """Return the request that starts exactly what was previewed. The page adds only a name and a destination."""
    return plan.model_dump(mode="json", exclude_none=True) | {"confirmation": preview.confirmation}
