"""Quix Streams, with its defaults: RocksDB, a changelog, a checkpoint every five seconds, and at-least-once delivery.

Values and state are bytes, which spares it JSON. A player's recent ids share the player's value, since a key for each
would add a changelog record to every event.
"""

import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

import msgspec
from quixstreams import Application, State, message_context
from rocksdict import AccessType, Options, Rdict

from benchmarks.job import Job, Result, Stopwatch, Totals, answer, definition, id_hash, update
from consumers.players.player import Player
from consumers.players.rules import Rules
from consumers.worker import control
from schemas.errors import Rejected
from schemas.events import parse_event
from schemas.times import DAY

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[Player, dict[int, bytes]]).decode


class Peer:
    def __init__(self, job: Job, folder: str) -> None:
        self.rules = Rules(definition(job.game))
        self.events = 0
        self.clocks = dict.fromkeys(job.ends, 0)
        self.stopwatch: Stopwatch | None = None
        self._left, self._horizon = sum(job.ends.values()), self.rules.game.horizon
        self.app = Application(
            job.servers, consumer_group=uuid.uuid4().hex, auto_offset_reset="earliest", state_dir=folder, loglevel=None
        )
        topic = self.app.topic(job.topic, value_deserializer="bytes")
        self.app.dataframe(topic).update(self._take, stateful=True, metadata=True)

    def _take(self, value: bytes, _: bytes, timestamp: int, headers: object, state: State) -> None:
        if self.stopwatch is None:
            self.stopwatch = Stopwatch()
        self._left -= 1
        if not self._left:
            self.app.stop()
        partition = message_context().partition
        if headers:
            self.clocks[partition] = control.decode("tick", value).time
            return
        clock = self.clocks[partition]
        self.events += 1
        try:
            event = parse_event(value, timestamp * 1000)
        except Rejected:
            event = None
        if event is None or event.time <= clock - self._horizon:
            return
        stored = state.get_bytes(b"p")
        player, ids = _decode(stored) if stored else (None, {})
        hashed, day = id_hash(event), event.time // DAY
        if day not in ids:
            ids = {kept: ids[kept] for kept in ids if (kept + 1) * DAY > clock - self._horizon} | {day: b""}
        elif hashed in ids[day]:
            return
        ids[day] += hashed
        state.set_bytes(b"p", _encode((update(player, event, clock, self.rules), ids)))


def quix(job: Job) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        peer = Peer(job, folder)
        peer.app.run()
        spent = peer.stopwatch.read()
        totals = {partition: Totals() for partition in job.ends}
        for partition, clock in peer.clocks.items():
            for player in _stored(folder, job.topic, partition):
                totals[partition].count(player, clock, peer.rules)
    return Result(peer.events, *spent, totals=totals)


def _stored(folder: str, topic: str, partition: int) -> Iterator[Player]:
    [path] = Path(folder).glob(f"*/default/{topic}/{partition}")
    database = Rdict(str(path), Options(raw_mode=True), access_type=AccessType.read_only())
    return (_decode(value)[0] for value in database.values())


if __name__ == "__main__":
    answer(quix)
