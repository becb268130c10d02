"""The dashboard's pages on what went wrong and why: Why it changed, and Alarms."""

from collections.abc import Callable

from fastapi import APIRouter, Response

from service.queries.explanations import AlarmReader, FirstDays, Measure, explain_change
from service.queries.game_state import GameStateCache
from service.queries.questions import Choice


def add_explanation_pages(router: APIRouter, states: GameStateCache, page: Callable[..., Response]) -> None:
    alarm_reader = AlarmReader(states)

    @router.get("/why")
    def why_page(choice: Choice, measure: Measure = "d1", days: FirstDays = None) -> Response:
        days = None if measure in ("d1", "d7") else days  # The form still sends it when the measure is changed.
        found = explain_change(states, choice, measure, days)
        return page("why", found=found, choice=choice, days=days, known=states.analytics.known_names())

    @router.get("/alarms")
    def alarms_page() -> Response:
        return page("alarms", alarms=alarm_reader.read())
