"""The win ratio that keeps the players of each mode playing.

The curves are the paper's: regressors that see only the modes' usage and win ratios predict for an imaginary player of
one mode. Trees draw peaks in noise too, so the best range comes from a test on the mode's real players.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from consumers.models.arrays import FeatureRows, Floats, Ints
from consumers.models.impact.regressors import (
    FEWEST_WITH_FEATURE,
    Predictor,
    as_sessions,
    fit_regressors,
    rounded,
    sample,
)
from consumers.models.impact.study import GRID
from schemas.game import Game
from schemas.impact import Curve, ModeCurves, ModePart, ObservedRatio, Regressor, Study
from schemas.responses import Missing

FEWEST_RATIOS = 6
FEWEST_IN_TENTH = 10
FALSE_ALARMS = 0.02
"""A bound on the chance of a best range in any mode of a game where winning has no effect."""


@dataclass(frozen=True)
class _Regulars:
    """The players who played at least half of their matches in one mode."""

    usage: Floats
    ratio: Floats
    sessions: Floats

    @property
    def tenth(self) -> Ints:
        return np.floor(10 * self.ratio + 0.5).astype(np.int64)


class _ModeStudy:
    """The early or the lifetime rows, cut down to M usages followed by M win ratios."""

    def __init__(self, game: Game, modes: list[str], rows: FeatureRows, study: Study) -> None:
        names = list(game.all_features())
        self._x = rows.features[:, [names.index(f"{kind}_{mode}") for kind in ("usage", "win") for mode in modes]]
        self._modes, self._study, self._sessions = modes, study, rows.sessions
        # Boosting cannot bin a column with next to no values.
        self._usable = (~np.isnan(self._x)).sum(axis=0) >= FEWEST_WITH_FEATURE
        self._models: dict[Regressor, Predictor] = {}
        if self._usable.any():
            labels = np.log1p(rows.sessions) if study == "early" else rows.sessions
            self._models = fit_regressors(self._x[:, self._usable], labels)

    def regulars(self, mode: int) -> _Regulars:
        usage, ratio = self._x[:, mode], self._x[:, len(self._modes) + mode]
        chosen = (usage >= 0.5) & ~np.isnan(ratio)
        return _Regulars(usage[chosen], ratio[chosen], self._sessions[chosen])

    def curves(self, mode: int) -> ModeCurves | Missing:
        regulars, count = self.regulars(mode), len(self._modes)
        if not (self._x[:, mode] > 0).any():
            return Missing(
                unavailable=f"Nobody in the {self._study} study played {self._modes[mode]}. Check modes.event, "
                "modes.property and modes.values against the events that the game sends."
            )
        if len(regulars.ratio) < FEWEST_WITH_FEATURE:
            return Missing(
                unavailable=f"The {self._study} study needs {FEWEST_WITH_FEATURE} players who mostly play "
                f"{self._modes[mode]}, and has {len(regulars.ratio)}. Load more history."
            )
        if np.ptp(regulars.ratio) == 0:
            return Missing(
                unavailable=f"Every player of {self._modes[mode]} has a win ratio of {regulars.ratio[0]:g}. "
                "Check modes.won against the events that the game sends."
            )
        player = np.tile(np.repeat([0.0, np.nan], count), (len(GRID), 1))
        player[:, mode], player[:, count + mode] = 1, GRID
        curves = {name: model.predict(player[:, self._usable]) for name, model in self._models.items()}
        values, tenth = [*map(rounded, GRID)], regulars.tenth
        return ModeCurves(
            players=len(tenth),
            by_regressor={
                name: Curve(values=values, sessions=[*map(rounded, as_sessions(g, self._sessions, self._study))])
                for name, g in curves.items()
            },
            observed=[
                ObservedRatio(win_ratio=k / 10, players=n, sessions=rounded(regulars.sessions[tenth == k].mean()))
                for k, n in enumerate(np.bincount(tenth).tolist())
                if n
            ],
        )


def study_win_ratio(
    game: Game, early: FeatureRows, lifetime: FeatureRows, seed: int
) -> dict[str, ModePart | Missing] | Missing:
    """Study each mode's win ratio, by the mode's name.

    Only the `early` rows can give a best range. Without them, a mode still has its lifetime curves.
    """
    if game.modes is None or game.modes.won is None:
        what = "[modes], with a `won` condition," if game.modes is None else "a `won` condition under [modes]"
        return Missing(unavailable=f"The game does not say what a win is. Add {what} in game.toml.")
    modes, random = list(dict.fromkeys(map(str, game.modes.values))), np.random.default_rng(seed)

    def prepare(rows: FeatureRows, study: Study) -> _ModeStudy | Missing:
        chosen = sample(game, rows, study, random)
        return chosen if isinstance(chosen, Missing) else _ModeStudy(game, modes, chosen, study)

    with threadpool_limits(1):
        first, whole = prepare(early, "early"), prepare(lifetime, "lifetime")
        if isinstance(first, Missing) and isinstance(whole, Missing):
            return first
        return {name: _mode_part(game, first, whole, mode, len(modes)) for mode, name in enumerate(modes)}


def _mode_part(
    game: Game, first: _ModeStudy | Missing, whole: _ModeStudy | Missing, mode: int, modes: int
) -> ModePart | Missing:
    early, lifetime = (study if isinstance(study, Missing) else study.curves(mode) for study in (first, whole))
    if isinstance(early, Missing):
        if isinstance(lifetime, Missing):
            return early if isinstance(whole, Missing) else lifetime
        return ModePart(best_range=None, note=early.unavailable, early=early, lifetime=lifetime)
    assert not isinstance(first, Missing)
    regulars, best = first.regulars(mode), None
    if (ratios := len(np.unique(regulars.ratio))) < FEWEST_RATIOS:
        note = (
            f"With impact.early_sessions at {game.early_sessions}, players have only {ratios} different win ratios, "
            "too few to place a best range. Raise it to about 10."
        )
    elif best := _best_range(regulars, FALSE_ALARMS / modes):
        inside = (regulars.tenth >= best[0]) & (regulars.tenth <= best[1])
        span = f"{10 * best[0]}–{10 * best[1]}%" if best[0] < best[1] else f"about {10 * best[0]}%"
        note = (
            f"Players who won {span} of their early matches went on to play {regulars.sessions[inside].mean():.1f} "
            f"sessions, and the others {regulars.sessions[~inside].mean():.1f}."
        )
        if not game.by_summaries:
            note += " Sessions here hold any number of matches, and those who play few have extreme ratios: take care."
    else:
        note = f"No range of win ratios stands out from the noise among {early.players:,} players."
    return ModePart(best_range=best and (best[0] / 10, best[1] / 10), note=note, early=early, lifetime=lifetime)


def _best_range(regulars: _Regulars, false_alarms: float) -> tuple[int, int] | None:
    """Return the run of tenths whose players most clearly outrank the rest in sessions, if that survives Bonferroni.

    Players are ranked among those with the same usage of the mode: fewer matches in it make for more extreme ratios.
    """
    standing, groups = np.zeros(len(regulars.ratio)), np.round(10 * regulars.usage)
    for group in np.unique(groups):
        members = groups == group
        standing[members] = stats.rankdata(regulars.sessions[members]) / (members.sum() + 1) - 0.5
    counts, sums = np.bincount(regulars.tenth), np.bincount(regulars.tenth, standing)
    total, ends = len(standing), np.flatnonzero(counts >= FEWEST_IN_TENTH).tolist()
    scores = {
        (low, high): sums[low : high + 1].sum() / np.sqrt(inside * (total - inside) / (total - 1))
        for low in ends
        for high in ends
        if low <= high and (inside := counts[low : high + 1].sum()) <= total - FEWEST_IN_TENTH
    }
    if not scores:
        return None
    low, high = max(scores, key=scores.__getitem__)
    if scores[low, high] <= standing.std() * stats.norm.isf(false_alarms / len(scores)) + 1e-9:
        return None
    # That run holds all that beats the average. Trim the ends that are clearly short of the top third of the rise.
    means = {k: sums[k] / counts[k] for k in ends if low <= k <= high}
    top = max(means, key=lambda k: means[k] - standing.std() / np.sqrt(counts[k]))
    rise = means[top] - standing[(regulars.tenth < low) | (regulars.tenth > high)].mean()
    near = [
        k
        for k in means
        if means[top] - means[k] <= max(rise / 3, 2 * standing.std() * np.sqrt(1 / counts[k] + 1 / counts[top]))
    ]
    return near[0], near[-1]
