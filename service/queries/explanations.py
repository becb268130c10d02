"""The parameters of an explanation, and the alarms with their causes."""

from typing import Annotated, Literal

from fastapi import Query

from consumers.history.alarms import check_feed, explain_alarms
from consumers.history.choice import PlayerChoice
from consumers.history.explain import explain
from consumers.store.alarms import read_alarm_status
from consumers.store.totals import read_totals
from schemas import limits
from schemas.errors import OnemoreError
from schemas.explanation import ExplainedAlarm, ExplainedAlarms, Explanation
from schemas.times import HOUR
from service.queries.game_state import GameStateCache

Measure = Annotated[
    Literal["d1", "d7", "conversion", "value", "revenue"],
    Query(
        description="What to explain: the share of new players who return on day 1 or on day 7, the share who pay, or "
        "their revenue per player, which is `value` or `revenue`."
    ),
]
FirstDays = Annotated[
    int | None,
    Query(
        ge=1,
        le=limits.VALUE_DAYS,
        description="For conversion and revenue, how many of each player's first days count. The default is 7, or "
        "fewer if the period is too recent for that.",
    ),
]


def explain_change(states: GameStateCache, choice: PlayerChoice, measure: Measure, days: int | None) -> Explanation:
    return states.analytics.ask(explain, choice, "value" if measure == "revenue" else measure, days)


class AlarmReader:
    """Reads the alarms. They are polled often and judged once a day, so their causes are kept for up to an hour."""

    def __init__(self, states: GameStateCache) -> None:
        self._states = states
        self._kept: tuple[object, list[ExplainedAlarm]] = None, []

    def read(self) -> ExplainedAlarms:
        """Return the alarms with their causes.

        Without the archive, an open alarm is still given, and says why it has no causes.
        """
        store = self._states.latest.store
        status, timeline = read_alarm_status(store), read_totals(store).archived_timeline(store.game)
        alarms = check_feed(status.alarms, timeline, store.game)
        version, (kept_version, kept) = (store, alarms, timeline.clock // HOUR), self._kept
        if version == kept_version:
            alarms = kept
        elif not all(alarm.ended for alarm in alarms):
            try:
                alarms = self._states.analytics.ask(explain_alarms, tuple(status.alarms))
                self._kept = version, alarms
            except OnemoreError as problem:
                why = {"why": f"Its causes cannot be looked up now. {problem}"}
                alarms = [alarm if alarm.ended else alarm.model_copy(update=why) for alarm in alarms]
        return ExplainedAlarms(alarms=alarms, judged_until=status.judged_until, needs=status.needs)
