"""The commands that copy a store and put a copy back: backup and restore."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from service.cli.options import store_options
from service.cli.output import progress, say

if TYPE_CHECKING:
    from service.bootstrap.settings import Settings


@store_options(game=False)
def backup(
    target: Annotated[Path, typer.Argument(metavar="DIR", help="Write the backup to this folder, which must be new.")],
    *,
    settings: "Settings",
) -> None:
    """Copy the archive, the embedded log and the keys to a new folder.

    The service may keep running. Redis needs no backup, because it is rebuilt from the archive.
    """
    from service.bootstrap.backup import back_up

    with progress("Copying"):
        parts = back_up(settings, target)
    say(f"Copied {' and '.join(parts)} to {target}.")


@store_options()
def restore(
    source: Annotated[Path, typer.Argument(metavar="DIR", help="Restore this folder, which `onemore backup` made.")],
    *,
    settings: "Settings",
) -> None:
    """Replace the store with a backup, and apply later erasures to it.

    Stop the service first. What the store has gained since the backup is deleted, unless Kafka still holds it.
    """
    from service.bootstrap.restore import restore as put_back

    with progress("Restoring"):
        restored = put_back(source, settings)
    say(*restored.notes, aside=True)
    erasures = {0: "no later erasure", 1: "1 later erasure"}.get(restored.erased, f"{restored.erased:,} later erasures")
    say(
        f"Restored {' and '.join(restored.games)} from {source}, and applied {erasures}. "
        "Onemore rebuilds the players from the archive when it next starts."
    )
