"""Decides which players a question is about.

Every table and study takes its players from `choose_players`, so a filter that is added here holds for all of them.
"""

from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

from schemas.filters import find_segments

if TYPE_CHECKING:
    from consumers.history import History

_numbers = count()


@dataclass(frozen=True)
class PlayerChoice:
    """The filters of a question. The default chooses every player."""

    segments: tuple[str, ...] = ()
    """NAME:VALUE, by a player's latest value. Values of one name are alternatives, and all names must hold."""

    @property
    def label(self) -> str | None:
        return ", ".join(self.segments) or None


EVERYONE = PlayerChoice()


@dataclass(frozen=True)
class ChosenPlayers:
    """The players who meet a choice, in one reading of history."""

    table: str | None
    """A temporary table with the column `player`, or None if every player is chosen."""

    def rows_of(self, view: str) -> str:
        """Return SQL for the chosen players' rows of a view that has the column `player`."""
        return f"(FROM {view} SEMI JOIN {self.table} USING (player))" if self.table else view


def choose_players(history: "History", choice: PlayerChoice) -> ChosenPlayers:
    """Find the players who meet the choice. Raises BadInput for a filter that this game cannot answer."""
    wanted = find_segments(history.game, choice.segments)
    if not wanted:
        return ChosenPlayers(None)
    parameters = {f"value_{place}_{at}": text for place in wanted for at, text in enumerate(sorted(wanted[place]))}
    conditions = [_has_latest_value(place, len(values)) for place, values in wanted.items()]
    table = f"chosen_{next(_numbers)}"
    query = (
        f"CREATE TEMP TABLE {table} AS SELECT player FROM all_parts GROUP BY player HAVING {' AND '.join(conditions)}"
    )
    history.db.execute(query, parameters)
    return ChosenPlayers(table)


def _has_latest_value(place: int, values: int) -> str:
    """Return the condition that the latest value of a segment, over a player's parts, is one of the wanted ones.

    Of two values at one time, the greater text wins. Aggregating texts takes more than twice as long as aggregating
    numbers, so a text is replaced by its rank among the wanted values, which is odd if it is one of them.
    """
    text = f"segment_{place}"
    wanted = [f"$value_{place}_{at}" for at in range(values)]
    rank = " + ".join(f"({text} >= {value})::INTEGER + ({text} > {value})::INTEGER" for value in wanted)
    return f"max(segment_time_{place} * {2 * values + 2} + {rank}) % 2 = 1"
