"""The routes of triggers and destinations, on a service that sends to the manual's own receiver."""

import csv
import os
import re
import socket
import subprocess
import sys

import httpx
import pytest

from consumers.messaging.destinations import OutgoingMessage
from consumers.messaging.destinations.signing import Signer
from tests.faults.rig import metrics
from tests.support.needs import ROOT, eventually
from tests.support.processes import Service, free_port
from tests.support.receiver import OTHER_SECRET, SECRET, SIGNED, Receiver

pytestmark = pytest.mark.xdist_group("triggers")
KEYS = {"ONEMORE_INGEST_KEY": "ingest", "ONEMORE_READ_KEY": "read", "ONEMORE_ADMIN_KEY": "admin"}


@pytest.fixture(scope="module")
def receiver(tmp_path_factory):
    """Its address, and the file that it prints to."""
    [program] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/reference/triggers.md").read_text(), re.S)
    assert len(list(filter(None, program.splitlines()))) <= 20
    folder, port = tmp_path_factory.mktemp("receiver"), free_port()
    command = [sys.executable, "-c", program.replace("9000", str(port))]
    with (folder / "printed").open("w") as printed:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | {"ONEMORE_WEBHOOK_SECRET_CRM": SECRET}, stdout=printed
        )

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    eventually(listens, "the receiver")
    yield f"http://127.0.0.1:{port}/hidden", folder / "printed"
    process.kill()
    process.wait()


@pytest.fixture(scope="module")
def service(tmp_path_factory, receiver):
    folder = tmp_path_factory.mktemp("triggers")
    (folder / "game.toml").write_text('segments = ["team"]\nvalue = { event = "buy", property = "price" }\n')
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        addresses = f"crm={receiver[0]} dead=http://user:hidden@127.0.0.1:{deaf.getsockname()[1]}/?key=hidden"
        env = KEYS | {"ONEMORE_WEBHOOK_SECRET": SECRET, "ONEMORE_DESTINATION": addresses}
        with Service("serve", "--alarms-to", "crm", "--log-level", "debug", env=env, key="admin", cwd=folder) as found:
            yield found
            assert "hidden" not in found.output


def make(service, name, destination, players, **plan):
    plan = {"id": name, "destination": destination, "segment": f"team:{name}"} | plan
    service.post("/v1/triggers", json=plan).raise_for_status()
    bought = {"name": "buy", "properties": {"team": name, "price": 2.5}}
    service.publish(*({"player_id": f"{name}-{n}"} | bought for n in range(players)))
    return plan


def once(service, name, condition):
    def found():
        trigger = service.read(f"/v1/triggers/{name}")
        return condition(trigger) and trigger

    return eventually(found, f"the trigger {name}", every=0.2)


def test_the_manuals_receiver_refuses_another_signature_and_drops_a_repeat(receiver):
    address, printed = receiver
    message = OutgoingMessage.of("msg_1", "player.at_risk", 0, {"player_id": "twice"})
    for secret, status in ((OTHER_SECRET, 401), (SECRET, 204), (SECRET, 204)):
        assert "twice" not in printed.read_text() or status == 204
        reply = httpx.post(address, content=message.body, headers=Signer(secret).headers(message), trust_env=False)
        assert reply.status_code == status
    assert printed.read_text().count("twice") == 1


def test_a_trigger_delivers_while_another_destination_is_dead_and_both_are_reported(service, receiver):
    make(service, "lost", "dead", 5, holdout=0)
    plan = make(service, "red", "crm", 40, holdout=0.4)
    red = once(service, "red", lambda each: 0 < each["messages"]["delivered"] == 40 - each["holdout"]["players"])
    lost = once(service, "lost", lambda each: each["messages"]["errors"] >= 5)
    assert (red["status"], red["waiting"], red["entered_today"]) == ("too_early", None, 40)
    assert lost["messages"]["pending"] == 5
    assert lost["messages"]["last_error"] == "The receiver cannot be reached (Connection refused)."
    assert "cannot be measured" in lost["message"]

    table = service.get("/v1/triggers/red/players", params={"format": "csv"}).text
    rows = list(csv.DictReader(table.removeprefix("\ufeff").splitlines()))
    assert sorted(row["player_id"] for row in rows) == sorted(re.findall(r"red-\d+", receiver[1].read_text()))
    assert {(row["message"], row["value"]) for row in rows} == {("delivered", "2.5")}

    found = metrics(service)
    assert found["onemore_messages_total:trigger/red:delivered"] == len(rows)
    assert found["onemore_trigger_entries_total:holdout:red"] == 40 - len(rows)
    assert found["onemore_messages_pending:trigger/lost"] == 5
    assert found["onemore_delivery_errors_total:trigger/lost"] >= 5
    assert found["onemore_triggers_unserved"] == 0
    for path in ("/v1/triggers", "/v1/destinations", "/triggers", "/triggers/lost", "/metrics"):
        assert not re.search(r"[/=:]hidden", service.get(path).raise_for_status().text)

    assert service.post("/v1/triggers", json=plan).json()["created_at"] == red["created_at"]
    assert service.post("/v1/triggers", json=plan | {"holdout": 0.5}).status_code == 409
    assert service.patch("/v1/triggers/lost", json={"paused": True}).json()["paused"]
    assert service.delete("/v1/triggers/lost").status_code == 204
    assert service.get("/v1/triggers/lost").status_code == 404
    assert [each["id"] for each in service.read("/v1/triggers")["triggers"]] == ["red"]


