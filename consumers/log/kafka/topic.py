"""A game's topic: creating it, checking that it is fit and still the same, and explaining what goes wrong with it."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from kafka import errors
from kafka.admin import ConfigResource, ConfigResourceType

from consumers.log import OffsetRange
from consumers.log.kafka.clients import Admin
from consumers.log.kafka.settings import KafkaSettings
from schemas.errors import BadInput, OnemoreError, Unavailable

T = TypeVar("T")

_ADDRESS = re.compile(r"([\w.-]+|\[[\w:.%]+\])(:[0-9]{1,5})?")
_NEWS_SPREADS = 2.0
"""Seconds in which every broker is taken to have heard of a new topic."""

_NEEDED = {
    "message.timestamp.type": ("LogAppendTime", "so a producer's clock would decide what counts as late"),
    "cleanup.policy": ("delete", "so Kafka would drop all but the latest event of each player"),
}
_MESSAGE_LIMIT, _LEAST_MESSAGE_LIMIT = "max.message.bytes", 1_000_000
"""Room for the largest event with its key and headers. Hosted brokers allow a little less than Kafka's 1 MiB."""
_REMEDIES: dict[type[Exception], str] = {
    errors.SaslAuthenticationFailedError: "Check ONEMORE_KAFKA_USERNAME, _PASSWORD and _SASL_MECHANISM.",
    errors.UnsupportedSaslMechanismError: "Set ONEMORE_KAFKA_SASL_MECHANISM to one that the brokers offer.",
    errors.AuthorizationError: "Let this user create, describe, read and write the topic, and read the group {group}.",
    errors.InvalidReplicationFactorError: "Set ONEMORE_KAFKA_REPLICATION to no more than the number of brokers.",
    errors.InvalidSessionTimeoutError: "Set ONEMORE_KAFKA_SESSION_TIMEOUT within the brokers' limits (6s to 30m).",
    errors.PolicyViolationError: (
        "Create the topic yourself, with message.timestamp.type=LogAppendTime. If it exists, the brokers may want a "
        "longer ONEMORE_KAFKA_REQUEST_TIMEOUT."
    ),
    errors.MessageSizeTooLargeError: "A record may take 1 MiB; the topic's max.message.bytes must allow that much.",
}


