"""The log on Apache Kafka: one topic for each game, and a partition for each shard."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from kafka.errors import KafkaTimeoutError, MessageSizeTooLargeError

from consumers.log import Entry, OffsetRange
from consumers.log.kafka.clients import Producer
from consumers.log.kafka.reader import KafkaReader
from consumers.log.kafka.records import headers
from consumers.log.kafka.settings import KafkaSettings
from consumers.log.kafka.topic import Topic
from schemas.events import spelling_of

# kafka-python's producer queues without limit. These bound what it holds.
_CHUNK_BYTES = 2**20
_CHUNKS_IN_FLIGHT = 64
_BYTES_PER_RECORD = 200


class KafkaLog:
    """A missing topic is created with so many `partitions`, or refused if that is None. `private` names a store whose
    workers have a consumer group to themselves. All else is set by `ONEMORE_KAFKA_…` variables."""

    def __init__(self, servers: str, game: str, partitions: int | None, *, private: str = "") -> None:
        settings = KafkaSettings.from_environment()
        self._topic = Topic(servers, game, partitions, private, settings)
        self.identity = self._topic.identity
        self._session_timeout_ms = settings.session_timeout // 1000
        self._write_seconds = settings.write_seconds
        self._room = threading.BoundedSemaphore(_CHUNKS_IN_FLIGHT)
        self._connecting = threading.Lock()
        self._producer: Producer | None = None

    def append(self, entries: Sequence[Entry]) -> None:
        with self._topic.explained():
            for chunk in _chunks(entries):
                deadline = time.monotonic() + self._write_seconds
                with _held(self._room, deadline):
                    self._write(chunk, deadline)

    def offset_ranges(self) -> dict[int, OffsetRange]:
        return self._topic.offset_ranges()

    def reader(self, resume: Callable[[int], int], *, shared: bool = True) -> KafkaReader:
        return KafkaReader(self._topic, resume, shared, self._session_timeout_ms)

    def close(self) -> None:
        self._abandon(self._producer)
        self._topic.close()

    def _write(self, entries: Sequence[Entry], deadline: float) -> None:
        with _held(self._connecting, deadline):
            if self._producer is None:
                self._producer = Producer(self._topic.options, self._topic.name, deadline)
            producer = self._producer
        try:
            producer.discover(max(entry.partition for entry in entries), deadline)
            sent = []
            for entry in entries:
                key = None if entry.player_id is None else spelling_of(entry.player_id).encode()
                sent.append(producer.send(self._topic.name, entry.value, key, headers(entry), entry.partition))
            for acknowledgement in sent:
                acknowledgement.get(max(0.0, deadline - time.monotonic()))
        except MessageSizeTooLargeError:
            raise
        except Exception:
            # Its queue must not reach the log long after we gave up, or grow for as long as the brokers are down.
            self._abandon(producer)
            raise

    def _abandon(self, producer: Producer | None) -> None:
        if producer is not None and producer is self._producer:
            self._producer = None
            producer.abandon()


def _chunks(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    start = size = 0
    for end, entry in enumerate(entries, 1):
        size += len(entry.value) + _BYTES_PER_RECORD
        if size >= _CHUNK_BYTES or end == len(entries):
            yield entries[start:end]
            start, size = end, 0


@contextmanager
def _held(lock: "threading.Lock | threading.Semaphore", deadline: float) -> Iterator[None]:
    if not lock.acquire(timeout=max(0.0, deadline - time.monotonic())):
        raise KafkaTimeoutError("earlier writes are still waiting")
    try:
        yield
    finally:
        lock.release()
