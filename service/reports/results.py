"""Writes results to the files that a user asked for."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from schemas.errors import BadInput
from schemas.imports import RejectedRow
from schemas.snapshot import Snapshot
from service.reports.report import report
from service.reports.revenue_tables import returns_rows
from service.reports.tables import COUNT_TABLES, as_csv, count_rows, counts_in


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    with _explained(path), path.open("w", encoding="utf-8", newline="") as file:
        file.writelines(as_csv(rows))


def write_rejected(path: Path, rows: Iterable[RejectedRow]) -> None:
    write_csv(path, chain([RejectedRow._fields], rows))


def write_snapshot(folder: Path, snapshot: Snapshot) -> None:
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "snapshot.json").write_text(snapshot.model_dump_json(indent=1), encoding="utf-8")
        (folder / "report.html").write_text(report(snapshot), encoding="utf-8")
    for table in COUNT_TABLES:
        write_csv(folder / f"{table}.csv", count_rows(table, counts_in(snapshot, table)))


def write_returns(path: Path, snapshot: Snapshot) -> None:
    """Write the return on spend of each channel, or of the whole game if its spend is not divided."""
    write_csv(path, returns_rows(snapshot.channel_ltv or snapshot.weekly_ltv))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInput(f"Cannot write to {path}: {error.strerror}.") from None
