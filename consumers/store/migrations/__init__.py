"""Brings a store of an older format up to today's. Only this package knows what older formats looked like."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import NamedTuple

from msgspec.structs import replace

from consumers.log import Log
from consumers.runtime.wall_clock import now
from consumers.store.keys import GameKeys
from consumers.store.lease import Lease
from consumers.store.namespace import FORMAT, Identity, Store, read_identity, stored_game, switch
from consumers.store.server import Server

logger = logging.getLogger("onemore")
_PROGRESS_EVERY = 2.0


class Migration(NamedTuple):
    """`run` yields the share of its work that is done. It may be killed anywhere, and is then run again from its
    start. It may be given a log other than the store's own, which the caller refuses afterwards."""

    format: int
    name: str
    run: Callable[[Store, Log], Iterator[float]]


def _in_module(format_: int, name: str) -> Migration:
    """Every command opens the store, and few have to load what upgrades it."""
    return Migration(format_, name, lambda store, log: import_module(f"{__name__}.{name}").run(store, log))


MIGRATIONS: list[Migration] = [
    _in_module(2, "ids"),
    _in_module(2, "timeline"),
    _in_module(2, "risk"),
    _in_module(2, "campaigns"),
    _in_module(2, "counters"),
    _in_module(2, "ranking"),
]
"""In the order in which they run. The first reads a field that the others drop, and the last reads what they leave."""


def migrate(server: Server, game: str, log: Log, migrations: Sequence[Migration] = MIGRATIONS) -> None:
    """Returns once the store, if there is one, is in today's format. Of several callers, one works and others wait."""
    lease = Lease(server, GameKeys(game), "migration", task=True)
    waiting = False
    while _outdated(server, game):
        if lease.hold():
            try:
                with lease.renewed():
                    while identity := _outdated(server, game):
                        switch(server, identity, _advance(server, identity, log, migrations))
            finally:
                lease.release()
        else:
            if not waiting:
                logger.info("Waiting while another process upgrades the store of %r.", game)
            waiting = True
            time.sleep(0.1)


def _outdated(server: Server, game: str) -> Identity | None:
    identity = read_identity(server, game)
    return identity if identity and (identity.format < FORMAT or identity.migrations) else None


def _advance(server: Server, identity: Identity, log: Log, migrations: Sequence[Migration]) -> Identity:
    if identity.format < FORMAT:
        # The number changes first, which stops the processes of the older release before anything else does.
        logger.info("Upgrading the store from format %d to %d.", identity.format, FORMAT)
        needed = tuple(each.name for each in migrations if each.format > identity.format)
        roles_since = now() if identity.format < 3 else identity.roles_since
        return replace(identity, format=FORMAT, migrations=identity.migrations + needed, roles_since=roles_since)
    name, shown = identity.migrations[0], time.monotonic()
    [migration] = (each for each in migrations if each.name == name)
    for share in migration.run(Store(server, identity, stored_game(identity)), log):
        if time.monotonic() - shown > _PROGRESS_EVERY:
            logger.info("Upgrading the store's %s: %.0f%%.", name, 100 * share)
            shown = time.monotonic()
    logger.info("Upgraded the store's %s.", name)
    return replace(identity, migrations=identity.migrations[1:])