def test_a_test_message_says_what_came_back(service, receiver):
    alive, dead = (service.post(f"/v1/destinations/{name}/test").json() for name in ("crm", "dead"))
    assert (alive["delivered"], alive["status"], dead["delivered"]) == (True, 204, False)
    assert "destination.test" in receiver[1].read_text()
    assert "Connection refused" in dead["error"]
    assert "This process has: crm, dead." in service.post("/v1/destinations/other/test").text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"destination": "other"}, "it must be a name, given at start-up"),
        ({"min_risk": 60}, "min_risk"),
        ({"min_risk": 0.8, "max_risk": 0.5}, "nobody could ever match"),
        ({"min_sessions": 9, "max_sessions": 2}, "runs backwards, from 9 down to 2"),
        ({"segment": "country:de"}, "team"),
        ({"cooldown": "a fortnight"}, "not a span of time"),
        ({"holdout": 1}, "holdout"),
        ({"max_per_dya": 5}, "max_per_dya"),
    ],
)
def test_a_mistaken_plan_is_refused_with_its_cause(service, change, cause):
    reply = service.post("/v1/triggers", json={"id": "mistaken", "destination": "crm"} | change)
    assert reply.is_client_error
    assert cause in reply.text
    assert service.get("/v1/triggers/mistaken").status_code == 404


def test_a_410_and_a_delay_are_shown_and_the_admin_key_ends_them(serve, tmp_path):
    (tmp_path / "game.toml").write_text('segments = ["team"]')
    with Receiver(lambda _: 410) as receiver:
        env = KEYS | {"ONEMORE_WEBHOOK_SECRET_CRM": SECRET}
        service = serve("--destination", f"crm={receiver.url}", env=env, key="admin", cwd=tmp_path)
        make(service, "red", "crm", 200, holdout=0)
        red = once(service, "red", lambda each: "410 Gone" in (each["waiting"] or ""))
        [destination] = service.read("/v1/destinations")["destinations"]
        assert destination["disabled"]
        assert destination["waiting"] in red["waiting"]
        assert metrics(service)["onemore_destination_disabled:crm"] == 1
        assert "Enable it again" in service.get("/triggers").text
        assert service.post("/v1/destinations/crm/enable", headers={"Authorization": "Bearer read"}).status_code == 403
        assert service.post("/v1/destinations/other/enable").status_code == 404

        def enable(answer, shown):
            """An answer that was still under way may stop the destination again, so this asks until it shows."""
            receiver.answer = lambda _: answer

            def enabled():
                if not (found := shown(service.read("/v1/triggers/red"))):
                    service.post("/v1/destinations/crm/enable").raise_for_status()
                return found

            eventually(enabled, "the destination to be tried again", every=0.5)

        enable((429, {"Retry-After": "86400"}), lambda each: "Retry-After" in (each["waiting"] or ""))
        enable(204, lambda each: each["messages"]["delivered"] and each["waiting"] is None)


def test_a_global_holdout_holds_from_the_first_restart(tmp_path):
    definition, options = tmp_path / "game.toml", {"env": KEYS | SIGNED, "key": "admin", "cwd": tmp_path}
    definition.write_text('segments = ["team"]')
    with Service("serve", **options):
        definition.write_text('segments = ["team"]\ncampaigns.global_holdout = 0.25')
    with Receiver() as receiver, Service("serve", "--destination", f"crm={receiver.url}", **options) as service:
        make(service, "red", "crm", 120, holdout=0)
        players = [f"red-{n}" for n in range(120)]
        outside = {each for each in players if not service.read(f"/v1/players/{each}")["global_holdout"]}
        assert 70 < len(outside) < 110
        red = once(service, "red", lambda each: each["messages"]["delivered"] >= len(outside))
        assert red["treated"]["players"] == len(outside)
        assert set(receiver.players()) == outside
