"""The command that runs an analyst's SQL over the archive."""

import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import BadInput
from service.cli.options import option, store_options
from service.cli.output import say

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

    from consumers.archive import Archive
    from consumers.history import History
    from schemas.game import Game
    from service.bootstrap.settings import Settings


@store_options()
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT, or - to read it from standard input.")],
    out: Annotated[Path | None, option("out", "Write a .csv or .parquet file instead of printing CSV.", "FILE")] = None,
    *,
    settings: "Settings",
) -> None:
    """Run read-only SQL, in DuckDB's dialect, over the views events, sessions, players and payments.

    Guests are joined to their accounts, and erased and excluded players are left out. "DESCRIBE players" lists a
    view's columns. It reads only the archive, so the service may be running or stopped.
    """
    from consumers.history import open_history
    from consumers.history.sql import run_query, text_rows
    from service.reports.export import check_export_path
    from service.reports.tables import as_csv

    if out:
        check_export_path(out)
    text = sys.stdin.read() if query == "-" else query
    opened, definition = _open_archive(settings)
    with open_history(opened, definition) as history, run_query(history, text) as result:
        if out:
            _write(history, result, out)
            say(f"Wrote {out}.", aside=True)
            return
        for chunk in as_csv(text_rows(history, result)):
            if sys.stdout.isatty():
                say(*chunk.removesuffix("\r\n").split("\r\n"))
            else:
                sys.stdout.buffer.write(chunk.encode())
        sys.stdout.flush()


def _open_archive(settings: "Settings") -> tuple["Archive", "Game"]:
    """Return the archive with the definition that its store was built under, so that figures agree with the service."""
    from consumers.archive import Archive, games_in
    from consumers.jobs.system import recorded_identity
    from service.bootstrap.settings import read_game

    settings.refuse_unfinished_restore()
    given, location = read_game(settings.game), settings.archive_location
    names = games_in(location)
    if given and ("name" in given.model_fields_set or given.name in names):
        names = [name for name in names if name == given.name]
    if len(names) > 1:
        raise BadInput(f"This archive holds several games ({', '.join(names)}). Say which with --game FILE.")
    if not names or not (identity := recorded_identity(archive := Archive.open(location, names[0]))):
        raise BadInput(
            f"There is no archive of this game in {location}. Check --data, --archive and --game. A new store gets one "
            "from `onemore import`, and a store of an older release from `onemore serve`."
        )
    return archive, identity.game


def _write(history: "History", result: "DuckDBPyRelation", path: Path) -> None:
    """Write a query's result to a file.

    The file appears whole or not at all, so a failure leaves an earlier one intact.
    """
    from consumers.history.sql import text_rows
    from service.reports.tables import as_csv

    try:
        with tempfile.TemporaryDirectory(prefix=".onemore-", dir=path.parent) as scratch:
            draft = Path(scratch, "result")
            if path.suffix.lower() == ".csv":
                with draft.open("w", encoding="utf-8", newline="") as file:
                    file.writelines(as_csv(text_rows(history, result)))
            else:
                result.write_parquet(str(draft))
            draft.replace(path)
    except OSError as error:
        raise BadInput(f"Cannot write to {path}: {error.strerror or error}. Choose another --out.") from None
