"""The comparison of a test's arms, or of versions."""

from typing import Literal

from pydantic import Field

from schemas.analytics import Counted, Verdict
from schemas.responses import ResponseModel

ComparisonProblem = Literal["sample_ratio"]


class GroupComparison(ResponseModel):
    """One measure of one group against the baseline, counted from each player's first exposure."""

    by: str
    value: str
    baseline: str
    measure: str
    """`d1`, `d7`, `d30`, `value`, `conversion`, `sessions`, or the name of an activation."""
    players: int
    """Those who count for the measure: its days are over for them, and no gap touches those days."""
    mean: float | None
    difference: float | None
    """From the baseline's mean, adjusted by what was known of the players before exposure."""
    low: float | None
    """With `high`, an interval that holds however often it is looked at, or the ordinary 95% one in a `final` row.

    It is null while there are too few players, and where the groups cannot be compared.
    """
    high: float | None
    verdict: Verdict
    """`better` means higher. It allows for the other measures and groups, which a final row's interval does not."""
    baseline_players: int
    baseline_mean: float | None
    final: bool = False
    """The test has a planned end, and the measure is complete for everyone who was exposed by then."""
    problem: ComparisonProblem | None = None
    """`sample_ratio` says that the arms' sizes do not fit the intended split. The verdict is then `unclear`."""
    days: int | None = None
    """The length of the measure's window, which begins with the day of exposure. It is null for retention."""
    unfinished: int = 0
    """Those of `players` who can still convert. Only conversion counts players whose window is still open."""
    narrowed_by: float = 0.0
    """The share of the interval's width that the adjustment removed."""
    more_players: int | None = None
    """For an unclear row: how many more players the two groups need, if the true difference is the one that was seen.

    It is 0 if enough are exposed already, and null if a hundred times as many would not do.
    """


class GroupSummary(ResponseModel):
    by: str
    value: str
    baseline: str
    players: int
    """All who were exposed, whether or not they were ever seen to play."""
    verdict: Verdict
    """Unclear too where its measures point both ways."""
    message: str
    """The finding, followed by the `notes`."""
    problem: ComparisonProblem | None = None
    notes: list[str] = Field(default_factory=list)
    """What a reader must know of the data. The baseline has those that concern the whole property."""
    never_seen: int = 0
    """Those of `players` who were assigned and have never played. They count as not having returned."""
    switched: int = 0
    """Those of `players` who later had another value too, under any of their ids. It is 0 for versions."""
    left_out_by_gaps: int = 0
    """Those of `players` whom a gap in the feed keeps out of at least one measure."""

    @property
    def finding(self) -> str:
        """Return the finding alone, which is `message` without the `notes` on the data that follow it."""
        return self.message.removesuffix(" ".join(self.notes)).strip()


class GroupComparisons(Counted):
    comparisons: list[GroupComparison]
    groups: list[GroupSummary]
    """Each property's baseline, then its other values in their natural order, in which 1.9 comes before 1.10."""
    currency: str | None = None
    """The currency of the measure `value`, if `[value]` names one."""
