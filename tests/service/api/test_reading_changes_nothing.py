"""Every route that the read key opens, on a game with history: it stores nothing, and needs no room to store it."""

import pytest

from service.web.routes import ROUTES
from tests.support.needs import eventually
from tests.support.processes import Redis, Service, onemore
from tests.support.receiver import SECRET

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("reading")]
KEYS = {"ONEMORE_READ_KEY": "read", "ONEMORE_CAMPAIGN_KEY": "campaign", "ONEMORE_ADMIN_KEY": "admin"}


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    """An API process alone, so that nothing else writes to its Redis."""
    folder = tmp_path_factory.mktemp("reading")
    with Redis(folder / "redis") as redis:
        env = KEYS | {"ONEMORE_REDIS": redis.url, "ONEMORE_WEBHOOK_SECRET": SECRET}
        onemore("simulate", "puzzle", "--players", 200, "--days", 20, "--send", env=env, cwd=folder)
        onemore("snapshot", env=env, cwd=folder)
        options = ["--role", "api", "--destination", f"crm=http://127.0.0.1:{redis.port}/"]
        with Service("serve", *options, env=env, key="read", cwd=folder) as service:
            for path, key, plan in (("campaigns", "campaign", {}), ("triggers", "admin", {"destination": "crm"})):
                made = service.post(
                    f"/v1/{path}", json={"id": "one"} | plan, headers={"Authorization": f"Bearer {key}"}
                )
                assert made.status_code == 200, made.text
            eventually(lambda: not redis.client.keys("*:lease:*"), "the commands' leases to end")
            service.redis = redis.client
            yield service


def call_every_read_route(service):
    player = service.read("/v1/risk")["players"][0]["player_id"]
    names = {"player_id": player, "campaign_id": "one", "trigger_id": "one", "name": "style.css"}
    names |= dict.fromkeys(["snapshot_id", "before", "after"], "latest")
    bodies = {"/v1/risk": {"player_ids": [player]}, "/v1/campaigns/preview": {"id": "two"}}
    bodies["/v1/activations/trial"] = {"event": "attempt"}
    queries = {"/v1/funnel": {"step": ["attempt", "attempt"]}, "/v1/entries": {"player_id": player}}
    for route in ROUTES["read"]:
        method, path = route.split()
        body = bodies.get(path, {}) if method == "POST" else None
        reply = service.request(method, path.format(**names), json=body, params=queries.get(path))
        assert reply.is_success, (route, reply.text)


def test_the_read_key_leaves_the_store_as_it_was_but_for_the_cursors_of_its_lists(reader):
    def stored():
        return {
            key: reader.redis.dump(key)
            for key in reader.redis.scan_iter()
            if not (b":paged:" in key or b":kept:" in key)
        }

    before = stored()
    call_every_read_route(reader)
    assert reader.post("/v1/campaigns", json={"id": "two"}).status_code == 403
    assert stored() == before


def test_a_redis_that_takes_no_writes_still_serves_every_answer_and_every_page_of_a_list(reader):
    everyone = reader.read("/v1/risk", limit=10_000)["players"]
    for key in reader.redis.keys("*:kept:*"):
        reader.redis.delete(key)
    reader.redis.config_set("maxmemory", 1)
    try:
        call_every_read_route(reader)
        first = reader.read("/v1/risk", limit=2)
        second = reader.read("/v1/risk", limit=2, cursor=first["next_cursor"])
    finally:
        reader.redis.config_set("maxmemory", 0)
    assert [each["player_id"] for each in first["players"] + second["players"]] == [
        each["player_id"] for each in everyone[:4]
    ]
