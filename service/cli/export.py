"""The command that gives a studio its players back."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from service.cli.options import option, store_options
from service.cli.output import progress, say

if TYPE_CHECKING:
    from service.bootstrap.settings import Settings


@store_options()
def export(
    out: Annotated[Path, option("out", "Write to this file, whose name ends in .csv or .parquet.", "FILE")],
    *,
    settings: "Settings",
) -> None:
    """Write every player to a file, with state, risk and value.

    The service may keep running.
    """
    from service.bootstrap.system import open_system
    from service.queries.export import exported_players
    from service.queries.game_state import GameStateCache
    from service.reports.export import check_export_path, write_export

    check_export_path(out)
    with open_system(settings, create=False, adopt=False) as system, progress("Exporting"):
        game_state = GameStateCache(system).latest
        written = write_export(out, game_state.store.game, exported_players(game_state))
    if game_state.lag:
        say(f"{game_state.lag:,} records were still waiting in the log, and may be missing from it.", aside=True)
    say(f"Wrote {written:,} players to {out}.")
