"""Reads a table of players, which has no times, as traits."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from consumers.players.nested import property_names
from schemas.columns import Columns
from schemas.events import Properties, qualified_id
from schemas.game import Game
from schemas.problems import BadInput, Rejected
from schemas.times import SECOND, YEAR_2000
from service.importer.files.columns import Column, dotted, evident, lookup, own_columns, quoted
from service.importer.files.layout import find_player
from service.importer.files.properties import PropertyReader
from service.importer.files.rows import Reading, player_ids_in
from service.importer.files.sheet import Fields, Sheet, SheetLine

_NAMES_SHOWN = 12


class TraitsReader:
    """Traits are dated in the first minutes of 2000, by the second of the import.

    So they hold from a player's first event, any event's own value replaces them, and a newer table replaces an older.
    """

    def __init__(self, sheet: Sheet, game: Game, now: int) -> None:
        self._sheet, self._game = sheet, game
        self._time = YEAR_2000 + (now - YEAR_2000) // SECOND
        self._player, self._guest = _find_player(sheet)
        self._properties = PropertyReader(sheet, game, [*self._player, *self._guest], ())
        self._names: dict[str, None] = {}

    def lines(self) -> Iterator[SheetLine]:
        return self._sheet.lines()

    def player(self, record: Fields) -> str:
        ids = player_ids_in(record, self._player, self._guest)
        return qualified_id(ids.player, ids.role)

    def read(self, record: Fields) -> list[Reading]:
        player, _, role = player_ids_in(record, self._player, self._guest)
        traits: Properties = {}
        for key, value in record.items():
            self._properties.add((key,), value, traits, {})
        if len(self._names) < 1000:
            self._names |= dict.fromkeys(traits)
        return [Reading("traits", player, self._time, {"traits": traits}, traits, role=role)] if traits else []

    def columns(self) -> Columns:
        return self._sheet.settings.model_copy(update={"player_id": dotted(self._player)})

    def describe(self) -> list[str]:
        game, rows = self._game, Counter[str]()
        notes = [f"Read as traits, with the player from {quoted(self._player, ' or else ')}."]
        used = {*game.segments, *game.compare, *(game.exclude.where if game.exclude else ())}
        # With no rule at all, the definition is still to be written.
        if (unused := [(name,) for name in self._names if name not in used]) and any(property_names(game)):
            notes.append(f"Not in segments, compare or exclude, and so only logged: {quoted(unused[:_NAMES_SHOWN])}.")
        for record in self._sheet.sample:
            with suppress(Rejected):
                rows[self.player(record)] += 1
        if repeated := [player for player, count in rows.items() if count > 1]:
            notes.append(
                f"Warning: some players, such as {repeated[0]!r}, have several rows, and with no time it is unknown "
                "which holds. Keep one row for each player."
            )
        return notes


def _find_player(sheet: Sheet) -> tuple[tuple[Column, ...], tuple[Column, ...]]:
    """`[columns]` is written for the events, so it counts only where this table has that column too."""
    given = tuple(name for name in sheet.settings.player_id if lookup(sheet, name))
    try:
        return find_player(replace(sheet, note=lambda _: None), Columns(player_id=given))
    except BadInput:
        if row_id := evident(["uid", "id"], own_columns(sheet)):  # Here a row is a player.
            return (row_id,), ()
        raise BadInput(
            f"{sheet.name}: no one column is evidently the player. Columns: {quoted(own_columns(sheet)[:40])}. Name it "
            'player_id, or in game.toml set player_id under [files."NAME"], with the name of this file.'
        ) from None
