"""Reads what releases 1.0 and 1.1 kept in Redis. Format 2 only added fields, so one reader serves both."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from consumers.log.partitioning import DIGEST_BYTES
from consumers.models.analytics.alarm import RetentionWatch
from consumers.models.learned import Learned
from consumers.models.network.sdbn import Transitions
from consumers.models.risk.learning import TrainerState
from consumers.players.aggregates import Aggregates
from consumers.players.player import Session, SessionStats
from consumers.players.timeline import GameTimeline, Gap
from consumers.store.archived import KeptRejection
from consumers.store.server import Server
from schemas.game import Game
from schemas.times import DAY

_KEYS_AT_ONCE = 2_000
_SHARD_OF_KEY = re.compile(rb"\{(\d+)\}:p:")


class OldIdentity(Struct, frozen=True):
    format: int
    generation: int
    """It is 0 for a log whose Redis is gone."""
    definition: dict[str, Any]
    shards: int
    log: str
    starts: dict[int, int]
    """Where each partition began when the generation did."""
    migrations: tuple[str, ...] = ()
    """The steps from format 1 to format 2 that release 1.1 had yet to finish."""


class OldShard(Struct):
    position: int
    timeline: GameTimeline | None = None
    clock: int = 0
    """Format 1 had this and `pauses` in place of a timeline."""
    pauses: list[tuple[int, int]] = field(default_factory=list)
    played: int = 0
    adopted: dict[int, int] = field(default_factory=dict)
    """For each partition, the offset there of the last record that was forwarded from it and taken here."""
    steps_received: dict[int, int] = field(default_factory=dict)
    """The same, for the steps of links."""
    applied: int = 0
    duplicate: int = 0
    rejected: dict[str, int] = field(default_factory=dict)
    unknown_fields: dict[str, int] = field(default_factory=dict)
    hours: dict[int, int] = field(default_factory=dict)
    counted_from: int = 0
    mark: int = 0
    """The epoch of the rebuild that made this state."""


class PlayRecord(Struct, array_like=True):
    """What format 2 kept of a player for the analysts' counts. The three tables are packed rows."""

    days: bytes = b""
    segments: list[tuple[int, int, str]] = field(default_factory=list)
    """A segment's place, when the player first had a value of it, and that value."""
    firsts: list[tuple[int, int, str]] = field(default_factory=list)
    """The place of a compared property, and the time and text of its first value."""
    values: bytes = b""
    steps: bytes = b""


class OldValue(Struct, array_like=True):
    """Its other fields are not read, because `PlayRecord` has the same amounts by day."""

    total: int = 0


class OldPlayer(Struct, array_like=True, tag=1):
    """The fields that have no use any more are here only because the others are found by their position."""

    id: str
    latest: Aggregates
    reached: list[int]
    progress: list[list[int]]
    activated_in: list[int]
    segments: list[tuple[int, str]]
    events: int = 0
    first_seen: int = 0
    last_seen: int = 0
    open: list[Session] = field(default_factory=list)
    past: SessionStats = SessionStats()
    run: int = 0
    lapsed: bool = False
    early_times: list[int] = field(default_factory=list)
    early_aggregates: list[bytes] = field(default_factory=list)
    """The player's aggregates are these and `latest` together."""
    early_window: Any = None
    erased: int = 0
    value: OldValue | None = None
    record: PlayRecord = field(default_factory=PlayRecord)
    account: bytes = b""
    guests: Any = None
    excluded: bool = False


unpack_old_player = msgspec.msgpack.Decoder(OldPlayer).decode


