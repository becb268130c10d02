"""Messages that wait for a destination: one outbox for each trigger, and one for alarms.

The archive has each message before Redis does. How a message ended is recorded here first, and archived in batches.
A message names its player by digest, so that erasing the player takes the id out of it.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from consumers.store.experiments import read_members
from consumers.store.fence import split
from consumers.store.keys import OutboxKeys
from consumers.store.namespace import Store
from consumers.store.players import PlayerKey
from consumers.store.server import Command
from schemas import limits
from schemas.delivery import Deliveries, DeliveryRecord, MessageStatus
from schemas.times import format_time

ALARMS = "alarms"
"""The name of that outbox."""

# A message that is no longer waiting is left alone, so that a repeat counts nothing twice and revives nothing.
_RECORD = """#!lua
local messages, due, counts, statuses, recent, unarchived = unpack(KEYS)
for at = 2, #ARGV, 8 do
    local id, status, next_try, message, player, report, failure, time = unpack(ARGV, at, at + 7)
    if redis.call('HEXISTS', messages, id) == 1 then
        if status == 'pending' then
            redis.call('HSET', messages, id, message)
            redis.call('ZADD', due, next_try, id)
        else
            redis.call('HDEL', messages, id)
            redis.call('ZREM', due, id)
            redis.call('HINCRBY', counts, status, 1)
            redis.call('RPUSH', unarchived, message)
            if player ~= '' then redis.call('HSET', statuses, player, status) end
        end
        if failure ~= '' then
            redis.call('HINCRBY', counts, 'errors', 1)
            redis.call('HSET', counts, 'last_error', failure, 'last_error_at', time)
        end
        if report ~= '' then redis.call('LPUSH', recent, report) end
    end
