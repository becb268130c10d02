"""Reads players' features from parts, over their whole lives or over their first sessions."""

import struct
from typing import Any, NamedTuple

import msgspec
import numpy as np

from consumers.history.columns import STREAMED, PartColumns
from consumers.history.sessions import Selection, select_parts
from consumers.history.views import History, sessions_sql
from consumers.models.arrays import Floats, Ints
from consumers.players.aggregates import Aggregates


class PlayerFeatures(NamedTuple):
    """The features of P players, sorted by key."""

    player: Ints
    values: Floats
    """P rows of the features of `Game.all_features`, with NaN where one has no value."""
    sessions: Ints
    """The number of sessions that the values cover."""
    end: Ints
    """When the last of those sessions ended, or 0 if there is none."""


class _Cells(msgspec.Struct, gc=False):
    sums: list[int]
    peaks: list[float | None]
    seen: list[list[int] | None]


_decode_cells = msgspec.json.Decoder(_Cells).decode


class AggregateColumns:
    """Selects the cells of `Aggregates` from a group of parts, and reads them back from a row."""

    def __init__(self, layout: PartColumns) -> None:
        sums, peaks, seen = (
            [layout.columns[f"{prefix}{place}"].of_parts for place in range(len(layout.named(prefix)))]
            for prefix in ("sums_", "peaks_", "seen_")
        )
        # They travel as JSON, because DuckDB converts nested lists to Python several times slower than msgspec does.
        self.sql = f"""to_json({{
            'sums': [{", ".join(f"{each}::HUGEINT" for each in sums)}],
            'peaks': [{", ".join(peaks)}],
            'seen': [{", ".join(seen)}]
        }}) AS cells"""

    @staticmethod
    def read(text: str) -> Aggregates:
        """Decode the cells of one row, which come as JSON text."""
        cells = _decode_cells(text)
        return Aggregates(
            cells.sums,
            [int(peak) if peak is not None and peak.is_integer() else peak for peak in cells.peaks],
            [struct.pack(f">{len(hashes)}I", *hashes) if hashes else b"" for hashes in cells.seen],
        )


def lifetime_features(history: History, players: Selection) -> PlayerFeatures:
    """Return the features of those of the players who have played, over all of their events."""
    folded = "sum(folded_past[1])" if history.baseline else "0"
    windows = f"""
        SELECT player, count(last_time) + coalesce(any_value(folded), 0) AS sessions,
            coalesce(max(last_time), 0) AS window_end
        FROM (SELECT player, {folded} AS folded FROM play GROUP BY player)
        LEFT JOIN chosen_sessions USING (player) GROUP BY player"""
    return _read_features(history, players, windows, "true")


def early_features(history: History, players: Selection) -> PlayerFeatures:
    """Return the features over the first `early_sessions` sessions of those of the players who have that many.

    The window takes every event up to the end of its last session. No part lies on both sides of a session's end.
    """
    early = history.game.early_sessions
    # The baseline does not say what its players did in which session.
    known = "player NOT IN (SELECT player FROM play WHERE folded_past IS NOT NULL)" if history.baseline else "true"
    windows = f"""
        SELECT player, {early} AS sessions, last_time AS window_end FROM chosen_sessions WHERE {known}
        QUALIFY row_number() OVER (PARTITION BY player ORDER BY last_time) = {early}"""
    return _read_features(history, players, windows, "last_time <= window_end")


def _read_features(history: History, players: Selection, windows: str, inside: str) -> PlayerFeatures:
    layout, features = history.builder.layout, history.rules.features
    select_parts(history, players)
    rows: list[Any] = history.db.execute(f"""
        WITH play AS (FROM chosen_parts WHERE kind <= {STREAMED}),
        chosen_sessions AS ({sessions_sql("chosen_parts", history.game, layout)}),
        windows AS ({windows})
        SELECT player, sessions, window_end, {AggregateColumns(layout).sql}
        FROM play JOIN windows USING (player) WHERE {inside}
        GROUP BY player, sessions, window_end ORDER BY player
    """).fetchall()
    values = [features.read(AggregateColumns.read(cells), sessions) for _, sessions, _, cells in rows]
    player, sessions, end = np.array([row[:3] for row in rows], np.int64).reshape(-1, 3).T
    return PlayerFeatures(player, np.array(values, np.float64).reshape(len(rows), len(features)), sessions, end)
