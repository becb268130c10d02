"""Reads the rows that the studies and the online regressors learn from, with an account of every player left out.

Players are read in the order of their keys. A key is a hash of the id, so the first players are a random sample, and
the same history always gives the same one.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from consumers.history import History
from consumers.history.baseline import veteran_keys
from consumers.history.choice import ChosenPlayers, PlayerChoice, choose_players
from consumers.history.features import PlayerFeatures, early_features, lifetime_features
from consumers.history.sessions import SessionColumns, player_chunks, player_groups, players_ending_in, read_sessions
from consumers.models.analytics.calendar import as_date
from consumers.models.arrays import Bools, FeatureRows, Floats, Ints, Journeys
from consumers.players.days import day_of
from consumers.players.timeline import NEVER, WHOLE_GAME, GameTimeline
from schemas.game import Game
from schemas.snapshot import NOT_DRAWN, Omission, Population
from schemas.times import describe_time

SAMPLED = 50_000
"""The most players that one study is given."""
_SCANNED = 1_000_000
"""The search for them ends after this many players, even if few have qualified."""
_HELD = "are held back until a gap in the feed is over"

Scalar = TypeVar("Scalar", bound=np.generic)
Reasons = dict[str, Bools]
"""Why players are left out of a study. A player counts under the first reason whose mask has them."""


@dataclass
class StudyRows:
    """One study's sample, with a row of numbers for each player."""

    table: Floats
    omitted: Counter[str] = field(default_factory=Counter)
    """The number of players who were left out, by the reason."""

    def __len__(self) -> int:
        return len(self.table)

    def add(self, rows: Floats, reasons: Reasons) -> None:
        """Take the players whom no reason leaves out, and count the others, until the sample is full."""
        kept = ~np.any(list(reasons.values()), axis=0)
        looked_at = np.cumsum(kept) - kept < SAMPLED - len(self)
        self.table = np.concatenate([self.table, rows[kept & looked_at]])
        for reason, players in reasons.items():
            self.omitted[reason] += int((players & looked_at).sum())
            looked_at &= ~players

    def population(self, players: int, studied: int, otherwise: str = NOT_DRAWN) -> Population:
        """Account for all of the game's `players`. `otherwise` is why the study passed over some of these rows."""
        omitted = self.omitted + Counter({otherwise: len(self) - studied})
        omitted += Counter({NOT_DRAWN: players - studied - omitted.total()})
        return Population(studied=studied, left_out=[Omission(count=n, reason=why) for why, n in omitted.most_common()])

    def features(self) -> FeatureRows:
        """Return the rows as features and an outcome, which is their first column."""
        return FeatureRows(self.table[:, 1:], self.table[:, 0])

    def journeys(self) -> Journeys:
        """Return the rows as players' paths through the activations."""
        paths = self.table.astype(np.int64)
        return Journeys(paths[:, 0], paths[:, 3:], paths[:, 1], paths[:, 2].astype(bool))


class StudySample(NamedTuple):
    """The samples for the three kinds of study."""

    early: StudyRows
    """The sessions in the outcome window, and then the features of the early window."""
    lifetime: StudyRows
    """The number of all sessions, and then the features of all play."""
    paths: StudyRows
    """`sessions`, `run` and `lapsed` of `Journeys`, and then its `activated_in`."""


class Timelines:
    """The sessions of some players, and what the gaps in the feed do to the time after each.

    An array by session is in the order of `sessions`. An array by player is in the order of `players`.
    """

    def __init__(self, sessions: SessionColumns, timeline: GameTimeline) -> None:
        self.sessions = sessions
        self.players, self.starts, self.owner, self.counts = np.unique(
            sessions.player, return_index=True, return_inverse=True, return_counts=True
        )
        self.number: Ints = np.arange(len(sessions)) - self.starts[self.owner] + 1
        self.unseen_from = np.full(len(sessions), NEVER)
        """By session: the start of the first gap that covers the player and ends after the session."""
        self.known_until = np.full(len(sessions), timeline.cutoff)
        """By session: the cutoff, or the start of an earlier such gap that late events may still withdraw."""
        for gap in timeline.gaps:
            covered = sessions.end < gap.end
            if gap.segment != WHOLE_GAME:
                covered &= sessions.segments[gap.segment] == gap.value
            np.minimum(self.unseen_from, gap.start, out=self.unseen_from, where=covered)
            if not gap.final:
                np.minimum(self.known_until, gap.start, out=self.known_until, where=covered)

    def count(self, which: Bools) -> Ints:
        """Return, by player, how many of their sessions the mask has."""
        return np.bincount(self.owner[which], minlength=len(self.players))

    def first(self, which: Bools) -> Ints:
        """Return, by player, the number of their first session that the mask has, or one more than their last."""
        first = self.counts + 1
        np.minimum.at(first, self.owner[which], self.number[which])
        return first


