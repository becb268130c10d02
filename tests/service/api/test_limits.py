"""Each limit on requests, from just under and from past it, on a service whose memory and CPU time are capped."""

import gzip
import json
import re
import resource
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from schemas import limits
from tests.support.needs import ROOT, eventually, need
from tests.support.processes import Service

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("limits")]
MIB = 2**20
MORE_MEMORY, CPU_SECONDS = 768 * MIB, 90


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    """The API and a worker, beside a trainer. Past either cap, the kernel fails an allocation or ends the process."""
    need(hasattr(resource, "prlimit"), "needs Linux, to cap a process")
    folder = tmp_path_factory.mktemp("capped")
    (folder / "game.toml").write_text('features.score = { mean = "score" }\n')
    with (
        Service("serve", "--role", "api", "--role", "worker", cwd=folder, env={"MALLOC_ARENA_MAX": "1"}) as service,
        Service("serve", "--role", "trainer", cwd=folder),
    ):
        service.publish(event())
        pid, service.log = service.process.pid, folder / "onemore-data/logs/game/log.sqlite3"
        used = int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024
        resource.prlimit(pid, resource.RLIMIT_DATA, (used + MORE_MEMORY,) * 2)
        resource.prlimit(pid, resource.RLIMIT_CPU, (CPU_SECONDS,) * 2)
        yield service
        service.publish(event())


def event(**fields):
    return {"player_id": "p", "name": "x"} | fields


def text(value):
    return json.dumps(value, separators=(",", ":")).encode()


def with_property(raw):
    return b'{"player_id":"p","name":"x","properties":{"score":%b}}' % raw


def of_size(size):
    return with_property(b'"%b"' % (b"x" * (size - len(with_property(b'""')))))


def nested(levels):
    return b"[" * levels + b"1" + b"]" * levels


def in_chunks(body):
    return (body[at : at + 100_000] for at in range(0, len(body), 100_000))


def refusal(reply):
    return reply.status_code, reply.json()["error"]["code"], reply.json()["error"]["message"]


def connect(service):
    return socket.create_connection((service.base_url.host, service.base_url.port), timeout=60)


