"""A shard's state in Redis: read in one round trip, and written in one atomic commit."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from dataclasses import field as default

import msgspec
from msgspec import Struct, field

from consumers.players.links import LinkState, is_empty_link
from consumers.players.player import Player
from consumers.players.rules import Rules
from consumers.players.timeline import GameTimeline
from consumers.runtime.metrics import timed
from consumers.store.changed import noting_changed
from consumers.store.fence import Fence, split
from consumers.store.keys import ShardKeys
from consumers.store.namespace import Store, StoreLost
from consumers.store.server import Command


class ShardState(Struct):
    """What a worker commits beside its players.

    A partition that was added to the topic after the store was made has a state too, though it only forwards records.
    """

    position: int
    """The offset in the log at which the worker goes on."""
    timeline: GameTimeline = GameTimeline()
    played: int = 0
    """The time of the latest play in this shard."""
    id_days: dict[int, int] = field(default_factory=dict)
    """For each day whose event ids are remembered, how many were offered. Its number of buckets follows from that."""

    forwarded: dict[int, int] = field(default_factory=dict)
    """For each shard, the offset of the last record sent to it from here."""
    forwards_received: dict[int, int] = field(default_factory=dict)
    """For each partition, the offset there of the last record taken from it."""
    steps_sent: dict[int, int] = field(default_factory=dict)
    """This and the next are as `forwarded` and `forwards_received`, for the steps of links."""
    steps_received: dict[int, int] = field(default_factory=dict)

    players: int = 0
    sessions: int = 0
    new: int = 0
    finished: int = 0
    aliases: int = 0
    excluded: int = 0
    refused_links: int = 0
    erasures: int = 0
    unusable: dict[str, int] = field(default_factory=dict)
    """By property, the values that a rule needed as a number and could not read as one."""

    def tally(self, player: Player, rules: Rules, sign: int = 1) -> None:
        """Add a stored player to the shard's totals or, with a `sign` of −1, take them out before they change."""
        if player.guests:
            self.refused_links += sign * list(player.guests.values()).count(LinkState.REFUSED)
        if player.events:
            sessions = player.past.sessions + len(player.open)
            self.players += sign
            self.sessions += sign * sessions
            if rules.finished_at(player):
                self.finished += sign
            elif not sessions:
                self.new += sign
        elif player.account and is_empty_link(player):
            self.refused_links += sign
        elif player.account:
            self.aliases += sign
        elif player.excluded:
            self.excluded += sign


@dataclass
class Changes:
    """What one commit writes beside the shard's state."""

    players: dict[bytes, bytes] = default(default_factory=dict)
    """Packed players, by digest."""
    ids: dict[int, dict[int, bytes]] = default(default_factory=dict)
    """The buckets of deduplication keys that changed, by day."""
    expired_days: list[int] = default(default_factory=list)
    """The days whose deduplication keys are dropped."""


_encode = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(ShardState).decode


class ShardStore:
    def __init__(self, store: Store, partition: int) -> None:
        self._store, self._partition = store, partition
        self._keys = ShardKeys(store.prefix, partition)
        self._fence = Fence(store.server, self._keys.token)
        self.check = self._fence.check

    def start(self) -> ShardState:
        """Return the empty state of a shard in a new generation, and allow a first commit."""
        self._fence.load(self._keys.state)
        return ShardState(self._store.identity.starts.get(self._partition, 0))

    def load(self) -> ShardState:
        """Read the state, and allow a commit on top of it. Call it again after a commit has failed."""
        return _state(self._store, self._partition, self._fence.load(self._keys.state))

    @timed("worker", "read")
    def read(
        self, digests: Sequence[bytes], buckets: Mapping[int, list[int]]
    ) -> tuple[list[bytes | None], dict[int, dict[int, bytes]]]:
        """Return each player, packed, or None; and by day, those of these buckets of event ids that exist."""
        if not digests:
            return [], {}
        keys = self._keys
        commands: list[Command] = [("MGET", *map(keys.player.__add__, digests))]
        commands += [("HMGET", keys.ids(day), *numbers) for day, numbers in buckets.items()]
        values, *days = self._store.server.calls(commands)
        return values, {
            day: {number: bucket for number, bucket in zip(buckets[day], found, strict=True) if bucket}
            for day, found in zip(buckets, days, strict=True)
        }

    @timed("worker", "commit")
    def commit(self, state: ShardState, changes: Changes) -> None:
        """Store the state and the changes atomically.

        Raises Conflict if another worker has committed since `load`, or Redis has lost writes.
        """
        self._fence.commit(self._commands(state, changes))

    def _commands(self, state: ShardState, changes: Changes) -> Iterator[Command]:
        keys = self._keys
        yield from split(["MSET"], _pairs(list(map(keys.player.__add__, changes.players)), changes.players.values()))
        yield from noting_changed(keys, list(changes.players))
        for day, buckets in changes.ids.items():
            yield from split(["HSET", keys.ids(day)], _pairs(buckets, buckets.values()))
        yield from split(["UNLINK"], [keys.ids(day) for day in changes.expired_days])
        yield "SET", keys.state, _encode(state)


def _pairs(firsts: Collection[bytes | int], seconds: Iterable[bytes | int]) -> list[bytes | int]:
    pairs: list[bytes | int] = [0] * (2 * len(firsts))
    pairs[::2], pairs[1::2] = firsts, seconds
    return pairs


def read_states(store: Store, partitions: Iterable[int]) -> dict[int, ShardState]:
    partitions = list(partitions)
    values = store.server.calls([("GET", ShardKeys(store.prefix, partition).state) for partition in partitions])
    return {partition: _state(store, partition, value) for partition, value in zip(partitions, values, strict=True)}


def _state(store: Store, partition: int, stored: bytes | None) -> ShardState:
    """Decode a partition's state.

    A rebuild writes the state of every shard, so one that is missing has been lost, and its players with it.
    """
    if stored:
        return _decode_state(stored)
    if partition < store.shards:
        raise StoreLost(f"shard {partition}")
    return ShardState(store.identity.starts.get(partition, 0))
