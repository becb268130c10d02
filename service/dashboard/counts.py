"""The dashboard's pages of activity, cohorts and progress, and the counts that its overview opens with."""

from collections.abc import Callable, Iterable
from datetime import date, timedelta
from typing import Annotated, Any, NamedTuple

from fastapi import APIRouter, Query, Response

from consumers.history.choice import PlayerChoice
from consumers.history.counts import read_activity, read_cohorts
from consumers.models.analytics.calendar import as_date
from consumers.players.days import day_of
from consumers.runtime.wall_clock import now
from consumers.store.alarms import read_alarms
from consumers.store.ranking import value_at_risk
from schemas.analytics import Counted
from schemas.errors import OnemoreError
from schemas.responses import Missing
from schemas.times import parse_time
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


class DatePage(NamedTuple):
    """The dates of one page, which is named by its latest date so that it stays the same as days are added."""

    dates: list[date]
    """The dates that this page shows, from the newest to the oldest."""
    total: int
    newer: date | None
    older: date | None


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
    except OnemoreError as problem:
        return live | {"uncounted": str(problem), "snapshot": None}


def add_count_pages(router: APIRouter, states: GameStateCache, page: Callable[..., Response]) -> None:
    def filter_fields(choice: PlayerChoice, table: Counted | Missing) -> dict[str, Any]:
        as_of = None if isinstance(table, Missing) else table.as_of
        today = as_date(day_of(parse_time(as_of) if as_of else now(), states.latest.store.game.timezone))
        return {"choice": choice, "known": states.analytics.known_names(), "periods": _usual_periods(today)}

    def paged(choice: PlayerChoice, dates: Iterable[date], latest: date | None, days: int) -> dict[str, Any]:
        return {
            "page": _page_of(dates, latest, _SPLIT_DATES if choice.split else _DATES),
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


def _page_of(dates: Iterable[date], latest: date | None, size: int) -> DatePage:
    """Return the page that begins at `latest`, or else at the newest date. One before all dates gives the oldest."""
    every = sorted(set(dates), reverse=True)
    start = min(sum(day > latest for day in every), max(len(every) - 1, 0)) if latest else 0
    newer = every[max(start - size, 0)] if start else None
    older = every[start + size] if start + size < len(every) else None
    return DatePage(every[start : start + size], len(every), newer, older)


def _usual_periods(today: date) -> dict[str, tuple[date | None, date | None]]:
    """Return the first and last day of each period that a page links to."""
    month = today.replace(day=1)
    end_of_last_month = month - timedelta(1)
    return {
        "All time": (None, None),
        "Last 30 days": (today - timedelta(29), None),
        "Last 90 days": (today - timedelta(89), None),
        f"{month:%B}": (month, None),
        f"{end_of_last_month:%B}": (end_of_last_month.replace(day=1), end_of_last_month),
    }
