"""Trials of rules as activations, and the rules that a search suggests. Weights are in log-odds per session."""

from typing import Any, Literal

from schemas.responses import ResponseModel
from schemas.times import Time


class Trial(ResponseModel):
    """What the network would say of a rule if it were added to the definition."""

    reach: float
    """The share of the players who have reached it."""
    reached: int
    players: int
    """The players that it was tried on. In a large game they are a sample."""
    weight: float | None
    """Its edge into `quit`. Below 0, players who have it quit less. It is null where too few sessions can tell."""
    low: float | None
    """With `high`, a 95% interval for `weight`."""
    high: float | None
    found: bool
    """All three weights have one sign, a size of at least 0.3, and an interval that leaves out 0."""
    weight_with_tenure: float | None
    """The weight among players who have played about as many sessions."""
    weight_with_size: float | None
    """The weight among those whose sessions have also been about as long. This is the one to go by."""
    marks: Literal["tenure", "size"] | None
    """Set if the rule is only a sign of having stayed, or of long sessions. It is then not `found`."""
    message: str
    name: str
    toml: str
    """The line to add under `[activations]`."""


class Suggestion(Trial):
    rule: dict[str, Any]
    """The rule as `POST /v1/activations/trial` takes it."""


class Suggestions(ResponseModel):
    activations: list[Suggestion]
    """The clearest first."""
    as_of: Time | None
    candidates: int
    """The rules that were screened."""
    players: int
    """The players in the search. Half of them screened the rules, and the other half confirmed the best."""
    message: str