def head(*headers, path="/v1/events"):
    return "\r\n".join([f"POST {path} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


BODIES = {
    "bytes": (limits.REQUEST_BYTES, lambda size: text(event()).ljust(size)),
    "chunked bytes": (limits.REQUEST_BYTES, lambda size: in_chunks(text(event()).ljust(size))),
    "unpacked bytes": (limits.UNPACKED_REQUEST_BYTES, lambda size: gzip.compress(text(event()).ljust(size), 1)),
    "events": (limits.EVENTS_PER_REQUEST, lambda count: text([event()] * count)),
    "lines": (limits.EVENTS_PER_REQUEST, lambda count: (text(event()) + b"\n") * count),
    "values": (
        limits.VALUES_PER_REQUEST,
        lambda count: text([event(properties={"a": [0] * (count // 10 - 5 + (n < count % 10))}) for n in range(10)]),
    ),
}


@pytest.mark.parametrize(("limit", "body"), BODIES.values(), ids=BODIES)
def test_a_body_at_its_limit_passes_and_one_past_it_is_refused_whole(capped, limit, body):
    reply = capped.post("/v1/events", content=body(limit))
    assert (reply.status_code, reply.json()["rejected"]) == (200, [])
    before = capped.drained()["counts"]
    status, code, message = refusal(capped.post("/v1/events", content=body(limit + 1)))
    assert (status, code) == (413, "too_large")
    assert f"{limit:,}" in message
    assert capped.drained()["counts"] == before


EVENTS = {
    "bytes": (limits.EVENT_BYTES, of_size),
    "nesting": (limits.NESTING, lambda levels: with_property(nested(levels - 2))),
    "inner events": (limits.INNER_EVENTS, lambda count: text(event(type="session", events=[{"name": "y"}] * count))),
    **{
        field: (limits.ID_CHARACTERS, lambda length, field=field: text(event(**{field: "é" * length})))
        for field in ("player_id", "name", "id")
    },
}


@pytest.mark.parametrize(("limit", "make"), EVENTS.values(), ids=EVENTS)
def test_an_event_at_its_limit_is_applied_and_one_past_it_is_rejected_alone(capped, limit, make):
    before = capped.drained()["counts"]
    receipt = capped.post("/v1/events", content=b"[%b,%b]" % (make(limit + 1), make(limit))).json()
    [rejected], after = receipt["rejected"], capped.drained()["counts"]
    assert (receipt["accepted"], rejected["index"], rejected["code"]) == (1, 0, "too_large")
    assert str(limit) in rejected["message"].replace(",", "")
    assert (after["applied"], after["rejected"]) == (before["applied"] + 1, before["rejected"] + 1)


def test_a_number_past_the_largest_is_a_missing_value(capped):
    scores = [limits.LARGEST_NUMBER, limits.LARGEST_NUMBER + 1, 1e308, 10**4000]
    status = capped.publish(*(event(player_id="numbers", properties={"score": score}) for score in scores))
    assert capped.read("/v1/players/numbers")["features"] == {"score": limits.LARGEST_NUMBER}
    assert status["missing_values"]["score"] >= 3


def test_a_vendors_property_may_nest_up_to_its_limit(capped):
    values = [json.loads(nested(limits.VENDOR_NESTING + more)) for more in (0, 1)]
    events = [{"user_id": "p", "event_type": "x", "event_properties": {"a": value}} for value in values]
    assert capped.post("/amplitude/batch", json={"events": events}).json()["events_ingested"] == 1


def batch(**shared):
    return text({"batch": [{"userId": "p", "event": "x", "timestamp": 1}] * limits.EVENTS_PER_REQUEST} | shared)


HOSTILE = {
    "8 GiB of gzip": lambda: gzip.compress(bytes(64 * MIB), 6) * 128,
    "ten million empty lists": lambda: gzip.compress(b"[" + b"[]," * 10**7 + b"1]", 1),
    "ten million lines": lambda: gzip.compress(b"1\n" * 10**7, 1),
    "a million levels": lambda: nested(10**6),
    "unclosed levels": lambda: b'{"a":\n' * 10**6,
    "nine million digits": lambda: b"[" + with_property(b"9" * 9 * 10**6) + b"]",
}


@pytest.mark.parametrize("body", HOSTILE.values(), ids=HOSTILE)
def test_a_body_made_to_cost_much_is_refused_on_every_route_that_takes_one(capped, body):
    sent, headers = body(), {"Content-Type": "application/json"}
    for path in ("/v1/events", "/segment/v1/batch", "/amplitude/batch", "/v1/risk", "/v1/campaigns", "/login"):
        status, _, message = refusal(capped.post(path, content=sent, headers=headers))
        assert status in (400, 413), (path, message)


@pytest.mark.parametrize(
    "shared", [{"context": {"locale": "x" * 800_000}}, {"context": {"traits": [0] * 500}}, {"sentAt": "x" * 800_000}]
)
def test_what_a_batch_shares_counts_once_for_each_message(capped, shared):
    assert refusal(capped.post("/segment/v1/batch", content=batch(**shared)))[:2] == (413, "too_large")


def test_a_worker_gets_through_a_backlog_of_events_that_are_large_once_parsed(capped):
    swollen = with_property(b"[%b1]" % (b'{"":0},' * 128_000))
    with closing(sqlite3.connect(capped.log, timeout=60)) as log, log:
        log.execute("BEGIN IMMEDIATE")
        length, received = log.execute("SELECT length, received FROM partitions, log").fetchone()
        rows = [(length + n, received, swollen) for n in range(38)]
        log.executemany("INSERT INTO records_0 VALUES (?, NULL, 2, ?, NULL, ?)", rows)
        log.execute("UPDATE partitions SET length = length + 38")
    assert capped.drained()["lag"] == 0


def test_queries_have_limits_of_their_own(capped):
    def ask(ids, size=0):
        body = text({"player_ids": list(range(ids))}).ljust(size)
        return capped.post("/v1/risk", content=in_chunks(body), headers={"Content-Type": "application/json"})

    assert len(ask(limits.PLAYERS_PER_QUERY, limits.QUERY_BYTES).json()["unknown"]) == limits.PLAYERS_PER_QUERY
    assert refusal(ask(limits.PLAYERS_PER_QUERY + 1))[:2] == (413, "too_large")
    assert refusal(ask(1, limits.QUERY_BYTES + 1))[:2] == (413, "too_large")
    pages = [capped.get("/v1/risk", params={"limit": limits.PLAYERS_PER_PAGE + more}) for more in (0, 1)]
    assert [page.status_code for page in pages] == [200, 422]


def test_only_a_few_snapshots_may_wait_for_the_trainer(serve, tmp_path):
    api = serve("--role", "api", "--data", tmp_path)
    asked = [api.post("/v1/snapshots").status_code for _ in range(limits.SNAPSHOT_REQUESTS + 1)]
    assert asked == [202] * limits.SNAPSHOT_REQUESTS + [429]


def test_a_body_that_is_announced_as_too_large_is_refused_before_it_comes(capped):
    with connect(capped) as connection:
        connection.sendall(head(f"Content-Length: {10**15}"))
        assert connection.recv(1000).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(("more", "status"), [(0, b"200"), (1, b"431")])
def test_headers_have_a_limit(capped, more, status):
    body = text(event())
    headers = [f"Content-Length: {len(body)}", "Cookie: "]
    headers[1] += "x" * (limits.HEADER_BYTES + more - len(head(*headers)))
    with connect(capped) as connection:
        connection.sendall(head(*headers) + body * (not more))
        assert connection.recv(1000).split()[1] == status


def test_an_offer_of_http_2_is_declined_and_the_body_still_counts(capped):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    for body in (text(event()), in_chunks(of_size(300_000))):
        assert capped.post("/v1/events", content=body, headers=offer).json()["accepted"] == 1
    assert capped.get("/healthz", headers=offer).status_code == 200


def test_many_large_requests_at_once_are_turned_away_while_queries_go_on(capped):
    almost = head(f"Content-Length: {limits.REQUEST_BYTES}") + text(event()).ljust(limits.REQUEST_BYTES - 1)
    with ExitStack() as stack:
        connections = [stack.enter_context(connect(capped)) for _ in range(100)]
        for connection in connections:
            connection.sendall(almost)
        assert capped.post("/v1/risk", json={"player_ids": ["p"]}).status_code == 200
        replies = []
        for connection in connections:
            connection.sendall(b" ")
            replies.append(connection.recv(1000))
    turned_away = [reply for reply in replies if not reply.startswith(b"HTTP/1.1 200")]
    assert len(replies) - len(turned_away) >= limits.BYTES_IN_FLIGHT // limits.REQUEST_BYTES - 1
    assert turned_away
    assert all(reply.startswith(b"HTTP/1.1 503") and b"retry-after" in reply for reply in turned_away)


def test_small_packed_requests_do_not_pile_up_unpacked_behind_a_slow_log(capped):
    body = gzip.compress((of_size(800_000) + b"\n") * 20)
    fit = limits.BYTES_IN_FLIGHT // (800_000 * 20)
    with closing(sqlite3.connect(capped.log, timeout=60)) as log, ThreadPoolExecutor(fit + 1) as pool:
        log.execute("BEGIN IMMEDIATE")
        replies = [pool.submit(capped.post, "/v1/events", content=body) for _ in range(fit + 1)]
        first = eventually(lambda: next((each.result() for each in replies if each.done()), None), "a refusal")
        log.rollback()
    assert refusal(first)[:2] == (503, "overloaded")
    capped.drained()


def test_ingest_waits_for_the_workers_once_the_backlog_is_past_its_limit(serve, tmp_path):
    api = serve("--role", "api", "--data", tmp_path)
    # Writing so many records would take half a minute, and only a worker would read them.
    with closing(sqlite3.connect(tmp_path / "logs/game/log.sqlite3")) as log, log:
        log.execute("UPDATE partitions SET length = ?", (limits.BACKLOG,))
    eventually(lambda: api.read("/v1/status")["lag"] == limits.BACKLOG, "the lag")
    assert api.post("/v1/events", json=event()).status_code == 200
    reply = eventually(lambda: (sent := api.post("/v1/events", json=event())).is_error and sent, "a refusal")
    assert (*refusal(reply)[:2], reply.headers["Retry-After"]) == (503, "overloaded", "2")
    assert api.post("/v1/risk", json={"player_ids": ["p"]}).status_code == 200


def test_the_table_in_the_docs_has_every_limit_with_its_value():
    units = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
    rows = re.findall(
        r"\| ([\d,e]+) ?(KiB|MiB|GiB)?[^|]* \|[^|]+\| `([A-Z_]+)` \|", (ROOT / "docs/reference/limits.md").read_text()
    )
    stated = {name: float(number.replace(",", "")) * units[unit] for number, unit, name in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}
