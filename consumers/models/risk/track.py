"""The track record: how risks that were given before the outcome was known turned out.

Each moment at which a player was active is scored by the last checkpoint before it. The same moments are
the evidence from which the model's correction is fitted.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.binomial import sigmoid
from consumers.models.risk.baseline import EVERY_ROW, network_terms, risks_by_silence
from consumers.models.risk.batch import IntervalArrays, LabelArrays, Moments, SessionArrays
from consumers.models.risk.correction import HORIZONS
from consumers.models.risk.hazard import HazardModel
from consumers.models.risk.scores import FEWEST, added, outcomes, summarise_table, tabulate, unpack_table
from consumers.models.risk.terms import PlayerColumns
from consumers.models.risk.value_track import ValueTrack
from consumers.players.bins import release_times
from schemas.game import Game
from schemas.model import HorizonRecord, TrackRecord
from schemas.responses import Missing
from schemas.times import DAY, describe_span, format_span

_SCORED_AT_ONCE = 10_000


class Checkpoint(Struct):
    """The model that was served from a time on."""

    time: int
    model: HazardModel


_Eras = list[tuple[HazardModel, slice]]
"""Each checkpoint's model, with the rows that it scores."""
_Evidence = list[list[float]]
"""A sum of `Scored.evidence`. It is empty before the first moment."""


class _Outcomes(NamedTuple):
    """A few thousand moments, scored at one horizon."""

    logits: Floats
    """(2, N): the log-odds of the risk that was served, and of that by silence alone."""
    lasted: Bools
    moments: Moments
    eras: _Eras
    players: PlayerColumns
    factors: tuple[Floats, Floats] | None
    """From `Scored.evidence`. It is None if no model of theirs had a correction, as just after an upgrade."""

    def added_to(self, evidence: _Evidence, rows: Bools | slice = EVERY_ROW) -> _Evidence:
        if self.factors is None:
            return evidence
        left, right = self.factors
        return _sum(evidence, left[rows].T @ right[rows])


class HorizonTrack(Struct):
    """The track record at one horizon other than `churn_after`.

    At a longer horizon, a return is known weeks before a silence is. So each day's sessions stay in `pending` until all
    of them are decided, and a day that a gap cut short is left out whole.
    """

    table: bytes = b""
    """The scores of the served risk, and of silence alone."""
    pending: dict[int, bytes | None] = field(default_factory=dict)
    """By the day on which the sessions ended. None for a day that is left out."""
    pending_evidence: dict[int, _Evidence] = field(default_factory=dict)
    """The same for the correction. A day that began before an upgrade has none, since it would lack its returns."""

    def hold(self, scored: _Outcomes, short: Bools, days: Ints) -> None:
        """Add scored moments to the pending days on which their sessions ended."""
        for day in np.unique(days).tolist():
            if (stored := self.pending.get(day, b"")) is not None:
                that_day = days == day
                table = tabulate(scored.logits[:, that_day], scored.lasted[that_day], short[that_day])
                self.pending[day] = added(stored, table)
                if not stored or day in self.pending_evidence:
                    self.pending_evidence[day] = scored.added_to(self.pending_evidence.get(day, []), that_day)

    def release(self, until: int, evidence: _Evidence) -> _Evidence:
        """Count the days that had ended by then, and return `evidence` with theirs added."""
        for day in sorted(day for day in self.pending if (day + 1) * DAY <= until):
            of_the_day = self.pending_evidence.pop(day, None)
            if stored := self.pending.pop(day):
                self.table = added(self.table, unpack_table(stored))
                evidence = _sum(evidence, np.array(of_the_day)) if of_the_day else evidence
        return evidence

    def report(self, horizon: int, game: Game) -> HorizonRecord | Missing:
        """Summarise the record, or say what it still needs."""
        lasted, ended = outcomes(self.table)
        known = describe_span(max(horizon, game.churn_after) + game.lateness)
        return _horizon_record(self.table) or Missing(
            unavailable=f"This record needs {FEWEST} scored moments whose silence lasted {describe_span(horizon)} and "
            f"{FEWEST} that ended sooner; it has {lasted:,} and {ended:,}. Each is known {known} after its session."
        )


