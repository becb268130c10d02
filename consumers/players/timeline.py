"""The game's time as of the latest tick: the watermark, and the gaps in the feed, in which silence does not count.

These layouts are a stored format, in ticks and in each shard's state.
"""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from consumers.players.player import Outages, Player
from schemas import limits
from schemas.game import Game
from schemas.times import DAY, HOUR, MINUTE, SECOND

NEVER = 2**62
WHOLE_GAME = -1
DOWNTIME = 2 * MINUTE
"""Senders retry through a shorter restart. After a longer one, messages wait until somebody plays."""

_LIVE_PERIODS = (HOUR, 30 * MINUTE, 15 * MINUTE, 5 * MINUTE, MINUTE, 15 * SECOND, 5 * SECOND)
"""Each divides an hour, so that live steps include the times of the steps over history."""


class Gap(Struct, frozen=True, array_like=True):
    """A time over which the feed cannot be seen to have worked, for everyone or for one value of a segment."""

    start: int
    end: int = NEVER
    """It is open while this is later than the clock."""
    segment: int = WHOLE_GAME
    """The segment's place in the definition."""
    value: str = ""
    expected: int = 0
    """This and the next count each player once in each hour."""
    observed: int = 0
    final: bool = False
    """Until a gap is final, late events may shrink it or withdraw it."""
    cause: Literal["shortfall", "silence", "declared"] = "shortfall"
    """`silence` is for a game in which too few returns were expected to judge by."""
    new_normal: bool = False
    """It closed because it had lasted, and the play in it is what is expected from then on."""

    def label(self, game: Game) -> str | None:
        """Return the gap's segment, such as platform:ios, or None for a gap of the whole game."""
        return None if self.segment == WHOLE_GAME else f"{game.segments[self.segment]}:{self.value}"


class Shortfall(Struct, frozen=True, array_like=True):
    """Clearly less play than was expected. It holds the triggers' messages, and changes no figure."""

    start: int
    cause: Literal["quiet", "regulars", "restart"]
    """Few play in the last minutes, many regulars stopped together, or nobody has played since Onemore was down."""
    expected: int = 0
    observed: int = 0
    end: int = NEVER
    """From then on it holds only the messages of the players who fell silent at its start."""
    found: int = 0
    """The end of the time that the evidence is from."""

    def strands(self, player: Player, churn_after: int) -> bool:
        """Say whether the player was active at its start, and has not been seen since it was found."""
        return self.cause == "regulars" and self.start - churn_after < player.last_seen < self.found


class GameTimeline(Struct, frozen=True):
    """The watermark, with the gaps and shortfalls that were known at that time."""

    clock: int = 0
    """The watermark, which is the time of the latest tick. For players whom an open gap covers, see `clock_of`."""
    cutoff: int = 0
    """Rows that were released by then may be learned: no event that is on time, and no new gap, can change them."""
    too_late_until: int = 0
    """Events dated up to then are too late for the live player, and their deduplication keys are forgotten."""
    gaps: tuple[Gap, ...] = ()
    """The gaps, in the order of their starts."""
    shortfalls: tuple[Shortfall, ...] = ()
    """The shortfalls that may still hold messages."""

    def after(
        self,
        time: int,
        gaps: tuple[Gap, ...],
        hold: int | None,
        game: Game,
        *,
        learns: bool,
        shortfalls: tuple[Shortfall, ...] = (),
    ) -> "GameTimeline":
        """Return the timeline after one more tick, which brings the recent gaps.

        `hold` is an instant at which a gap may turn out to have begun, so learning must not pass it.
        """
        older = (gap for gap in self.gaps if gap.end < self.too_late_until and gap not in gaps)
        gaps = tuple(sorted([*older, *gaps], key=lambda gap: gap.start))[-limits.GAPS :]
        if not learns:
            return GameTimeline(time, self.cutoff, self.too_late_until, gaps, shortfalls)
        # An open gap leaves all as an import up to its start would, so one stray event changes no model.
        period = learning_period(game)
        unsettled = (
            gap.start // period * period - game.lateness if gap.end > time else gap.start
            for gap in gaps
            if gap.segment == WHOLE_GAME and not gap.final
        )
        cutoff = max(self.cutoff, min(time - game.lateness, hold or NEVER, *unsettled))
        awaited = (gap.start - 1 for gap in gaps if gap.end > time - game.horizon)
        too_late_until = max(self.too_late_until, min(cutoff - game.churn_after, NEVER, *awaited))
        return GameTimeline(time, cutoff, too_late_until, gaps, shortfalls)

    def open_gaps(self) -> list[Gap]:
        """Return the gaps that have not ended by the watermark."""
        return [gap for gap in self.gaps if gap.end > self.clock]

    def outages(self) -> Outages:
        """Return the gaps of the whole game, with those that overlap made one."""
        merged: list[tuple[int, int]] = []
        for gap in self.gaps:
            if gap.segment == WHOLE_GAME:
                start, end = merged.pop() if merged and gap.start <= merged[-1][1] else (gap.start, gap.end)
                merged.append((start, max(end, gap.end)))
        return tuple(merged)

    def game_clock(self) -> int:
        """Return the watermark of the whole game, which stays at the start of an open gap that covers everyone."""
        return min([self.clock, *(gap.start for gap in self.open_gaps() if gap.segment == WHOLE_GAME)])

    def clock_of(self, player: Player) -> int:
        """Return the player's watermark, which is earlier than `clock` just when an open gap covers them."""
        return next((gap.start for gap in self._covering(player) if gap.end > self.clock), self.clock)

    def silence(self, player: Player, until: int) -> int:
        """Return the time from the player's last session to a later instant, without the gaps that cover them."""
        reached = player.last_end
        silence = until - reached
        for gap in self._covering(player):
            silence -= max(min(gap.end, until) - max(gap.start, reached), 0)
            reached = max(reached, gap.end)
        return silence

    def _covering(self, player: Player) -> Iterator[Gap]:
        """Yield the gaps that end after the player's last session, and are the whole game's or their segment's."""
        for gap in self.gaps:
            if gap.end > player.last_end and (
                gap.segment == WHOLE_GAME or player.segments[gap.segment][1] == gap.value
            ):
                yield gap


def learning_period(game: Game) -> int:
    """Return the time between learning steps over history."""
    return DAY if game.churn_after >= DAY else HOUR


def live_period(game: Game) -> int:
    """Return the time between live learning steps: an hour, or less in proportion where churn takes under a week."""
    return next((period for period in _LIVE_PERIODS if period <= game.churn_after // 168), SECOND)


def step_at(cutoff: int, game: Game) -> int:
    """Return the time of the last learning step that needs no row released after `cutoff`."""
    period = live_period(game)
    return (cutoff + game.lateness) // period * period
