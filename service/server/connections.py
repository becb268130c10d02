"""Accepts connections up to a cap that leaves the log and Redis their files, and drops those that keep us waiting."""

import asyncio
import logging
import socket
import ssl
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from consumers.runtime.metrics import DROPPED_CONNECTIONS
from schemas import limits

logger = logging.getLogger("onemore")
_GRACE = 0.25
"""At the cap, a client has this long to speak before a newcomer takes its place."""


def connection_cap() -> int:
    """Raise this process's limit on open files as far as is useful and allowed, and return the connection cap."""
    if sys.platform == "win32":
        return 400  # Its event loop watches at most 512 sockets.
    import resource

    wanted = limits.CONNECTIONS * 4 // 3 + 1
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if not 0 <= files < wanted:
        return limits.CONNECTIONS
    # Under a very low limit, each request must also find a file or two for its calls to Redis.
    cap = max(files - max(files // 4, 256), (files - 64) // 3, 4)
    logger.info("The limit of %d open files allows %d connections. `ulimit -n` raises it.", files, cap)
    return cap


class Connections:
    def __init__(self, cap: int) -> None:
        self._cap = cap
        self._open: set[Connection] = set()
        self.waiting: dict[Connection, None] = {}
        """The connections that are waiting for their client, with the longest wait first."""

    async def accept(
        self, listener: socket.socket, tls: ssl.SSLContext | None, protocol: Callable[["Connection"], asyncio.Protocol]
    ) -> None:
        """Accept connections up to the cap.

        The event loop's own server would accept all that come, until no file was left for anything else.
        """
        loop, starting = asyncio.get_running_loop(), set()
        listener.setblocking(False)

        async def start(connection: Connection) -> None:
            try:
                await loop.connect_accepted_socket(lambda: protocol(connection), connection.socket, ssl=tls)
            except OSError:  # as when the handshake fails
                connection.closed()

        while True:
            try:
                accepted, _ = await loop.sock_accept(listener)
            except OSError:
                await asyncio.sleep(0.01)
                continue
            await self._make_room()
            self._open.add(connection := Connection(self, accepted))
            starting.add(task := loop.create_task(start(connection)))
            task.add_done_callback(starting.discard)

    def drop_overdue(self) -> None:
        now = time.monotonic()
        for connection in [each for each in self.waiting if each.deadline < now]:
            connection.expire()

    def forget(self, connection: "Connection") -> None:
        self._open.discard(connection)
        self.waiting.pop(connection, None)

    async def _make_room(self) -> None:
        """Drop idle connections until there is room for another.

        A request that is being worked on is never dropped. If all are, newcomers wait in the kernel's queue.
        """
        while len(self._open) >= self._cap:
            oldest = next(iter(self.waiting), None)
            if oldest and time.monotonic() - oldest.since > _GRACE:
                oldest.drop("cap")
            await asyncio.sleep(0.001)


class Connection:
    """A connection, timed from its acceptance so that a TLS handshake counts towards the first request's headers."""

    def __init__(self, connections: Connections, accepted: socket.socket) -> None:
        self.socket, self._connections = accepted, connections
        self.transport: asyncio.Transport | None = None
        self._unsent = 0
        self.wait(limits.HEADER_SECONDS)

    def wait(self, seconds: float) -> None:
        """Start the timeout within which the client must send or read something."""
        self.work()
        self.since = time.monotonic()
        self.deadline = self.since + seconds
        self._connections.waiting[self] = None

    def work(self) -> None:
        """Suspend the idle timeout while the request is handled."""
        self._connections.waiting.pop(self, None)

    def expire(self) -> None:
        unsent = self.transport.get_write_buffer_size() if self.transport else 0
        if unsent and unsent != self._unsent:  # The client is still reading a long answer.
            self._unsent = unsent
            self.wait(limits.BODY_SECONDS)
        else:
            self.drop("timeout")

    def drop(self, reason: str) -> None:
        """Shut the socket down.

        The event loop then sees the end of the stream, at whatever stage it is, and closes the file.
        """
        DROPPED_CONNECTIONS.labels(reason).inc()
        self.work()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def closed(self) -> None:
        self._connections.forget(self)
