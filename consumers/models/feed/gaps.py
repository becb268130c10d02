"""Finds gaps: times in which almost none of the expected returns came, and hardly anybody else did either.

A CUSUM test over the hours compares an outage (1% of the expected returns) with a working feed (30%). Where it is
decisive, the play of all players, new ones included, then says where the gap begins and ends, and whether enough of
them went on playing to make it no gap at all. Where too few returns are expected for that test, only a long and total
silence is a gap.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from consumers.models.arrays import Bools, Floats
from consumers.models.feed.attendance import EVERYONE, LARGE_SHARE, WEEK, Audience, Series
from consumers.models.feed.expectation import Expectation, cusum, last_zero, least_of_neighbours, trailing
from consumers.players.timeline import NEVER, Gap
from schemas.game import Game
from schemas.times import DAY, HOUR

_DARK, _WORKING = 0.01, 0.3
_DECISIVE = 5.0
"""The log-likelihood ratio that opens a gap. A total silence reaches it after 17 expected returns."""
_SUGGESTIVE, _LASTING_HOURS = 1.5, 24
"""This is enough if the whole game's new players have vanished too, and for this long. Alone they are no evidence."""
_NO_CHANCE, _ESTABLISHED = 25, 15
"""A long silence is no chance if each of the last three weeks would have brought this many players into it.

In a game's first week, the second number of players must have come before it.
"""
_RESUMED = 0.25
"""Play has stopped while it is below this share of the expected returns."""
_SURVIVORS, _SURVIVING_SHARE = 10, 0.02
"""If this many players a day go on playing, and this share of those expected, the feed works."""
_SEVERAL = 3
"""Fewer players in a day may be testers."""
_WEEK_HOURS = 24 * WEEK


class _Suspect(NamedTuple):
    """Hours that may be the beginning of a gap."""

    start: int
    decisive: int
    silent: bool = False
    """They are suspect because nobody at all played."""


