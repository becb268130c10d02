"""The commands that copy a store and put a copy back: backup and restore."""

from pathlib import Path
from typing import Annotated

import typer

from service.cli.options import DATA, ArchiveLocation, Data, GameFile, Kafka, Redis
from service.cli.output import progress, say


def backup(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="Write the backup to this folder, which must be new.")],
    data: Data = DATA,
    redis: Redis = None,
    kafka: Kafka = None,
    archive: ArchiveLocation = None,
) -> None:
    """Copy the archive, the embedded log and the keys to a new folder.

    The service may keep running. Redis needs no backup, because it is rebuilt from the archive.
    """
    from service.bootstrap.backup import back_up
    from service.bootstrap.settings import Settings

    with progress("Copying"):
        parts = back_up(Settings(None, data, redis, kafka, archive=archive), target)
    say(f"Copied {' and '.join(parts)} to {target}.")


def restore(
    source: Annotated[Path, typer.Argument(metavar="DIR", help="Restore this folder, which `onemore backup` made.")],
    game: GameFile = None,
    data: Data = DATA,
    redis: Redis = None,
    kafka: Kafka = None,
    archive: ArchiveLocation = None,
) -> None:
    """Replace the store with a backup, and apply later erasures to it.

    Stop the service first. What the store has gained since the backup is deleted, unless Kafka still holds it.
    """
    from service.bootstrap.restore import restore as put_back
    from service.bootstrap.settings import Settings

    with progress("Restoring"):
        restored = put_back(source, Settings(game, data, redis, kafka, archive=archive))
    say(*restored.notes, aside=True)
    erasures = {0: "no later erasure", 1: "1 later erasure"}.get(restored.erased, f"{restored.erased:,} later erasures")
    say(
        f"Restored {' and '.join(restored.games)} from {source}, and applied {erasures}. "
        "Onemore rebuilds the players from the archive when it next starts."
    )
