"""Players as columns. Between events, a risk depends only on a row, the timeline and the model.

So scoring is arithmetic over columns, a filter is a mask and a sort is a list of indices.
"""

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import Any

import numpy as np
from msgspec.structs import astuple
from numpy.typing import NDArray
from xxhash import xxh32_intdigest

from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.risk.learning import ServingModel, spending_needs
from consumers.models.risk.reasons import Wording
from consumers.models.spending.model import PLAY_FIELDS, Forecasts, Situation
from consumers.players.player import Outages, Player, SessionStats
from consumers.players.rules import Rules
from consumers.players.timeline import WHOLE_GAME, GameTimeline
from consumers.players.valuation import Purchases, lifetime, purchases_of
from consumers.players.values import labels_meant_by
from schemas.answers import Reason
from schemas.filters import Filters, Sort, each_of, find_segments
from schemas.game import Game

RankedRows = NDArray[Any]
"""An array whose dtype comes from `row_type`."""

_PAST = list(SessionStats.__struct_fields__)
_WHOLE_NUMBERS = [
    *[("last_seen", "<i8"), ("erased", "<i8"), ("state", "<u4"), ("activated", "<u4")],
    *[(name, "<i8" if name in ("start", "end", "exit") else "<i4") for name in _PAST],
]
_PURCHASES = [
    *[("purchase_days", "<i2"), ("first_purchase_day", "<i4"), ("last_purchase_day", "<i4")],
    *[("recent_purchase_days", "<i2"), ("purchase_total", "<f8")],
]
"""The fields of `Purchases`, in its order."""
_AMOUNTS = [("value", "<f8"), ("lifetime_value", "<f8"), *_PURCHASES]
_SCORES = ("risk", *Forecasts._fields)
"""These columns are NaN in a row as it is stored. They are filled in when it is scored."""
_SCORED_AT_ONCE = 2_048
"""Few enough for a model's intermediate arrays to stay in the processor's cache."""


@cache
def row_type(segments: int) -> np.dtype[Any]:
    """Return the numpy type of one player's row in the ranking.

    `state` has the activations at the end of the last session, which the model sees, and `activated` has all.

    In a shard's log of rows, `replaces` is the place of the player's previous row, or −1.
    """
    return np.dtype(
        [
            *[("shard", "<u2"), ("player", "V12"), ("replaces", "<i4"), *_WHOLE_NUMBERS],
            *[*_AMOUNTS, ("segments", "<u4", (segments,)), *((name, "<f8") for name in _SCORES)],
        ]
    )


def blank_rows(places: list[tuple[int, bytes]], segments: int) -> RankedRows:
    """Return empty rows for these shards and digests. A row with no sessions is in no list."""
    rows = np.zeros(len(places), row_type(segments))
    rows["shard"], rows["replaces"] = [shard for shard, _ in places], -1
    rows["player"] = np.frombuffer(b"".join(digest for _, digest in places), "V12")
    return rows


def rows_of(players: Iterable[tuple[tuple[int, bytes], Player]], rules: Rules, outages: Outages = ()) -> RankedRows:
    """Return the unscored rows of players, each of whom comes with their shard and digest."""
    places, numbers, values, codes = [], list[int](), list[float](), list[int]()
    for place, player in players:
        past, seen = player.history(rules.churn_after, outages), player.last_seen
        activated = rules.state(player, seen)
        state = activated if past.end == seen else rules.state(player, past.end)
        places.append(place)
        numbers += seen, player.erased, state, activated, *astuple(past)
        values += rules.recent_value(player), lifetime(player.value), *purchases_of(player.value)
        codes += [segment_code(text) for _, text in player.segments]
    rows = blank_rows(places, len(rules.segments))
    for (name, kind), column in zip(_WHOLE_NUMBERS, np.reshape(numbers, (-1, len(_WHOLE_NUMBERS))).T, strict=True):
        rows[name] = np.minimum(column, np.iinfo(kind).max)
    for (name, _), column in zip(_AMOUNTS, np.reshape(values, (-1, len(_AMOUNTS))).T, strict=True):
        rows[name] = column
    rows["segments"] = np.reshape(codes, rows["segments"].shape)
    for name in _SCORES:
        rows[name] = np.nan
    return rows


