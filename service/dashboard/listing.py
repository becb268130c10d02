"""One page of the list, with totals for all of it."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from consumers.players.values import labels_meant_by
from consumers.store.ranking import Ranking, keep_ranking
from schemas.answers import Risk
from schemas.errors import BadInput
from schemas.filters import Choices, Filters, ListedState, Segments, SessionCount, Sort, each_of, refuse_contradictions
from schemas.horizon import Horizon
from service.queries.game_state import GameState
from service.queries.lists import Cursor, list_players

PAGE = 25

Percent = Annotated[int, Field(ge=0, le=100)]


class ListForm(BaseModel):
    """The list's filters, as a person types them."""

    state: ListedState = "active"
    min_percent: Percent = 50
    max_percent: Percent = 100
    horizon: Horizon | None = None
    min_sessions: SessionCount | None = None
    max_sessions: SessionCount | None = None
    min_value: FiniteFloat | None = None
    min_lifetime_value: FiniteFloat | None = None
    min_expected_value: FiniteFloat | None = None
    min_pay_percent: Annotated[float, Field(ge=0, le=100)] | None = None
    segment: Segments = None
    activated: Choices = None
    not_activated: Choices = None
    sort: Sort = "risk"

    def filters(self, *, scored: bool) -> Filters:
        """Convert the form to filters. Before the first model, nobody has a risk to filter by."""
        return Filters(
            min_risk=self.min_percent / 100 if scored and self.min_percent else None,
            max_risk=self.max_percent / 100 if scored and self.max_percent < 100 else None,
            min_pay_probability=None if self.min_pay_percent is None else round(self.min_pay_percent / 100, 12),
            **self.model_dump(include=set(Filters.model_fields)),
        )

    def contradiction(self, game_state: GameState) -> str | None:
        """Explain why nobody could pass these filters. The page then keeps them in its form, to be corrected."""
        scored = game_state.model is not None
        if scored and self.min_percent > self.max_percent:
            return (
                f"The range of risk runs backwards, from {self.min_percent}% down to {self.max_percent}%, "
                "so nobody could ever match. Swap the two."
            )
        try:
            refuse_contradictions(game_state.store.game, self.filters(scored=scored))
        except BadInput as problem:
            reason = str(problem).partition(": ")[2]
            return reason[:1].upper() + reason[1:]
        return None

    def doubts(self, segments: dict[str, dict[str, int]]) -> list[str]:
        """Name each chosen value that may be mistyped. `segments` has the commonest values of each segment."""
        found = []
        for name, _, value in (each.partition(":") for each in each_of(self.segment)):
            known = list(segments.get(name, ()))
            if labels_meant_by([value]).isdisjoint([*known, ""]):
                found.append(
                    f"“{value}” is not among the common values of {name} ({', '.join(known[:12]) or 'it has none'}). "
                    "A value must match exactly, in letter case too."
                )
        return found


class PageQuery(ListForm):
    cursor: Cursor | None = None


class Listing(NamedTuple):
    ranking: Ranking
    filters: Filters
    players: list[Risk]
    next_cursor: str | None
    start: int
    held: bool
    """Whether the list is from the cursor's ranking, so that no player shifts to another page, or from the latest."""
    matching: int
    expected: float
    """The sum of their risks."""
    value: float
    value_at_risk: float
    value_unavailable: str | None
    """What is needed, if the list is filtered or sorted by predictions that do not exist yet."""

    @property
    def first_cursor(self) -> str | None:
        """Return the cursor that makes a download come from the ranking that is shown."""
        return f"{self.ranking.id}-0" if self.held else None

    @property
    def previous_cursor(self) -> str | None:
        return f"{self.ranking.id}-{max(self.start - PAGE, 0)}" if self.start else None


def read_listing(game_state: GameState, query: ListForm, cursor: str | None = None) -> Listing | None:
    filters = query.filters(scored=game_state.model is not None)
    paged = list_players(game_state, filters, query.sort, cursor) if cursor else None
    held = paged is not None and paged.start < len(paged.selection)
    found = paged if held else list_players(game_state, filters, query.sort)
    if found is None:
        return None
    if held:
        keep_ranking(game_state.store, found.ranking)
    risks, values = found.selection.column("risk"), found.selection.column("value")
    players, next_cursor = found.page(PAGE)
    return Listing(
        ranking=found.ranking,
        filters=filters,
        players=players,
        next_cursor=next_cursor,
        start=found.start,
        held=held,
        matching=len(risks),
        expected=float(np.nansum(risks)),
        value=float(np.nansum(values)),
        value_at_risk=float(np.nansum(risks * values)),
        value_unavailable=found.value_unavailable,
    )