class EarlyOutcomes(NamedTuple):
    """What followed each player's early sessions. The other fields mean nothing where `reached` is false."""

    reached: Bools
    """They have played `early_sessions` sessions."""
    end: Ints
    sessions: Ints
    """The sessions that began in the outcome window."""
    decided: Bools
    spoiled: Bools
    """A gap in the feed touches the outcome window."""


def outcome_wait(game: Game) -> int:
    """Return how long after the end of an early window its outcome is known."""
    return max(game.impact.outcome_window, game.churn_after)


def too_lately(last_known: int) -> str:
    """Word a reason for leaving recent players out. It gives the date, since imports and gaps lengthen the delay."""
    return f"after {describe_time(last_known)}, too lately" if last_known > 0 else "too lately"


def draw_sample(history: History, timeline: GameTimeline, choice: PlayerChoice, since: int) -> StudySample:
    """Sample the chosen players who began at `since` or later. Raises BadInput."""
    game = history.game
    width = 1 + len(game.all_features())
    sample = StudySample(*(StudyRows(np.empty((0, each))) for each in (width, width, 3 + len(game.activations))))
    everyone, first_seen, is_chosen = _list_players(history, choose_players(history, choice))
    veterans = veteran_keys(history)
    scanned = 0
    for chunk in player_chunks(history):
        played = Timelines(read_sessions(history, chunk, timeline.outages()), timeline)
        inside = (everyone >= chunk.low) & (everyone <= chunk.high)
        players = everyone[inside]
        outside = {
            f"are not in {choice.label}": ~is_chosen[inside],
            f"began before {as_date(day_of(since, game.timezone))}": first_seen[inside] < since,
            "began before the archive did, so their first sessions are not known": np.isin(players, veterans),
            "have no session yet": ~np.isin(players, played.players),
        }
        offered = []
        if len(sample.early) < SAMPLED:
            offered.append((sample.early, _early_rows(early_features(history, chunk), played, timeline, game)))
        if len(sample.lifetime) < SAMPLED:
            offered.append((sample.lifetime, _lifetime_rows(lifetime_features(history, chunk), played)))
        if len(sample.paths) < SAMPLED:
            offered.append((sample.paths, _path_rows(played, timeline, game)))
        for study, (rows, reasons) in offered:
            reasons = {why: _arranged(mask, played.players, players) for why, mask in reasons.items()}
            study.add(_arranged(rows, played.players, players), outside | reasons)
        scanned += len(players)
        if scanned >= _SCANNED or len(sample.early) == len(sample.paths) == SAMPLED:
            break
    return sample


def released_rows(history: History, timeline: GameTimeline, after: int, most: int) -> FeatureRows:
    """Return the early rows whose outcomes became known between `after` and the cutoff, in that order.

    Of more than `most` rows, only the latest are given. Only players who ended a session in that period are read.
    """
    game = history.game
    start, until = after - outcome_wait(game), timeline.cutoff - outcome_wait(game)
    candidates = players_ending_in(history, [(start, until)]) if after else _latest_early(history, until, most)
    candidates = np.setdiff1d(candidates, veteran_keys(history))
    found = [np.empty((0, 3), np.int64)]
    for group in player_groups(history, candidates):
        played = Timelines(read_sessions(history, group, timeline.outages()), timeline)
        early = _early_outcomes(played, game)
        released = early.reached & early.decided & ~early.spoiled & (early.end > start)
        found.append(np.column_stack([early.end, played.players, early.sessions])[released])
    rows = np.concatenate(found)
    _, players, sessions = rows[np.lexsort((rows[:, 1], rows[:, 0]))][-most:].T
    if not len(players):
        return FeatureRows(np.empty((0, len(game.all_features()))), np.empty(0))
    features = early_features(history, np.sort(players))
    return FeatureRows(_arranged(features.values, features.player, players), sessions.astype(np.float64))


def last_plays(history: History, since: int) -> dict[int, int]:
    """Return the time of the last play of each player who has played after `since`."""
    query = "SELECT player, max(last_time) FROM parts WHERE last_time > $since GROUP BY player"
    return dict(history.db.execute(query, {"since": since}).fetchall())


def early_features_so_far(history: History, players: Ints) -> Floats:
    """Return the early features of these players, whose keys are sorted. A window that is not full holds all play."""
    early = early_features(history, players)
    values = _arranged(early.values, early.player, players)
    if (young := ~np.isin(players, early.player)).any():
        so_far = lifetime_features(history, players[young])
        values[young] = _arranged(so_far.values, so_far.player, players[young])
    return values


