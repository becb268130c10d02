"""One step of learning. Its rows are first scored by the models of their time, and only then learned from."""

from itertools import pairwise
from typing import Any

import numpy as np
from msgspec import Struct, field
from msgspec.structs import replace

from consumers.models.network.sdbn import QUIT, RETURNED, Network, Transitions, refit
from consumers.models.risk.baseline import Baseline
from consumers.models.risk.batch import IntervalArrays, LabelArrays, TrainingBatch
from consumers.models.risk.correction import HORIZONS, Correction
from consumers.models.risk.hazard import HazardModel
from consumers.models.risk.track import Checkpoint, Track
from consumers.models.spending.learning import SpendingState
from consumers.models.spending.model import SpendingModel
from schemas.game import Game
from schemas.times import DAY

FEWEST_SESSIONS = 10
"""The sessions needed for a first risk model and, once they are labelled, for a first network."""
SHORTEST_MEMORY = 5_000
"""The half-life is 8 · churn_after, and at least this many sessions, or a small game would forget all it learns."""
SHORTEST_CORRECTION = 2_000
"""The correction's half-life is 2 · churn_after, and at least this many sessions. It has few weights to learn."""
CHECKPOINTS = 128


class TrainerState(Struct):
    """All that the trainer remembers, other than the network's counts. Faded sums are as of `decayed_at`."""

    position: int = 0
    """Every row that was released by this time has been learned."""
    decayed_at: int = 0
    version: int = 0
    """The number of the model that is served, or 0 while there is none."""
    followed: int = 0
    """The sessions whose first survival interval has been released."""
    lessons: int = 0
    """The sessions whose label has been released."""
    quits: int = 0
    comebacks: int = 0
    network: dict[str, Any] | None = None
    life_table: list[list[float]] = field(default_factory=list)
    """For each bin, the players who entered it, and those who returned in it."""
    model: HazardModel | None = None
    memory: bytes = b""
    """What the hazard model needs for its next step, and does not need for scoring."""
    checkpoints: list[Checkpoint] = field(default_factory=list)
    track: Track = field(default_factory=Track)
    spending: SpendingState = field(default_factory=SpendingState)

    @property
    def served(self) -> HazardModel | None:
        """Return the model that answers use, or None before the first one has been learned."""
        return self.model if self.version else None


class ServingModel(Struct):
    """What scoring a player needs."""

    version: int
    time: int
    lessons: int
    risk: HazardModel
    network: dict[str, Any] | None
    spending: SpendingModel | None = None
    spending_needs: str = ""
    """What is lacking, for the players of whom `spending` can say nothing."""


def learn(
    state: TrainerState, labels: LabelArrays, intervals: IntervalArrays, total: Transitions, time: int, game: Game
) -> None:
    """Update `state` with the rows of the step at `time`. The counts in `total` already include the labels."""
    churn_after, nodes = game.churn_after, len(game.activations)
    reached = int(np.max(np.append(intervals.ends + intervals.until, labels.ends + churn_after)))
    elapsed = (time - state.decayed_at) / churn_after
    if state.checkpoints:
        state.track.fade_evidence(0.5 ** min(elapsed / 2, len(labels) / SHORTEST_CORRECTION))
        state.track.value.complete = max(state.track.value.complete, reached - churn_after)
        state.track.add_churn(state.checkpoints, labels, churn_after)
        state.track.add_horizons(state.checkpoints, labels, intervals, churn_after, reached)

    state.followed += int(np.sum((intervals.since == 0) & intervals.entered.any(1)))
    state.lessons += len(labels)
    state.quits += int(np.sum(labels.outcome == QUIT))
    state.comebacks += int(np.sum(labels.outcome == RETURNED))
    if len(labels) and state.lessons >= FEWEST_SESSIONS:
        state.network = refit(total, nodes, Network.from_json(state.network) if state.network else None).to_json()

    fading = 0.5 ** min(elapsed / 8, len(labels) / SHORTEST_MEMORY)
    counted = [intervals.entered.sum(0), intervals.returned.sum(0)]
    entered, returned = fading * np.array(state.life_table or 0.0) + counted
    state.decayed_at, state.life_table = time, [entered.tolist(), returned.tolist()]
    quit_node = state.network["quit_with_tenure"] if state.network else []
    baseline = Baseline.of(churn_after, entered, returned, quit_node, state.quits, state.comebacks)

    model = state.model or HazardModel.untrained(churn_after)
    model, state.memory = model.learn(state.memory, TrainingBatch(labels, intervals, fading, baseline, nodes))
    state.model = replace(model, correction=Correction.fit(churn_after, entered, returned, state.track.evidence))
    if state.version or state.followed >= FEWEST_SESSIONS:
        state.version += 1
        if not state.checkpoints or time >= state.checkpoints[-1].time + churn_after // 7:
            state.checkpoints = _needed([*state.checkpoints, Checkpoint(time, state.model)], reached, churn_after)


def publish(state: TrainerState) -> ServingModel | None:
    """Return what the API needs of the trainer's state, or None while there is no model."""
    if (model := state.served) is None:
        return None
    spending = state.spending.served
    needs = "" if spending and spending.non_payers else state.spending.needs()
    return ServingModel(state.version, state.decayed_at, state.lessons, model, state.network, spending, needs)


def spending_needs(model: ServingModel | None) -> str:
    """Say what is needed for a prediction of value that is missing."""
    return (model and model.spending_needs) or SpendingState().needs()


def _needed(checkpoints: list[Checkpoint], reached: int, churn_after: int) -> list[Checkpoint]:
    """Keep the checkpoints that may yet score a moment. Before the unlabelled sessions, one a day is enough."""
    unlabelled, oldest = reached - churn_after, reached - max(*HORIZONS, churn_after) - DAY
    kept: list[Checkpoint] = []
    for checkpoint, following in pairwise(checkpoints):
        first_of_day = not kept or kept[-1].time // DAY < checkpoint.time // DAY
        if following.time >= oldest and (first_of_day or following.time >= unlabelled):
            kept.append(checkpoint)
    return [*kept, checkpoints[-1]][-CHECKPOINTS:]
