"""Who has entered each experiment, which is a campaign or a trigger, and what became of them. A rebuild keeps it.

Members are named by digest, so that erasing a player takes the id out of every experiment.
"""

import secrets
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, count
from typing import NamedTuple

import msgspec
from msgspec import Struct

from consumers.log.partitioning import DIGEST_BYTES
from consumers.models.experiments.results import MemberOutcome
from consumers.players.player import Player
from consumers.runtime.wall_clock import now
from consumers.store.fence import Conflict, split, swap
from consumers.store.keys import ExperimentKeys
from consumers.store.namespace import Store
from consumers.store.players import digests_of
from consumers.store.server import Command
from schemas.answers import Reason
from schemas.campaign import Results
from schemas.times import SECOND

_BATCH = 2_048
_READ_AT_ONCE = 16
_HELD_FOR = 30 * SECOND
_WINDOW = struct.Struct("<qq?")
_SESSION = struct.Struct(f"<{DIGEST_BYTES}sq")


class Entrant(Struct, array_like=True, gc=False):
    """A player as they entered."""

    shard: int
    player: bytes
    treated: bool
    risk: float | None = None
    value: float | None = None
    sessions: int = 0
    segments: dict[str, str] = msgspec.field(default_factory=dict)
    reasons: list[Reason] = msgspec.field(default_factory=list)
    repeat: bool = False
    """They have entered before. That opens a window, and only the first entry is kept and measured."""

    @property
    def value_at_risk(self) -> float | None:
        return None if self.risk is None or self.value is None else round(self.risk * self.value, 6)


class Window(NamedTuple):
    opens: int
    closes: int
    treated: bool


class Enrolment(Struct, array_like=True):
    """Some who entered together."""

    opens: int
    closes: int
    made: int
    """On the wall clock. A player who was erased since then is no member, even if they came back."""
    packed: bytes

    def entrants(self) -> list[Entrant]:
        return _decode_entrants(zlib.decompress(self.packed))


class Measurement(Struct):
    """How far an experiment has been measured."""

    token: str
    """Tells it from an earlier experiment of the same name."""
    since: int
    """No window that is still to be measured opens before this."""
    final: int = 0
    """How many enrolments have their outcomes for good."""
    inputs: list[int] = msgspec.field(default_factory=list)
    results: bytes = b""

    def read_results(self) -> Results | None:
        return Results.model_validate_json(self.results) if self.results else None


_encode = msgspec.msgpack.Encoder().encode
_decode_entrants = msgspec.msgpack.Decoder(list[Entrant]).decode
_decode_enrolment = msgspec.msgpack.Decoder(Enrolment).decode
_decode_outcomes = msgspec.msgpack.Decoder(list[MemberOutcome]).decode
_decode_measurement = msgspec.msgpack.Decoder(Measurement).decode


class Ledger:
    """Enters players, unless anyone else has since it was opened. So what was read of the windows still holds."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._token: bytes = store.server.call("GET", store.keys.entries_token) or b""
        self._reserved_by_another = now() < int(self._token.partition(b" ")[0] or 0)

    def reserve(self) -> None:
        """Keep others out until the next commit or for some seconds, so that a long list is not overtaken for ever."""
        self.commit([], now() + _HELD_FOR)

    def enter(
        self, name: str, entrants: Sequence[Entrant], opens: int, closes: int, also: Iterable[Command] = ()
    ) -> None:
        """One commit, which begins with `also`. Raises Conflict."""
        self.commit([*also, *entering(self._store, name, entrants, opens, closes, now())])

    def commit(self, commands: Sequence[Command], reserved_until: int = 0) -> None:
        """Raises Conflict."""
        token = f"{reserved_until} {secrets.token_hex(12)}".encode()
        server, key = self._store.server, self._store.keys.entries_token
        if self._reserved_by_another or not swap(server, key, self._token, token, commands):
            raise Conflict
        self._token = token


def entering(
    store: Store, name: str, entrants: Sequence[Entrant], opens: int, closes: int, made: int
) -> Iterator[Command]:
    keys, first = ExperimentKeys(store.keys, name), [each for each in entrants if not each.repeat]
    yield "ZADD", store.keys.running, "GT", closes, name
    yield "SET", keys.measurement, _encode(Measurement(secrets.token_hex(6), opens)), "NX"
    for start in range(0, len(first), _BATCH):
        packed = zlib.compress(_encode(first[start : start + _BATCH]))
        yield "RPUSH", keys.entries, _encode(Enrolment(opens, closes, made, packed))
    fields = [part for each in entrants for part in (each.player, _WINDOW.pack(opens, closes, each.treated))]
    yield from split(["HSET", keys.windows], fields)


def closing(store: Store, name: str) -> list[Command]:
    """For one that takes nobody more and whose result is final. Only its entries stay."""
    keys = ExperimentKeys(store.keys, name)
    return [("ZREM", store.keys.running, name), ("UNLINK", keys.windows, keys.measurement, keys.outcomes, keys.settled)]


def dropping(store: Store, name: str) -> list[Command]:
    return [*closing(store, name), ("UNLINK", ExperimentKeys(store.keys, name).entries)]


def drop(store: Store, name: str, also: Iterable[Command] = ()) -> None:
    """It changes the ledger's token, so that an entry which was on its way cannot bring the experiment back."""
    key, commands = store.keys.entries_token, [*also, *dropping(store, name)]
    token = f"0 {secrets.token_hex(12)}".encode()
    while not swap(store.server, key, store.server.call("GET", key) or b"", token, commands):
        pass


