"""The live models and their track record."""

from datetime import date
from typing import Literal

from pydantic import Field

from schemas.impact import OnlineReport
from schemas.responses import Missing, ResponseModel
from schemas.times import Time


class CalibrationBin(ResponseModel):
    predicted: float
    observed: float
    moments: int


class Gain(ResponseModel):
    share: float
    lift: float
    """The churn rate in this share of moments, the riskiest, over that in all."""


class Scores(ResponseModel):
    moments: int
    """Moments at which an active player was scored by the models of that time, before the outcome was known."""
    churn_rate: float
    auc: float
    log_loss: float
    calibration_error: float
    """The mean distance between predicted and observed, over tenths of risk."""
    lift: float
    """In the riskiest tenth."""
    calibration: list[CalibrationBin]
    lift_by_share: list[Gain]


class HorizonRecord(Scores):
    """Of the risk that was served, and of silence alone at the same moments."""

    silence_alone: Scores
    short_silence: Scores | None
    """Of the served risk, for silences under a seventh of the horizon, or of `churn_after` if that is shorter. Long
    ones flatter any score."""
    short_silence_alone: Scores | None


class ValueDay(ResponseModel):
    day: date
    """In UTC."""
    at_risk: float
    """The total value at risk, on average over that day."""
    lost: float
    """The value of those of the same players who did churn."""


class ValueRecord(ResponseModel):
    losses: int
    """Moments of players with a value that ended in churn."""
    at_risk_over_lost: float
    lost_in_top_tenth: dict[str, float]
    """By `sort`: the share of the value lost that was in the top tenth of the list."""
    days: list[ValueDay]


class TrackRecord(HorizonRecord):
    """At `churn_after`."""

    formula: Scores
    """Of the activation network's chance of quitting, moved by the silence."""
    logistic: Scores
    """Of the fitted model, which is the one that is served."""
    horizons: dict[str, HorizonRecord | Missing] = Field(default_factory=dict)
    """For 1d, 7d and 30d."""
    value: ValueRecord | Missing | None = None
    """Null without `[value]`."""


class ModelStatus(ResponseModel):
    status: Literal["ready", "warming_up"]
    version: int | None
    lessons: int
    learned_at: Time | None
    """The clock when the model last changed."""
    behind: bool
    """Lessons are waiting for the trainer."""
    needs: str | None
    """While warming up, what is still needed."""
    young: str | None = None
    """While the model has seen too little, why its risks are rough."""


class NetworkParameters(ResponseModel):
    """In log-odds per session. A snapshot gives them with their uncertainty."""

    bias: dict[str, float]
    weights: dict[str, dict[str, float]]
    """By target, then source."""
    quit: dict[str, float]
    """By source, with `$bias`."""
    quit_with_tenure: dict[str, float]
    """The same, with `$sessions_N` for having played at least N."""


class HazardParameters(ResponseModel):
    """Of the log-odds of returning in a bin of the wait."""

    alpha: dict[str, float]
    """By the end of the bin."""
    beta: dict[str, float]
    gamma: dict[str, float]
    delta: dict[str, float]
    epsilon: dict[str, float]
    zeta: dict[str, float]


class CorrectionParameters(ResponseModel):
    """How the hazard model's log-odds are corrected before they are served."""

    trust: dict[str, float]
    """By the end of the bin: 1 if it stands on its own evidence, and 0 if it is extrapolated from earlier bins."""
    shift: dict[str, float]
    """By horizon, for the bins since the horizon before. Above 0, players have returned more than the model said."""
    slope: dict[str, float]
    """Likewise. At 1 a player's terms count in full, and near 0 risk goes by silence alone."""


class RiskModelParameters(ResponseModel):
    serving: Literal["formula", "logistic"]
    """`logistic` for any fitted model: see `kind`."""
    weights: dict[str, float]
    """Above 0, a term raises the risk. For the hazard model they are −β, and silence has `hazard.alpha` instead."""
    kind: str = "hazard"
    """The kind of model that is served. Later releases may add others."""
    hazard: HazardParameters | None = None
    correction: CorrectionParameters | None = None


class RiskParameters(RiskModelParameters):
    quit_rate: float
    """Of all sessions learned, the share that were followed by `churn_after` of silence."""


class Models(ModelStatus):
    network: NetworkParameters | Missing
    risk: RiskParameters | Missing
    track_record: TrackRecord | Missing
    regressors: OnlineReport | Missing
