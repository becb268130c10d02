"""Where messages go: a webhook or a Kafka topic, named by the operator at start-up.

An address may hold a secret, so no error, answer or log line repeats it, or anything that a receiver could echo it in.
"""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import msgspec

from schemas.times import format_time


class OutgoingMessage(NamedTuple):
    id: str
    body: bytes
    key: str | None = None
    """The player, which picks a Kafka partition."""

    @classmethod
    def of(cls, message_id: str, kind: str, time: int, data: dict[str, Any]) -> "OutgoingMessage":
        body = {"id": message_id, "type": kind, "timestamp": format_time(time), "data": data}
        return cls(message_id, msgspec.json.encode(body), data.get("player_id"))


class Attempt(NamedTuple):
    error: str | None = None
    """None if the message was delivered."""
    status: int | None = None
    """The status of the HTTP answer, if there was one."""
    retry_after: float = 0
    """The delay in seconds that the receiver asked for, up to `limits.RETRY_AFTER_SECONDS`."""
    gone: bool = False
    """The receiver answered 410, which asks us to stop sending to its address."""


def hash_address(address: str) -> str:
    return hashlib.blake2b(address.encode(errors="replace"), digest_size=8).hexdigest()


class Destination(Protocol):
    """A receiver of messages, for use from one event loop."""

    batch: int
    """The most messages in one `send`."""
    concurrency: int
    """The most calls of `send` at a time."""
    endpoint: str
    """A hash of the address. Unlike the address, it may be stored."""

    async def send(self, messages: Sequence[OutgoingMessage]) -> Attempt:
        """Send the messages within a time limit.

        A failure is returned, not raised, and the messages may still have arrived.
        """

    async def close(self) -> None: ...