def running(store: Store) -> dict[str, int]:
    """Each experiment that has not been closed, with the end of its latest window."""
    stored = store.server.call("ZRANGE", store.keys.running, 0, -1, "WITHSCORES")
    return {name.decode(): int(float(closes)) for name, closes in zip(stored[::2], stored[1::2], strict=True)}


def windows(store: Store, name: str, players: Sequence[Player]) -> list[list[Window]]:
    """For each player, the latest window of each of their ids that has entered."""
    digests = [digests_of(player) for player in players]
    if not digests:
        return []
    stored = iter(store.server.call("HMGET", ExperimentKeys(store.keys, name).windows, *chain.from_iterable(digests)))
    return [[_window(found) for _ in theirs if (found := next(stored))] for theirs in digests]


def open_windows(store: Store, players: Sequence[Player], at: int) -> list[dict[str, Window]]:
    """For each player, the experiments in which their window has not closed by then."""
    found: list[dict[str, Window]] = [{} for _ in players]
    owned = [(theirs, digest) for theirs, player in zip(found, players, strict=True) for digest in digests_of(player)]
    names = [name for name, closes in running(store).items() if closes > at and owned]
    digests = [digest for _, digest in owned]
    for start in range(0, len(names), _READ_AT_ONCE):
        some = names[start : start + _READ_AT_ONCE]
        replies = store.server.calls([("HMGET", ExperimentKeys(store.keys, name).windows, *digests) for name in some])
        for name, reply in zip(some, replies, strict=True):
            for (theirs, _), stored in zip(owned, reply, strict=True):
                if stored and (window := _window(stored)).closes > at:
                    theirs[name] = window
    return found


def enrolments(store: Store, name: str, start: int = 0) -> Iterator[Enrolment]:
    """In the order of entry."""
    key = ExperimentKeys(store.keys, name).entries
    for at in count(start, _READ_AT_ONCE):
        stored = store.server.call("LRANGE", key, at, at + _READ_AT_ONCE - 1)
        yield from map(_decode_enrolment, stored)
        if len(stored) < _READ_AT_ONCE:
            return


def read_measurement(store: Store, name: str) -> Measurement | None:
    stored = store.server.call("GET", ExperimentKeys(store.keys, name).measurement)
    return _decode_measurement(stored) if stored else None


def read_results(store: Store, name: str) -> Results | None:
    """As last measured. None until a window has closed."""
    measurement = read_measurement(store, name)
    return measurement.read_results() if measurement else None


def read_outcomes(store: Store, name: str) -> list[MemberOutcome]:
    """Those that are final."""
    stored = store.server.call("LRANGE", ExperimentKeys(store.keys, name).outcomes, 0, -1)
    return [outcome for packed in stored for outcome in _decode_outcomes(zlib.decompress(packed))]


def save_measurement(store: Store, name: str, old: Measurement, new: Measurement, final: list[MemberOutcome]) -> bool:
    """With the outcomes that have become final. Nothing changes if another process has got there first."""
    keys = ExperimentKeys(store.keys, name)
    commands: list[Command] = [("ZREMRANGEBYSCORE", keys.settled, "-inf", new.since)]
    if final:
        commands.append(("RPUSH", keys.outcomes, zlib.compress(_encode(final))))
    return swap(store.server, keys.measurement, _encode(old), _encode(new), commands)


@lru_cache(maxsize=4_096)  # Those who entered together share two.
def _window(stored: bytes) -> Window:
    return Window(*_WINDOW.unpack(stored))
