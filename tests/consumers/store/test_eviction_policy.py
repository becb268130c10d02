"""A real Redis behind a proxy that leaves the eviction policy out of INFO, as some hosted servers do."""

import socket
import socketserver
import threading
from contextlib import closing, suppress

import pytest

from consumers.store.server import Server
from schemas.errors import OnemoreError
from tests.support.processes import Redis

STATED = "ONEMORE_REDIS_EVICTION_POLICY"


class Reticent(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.redis.port)) as upstream, suppress(OSError):
            threading.Thread(target=self.answer, args=[upstream], daemon=True).start()
            while request := self.request.recv(2**16):
                upstream.sendall(request)

    def answer(self, upstream):
        with suppress(OSError), upstream.makefile("rb") as replies:
            for line in replies:
                self.request.sendall(line.replace(b"maxmemory_policy:", b"something_hidden:"))


@pytest.fixture
def hosted(tmp_path):
    """The server's own client, and a function that connects through the proxy as a user with these rights."""
    with Redis(tmp_path) as redis, socketserver.ThreadingTCPServer(("127.0.0.1", 0), Reticent) as proxy:
        proxy.redis, proxy.daemon_threads = redis, True
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()

        def connect(*rights):
            redis.client.execute_command("ACL", "SETUSER", "studio", "on", ">secret", "~*", "+@all", *rights)
            with closing(Server(f"redis://studio:secret@127.0.0.1:{proxy.server_address[1]}")) as server:
                return server.call("PING")

        yield redis.client, connect
        proxy.shutdown()


def test_config_is_asked_when_info_does_not_say_and_outranks_the_operator(hosted, monkeypatch):
    client, connect = hosted
    assert connect()
    client.config_set("maxmemory-policy", "allkeys-lru")
    monkeypatch.setenv(STATED, "noeviction")
    with pytest.raises(OnemoreError, match="maxmemory-policy is allkeys-lru"):
        connect()


def test_a_server_that_will_not_say_is_refused_until_the_operator_has_stated_its_policy(hosted, monkeypatch):
    _, connect = hosted
    with pytest.raises(OnemoreError, match=f"{STATED}=noeviction"):
        connect("-config")
    monkeypatch.setenv(STATED, "volatile-lru")
    with pytest.raises(OnemoreError, match="evicts keys"):
        connect("-config")
    monkeypatch.setenv(STATED, "noeviction")
    assert connect("-config")


def test_a_stated_policy_is_not_believed_once_keys_have_been_evicted(hosted, monkeypatch):
    client, connect = hosted
    client.set("player", "x")
    client.config_set("maxmemory-policy", "allkeys-lru", "maxmemory", 1)
    assert not client.exists("player")
    client.config_set("maxmemory", 0)
    monkeypatch.setenv(STATED, "noeviction")
    with pytest.raises(OnemoreError, match="has evicted 1 keys"):
        connect("-config")
