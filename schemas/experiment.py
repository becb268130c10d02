"""The table `[experiments.NAME]` of game.toml: how an A/B test was planned."""

from datetime import date
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from schemas import limits
from schemas.table import Table, Text
from schemas.times import DAY, Span

RETENTION_MEASURES = {"d1": 1, "d7": 7, "d30": 30}
MONEY_MEASURES = ("value", "conversion")
BUILT_IN_MEASURES = (*RETENTION_MEASURES, *MONEY_MEASURES, "sessions")


def activation_measure(name: str) -> str:
    """Return the name under which an activation is a measure. It is its own, unless a built-in measure has that."""
    return f"activation:{name}" if name in BUILT_IN_MEASURES else name


def _as_label(written: object) -> object:
    """Turn a number or a truth value into text. Arms are compared as text, so `control = 0` means the arm "0"."""
    return str(written).lower() if isinstance(written, bool | int) else written


Weight = Annotated[float, Field(ge=1e-6, le=1e9, allow_inf_nan=False)]


class ExperimentPlan(Table):
    """How the test of one property was planned. Every key is optional, and changing one needs no rebuild."""

    control: Annotated[Text, BeforeValidator(_as_label)] | None = None
    """The arm that the others are compared with."""
    weights: dict[Text, Weight] = Field(default_factory=dict, max_length=limits.COMPARED_VALUES)
    """The intended size of each arm, in any unit, such as `{ A = 90, B = 10 }`. The split is checked against it."""
    starts: date | None = None
    """The day on which the test began. A player who had an arm earlier, or with no time, is measured from this day."""
    ends: date | None = None
    """The last day of exposure, fixed in advance. Later players are left out, and each measure gets a final result."""
    primary: Text | None = None
    """The measure that the test is about, such as `conversion`. It gets most of the 5% chance of a false verdict."""
    window: Span | None = None
    """The whole days over which value, conversion, sessions and activations are measured.

    By default it is `value.window` for value and conversion, and 7 days for the others.
    """

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(self.weights) == 1:
            raise ValueError("weights needs every arm of the test, so at least two")
        if self.weights and self.control and self.control not in self.weights:
            raise ValueError(f"the control {self.control!r} is not among the weights ({', '.join(self.weights)})")
        if self.starts and self.ends and self.starts > self.ends:
            raise ValueError("starts is after ends, so nobody could be exposed")
        if self.window is not None and (self.window % DAY or not DAY <= self.window <= limits.VALUE_DAYS * DAY):
            raise ValueError(f"window must be a whole number of days, from 1d to {limits.VALUE_DAYS}d")
        return self
