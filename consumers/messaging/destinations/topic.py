"""A destination that takes each message as a record of a Kafka topic, keyed by player, with a webhook's headers."""

import asyncio
from collections.abc import Sequence

from consumers.log.kafka.publisher import Publisher
from consumers.messaging.destinations import Attempt, OutgoingMessage, hash_address
from consumers.messaging.destinations.signing import Signer
from schemas.errors import OnemoreError


class TopicDestination:
    batch = 500
    concurrency = 1

    def __init__(self, servers: str, topic: str, signer: Signer) -> None:
        self._publisher, self._signer = Publisher(servers, topic), signer
        self.endpoint = hash_address(topic)

    async def send(self, messages: Sequence[OutgoingMessage]) -> Attempt:
        records = [(each.key, each.body, self._signer.headers(each)) for each in messages]
        try:
            await asyncio.to_thread(self._publisher.publish, records)
        except OnemoreError as problem:
            return Attempt(str(problem))
        return Attempt()

    async def close(self) -> None:
        await asyncio.to_thread(self._publisher.close)
