"""The ways in which studios run Onemore on servers of their own."""

import pytest

from tests.faults.rig import metrics
from tests.support.needs import eventually
from tests.support.processes import Redis, free_port

pytestmark = pytest.mark.xdist_group("kafka")

PASSWORD = "s3cret-horse"


def test_each_role_in_a_process_of_its_own_shares_one_archive_on_s3(own_redis, rig_on, s3):
    rig = rig_on(own_redis.url, s3)
    rig.hold_rebuilds()
    api, *_ = (rig.start(role, ONEMORE_DATA=str(rig.folder / role)) for role in ("api", "worker", "trainer"))
    rig.tell(3)
    rig.assert_as_without_faults(trained=True)
    rig.assert_archived_once()
    assert api.post("/v1/campaigns", json={"id": "back", "limit": 5}).is_success
    members = api.read("/v1/campaigns/back/players")["players"]

    own_redis.client.flushall()
    rig.rebuilds_held.close()
    rig.wait_for_generation(2)
    rig.hold_rebuilds()
    eventually(lambda: api.get("/v1/campaigns/back/players").status_code != 503, "the API to follow")
    assert [each["player_id"] for each in api.read("/v1/campaigns/back/players")["players"]] == [
        each["player_id"] for each in members
    ]
    rig.assert_goes_on_after_a_rebuild()
    assert not list(rig.folder.rglob("*.parquet"))


def test_machines_that_share_kafka_but_no_redis_each_get_all_of_the_state(rig):
    alone = {"ONEMORE_REDIS": "", "ONEMORE_ARCHIVE": ""}
    machines = [rig.start("worker", "trainer", ONEMORE_DATA=str(rig.folder / name), **alone) for name in "ab"]
    rig.send([line for line in rig.next_act() if line.kind != "tick"])
    wanted = rig.story.untrained[1]

    def has_all(machine):
        found = metrics(machine)
        counted = [found.get(f"onemore_{name}") for name in ("events_applied_total", "players", "sessions")]
        return counted == [wanted["counts"]["applied"], *wanted["totals"][:2]]

    for machine in machines:
        assert "--redis" in machine.output
        eventually(lambda machine=machine: has_all(machine), "every record", every=0.5)
    assert [machine.stop() for machine in machines] == [0, 0]


def test_redis_with_a_password_and_tls_works_and_the_password_is_never_shown(broker, rig_on, tmp_path):
    port, pem = free_port(), str(broker.certificate)
    tls = ["--tls-port", str(port), "--tls-cert-file", pem, "--tls-key-file", str(broker.key)]
    with Redis(tmp_path / "tls", *tls, "--tls-auth-clients", "no", "--requirepass", PASSWORD) as server:
        url = f"rediss://:{PASSWORD}@127.0.0.1:{port}"
        rig = rig_on(f"{url}?ssl_ca_certs={pem}")
        service = rig.start("api", "worker")
        rig.tell()
        rig.assert_as_without_faults()
        assert service.read("/v1/risk/p1")["player_id"] == "p1"

        shown = []
        for wrong, code, cause in [
            (f"rediss://:not-{PASSWORD}@127.0.0.1:{port}?ssl_ca_certs={pem}", 1, "Check the user and password"),
            (server.url, 1, "Check the user and password"),
            (url, 3, "certificate verify failed"),
            (f"redis://127.0.0.1:{server.port}#{PASSWORD}@127.0.0.1", 2, "percent-encoded"),
        ]:
            shown.append(rig.run("status", expect=code, ONEMORE_REDIS=wrong).stderr)
            assert cause in shown[-1]
        server.kill()
        replies = [service.get(path) for path in ("/v1/risk/p1", "/v1/status", "/readyz", "/metrics")]
        assert [reply.status_code for reply in replies] == [503, 503, 503, 200]
        assert service.post("/v1/events", json={"player_id": "p1", "name": "attempt"}).status_code == 200
        assert service.stop() == 0
        assert f"Redis at 127.0.0.1:{port}" in service.output + replies[0].text
        assert PASSWORD not in "".join([*shown, service.output, *(reply.text for reply in replies)])
