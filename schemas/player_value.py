"""What the game's present players are expected to spend in the next 30 days, and how such predictions came true."""

from datetime import date

from schemas.responses import Missing, ResponseModel
from schemas.times import Time


class Versus(ResponseModel):
    """One measure, for the model and for its naive rival."""

    model: float
    naive: float


class SpendingPeriod(ResponseModel):
    """The 30 days from `day`, for the players who had begun before it. The naive forecast repeats the 30 before."""

    day: date
    """In UTC."""
    players: int
    predicted_payers: float
    actual_payers: int
    naive_payers: int
    predicted_value: float
    actual_value: float
    naive_value: float
    auc: float | None
    """This and the next three are null where too few players paid."""
    naive_auc: float | None
    gini: float | None
    naive_gini: float | None


class SpendingRecord(ResponseModel):
    """Each period is scored with the model of its first day. A measure is null where too few players paid."""

    periods: list[SpendingPeriod]
    """Oldest first. One begins every ten days, so they overlap."""
    error: Versus | None
    """How far the periods' totals were from the revenue that came, as a share of it."""
    auc: Versus | None
    """How often a player who paid had a higher `pay_probability` than one who did not."""
    gini: Versus | None
    """The normalised Gini coefficient of revenue by `expected_value`: 1 for a perfect order, and 0 for a random one."""
    first_purchase_auc: Versus | None
    """The AUC among active players who had never paid. Here the rival is tenure alone."""
    sampled: bool
    """The game is large, so the totals are scaled up from a sample of its players."""


class SpendingGroup(ResponseModel):
    players: int
    expected_payers: float
    """The sum of their `pay_probability`."""
    expected_value: float


class SpendingOutlook(ResponseModel):
    """Sums over the active and churned players who have a prediction. Players who are yet to come are in none."""

    as_of: Time
    everyone: SpendingGroup
    never_paid: SpendingGroup
    churned: SpendingGroup


class SpendingParameters(ResponseModel):
    fitted_at: Time
    bgnbd: dict[str, float]
    """`r`, `alpha`, `a` and `b`, with time in days."""
    typical_amount: float
    """The mean, over payers, of their mean amount for a purchase day."""
    first_value: float
    """The mean that a new payer spends in the 30 days that include their first purchase."""
    weights: dict[str, dict[str, float]]
    """In log-odds of paying, for `payers` and `non_payers`, by term."""


class PlayerValue(ResponseModel):
    currency: str | None
    outlook: SpendingOutlook | Missing
    track_record: SpendingRecord | Missing
    model: SpendingParameters | Missing
