"""The connection to Redis or Redis Cluster. Nothing is retried here, and every failure becomes a `OnemoreError`."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import hiredis
import redis
import redis.asyncio
from redis import exceptions

from consumers.runtime.loops import note_progress
from consumers.store.cluster import AsyncCluster, Cluster
from schemas.errors import BadInput, OnemoreError, Unavailable

Command = Sequence[str | bytes | int]

_OPTIONS: dict[str, Any] = {"protocol": 2, "socket_timeout": 10, "socket_connect_timeout": 3}
_POOL: dict[str, Any] = {"max_connections": 64, "timeout": 10}
_STATED_POLICY = "ONEMORE_REDIS_EVICTION_POLICY"
_FAILURES = (exceptions.RedisError, exceptions.RedisClusterException)


class _Packer:
    """redis-py's own passes each argument through Python, which costs more than Redis spends on it."""

    def pack(self, name: str, *arguments: str | bytes | int) -> list[bytes]:
        return [hiredis.pack_command((*name.split(), *arguments))]  # type: ignore[arg-type]


class Server:
    def __init__(self, url: str) -> None:
        self.url = url
        try:
            parts = urlsplit(url)
            if parts.scheme != "unix" and "@" in parts.path + parts.query + parts.fragment:
                raise ValueError  # An unencoded password, a part of which would be taken for the address and shown.
            self.address = parts.netloc.rpartition("@")[2] or parts.path
            """For messages: it holds no password."""
            self._client = self._connect()
            self._client.connection_pool.make_connection()  # refuses an unknown option in the URL
        except (ValueError, TypeError):
            raise BadInput(
                "--redis is not a Redis URL. Write redis://[[USER]:PASSWORD@]HOST:PORT[/DB], rediss://… for TLS, or "
                "unix:///PATH, with special characters in a password percent-encoded."
            ) from None
        self._gathered: tuple[list[str | bytes], asyncio.Task[list[bytes | None]]] | None = None
        self.clustered = self._async_is_outdated = False
        self.clustered = bool(self._info()[0][1].get("cluster_enabled"))
        if self.clustered:
            self._client.connection_pool.disconnect()
            with self._explained():
                self._client = Cluster.at(url, **_OPTIONS)
        self.check()

    def check(self) -> None:
        """Raise OnemoreError for a server that is too old, may drop keys, or will not say whether it may."""
        for node, info in self._info():
            if int(str(info["redis_version"]).partition(".")[0]) < 7:
                raise OnemoreError(
                    f"Redis at {self.address} is version {info['redis_version']}. Onemore needs 7 or later."
                )
            if (policy := self._eviction_policy(node, info)) != "noeviction":
                raise OnemoreError(
                    f"Redis at {self.address} evicts keys (maxmemory-policy is {policy}), which would silently drop "
                    "players. Set it to noeviction."
                    + " It has evicted some already, so then run `onemore rebuild`."
                    * bool(info.get("evicted_keys"))
                )

    def follow_primary(self) -> bool:
        """Reconnect if the server has become a replica.

        A process that only reads needs this, because no READONLY error tells it of a failover.
        """
        with suppress(OnemoreError), self._explained():
            if not self.clustered and self._client.info("replication").get("role") == "slave":
                self._reconnect()
        return False

    def call(self, *command: str | bytes | int) -> Any:
        with self._explained():
            return self._client.execute_command(*command)

    def calls(self, commands: Sequence[Command]) -> list[Any]:
        """Run the commands in one round trip, but not atomically."""
        with self._explained(), self._client.pipeline(transaction=False) as pipeline:
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    async def values(self, *keys: str | bytes) -> list[bytes | None]:
        """Read the values of these keys.

        Keys with one hash tag are read at one instant, and callers in one turn of the event loop share a round trip.
        """
        if self._gathered is None:
            self._gathered = [], asyncio.create_task(self._read_gathered())
        wanted, reading = self._gathered
        start = len(wanted)
        wanted += keys
        return (await asyncio.shield(reading))[start : start + len(keys)]

    def scan(self, pattern: str) -> Iterator[bytes]:
        """Yield the keys that match, in no useful order. Now and then a key comes twice."""
        with self._explained():
            scan = self._client.scan_whole if self.clustered else self._client.scan_iter
            yield from scan(pattern, count=2000)

    def compact(self) -> None:
        """Start to rewrite the append-only file, which holds deleted values until then."""
        self.call("BGREWRITEAOF")

    def close(self) -> None:
        self._client.close()
        if not self.clustered:
            self._client.connection_pool.disconnect()

    async def close_async(self) -> None:
        if client := vars(self).pop("_async_client", None):
            await client.aclose()

    async def _read_gathered(self) -> list[bytes | None]:
        assert self._gathered
        (keys, _), self._gathered = self._gathered, None
        if self._async_is_outdated and (old := vars(self).pop("_async_client", None)):
            await old.connection_pool.disconnect(inuse_connections=False)
        client, self._async_is_outdated = self._async_client, False
        with self._explained():
            return list(await (client.mget_nonatomic(keys) if self.clustered else client.mget(keys)))

    @cached_property
    def _async_client(self) -> Any:
        if self.clustered:
            return AsyncCluster.at(self.url, **_OPTIONS)
        return redis.asyncio.Redis.from_pool(
            redis.asyncio.BlockingConnectionPool.from_url(self.url, **_OPTIONS, **_POOL)
        )

    def _info(self) -> list[tuple[dict[str, Any], dict[str, Any]]]:
        """Return, for each primary, the options that direct a command to it and its INFO."""
        with self._explained():
            nodes = [{"target_nodes": node} for node in self._client.get_primaries()] if self.clustered else [{}]
            return [(node, self._client.info(**node)) for node in nodes]

    def _eviction_policy(self, node: dict[str, Any], info: dict[str, Any]) -> str:
        """Return the node's eviction policy.

        Hosted servers may block CONFIG or leave fields out of INFO. If a server does both, only the operator can say.
        """
        if policy := info.get("maxmemory_policy"):
            return str(policy)
        with self._explained(), suppress(exceptions.ResponseError):
            if policy := self._client.config_get("maxmemory-policy", **node).get("maxmemory-policy"):
                return str(policy)
        if not (stated := os.environ.get(_STATED_POLICY, "").strip().lower()):
            raise OnemoreError(
                f"Redis at {self.address} tells neither INFO nor CONFIG its maxmemory-policy, and one that evicts keys "
                "would silently drop players. Make sure with its provider that the policy is noeviction, and then set "
                f"{_STATED_POLICY}=noeviction."
            )
        if evicted := info.get("evicted_keys"):
            raise OnemoreError(
                f"Redis at {self.address} has evicted {evicted:,} keys, whatever {_STATED_POLICY} says. Set its policy "
                "to noeviction, reset its statistics or restart it, and run `onemore rebuild`."
            )
        return stated

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _FAILURES as error:
            if isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError) and not self.clustered:
                self._reconnect()
            raise self._explain(error) from error
        note_progress()

    def _connect(self) -> Any:
        pool = redis.BlockingConnectionPool.from_url(self.url, **_OPTIONS, **_POOL, command_packer=_Packer())
        return redis.Redis(connection_pool=pool)

    def _reconnect(self) -> None:
        """Replace the connections.

        After a failover behind a proxy or a DNS name, open connections still lead to the old primary.

        Other threads may be using them, so they are not closed here, but once nothing refers to them.
        """
        self._client = self._connect()
        self._async_is_outdated = True

    def _explain(self, error: Exception) -> OnemoreError:
        where = f"Redis at {self.address}"
        if isinstance(error, exceptions.AuthenticationError | exceptions.NoPermissionError):
            return OnemoreError(
                f"{where} refused us ({error}). Check the user and password in --redis, and their rights."
            )
        if isinstance(error, exceptions.OutOfMemoryError):
            return Unavailable(f"{where} is full. Raise its maxmemory; events wait in the log meanwhile.")
        if isinstance(error, exceptions.ReadOnlyError):
            return Unavailable(f"{where} is a replica. If no failover is under way, point --redis at the primary.")
        if isinstance(error, exceptions.TryAgainError):
            return Unavailable(f"{where} is being resharded ({error}). Try again when that is done.")
        if str(error).startswith("MISCONF"):
            return Unavailable(f"{where} cannot write to its disk. Free some space; events wait in the log meanwhile.")
        # A pipeline's error quotes its command, which may hold players' data.
        cause = str(error).rpartition("caused error: ")[2]
        return Unavailable(f"{where} cannot be used ({cause}). Check that it is running and can be reached.")