end
redis.call('LTRIM', recent, 0, ARGV[1] - 1)"""
_SUMMARY = "return {redis.call('HLEN', KEYS[1]), redis.call('HGETALL', KEYS[2]), redis.call('LRANGE', KEYS[3], 0, -1)}"
_LOG = """
return {redis.call('LRANGE', KEYS[1], 0, -1), redis.call('HGETALL', KEYS[2]), redis.call('LRANGE', KEYS[3], 0, -1)}"""


class QueuedMessage(Struct, array_like=True, frozen=True):
    """This is a stored format, so a new field goes at the end and has a default."""

    id: str
    type: str
    time: int
    """The message's time on the game's clock."""
    queued: int
    """The wall-clock time at which it was queued."""
    data: dict[str, Any]
    """The message's data, without the player's id."""
    player: PlayerKey | None = None
    last_seen: int = 0
    """Any later play is a return."""
    attempts: int = 0
    guest: bool = False
    """Whether the player was a guest when they entered, as `Entrant.guest` records."""

    @property
    def variant(self) -> str | None:
        return self.data.get("variant")


class Ended(Struct, array_like=True, frozen=True):
    """How a message left its outbox."""

    id: str
    status: MessageStatus
    queued: int
    player: PlayerKey | None = None
    guest: bool = False


class Disposition(NamedTuple):
    """What has become of a message."""

    message: QueuedMessage
    status: MessageStatus
    next_try: int = 0
    """The wall-clock time of the next attempt, if the message is still pending."""
    error: str | None = None
    """Why the latest attempt to deliver the message failed, in words for the operator."""
    reason: str | None = None
    """The reason for ending the message without an attempt."""


class Announcement(Struct, array_like=True, frozen=True):
    """An alarm, a gap or a shortfall, as it was known when its message was queued, or the release of a shortfall."""

    type: str
    segment: str | None
    start: int
    end: int

    def overlaps(self, other: "Announcement") -> bool:
        same_kind = (self.type, self.segment) == (other.type, other.segment)
        return same_kind and self.start <= other.end and other.start <= self.end


class Report(Struct, array_like=True):
    """One of the latest attempts, which people read."""

    id: str
    time: int
    status: MessageStatus
    attempts: int
    player: PlayerKey | None
    detail: str | None
    guest: bool = False
    variant: str | None = None


class DeliveryLog(Struct):
    """The messages of an outbox that have ended since it was last archived, and its figures at that same instant."""

    ended: list[Ended]
    counts: dict[str, str]
    recent: list[Report]


_encode = msgspec.msgpack.Encoder().encode
_decode_message = msgspec.msgpack.Decoder(QueuedMessage).decode
_decode_ended = msgspec.msgpack.Decoder(Ended).decode
_decode_report = msgspec.msgpack.Decoder(Report).decode


class Outbox:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._server = store, store.server
        self._keys = OutboxKeys(store.keys, name)
        self.keys = list(vars(self._keys).values())

    def adding(self, messages: Sequence[QueuedMessage]) -> Iterator[Command]:
        """Yield the commands that queue these messages, for the commit that makes them necessary."""
        keys = self._keys
        yield from split(["HSET", keys.messages], [part for each in messages for part in (each.id, _encode(each))])
        yield from split(["ZADD", keys.due], [part for each in messages for part in (each.queued, each.id)])
        yield from self.setting_statuses((each.player[1], "pending") for each in messages if each.player)

    def setting_statuses(self, statuses: Iterable[tuple[bytes, str]]) -> Iterator[Command]:
        return split(["HSET", self._keys.statuses], [part for pair in statuses for part in pair])

    def deleting(self) -> Command:
        return "UNLINK", *self.keys

    def has_unarchived(self) -> bool:
        return bool(self._server.call("EXISTS", self._keys.unarchived))

    def read_log(self) -> DeliveryLog:
        keys = self._keys
        ended, counts, recent = self._server.call("EVAL", _LOG, 3, keys.unarchived, keys.counts, keys.recent)
        return DeliveryLog(list(map(_decode_ended, ended)), _texts(counts), list(map(_decode_report, recent)))

    def forgetting(self, archived: DeliveryLog) -> Command:
        return "LTRIM", self._keys.unarchived, len(archived.ended), -1

    def restoring(self, archived: DeliveryLog) -> Iterator[Command]:
        yield from split(["HSET", self._keys.counts], [part for pair in archived.counts.items() for part in pair])
        yield from split(["RPUSH", self._keys.recent], list(map(_encode, archived.recent)))

    def room(self) -> int:
        return limits.OUTBOX - int(self._server.call("HLEN", self._keys.messages))

    def due(self, until: int, count: int, skipped: set[str]) -> list[QueuedMessage]:
        """Return the messages that are due. Those that have waited longest come first."""
        ids = self._server.call("ZRANGE", self._keys.due, "-inf", until, "BYSCORE", "LIMIT", 0, count + len(skipped))
        wanted = [each for each in ids if each.decode() not in skipped][:count]
        stored = self._server.call("HMGET", self._keys.messages, *wanted) if wanted else []
        return [_decode_message(each) for each in stored if each]

    def scan(self, cursor: int, count: int) -> tuple[int, list[QueuedMessage]]:
        """Return the next cursor and about `count` messages, whether or not they are due."""
        cursor, stored = self._server.call("HSCAN", self._keys.messages, cursor, "COUNT", count)
        return cursor, list(map(_decode_message, stored.values()))

    def record(self, dispositions: Sequence[Disposition], time: int) -> None:
        """Record what became of these messages. It is safe to repeat."""
        arguments: list[str | bytes | int] = []
        for message, status, next_try, error, reason in dispositions:
            report = Report(
                message.id,
                time,
                status,
                message.attempts,
                message.player,
                error or reason,
                message.guest,
                message.variant,
            )
            ended = Ended(message.id, status, message.queued, message.player, message.guest)
            arguments += [
                *(message.id, status, next_try, _encode(message if status == "pending" else ended)),
                message.player[1] if message.player else "",
                _encode(report) if status != "pending" or error else "",
                *(error or "", time),
            ]
        if arguments:
            self._server.call("EVAL", _RECORD, len(self.keys), *self.keys, limits.RECENT_DELIVERIES, *arguments)

    def statuses(self, players: Sequence[bytes]) -> list[str | None]:
        """Return the status of the latest message to each of these digests."""
        stored = self._server.call("HMGET", self._keys.statuses, *players) if players else []
        return [each and each.decode() for each in stored]

    def deliveries(self, *, recent: bool = True) -> Deliveries:
        keys = self._keys
        pending, flat, latest = self._server.call("EVAL", _SUMMARY, 3, keys.messages, keys.counts, keys.recent)
        counts = _texts(flat)
        if "last_error_at" in counts:
            counts["last_error_at"] = format_time(int(counts["last_error_at"]))
        reports = list(map(_decode_report, latest)) if recent else []
        entered = [(each.player, each.guest) for each in reports if each.player]
        players = dict(zip(entered, read_members(self._store, entered), strict=True))
        records = [
            DeliveryRecord(
                id=each.id,
                time=format_time(each.time),
                status=each.status,
                attempts=each.attempts,
                player_id=player.id
                if each.player and (player := players[each.player, each.guest]) and player.erased < each.time
                else None,
                detail=each.detail,
                variant=each.variant,
            )
            for each in reports
        ]
        return Deliveries(**counts, pending=pending, recent=records)


def read_announced(store: Store) -> list[Announcement]:
    stored = store.server.call("GET", store.keys.announced)
    return msgspec.msgpack.decode(stored, type=list[Announcement]) if stored else []


def announcing(store: Store, announced: list[Announcement]) -> Command:
    return "SET", store.keys.announced, _encode(announced)


def _texts(flat: Sequence[bytes]) -> dict[str, str]:
    return {name.decode(): value.decode() for name, value in zip(flat[::2], flat[1::2], strict=True)}
