"""The `[columns]` and `[files]` tables of game.toml: how to read a flat file."""

from schemas.table import Names, Table, Text


class Columns(Table):
    player_id: Names = ()
    """The first of these with a value counts. "a.b" reaches into a JSON column."""
    time: Text | None = None
    name: Text | None = None
    id: Text | None = None
    duration: Text | None = None
    order: Text | None = None
    time_format: Text | None = None
    timezone: Text | None = None
    encoding: Text | None = None
