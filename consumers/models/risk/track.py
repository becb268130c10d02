"""The track record: how risks that were given before the outcome was known turned out.

Each moment at which a player was active is scored by the last checkpoint before it.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from msgspec import Struct, field

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.risk.baseline import network_terms, risks_by_silence
from consumers.models.risk.batch import IntervalArrays, LabelArrays, Moments, SessionArrays
from consumers.models.risk.hazard import HazardModel
from consumers.models.risk.scores import FEWEST, added, outcomes, summarise_table, tabulate, unpack_table
from consumers.models.risk.terms import PlayerColumns
from consumers.models.risk.value_track import ValueTrack
from consumers.players.bins import release_times
from schemas.game import Game
from schemas.model import HorizonRecord, TrackRecord
from schemas.parts import Missing
from schemas.times import DAY, describe_span, format_span

HORIZONS = (DAY, 7 * DAY, 30 * DAY)
_SCORED_AT_ONCE = 10_000


class Checkpoint(Struct):
    """The model that was served from a time on."""

    time: int
    model: HazardModel


_Eras = list[tuple[HazardModel, slice]]
"""Each checkpoint's model, with the rows that it scores."""


class HorizonTrack(Struct):
    """Past `churn_after`, a return is known weeks before a silence is. So each day's sessions wait in `pending` until
    all of them are decided, and a day that a gap cut short is left out whole."""

    table: bytes = b""
    """Of the served risk, and of silence alone."""
    pending: dict[int, bytes | None] = field(default_factory=dict)
    """By the day on which the sessions ended. None for a day that is left out."""

    def hold(self, logits: Floats, lasted: Bools, short: Bools, days: Ints) -> None:
        for day in np.unique(days).tolist():
            if (stored := self.pending.get(day, b"")) is not None:
                that_day = days == day
                self.pending[day] = added(stored, tabulate(logits[:, that_day], lasted[that_day], short[that_day]))

    def release(self, until: int) -> None:
        """Count the days that had ended by then."""
        for day in sorted(day for day in self.pending if (day + 1) * DAY <= until):
            if stored := self.pending.pop(day):
                self.table = added(self.table, unpack_table(stored))

    def report(self, horizon: int, game: Game) -> HorizonRecord | Missing:
        lasted, ended = outcomes(self.table)
        known = describe_span(max(horizon, game.churn_after) + game.lateness)
        return _horizon_record(self.table) or Missing(
            unavailable=f"This record needs {FEWEST} scored moments whose silence lasted {describe_span(horizon)} and "
            f"{FEWEST} that ended sooner; it has {lasted:,} and {ended:,}. Each is known {known} after its session."
        )


