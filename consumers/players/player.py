"""What is stored about a player, and what a settled session teaches. Times and spans are microseconds.

These layouts are a stored format: fields are packed by position, so add new ones at the end, with a default.
"""

import math
from collections.abc import Iterable
from enum import IntEnum
from functools import reduce

import msgspec
from msgspec import Struct, field

from consumers.players.aggregates import Aggregates, merge
from consumers.players.record import PlayRecord
from consumers.players.valuation import ValueHistory
from schemas.times import DAY, SECOND

_LARGEST = 2**62


class Session(Struct, array_like=True, gc=False, order=True):
    first: int
    """The time of its first event."""
    end: int
    size: int
    """Its events, inner ones included."""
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
    """The sum of their logs, in thousandths."""
    released: int = 0
    """How many parts of the wait that follows it have been."""

    def absorb(self, other: "Session") -> None:
        """Become one session with another that touches it."""
        start = min(self.first - self.lead, other.first - other.lead)
        self.end, self.exit, self.released = max(
            (self.end, self.exit, self.released), (other.end, other.exit, other.released)
        )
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
    """Days, in UTC, on which a session ended."""
    gap: int = 0
    """Seconds of silence before the last session."""
    idle: int = 0
    """Seconds of silence between all sessions."""
    lapses: int = 0
    fast: int = 0
    """This and the next two count sessions in thousandths, decayed over 1/7, 1 and 4 times `churn_after`."""
    medium: int = 0
    slow: int = 0
    events: int = 0
    length: int = 0
    """In seconds. This and the rest are of the last session."""
    names: int = 0
    score: int = 0
    """The mean of log(1 + score), in thousandths."""
    wins: int = 0
    """Wins less losses, in thousandths of the tries."""
    exit: int = 0

    def then(self, session: Session, churn_after: int) -> "SessionStats":
        first, end, before = session.first, session.end, self.end
        play = (
            self.events + session.size,
            (end - first + session.lead) // SECOND,
            session.names.bit_count(),
            session.scores and session.score // session.scores,
            session.tries and 2000 * session.wins // session.tries - 1000,
            session.exit,
        )
        if not self.sessions:
            return SessionStats(1, first, end, session.size, 1, 0, 0, 0, 1000, 1000, 1000, *play)
        if end < before:
            end = before
        gap, fading = first - before if first > before else 0, (before - end) / churn_after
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


class Lapse(Struct, array_like=True, gc=False):
    """A wait that has outlasted `churn_after`, and is still followed."""

    past: SessionStats
    released: int
    back: int = 0
    """When the player returned, once that session has settled."""


class EarlyWindow(Struct, array_like=True, gc=False):
    """A player's frozen early window, for the regressors."""

    features: bytes
    """Little-endian 32-bit floats; NaN is missing."""
    end: int
    """When the early window ended; 0 once the outcome window has closed too."""
    sessions: int | None = 0
    """Sessions in the outcome window. None if a gap in the feed spoiled the count."""


class SentAs(IntEnum):
    """What the records so far say that an id is."""

    UNKNOWN = 0
    """It may be either. So is every player that releases before 2.0 stored."""
    GUEST = 1
    ACCOUNT = 2
    LINK_ONLY = 3
    """A link without play has named it as a guest, and nothing else has."""


class Player(Struct, array_like=True, gc=False, tag=1):
    """One with no `events` is not yet, or no longer, a player: it is an alias, excluded, erased or only traits."""

    id: str
    latest: Aggregates
    """The whole tally, other than `early_aggregates`."""
    reached: list[int]
    """When each activation, and then `finished`, was first reached; 0 if it has not been."""
    progress: list[list[int]]
    """For each of those with `times`: how many matches have settled, then the times of the earliest others."""
    activated_in: list[int]
    """The settled session, counted from 1, in which each activation switched on; 0 if in none."""
    segments: list[tuple[int, str]]
    """The time and text of the latest value of each segment; (0, "") if there is none."""
    events: int = 0
    first_seen: int = 0
    last_seen: int = 0
    open: list[Session] = field(default_factory=list)
    past: SessionStats = SessionStats()
    run: int = 0
    """The session after which the player first lapsed or was censored; 0 while neither has happened."""
    lapsed: bool = False
    early_times: list[int] = field(default_factory=list)
    """Until the early window settles: the time of each of `early_aggregates`, and then of `latest`."""
    early_aggregates: list[bytes] = field(default_factory=list)
    early_window: EarlyWindow | None = None
    erased: int = 0
    """Events dated up to this instant are refused."""
    value: ValueHistory | None = None
    record: PlayRecord = field(default_factory=PlayRecord)
    account: bytes = b""
    """For an alias, the address of its account, which has all of its play."""
    guests: dict[bytes, int] = field(default_factory=dict)
    """The address of each guest id that was sent with this account, and the `LinkState` of their link."""
    excluded: bool = False
    hours: int = 0
    """Bit j is set if they played j hours before the hour of `last_seen`."""
    lapses: list[Lapse] = field(default_factory=list)
    sent_as: SentAs = SentAs.UNKNOWN

    @property
    def sessions(self) -> int:
        return self.past.sessions + len(self.open)

    @property
    def last_end(self) -> int:
        """When the last session ended, from which silence counts. 0 without a session."""
        return max(self.open[-1].end, self.past.end) if self.open else self.past.end

    @property
    def aggregates(self) -> Aggregates:
        """Of all events so far."""
        return merge(total(self.early_aggregates), self.latest) if self.early_aggregates else self.latest

    def history(self, churn_after: int) -> SessionStats:
        """All sessions so far, the open ones too."""
        past = self.past
        for session in self.open:
            past = past.then(session, churn_after)
        return past


class LabeledSession(Struct, array_like=True, gc=False):
    player: bytes
    """The digest of the id."""
    past: SessionStats
    before: int
    """Bit j is set if activation j was on before the session."""
    after: int
    silence: int | None
    """How long the player stayed away, up to `churn_after`, which means that they quit. None if they had finished."""
    value: float = 0.0


class Wait(Struct, array_like=True, gc=False):
    """What was seen from `since` to `until` after a session, of a player who was still away at `since`."""

    player: bytes
    past: SessionStats
    state: int
    """The mask of activations after the session."""
    since: int
    until: int
    silence: int
    """How long the player stayed away, up to `until`."""
    censored: bool
    """A gap began at `until`, so no more of this wait will follow."""
    segments: list[str]
    """The values that the wait began with. Only for its first day."""


_encode = msgspec.msgpack.Encoder().encode
unpack_player = msgspec.msgpack.Decoder(Player).decode
unpack_aggregates = msgspec.msgpack.Decoder(Aggregates).decode


def total(parts: Iterable[bytes]) -> Aggregates:
    return reduce(merge, map(unpack_aggregates, parts))


def pack(value: Player | Aggregates) -> bytes:
    try:
        return _encode(value)
    except OverflowError:
        # Thousands of values near the limit of a number outgrow 64 bits. Such a total sticks at its ceiling.
        aggregates = value.latest if isinstance(value, Player) else value
        aggregates.sums = [max(-_LARGEST, min(_LARGEST, cell)) for cell in aggregates.sums]
        return _encode(value)
