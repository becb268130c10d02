"""A webhook receiver on loopback, which verifies each request with the `standardwebhooks` library."""

import base64
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

SECRET = "whsec_" + base64.b64encode(b"a secret that only tests use....").decode()
OTHER_SECRET = "whsec_" + base64.b64encode(b"n" * 24).decode()
SIGNED = {"ONEMORE_WEBHOOK_SECRET": SECRET}


class Received(NamedTuple):
    id: str
    message: dict
    status: int
    time: float
    headers: dict
    body: bytes


class Receiver(ThreadingHTTPServer):
    """`answer` is given each verified message, and returns a status, or a status and headers."""

    request_queue_size = 128

    def __init__(self, answer=lambda message: 204, secret=SECRET):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.secret, self.requests = answer, secret, []
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/hidden-token"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A sender that is killed, or gives up, hangs up."""

    def accepted(self, kind="player.at_risk"):
        """Each message once, by id."""
        return {each.id: each.message for each in self.requests if each.status < 300 and each.message["type"] == kind}

    def players(self):
        return sorted(message["data"]["player_id"] for message in self.accepted().values())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        message = Webhook(self.server.secret).verify(body, dict(self.headers))
        answer = self.server.answer(message)
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        received = Received(self.headers["webhook-id"], message, status, time.monotonic(), dict(self.headers), body)
        self.server.requests.append(received)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": "0"}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