class OldStore:
    """The old generation of one game."""

    def __init__(self, server: Server, identity: OldIdentity, partitions: int) -> None:
        self.server = server
        self.identity = identity
        self.game = Game.model_validate(identity.definition)
        self.game_prefix = f"om:{self.game.name}:"
        self.prefix = f"{self.game_prefix}{identity.generation}:"
        self.has_state = identity.generation > 0
        self.shards: dict[int, OldShard] = {}
        """The state of every partition, also of those that only forwarded records."""
        for partition in range(max(partitions, identity.shards)):
            stored = server.call("GET", f"{self.prefix}{{{partition}}}:state")
            unread = OldShard(identity.starts.get(partition, 0))
            self.shards[partition] = msgspec.msgpack.decode(stored, type=OldShard) if stored else unread

    @property
    def has_play_records(self) -> bool:
        return self.identity.format >= 2 and "counters" not in self.identity.migrations

    def fences(self) -> list[str]:
        """Return the keys of the tokens on which every commit of an old process depends."""
        tags = [*map(str, self.shards), "m"]
        return [*(f"{self.prefix}{{{tag}}}:token" for tag in tags), self.game_prefix + "{c}:token"]

    def players(self) -> Iterator[tuple[int, bytes, OldPlayer]]:
        """Yield the shard, digest and record of everything that is stored under an id. Redis may repeat a few."""
        found = self.server.scan(self.prefix + "{*}:p:*")
        while keys := list(islice(found, _KEYS_AT_ONCE)):
            for key, value in zip(keys, self.server.calls([("GET", key) for key in keys]), strict=True):
                if value and (shard := _SHARD_OF_KEY.search(key)):
                    yield int(shard[1]), key[-DIGEST_BYTES:], unpack_old_player(value)

    def player(self, shard: int, key: bytes) -> OldPlayer | None:
        stored = self.server.call("GET", f"{self.prefix}{{{shard}}}:p:".encode() + key)
        return unpack_old_player(stored) if stored else None

    def total(self, counts: str) -> Counter[str]:
        """Add up `rejected` or `unknown_fields` over the partitions."""
        return sum((Counter(getattr(shard, counts)) for shard in self.shards.values()), Counter[str]())

    def timeline(self) -> GameTimeline:
        """Return the timeline of the shard that is furthest behind."""
        timelines = (self._timeline_of(self.shards[shard]) for shard in range(self.identity.shards))
        return min(timelines, key=lambda timeline: timeline.clock)

    def rejections(self) -> Iterator[KeptRejection]:
        for partition in self.shards:
            newest_first = self.server.call("LRANGE", f"{self.prefix}{{{partition}}}:rejections", 0, -1)
            for age, stored in enumerate(newest_first):
                yield replace(msgspec.msgpack.decode(stored, type=KeptRejection), place=(partition, -age))

    def set_trainer_aside(self) -> None:
        """Move the trainer's state to where only `learned` looks, and leave the one count that a rebuild carries on."""
        key, aside = self.prefix + "{m}:learned", self.prefix + "{m}:old_learned"
        stored, moved = self.server.call("MGET", key, aside)
        if stored and not moved:
            counted = msgspec.msgpack.encode(TrainerState(lessons=msgspec.msgpack.decode(stored)["lessons"]))
            self.server.call("MSET", aside, stored, key, counted)

    def learned(self) -> Learned | None:
        """Return the models, or None unless the hazard model was being served. Release 1.0's model has no successor."""
        server, prefix = self.server, self.prefix + "{m}:"
        stored = server.call("GET", prefix + "old_learned")
        old = msgspec.msgpack.decode(stored) if stored else {}
        if not old.get("contenders") or old["contenders"][0]["model"]["type"] != "hazard":
            return None
        timeline, served = self.timeline(), old["contenders"][0]
        eras = ({"time": each["time"], "model": each["models"][0]} for each in old["checkpoints"])
        changed = {
            # The old position was the time of a tick, which taught what had been released a `lateness` before it.
            "position": min(old["position"] - self.game.lateness, timeline.cutoff),
            "followed": old["waits"],
            "model": served["model"],
            "memory": served["memory"],
            "checkpoints": [era for era in eras if era["model"]["type"] == "hazard"],
        }
        watch = server.call("GET", prefix + "alarms")
        return Learned(
            timeline,
            msgspec.convert(old | changed, TrainerState),
            msgspec.msgpack.decode(watch, type=RetentionWatch) if watch else RetentionWatch(),
            {int(day): Transitions.from_bytes(each) for day, each in server.call("HGETALL", prefix + "days").items()},
        )

    def _timeline_of(self, shard: OldShard) -> GameTimeline:
        if shard.timeline or not shard.clock:
            return shard.timeline or GameTimeline()
        # Format 1's pauses become gaps if they would have spoiled a survival interval. Shorter ones were nights.
        game = self.game
        long = (pause for pause in shard.pauses if pause[1] - pause[0] > max(game.churn_after // 2, DAY))
        gaps = tuple(Gap(start, end, final=True, cause="silence") for start, end in long)
        return GameTimeline(shard.clock, shard.clock - game.lateness, shard.clock - game.horizon, gaps)
