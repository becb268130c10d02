"""Estimates how many players a trigger would take, from the sessions of the last `churn_after`."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from consumers.messaging.confirmation import confirmation_of
from consumers.messaging.hours import describe_hours, next_sending_time, own_zone
from consumers.messaging.triggers import why_too_young
from consumers.messaging.variants import describe_split
from consumers.models.arrays import Bools, Floats, Ints
from consumers.models.experiments.power import describe_power, detectable_lift, expected_return_rate
from consumers.models.ranking import (
    RankedRows,
    keys_of,
    matching,
    rows_of,
    scored,
    short_digests,
    silences,
    why_no_forecast,
)
from consumers.players.player import Player
from consumers.players.timeline import GameTimeline
from consumers.runtime.wall_clock import now
from consumers.store.experiments import open_windows
from consumers.store.namespace import Store
from consumers.store.players import read_players
from consumers.store.ranking import Ranking, select
from schemas.filters import Filters
from schemas.game import Game
from schemas.times import DAY, HOUR
from schemas.trigger import TriggerPreview, TriggerRules

_SAMPLED_PLAYERS, _SAMPLED_SESSIONS = 1_000, 30
_STEPS = 28
_WEEKS = 4
_NO_MATCH = -1


def count_matching(store: Store, ranking: Ranking, rules: TriggerRules) -> int:
    """Return how many players match now, less the share that the global holdout takes."""
    return round(len(select(store, ranking, rules)) * (1 - store.game.campaigns.global_holdout))


def preview_trigger(store: Store, ranking: Ranking, rules: TriggerRules, moment: int = 0) -> TriggerPreview:
    """Estimate what the trigger would do if it started at that moment, which by default is now."""
    game, moment = store.game, moment or now()
    matching_now = count_matching(store, ranking, rules)
    per_day = _entries_a_day(store, ranking, rules) * (1 - game.campaigns.global_holdout)
    days, most = 7 * _WEEKS, rules.max_per_day or np.inf
    entries = min(matching_now + per_day * days, most * days)

    sample = select(store, ranking, rules).sample(_SAMPLED_PLAYERS)
    players = [player for player in read_players(store, keys_of(sample)) if player]
    scale = matching_now / max(len(players), 1)
    in_another = round(scale * sum(map(bool, open_windows(store, players, ranking.as_of))))
    outside_hours = round(scale * sum(next_sending_time(game, rules, each, moment) > moment for each in players))
    rate = expected_return_rate(sample, ranking.model, ranking.timeline, rules.window)
    treated, held_out = round(entries * (1 - rules.holdout)), round(entries * rules.holdout)
    detectable = detectable_lift(treated, held_out, rate, ongoing=True, variants=rules.variants)

    message = (
        f"The filters match {matching_now:,} now. After those, they will match about {_roughly(per_day)} players a day"
    )
    message += f", of whom {most:,} a day would enter." if max(per_day, matching_now) > most else "."
    if in_another:
        message += f" About {in_another:,} of those who match are in another open test, and can enter when it ends."
    if rules.send_between:
        message += f" {_about_hours(game, rules, players, outside_hours)}"
    if rules.variants:
        message += f" {describe_split(rules.variants)}"
    if rules.holdout:
        message += (
            f" {describe_power(detectable, has_variants=bool(rules.variants))} That assumes it runs for {_WEEKS} weeks."
        )
    else:
        message += " With nobody held out, its lift cannot be measured."
        message += " Its variants can still be compared with each other." if rules.variants else ""
    if game.value is None and rules.max_per_day and rules.sort == "value_at_risk":
        message += " Players have no value, so the highest risks enter first."
    if unready := why_too_young(game, rules, ranking.model) or why_no_forecast(ranking.model, rules, rules.sort):
        message += f" Nobody would enter yet. {unready}"
    return TriggerPreview(
        matching_now=matching_now,
        in_another=in_another,
        outside_hours=outside_hours,
        per_day=round(min(per_day, most), 1),
        detectable_lift=detectable,
        message=message,
        confirmation=confirmation_of(rules, matching_now),
    )


def _about_hours(game: Game, rules: TriggerRules, sample: list[Player], outside_hours: int) -> str:
    sentences = [f"Players enter only {describe_hours(game, rules)}."]
    if outside_hours and rules.timezone_property:
        sentences.append(f"About {outside_hours:,} of those who match are outside those hours now, and wait for them.")
    elif outside_hours:
        sentences.append("It is outside those hours now, so those who match wait for them.")
    if rules.timezone_property and (unzoned := sum(own_zone(game, rules, each) is None for each in sample)):
        sentences.append(
            f"For {max(unzoned / len(sample), 0.01):.0%} of those who match, {rules.timezone_property} holds no zone "
            f"such as Europe/Berlin, so they go by {game.timezone} time."
        )
    if rules.timezone_property and rules.max_per_day:
        sentences.append(f"Each day's places go first to the zones whose hours come first in the {game.timezone} day.")
    return " ".join(sentences)


def _entries_a_day(store: Store, ranking: Ranking, rules: TriggerRules) -> float:
    """Estimate the daily entries from the sessions of active players in the last `churn_after`.

    A session counts by the chance that the silence after it comes to match the rules.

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
    crossings = _put_off(
        store, ranking, rules, rows, [each for _, each in moments], _crossings(store, ranking, rules, rows)
    )
    chances = _chances(ranking, rows, crossings, np.array(waits))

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


