"""The training rows of one learning step, as arrays.

A session teaches in two ways. Its *label* says whether the player quit, and is released `churn_after` after the session
ends. Its time to return is released as up to five *survival intervals*, at the ages that `release_times` gives. Both
are released at those fixed ages whether or not the player came back. Learning returns at once would understate
quitting, the more so the faster a game grows.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.network.sdbn import CENSORED, FOLDS, QUIT, RETURNED, Transitions
from consumers.models.risk.baseline import Baseline
from consumers.models.risk.terms import PlayerColumns
from consumers.players.bins import bin_edges, release_times
from consumers.players.player import SessionStats
from consumers.players.timeline import NEVER, WHOLE_GAME, Gap
from schemas.game import Game
from schemas.times import DAY

SessionRows = NDArray[Any]
"""Sessions, as a structured array of `session_type`."""

_END = SessionStats.__struct_fields__.index("end")
_NUMBER = SessionStats.__struct_fields__.index("sessions")


@cache
def session_type(segments: int) -> np.dtype[Any]:
    """Return the numpy type of one session, with all that the models may learn from it.

    `player` is the player's key, and `past` the fields of `SessionStats` up to and including the session. `next_first`
    is when the next session began, or NEVER. `before` and `after` are masks of activations, and `finished` says that
    the player had finished the game. `value` and `segments` are as of the session's end. A segment's value is its place
    in a list of texts, where place 0 is the empty text.
    """
    return np.dtype(
        [
            ("player", "<i8"),
            ("past", "<i8", (len(SessionStats.__struct_fields__),)),
            ("next_first", "<i8"),
            ("before", "<i4"),
            ("after", "<i4"),
            ("finished", "?"),
            ("value", "<f8"),
            ("segments", "<i4", (segments,)),
        ]
    )


def session_ends(sessions: SessionRows) -> Ints:
    """Return the time at which each session ended."""
    return np.asarray(sessions["past"][:, _END])


def as_session_stats(table: Ints) -> SessionStats:
    """Turn rows of the fields of `SessionStats` into one `SessionStats` whose fields are arrays."""
    return SessionStats(*table.T)


class Moments(NamedTuple):
    """Instants at which a player was active, for the track record."""

    session: Ints
    """The row of the session that came before."""
    silences: Ints
    times: Ints


class SessionArrays:
    """Sessions, each with the player's past, the activations `after` it and the `silence` that followed it."""

    def __init__(self, sessions: SessionRows, silence: Ints, churn_after: int) -> None:
        self._churn_after = churn_after
        self.players: Ints = sessions["player"]
        self.pasts: Ints = np.ascontiguousarray(sessions["past"])
        self.past = as_session_stats(self.pasts)
        self.ends: Ints = np.asarray(self.past.end)
        self.after: Ints = sessions["after"].astype(np.int64)
        self.silence = silence
        self.draw: Ints = self.players >> 7
        """A random number for each player: the first 56 bits of their digest."""

    def __len__(self) -> int:
        return len(self.pasts)

    @cached_property
    def columns(self) -> PlayerColumns:
        """Return what a model sees of each session. It is cached, because a step scores a session at many moments."""
        return PlayerColumns.of(self.past, self.after, self._churn_after)

    def moments(self, span: int, wanted: Bools | bool = True) -> Moments:
        """Return the moments in the first `span` of each silence: one every span / 7, at the player's own phase."""
        step = -(-span // 7)
        silences = ((self.draw - self.ends) % step)[:, None] + step * np.arange(7)
        session, column = np.nonzero(silences < (np.minimum(self.silence, span) * wanted)[:, None])
        return Moments(session, silences[session, column], self.ends[session] + silences[session, column])


class LabelArrays(SessionArrays):
    """Sessions whose outcome is known. The silence stops at `churn_after`, and is −1 for a player who had finished."""

    def __init__(self, sessions: SessionRows, churn_after: int) -> None:
        away = (sessions["next_first"] - session_ends(sessions)).clip(0, churn_after)
        super().__init__(sessions, np.where(sessions["finished"], -1, away), churn_after)
        self.before: Ints = sessions["before"].astype(np.int64)
        self.value: Floats = sessions["value"]
        self.outcome = np.where(self.silence < 0, CENSORED, np.where(self.silence == churn_after, QUIT, RETURNED))

    def by_day(self) -> dict[int, Transitions]:
        """Return the network's counts for each UTC day on which these sessions ended."""
        days = self.ends // DAY
        columns = np.stack([self.before, self.after, np.asarray(self.past.sessions), self.draw % FOLDS, self.outcome])
        parts = np.split(columns, np.flatnonzero(np.diff(days, prepend=-1)), axis=1)[1:]
        return {int(day): Transitions.count(*part) for day, part in zip(np.unique(days), parts, strict=True)}


class IntervalArrays(SessionArrays):
    """Survival intervals: what was seen from `since` to `until` after a session, of a player still away at `since`.

    An interval is `censored` if a gap in the feed began at `until`. No later interval of that session follows it.
    """

    def __init__(self, sessions: SessionRows, since: Ints, until: Ints, censored: Bools, churn_after: int) -> None:
        super().__init__(sessions, (sessions["next_first"] - session_ends(sessions)).clip(0, until), churn_after)
        self.since, self.until, self.censored = since, until, censored
        self.segments: Ints = sessions["segments"]
        edges, silence = np.array(bin_edges(churn_after)), self.silence[:, None]
        watched = (since[:, None] <= edges[:-1]) & (edges[1:] <= until[:, None])
        self.entered: Bools = watched & (edges[:-1] <= silence)
        """(N, bins). Only whole bins count, so one that a gap cuts short is left out whatever happened in it."""
        self.returned: Bools = self.entered & (silence < edges[1:])


class TrainingBatch(NamedTuple):
    """All that the risk model needs for one learning step."""

    labels: LabelArrays
    intervals: IntervalArrays
    fading: float
    """The factor by which all earlier evidence is multiplied."""
    baseline: Baseline
    """The life table with this batch in it."""
    nodes: int
    """How many activations the game has."""


def release_windows(start: int, end: int, game: Game) -> list[tuple[int, int]]:
    """Return the periods in which a session must have ended to release a row after `start` and up to `end`.

    Each period excludes its start and includes its end. They are in order, and do not overlap.
    """
    windows: list[tuple[int, int]] = []
    for age in reversed(release_times(game.churn_after, game.sessions.gap)):
        first = windows.pop()[0] if windows and start - age <= windows[-1][1] else start - age
        windows.append((first, end - age))
    return windows


def released(
    sessions: SessionRows, texts: Sequence[str], gaps: Sequence[Gap], start: int, end: int, game: Game
) -> tuple[LabelArrays, IntervalArrays]:
    """Return the labels and intervals that these sessions release after `start` and up to `end`.

    `texts` are the values of segments, by their codes. A gap in the feed censors a session whatever its outcome, since
    keeping the returns that were seen before the gap would bias the model. The rows come in an order that depends only
    on their content, so that a model is the same to the last bit however its rows were gathered.
    """
    churn_after = game.churn_after
    sessions = sessions[np.lexsort((sessions["past"][:, _NUMBER], sessions["player"], session_ends(sessions)))]
    ends = session_ends(sessions)
    seen_for = _first_gap(sessions, texts, gaps) - ends
    labelled = (start < ends + churn_after) & (ends + churn_after <= end) & (seen_for >= churn_after)

    untils = np.array(release_times(churn_after, game.sessions.gap))
    sinces = np.append(0, untils[:-1])
    due = (start < ends[:, None] + untils) & (ends[:, None] + untils <= end)
    away_for = np.minimum(sessions["next_first"] - ends, seen_for).clip(0)
    row, part = np.nonzero(due & (sinces <= away_for[:, None]) & ~sessions["finished"][:, None])
    censored = seen_for[row] < untils[part]
    until = np.where(censored, seen_for[row], untils[part])
    intervals = IntervalArrays(sessions[row], sinces[part], until, censored, churn_after)
    return LabelArrays(sessions[labelled], churn_after), intervals


def _first_gap(sessions: SessionRows, texts: Sequence[str], gaps: Sequence[Gap]) -> Ints:
    """Return the first instant after each session at which its player could not be seen, or NEVER."""
    ends = session_ends(sessions)
    first = np.full(len(sessions), NEVER)
    earliest = ends.min(initial=NEVER)
    for gap in (gap for gap in gaps if gap.end > earliest):
        covered = ends < gap.end
        if gap.segment != WHOLE_GAME:
            covered &= sessions["segments"][:, gap.segment] == (texts.index(gap.value) if gap.value in texts else -1)
        first[covered] = np.minimum(first, np.maximum(ends, gap.start))[covered]
    return first
