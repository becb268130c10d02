"""The one way from an HTTP body into the log, whatever the format: unpack, check each event, append, then answer."""

import gzip
import io
import json
import threading
import time
import zlib
from collections.abc import Callable, Sized
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import Request

from consumers.log import Entry
from consumers.log.partitioning import owning_shard
from consumers.runtime.wall_clock import now
from consumers.worker.control import RejectionRecord
from schemas import limits
from schemas.answers import Receipt
from schemas.errors import Rejected
from schemas.events import parse_event, player_named_in, qualified_id
from service.queries.game_state import GameState, GameStateCache
from service.web.bounds import Body
from service.web.errors import RequestError

_TOO_DEEP = f"The body is nested more than {limits.NESTING} levels deep."
_ENTRY_BYTES = 400
"""About what a record takes in memory beside its value."""


class IngestResult:
    """Gathers one request's records. Rejections go to the log too, so that the counts include them."""

    def __init__(self, game_state: GameState) -> None:
        self.received = now()
        self.entries: list[Entry] = []
        self.receipt: Receipt = {"accepted": 0, "rejected": []}
        self._shards = game_state.store.shards

    def event(self, index: int, value: bytes) -> None:
        try:
            event = parse_event(value, self.received)
        except Rejected as error:
            self.reject(index, error, value, player_named_in(value))
        else:
            sender = qualified_id(event.player_id, event.role)
            self.entries.append(Entry(owning_shard(sender, self._shards), value, sender))
            self.receipt["accepted"] += 1

    def traits(self, index: int, player_id: str, value: bytes) -> None:
        """Accept or reject a player's traits. `player_id` is a `qualified_id`."""
        if len(value) > limits.EVENT_BYTES:
            self.reject(index, Rejected("too_large", f"traits: over {limits.EVENT_BYTES:,} bytes."), value, player_id)
        else:
            self.entries.append(Entry(owning_shard(player_id, self._shards), value, player_id, "traits"))
            self.receipt["accepted"] += 1

    def reject(self, index: int, error: Rejected, text: bytes, player_id: str | None) -> None:
        rejection = RejectionRecord.of(error, text, player_id)
        self.entries.append(rejection.entry(self._shards))
        self.receipt["rejected"].append({"index": index, "code": rejection.code, "message": rejection.message})


class Ingestor:
    def __init__(self, states: GameStateCache) -> None:
        self._states = states
        self._parsing = threading.Semaphore(1)
        # Threads of its own, so that requests stuck on a log that is down leave the others free for queries.
        self._threads = CapacityLimiter(64)

    async def take(self, request: Request, read: Callable[[bytes, IngestResult], None]) -> IngestResult:
        """Read a request with `read`, and return once the log holds all that it accepted."""
        if self._states.latest.lag > limits.BACKLOG:
            raise RequestError(503, "overloaded", f"Over {limits.BACKLOG:,} records are waiting for the workers.")
        sent = b"".join([chunk async for chunk in request.stream()])
        encoding = request.headers.get("content-encoding", "identity").lower()
        deadline = time.monotonic() + limits.QUEUE_SECONDS
        body: Body = request.scope["body"]

        def deliver() -> IngestResult:
            # Parsing holds the interpreter lock anyway. One at a time, it also bounds memory.
            with self._parsing:
                if time.monotonic() > deadline:
                    raise RequestError(
                        503,
                        "overloaded",
                        f"The request waited {limits.QUEUE_SECONDS} seconds for its turn. "
                        "The service is overloaded, so send it again later.",
                    )
                result = IngestResult(self._states.latest)
                read(_unpacked(sent, encoding), result)
                # A small packed body can become a large delivery, and a slow log would let those pile up.
                body.hold(len(sent) + sum(len(entry.value) + _ENTRY_BYTES for entry in result.entries))
            self._states.system.log.append(result.entries)
            return result

        return await to_thread.run_sync(deliver, limiter=self._threads)


def load(body: bytes) -> Any:
    """Parse JSON, with the bare NaN that some clients send. Raises ValueError, or RequestError if it is too large."""
    _check_values(body, 1)
    try:
        return json.loads(body)
    except RecursionError:
        raise RequestError(413, "too_large", _TOO_DEEP) from None


def dump(value: Any) -> bytes:
    """Encode a value as JSON. Invalid Unicode is kept as it is, so that validation rejects it."""
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
    except RecursionError:
        raise RequestError(413, "too_large", _TOO_DEEP) from None


def check_count(events: Sized) -> None:
    if len(events) > limits.EVENTS_PER_REQUEST:
        raise RequestError(
            413, "too_large", f"A request may hold {limits.EVENTS_PER_REQUEST:,} events. Send fewer at a time."
        )


def check_shared(value: Any, messages: int) -> None:
    """Refuse a batch whose shared fields are too large.

    What it says once for all of its messages counts once for each.
    """
    text = dump(value)
    if len(text) * messages > limits.UNPACKED_REQUEST_BYTES:
        raise RequestError(
            413,
            "too_large",
            f"The messages are over {limits.UNPACKED_REQUEST_BYTES:,} bytes once their shared context is added. "
            "Send fewer at a time.",
        )
    _check_values(text, messages)


def _check_values(text: bytes, times: int) -> None:
    most = limits.VALUES_PER_REQUEST
    if len(text) * times > most and sum(map(text.count, b",[{")) * times > most:
        raise RequestError(413, "too_large", f"The body has over {most:,} values. Send less at a time.")


def _unpacked(body: bytes, encoding: str) -> bytes:
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise RequestError(415, "unsupported_encoding", "Content-Encoding must be gzip, or absent.")
    if encoding == "identity" and not body.startswith(b"\x1f\x8b"):
        return body
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limits.UNPACKED_REQUEST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise RequestError(400, "bad_request", f"The body is cut short, or is not gzip ({error}).") from None
    if len(unpacked) > limits.UNPACKED_REQUEST_BYTES:
        raise RequestError(413, "too_large", f"The body unpacks to over {limits.UNPACKED_REQUEST_BYTES:,} bytes.")
    return unpacked
