"""The rows that the pipeline makes of `football.events`, computed straight from the simulator's arrays.

Tests and benchmarks get tens of thousands of players in seconds this way.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumers.models.arrays import Bools, FeatureRows, Floats
from schemas.game import Bounds, Feature, Game, Where
from schemas.times import DAY
from service.simulate import football
from service.simulate.football_players import WORDS, PlayerColumns, SignUps, cohorts


def rows(players: int, days: int, seed: int, *, diversity_and_wins: bool = True) -> tuple[FeatureRows, FeatureRows]:
    """The early and the lifetime rows, in order of sign-up, at the end of `days` days of play."""
    game = football.game()
    early, lifetime = [], []
    for cohort in cohorts(players, 0, days * DAY, seed, diversity_and_wins=diversity_and_wins):
        first, whole = _features(game, cohort)
        released, sessions = _outcomes(game, cohort, days * DAY)
        early.append(FeatureRows(first[released], sessions[released]))
        lifetime.append(FeatureRows(whole, np.bincount(cohort.player).astype(np.float64)))
    return _join(early), _join(lifetime)


def _join(parts: list[FeatureRows]) -> FeatureRows:
    return FeatureRows(
        np.concatenate([part.features for part in parts]), np.concatenate([part.sessions for part in parts])
    )


def _outcomes(game: Game, cohort: SignUps, now: int) -> tuple[Bools, Floats]:
    """For each player: whether their outcome window has closed, and the sessions in it."""
    closes = np.full(cohort.players, now)
    last_early = cohort.number == game.early_sessions
    closes[cohort.player[last_early]] = cohort.time[last_early] + game.impact.outcome_window
    counted = (cohort.number > game.early_sessions) & (cohort.time <= closes[cohort.player])
    return closes + game.lateness <= now, np.bincount(cohort.player[counted], minlength=cohort.players).astype(float)


def _features(game: Game, cohort: SignUps) -> tuple[Floats, Floats]:
    """(N, F) over each player's early matches, and the same over all of them."""
    tables = {"match": {name: column[:, None] for name, column in cohort.matches.items()}, "play": cohort.plays}
    spans = (cohort.number <= game.early_sessions, np.ones(len(cohort.number), bool))
    columns = [_measure(feature, tables[feature.event[0]], cohort, spans) for feature in game.all_features().values()]
    early, whole = np.array(columns).transpose(1, 2, 0)
    return early, whole


def _measure(feature: Feature, table: PlayerColumns, cohort: SignUps, spans: tuple[Bools, ...]) -> list[Floats]:
    """One feature for each player, over each span of matches. football.toml has only shares, means and diversities."""
    matching = _matches(feature.where, table)
    weights = matching * table[feature.weight] if feature.weight else matching

    def totals(values: NDArray[Any]) -> list[NDArray[Any]]:
        by_match = values.sum(axis=1)
        return [np.bincount(cohort.player, by_match * span, cohort.players) for span in spans]

    if feature.diversity:
        above = []
        for span in spans:
            seen = np.zeros((cohort.players, len(WORDS[feature.diversity])), bool)
            match, play = np.nonzero(matching & span[:, None])
            seen[cohort.player[match], table[feature.diversity][match, play]] = True
            above.append(seen.sum(axis=1))
    else:
        above = totals(weights * (table[feature.mean] if feature.mean else _matches(feature.share or {}, table)))
    return [
        np.divide(top, bottom, out=np.full(cohort.players, np.nan), where=bottom > 0)
        for top, bottom in zip(above, totals(weights), strict=True)
    ]


def _matches(where: Where, table: PlayerColumns) -> Bools:
    matching = np.ones(next(iter(table.values())).shape, bool)
    for name, condition in where.items():
        column = table[name]
        if isinstance(condition, Bounds):
            matching &= column >= (-np.inf if condition.at_least is None else condition.at_least)
            matching &= column <= (np.inf if condition.at_most is None else condition.at_most)
        elif name in WORDS:
            matching &= np.any([column == code for code, word in enumerate(WORDS[name]) if word == condition], axis=0)
        else:
            matching &= column == condition
    return matching
