"""Gathers the panel of players from which the models of spending are learned."""

import numpy as np

from consumers.history.sessions import SessionColumns, player_groups, read_sessions
from consumers.history.views import History, payments_sql
from consumers.models.spending.model import PLAY_FIELDS
from consumers.models.spending.panel import Panel, PanelAmounts, PanelSessions
from consumers.players.player import SessionStats
from consumers.players.timeline import WHOLE_GAME, GameTimeline
from consumers.runtime.loops import note_progress

MOST_PLAYERS = 30_000
MOST_ROWS = 500_000
"""The panel has at most so many payers, with so many session parts and amounts, and as many other players again."""
_FEWEST_PLAYERS = 500
"""At least this many players are taken, however many rows they have."""
_LARGEST_AMOUNT = 2**55
"""Larger amounts, in millionths, are capped so that a player's sums fit in 64 bits."""
_PLAY_COLUMNS = [SessionStats.__struct_fields__.index(name) for name in PLAY_FIELDS]


class PanelBuilder:
    """Chooses the players, and takes their sessions from a caller who is reading everybody's anyway."""

    def __init__(self, history: History, timeline: GameTimeline) -> None:
        self._history, self._gaps = history, timeline.gaps
        # Keys are hashes, so the players with the lowest keys are a random sample.
        history.db.execute(f"""
            CREATE OR REPLACE TEMP TABLE panel_players AS
            WITH sizes AS (
                SELECT player, count(*) + coalesce(sum(len(amounts)), 0) AS size,
                    coalesce(bool_or(len(amounts) > 0), false) AS has_amounts
                FROM all_parts GROUP BY player
            ), sampled AS (
                SELECT player, has_amounts, count(*) OVER (PARTITION BY has_amounts) AS population FROM sizes
                WINDOW so_far AS (PARTITION BY has_amounts ORDER BY player)
                QUALIFY count(*) OVER so_far <= {MOST_PLAYERS}
                    AND (sum(size) OVER so_far <= {MOST_ROWS} OR count(*) OVER so_far <= {_FEWEST_PLAYERS})
            )
            -- One row is a sampled player, with the number of players whom they stand for.
            SELECT player, population / count(*) OVER (PARTITION BY has_amounts) AS weight FROM sampled
        """)
        keys, weights = history.db.execute("FROM panel_players ORDER BY player").fetchnumpy().values()
        self.keys, self._weights = np.asarray(keys, np.int64), np.asarray(weights, np.float64)
        nothing = np.zeros((0, len(PLAY_FIELDS)), np.int64)
        self._sessions = [PanelSessions(nothing[:, 0], nothing, nothing[:, 0], np.zeros((0, len(self._gaps)), bool))]

    def add(self, sessions: SessionColumns) -> None:
        """Keep the sessions of the sampled players. Groups of players must come in order of their keys."""
        rows = np.flatnonzero(np.isin(sessions.player, self.keys))
        covered = np.ones((len(rows), len(self._gaps)), bool)
        for place, gap in enumerate(self._gaps):
            if gap.segment != WHOLE_GAME:
                covered[:, place] = sessions.segments[gap.segment][rows] == gap.value
        pasts = sessions.pasts[rows[:, None], _PLAY_COLUMNS]
        self._sessions.append(PanelSessions(sessions.player[rows], pasts, sessions.after[rows], covered))

    def finish(self) -> Panel:
        """Read the amounts of the players who were added, and return the panel."""
        history = self._history
        parts = "(FROM all_parts SEMI JOIN panel_players USING (player))"
        found = history.db.execute(f"""
            -- The worker adds a copy of a transaction and takes it off again, which leaves its day in the list.
            SELECT player, time, day,
                if(left_out IS NULL, greatest(-{_LARGEST_AMOUNT}, least({_LARGEST_AMOUNT}, millionths)), 0) AS amount
            FROM ({payments_sql(parts, history.game)}) WHERE left_out IS NULL OR left_out = 'duplicate'
            ORDER BY player, day, time, amount
        """).fetchnumpy()
        amounts = PanelAmounts(*(np.asarray(column, np.int64) for column in found.values()))
        sessions = PanelSessions(*map(np.concatenate, zip(*self._sessions, strict=True)))
        since = history.baseline.header.until if history.baseline else 0
        return Panel(self.keys, self._weights, sessions, amounts, self._gaps, since)


def read_panel(history: History, timeline: GameTimeline) -> Panel:
    """Return the panel, reading the sessions of its players only."""
    builder = PanelBuilder(history, timeline)
    for players in player_groups(history, builder.keys):
        builder.add(read_sessions(history, players, timeline.outages()))
        note_progress()
    return builder.finish()
