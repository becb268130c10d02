"""Estimates how many players a trigger would take, from the sessions of the last `churn_after`."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from consumers.messaging.triggers import why_too_young
from consumers.models.arrays import Floats
from consumers.models.experiments.power import describe_power, detectable_lift, expected_return_rate
from consumers.models.ranking import RankedRows, keys_of, matching, rows_of, scored, short_digests, silences
from consumers.players.timeline import GameTimeline
from consumers.store.experiments import open_windows
from consumers.store.namespace import Store
from consumers.store.players import read_players
from consumers.store.ranking import Ranking, select
from schemas.filters import Filters
from schemas.times import DAY
from schemas.trigger import TriggerPreview, TriggerRules

_SAMPLED_PLAYERS, _SAMPLED_SESSIONS = 1_000, 30
_STEPS = 28
_WEEKS = 4


def preview_trigger(store: Store, ranking: Ranking, rules: TriggerRules) -> TriggerPreview:
    game, reachable = store.game, 1 - store.game.campaigns.global_holdout
    listed = select(store, ranking, rules)
    matching_now, per_day = round(len(listed) * reachable), _entries_a_day(store, ranking, rules) * reachable
    days, most = 7 * _WEEKS, rules.max_per_day or np.inf
    entries = min(matching_now + per_day * days, most * days)
    sample = listed.sample(_SAMPLED_PLAYERS)
    in_another = round(matching_now * _share_in_open_windows(store, sample, ranking.as_of))
    rate = expected_return_rate(sample, ranking.model, ranking.timeline, rules.window)
    detectable = detectable_lift(
        round(entries * (1 - rules.holdout)), round(entries * rules.holdout), rate, ongoing=True
    )

    message = f"{matching_now:,} match now, and then about {_roughly(per_day)} players a day"
    message += f", of whom {most:,} a day would enter." if max(per_day, matching_now) > most else "."
    if in_another:
        message += f" About {in_another:,} of those who match are in another open test, and wait for its end."
    if rules.holdout:
        message += f" {describe_power(detectable)} That is with {_WEEKS} weeks of entries."
    else:
        message += " With nobody held out, its lift cannot be measured."
    if game.value is None and rules.max_per_day:
        message += " Players have no value, so the highest risks enter first."
    if young := why_too_young(game, rules, ranking.model):
        message += f" Nobody would enter yet. {young}"
    return TriggerPreview(
        matching_now=matching_now,
        in_another=in_another,
        per_day=round(min(per_day, most), 1),
        detectable_lift=detectable,
        message=message,
    )


def _share_in_open_windows(store: Store, rows: RankedRows, at: int) -> float:
    players = [player for player in read_players(store, keys_of(rows)) if player]
    return sum(map(bool, open_windows(store, players, at))) / max(len(players), 1)


def _entries_a_day(store: Store, ranking: Ranking, rules: TriggerRules) -> float:
    """Each of those sessions is an active player's. It counts by the chance that its silence comes to match.

    Entries from before then are unknown. An older player who crosses k times is taken, with chance 1 - 1/k, to cross
    all the time, and so to enter once in a cooldown even where that is longer than `churn_after`.
    """
    churn_after, everyone = store.game.churn_after, select(store, ranking, Filters())
    sampled = np.argsort(short_digests(digests := everyone.column("player")))[:_SAMPLED_PLAYERS]
    places = list(zip(everyone.column("shard")[sampled].tolist(), digests[sampled].tolist(), strict=True))
    moments, waits, older = [], [], set()
    for place, player in zip(places, read_players(store, places), strict=True):
        if player and player.first_seen <= ranking.as_of - churn_after:
            older.add(place[1])
        for at, session in list(enumerate(player.open))[-_SAMPLED_SESSIONS:] if player else ():
            if player and session.end > ranking.as_of - churn_after:
                moments.append((place, replace(player, open=player.open[: at + 1], last_seen=session.end)))
                waits.append(player.open[at + 1].first - session.end if at + 1 < len(player.open) else np.inf)
    rows = rows_of(moments, store.rules, ranking.timeline.outages())
    crossings, chances = _crossings(store, ranking, rules, rows, np.array(waits))

    rest, free_from = max(rules.cooldown, rules.window), dict[bytes, float]()
    crossed, entered = defaultdict[bytes, float](float), defaultdict[bytes, float](float)
    for key, moment, chance in zip(rows["player"].tolist(), rows["end"] + crossings, chances, strict=True):
        crossed[key] += chance
        if chance and moment >= free_from.get(key, 0):
            entered[key] += chance
            free_from[key] = moment + rest
    for key in older:
        entered[key] /= 1 + (1 - 1 / max(crossed[key], 1)) * max(rest / churn_after - 1, 0)
    return float(sum(entered.values()) * len(everyone) / max(len(places), 1) * DAY / churn_after)


def _crossings(
    store: Store, ranking: Ranking, rules: TriggerRules, rows: RankedRows, waits: Floats
) -> tuple[Floats, Floats]:
    """For each session: the first silence at which it matches, and the chance that its wait lasts so long."""
    game, model = store.game, ranking.model
    horizon = rules.horizon or game.churn_after
    steps = np.linspace(0, 1, _STEPS + 1)[:-1] ** 2 * game.churn_after
    if rules.state == "churned":
        steps = np.linspace(game.churn_after, max(horizon, game.churn_after), _STEPS)
    crossings, chances, left = np.zeros(len(rows)), np.zeros(len(rows)), np.arange(len(rows))
    for silence in np.unique(steps).astype(np.int64).tolist():
        later = rows[left]
        later["last_seen"] = later["end"] + silence
        crossed = matching(scored(later, model, GameTimeline(), horizon), game, rules)
        found, left = left[crossed], left[~crossed]
        # A wait that is over lasted or did not. For one that goes on, the model gives the chance.
        lasting = np.nan_to_num(scored(rows[found], model, ranking.timeline, max(silence, 1))["risk"], nan=1)
        lasting[silences(rows[found], ranking.timeline) >= silence] = 1
        crossings[found], chances[found] = silence, np.where(np.isinf(waits[found]), lasting, waits[found] > silence)
    return crossings, chances


def _roughly(count: float) -> str:
    """To two figures."""
    return f"{float(f'{count:.2g}'):,.{0 if count >= 10 else 1}f}"
