"""The part of the Network page that tries an activation, and suggests some."""

from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import BaseModel, Field

from consumers.history.names import event_names
from consumers.players.values import number, spelled
from schemas import limits
from schemas.errors import OnemoreError
from schemas.game import Activation
from service.queries.activations import suggest_rules, try_rule
from service.queries.game_state import GameStateCache

_Text = Annotated[str, Field(max_length=400)]


class NetworkQuery(BaseModel):
    """The address of the Network page."""

    snapshot: str | None = None
    event: _Text = ""
    property: _Text = ""
    test: Literal["is", "not", "at_least", "at_most"] = "is"
    value: _Text = ""
    times: Annotated[int, Field(ge=1, le=limits.ACTIVATION_TIMES)] | None = None
    suggest: bool = False

    def rule(self) -> Activation | None:
        """Return the rule that the form describes, if any. Raises OnemoreError for a condition that is not whole."""
        if not (self.event or self.property or self.value or self.times):
            return None
        if bool(self.property) != bool(self.value):
            raise OnemoreError("A condition needs both a property and a value. Fill in both, or neither.")
        where: dict[str, Any] = {}
        if self.property:
            value = {"true": True, "false": False}.get(self.value.lower(), spelled(self.value))
            if self.test in ("at_least", "at_most") and (value := number(self.value)) is None:
                raise OnemoreError(f"The test “is {self.test.replace('_', ' ')}” needs a number as its value.")
            where[self.property] = value if self.test == "is" else {self.test: value}
        return Activation.model_validate({"event": self.event or (), "where": where, "times": self.times or 1})


NetworkAddress = Annotated[NetworkQuery, Query()]


def trial_section(states: GameStateCache, query: NetworkQuery) -> dict[str, Any]:
    """Return what the section shows. A trial that fails says why, and leaves the rest of the page as it is."""
    shown: dict[str, Any] = {"query": query, "trial": None, "suggestions": None, "refusal": None, "event_names": []}
    try:
        shown["event_names"] = states.analytics.ask(event_names)
        if rule := query.rule():
            shown["trial"] = try_rule(states, rule)
        if query.suggest:
            shown["suggestions"] = suggest_rules(states)
    except OnemoreError as problem:
        shown["refusal"] = str(problem)
    return shown | {"known": states.analytics.known_names()}
