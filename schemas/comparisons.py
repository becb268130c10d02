"""The comparison of a test's arms, or of versions."""

from typing import Literal

from schemas.analytics import Counted, Verdict
from schemas.parts import Part

Measure = Literal["d1", "d7", "d30", "value"]


class GroupComparison(Part):
    by: str
    value: str
    baseline: str
    measure: Measure
    players: int
    """Those for whom the measure's last day is over, and untouched by a gap."""
    mean: float | None
    difference: float | None
    """From the baseline's mean."""
    low: float | None
    """With `high`, an interval that holds however often it is looked at. Null while there are too few players."""
    high: float | None
    verdict: Verdict
    baseline_players: int
    baseline_mean: float | None


class GroupSummary(Part):
    by: str
    value: str
    baseline: str
    players: int
    verdict: Verdict
    """Unclear too where its measures point both ways."""
    message: str


class GroupComparisons(Counted):
    comparisons: list[GroupComparison]
    groups: list[GroupSummary]
    """Each property's baseline, then its other values from the largest down."""
