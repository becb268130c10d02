"""Runs roles in this process until it is told to stop."""

import gc
import logging
import socket
import ssl
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import version

import uvicorn

from consumers.jobs.dispatcher import DispatcherProcess
from consumers.jobs.system import System
from consumers.messaging.destinations.settings import NO_DESTINATIONS, DestinationSettings
from consumers.runtime.loops import Loops
from schemas.errors import BadInput, OnemoreError
from service.bootstrap.roles import start_trainer, start_worker
from service.queries.game_state import GameStateCache
from service.server.app import make_app
from service.server.credentials import warn_of_missing_keys
from service.server.protocol import StoppableServer
from service.web.access import Keys, is_loopback
from service.web.sessions import Sessions

logger = logging.getLogger("onemore")


@contextmanager
def listening(host: str, port: int, *, keyless: bool) -> Iterator[socket.socket]:
    """Open the listening socket.

    This comes first, so that a port that is taken is reported before anything is started.
    """
    if keyless and not is_loopback(host):
        raise BadInput(
            f"Without keys, Onemore listens on loopback only. To serve on {host}, leave out --no-keys, or set "
            "ONEMORE_INGEST_KEY, ONEMORE_READ_KEY and ONEMORE_ADMIN_KEY."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise OnemoreError(
            f"Cannot listen on {host}:{port} ({error.strerror}). Choose another --port or --host."
        ) from None
    with listener:
        yield listener


def address_of(listener: socket.socket, tls: ssl.SSLContext | None = None) -> str:
    host, port = listener.getsockname()[:2]
    scheme = "https" if tls else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def sign_in_link(system: System, keys: Keys, address: str) -> str:
    """Make a link that signs in one browser. Raises Unavailable if Redis cannot store it."""
    token = Sessions(keys.readers, lambda: system.namespace).make_link()
    local = address.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    return f"{local}/sign-in?token={token}"


def serve(
    system: System,
    listener: socket.socket,
    roles: Collection[str],
    keys: Keys,
    tick_every: int | None,
    started: Callable[[Loops], None],
    *,
    cors_origins: Collection[str] = (),
    destinations: DestinationSettings = NO_DESTINATIONS,
    tls: ssl.SSLContext | None = None,
) -> None:
    """Run the roles until SIGINT or SIGTERM, and raise what any of them has failed with."""
    store = system.namespace.current()
    fields = {"version": version("onemore"), "game": store.game.name, "shards": store.shards, "roles": " ".join(roles)}
    text = "Starting Onemore %(version)s: game %(game)s, shards %(shards)d, roles %(roles)s."
    logger.info(text, fields, extra={"event": "start", **fields})
    warn_of_missing_keys(keys)
    with Loops() as loops:
        states = GameStateCache(system)
        app = make_app(states, loops, keys, whole="api" in roles, cors_origins=cors_origins, destinations=destinations)
        if "api" in roles:
            loops.start("view", states.step, 0.1, idle_rest=1)
            loops.start("failover watch", system.namespace.server.follow_primary, 2)
        if "worker" in roles:
            start_worker(loops, system)
        if "trainer" in roles:
            start_trainer(loops, system, tick_every)
        if "trainer" in roles and destinations.addresses:
            dispatcher = DispatcherProcess(system, destinations)
            loops.start("dispatcher", dispatcher.step, 0.5, dispatcher.close, idle_rest=5)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            timeout_graceful_shutdown=10,
        )
        server = StoppableServer(config, listener, tls, loops.stopping)
        gc.freeze()  # What is loaded by now stays, and collections that skip it are too short to show in latency.
        started(loops)
        try:
            server.run()
        finally:
            logger.info("Stopping.", extra={"event": "stop"})