class Topic:
    """A game's Kafka topic. It is safe to share between threads."""

    def __init__(self, servers: str, game: str, partitions: int | None, private: str, settings: KafkaSettings) -> None:
        self.name = f"onemore.{game}.events"
        self.group = f"onemore.{game}.workers" + (f".{private}" if private else "")
        self.options = {"bootstrap_servers": _addresses(servers), **settings.client_options()}
        self._patience = settings.request_seconds
        self._where = f"Kafka at {servers} ({settings.security_protocol})"
        with self.explained():
            self._admin = Admin(self.options, time.monotonic() + self._patience)
            try:
                if self._describe(0 if partitions else _NEWS_SPREADS) is None:
                    if not partitions:
                        raise OnemoreError(
                            f"{self._where} has no topic {self.name}, though a store was made from a log of that game: "
                            "the topic was deleted, or --kafka names other brokers. Point Onemore at the original log, "
                            "or run `onemore rebuild --force` to keep the archive and go on with an empty one."
                        )
                    self._create(partitions, settings)
                self.identity = self._id_when_ready()
                self._check_configuration()
            except BaseException:
                self.close()
                raise

    def partitions(self) -> int:
        """Return the number of partitions. Raises `OnemoreError` if this is no longer the topic that was opened."""
        with self.explained():
            found = self._describe(_NEWS_SPREADS)
        if found is None or str(found.topic_id) != self.identity:
            raise OnemoreError(
                f"The topic {self.name} was deleted{'' if found is None else ' and created again'}, so the stored "
                "positions mean nothing in it. To keep the archive and go on with a new topic, run "
                "`onemore rebuild --force`."
            )
        return len(found.partitions)

    def offset_ranges(self) -> dict[int, OffsetRange]:
        partitions = self.partitions()
        with self.explained():
            return self._persist(lambda deadline: self._admin.offset_ranges(self.name, partitions, deadline))

    def close(self) -> None:
        self._admin.client.close()

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Turn kafka-python's errors into ours."""
        try:
            yield
        except errors.KafkaError as error:
            cause = str(error).rpartition("with response")[2][:400]
            for kind, remedy in _REMEDIES.items():
                if isinstance(error, kind):
                    remedy = remedy.format(group=self.group)
                    raise OnemoreError(f"{self._where} refused us the topic {self.name} ({cause}). {remedy}") from error
            raise Unavailable(
                f"{self._where} is out of reach or cannot serve {self.name} ({cause}). Check that the brokers are up "
                "and have disk space, that they advertise addresses which this machine can reach, and that "
                "ONEMORE_KAFKA_SECURITY_PROTOCOL and the certificates suit their listener."
            ) from error

    def _describe(self, wait: float) -> Any:
        """Return the topic's metadata, or None if it is still unknown after `wait` seconds."""
        patience = time.monotonic() + wait
        while True:
            found = self._persist(lambda deadline: self._admin.describe(self.name, deadline))
            if not found.error_code:
                return found
            if found.error_code != errors.UnknownTopicOrPartitionError.errno:
                raise errors.for_code(found.error_code)(self.name)
            if time.monotonic() >= patience:
                return None
            time.sleep(0.05)

    def _create(self, partitions: int, settings: KafkaSettings) -> None:
        configs = {name: value for name, (value, _) in _NEEDED.items()}
        topic = settings.new_topic(partitions, self._persist(self._admin.count_brokers), configs)
        with suppress(errors.TopicAlreadyExistsError):  # another process was quicker
            self._admin.client.create_topics({self.name: topic})

    def _id_when_ready(self) -> str:
        if (found := self._describe(self._patience)) is None:
            raise errors.UnknownTopicOrPartitionError(self.name)
        if found.topic_id is None:
            raise OnemoreError(
                f"{self._where} gives topics no id, so a re-created one would go unnoticed. Use Kafka 3 or 4."
            )
        return str(found.topic_id)

    def _check_configuration(self) -> None:
        """Refuse a topic whose configuration would do harm.

        A user who may not describe configurations is told of none, but the reader still refuses CreateTime records.
        """
        resource = ConfigResource(ConfigResourceType.TOPIC, self.name, [*_NEEDED, _MESSAGE_LIMIT])
        configs = self._admin.client.describe_configs([resource], config_filter="all")["topic"][self.name]
        for name, (needed, harm) in _NEEDED.items():
            if name in configs and (value := configs[name]["value"]) != needed:
                raise self._unfit(name, value, harm, needed)
        if _MESSAGE_LIMIT in configs and int(value := configs[_MESSAGE_LIMIT]["value"]) < _LEAST_MESSAGE_LIMIT:
            harm = "so a worker would stop at a large event that it has to forward"
            raise self._unfit(_MESSAGE_LIMIT, value, harm, str(2**20))

    def _unfit(self, name: str, value: str, harm: str, needed: str) -> OnemoreError:
        return OnemoreError(
            f"The topic {self.name} has {name}={value}, {harm}. Change it with `kafka-configs.sh "
            f"--bootstrap-server SERVERS --alter --topic {self.name} --add-config {name}={needed}`."
        )

    def _persist(self, ask: Callable[[float], T]) -> T:
        """Ride out a dropped connection or an election."""
        deadline = time.monotonic() + self._patience
        while True:
            try:
                return ask(deadline)
            except (errors.RetriableError, errors.UnknownTopicOrPartitionError):
                if time.monotonic() + 0.2 > deadline:
                    raise
                time.sleep(0.05)


def _addresses(servers: str) -> list[str]:
    addresses = servers.replace(",", " ").split()
    if not addresses or not all(map(_ADDRESS.fullmatch, addresses)):
        # The text is not repeated: it may be a URL with a password.
        raise BadInput(
            "Kafka's servers must be HOST:PORT, with commas between several, such as kafka1:9092,kafka2:9092."
        )
    return addresses
