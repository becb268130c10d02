"""What the regressors report: a snapshot's impact and win-ratio studies, and the online regressors' record."""

from typing import Literal

from schemas.responses import Missing, ResponseModel

Study = Literal["early", "lifetime"]
Regressor = Literal["zero_r", "linear", "m5", "additive"]
Direction = Literal["+", "-", "mixed"]
OnlineRegressor = Literal["mean", "linear", "tree"]


class Accuracy(ResponseModel):
    """Of predictions for players that the regressor had not learned from. Errors are in sessions."""

    mean_error: float
    rmse: float
    correlation: float
    """0 where either side does not vary."""


class PredictedVsActual(ResponseModel):
    """The same random sample of players for every regressor, in sessions."""

    actual: list[float]
    predicted: list[float]


class Curve(ResponseModel):
    """Predicted `sessions` with one feature set to each of `values`, which are in the feature's own unit."""

    values: list[float]
    sessions: list[float]


class Effect(ResponseModel):
    """One regressor's view of one feature."""

    impact: float
    curve: Curve


class FeatureImpact(ResponseModel):
    name: str
    impact: float
    """The sum over the regressors, in the study's `unit`."""
    standard_error: float
    """Roughly how far the impact would move with another sample. Large where features can stand in for each other."""
    direction: Direction
    """`mixed` if the curve turns, or if the regressors' curves disagree."""
    correlation: float
    """Of the feature alone with the number of sessions, among the players who have it."""
    above_noise: bool
    """The impact is above `noise_floor`, and the effect shows again in players that the regressors never saw."""
    coverage: float
    """The share of players who had a chance to show the feature. Curves describe them; impacts are scaled by it."""
    by_regressor: dict[Regressor, Effect]


class ImpactStudy(ResponseModel):
    study: Study
    note: str
    """Whom the study describes, and how far to trust it."""
    players: int
    mean_sessions: float
    unit: Literal["sessions", "log_sessions"]
    """Of impacts and the noise floor. `log_sessions` is log(1 + sessions)."""
    noise_floor: float
    """The largest impact among shuffled copies of the features."""
    accuracy: dict[Regressor, Accuracy]
    """By 10-fold cross-validation."""
    predicted_vs_actual: dict[Regressor, PredictedVsActual]
    features: list[FeatureImpact]
    """Highest impact first."""
    left_out: dict[str, Missing]
    """Features that could not be studied, each with the reason."""


class ObservedRatio(ResponseModel):
    """The players of a mode whose win ratio rounds to one tenth."""

    win_ratio: float
    players: int
    sessions: float


class ModeCurves(ResponseModel):
    players: int
    """Those who played at least half of their matches in this mode."""
    by_regressor: dict[Regressor, Curve]
    """Predicted sessions by win ratio, for a player of this mode alone."""
    observed: list[ObservedRatio]


class ModePart(ResponseModel):
    best_range: tuple[float, float] | None
    """The lowest and highest win ratio, in tenths, of the range that keeps players best; null if none stands out."""
    note: str
    """The finding in words, or why there is none."""
    early: ModeCurves | Missing
    lifetime: ModeCurves | Missing
    """Descriptive only: short histories have extreme win ratios, so even a coin flip peaks in the middle."""


class Standing(ResponseModel):
    """A feature's place in one study."""

    rank: int
    impact: float
    standard_error: float
    direction: Direction
    above_noise: bool


class FeatureChange(ResponseModel):
    name: str
    before: Standing | None
    after: Standing | None
    """Either is null where that study does not have the feature, and then so is `change`."""
    change: float | None
    """Impact after, less impact before."""
    above_noise: bool
    """The effect grew, shrank or turned round by more than `noise_floor` plus three standard errors."""
    turned: bool = False
    """It was above the noise in both studies, in opposite directions, and the change is above the noise too."""


class StudyComparison(ResponseModel):
    study: Study
    unit: Literal["sessions", "log_sessions"]
    players_before: int
    players_after: int
    mean_sessions_before: float
    mean_sessions_after: float
    noise_floor: float
    """The two studies' floors, combined."""
    features: list[FeatureChange]
    """Changes above the noise first, then by size."""


class Drift(ResponseModel):
    detections: int
    """How often the regressors' error has shifted, which suggests that the game or its audience changed."""
    players_since: int | None
    """Players learned since the latest detection; null if there has been none."""


class OnlineReport(ResponseModel):
    players: int
    """Rows learned since the trainer started, including those that it read again then."""
    serving: OnlineRegressor
    """The regressor behind `expected_sessions`: the one with the smaller recent error."""
    accuracy: dict[OnlineRegressor, Accuracy]
    """By progressive validation: each player is predicted first, and learned afterwards."""
    drift: Drift