def _list_players(history: History, chosen: ChosenPlayers) -> tuple[Ints, Ints, Bools]:
    """Return the keys of all players in order, when each began, and whether each is chosen."""
    is_chosen = f"player IN (FROM {chosen.table})" if chosen.table else "true"
    query = f"SELECT player, first_seen, {is_chosen} AS is_chosen FROM players ORDER BY player"
    found = history.db.execute(query).fetchnumpy()
    return np.asarray(found["player"]), np.asarray(found["first_seen"]), np.asarray(found["is_chosen"])


def _latest_early(history: History, until: int, most: int) -> Ints:
    """Return the sorted keys of the last players whose early windows ended by `until`."""
    query = """
        -- One row for each player who has played their early sessions.
        WITH windows AS (
            SELECT player, min(last_time, $early)[$early] AS ended FROM sessions GROUP BY player
        )
        SELECT player FROM windows WHERE ended <= $until ORDER BY ended DESC, player DESC LIMIT $most
    """
    parameters = {"early": history.game.early_sessions, "until": until, "most": most}
    return np.sort(np.asarray(history.db.execute(query, parameters).fetchnumpy()["player"], np.int64))


def _early_outcomes(played: Timelines, game: Game) -> EarlyOutcomes:
    last = played.starts + np.minimum(played.counts, game.early_sessions) - 1
    end = played.sessions.end[last]
    window_end = end + game.impact.outcome_window
    in_window = (played.number > game.early_sessions) & (played.sessions.first <= window_end[played.owner])
    return EarlyOutcomes(
        reached=played.counts >= game.early_sessions,
        end=end,
        sessions=played.count(in_window),
        decided=end + outcome_wait(game) <= played.known_until[last],
        spoiled=played.unseen_from[last] < window_end,
    )


# Each of the next three gives a row for every player of `played`, and the reasons why some rows cannot be used.


def _early_rows(
    features: PlayerFeatures, played: Timelines, timeline: GameTimeline, game: Game
) -> tuple[Floats, Reasons]:
    early = _early_outcomes(played, game)
    reasons = {
        f"played fewer than {game.early_sessions} sessions": ~early.reached,
        **_undecided(~early.decided, "got that far", early.end, timeline.cutoff - outcome_wait(game)),
        "have no known outcome, since a gap in the feed fell in its window": early.spoiled,
    }
    # Single precision is ample for the regressors, and keeps the study's figures comparable with older snapshots'.
    values = _arranged(features.values, features.player, played.players).astype(np.float32)
    return np.column_stack([early.sessions, values]), reasons


def _lifetime_rows(features: PlayerFeatures, played: Timelines) -> tuple[Floats, Reasons]:
    return np.column_stack([played.counts, _arranged(features.values, features.player, played.players)]), {}


def _path_rows(played: Timelines, timeline: GameTimeline, game: Game) -> tuple[Floats, Reasons]:
    """Return the rows of the players' paths, and the reasons why some players are left out.

    A path has the sessions before the first whose outcome is not known yet.
    """
    sessions, churned_at = played.sessions, played.sessions.end + game.churn_after
    settled = played.first(churned_at > played.known_until) - 1
    is_settled = played.number <= settled[played.owner]

    censored = (played.unseen_from < churned_at) | sessions.finished
    lapsed = (sessions.next_first >= churned_at) & ~censored
    # A player who has neither lapsed nor been censored came back after their last settled session.
    run = np.minimum(played.first(censored | lapsed), settled + 1)
    ended_in_lapse = played.count(lapsed & is_settled & (played.number == run[played.owner]))

    firsts = [played.first(sessions.after >> node & 1 == 1) for node in range(len(game.activations))]
    activated_in = [np.where(first <= settled, first, 0) for first in firsts]
    reasons = _undecided(settled == 0, "first played", sessions.end[played.starts], timeline.cutoff - game.churn_after)
    return np.column_stack([settled, run, ended_in_lapse, *activated_in]).astype(np.float64), reasons


def _undecided(undecided: Bools, did: str, ended: Ints, last_known: int) -> Reasons:
    return {
        _HELD: undecided & (ended <= last_known),
        f"{did} {too_lately(last_known)} for their outcome to be known": undecided,
    }


def _arranged(rows: NDArray[Scalar], players: Ints, wanted: Ints) -> NDArray[Scalar]:
    """Return the rows of the `wanted` players, with zeros for those who are not among the sorted `players`."""
    arranged = np.zeros((len(wanted), *rows.shape[1:]), rows.dtype)
    present = np.isin(wanted, players)
    arranged[present] = rows[players.searchsorted(wanted[present])]
    return arranged
