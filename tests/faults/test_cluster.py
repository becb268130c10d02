"""A Redis Cluster of three nodes."""

import asyncio
from contextlib import ExitStack, closing

import pytest

from consumers.store.server import Server
from schemas.errors import Unavailable
from tests.faults.cluster import cluster, holder, make_node, meet
from tests.faults.rig import asking_for, assert_same, metrics, says
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("kafka")


def test_the_story_comes_out_the_same_through_a_killed_node_and_an_emptied_one(nodes, rig_on):
    rig = rig_on(nodes[0].url)
    rig.hold_rebuilds()
    rig.tell_here(2)
    service = rig.start()
    rig.tell()
    rig.assert_as_without_faults(trained=True)
    assert all(node.client.dbsize() for node in nodes)

    identity, players = holder(nodes, rig.store.keys.identity), [f"p{number}" for number in range(4, 10)]
    other = next(node for keys in rig.store.shard_keys if (node := holder(nodes, keys.state)) is not identity)
    with rig.under_load():
        other.kill()
        says(service, "The worker is waiting")
        assert service.get("/readyz").status_code == 503
        assert {service.get(f"/v1/risk/{player}").status_code for player in players} <= {200, 503}
        other.start()
        eventually(lambda: all(b"cluster_state:ok" in cluster(node, "INFO") for node in nodes), "the cluster")
    rig.assert_as_without_faults(trained=True)

    # The other nodes keep their shards, and the second time they also keep a generation that has lost its identity.
    for node, cause in [(other, "Redis has lost the state of a shard."), (identity, "Redis holds no state")]:
        generation = rig.generation
        with asking_for(service, players):
            node.client.flushall()
            rig.rebuilds_held.close()
            rig.wait_for_generation(generation + 1)
        rig.hold_rebuilds()
        assert cause in service.output
        rig.assert_goes_on_after_a_rebuild()
    assert not [key for node in nodes for key in node.client.keys(f"om:{rig.name}:[12]:*:p:*")]


def test_every_kind_of_call_fails_while_a_primary_is_dead_and_then_finds_its_replica(nodes, tmp_path):
    key, primary = "b", nodes[0]  # It holds this key's slot, and is the node that the URL names.
    with ExitStack() as stack:
        replica, loop = stack.enter_context(make_node(tmp_path)), stack.enter_context(asyncio.Runner())
        for node in nodes:
            meet(node, replica)
        eventually(lambda: b"cluster_state:ok" in cluster(replica, "INFO"), "the replica to join")
        cluster(replica, "REPLICATE", cluster(primary, "MYID"))
        primary.client.set(key, "kept")
        eventually(lambda: replica.client.dbsize(), "the replica's copy")
        one, many, awaited, checked = (stack.enter_context(closing(Server(primary.url))) for _ in range(4))
        stack.callback(lambda: loop.run(awaited.close_async()))
        calls = [
            lambda: one.call("GET", key),
            lambda: many.calls([("GET", key)])[0],
            lambda: loop.run(awaited.values(key))[0],
            lambda: checked.check() or b"kept",
        ]

        def answer(call):
            try:
                return call()
            except Unavailable:
                return None

        assert [answer(call) for call in calls] == [b"kept"] * 4
        primary.kill()
        assert [answer(call) for call in calls] == [None] * 4
        cluster(replica, "FAILOVER", "TAKEOVER")
        for index, call in enumerate(calls):
            eventually(lambda call=call: answer(call) == b"kept", f"call {index} to find the new primary", timeout=20)


def counters(service):
    return {name: value for name, value in metrics(service).items() if name.partition(":")[0].endswith("_total")}


def test_the_whole_api_works(nodes, rig_on):
    rig = rig_on(nodes[1].url)
    rig.tell_here(5)
    rig.pipeline.train()
    service = rig.start()
    players = rig.story.trained[rig.told]["players"]

    active = {player for player in players if rig.pipeline.risk(player)["state"] == "active"}
    eventually(lambda: service.read("/v1/overview")["active"] == len(active), "every shard to be ranked")
    ranked, page = [], {"next_cursor": ""}
    while page["next_cursor"] is not None:
        page = service.read("/v1/risk", limit=20, **{"cursor": page["next_cursor"]} if ranked else {})
        ranked += page["players"]
    ids = [each["player_id"] for each in ranked]
    assert set(ids) == active
    assert len(ids) == len(active) > 40
    assert [each["risk"] for each in ranked] == sorted((each["risk"] for each in ranked), reverse=True)
    several = service.post("/v1/risk", json={"player_ids": [*ids, "nobody"]}).json()
    assert ([each["player_id"] for each in several["players"]], several["unknown"]) == (ids, ["nobody"])
    assert service.read(f"/v1/risk/{ids[0]}")["risk"] == ranked[0]["risk"]
    assert service.read(f"/v1/players/{ids[0]}")["events"] == players[ids[0]].events
    assert service.read("/v1/model")["status"] == "ready"
    assert service.read("/v1/rejections")["rejections"]

    def members():
        groups = (service.read("/v1/campaigns/back/players", group=group) for group in ("treated", "holdout"))
        return sorted(each["player_id"] for group in groups for each in group["players"])

    assert service.post("/v1/campaigns", json={"id": "back", "holdout": 0.5, "window": "2d"}).is_success
    assert members() == sorted(ids)
    ids.sort(key=lambda each: players[each].first_seen)
    assert service.delete(f"/v1/players/{ids[0]}").status_code == 202
    service.drained()
    assert service.get(f"/v1/risk/{ids[0]}").status_code == 404
    assert members() == sorted(ids[1:])

    eventually(lambda: service.read("/v1/snapshots")["snapshots"], "a snapshot", timeout=120)
    snapshot = service.read("/v1/snapshots/latest")
    assert snapshot["counts"]["players"] in (len(players), len(players) - 1)
    assert snapshot["network"]["edges"]

    rig.hold_rebuilds()
    before, counted = rig.state(), counters(service)
    rig.rebuild()
    assert_same(rig.state(), {part: before[part] for part in ("players", "counts")})
    # The erased player's lessons are gone from the new models, and still no counter falls.
    assert rig.state()["learned"].lessons < before["learned"].lessons == counted["onemore_lessons_total"]
    assert [name for name, value in counters(service).items() if value < counted.get(name, 0)] == []
    assert counters(service).keys() >= counted.keys()
    assert service.read(f"/v1/snapshots/{snapshot['id']}") == snapshot
    assert members() == sorted(ids[1:])
    assert service.read("/v1/risk")["players"]