class GapSearch:
    """Searches one audience's hours. `known` are the gaps that stand already, of any audience."""

    def __init__(self, audiences: Mapping[Audience, Series], audience: Audience, known: Sequence[Gap], game: Game):
        self._audiences, self._audience, self._game = audiences, audience, game
        self._series = audiences[audience]
        self._grid = grid = self._series.grid
        covering = [gap for gap in known if (gap.segment, gap.value) in (EVERYONE, audience)]
        trusted = [(period.start, period.end or NEVER) for period in game.feed.trust]
        own = [(gap.start, gap.end) for gap in covering if (gap.segment, gap.value) == audience]
        self._settled = grid.covered([*trusted, *own])
        """A gap ends where these hours begin."""
        self._unseen = grid.covered((gap.start, gap.end) for gap in covering if not gap.new_normal)
        self.unjudged = self._settled | grid.covered((gap.start, gap.end) for gap in covering)
        self._patience = max(4 * game.churn_after // HOUR, 2 * _WEEK_HOURS)
        self.gaps: list[Gap] = []
        self.hold: int | None = None
        """The instant at which a gap may yet turn out to have begun."""
        self._expect()

    def run(self) -> None:
        """Find the gaps in order of time. Each is left out of the expectation by which the next is found."""
        at, dismissed = 0, -_WEEK_HOURS
        while suspect := min(filter(None, (self._missing_returns(at), self._silence(at))), default=None):
            start, due = suspect.start, self._due(suspect) * ~self.unjudged
            if not suspect.silent and (stopped := self._where_play_stopped(suspect, due)) > start:
                at = stopped
                continue
            end, new_normal = self._end(suspect, due)
            # In a game that has just shrunk, a few empty hours are no surprise.
            too_short = start < dismissed + _WEEK_HOURS and end - start < 24
            if not suspect.silent and (too_short or end <= start or self._has_heir(start, end, due)):
                at, dismissed = max(start + 24, suspect.decisive), start
                continue
            self._note(suspect, end, due, new_normal=new_normal)
            at = max(end, suspect.decisive)
        self._find_hold(at)

    def measure(self, start: int, end: int) -> tuple[int, int]:
        """Return the player-hours that were expected and observed between two instants."""
        first, last = self._grid.hour_from(start), self._grid.hour_from(end)
        if first >= last:
            return 0, 0
        due = self._due(_Suspect(first, first + 1))
        return round(due[first:last].sum()), round(self._series.present[first:last].sum())

    def _expect(self) -> None:
        """Work out each whole hour's evidence for an outage, from all that is known so far."""
        series, grid = self._series, self._grid
        self.expectation = Expectation(series, self._unseen)
        own, whole = (trailing(each.players, 4 * WEEK) for each in (series, self._audiences[EVERYONE]))
        judged, expected = (own >= LARGE_SHARE * whole)[grid.day] & ~self.unjudged, self.expectation
        self._evidence = (judged * _evidence(series.returning, expected.returns) / expected.dispersion)[:-1]
        self._of_all_play = (judged * _evidence(series.present, expected.play) / expected.play_dispersion)[:-1]

    def _missing_returns(self, at: int) -> _Suspect | None:
        sums = cusum(self._evidence[at:])
        enough = sums > _DECISIVE
        if self._audience == EVERYONE:
            of_all, hours = cusum(self._of_all_play[at:]), np.arange(len(sums))
            lasted = hours - np.maximum.accumulate(hours * (of_all == 0))
            enough |= (sums > _SUGGESTIVE) & (of_all > _DECISIVE) & (lasted >= _LASTING_HOURS)
        decisive = int(np.argmax(enough))
        return _Suspect(at + last_zero(sums, decisive), at + decisive) if decisive else None

    def _silence(self, at: int) -> _Suspect | None:
        """Return the next total silence of the whole game that is neither chance nor a weekly habit.

        It must last `churn_after`, or half of that in the first week, when nothing else can show an outage.
        """
        if self._audience != EVERYONE:
            return None
        series, churn_after = self._series, self._game.churn_after / HOUR
        first = int(np.argmax(series.present > 0))
        marks = np.append(np.flatnonzero((series.last_play > 0) | self.unjudged), self._grid.now)
        long = np.flatnonzero(np.diff(marks) - 1 > churn_after / 2)
        for start, end in zip((marks[long] + 1).tolist(), marks[long + 1].tolist(), strict=True):
            if start < at or start <= first or self._is_weekly(start, end, first):
                continue
            before, length = series.arrived[first:start][~self._unseen[first:start]], end - start
            if len(before) < _WEEK_HOURS:
                suspect = before.sum() >= _ESTABLISHED or length >= max(churn_after, 2 * _WEEK_HOURS)
            else:
                weeks = (before[-back * _WEEK_HOURS :][:_WEEK_HOURS] for back in (1, 2, 3))
                usual = min(np.resize(week, length).sum() for week in weeks)
                suspect = length >= churn_after and (usual >= _NO_CHANCE or length >= self._patience)
            if suspect:
                return _Suspect(start, end, silent=True)
        return None

    def _is_weekly(self, start: int, end: int, first: int) -> bool:
        """Say whether these hours were all but empty a week earlier or later too, in a week that had play."""
        present = self._series.present
        for shift in (-_WEEK_HOURS, _WEEK_HOURS):
            if end - start < _WEEK_HOURS and first <= start + shift and end + shift <= self._grid.now:
                week = present[max(end + shift - _WEEK_HOURS, 0) : end + shift].sum()
                if present[start + shift : end + shift].sum() < _RESUMED * week * (end - start) / _WEEK_HOURS:
                    return True
        return False

    def _due(self, suspect: _Suspect) -> Floats:
        """Return each hour's returns, had they stayed at the level that was expected when the suspect hours began.

        The expectation itself fades during an outage, as the players seem to leave.
        """
        grid, day = self._grid, self._grid.day[suspect.start]
        usual = self.expectation.usual[day : day + WEEK].ravel()[(grid.slot - 24 * day) % _WEEK_HOURS]
        hours = slice(suspect.start, suspect.start + int(np.argmax(usual[suspect.start :] > 0)) + 24)
        due = usual * self.expectation.returns[hours].sum() / max(usual[hours].sum(), 1e-9)
        due[-1] *= grid.time % HOUR / HOUR
        return np.asarray(due)

    def _where_play_stopped(self, suspect: _Suspect, due: Floats) -> int:
        lacking = (_RESUMED * due - self._series.present)[suspect.start : suspect.decisive]
        return suspect.start + last_zero(cusum(lacking), len(lacking))

    def _end(self, suspect: _Suspect, due: Floats) -> tuple[int, bool]:
        """Return the hour at which the gap ends, and whether that is only because it has lasted.

        That is the start if it is no gap, and the hour after the present one if it is open.
        """
        series, grid, start = self._series, self._grid, suspect.start
        last = start + int(np.argmax(np.append(self._settled[start:], True)))
        day = int(grid.day[start])
        earlier = series.players[max(day - 8 * WEEK, 0) : day + 1]
        several = min(int(np.median(earlier[earlier > 0])), _SEVERAL) if earlier.any() else 1
        week = grid.by_day(due)[max(day - WEEK, 0) : day + WEEK]
        daily = float((week**2).sum() / max(week.sum(), 1e-9))  # This is a playing day's, if some days have none.
        players_per_hour = series.arrived[:start].sum() / max(series.present[:start].sum(), 1)
        survivors = max(min(_SURVIVORS, _RESUMED * daily), _SURVIVING_SHARE * daily * players_per_hour, several)

        lively = series.players >= several
        sums = cusum((series.present * lively[grid.day] - _RESUMED * due)[suspect.decisive : last])
        resumed = int(np.argmax(sums >= survivors))
        end = suspect.decisive + last_zero(sums, resumed) if resumed else last

        if daily:
            players = series.arrived if end - start >= 24 else series.present
            lacking = np.append(0, (survivors * due / daily - players)[start:end].cumsum())
            worst = int(np.argmax(lacking))
            if lacking[-1] <= 0 and lacking[worst] < survivors and not suspect.silent:
                return start, False
            if lacking[worst] - lacking[-1] >= survivors:
                end = max(start + worst, suspect.decisive)
        lasted = self._lasted_until(start, series.players >= _SEVERAL)
        return (lasted, True) if lasted < end else (end, False)

    def _lasted_until(self, start: int, lively: Bools) -> int:
        """Return the hour from which the little play that there is counts as normal, or NEVER."""
        if self._audience != EVERYONE:
            return start + self._patience
        since = previous = start
        for hour in self._grid.starts[1:][lively].tolist():
            if hour > start:
                since = hour if hour - previous > self._patience // 4 else since
                previous = hour
                if hour - since >= self._patience:
                    return int(hour)
        return NEVER

    def _has_heir(self, start: int, end: int, due: Floats) -> bool:
        """Say whether another value of the segment has taken this one's place, with players under new ids."""
        end = min(end, start + 48)
        for (segment, _), other in self._audiences.items():
            if segment == self._audience[0] and other is not self._series:
                now, before = (other.present[max(start - by, 0) : max(end - by, 0)].sum() for by in (0, _WEEK_HOURS))
                if now - 3 * before >= due[start:end].sum() / 2:
                    return True
        return False

    def _note(self, suspect: _Suspect, end: int, due: Floats, *, new_normal: bool) -> None:
        start, grid = suspect.start, self._grid
        expected, observed = round(due[start:end].sum()), round(self._series.present[start:end].sum())
        by_returns = self._evidence[start : suspect.decisive].sum() > _SUGGESTIVE or not suspect.silent
        self.gaps.append(
            Gap(
                self._instant(start),
                NEVER if end > grid.now else grid.instant(end),
                *self._audience,
                expected,
                observed,
                cause="shortfall" if by_returns else "silence",
                new_normal=new_normal,
            )
        )
        self.unjudged[start:end] = True
        self._unseen[start:end] = not new_normal
        self._expect()

    def _instant(self, start: int) -> int:
        """Return the time at which a gap that starts in this hour begins.

        Where the whole feed falls silent, the gap begins with its last event.
        """
        last_play = self._series.last_play
        if self._audience == EVERYONE:
            for hour in range(max(start, 1), min(start + 3, len(last_play))):
                if last_play[hour - 1] and not last_play[hour] and not self.unjudged[hour - 1]:
                    return int(last_play[hour - 1])
        return self._grid.instant(start)

    def _find_hold(self, at: int) -> None:
        """Hold learning where evidence has begun to build, if it can still become decisive."""
        now, starts = self._grid.now, []
        if self.unjudged[now] or at >= now:
            return
        start = at + last_zero(cusum(self._evidence[at:]), now - at)
        week = slice(max(start - _WEEK_HOURS, 0), start)
        possible = (_WORKING - _DARK) * (self.expectation.returns / self.expectation.dispersion)[week].sum()
        if now - _WEEK_HOURS < start < now and possible > _DECISIVE:
            suspect = _Suspect(start, now)
            starts.append(self._where_play_stopped(suspect, self._due(suspect) * ~self.unjudged))
        if self._audience == EVERYONE:
            played = int(np.flatnonzero((self._series.last_play > 0) | self.unjudged)[-1]) + 1
            if (now - played) * HOUR < self._game.churn_after + DAY:
                starts.append(played)
        self.hold = min((self._instant(each) for each in starts if each < now), default=None)


def _evidence(observed: Floats, expected: Floats) -> Floats:
    """Return each hour's log-likelihood ratio of an outage against a working feed, for Poisson counts."""
    # Play in the hour before or after may be this hour's, moved by daylight saving in another zone.
    moved = np.convolve(observed, [1, 0, 1])[1:-1] > _RESUMED * expected
    moved[-2:] = True  # The hour after these is not over.
    expected = np.where(moved, least_of_neighbours(expected), expected)
    return (_WORKING - _DARK) * expected - math.log(_WORKING / _DARK) * observed
