"""The dashboard's pages of counts for analysts."""

from collections.abc import Callable, Iterable
from datetime import date
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from consumers.history.choice import PlayerChoice
from consumers.history.counts import read_activity, read_cohorts
from consumers.models.analytics.calendar import as_date
from consumers.players.days import day_of
from consumers.runtime.wall_clock import now
from consumers.store.alarms import read_alarms
from consumers.store.ranking import value_at_risk
from schemas.analytics import Counted
from schemas.parts import Missing
from schemas.problems import Problem
from schemas.times import parse_time
from service.dashboard.comparisons import add_comparison_page
from service.dashboard.explanations import add_explanation_pages
from service.dashboard.funnels import add_funnel_page
from service.dashboard.paging import page_of, usual_periods
from service.dashboard.studies import SnapshotReader
from service.dashboard.troubles import TroubleReader
from service.queries.game_state import GameStateCache
from service.queries.questions import ActivityBy, Choice, CohortsBy, Day

Days = Annotated[
    int, Query(ge=0, le=10_000, description="Without a period, how many of the latest days the charts show; 0 for all.")
]
Latest = Annotated[Day | None, Query(description="The newest date on this page of the table.")]
_DATES, _SPLIT_DATES = 45, 14
"""The dates on one page of a table."""


def first_questions(states: GameStateCache, snapshots: SnapshotReader, troubles: TroubleReader) -> dict[str, Any]:
    """Return what the overview opens with. Without the archive the page says why, and still shows risk and status."""
    store, analytics = states.latest.store, states.analytics
    live = {"alarms": read_alarms(store), "value": value_at_risk(store)}
    try:
        return live | {
            "uncounted": None,
            "activity": analytics.activity(),
            "cohorts": analytics.cohorts(),
            "snapshot": snapshots.find(),
            "checked": troubles.read(),
        }
    except Problem as problem:
        return live | {"uncounted": str(problem), "snapshot": None}


def add_count_pages(router: APIRouter, states: GameStateCache, page: Callable[..., Response]) -> None:
    def filter_fields(choice: PlayerChoice, table: Counted | Missing) -> dict[str, Any]:
        as_of = None if isinstance(table, Missing) else table.as_of
        today = as_date(day_of(parse_time(as_of) if as_of else now(), states.latest.store.game.timezone))
        return {"choice": choice, "known": states.analytics.known_names(), "periods": usual_periods(today)}

    def paged(choice: PlayerChoice, dates: Iterable[date], latest: date | None, days: int) -> dict[str, Any]:
        return {
            "page": page_of(dates, latest, _SPLIT_DATES if choice.split else _DATES),
            "days": 0 if choice.since or choice.until else days,
        }

    @router.get("/activity")
    def activity_page(choice: Choice, by: ActivityBy = "day", latest: Latest = None, days: Days = 90) -> Response:
        tables = states.analytics.ask(read_activity, choice)
        daily, shown = tables["day"], tables[by]
        dates = paged(choice, (row.day for row in shown.days), latest, days)
        return page("activity", daily=daily, shown=shown, **dates, **filter_fields(choice, daily))

    @router.get("/cohorts")
    def cohorts_page(choice: Choice, by: CohortsBy = "day", latest: Latest = None, days: Days = 90) -> Response:
        tables = states.analytics.ask(read_cohorts, choice)
        daily, shown = tables["day"], tables[by]
        dates = paged(choice, (row.cohort for row in shown.cohorts), latest, days)
        return page("cohorts", daily=daily, shown=shown, **dates, **filter_fields(choice, daily))

    @router.get("/progress")
    def progress_page(choice: Choice) -> Response:
        funnel = states.analytics.funnel(choice)
        return page("progress", funnel=funnel, **filter_fields(choice, funnel))

    add_explanation_pages(router, states, page)
    add_funnel_page(router, states, page)
    add_comparison_page(router, states, page)
