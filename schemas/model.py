"""The live models and their track record."""

from typing import Literal

from schemas.impact import OnlineReport
from schemas.parts import Missing, Part
from schemas.times import Time


class CalibrationBin(Part):
    predicted: float
    observed: float
    moments: int


class Gain(Part):
    share: float
    lift: float
    """The churn rate in this share of moments, the riskiest, over that in all."""


class Scores(Part):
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


class TrackRecord(Scores):
    """Of the risk that was served, and of its alternatives at the same moments."""

    silence_alone: Scores
    short_silence: Scores | None
    """Of the served risk, for silences under a seventh of `churn_after`. Long ones flatter any score."""
    short_silence_alone: Scores | None
    formula: Scores
    logistic: Scores


class ModelStatus(Part):
    status: Literal["ready", "warming_up"]
    version: int | None
    lessons: int
    learned_at: Time | None
    """The clock when the model last changed."""
    behind: bool
    """Lessons are waiting for the trainer."""
    needs: str | None
    """While warming up, what is still needed."""


class NetworkParameters(Part):
    """In log-odds per session. A snapshot gives them with their uncertainty."""

    bias: dict[str, float]
    weights: dict[str, dict[str, float]]
    """By target, then source."""
    quit: dict[str, float]
    """By source, with `$bias`."""
    quit_with_tenure: dict[str, float]
    """The same, with `$sessions_N` for having played at least N."""


class RiskParameters(Part):
    serving: Literal["formula", "logistic"]
    """Whichever has the better recent record."""
    weights: dict[str, float]
    """Of the logistic model."""
    quit_rate: float
    """Of all sessions learned, the share that were followed by `churn_after` of silence."""


class Models(ModelStatus):
    network: NetworkParameters | Missing
    risk: RiskParameters | Missing
    track_record: TrackRecord | Missing
    regressors: OnlineReport | Missing