class Track(Struct):
    """The track record at all horizons, as running sums of a fixed size."""

    table: bytes = b""
    """The scores at `churn_after`, of the served risk, silence alone, the formula and the logistic regression."""
    horizons: dict[int, HorizonTrack] = field(default_factory=dict)
    value: ValueTrack = field(default_factory=ValueTrack)
    evidence: _Evidence = field(default_factory=list)
    """What the moments of all horizons say of the correction. Unlike the tables, it fades."""

    def fade_evidence(self, fading: float) -> None:
        """Multiply the correction's evidence by a factor below 1, so that old moments count for less."""
        self.evidence = (fading * np.array(self.evidence)).tolist()

    def add_churn(self, checkpoints: Sequence[Checkpoint], labels: LabelArrays, churn_after: int) -> None:
        """Score the moments of these sessions at `churn_after`."""
        for scored in _score(checkpoints, labels, True, churn_after, churn_after):
            (served, alone), moments, players = scored.logits, scored.moments, scored.players
            baselines = [(each.baseline, rows) for each, rows in scored.eras]
            # The formula is Bayes' rule: the network's odds of quitting, moved by the silence.
            formula = alone + network_terms(baselines, players.states, players.sessions)
            logits = np.array([served, alone, formula, served])
            self.table = added(self.table, tabulate(logits, scored.lasted, moments.silences < churn_after // 7))
            self.value.add(moments.times, sigmoid(served), labels.value[moments.session], scored.lasted)
            self.evidence = scored.added_to(self.evidence)

    def add_horizons(
        self,
        checkpoints: Sequence[Checkpoint],
        labels: LabelArrays,
        intervals: IntervalArrays,
        churn_after: int,
        reached: int,
    ) -> None:
        """Score the moments at the other horizons. Every interval that ended by `reached` must have been released."""
        for horizon in (each for each in HORIZONS if each != churn_after):
            track = self.horizons.setdefault(horizon, HorizonTrack())
            if horizon < churn_after:
                for scored in _score(checkpoints, labels, True, horizon, horizon):
                    short = scored.moments.silences < horizon // 7
                    track.table = added(track.table, tabulate(scored.logits, scored.lasted, short))
                    self.evidence = scored.added_to(self.evidence)
                continue
            lapses = (churn_after <= intervals.since) & (intervals.since < horizon)
            cut_short = lapses & intervals.censored & (intervals.until < horizon)
            decided = lapses & ~cut_short & ((intervals.until >= horizon) | (intervals.silence < intervals.until))
            track.pending |= dict.fromkeys((intervals.ends[cut_short] // DAY).tolist())
            for sessions, wanted in ((labels, labels.silence < churn_after), (intervals, decided)):
                for scored in _score(checkpoints, sessions, wanted, churn_after, horizon):
                    moments = scored.moments
                    track.hold(scored, moments.silences < churn_after // 7, sessions.ends[moments.session] // DAY)
            known_after = min(time for time in release_times(churn_after, 0) if time >= horizon)
            self.evidence = track.release(reached - known_after, self.evidence)

    def report(self, game: Game) -> TrackRecord | Missing:
        """Summarise the record at every horizon, or say why there is none yet."""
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
) -> Iterator[_Outcomes]:
    """Score the moments in the first `span` of the wanted silences."""
    for eras, moments in _parts(checkpoints, _in_eras(checkpoints, sessions.moments(span, wanted))):
        players, lasted = sessions.columns.take(moments.session), sessions.silence[moments.session] >= horizon
        served = HazardModel.score_by_era(eras, players, moments.silences, horizon)
        alone = risks_by_silence([(each.baseline, rows) for each, rows in eras], moments.silences, horizon)
        factors = None
        if any(each.correction for each, _ in eras):
            corrections = [(each.correction, each.served.pivot, rows.stop - rows.start) for each, rows in eras]
            factors = served.evidence(corrections, horizon, lasted)
        yield _Outcomes(_logit(np.array([served.risks, alone])), lasted, moments, eras, players, factors)


def _sum(evidence: _Evidence, more: Floats) -> _Evidence:
    total: _Evidence = (more + np.array(evidence or 0.0)).tolist()
    return total


def _in_eras(checkpoints: Sequence[Checkpoint], moments: Moments) -> Moments:
    """Return the moments at which a model was being served, in order of time."""
    order = np.argsort(moments.times, kind="stable")[np.count_nonzero(moments.times <= checkpoints[0].time) :]
    return Moments(*(column[order] for column in moments))


def _parts(checkpoints: Sequence[Checkpoint], moments: Moments) -> Iterator[tuple[_Eras, Moments]]:
    """Yield the moments a few thousand at a time, with their eras."""
    edges = [*moments.times.searchsorted([each.time for each in checkpoints], "right").tolist(), len(moments.times)]
    spans = [(each, start, end) for each, (start, end) in zip(checkpoints, pairwise(edges), strict=True) if start < end]
    for first in range(0, len(moments.times), _SCORED_AT_ONCE):
        last = first + _SCORED_AT_ONCE
        eras = [
            (each.model, slice(max(start, first) - first, min(end, last) - first))
            for each, start, end in spans
            if start < last and end > first
        ]
        yield eras, Moments(*(column[first:last] for column in moments))


def _logit(risks: Floats) -> Floats:
    risks = risks.clip(1e-6, 1 - 1e-6)
    return np.log(risks / (1 - risks))


def too_short(churns: int, returns: int) -> str:
    """Explain why so many moments of each outcome give no record. Only an empty one just needs time to pass."""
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
