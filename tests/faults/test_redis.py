"""A Redis that forgets, fills up or goes away, under the running service."""

import socket

import pytest

from consumers.archive import games_in
from consumers.store.models import read_trainer_state
from tests.faults.rig import asking_for, conflicts, metrics, paused, says
from tests.faults.story import RULES
from tests.support.needs import eventually
from tests.support.pipeline import players_of
from tests.support.processes import Redis

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.fixture
def service(rig):
    rig.hold_rebuilds()
    rig.tell_here(2)
    service = rig.start()
    rig.tell()
    rig.assert_as_without_faults(trained=True)
    return service


def test_a_redis_that_restarts_without_its_last_writes_is_brought_up_to_date(rig, own_redis, service):
    (journal,) = own_redis.folder.glob("appendonlydir/*.incr.aof")
    for busy in (False, True):
        kept = journal.stat().st_size
        rig.tell()
        rig.assert_as_without_faults(trained=True)
        positions, version = rig.positions(), read_trainer_state(rig.store).version
        if busy:
            rig.send(rig.next_act())
        with paused(service.process):  # so that the test sees the loss before it is mended
            own_redis.kill()
            with journal.open("r+b") as file:
                file.truncate((kept + journal.stat().st_size) // 2 if busy else kept)
            own_redis.start()
            assert read_trainer_state(rig.store).version < version
            assert busy or rig.positions() != positions
        rig.assert_as_without_faults(trained=True)
    assert conflicts(service) + metrics(service).get("onemore_outages_total:worker", 0) >= 2


def test_an_emptied_redis_is_restored_by_a_running_service_and_by_a_restart_without_the_log(rig, own_redis, service):
    with asking_for(service, ["p1", "p2", "p5"]) as codes:
        rig.delete_records()
        with rig.under_load():
            own_redis.client.flushall()
            rig.rebuilds_held.close()
            says(service, f"Redis holds no state for the game '{rig.name}'. Onemore rebuilds it from the archive")
        rig.wait_for_generation(2)
    assert 503 in codes
    rig.hold_rebuilds()
    rig.assert_goes_on_after_a_rebuild()

    # This time nothing is running, and the new process is not even told the game.
    before = service.drained()
    assert service.stop() == 0
    rig.rebuilds_held.close()
    rig.delete_records()
    own_redis.client.flushall()
    restarted = rig.start("api", "worker", ONEMORE_GAME="")
    after = restarted.read("/v1/status")
    assert "Onemore rebuilds it from the archive" in restarted.output
    for part in ("game", "counts", "rejected_by_reason", "players", "sessions", "linked_guests", "refused_links"):
        assert after[part] == before[part]
    assert rig.store.identity.generation == 3
    rig.tell()
    rig.assert_as_without_faults()

    # A definition that has no name must not start a game named `game` beside this one.
    (nameless := rig.folder / "nameless.toml").write_text(RULES)
    own_redis.client.flushall()
    assert "will not start another" in rig.run("serve", "--port", 0, expect=2, ONEMORE_GAME=str(nameless)).stderr
    assert (games_in(rig.env["ONEMORE_ARCHIVE"]), own_redis.client.keys("om:game:*")) == ([rig.name], [])


def test_a_full_redis_takes_no_part_of_a_commit_and_catches_up_once_freed(rig, own_redis, service):
    with rig.under_load():
        own_redis.client.config_set("maxmemory", own_redis.client.info()["used_memory"] // 2)
        says(service, "The worker is waiting: Redis at 127.0.0.1")
        assert "is full. Raise its maxmemory" in service.output
        assert service.read("/v1/risk/p1")["risk"]
        stuck = rig.positions(), players_of(rig.store)
    assert rig.lag()
    assert (rig.positions(), players_of(rig.store)) == stuck
    own_redis.client.config_set("maxmemory", 0)
    rig.assert_as_without_faults(trained=True)


def test_redis_may_be_down_during_a_rebalance(rig, own_redis, service):
    leaver = rig.start("worker")
    rig.wait_for_members(2, 2)
    with rig.under_load():
        own_redis.kill()
        assert leaver.stop() == 0
        says(service, "The worker is waiting")
        eventually(lambda: rig.members() != [2, 2], "the rebalance to begin")
        assert service.get("/readyz").status_code == 503
        assert service.get("/healthz").status_code == 200
        assert metrics(service)["onemore_up"] == 0
    own_redis.start()
    rig.assert_as_without_faults(trained=True)
    rig.wait_for_members(4)
    assert service.get("/readyz").status_code == 200


def test_a_failover_behind_one_address_is_followed_by_writers_and_readers(own_redis, proxy, rig_on, tmp_path):
    own_redis.client.config_set("repl-diskless-sync-delay", 0)
    with (
        Redis(tmp_path / "replica", "--replicaof", "127.0.0.1", str(own_redis.port)) as replica,
        socket.create_server(("127.0.0.1", 0)) as silent,
    ):
        rig = rig_on(proxy.url)
        rig.hold_rebuilds()
        rig.tell_here(2)
        writer, reader = rig.start("worker", "trainer"), rig.start("api")
        eventually(lambda: replica.client.info()["master_link_status"] == "up", "the replica's copy")
        assert reader.read("/v1/risk/p1")
        with rig.under_load():
            replica.client.replicaof("NO", "ONE")
            # The old primary is cut off from the new one, so whoever stays with it reads the past for ever.
            own_redis.client.replicaof(*silent.getsockname())
            says(writer, "is a replica")
            proxy.port = replica.port
        eventually(lambda: rig.store.server.follow_primary() or rig.store.server.call("ROLE")[0] == b"master", "ours")
        rig.assert_as_without_faults(trained=True)
        rig.tell()
        rig.assert_as_without_faults(trained=True)
        before, now = (rig.story.trained[told]["players"] for told in (rig.told - 1, rig.told))
        newcomer = min(now.keys() - before.keys())
        eventually(lambda: reader.get(f"/v1/risk/{newcomer}").is_success, "the reader to follow")
