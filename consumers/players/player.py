"""The state that Redis keeps for one player. Times and spans are microseconds.

These layouts are a stored format. Fields are packed by position, so add a new one at the end, with a default.
"""

import math
from enum import IntEnum

import msgspec
from msgspec import Struct, field

from consumers.players.aggregates import Aggregates
from consumers.players.valuation import ValueHistory
from schemas.times import DAY, SECOND

NOT_SENT = -1_000_000
"""The `score` or `wins` of a session in which no event carried that measure. No real one is so low."""

_LARGEST = 2**62

Outages = tuple[tuple[int, int], ...]
"""The start and the end of each gap in the whole game's feed, in order. They do not overlap."""


class Session(Struct, array_like=True, gc=False, order=True):
    """One unbroken stretch of play, or one session summary."""

    first: int
    """The time of its first event."""
    end: int
    size: int
    """The number of its events, inner ones included."""
    lead: int = 0
    """How long before `first` play began, where events have durations."""
    names: int = 0
    """A bit for each name among its events, by hash. `signals.py` fills this and the next five."""
    exit: int = 0
    """A code for its last event's name and outcome."""
    tries: int = 0
    wins: int = 0
    scores: int = 0
    score: int = 0
    """The sum of log(1 + score) over its `scores` scored events, in thousandths."""

    def absorb(self, other: "Session") -> None:
        """Extend this session with another that touches it."""
        start = min(self.first - self.lead, other.first - other.lead)
        self.end, self.exit = max((self.end, self.exit), (other.end, other.exit))
        self.first = min(self.first, other.first)
        self.lead = self.first - start
        self.size += other.size
        self.names |= other.names
        self.tries += other.tries
        self.wins += other.wins
        self.scores += other.scores
        self.score += other.score


class SessionStats(Struct, array_like=True, gc=False, frozen=True):
    """A player's sessions up to and including one, as the risk model sees them."""

    sessions: int = 0
    start: int = 0
    end: int = 0
    size: int = 0
    days: int = 0
    """The number of days, in UTC, on which a session ended."""
    gap: int = 0
    """Seconds of silence before the last session. This and the next two leave out outages."""
    idle: int = 0
    """Seconds of silence between all sessions."""
    lapses: int = 0
    fast: int = 0
    """This and the next two count sessions in thousandths, decayed over 1/7, 1 and 4 times `churn_after`."""
    medium: int = 0
    slow: int = 0
    events: int = 0
    length: int = 0
    """The length of the last session, in seconds. The fields below also describe the last session."""
    names: int = 0
    score: int = 0
    """The mean of log(1 + score), in thousandths, or NOT_SENT."""
    wins: int = 0
    """Wins less losses, in thousandths of the tries, or NOT_SENT."""
    exit: int = 0

    def then(self, session: Session, churn_after: int, outages: Outages = ()) -> "SessionStats":
        """Return these statistics as they stand after one more session."""
        first, end, before = session.first, session.end, self.end
        play = (
            self.events + session.size,
            (end - first + session.lead) // SECOND,
            session.names.bit_count(),
            session.score // session.scores if session.scores else NOT_SENT,
            2000 * session.wins // session.tries - 1000 if session.tries else NOT_SENT,
            session.exit,
        )
        if not self.sessions:
            return SessionStats(1, first, end, session.size, 1, 0, 0, 0, 1000, 1000, 1000, *play)
        if end < before:
            end = before
        gap, fading = first - before if first > before else 0, (before - end) / churn_after
        for start, until in reversed(outages):
            if until <= before:
                break
            gap -= max(min(until, first) - max(start, before), 0)
        return SessionStats(
            self.sessions + 1,
            self.start,
            end,
            session.size,
            self.days + (end // DAY > before // DAY),
            seconds := gap // SECOND,
            self.idle + seconds,
            self.lapses + (gap >= churn_after),
            1000 + round(self.fast * math.exp(fading * 7)),
            1000 + round(self.medium * math.exp(fading)),
            1000 + round(self.slow * math.exp(fading / 4)),
            *play,
        )


class SentAs(IntEnum):
    """What the records so far say that an id is."""

    UNKNOWN = 0
    """It may be either an account or a guest."""
    GUEST = 1
    ACCOUNT = 2
    LINK_ONLY = 3
    """A link without play has named it as a guest, and nothing else has."""


class Player(Struct, array_like=True, gc=False, tag=3):
    """All that is stored under one id.

    A record with no `events` is not yet, or no longer, a player. It is an alias of an account, an excluded or erased
    id, or an id for which only traits and events that are not play have been sent.
    """

    id: str
    aggregates: Aggregates
    """The sums, peaks and distinct values of all of the player's events, from which features are read."""
    reached: list[int]
    """When each activation, and then `finished`, was first reached; 0 if it has not been."""
    progress: list[list[int]]
    """For each of those with `times`: the number of matches in `past`, then the times of the earliest later ones."""
    activated_in: list[int]
    """The session of `past`, counted from 1, in which each activation switched on; 0 if it did in none."""
    segments: list[tuple[int, str]]
    """The time and text of the latest value of each segment; (0, "") if there is none."""
    events: int = 0
    first_seen: int = 0
    last_seen: int = 0
    open: list[Session] = field(default_factory=list)
    """The recent sessions, in order. A late event may still extend or join them."""
    past: SessionStats = SessionStats()
    """The statistics of all earlier sessions. See `fold.py`."""
    erased: int = 0
    """Events dated up to this instant are refused."""
    value: ValueHistory | None = None
    account: bytes = b""
    """For an alias, the address of its account, which has all of its play."""
    guests: dict[bytes, int] = field(default_factory=dict)
    """The address of each guest id that was sent with this account, and the `LinkState` of their link."""
    excluded: bool = False
    sent_as: SentAs = SentAs.UNKNOWN

    @property
    def sessions(self) -> int:
        """Return the number of sessions, folded and open."""
        return self.past.sessions + len(self.open)

    @property
    def last_end(self) -> int:
        """Return when the last session ended, from which silence counts, or 0 for a player without a session."""
        return max(self.open[-1].end, self.past.end) if self.open else self.past.end

    def history(self, churn_after: int, outages: Outages = ()) -> SessionStats:
        """Return the statistics of all sessions so far, the open ones included."""
        past = self.past
        for session in self.open:
            past = past.then(session, churn_after, outages)
        return past


_encode = msgspec.msgpack.Encoder().encode
unpack_player = msgspec.msgpack.Decoder(Player).decode


def pack(player: Player) -> bytes:
    """Encode a player for Redis."""
    try:
        return _encode(player)
    except OverflowError:
        # Thousands of values near the limit of a number outgrow 64 bits. Such a total sticks at its ceiling.
        player.aggregates.sums = [max(-_LARGEST, min(_LARGEST, cell)) for cell in player.aggregates.sums]
        return _encode(player)
