"""Lists of players: a selection from a ranking, as answers and in pages."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Annotated

import numpy as np
from pydantic import Field

from consumers.models.ranking import RankedRows, clocks, forecasts_of, keys_of, model_inputs, why_no_forecast
from consumers.models.selection import CHUNK, Selection
from consumers.store.players import read_players
from consumers.store.ranking import Ranking, keep_ranking, read_ranking, select
from schemas.answers import Risk
from schemas.filters import Filters, ListedState, Sort, check_filters
from schemas.horizon import check_horizon
from service.queries.game_state import GameState

Cursor = Annotated[str, Field(pattern=r"^[0-9a-f]{12}-[0-9]{1,10}$")]
"""The id of a ranking, and a place among those of its players who pass the filters."""


@dataclass(frozen=True)
class PlayerList:
    game_state: GameState
    ranking: Ranking
    selection: Selection
    state: ListedState
    horizon: int
    start: int
    value_unavailable: str | None = None
    """What is needed, if the list was to be filtered or sorted by predictions that do not exist yet."""

    def page(self, size: int) -> tuple[list[Risk], str | None]:
        """Return a page of players, and the cursor of the next page if there is one."""
        found = self._numbered(min(size + 1, CHUNK))
        players, following = [answer for _, answer in islice(found, size)], next(found, None)
        if following:
            keep_ranking(self.game_state.store, self.ranking)
        return players, following and f"{self.ranking.id}-{following[0]}"

    def __iter__(self) -> Iterator[Risk]:
        return (answer for _, answer in self._numbered(CHUNK))

    def _numbered(self, step: int) -> Iterator[tuple[int, Risk]]:
        """Yield each player's place and answer.

        Players are read, and reasons worked out, only about as far as they are wanted.
        """
        for at in range(self.start, len(self.selection), step):
            for place, answer in enumerate(self._answers(self.selection.rows(at, at + step)), at):
                if answer:
                    yield place, answer

    def _answers(self, rows: RankedRows) -> Iterator[Risk | None]:
        """Yield each row's answer as of the ranking, or None for a player who has been erased since."""
        ranking, scorer = self.ranking, self.game_state.scorer
        players = read_players(self.game_state.store, keys_of(rows))
        columns = rows[["last_seen", "erased", "value", "lifetime_value", "risk"]].tolist()
        inputs_of, times = model_inputs(rows, ranking.timeline), clocks(rows, ranking.timeline).tolist()
        forecasts = np.transpose(forecasts_of(rows, ranking.model, ranking.timeline)).tolist()
        for player, inputs, as_of, cells, forecast in zip(players, inputs_of, times, columns, forecasts, strict=True):
            last_seen, erased, value, lifetime_value, risk = cells
            if player is None or player.erased != erased:
                yield None
                continue
            answer = scorer.answer(player.id, self.state, as_of, last_seen, inputs[0])
            answer["stale"] |= ranking.timeline.clock_of(player) < ranking.timeline.clock
            scorer.score(answer, ranking.model, *inputs, self.horizon)
            if ranking.model:
                answer["risk"] = risk  # To the last digit, as it was filtered and sorted.
            scorer.price(answer, value, lifetime_value)
            scorer.predict(answer, ranking.model, None if math.isnan(forecast[0]) else forecast)
            yield answer


def list_players(
    game_state: GameState, filters: Filters, sort: Sort = "risk", cursor: str | None = None
) -> PlayerList | None:
    """Return the list, or None if there is no ranking yet or the cursor's is no longer kept. Raises BadInput."""
    store = game_state.store
    check_filters(store.game, filters, sort)
    name, _, start = (cursor or "").partition("-")
    if (ranking := read_ranking(store, name)) is None:
        return None
    horizon = check_horizon(store.game, filters.horizon)
    selection, unavailable = select(store, ranking, filters, sort), why_no_forecast(ranking.model, filters, sort)
    return PlayerList(game_state, ranking, selection, filters.state, horizon, int(start or 0), unavailable)
