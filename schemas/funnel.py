"""An ordered funnel over any events: its steps as they are asked for, and its answer."""

import re
from typing import NamedTuple

from schemas.analytics import Filtered
from schemas.errors import BadInput
from schemas.responses import ResponseModel

_CONDITION = re.compile(r"\s*\[([^\[\]=]+)=([^\[\]]+)\]\Z")


class Step(NamedTuple):
    """An event's name, and the values that its properties must have."""

    name: str
    where: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return self.name + "".join(f"[{key}={value}]" for key, value in self.where)

    def may_overlap(self, other: "Step") -> bool:
        """Say whether one event could match both steps."""
        values = dict(other.where)
        return self.name == other.name and all(values.get(key, value) == value for key, value in self.where)


def parse_step(text: str) -> Step:
    """Read a step such as `purchase` or `attempt[level=3][solved=true]`. Raises BadInput for any test but `=`."""
    where = set()
    while (condition := _CONDITION.search(text)) and condition.start():
        if condition[1].rstrip().endswith(("<", ">", "!")):
            raise BadInput(f"step: {condition[0].strip()} is not supported. A condition can only test with `=`.")
        where.add((condition[1].strip(), condition[2].strip()))
        text = text[: condition.start()]
    return Step(text, tuple(sorted(where)))


class EventFunnelStep(ResponseModel):
    step: str
    players: int
    """Those who did this step after all the earlier ones, in order."""
    conversion: float | None
    """As a share of the first step's players. It is null if the first step has none."""
    median_seconds: float | None
    """From the step before, among this step's players. It is null for the first step."""
    step_conversion: float | None
    """As a share of the players of the step before."""
    median_seconds_from_start: float | None
    open: int
    """Those who have come this far and no further, and who still have time to go on. It is 0 without `within`."""
    split: str | None = None


class EventFunnel(Filtered):
    within: str | None
    """The most time from the first step to the last, or null for no limit."""
    steps: list[EventFunnelStep]
    notes: list[str]
    """A sentence for each step that no event in the whole archive matches, which is usually a mistake in its name, and
    one if a gap in the feed or an upgrade may have hidden steps."""
