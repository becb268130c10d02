"""The `network`, `retention` and `player_types` parts of a snapshot, and what they say about one player.

Biases, weights and offsets are in log-odds per session. `low` and `high` bound a 95% interval.
"""

from pydantic import Field

from schemas.game import Kind
from schemas.responses import ResponseModel

QUIT_NODE = "quit"


class Node(ResponseModel):
    name: str
    """An activation, or `quit`, which is last."""
    kind: Kind | None
    """Null for `quit`."""
    bias: float
    """The log-odds of switching on in a session when no other node is on."""
    low: float
    high: float
    fold_sd: float
    sessions: int
    """Sessions in which it could have switched on."""
    activations: int
    """Those in which it did."""
    ending: bool = False
    """It goes with quitting as an ending does: it comes after the others, and most play stops there."""


class Edge(ResponseModel):
    source: str
    target: str
    """An activation, or `quit`."""
    weight: float
    """How much higher the target's log-odds are once the source is on. An association, not a cause."""
    low: float
    high: float
    fold_sd: float
    """The weight's standard deviation over five fits that each leave out a fifth of the players."""
    found: bool
    """Passes Benjamini–Hochberg at 5% with a size of at least 0.3; into `quit`, in both fits and with one sign."""
    weight_with_tenure: float | None
    """Into `quit` only: the weight among players who have played about as many sessions."""
    sessions: int
    """Sessions with the source on in which the target could have switched on. With none, the weight is the prior's."""
    implied: bool = False
    """By the definitions, one of the two cannot be had without the other. Such an edge is never `found`."""


class TenureNode(ResponseModel):
    at_least: int
    """On once the player has played this many sessions."""
    weight: float
    """Into `quit`. The weights of all tenure nodes that are on add up."""
    low: float
    high: float


class FoldCheck(ResponseModel):
    """Log-loss per session on players left out of the fit, over five folds. Lower is better."""

    activations: float
    activations_without_edges: float
    quit: float
    quit_with_tenure: float
    quit_without_edges: float


class NetworkPart(ResponseModel):
    sessions: int
    quits: int
    nodes: list[Node]
    edges: list[Edge]
    tenure: list[TenureNode]
    held_out_log_loss: FoldCheck


class Band(ResponseModel):
    """Players left in a cohort of the observed size that follows the model."""

    mean: list[float]
    q25: list[float]
    q75: list[float]


class CurveErrors(ResponseModel):
    """The largest ratio, either way, between a curve and the observed one. 1 is a perfect match."""

    through_session: int
    """The curves are compared up to here: the last session that at least 15 players were seen to play."""
    exponential: float
    sdbn: float
    sdbn_with_tenure: float


class RetentionPart(ResponseModel):
    """Players who reach each session without a lapse. All curves have a value for each of `sessions`."""

    players: int
    sessions: list[int]
    observed: list[float]
    """Kaplan–Meier, so players who are still playing or have finished do not count as lost."""
    seen: list[int]
    """Players who were seen to get this far: the evidence behind `observed`."""
    exponential: list[float]
    quit_rate: float
    """The exponential's one parameter: quits per session."""
    sdbn: Band
    sdbn_with_tenure: Band
    worst_factor: CurveErrors


class Offsets(ResponseModel):
    """How a player differs from the game's network. Null where the game lacks a kind of node that it needs.

    The first three say how much sooner the player activates that kind of node. The three slopes, which say how much
    more one kind helps with another, are only weakly determined.
    """

    ui: float | None
    milestone: float | None
    technique: float | None
    ui_to_milestone: float | None
    milestone_to_ui: float | None
    ui_to_technique: float | None


class Timeline(ResponseModel):
    node: str
    kind: Kind
    by_session: list[float]
    """The share with the node on after each of the first 20 sessions, among those who played that session."""
    median_session: int | None
    """The first of those sessions after which half have it."""
    eventually: float
    """The share who have it by now."""


class PlayerType(ResponseModel):
    id: int
    """From 1, largest type first. It holds only within one snapshot."""
    name: str
    description: str
    players: int
    share: float
    offsets: Offsets
    """The centre of the type. A player belongs to the type whose centre is nearest."""
    median_sessions: float
    retention: list[float]
    """The share who reach each session from the first without a lapse (Kaplan–Meier), for up to 100 sessions."""
    seen: list[int] = Field(default_factory=list)
    """How many players were seen to reach each of those sessions."""
    milestones: float
    """The mean number of milestones reached by now."""
    timeline: list[Timeline]


class TypesPart(ResponseModel):
    distinct: bool
    """Whether players cluster more than those simulated from one network, and differ in kind and not only in pace.
    If not, `types` only divides a continuum."""
    summary: str
    players: int
    min_sessions: int
    """Only players with this many settled sessions are studied."""
    silhouette: float
    silhouette_without_types: float
    types: list[PlayerType]


class TypeOfPlayer(ResponseModel):
    id: int
    name: str
    distinct: bool
    """As in the snapshot: if false, this is one side of a continuum."""
    provisional: bool
    """The player has fewer sessions than those from whom the types were learned."""


class PlayerNetwork(ResponseModel):
    offsets: Offsets
    type: TypeOfPlayer | None
    """Null until a snapshot has player types."""


class NextActivation(ResponseModel):
    name: str
    kind: Kind
    probability: float
    """Of switching on in the player's next session, if there is one."""
    quit_weight: float
    """Its weight into `quit`, with tenure. Below 0, players who have it quit less."""
    associated_with_staying: bool | None
    """Whether the latest snapshot found a negative edge into `quit`. Null until a snapshot has a network."""
