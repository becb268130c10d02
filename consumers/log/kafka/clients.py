"""kafka-python's three clients, made to keep deadlines. Only this file uses their private parts, hence the pin.

Everything here raises kafka-python's own errors.
"""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, KafkaTimeoutError, SaslAuthenticationFailedError, UnsupportedSaslMechanismError
from kafka.net.compat import KafkaNetClient
from kafka.protocol.consumer import IsolationLevel, OffsetSpec
from kafka.protocol.metadata import MetadataRequest

from consumers.log import Batch, OffsetRange
from consumers.log.kafka.records import Allowance, decode

Options = dict[str, Any]

_EVERYTHING = 2**31

# At DEBUG, kafka-python logs whole requests, and with them passwords and players' events.
logging.getLogger("kafka").setLevel(max(logging.INFO, logging.getLogger("kafka").getEffectiveLevel()))


class Admin:
    """A Kafka admin client that is safe to share between threads."""

    def __init__(self, options: Options, deadline: float) -> None:
        self.client = _connect(KafkaAdminClient, options, deadline)
        self._manager = self.client._manager

    def describe(self, topic: str, deadline: float) -> Any:
        """Return the topic's part of a Metadata response."""
        topics = [MetadataRequest.MetadataRequestTopic(name=topic)]
        request = MetadataRequest(topics=topics, allow_auto_topic_creation=False)
        return self._call(deadline, self._manager.send, request).topics[0]

    def count_brokers(self, deadline: float) -> int:
        """Count the brokers that are running."""
        request = MetadataRequest(topics=[], allow_auto_topic_creation=False)
        return len(self._call(deadline, self._manager.send, request).brokers)

    def offset_ranges(self, topic: str, partitions: int, deadline: float) -> dict[int, OffsetRange]:
        places = [TopicPartition(topic, partition) for partition in range(partitions)]
        offsets = self.client._async_list_partition_offsets
        starts, ends = (
            self._call(deadline, offsets, dict.fromkeys(places, edge), IsolationLevel.READ_COMMITTED)
            for edge in (OffsetSpec.EARLIEST, OffsetSpec.LATEST)
        )
        return {place.partition: OffsetRange(starts[place].offset, ends[place].offset) for place in places}

    def _call(self, deadline: float, function: Callable[..., Any], *arguments: Any) -> Any:
        future = self._manager.call_soon(function, *arguments)
        return self._manager.run(self._manager.wait_for, future, _milliseconds(deadline))


class Producer:
    """A Kafka producer that is safe to share between threads."""

    def __init__(self, options: Options, topic: str, deadline: float) -> None:
        self._client = _connect(
            KafkaProducer,
            options,
            deadline,
            acks="all",
            enable_idempotence=True,
            allow_auto_create_topics=False,
            metrics_enabled=False,
            compression_type="lz4",
            batch_size=2**19,
        )
        self._topic = topic
        self._client._sender.add_topic(topic)
        self.send = self._client.send

    def discover(self, partition: int, deadline: float) -> None:
        """Wait until this partition is known, so that `send` neither blocks nor refuses one that was just added."""
        cluster = self._client._metadata
        while partition not in (cluster.partitions_for_topic(self._topic) or ()):
            if time.monotonic() > deadline:
                raise KafkaTimeoutError(f"no word of partition {partition}")
            cluster.request_update()
            self._client._sender.wakeup()
            time.sleep(0.01)

    def abandon(self) -> None:
        """Fail whatever has not been sent. `close` alone would first wait for it, and raise."""
        self._client._sender.force_close()
        self._client._sender.join(1)
        with suppress(KafkaError):
            self._client.close(timeout=0)


