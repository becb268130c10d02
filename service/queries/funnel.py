"""Reads the parameters of an ordered funnel, for its route and its page."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Query

from consumers.history.choice import PlayerChoice
from consumers.history.funnels import read_funnel
from schemas.errors import BadInput
from schemas.funnel import EventFunnel, parse_step
from schemas.times import parse_span
from service.queries.analytics import Analytics

ABOUT_STEPS = (
    "An event's name, once for each step and in order. Conditions on its properties may follow it, as in "
    "`attempt[level=3][solved=true]`."
)
Within = Annotated[
    str | None,
    Query(
        max_length=40,
        description="The most time from the first step to the last, such as `1d` or `30m`. The default is no limit.",
    ),
]


def ask_funnel(analytics: Analytics, choice: PlayerChoice, steps: Sequence[str], within: str | None) -> EventFunnel:
    try:
        span = None if within is None else parse_span(within)
    except ValueError as error:
        raise BadInput(f"within: {error}.") from None
    if span == 0:
        raise BadInput("within: it must be longer than zero. Leave it out for no limit.")
    if len(steps) < 2:
        raise BadInput("step: a funnel needs two steps or more, as in step=game_opened&step=purchase.")
    return analytics.ask(read_funnel, choice, tuple(map(parse_step, steps)), span)
