"""The pages that each put one question to the archive: Why it changed, Alarms, Funnels, Comparisons and Revenue."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Query, Response

from consumers.history.names import event_names
from consumers.models.experiments.arms import OTHER, natural_order
from schemas import limits
from schemas.comparisons import GroupComparisons
from schemas.errors import TooCostly
from schemas.limits import COHORT_DAYS
from schemas.responses import Missing
from service.queries import revenue
from service.queries.analytics import Baselines
from service.queries.explanations import AlarmReader, FirstDays, Measure, explain_change
from service.queries.funnel import ABOUT_STEPS, Within, ask_funnel
from service.queries.game_state import GameStateCache
from service.queries.player_value import player_value
from service.queries.questions import Choice, Name

Age = Annotated[
    int | None,
    Query(ge=1, le=COHORT_DAYS, description="The age that value is projected to. The default is 90 days, if in reach."),
]
Steps = Annotated[list[Name], Query(default_factory=list, max_length=limits.FUNNEL_STEPS, description=ABOUT_STEPS)]
_FEWEST_FIELDS = 4


class BaselineMenu(NamedTuple):
    by: str
    options: dict[str, str]
    """The words for each value of the parameter `baseline`. The first value is empty, and leaves the choice to us."""
    chosen: str


def add_question_pages(router: APIRouter, states: GameStateCache, page: Callable[..., Response]) -> None:
    alarm_reader = AlarmReader(states)

    @router.get("/why")
    def why_page(choice: Choice, measure: Measure = "d1", days: FirstDays = None) -> Response:
        days = None if measure in ("d1", "d7") else days  # The form still sends it when the measure is changed.
        found = explain_change(states, choice, measure, days)
        return page("why", found=found, choice=choice, days=days, known=states.analytics.known_names())

    @router.get("/alarms")
    def alarms_page() -> Response:
        return page("alarms", alarms=alarm_reader.read())

    @router.get("/funnels")
    def funnels_page(step: Steps, choice: Choice, within: Within = None) -> Response:
        analytics, funnel, refusal = states.analytics, None, None
        choice.check(states.latest.store.game)
        try:
            funnel = ask_funnel(analytics, choice, step, within) if len(step) > 1 else None
        except TooCostly as error:
            refusal = str(error)
        return page(
            "funnels",
            funnel=funnel,
            refusal=refusal,
            steps=step,
            fields=min(max(len(step) + 1, _FEWEST_FIELDS), limits.FUNNEL_STEPS),
            within=within,
            events=analytics.ask(event_names),
            choice=choice,
            known=analytics.known_names(),
        )

    @router.get("/comparisons")
    def comparisons_page(baseline: Baselines) -> Response:
        """Each A/B test and each succession of versions, with a menu for its baseline."""
        found = states.analytics.comparisons(baseline)
        menus = [] if isinstance(found, Missing) else _menus(found, baseline)
        return page("comparisons", comparisons=found, baselines=baseline, menus=menus)

    @router.get("/revenue")
    def revenue_page(choice: Choice, days: Age = None, by: revenue.CohortLength = "week") -> Response:
        found = revenue.overview(states, choice, days, by)
        predicted, known = player_value(states.latest), states.analytics.known_names()
        return page("revenue", found=found, predicted=predicted, choice=choice, days=days, by=by, known=known)


def _menus(found: GroupComparisons, asked: Sequence[str]) -> list[BaselineMenu]:
    """Return a menu for each property that has several groups. It always names the baseline that the figures use."""
    menus = []
    for by, groups in groupby(found.groups, lambda group: group.by):
        baseline, *others = (group.value for group in groups)
        if not others:
            continue
        is_asked = baseline in asked or f"{by}:{baseline}" in asked
        values = sorted([baseline, *(value for value in others if value != OTHER)], key=natural_order)
        options = {"": "Default" if is_asked else f"{baseline} (default)"} | {f"{by}:{each}": each for each in values}
        menus.append(BaselineMenu(by, options, f"{by}:{baseline}" if is_asked else ""))
    return menus
