"""Bounds what requests may send, and the memory that they take together, before any route sees them."""

import asyncio
import threading

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from schemas import limits
from service.web.errors import RequestError
from service.web.paths import is_ingest_path

_CHARGED_AT_LEAST = 128 * 2**10


class ByteBudget:
    """The bytes that requests may hold at once."""

    def __init__(self) -> None:
        self._held = 0
        self._lock = threading.Lock()

    def change(self, by: int) -> None:
        with self._lock:
            if self._held + by > limits.BYTES_IN_FLIGHT:
                raise RequestError(
                    503, "overloaded", "Too many requests are in progress. Send this one again in a moment."
                )
            self._held += by


class Body:
    """One request's body, counted as it comes. A route finds it in its scope, as `body`."""

    def __init__(self, receive: Receive, limit: int, budget: ByteBudget) -> None:
        self._receive, self._limit, self._budget = receive, limit, budget
        self._size = self._held = 0
        self._deadline: float | None = asyncio.get_running_loop().time() + limits.BODY_SECONDS

    def check(self, size: int) -> None:
        if size > self._limit:
            raise RequestError(413, "too_large", f"The body is over {self._limit:,} bytes. Send less at a time.")

    def hold(self, size: int) -> None:
        """Take this much room in all, in place of what was held before. Raises RequestError."""
        self._budget.change(size - self._held)
        self._held = size

    async def receive(self) -> Message:
        try:
            async with asyncio.timeout_at(self._deadline):
                message = await self._receive()
        except TimeoutError:
            raise RequestError(
                400, "bad_request", f"The body took over {limits.BODY_SECONDS} seconds to arrive. Send less at a time."
            ) from None
        if not message.get("more_body"):
            self._deadline = None
        self._size += len(message.get("body", b""))
        self.check(self._size)
        self.hold(max(self._size, _CHARGED_AT_LEAST))
        return message


class Bounded:
    """Events and queries have a room each, so that a flood of one does not shut out the other."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._events, self._queries = (limits.REQUEST_BYTES, ByteBudget()), (limits.QUERY_BYTES, ByteBudget())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST":  # No other method's body is ever read.
            return await self._app(scope, receive, send)
        body = scope["body"] = Body(receive, *self._events if is_ingest_path(scope["path"]) else self._queries)
        try:
            body.check(int(dict(scope["headers"]).get(b"content-length", 0)))
        except RequestError as failure:
            return await failure.response(scope["path"])(scope, receive, send)
        try:
            return await self._app(scope, body.receive, send)
        finally:
            body.hold(0)
