"""The base class of every answer and of every part of a snapshot."""

from pydantic import BaseModel, ConfigDict


class ResponseModel(BaseModel):
    """A response is immutable, and never holds NaN or infinity, which JSON cannot carry."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Missing(ResponseModel):
    """Stands in for a part that lacks data."""

    unavailable: str
    """What is missing, and what to change."""
