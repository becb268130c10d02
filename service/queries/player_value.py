"""What all present players are expected to spend in the next 30 days, with the track record of such predictions."""

import numpy as np

from consumers.models.arrays import Bools
from consumers.store.models import read_trainer_state
from consumers.store.namespace import Store
from consumers.store.ranking import read_ranking, select
from schemas.filters import Filters
from schemas.player_value import PlayerValue, SpendingGroup, SpendingOutlook
from schemas.responses import Missing
from schemas.times import format_time
from service.queries.game_state import GameState


def player_value(game_state: GameState) -> PlayerValue | None:
    """Return None for a game without `[value]`."""
    store, game = game_state.store, game_state.store.game
    if game.value is None:
        return None
    state = read_trainer_state(store).spending
    needs = Missing(unavailable=state.needs())
    return PlayerValue(
        currency=game.value.currency,
        outlook=_outlook(store) if state.served else needs,
        track_record=state.track_record(),
        model=state.served.parameters(list(game.activations)) if state.served else needs,
    )


def _outlook(store: Store) -> SpendingOutlook | Missing:
    ranking = read_ranking(store)
    if not (ranking and ranking.model and ranking.model.spending):
        return Missing(unavailable="No worker has ranked the players with these predictions yet.")
    active, churned = (select(store, ranking, Filters(state=each), "expected_value") for each in ("active", "churned"))
    chances, values, purchase_days = (
        np.append(active.column(name), churned.column(name))
        for name in ("pay_probability", "expected_value", "purchase_days")
    )
    known = ~np.isnan(chances)

    def group(members: Bools) -> SpendingGroup:
        return SpendingGroup(
            players=int(members.sum()),
            expected_payers=round(chances[members].sum(), 1),
            expected_value=round(values[members].sum(), 2),
        )

    return SpendingOutlook(
        as_of=format_time(ranking.as_of),
        everyone=group(known),
        never_paid=group(known & (purchase_days == 0)),
        churned=group(known & (np.arange(len(known)) >= len(active))),
    )
