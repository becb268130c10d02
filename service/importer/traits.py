"""Step 3 of an import, for a table of players: turn its columns into traits."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from consumers.players.nested import property_names
from schemas.columns import Columns
from schemas.errors import BadInput, Rejected
from schemas.events import JOINED, Properties
from schemas.game import Game
from schemas.times import DAY, SECOND, YEAR_2000
from service.importer.cells import (
    PropertyReader,
    property_name,
    value_at,
)
from service.importer.conversion import (
    NO_NAME,
    REMEMBERED_COLUMNS,
    ColumnConverter,
    as_members,
    player_ids,
    row_digests,
    sender_columns,
)
from service.importer.layout import find_joined, find_player
from service.importer.lookup import evident, lookup, own_columns
from service.importer.staging import Converted
from service.importer.tables import Block, Column, Fields, Table, dotted, quoted
from service.importer.times import TimeReader

_TRAITS_SHOWN = 12


class TraitsConverter(ColumnConverter):
    """Converts a table of players, which has no times.

    The traits are dated in the first minutes of the year 2000, by the second of the import. So they hold from a
    player's first event, any event's own value replaces them, and a newer table replaces an older one.
    """

    def __init__(self, table: Table, game: Game, now: int) -> None:
        player, guest = _player_of_traits(table)
        super().__init__(table, player, guest, PropertyReader(table, game, [*player, *guest, ("maybe_guest",)], ()))
        self._game = game
        self._time = YEAR_2000 + (now - YEAR_2000) // SECOND
        self._names: dict[str, None] = {}
        joined, settings = find_joined(table, now)
        self._joined_column = joined
        where = f"{table.name}, column {quoted([joined or ()])}"

        def dates() -> Iterator[Any]:
            return (value_at(record, joined or ("",)) for record in table.records())

        self._install_times = TimeReader(settings, where, dates)
        # A bare date is a day of the game, wherever that begins.
        self._install_dates = TimeReader(settings.model_copy(update={"timezone": game.timezone}), where, dates)
        self._latest = now + DAY

    def convert(self) -> Iterator[Converted]:
        return map(self._convert, self._table.blocks())

    def _convert(self, block: Block) -> Converted:
        self._begin()
        size, senders = len(block.lines), self._senders(block)
        traits, _ = self._objects(block, with_content=False)
        if self._joined_column:
            dates = self._field(block, self._install_date, [self._joined_column], b"")
            traits = [b",".join(filter(None, members)) for members in zip(dates, traits, strict=True)]
        times = [self._time] * size
        columns: dict[str, Any] = {
            **sender_columns(senders),
            "guest": [None] * size,
            "type": ["traits"] * size,
            "time": times,
            "digest": row_digests(senders, times, [NO_NAME] * size, traits),
            "members": traits,
        }
        return self._converted(block, columns, {row for row, members in enumerate(traits) if not members})

    def _install_date(self, record: Fields) -> bytes:
        """Return the trait that says when the player began, as a member of a JSON object."""
        assert self._joined_column
        written = value_at(record, self._joined_column)
        if self._properties.cells.read("", written) is None:
            return b""
        try:
            has_time_of_day = re.search(r":|\d{9}", str(written).removesuffix(" 00:00:00"))
            time = (self._install_times if has_time_of_day else self._install_dates).read(written)
        except (ValueError, OverflowError):
            raise Rejected("invalid_time", f"joined: {str(written)[:60]!r} is not a date (see time_format).") from None
        if time > self._latest:
            raise Rejected("time_out_of_range", f"joined: {str(written)[:60]!r} is in the future.")
        return as_members({JOINED: time})[1:] if time > 0 else b""

    def _add_cell(self, key: str, cell: Any, properties: Properties, content: Properties) -> None:
        super()._add_cell(key, cell, properties, content)
        if len(self._names) < REMEMBERED_COLUMNS:
            self._names |= dict.fromkeys(properties)

    def settings(self) -> Columns:
        return self._table.settings.model_copy(update={"player_id": dotted(self._player)})

    def notes(self) -> list[str]:
        game, rows = self._game, Counter[str]()
        notes = [f"Read as traits, with the player from {quoted(self._player, ' or else ')}."]
        if self._joined_column:
            notes.append(f"Took the day on which each player began from {quoted([self._joined_column])}.")
        used = {
            property_name(self._joined_column[-1]) if self._joined_column else "",
            *game.segments,
            *game.compare,
            *(game.exclude.where if game.exclude else ()),
        }
        # With no rule at all, the definition is still to be written.
        if (unused := [(name,) for name in self._names if name not in used]) and any(property_names(game)):
            notes.append(f"Not in segments, compare or exclude, and so only logged: {quoted(unused[:_TRAITS_SHOWN])}.")
        for record in self._table.sample:
            with suppress(Rejected):
                rows[player_ids(record, self._player, self._guest).player] += 1
        if repeated := [player for player, count in rows.items() if count > 1]:
            notes.append(
                f"Warning: some players, such as {repeated[0]!r}, have several rows, and with no time it is unknown "
                "which holds. Keep one row for each player."
            )
        return notes


def _player_of_traits(table: Table) -> tuple[tuple[Column, ...], tuple[Column, ...]]:
    """Find the columns of ids in a table of traits.

    `[columns]` is written for the events, so it counts only where this table has that column too.
    """
    given = tuple(name for name in table.settings.player_id if lookup(table, name))
    try:
        return find_player(replace(table, note=lambda _: None), Columns(player_id=given))
    except BadInput:
        if row_id := evident(["uid", "id"], own_columns(table)):  # Here a row is a player.
            return (row_id,), ()
        raise BadInput(
            f"{table.name}: no one column is evidently the player. Columns: {quoted(own_columns(table)[:40])}. Name it "
            'player_id, or in game.toml set player_id under [files."NAME"], with the name of this file.'
        ) from None
