"""Counts who came back within a day, and how many the model expected, which the retention alarm compares."""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec.structs import replace

from consumers.models.analytics.alarm import RetentionWatch
from consumers.models.risk.baseline import EVERY_ROW
from consumers.models.risk.batch import IntervalArrays
from consumers.models.risk.hazard import HazardModel
from consumers.players.days import STEP, day_of
from schemas.game import Game
from schemas.times import DAY

_decode_model = msgspec.msgpack.Decoder(HazardModel).decode


def watch_returns(
    watch: RetentionWatch, served: HazardModel, intervals: IntervalArrays, texts: Sequence[str], time: int, game: Game
) -> None:
    """Add the intervals that decide a session's first 24 hours. `served` must not have learned from them yet.

    `texts` are the values of segments, by their codes.
    """
    returned = (intervals.silence < intervals.until) & ~intervals.censored
    decided = (intervals.since < DAY) & ((intervals.until >= DAY) | returned)
    if not decided.any():
        return
    if watch.model and watch.holds_model:
        model = _decode_model(watch.model)
    else:
        # The correction follows a change in retention within weeks, and would hide what the alarm looks for.
        model = replace(served, correction=None)
        watch.model = msgspec.msgpack.encode(model)
    players = intervals.columns.take(decided)
    chances = 1 - model.score_by_era([(model, EVERY_ROW)], players, np.zeros_like(players.states), DAY).risks

    steps, step_of = np.unique(intervals.ends[decided] // STEP, return_inverse=True)
    days = np.array([day_of(step * STEP, game.timezone) for step in steps.tolist()])[step_of]
    keys = np.column_stack([days, intervals.silence[decided] < DAY, intervals.segments[decided]])
    groups, group_of, sizes = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    expected = np.bincount(group_of, chances)
    sums = [
        (day, [f"{name}:{texts[code]}" for name, code in zip(game.segments, codes, strict=True) if code], back * n, due)
        for (day, back, *codes), n, due in zip(groups.tolist(), sizes.tolist(), expected.tolist(), strict=True)
    ]
    # Sorted by text, so that the order of the additions does not depend on how values were numbered.
    watch.add(sorted(sums), time)
