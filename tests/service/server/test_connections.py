"""Clients that connect and then keep the service waiting."""

import asyncio
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import httpx
import pytest
import uvicorn

from schemas import limits
from service.server.protocol import StoppableServer
from service.server.tls import tls_context
from tests.support.needs import eventually, program
from tests.support.processes import ONEMORE, Service

LONG = 12 * 2**20


async def app(scope, receive, send):
    if scope["path"] == "/slow":
        await scope["state"]["work"]()
    while (await receive()).get("more_body"):
        pass
    body = b"x" * (LONG if scope["path"] == "/long" else 2)
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"%d" % len(body))]})
    await send({"type": "http.response.body", "body": body})


@contextmanager
def running(tls=None):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        stopping = threading.Event()
        config = uvicorn.Config(app, lifespan="off", log_config=None, ws="none", timeout_graceful_shutdown=1)
        thread = threading.Thread(target=(server := StoppableServer(config, listener, tls, stopping)).run)
        thread.start()
        try:
            eventually(lambda: server.started, "the server")
            yield server, listener.getsockname()
        finally:
            stopping.set()
            thread.join()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(limits, "HEADER_SECONDS", 0.3)
    monkeypatch.setattr(limits, "BODY_SECONDS", 0.3)


def is_closed(client, drip=b""):
    client.setblocking(False)
    try:
        client.send(drip)
        return client.recv(2**20) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


@pytest.mark.usefixtures("impatient")
def test_a_client_that_is_idle_or_slow_at_any_stage_is_dropped():
    stages = {
        "nothing": (b"", b""),
        "blank lines": (b"", b"\r\n"),
        "head": (b"GET / HTTP/1.1\r\nX: ", b"x"),
        "second head": (b"GET / HTTP/1.1\r\n\r\nGET / HTTP/1.1\r\nX: ", b"x"),
        "later head": (b"GET / HTTP/1.1\r\nX: ", b"x"),
        "body": (b"POST / HTTP/1.1\r\nContent-Length: 999999\r\n\r\n", b"x"),
    }
    with running() as (server, address), ExitStack() as stack:
        clients = {stage: stack.enter_context(socket.create_connection(address)) for stage in [*stages, "answer"]}
        assert answered(clients["later head"])
        clients["answer"].sendall(b"GET /long HTTP/1.1\r\n\r\n")
        for stage, (first, _) in stages.items():
            clients[stage].sendall(first)
        eventually(lambda: all([is_closed(clients[each], drip) for each, (_, drip) in stages.items()]), "drops", 20)  # noqa: C419
        eventually(lambda: not server.server_state.connections, "the unread answer to be dropped", 20)


@pytest.mark.usefixtures("impatient")
def test_a_slow_route_and_a_slow_reader_are_waited_for():
    with running() as (server, (host, port)), httpx.Client(base_url=f"http://{host}:{port}", trust_env=False) as client:
        server.lifespan.state["work"] = lambda: asyncio.sleep(2.5)
        assert client.get("/slow").text == "xx"
        with client.stream("GET", "/long") as reply:
            assert sum(time.sleep(0.03) or len(part) for part in reply.iter_raw(2**17)) == LONG


def answered(client):
    client.settimeout(20)
    client.sendall(b"GET / HTTP/1.1\r\n\r\n")
    answer = b""
    while not answer.endswith(b"xx") and (part := client.recv(1024)):
        answer += part
    return answer.startswith(b"HTTP/1.1 200")


@pytest.mark.usefixtures("impatient")
def test_a_connection_is_kept_between_requests_for_longer_than_a_client_keeps_it():
    """If the server closed first, a request that was sent at that moment would get no answer."""
    with running() as (_, address), socket.create_connection(address) as client:
        assert answered(client)
        time.sleep(httpx.Limits().keepalive_expiry + 0.5)
        assert answered(client)


def test_a_connection_that_stays_idle_after_an_answer_is_closed(monkeypatch):
    monkeypatch.setattr(limits, "IDLE_SECONDS", 0.3)
    with (
        running() as (_, address),
        socket.create_connection(address) as idle,
        socket.create_connection(address) as blank,
    ):
        assert answered(idle)
        assert answered(blank)
        eventually(lambda: is_closed(blank, b"\r\n") and is_closed(idle), "both to be closed", 8)


def test_handshakes_that_never_end_count_towards_the_cap_and_make_room(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "CONNECTIONS", 5)
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key -out cert -addext"
    )
    command = [program("openssl"), *request.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with running(tls_context(tmp_path / "cert", tmp_path / "key")) as (_, (host, port)), ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection((host, port))) for _ in range(12)]
        trusting = ssl.create_default_context(cafile=tmp_path / "cert")
        assert httpx.get(f"https://{host}:{port}", verify=trusting, trust_env=False).text == "xx"
        assert [is_closed(each) for each in idle] == [True] * 8 + [False] * 4


def test_more_idle_connections_than_the_process_has_files_harm_nothing(tmp_path):
    limited = ("bash", "-c", 'ulimit -n 160 && exec "$0" "$@"', ONEMORE)
    with Service("serve", cwd=tmp_path, program=limited) as service, ExitStack() as stack:
        for _ in range(240):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", service.base_url.port)))
            with suppress(ConnectionError):
                client.sendall(b"GET /v1/status HT")
        assert service.publish({"player_id": "p", "name": "play"})["counts"]["applied"] == 1
        assert service.delete("/v1/players/p").status_code == 202  # An erasure opens the log again.
        eventually(lambda: service.get("/v1/risk/p").status_code == 404, "the erasure")
        assert 'dropped_connections_total{reason="cap"} 0' not in service.get("/metrics").text
        assert "allows 32 connections" in service.output
        assert "is waiting" not in service.output
