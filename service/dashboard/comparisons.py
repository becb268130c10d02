"""The dashboard's page of A/B tests and versions."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

from fastapi import APIRouter, Response

from consumers.models.experiments.arms import OTHER, natural_order
from schemas.comparisons import GroupComparisons
from schemas.parts import Missing
from service.queries.analytics import Baselines
from service.queries.game_state import GameStateCache


class BaselineMenu(NamedTuple):
    by: str
    options: dict[str, str]
    """The words for each value of the parameter `baseline`. The first value is empty, and leaves the choice to us."""
    chosen: str


def add_comparison_page(router: APIRouter, states: GameStateCache, page: Callable[..., Response]) -> None:
    @router.get("/comparisons")
    def comparisons_page(baseline: Baselines) -> Response:
        """Each A/B test and each succession of versions, with a menu for its baseline."""
        found = states.analytics.comparisons(baseline)
        menus = [] if isinstance(found, Missing) else _menus(found, baseline)
        return page("comparisons", comparisons=found, baselines=baseline, menus=menus)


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
