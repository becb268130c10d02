"""What cohorts are worth, what was spent to acquire them, and the forecast of players and revenue."""

from datetime import date
from typing import Literal, NamedTuple

from pydantic import Field

from schemas.analytics import Counted
from schemas.responses import Missing, ResponseModel

DEFAULT_DAYS = 90
FORECAST_DAYS = 30

UnmatchedCause = Literal["no_players", "not_divided", "no_rate", "outside_history", "veterans"]
Payback = Literal["paid_back", "likely", "unclear", "unlikely"]


class Spend(NamedTuple):
    """What was paid for the players of one day, or of several. This layout is a stored format."""

    day: int
    """The first day that the cost covers, as a number of days since 1 January 1970."""
    days: int
    labels: tuple[tuple[str, str], ...]
    """The names and values of the row's other columns, such as the channel, in order of name."""
    currency: str
    """It is empty if the file named none."""
    cost: float


class UnmatchedSpend(ResponseModel):
    """Spend that an answer could not set against any players."""

    cause: UnmatchedCause
    segment: str | None
    """NAME:VALUE, where the cause is `no_players`."""
    spend: float
    currency: str | None
    rows: int
    message: str


class SpendReport(ResponseModel):
    """What an import did with its tables of spend. Rows with the same day and labels are one entry."""

    rows: int
    rejected: int
    totals: dict[str, float]
    """The sum in each currency. The key is empty where the files name none."""
    first: date | None
    last: date | None
    added: int | None = None
    """Entries that were new or changed. A dry run leaves this and the next three empty."""
    duplicate: int | None = None
    replaced: int | None = None
    """Stored entries whose place the new ones took."""
    unmatched: list[UnmatchedSpend] = Field(default_factory=list)
    notes: list[str] = Field(default_factory=list)


class CohortValue(ResponseModel):
    """Revenue per player in the first `days` days of those who began together. The first day is one of those."""

    cohort: date
    """The day, or the first day of the week or month."""
    players: int
    payers: int
    observed: float | None
    """So far. It is null for a row that has spend and no players."""
    projected: float | None
    """With `low` and `high`, a 90% interval. They are null where the data is too thin: see `needs`."""
    low: float | None
    high: float | None
    spend: float | None
    """In all, and not per player."""
    roas: float | None
    """Return on spend: projected revenue divided by spend, over those of the cohort's days that spend covers."""
    payback_day: int | None
    """The fewest days in which revenue covers spend, which may be more than `days`. Null if not by `reach`."""
    age: int
    """The days that the cohort's newest players have completed."""
    gap: bool
    """A gap in the feed touches the cohort, so `observed` may be too low."""
    veterans: bool
    """It seems to hold players from before the history. It has no projection, and is in no total."""
    split: str | None


class ValueByAge(ResponseModel):
    """A point on the curve of revenue per player."""

    day: int
    observed: float
    projected: float | None
    low: float | None
    high: float | None


class GroupValue(ResponseModel):
    """All the cohorts of one value of the split, or of the whole answer."""

    split: str | None
    players: int
    payers: int
    observed: float
    projected: float | None
    low: float | None
    high: float | None
    needs: str | None
    curve: list[ValueByAge]


class ReturnOnSpend(ResponseModel):
    """The cohorts of one value of the split, from its first day of spend to its last."""

    split: str | None
    since: date
    until: date
    days: int
    players: int
    spend: float
    cost_per_player: float | None
    observed_roas: float
    roas: float | None
    roas_low: float | None
    roas_high: float | None
    payback_day: int | None
    verdict: Payback | None
    """Whether revenue covers spend by `days`. It is `unclear` if the interval holds both outcomes."""
    curve: list[ValueByAge]
    """It goes on to the day of payback, if that is later than `days`."""


class PastProjection(ResponseModel):
    """What would have been said on a past day of the week of players who were then 8 to 14 days old."""

    made_on: date
    cohort: date
    players: int
    projected: float
    low: float
    high: float
    naive: float
    """The value of the latest four weeks of players to have reached that age, or else of the oldest week so far."""
    actual: float


class ProjectionRecord(ResponseModel):
    """It is of the whole game, whatever the filters."""

    days: int
    """The age that was projected to. It is less than was asked for if history is too short to score that."""
    error: float
    """The sum of the absolute errors, as a share of the actual revenue."""
    naive_error: float
    covered: int
    """How many of the outcomes lay inside their intervals."""
    projections: list[PastProjection]


class LifetimeValue(Counted):
    days: int
    by: Literal["day", "week", "month"]
    currency: str | None
    split_by: str | None
    reach: int
    """The most days that can be projected, which is twice the oldest cohort's age. It is 0 with too few payers."""
    needs: str | None
    """Why there is no projection, and what is needed for one."""
    notes: list[str]
    cohorts: list[CohortValue]
    totals: list[GroupValue]
    returns: list[ReturnOnSpend]
    spend_by: list[str]
    """The players' properties that the stored spend is divided by."""
    unmatched_spend: list[UnmatchedSpend]
    track_record: ProjectionRecord | Missing


class ForecastDay(ResponseModel):
    """Each `_low` and `_high` is a 90% interval."""

    day: date
    active: float
    active_low: float
    active_high: float
    value: float | None
    """Revenue. It is null without `[value]`, and with too few payers."""
    value_low: float | None
    value_high: float | None
    new: float
    """The new players that the forecast assumes."""


class ActualDay(ResponseModel):
    day: date
    active: int
    value: float | None
    gap: bool
    value_gap: bool
    """Purchases may be missing, which can be so on a day whose play is whole."""


class ForecastTotal(ResponseModel):
    value: float
    low: float
    high: float


class PastForecast(ResponseModel):
    """What would have been said on a past day, as a mean over the days that have been seen since."""

    made_on: date
    days: int
    forecast: float
    naive: float
    """The last week, repeated."""
    actual: float


class ForecastRecord(ResponseModel):
    error: float
    """The sum of the absolute daily errors, as a share of the actual total."""
    naive_error: float
    coverage: float
    """The share of the days that lay inside their intervals."""
    forecasts: list[PastForecast]


class Forecast(Counted):
    currency: str | None
    assumption: str
    needs: str | None
    """Why there is no forecast of revenue, and what is needed for one."""
    notes: list[str]
    days: list[ForecastDay]
    total: ForecastTotal | None
    """Revenue over all of the days."""
    recent: list[ActualDay]
    active_record: ForecastRecord | Missing
    value_record: ForecastRecord | Missing
