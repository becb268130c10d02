"""Finds the gaps and shortfalls that a tick carries.

Periods that game.toml declares and gaps that are final are kept as they are. Everything else is judged afresh.
"""

from msgspec.structs import replace

from consumers.models.feed.attendance import EVERYONE, Attendance, Grid, Series
from consumers.models.feed.gaps import GapSearch
from consumers.models.feed.shortfalls import LastMinutes, lost_regulars
from consumers.players.timeline import NEVER, WHOLE_GAME, GameTimeline, Gap, Shortfall
from schemas.game import Game
from schemas.times import DAY, HOUR

_FILLING_SHARE, _FILLING_HOURS = 0.01, 3


class Survey:
    """The state of the feed at `time`, given the timeline of the tick before. Gaps that ended by `final` are final."""

    def __init__(self, attendance: Attendance, timeline: GameTimeline, time: int, final: int, game: Game) -> None:
        self.hold: int | None = None
        """The instant at which another gap may turn out to have begun."""
        self.shortfalls: tuple[Shortfall, ...] = ()
        self._timeline, self._game = timeline, game
        self._whole: tuple[Series, GapSearch] | None = None
        declared = _declared(game, time)
        gaps = [gap for gap in timeline.gaps if _stands(gap, attendance, timeline, game)]
        if (first := int(attendance[EVERYONE].hours[:, 0].min(initial=NEVER))) <= time // HOUR:
            gaps = self._search(attendance, Grid(first, time, game.timezone), gaps, declared)
        else:
            gaps += declared
        gaps = [replace(gap, final=True) if gap.end <= final else gap for gap in gaps]
        self.gaps = tuple(sorted(gaps, key=lambda gap: (gap.start, gap.segment, gap.value)))

    def last_minutes(self) -> LastMinutes | None:
        """Return the judge of the last minutes, unless they are in a gap or are trusted."""
        if not self._whole or self._whole[1].unjudged[-1]:
            return None
        ongoing = next((each for each in self._timeline.shortfalls if each.cause == "quiet"), None)
        return LastMinutes(self._whole[0], self._whole[1].expectation, ongoing)

    def _search(self, attendance: Attendance, grid: Grid, standing: list[Gap], declared: list[Gap]) -> list[Gap]:
        """Search the whole game and each watched value for gaps.

        The whole game comes first, since its gaps explain those of every value.
        """
        audiences = {audience: Series(attendance[audience], grid) for audience in sorted(attendance)}
        gaps, searches, too_late = list(standing), {}, self._timeline.too_late_until
        measured = {(gap.start, gap.end, gap.segment, gap.value): gap for gap in self._timeline.gaps if gap.final}
        for audience in audiences:
            search = searches[audience] = GapSearch(audiences, audience, gaps + declared, self._game)
            search.run()
            gaps += (gap for gap in search.gaps if gap.end >= too_late)
        for gap in declared:
            if (known := measured.get((gap.start, gap.end, gap.segment, gap.value))) is not None:
                gaps.append(replace(known, cause="declared"))
            else:
                own = searches.get((gap.segment, gap.value))
                expected, observed = own.measure(gap.start, gap.end) if own else (0, 0)
                gaps.append(replace(gap, expected=expected, observed=observed))
        self.hold = min((each.hold for each in searches.values() if each.hold), default=None)

        series, whole = audiences[EVERYONE], searches.pop(EVERYONE)
        self._whole = series, whole
        dark = [(each.expectation, each.unjudged) for each in searches.values() if each.unjudged.any()]
        patience = max(2 * self._game.churn_after, 2 * DAY)
        self.shortfalls = tuple(lost_regulars(series, whole.expectation, whole.unjudged, dark, patience))
        return gaps


def is_filled(gap: Gap, attendance: Attendance) -> bool:
    """Say whether events have brought play into a gap since it was found."""
    if gap.cause == "declared" or (counts := attendance.get((gap.segment, gap.value))) is None:
        return False
    starts = counts.hours[:, 0] * HOUR
    observed = counts.hours[(gap.start <= starts) & (starts < gap.end), 1].sum()
    return bool(observed >= gap.observed + max(_FILLING_SHARE * gap.expected, _FILLING_HOURS))


def _stands(gap: Gap, attendance: Attendance, timeline: GameTimeline, game: Game) -> bool:
    """Say whether a gap of the last tick is kept as it is. Only a rebuild changes one that is too old for the players.

    A short silence in a young game is judged again, because the next week may show that it is a habit.
    """
    trusted = any(gap.start < (period.end or NEVER) and period.start < gap.end for period in game.feed.trust)
    if not gap.final or gap.cause == "declared" or trusted:
        return False
    may_be_habit = gap.cause == "silence" and gap.end - gap.start < 7 * DAY and _has_play_before(gap, attendance)
    return gap.end < timeline.too_late_until or not (may_be_habit or is_filled(gap, attendance))


def _has_play_before(gap: Gap, attendance: Attendance) -> bool:
    return bool((attendance[EVERYONE].hours[:, 0] * HOUR <= gap.start).any())


def _declared(game: Game, time: int) -> list[Gap]:
    gaps = []
    for period in game.feed.gaps:
        name, _, value = (period.segment or "").partition(":")
        segment = game.segments.index(name) if name else WHOLE_GAME
        gaps.append(Gap(period.start, period.end or NEVER, segment, value, cause="declared"))
    return [gap for gap in gaps if gap.start <= time]
