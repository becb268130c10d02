"""All SQL over a game's history: rules, session parts, sessions, players, training rows and counts.

`open_history` gives a DuckDB connection whose views hold one version of the archive under one definition.
`update_parts` stores the derived table that makes those views fast.
"""

from consumers.history.upkeep import open_history, update_parts
from consumers.history.views import History

__all__ = ["History", "open_history", "update_parts"]
