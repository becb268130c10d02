"""Chooses the keys that a process serves with: those that it was given, and otherwise those of its data folder."""

import logging
from dataclasses import replace

from consumers.jobs.system import System
from service.bootstrap.key_file import check_same_keys, read_keys, read_or_make_keys
from service.bootstrap.settings import Settings
from service.web.access import Keys

logger = logging.getLogger("onemore")


def complete_keys(given: Keys, settings: Settings, system: System, *, serves_api: bool) -> Keys:
    """Take each kind of key that was not given from the data folder.

    Giving a new read key therefore does not lock out the game clients that hold the folder's ingest key. The folder's
    keys are made only when no kind was given, so a deployment with keys of its own needs no folder to write to.
    """
    kinds = (given.ingest, given.read, given.admin)
    if all(kinds):
        return given
    made = read_keys(settings.data) if any(kinds) else read_or_make_keys(settings.data)
    if made is None:
        return given
    if serves_api and settings.kafka and settings.redis:
        check_same_keys(system.namespace, made, settings.data)
    return replace(
        given,
        ingest=given.ingest or [made.ingest],
        read=given.read or [made.read],
        admin=given.admin or [made.admin],
    )


def warn_of_missing_keys(keys: Keys) -> None:
    if keys and not keys.readers:
        logger.warning(
            "Only the ingest key is set, so nobody can sign in to the dashboard or read an answer or a metric here. "
            "Set ONEMORE_READ_KEY and ONEMORE_ADMIN_KEY too, unless this process only takes events."
        )
    elif keys and not keys.ingest and not keys.admin:
        logger.warning("No ingest key is set, so nobody can send events here by HTTP. Set ONEMORE_INGEST_KEY too.")
