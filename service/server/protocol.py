"""All that uses uvicorn's private parts: a server that others can stop, and its fast protocol with three gaps closed.

The protocol would gather a request's address and headers without end, and wait for them for ever. And it would lose
the body of a request that offers an upgrade, as Java's HttpClient and `curl --http2` do by themselves on a plain
connection.
"""

import asyncio
import socket
import ssl
import threading
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn import Config, Server
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from schemas import limits
from service.server.connections import Connection, Connections, connection_cap
from service.web.errors import RequestError

_TOO_LARGE = RequestError(431, "too_large", f"The address and headers are over {limits.HEADER_BYTES:,} bytes.")
_NOT_HTTP = RequestError(400, "bad_request", "This is not a valid HTTP/1.1 request. For HTTPS, set --tls-cert.")


class StoppableServer(Server):
    def __init__(
        self, config: Config, listener: socket.socket, tls: ssl.SSLContext | None, stopping: threading.Event
    ) -> None:
        super().__init__(config)
        self._listener, self._tls, self._stopping = listener, tls, stopping
        self._connections = Connections(connection_cap())

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup([])
        self._accepting = asyncio.create_task(self._connections.accept(self._listener, self._tls, self._protocol))

    async def on_tick(self, counter: int) -> bool:
        if counter % 10 == 0:
            self._connections.drop_overdue()
        if self._accepting.done():
            self._accepting.result()
        return await super().on_tick(counter) or self._stopping.is_set()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accepting.cancel()
        await asyncio.wait([self._accepting])
        await super().shutdown([self._listener])

    def _protocol(self, connection: Connection) -> "Http":
        return Http(connection, self.config, self.server_state, self.lifespan.state)


class Http(HttpToolsProtocol):
    def __init__(self, connection: Connection, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.timeout_keep_alive = limits.IDLE_SECONDS
        self._connection = connection
        self._left = limits.HEADER_BYTES
        self._request_is_arriving = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._connection.transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connection.closed()

    def data_received(self, data: bytes) -> None:
        super().data_received(b"")  # stops the timer of an idle connection
        while data and not self.transport.is_closing():
            part, data = data[: self._left], data[self._left :]
            self._left -= len(part)
            try:
                self.parser.feed_data(part)
            except HttpParserUpgrade as upgrade:
                if self.parser.get_method() == b"CONNECT":
                    return self._refuse(_NOT_HTTP)
                data = self._head_without_upgrade() + part[upgrade.args[0] :] + data
                self.parser = HttpRequestParser(self)
            except HttpParserError:
                return self._refuse(_NOT_HTTP)
            if not self._left:
                return self._refuse(_TOO_LARGE)
        return None

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._request_is_arriving = True
        if self.cycle is not None and self.cycle.response_complete:
            self._note_whose_move()

    def on_headers_complete(self) -> None:
        self._left = limits.HEADER_BYTES
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._note_whose_move()

    def on_body(self, body: bytes) -> None:
        self._left = limits.HEADER_BYTES
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._request_is_arriving = False
            self._note_whose_move()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._note_whose_move()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._note_whose_move()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._note_whose_move()

    def _note_whose_move(self) -> None:
        if self.parser is None:  # The connection is lost.
            return
        if self.cycle is None or self.cycle.response_complete:
            is_idle = not (self._request_is_arriving or self.flow.write_paused)
            # uvicorn closes an idle connection cleanly. Blank lines stop its timer, so ours follows a second later.
            self._connection.wait(limits.IDLE_SECONDS + 1 if is_idle else limits.HEADER_SECONDS)
        elif self.cycle.more_body or self.flow.write_paused:
            self._connection.wait(limits.BODY_SECONDS + 1)  # A route that reads the body first says why.
        else:
            self._connection.work()

    def _head_without_upgrade(self) -> bytes:
        first = b"%b %b HTTP/%b" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join([first, *(b"%b:%b" % each for each in self.headers if each[0] != b"upgrade"), b"", b""])

    def _refuse(self, failure: RequestError) -> None:
        body = failure.response().body
        headers = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
        self.transport.write(STATUS_LINE[failure.status] + headers + body)
        self.transport.close()
