"""The operator's answer to a shortfall in the feed."""

from fastapi import APIRouter

from consumers.messaging.holds import release, unreleased
from consumers.models.feed.report import report_shortfalls
from schemas.feed import FeedRelease
from service.queries.game_state import GameStateCache


def feed_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Triggers"])

    @router.post("/v1/feed/release")
    def release_messages() -> FeedRelease:
        """Accepts the present shortfalls as real, so that triggers send their messages again."""
        game_state = states.refresh()
        store, timeline = game_state.store, game_state.totals.timeline
        holding = unreleased(store, timeline)
        release(store, states.system.archive, holding, timeline.clock)
        return FeedRelease(released=report_shortfalls(holding, (), timeline.clock))

    return router
