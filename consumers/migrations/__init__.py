"""Brings a store of an older format up to today's. Only this package knows what older formats looked like.

Every command calls `migrate`, and every import loads `reimport`, so this module itself loads nothing large.
"""

import msgspec

from consumers.jobs.system import System
from consumers.store.namespace import FORMAT
from schemas.game import Game


def migrate(system: System, given: Game | None, *, force: bool = False) -> None:
    """Return once the store, if there is one, is in today's format. Of several callers, one works and the others wait.

    `given` is the definition for an old log whose Redis is gone. `force` accepts a log that does not fit the old store.
    """
    server, keys = system.namespace.server, system.namespace.keys
    identity, unfinished = server.calls([("GET", keys.identity), ("GET", keys.upgrading)])
    if identity:
        is_old = msgspec.json.decode(identity)["format"] < FORMAT
    else:
        from consumers.migrations.old_records import has_old_records

        is_old = has_old_records(system.log)
    if is_old or unfinished:
        from consumers.migrations.upgrade import upgrade

        upgrade(system, given, force=force)
