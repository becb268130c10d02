"""The export of players as a flat table, and as a CSV or Parquet file."""

import glob
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from schemas.errors import BadInput
from schemas.export import ExportedPlayer
from schemas.game import Game
from service.reports.tables import CsvRows, as_csv

_FIELDS = {
    **dict.fromkeys(["player_id", "state"], "VARCHAR"),
    **dict.fromkeys(["risk", "value", "lifetime_value", "value_at_risk"], "DOUBLE"),
    **dict.fromkeys(["sessions", "events"], "BIGINT"),
    **dict.fromkeys(["first_seen", "last_seen", "as_of"], "TIMESTAMPTZ"),
    "stale": "BOOLEAN",
}
_LATER_FIELDS = {"young": "BOOLEAN", "pay_probability": "DOUBLE", "expected_value": "DOUBLE"}
"""These come after the game's own columns, so that readers who go by position keep working."""
_ROW_GROUP = 20_000


def export_rows(game: Game, players: Iterable[ExportedPlayer]) -> CsvRows:
    yield list(_columns(game))
    yield from map(_cells, players)


def check_export_path(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise BadInput(f"The format is told from the name, and {path} has no known suffix. End it in .csv or .parquet.")


def write_export(path: Path, game: Game, players: Iterable[ExportedPlayer]) -> int:
    """Write the players to a file, and return their number.

    The file appears whole or not at all, so a failure leaves an earlier one intact.
    """
    written = 0

    def counted() -> Iterator[ExportedPlayer]:
        nonlocal written
        for player in players:
            written += 1
            yield player

    try:
        with tempfile.TemporaryDirectory(prefix=".onemore-", dir=path.parent) as scratch:
            draft = Path(scratch, "players")
            if path.suffix.lower() == ".csv":
                with draft.open("w", encoding="utf-8", newline="") as file:
                    file.writelines(as_csv(export_rows(game, counted())))
            else:
                _write_parquet(draft, _columns(game), map(_cells, counted()))
            draft.replace(path)
    except OSError as error:
        raise BadInput(f"Cannot write to {path}: {error.strerror or error}. Choose another --out.") from None
    return written


def _columns(game: Game) -> dict[str, str]:
    """Return the export's columns with their SQL types.

    The prefixes keep the game's own names apart from ours and from each other.
    """
    return (
        _FIELDS
        | {f"segment_{name}": "VARCHAR" for name in game.segments}
        | {f"activation_{name}": "TIMESTAMPTZ" for name in game.activations}
        | {f"feature_{name}": "DOUBLE" for name in game.all_features()}
        | _LATER_FIELDS
    )


def _cells(player: Mapping[str, Any]) -> list[object]:
    named = (cell for part in ("segments", "activations", "features") for cell in player[part].values())
    return [*(player[field] for field in _FIELDS), *named, *(player[field] for field in _LATER_FIELDS)]


def _write_parquet(path: Path, columns: dict[str, str], rows: Iterable[Sequence[object]]) -> None:
    """Write Parquet by way of JSON Lines on disk, which DuckDB streams.

    The keys are positions, since DuckDB folds the case of names.
    """
    import duckdb

    lines, places = path.with_suffix(".jsonl"), [f"c{place}" for place in range(len(columns))]
    with lines.open("wb") as file:
        file.writelines(msgspec.json.encode(dict(zip(places, row, strict=True))) + b"\n" for row in rows)
    names = (name.replace('"', '""') for name in columns)
    selected = ", ".join(f'{place} AS "{name}"' for place, name in zip(places, names, strict=True))
    source = "read_json($lines, format = 'newline_delimited', columns = $types, hive_partitioning = false)"
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 1}) as database:
        try:
            database.execute(
                f"COPY (SELECT {selected} FROM {source}) TO $target (FORMAT parquet, ROW_GROUP_SIZE {_ROW_GROUP})",
                {
                    "lines": glob.escape(str(lines.resolve())),
                    "types": dict(zip(places, columns.values(), strict=True)),
                    "target": str(path.resolve()),
                },
            )
        except duckdb.IOException as error:
            raise OSError(str(error).splitlines()[0]) from None
