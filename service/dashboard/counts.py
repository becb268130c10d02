"""The dashboard's pages of counts for analysts."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response

from consumers.store.alarms import read_alarm_status, read_alarms
from consumers.store.ranking import read_ranking, value_at_risk
from schemas.problems import Problem
from service.dashboard.comparisons import add_comparison_page
from service.dashboard.studies import SnapshotReader
from service.queries.analytics import Segments, player_choice
from service.queries.game_state import GameStateCache

Days = Annotated[int, Query(ge=0, le=10_000, description="How many of the latest days the charts show; 0 for all.")]


def first_questions(states: GameStateCache, snapshots: SnapshotReader) -> dict[str, Any]:
    """Return what the overview opens with. Without the archive the page says why, and still shows risk and status."""
    store, analytics = states.latest.store, states.analytics
    live = {"alarms": read_alarms(store), "value": value_at_risk(store)}
    try:
        return live | {
            "uncounted": None,
            "activity": analytics.activity(),
            "cohorts": analytics.cohorts(),
            "funnel": analytics.funnel(),
            "comparisons": analytics.comparisons(),
            "snapshot": snapshots.find(),
        }
    except Problem as problem:
        return live | {"uncounted": str(problem), "snapshot": None}


def add_count_pages(router: APIRouter, states: GameStateCache, page: Callable[..., Response]) -> None:
    def segments(chosen: list[str]) -> dict[str, Any]:
        ranking = read_ranking(states.latest.store)
        return {"segments": ranking.segments if ranking else {}, "chosen": chosen}

    @router.get("/activity")
    def activity_page(segment: Segments, days: Days = 90) -> Response:
        activity = states.analytics.activity(player_choice(segment))
        return page("activity", activity=activity, days=days, **segments(segment))

    @router.get("/cohorts")
    def cohorts_page(segment: Segments, by: Literal["day", "week"] = "day", days: Days = 90) -> Response:
        choice = player_choice(segment)
        daily, shown = states.analytics.cohorts(choice), states.analytics.cohorts(choice, by)
        return page("cohorts", daily=daily, shown=shown, days=days, **segments(segment))

    @router.get("/progress")
    def progress_page(segment: Segments) -> Response:
        return page("progress", funnel=states.analytics.funnel(player_choice(segment)), **segments(segment))

    @router.get("/alarms")
    def alarms_page() -> Response:
        return page("alarms", alarms=read_alarm_status(states.latest.store))

    add_comparison_page(router, states, page)