class Track(Struct):
    table: bytes = b""
    """At `churn_after`. Its scorers are the served risk, silence alone, the formula and the logistic regression."""
    horizons: dict[int, HorizonTrack] = field(default_factory=dict)
    value: ValueTrack = field(default_factory=ValueTrack)

    def add_churn(self, checkpoints: Sequence[Checkpoint], labels: LabelArrays, churn_after: int) -> None:
        """Score the moments of these sessions at `churn_after`."""
        moments = _in_eras(checkpoints, labels.moments(churn_after))
        churned = labels.silence[moments.session] >= churn_after
        logits = np.zeros((4, len(churned)))
        for part, eras, players, silences in _parts(checkpoints, labels, moments):
            served, alone = _logit(_risks(eras, players, silences, churn_after))
            network = network_terms([(each.baseline, rows) for each, rows in eras], players.states, players.sessions)
            # The formula is Bayes' rule: the network's odds of quitting, moved by the silence.
            logits[:, part] = served, alone, alone + network, served
        if len(churned):
            self.table = added(self.table, tabulate(logits, churned, moments.silences < churn_after // 7))
            self.value.add(moments.times, 1 / (1 + np.exp(-logits[0])), labels.value[moments.session], churned)

    def add_horizons(
        self,
        checkpoints: Sequence[Checkpoint],
        labels: LabelArrays,
        intervals: IntervalArrays,
        churn_after: int,
        reached: int,
    ) -> None:
        """Score them at the other horizons. Every interval that ended by `reached` has been released."""
        for horizon in (each for each in HORIZONS if each != churn_after):
            track = self.horizons.setdefault(horizon, HorizonTrack())
            if horizon < churn_after:
                logits, lasted, short, _ = _score(checkpoints, labels, True, horizon, horizon)
                track.table = added(track.table, tabulate(logits, lasted, short)) if len(lasted) else track.table
                continue
            lapses = (churn_after <= intervals.since) & (intervals.since < horizon)
            cut_short = lapses & intervals.censored & (intervals.until < horizon)
            decided = lapses & ~cut_short & ((intervals.until >= horizon) | (intervals.silence < intervals.until))
            track.pending |= dict.fromkeys((intervals.ends[cut_short] // DAY).tolist())
            track.hold(*_score(checkpoints, labels, labels.silence < churn_after, churn_after, horizon))
            track.hold(*_score(checkpoints, intervals, decided, churn_after, horizon))
            track.release(reached - min(time for time in release_times(churn_after, 0) if time >= horizon))

    def report(self, game: Game) -> TrackRecord | Missing:
        record = _horizon_record(self.table)
        if record is None:
            return Missing(unavailable=too_short(*outcomes(self.table)))
        _, _, (formula, _), (logistic, _) = summarise_table(self.table)
        assert formula
        assert logistic
        horizons = {
            format_span(horizon): record
            if horizon == game.churn_after
            else self.horizons.get(horizon, HorizonTrack()).report(horizon, game)
            for horizon in HORIZONS
        }
        value = self.value.report(game.churn_after) if game.value else None
        return TrackRecord(**dict(record), formula=formula, logistic=logistic, horizons=horizons, value=value)


def _horizon_record(table: bytes) -> HorizonRecord | None:
    match summarise_table(table):
        case [[served, short], [alone, short_alone], *_] if served and alone:
            return HorizonRecord(
                **dict(served), silence_alone=alone, short_silence=short, short_silence_alone=short_alone
            )
    return None


def _score(
    checkpoints: Sequence[Checkpoint], sessions: SessionArrays, wanted: Bools | bool, span: int, horizon: int
) -> tuple[Floats, Bools, Bools, Ints]:
    """For the moments in the first `span` of the wanted silences: the log-odds that were served and those by silence
    alone, whether the silence lasted, whether it was still short, and the day of its session."""
    moments = _in_eras(checkpoints, sessions.moments(span, wanted))
    risks = np.zeros((2, len(moments.times)))
    for part, eras, players, silences in _parts(checkpoints, sessions, moments):
        risks[:, part] = _risks(eras, players, silences, horizon)
    lasted, days = sessions.silence[moments.session] >= horizon, sessions.ends[moments.session] // DAY
    return _logit(risks), lasted, moments.silences < span // 7, days


def _risks(eras: _Eras, players: PlayerColumns, silences: Ints, horizon: int) -> Floats:
    """(2, N): as served, and by silence alone."""
    served = HazardModel.risks_by_era(eras, players, silences, horizon)
    return np.array([served, risks_by_silence([(each.baseline, rows) for each, rows in eras], silences, horizon)])


def _in_eras(checkpoints: Sequence[Checkpoint], moments: Moments) -> Moments:
    """Those that had a model, in order of time."""
    order = np.argsort(moments.times, kind="stable")[np.count_nonzero(moments.times <= checkpoints[0].time) :]
    return Moments(*(column[order] for column in moments))


def _parts(
    checkpoints: Sequence[Checkpoint], sessions: SessionArrays, moments: Moments
) -> Iterator[tuple[slice, _Eras, PlayerColumns, Ints]]:
    """Yield the moments a few thousand at a time: their places and eras, players and silences."""
    edges = [*moments.times.searchsorted([each.time for each in checkpoints], "right").tolist(), len(moments.times)]
    spans = [(each, start, end) for each, (start, end) in zip(checkpoints, pairwise(edges), strict=True) if start < end]
    for first in range(0, len(moments.times), _SCORED_AT_ONCE):
        part = slice(first, first + _SCORED_AT_ONCE)
        eras = [(each.model, slice(max(start - first, 0), end - first)) for each, start, end in spans if end > first]
        yield part, eras, sessions.columns.take(moments.session[part]), moments.silences[part]


def _logit(risks: Floats) -> Floats:
    risks = risks.clip(1e-6, 1 - 1e-6)
    return np.log(risks / (1 - risks))


def too_short(churns: int, returns: int) -> str:
    """Why there is no record with so many moments of each outcome. Only an empty one is waiting for time to pass."""
    if not churns and not returns:
        why = "It starts to fill once the history is a few days longer than churn_after + lateness."
    elif churns >= FEWEST:
        why = "Few players come back: check that a player keeps one id, and that churn_after is not too short."
    elif returns >= FEWEST:
        why = "Few players have churned so far, so it needs more players or more history."
    else:
        why = "It needs more players or more history."
    return (
        f"A track record needs {FEWEST} scored moments that ended in churn and {FEWEST} that ended in a return; it has "
        f"{churns:,} and {returns:,}. {why}"
    )
