"""Three brokers, as the manual advises: three replicas, of which two must have each write."""

import re
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

from confluent_kafka.admin import AdminClient

from tests.faults.rig import Rig
from tests.support.broker import cluster
from tests.support.needs import eventually


def active_controller(nodes):
    def epoch(node):
        return max(map(int, re.findall(r"active controller at epoch (\d+)", node.output.read_text())), default=0)

    assert any(map(epoch, nodes))
    return max(nodes, key=epoch)


def kill_while_events_flow(rig, service, node):
    """The last day's events that have ids come by HTTP, from a client that retries a 503. Workers have the rest."""
    rig.wait_for_leaders()
    lines = rig.next_act()
    last_tick = max(at for at, line in enumerate(lines) if line.kind == "tick")
    posted = {
        at: line.value for at, line in enumerate(lines) if at > last_tick and line.sound and b'"id"' in line.value
    }
    values, answered = list(posted.values()), []

    def post(first):
        batch = values[first::40]
        reply = service.post("/v1/events", content=b"\n".join(batch))
        assert reply.status_code == 503 or reply.json()["accepted"] == len(batch)
        answered.append(reply.status_code)
        return reply.is_success

    rig.send([line for at, line in enumerate(lines) if at not in posted])
    with ThreadPoolExecutor(3) as pool:
        posts = pool.map(lambda first: eventually(lambda: post(first), "the new leaders", timeout=120), range(40))
        eventually(lambda: answered, "the first answer", every=0.001)
        node.kill()
        assert len(answered) < 40
        assert all(posts)
    eventually(lambda: service.get("/readyz").is_success, "a leader for every partition")
    rig.assert_as_without_faults(trained=True, retried=True)


def test_each_event_counts_once_through_elections_of_leaders_a_controller_and_a_coordinator(
    kafka_programs, own_redis, story, game_name, tmp_path
):
    with cluster(tmp_path) as nodes:
        brokers = SimpleNamespace(servers=",".join(node.servers for node in nodes))
        observer = AdminClient({"bootstrap.servers": brokers.servers, "log_level": 0})
        # A topic gets a replica on each broker that has registered, which is a moment after that broker listens.
        for node in nodes:
            client = AdminClient({"bootstrap.servers": node.servers, "log_level": 0})
            eventually(lambda client=client: len(client.list_topics(timeout=30).brokers) == 3, "all three brokers")
        with Rig(game_name, brokers, own_redis.url, tmp_path, story) as rig:

            def partitions():
                return observer.list_topics(rig.topic, timeout=30).topics[rig.topic].partitions.values()

            assert {len(each.replicas) for each in partitions()} == {3}
            rig.hold_rebuilds()
            rig.wait_for_leaders()
            rig.tell_here(2)
            service = rig.start()
            first = active_controller(nodes)
            assert first.node in {each.leader for each in partitions()}
            kill_while_events_flow(rig, service, first)

            first.start()
            eventually(lambda: all(len(each.isrs) == 3 for each in partitions()), "its replicas to catch up", every=0.3)
            group = observer.describe_consumer_groups([rig.group])[rig.group].result(30)
            assert group.coordinator.id in {each.leader for each in partitions()}
            kill_while_events_flow(rig, service, nodes[group.coordinator.id - 1])
            assert service.stop() == 0
