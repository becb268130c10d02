"""The dashboard's page of A/B tests and versions."""

from collections.abc import Callable

from fastapi import APIRouter, Response

from service.queries.analytics import Baselines
from service.queries.game_state import GameStateCache


def add_comparison_page(router: APIRouter, states: GameStateCache, page: Callable[..., Response]) -> None:
    @router.get("/comparisons")
    def comparisons_page(baseline: Baselines) -> Response:
        return page("comparisons", comparisons=states.analytics.comparisons(baseline), baselines=baseline)
