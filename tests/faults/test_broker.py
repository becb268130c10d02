"""A broker that is killed under the whole service."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.rig import says
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("kafka")


def test_ingest_answers_503_while_the_broker_is_dead_and_nothing_acknowledged_is_lost(rig, broker):
    rig.hold_rebuilds()
    rig.tell_here(2)
    service = rig.start()
    lines = rig.next_act()
    last_tick = max(at for at, line in enumerate(lines) if line.kind == "tick")
    # Only the events that the API would accept go through it.
    posted = [line for line in lines[last_tick:] if line.sound]
    acknowledged, refused = posted[: len(posted) // 2], posted[len(posted) // 2 :]
    rig.send([line for at, line in enumerate(lines) if at < last_tick or not line.sound])

    def post(batch):
        return service.post("/v1/events", content=b"\n".join(line.value for line in batch))

    assert post(acknowledged).json()["accepted"] == len(acknowledged) > 20
    broker.kill()
    assert broker.process.returncode == -signal.SIGKILL

    def post_later(delay):
        time.sleep(delay)  # Spreads the requests, so that some are in flight when the first gives up.
        return post(refused)

    with ThreadPoolExecutor(10) as pool:
        ready, erasure = pool.submit(service.get, "/readyz"), pool.submit(service.delete, "/v1/players/p1")
        ingest = pool.submit(service.get, "/readyz/ingest")
        replies = pool.map(post_later, [0, 0, 0.1, 0.5, 1, 2])
        for reply in [*replies, ready.result(), ingest.result(), erasure.result()]:
            assert (reply.status_code, reply.json()["error"]["code"]) == (503, "unavailable")
            assert reply.headers["Retry-After"]
    says(service, "The worker is waiting: Kafka at")
    says(service, "The archiver is waiting: Kafka at")
    assert service.read("/v1/risk/p1")["player_id"] == "p1"
    assert service.get("/healthz").status_code == 200

    broker.start()
    eventually(lambda: service.get("/readyz").status_code == 200, "readiness")
    assert post(refused).json()["accepted"] == len(refused)
    rig.assert_as_without_faults(trained=True)
    rig.tell()
    rig.assert_as_without_faults(trained=True)
    rig.assert_archived_once()
