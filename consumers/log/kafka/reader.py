"""Reading the topic, in the workers' consumer group or alone. Positions come from the store, never from Kafka."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from kafka.errors import KafkaError, LogTruncationError, OffsetOutOfRangeError

from consumers.log import Batch, outran
from consumers.log.kafka.clients import Consumer
from consumers.log.kafka.topic import Topic
from schemas.errors import OnemoreError, Unavailable

_CHECK_EVERY = 1.0
_REPORT_EVERY = 1.0


class KafkaReader:
    def __init__(self, topic: Topic, resume: Callable[[int], int], shared: bool, session_timeout_ms: int) -> None:
        self._topic = topic
        self._resume = resume
        self._shared = shared
        with topic.explained():
            self._consumer = Consumer(topic.options, topic.name, topic.group if shared else None, session_timeout_ms)
        self._owned: frozenset[int] = frozenset()
        self._placed: set[int] = set()
        self._ahead: deque[Batch] = deque()
        self._unreported: dict[int, int] = {}
        self._next_check = self._next_report = 0.0

    def poll(self, timeout: float, limit: int) -> list[Batch]:
        deadline = time.monotonic() + timeout
        with self._topic.explained():
            while True:
                if time.monotonic() >= self._next_check:
                    self._check_topic()
                if time.monotonic() >= self._next_report:
                    self._send_report()
                if batches := self._step(min(deadline, self._next_check), limit):
                    return batches
                if (left := deadline - time.monotonic()) <= 0:
                    return []
                time.sleep(min(left, 0.01))  # a broker that answers with an error does so at once

    def owned(self) -> frozenset[int]:
        return self._owned

    def rewind(self) -> None:
        self._placed.clear()
        self._ahead.clear()

    def report(self, positions: dict[int, int]) -> None:
        if self._shared:
            self._unreported |= positions

    def close(self) -> None:
        self._send_report()
        self._owned = frozenset()
        self._consumer.close()

    def _step(self, deadline: float, limit: int) -> list[Batch]:
        if self._shared and self._consumer.must_join():
            # Another worker may move any partition on before it comes back to us.
            self._owned = frozenset()
            self.rewind()
            self._owned = self._consumer.join(deadline) or frozenset()
            if not self._owned:
                return []
        for partition in sorted(self._owned - self._placed):
            self._consumer.seek(partition, self._resume(partition))
            self._placed.add(partition)
        if not self._ahead:
            self._fetch(deadline, limit)
        # A fetch names the topic, not its id, so what came is known to be ours only after a check.
        if self._ahead and time.monotonic() >= self._next_check:
            self._check_topic()
        return self._take(limit)

    def _fetch(self, deadline: float, limit: int) -> None:
        try:
            self._ahead += self._consumer.fetch(deadline)
        except OffsetOutOfRangeError as error:
            ((place, position),) = error.args[0].items()
            raise self._out_of_range(place.partition, position) from error
        except LogTruncationError as error:
            self._topic.partitions()
            raise self._lost_its_end("records that were already read") from error
        if self._ahead:
            self._next_check = 0.0
        if sum(len(batch.records) for batch in self._ahead) >= limit:
            self._consumer.prefetch()

    def _take(self, limit: int) -> list[Batch]:
        """Take a few large batches, since each costs the worker a commit. A partition that is cut short goes last."""
        batches = []
        while self._ahead and limit > 0:
            partition, records, position = batch = self._ahead.popleft()
            if len(records) > limit:
                batch = Batch(partition, records[:limit], records[limit].offset)
                self._ahead.append(Batch(partition, records[limit:], position))
            batches.append(batch)
            limit -= len(batch.records)
        return batches

    def _check_topic(self) -> None:
        partitions = self._topic.partitions()
        if not self._shared and partitions > len(self._owned):
            self._owned = frozenset(range(partitions))
            self._consumer.assign(self._owned)
        self._consumer.expect(partitions)
        self._next_check = time.monotonic() + _CHECK_EVERY

    def _send_report(self) -> None:
        positions = {partition: at for partition, at in self._unreported.items() if partition in self._owned}
        with suppress(KafkaError):
            if not positions or self._consumer.commit(positions):
                self._unreported.clear()
        self._next_report = time.monotonic() + _REPORT_EVERY

    def _out_of_range(self, partition: int, position: int) -> OnemoreError:
        start, end = self._topic.offset_ranges()[partition]
        if position < start:
            return outran(partition, start, position)
        if position > end:
            return self._lost_its_end(f"offsets {end} to {position - 1} of partition {partition}")
        return Unavailable(f"Partition {partition} of {self._topic.name} is changing its leader. Try again.")

    def _lost_its_end(self, what: str) -> OnemoreError:
        return OnemoreError(
            f"The topic {self._topic.name} no longer holds {what}, so the store is ahead of the log. A broker has lost "
            "data, or was restored from an older copy. Run `onemore rebuild --force`, and add replicas to the topic."
        )
