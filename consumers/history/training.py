"""Gathers sessions for training.

Sessions are computed player by player, and learned in order of time. Between the two they wait in a temporary file,
since a large game's do not fit in memory.
"""

import tempfile
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from consumers.history.sessions import SessionColumns, player_groups, players_ending_in, read_sessions
from consumers.models.arrays import Ints
from consumers.models.risk.batch import SessionRows, session_type
from consumers.players.player import Outages
from consumers.players.timeline import NEVER
from schemas.errors import Unavailable
from schemas.game import Game

if TYPE_CHECKING:
    from consumers.history import History

Windows = Sequence[tuple[int, int]]
"""Periods that do not overlap. Each excludes its start and includes its end."""


class TrainingSessions:
    """A temporary file of sessions. Add them a group of players at a time, and read them back by when they ended."""

    def __init__(self, game: Game) -> None:
        self.texts = [""]
        """The values of segments, by their codes."""
        self.first_end = NEVER
        self._codes = {"": 0}
        self._type = session_type(len(game.segments))
        self._file = tempfile.TemporaryFile(prefix="onemore-")  # noqa: SIM115
        self._runs: list[tuple[int, Ints]] = []
        """For each run of sessions in order of time: its offset in the file, and the end of each session."""

    def add(self, sessions: SessionColumns, windows: Windows = ((0, NEVER),)) -> None:
        """Keep those of the sessions that ended in one of the windows."""
        ends = sessions.end
        kept = np.flatnonzero(np.any([(after < ends) & (ends <= until) for after, until in windows], axis=0))
        kept = kept[np.argsort(ends[kept])]
        if not len(kept):
            return
        rows = np.zeros(len(kept), self._type)
        rows["past"] = sessions.pasts[kept]
        for name in ("player", "next_first", "before", "after", "finished", "value"):
            rows[name] = getattr(sessions, name)[kept]
        codes = self._codes
        for place, texts in enumerate(sessions.segments):
            rows["segments"][:, place] = [codes.setdefault(text, len(codes)) for text in texts[kept].tolist()]
        self.texts = list(codes)
        self.first_end = min(self.first_end, int(ends[kept[0]]))
        try:
            self._runs.append((self._file.seek(0, 2), ends[kept]))
            self._file.write(rows.data)
            self._file.flush()
        except OSError as error:
            raise Unavailable(
                f"Sessions cannot be written to {tempfile.gettempdir()} ({error.strerror}). "
                "Free some space there, or set TMPDIR to a larger disk."
            ) from None

    def add_ended_in(self, history: "History", windows: Windows, outages: Outages = ()) -> None:
        """Compute and keep the sessions that ended in the windows, reading only the players who have one."""
        for players in player_groups(history, players_ending_in(history, list(windows))):
            self.add(read_sessions(history, players, outages), windows)

    def ended_in(self, windows: Windows) -> SessionRows:
        """Return the kept sessions that ended in one of the windows, in no particular order."""
        pieces, size = [], self._type.itemsize
        for offset, ends in self._runs:
            for low, high in ends.searchsorted(windows, "right").tolist():
                if high > low:
                    self._file.seek(offset + low * size)
                    pieces.append(self._file.read((high - low) * size))
        return np.frombuffer(b"".join(pieces), self._type)

    def close(self) -> None:
        """Delete the temporary file."""
        self._file.close()
