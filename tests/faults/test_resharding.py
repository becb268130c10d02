"""Slots that move between the nodes of a Redis Cluster, and to a node that had none."""

import asyncio
from contextlib import ExitStack, closing

import pytest

from consumers.store.fence import run
from consumers.store.server import Server
from schemas.errors import Unavailable
from tests.faults.cluster import holder, join, make_node, moving
from tests.support.needs import eventually

pytestmark = pytest.mark.xdist_group("kafka")


@pytest.fixture
def empty(nodes, tmp_path):
    with make_node(tmp_path) as node:
        join(nodes, node)
        yield node


def test_each_event_counts_once_while_every_slot_moves_under_load(nodes, empty, rig_on):
    rig = rig_on(nodes[0].url)
    rig.hold_rebuilds()
    rig.tell_here(2)
    service, everyone = rig.start(), [*nodes, empty]

    def refusals(node):
        return sum(
            node.client.info("errorstats").get(f"errorstat_{code}", {"count": 0})["count"]
            for code in ("ASK", "TRYAGAIN")
        )

    for keys in rig.store.shard_keys[:3]:
        source = holder(everyone, keys.token)
        target = next(node for node in nodes if node is not source) if empty.client.dbsize() else empty
        before = refusals(source)
        with rig.under_load(), moving(keys.token, source, target, everyone):
            eventually(lambda node=source, before=before: refusals(node) > before + 3, "calls to meet the move")
            assert {service.get(f"/v1/risk/p{number}").status_code for number in range(4, 10)} <= {200, 503}
        rig.assert_as_without_faults(trained=True)
    key = rig.store.model_keys.token
    source = holder(everyone, key)
    with rig.under_load(), moving(key, source, next(node for node in nodes if node is not source), everyone):
        assert service.get("/healthz").status_code == 200
    rig.assert_as_without_faults(trained=True)
    eventually(lambda: service.get("/v1/risk/p1").is_success, "the API to follow")


def test_every_kind_of_call_follows_a_slot_to_an_empty_node_and_none_is_done_by_half(nodes, empty):
    keys, source = [f"{{b}}{number}" for number in range(4)], nodes[0]
    source.client.mset(dict.fromkeys(keys, 1))
    with ExitStack() as stack:
        loop = stack.enter_context(asyncio.Runner())
        one, many, awaited, scanner, late = (stack.enter_context(closing(Server(source.url))) for _ in range(5))
        stack.callback(lambda: loop.run(awaited.close_async()))
        begun = late.scan("*")
        next(begun)

        def check():
            assert [one.call("GET", key) for key in keys] == [b"1"] * 4
            assert many.calls([("GET", key) for key in keys]) == [b"1"] * 4
            assert [loop.run(awaited.values(key)) for key in keys] == [[b"1"]] * 4

        check()
        with moving(keys[0], source, empty, nodes):
            assert empty.client.dbsize() == source.client.dbsize() == 2
            check()
            stayed = source.client.keys()[0].decode()
            with pytest.raises(Unavailable):
                run(one, stayed, [("INCR", key) for key in (stayed, *keys)])
            with pytest.raises(Unavailable, match="resharded"):
                list(scanner.scan("*"))
        check()
        eventually(lambda: sorted(scanner.scan("*")) == [key.encode() for key in keys], "a whole scan")
        with pytest.raises(Unavailable, match="resharded"):
            list(begun)