def is_listed(player: Player, rules: Rules) -> bool:
    """Say whether a player is active or churned, and not new or finished."""
    return bool(player.sessions) and not rules.finished_at(player)


def clocks(rows: RankedRows, timeline: GameTimeline) -> Ints:
    """Return the time that each answer is as of: `GameTimeline.clock_of`, or the player's last
    event if that is later.
    """
    clock = np.full(len(rows), timeline.clock)
    for gap in reversed(timeline.open_gaps()):
        clock[_covered(rows, gap.segment, gap.value) & (rows["end"] < gap.end)] = gap.start
    return np.asarray(np.maximum(clock, rows["last_seen"]))


def silences(rows: RankedRows, timeline: GameTimeline) -> Ints:
    """Return `GameTimeline.silence` for each row, from its last session until `clocks`."""
    until, reached = clocks(rows, timeline), rows["end"].copy()
    away, earliest = until - reached, reached.min(initial=timeline.clock)
    for gap in timeline.gaps:
        if gap.end > earliest:
            covered = _covered(rows, gap.segment, gap.value)
            away -= covered * np.maximum(np.minimum(gap.end, until) - np.maximum(gap.start, reached), 0)
            reached = np.maximum(reached, covered * gap.end)
    return np.asarray(away)


def risks_of(rows: RankedRows, model: ServingModel | None, timeline: GameTimeline, horizon: int) -> Floats:
    """Return each row's risk.

    It is exactly 1 once the silence has reached the horizon, and for a blank row. Without a model, the others are NaN.
    """
    risks = np.ones(len(rows))
    for start in range(0, len(rows), _SCORED_AT_ONCE):
        part = rows[start : start + _SCORED_AT_ONCE]
        away = silences(part, timeline)
        at = np.flatnonzero((away < horizon) & (part["sessions"] > 0))
        risks[start + at] = np.nan
        if model and len(at):
            columns: list[Any] = [part[name][at].astype(np.int64) for name in ("state", *_PAST)]
            risks[start + at] = model.risk.risks(SessionStats(*columns[1:]), columns[0], away[at], horizon)
    return risks


def forecasts_of(rows: RankedRows, model: ServingModel | None, timeline: GameTimeline) -> Forecasts:
    """Return each player's probability of paying and expected value, which are NaN where there is no model."""
    found = np.full((2, len(rows)), np.nan)
    if model and model.spending:
        for start in range(0, len(rows), _SCORED_AT_ONCE):
            part = slice(start, start + _SCORED_AT_ONCE)
            found[:, part] = model.spending.forecasts(_situations(rows[part], timeline))
    return Forecasts(*found)


def uses_forecasts(filters: Filters, sort: Sort) -> bool:
    """Say whether a list is filtered or sorted by predicted value."""
    return sort in Forecasts._fields or bool(filters.min_pay_probability) or filters.min_expected_value is not None


def why_no_forecast(model: ServingModel | None, filters: Filters, sort: Sort) -> str | None:
    """Say what is needed, if a list is filtered or sorted by predictions that do not exist yet."""
    return spending_needs(model) if uses_forecasts(filters, sort) and not (model and model.spending) else None


def with_forecasts(rows: RankedRows, model: ServingModel | None, timeline: GameTimeline) -> RankedRows:
    """Return a copy of the rows with their predicted value filled in."""
    rows = rows.copy()
    rows["pay_probability"], rows["expected_value"] = forecasts_of(rows, model, timeline)
    return rows


def scored(rows: RankedRows, model: ServingModel | None, timeline: GameTimeline, horizon: int) -> RankedRows:
    """Return a copy of the rows with their risk and predicted value filled in."""
    rows = with_forecasts(rows, model, timeline)
    rows["risk"] = risks_of(rows, model, timeline, horizon)
    return rows


