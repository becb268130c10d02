"""Writes to a topic that is not a game's log."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress

from kafka import errors

from consumers.log.kafka.clients import Admin, Producer
from consumers.log.kafka.settings import KafkaSettings
from schemas.errors import OnemoreError


class Publisher:
    """A topic's writer, for one thread at a time. It creates a missing topic with the brokers' number of partitions."""

    def __init__(self, servers: str, topic: str) -> None:
        settings = KafkaSettings.from_environment()
        self._options = {"bootstrap_servers": servers.replace(",", " ").split(), **settings.client_options()}
        self._topic, self._settings = topic, settings
        self._producer: Producer | None = None

    def publish(self, records: Sequence[tuple[str | None, bytes, Mapping[str, str]]]) -> None:
        """Write records, each of which is a key, a value and headers, and wait until all are durable.

        After OnemoreError, any of them may have been written.
        """
        deadline = time.monotonic() + self._settings.write_seconds
        try:
            if self._producer is None:
                self._create_topic(deadline)
                self._producer = Producer(self._options, self._topic, deadline)
            self._producer.discover(0, deadline)
            sent = [
                self._producer.send(
                    self._topic, value, key and key.encode(), [(name, text.encode()) for name, text in headers.items()]
                )
                for key, value, headers in records
            ]
            for acknowledgement in sent:
                acknowledgement.get(max(0.0, deadline - time.monotonic()))
        except errors.KafkaError as error:
            self.close()  # or its queue could reach the topic after a message had been dropped
            raise OnemoreError(
                f"Kafka did not take the message ({type(error).__name__}). Check that the brokers are up, and that "
                "this user may create, describe and write the topic."
            ) from None

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            producer.abandon()

    def _create_topic(self, deadline: float) -> None:
        admin = Admin(self._options, deadline)
        with closing(admin.client), suppress(errors.TopicAlreadyExistsError):
            if admin.describe(self._topic, deadline).error_code == errors.UnknownTopicOrPartitionError.errno:
                topic = self._settings.new_topic(-1, admin.count_brokers(deadline), {})
                admin.client.create_topics({self._topic: topic})
