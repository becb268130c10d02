"""CSV that is safe to open in a spreadsheet, and the tables that Onemore gives in it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal

from schemas import analytics
from schemas.answers import Reason, Risk
from schemas.comparisons import GroupComparison
from schemas.explanation import ExplainedAlarm
from schemas.impact import ImpactStudy, ModeCurves, ModePart
from schemas.network import NetworkPart, RetentionPart, TypesPart
from schemas.responses import Missing, ResponseModel
from schemas.revenue import CohortValue, ForecastDay
from schemas.snapshot import Snapshot

CsvRows = Iterator[Sequence[object]]
"""The header first."""
SnapshotTable = Literal[
    "impact", "accuracy", "curves", "predicted_vs_actual", "win_ratio", "nodes", "edges", "retention", "player_types",
    "calibration", "activity", "cohorts", "progress", "comparisons", "alarms", "ltv", "forecast",
]  # fmt: skip

COUNT_TABLES: dict[str, tuple[type[ResponseModel], str]] = {
    "activity": (analytics.ActivityDay, "days"),
    "cohorts": (analytics.Cohort, "cohorts"),
    "progress": (analytics.FunnelStep, "steps"),
    "comparisons": (GroupComparison, "comparisons"),
    "alarms": (ExplainedAlarm, "alarms"),
    "ltv": (CohortValue, "cohorts"),
    "forecast": (ForecastDay, "days"),
}
"""The type of each one's rows, and the field that holds them."""

_FORMULA = re.compile(r"[\t\r\n]|\s*[=@]|\s*[+-](?!\d*\.?\d*\Z)")


