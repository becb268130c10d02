"""One page of the list, with totals for all of it."""

from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat

from consumers.store.ranking import Ranking, keep_ranking
from schemas.answers import Risk
from schemas.filters import Choices, Filters, ListedState, Segments, SessionCount, Sort, each_of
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
    segment: Segments = None
    activated: Choices = None
    not_activated: Choices = None
    sort: Sort = "risk"

    def filters(self, *, scored: bool) -> Filters:
        """Before the first model, nobody has a risk to filter by."""
        return Filters(
            min_risk=self.min_percent / 100 if scored and self.min_percent else None,
            max_risk=self.max_percent / 100 if scored and self.max_percent < 100 else None,
            **self.model_dump(include=set(Filters.model_fields)),
        )

    def contradictions(self) -> list[str]:
        """Explain each pair of filters that no player can pass."""
        ranges = {"risk": (self.min_percent, self.max_percent), "sessions": (self.min_sessions, self.max_sessions)}
        found = [
            f"The range of {name} runs backwards, from {low} down to {high}, so nobody is in it. Swap the two."
            for name, (low, high) in ranges.items()
            if low is not None and high is not None and low > high
        ]
        both = sorted({*each_of(self.activated)} & {*each_of(self.not_activated)})
        return [*found, *(f"Nobody both has and has not activated {name}. Take it out of one filter." for name in both)]

    def doubts(self, segments: dict[str, dict[str, int]]) -> list[str]:
        """Explain why these filters may match fewer players than was meant. `segments` has the commonest values."""
        found = self.contradictions()
        for name, _, value in (each.partition(":") for each in each_of(self.segment)):
            if value not in (known := list(segments.get(name, ()))):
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
    """It is from the cursor's ranking, so that no player shifts to another page. Otherwise it is from the latest."""
    matching: int
    expected: float
    """The sum of their risks."""
    value: float
    value_at_risk: float

    @property
    def first_cursor(self) -> str | None:
        """With it, a download is of the list that is shown."""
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
    totals = (float(np.nansum(each)) for each in (risks, values, risks * values))
    return Listing(found.ranking, filters, *found.page(PAGE), found.start, held, len(risks), *totals)