def model_inputs(rows: RankedRows, timeline: GameTimeline) -> list[tuple[SessionStats, int, int]]:
    """Return each row's past, activations and silence."""
    columns = rows[_PAST].tolist(), rows["state"].tolist(), silences(rows, timeline).tolist()
    return [(SessionStats(*past), state, silence) for past, state, silence in zip(*columns, strict=True)]


def explain(rows: RankedRows, model: ServingModel | None, game: Game, timeline: GameTimeline) -> list[list[Reason]]:
    """Return the reasons for each risk that is not certain."""
    wording = Wording(game)
    return [
        model.risk.explain(*inputs, game.churn_after, wording)[1]
        if model and inputs[2] < game.churn_after and risk < 1
        else []
        for inputs, risk in zip(model_inputs(rows, timeline), rows["risk"].tolist(), strict=True)
    ]


def matching(
    rows: RankedRows, game: Game, filters: Filters, risks: Floats | None = None, forecasts: Forecasts | None = None
) -> Bools:
    """Apply every filter but `state` and `horizon`, which say which rows there are and how they were scored.

    Scores that are given stand in for the rows' own.
    """
    wanted = np.ones(len(rows), bool)
    chances, expected = forecasts or (rows["pay_probability"], rows["expected_value"])
    for column, least, most in (
        (rows["risk"] if risks is None else risks, filters.min_risk or None, filters.max_risk),
        (rows["sessions"], filters.min_sessions, filters.max_sessions),
        (rows["value"], filters.min_value, None),
        (rows["lifetime_value"], filters.min_lifetime_value, None),
        (chances, filters.min_pay_probability or None, None),
        (expected, filters.min_expected_value, None),
    ):
        if least is not None:
            wanted &= column >= np.float64(least)
        if most is not None:
            wanted &= column <= np.float64(most)
    for place, values in find_segments(game, filters.segment).items():
        wanted &= np.isin(rows["segments"][:, place], list(map(segment_code, labels_meant_by(values))))
    for node, name in enumerate(game.activations):
        if name in each_of(filters.activated):
            wanted &= rows["activated"] >> node & 1 == 1
        if name in each_of(filters.not_activated):
            wanted &= rows["activated"] >> node & 1 == 0
    return wanted


def keys_of(rows: RankedRows) -> list[tuple[int, bytes]]:
    """Return each row's shard and digest."""
    return list(zip(rows["shard"].tolist(), rows["player"].tolist(), strict=True))


def short_digests(digests: NDArray[np.void]) -> Ints:
    """Return the digests' first 63 bits, which numpy sorts and searches many times faster than bytes."""
    return np.asarray(digests.view([("head", ">u8"), ("tail", "V4")])["head"] >> 1, np.int64)


@lru_cache(maxsize=4_096)
def segment_code(text: str) -> int:
    return xxh32_intdigest(text.encode())


def _situations(rows: RankedRows, timeline: GameTimeline) -> Situation:
    """Return the inputs of the spending model.

    A player without a session is silent since their last event, as in `Scorer`.
    """
    past: dict[str, Any] = {name: rows[name].astype(np.int64) for name in PLAY_FIELDS}
    silence = silences(rows, timeline)
    if (new := rows["sessions"] == 0).any():
        past["start"][new] = past["end"][new] = rows["last_seen"][new]
        silence[new] = (clocks(rows, timeline) - rows["last_seen"])[new]
    purchases = Purchases(*(rows[name].astype(np.float64) for name, _ in _PURCHASES))
    return Situation(SessionStats(**past), rows["state"].astype(np.int64), silence, purchases)


def _covered(rows: RankedRows, segment: int, value: str) -> Bools:
    if segment == WHOLE_GAME:
        return np.ones(len(rows), bool)
    return np.asarray(rows["segments"][:, segment] == segment_code(value))
