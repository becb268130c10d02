"""The tables of cohorts' value and of the forecast, as rows of CSV."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from schemas import revenue
from schemas.parts import Missing, Part

LtvTable = Literal["cohorts", "totals", "curve", "returns", "unmatched_spend", "track_record"]
ForecastTable = Literal["days", "active_record", "value_record"]

_Rows = Iterator[Sequence[object]]


def ltv_rows(found: revenue.LifetimeValue | Missing, table: LtvTable) -> _Rows:
    """Give one table, with its header first. A part that is missing gives the header alone."""
    known = None if isinstance(found, Missing) else found
    if table == "curve":
        yield *revenue.ValueByAge.model_fields, "split"
        for total in known.totals if known else ():
            yield from ((*dict(point).values(), total.split) for point in total.curve)
    elif table == "track_record":
        record = known and known.track_record
        yield from _rows(revenue.PastProjection, getattr(record, "projections", ()))
    else:
        row_types: dict[str, type[Part]] = {
            "cohorts": revenue.CohortValue,
            "totals": revenue.GroupValue,
            "returns": revenue.ReturnOnSpend,
            "unmatched_spend": revenue.UnmatchedSpend,
        }
        yield from _rows(row_types[table], getattr(known, table, ()))


def forecast_rows(found: revenue.Forecast | Missing, table: ForecastTable) -> _Rows:
    part = getattr(found, table, ())
    if table == "days":
        return _rows(revenue.ForecastDay, part)
    return _rows(revenue.PastForecast, getattr(part, "forecasts", ()))


def _rows(row_type: type[Part], rows: Iterable[Part]) -> _Rows:
    columns = [name for name in row_type.model_fields if name != "curve"]
    yield columns
    yield from ([getattr(row, column) for column in columns] for row in rows)
