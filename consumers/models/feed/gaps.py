"""What a tick says about the feed: the operator's word, the gaps that are final, and all others judged afresh."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from consumers.models.feed.attendance import EVERYONE, DayAttendance
from consumers.models.feed.scan import GameScan, Scan, ValueScan, hours_of
from consumers.players.timeline import NEVER, WHOLE_GAME, GameTimeline, Gap
from schemas.game import Game
from schemas.times import HOUR


def find_gaps(
    days: Mapping[int, DayAttendance],
    timeline: GameTimeline,
    time: int,
    game: Game,
    *,
    learns: bool,
) -> tuple[tuple[Gap, ...], int | None]:
    """Gives the gaps as of the time, and the instant at which another may turn out to have begun."""
    trusted = [(period.start // HOUR, -(-(period.end or NEVER) // HOUR)) for period in game.feed.trust]
    gaps = [gap for gap in timeline.gaps if gap.final and gap.cause != "declared" and not _overlaps(gap, trusted)]
    gaps += _declared(days, timeline, time, game, gaps)

    until, settled = time // HOUR, timeline.cutoff // HOUR
    holds = [GameScan(days, EVERYONE, gaps, game.churn_after).run(settled, until, trusted)]
    starts = {value: settled for day, each in days.items() if day >= settled // 24 - 7 for value in each.large_values}
    for gap in timeline.gaps:
        if gap.segment != WHOLE_GAME and not gap.final:
            audience = gap.segment, gap.value
            starts[audience] = min(starts.get(audience, settled), gap.start // HOUR)
    for audience, start in sorted(starts.items()):
        holds.append(ValueScan(days, audience, gaps, game.churn_after).run(start, until, trusted))

    gaps = [replace(gap, final=True) if learns and gap.end + game.lateness <= time else gap for gap in gaps]
    gaps.sort(key=lambda gap: (gap.start, gap.segment, gap.value))
    return tuple(gaps), min(filter(None, holds), default=None)


def _declared(
    days: Mapping[int, DayAttendance], timeline: GameTimeline, time: int, game: Game, found: list[Gap]
) -> Iterator[Gap]:
    known = {(gap.start, gap.end, gap.segment, gap.value): gap for gap in timeline.gaps if gap.final}
    for period in game.feed.gaps:
        name, _, value = (period.segment or "").partition(":")
        segment = game.segments.index(name) if name else WHOLE_GAME
        gap = Gap(period.start, period.end or NEVER, segment, value, cause="declared")
        if final := known.get((gap.start, gap.end, segment, value)):
            yield replace(final, cause="declared")
        elif gap.start <= time:
            start, end = hours_of(gap)
            scan = Scan(days, (segment, value), list(found), game.churn_after)
            expected, observed = scan.measured(start, max(min(end, time // HOUR), start))
            yield replace(gap, expected=expected, observed=observed)


def _overlaps(gap: Gap, spans: list[tuple[int, int]]) -> bool:
    start, end = hours_of(gap)
    return any(start < last and first < end for first, last in spans)
