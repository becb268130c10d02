"""History without a service: a table of events in an archive of its own, with no Redis and nothing learned."""

from contextlib import contextmanager

from consumers.archive import Archive
from consumers.history import open_history
from consumers.runtime.wall_clock import now
from schemas.game import parse_game
from service.importer.history import read_history
from service.importer.importing import archive_history


@contextmanager
def imported(folder, definition, events, players=None):
    """Yield the history of a pandas table of events, and of a table of players if one is given."""
    game, archive = parse_game(definition), Archive.open(folder / "archive", "game", create=True)
    events.to_csv(folder / "events.csv", index=False)
    traits = [] if players is None else [folder / "players.csv"]
    for path in traits:
        players.to_csv(path, index=False)
    with read_history([folder / "events.csv"], game, now(), traits=traits) as files:
        archive_history(archive, game, files)
    with open_history(archive, game) as history:
        yield history
