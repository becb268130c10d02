"""What every answer and every part of a snapshot is made of."""

from pydantic import BaseModel, ConfigDict


class Part(BaseModel):
    """Immutable, and never holds NaN or infinity, which JSON cannot carry."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Missing(Part):
    """Stands in for a part that lacks data."""

    unavailable: str
    """What is missing, and what to change."""
