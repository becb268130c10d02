"""Redis Cluster, while slots move."""

from collections.abc import Iterator
from typing import Any

import redis
import redis.asyncio.cluster
import redis.asyncio.retry
from redis.backoff import NoBackoff
from redis.cluster import PRIMARY, ClusterNode
from redis.exceptions import TryAgainError
from redis.retry import Retry

_CONNECTIONS = 1024


class Cluster(redis.RedisCluster):
    """A node that is receiving its first slot is on no map yet, and redis-py fails when it is sent there."""

    @classmethod
    def at(cls, url: str, **options: Any) -> Any:
        return cls.from_url(url, **options, max_connections=_CONNECTIONS, retry=Retry(NoBackoff(), 0))

    def get_node(self, host: Any = None, port: Any = None, node_name: Any = None) -> Any:
        node = self.nodes_manager.get_node(host, port, node_name)
        if node is None and host:
            node = ClusterNode(host, port, PRIMARY)  # type: ignore[no-untyped-call]
            return vars(self).setdefault("_newcomers", {}).setdefault(node.name, node)
        return node

    def pipeline(self, transaction: Any = None, shard_hint: Any = None) -> Any:
        pipeline: Any = super().pipeline(transaction, shard_hint)  # type: ignore[no-untyped-call]
        pipeline.get_node = self.get_node
        return pipeline

    def scan_whole(self, pattern: str, count: int) -> Iterator[bytes]:
        """Yield every key that matches.

        A key that moves to a node that has been scanned would be missed, so any move is an error.
        """
        before = self._layout()
        yield from self.scan_iter(match=pattern, count=count)
        if self._layout() != before:
            raise TryAgainError("slots moved between its nodes while all keys were read")

    def _layout(self) -> dict[str, Any]:
        self.nodes_manager.initialize(disconnect_startup_nodes_pools=False)
        layout = {}
        for node in self.get_primaries():  # type: ignore[no-untyped-call]
            # Only a node itself shows the slots that it is sending or receiving.
            known = self.execute_command("CLUSTER NODES", target_nodes=node)  # type: ignore[no-untyped-call]
            [own] = (each for each in known.values() if "myself" in each["flags"])
            if own["migrations"]:
                raise TryAgainError("slots are moving between its nodes, so not all keys can be read")
            layout[own["node_id"]] = own["slots"]
        return layout


class AsyncCluster(redis.asyncio.RedisCluster):
    @classmethod
    def at(cls, url: str, **options: Any) -> Any:
        retry = redis.asyncio.retry.Retry(NoBackoff(), 0)
        return cls.from_url(url, **options, max_connections=_CONNECTIONS, retry=retry)

    def get_node(self, host: Any = None, port: Any = None, node_name: Any = None) -> Any:
        node = super().get_node(host, port, node_name)
        if node is None and host:
            node = redis.asyncio.cluster.ClusterNode(host, port, PRIMARY, **self.connection_kwargs)
            return self.nodes_manager.nodes_cache.setdefault(node.name, node)
        return node