def _crossings(store: Store, ranking: Ranking, rules: TriggerRules, rows: RankedRows) -> Ints:
    """For each session, return the first silence after it at which it matches, or `_NO_MATCH`."""
    game = store.game
    steps = np.linspace(0, 1, _STEPS + 1)[:-1] ** 2 * game.churn_after
    if rules.state == "churned":
        steps = np.linspace(game.churn_after, max(rules.horizon or 0, game.churn_after), _STEPS)
    crossings, left = np.full(len(rows), _NO_MATCH), np.arange(len(rows))
    for silence in np.unique(steps).astype(np.int64).tolist():
        crossed = _matches_after(game, ranking, rules, rows[left], silence)
        crossings[left[crossed]] = silence
        left = left[~crossed]
    return crossings


def _put_off(
    store: Store, ranking: Ranking, rules: TriggerRules, rows: RankedRows, players: list[Player], crossings: Ints
) -> Ints:
    """Move each crossing on to its player's sending hours. It is lost if the session no longer matches by then."""
    if rules.send_between is None:
        return crossings
    game, later = store.game, crossings.copy()
    for at in np.flatnonzero(crossings != _NO_MATCH).tolist():
        end = int(rows["end"][at])
        later[at] = next_sending_time(game, rules, players[at], end + int(crossings[at])) - end
    moved = np.flatnonzero(later != crossings)
    in_state = (later[moved] < game.churn_after) == (rules.state == "active")
    lost = moved[~(in_state & _matches_after(game, ranking, rules, rows[moved], later[moved]))]
    # Whole hours keep down the number of silences that the model must be asked about.
    later[moved] = np.round(later[moved] / HOUR) * HOUR
    later[lost] = _NO_MATCH
    return later


def _matches_after(game: Game, ranking: Ranking, rules: TriggerRules, rows: RankedRows, silence: Ints | int) -> Bools:
    later = rows.copy()
    later["last_seen"] = later["end"] + silence
    return matching(scored(later, ranking.model, GameTimeline(), rules.horizon or game.churn_after), game, rules)


def _chances(ranking: Ranking, rows: RankedRows, crossings: Ints, waits: Floats) -> Floats:
    """For each session, return the chance that the silence after it lasts until its crossing."""
    chances = np.zeros(len(rows))
    for silence in np.unique(crossings[crossings != _NO_MATCH]).tolist():
        found = np.flatnonzero(crossings == silence)
        # A wait that is over lasted or did not. For one that goes on, the model gives the chance.
        lasting = np.nan_to_num(scored(rows[found], ranking.model, ranking.timeline, max(silence, 1))["risk"], nan=1)
        lasting[silences(rows[found], ranking.timeline) >= silence] = 1
        chances[found] = np.where(np.isinf(waits[found]), lasting, waits[found] > silence)
    return chances


def _roughly(count: float) -> str:
    """Format a count to two significant figures."""
    return f"{float(f'{count:.2g}'):,.{0 if count >= 10 else 1}f}"