def as_csv(rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """Yield the rows as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows = iter(rows)
    while chunk := list(islice(rows, 1000)):
        text = io.StringIO()
        csv.writer(text).writerows(
            ["'" + cell if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row] for row in chunk
        )
        yield text.getvalue()


def risk_rows(answers: Iterable[Risk]) -> CsvRows:
    columns = "player_id", "state", "risk", "sessions", "last_seen", "as_of", "reasons"
    predicted = "pay_probability", "expected_value"
    yield *columns, "value", "lifetime_value", "value_at_risk", "horizon", "stale", "young", *predicted
    for each in answers:
        yield (
            each["player_id"],
            each["state"],
            each["risk"],
            each["sessions"],
            each["last_seen"],
            each["as_of"],
            reasons_cell(each["reasons"]),
            each["value"],
            each["lifetime_value"],
            each["value_at_risk"],
            each["horizon"],
            each["stale"],
            "young" in each,
            each["pay_probability"],
            each["expected_value"],
        )


def reasons_cell(reasons: Iterable[Reason]) -> str:
    return " | ".join(f"{reason['text']} ({reason['effect']:+.2f})" for reason in reasons)


def count_rows(table: str, holder: ResponseModel) -> CsvRows:
    """Return one of `COUNT_TABLES` as CSV rows. A part that is missing gives the header alone."""
    row_type, field = COUNT_TABLES[table]
    rows = () if isinstance(holder, Missing) else getattr(holder, field)
    return model_rows(row_type, rows, split=bool(getattr(holder, "split_by", None)))


def model_rows(row_type: type[ResponseModel], rows: Iterable[ResponseModel], *, split: bool) -> CsvRows:
    """Give a column for each field. The column `split` comes first in a split table, and is otherwise absent."""
    columns = ["split"] * split + [name for name in row_type.model_fields if name != "split"]
    yield columns
    for row in rows:
        cells = (getattr(row, name) for name in columns)
        yield [" ".join(map(str, cell)) if isinstance(cell, list) else cell for cell in cells]


def counts_in(snapshot: Snapshot, table: str) -> ResponseModel:
    return snapshot if table == "alarms" else getattr(snapshot, table)


def snapshot_table(snapshot: Snapshot, table: SnapshotTable) -> CsvRows | Missing:
    if table in COUNT_TABLES:
        holder = counts_in(snapshot, table)
        return holder if isinstance(holder, Missing) else count_rows(table, holder)
    if table in ("nodes", "edges"):
        network = snapshot.network
        return network if isinstance(network, Missing) else _network(network, table)
    if table == "retention":
        return snapshot.retention if isinstance(snapshot.retention, Missing) else _retention(snapshot.retention)
    if table == "player_types":
        return snapshot.player_types if isinstance(snapshot.player_types, Missing) else _types(snapshot.player_types)
    if table == "win_ratio":
        return snapshot.win_ratio if isinstance(snapshot.win_ratio, Missing) else _win_ratio(snapshot.win_ratio)
    if table == "calibration":
        if isinstance(record := snapshot.track_record, Missing):
            return record
        bins = [(each.predicted, each.observed, each.moments) for each in record.calibration]
        return iter([("predicted", "observed", "moments"), *bins])
    early, lifetime = snapshot.impact.early, snapshot.impact.lifetime
    if isinstance(early, Missing) and isinstance(lifetime, Missing):
        return early
    rows = {"impact": _impact, "accuracy": _accuracy, "curves": _curves, "predicted_vs_actual": _predictions}[table]
    return rows([study for study in (early, lifetime) if isinstance(study, ImpactStudy)])


def _impact(studies: list[ImpactStudy]) -> CsvRows:
    columns = ("name", "impact", "direction", "correlation", "above_noise", "coverage")
    yield "study", "rank", *columns, "noise_floor"
    for study in studies:
        for rank, feature in enumerate(study.features, 1):
            yield study.study, rank, *(getattr(feature, column) for column in columns), study.noise_floor


def _accuracy(studies: list[ImpactStudy]) -> CsvRows:
    yield "study", "regressor", "mean_error", "rmse", "correlation"
    for study in studies:
        for name, each in study.accuracy.items():
            yield study.study, name, each.mean_error, each.rmse, each.correlation


def _curves(studies: list[ImpactStudy]) -> CsvRows:
    yield "study", "feature", "regressor", "value", "sessions"
    for study in studies:
        for feature in study.features:
            for name, effect in feature.by_regressor.items():
                for point in zip(effect.curve.values, effect.curve.sessions, strict=True):
                    yield study.study, feature.name, name, *point


def _predictions(studies: list[ImpactStudy]) -> CsvRows:
    yield "study", "regressor", "actual", "predicted"
    for study in studies:
        for name, sample in study.predicted_vs_actual.items():
            for point in zip(sample.actual, sample.predicted, strict=True):
                yield study.study, name, *point


def _win_ratio(modes: dict[str, ModePart | Missing]) -> CsvRows:
    yield "mode", "best_from", "best_to", "study", "regressor", "win_ratio", "sessions"
    for mode, part in modes.items():
        for study in ("early", "lifetime") if isinstance(part, ModePart) else ():
            assert isinstance(part, ModePart)
            curves = getattr(part, study)
            for name, curve in curves.by_regressor.items() if isinstance(curves, ModeCurves) else ():
                for point in zip(curve.values, curve.sessions, strict=True):
                    yield mode, *(part.best_range or (None, None)), study, name, *point


def _network(network: NetworkPart, table: Literal["nodes", "edges"]) -> CsvRows:
    records = [dict(each) for each in (network.nodes if table == "nodes" else network.edges)]
    yield list(records[0]) if records else ["source", "target"]
    yield from (list(record.values()) for record in records)


def _retention(part: RetentionPart) -> CsvRows:
    columns = {"session": part.sessions, "observed": part.observed, "seen": part.seen, "exponential": part.exponential}
    for name, band in (("sdbn", part.sdbn), ("sdbn_with_tenure", part.sdbn_with_tenure)):
        columns |= {f"{name}_{statistic}": values for statistic, values in band}
    yield list(columns)
    yield from zip(*columns.values(), strict=True)


def _types(part: TypesPart) -> CsvRows:
    columns = ("id", "name", "description", "players", "share", "median_sessions", "milestones")
    yield "distinct", *columns, *dict(part.types[0].offsets)
    for each in part.types:
        yield part.distinct, *(getattr(each, column) for column in columns), *dict(each.offsets).values()
