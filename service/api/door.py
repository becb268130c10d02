"""The one way from an HTTP body into the log, whatever the format: unpack, check each event, append, then answer."""

import asyncio
import gzip
import io
import json
import threading
import zlib
from collections.abc import Callable, Sized
from typing import Any

from anyio import CapacityLimiter, to_thread
from fastapi import Request

from consumers.clock import now
from consumers.control import Refusal
from consumers.log import Entry
from consumers.log.homes import home
from schemas import limits
from schemas.answers import Receipt
from schemas.events import parse_event, player_named_in, too_late
from schemas.problems import Rejected
from service.api.errors import Refuse
from service.view import Situation, View

_BODY_SECONDS = 60
_CHARGED_AT_LEAST = 128 * 2**10


class Delivery:
    """Gathers one request's records. Rejections go to the log too, so that the counts include them."""

    def __init__(self, situation: Situation) -> None:
        self.received = now()
        self.entries: list[Entry] = []
        self.receipt: Receipt = {"accepted": 0, "rejected": []}
        self._shards, self._horizon = situation.store.shards, situation.store.game.horizon
        self._clock = situation.totals.clock

    def event(self, index: int, value: bytes) -> None:
        try:
            event = parse_event(value, self.received)
            if event.time <= self._clock - self._horizon:
                raise too_late(event.time, self._clock, self._horizon)
        except Rejected as error:
            self.reject(index, error, value, player_named_in(value))
        else:
            self.entries.append(Entry(home(event.player_id, self._shards), value, event.player_id))
            self.receipt["accepted"] += 1

    def traits(self, index: int, player_id: str, value: bytes) -> None:
        if len(value) > limits.EVENT_BYTES:
            self.reject(index, Rejected("too_large", f"traits: over {limits.EVENT_BYTES:,} bytes."), value, player_id)
        else:
            self.entries.append(Entry(home(player_id, self._shards), value, player_id, "traits"))
            self.receipt["accepted"] += 1

    def reject(self, index: int, error: Rejected, text: bytes, player_id: str | None) -> None:
        refusal = Refusal.of(error, text, player_id)
        self.entries.append(refusal.entry(self._shards))
        self.receipt["rejected"].append({"index": index, "code": refusal.code, "message": refusal.message})


class Door:
    def __init__(self, view: View) -> None:
        self._view = view
        self._in_flight = 0
        self._parsing = threading.Semaphore(1)
        # Threads of its own, so that requests stuck on a log that is down leave the others free for queries.
        self._threads = CapacityLimiter(64)

    async def take(self, request: Request, read: Callable[[bytes, Delivery], None]) -> Delivery:
        """Returns once the log holds all that `read` has put in the delivery."""
        if self._view.latest.lag > limits.BACKLOG:
            raise Refuse(503, "overloaded", f"Over {limits.BACKLOG:,} records are waiting for the workers.")
        chunks, charged = [], 0
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                async for chunk in request.stream():
                    cost = len(chunk) if charged else max(len(chunk), _CHARGED_AT_LEAST)
                    charged, self._in_flight = charged + cost, self._in_flight + cost
                    if self._in_flight > limits.BYTES_IN_FLIGHT:
                        raise Refuse(503, "overloaded", "Too many requests are being read at once.")
                    chunks.append(chunk)
            encoding = request.headers.get("content-encoding", "identity").lower()
            return await to_thread.run_sync(self._deliver, b"".join(chunks), encoding, read, limiter=self._threads)
        except TimeoutError:
            raise Refuse(400, "bad_request", f"The body took over {_BODY_SECONDS} seconds to come.") from None
        finally:
            self._in_flight -= charged

    def _deliver(self, body: bytes, encoding: str, read: Callable[[bytes, Delivery], None]) -> Delivery:
        # Parsing holds the interpreter lock anyway. One at a time, it also bounds memory.
        with self._parsing:
            delivery = Delivery(self._view.latest)
            read(_unpacked(body, encoding), delivery)
        self._view.system.log.append(delivery.entries)
        return delivery


def load(body: bytes) -> Any:
    """JSON, with the bare NaN that some clients send. Raises ValueError, or Refuse if it would take too much memory."""
    if len(body) > limits.VALUES_PER_REQUEST and sum(map(body.count, b",[{")) > limits.VALUES_PER_REQUEST:
        raise Refuse(413, "too_large", f"The body has over {limits.VALUES_PER_REQUEST:,} values. Send less at a time.")
    try:
        return json.loads(body)
    except RecursionError:
        raise Refuse(413, "too_large", "The body is nested too deeply.") from None


def dump(value: Any) -> bytes:
    """What is not text stays so, and validation rejects it."""
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
    except RecursionError:
        raise Refuse(413, "too_large", "The body is nested too deeply.") from None


def check_count(events: Sized) -> None:
    if len(events) > limits.EVENTS_PER_REQUEST:
        raise Refuse(
            413, "too_large", f"A request may hold {limits.EVENTS_PER_REQUEST:,} events. Send fewer at a time."
        )


def _unpacked(body: bytes, encoding: str) -> bytes:
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise Refuse(415, "unsupported_encoding", "Content-Encoding must be gzip, or absent.")
    if encoding == "identity" and not body.startswith(b"\x1f\x8b"):
        return body
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limits.UNPACKED_REQUEST_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Refuse(400, "bad_request", f"The body is not whole gzip ({error}).") from None
    if len(unpacked) > limits.UNPACKED_REQUEST_BYTES:
        raise Refuse(413, "too_large", f"The body unpacks to over {limits.UNPACKED_REQUEST_BYTES:,} bytes.")
    return unpacked