class Consumer:
    """Takes the steps of `KafkaConsumer.poll` one by one, for two reasons.

    That method throws away a group join that completes between two calls, so a busy worker might never get partitions;
    here a join runs to its end on the I/O thread. And it starts new partitions from Kafka's committed offsets, before
    the caller can seek.
    """

    def __init__(self, options: Options, topic: str, group: str | None, session_timeout_ms: int) -> None:
        self._client = _connect(
            KafkaConsumer,
            options,
            time.monotonic() + options["request_timeout_ms"] / 1000,
            group_id=group,
            session_timeout_ms=session_timeout_ms,
            heartbeat_interval_ms=min(1000, session_timeout_ms // 6),
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            metrics_enabled=False,
            fetch_max_wait_ms=250,
            fetch_max_bytes=8 * 2**20,
        )
        self._topic = topic
        self._manager = self._client._manager
        self._fetcher = self._client._fetcher
        self._coordinator = self._client._coordinator
        self._join: Any = None
        if group is not None:
            self._client.subscribe([topic])

    def assign(self, partitions: frozenset[int]) -> None:
        """Read these without a group."""
        self._client.assign([TopicPartition(self._topic, partition) for partition in partitions])

    def expect(self, partitions: int) -> None:
        """Refresh the metadata if it shows fewer partitions than this.

        A group's leader rebalances when it learns of new ones.
        """
        if len(self._manager.cluster.partitions_for_topic(self._topic) or ()) < partitions:
            self._manager.call_soon(self._manager.cluster.request_update)

    def must_join(self) -> bool:
        """Say whether this member must join the group.

        The call also tells the group that the member is still at work.
        """
        self._coordinator.poll_heartbeat()
        return self._join is not None or bool(self._coordinator.need_rejoin())

    def join(self, deadline: float) -> frozenset[int] | None:
        """Join the group and return this member's partitions, or None if the join goes on past the deadline."""
        if self._join is None:
            self._join = self._manager.call_soon(self._rejoin)
        with suppress(KafkaError):
            self._manager.run(self._manager.wait_for, self._join, _milliseconds(deadline))
        if not self._join.is_done:
            return None
        join, self._join = self._join, None
        if join.failed():
            raise join.exception
        return frozenset(place.partition for place in self._client.assignment())

    def seek(self, partition: int, position: int) -> None:
        self._client.seek(TopicPartition(self._topic, partition), int(position))

    def fetch(self, deadline: float) -> list[Batch]:
        """Return all the batches that have arrived.

        If part of a partition were left, the next request would wait on the other partitions without it.
        """
        self._fetcher.maybe_validate_positions()
        self._fetcher.validate_offsets_if_needed()
        self._fetcher.PartitionRecords = partial(_FetchedPartition, Allowance())
        parts, _ = self._fetcher.fetch_records(_EVERYTHING, timeout_ms=_milliseconds(deadline))
        return [batch for batches in parts.values() for batch in batches]

    def prefetch(self) -> None:
        self._fetcher.send_fetches()

    def commit(self, positions: dict[int, int]) -> bool:
        """Start a commit, unless the group is out of reach."""
        if not self._coordinator.stable() or self._coordinator.coordinator_id is None:
            return False
        offsets = {TopicPartition(self._topic, key): OffsetAndMetadata(at, "", -1) for key, at in positions.items()}
        self._client.commit_async(offsets, callback=lambda *_: None)
        return True

    def close(self) -> None:
        self._client.close(autocommit=False, timeout_ms=2000)

    async def _rejoin(self) -> None:
        self._coordinator.request_rejoin()
        await self._manager.cluster.request_update()  # a leader hands out only the partitions that it knows
        await self._coordinator.ensure_active_group_async()


class _FetchedPartition:
    """Stands in for `Fetcher.PartitionRecords`, and gives one partition's part of a fetch as a single `Batch`."""

    def __init__(
        self, allowance: Allowance, start: int, place: Any, records: Any, *, aborted_transactions: Any, **_: Any
    ) -> None:
        self._allowance = allowance
        self.topic_partition = place
        self.next_fetch_offset = start
        self.leader_epoch = -1
        self._data: bytes | None = bytes(records._buffer)
        self._aborted = [(each.first_offset, each.producer_id) for each in aborted_transactions or ()]

    def __bool__(self) -> bool:
        return self._data is not None

    def take(self, _: int) -> list[Batch]:
        data, self._data = self._data or b"", None
        topic, partition = self.topic_partition
        start = self.next_fetch_offset
        records, self.next_fetch_offset, self.leader_epoch = decode(
            data, start, self._aborted, f"partition {partition} of {topic}", self._allowance
        )
        return [Batch(partition, records, self.next_fetch_offset)] if self.next_fetch_offset > start else []

    def drain(self) -> None:
        self._data = None


def _connect(client_type: Any, options: Options, deadline: float, **particular: Any) -> Any:
    def bootstrapped(**config: Any) -> Any:
        """Return a client that has connected, or raise the reason why it could not.

        Left to itself, a client that cannot connect leaks its I/O thread, keeps trying a wrong password, and says only
        that time ran out.
        """
        network = KafkaNetClient(**config)
        manager = network._manager
        causes: list[BaseException] = []

        def watched(*arguments: Any, **keywords: Any) -> Any:
            if causes and isinstance(causes[-1], SaslAuthenticationFailedError | UnsupportedSaslMechanismError):
                raise causes[-1]
            connection = type(manager).get_connection(manager, *arguments, **keywords)
            connection.init_future.add_errback(causes.append)
            connection.connection_made = partial(_hear_out, connection)
            return connection

        manager.get_connection = watched
        try:
            manager.bootstrap(_milliseconds(deadline))
        except BaseException as error:
            network.close()
            if isinstance(error, KafkaTimeoutError) and causes:
                raise KafkaTimeoutError(causes[0]) from None
            raise
        del manager.get_connection
        return network

    return client_type(
        **options,
        **particular,
        kafka_client=bootstrapped,
        client_id="onemore",
        bootstrap_timeout_ms=options["request_timeout_ms"],
        reconnect_backoff_max_ms=1000,
    )


def _hear_out(connection: Any, transport: Any) -> None:
    """Make the connection read a broker's last bytes before it handles a hang-up.

    A broker hangs up as it refuses a password, and kafka-python drops bytes that it reads along with a hang-up.
    """
    receive = transport._sock_recv

    def bytes_first() -> tuple[bytes, Exception | None]:
        data, error = receive()
        return data, None if data else error

    transport._sock_recv = bytes_first
    type(connection).connection_made(connection, transport)


def _milliseconds(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic()) * 1000
