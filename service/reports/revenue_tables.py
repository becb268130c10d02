"""The tables of cohorts' value and of the forecast, as rows of CSV."""

from collections.abc import Iterable
from typing import Literal

from schemas import revenue
from schemas.responses import Missing, ResponseModel
from service.reports.tables import CsvRows, model_rows

LtvTable = Literal["cohorts", "totals", "curve", "returns", "unmatched_spend", "track_record"]
ForecastTable = Literal["days", "active_record", "value_record"]


def ltv_rows(found: revenue.LifetimeValue, table: LtvTable) -> CsvRows:
    split = bool(found.split_by)
    match table:
        case "cohorts":
            return model_rows(revenue.CohortValue, found.cohorts, split=split)
        case "totals":
            return _without_curve(revenue.GroupValue, found.totals, split=split)
        case "curve":
            return _curves(found)
        case "returns":
            return returns_rows(found)
        case "unmatched_spend":
            return model_rows(revenue.UnmatchedSpend, found.unmatched_spend, split=False)
        case "track_record":
            past = () if isinstance(found.track_record, Missing) else found.track_record.projections
            return model_rows(revenue.PastProjection, past, split=False)


def returns_rows(found: revenue.LifetimeValue | Missing) -> CsvRows:
    """Return the return on spend as CSV rows. A part that is missing gives the header alone."""
    returns, split = ((), False) if isinstance(found, Missing) else (found.returns, bool(found.split_by))
    return _without_curve(revenue.ReturnOnSpend, returns, split=split)


def forecast_rows(found: revenue.Forecast, table: ForecastTable) -> CsvRows:
    if table == "days":
        return model_rows(revenue.ForecastDay, found.days, split=False)
    record = found.active_record if table == "active_record" else found.value_record
    return model_rows(revenue.PastForecast, () if isinstance(record, Missing) else record.forecasts, split=False)


def _curves(found: revenue.LifetimeValue) -> CsvRows:
    yield [*["split"] * bool(found.split_by), *revenue.ValueByAge.model_fields]
    for total in found.totals:
        yield from ([*[total.split] * bool(found.split_by), *dict(point).values()] for point in total.curve)


def _without_curve(row_type: type[ResponseModel], rows: Iterable[ResponseModel], *, split: bool) -> CsvRows:
    """Leave out the last field, `curve`, which is a table of its own."""
    plain = (row.model_copy(update={"curve": []}) for row in rows)
    return (cells[:-1] for cells in model_rows(row_type, plain, split=split))
