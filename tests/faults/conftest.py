from contextlib import ExitStack, closing
from itertools import combinations

import pytest

from tests.faults.cluster import SLOTS, cluster, make_node, meet
from tests.faults.proxy import Proxy
from tests.faults.rig import Rig
from tests.faults.story import Story
from tests.support.needs import eventually
from tests.support.processes import Redis


@pytest.fixture(scope="session")
def story(redis, tmp_path_factory):
    return Story(redis.url, tmp_path_factory.mktemp("story"))


@pytest.fixture
def own_redis(tmp_path):
    """One that the test may harm. What it has answered survives a kill."""
    with Redis(tmp_path / "redis", "--appendonly", "yes") as server:
        yield server


@pytest.fixture
def rig_on(broker, game_name, tmp_path, story):
    """Makes a `Rig` on this Redis, with its archive in a folder unless another is given."""
    with ExitStack() as stack:
        yield lambda url, archive=None: stack.enter_context(Rig(game_name, broker, url, tmp_path, story, archive))


@pytest.fixture
def rig(own_redis, rig_on):
    return rig_on(own_redis.url)


@pytest.fixture
def proxy(own_redis):
    with closing(Proxy(own_redis.port)) as proxy:
        yield proxy


@pytest.fixture
def nodes(tmp_path):
    with ExitStack() as stack:
        nodes = [stack.enter_context(make_node(tmp_path)) for _ in range(3)]
        for index, node in enumerate(nodes):
            cluster(node, "ADDSLOTSRANGE", index * SLOTS // 3, (index + 1) * SLOTS // 3 - 1)
            cluster(node, "SET-CONFIG-EPOCH", index + 1)
        for node, other in combinations(nodes, 2):
            meet(node, other)
        eventually(lambda: all(b"cluster_state:ok" in cluster(node, "INFO") for node in nodes), "the cluster")
        yield nodes
