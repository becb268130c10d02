"""Every role and command, with only the rights in Redis and Kafka that the manual gives it."""

import re
from contextlib import ExitStack

import pytest
import redis
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    AdminClient,
    ResourcePatternType,
    ResourceType,
)

from consumers.log.kafka.log import KafkaLog
from schemas.errors import OnemoreError
from service.simulate import definition
from service.web.routes import ROUTES
from tests.faults.cluster import SLOTS, cluster, make_node
from tests.support.broker import LIMITED_USERS, PASSWORD
from tests.support.needs import ROOT, eventually
from tests.support.processes import Service, onemore
from tests.support.receiver import SECRET

pytestmark = pytest.mark.xdist_group("kafka")


def grant_in_kafka(broker, game):
    resources = [
        (ResourceType.TOPIC, f"onemore.{game}.events"),
        (ResourceType.GROUP, f"onemore.{game}.workers"),
        (ResourceType.TOPIC, f"{game}.crm"),
    ]
    rows = re.findall(r"^\| `(api|worker|trainer)`[^|]*\|(.*)\|$", (ROOT / "docs/reference/kafka.md").read_text(), re.M)
    assert tuple(role for role, _ in rows) == LIMITED_USERS
    operations = {name.title().replace("_", ""): each for name, each in AclOperation.__members__.items()}
    literal, allow = ResourcePatternType.LITERAL, AclPermissionType.ALLOW
    bindings = [
        AclBinding(*resource, literal, f"User:{role}", "*", operations[right], allow)
        for role, cells in rows
        for resource, cell in zip(resources, cells.split("|"), strict=True)
        for right in re.findall(r"\w+", cell)
    ]
    admin = AdminClient({"bootstrap.servers": broker.servers})
    for done in admin.create_acls(bindings).values():
        done.result(30)
    # The controller has them now, and the broker applies them a moment later.
    anything = AclBindingFilter(
        ResourceType.ANY, None, ResourcePatternType.ANY, None, None, AclOperation.ANY, AclPermissionType.ANY
    )
    eventually(lambda: set(bindings) <= set(admin.describe_acls(anything).result(30)), "the rights to apply")


def refusals(node):
    """redis-py gives its name where it may, and does without where it may not."""
    found = {(each["username"], each["object"]) for each in node.client.acl_log(128)}
    return {each for each in found if each[1] != "client|setinfo"}


@pytest.fixture
def node(tmp_path):
    """A cluster of one, since a cluster's client needs more commands. The default user stays on, for the test."""
    with make_node(tmp_path) as node:
        cluster(node, "ADDSLOTSRANGE", 0, SLOTS - 1)
        for line in (ROOT / "docs/examples/redis.acl").read_text().splitlines()[1:]:
            node.client.execute_command("ACL SETUSER", *re.sub(r">\S+", f">{PASSWORD}", line).split()[1:])
        eventually(lambda: b"cluster_state:ok" in cluster(node, "INFO"), "the cluster")
        yield node


def test_each_role_works_with_just_its_rights(broker, node, game_name, tmp_path, monkeypatch):
    game = tmp_path / "game.toml"
    game.write_text(definition("showcase").read_text().replace('"showcase"', f'"{game_name}"', 1))
    settings = {
        "GAME": str(game),
        "DATA": str(tmp_path / "data"),
        "ARCHIVE": str(tmp_path / "archive"),
        "KAFKA": broker.secure_servers,
        "KAFKA_SECURITY_PROTOCOL": "SASL_SSL",
        "KAFKA_CA_FILE": str(broker.certificate),
        "KAFKA_PASSWORD": PASSWORD,
        "DESTINATION": f"crm=kafka:{game_name}.crm",
        "WEBHOOK_SECRET": SECRET,
        "TICK_EVERY": "1s",
        "SHARDS": "2",
    }

    def of(role):
        own = {"KAFKA_USERNAME": role, "REDIS": f"redis://{role}:{PASSWORD}@127.0.0.1:{node.port}"}
        return {f"ONEMORE_{name}": value for name, value in (settings | own).items()}

    with monkeypatch.context() as patch:
        for name, value in of("worker").items():
            patch.setenv(name, value)
        with pytest.raises(OnemoreError, match="refused us the topic"):
            KafkaLog(broker.secure_servers, game_name, 2)
    grant_in_kafka(broker, game_name)
    with ExitStack() as stack:
        roles = ("worker", "api", "trainer")
        services = [stack.enter_context(Service("serve", "--role", role, env=of(role))) for role in roles]
        api = services[1]
        api.publish({"player_id": "a", "guest_id": "g", "name": "play"})
        eventually(lambda: api.read("/v1/status")["clock"], "a tick", every=0.3)
        onemore("simulate", "showcase", "--players", 100, "--days", 14, "--send", env=of("worker"))
        assert node.client.keys("om:*:2:*")
        assert api.post("/v1/destinations/crm/test").json()["delivered"]
        for path, plan in (("campaigns", {"limit": 6}), ("triggers", {"destination": "crm", "min_risk": 0})):
            api.post(f"/v1/{path}", json={"id": path} | plan).raise_for_status()
        snapshot = api.post("/v1/snapshots", json={}).json()["id"]
        assert api.read("/v1/risk", limit=2, cursor=api.read("/v1/risk", limit=2)["next_cursor"])["players"]
        eventually(lambda: api.read("/v1/triggers/triggers")["messages"]["delivered"], "a message", every=0.3)
        names = {"player_id": "g", "campaign_id": "campaigns", "trigger_id": "triggers", "name": "style.css"}
        for route in ROUTES["read"]:
            if route.startswith("GET"):
                path = route[4:].format(**names, **dict.fromkeys(["snapshot_id", "before", "after"], snapshot))
                assert api.get(path).status_code < 500, path
        api.patch("/v1/triggers/triggers", json={"paused": True}).raise_for_status()
        for path in ("players/a", "campaigns/campaigns", "triggers/triggers"):
            api.delete(f"/v1/{path}").raise_for_status()
        eventually(lambda: api.get("/v1/risk/g").status_code == 404, "the erasure")
        assert [service.stop() for service in services] == [0, 0, 0]
    assert not refusals(node)

    with redis.Redis.from_url(of("api")["ONEMORE_REDIS"]) as client:
        for pattern in ("*:p:*", "*:model"):
            with pytest.raises(redis.exceptions.NoPermissionError):
                client.delete(node.client.keys(pattern)[0])
